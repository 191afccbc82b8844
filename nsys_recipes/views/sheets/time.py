"""Tables of where the time goes."""

import numpy as np
import pandas as pd

from ...bundle import shares
from ...bundle.outcome import RunData
from ...common.arrays import as_floats
from ...common.text import ms
from ...common.vocabulary import NS_PER_S, ROLES, STATES, title
from ..elements import UNKNOWN, Cell, Paging, Sheet
from ..titles import over_analysed_steps, partly_captured, range_titles, unit_per_step
from .cells import MOST_ROWS, milliseconds, numeric, or_unknown, paging, percent, qualified
from .relabelled import WHY_UNKNOWN, relabelled

_SPREAD_QUANTILES = [0.05, 0.95]
_OUTLIER_RULE = (
    "over 3.5 robust deviations and 5 points from the median of its peers (three ranks at least)"
)
_SPLIT = ("total", "wait", "transfer")


def _head_per_step(run: RunData) -> list[str]:
    return ["", *numeric(unit_per_step(run), "Share", "Spread")]


def _row_per_step(
    name: str, times: pd.Series, steps: pd.DataFrame, has_spread: bool = True
) -> list[str]:
    if times.isna().all():
        return [title(name), UNKNOWN, UNKNOWN, UNKNOWN]
    spread = "-".join(map(milliseconds, np.quantile(times.to_numpy(), _SPREAD_QUANTILES)))
    share = percent(times.mean(), steps["window_ns"].mean())
    return [title(name), milliseconds(times.mean()), share, spread if has_spread else UNKNOWN]


def _states_in(figures: pd.DataFrame) -> list[str]:
    """List the states to show, which include Graph only if it occurs."""
    return [state for state in STATES if state != "graph" or figures["graph_ns"].any()]


def _role_details(run: RunData, role: str, mean: pd.Series) -> list[str]:
    """Give a role's total, waiting and transfer. With members unrecorded, mark the last two."""
    total_ns, wait_ns, transfer_ns = (mean[f"{role}_{name}_ns"] for name in _SPLIT)
    unseen = run.record.unseen_wait_ns or {}
    of_all_ranks_ns = run.analysed_steps[f"{role}_wait_ns"].fillna(0).mean()  # matched or not
    words = ["", "", ""]
    if (unseen_ns := unseen.get(role)) is not None:
        wait_ns = min(of_all_ranks_ns + unseen_ns, total_ns)
        transfer_ns, words = total_ns - wait_ns, ["", "about ", "about "]
    elif role in unseen and not np.isnan(wait_ns):
        words = ["", "at least ", "at most "]
        wait_ns, transfer_ns = of_all_ranks_ns, total_ns - of_all_ranks_ns
    times = map(milliseconds, (total_ns, wait_ns, transfer_ns))
    return [qualified(word, time) for word, time in zip(words, times)]


def breakdown(run: RunData, split: pd.DataFrame | None = None) -> Sheet:
    """Tabulate the pie's slices per step, with each role's total, waiting and transfer time.

    `split` is what `relabel` gives.
    """
    known = relabelled(run, split)
    steps = known.steps
    slices = shares.pie(steps)
    mean = as_floats(steps).mean()
    parts = [part for part in slices if slices[part].any() or mean.get(f"{part}_total_ns")]
    rows = []
    for part in parts:
        details = _role_details(run, part, mean) if part in ROLES else ["", "", ""]
        if not known.keeps_kernels(part):
            details = [milliseconds(mean[f"{part}_total_ns"]), UNKNOWN, UNKNOWN]
        rows.append(_row_per_step(part, slices[part], steps, known.keeps_slice(part)) + details)
    remark = (
        f"{over_analysed_steps(run)}, and over ranks. The spread is the 5th to 95th percentile. "
        "A role's slice is its exposed time; its total includes what is hidden."
    )
    if mean["copy_ns"] + mean["peer_copy_ns"]:
        remark += (
            f" Of Empty, {ms(mean['copy_ns'])} is copies and memsets"
            f" and {ms(mean['peer_copy_ns'])} peer-to-peer copies."
        )
    if known.changed:
        remark += f" {WHY_UNKNOWN}"
    return Sheet(
        [*_head_per_step(run), *numeric("Total", "Waiting", "Transfer")], rows, remark, parts
    )


def states_per_step(run: RunData) -> Sheet:
    """Tabulate the mean of each state, over ranks and steps."""
    steps = run.analysed_steps
    states = _states_in(steps)
    rows = [_row_per_step(state, steps[f"{state}_ns"], steps) for state in states]
    return Sheet(_head_per_step(run), rows, f"{over_analysed_steps(run)}, and over ranks.", states)


def step_kinds(run: RunData) -> Sheet:
    """Tabulate the kinds of step, but only if steps differ in kind or are an inference server's."""
    kinds = run.record.step_kinds
    rows = [
        [
            each.kind.capitalize(),
            f"{each.steps:,}",
            milliseconds(each.median_ns),
            milliseconds(each.p99_ns),
            or_unknown(each.tokens, "{:,}".format),
        ]
        for each in kinds
    ]
    head = ["Kind", *numeric("Steps", "Median, ms", "p99, ms", "Tokens")]
    if [each.kind for each in kinds] in ([], ["train"], ["unknown"]):
        return Sheet(head, [])
    return Sheet(head, rows, "The other figures per step are for the first kind.")


def subranges(run: RunData, split: pd.DataFrame | None = None) -> Sheet:
    """Tabulate the pie's slices for each sub-range. `split` is what `relabel` gives."""
    if not run.record.subranges:
        return Sheet([], [])
    table = run.subranges if split is None else split[split["subrange"] > 0]
    slices = shares.pie(table).groupby(table["subrange"]).sum()
    slices = slices.loc[:, slices.any()]
    titles = range_titles(run)
    rows = [
        [titles[number], *(percent(ns, row.sum()) for ns in row)]
        for number, row in slices.iterrows()
    ]
    head = ["Sub-range", *numeric(*map(title, slices))]
    captured = partly_captured(run)
    if not captured:
        return Sheet(head, rows)
    for number, row in zip(slices.index, rows):
        row.append(f"only {captured[number]:.1%} is captured" if number in captured else "")
    remark = "Shares are of the captured part: from each rank's first kernel to its last."
    return Sheet([*head, ""], rows, remark)


def _ranks_of_note(run: RunData) -> list[int]:
    """List the ranks at fault, and then the outliers."""
    record = run.record
    ranks = [each.rank for each in record.stragglers or ()]
    ranks += [rank for finding in record.findings for rank in finding.ranks]
    return list(dict.fromkeys([*ranks, *(each.rank for each in record.outliers)]))


def ranks(run: RunData, most: int = 16) -> Sheet:
    """Tabulate each rank's states over its window. Of many ranks, those of note come first."""
    states = _states_in(run.ranks)
    table = run.ranks.set_index("rank", drop=False)
    remark = "Over each rank's whole window."
    if len(table) > most and (
        of_note := [rank for rank in _ranks_of_note(run) if rank in table.index]
    ):
        table = pd.concat([table.loc[of_note], table.drop(of_note)])
        remark += " The ranks that findings name, and outliers, come first."
    rows = []
    columns = ["rank", "window_ns", *(f"{state}_ns" for state in states)]
    for rank, window_ns, *times in table[columns].head(MOST_ROWS).to_numpy().tolist():
        cells = [
            Cell(f"{ns / NS_PER_S:.3f} s {percent(ns, window_ns):>6}", value=ns) for ns in times
        ]
        rows.append([str(rank), *cells])
    head = numeric("Rank", *map(title, states))
    return Sheet(head, rows, remark, paging=paging(most, "ranks", len(table)))


def outliers(run: RunData, most: int = 12) -> Sheet:
    """Tabulate the ranks that stand out, the farthest first, with the rule for that."""
    found = run.record.outliers
    rows = [
        [
            title(each.state),
            str(each.rank),
            percent(each.percent, 100),
            percent(each.median_percent, 100),
        ]
        for each in found
    ]
    remark = f"An outlier is {_OUTLIER_RULE}." if rows else f"No rank is {_OUTLIER_RULE}."
    head = ["Outlier in", *numeric("Rank", "Share", "Median")]
    colours = [each.state for each in found]
    return Sheet(head, rows, remark, colours, paging=Paging(most, run.SUMMARY_FILE))
