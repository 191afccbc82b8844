"""Bars of a user's own DataFrame or Series."""

import pandas as pd

from ...common.errors import RecipeError
from ...common.text import markup_safe, shortened_apart, some
from ..elements import Figure
from ..titles import value_text
from .style import MOST_TICKS, Part, axis, figure, gap_between

# The numbers in these columns of the bundle's tables say which row it is, and are no amounts.
_IDENTIFIERS = ("rank", "step", "stage", "stream", "subrange", "layer")

_MOST_BARS = 1024
_MOST_LABELLED_NAMES = 48  # numbers need fewer labels, as one can count on from them
_LABEL_WIDTH = 32

# A column, or a level of the index, with its name.
_Column = tuple[str, pd.Series]


def _name(key: object) -> str:
    if isinstance(key, tuple):
        return ", ".join(map(str, key))
    return "" if key is None else str(key)


def _columns(table: pd.DataFrame | pd.Series) -> list[_Column]:
    if isinstance(table, pd.Series):
        return [(_name(table.name), table.infer_objects())]
    return [(_name(key), values.infer_objects()) for key, values in table.items()]


def _amounts(columns: list[_Column]) -> list[int]:
    """Find the positions of the columns to draw. An identifier is only drawn if nothing else is."""
    numeric = [
        position
        for position, (_, values) in enumerate(columns)
        if pd.api.types.is_numeric_dtype(values)
    ]
    if not numeric:
        names = some([name or "the Series" for name, _ in columns]) or "the table"
        raise RecipeError(
            f"there are no numbers to draw in {names}. Add a column of numbers, or count the "
            "rows with .value_counts()."
        )
    return [position for position in numeric if columns[position][0] not in _IDENTIFIERS] or numeric


def _index_levels(index: pd.Index) -> list[_Column]:
    levels = map(index.get_level_values, range(index.nlevels))
    return [(_name(level.name), level.to_series()) for level in levels]


def _labels(keys: list[_Column]) -> list[str]:
    return [", ".join(map(value_text, row)) for row in zip(*(values for _, values in keys))]


def _keys(index: pd.Index, others: list[_Column]) -> tuple[list[_Column], list[_Column]]:
    """Choose what names the bars: the index, and as many other columns as tell the rows apart.

    Also returns the columns that are left over. An index that only counts rows is a last resort.
    """
    only_counts = index.names == [None] and pd.api.types.is_integer_dtype(index)
    keys = [] if only_counts and others else _index_levels(index)
    left_over = list(others)
    while left_over and len(set(_labels(keys))) < len(index):
        keys.append(left_over.pop(0))
    return keys, left_over


def _axis_of(keys: list[_Column], labels: list[str]) -> Part:
    """Make an axis with the bars by position, so that two rows of one name stay two bars."""
    are_numbers = all(pd.api.types.is_numeric_dtype(values) for _, values in keys)
    most_ticks = MOST_TICKS if are_numbers else _MOST_LABELLED_NAMES
    every = (len(labels) - 1) // most_ticks + 1
    return axis(
        markup_safe(", ".join(name for name, _ in keys if name)),
        tickmode="array",
        tickvals=list(range(0, len(labels), every)),
        ticktext=list(map(markup_safe, shortened_apart(labels[::every], _LABEL_WIDTH))),
        showgrid=False,
    )


def _bars(name: str, values: pd.Series, labels: list[str]) -> Part:
    heights = values.astype("Float64").replace([float("inf"), float("-inf")], pd.NA)
    return {
        "type": "bar",
        "name": markup_safe(name),
        "x": list(range(len(labels))),
        "y": [None if pd.isna(height) else float(height) for height in heights],
        "customdata": list(map(markup_safe, labels)),
        "hovertemplate": "%{customdata}: %{y:,.6~r}",
    }


def frame_bars(table: pd.DataFrame | pd.Series, unit: str = "") -> Figure:
    """Draw a bar for each row of a DataFrame or a Series, stacked from its columns of numbers.

    The index names the bars. Where it does not tell them apart, so do columns of text, and
    identifiers such as `rank`. The caption says what is left out.
    """
    if not isinstance(table, (pd.DataFrame, pd.Series)):
        raise RecipeError(
            f"frame_bars draws a DataFrame or a Series, not {type(table).__name__}. "
            "Make one with pandas.DataFrame(...) or pandas.Series(...)."
        )
    if not len(table):
        raise RecipeError("the table has no rows to draw. Check its filter.")
    drawn = table.head(_MOST_BARS)
    columns = _columns(drawn)
    amounts = _amounts(columns)
    others = [column for position, column in enumerate(columns) if position not in amounts]
    keys, left_over = _keys(drawn.index, others)
    labels = _labels(keys)

    captions = []
    if len(drawn) < len(table):
        captions.append(f"The first {len(drawn):,} of {len(table):,} rows.")
    if left_over:
        captions.append(f"Not drawn: {some([name for name, _ in left_over])}.")
    return figure(
        [_bars(*columns[position], labels) for position in amounts],
        " ".join(captions),
        xaxis=_axis_of(keys, labels),
        yaxis=axis(markup_safe(unit)),
        barmode="relative",  # a negative value hangs below zero
        bargap=gap_between(len(drawn)),
        showlegend=any(columns[position][0] for position in amounts),
    )
