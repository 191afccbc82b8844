"""Sort one rank's communication kernels into endpoints.

An endpoint is one rank's end of one communicator, for one kind of traffic. The communicator's ID
identifies it. Where no ID was recorded, the stream and whatever else tells calls apart stand in.
"""

from collections import Counter
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ...common.arrays import Array, groups, pair_key, renumber, which_names
from ...common.decisions import above, at_least, turning_to
from ...trace.intervals import Spans, containing
from ...trace.model import NEVER, NONE, Events, Group, Kernels, Op, Trace, is_among
from ..kernels.framework_names import RANGE_PATTERNS
from ..kernels.kinds import ALL_RULES, NCCL, Trait
from ..kernels.open_ranges import enclosing_name
from ..kernels.phases import Phase, Program
from .behaviour import Behaviour, OrderedCalls, Surroundings
from .calls import as_called, calls_that_launch
from .operations import Messages, Unanswered, find_operations, find_unanswered
from .siblings import beside_siblings

# Losses, norms and flags are a few numbers. Any activation or gradient is far larger.
TINY_BYTES = 256

# So few bytes cross any network sooner than this.
LONGEST_LATENCY_NS = 1_000_000

# The kinds of traffic. ALL_REDUCE stands for all collectives but the all-to-all.
KIND_NAMES = {
    Op.ALL_REDUCE: "collectives",
    Op.ALL_TO_ALL: "all-to-all",
    Op.SEND_RECV: "p2p",
    Op.UNKNOWN: "any",
}

# CUDA picks a graph's streams anew, so they mean nothing. Its kernels get this stream instead.
_IN_GRAPH = -1

# Ranges imply a role if they hold the majority of the kernels, and no other role's ranges hold
# more than the stray ones that prefetching and recomputation put there.
_MAJORITY = 0.5
_STRAY_SHARE = 0.1

_LIBRARIES = [rule.library for rule in ALL_RULES]
_LIBRARY_OF_RULE = np.array([_LIBRARIES.index(library) for library in _LIBRARIES])


class Implied(NamedTuple):
    """A role, and the name of the library or range that implies it."""

    role: str
    by: str


class Endpoint(NamedTuple):
    """One rank's end of a communicator, with all that this rank can tell of its role."""

    group: Group | None  # None if no communicator ID was recorded
    name: str  # the group's key, or what stands in for it
    behaviour: Behaviour
    streams: tuple[int, ...]
    library: Implied | None  # the role that its kernels' library implies
    ranges: Implied | None  # the role that the ranges around its calls imply
    addressed: int | None  # how many members its all-to-all sends to


@dataclass(frozen=True, eq=False, repr=False)
class Collectives(Events):
    """A rank's communication kernels, in the trace's order."""

    endpoint: Array  # index into Traffic.endpoints
    op: Array
    size: Array  # as in Calls
    number: Array  # as in Calls
    messages: Array  # how many sends and receives it carries out


class FoundTraffic(NamedTuple):
    """One rank's communication, on the worker that scans it."""

    collectives: Collectives
    messages: Messages
    endpoints: tuple[Endpoint, ...]
    has_fused_kernels: bool  # some communication kernels also compute
    unanswered: tuple[Unanswered, ...] = ()


def _stand_ins(kernels: Kernels) -> Array:
    """Return, for each kernel, the row of the kernel whose launch stands in for its own.

    That is its own row. But a kernel launched before the capture takes the first kernel of the same
    stream and name whose launch was recorded.
    """
    stand_in = np.arange(len(kernels))
    for rows in groups(pair_key(kernels.stream, kernels.name)).values():
        launched = rows[kernels.launch[rows] > NEVER]
        if len(launched):
            stand_in[rows[rows < launched[0]]] = launched[0]
    return stand_in


class _Evidence:
    """What is known of each communication kernel. Every array has a value for each of them."""

    def __init__(self, trace: Trace, program: Program, steps: Spans) -> None:
        self._trace = trace
        self._steps = steps
        kinds = program.kinds
        self.kernels = kernels = trace.kernels.take(kinds.communicates[trace.kernels.name])
        self._rule = kinds.rule[kernels.name]
        self._library = _LIBRARY_OF_RULE[self._rule]
        self._is_nccl = self._library == _LIBRARIES.index(NCCL)
        self._stand_in = _stand_ins(kernels)

        # Only NCCL's kernels can belong to NCCL's calls.
        answering = replace(kernels, thread=np.where(self._is_nccl, kernels.thread, NONE))
        answering = as_called(answering, trace.calls)
        operations = find_operations(trace, answering, kinds.op[kernels.name])
        linked, self.messages, self.unanswered = operations
        self.size = linked.size
        self.number = linked.number
        self._members = linked.members
        self.op = np.where(linked.group != NONE, linked.op, linked.op[self._stand_in])
        self._kind = np.where(is_among(self.op, list(KIND_NAMES)), self.op, Op.ALL_REDUCE)
        in_graph = kernels.issued != kernels.launch
        self._stream = np.where(in_graph, _IN_GRAPH, kernels.stream).astype(np.int64)
        self._group = self._adopted(linked.group)

        self._blocks_show_size = bool((kernels.blocks[self._is_nccl] > 1).any())
        positions = np.flatnonzero(kinds.communicates[program.name])
        self._position = positions[np.argsort(program.row[positions])]
        self._phase = program.phase[self._position]
        self._is_tiny = self._tiny()
        self._may_be_larger = self._is_tiny & (self.size < 0) & (self._phase == Phase.FORWARD)
        self._may_be_larger &= self.op == Op.ALL_REDUCE
        self._surroundings = Surroundings(trace, program, steps)
        called = replace(
            answering, thread=np.where(self._is_nccl, answering.thread, kernels.thread)
        )
        self._range_by_role = {
            role: enclosing_name(trace, called, pattern) for role, pattern in RANGE_PATTERNS.items()
        }

    def _adopted(self, group: Array) -> Array:
        """Return each kernel's group, filled in where its stream has only one for its kind.

        This is for kernels launched before the capture, which have no calls to name their group.
        """
        adopted = group.copy()
        may_join = self._is_nccl & (self._stream != _IN_GRAPH)
        for rows in groups(pair_key(self._stream, self._kind)).values():
            known = np.unique(group[rows][group[rows] != NONE])
            if len(known) == 1:
                adopted[rows[may_join[rows]]] = known[0]
        return adopted

    def _tiny(self) -> Array:
        """Return a mask of the kernels that move only a few bytes.

        Without a recorded size, the grid can show it: NCCL gives a tiny message a single thread
        block. It may do the same for a small message of activations, but those have 16-bit types. A
        gather's name has no type, and only in training are activations large.
        """
        kernels = self.kernels
        gathers_in_training = (self.op == Op.ALL_GATHER) & (self._phase != Phase.UNKNOWN)
        looks_tiny = self._is_nccl & (kernels.blocks == 1)
        looks_tiny &= (self.op == Op.ALL_REDUCE) | gathers_in_training
        looks_tiny &= self._blocks_show_size
        looks_tiny &= which_names(self._trace.short_names, lambda name: "16" not in name)[
            kernels.name
        ]
        is_tiny = np.where(self.size >= 0, self.size <= TINY_BYTES, looks_tiny)
        return np.asarray(is_tiny & (self.op != Op.SEND_RECV))

    def _marks_without_id(self) -> list[Array]:
        """List the columns whose values tell communicators apart where no ID was recorded.

        A stream stands for a communicator. But a compute stream serves several, so there more
        counts: the type of an all-reduce, a position between the backward pass and the next step,
        being a broadcast, and the range around a call.
        """
        on_compute_stream = np.isin(self._stream, self._surroundings.compute_streams)
        serves_several = on_compute_stream | (self._stream == _IN_GRAPH)
        is_shared = serves_several & self._is_nccl & ~self._is_tiny
        number_type = np.where(self.op == Op.ALL_REDUCE, self.kernels.name + 1, 0)
        after_optimizer = self._surroundings.follows_optimizer(self._position)
        # Only a thread of its own shows exactly where the backward pass ends.
        in_update = (self._phase == Phase.OPTIMIZER) & ~after_optimizer
        in_update &= self._surroundings.computes_on_several_threads
        gathers_after_update = after_optimizer & (self.op == Op.ALL_GATHER)
        range_role = np.zeros(len(self.kernels), np.int64)
        for number, names in enumerate(self._range_by_role.values(), 1):
            range_role[names != NONE] = number
        return [
            self._stream,
            self._library,
            is_shared * number_type,
            is_shared & (in_update | gathers_after_update),
            is_shared & (self.op == Op.BROADCAST),
            is_shared * range_role[self._stand_in],
            serves_several & self._is_tiny,
            serves_several & self._may_be_larger,
        ]

    def endpoint_numbers(self) -> Array:
        """Give each kernel the number of its endpoint.

        There is one for each combination of communicator, or what stands in for it, and kind of
        traffic.
        """
        has_id = self._group != NONE
        marks = [] if has_id.all() else [mark * ~has_id for mark in self._marks_without_id()]
        key = self._group + 1
        for mark in (*marks, self._kind):
            key, _ = renumber(pair_key(key, mark.astype(np.int64) + 1))
        # A communicator's barriers and scalar reductions go with its main traffic.
        for group, rows in groups(self._group).items():
            main_keys = key[rows][~self._is_tiny[rows]]
            if group != NONE and len(main_keys) and not self._sums_over_stages(rows):
                key[rows[~np.isin(key[rows], main_keys)]] = np.bincount(main_keys).argmax()
        return renumber(key)[0]

    def _sums_over_stages(self, rows: Array) -> bool:
        """Say whether a communicator of sends and receives also reduces scalars in the steps.

        That is the gradient's norm. Waiting for it is no part of a pipeline's bubble.
        """
        is_tiny = self._is_tiny[rows]
        only_exchanges = (self._kind[rows[~is_tiny]] == Op.SEND_RECV).all()
        in_steps = containing(self._steps, self.kernels.start[rows[is_tiny]]) != NONE
        return bool(only_exchanges and in_steps.any())

    def _implied_by_ranges(self, rows: Array) -> Implied | None:
        """Find the one role that the ranges around these kernels' calls imply, if there is one."""
        unclaimed = np.ones(len(rows), bool)
        candidates = []
        for role, names in reversed(self._range_by_role.items()):
            inside = unclaimed & (names[rows] != NONE)
            unclaimed &= ~inside
            what = f"share of calls in ranges of {role}"
            if inside.any() and above(what, inside.mean(), _STRAY_SHARE):
                first_range = self._trace.range_names[names[rows][inside][0]]
                candidates.append((inside.mean(), Implied(role, first_range)))
        if len(candidates) != 1:
            return None
        share, implied = candidates[0]
        what = f"share of calls in ranges of {implied.role}"
        return implied if at_least(what, share, _MAJORITY) else None

    def endpoint(self, rows: Array, messages: Messages) -> Endpoint:
        """Build the endpoint that has the kernels at `rows` and these messages."""
        main = rows[~self._is_tiny[rows]]
        typical = main if len(main) else rows
        first = typical[0]
        kind = Op(self._kind[first])
        sized = self._blocks_show_size or bool((self.size[rows] >= 0).any())
        calls = OrderedCalls(*self.kernels.spans, self._position, self.op, self.size)
        calls = calls.take(main[np.argsort(self._position[main])])
        behaviour = self._surroundings.measure(kind, calls, messages, sized)
        if behaviour.tiny and self._may_be_larger[rows].all():
            behaviour = behaviour._replace(may_be_larger=True)

        group = None
        if self._group[first] != NONE:
            group = self._trace.origin.groups[self._group[first]]
        where = "graph" if self._stream[first] == _IN_GRAPH else f"stream{self._stream[first]}"
        traffic = "tiny" if behaviour.tiny else KIND_NAMES[kind]
        rule = ALL_RULES[self._rule[first]]
        name = group.key if group else f"{where}/{traffic}"
        with turning_to(name):
            by_ranges = self._implied_by_ranges(typical)
        return Endpoint(
            group=group,
            name=name,
            behaviour=behaviour,
            streams=tuple(np.unique(self.kernels.stream[rows]).tolist()),
            library=Implied(rule.role, rule.library) if rule.role else None,
            ranges=by_ranges,
            addressed=max(int(self._members[rows].max()), 0) or None,
        )


def _with_siblings(endpoints: list[Endpoint]) -> tuple[Endpoint, ...]:
    """Complete the behaviour of each endpoint without an ID by comparing it with the others."""
    anonymous = [each.behaviour for each in endpoints if not each.group]

    def completed(endpoint: Endpoint) -> Endpoint:
        with turning_to(endpoint.name):
            return endpoint._replace(behaviour=beside_siblings(endpoint.behaviour, anonymous))

    return tuple(each if each.group else completed(each) for each in endpoints)


def find_traffic(trace: Trace, program: Program, steps: Spans) -> FoundTraffic:
    """Link a rank's communication kernels to their calls, and sort them into measured endpoints."""
    kinds = program.kinds
    trace = replace(trace, calls=calls_that_launch(trace))
    if not kinds.communicates.any():
        unanswered = find_unanswered(trace, answered=np.zeros(0, int))
        return FoundTraffic(Collectives.empty(), Messages.empty(), (), False, unanswered)
    evidence = _Evidence(trace, program, steps)
    messages = evidence.messages
    numbers = evidence.endpoint_numbers()
    endpoints = []
    uses = Counter[str]()
    messages_of = groups(numbers[messages.row])
    for number, rows in groups(numbers).items():
        endpoint = evidence.endpoint(rows, messages.take(messages_of.get(number, rows[:0])))
        uses[endpoint.name] += 1
        if endpoint.group is None and uses[endpoint.name] > 1:
            endpoint = endpoint._replace(name=f"{endpoint.name}#{uses[endpoint.name]}")
        endpoints.append(endpoint)
    carried = np.bincount(messages.row, minlength=len(numbers)).astype(np.int16)
    return FoundTraffic(
        collectives=Collectives(
            *evidence.kernels.spans, numbers, evidence.op, evidence.size, evidence.number, carried
        ),
        messages=messages,
        endpoints=_with_siblings(endpoints),
        has_fused_kernels=bool(kinds.having(Trait.FUSED).any()),
        unanswered=evidence.unanswered,
    )
