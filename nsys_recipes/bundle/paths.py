"""Paths of nested ranges, such as "forward / mlp", treated as a tree.

Tables and series here have paths as their index. A *place*, as in the table `idle`, is a path that
may go on to name an operator, a call, a copy or the next kernel.
"""

import pandas as pd

from ..common.text import shorten
from ..common.vocabulary import BEFORE, NO_RANGE, PATH_SEPARATOR

# `main_place` descends into a path only if that holds at least this share of all the time.
_MOST = 0.4

_LONGEST_NAME = 70


def parent(path: str) -> str:
    """Return the path of the enclosing range, which is empty for a top-level range."""
    return path.rpartition(PATH_SEPARATOR)[0]


def depth(path: str) -> int:
    """Count the ranges that enclose a path's last one: 0 for a top-level range."""
    return path.count(PATH_SEPARATOR)


def last_names(path: str, count: int = 1) -> str:
    """Return the `count` innermost names of a path, by which a reader recognises it."""
    return PATH_SEPARATOR.join(path.split(PATH_SEPARATOR)[-count:])


def in_words(place: str, count: int = 1) -> str:
    """Phrase the last names of a place, as in "in forward / mlp" or "before gemm in forward"."""
    names = [shorten(name, _LONGEST_NAME) for name in place.split(PATH_SEPARATOR)[-count:]]
    if names[-1].startswith(BEFORE):
        return " in ".join(reversed(names))
    return f"in {PATH_SEPARATOR.join(names)}"


def lineage(path: str) -> list[str]:
    """List the paths from the top down to this one: "a / b" gives "a" and "a / b"."""
    names = path.split(PATH_SEPARATOR)
    return [PATH_SEPARATOR.join(names[:count]) for count in range(1, len(names) + 1)]


def with_those_below(own: pd.DataFrame) -> pd.DataFrame:
    """Add to each path's values those of all its descendants. Absent ancestors get rows too."""
    lineages = [lineage(path) for path in own.index]
    rows = [row for row, each in enumerate(lineages) for _ in each]
    ancestors = pd.Index([path for each in lineages for path in each], dtype=object)
    return own.iloc[rows].set_axis(ancestors).groupby(level=0).sum()


def without_those_below(total: pd.Series) -> pd.Series:
    """Subtract from each path's total those of its children, which undoes `with_those_below`."""
    of_children = total.groupby(total.index.map(parent)).sum()
    return total - of_children.reindex(total.index, fill_value=0)


def in_tree_order(weight: pd.Series) -> list[str]:
    """Sort paths with each before its descendants, and the heavier of two siblings first."""
    weight_of = weight.to_dict()
    return sorted(
        weight_of, key=lambda path: [(-weight_of.get(each, 0), each) for each in lineage(path)]
    )


def main_place(own: pd.Series) -> tuple[str, float] | None:
    """Find the deepest path that still holds much of the time. Returns it and its time, or None.

    `own` is each path's time without its descendants'. From the top, the search descends into the
    heaviest child while that has at least `_MOST` of the whole.
    """
    if own.empty or own.sum() <= 0:
        return None
    total = with_those_below(own.groupby(level=0).sum().to_frame("ns"))["ns"]
    parents = total.index.map(parent)
    place = ""
    while len(children := total[parents == place]) and children.max() >= _MOST * own.sum():
        place = children.idxmax()
    return None if place in ("", NO_RANGE) else (place, float(total[place]))
