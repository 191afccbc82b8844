from dataclasses import replace

import numpy as np
from helpers import JOB, MS, analyze, findings_of, lockstep, unpacked

from benchmarks.synthetic import write_job


def moment_of(result, kind):
    return findings_of(result, kind)[0]["moment"]


def test_a_steady_straggler_is_shown_in_the_typical_step(sample):
    moment = moment_of(sample, "straggler")
    (step,) = sample.steps.query(
        f"rank == 5 and step == {sample.summary['timeline_step']}"
    ).itertuples()
    expected = {"rank": 5, "step": step.step, "start_ns": step.start_ns, "end_ns": step.end_ns}
    assert moment == expected | {"role": None}
    exposed = sample.steps.groupby("rank")["tp_exposed_ns"].mean()
    assert (moment_of(sample, "tp")["rank"], moment_of(sample, "tp")["role"]) == (
        exposed.idxmax(),
        "tp",
    )


def test_one_that_is_slow_now_and_then_is_shown_in_such_a_step():
    lengths = np.full((4, 12, 1), 100.0)
    lengths[2, [1, 4, 7, 10]] = 125
    result = analyze(lockstep("in", lengths))
    moment = result.findings[0]["moment"]
    assert moment["rank"] == 2 and moment["step"] in (1, 4, 7, 10)
    assert result.summary["timeline_step"] not in (1, 4, 7, 10)


def test_a_stall_and_a_slow_link(tmp_path):
    job = replace(JOB, dp=4, pauses={(3, 4): 500 * MS}, slow_links={("tp", 6): 4})
    write_job(job, tmp_path / "in")
    result = analyze("in")
    stall, link = moment_of(result, "stall"), moment_of(result, "slow-link")
    assert (stall["rank"], stall["step"]) == (3, 4)
    assert link["rank"] in (6, 7) and link["role"] == "tp" and link["step"] != 4


def test_a_hang_is_shown_from_before_the_absent_rank_stops(tmp_path_factory):
    result = analyze(unpacked("faults", tmp_path_factory) / "hang_aborted")
    moment = moment_of(result, "hang")
    stops_ns = result.ranks.set_index("rank")["end_ns"][2]
    assert moment["rank"] == 2 and moment["start_ns"] < stops_ns < moment["end_ns"] - 5000 * MS


def test_a_leak_peaks_in_the_last_step_though_the_host_is_steps_ahead(tmp_path_factory):
    result = analyze(unpacked("one_gpu", tmp_path_factory) / "leak_pytorch/rank0.json")
    moment = moment_of(result, "memory")
    assert moment["step"] == result.steps["step"].max()
    assert result.memory_peaks["time_ns"][0] < moment["start_ns"]
