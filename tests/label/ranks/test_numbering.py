from pathlib import Path

from helpers import (
    ALL_REDUCE,
    GEMM,
    ONE,
    TRACE,
    analyze,
    export,
    numbering,
)


def test_rank_numbers():
    export("a/rank10", ONE)
    export("a/rank2", ONE)
    export("a/rank7", ONE, env=["RANK=0", "LOCAL_RANK=5"])
    export("a/mpi", ONE, env=["RANK=9"], MPI_RANKS={"globalTid": [2**24 + 5], "rank": [4]})
    assert numbering(analyze("a")) == [
        (0, "RANK", "rank7"),
        (2, "file name", "rank2"),
        (4, "MPI", "mpi"),
        (10, "file name", "rank10"),
    ]
    for rank in (0, 1):
        export(f"b/rank{rank}", ONE, epoch=rank, env=["SLURM_PROCID=0"])
    assert [row[:2] for row in numbering(analyze("b"))] == [(0, "file name"), (1, "file name")]


def test_an_unreadable_report_shifts_no_rank():
    for number in (1, 10):
        export(f"in/p{number}", [(GEMM, 0, number)])
    Path("in/p2.sqlite").touch()
    assert numbering(analyze("in")) == [(0, "natural order", "p1"), (2, "natural order", "p10")]
    assert (
        numbering(analyze("in:1"))
        == numbering(analyze("in/*1.sqlite"))
        == [(0, "natural order", "p1")]
    )


def test_many_processes_and_gpus_in_one_report():
    kernels = [
        (GEMM, 0, 10, 17, 5, 0),
        (GEMM, 0, 20, 17, 5, 1),
        (GEMM, 0, 30, 17, 3, 2),
        (ALL_REDUCE, 0, 40, 17, 4, 2),
    ]
    result = analyze(export("rank3", kernels, env=["RANK=7"]))
    assert result.ranks[["rank", "pid", "device", "window_ns"]].to_numpy().tolist() == [
        [0, 5, 0, 10],
        [1, 5, 1, 20],
        [2, 3, 2, 30],
        [3, 4, 2, 40],
    ]


def test_two_files_claim_one_rank(host):
    export("in/a", ONE, env=["RANK=0"])
    export("in/b", [(GEMM, 0, 20)], env=["RANK=0"])
    done = host(TRACE, "--input", "in")
    assert done.status == 1 and all(
        word in done.err for word in ("a.sqlite", "b.sqlite", "both claim rank 0")
    )
