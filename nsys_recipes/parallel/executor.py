"""Run a task over many items, wherever --mode says: in this process, in a pool, or on Dask."""

import multiprocessing
import os
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import ExitStack, closing
from functools import partial
from itertools import chain, islice
from pathlib import Path

from ..options import Options
from . import resources
from .cores import Cores
from .dask_cluster import Cluster
from .pool import Answer, Item, Pool, Shared
from .workers import run_here

# Is told what is being done, how many items are finished, and how many there are.
Progress = Callable[[str, int, int], None]

# Sending a task takes the coordinator's time, so of many items a few are sent together. Each worker
# still gets enough chunks for all to finish at about the same time.
_CHUNKS_OF_A_WORKER = 32
_LARGEST_CHUNK = 8

# Each thread of a task needs memory, and more than these gain little.
_MOST_THREADS = 8
_ITEMS_WITHOUT_POOL = 4

# NVIDIA's recipes take their number of workers from these, by mode.
_WORKER_VARIABLES = {
    "concurrent": "NSYS_CONCURRENT_MAX_WORKERS",
    "dask-futures": "NSYS_DASK_N_WORKERS",
}


def _call(task: Callable[[Item], Answer], item: Item) -> Answer:
    return task(item)


class Mapper(ExitStack):
    """Use it in a `with` block; workers live at most as long as that."""

    def __init__(self, options: Options, progress: Progress | None = None) -> None:
        super().__init__()
        self._options = options
        self._progress = progress or (lambda *_: None)
        self._pool = self.enter_context(closing(Pool(1)))
        self._cluster: Cluster | None = None

    def prepare(self, task_bytes: int, shared_paths: list[Path]) -> None:
        """Get ready for tasks that need up to that much memory, and must see those paths."""
        budget = resources.budget()
        workers = self._workers_asked_for() or resources.worker_count(task_bytes, budget)
        self._pool.size = workers
        if self._options.mode != "dask-futures":
            return
        if self._cluster is None:
            self._cluster = self.enter_context(Cluster(self._options.scheduler, workers))
        self._cluster.require(shared_paths)

    @property
    def is_local(self) -> bool:
        """Whether all workers are on this machine."""
        return self._cluster is None or self._cluster.is_local

    def map(
        self,
        task: Callable[[Shared, Item], Answer],
        shared: Shared,
        items: Sequence[Item],
        label: str,
        keeps_out: bool = False,
    ) -> list[Answer]:
        """`task(shared, item)` for each item, in their order. `label` is for the progress bar.

        A single item is done in this process, unless its memory is to be kept out of it.
        """
        workers = self._cluster.threads if self._cluster else self._pool.size
        size = min(max(len(items) // (_CHUNKS_OF_A_WORKER * workers), 1), _LARGEST_CHUNK)
        chunks = [items[first : first + size] for first in range(0, len(items), size)]
        answers: dict[int, list[Answer]] = {}
        done = 0
        self._progress(label, done, len(items))
        for_chunk = partial(run_here, task)
        with closing(self._as_they_finish(for_chunk, shared, chunks, keeps_out)) as finished:
            for index, of_chunk in finished:
                answers[index] = of_chunk
                done += len(of_chunk)
                self._progress(label, done, len(items))
        return [answer for index in range(len(chunks)) for answer in answers[index]]

    def cores_for(self, tasks: int) -> Cores:
        """For each of that many. One that is alone runs in this process, so it gets the pool."""
        if not self._has_pool:
            return Cores()
        threads = min(max(self._pool.size // tasks, 1), _MOST_THREADS)
        return Cores(threads, self._in_order) if tasks == 1 else Cores(threads)

    @property
    def _has_pool(self) -> bool:
        may_start_processes = not multiprocessing.current_process().daemon
        return self._options.mode == "concurrent" and self._pool.size > 1 and may_start_processes

    def _in_order(
        self, task: Callable[[Item], Answer], items: Iterable[Item]
    ) -> Generator[Answer, None, None]:
        """A `Stream` on the pool, which is not started for a few items."""
        waiting = iter(items)
        yield from map(task, islice(waiting, _ITEMS_WITHOUT_POOL))
        if not (first := list(islice(waiting, 1))):
            return
        ready: dict[int, Answer] = {}
        due = 0
        with closing(self._pool.map(_call, task, chain(first, waiting))) as finished:
            for index, answer in finished:
                ready[index] = answer
                while due in ready:
                    yield ready.pop(due)
                    due += 1

    def _workers_asked_for(self) -> int:
        """0 if the user left it open."""
        variable = _WORKER_VARIABLES.get(self._options.mode, "")
        value = os.environ.get(variable, "")
        return self._options.workers or (int(value) if value.isdecimal() else 0)

    def _as_they_finish(
        self,
        task: Callable[[Shared, Item], Answer],
        shared: Shared,
        items: Sequence[Item],
        keeps_out: bool,
    ) -> Generator[tuple[int, Answer], None, None]:
        if self._cluster:
            yield from self._cluster.map(task, shared, items)
        elif self._has_pool and (keeps_out or len(items) > 1):
            yield from self._pool.map(task, shared, items)
        else:
            for index, item in enumerate(items):
                yield index, task(shared, item)
