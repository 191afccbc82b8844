"""Hand the work on a job's communication kernels to the workers, in batches of a bounded size."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from ..trace.scratch import Shelf

Item = TypeVar("Item")
Answer = TypeVar("Answer")

# Gives `task(shared, item)` for each item, in their order.
Run = Callable[[Callable[[Any, Any], Any], Any, Sequence[Any]], list[Any]]

# Sizes are in communication kernels. A member of a communicator costs as much as this many more.
MEMBER_SIZE = 200

# A smaller batch is not worth sending, so a job of this size stays with the coordinator.
_LEAST_BATCH_SIZE = 250_000

# Some passes have each batch read from all others, so their number is bounded too.
_MOST_BATCHES = 256


def run_here(
    task: Callable[[Any, Item], Answer], shared: Any, items: Sequence[Item]
) -> list[Answer]:
    """A `Run` in this process."""
    return [task(shared, item) for item in items]


def _with_shelf(task: Callable[[Shelf, Item], Answer], folder: Path | None, item: Item) -> Answer:
    return task(Shelf(folder), item)


def _for_each(
    task: Callable[[Shelf, Item], Answer], shelf: Shelf, batch: list[Item]
) -> list[Answer]:
    return [task(shelf, item) for item in batch]


class Workers(NamedTuple):
    """The size of the batches depends on the job alone, and no result depends on it."""

    folder: Path | None = None  # of the store
    run: Run = run_here
    batch_size: int = _LEAST_BATCH_SIZE

    @classmethod
    def for_job(cls, size: int, folder: Path | None, elsewhere: Run) -> "Workers":
        """For a job of that size."""
        run = elsewhere if size > _LEAST_BATCH_SIZE else run_here
        return cls(folder, run, max(size // _MOST_BATCHES, _LEAST_BATCH_SIZE))

    def map(self, task: Callable[[Shelf, Item], Answer], items: Sequence[Item]) -> list[Answer]:
        """A task for each item. It gets a shelf for what it stores."""
        return self.run(partial(_with_shelf, task), self.folder, items)

    def batches(self, items: Iterable[Item], size_of: Callable[[Item], int]) -> list[list[Item]]:
        """The items in their order. One that is too large has a batch to itself."""
        batches: list[list[Item]] = []
        room = -1
        for item in items:
            size = size_of(item)
            if size > room:
                batches.append([])
                room = self.batch_size
            batches[-1].append(item)
            room -= size
        return batches

    def each(
        self,
        task: Callable[[Shelf, Item], Answer],
        items: Iterable[Item],
        size_of: Callable[[Item], int],
    ) -> list[Answer]:
        """As `map`, but small items share a task."""
        answers = self.map(partial(_for_each, task), self.batches(items, size_of))
        return [answer for of_batch in answers for answer in of_batch]

    def each_in_parts(
        self,
        task: Callable[[Shelf, Item], Answer],
        wholes: Sequence[Sequence[Item]],
        size_of: Callable[[Item], int],
    ) -> list[list[Answer]]:
        """As `each`, for lists of items. The answers come in lists of the same lengths."""
        answers = iter(self.each(task, (item for whole in wholes for item in whole), size_of))
        return [[next(answers) for _ in whole] for whole in wholes]

    def slices(self, count: int, size_of_one: int) -> list[slice]:
        """That many things of one size, cut into batches."""
        step = max(self.batch_size // max(size_of_one, 1), 1)
        return [slice(first, min(first + step, count)) for first in range(0, count, step)]
