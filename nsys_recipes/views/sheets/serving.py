"""Tables of a server's steps: by kind, by the size of their batch, and their kernels by layer."""

import numpy as np

from ...bundle.outcome import RunData
from ...bundle.step_means import clean_serving_steps, serving_kernels_per_step
from ...bundle.summary import ServingKind, TokenTimes
from ...common.arrays import as_floats
from ...common.text import ms, shorten
from ...common.vocabulary import NS_PER_US
from ..elements import Cell, Note, Paragraph, Sheet, View
from ..titles import class_title, step_kind_title
from .cells import (
    kernel_cells,
    milliseconds,
    numeric,
    or_blank,
    or_unknown,
    percent,
    qualified,
    size,
    without_blank_columns,
)

_MOST_KERNELS_OF_A_KIND = 8

# In the line that names the costliest. ROCm's products differ only after fifty characters.
_MOST_NAMED = 2
_LEAST_NAMED_SHARE = 0.05
_LONGEST_NAME = 58

_COUNT = "{:,.0f}".format


def _tokens(kind: ServingKind) -> str:
    if kind.tokens is None and kind.padded_tokens is not None:
        return Cell(f"up to {kind.padded_tokens:,}", value=kind.padded_tokens)
    return or_unknown(kind.tokens, _COUNT)


def _reads(kind: ServingKind) -> str:
    if kind.weight_bytes is None:
        return or_unknown(None)
    reads = size(kind.weight_bytes + (kind.cache_bytes or 0))
    return qualified("over ", reads) if kind.cache_bytes is None else reads


def serving_kinds(run: RunData) -> Sheet:
    """Tabulate each kind of step with its batch, its gap and its floor."""
    serving = run.record.serving
    rows = [
        [
            step_kind_title(each.kind),
            f"{each.steps:,}",
            milliseconds(each.step_ns),
            milliseconds(each.gap_ns),
            _tokens(each),
            or_unknown(each.context_tokens, _COUNT),
            _reads(each),
            milliseconds(each.floor_ns),
        ]
        for each in (serving.kinds if serving else ())
    ]
    head = [
        "Step",
        *numeric("Count", "Mean, ms", "Median gap", "Tokens", "Context", "Reads", "Floor, ms"),
    ]
    remark = (
        "Means for one GPU, without stalls and warm-up. The gap is the ms in which nothing runs "
        "between two passes. The floor is the time to read the weights and the KV cache at the "
        "memory's peak bandwidth: no request gets a token sooner."
    )
    return Sheet(head, rows, remark if rows else "")


def _between_tokens(times: TokenTimes) -> str:
    text = f"p50 {ms(times.p50_ns)}, p99 {ms(times.p99_ns)}."
    if times.delay_p50_ns is None or times.delay_p99_ns is None:
        return f"{text} No prefill delays them."
    return (
        f"{text} Prefills delay {times.delayed_share:.0%} of tokens, by {ms(times.delay_p50_ns)} "
        f"(p50) and {ms(times.delay_p99_ns)} (p99)."
    )


def serving_notes(run: RunData) -> list[View]:
    """Name the costliest kernels, give the time between tokens, and say what is unknown."""
    serving = run.record.serving
    if serving is None:
        return []
    steady = serving.kinds[0]
    costliest = ", ".join(
        f"{shorten(name, _LONGEST_NAME)} {ns / steady.step_ns:.0%}"
        for name, ns in list(steady.kernel_ns.items())[:_MOST_NAMED]
        if ns >= _LEAST_NAMED_SHARE * steady.step_ns
    )
    views: list[View] = [Paragraph(costliest, lead="Costliest: ")] if costliest else []
    if serving.token_times and (len(serving.kinds) > 1 or steady.steps > 1):
        views.append(Paragraph(_between_tokens(serving.token_times), lead="Between tokens: "))
    elif len(serving.kinds) > 1 and steady.requests is None:
        views.append(
            Note("Prefills' delay of decoding is unknown: no range names a step's requests.")
        )
    if serving.floor_reason:
        views.append(Note(f"No floor: {serving.floor_reason}."))
    return views


def serving_batches(run: RunData) -> Sheet:
    """Tabulate the time of each kind of step against its tokens, pooled by powers of two."""
    steps = clean_serving_steps(run)
    numbers = as_floats(steps)
    if steps.empty:
        return Sheet([], [])
    numbers["tokens"] = numbers["batch_tokens"]
    power = np.ceil(np.log2(numbers["tokens"].clip(lower=1)))
    rows = []
    for (kind, _), own in numbers.groupby([steps["kind"], power]):
        least, most, mean = own["tokens"].min(), own["tokens"].max(), own.mean()
        rows.append(
            [
                step_kind_title(kind),
                _COUNT(least) if least == most else f"{_COUNT(least)} to {_COUNT(most)}",
                _COUNT(own["step"].nunique()),
                or_blank(mean["context_tokens"], _COUNT),
                milliseconds(mean["duration_ns"]),
                or_blank(mean["floor_ns"], milliseconds),
                or_blank(mean["duration_ns"] / max(mean["tokens"], 1) / NS_PER_US),
            ]
        )
    head = ["Step", *numeric("Tokens", "Count", "Context", "ms", "Floor, ms", "Each token, us")]
    return without_blank_columns(Sheet(head, rows if len(rows) > 1 else []))


def serving_kernels(run: RunData) -> Sheet:
    """Tabulate the costliest kernels of each kind of step, each with its slowest layer."""
    rows = []
    for kind in run.record.serving.kinds if run.record.serving else ():
        kernels = serving_kernels_per_step(run, kind.kind).head(_MOST_KERNELS_OF_A_KIND)
        rows += [
            [
                step_kind_title(kind.kind),
                name,
                class_title(row["class"]),
                milliseconds(row["ns"]),
                percent(row["ns"], kind.step_ns),
                or_blank(row["layers"] or None, _COUNT),
                or_blank(row["usual_layer_ns"], milliseconds),
                or_blank(row["slowest_layer"], _COUNT),
                or_blank(row["slowest_layer_ns"], milliseconds),
            ]
            for name, (_, row) in zip(kernel_cells(kernels.index, run), kernels.iterrows())
        ]
    head = ["Step", "Kernel", "Class", *numeric("ms/step", "Share", "Layers", "In each, ms")]
    head += numeric("Slowest layer", "Its ms")
    return Sheet(head, rows)
