"""Find each communication kernel's operation from its calls, the range around it and its name."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...common.arrays import Array, groups, which_names
from ...trace.model import NEVER, NONE, Columns, Kernels, Op, Trace, is_among
from ..kernels.framework_names import OPERATION_RANGE
from ..kernels.kinds import OLD_SEND_RECV
from ..kernels.open_ranges import enclosing_name
from .calls import CallsOfKernels

# An exchange with this many peers is no pipeline's: a stage has at most two neighbours.
_MORE_THAN_NEIGHBOURS = 3

# NCCL can run these on the copy engines, with no kernel.
_CAN_BE_COPIES = (Op.ALL_GATHER, Op.ALL_TO_ALL, Op.GATHER, Op.SCATTER)


@dataclass(frozen=True, eq=False, repr=False)
class Messages(Columns):
    """The sends and receives that kernels carry out, in order."""

    row: Array  # the row of its kernel among the communication kernels
    sends: Array  # else it receives
    peer: Array  # the peer's rank within the group, or NONE
    size: Array


@dataclass(frozen=True, eq=False, repr=False)
class Linked(Columns):
    """The group, operation, size and call number of each communication kernel.

    The first four columns are as in `Calls`, and are NONE where the kernel's calls do not say.
    """

    group: Array
    op: Array
    size: Array
    number: Array
    members: Array  # of an all-to-all that is made of a send to each; else NONE


class Unanswered(NamedTuple):
    """The calls on one communicator that launched no kernel."""

    group: int  # index into Origin.groups
    calls: int
    size: int  # their bytes, as far as they are known


class Operations(NamedTuple):
    """All that the NCCL calls tell of one rank's communication kernels."""

    linked: Linked
    messages: Messages
    unanswered: tuple[Unanswered, ...]


def _by_range(trace: Trace, kernels: Kernels) -> Array:
    """Return the operation that PyTorch's range around each kernel's launch names, or UNKNOWN."""
    name = enclosing_name(trace, kernels, OPERATION_RANGE)
    op = np.zeros(len(kernels), np.int8)
    for index, rows in groups(name).items():
        if index != NONE:
            op[rows] = Op.named_in(trace.range_names[index])
    op[is_among(op, (Op.SEND, Op.RECV))] = Op.SEND_RECV
    return op


def _with_old_exchanges(trace: Trace, kernels: Kernels, op: Array, named_op: Array) -> Array:
    """Count the old SendRecv kernel as a real send or receive, if this NCCL names collectives.

    NCCL 2.13 names only small collectives, and runs the rest as SendRecv. So some named collective
    must take more than the one thread block of a small message, and no collective may have run as
    SendRecv.
    """
    is_old = which_names(trace.kernel_names, lambda name: OLD_SEND_RECV in name)[kernels.name]
    if not is_old.any():
        return op
    can_be_large = (kernels.blocks > 1) | (kernels.blocks == kernels.blocks.max())
    names_collectives = ((named_op != Op.UNKNOWN) & can_be_large).any()
    ran_as_exchange = is_among(op[is_old], (Op.ALL_REDUCE, Op.ALL_GATHER, Op.REDUCE_SCATTER)).any()
    if not names_collectives or ran_as_exchange:
        return op
    return np.where(is_old & (op == Op.UNKNOWN), Op.SEND_RECV, op)


def _addresses_everyone(pairs: CallsOfKernels, group: Array, is_exchange: Array) -> Array:
    """Return a mask of the send-and-receive kernels that are really an all-to-all.

    Such a kernel sends to and receives from all members, itself included. With n sends, the peers
    must then be 0 to n - 1.
    """
    calls = pairs.calls
    sends = calls.op == Op.SEND
    sent = pairs.count(sends)
    everyone = (sent > 1) & (sent == pairs.count(calls.op == Op.RECV))
    everyone &= pairs.highest(calls.peer) == sent - 1
    everyone &= pairs.total(calls.peer, sends) == sent * (sent - 1) // 2
    # A pipeline stage's two neighbours can look the same, but not in every one of its exchanges.
    has_other_exchanges = np.isin(group, group[is_exchange & ~everyone & (sent > 0)])
    return np.asarray(everyone & (~has_other_exchanges | (sent >= _MORE_THAN_NEIGHBOURS)))


def find_unanswered(trace: Trace, answered: Array) -> tuple[Unanswered, ...]:
    """Find the calls that launched no kernel, and so may have run on the copy engines.

    `answered` has the rows of the calls that did launch one. A call counts only while the GPU's
    work is recorded. One that is captured into a graph runs later, so with graphs only calls after
    the first replay count.
    """
    calls, kernels = trace.calls, trace.kernels
    is_open = is_among(calls.op, _CAN_BE_COPIES) & (calls.group != NONE) & (calls.size != 0)
    is_open[answered] = False
    if not is_open.any():
        return ()
    replays = np.append(trace.graphs.launch, kernels.launch[kernels.issued != kernels.launch])
    is_open &= calls.start > (replays.min() if len(replays) else 0)
    is_open &= calls.end < kernels.launch.max(initial=NEVER)
    # PyTorch states a call twice, on its operator and on its kernel.
    rows = np.flatnonzero(is_open)
    answered_starts = np.sort(calls.start[answered])
    until_start = np.searchsorted(answered_starts, calls.start[rows])
    calls = calls.take(rows[until_start == np.searchsorted(answered_starts, calls.end[rows])])
    return tuple(
        Unanswered(group, len(rows), int(calls.size[rows].clip(0).sum()))
        for group, rows in groups(calls.group).items()
    )


def find_operations(trace: Trace, kernels: Kernels, named_op: Array) -> Operations:
    """Find each communication kernel's group, operation, size and messages.

    `kernels` are the trace's communication kernels, and `named_op` is what their names say.
    """
    pairs = CallsOfKernels(trace.calls, kernels)
    calls = pairs.calls
    sends = calls.op == Op.SEND
    receives = calls.op == Op.RECV

    # A group over several communicators launches a kernel for each, in an order that is not shown.
    group = pairs.highest(calls.group)
    is_mixed = group != pairs.lowest(calls.group)
    group[is_mixed] = NONE

    call_op = np.where(sends | receives, Op.SEND_RECV, calls.op)
    op = pairs.highest(call_op, Op.UNKNOWN)
    has_one_op = (op == pairs.lowest(call_op, Op.UNKNOWN)) & ~is_mixed
    op = np.where(has_one_op & (op != Op.UNKNOWN), op, named_op)
    range_op = _by_range(trace, kernels)
    op = np.where(op == Op.UNKNOWN, range_op, op)
    op = _with_old_exchanges(trace, kernels, op, named_op)

    bytes_out = pairs.total(calls.size, ~receives)
    size = np.maximum(bytes_out, pairs.total(calls.size, receives))

    is_exchange = op == Op.SEND_RECV
    addresses_everyone = _addresses_everyone(pairs, group, is_exchange)
    members = np.where(addresses_everyone, pairs.count(sends), NONE)
    is_all_to_all = (range_op == Op.ALL_TO_ALL) | addresses_everyone
    is_all_to_all &= is_exchange
    op[is_all_to_all] = Op.ALL_TO_ALL
    bytes_per_peer = bytes_out // np.maximum(pairs.count(sends), 1)
    size[is_all_to_all] = bytes_per_peer[is_all_to_all]
    size[(pairs.lowest(calls.size) < 0) | pairs.is_shared | ~has_one_op] = NONE

    # Sends and receives are numbered apart from collectives, and not alike on all members.
    number = np.where((op == Op.SEND_RECV) | is_mixed, NONE, pairs.highest(calls.number))
    carries_messages = (op == Op.SEND_RECV) & ~is_mixed
    is_message = (sends | receives) & carries_messages[pairs.kernel]
    messages = Messages(pairs.kernel, sends, calls.peer.astype(np.int32), calls.size)
    return Operations(
        linked=Linked(group, op.astype(np.int8), size, number.astype(np.int32), members),
        messages=messages.take(is_message),
        unanswered=find_unanswered(trace, pairs.call),
    )
