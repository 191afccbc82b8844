"""A declared layout: which ranks it puts into each group."""

from dataclasses import dataclass
from math import prod

import numpy as np

from ..options import Options
from .job import Job

DEFAULT_ORDER = ("tp", "cp", "ep", "dp", "pp")
# The axes that a role's groups can span. Gradients are also reduced over CP, and experts' only over the rest.
_SPANS: dict[str, list[tuple[str, ...]]] = {
    "tp": [("tp",)],
    "pp": [("pp",)],
    "cp": [("cp",)],
    "ep": [("ep",), ("tp", "cp", "ep", "dp")],
    "dp": [("cp", "ep", "dp"), ("ep", "dp"), ("dp",)],
}


class Contradiction(Exception):
    """The trace does not fit the layout."""


@dataclass(frozen=True)
class Layout:
    source: str
    sizes: dict[str, int]  # as declared
    axes: dict[str, int]  # fastest first; their product is the world

    def __str__(self) -> str:
        return ",".join(f"{role}={size}" for role, size in self.sizes.items()) + f" ({self.source})"

    def groups(self, role: str, rank: int) -> list[list[int]]:
        """The groups of that role that the rank could be in, the likeliest first."""
        shape = list(self.axes.values())[::-1]
        if rank >= prod(shape) or (role != "dp" and self.sizes.get(role, 1) == 1):
            return []
        grid, here = np.arange(prod(shape)).reshape(shape), np.array(np.unravel_index(rank, shape))
        found: list[list[int]] = [
            grid[tuple(slice(None) if a in span else i for a, i in zip(reversed(self.axes), here))].ravel().tolist()
            for span in _SPANS[role]
        ]
        if role == "ep":  # with folded experts, the group is simply the next ranks
            first = rank - rank % self.sizes["ep"]
            found = [group for group in found if len(group) == self.sizes["ep"]]
            found.append(list(range(first, first + self.sizes["ep"])))
        return [group for group in found if len(group) > 1]


def declared_layout(job: Job, options: Options) -> Layout | None:
    origin = job.ranks[0].origin
    source, sizes = ("--layout", options.layout) if options.layout else ("the recorded command", origin.declared)
    if not sizes:
        return None
    sizes = dict(sizes)
    tp, cp, ep, pp = (sizes.get(role, 1) for role in ("tp", "cp", "ep", "pp"))
    highest = job.ranks[-1].number
    world = job.world_size or -(-(highest + 1) // (tp * cp * pp)) * tp * cp * pp
    dp = sizes.get("dp", max(world // (tp * cp * pp), 1))
    if tp * dp * pp == world and dp % cp == 0:
        dp //= cp  # dp was given as the size of the gradient group, which includes CP
    described = f"The layout {Layout(source, sizes, {})}"
    total = tp * cp * dp * pp
    if total != (job.world_size or total) or total <= highest or total > 10**7:
        actual = f"the job has {job.world_size}" if job.world_size else f"rank {highest} was recorded"
        raise Contradiction(f"{described} makes {total} ranks, but {actual}")
    if job.world_size and dp > 1:
        sizes.setdefault("dp", dp * cp)
    inner = ep if dp % ep == 0 else 1
    lengths = {"tp": tp, "cp": cp, "ep": inner, "dp": dp // inner, "pp": pp}
    order = list(options.rank_order or (origin.declared_order or "").split("-"))
    order = [axis for axis in order if axis] or list(DEFAULT_ORDER)
    for axis in (axis for axis in DEFAULT_ORDER if axis not in order):
        order.insert(order.index("dp") if axis in ("cp", "ep") and "dp" in order else len(order), axis)
    return Layout(source, sizes, {axis: lengths[axis] for axis in order})
