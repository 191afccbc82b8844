"""What to do about a finding, in one sentence that fits its evidence.

Findings about compute and memory come with their own.
"""

from dataclasses import replace

import numpy as np

from ..analyses.facts import RunFacts
from ..analyses.host.wording import main_idle_cause
from ..analyses.stragglers.reasons import MORE, SLOWER
from ..bundle.summary import Finding
from ..bundle.tables import RunTables
from ..common import scenarios
from ..common.arrays import as_floats
from ..common.text import ms, number_list, plural, rank_list
from ..common.vocabulary import ROLES
from ..replay.graph import Unpredictable
from ..replay.predictor import Predictor
from .causes import Causes

# With less of a role's transfer under compute, the job makes no attempt to overlap it.
_LEAST_OVERLAPPED = 0.25

# More micro-batches are only advised if each then takes less by this part.
_WORTH_MORE_BATCHES = 0.02

_BY_KIND = {
    "hang": "Take the stacks of those ranks (py-spy dump), or PyTorch's flight record.",
    "imbalance": "Pack sequences to equal lengths, or balance the experts' load.",
    "slow-link": "Test those links with nccl-tests, and check their cables, NICs and placement.",
    "host-bound": "Launch fewer kernels: use CUDA graphs, torch.compile or larger micro-batches.",
    "graph": "Record again with --cuda-graph-trace=node.",
    "overlap": "Leave NCCL fewer multiprocessors (NCCL_MAX_CTAS), and compare the two runs.",
    "unknown": "Give its role with --comm-role, or the job's layout with --layout.",
    "other": "Reduce losses, norms and counters in one call, and log less often.",
    "ep": "Keep each expert group within one node, or overlap its exchanges with the experts.",
    "cp": "Overlap the exchange of keys and values with attention, or lower the degree of CP.",
}
_FOR_A_STRAGGLER = {
    SLOWER: "Check the GPU of {} for throttling and other processes (nvidia-smi -q), or swap it.",
    MORE: "Find the work that only {} has, and drop it or share it out.",
    "late launches": "Take what delays the host of {} out of the step: prefetch data, log later.",
    "copies": "Copy ahead of time from pinned memory on {}, and check its PCIe link.",
}
_FOR_A_STALL = {
    "host": "Do checkpoints, data loading and logging in the background, and collect garbage on "
    "all ranks in the same step.",
    "gpu": "Look for evaluation, autotuning or a far longer batch in that step.",
    "start": "Leave that step out with --start.",
    "communication": "Look at the network, and at ranks that were not recorded.",
}
_FOR_EMPTY = {
    "host": "Let the host run ahead: prefetch data, and launch less with CUDA graphs.",
    "sync": "Remove blocking calls from the step, such as .item() and synchronize().",
    "copy": "Copy from pinned memory on a stream of its own, beside compute.",
    "event": "Issue what the streams wait for earlier.",
    "held": "Give each rank a GPU to itself.",
    "unknown": "Record CUDA's calls as well, which tell why.",
}
_FOR_MANY_KERNELS = "Fuse small kernels (torch.compile), or capture them in a CUDA graph."


class Remedies:
    """A source of remedies for the findings of one run."""

    def __init__(
        self, tables: RunTables, facts: RunFacts, causes: Causes, predictor: Predictor | None
    ) -> None:
        self._tables = tables
        self._facts = facts
        self._causes = causes
        self._predictor = predictor
        self._mean = as_floats(tables.analysed_steps).fillna(0).mean()

    def _for_a_straggler(self, finding: Finding) -> str:
        worst = next(each for each in self._causes.stragglers or () if each.rank in finding.ranks)
        return _FOR_A_STRAGGLER[worst.kind].format(rank_list(finding.ranks))

    def _for_a_slow_stage(self, finding: Finding) -> str:
        stage = self._facts.stages[finding.ranks[0]]
        if self._predictor is None or finding.scenario is None:
            return f"Move layers off stage {stage}; how many is unknown without a prediction."
        pipeline = self._predictor.recorded_pipeline
        recorded = pipeline.layers.number
        best = np.array(scenarios.scenario(finding.scenario).layers)
        if (best == recorded).all():
            batches = plural(pipeline.micro_batches, "micro-batch")
            return f"Leave the layers where they are: with {batches}, no move was found to gain."
        moved = plural(int((recorded - best).clip(0).sum()), "layer")
        givers = number_list(np.flatnonzero(best < recorded).tolist())
        before, after = (", ".join(map(str, each)) for each in (recorded, best))
        is_even_worse = pipeline.step_ns(layers=pipeline.even_layers()) > pipeline.step_ns()
        caution = "; an even split would be slower" if is_even_worse else ""
        return f"Move {moved} off stage {givers}, from {before} to {after}{caution}."

    def _for_a_bubble(self) -> str:
        general = "Run more micro-batches in a step, or interleave the stages."
        if self._predictor is None:
            return general
        try:
            pipeline = self._predictor.recorded_pipeline
        except Unpredictable:
            return general
        count = pipeline.micro_batches
        now_ns, then_ns = (pipeline.step_ns(each) / each for each in (count, 2 * count))
        if then_ns > (1 - _WORTH_MORE_BATCHES) * now_ns:
            return "Relieve the slowest stage, as more micro-batches alone would gain little."
        outcome = f"with {2 * count}, each takes {ms(then_ns)} rather than {ms(now_ns)}"
        return f"Run more micro-batches: {outcome}."

    def _for_dp(self) -> str:
        hidden_ns = self._mean["dp_total_ns"] - self._mean["dp_exposed_ns"]
        transfer_ns = self._mean["dp_transfer_ns"] or self._mean["dp_total_ns"]
        if hidden_ns >= _LEAST_OVERLAPPED * transfer_ns:
            return "Overlap cannot hide it all, so send less: reduce in BF16, or accumulate longer."
        groups = self._tables.communicators.query("role == 'dp'")
        gathers = groups["operations"].str.contains("all_gather").any()
        also = ", and prefetch the parameters" if gathers else ""
        return f"Overlap the gradients' reduction with the backward pass{also}."

    def _for_tp(self) -> str:
        groups = self._tables.communicators.query("role == 'tp'")["ranks"]
        hosts = self._facts.hostnames
        if any(len({hosts[rank] for rank in ranks}) > 1 for ranks in groups):
            return "Keep each TP group within one node, or lower the degree of TP."
        return "Overlap it with the matrix products beside it, or lower the degree of TP."

    def _for_a_role(self, role: str, own_wait_ns: float, inherited_ns: float) -> str:
        transfer_ns = self._mean[f"{role}_exposed_transfer_ns"]
        if inherited_ns > own_wait_ns + transfer_ns:
            return "Fix the cause first, as most of this is waiting for it."
        if role == "pp":
            overlapped = "Overlap the sends and receives with compute, as interleaving allows."
            return overlapped if transfer_ns > own_wait_ns else self._for_a_bubble()
        if own_wait_ns > transfer_ns and role != "unknown":
            return "Look at what comes before these calls, as ranks that are done early wait here."
        if role == "dp":
            return self._for_dp()
        return self._for_tp() if role == "tp" else _BY_KIND[role]

    def _remedy(self, finding: Finding) -> str:
        match finding.kind:
            case "straggler":
                return self._for_a_straggler(finding)
            case "slow-stage":
                return self._for_a_slow_stage(finding)
            case "stall":
                return _FOR_A_STALL[self._causes.stalls[0].cause]
            case "empty":
                return _FOR_EMPTY.get(main_idle_cause(self._tables), _FOR_MANY_KERNELS)
            case role if role in ROLES:
                inherited_ns = finding.inherited_ns or 0
                own_wait_ns = self._mean[f"{role}_exposed_wait_ns"] - inherited_ns
                return self._for_a_role(role, own_wait_ns, inherited_ns)
        return _BY_KIND[finding.kind]

    def added_to(self, finding: Finding, behind_hosts: bool) -> Finding:
        """Return the finding with a remedy, unless it has one already.

        If slow hosts hide its gain (`behind_hosts`), the remedy is always to fix those first.
        """
        if behind_hosts:
            return replace(finding, remedy="Fix the hosts first; until then this gains little.")
        return finding if finding.remedy else replace(finding, remedy=self._remedy(finding))
