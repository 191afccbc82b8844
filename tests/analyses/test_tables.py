from helpers import GEMM, analyze, export

from benchmarks.synthetic import RUNTIME


def test_a_steps_host_time_is_null_without_launches():
    kernels = [(name, 10 * i, 10 * i + 8) for i, name in enumerate([GEMM, "adam"] * 4)]
    assert analyze(export("a", kernels)).steps["host_ns"].dropna().tolist() == [20] * 3
    assert analyze(export("b", kernels, **{RUNTIME: None})).steps["host_ns"].isna().all()
