"""A GPU of a PyTorch trace, and the allocator's memory on it."""

import numpy as np

from ..model import NEVER, Gpu, MemoryEvents, unrecorded
from .collectives import whole_number
from .events import Recorded

_CUDA = 1  # the `Device Type` of a GPU; ROCm's GPUs have it too


def gpu_of(recorded: Recorded, device: int) -> Gpu:
    """Describe a GPU from the trace's header.

    Profilers on ROCm can number the GPUs differently there, so if all are alike, any will do.
    """
    listed = recorded.header.get("deviceProperties")
    gpus = {
        whole_number(each.get("id")): Gpu(
            name=str(each.get("name") or ""),
            multiprocessors=whole_number(each.get("numSms"), 0) or None,
            capacity_bytes=whole_number(each.get("totalGlobalMem"), 0) or None,
        )
        for each in (listed if isinstance(listed, list) else [])
        if isinstance(each, dict)
    }
    kinds = set(gpus.values())
    return kinds.pop() if len(kinds) == 1 else gpus.get(device, Gpu())


def memory_of(recorded: Recorded, device: int) -> MemoryEvents:
    """Return the allocator's memory on one GPU over time.

    Each event has the totals after it. A first row is added for the totals before them all.
    """
    table = recorded.memory
    on_a_gpu = (table["Device Type"] == _CUDA) & (table["start"] > NEVER)
    on_a_gpu &= table["Total Reserved"] > 0  # the first profilers wrote no totals
    uses_one_gpu = len(np.unique(recorded.kernels["device"])) == 1
    rows = np.flatnonzero(on_a_gpu & (table["Device Id"] == device))
    if uses_one_gpu and not len(rows) and len(np.unique(table["Device Id"][on_a_gpu])) == 1:
        rows = np.flatnonzero(on_a_gpu)  # ROCm's kernels have other numbers than the allocator
    if not len(rows):
        return MemoryEvents.empty()
    rows = rows[np.argsort(table["start"][rows], kind="stable")]
    rows = np.append(rows[0], rows)
    time, allocated = table["start"][rows], table["Total Allocated"][rows]
    time[0] = min(0, time[0] - 1)
    allocated[0] = max(allocated[0] - table["Bytes"][rows[0]], 0)
    return MemoryEvents(
        time=time,
        thread=table["thread"][rows],
        allocated_bytes=allocated,
        reserved_bytes=table["Total Reserved"][rows],
        device_bytes=unrecorded(len(rows)),
    )
