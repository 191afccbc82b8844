"""Tell whether each of a rank's communication kernels sends, receives, or does both."""

import numpy as np

from ...common.arrays import Array
from ...label.endpoints.traffic import Traffic

# Arrays store the position in this tuple, which is the sum of the flags below. It is empty for a
# collective, and for any kernel whose calls were not recorded: a kernel's name does not tell.
DIRECTIONS = ("", "sends", "receives", "sends and receives")
_SENDS = 1
_RECEIVES = 2


def directions(traffic: Traffic) -> Array:
    """Return an index into DIRECTIONS for each communication kernel, in the trace's order."""
    messages = traffic.messages.read()
    first_of_endpoint = np.array([each.first for each in traffic.rows], np.int64)
    counts = np.array([each.stop_message - each.first_message for each in traffic.rows], np.int64)
    stored_row = np.repeat(first_of_endpoint, counts) + messages.row
    kernel = traffic.kernels.columns("row")["row"][stored_row]

    sends = messages.sends.astype(bool)
    direction = np.zeros(len(traffic.kernels), np.int8)
    direction[kernel[sends]] |= _SENDS
    direction[kernel[~sends]] |= _RECEIVES
    return direction
