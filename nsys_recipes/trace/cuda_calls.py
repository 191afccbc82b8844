"""Pick out the host's calls to CUDA that can explain an idle GPU: blocking ones, and slow ones."""

from dataclasses import replace

import numpy as np

from ..common.arrays import Array
from .assemble import has_valid_times
from .model import Copies, CopyKind, CudaCalls

# Regular expressions for the calls, in CUDA's and HIP's spelling. nsys appends a version.
_CALL = "^(cu|cuda|hip)"
_VERSIONS = r"(_v\d+|_pt[sd][zs])*$"
BLOCKS = (
    f"{_CALL}((Stream|Event|Device|Ctx|Thread)Synchronize|Free|MemFree"
    f"|Memcpy(WithStream|[23]D|DtoH|HtoD)?){_VERSIONS}"
)
MAKES_A_STREAM_WAIT = f"{_CALL}StreamWaitEvent"
RECORDS_AN_EVENT = f"{_CALL}EventRecord"

# A trace that was cut down to its launches has none of these, and any other has some.
IS_NO_LAUNCH = f"{_CALL}(Stream(Synchronize|Wait|IsCapturing)|Event|DeviceSynchronize)"

# A launch takes 3 to 20 microseconds, also under a profiler.
_SLOW_NS = 50_000


def is_slow(start: Array, end: Array) -> Array:
    """Mark the calls that take far longer than a launch."""
    return np.asarray(has_valid_times(start, end) & (end - start >= _SLOW_NS))


def is_worth_keeping(start: Array, end: Array, blocks: Array) -> Array:
    """Mark the calls that block or are slow. `blocks` marks those whose name matches BLOCKS."""
    return np.asarray(has_valid_times(start, end) & blocks | is_slow(start, end))


def finished(calls: CudaCalls, copies: Copies) -> CudaCalls:
    """Sort the calls, and also mark as blocking the "asynchronous" copies that made the host wait.

    A copy into pageable memory does. That shows as a call that outlasts the copy it launched.
    """
    calls = calls.take(np.lexsort((calls.name, -calls.end, calls.start)))
    to_host = copies.take(copies.kind == CopyKind.TO_HOST)
    _, call, copy = np.intersect1d(calls.start, to_host.launch, return_indices=True)
    blocks = calls.blocks.astype(bool)
    blocks[call] |= calls.end[call] >= to_host.end[copy]
    return replace(calls, blocks=blocks)
