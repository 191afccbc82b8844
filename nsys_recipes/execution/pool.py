"""Run tasks in a pool of processes on this machine, which never outlive the run."""

import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from typing import TypeVar

from ..common.errors import RecipeError

Shared = TypeVar("Shared")
Item = TypeVar("Item")
Answer = TypeVar("Answer")

# How often a worker looks whether its coordinator is still alive.
_WATCH_SECONDS = 0.5


def _start_worker(coordinator: int) -> None:
    """The coordinator alone answers Ctrl-C. If it is killed, its workers must not linger."""

    def watch() -> None:
        while os.getppid() == coordinator:
            time.sleep(_WATCH_SECONDS)
        os.kill(os.getpid(), signal.SIGTERM)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=watch, daemon=True).start()


def _run_task(task: Callable[[Shared, Item], Answer], shared: Shared, item: Item) -> Answer:
    """On SIGTERM, unwind first: that stops a running export and removes its scratch folder."""

    def stop(*_: object) -> None:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        raise SystemExit

    try:
        signal.signal(signal.SIGTERM, stop)
        return task(shared, item)
    except SystemExit:
        os._exit(1)
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


def map_in_pool(
    task: Callable[[Shared, Item], Answer],
    shared: Shared,
    items: Sequence[Item],
    size: int,
) -> Iterator[tuple[int, Answer]]:
    """Yield each item's index and answer as it is ready. Any failure stops all workers at once."""
    # A forked worker starts with pandas already imported, which saves most of a second.
    method = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
    not_ours = set(multiprocessing.active_children())
    with ProcessPoolExecutor(size, method, _start_worker, (os.getpid(),)) as pool:
        try:
            pending = {
                pool.submit(_run_task, task, shared, item): index
                for index, item in enumerate(items)
            }
            for future in as_completed(pending):
                yield pending.pop(future), future.result()
        except BaseException as error:
            for process in set(multiprocessing.active_children()) - not_ours:
                process.terminate()
            if isinstance(error, BrokenProcessPool):
                raise RecipeError(
                    "a worker was killed, most likely for lack of memory. Try --workers 1."
                ) from None
            raise
