"""Let one large task use the cores that no other task needs."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple, TypeVar

Item = TypeVar("Item")
Answer = TypeVar("Answer")

# Gives `task(item)` for each item, in their order. It may take items ahead of its answers.
Stream = Callable[[Callable[[Any], Any], Iterable[Any]], Generator[Any, None, None]]


def in_threads(
    task: Callable[[Item], Answer], items: Iterable[Item], threads: int = 1
) -> Generator[Answer, None, None]:
    """A `Stream`. It only pays where the task leaves Python, as NumPy and SQLite do."""
    if threads == 1:
        yield from map(task, items)
        return
    with ThreadPoolExecutor(threads) as pool:
        begun: deque[Future[Answer]] = deque()
        try:
            for item in items:
                begun.append(pool.submit(task, item))
                if len(begun) > 2 * threads:
                    yield begun.popleft().result()
            while begun:
                yield begun.popleft().result()
        finally:
            pool.shutdown(cancel_futures=True)


class Cores(NamedTuple):
    """What a task may use. No result depends on it."""

    threads: int = 1
    in_processes: Stream = in_threads  # by default, in this one
