"""Sort one rank's communication kernels into channels: one communicator's traffic of one kind."""

from dataclasses import dataclass, replace

import numpy as np

from ..intervals import Array, Spans, groups
from ..model import NEVER, Columns, Group, Kernels, Op, Trace
from ..readers.assemble import renumber
from .behaviour import Behaviour, Surroundings
from .calls import Linked, Messages, link, under_ranges
from .kernels import RULES, USER_RULE, Kinds
from .names import RANGE_PATTERNS

TINY_BYTES = 256
KIND_NAMES = {Op.ALL_REDUCE: "collectives", Op.ALL_TO_ALL: "all-to-all", Op.SEND_RECV: "p2p", Op.UNKNOWN: "any"}
_IN_GRAPH = -1  # CUDA picks a graph's streams anew, so they mean nothing


@dataclass(frozen=True)
class Collectives(Columns):
    """A rank's communication kernels, in the trace's order."""

    start: Array
    end: Array
    stream: Array
    channel: Array
    op: Array
    size: Array


@dataclass(frozen=True)
class Channel:
    group: Group | None
    name: str  # the group's key, or what stands in for it
    behaviour: Behaviour
    streams: tuple[int, ...]
    library: tuple[str, str] | None  # a role and the library whose kernels imply it
    ranges: tuple[str, str] | None  # a role and the range that implies it


def _kind(op: Array) -> Array:
    own = np.isin(op, list(KIND_NAMES))
    return np.where(own, op, Op.ALL_REDUCE)


def _stand_ins(kernels: Kernels) -> Array:
    """Each kernel's own row; for one launched before the capture, the next with its stream and name."""
    model = np.arange(len(kernels))
    for rows in groups(kernels.stream.astype(np.int64) << 32 | kernels.name).values():
        if len(launched := rows[kernels.launch[rows] > NEVER]):
            model[rows[rows < launched[0]]] = launched[0]
    return model


def _adopt(linked: Linked, lane: Array, eligible: Array) -> Array:
    """Kernels launched before the capture began have no calls. They join their lane's only communicator."""
    group = linked.group.copy()
    for rows in groups(lane).values():
        known = np.unique(group[rows][group[rows] >= 0])
        if len(known) == 1:
            group[rows[eligible[rows]]] = known[0]
    return group


def _range_evidence(under: dict[str, Array], rows: Array, names: list[str]) -> tuple[str, str] | None:
    """The role whose ranges hold at least half of the kernels, if no other role's hold many."""
    left, shares = np.ones(len(rows), bool), {}
    for role in reversed(under):
        hit = left & (under[role][rows] >= 0)
        left &= ~hit
        if hit.mean() > 0.1:
            shares[role] = hit.mean(), names[under[role][rows][hit][0]]
    if len(shares) != 1:
        return None
    ((role, (share, name)),) = shares.items()
    return (role, name) if share >= 0.5 else None


def _anonymous_name(stream: int, op: Op, tiny: bool) -> str:
    place = "graph" if stream == _IN_GRAPH else f"stream{stream}"
    return f"{place}/{'tiny' if tiny else KIND_NAMES[op]}"


def _tiny(trace: Trace, kernels: Kernels, linked: Linked, is_nccl: Array) -> tuple[Array, bool]:
    """Which kernels move only a few bytes, and whether that shows even where no size is recorded.

    NCCL gives a tiny message a single block. So it may a small one of activations, but those are 16-bit.
    """
    blocks_tell = bool((kernels.blocks[is_nccl] > 1).any())
    small = blocks_tell & is_nccl & (kernels.blocks == 1) & (linked.op == Op.ALL_REDUCE)
    small &= np.array(["16" not in name for name in trace.short_names])[kernels.name]
    return np.where(linked.size >= 0, linked.size <= TINY_BYTES, small) & (linked.op != Op.SEND_RECV), blocks_tell


def _number_channels(group: Array, kind: Array, tiny: Array, marks: list[Array]) -> Array:
    """A channel for each communicator and kind. Kernels without a communicator are also told apart by `marks`."""
    key = group + 1
    for column in (*(np.where(group >= 0, 0, mark) for mark in (*marks, tiny)), kind):
        key = renumber(key.astype(np.int64) << 32 | (column + 1))[0]
    # A communicator's barriers and scalar reductions go with its main traffic.
    for number, rows in groups(group).items():
        if number >= 0 and len(main := key[rows][~tiny[rows]]):
            key[rows[~np.isin(key[rows], main)]] = np.bincount(main).argmax()
    return renumber(key)[0]


def find_channels(trace: Trace, kinds: Kinds, steps: Spans) -> tuple[Collectives, Messages, list[Channel]]:
    kernels = trace.kernels.take(kinds.communicates[trace.kernels.name])
    if not len(kernels):
        return Collectives.empty(), Messages.empty(), []
    rule = kinds.rule[kernels.name]
    libraries = [r.library for r in RULES] + ["user"]
    library = np.array([libraries.index(name) for name in libraries])[rule]
    is_nccl = library == libraries.index("NCCL")
    # Only NCCL's kernels answer NCCL's calls.
    linked, messages = link(
        trace, replace(kernels, thread=np.where(is_nccl, kernels.thread, -1)), kinds.op[kernels.name]
    )
    model = _stand_ins(kernels)
    linked = replace(linked, op=np.where(linked.group >= 0, linked.op, linked.op[model]))
    kind = _kind(linked.op)
    stream = np.where(kernels.issued != kernels.launch, _IN_GRAPH, kernels.stream).astype(np.int64)
    group = _adopt(linked, stream << 8 | kind, is_nccl & (stream != _IN_GRAPH))
    tiny, blocks_tell = _tiny(trace, kernels, linked, is_nccl)

    around = Surroundings(trace.kernels, kinds, steps)
    under = {role: under_ranges(trace, kernels, pattern) for role, pattern in RANGE_PATTERNS.items()}
    # Without an ID a stream stands for a communicator. A compute stream serves several, so there the
    # type of an all-reduce, the range around a call and its place after the optimizer tell them apart.
    shared = (np.isin(stream, around.streams) | (stream == _IN_GRAPH)) & is_nccl & ~tiny
    detail = np.where(linked.op == Op.ALL_REDUCE, kernels.name + 2, around.follows_optimizer(kernels.start))
    in_range = np.max([(found >= 0) * (i + 1) for i, found in enumerate(under.values())], axis=0)[model]
    channel = _number_channels(group, kind, tiny, [stream, library, shared * detail, shared * in_range])

    channels: list[Channel] = []
    for index, rows in groups(channel).items():
        main = rows[~tiny[rows]]
        first = main[0] if len(main) else rows[0]
        op = Op(kind[first])
        mine = messages.take(channel[messages.row] == index)
        sized = blocks_tell or bool((linked.size[rows] >= 0).any())
        behaviour = around.measure(op, kernels.take(main), linked.op[main], mine, sized)
        known = trace.origin.groups[group[first]] if group[first] >= 0 else None
        name = known.key if known else _anonymous_name(stream[first], op, not len(main))
        if not known and (twins := sum(c.name.partition("#")[0] == name for c in channels)):
            name += f"#{twins + 1}"
        source = RULES[rule[first]] if rule[first] < USER_RULE else None
        implied = (source.role, source.library) if source and source.role else None
        streams = tuple(np.unique(kernels.stream[rows]).tolist())
        evidence = _range_evidence(under, main if len(main) else rows, trace.range_names)
        channels.append(Channel(known, name, behaviour, streams, implied, evidence))
    table = Collectives(kernels.start, kernels.end, kernels.stream, channel, linked.op, linked.size)
    return table, messages, channels
