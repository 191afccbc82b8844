"""How many workers the CPUs and memory given to this job allow."""

import math
import os
from contextlib import suppress
from pathlib import Path

_BASE_BYTES = 300 * 2**20
# A worker's peak memory for each byte of its report, with room to spare.
_GROWTH = {".nsys-rep": 25, ".qdrep": 25, ".parquet": 15, ".gz": 8}


def _limits(root: Path, membership: Path, controller: str, files: tuple[str, ...]) -> list[list[float]]:
    """The numbers in these files for this process's control group and all above it, v1 or v2."""
    found = []
    with suppress(OSError):
        for line in membership.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if controllers and controller not in controllers.split(","):
                continue
            group = Path(path.lstrip("/"))
            for folder in (root / controllers / part for part in (group, *group.parents)):
                with suppress(OSError, ValueError):  # absent, or "max"
                    found.append([float(word) for name in files for word in (folder / name).read_text().split()])
    return [numbers for numbers in found if numbers and numbers[0] > 0]


def _variable(name: str) -> float:
    value = os.environ.get(name, "")
    return int(value) if value.isdecimal() and int(value) else math.inf


def budget(root: Path = Path("/sys/fs/cgroup"), membership: Path = Path("/proc/self/cgroup")) -> tuple[int, float]:
    """CPUs and bytes: the least of what the machine, the affinity mask, control groups and Slurm allow."""
    cpus = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1]
    for files in (("cpu.max",), ("cpu.cfs_quota_us", "cpu.cfs_period_us")):
        cpus += [math.ceil(quota / period) for quota, period in _limits(root, membership, "cpu", files)]
    count = int(min(*cpus, _variable("SLURM_CPUS_PER_TASK")))
    memory = [float(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))]
    memory += [_variable("SLURM_MEM_PER_NODE") * 2**20, _variable("SLURM_MEM_PER_CPU") * 2**20 * count]
    for name in ("memory.max", "memory.limit_in_bytes"):
        memory += [limit for (limit,) in _limits(root, membership, "memory", (name,))]
    return count, min(memory)


def worker_count(paths: list[Path], cpus: int, memory: float) -> int:
    """As many as fit beside the coordinator, if each gets the largest report."""

    def need(path: Path) -> int:
        files = path.glob("*.parquet") if path.is_dir() else [path]
        return sum(file.stat().st_size * _GROWTH.get(file.suffix, 2) for file in files if file.exists())

    each = _BASE_BYTES + max(map(need, paths), default=0)
    return max(1, min(cpus, int((memory - _BASE_BYTES) // each)))
