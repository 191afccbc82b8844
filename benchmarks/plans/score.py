"""Predict each recorded job's reruns, and hold the predictions against them.

python -m benchmarks.plans.score OUT/developed
python -m benchmarks.plans.score OUT/checked --sealed OUT/sealed.json
"""

import json
import statistics
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import nsys_recipes

from ..pairs.score import read_command_line

_MOST_MEMORY_ERROR = 0.15
_NS_PER_MS = 1e6


class Row(NamedTuple):
    """One prediction and its rerun, in milliseconds."""

    name: str
    scenario: str
    before: float
    step: float
    low: float
    high: float
    real: float
    memory_error: float | None

    @property
    def error(self) -> float:
        """The error of the step, as a part of the real one."""
        return self.step / self.real - 1

    @property
    def error_of_the_change(self) -> float:
        """The error of the gain or loss, as a part of the real one."""
        return abs((self.step - self.real) / (self.real - self.before))

    def __str__(self) -> str:
        memory = "Unknown" if self.memory_error is None else f"{self.memory_error:+.0%}"
        cells = [self.name, f"{self.before:,.0f}", f"`{self.scenario}`", f"{self.step:,.0f}"]
        cells += [f"{self.low:,.0f} to {self.high:,.0f}", f"{self.real:,.0f}"]
        return f"| {' | '.join([*cells, f'{self.error:+.1%}', memory])} |"


def _reruns(expected: dict[str, Any]) -> dict[str, dict[str, float]]:
    """Give a job's reruns in the form of sealed.json."""
    return {
        scenario: {"step_ms": ms, "peak_reserved": expected["what_if_peak_reserved"][scenario]}
        for scenario, ms in expected.get("what_if_step_ms", {}).items()
    }


def _beside_the_pool(result: nsys_recipes.Result, expected: dict[str, Any]) -> float:
    """Return what the fullest rank holds beside its allocator's pool, which a rerun keeps."""
    held = result.memory_peaks["peak_device_bytes"].dropna()
    pool = max(rank["memory"]["peak_reserved"] for rank in expected["ranks"])
    return float(held.max() - pool) if len(held) else 0


def predict(folder: Path, sealed: dict[str, Any], nsys: str | None) -> Iterator[Row]:
    """Predict one job's reruns. Those that are refused are printed with their reasons."""
    expected = json.loads((folder / "expected.json").read_text())
    result = nsys_recipes.analyze(sorted(folder.glob("rank*")), nsys_path=nsys)
    for scenario, rerun in (sealed.get(folder.name) or _reruns(expected)).items():
        entry = result.what_if(scenario)
        if entry["reason"]:
            print(f"{folder.name}, {scenario}: {entry['reason']}")
            continue
        real_bytes = rerun["peak_reserved"] + _beside_the_pool(result, expected)
        yield Row(
            folder.name,
            scenario,
            before=expected["step_ms"],
            step=entry["step_ns"] / _NS_PER_MS,
            low=entry["step_low_ns"] / _NS_PER_MS,
            high=entry["step_high_ns"] / _NS_PER_MS,
            real=rerun["step_ms"],
            memory_error=entry["peak_device_bytes"] and entry["peak_device_bytes"] / real_bytes - 1,
        )


def _score(rows: list[Row]) -> str:
    errors = [abs(row.error) for row in rows]
    memory = [abs(row.memory_error) for row in rows if row.memory_error is not None]
    advised = [row for row in rows if row.high < row.before]
    return (
        f"Of {len(rows)} steps, {sum(row.low <= row.real <= row.high for row in rows)} are within "
        f"their range. They are off by a median of {statistics.median(errors):.1%} and at most "
        f"{max(errors):.1%}; the change by a median of "
        f"{statistics.median(row.error_of_the_change for row in rows):.0%}. Of {len(memory)} peaks "
        f"of memory, {sum(each <= _MOST_MEMORY_ERROR for each in memory)} are within "
        f"{_MOST_MEMORY_ERROR:.0%}. Of {len(advised)} whose whole range is faster, "
        f"{sum(row.real > row.before for row in advised)} were slower."
    )


def main() -> None:
    """Print a row for each rerun of a set, and the score."""
    folders, sealed, nsys = read_command_line(__doc__)
    rows = [row for folder in folders for row in predict(folder, sealed, nsys)]
    print(*rows, _score(rows), sep="\n")


if __name__ == "__main__":
    main()
