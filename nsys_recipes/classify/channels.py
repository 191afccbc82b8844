"""Sort one rank's communication kernels into channels: one communicator's traffic of one kind."""

from dataclasses import dataclass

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


def find_channels(trace: Trace, kinds: Kinds, steps: Spans) -> tuple[Collectives, Messages, list[Channel]]:
    everything = trace.kernels
    communicates = kinds.communicates[everything.name]
    kernels = everything.take(communicates)
    if not len(kernels):
        return Collectives.empty(), Messages.empty(), []
    rule = kinds.rule[kernels.name]
    is_nccl = np.array([r.library == "NCCL" for r in RULES] + [False])[rule]
    own_calls = Kernels(**kernels.columns() | {"thread": np.where(is_nccl, kernels.thread, -1)})
    linked, messages = link(trace, own_calls, kinds.op[kernels.name])
    model = _stand_ins(kernels)
    linked.op[:] = np.where(linked.group >= 0, linked.op, linked.op[model])
    kind = _kind(linked.op)
    stream = np.where(kernels.issued != kernels.launch, _IN_GRAPH, kernels.stream).astype(np.int64)
    group = _adopt(linked, stream << 8 | kind, is_nccl & (stream != _IN_GRAPH))

    # NCCL gives a tiny message a single block, which stands in for the size where that is not recorded.
    blocks_tell = bool((kernels.blocks[is_nccl] > 1).any())
    small = blocks_tell & is_nccl & (kernels.blocks == 1) & (linked.op == Op.ALL_REDUCE)
    small &= np.array(["16" not in name for name in trace.short_names])[kernels.name]  # not activations
    tiny = np.where(linked.size >= 0, linked.size <= TINY_BYTES, small) & (kind != Op.SEND_RECV)

    around = Surroundings(everything, kinds, steps)
    under = {role: under_ranges(trace, kernels, pattern) for role, pattern in RANGE_PATTERNS.items()}
    # Without an ID a stream stands for a communicator. A compute stream serves several, so there the
    # type of an all-reduce, the range around a call and its place after the optimizer tell them apart.
    matmuls = around.busy.start
    shared = np.isin(kernels.stream, everything.stream[np.searchsorted(everything.start, matmuls)])
    shared |= stream == _IN_GRAPH
    detail = np.where(linked.op == Op.ALL_REDUCE, kernels.name + 2, around.follows_optimizer(kernels.start))
    in_range = np.max([(found >= 0) * (i + 1) for i, found in enumerate(under.values())], axis=0)
    in_range = in_range[model]
    libraries = [r.library for r in RULES] + ["user"]
    library = np.array([libraries.index(name) for name in libraries])[rule]
    lane = np.stack(
        [stream, library, kind, tiny, *(np.where(shared & is_nccl & ~tiny, x, 0) for x in (detail, in_range))]
    )
    lane[:, group >= 0] = 0
    key = group + 1
    for column in (*lane, kind):
        key = renumber(key.astype(np.int64) << 32 | (column + 1))[0]
    # A communicator's barriers and scalar reductions go with its main traffic.
    for rows in groups(np.where(group >= 0, group, -1)).values():
        if group[rows[0]] >= 0 and not tiny[rows].all():
            lone = rows[~np.isin(key[rows], key[rows][~tiny[rows]])]
            key[lone] = np.bincount(key[rows][~tiny[rows]]).argmax()
    channel = renumber(key)[0]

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
