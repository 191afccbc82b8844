"""Find the brackets of JSON text that lie outside its strings, and so where each event ends."""

from typing import NamedTuple

import numpy as np

from ...common.arrays import Array
from ...common.errors import Unreadable

MAX_DEPTH = 64  # real traces nest about 6 deep

_SQUARE_TO_CURLY = 0x20  # the bit in which [ differs from { and ] from }


class Brackets(NamedTuple):
    """The brackets outside the strings of some text that begins between two events."""

    position: Array
    depth: Array  # the nesting depth after each bracket

    @property
    def starts_of_events(self) -> Array:
        """The position of each object that lies directly in the list of events."""
        depth_before = np.append(0, self.depth[:-1])[: len(self.depth)]
        return np.asarray(self.position[depth_before == 0])

    @property
    def ends_of_events(self) -> Array:
        """The position just after each object that lies directly in the list of events."""
        return np.asarray(self.position[self.depth == 0] + 1)


def find_brackets(data: bytes) -> Brackets:
    """Find the brackets outside strings: those that an even number of unescaped quotes precede."""
    if b"\\" in data:
        data = data.replace(b"\\\\", b"__").replace(b'\\"', b"__")
    text = np.frombuffer(data, np.uint8)
    curly = text | _SQUARE_TO_CURLY
    position = np.flatnonzero((curly == ord("{")) | (curly == ord("}")))
    if len(position):
        # XOR counts modulo 2: first between neighbouring brackets, then from the start on.
        is_quote = (text == ord('"')).view(np.uint8)
        odd_between = np.bitwise_xor.reduceat(is_quote, np.append(0, position))[:-1]
        position = position[np.bitwise_xor.accumulate(odd_between) == 0]
    depth = np.cumsum(np.where(curly[position] == ord("{"), 1, -1))
    if depth.max(initial=0) > MAX_DEPTH:
        raise Unreadable(
            f"its JSON is nested more than {MAX_DEPTH} deep, which no trace is. "
            "Export the trace again."
        )
    return Brackets(position, depth)
