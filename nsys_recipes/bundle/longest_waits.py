"""The collectives, sends and receives in which a member waited longest."""

from typing import NamedTuple

import pandas as pd

from .folder import Tables

# How many calls the page lists.
MOST_WAITS = 1_000


class LongestWaits(NamedTuple):
    """The rows of the table `collectives` with the longest waits."""

    calls: pd.DataFrame  # the longest wait first, with their index in the table
    waiting: int  # how many calls there are in which a member waits


def find_longest_waits(tables: Tables) -> LongestWaits:
    """Find the calls with the longest waits, reading in batches as the table can be very large."""
    best: list[pd.DataFrame] = []
    count = 0
    for calls in tables.batches("collectives"):
        wait_ns = calls["longest_wait_ns"]
        wait_ns = wait_ns[wait_ns > 0]
        count += len(wait_ns)
        longest_rows = wait_ns.nlargest(MOST_WAITS).index.sort_values()
        candidates = pd.concat([*best, calls.loc[longest_rows]])
        longest_first = candidates.sort_values("longest_wait_ns", ascending=False, kind="stable")
        best = [longest_first.head(MOST_WAITS)]
    return LongestWaits(best[0], count)
