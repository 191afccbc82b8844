"""Tables of where the time goes."""

import numpy as np
import pandas as pd

from ...common.arrays import as_floats
from ...common.text import ms, percent
from ...common.vocabulary import NS_PER_S, ROLES, STATES, title
from ...results import shares
from ...results.outcome import RunData
from ..titles import range_titles, unit_per_period
from ..views import Sheet
from .cells import milliseconds, numeric, or_unknown, where_the_rest_is

_SPREAD_QUANTILES = [0.05, 0.95]
_OUTLIER_RULE = (
    "over 3.5 robust deviations and 5 points from the median of its peers (three ranks at least)"
)


def _head_per_period(run: RunData) -> list[str]:
    return ["", *numeric(unit_per_period(run), "Share", "Spread")]


def _row_per_period(name: str, times: pd.Series, periods: pd.DataFrame) -> list[str]:
    spread = "-".join(map(milliseconds, np.quantile(times.to_numpy(), _SPREAD_QUANTILES)))
    share = percent(times.mean(), periods["window_ns"].mean())
    return [title(name), milliseconds(times.mean()), share, spread]


def _states_in(figures: pd.DataFrame) -> list[str]:
    """Graph is only listed where it occurs."""
    return [state for state in STATES if state != "graph" or figures["graph_ns"].any()]


def breakdown(run: RunData) -> Sheet:
    """The pie's slices per step, with what is behind each role's."""
    periods = run.periods
    slices = shares.pie(periods)
    mean = as_floats(periods).mean()
    parts = [part for part in slices if slices[part].any() or mean.get(f"{part}_total_ns")]
    rows = []
    for part in parts:
        details = ["", "", ""]
        if part in ROLES:
            details = [
                milliseconds(mean[f"{part}_{name}_ns"]) for name in ("total", "wait", "transfer")
            ]
        rows.append(_row_per_period(part, slices[part], periods) + details)
    remark = (
        "Means over ranks and steady steps; the spread is the 5th to 95th percentile. "
        "A role's slice is its exposed time; its total includes what is hidden."
    )
    if mean["copy_ns"] + mean["peer_copy_ns"]:
        remark += (
            f" Of Empty, {ms(mean['copy_ns'])} is copies and memsets"
            f" and {ms(mean['peer_copy_ns'])} peer-to-peer copies."
        )
    return Sheet(
        [*_head_per_period(run), *numeric("Total", "Waiting", "Transfer")], rows, remark, parts
    )


def states_per_step(run: RunData) -> Sheet:
    """The mean of each state, over ranks and steps."""
    periods = run.periods
    states = _states_in(periods)
    rows = [_row_per_period(state, periods[f"{state}_ns"], periods) for state in states]
    return Sheet(_head_per_period(run), rows, colours=states)


def step_kinds(run: RunData) -> Sheet:
    """Only where steps differ in kind, or are a server's."""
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


def subranges(run: RunData) -> Sheet:
    """The pie's slices for each sub-range."""
    slices = shares.pie(run.subranges).groupby(run.subranges["subrange"]).sum()
    slices = slices.loc[:, slices.any()]
    titles = range_titles(run)
    rows = [
        [titles[number], *(percent(ns, row.sum()) for ns in row)]
        for number, row in slices.iterrows()
    ]
    return Sheet(["Sub-range", *numeric(*map(title, slices))], rows)


def ranks(run: RunData, most: int = 16) -> Sheet:
    """Each rank's states over its window."""
    states = _states_in(run.ranks)
    rows = []
    for rank in run.ranks.head(most).to_dict("records"):
        times = [rank[f"{state}_ns"] for state in states]
        cells = [f"{ns / NS_PER_S:.3f} s {percent(ns, rank['window_ns']):>6}" for ns in times]
        rows.append([str(rank["rank"]), *cells])
    remark = where_the_rest_is(len(rows), len(run.ranks), "ranks")
    return Sheet(numeric("Rank", *map(title, states)), rows, remark)


def outliers(run: RunData, most: int = 12) -> Sheet:
    """The ranks that stand out, with the rule for that."""
    shown, left_out = run.record.outliers[:most], run.record.outliers[most:]
    rows = [
        [title(each.state), str(each.rank), f"{each.percent:.1f}%", f"{each.median_percent:.1f}%"]
        for each in shown
    ]
    remark = f"An outlier is {_OUTLIER_RULE}." if rows else f"No rank is {_OUTLIER_RULE}."
    if left_out:
        remark += f" {len(left_out)} more are in summary.json."
    head = ["Outlier in", *numeric("Rank", "Share", "Median")]
    return Sheet(head, rows, remark, [each.state for each in shown])
