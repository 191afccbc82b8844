"""Run a task over many items, wherever --mode says: in this process, in a pool, or on Dask.

A task is a plain function of one item, and no answer depends on where it runs. Work on reports and
ranks goes through `map`. Work on communication kernels is cut into *batches* of a bounded size, and
goes through `map_batches` and its relatives.
"""

import multiprocessing
import os
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING

from ..common import decisions
from ..common.machine import release_freed_memory
from ..options import Options
from . import resources
from .pool import Answer, Item, Pool

if TYPE_CHECKING:
    from .dask_cluster import Cluster

# A callback that gets what is being done, how many items are finished, and how many there are.
Progress = Callable[[str, int, int], None]

# The size of a batch is counted in communication kernels. Each member of a communicator costs as
# much as this many more.
MEMBER_SIZE = 1_000
# A smaller batch is not worth sending, so a job of this size is matched in this process.
_LEAST_BATCH_SIZE = 250_000
# Some passes have each batch read from all others, so their number is bounded too.
_MOST_BATCHES = 256

# Sending a task takes the coordinator's time, so of many items a few are sent together. Each worker
# still gets enough chunks for all to finish at about the same time.
_CHUNKS_OF_A_WORKER = 32
_LARGEST_CHUNK = 8
# Each thread of a task needs memory, and more than these gain little.
_MOST_THREADS = 8
# NVIDIA's recipes take their number of workers from these, by mode.
_WORKER_VARIABLES = {
    "concurrent": "NSYS_CONCURRENT_MAX_WORKERS",
    "dask-futures": "NSYS_DASK_N_WORKERS",
}


def _for_each(task: Callable[[Item], Answer], items: Sequence[Item]) -> list[Answer]:
    return [task(item) for item in items]


class Executor(ExitStack):
    """The runner of all tasks. Use it in a `with` block, which its workers do not outlive."""

    def __init__(self, options: Options, progress: Progress | None = None) -> None:
        super().__init__()
        self._options = options
        self._progress = progress or (lambda *_: None)
        self._pool = self.enter_context(closing(Pool(1)))
        self._cluster: Cluster | None = None
        self._job_size = 0

    def prepare(self, task_bytes: int, shared_paths: Sequence[Path] = ()) -> None:
        """Get ready for tasks that need up to that much memory, and must see those paths."""
        budget = resources.budget()
        workers = self._workers_asked_for() or resources.worker_count(task_bytes, budget)
        self._pool.size = workers
        if self._options.mode != "dask-futures":
            return
        if self._cluster is None:
            from .dask_cluster import Cluster

            self._cluster = self.enter_context(Cluster(self._options.scheduler, workers))
        self._cluster.require(shared_paths)

    def sees(self, path: Path) -> bool:
        """Say whether all workers see this path, which those on other nodes may not."""
        return self._cluster is None or not self._cluster.blind_to(path)

    def leave_cluster(self) -> None:
        """Run all further tasks on this node."""
        self._cluster = None
        self._options = replace(self._options, mode="concurrent")

    def map(
        self,
        task: Callable[[Item], Answer],
        items: Sequence[Item],
        label: str,
        is_large: bool = False,
    ) -> list[Answer]:
        """Return `task(item)` for each item, in their order. `label` is for the progress bar.

        A single item is done in this process, unless it `is_large` in memory.
        """
        workers = self._cluster.threads if self._cluster else self._pool.size
        size = min(max(len(items) // (_CHUNKS_OF_A_WORKER * workers), 1), _LARGEST_CHUNK)
        chunks = [items[first : first + size] for first in range(0, len(items), size)]
        for_chunk = partial(decisions.collected, partial(_for_each, task), decisions.are_logged())

        finished: dict[int, decisions.Collected[list[Answer]]] = {}
        done = 0
        self._progress(label, done, len(items))
        self._make_room()
        with closing(self._as_they_finish(for_chunk, chunks, is_large)) as replies:
            for index, reply in replies:
                finished[index] = reply
                done += len(reply.answer)
                self._progress(label, done, len(items))
        self._make_room()

        in_order = [finished[index] for index in range(len(chunks))]
        decisions.log(line for reply in in_order for line in reply.lines)
        return [answer for reply in in_order for answer in reply.answer]

    def _make_room(self) -> None:
        """Lower this process's peak memory, where that is worth the time."""
        if self.job_is_large:
            release_freed_memory()

    def expect_job_of(self, size: int) -> None:
        """Size the batches for a job with that many communication kernels."""
        self._job_size = size

    @property
    def job_is_large(self) -> bool:
        """Whether the job's communication kernels are too many for this process to read."""
        return self._job_size > _LEAST_BATCH_SIZE

    @property
    def _batch_size(self) -> int:
        return max(self._job_size // _MOST_BATCHES, _LEAST_BATCH_SIZE)

    def batches(self, items: Iterable[Item], size_of: Callable[[Item], int]) -> list[list[Item]]:
        """Group the items into batches, in their order. An oversized item is a batch of its own."""
        batches: list[list[Item]] = []
        room = -1
        for item in items:
            size = size_of(item)
            if size > room:
                batches.append([])
                room = self._batch_size
            batches[-1].append(item)
            room -= size
        return batches

    def slices(self, count: int, size_of_one: int) -> list[slice]:
        """Cut that many things of one size into batches."""
        step = max(self._batch_size // max(size_of_one, 1), 1)
        return [slice(first, min(first + step, count)) for first in range(0, count, step)]

    def map_batches(self, task: Callable[[Item], Answer], batches: Sequence[Item]) -> list[Answer]:
        """Return `task(batch)` for each batch. For a small job, all run in this process."""
        if self.job_is_large:
            return self.map(task, batches, "Matching", is_large=True)
        return _for_each(task, batches)

    def map_in_batches(
        self, task: Callable[[Item], Answer], items: Iterable[Item], size_of: Callable[[Item], int]
    ) -> list[Answer]:
        """Return `task(item)` for each item, with small items sharing a batch."""
        answers = self.map_batches(partial(_for_each, task), self.batches(items, size_of))
        return [answer for of_batch in answers for answer in of_batch]

    def map_nested(
        self,
        task: Callable[[Item], Answer],
        lists: Sequence[Sequence[Item]],
        size_of: Callable[[Item], int],
    ) -> list[list[Answer]]:
        """Do as `map_in_batches` does for lists of items, and return lists of the same lengths."""
        answers = iter(self.map_in_batches(task, chain.from_iterable(lists), size_of))
        return [list(islice(answers, len(items))) for items in lists]

    def threads_for(self, tasks: int) -> int:
        """Return how many threads each of that many tasks may use, so that no core stays idle."""
        return min(max(self._pool.size // tasks, 1), _MOST_THREADS) if self._has_pool else 1

    @property
    def _has_pool(self) -> bool:
        may_start_processes = not multiprocessing.current_process().daemon
        return self._options.mode == "concurrent" and self._pool.size > 1 and may_start_processes

    def _workers_asked_for(self) -> int:
        """Return the number of workers that the user asked for, or 0."""
        variable = _WORKER_VARIABLES.get(self._options.mode, "")
        value = os.environ.get(variable, "")
        return self._options.workers or (int(value) if value.isdecimal() else 0)

    def _as_they_finish(
        self, task: Callable[[Item], Answer], items: Sequence[Item], is_large: bool
    ) -> Generator[tuple[int, Answer], None, None]:
        if self._cluster:
            yield from self._cluster.map(task, items)
        elif self._has_pool and (is_large or len(items) > 1):
            yield from self._pool.map(task, items)
        else:
            yield from enumerate(map(task, items))
