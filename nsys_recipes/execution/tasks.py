"""The passes over a rank. They run in worker processes and return only small tables."""

from pathlib import Path
from typing import NamedTuple

from ..analysis.drawing.choice import Wanted
from ..analysis.drawing.detail import detail
from ..analysis.drawing.scene import Communication, Scene
from ..analysis.drawing.trace_events import write_trace_events
from ..analysis.rank.labels import label_kernels
from ..analysis.rank.plan import Plan
from ..analysis.rank.registry import Subject, measure_rank
from ..classify.kernels import Kinds
from ..classify.rank import Address, Scan, scan_trace
from ..classify.work.purposes import find_purposes
from ..common.arrays import Rows
from ..common.errors import RecipeError, Unreadable
from ..common.vocabulary import COMPUTE, PACE, TRACE
from ..model import Trace
from ..options import Options
from ..readers.discover import Source
from ..readers.reports import Reports


class Context(NamedTuple):
    """What is the same for all tasks."""

    reports: Reports
    options: Options
    recipe: str | None = None  # whose large table to write
    parts: Path | None = None  # and where


class Scanned(NamedTuple):
    """A report's ranks, or why it cannot be read."""

    ranks: list[Scan]
    failure: str | None = None


def scan(context: Context, source: Source) -> Scanned:
    """The first pass: read a report into the cache, and find its steps and communication."""
    try:
        path, count = context.reports.choose(source)
        ranks = [
            scan_trace(
                context.reports.trace(path, position), source, path, position, context.options
            )
            for position in range(count)
        ]
    except Unreadable as error:
        return Scanned([], str(error))
    return Scanned(ranks)


def _same_trace(reports: Reports, address: Address) -> Trace:
    try:
        trace = reports.trace(address.path, address.position)
        if trace.fingerprint == address.fingerprint:
            return trace
    except Unreadable:
        pass
    raise RecipeError(
        f"{address.path} changed while it was being analysed. Run again once it is complete."
    )


def measure(context: Context, task: tuple[Address, Plan]) -> dict[str, list[Rows]]:
    """The second pass, once roles and waits are known: run every analysis of one rank."""
    address, plan = task
    trace = _same_trace(context.reports, address)
    kinds = Kinds.of(trace.kernel_names, context.options.comm_pattern)
    communicates = kinds.communicates[trace.kernels.name]
    label = label_kernels(trace.kernels, communicates, plan)
    subject = Subject(
        trace=trace,
        plan=plan,
        communicates=communicates,
        label=label,
        purposes=find_purposes(trace, kinds, label != COMPUTE, plan.serves),
        kernel_parts=context.parts if context.recipe == TRACE else None,
        state_parts=context.parts if context.recipe == PACE else None,
    )
    return measure_rank(subject)


class Drawing(NamedTuple):
    """What is to be drawn of one rank."""

    address: Address
    plan: Plan
    communication: Communication
    wanted: Wanted | None  # for the page


def draw(context: Context, task: Drawing) -> bytes | None:
    """The third pass, once the findings are known: the page's detail, and Perfetto's events."""
    trace = _same_trace(context.reports, task.address)
    kinds = Kinds.of(trace.kernel_names, context.options.comm_pattern)
    communicates = kinds.communicates[trace.kernels.name]
    label = label_kernels(trace.kernels, communicates, task.plan)
    scene = Scene(trace, task.plan, communicates, label, task.communication)
    if context.options.perfetto and context.parts:
        write_trace_events(scene, context.parts)
    return detail(scene, task.wanted) if task.wanted else None
