"""Collect on one rank the signs of how its job is set up."""

import re
from collections.abc import Iterator

import numpy as np

from ...common.arrays import Array, Rows, batches, joined_rows, starts_run, summed_by, which_names
from ...common.vocabulary import COMPUTE, LABELS, PHASES
from ...label.kernels.classes import IS_ARITHMETIC
from ...label.kernels.framework_names import FRAMEWORKS, framework_among
from ...label.kernels.phases import Phase
from ...label.rank import LabelledRank
from ...label.work_kinds import work_kinds
from ...trace.intervals import containing
from ...trace.model import NEVER, CopyKind, Op, Trace, is_among, launch_times
from ..registry import rank_analysis
from ..settings import Settings

# NCCL's kernels are named after the type that they sum.
_REDUCED_TYPE = re.compile(r"_(?:Sum|PreMulSum|SumPostDiv)_(bf16|__nv_bfloat16|f16|half|f32|float)")
_TYPE_NAMES = {
    "__nv_bfloat16": "bf16",
    "f16": "fp16",
    "half": "fp16",
    "f32": "fp32",
    "float": "fp32",
}

# Attention, norms and softmax have kernels that only a forward pass needs.
_ONLY_FORWARD = re.compile(
    r"^(?!.*(backward|bwd|bprop|grad)).*"
    r"(fwd|fprop.*sdpa|sdpa.*fprop|cutlassF|softmax\w*forward|rsqrt|vectorized_layer_norm)",
    re.IGNORECASE,
)

# Smaller calls carry a loss or a norm, and no gradients or parameters.
_LEAST_BYTES = 4096

# Two passes reduce the same gradients if their bytes are within this factor.
_ABOUT_EQUAL = 1.05

_DP = LABELS.index("dp")
_REDUCING = (Op.ALL_REDUCE, Op.REDUCE_SCATTER, Op.REDUCE)

# An operator's name can hold a counter, so a trace can have millions. The first show enough.
_MOST_RANGE_NAMES = 20_000


def _framework(trace: Trace) -> str:
    """Name the framework that a rank's command or its names show, or return ""."""
    descriptions = [group.description for group in trace.origin.groups]
    names = trace.range_names[:_MOST_RANGE_NAMES] + trace.frame_names + descriptions
    shown = {trace.origin.framework, framework_among([*names, *trace.thread_names.values()])}
    return next((each for each in FRAMEWORKS if each in shown), "")


def _kinds(rank: LabelledRank) -> Rows:
    """Sum the compute kernels of the analysed steps by phase and kind, whatever their names."""
    kernels = rank.trace.kernels
    parts = []
    for part in batches(len(kernels)) or [slice(0, 0)]:
        counts = containing(rank.window.analysed, kernels.start[part]) >= 0
        rows = part.start + np.flatnonzero(counts & (rank.label[part] == COMPUTE))
        kind, kinds = work_kinds(rank, rows)
        keys = {"kind": kind, "phase": rank.purposes.phase[rows]}
        duration = kernels.end[rows] - kernels.start[rows]
        totals = summed_by(keys, {"step_ns": duration, "count": np.ones(len(rows))})
        kind = totals.pop("kind")
        totals["phase"] = np.array(PHASES, object)[totals["phase"]]
        parts.append(totals | {key: column[kind] for key, column in kinds.items() if key != "name"})
    table = joined_rows(parts)
    values = {name: table.pop(name) for name in ("step_ns", "count")}
    return summed_by(table, values)


def _copies(rank: LabelledRank) -> dict[str, float]:
    """Sum the copies between the host and the GPU in the analysed steps."""
    copies = rank.trace.copies
    copies = copies.take(containing(rank.window.analysed, copies.start) >= 0)
    pageable = copies.take(copies.is_staged)
    return {
        "pageable_ns": pageable.duration.sum(),
        "pageable_bytes": pageable.size.sum(),
        "to_host_bytes": copies.size[copies.kind == CopyKind.TO_HOST].sum(),
        "to_gpu_bytes": copies.size[copies.kind == CopyKind.TO_GPU].sum(),
    }


class _OneStep:
    """The kernels of a rank's last analysed step, in the order of their launches."""

    def __init__(self, rank: LabelledRank) -> None:
        kernels = rank.trace.kernels
        start, end = (np.append(NEVER, side)[-1] for side in rank.window.analysed)
        rows = np.arange(*np.searchsorted(kernels.start, [start, end]))
        rows = rows[np.argsort(launch_times(kernels.launch[rows]), kind="stable")]
        self._names = rank.trace.kernel_names
        self._kernels = kernels.take(rows)
        self._phase = rank.purposes.phase[rows]
        self._is_arithmetic = IS_ARITHMETIC[rank.purposes.kernel_class[rows]]

        self._dp = np.flatnonzero((rank.label[rows] == _DP) & rank.communicates[rows])
        call = np.searchsorted(np.flatnonzero(rank.communicates), rows[self._dp])
        calls = rank.calls.take(call)
        is_large = (calls.size < 0) | (calls.size >= _LEAST_BYTES)
        self._dp, self._calls = self._dp[is_large], calls.take(is_large)
        self._wait_ns = (calls.wait_ns.clip(0) + rank.unseen_wait_ns[call].clip(0))[is_large]

    def _by_phase(self, operations: tuple[Op, ...]) -> Array:
        """Sum the transfer of some of DP's calls for each phase. Unknown waiting counts too."""
        calls = self._calls
        transfer_ns = (calls.duration - self._wait_ns) * is_among(calls.op, operations)
        return np.bincount(self._phase[self._dp], transfer_ns, len(Phase))

    def data_parallel(self) -> dict[str, float]:
        """Measure DP's transfer during the passes and between them."""
        reducing_ns, gathering_ns = self._by_phase(_REDUCING), self._by_phase((Op.ALL_GATHER,))
        return {
            "reduce_during_ns": reducing_ns[Phase.BACKWARD],
            "reduce_between_ns": reducing_ns[Phase.OPTIMIZER],
            "gather_during_ns": gathering_ns[Phase.FORWARD] + gathering_ns[Phase.BACKWARD],
            "gather_between_ns": gathering_ns[Phase.OPTIMIZER],
        }

    def gradient_type(self) -> str:
        """Name the type of the longest reduction, or return ""."""
        reductions = self._kernels.take(self._dp[is_among(self._calls.op, _REDUCING)])
        if not len(reductions):
            return ""
        costliest = np.bincount(reductions.name, reductions.duration).argmax()
        found = _REDUCED_TYPE.search(self._names[costliest])
        return _TYPE_NAMES.get(found[1], found[1]) if found else ""

    def passes(self) -> dict[str, float]:
        """Count the backward passes, and the rounds of reductions: one for each, or just one."""
        in_a_pass = np.isin(self._phase, (Phase.FORWARD, Phase.BACKWARD))
        rows = np.flatnonzero(self._is_arithmetic & in_a_pass)
        openers = rows[starts_run(self._phase[rows])]
        # Steps repeat, so a run that both opens and closes this one is a single pass.
        if len(openers) > 1 and self._phase[openers[0]] == self._phase[openers[-1]]:
            openers = openers[1:]
        backward = openers[self._phase[openers] == Phase.BACKWARD]
        reduces = is_among(self._calls.op, _REDUCING)
        own_pass = np.searchsorted(backward, self._dp[reduces])
        amounts = np.bincount(own_pass, self._calls.size[reduces].clip(1), len(backward) + 1)[1:]
        # A few small calls, such as for a norm, may follow the last pass.
        are_alike = len(amounts) > 1 and 0 < amounts.max() <= _ABOUT_EQUAL * amounts.min()
        return {
            "backward_passes": len(amounts),
            "reduction_rounds": len(amounts) if are_alike else 1,
        }

    def recomputation(self) -> dict[str, float]:
        """Count the kernels that only a forward pass needs, in each of the two passes.

        The phases can only show them in the backward pass where threads tell the two apart.
        """
        counts = which_names(self._names, _ONLY_FORWARD.search)[self._kernels.name]
        counts &= len(np.unique(self._kernels.thread[self._kernels.issued > NEVER])) > 1
        by_phase = np.bincount(self._phase, counts, len(Phase)) * (Phase.BACKWARD in self._phase)
        return {"forward_only": by_phase[Phase.FORWARD], "recomputed": by_phase[Phase.BACKWARD]}


@rank_analysis
def signs(rank: LabelledRank, settings: Settings) -> Iterator[tuple[str, Rows]]:
    """Give a row of the signs of a rank's set-up, and its compute by kind of kernel."""
    yield "work_kinds", _kinds(rank)
    step = _OneStep(rank)
    numbers = step.data_parallel() | step.passes() | step.recomputation() | _copies(rank)
    texts = {"framework": _framework(rank.trace), "gradient_type": step.gradient_type()}
    row = {name: np.array([value], float) for name, value in numbers.items()}
    yield "signs", row | {name: np.array([value], object) for name, value in texts.items()}
