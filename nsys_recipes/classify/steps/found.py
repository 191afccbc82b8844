"""The table of a rank's steps."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...common.arrays import Array
from ...model import NEVER, NONE, Events


@dataclass(frozen=True, eq=False, repr=False)
class Steps(Events):
    """Start and end are on the GPU."""

    host_ns: Array  # NONE where the host's side was not recorded
    counter: Array  # the 12 of ProfilerStep#12; NONE where the names do not count up

    @classmethod
    def between(cls, edges: Array, launch: Array) -> "Steps":
        """From each moment on the GPU to the next. `launch` has the same moments on the host."""
        both_recorded = (launch[:-1] > NEVER) & (launch[1:] > NEVER)
        host_ns = np.where(both_recorded, np.diff(launch), NONE)
        steps = cls(edges[:-1], edges[1:], host_ns, np.full(len(host_ns), NONE))
        return steps.take(steps.duration > 0)


class FoundSteps(NamedTuple):
    """The outcome of a search for steps."""

    steps: Steps
    source: str | None = None  # what delimits them, in words
    near_names: tuple[str, ...] = ()  # unless --name matched exactly, the names that come close
    has_lead_in: bool = False  # the first step is what precedes the first update or pass's end


def agree_on_lead_in(found: list[FoundSteps]) -> list[FoundSteps]:
    """Where all ranks saw the same updates, the stretch before the first counts on all or none."""
    later_steps = {(rank.source, len(rank.steps) - rank.has_lead_in) for rank in found}
    if len(later_steps) > 1 or all(rank.has_lead_in for rank in found):
        return found
    return [
        FoundSteps(rank.steps.take(slice(1, None)), rank.source) if rank.has_lead_in else rank
        for rank in found
    ]
