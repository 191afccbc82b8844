import re
import shlex

import numpy as np
import pytest
from helpers import (
    ALL_REDUCE,
    GEMM,
    MS,
    SAMPLE,
    analyze,
    codes,
    export,
    messages,
    named,
    nsys_export,
    sample_copy,
    shared,
    sql,
    unpacked,
)

from nsys_recipes.analyses.quality.telltale_names import pattern_for, telltale_word

CODE = "may-communicate"
US = 1000
SGLANG = "void sglang::all_reduce_1shot_push_kernel<AllReducePushImpl<__half, 2u, true>>(Params)"
MEANINGLESS = {
    "ncclDevKernel_AllReduce": "opaque1",
    "ncclDevKernel_AllGather": "opaque2",
    "ncclDevKernel_ReduceScatter": "opaque3",
    "ncclDevKernel_SendRecv": "opaque4",
    "ncclDevKernel_Broadcast": "opaque5",
    "one_shot_all_reduce_kernel": "opaque6",
}
RENAME = "".join(
    f"UPDATE StringIds SET value = replace(value, '{old}', '{new}');"
    for old, new in MEANINGLESS.items()
)


def serving(kernel, lead_us=(80,), clock_error_ns=0, follower=None):
    """Two ranks, whose layers end in `kernel`. Rank 0 reaches it early, by each lead in turn.

    `follower` is a kernel's name and stream. It starts within `kernel`, and ends just after it.
    """
    paths = []
    for rank in range(2):
        kernels, steps, now = [], [], 0
        for step in range(8):
            first = now
            for lead in np.resize(lead_us, 12).tolist():
                arrival, end = now + (300 - lead * (rank == 0)) * US, now + 320 * US
                kernels += [("rms_norm_kernel", now, now + 10 * US), (GEMM, now + 10 * US, arrival)]
                kernels.append((kernel, arrival, end))
                if follower:
                    kernels.append((follower[0], arrival + US, end + 10 * US, follower[1]))
                now = end + 10 * US
            steps.append((f"step {step}", first, now - 1))
        paths.append(export(f"rank{rank}", kernels, steps, epoch=rank * clock_error_ns))
    return paths


def advised_patterns(result):
    (message,) = messages(result, CODE)
    return shlex.split(message.partition("--comm-pattern")[2].removesuffix("."))


def test_sglangs_all_reduce_shows_the_straggler():
    result = analyze(serving(SGLANG))
    assert set(result.communicators["role"]) == {"tp"} and named(result) == [(1, "gpu")]
    assert CODE not in codes(result)


def test_the_advised_pattern_uncovers_the_straggler():
    paths = serving("mix")
    hidden = analyze(paths)
    assert messages(hidden, CODE) == [
        "mix (18% of the time) counts as compute, but it ends together on ranks that start it at "
        "different times. If it communicates, waiting passes for work: add --comm-pattern "
        r'"\bmix\b".'
    ]
    result = analyze(paths, comm_pattern=advised_patterns(hidden), layout="tp=2")
    assert named(result) == [(1, "gpu")] and CODE not in codes(result)


def test_clocks_that_are_far_apart_do_not_hide_it():
    result = analyze(serving("mix", lead_us=(80, 20, 50), clock_error_ns=7 * MS))
    (message,) = messages(result, CODE)
    assert message.startswith("mix ") and "other work is shorter" in message


@pytest.mark.parametrize(("kernel", "stream"), [(ALL_REDUCE, 7), (ALL_REDUCE, 9), ("mix", 7)])
def test_a_kernel_that_waits_behind_communication_does_not_communicate(kernel, stream):
    result = analyze(serving(kernel, lead_us=(80, 20, 50), follower=("add_bias", stream)))
    assert "add_bias" not in "".join(messages(result, CODE))
    assert (CODE in codes(result)) == (kernel == "mix")


@pytest.mark.parametrize(("time_ns", "warns"), [(50, True), (5, False)])
def test_one_rank_is_warned_of_a_notable_name(time_ns, warns):
    result = analyze(export("r", [(GEMM, 0, 1000), ("newAllReduceKernel", 1000, 1000 + time_ns)]))
    assert ("its name says all_reduce" in "".join(messages(result, CODE))) == warns


def test_a_kernel_that_a_flag_makes_compute_is_not_questioned():
    path = export("r", [(GEMM, 0, 10), (ALL_REDUCE, 10, 20, 9)])
    assert CODE not in codes(analyze(path, compute_streams="9"))


def test_telltale_words():
    expected = {
        "void lib::fusedAllGatherKernel<8>(int)": "all_gather",
        "moeA2ASendKernel": "a2a",
        "ring_p2p_copy": "p2p",
        "_multimem_sum": "multimem",
        "nvshmem::detail::put": "nvshmem",
        "_ZN5aiter21reduce_scatter_kernelIfEEvPT_": "reduce_scatter",
        "void cutlass::device_kernel<lib::GemmAllReduce<float>>(Params)": "all_reduce",
    }
    assert {name: telltale_word(name) for name in expected} == expected


def test_ordinary_gathers_scatters_and_reductions_say_nothing():
    names = """
        at::native::reduce_kernel<512> vectorized_gather_kernel _scatter_gather_elementwise_kernel
        scatter_reduce_kernel small_reduce_kernel splitKreduce_kernel cub::DeviceReduceKernel
        triton_poi_fused_add_all_reduce_4 input_reduce_scatter_fusion kernel_3fa2a91c
        trtllm_allreduce::rms_norm_kernel oneRankReduce<ncclFuncSum> broadcast_add_kernel
        flash_fwd_splitkv_combine_kernel moe_dispatch_kernel top2_prob
    """
    assert list(filter(telltale_word, names.split())) == []


@pytest.mark.parametrize(
    ("telling", "name", "other"),
    [
        ("mix", "void lib::mix<float>(float*)", "mix_norm"),
        ("mix", "_ZN3lib3mixIfEEvPT_", "gemm"),
        ("device_kernel<Mix>", "void device_kernel<lib::Mix<int>>(P)", "device_kernel<Gemm>"),
    ],
)
def test_a_pattern_selects_its_kernel_alone(telling, name, other):
    pattern = pattern_for(telling, name)
    assert re.search(pattern, name) and not re.search(pattern, other)


def assert_finds_renamed_kernels(folder):
    patterns = advised_patterns(analyze(folder))
    assert [pattern for pattern in patterns if "opaque" not in pattern] == []
    assert analyze(folder, comm_pattern=patterns).communicators["kernels"].sum() > 0


def test_real_sends_without_their_names():
    assert CODE not in codes(analyze(SAMPLE))
    assert_finds_renamed_kernels(sample_copy("in", RENAME))


@pytest.mark.slow
def test_real_all_reduces_without_their_names(tmp_path_factory):
    folder = unpacked("faults", tmp_path_factory) / "random_lengths"
    assert CODE not in codes(analyze(folder))
    for path in folder.glob("*.sqlite"):
        sql(path, RENAME)
    assert_finds_renamed_kernels(folder)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["changes/symmetric_decode", "frameworks/generate_tp2"])
def test_real_servers_without_their_names(name, newest_nsys, tmp_path):
    for report in shared(name).glob("*.nsys-rep"):
        path = tmp_path / f"{report.stem}.sqlite"
        nsys_export(newest_nsys, report, path, "--type=sqlite")
        sql(path, RENAME)
    assert_finds_renamed_kernels(tmp_path)


def test_a_name_of_thousands_of_words_gets_a_short_pattern():
    name = "void fused<" + "<b>x</b>, " * 3000 + "int>(float*)"
    assert pattern_for(name, name) == r"\bvoid\b.*\bfused\b.*\bb\b"
