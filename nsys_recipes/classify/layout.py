"""A declared layout: which ranks it puts into each group."""

import math
from typing import NamedTuple

import numpy as np

from ..options import Options
from .job import MOST_RANKS, Job

FROM_FLAG = "--layout"

# Megatron-LM's, with the axis first along which rank numbers are adjacent.
DEFAULT_ORDER = ("tp", "cp", "ep", "dp", "pp")

# The axes that a role's groups can span, the likeliest first. Gradients are also reduced over CP,
# and those of experts only over what EP leaves of DP.
_SPANS: dict[str, list[tuple[str, ...]]] = {
    "tp": [("tp",)],
    "pp": [("pp",)],
    "cp": [("cp",)],
    "ep": [("ep",), ("tp", "cp", "ep", "dp")],
    "dp": [("cp", "ep", "dp"), ("ep", "dp"), ("dp",)],
}


class Contradiction(Exception):
    """The trace does not fit the layout."""


def _in_words(sizes: dict[str, int], source: str) -> str:
    pairs = ",".join(f"{role}={size}" for role, size in sizes.items())
    return f"{pairs} ({source})"


class Layout(NamedTuple):
    """The ranks as a grid with an axis for each kind of parallelism."""

    source: str
    sizes: dict[str, int]  # as declared
    axes: dict[str, int]  # their lengths, fastest first

    def __str__(self) -> str:
        return _in_words(self.sizes, self.source)

    @property
    def world_size(self) -> int:
        """The ranks in the grid."""
        return math.prod(self.axes.values())

    def _along(self, span: tuple[str, ...], rank: int) -> tuple[int, ...]:
        """The ranks that differ from `rank` on those axes alone."""
        slowest_first = list(reversed(self.axes))
        shape = [self.axes[axis] for axis in slowest_first]
        selection = tuple(
            slice(None) if axis in span else coordinate
            for axis, coordinate in zip(slowest_first, np.unravel_index(rank, shape))
        )
        return tuple(np.arange(self.world_size).reshape(shape)[selection].ravel().tolist())

    def groups(self, role: str, rank: int) -> list[tuple[int, ...]]:
        """The groups of that role that the rank could be in, the likeliest first."""
        size = self.sizes.get(role, 1)
        if rank >= self.world_size or (role != "dp" and size == 1):
            return []
        groups = [self._along(span, rank) for span in _SPANS[role]]
        if role == "ep":
            groups = [group for group in groups if len(group) == size]
            first = rank - rank % size  # with folded experts, the group is simply the next ranks
            groups.append(tuple(range(first, first + size)))
        return [group for group in groups if len(group) > 1]


def _whole_order(given: tuple[str, ...]) -> list[str]:
    """Put in the axes that were left out: CP and EP just before DP, others at the end."""
    order = list(given or DEFAULT_ORDER)
    for axis in DEFAULT_ORDER:
        if axis not in order:
            is_within_dp = axis in ("cp", "ep") and "dp" in order
            order.insert(order.index("dp") if is_within_dp else len(order), axis)
    return order


def declared_layout(job: Job, options: Options) -> Layout | None:
    """From --layout, else from the recorded command. DP defaults to what the others leave.

    Raises `Contradiction` if it does not make the job's number of ranks.
    """
    origin = job.ranks[0].recording.origin
    source = FROM_FLAG if options.layout else "the recorded command"
    sizes = dict(options.layout or origin.declared)
    if not sizes:
        return None
    tp, cp, ep, pp = (sizes.get(role, 1) for role in ("tp", "cp", "ep", "pp"))
    replica = tp * cp * pp
    highest = job.ranks[-1].number
    world = job.world_size or math.ceil((highest + 1) / replica) * replica
    dp = sizes.get("dp", max(world // replica, 1))
    if tp * dp * pp == world and dp % cp == 0:
        dp //= cp  # dp was given as the size of the gradient group, which includes CP

    total = replica * dp
    if job.world_size not in (None, total) or not highest < total <= MOST_RANKS:
        fact = f"the job has {job.world_size}" if job.world_size else f"rank {highest} was recorded"
        raise Contradiction(
            f"The layout {_in_words(sizes, source)} makes {total} ranks, but {fact}"
        )
    if job.world_size and dp > 1:
        sizes.setdefault("dp", dp * cp)

    ep_within_dp = ep if dp % ep == 0 else 1
    lengths = {"tp": tp, "cp": cp, "ep": ep_within_dp, "dp": dp // ep_within_dp, "pp": pp}
    order = _whole_order(options.rank_order or origin.declared_order)
    return Layout(source, sizes, {axis: lengths[axis] for axis in order})
