"""Predict the gain of each recorded pair's fix, and hold it against the rerun.

    python -m benchmarks.pairs.score OUT/checked --sealed OUT/sealed.json

Without --sealed, the reruns of the set "checked" stay unseen.
"""

import argparse
import json
import statistics
from pathlib import Path
from typing import Any, NamedTuple

import nsys_recipes

# A fix is right if it is among so many findings, and its gain is within either of these parts: of
# the real gain, or of the step.
_FIRST_FINDINGS = 3
_OF_THE_GAIN, _OF_THE_STEP = 0.3, 0.04

_NS_PER_MS = 1e6


class Row(NamedTuple):
    """One pair's prediction and rerun, in milliseconds without a profiler."""

    name: str
    fix: str
    step: float
    gain: float  # 0 if the fix was not advised
    low: float
    high: float
    real_gain: float | None

    @property
    def is_right(self) -> bool:
        """Whether the fix was advised, with about its real gain."""
        real = self.real_gain or 0
        tolerance = max(_OF_THE_GAIN * real, _OF_THE_STEP * self.step)
        return self.gain > 0 and abs(self.gain - real) <= tolerance

    def __str__(self) -> str:
        cells = [self.name, f"`{self.fix}`", f"{self.step:.1f}", f"{self.gain:.1f}"]
        cells.append(f"{self.low:.1f} to {self.high:.1f}")
        if self.real_gain is not None:
            cells += [f"{self.real_gain:.1f}", "Yes" if self.is_right else "No"]
        return f"| {' | '.join(cells)} |"


def predict(folder: Path, sealed: dict[str, Any], nsys: str | None) -> Row:
    """Analyse one pair's recording, given its step without a profiler."""
    pair = json.loads((folder / "pair.json").read_text())
    step_ms = pair["unprofiled_step_ms"]
    reports = sorted(folder.glob("rank*"))
    result = nsys_recipes.analyze(reports, unprofiled_step=f"{step_ms}ms", nsys_path=nsys)
    advised = (each for each in result.findings[:_FIRST_FINDINGS] if each["fix"] == pair["fix"])
    finding = next(advised, {})
    gain, low, high = (
        (finding.get(key) or 0) / _NS_PER_MS for key in ("gain_ns", "gain_low_ns", "gain_high_ns")
    )
    after_ms = pair.get("after_step_ms") or sealed.get(folder.name)
    return Row(folder.name, pair["fix"], step_ms, gain, low, high, after_ms and step_ms - after_ms)


def read_command_line(description: str) -> tuple[list[Path], dict[str, Any], str | None]:
    """Return the folders of the set to score, its sealed reruns, and the nsys to use."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("folder", type=Path, metavar="SET")
    parser.add_argument("--sealed", type=Path, metavar="FILE")
    parser.add_argument("--nsys", help="the executable")
    flags = parser.parse_args()
    sealed = json.loads(flags.sealed.read_text()) if flags.sealed else {}
    return sorted(flags.folder.iterdir()), sealed, flags.nsys


def main() -> None:
    """Print a row for each pair of a set, and the score."""
    folders, sealed, nsys = read_command_line(__doc__)
    rows = [predict(each, sealed, nsys) for each in folders]
    print(*rows, sep="\n")
    if rerun := [(row, row.real_gain) for row in rows if row.real_gain]:
        error = statistics.median(abs(row.gain / real - 1) for row, real in rerun)
        print(
            f"Of {len(rerun)}, {sum(row.is_right for row, _ in rerun)} are right and "
            f"{sum(row.low <= real <= row.high for row, real in rerun)} within their range. "
            f"The gain is off by a median of {error:.0%}."
        )


if __name__ == "__main__":
    main()
