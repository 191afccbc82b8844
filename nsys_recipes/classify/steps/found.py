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
