"""`nsys-recipes demo`: a recorded job with a known fault, and its prediction beside its real rerun.

The folder `demo` holds what `examples/cut_recording.py --parquet` left of its eight reports.
"""

from functools import partial
from pathlib import Path
from typing import NamedTuple

from ..bundle.outcome import RunData
from ..common.paths import ENGINE
from ..common.text import ms, percent
from ..common.vocabulary import NS_PER_MS, PACE, TRACE
from ..options import Options
from ..parallel.executor import Executor, Progress
from ..views import sections
from ..views.elements import Paragraph, View
from . import recipes

_SCENARIO = "no-straggler=5"

# The mean step of the same job, run again when rank 5 had as much of the GPU as the rest.
_REAL_RERUN_NS = 870 * NS_PER_MS

_CAVEAT = (
    "This demo is a real Megatron-LM job in which rank 5 had a slower GPU. Its 8 ranks ran side by "
    "side on parts of one H200 and talked over loopback, so its times are not a cluster's."
)


class Made(NamedTuple):
    """One recipe's bundle, and what to print of it."""

    path: Path | None
    views: list[View]


def _beside_the_rerun(run: RunData) -> str:
    (predicted,) = run.record.what_if
    if predicted.step_ns is None:
        return f"Nothing is predicted: {predicted.reason}."
    error = percent(abs(predicted.step_ns - _REAL_RERUN_NS), _REAL_RERUN_NS)
    return (
        f"Predicted step with a healthy rank 5: {ms(predicted.step_ns)}. "
        f"The job, really run that way: {ms(_REAL_RERUN_NS)}. They differ by {error}."
    )


def _preface(run: RunData) -> list[str]:
    return [_CAVEAT, _beside_the_rerun(run)]


def _make(folder: Path, recipe: str) -> Made:
    values = {
        "input": ENGINE / "demo",
        "output": folder / recipe,
        "what_if": [_SCENARIO],
        "force_overwrite": True,
        "mode": "none",
    }
    run = recipes.run(recipe, Options.of(values), preface=_preface)
    assert isinstance(run, RunData)
    views = [
        Paragraph(_CAVEAT),
        Paragraph(),
        *sections.in_brief(run, recipe),
        Paragraph(),
        Paragraph(_beside_the_rerun(run)),
    ]
    return Made(run.path, views)


def make_bundles(folder: Path, progress: Progress) -> list[Made]:
    """Write the demo's bundles for the two recipes of one run into `folder`.

    The job is small, so a worker for each recipe is quicker than one for each rank.
    """
    with Executor(Options(), progress) as executor:
        executor.prepare(task_bytes=0)
        return executor.map(partial(_make, folder), [TRACE, PACE], "Analysing")
