"""Run a task over many items, wherever --mode says: in this process, in a pool, or on Dask."""

import multiprocessing
import os
from collections.abc import Callable, Generator, Sequence
from contextlib import ExitStack, closing
from pathlib import Path

from ..options import Options
from . import resources
from .dask_cluster import Cluster
from .pool import Answer, Item, Pool, Shared

# Is told what is being done, how many items are finished, and how many there are.
Progress = Callable[[str, int, int], None]

# NVIDIA's recipes take their number of workers from these, by mode.
_WORKER_VARIABLES = {
    "concurrent": "NSYS_CONCURRENT_MAX_WORKERS",
    "dask-futures": "NSYS_DASK_N_WORKERS",
}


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

    def map(
        self,
        task: Callable[[Shared, Item], Answer],
        shared: Shared,
        items: Sequence[Item],
        label: str,
    ) -> list[Answer]:
        """`task(shared, item)` for each item, in their order. `label` is for the progress bar."""
        answers: dict[int, Answer] = {}
        self._progress(label, 0, len(items))
        with closing(self._as_they_finish(task, shared, items)) as finished:
            for index, answer in finished:
                answers[index] = answer
                self._progress(label, len(answers), len(items))
        return [answers[index] for index in range(len(items))]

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
    ) -> Generator[tuple[int, Answer], None, None]:
        size = min(self._pool.size, len(items))
        may_start_processes = not multiprocessing.current_process().daemon
        if self._cluster:
            yield from self._cluster.map(task, shared, items)
        elif self._options.mode == "concurrent" and size > 1 and may_start_processes:
            yield from self._pool.map(task, shared, items)
        else:
            for index, item in enumerate(items):
                yield index, task(shared, item)
