from dataclasses import replace

import pytest
from helpers import analyze, causes, findings_of

from benchmarks.simulate import Job
from benchmarks.synthetic import write_job

JOB = Job(pp=4, dp=2, steps=3)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"stage_layers": {2: 6}}, "288 matrix products against 192"),
        ({"slow_gpu": {4: 1.5, 5: 1.5}}, "its layers are larger or its GPUs slower"),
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
        ({"slow_gpu": {6: 1.15, 7: 1.15}}, []),
        ({"stage_layers": {0: 1}}, []),
        ({"slow_gpu": {4: 3}}, [("straggler", [4])]),
    ],
)
def test_what_is_no_slow_stage(changes, expected, tmp_path):
    write_job(replace(JOB, **changes), tmp_path)
    assert causes(analyze(tmp_path)) == expected
