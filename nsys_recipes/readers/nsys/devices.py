"""The GPUs of an nsys export, and each process's memory on them."""

import numpy as np

from ...model import NEVER, Gpu, MemoryEvents, unrecorded
from .ids import owner_of, split_owner
from .tables import CUDA_DEVICES, GPUS, MEMORY, Tables

# The values of memKind that lie on the GPU: allocations, and the static variables of loaded code.
_ON_THE_GPU = (2, 5)
_RELEASE = 1  # of memoryOperationType


def _positive(value: int) -> int | None:
    return value if value > 0 else None


class Devices:
    """Read once for all of a report's processes."""

    def __init__(self, export: Tables) -> None:
        numbers = export.integers(GPUS, ["id", "smCount", "totalMemory"])
        names = export.text(GPUS, "name").fill_null("").to_pylist()
        self._gpus = {
            number: Gpu(name, _positive(multiprocessors), _positive(capacity))
            for name, number, multiprocessors, capacity in zip(
                names, *(column.tolist() for column in numbers.values())
            )
        }
        visible = export.integers(CUDA_DEVICES, ["cudaId", "pid", "gpuId"])
        self._gpu_number = {
            (device, pid): number
            for device, pid, number in zip(*(column.tolist() for column in visible.values()))
        }
        columns = ["start", "globalPid", "deviceId", "bytes", "memKind", "memoryOperationType"]
        self._events = export.integers(MEMORY, columns)

    def gpu(self, owner: int) -> Gpu:
        """A process numbers only the GPUs that it may see, so its number is not the host's.

        Where the export does not tie the two, the GPU is only known if the host's are all alike.
        """
        number = self._gpu_number.get(split_owner(owner))
        if number in self._gpus:
            return self._gpus[number]
        kinds = set(self._gpus.values())
        return kinds.pop() if len(kinds) == 1 else Gpu()

    def memory(self, owner: int) -> MemoryEvents:
        """What was allocated before the capture is listed at time 0, so the sum is all there is."""
        events = self._events
        rows = (owner_of(events) == owner) & np.isin(events["memKind"], _ON_THE_GPU)
        rows &= (events["start"] > NEVER) & (events["bytes"] > 0)
        sign = np.where(events["memoryOperationType"][rows] == _RELEASE, -1, 1)
        time, which = np.unique(events["start"][rows], return_inverse=True)
        change = np.zeros(len(time), np.int64)
        np.add.at(change, which, sign * events["bytes"][rows])
        none = unrecorded(len(time))
        return MemoryEvents(time, none, none, none, device_bytes=np.cumsum(change).clip(0))
