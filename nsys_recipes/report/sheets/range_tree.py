"""Tables of time by the program's own ranges."""

from ...common.text import percent, shorten
from ...common.vocabulary import title
from ...results import paths
from ...results.outcome import RunData
from ...results.periods import per_period
from ..titles import unit_per_period
from ..views import Sheet
from .cells import milliseconds, numeric, where_the_rest_is, why_absent

_PARTS = ["step_duration_ns", "step_exposed_ns", "step_empty_ns"]
_LONGEST_NAME = 80


def ranges(run: RunData, most: int = 30) -> Sheet:
    """The heaviest as a tree. No range weighs less than one below it, so the tree is whole."""
    total_ns = run.ranges[_PARTS].sum(axis=1).astype(float)
    heaviest = total_ns[total_ns > 0].sort_values(ascending=False, kind="stable").head(most)
    table = run.ranges.loc[sorted(heaviest.index)]
    all_ns = total_ns[run.ranges["depth"] == 0].sum()
    columns = [_PARTS[0], "step_backward_ns", *_PARTS[1:]]
    periods = len(run.periods)
    rows = [
        [
            shorten(paths.last_names(row["path"]), _LONGEST_NAME),
            percent(total_ns[index], all_ns),
            *(milliseconds(row[name] / periods) if row[name] else "" for name in columns),
        ]
        for index, row in table.iterrows()
    ]
    unit = unit_per_period(run)
    head = ["Range", *numeric("Share", f"Compute, {unit}", "Of that, backward", "Exposed", "Empty")]
    rest = where_the_rest_is(len(rows), len(run.ranges), "ranges")
    remark = f"{why_absent(run, 'ranges')} {rest}".strip() or ("" if rows else "There are none.")
    return Sheet(head, rows, remark, indents=table["depth"].tolist())


def communication_by_layer(run: RunData, most: int = 12) -> Sheet:
    """Where ranges name layers: those with most exposed communication."""
    table = run.communication_ranges.dropna(subset="layer")
    by_layer = per_period(run, table, "layer", "step_exposed_ns")
    by_role = {
        role: per_period(run, rows, "layer", "step_exposed_ns")
        for role, rows in table.groupby("role")
    }
    rows = [
        [
            shorten(layer, _LONGEST_NAME),
            milliseconds(ns),
            *(milliseconds(own[layer]) if layer in own else "" for own in by_role.values()),
        ]
        for layer, ns in by_layer.head(most).items()
    ]
    head = ["Layer", *numeric(f"Exposed, {unit_per_period(run)}", *map(title, by_role))]
    return Sheet(head, rows, where_the_rest_is(len(rows), len(by_layer), "communication_ranges"))
