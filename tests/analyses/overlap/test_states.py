from helpers import ALL_REDUCE, GEMM, analyze, export

KERNELS = [(GEMM, 0, 400), (ALL_REDUCE, 200, 700, 20), (GEMM, 900, 1000)]


def test_the_timeline_names_states_and_exposed_roles():
    table = analyze(export("r", KERNELS), dp_streams=20).timeline
    assert table[["start_ns", "end_ns", "part"]].to_numpy().tolist() == [
        [0, 200, "compute"],
        [200, 400, "overlap"],
        [400, 700, "dp"],
        [700, 900, "empty"],
        [900, 1000, "compute"],
    ]


def test_a_sampled_timeline_keeps_the_shares():
    kernels = [(GEMM, 1009 * index, 1009 * index + 300) for index in range(9001)]
    table = analyze(export("r", kernels)).timeline
    time = (table["end_ns"] - table["start_ns"]).groupby(table["part"]).sum()
    assert len(table) <= 8000 and abs(time["compute"] / time.sum() - 0.3) < 0.02


def test_slices_are_on_the_common_timeline():
    export("in/rank0", KERNELS)
    export("in/rank1", KERNELS, epoch=1000)
    table = analyze("in").over_time
    overlapping = table[table["overlap_ns"] > 0].groupby("rank")
    assert overlapping["start_ns"].min().tolist() == [200, 1200]
    assert overlapping["overlap_ns"].sum().tolist() == [200, 200]


def test_a_kernel_counts_in_the_ranges_that_it_touches():
    result = analyze(export("r", KERNELS), subtimerange="0-200ns,199-201ns,699-700ns,700-800ns")
    assert result.subranges["unknown_kernels"].tolist() == [0, 1, 1, 0]
