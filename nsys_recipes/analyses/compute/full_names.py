"""The full names that the trace has for each name in the table `kernels`.

They are long, and nearly the same on all ranks. So each rank leaves its own in a scratch file,
and they are read one rank at a time.
"""

from collections import defaultdict
from collections.abc import Iterable

from ...common.arrays import Rows
from ...label.rank import LabelledRank
from ...trace.scratch import Scratch, Stored, texts_as_numbers, texts_from_numbers


def store_full_names(rank: LabelledRank, scratch: Scratch) -> Stored[Rows]:
    """Store a rank's full names, each after the name under which it is listed."""
    listed = rank.names.telling[rank.names.code]
    texts = [text for pair in zip(listed, rank.trace.kernel_names) for text in pair]
    return scratch.put_rows({"texts": texts_as_numbers(texts)})


def gather_full_names(of_ranks: Iterable[Stored[Rows]]) -> dict[str, list[str]]:
    """Return the full names of all ranks in order, by the name under which they are listed."""
    full_names = defaultdict(set)
    for stored in of_ranks:
        for listed, full_name in texts_from_numbers(stored.read()["texts"]).reshape(-1, 2):
            full_names[listed].add(full_name)
    return {listed: sorted(own) for listed, own in full_names.items()}
