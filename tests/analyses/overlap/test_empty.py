from helpers import GEMM, analyze, export

from benchmarks.synthetic import RUNTIME


def test_a_gpu_starves_only_until_the_next_launch():
    launches = {"start": [0, 25, 26], "correlationId": [1, 2, 3], "globalTid": 2**24 + 1}
    kernels = [(GEMM, 0, 10), (GEMM, 40, 50), (GEMM, 70, 80)]
    copy = {"start": [12], "end": [16], "copyKind": 1, "globalPid": 2**24, "deviceId": 0}
    path = export("r", kernels, **{RUNTIME: launches}, CUPTI_ACTIVITY_KIND_MEMCPY=copy)
    row = analyze(path).ranks.iloc[0]
    assert (row["empty_ns"], row["copy_ns"], row["starved_ns"]) == (50, 4, 11)


def test_without_launches_starving_is_unknown():
    path = export("r", [(GEMM, 0, 10), (GEMM, 40, 50)], **{RUNTIME: None})
    assert analyze(path).ranks["starved_ns"].isna().all()
