"""Run tasks in a pool of processes on this node, which never outlive the run.

Each worker has its own pipe to the *coordinator*, the main process, and it closes when the worker
dies. In the standard library's pools all share one, and the coordinator waits for ever if a worker
is killed in the middle of an answer.
"""

import multiprocessing
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import wait
from operator import length_hint
from types import ModuleType
from typing import Any, TypeVar

from ..common.errors import RecipeError
from ..common.machine import is_running

Item = TypeVar("Item")
Answer = TypeVar("Answer")

# How often a worker looks whether its coordinator is still alive, and the other way round.
_WATCH_SECONDS = 0.5

# A forked worker starts with pandas already imported, which saves most of a second. Windows cannot
# fork, and on macOS it is not safe.
_START_METHOD = "fork" if sys.platform == "linux" else "spawn"

# Windows cannot wait for more pipes at once.
_MOST_WORKERS = 60 if sys.platform == "win32" else sys.maxsize

_KILLED = "a worker was killed, most likely for lack of memory. Try --workers 1."


def _start_worker(coordinator: int) -> None:
    """Make this worker ignore the terminal's signals, and exit once its coordinator is gone.

    The coordinator alone answers the terminal. If it is killed, its workers must not linger.
    """

    def has_coordinator() -> bool:
        if sys.platform == "win32":  # where an orphan keeps its parent's ID
            return is_running(coordinator)
        return os.getppid() == coordinator

    def watch() -> None:
        while True:
            if not has_coordinator():
                os.kill(os.getpid(), signal.SIGTERM)
            time.sleep(_WATCH_SECONDS)

    for name in ("SIGINT", "SIGHUP", "SIGBREAK"):
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=watch, daemon=True).start()


def _run_task(task: Callable[[Item], Answer], item: Item) -> Answer:
    """Run a task. On SIGTERM, unwind first, to stop a running export and remove its folder."""

    def stop(*_: object) -> None:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        raise SystemExit

    try:
        signal.signal(signal.SIGTERM, stop)
        return task(item)
    except SystemExit:
        os._exit(1)
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


def _serve(pipe: Any, coordinator: int) -> None:
    """Run a worker's loop: answer each call with a result, or with an error and its traceback."""
    _start_worker(coordinator)
    reply: tuple[Any, Exception | None, str]
    with suppress(EOFError, OSError):  # the coordinator is gone
        while True:
            call = pipe.recv()
            try:
                reply = (_run_task(*call), None, "")
            except Exception as error:
                reply = (None, error, traceback.format_exc())
            pipe.send(reply)
            del call, reply  # or the next task would need their memory too


@contextmanager
def without_the_script() -> Iterator[None]:
    """Hide the user's `__main__` script while workers are started.

    A spawned worker would first run that script again, and with it the analysis. Workers need
    nothing from it.
    """
    script = sys.modules["__main__"]
    sys.modules["__main__"] = ModuleType("__main__")
    try:
        yield
    finally:
        sys.modules["__main__"] = script


class _Worker:
    """The coordinator's handle to one worker: its process, and the pipe to it."""

    def __init__(self) -> None:
        method: Any = multiprocessing.get_context(_START_METHOD)
        self.pipe, its_end = method.Pipe()
        self.process = method.Process(target=_serve, args=(its_end, os.getpid()), daemon=True)
        with without_the_script():
            self.process.start()
        its_end.close()

    def ask(self, *call: object) -> None:
        try:
            self.pipe.send(call)
        except OSError:
            raise RecipeError(_KILLED) from None

    def answer(self) -> Any:
        try:
            result, error, where = self.pipe.recv()
        except (EOFError, OSError):
            raise RecipeError(_KILLED) from None
        if error is not None:
            raise error from RuntimeError(f"in a worker:\n{where}")
        return result


class Pool:
    """A pool of worker processes, started as needed. At most `size` work at once; it may change."""

    def __init__(self, size: int) -> None:
        self.size = size
        self._workers: list[_Worker] = []

    def close(self) -> None:
        """Stop the workers at once, whatever they are doing.

        The signal is repeated, as the exit that it raises is lost if it lands in a finalizer.
        """
        workers, self._workers = self._workers, []
        for worker in workers:
            worker.process.terminate()
        for worker in workers:
            worker.process.join(_WATCH_SECONDS)
            while worker.process.is_alive():
                worker.process.terminate()
                worker.process.join(_WATCH_SECONDS)
            worker.pipe.close()

    def map(
        self,
        task: Callable[[Item], Answer],
        items: Iterable[Item],
    ) -> Generator[tuple[int, Answer], None, None]:
        """Yield each item's index and answer as it is ready. Any failure stops all workers."""
        waiting = iter(enumerate(items))
        busy: dict[Any, tuple[_Worker, int]] = {}  # by pipe

        def give_work(worker: _Worker) -> None:
            if following := next(waiting, None):
                index, item = following
                worker.ask(task, item)
                busy[worker.pipe] = worker, index

        count = min(self.size, length_hint(items, self.size), _MOST_WORKERS)
        try:
            while len(self._workers) < count:
                self._workers.append(_Worker())
            for worker in self._workers[:count]:
                give_work(worker)
            while busy:
                for pipe in wait(list(busy)):
                    worker, index = busy.pop(pipe)
                    answer = worker.answer()
                    give_work(worker)
                    yield index, answer
        except BaseException:
            self.close()
            raise
        if _START_METHOD == "fork":  # which costs little, and frees their memory between passes
            self.close()
