"""The titles and captions that tables and figures share."""

from ..bundle.outcome import ComparisonData, RunData
from ..bundle.paths import in_words, last_names
from ..common.text import plural, shortened_apart
from ..common.vocabulary import CLASS_WORDS, IDLE_WORDS, NS_PER_S, ROLES, title

_PATH_NAMES_SHOWN = 2
ALL_BUT_ROUNDING = 0.9995  # a share that reads as 100.0%


def range_titles(run: RunData) -> list[str]:
    """List the titles of the sub-ranges by their numbers, where 0 is the whole window."""
    titles = [
        f"{subrange.start_ns / NS_PER_S:.9g} to {subrange.end_ns / NS_PER_S:.9g} s"
        for subrange in run.record.subranges
    ]
    return ["Whole window", *titles]


def partly_captured(run: RunData) -> dict[int, float]:
    """Return the captured share of each sub-range that the ranks' windows cover only in part."""
    covered_ns = run.subranges.groupby("subrange")["window_ns"].sum()
    parts = {
        number: covered_ns.get(number, 0) / (len(run.ranks) * (each.end_ns - each.start_ns))
        for number, each in enumerate(run.record.subranges, 1)
    }
    return {number: part for number, part in parts.items() if part < ALL_BUT_ROUNDING}


def over_window(run: RunData) -> str:
    """Word the caption of a figure that covers the whole window."""
    start, end = run.ranks["start_ns"].min() / NS_PER_S, run.ranks["end_ns"].max() / NS_PER_S
    return f"The whole window, {start:.3f} to {end:.3f} s, with any start-up and stalls"


def over_analysed_steps(run: RunData) -> str:
    """Word the caption of a figure of means per analysed step."""
    if run.steps.empty:
        return over_window(run)
    return f"Means over {plural(run.steady_steps['step'].nunique(), 'steady step')}"


def part_title(part: str) -> str:
    """Title a part of a compared step: "tp wait" reads "TP wait"."""
    name, _, phase = part.partition(" ")
    return f"{title(name)} {phase}".strip()


def varied_columns(comparison: ComparisonData) -> list[str]:
    """List the columns of `runs` for the sizes and parameters that differ between runs.

    The user's parameters come first. Those that only some runs have, or that are unknown in some,
    come last.
    """
    runs = comparison.runs
    table = runs.filter(regex=r"^params\.").join(runs.filter(regex=r"^(layout\.|ranks$)"))
    differs = table.nunique() > 1
    return [*table.columns[differs], *table.columns[~differs & table.isna().any()]]


def run_titles(comparison: ComparisonData, width: int) -> dict[str, str]:
    """Give each run's name a form of at most `width` characters that tells it from the others."""
    names = [run.run for run in comparison.record.runs]
    return dict(zip(names, shortened_apart(names, width)))


def column_title(column: str) -> str:
    """Title one of the `varied_columns`: "layout.tp" reads "TP size"."""
    kind, _, name = column.partition(".")
    return {"layout": f"{title(name)} size", "params": name}.get(kind, "Ranks")


def value_text(value: object) -> str:
    """Format a size or parameter. A column with nulls holds whole numbers as floats."""
    return f"{value:.12g}" if isinstance(value, float) else str(value)


def unit_per_step(run: RunData) -> str:
    """Return the unit of a mean over steady steps, or without steps, over windows."""
    return "ms" if run.steps.empty else "ms/step"


def step_kind_title(kind: str) -> str:
    """Title a kind of an inference job's steps. One of unknown kind is still a forward pass."""
    return "Forward" if kind == "unknown" else kind.capitalize()


def class_title(name: str) -> str:
    """Title a class of kernel: "gemm" reads "Matrix products"."""
    return CLASS_WORDS.get(name, name).removesuffix(" kernels").capitalize()


def path_part_title(part: str) -> str:
    """Title a part of the critical path, on which a role never waits: "tp" reads "TP transfer"."""
    return f"{title(part)} transfer" if part in ROLES else title(part)


def change_title(by: str, name: str, place: object) -> str:
    """Title a row of a comparison's table `changes`."""
    if by == "class":
        return class_title(name)
    if by == "range":
        return last_names(name, _PATH_NAMES_SHOWN)
    where = f", most {in_words(place, _PATH_NAMES_SHOWN)}" if isinstance(place, str) else ""
    return IDLE_WORDS.get(name, name).partition(",")[0].capitalize() + where
