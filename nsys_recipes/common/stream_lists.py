"""Messages about mistakes in lists of streams, shared by the flags and the notebook's lists."""

from collections.abc import Iterable

import pandas as pd

from .errors import RecipeError
from .text import some

_STREAMS_IN_A_MESSAGE = 12


def in_two_lists(what: str, first: str, second: str) -> RecipeError:
    """Make the error for an entry, such as "stream 24", that is in both of the named lists."""
    return RecipeError(
        f"{what} is in both {first} and {second}. "
        "Give it one role, or label its communicators with --comm-role."
    )


def unused(name: str, entries: Iterable[tuple[int | None, int]], activity: pd.DataFrame) -> str:
    """Write a sentence on the streams in the list `name` that run no kernel, or "" if all do."""
    rank_streams = activity.loc[activity["stream"] >= 0, ["rank", "stream"]].drop_duplicates()
    streams = sorted(set(rank_streams["stream"].tolist()))
    in_use = {
        *map(tuple, rank_streams.to_numpy().tolist()),
        *((None, stream) for stream in streams),
    }
    absent = [
        str(stream) if rank is None else f"{rank}:{stream}"
        for rank, stream in entries
        if (rank, stream) not in in_use
    ]
    if not absent:
        return ""
    return (
        f"{name}: no kernel runs on {some(absent)}. In use: {some(streams, _STREAMS_IN_A_MESSAGE)}."
    )
