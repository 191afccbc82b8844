"""The passes over a rank. They run in worker processes and return only small tables."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from ..analyses.communication.call_table import CallTable
from ..analyses.plan import Plan
from ..analyses.registry import Subject, measure_rank
from ..common.arrays import Rows
from ..common.errors import RecipeError, Unreadable
from ..common.vocabulary import COMPUTE, PACE, TRACE
from ..label.kernels.kinds import Kinds
from ..label.kernels.purposes import find_purposes
from ..label.rank import label_kernels
from ..label.ranks.rank import Address, Scan, scan_trace
from ..options import Options
from ..replay.building.joining import RankGraph
from ..trace.inputs.discover import Source
from ..trace.inputs.reports import Reports
from ..trace.model import Trace
from ..trace.scratch import Shelf
from ..views.timeline.choice import Wanted
from ..views.timeline.detail import detail
from ..views.timeline.scene import Communication, Scene
from ..views.timeline.trace_events import write_trace_events


class Context(NamedTuple):
    """What is the same for all tasks."""

    reports: Reports
    options: Options
    store: Path | None = None  # the folder in which workers leave tables for each other
    recipe: str | None = None  # whose large table to write
    parts: Path | None = None  # and where
    threads: int = 1  # that measuring a rank may use


class Scanned(NamedTuple):
    """A report's ranks, or why it cannot be read."""

    ranks: list[Scan]
    failure: str | None = None


def scan(context: Context, source: Source) -> Scanned:
    """The first pass: read a report into the cache, and find its steps and communication."""
    try:
        path, count = context.reports.choose(source)
        shelf = Shelf(context.store)
        ranks = [
            scan_trace(
                context.reports.trace(path, position),
                source,
                path,
                position,
                context.options,
                shelf,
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


class RankMeasured(NamedTuple):
    """What the analyses of one rank give."""

    tables: dict[str, list[Rows]]
    graph: RankGraph | None


def measure(context: Context, task: tuple[Address, Plan]) -> RankMeasured:
    """The second pass, once roles and waits are known: run every analysis of one rank."""
    address, plan = task
    trace = _same_trace(context.reports, address)
    kinds = Kinds.of(trace.kernel_names, context.options.comm_pattern)
    communicates = kinds.communicates[trace.kernels.name]
    waited = plan.waited.read().in_trace_order()
    label = label_kernels(trace.kernels, communicates, waited.endpoint, plan)
    subject = Subject(
        trace=trace,
        plan=plan,
        communicates=communicates,
        waited=waited,
        label=label,
        purposes=find_purposes(trace, kinds, label != COMPUTE, plan.serves),
        kernel_parts=context.parts if context.recipe == TRACE else None,
        state_parts=context.parts if context.recipe == PACE else None,
    )
    tables = measure_rank(subject, context.threads)
    return RankMeasured(tables, RankGraph.taken_from(tables, Shelf(context.store)))


class Drawing(NamedTuple):
    """What is to be drawn of one rank."""

    address: Address
    plan: Plan
    calls: CallTable
    wanted: Wanted | None  # for the page


def _draw(context: Context, task: Drawing) -> bytes | None:
    """The page's detail, and Perfetto's events."""
    trace = _same_trace(context.reports, task.address)
    kinds = Kinds.of(trace.kernel_names, context.options.comm_pattern)
    communicates = kinds.communicates[trace.kernels.name]
    waited = task.plan.waited.read().in_trace_order()
    label = label_kernels(trace.kernels, communicates, waited.endpoint, task.plan)
    communication = Communication(waited, *task.calls.of_rank(task.plan.rank))
    scene = Scene(trace, task.plan, communicates, label, communication)
    if context.options.perfetto and context.parts:
        write_trace_events(scene, context.parts)
    return detail(scene, task.wanted) if task.wanted else None


class Writing(NamedTuple):
    """One large file of the bundle."""

    write: Callable[[Path], None]
    path: Path


def finish(context: Context, task: Drawing | Writing) -> bytes | None:
    """The last pass, once the findings are known. A drawing gives its detail, if one is wanted."""
    if isinstance(task, Drawing):
        return _draw(context, task)
    task.write(task.path)
    return None
