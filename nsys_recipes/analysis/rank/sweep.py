"""One rank's sweep: states, roles and waits for its window, sub-ranges and steps."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ... import intervals
from ...common.vocabulary import COMPUTE, GRAPH, LABELS, ROLES, STATES
from ...intervals import Array, Spans, covered, groups, join, union
from ...model import NEVER, Trace
from ...results import shares
from ..cross.timeline import Placement
from ..cross.waits import UNMATCHED

Table = dict[str, Array]
_WAITING, _MOVING, _UNSPLIT = range(3)


@dataclass(frozen=True)
class Plan:
    """What the first pass and all ranks together decided for one rank. Ranges are on the timeline."""

    rank: int
    placement: Placement
    subranges: tuple[tuple[int, int], ...]
    bins: Array  # edges, for the view over time
    shown: tuple[int, int]
    most_shown: int  # segments
    stream_labels: dict[int, str]
    communicators: list[str]  # by channel
    roles: list[str]  # by channel
    channel: Array  # for each communication kernel
    wait_ns: Array  # likewise


class Lane(NamedTuple):
    """Kernels that the sweep need not tell apart."""

    kind: str  # by name: compute, communication or graph
    label: int
    stream: int = -1
    communicator: str = ""
    phase: int = _UNSPLIT


class RankSweep:
    def __init__(self, trace: Trace, communicates: Array, plan: Plan) -> None:
        self.trace, self.plan = trace, plan
        self.label = np.full(len(trace.kernels), COMPUTE, np.int8)
        self.lanes: list[Lane] = []
        spans = self._fill_lanes(communicates)
        place = plan.placement
        window = (place.low_ns, place.high_ns)
        ranges = [window, *((a - place.shift_ns, b - place.shift_ns) for a, b in plan.subranges)]
        self.ranges = Spans(*(side.clip(*window) for side in intervals.spans(ranges)))
        self.steps = Spans(place.steps.start, place.steps.end)
        bins = (plan.bins - place.shift_ns).clip(*window)
        self.bins = Spans(bins[:-1], bins[1:])
        self.swept = intervals.sweep(spans, np.concatenate([*self.ranges, *self.steps, bins]))
        self.present = self._present(list(range(3)))
        self.state = shares.state_of(self.present).astype(np.int8)

    def _fill_lanes(self, communicates: Array) -> list[Spans]:
        """A stream's flag labels its kernels of the flag's own kind, or all of them if it has none such."""
        kernels, plan, spans = self.trace.kernels, self.plan, []
        named = np.flatnonzero(communicates)
        talking = set(np.unique(kernels.stream[named]).tolist())
        computing = np.unique(kernels.stream[~communicates]).tolist()
        for stream in computing:
            rows = ~communicates & (kernels.stream == stream)
            label = LABELS.index("compute" if stream in talking else plan.stream_labels.get(stream, "compute"))
            self.label[rows] = label
            self.lanes.append(Lane("compute", label, stream))
            spans.append(union(kernels.start[rows], kernels.end[rows]))
        for key, at in groups(kernels.stream[named].astype(np.int64) << 24 | plan.channel).items():
            stream, channel = key >> 24, key & 0xFFFFFF
            role = plan.stream_labels.get(stream, plan.roles[channel])
            if role == "compute" and stream in computing:
                role = plan.roles[channel]
            self.label[named[at]] = LABELS.index(role)
            start, end, wait = kernels.start[named[at]], kernels.end[named[at]], plan.wait_ns[at]
            split = wait != UNMATCHED
            middle = (start + wait)[split]
            phases = (start[split], middle), (middle, end[split]), (start[~split], end[~split])
            for phase, (a, b) in enumerate(phases):
                if len(a):
                    self.lanes.append(
                        Lane("communication", LABELS.index(role), stream, plan.communicators[channel], phase)
                    )
                    spans.append(union(a, b))
        if len(graphs := self.trace.graphs):
            self.lanes.append(Lane("graph", GRAPH))
            spans.append(union(graphs.start, graphs.end))
        return spans

    def _present(self, phases: list[int]) -> Array:
        """Sets x labels, counting only lanes in these phases."""
        has = np.zeros((len(self.lanes), len(LABELS)), bool)
        has[np.arange(len(self.lanes)), [lane.label for lane in self.lanes]] = [n.phase in phases for n in self.lanes]
        return np.asarray(self.swept.active @ has)

    def figures(self, over: Spans) -> Table:
        """A row for each span. A role waits only while none of its kernels moves data."""
        duration = intervals.tally(self.swept, over)
        shift = self.plan.placement.shift_ns
        table = {"start_ns": over.start + shift, "end_ns": over.end + shift} | shares.divide(duration, self.present)
        moving = self._present([_MOVING])
        waiting = self._present([_WAITING]) & ~self._present([_MOVING, _UNSPLIT])
        exposure = shares.exposure(self.present)
        kernels = self.trace.kernels
        rows = np.flatnonzero(self.label != COMPUTE)
        for i, role in enumerate(ROLES):
            mine = rows[self.label[rows] == i]
            # A kernel of no length counts where it starts.
            ends = np.sort(np.maximum(kernels.end[mine], kernels.start[mine] + 1))
            count = np.searchsorted(kernels.start[mine], over.end) - np.searchsorted(ends, over.start, side="right")
            table[f"{role}_kernels"] = np.where(over.end > over.start, count, 0)
            for name, sets in (("wait", waiting[:, i]), ("transfer", moving[:, i])):
                table[f"{role}_{name}_ns"] = duration[:, sets].sum(axis=1)
                table[f"{role}_exposed_{name}_ns"] = (duration @ (exposure[:, i] * sets)).astype(np.int64)
        return table

    def over_time(self) -> Table:
        duration = intervals.tally(self.swept, self.bins)
        table = {"start_ns": self.plan.bins[:-1], "end_ns": self.plan.bins[1:]}
        return table | {f"{name}_ns": duration[:, self.state == i].sum(axis=1) for i, name in enumerate(STATES)}

    def activity(self) -> Table:
        """How long each set of lanes ran in each range: all that is needed to relabel streams later."""
        duration = intervals.tally(self.swept, self.ranges)
        names = list(dict.fromkeys((n.kind, n.stream, n.communicator, LABELS[n.label]) for n in self.lanes))
        column = [names.index((n.kind, n.stream, n.communicator, LABELS[n.label])) for n in self.lanes]
        active = self.swept.active @ (np.array(column)[:, None] == np.arange(len(names)))
        active = np.c_[active, ~active.any(axis=1)]
        sets, merged = np.unique(active, axis=0, return_inverse=True)
        total = np.zeros((len(duration), len(sets)), np.int64)
        np.add.at(total.T, merged.ravel(), duration.T)
        listed = total > 0
        listed[0] = True  # every lane appears, so that a stream's kinds are known in any range
        subrange, which, lane = np.nonzero(listed[:, :, None] & sets)
        columns = zip(("kind", "stream", "communicator", "label"), zip(*names, ("empty", -1, "", "empty")))
        table = {"subrange": subrange, "set": which, "duration_ns": total[subrange, which]}
        return table | {name: np.array(v, None if name == "stream" else object)[lane] for name, v in columns}

    def segments(self, values: Array, low: int, high: int) -> tuple[Array, Array]:
        """Edges on the timeline, and between them the runs of a value that is given for each set."""
        edges = self.swept.edges
        low, high = max(low, self.plan.placement.low_ns), min(high, self.plan.placement.high_ns)
        if low >= high:
            return np.zeros(1, np.int64), values[:0]
        first, stop = np.searchsorted(edges, low, side="right") - 1, np.searchsorted(edges, high)
        value = values[self.swept.sets[first:stop]]
        changes = np.r_[True, value[1:] != value[:-1]]
        result = np.r_[edges[first:stop][changes], high]
        result[0] = low
        result += self.plan.placement.shift_ns
        return result, value[changes]

    def shown(self) -> Table:
        """The typical step as runs of a state, or of a role where only communication runs."""
        alone = self.state == STATES.index("communicate")
        names = np.array([*STATES, *ROLES], object)
        part = np.where(alone, len(STATES) + self.present[:, : len(ROLES)].argmax(axis=1), self.state)
        low, high = (edge - self.plan.placement.shift_ns for edge in self.plan.shown)
        edges, value = self.segments(part, low, high)
        if len(value) > self.plan.most_shown:  # sample it evenly, which keeps the shares unbiased
            coarse = np.linspace(edges[0], edges[-1], self.plan.most_shown + 1).astype(np.int64)
            value = value[np.searchsorted(edges, (coarse[:-1] + coarse[1:]) // 2, side="right") - 1]
            changes = np.r_[True, value[1:] != value[:-1]]
            edges, value = np.r_[coarse[:-1][changes], coarse[-1]], value[changes]
        return {"start_ns": edges[:-1], "end_ns": edges[1:], "part": names[value]}


def idle_causes(trace: Trace, over: Spans) -> Table:
    """How much of Empty is under copies, and how much of the rest has no launched work pending."""
    kernels, graphs, copies = trace.kernels, trace.graphs, trace.copies
    busy = join(Spans(kernels.start, kernels.end), Spans(graphs.start, graphs.end))
    in_busy = covered(busy, *over)

    def empty_under(rows: Array) -> Array:
        cover = union(copies.start[rows], copies.end[rows])
        if not len(cover.start):
            return np.zeros(len(over.start), np.int64)
        return np.asarray(covered(join(busy, cover), *over) - in_busy)

    peer = empty_under(copies.peer.astype(bool))
    table = {"peer_copy_ns": peer, "copy_ns": empty_under(np.ones(len(copies), bool)) - peer}
    pending = [Spans(copies.start, copies.end)]
    for work in (kernels, graphs):
        launch = np.where(work.launch > NEVER, work.launch, np.maximum.accumulate(work.launch))
        pending.append(union(np.minimum(launch, work.start), work.end))
    table["starved_ns"] = over.end - over.start - covered(join(*pending), *over)
    return table
