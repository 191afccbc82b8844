"""Find the Python function that a host was in: the innermost of the user's or the framework's."""

import re

import numpy as np

from ...common.arrays import Array, which_names
from ...trace.model import NEVER, NONE, Trace, at
from ...trace.python_frames import is_of_the_program
from ..kernels.open_ranges import innermost_open
from ..kernels.range_tree import RangeTree, nearest

# The function around such a frame says more.
_IS_NAMELESS = re.compile(r"<(lambda|genexpr|\w+comp)>$")


class Sources:
    """A look-up of Python functions by thread and time. It gives indices into `frame_names`."""

    def __init__(self, trace: Trace, tree: RangeTree) -> None:
        self._trace = trace
        self._tree = tree
        is_telling = which_names(
            trace.frame_names,
            lambda name: is_of_the_program(name) and not _IS_NAMELESS.search(name),
        )
        self.frames = trace.frames.take(is_telling[trace.frames.name])
        by_thread = self.frames.by_thread
        self._main_thread = max(by_thread, key=lambda each: len(by_thread[each]), default=NONE)
        if tree.main_thread in by_thread:
            self._main_thread = tree.main_thread

    def at(self, thread: Array, time: Array) -> Array:
        """Find the function open on each thread at each time, else the main thread's, or NONE."""
        rows = innermost_open(self.frames, thread, time)
        if len(self.frames):
            others = np.flatnonzero(rows == NONE)
            on_main = np.full(len(others), self._main_thread)
            rows[others] = innermost_open(self.frames, on_main, time[others])
        return at(self.frames.name, rows)

    def of_launches(self, thread: Array, launch: Array, range_row: Array) -> Array:
        """Find the function that launched each kernel or copy, or NONE. Samples cannot tell that.

        Autograd's thread runs no Python, so its work gets the function of the forward operator.
        """
        if self._trace.frames_are_sampled or not len(self.frames):
            return np.full(len(launch), NONE)
        ranges, rows = self._trace.ranges, self._tree.rows
        on_main = nearest(rows.parent, ranges.thread == self._main_thread)
        forward = at(rows.inner_operator, at(on_main, range_row))
        is_of_autograd = (thread != self._main_thread) & (forward != NONE)
        return self.at(thread, np.where(is_of_autograd, at(ranges.start, forward, NEVER), launch))
