"""The names by which both tables and figures call things."""

from ..common.vocabulary import CLASS_WORDS, IDLE_WORDS, NS_PER_S, ROLES, title
from ..results.outcome import ComparisonData, RunData
from ..results.paths import in_words, last_names

_NAMES_OF_A_PLACE = 2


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


def unit_per_period(run: RunData) -> str:
    """Of a mean over steady steps, or without steps, over windows."""
    return "ms" if run.steps.empty else "ms/step"


def class_title(name: str) -> str:
    """A class of kernel: "gemm" reads "Matrix products"."""
    return CLASS_WORDS.get(name, name).removesuffix(" kernels").capitalize()


def path_part_title(part: str) -> str:
    """A part of the critical path, on which a role never waits: "tp" reads "TP transfer"."""
    return f"{title(part)} transfer" if part in ROLES else title(part)


def change_title(by: str, name: str, place: object) -> str:
    """A row of a comparison's table `changes`."""
    if by == "class":
        return class_title(name)
    if by == "range":
        return last_names(name, _NAMES_OF_A_PLACE)
    where = f", most {in_words(place, _NAMES_OF_A_PLACE)}" if isinstance(place, str) else ""
    return IDLE_WORDS.get(name, name).partition(",")[0].capitalize() + where
