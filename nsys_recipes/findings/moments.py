"""Give each finding a `Moment`: a rank and a stretch of time in which it can be seen."""

from dataclasses import replace

import pandas as pd

from ..bundle.step_means import clean_serving_steps
from ..bundle.summary import Finding, Moment
from ..bundle.tables import RunTables
from ..common.arrays import as_floats
from ..common.vocabulary import ROLES
from ..label.timeline.timeline import Timeline
from ..trace.model import NONE
from .causes import Causes
from .fixes.serving import larger_graphs

# The typical step is the example, unless it has less than this part of the rank's mean.
_TYPICAL_ENOUGH = 0.5

# The columns of `steps` whose sum is what a finding is about. For other kinds, that is compute.
_COMPUTE = ["compute_ns", "overlap_ns"]
_COLUMNS = {role: [f"{role}_exposed_ns"] for role in ROLES} | {
    "empty": ["empty_ns"],
    "host-bound": ["empty_ns"],
    "graph": ["graph_ns"],
    "overlap": ["overlap_ns"],
}

# These are about what a rank has more of than the others in the same step.
_AGAINST_PEERS = ("straggler", "imbalance")

# The kinds of a server's step that read prompts.
_WITH_PROMPTS = ("prefill", "mixed")


class _Moments:
    """A chooser of the `Moment` for each of one run's findings."""

    def __init__(self, tables: RunTables, causes: Causes, timeline: Timeline) -> None:
        self._tables = tables
        self._causes = causes
        self._timeline = timeline
        self._slow_hosts = {each.rank for each in causes.stragglers or () if each.cause == "host"}

    def _of_row(self, row: pd.Series, role: str | None = None) -> Moment:
        """Make a `Moment` of a row of the steps, or of the windows."""
        step = None if self._tables.steps.empty else int(row["step"])
        start_ns, end_ns = int(row["start_ns"]), int(row["end_ns"])
        return Moment(int(row["rank"]), step, start_ns, end_ns, role)

    def _of_hang(self, finding: Finding, since_ns: int) -> Moment:
        """Show a hang, beginning one usual step before it to show where the absent rank stopped."""
        low_ns, high_ns = self._timeline.extent
        kinds = self._timeline.step_kinds
        start_ns = max(since_ns - kinds[0].median_ns, low_ns) if kinds else low_ns
        end_ns = min(since_ns + finding.cost_ns, high_ns) if finding.cost_ns else high_ns
        rank = min(finding.ranks or self._causes.stuck)
        return Moment(rank, None, start_ns, max(end_ns, start_ns), None)

    def _of_stall(self) -> Moment:
        stall = self._causes.stalls[0]
        steps = self._tables.steps
        rank = min(stall.ranks or steps["rank"][steps["step"] == stall.step].tolist())
        return Moment(rank, stall.step, stall.start_ns, stall.end_ns, None)

    def _of_memory(self, finding: Finding) -> Moment:
        """Show the step for which the fullest rank reaches its peak, or else its window.

        The host allocates, and it can be steps ahead. So the kernel that it launches next counts.
        """
        peaks = self._tables.memory_peaks
        peak = peaks[peaks["rank"].isin(finding.ranks)].sort_values("headroom_bytes").iloc[0]
        steps = self._tables.steps[self._tables.steps["rank"] == peak["rank"]]
        if pd.notna(kernel_ns := peak["kernel_ns"]):
            around = steps[(steps["start_ns"] <= kernel_ns) & (kernel_ns < steps["end_ns"])]
            if len(around):
                return self._of_row(around.iloc[0])
        windows = self._tables.windows
        return replace(self._of_row(windows[windows["rank"] == peak["rank"]].iloc[0]), step=None)

    def _of_longest(self, served: pd.DataFrame) -> Moment:
        """Show the longest of some rows of `serving_steps`."""
        longest = served.nlargest(1, "duration_ns")[["rank", "step"]]
        return self._of_row(self._tables.steps.merge(longest).iloc[0])

    def _of_prefill(self) -> Moment:
        """Show the longest step that reads a prompt. Stalls count only if no other step does."""
        clean, every = clean_serving_steps(self._tables), self._tables.serving_steps
        among = clean if clean["kind"].isin(_WITH_PROMPTS).any() else every
        return self._of_longest(among[among["kind"].isin(_WITH_PROMPTS)])

    def _of_eager_decode(self) -> Moment:
        """Show the longest steady decode step that runs without a CUDA graph."""
        served = self._tables.serving_steps.merge(self._tables.steady_steps[["rank", "step"]])
        return self._of_longest(served[(served["kind"] == "decode") & ~served["replays_a_graph"]])

    def _role_with_most_transfer(self) -> str:
        steps = self._tables.analysed_steps
        return max(ROLES, key=lambda role: steps[f"{role}_exposed_transfer_ns"].sum())

    def _role(self, finding: Finding) -> str | None:
        if finding.kind == "slow-link":
            routes = self._causes.slow_routes
            return routes[0].role if finding.ranks else self._role_with_most_transfer()
        if finding.kind == "late-peer" and self._causes.late_peer:
            return self._causes.late_peer.role
        return finding.kind if finding.kind in ROLES else None

    def _amounts(self, finding: Finding) -> pd.Series:
        """Measure what the finding is about in each analysed step of the ranks in question."""
        steps = self._tables.analysed_steps
        columns = _COLUMNS.get(finding.kind, _COMPUTE)
        if finding.kind == "slow-link":
            columns = [f"{self._role(finding)}_transfer_ns"]
        elif finding.kind == "late-peer":
            columns = [f"{self._role(finding)}_exposed_ns"]
        elif finding.kind == "straggler" and self._slow_hosts.intersection(finding.ranks):
            columns = _COLUMNS["empty"]
        amounts = as_floats(steps[columns]).sum(axis=1)
        if finding.kind in _AGAINST_PEERS:
            stages = self._tables.ranks.set_index("rank")["stage"].fillna(NONE)
            peers = [steps["rank"].map(stages), steps["step"]]
            amounts = (amounts - amounts.groupby(peers).transform("median")).clip(lower=0)
        late = self._causes.late_peer if finding.kind == "late-peer" else None
        is_named = steps["rank"].isin([late.rank] if late else finding.ranks)
        return amounts[is_named] if is_named.any() else amounts

    def _of_steady_steps(self, finding: Finding) -> Moment:
        """Show the rank that has most of what the finding is about.

        The step is the typical one if that shows enough of it, and otherwise the rank's worst.
        """
        steps = self._tables.analysed_steps
        amounts = self._amounts(finding)
        ranks = steps["rank"][amounts.index]
        own = amounts[ranks == amounts.groupby(ranks).mean().idxmax()]
        typical = own[steps["step"][own.index] == self._timeline.typical_step]
        shows_it = (typical > _TYPICAL_ENOUGH * own.mean()).any()
        row = typical.index[0] if shows_it else own.idxmax()
        return self._of_row(steps.loc[row], self._role(finding))

    def of(self, finding: Finding) -> Moment | None:
        if finding.kind == "straggler" and self._timeline.windows.keys().isdisjoint(finding.ranks):
            return None  # it has no report in which to look
        if finding.kind == "hang" and self._causes.hang_ns is not None:
            return self._of_hang(finding, self._causes.hang_ns)
        if finding.kind == "stall":
            return self._of_stall()
        if finding.kind == "memory":
            return self._of_memory(finding)
        if finding.kind == "prefill":
            return self._of_prefill()
        if finding.fix == larger_graphs.FIX.name:
            return self._of_eager_decode()
        return self._of_steady_steps(finding)


def with_moments(
    findings: tuple[Finding, ...], tables: RunTables, causes: Causes, timeline: Timeline
) -> tuple[Finding, ...]:
    """Return the findings, each with its `moment` set."""
    moments = _Moments(tables, causes, timeline)
    return tuple(replace(finding, moment=moments.of(finding)) for finding in findings)
