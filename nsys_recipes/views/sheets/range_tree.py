"""Tables of time by the program's own ranges."""

from ...bundle.outcome import RunData
from ...bundle.step_means import per_step
from ...common.vocabulary import title
from ..elements import Sheet
from ..titles import unit_per_step
from .cells import (
    MOST_ROWS,
    milliseconds,
    numeric,
    paging,
    path_cell,
    percent,
    why_absent,
    without_blank_columns,
)

_PARTS = ["step_duration_ns", "step_exposed_ns", "step_empty_ns"]
_NAMES_OUTSIDE_THE_TREE = 2


def ranges(run: RunData, most: int = 30) -> Sheet:
    """Tabulate time by range: the `most` heaviest as a tree, and then the others by weight.

    That tree lacks no ancestor, as no range weighs less than one below it.
    """
    total_ns = run.ranges[_PARTS].sum(axis=1).astype(float)
    by_weight = total_ns[total_ns > 0].sort_values(ascending=False, kind="stable").index
    order = [*sorted(by_weight[:most]), *by_weight[most:MOST_ROWS]]
    table = run.ranges.assign(total_ns=total_ns).loc[order]
    all_ns = total_ns[run.ranges["depth"] == 0].sum()
    columns = [_PARTS[0], "step_backward_ns", *_PARTS[1:]]
    step_count = len(run.analysed_steps)
    rows = [
        [
            path_cell(row["path"], 1 if position < most else _NAMES_OUTSIDE_THE_TREE),
            percent(row["total_ns"], all_ns),
            *(milliseconds(row[name] / step_count) if row[name] else "" for name in columns),
        ]
        for position, row in enumerate(table.to_dict("records"))
    ]
    unit = unit_per_step(run)
    head = ["Range", *numeric("Share", f"Compute, {unit}", "Of that, backward", "Exposed", "Empty")]
    remark = why_absent(run, "ranges") or ("" if rows else "There are none.")
    indents = table["depth"].head(most).tolist()
    pages = paging(most, "ranges", len(by_weight))
    return without_blank_columns(Sheet(head, rows, remark, indents=indents, paging=pages))


def communication_by_layer(run: RunData, most: int = 12) -> Sheet:
    """Tabulate exposed communication by layer, the most first, where ranges name layers."""
    table = run.communication_ranges.dropna(subset="layer")
    by_layer = per_step(run, table, "layer", "step_exposed_ns")
    by_role = {
        role: per_step(run, rows, "layer", "step_exposed_ns")
        for role, rows in table.groupby("role")
    }
    rows = [
        [
            layer,
            milliseconds(ns),
            *(milliseconds(own[layer]) if layer in own else "" for own in by_role.values()),
        ]
        for layer, ns in by_layer.head(MOST_ROWS).items()
    ]
    head = ["Layer", *numeric(f"Exposed, {unit_per_step(run)}", *map(title, by_role))]
    return Sheet(head, rows, paging=paging(most, "communication_ranges", len(by_layer)))
