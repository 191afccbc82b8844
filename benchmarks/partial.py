"""Hold the answer for a part of a capture against the answer for all of it.

python -m benchmarks.partial FOLDER... [--nsys NSYS] [--parts REGEX] [--answers DIR]

Each folder holds one job's reports. Its parts are each single rank, one rank of each stage, all
ranks but one, and each window of one and of two steps. docs/validation.md defines the two scores.
"""

import argparse
import json
import re
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from nsys_recipes import Result, analyze

Answer = dict[str, Any]  # the contents of summary.json, or one of its findings

_FAULTS = ("hang", "stall", "straggler", "imbalance", "slow-stage", "slow-link")
_MAKE_OTHERS_WAIT = ("straggler", "imbalance", "slow-stage", "slow-link")

# A fix that the whole capture does not advise gains less than this part of a step.
_MOST_UNADVISED_GAIN = 0.05
# Its cause costs less than this part, as some fixes are withheld up to a tenth, and steps vary.
_MOST_UNADVISED_COST = 0.15

# The terminal always shows so many findings.
_SHOWN = 3

_WINDOW_STEPS = {1: "one step", 2: "two steps"}
_PAIR = 2


class Part(NamedTuple):
    """A part of a capture: some of its ranks, or some of its steps."""

    kind: str
    ranks: tuple[int, ...]
    steps: tuple[int, ...] = ()  # if not all

    @property
    def name(self) -> str:
        """What tells it from the other parts of its kind."""
        return " ".join(map(str, self.steps or self.ranks))


def parts_of(whole: Result) -> Iterator[Part]:
    """List the parts of a capture. Ranks can only be left out if each has a report of its own."""
    ranks = tuple(whole.ranks["rank"].tolist())
    if len(ranks) > 1 and whole.ranks["file"].is_unique:
        yield from (Part("one rank", (rank,)) for rank in ranks)
        by_stage = whole.ranks.groupby("stage")["rank"].agg(list)
        if 1 < len(by_stage) < len(ranks):
            yield from (Part("one rank a stage", pipeline) for pipeline in zip(*by_stage))
        if len(ranks) > _PAIR:
            yield from (Part("all but one", tuple(sorted({*ranks} - {rank}))) for rank in ranks)
    steady = sorted(whole.steady_steps["step"].unique().tolist())
    for length, kind in _WINDOW_STEPS.items():
        windows = (tuple(range(first, first + length)) for first in steady)
        fitting = (steps for steps in windows if {*steps} < {*steady})
        yield from (Part(kind, ranks, steps) for steps in fitting)


def answer_for(part: Part, whole: Result, folder: Path, **options: Any) -> Result:
    """Analyse one part of the capture in a folder."""
    if part.steps:
        steps = whole.steps[whole.steps["step"].isin(part.steps)]
        start, end = int(steps["start_ns"].min()), int(steps["end_ns"].max())
        return analyze(folder, start=f"{start}ns", end=f"{end}ns", **options)
    stems = whole.ranks.set_index("rank")["file"][list(part.ranks)]
    files = [path for stem in stems for path in folder.iterdir() if _is_report_of(stem, path)]
    return analyze(files, **options)


def _is_report_of(stem: str, path: Path) -> bool:
    return path.name.startswith((f"{stem}.", f"{stem}_pqtdir"))


def _is_the_same(finding: Answer, other: Answer) -> bool:
    """Say whether two findings name the same fault, or else advise the same or state one cost."""
    if finding["kind"] not in _FAULTS:
        return bool((finding["fix"] or finding["kind"]) == (other["fix"] or other["kind"]))
    if {finding["kind"], other["kind"]} == {"stall", "hang"}:  # on one rank, a hang can be a stall
        return True
    ranks, others = set(finding["ranks"]), set(other["ranks"])
    may_be_anyone = finding["kind"] == "imbalance" or not (ranks and others)
    return finding["kind"] == other["kind"] and (may_be_anyone or bool(ranks & others))


def _promises_too_much(finding: Answer, whole: Answer) -> bool:
    """Say whether a fix's least gain is above the most that the whole capture gives it."""
    advised = [each for each in whole["findings"] if each["fix"] == finding["fix"]]
    if finding["fix"] == "more-micro-batches" and not advised:
        # Unless a fault rules it out, the whole has better advice, or no model of its pipeline.
        return any(each["kind"] in _MAKE_OTHERS_WAIT for each in whole["findings"])
    has_no_gains = whole["replay"]["reason"] and finding["gain_ns"] is not None
    if has_no_gains or any(each["gain_high_ns"] is None for each in advised):
        return False
    most_ns = max([_MOST_UNADVISED_GAIN * whole["step_ns"], *(e["gain_high_ns"] for e in advised)])
    if finding["gain_low_ns"] is None:
        return not advised and (finding["cost_ns"] or 0) > _MOST_UNADVISED_COST * whole["step_ns"]
    return bool(finding["gain_low_ns"] > most_ns)


def _invents_waiting(late_peer: Answer, whole: Answer) -> bool:
    """Say whether the whole capture measures less than half of the waiting that a part reports."""
    rank, role = (late_peer["moment"][key] for key in ("rank", "role"))
    (own,) = (each for each in whole["ranks"] if each["rank"] == rank)
    roles = [role, "other"] if role == "pp" else [role]
    wait_ns = sum(own["roles"].get(each, {}).get("wait_ns") or 0 for each in roles)
    return bool(2 * wait_ns / own["window_ns"] < late_peer["cost_ns"] / whole["step_ns"])


def _is_late_without_a_fault(answer: Answer, whole: Answer) -> bool:
    """Say whether a part reports a late peer, though the whole capture blames nobody."""
    has_a_fault = any(each["kind"] in _MAKE_OTHERS_WAIT for each in whole["findings"])
    return not has_a_fault and any(each["kind"] == "late-peer" for each in answer["findings"])


def contradictions(answer: Answer, whole: Answer) -> Iterator[str]:
    """Say in a few words each way in which the answer for a part contradicts the whole's."""
    for role, size in answer["layout"].items():
        if whole["layout"] and whole["layout"].get(role) != size:
            yield f"{role}={size}"
    for key in ("schedule", "chunks", "micro_batches"):
        if None not in (value := answer["job"][key], whole["job"][key]):
            yield from [f"{key}={value}"] * (value != whole["job"][key])
    recorded = {each["rank"] for each in answer["ranks"]}
    stragglers = {each["rank"] for each in whole["stragglers"] or ()}
    if answer["stragglers"] == [] and recorded & stragglers:
        yield "no straggler"
    for finding in answer["findings"]:
        if finding["kind"] in _FAULTS:
            if not any(_is_the_same(finding, each) for each in whole["findings"]):
                yield f"{finding['kind']} {finding['ranks']}"
        elif finding["kind"] == "late-peer":
            yield from ["late-peer"] * _invents_waiting(finding, whole)
        elif finding["fix"] not in (None, "record-more") and _promises_too_much(finding, whole):
            yield finding["fix"]


def _has_the_evidence(part: Part, first: Answer) -> bool:
    """Say whether a part can show the whole's first finding.

    A window of steady steps has no stall or hang. A slow or a busy rank shows nothing by itself.
    """
    if first["kind"] in ("stall", "hang"):
        return not part.steps
    if first["kind"] in ("straggler", "imbalance"):
        return not {*part.ranks} <= {*first["ranks"]}
    return True


def place_of_the_first(part: Part, answer: Answer, whole: Answer) -> int | None:
    """Find the whole's first finding among a part's, counted from 1. It is 0 if it is missing.

    With ranks missing, `late-peer` stands for a fault that makes others wait. Returns None if the
    part cannot show the finding.
    """
    if not whole["findings"] or not _has_the_evidence(part, first := whole["findings"][0]):
        return None
    for place, finding in enumerate(answer["findings"], 1):
        stands_for_it = finding["kind"] == "late-peer" and first["kind"] in _MAKE_OTHERS_WAIT
        if stands_for_it or _is_the_same(first, finding):
            return place
    return 0


def _gain_error(answer: Answer, whole: Answer) -> float | None:
    """Return how far a part is off on the whole's largest gain, as a part of that gain."""
    gains = {each["fix"]: each["gain_ns"] for each in answer["findings"] if not each["after"]}
    priced = [each for each in whole["findings"] if each["gain_ns"] and not each["after"]]
    largest = max(priced, key=lambda each: each["gain_ns"], default=None)
    if largest is None or gains.get(largest["fix"]) is None:
        return None
    return float(abs(gains[largest["fix"]] / largest["gain_ns"] - 1))


def score(part: Part, answer: Answer, whole: Answer) -> dict[str, Any]:
    """Make a part's row of the scores."""
    return {
        "kind": part.kind,
        "part": part.name,
        "contradictions": ", ".join(contradictions(answer, whole)),
        "place": place_of_the_first(part, answer, whole),
        "is_late_without_a_fault": _is_late_without_a_fault(answer, whole),
        "has_layout": answer["layout"] == whole["layout"],
        "gain_error": _gain_error(answer, whole),
    }


def _score_recording(flags: argparse.Namespace, folder: Path) -> list[dict[str, Any]]:
    options = {"mode": "none", "nsys_path": flags.nsys}
    whole = analyze(folder, **options)
    rows, answers = [], {"whole": whole.summary}
    for part in parts_of(whole):
        if re.search(flags.parts, part.kind):
            answer = answer_for(part, whole, folder, **options).summary
            answers[f"{part.kind}: {part.name}"] = answer
            rows.append({"recording": folder.name} | score(part, answer, whole.summary))
    if flags.answers:
        flags.answers.mkdir(parents=True, exist_ok=True)
        (flags.answers / f"{folder.name}.json").write_text(json.dumps(answers), "utf-8")
    return rows


def _row(title: str, scores: pd.DataFrame) -> str:
    contradicting, places = scores["contradictions"] != "", scores["place"].dropna()
    cells = [
        title,
        len(scores),
        f"{contradicting.sum()} ({contradicting.mean():.1%})",
        f"{places.between(1, _SHOWN).mean():.0%} of {len(places)}",
        f"{(places == 1).mean():.0%}",
        f"{scores['has_layout'].mean():.0%}",
        f"{scores['gain_error'].astype(float).median():.0%} of {scores['gain_error'].count()}",
    ]
    return f"| {' | '.join(map(str, cells))} |"


def report(rows: Sequence[dict[str, Any]]) -> None:
    """Print the parts that contradict the whole, and then the scores as a Markdown table."""
    scores = pd.DataFrame(rows)
    for row in scores[scores["contradictions"] != ""].itertuples():
        print(f"{row.recording}, {row.kind} ({row.part}): {row.contradictions}")
    print("\n| Part | Answers | Contradict | Kept | Kept first | Layout | Gain's error |")
    for kind, own in scores.groupby("kind", sort=False):
        print(_row(str(kind).capitalize(), own))
    print(_row("**All**", scores))
    late = scores[scores["is_late_without_a_fault"]]["recording"].value_counts().to_dict()
    print(f"\nA late peer where the whole capture blames nobody: {late}")


def main() -> None:
    """Read the command line, and score each recording's parts."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--nsys")
    parser.add_argument("--parts", default="", help="only the kinds of part that this matches")
    parser.add_argument("--answers", type=Path, help="a folder that gets all the summaries")
    flags = parser.parse_args()
    with ProcessPoolExecutor() as pool:
        by_recording = pool.map(partial(_score_recording, flags), flags.folders)
        report([row for rows in by_recording for row in rows])


if __name__ == "__main__":
    main()
