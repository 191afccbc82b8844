"""A rank's work on its GPU with the role of each kernel: all that states and overlap depend on."""

from dataclasses import dataclass

import numpy as np

from ..common.arrays import Array
from ..trace.intervals import Extent
from ..trace.model import Trace
from .kernels.kernel_names import Names

# In place of the wait of a communication kernel whose counterparts were not found.
UNMATCHED = -1


@dataclass(frozen=True, eq=False, repr=False)
class LabelledWork:
    """The part of a labelled rank that can also be read back from a bundle's table `events`.

    Times are the rank's own; adding `shift_ns` puts them on the timeline.
    """

    number: int
    trace: Trace
    shift_ns: int
    extent: Extent  # the start and end of the rank's window
    names: Names
    communicates: Array  # for each kernel, whether its name is that of a communication kernel
    label: Array  # for each kernel, what it counts as: an index into LABELS
    communicators: list[str]
    communicator: Array  # for each kernel that `communicates`, an index into `communicators`
    wait_ns: Array  # for each kernel that `communicates`, its wait for other ranks, or UNMATCHED

    def in_own_time(self, times: Array) -> Array:
        """Convert times on the timeline to the rank's own time, kept within its window."""
        return np.asarray((times - self.shift_ns).clip(*self.extent))
