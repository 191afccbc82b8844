import numpy as np
import pytest
from helpers import (
    ALL_REDUCE,
    AUTOGRAD,
    GEMM,
    MAIN,
    MS,
    SAMPLE,
    analyze,
    codes,
    export,
    named,
    scripted,
    training,
)

from benchmarks.simulate import Job
from benchmarks.synthetic import write_job
from nsys_recipes import RecipeError


def loop(names, steps, start=0):
    return [(name, start + 10 * i, start + 10 * i + 8) for i, name in enumerate(names * steps)]


def spans(result):
    return result.steps[["start_ns", "end_ns"]].to_numpy().tolist()


def test_steps_are_not_the_ranges_inside_them():
    ranges = [
        (f"step {i}", 1000 * i, 1000 * i + 995, None, 9, 60) for i in range(3)
    ]  # on another thread
    ranges += [("optimizer.step", 10 * i, 10 * i + 5) for i in range(300)]
    result = analyze(export("r", loop([GEMM], 300), ranges))
    assert spans(result) == [[0, 998], [998, 1998], [1998, 2998]]
    assert result.metrics["walltime"] == 995 / 1e6


def test_a_step_is_projected_onto_the_gpu():
    launches = {
        "start": [1, 2, 11, 12],
        "correlationId": [1, 2, 3, 4],
        "globalTid": [2**24 + 1, 2**24 + 2] * 2,
    }
    ranges = [("iteration_1", 0, 9), ("iteration_2", 10, 19)]
    kernels = [(GEMM, 5, 100), (GEMM, 100, 200), (GEMM, 200, 300), (GEMM, 300, 450)]
    result = analyze(export("r", kernels, ranges, CUPTI_ACTIVITY_KIND_RUNTIME=launches))
    assert spans(result) == [[5, 200], [200, 450]]


def test_one_marker_and_a_cut_step():
    assert spans(analyze(export("a", loop([GEMM], 5), [("ProfilerStep#3", 0, 50)]))) == [[0, 48]]
    ranges = [(f"step {i}", 100 * i, 100 * i + 99) for i in range(4)]
    assert len(analyze(export("b", loop([GEMM], 33), ranges)).steps) == 3


@pytest.mark.parametrize(("first", "last", "steps"), [(8, 10, 4), (7, 10, 3), (10, 7, 3)])
def test_a_cut_step_is_judged_by_the_smallest_whole_one(first, last, steps):
    """One step in the middle has twice the kernels, as for logging. Under 80% of 10 is cut."""
    edges = 10 * np.cumsum([0, first, 10, 20, last])
    ranges = [(f"step {i}", edges[i], edges[i + 1] - 1) for i in range(4)]
    assert len(analyze(export("r", loop([GEMM], edges[-1] // 10), ranges)).steps) == steps


def test_the_pattern_is_the_step_and_not_the_layer():
    step = ["embed", *[GEMM, "norm"] * 12, *["norm_bwd", GEMM] * 12, "adam", "adam"]
    result = analyze(export("a", [("init", 0, 5), ("fill", 6, 9), *loop(step, 5, 100)]))
    assert result.steps["window_ns"].tolist() == [510] * 4 + [508]
    single = analyze(export("b", loop([*[GEMM, "norm"] * 30, "adam"], 1)))
    assert single.steps.empty and single.metrics["latency"] is None


@pytest.mark.parametrize("seed", range(5))
def test_no_pattern_means_no_steps(seed):
    names = np.random.default_rng(seed).choice([GEMM, "a", "b", "c", ALL_REDUCE], 600).tolist()
    result = analyze(export("r", loop(names, 1)))
    assert result.summary["ranks"][0]["steps"] is None and "no-steps" in codes(result)


def test_name():
    path = export(
        "r",
        loop(["adam", "adam", "adam_fp32", GEMM, "gemm_tail"], 4),
        [("tick 1", 0, 45), ("tick 2", 50, 95)],
    )
    assert spans(analyze(path, name="adam")) == [[0, 50], [50, 100], [100, 150]]
    assert spans(analyze(path, name="xmma")) == [[30, 80], [80, 130], [130, 180]]
    assert spans(analyze(path, name="tick")) == [[0, 48], [48, 98]]
    with pytest.raises(RecipeError, match=f"several.*gemm_tail, {GEMM}"):
        analyze(path, name="gemm")
    with pytest.raises(RecipeError, match="fits no kernel.*adam"):
        analyze(path, name="adma")
    with pytest.raises(RecipeError, match="no iteration"):
        analyze(export("once", loop([GEMM, "adam"], 1)), name="adam")


def test_name_leaves_the_roles_alone(sample):
    result = analyze(SAMPLE, name="vectorized_layer_norm_kernel")
    assert result.ranks["steps"].tolist() == [31] * 8
    assert result.communicators["role"].tolist() == sample.communicators["role"].tolist()


def in_ms(result, rank=0):
    own = result.steps[result.steps["rank"] == rank]
    return (own[["start_ns", "end_ns"]] / MS).round().astype(int).to_numpy().tolist()


def test_steps_whose_experts_vary_are_cut_alike_on_all_ranks(tmp_path):
    for rank, loads in enumerate([(3, 3, 3), (4, 2, 3)]):
        script = []
        for load in loads:
            script += training(forward=[(f"gemm_{load}", MAIN)] * load, layers=1, steps=1)
            script.append(("copy_weights", MAIN))
        scripted(f"rank{rank}", script)
    result = analyze(tmp_path)
    assert result.summary["step_source"] == "the optimizer's kernels"
    assert in_ms(result, 0) == [[1, 12], [12, 23], [23, 34]]
    assert in_ms(result, 1) == [[1, 13], [13, 23], [23, 34]]


def test_what_precedes_the_first_update_counts_only_if_whole_on_all_ranks(tmp_path):
    scripted("rank0", training())
    scripted("rank1", training()[5:])
    assert analyze(tmp_path).ranks["steps"].tolist() == [2, 2]
    assert analyze("rank0.sqlite").ranks["steps"].tolist() == [3]


def test_micro_batches_and_muons_products_make_no_steps():
    muon = [("muon_momentum", MAIN), (GEMM, MAIN), (GEMM, MAIN)] * 3
    result = analyze(scripted("r", training(update=muon, micro=4)))
    assert in_ms(result) == [[1, 72], [72, 143], [143, 214]]


def test_an_optimizer_within_the_backward_pass_ends_no_step():
    script = training(backward=[("adam", AUTOGRAD)], steps=4)
    result = analyze(scripted("r", [entry for entry in script if entry != ("adam", MAIN)]))
    assert in_ms(result) == [[1, 20], [20, 39], [39, 58], [58, 77]]


def test_without_an_optimizer_both_passes_are_at_least_a_micro_batch():
    script = [entry for entry in training() if entry[0] != "adam"]
    assert "could be a micro-batch" in analyze(scripted("r", script)).summary["step_source"]


@pytest.mark.parametrize(("last", "is_sure"), [("argmax", True), ("unpatchify", False)])
def test_a_servers_step_is_one_forward_pass(last, is_sure):
    def forward_pass(kind):
        layer = ["rms_norm", f"gemm_{kind}", f"attention_{kind}", "rms_norm", f"gemm_{kind}"]
        return [*layer * 4, "rms_norm", "gemm_head", last]

    request = forward_pass("prefill") + forward_pass("decode") * 5
    result = analyze(export("r", loop(request, 3)))
    assert result.steps["window_ns"].tolist() == [230] * 17 + [228]
    assert ("could be a layer" not in result.summary["step_source"]) == is_sure


def test_a_slow_hosts_wait_opens_its_step(tmp_path):
    """So its steps end when the others' do. The first is dropped, as its wait is not recorded."""
    write_job(Job(dp=4, steps=4, slow_host={3: 20 * MS}), tmp_path, step_ranges=False)
    result = analyze(tmp_path)
    assert result.ranks["steps"].tolist() == [3] * 4 and named(result) == [(3, "host")]
    assert result.steps.groupby("step")["end_ns"].agg(np.ptp).max() < MS


def micro_batches(stem, updates, count, optimizer="adam", more_ranges=()):
    """A profiler step of 100 ns for each. Those in `updates` end with the optimizer's kernel."""
    kernels = [(GEMM, 100 * i, 100 * i + 50) for i in range(count)]
    kernels += [
        (optimizer if i in updates else "fill", 100 * i + 50, 100 * i + 100) for i in range(count)
    ]
    ranges = [(f"ProfilerStep#{i}", 100 * i, 100 * i + 99) for i in range(count)]
    return export(stem, sorted(kernels, key=lambda kernel: kernel[1]), [*ranges, *more_ranges])


@pytest.mark.parametrize(
    ("updates", "count", "expected"),
    [
        ([2, 5, 8], 9, [[0, 300], [300, 600], [600, 900]]),
        ([1, 4, 7], 9, [[200, 500], [500, 800]]),  # the capture cuts the first and the last
        ([3], 5, []),  # nothing says how many an update takes
        ([0, 1, 3, 4], 5, [[100 * i, 100 * i + 100] for i in range(5)]),  # one was skipped
        ([0, 1, 2], 4, [[0, 100], [100, 200], [200, 300]]),  # the last is unfinished
    ],
)
def test_profiler_steps_are_joined_from_update_to_update(updates, count, expected):
    assert spans(analyze(micro_batches("r", updates, count))) == expected


def test_pytorchs_range_shows_an_optimizer_whose_kernels_do_not():
    ranges = [("Optimizer.step#Mine.step", 100 * i + 45, 100 * i + 90) for i in (1, 3)]
    result = analyze(micro_batches("r", [1, 3], 4, "triton_poi_fused_3", ranges))
    assert spans(result) == [[0, 200], [200, 400]] and result.summary["step_unit"] == "update"


def test_a_profiler_step_without_any_update_may_be_a_micro_batch():
    ranges = [(f"ProfilerStep#{i}", 20 * i, 20 * i + 19) for i in range(3)]
    result = analyze(export("r", loop(["flash_fwd", "flash_bwd"], 3), ranges))
    assert "could be a micro-batch" in result.summary["step_source"]


def test_two_long_phases_are_not_two_steps():
    phase = ["reset", *[GEMM, "relu"] * 1000]
    assert len(analyze(export("kernels", loop(phase, 2))).steps) == 2000
    ranges = [(f"batch {i}", 20_000 * i, 20_000 * i + 19_999) for i in range(2)]
    ranges += [(f"iter {i}", 20 * i, 20 * i + 19) for i in range(2000)]
    assert len(analyze(export("ranges", loop([GEMM, "relu"], 2000), ranges)).steps) == 2000
    accumulating = [*[GEMM, "relu"] * 1000, "adam"]
    assert len(analyze(export("updates", loop(accumulating, 3))).steps) == 3


def test_a_range_around_many_updates_is_no_step():
    step = ["flash_fwd", GEMM, "flash_bwd", "adam"]
    ranges = [(f"batch {i}", 400 * i, 400 * i + 399) for i in range(2)]
    assert set(analyze(export("r", loop(step, 20), ranges)).steps["window_ns"]) == {40}


def test_a_long_loop_that_ends_with_an_update_is_one_step():
    step = ["embed", *[GEMM, "norm"] * 600, "adam"]
    assert len(analyze(export("r", loop(step, 3))).steps) == 3
