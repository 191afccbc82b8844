"""The tables that come from a rank's sweep: its window, sub-ranges, steps and timeline."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from ...bundle import shares
from ...bundle.drawing import STRIPS
from ...bundle.writing import rank_parts as parts
from ...common.arrays import BATCH_ROWS, Rows
from ...common.vocabulary import ROLES, STATES, title
from ...label.steps import StepKind
from ...trace import intervals
from ...trace.intervals import Spans, last_at_or_before
from ..plan import Plan
from ..registry import Subject, rank_analysis
from .activity import activity
from .empty import divide_empty
from .overview import strips
from .sweep import RankSweep, Segments


def _over_time(sweep: RankSweep, plan: Plan) -> Rows:
    edges = plan.in_own_time(plan.slice_edges)
    duration = intervals.tally(sweep.swept, Spans(edges[:-1], edges[1:]))
    extent = {"start_ns": plan.slice_edges[:-1], "end_ns": plan.slice_edges[1:]}
    return extent | shares.state_times(duration, sweep.present)


def _sampled(segments: Segments, count: int) -> Segments:
    """Look at evenly spaced moments. Unlike dropping short segments, that keeps shares unbiased."""
    edges = np.linspace(segments.edges[0], segments.edges[-1], count + 1).astype(np.int64)
    middles = (edges[:-1] + edges[1:]) // 2
    return Segments(edges, segments.value[last_at_or_before(segments.edges, middles)]).merged()


def _timeline(sweep: RankSweep, plan: Plan) -> Rows:
    """The typical step as runs of a state, or of the first role where only communication runs."""
    names = np.array([*STATES, *ROLES], object)
    first_role = sweep.present[:, : len(ROLES)].argmax(axis=1)
    only_communicates = sweep.state == STATES.index("communicate")
    name_of_set = np.where(only_communicates, len(STATES) + first_role, sweep.state)
    segments = sweep.segments(name_of_set, *plan.in_own_time(np.array(plan.shown)))
    if len(segments.value) > plan.most_segments:
        segments = _sampled(segments, plan.most_segments)
    return {
        "start_ns": segments.edges[:-1],
        "end_ns": segments.edges[1:],
        "part": names[segments.value],
    }


def _write_states(sweep: RankSweep, plan: Plan, folder: Path) -> None:
    segments = sweep.segments(sweep.state, *plan.window.extent)
    titles = [title(state) for state in STATES]
    with parts.part_writer(folder, plan.rank, parts.STATE_ROWS) as writer:
        for first in range(0, len(segments.value), BATCH_ROWS):
            states = segments.value[first : first + BATCH_ROWS]
            edges = segments.edges[first : first + BATCH_ROWS + 1]
            columns = {
                "start": edges[:-1],
                "end": edges[1:],
                "OverlapType": parts.coded_text(states, titles),
                "duration": np.diff(edges),
                "Rank": np.full(len(states), plan.rank),
            }
            writer.write_batch(pa.RecordBatch.from_pydict(columns, parts.STATE_ROWS))


def _take(table: Rows, rows: slice) -> Rows:
    return {name: values[rows] for name, values in table.items()}


@rank_analysis
def states(subject: Subject) -> Iterator[tuple[str, Rows]]:
    """The window goes into `spans` as sub-range 0; the coordinator makes `ranks` of it."""
    plan = subject.plan
    ranges, steps = plan.ranges, plan.window.steps
    periods = intervals.concatenate(ranges, steps.spans)
    idle = divide_empty(subject.trace, periods)
    sweep = RankSweep(subject, np.concatenate([*periods, plan.in_own_time(plan.slice_edges)]))
    figures = sweep.figures(periods) | idle

    range_count = len(ranges.start)
    yield "spans", _take(figures, slice(range_count)) | {"subrange": np.arange(range_count)}
    numbered = {
        "step": plan.window.step_numbers,
        "host_ns": steps.host_ns,
        "kind": np.array([kind.name.lower() for kind in StepKind], object)[steps.kind],
        "tokens": steps.tokens,
        "steady": plan.window.steady,
    }
    yield "steps", numbered | _take(figures, slice(range_count, None))
    yield "over_time", _over_time(sweep, plan)
    yield "timeline", _timeline(sweep, plan)
    yield "activity", activity(sweep.by_track, plan)
    if plan.strip_samples:
        yield STRIPS, strips(sweep, plan)
    if subject.state_parts:
        _write_states(sweep, plan, subject.state_parts)
