"""Paths of nested ranges as a tree. Tables and series here have paths as their index."""

import pandas as pd

from ..common.text import shorten
from ..common.vocabulary import BEFORE, NO_RANGE, PATH_SEPARATOR

# A place speaks for the range around it if it has this part of that range's time.
_MOST = 0.4

_LONGEST_NAME = 70


def parent(path: str) -> str:
    """Empty at the top."""
    return path.rpartition(PATH_SEPARATOR)[0]


def depth(path: str) -> int:
    """0 at the top."""
    return path.count(PATH_SEPARATOR)


def last_names(path: str, count: int = 1) -> str:
    """The innermost ranges, which are what a reader knows a place by."""
    return PATH_SEPARATOR.join(path.split(PATH_SEPARATOR)[-count:])


def in_words(place: str, count: int = 1) -> str:
    """Its last names, as in "in forward / mlp" or "before gemm in forward"."""
    names = [shorten(name, _LONGEST_NAME) for name in place.split(PATH_SEPARATOR)[-count:]]
    if names[-1].startswith(BEFORE):
        return " in ".join(reversed(names))
    return f"in {PATH_SEPARATOR.join(names)}"


def lineage(path: str) -> list[str]:
    """The paths from the top down to this one."""
    names = path.split(PATH_SEPARATOR)
    return [PATH_SEPARATOR.join(names[:count]) for count in range(1, len(names) + 1)]


def with_those_below(own: pd.DataFrame) -> pd.DataFrame:
    """Each path's sums together with its descendants'. Absent ancestors are added."""
    lineages = [lineage(path) for path in own.index]
    rows = [row for row, each in enumerate(lineages) for _ in each]
    ancestors = pd.Index([path for each in lineages for path in each], dtype=object)
    return own.iloc[rows].set_axis(ancestors).groupby(level=0).sum()


def without_those_below(total: pd.Series) -> pd.Series:
    """The reverse of `with_those_below`."""
    of_children = total.groupby(total.index.map(parent)).sum()
    return total - of_children.reindex(total.index, fill_value=0)


def in_tree_order(weight: pd.Series) -> list[str]:
    """Each path before those below it, and the heavier of two siblings first."""
    weight_of = weight.to_dict()
    return sorted(
        weight_of, key=lambda path: [(-weight_of.get(each, 0), each) for each in lineage(path)]
    )


def main_place(own: pd.Series) -> tuple[str, float] | None:
    """The deepest path that still holds much of the time, and how much; None if there is none.

    From the top, it descends into the heaviest child while that has much of the whole.
    """
    if own.empty or own.sum() <= 0:
        return None
    total = with_those_below(own.groupby(level=0).sum().to_frame("ns"))["ns"]
    parents = total.index.map(parent)
    place = ""
    while len(children := total[parents == place]) and children.max() >= _MOST * own.sum():
        place = children.idxmax()
    return None if place in ("", NO_RANGE) else (place, float(total[place]))
