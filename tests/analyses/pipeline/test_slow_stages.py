from dataclasses import replace

import pytest
from helpers import analyze, causes, findings_of

from benchmarks.simulate import Job
from benchmarks.synthetic import write_job

JOB = Job(pp=4, dp=2, steps=3)
ATTENTION_OF_STAGE_2 = {
    (rank, f"flash_{way}_kernel"): 6 for rank in (4, 5) for way in ("fwd", "bwd")
}


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"stage_layers": {2: 6}}, "288 matrix products against 192"),
        ({"stage_widths": {2: 1.5}}, "its layers are larger or its GPUs slower"),
        ({"slow_kernels": ATTENTION_OF_STAGE_2}, "no slower GPUs"),
    ],
)
def test_a_slow_stage_and_why(changes, words, tmp_path):
    write_job(replace(JOB, **changes), tmp_path)
    result = analyze(tmp_path)
    assert causes(result) == [("slow-stage", [4, 5])]
    assert words in findings_of(result, "slow-stage")[0]["text"]


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"head": 0.15}, []),
        ({"slow_gpu": {4: 1.5, 5: 1.5}}, [("straggler", [4, 5])]),
        ({"stage_layers": {0: 1}}, []),
        ({"slow_gpu": {4: 3}}, [("straggler", [4])]),
    ],
)
def test_what_is_no_slow_stage(changes, expected, tmp_path):
    write_job(replace(JOB, **changes), tmp_path)
    assert causes(analyze(tmp_path)) == expected


def test_a_stage_that_only_computes_beside_more_communication_is_not_slow(tmp_path):
    write_job(replace(JOB, micro=2, overlap_slowdown=2.5, slow_links={("dp", 4): 20}), tmp_path)
    result = analyze(tmp_path)
    compute_ns = result.ranks.eval("compute_ns + overlap_ns")
    assert compute_ns[4] > 1.2 * compute_ns.median()
    assert result.stragglers == [] and not findings_of(result, "slow-stage")
