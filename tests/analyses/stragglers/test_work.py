import pytest
from helpers import ALL_REDUCE, GEMM, analyze, export


def overlap_of(alone, beside):
    """The verdict on a kernel with these durations alone, and under one long all-reduce."""
    kernels = [(GEMM, 1000 * i, 1000 * i + ns) for i, ns in enumerate([*alone, *beside])]
    kernels.append((ALL_REDUCE, 1000 * len(alone), 1000 * len(kernels), 20))
    return analyze(export("r", kernels)).summary["overlap"]


def test_the_slowdown_compares_medians():
    effect = overlap_of([100] * 5 + [900], [150] * 5)
    assert (effect["slowdown"], effect["kernels"], effect["cost_ns"]) == (1.5, 5, 250)


@pytest.mark.parametrize(
    ("alone", "beside"),
    [([100] * 4, [150] * 9), ([100] * 9, [150] * 4), ([100, 200] * 5, [150] * 9)],
    ids=["few alone", "few beside", "several problem sizes"],
)
def test_no_slowdown_is_stated_on_weak_evidence(alone, beside):
    assert overlap_of(alone, beside) is None


def test_only_kernels_within_steps_count_for_them():
    kernels = [(GEMM, 100 * i, 100 * i + 10) for i in range(8)]
    ranges = [("step 0", 200, 490), ("step 1", 500, 790)]
    row = analyze(export("r", kernels, ranges)).kernels.iloc[0]
    assert (row["count"], row["step_count"], row["step_ns"]) == (8, 6, 60)
