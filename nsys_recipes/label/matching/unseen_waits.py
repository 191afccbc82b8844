"""Estimate how long a rank's kernels wait for members that were not recorded.

A call needs about as long as the quick calls of its communicator do, for its size. One that takes
far longer has waited for a peer:

    all-reduces of one communicator    8 MB in 134 ms    17 MB in 17 ms    34 MB in 35 ms
    what each needs                    12 ms             17 ms             35 ms

Waiting that all calls have alike cannot be seen, and counts as transfer.
"""

import numpy as np

from ...common.arrays import Array, combinations, quantiles
from ...trace.model import SYNCHRONISING, Op, is_among
from ..endpoints.endpoints import LONGEST_LATENCY_NS, TINY_BYTES, Endpoint
from ..work import UNMATCHED
from .waits import Waited

# Transfers of one size vary by less than this factor.
_FAR_LONGER = 2

# The quantiles of a kind of call that count as quick, for itself and for judging other kinds. The
# very quickest calls had their data waiting in a buffer. But most of a stage's exchanges can wait.
_OF_COLLECTIVES = (0.25, 0.5)
_OF_EXCHANGES = (0.1, 0.25)

# A call is held against smaller ones down to this part of its size. Those that are even
# smaller may have fitted into a buffer.
_LEAST_SIZE_SHARE = 0.25

# Smaller calls use a link less well, so their time shrinks only by this power of their size.
_POWER_OF_A_SMALLER_SIZE = 0.5


def _needed_ns(op: Array, size: Array, duration_ns: Array) -> Array:
    """Estimate the transfer of each of one communicator's calls.

    Calls are of one *kind* if their operation is the same, and their sizes within a factor of two.
    A gather and a scatter move the same bytes, so they count as one operation.
    """
    op = np.where(op == Op.REDUCE_SCATTER, Op.ALL_GATHER, op)
    size = size.clip(TINY_BYTES).astype(float)
    kind, first = combinations(op, np.log2(size).astype(np.int64))
    kind_op, kind_size = op[first], quantiles(kind, size, len(first), 0.5)
    at_kind_size_ns = duration_ns * kind_size[kind] / size
    levels = _OF_EXCHANGES if (op == Op.SEND_RECV).any() else _OF_COLLECTIVES
    quick_ns, usual_ns = (quantiles(kind, at_kind_size_ns, len(first), each) for each in levels)

    growth = kind_size[:, None] / kind_size  # from the kind of each column to that of each row
    by_others_ns = usual_ns * np.where(growth < 1, growth**_POWER_OF_A_SMALLER_SIZE, growth)
    tells = (kind_op[:, None] == kind_op) & (growth <= 1 / _LEAST_SIZE_SHARE)
    needed_ns = np.minimum(quick_ns, by_others_ns.min(axis=1, where=tells, initial=np.inf))

    # No call is quicker than the communicator's latency, and a few bytes need nothing more.
    synchronises = is_among(kind_op, SYNCHRONISING)
    latency_ns = quick_ns.min(where=synchronises, initial=LONGEST_LATENCY_NS)
    needed_ns = np.where(synchronises, np.maximum(needed_ns, latency_ns), needed_ns)
    needed_ns[kind_size == TINY_BYTES] = needed_ns[kind_size == TINY_BYTES].clip(max=latency_ns)
    return np.asarray(needed_ns[kind] * size / kind_size[kind])


def _sizes(calls: Waited, endpoint: Endpoint) -> Array:
    """Return the calls' sizes. Sends and receives of unknown size are taken to be equally large.

    An exchange counts with all its messages, as not every link sends and receives at once.
    """
    if endpoint.behaviour.tiny:
        return np.zeros(len(calls), np.int64)
    is_exchange = (calls.size < 0) & (calls.op == Op.SEND_RECV)
    size = np.where(is_exchange, 2 * TINY_BYTES, calls.size)
    return np.asarray(size * calls.messages.clip(1))


def unseen_waits(calls: Waited, lacking: dict[int, Endpoint]) -> Array:
    """Estimate each kernel's wait beyond that for recorded ranks, or give UNMATCHED.

    `lacking` has the endpoints, by their index, whose communicators lack members. Others have no
    estimate, nor do calls of unknown size. A send or a receive that is matched lacks nothing.
    """
    wait_ns = np.full(len(calls), UNMATCHED)
    for index, endpoint in lacking.items():
        rows = np.flatnonzero(calls.endpoint == index)
        own = calls.take(rows)
        size = _sizes(own, endpoint)
        rows, own, size = rows[size >= 0], own.take(size >= 0), size[size >= 0]
        if len(rows):
            left_ns = own.duration - own.wait_ns.clip(0)
            needed_ns = _needed_ns(own.op, size, left_ns)
            is_whole = (own.op == Op.SEND_RECV) & (own.wait_ns != UNMATCHED)
            waits = (left_ns > _FAR_LONGER * needed_ns) & ~is_whole
            wait_ns[rows] = np.where(waits, left_ns - needed_ns, 0)
    return wait_ns
