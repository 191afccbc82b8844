"""Run a function over many items: in this process, in a pool, or on Dask."""

import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any, TypeVar

from ..common.errors import RecipeError
from ..options import Options
from . import resources
from .dask_cluster import Cluster

C = TypeVar("C")
T = TypeVar("T")
R = TypeVar("R")
Progress = Callable[[str, int, int], None]
# NVIDIA's recipes take their number of workers from these.
_WORKER_VARIABLES = {"concurrent": "NSYS_CONCURRENT_MAX_WORKERS", "dask-futures": "NSYS_DASK_N_WORKERS"}


def _start_worker(parent: int) -> None:
    """The coordinator alone answers Ctrl-C. If it is killed, its workers must not linger."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os.kill(os.getpid(), signal.SIGTERM)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=watch, daemon=True).start()


def _work(function: Callable[[C, T], R], context: C, item: T) -> R:
    """On SIGTERM, unwind first: that stops a running export and removes its scratch folder."""

    def stop(*_: object) -> None:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        raise SystemExit

    try:
        signal.signal(signal.SIGTERM, stop)
        return function(context, item)
    except SystemExit:
        os._exit(1)
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


def _in_pool(function: Callable[[C, T], R], context: C, items: Sequence[T], size: int) -> Iterator[tuple[int, R]]:
    # A forked worker starts with pandas already imported, which saves most of a second.
    method = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
    others = set(multiprocessing.active_children())
    with ProcessPoolExecutor(size, method, _start_worker, (os.getpid(),)) as pool:
        try:
            futures = {pool.submit(_work, function, context, item): i for i, item in enumerate(items)}
            for future in as_completed(futures):
                yield futures.pop(future), future.result()
        except BaseException as error:
            for process in set(multiprocessing.active_children()) - others:
                process.terminate()
            if isinstance(error, BrokenProcessPool):
                raise RecipeError("a worker was killed, most likely for lack of memory. Try --workers 1.") from None
            raise


class Mapper(ExitStack):
    """Use it in a `with` block; a Dask cluster lives as long as that."""

    def __init__(self, options: Options, progress: Progress | None = None) -> None:
        super().__init__()
        self.options, self.progress = options, progress
        self.workers = 1
        self.cluster: Cluster | None = None

    def expect(self, paths: list[Path], parts: Path | None) -> None:
        """Get ready for these reports. The workers will write into `parts`."""
        asked = os.environ.get(_WORKER_VARIABLES.get(self.options.mode, ""), "")
        given = self.options.workers or (int(asked) if asked.isdecimal() else 0)
        self.workers = given or resources.worker_count(paths, *resources.budget())
        if self.options.mode == "dask-futures":
            self.cluster = self.cluster or self.enter_context(Cluster(self.options.scheduler, self.workers))
            self.cluster.require([paths[0], *([parts] if parts else [])])

    def _results(
        self, function: Callable[[C, T], R], context: C, items: Sequence[T]
    ) -> Generator[tuple[int, R], None, None]:
        size = min(self.workers, len(items))
        if self.cluster:
            yield from self.cluster.map(function, context, items)
        elif self.options.mode == "none" or size <= 1 or multiprocessing.current_process().daemon:
            yield from ((i, function(context, item)) for i, item in enumerate(items))
        else:
            yield from _in_pool(function, context, items, size)

    def map(self, function: Callable[[C, T], R], context: C, items: Sequence[T], label: str) -> list[R]:
        """The results in the order of the items."""
        report = self.progress or (lambda *_: None)
        results: dict[int, Any] = {}
        report(label, 0, len(items))
        with closing(self._results(function, context, items)) as arriving:
            for index, result in arriving:
                results[index] = result
                report(label, len(results), len(items))
        return [results[index] for index in range(len(items))]
