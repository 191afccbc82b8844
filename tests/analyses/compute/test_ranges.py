import numpy as np
import pytest
from helpers import ALL_REDUCE, AUTOGRAD, GEMM, MAIN, analyze, draw, export

from benchmarks.synthetic import RUNTIME
from nsys_recipes.analyses import settings as plan

NODE = "autograd::engine::evaluate_function: MmBackward0, op_id = 9"


def launched(kernels, ranges, threads):
    """Each kernel is launched as it starts, by its thread."""
    launches = {
        "start": [start for _, start, *_ in kernels],
        "correlationId": range(1, len(kernels) + 1),
        "globalTid": [2**24 + thread for thread in threads],
    }
    return export("r", kernels, ranges, **{RUNTIME: launches})


def by_path(result, column):
    return dict(zip(result.ranges["path"], result.ranges[column]))


def test_backward_work_goes_to_the_last_forward_operator_with_its_number():
    ranges = [
        ("embed", 0, 9),
        ("aten::empty, seq = 5, op_id = 1", 1, 2),
        ("layers.7", 10, 29),
        ("aten::mm, seq = 5, op_id = 2", 10, 20),
        ("backward", 30, 99),
        (NODE, 40, 69, None, AUTOGRAD),
        ("MmBackward0, seq = 5, op_id = 10", 40, 68, None, AUTOGRAD),
        ("aten::mm, seq = 5, op_id = 11", 40, 45, None, AUTOGRAD),  # recomputed
        (NODE, 70, 90, None, AUTOGRAD),
    ]
    kernels = [(GEMM, 10, 40), (GEMM, 40, 60), (ALL_REDUCE, 60, 70, 20), (GEMM, 70, 75)]
    result = analyze(launched(kernels, ranges, [MAIN, AUTOGRAD, AUTOGRAD, AUTOGRAD]))
    assert by_path(result, "duration_ns") == {"layers.*": 50, "backward": 5}
    assert by_path(result, "backward_ns") == {"layers.*": 20, "backward": 5}
    (row,) = result.communication_ranges.itertuples()
    assert (row.path, row.layer, row.exposed_ns) == ("layers.*", "layers.7", 10)


@pytest.mark.parametrize("seed", range(15))
def test_compute_and_exposed_time_against_every_nanosecond(seed):
    random = np.random.default_rng(seed)
    start, end = (np.append(side, last) + 10 for side, last in zip(draw(random, 14), (0, 1)))
    communicates = random.random(len(start)) < 0.5
    kernels = [
        (ALL_REDUCE if each else GEMM, 1000 * first, 1000 * last, 20 + stream)
        for stream, (each, first, last) in enumerate(zip(communicates, start, end))
    ]
    ranges = [("a", 0, 60_000), ("b", 20_000, 40_000)]
    low = 1000 * int(random.integers(0, 11))
    result = analyze(export("r", kernels, ranges), start=low)

    moments = np.arange(low // 1000, 140)[:, None]
    runs = (start <= moments) & (moments < end)
    exposed = runs * communicates * ~runs[:, ~communicates].any(axis=1, keepdims=True)
    exposed = 1000 * (exposed / exposed.sum(axis=1, keepdims=True).clip(1)).sum(axis=0)
    compute = 1000 * runs.sum(axis=0) * ~communicates
    members = {"a": start < 60, "a / b": (start >= 20) & (start < 40), "(no range)": start >= 60}
    for path, own in members.items():
        assert by_path(result, "duration_ns").get(path, 0) == compute[own].sum()
        assert by_path(result, "exposed_ns").get(path, 0) == pytest.approx(
            exposed[own].sum(), abs=2
        )
    assert result.ranges.query("depth == 0")["empty_ns"].sum() == result.ranks["empty_ns"][0]


def test_too_many_names_are_pooled_and_no_time_is_lost(monkeypatch):
    monkeypatch.setattr(plan, "_NAMED_ROWS", plan._Budget(5, 5, 5))
    words = [f"request {chr(ord('a') + place)}" for place in range(20)]
    kernels = [(GEMM, 100 * place, 100 * place + 1 + place) for place in range(20)]
    ranges = [("serve", 0, 2000)]
    for place, word in enumerate(words):
        ranges.append((word, 100 * place, 100 * place + 99))
        sizes = f"[[{place + 1}, 1], [1, 1]]"
        ranges.append((f"aten::mm, op_id = 1, sizes = {sizes}", 100 * place, 100 * place + 1))
    result = analyze(export("r", kernels, ranges))
    assert max(map(len, (result.ranges, result.idle, result.operators))) <= 11
    assert by_path(result, "duration_ns")["serve"] == result.operators["duration_ns"].sum() == 210
    assert by_path(result, "count")["serve"] == 1
    assert result.operators["flops"].sum() == 2 * 210
    assert result.idle["duration_ns"].sum() == result.ranks["empty_ns"][0]


def test_the_range_around_every_module_is_passed_over():
    ranges = [("a", 0, 9), ("torch.nn.modules.Module.__call__", 1, 8), ("Linear.forward", 2, 7)]
    result = analyze(export("r", [(GEMM, 3, 5)], ranges))
    assert by_path(result, "count") == {"a": 1, "a / Linear.forward": 1}


def test_ranges_that_nest_without_end_count_for_an_ancestor():
    ranges = [("again", depth, 10_000 - depth) for depth in range(3000)]
    result = analyze(export("r", [(GEMM, 5000, 5010)], ranges))
    assert len(result.ranges) == 32 and set(result.ranges["duration_ns"]) == {10}
