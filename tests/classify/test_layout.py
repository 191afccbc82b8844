import json

import pytest
from helpers import DEMO, analyze

from benchmarks.simulate import Job
from benchmarks.synthetic import write_job


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"layout": "tp=2,pp=2,dp=4"}, "makes 16 ranks, but the job has 8"),
        ({"layout": "tp=4,pp=2"}, "has ranks 0-3 there, but the TP communicator"),
        ({"layout": "tp=2,pp=2,dp=2", "rank_order": "dp-tp-pp"}, "but the trace says TP"),
    ],
)
def test_a_contradicted_layout(options, words, demo):
    result = analyze(DEMO, **options)
    assert [w["code"] for w in result.warnings] == ["layout-contradiction"]
    assert words in result.warnings[0]["message"]
    assert result.layout == demo.layout


def test_layout_from_the_recorded_command_with_rank_0_alone(tmp_path):
    command = (
        "pretrain_gpt.py --tensor-model-parallel-size 2 "
        "--pipeline-model-parallel-size=3 --tp 9 --key s3cret"
    )
    write_job(Job(tp=2, pp=3, dp=4, steps=2), tmp_path, ranks=(0,), command=command)
    result = analyze(tmp_path)
    assert result.layout == {"tp": 2, "pp": 3, "dp": 4}
    assert result.stragglers is None and "s3cret" not in json.dumps(result.summary)
    assert result.summary["ranks"][0]["roles"]["tp"]["wait_ns"] is None
