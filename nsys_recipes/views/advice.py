"""Word the job's set-up and its findings, for every medium."""

from collections.abc import Mapping

from ..bundle.outcome import RunData
from ..bundle.summary import Finding, JobSetup, Moment
from ..common.text import duration, ms, ms_range, plural
from ..common.vocabulary import NS_PER_S, SCHEDULE_TITLES, GraphSource
from .elements import UNKNOWN, Card, Findings, Paragraph, View
from .links import to_finding

_FRAMEWORKS = {
    "megatron": "Megatron",
    "deepspeed": "DeepSpeed",
    "vllm": "vLLM",
    "sglang": "SGLang",
    "jax": "JAX",
    "pytorch": "PyTorch",
}

_SOURCES = {
    GraphSource.CAPTURE.value: "labels from their capture",
    GraphSource.EAGER_PASS.value: "labels from an eager pass",
    GraphSource.EAGER_TRACE.value: "labels from --eager-trace",
    GraphSource.MANIFEST.value: "labels noted by record",
    GraphSource.NODE_LABELS.value: "labels from their nodes",
    GraphSource.REPETITION.value: "layers by repetition",
    GraphSource.NONE.value: "no labels",
}
_NOTABLE_SOURCE = 0.2


def _either(holds: bool | None, if_so: str, if_not: str = "") -> str:
    return {True: if_so, False: if_not, None: ""}[holds]


def _graphs(sources: Mapping[str, float]) -> str:
    """Say that the job has CUDA graphs, and where most of their kernels' labels come from."""
    main = [_SOURCES[name] for name, share in sources.items() if share >= _NOTABLE_SOURCE]
    return f"CUDA graphs ({', '.join(main)})" if main else "CUDA graphs"


def _setup_phrases(job: JobSetup, graph_sources: Mapping[str, float]) -> list[str]:
    batches = plural(job.micro_batches, "micro-batch") if job.micro_batches else ""
    chunks = f"{job.chunks} chunks and " if (job.chunks or 1) > 1 else ""
    overlap = _either(job.gradient_overlap, "overlapped", "not overlapped")
    return [
        _FRAMEWORKS.get(job.framework or "", job.framework or ""),
        f"{SCHEDULE_TITLES[job.schedule]} with {chunks}{batches}" if job.schedule else batches,
        (job.matmul_dtype or "").upper(),
        _either(job.fused_attention, "fused attention", "unfused attention"),
        _either(job.compiled, "compiled", "not compiled"),
        _either(job.recompute, "recomputation"),
        _either(job.cuda_graphs, _graphs(graph_sources)),
        overlap and f"{(job.gradient_dtype or '').upper()} gradients {overlap}".strip(),
        f"{job.ranks_per_gpu} ranks share a GPU" if (job.ranks_per_gpu or 1) > 1 else "",
    ]


def setup(run: RunData) -> list[View]:
    """Say in a line how the job is set up, as far as that is known."""
    job = run.record.job
    phrases = list(filter(None, _setup_phrases(job, run.record.graph_sources or {}))) if job else []
    return [Paragraph(", ".join(phrases), lead="Set-up: ")] if phrases else []


def _outcome(finding: Finding, run: RunData) -> str:
    """Give the step before and after a finding's fix. Without a gain, only a ceiling is known."""
    if finding.kind == "prefill":  # its fix shortens a tail, and no mean step
        return finding.caveat or ""
    if finding.gain_ns is None:
        per = "" if run.steps.empty else " per step"
        most = f"at most {ms(finding.ceiling_ns)}{per}" if finding.ceiling_ns is not None else ""
        if most and finding.kind == "empty" and run.layout.get("pp", 1) > 1:
            most += ", summed over the stages"
        if finding.remedy:
            return (
                f"Gain: {', '.join(filter(None, (UNKNOWN, most)))}. {finding.caveat or ''}".strip()
            )
        return f"The trace points to no fix.{most and f' Any would gain {most}.'}"
    before_ns = finding.step_before_ns
    if before_ns is None:  # a bundle of 0.2
        return f"Gain: {ms(finding.gain_ns)}."
    least_ns = before_ns - (finding.gain_high_ns or 0)
    most_ns = before_ns - (finding.gain_low_ns or 0)
    step = f"Step after {finding.after}" if finding.after else "Step"
    text = (
        f"{step}: {ms(before_ns).removesuffix(' ms')} → {ms(before_ns - finding.gain_ns)} "
        f"({ms_range(least_ns, most_ns).removesuffix(' ms')})."
    )
    return f"{text} {finding.caveat}" if finding.caveat else text


def _where(moment: Moment) -> str:
    if moment.step is not None:
        return f"step {moment.step} on rank {moment.rank}"
    start, end = moment.start_ns / NS_PER_S, moment.end_ns / NS_PER_S
    return f"{start:.3f} to {end:.3f} s on rank {moment.rank}"


def _card(finding: Finding, run: RunData) -> Card:
    """Word a finding for display.

    A hang and a stall get no gain, as they are events and no part of a step. Memory costs no time.
    """
    card = Card(
        finding.kind,
        UNKNOWN,
        finding.text,
        remedy=finding.remedy or "",
        setting=finding.setting or "",
        query=finding.query or "",
    )
    if finding.moment:
        card = card._replace(where=_where(finding.moment), link=to_finding(finding))
    if finding.kind == "memory":
        return card._replace(cost="Memory")
    if finding.cost_ns is None:
        return card
    if finding.kind in ("hang", "stall"):
        return card._replace(cost=duration(finding.cost_ns))
    gain = _outcome(finding, run)
    return card._replace(cost=ms(finding.cost_ns), gain=gain, scenario=finding.scenario or "")


def findings(run: RunData) -> Findings:
    """List the findings, each with its cause, its fix, and the step before and after."""
    return Findings([_card(finding, run) for finding in run.record.findings])
