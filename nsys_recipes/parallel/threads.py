"""Let one large task use the cores that no other task needs."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Answer = TypeVar("Answer")

# So many more items than threads are taken, so that one slow item stalls no other thread.
_ITEMS_AHEAD = 4


def in_threads(
    task: Callable[[Item], Answer], items: Iterable[Item], threads: int = 1
) -> Generator[Answer, None, None]:
    """Yield `task(item)` for each item in order, taking a few items ahead of the answers.

    Threads only pay where the task leaves Python, as NumPy, Arrow and SQLite do.
    """
    if threads == 1:
        yield from map(task, items)
        return
    with ThreadPoolExecutor(threads) as pool:
        begun: deque[Future[Answer]] = deque()
        try:
            for item in items:
                begun.append(pool.submit(task, item))
                if len(begun) > threads + _ITEMS_AHEAD:
                    yield begun.popleft().result()
            while begun:
                yield begun.popleft().result()
        finally:
            pool.shutdown(cancel_futures=True)
