"""What can be wrong with lists of streams, alike for the flags and for the notebook's lists."""

from collections.abc import Iterable

import pandas as pd

from .errors import RecipeError
from .text import some

_STREAMS_IN_A_MESSAGE = 12


def in_two_lists(what: str, first: str, second: str) -> RecipeError:
    """`what` is such as "stream 24", and the others name the lists."""
    return RecipeError(
        f"{what} is in both {first} and {second}. "
        "Give it one role, or label its communicators with --comm-role."
    )


def unused(name: str, entries: Iterable[tuple[int | None, int]], activity: pd.DataFrame) -> str:
    """A sentence on the streams of that list on which nothing runs; empty if there are none."""
    places = activity.loc[activity["stream"] >= 0, ["rank", "stream"]].drop_duplicates()
    streams = sorted(set(places["stream"].tolist()))
    in_use = {*map(tuple, places.to_numpy().tolist()), *((None, stream) for stream in streams)}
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
