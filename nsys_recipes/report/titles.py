"""The names by which both tables and figures call things."""

from ..common.vocabulary import NS_PER_S, title
from ..results.outcome import ComparisonData, RunData


def range_titles(run: RunData) -> list[str]:
    """By sub-range number, where 0 is the window."""
    titles = [
        f"{subrange.start_ns / NS_PER_S:.9g} to {subrange.end_ns / NS_PER_S:.9g} s"
        for subrange in run.record.subranges
    ]
    return ["Whole window", *titles]


def part_title(part: str) -> str:
    """A part of a compared step: "tp wait" reads "TP wait"."""
    name, _, phase = part.partition(" ")
    return f"{title(name)} {phase}".strip()


def varied_columns(comparison: ComparisonData) -> list[str]:
    """The columns of `runs` for sizes and parameters that differ, or that only some runs have."""
    table = comparison.runs.filter(regex=r"^(layout\.|params\.|ranks$)")
    return [
        name
        for name, values in table.items()
        if values.nunique() > 1 or (name.startswith("params.") and values.isna().any())
    ]
