"""Work out how many workers the CPUs and memory given to this job allow.

On a cluster the node is shared, so its size says little. The job's limits are in its affinity mask,
its control groups and Slurm's variables, and the tightest of them counts.
"""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ..common.machine import memory_bytes

_MIB = 2**20

# A process with pandas and pyarrow loaded and no trace yet, with room to spare.
_IDLE_PROCESS_BYTES = 300 * _MIB

# The files with a control group's limits: those of version 2, then those of version 1.
_CPU_FILES = (("cpu.max",), ("cpu.cfs_quota_us", "cpu.cfs_period_us"))
_MEMORY_FILES = (("memory.max",), ("memory.limit_in_bytes",))


class Budget(NamedTuple):
    """The CPUs and memory that this job may use."""

    cpus: int
    memory_bytes: float


class ControlGroups(NamedTuple):
    """The paths at which Linux describes this process's control groups (cgroups)."""

    root: Path = Path("/sys/fs/cgroup")
    membership: Path = Path("/proc/self/cgroup")

    def _folders(self, controller: str) -> Iterator[Path]:
        """Yield the folders of this process's group and all above it, as each can set a limit."""
        with suppress(OSError):
            for line in self.membership.read_text("utf-8").splitlines():
                _, controllers, path = line.split(":", 2)
                # Version 2 names no controllers, as it has one tree for all.
                if not controllers or controller in controllers.split(","):
                    group = Path(path.lstrip("/"))
                    yield from (self.root / controllers / part for part in (group, *group.parents))

    def limits(self, controller: str, files: tuple[str, ...]) -> Iterator[list[float]]:
        """Yield the numbers in these files, for each control group that sets a limit."""
        for folder in self._folders(controller):
            try:
                text = " ".join((folder / name).read_text("utf-8") for name in files)
                numbers = [float(word) for word in text.split()]
            except (OSError, ValueError):  # absent, or "max"
                continue
            if numbers and numbers[0] > 0:
                yield numbers


def _slurm_limit(variable: str) -> float:
    value = os.environ.get(variable, "")
    return int(value) if value.isdecimal() and int(value) else math.inf


def _cpus(groups: ControlGroups) -> int:
    limits = [_slurm_limit("SLURM_CPUS_PER_TASK")]
    if hasattr(os, "sched_getaffinity"):
        limits.append(len(os.sched_getaffinity(0)))
    else:
        limits.append(os.cpu_count() or 1)
    for files in _CPU_FILES:
        limits += [math.ceil(quota / period) for quota, period in groups.limits("cpu", files)]
    return int(min(limits))


def _memory_bytes(groups: ControlGroups, cpus: int) -> float:
    limits = [
        memory_bytes(),
        _slurm_limit("SLURM_MEM_PER_NODE") * _MIB,
        _slurm_limit("SLURM_MEM_PER_CPU") * _MIB * cpus,
    ]
    for files in _MEMORY_FILES:
        limits += [limit for (limit,) in groups.limits("memory", files)]
    return min(limits)


def budget(groups: ControlGroups | None = None) -> Budget:
    """Find the tightest limits of the node, the affinity mask, control groups and Slurm."""
    groups = groups or ControlGroups()
    cpus = _cpus(groups)
    return Budget(cpus, _memory_bytes(groups, cpus))


def worker_count(task_bytes: int, allowed: Budget) -> int:
    """Count the workers that fit beside the coordinator, if each task needs that much memory."""
    for_workers = allowed.memory_bytes - _IDLE_PROCESS_BYTES
    fitting = int(for_workers // (_IDLE_PROCESS_BYTES + task_bytes))
    return max(1, min(allowed.cpus, fitting))
