"""Which views the page and the notebook leave out, as they would say nothing about a job.

They can still be asked for by name, as `result.figure("rank_bars")` does.
"""

from collections.abc import Callable

from ..bundle.outcome import Outcome, RunData
from ..common.vocabulary import NO_RANGE
from . import figures, panels, sheets

_LEAST_SHARE_IN_RANGES = 0.01


def _has_several_ranks(run: RunData) -> bool:
    return len(run.ranks) > 1


def _has_steps_to_compare(run: RunData) -> bool:
    """Say whether there are several steps, or several ranks' parts of one."""
    return len(run.steps) > 1


def _has_outliers(run: RunData) -> bool:
    return bool(run.record.outliers)


def _has_several_streams(run: RunData) -> bool:
    return bool(run.streams["stream"].nunique() > 1)


def _has_path_over_ranks(run: RunData) -> bool:
    return bool(run.critical_path["rank"].nunique() > 1)


def _has_ranges(run: RunData) -> bool:
    """Say whether ranges hold more of the compute than those that libraries set by themselves."""
    top = run.ranges[run.ranges["depth"] == 0]
    in_ranges_ns = top.loc[top["path"] != NO_RANGE, "step_duration_ns"].sum()
    return bool(in_ranges_ns > _LEAST_SHARE_IN_RANGES * top["step_duration_ns"].sum())


def _has_overlap(run: RunData) -> bool:
    return bool(run.ranks["overlap_ns"].any())


_CONDITIONS: dict[object, Callable[[RunData], bool]] = {
    figures.rank_bars: _has_several_ranks,
    figures.class_bars: _has_several_ranks,
    figures.idle_bars: _has_several_ranks,
    figures.state_heatmap: _has_several_ranks,
    sheets.ranks: _has_several_ranks,
    figures.step_heatmap: _has_steps_to_compare,
    sheets.outliers: _has_outliers,
    sheets.streams: _has_several_streams,
    figures.path_bars: _has_path_over_ranks,
    sheets.ranges: _has_ranges,
    panels.overlap: _has_overlap,
}


def is_relevant(maker: object, outcome: Outcome) -> bool:
    """Say whether the view that a function makes is worth its room for this outcome."""
    condition = _CONDITIONS.get(maker)
    return condition is None or not isinstance(outcome, RunData) or condition(outcome)
