"""Every key of summary.json and performance.json, as typed records. Null means unknown."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ..common.errors import Notice
from ..common.vocabulary import Parameter
from .schema import SECOND_RELEASE, THIRD_RELEASE, key

_FORMAT = "The bundle's format"
_LAYOUT = "The group size of each role that is established"
_METRICS = "Each metric's value, by name"
_METRIC_UNITS = "Each metric's unit"
_METRIC_REASONS = "Why a metric is null"
_WARNINGS = "Each has a `code` and a `message`"


def _third(meaning: str, unit: str = "") -> Any:
    """Declare a key of the third release, which is null in older bundles."""
    return key(meaning, unit, THIRD_RELEASE, default=None)


@dataclass(frozen=True)
class RoleTimes:
    """The times of one role on one rank. The keys mean what the columns `ROLE_...` do."""

    kernels: int = key("How many run")
    total_ns: int = key("While one runs", "ns")
    exposed_ns: int = key("The role's part of Communicate", "ns")
    wait_ns: int | None = key("Of the total, waiting", "ns")
    transfer_ns: int | None = key("Of the total, transfer", "ns")


@dataclass(frozen=True)
class Memory:
    """A rank's memory peaks. Each profiler sees only some of them."""

    peak_allocated_bytes: int | None = key("In use", "B")
    peak_reserved_bytes: int | None = key("In the allocator's pool", "B")
    peak_device_bytes: int | None = key("All that the process holds", "B")
    capacity_bytes: int | None = key("Of its GPU", "B")


@dataclass(frozen=True)
class RankEntry:
    """A row of the table `ranks`, in short."""

    rank: int = key("Its number")
    rank_source: str = key("The evidence for that")
    file: str = key("Its report's stem")
    stage: int | None = key("Its pipeline stage")
    steps: int | None = key("How many whole steps it has")
    clock_offset_ns: int | None = key("What was added to its host's clock", "ns")
    window_ns: int = key("The sum of the five states", "ns")
    compute_ns: int = key("In the state Compute", "ns")
    communicate_ns: int = key("In the state Communicate", "ns")
    overlap_ns: int = key("In the state Overlap", "ns")
    empty_ns: int = key("In the state Empty", "ns")
    graph_ns: int = key("In the state Graph", "ns")
    copy_ns: int = key("Of Empty, under copies and memsets", "ns")
    peer_copy_ns: int = key("Of Empty, under copies between GPUs", "ns")
    roles: Mapping[str, RoleTimes] = key("By role, for those that have kernels")
    memory: Memory | None = key(
        "If it was recorded; not for a sub-range",
        since=SECOND_RELEASE,
        default=None,
        absent_if_none=True,
    )


@dataclass(frozen=True)
class Subrange:
    """One range of --subtimerange."""

    start_ns: int = key("As given", "ns")
    end_ns: int = key("As given", "ns")
    ranks: tuple[RankEntry, ...] = key("Each rank within it")


@dataclass(frozen=True)
class Moment:
    """The rank and time at which a finding can be seen on the timeline."""

    rank: int = key("The rank to look at", since=SECOND_RELEASE)
    step: int | None = key("The step, if it is one", since=SECOND_RELEASE)
    start_ns: int = key("Where it begins", "ns", SECOND_RELEASE)
    end_ns: int = key("Where it ends", "ns", SECOND_RELEASE)
    role: str | None = key("Whose communication to look at, if any", since=SECOND_RELEASE)


@dataclass(frozen=True)
class Finding:
    """Something worth fixing. Times are per steady step, or without steps for the window."""

    kind: str = key(
        "A role, `empty`, `graph`, `overlap`, `straggler`, `imbalance`, `slow-link`, `slow-stage`, "
        "`late-peer`, `stall`, `hang`, `host-bound`, `compute`, `prefill`, `memory` or `plan`"
    )
    cost_ns: int | None = key(
        "What it takes of a step, or the length of a stall or hang. Null for memory, and for a "
        "hang of unknown length",
        "ns",
    )
    ceiling_ns: int | None = key("The most that fixing it could gain", "ns")
    text: str = key("In a sentence")
    ranks: tuple[int, ...] = key(
        "Those at fault, if any. For `late-peer`, those of which one must be late",
        since=SECOND_RELEASE,
        default=(),
    )
    gain_ns: int | None = key(
        "How much shorter the step becomes with `fix`", "ns", SECOND_RELEASE, default=None
    )
    scenario: str | None = key(
        "The change for which that is predicted: as --what-if takes it, or else in words",
        since=SECOND_RELEASE,
        default=None,
    )
    inherited_ns: int | None = key(
        "For a role: the waiting in its cost that faults explain", "ns", SECOND_RELEASE, None
    )
    remedy: str | None = key("What to do, if there is a `fix`", since=SECOND_RELEASE, default=None)
    moment: Moment | None = key("An example of it", since=SECOND_RELEASE, default=None)
    fix: str | None = _third("Its name in the catalogue; null if the evidence supports none")
    setting: str | None = _third("What to type, in the job's framework if that is known")
    place: str | None = _third("Where in the program: a Python function, else a range or a call")
    evidence: Mapping[str, float] | None = _third("The numbers that it rests on, by name")
    gain_low_ns: int | None = _third("The least that a rerun should gain, four times in five", "ns")
    gain_high_ns: int | None = _third("And the most", "ns")
    after: str | None = _third("An earlier finding's `fix`, which the gain supposes is made")
    step_before_ns: int | None = _third("The step that the gain is taken from", "ns")
    caveat: str | None = _third("What else to know of the gain, in a few words")
    basis: str | None = _third(
        "Whether its cost is `measured` or `estimated`; a ceiling is a bound"
    )
    query: str | None = _third("SQL for `nsys-recipes query` that shows its evidence")


@dataclass(frozen=True)
class JobSetup:
    """How the job is set up, as far as its trace shows."""

    framework: str | None = _third(
        "`megatron`, `torchtitan`, `deepspeed`, `vllm`, `sglang`, `jax` or `pytorch`"
    )
    schedule: str | None = _third(
        "Of its pipeline: `1f1b`, `gpipe`, `interleaved`, `interleaved-zero-bubble`, `zbv` or "
        "`dualpipev`"
    )
    chunks: int | None = _third("Of layers on each rank of its pipeline")
    micro_batches: int | None = _third("In a step")
    matmul_dtype: str | None = _third("That of most time in matrix products, such as `bf16`")
    gradient_dtype: str | None = _third("In which DP reduces")
    gradient_overlap: bool | None = _third("Whether it does so during the backward pass")
    recompute: bool | None = _third("Whether the backward pass repeats forward kernels")
    fused_attention: bool | None = _third("Whether most of attention runs in fused kernels")
    compiled: bool | None = _third("Whether torch.compile wrote most of the small kernels")
    cuda_graphs: bool | None = _third("Whether CUDA graphs replay some of its work")
    nodes: int | None = _third("How many the recorded ranks run on")
    ranks_per_gpu: int | None = _third("The most recorded ranks that share a GPU")


@dataclass(frozen=True)
class NextCapture:
    """The fewest ranks to record next."""

    ranks: tuple[int, ...] | None = _third("Their numbers; null if it takes all")
    reason: str | None = _third("What they would settle")
    setting: str | None = _third("How to record them, with the job's launcher and profiler")


@dataclass(frozen=True)
class StepsOfKind:
    """The statistics of all steps of one kind."""

    kind: str = key("`train`, `prefill`, `decode`, `mixed` or `unknown`")
    steps: int = key("How many there are")
    median_ns: int = key("Over all ranks, without stalls", "ns")
    p99_ns: int = key("Over all ranks, with stalls", "ns")
    tokens: int | None = key("In all of them together, if their names say", "tokens")


@dataclass(frozen=True)
class ServingKind:
    """The means of one kind of a server's steps, for one GPU and without stalls and warm-up."""

    kind: str = key("As in `step_kinds`", since=THIRD_RELEASE)
    steps: int = key("How many the means are over", since=THIRD_RELEASE)
    step_ns: int = key("Their length", "ns", THIRD_RELEASE)
    gap_ns: int | None = key(
        "The median time between two passes in which nothing runs", "ns", THIRD_RELEASE
    )
    kernel_ns: Mapping[str, int] = key(
        "Its costliest compute kernels, by name", "ns", THIRD_RELEASE
    )
    requests: int | None = _third("In a batch, by the steps' names")
    tokens: int | None = _third("In a step, likewise", "tokens")
    context_tokens: int | None = _third("In its requests' contexts, likewise", "tokens")
    padded_tokens: int | None = _third("In a step, by its kernels' grids", "tokens")
    weight_bytes: int | None = _third("That a step reads", "B")
    cache_bytes: int | None = _third("Of keys and values that it reads", "B")
    floor_ns: int | None = _third("The time to read those that are known, at the peak", "ns")


@dataclass(frozen=True)
class TokenTimes:
    """The time from one token of a request to its next, over all decoded tokens."""

    p50_ns: int = key("The median", "ns", THIRD_RELEASE)
    p99_ns: int = key("The 99th percentile", "ns", THIRD_RELEASE)
    undisturbed_p50_ns: int = key("The median without prefills", "ns", THIRD_RELEASE)
    undisturbed_p99_ns: int = key("The 99th percentile without them", "ns", THIRD_RELEASE)
    delayed_share: float = key("The part of the tokens that a prefill delays", since=THIRD_RELEASE)
    delay_p50_ns: int | None = _third("The median delay of those", "ns")
    delay_p99_ns: int | None = _third("Its 99th percentile", "ns")


@dataclass(frozen=True)
class Serving:
    """The steps of an inference job."""

    kinds: tuple[ServingKind, ...] = key("In the order of `step_kinds`", since=THIRD_RELEASE)
    floor_reason: str | None = _third("Why the first has no floor, if so")
    token_times: TokenTimes | None = _third("If the steps' names say how many requests decode")


@dataclass(frozen=True)
class Stall:
    """A step far longer than the others of its kind."""

    step: int = key("Its number")
    ranks: tuple[int, ...] = key("Those at fault; empty if that is all or none")
    cause: str = key("`host`, `gpu`, `start` (of those ranks' captures) or `communication`")
    length_ns: int = key("Beyond the usual step", "ns")
    start_ns: int = key("Of the step", "ns")
    end_ns: int = key("Of the step", "ns")
    recurs: bool = key("Whether the same ranks stall a fifth of the steps, and two at least")


@dataclass(frozen=True)
class KernelAtFault:
    """A kernel on which a straggler spends more time than its peers, per step."""

    name: str = key("As in the table `kernels`")
    extra_ns: int = key("Beyond the peers' median", "ns")
    count: float = key("Its launches on this rank")
    peer_count: float = key("The peers' median")


@dataclass(frozen=True)
class Straggler:
    """A rank that holds up the others."""

    rank: int = key("Its number")
    cause: str = key("`gpu` or `host`")
    cost_ns: int = key("Its own time per step beyond its peers'", "ns")
    threshold_ns: int = key("What noise could explain", "ns")
    ceiling_ns: int = key("The most that fixing it could gain", "ns")
    peers: int = key("How many other ranks do the same work")
    slow_steps: int = key("In how many steps it is slow")
    steps: int = key("How many were compared")
    persistent: bool = key("Whether that is three quarters or more")
    kind: str = key(
        "`slower kernels`, `more kernels`, `late launches` or `copies`. Or `not recorded`, for a "
        "rank of which only its usual step is known; all its steps then count as slow"
    )
    kernels: tuple[KernelAtFault, ...] | None = key(
        "Only for `gpu`; the worst first",
        default=None,
        absent_if_none=True,
    )
    reason: str | None = key("In words, by class of kernel", since=SECOND_RELEASE, default=None)
    slowdown: float | None = key(
        "Only if it was held against other stages: how many times as long its compute takes",
        since=THIRD_RELEASE,
        default=None,
        absent_if_none=True,
    )


@dataclass(frozen=True)
class Outlier:
    """A rank whose share of a state is far from its peers'."""

    rank: int = key("Its number")
    state: str = key("The state")
    percent: float = key("Its share", "%")
    median_percent: float = key("The peers' median", "%")


@dataclass(frozen=True)
class Bubble:
    """The exposed waiting of one pipeline stage's sends and receives."""

    stage: int = key("Counted from 0")
    bubble_ns: int = key("The mean per step", "ns")
    percent: float = key("Of the step", "%")
    own_ns: int | None = key(
        "What is left of it without stragglers, slow links and slow stages",
        "ns",
        SECOND_RELEASE,
        default=None,
    )
    inherited_ns: int | None = key("What those explain", "ns", SECOND_RELEASE, default=None)


@dataclass(frozen=True)
class Schedule:
    """A pipeline's schedule, as recovered from the trace."""

    name: str = key("Its title, such as `1F1B` or `ZBV`", since=SECOND_RELEASE)
    micro_batches: int = key("In a step", since=SECOND_RELEASE)
    layers: tuple[int, ...] | None = key("On each stage, in all its chunks", since=SECOND_RELEASE)


@dataclass(frozen=True)
class Replay:
    """The replay with nothing changed. Here a step ends when its last rank ends it."""

    step_ns: int | None = key("The mean of the replayed steps", "ns", SECOND_RELEASE, None)
    measured_step_ns: int | None = key("The same steps as recorded", "ns", SECOND_RELEASE, None)
    unexplained_ns: int | None = key(
        "How much of it is slack that no edge explains, unmatched kernels and whole graphs",
        "ns",
        SECOND_RELEASE,
        None,
    )
    reason: str | None = key("Why nothing is predicted, if so", since=SECOND_RELEASE, default=None)
    steps: tuple[int, ...] = key("Those that the means are over", since=SECOND_RELEASE, default=())
    path_step: int | None = key(
        "The step in the table `critical_path`", since=SECOND_RELEASE, default=None
    )
    stream_edges: str | None = key(
        "Whether the edges between streams are `recorded` or `inferred`",
        since=SECOND_RELEASE,
        default=None,
    )
    schedule: Schedule | None = key("If it is recognised", since=SECOND_RELEASE, default=None)
    stand_ins: str | None = _third("What predictions suppose of the ranks that were not recorded")


@dataclass(frozen=True)
class WhatIf:
    """One scenario or plan. Micro-batches and layers are given if it changes which passes run."""

    scenario: str = key("As typed", since=SECOND_RELEASE)
    step_ns: int | None = key("The predicted step", "ns", SECOND_RELEASE)
    gain_ns: int | None = key(
        "The summary's `unprofiled_step_ns`, or else its `step_ns`, less that", "ns", SECOND_RELEASE
    )
    reason: str | None = key("Why there is no prediction, if so", since=SECOND_RELEASE)
    micro_batches: int | None = key("In that step", since=SECOND_RELEASE, default=None)
    micro_batch_ns: int | None = key("The step over those", "ns", SECOND_RELEASE, None)
    micro_batch_gain_ns: int | None = key("How much less that is", "ns", SECOND_RELEASE, None)
    layers: tuple[int, ...] | None = key(
        "On each stage, if they move", since=SECOND_RELEASE, default=None
    )
    step_low_ns: int | None = _third("The least that a rerun should take, four times in five", "ns")
    step_high_ns: int | None = _third("And the most", "ns")
    meaning: str | None = _third("What the scenario was taken to mean, in words")
    caveat: str | None = _third("What the prediction supposes, where the capture shows nothing")
    setting: str | None = _third("What to type for another set-up, in the job's framework")
    peak_device_bytes: int | None = _third("The memory of the fullest rank", "B")
    memory_bytes: Mapping[str, int] | None = _third(
        "That peak by `weights`, `gradients`, `optimizer`, `activations` and `other`", "B"
    )
    fits: bool | None = _third("Whether that fits its GPU; null if unknown or too close to tell")


@dataclass(frozen=True)
class OverlapEffect:
    """What running beside communication does to compute kernels."""

    slowdown: float = key("Their time beside communication over their time alone")
    kernels: int = key("How many could be compared")
    coverage: float = key("Their part of all Overlap")
    cost_ns: int = key("The slowdown per step", "ns")
    hidden_ns: int = key("The communication hidden per step", "ns")


@dataclass(frozen=True)
class Arithmetic:
    """The FLOPs counted from operators' shapes, and the GPU's peak rates, as means over ranks."""

    flops: float | None = key("Of one rank, per steady step", "FLOP")
    counted_share: float | None = key(
        "The part of the time of matrix products, attention, convolutions and whole graphs that "
        "those cover"
    )
    peak_tflops: float | None = key("Of one rank, for their mix of formats", "TFLOP/s")
    gemm_format: str | None = key("That of most time in matrix products, by the kernels' names")
    gemm_peak_tflops: float | None = key("Of one rank, for that format", "TFLOP/s")


@dataclass(frozen=True)
class Inputs:
    """What the user said of the job, for the metrics and predictions that need it."""

    tokens_per_step: float | None = key("Of the whole job", "tokens")
    flops_per_step: float | None = key("Of the whole job", "FLOP")
    peak_tflops: float | None = key("Of one GPU", "TFLOP/s")
    model_layers: int | None = _third("From --model-layers")
    model_parameters: float | None = _third("From --model-parameters")


@dataclass(frozen=True)
class Change:
    """A part of the step that takes some ranks another time than in the baseline."""

    part: str = key("As in the table `parts`; never waiting", since=THIRD_RELEASE)
    change_ms: float = key("Per step, as a mean over those ranks", "ms", THIRD_RELEASE)
    text: str = key("In a sentence", since=THIRD_RELEASE)
    ranks: tuple[int, ...] = key("Empty if it is all", since=THIRD_RELEASE, default=())
    stage: int | None = _third("Theirs, if they share one")
    layer: str | None = _third("The one that has most of the change, if any does")
    range: str | None = _third("Likewise")
    kernel: str | None = _third("Likewise")
    operator: str | None = _third("That launches this kernel")
    shapes: str | None = _third("Likewise, as in the table `operators`")


@dataclass(frozen=True)
class RunNoise:
    """What several runs of the baseline's code say of one more such run."""

    baselines: int = key("How many there are", since=THIRD_RELEASE)
    low_ms: float = key(
        "One in twenty should have a shorter step. Both ends are scaled to compare with `step_ms`, "
        "which leaves out other kinds of step and recurring stalls",
        "ms",
        THIRD_RELEASE,
    )
    high_ms: float = key("And one in twenty a longer one", "ms", THIRD_RELEASE)

    def regression(self, step_ms: float) -> float:
        """Return by how much a step exceeds the range, in percent of the baselines' mean step."""
        mean_ms = (self.low_ms + self.high_ms) / 2
        return 100 * max(step_ms - self.high_ms, 0) / mean_ms


@dataclass(frozen=True)
class Forecast:
    """The baseline's prediction for a change that was then made."""

    subject: str = key("A finding's `fix`, or a scenario", since=THIRD_RELEASE)
    step_ms: float = key("The predicted step", "ms", THIRD_RELEASE)
    low_ms: float | None = _third("The lower end of its range", "ms")
    high_ms: float | None = _third("The upper end", "ms")


@dataclass(frozen=True)
class Difference:
    """How a run differs from its baseline. Of several, that is the one with the middle step."""

    baseline: str = key("Its name", since=THIRD_RELEASE)
    baseline_ms: float = key("Its mean step, or without steps its window", "ms", THIRD_RELEASE)
    step_ms: float = key("This run's", "ms", THIRD_RELEASE)
    basis: str = key("`step` or `window`", since=THIRD_RELEASE)
    mismatch: str | None = _third("Why the two cannot be compared, if so")
    step_noise_ms: float | None = _third("The 95% margin that the spread of steps leaves", "ms")
    run_noise: RunNoise | None = _third("Null without several baselines that are alike")
    changes: tuple[Change, ...] = key(
        "Those in the step's own direction first, by size", since=THIRD_RELEASE, default=()
    )
    wait_change_ms: Mapping[str, float] | None = _third("In exposed waiting, by role", "ms")
    setup: tuple[str, ...] = key("What differs, in words", since=THIRD_RELEASE, default=())
    new_findings: tuple[Finding, ...] = key(
        "Those that no baseline has", since=THIRD_RELEASE, default=()
    )
    uncompared_findings: tuple[Finding, ...] = key(
        "Those that may be new, as a baseline's capture could not show them",
        since=THIRD_RELEASE,
        default=(),
    )
    gone_findings: tuple[Finding, ...] = key(
        "Those of every baseline that this run lacks", since=THIRD_RELEASE, default=()
    )
    forecast: Forecast | None = _third("If the baseline predicted this change")

    def noise(self) -> tuple[float | None, bool | None]:
        """Return the change's margin and whether it exceeds that: between runs, or else steps."""
        if noise := self.run_noise:
            is_within = noise.low_ms <= self.step_ms <= noise.high_ms
            return (noise.high_ms - noise.low_ms) / 2, not is_within
        if self.step_noise_ms is None:
            return None, None
        return self.step_noise_ms, abs(self.step_ms - self.baseline_ms) > self.step_noise_ms


@dataclass(frozen=True)
class Summary:
    """The contents of summary.json, which describes one run."""

    format: int = key(_FORMAT)
    version: str = key("The release that wrote it")
    layout: Mapping[str, int] = key(_LAYOUT)
    world_size: int | None = key("The job's ranks, recorded or not")
    step_source: str | None = key("What delimits steps")
    timeline_step: int | None = key("The step in the table `timeline`")
    clock_residual_ns: int | None = key("How well the hosts' clocks agree once aligned", "ns")
    stragglers: tuple[Straggler, ...] | None = key(
        "Costliest first; null if none could be compared"
    )
    findings: tuple[Finding, ...] = key("A hang, faults, other fixes, costs without a fix, memory")
    outliers: tuple[Outlier, ...] = key("Farthest first")
    bubble: tuple[Bubble, ...] = key("For each pipeline stage")
    overlap: OverlapEffect | None = key("Whether overlap pays")
    matched_share: float | None = key("The part of communication kernels whose waiting is known")
    warnings: tuple[Notice, ...] = key(_WARNINGS)
    inputs: Inputs = key("The amounts that were given")
    ranks: tuple[RankEntry, ...] = key("Each rank over its window")
    subranges: tuple[Subrange, ...] = key("In the order given")
    metrics: Mapping[str, float | None] = key(_METRICS)
    metric_units: Mapping[str, str] = key(_METRIC_UNITS)
    metric_reasons: Mapping[str, str] = key(_METRIC_REASONS)
    step_unit: str | None = key(
        "`update` or `forward pass`, if each step is known to be one",
        since=SECOND_RELEASE,
        default=None,
    )
    step_kinds: tuple[StepsOfKind, ...] = key(
        "The commonest first, which the steady steps are of", since=SECOND_RELEASE, default=()
    )
    stalls: tuple[Stall, ...] = key("Longest first", since=SECOND_RELEASE, default=())
    arithmetic: Arithmetic | None = key("For tflops and mfu", since=SECOND_RELEASE, default=None)
    not_recorded: Mapping[str, str] | None = key(
        "For each of `ranges`, `operators`, `shapes` and `memory` that the capture lacks, the "
        "option that records it",
        since=SECOND_RELEASE,
        default=None,
    )
    replay: Replay | None = key("What predictions rest on", since=SECOND_RELEASE, default=None)
    what_if: tuple[WhatIf, ...] = key("In the order given", since=SECOND_RELEASE, default=())
    step_ns: int | None = _third("The headline's step: the mean of the steady ones", "ns")
    unprofiled_step_ns: int | None = _third("From --unprofiled-step; gains are then of this", "ns")
    job: JobSetup | None = _third("How the job is set up")
    plans: tuple[WhatIf, ...] = key("Of --plan, fastest first", since=THIRD_RELEASE, default=())
    plan_reason: str | None = _third("Why --plan found none, if so")
    advised_schedule: str | None = _third("The scenario that the table `advised_passes` shows")
    inferred_roles: tuple[str, ...] = key(
        "Those whose size in `layout` is inferred, as some of their members were not recorded",
        since=THIRD_RELEASE,
        default=(),
    )
    unseen_wait_ns: Mapping[str, int | None] | None = _third(
        "For each role with unrecorded members, the estimated waiting for those in a step, as a "
        "mean over ranks; null without an estimate. The measured waiting is then a lower bound",
        "ns",
    )
    next_capture: NextCapture | None = _third("What to record next, if ranks are missing")
    serving: Serving | None = _third("If the steps are forward passes")
    graph_sources: Mapping[str, float] | None = _third(
        "For `capture`, `eager-pass`, `eager-trace`, `manifest`, `node-labels`, `repetition` and "
        "`none`, "
        "the part of the replayed kernels' time that has its labels from there. Repetition can add "
        "layers to another source"
    )
    params: Mapping[str, Parameter] | None = _third("From the params file beside the reports")
    difference: Difference | None = _third("From --baseline")


@dataclass(frozen=True)
class RunEntry:
    """One run in a comparison."""

    run: str = key("Its name")
    ranks: int = key("How many were recorded")
    steps: int | None = key("How many steady ones it has")
    step_ms: float = key("The mean step", "ms")
    change_ms: float | None = key("From the baseline's", "ms")
    noise_ms: float | None = key(
        "The 95% margin of that change: between runs with several baselines, else between steps",
        "ms",
    )
    exceeds_noise: bool | None = key("Whether the change is larger")
    layout: Mapping[str, int] = key(_LAYOUT)
    params: Mapping[str, Parameter] = key("From its params file")
    parts_ms: Mapping[str, float] = key("As in the table `parts`", "ms")
    metrics: Mapping[str, float | None] = key(_METRICS)
    metric_reasons: Mapping[str, str] = key(_METRIC_REASONS)
    mismatch: str | None = key(
        "Why its steps are not the same thing as the baseline's, if so",
        since=SECOND_RELEASE,
        default=None,
    )
    difference: Difference | None = _third("From the baseline, as in summary.json")


@dataclass(frozen=True)
class ComparisonSummary:
    """The contents of performance.json, which describes a comparison of runs."""

    format: int = key(_FORMAT)
    basis: str = key("`step`, or `window` if a run has no steps")
    runs: tuple[RunEntry, ...] = key("The baseline first")
    metric_units: Mapping[str, str] = key(_METRIC_UNITS)
    warnings: tuple[Notice, ...] = key(_WARNINGS)
