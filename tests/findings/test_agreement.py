"""A gain must not depend on how many steps are replayed, or on the unit of time."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from agreement import check_all
from helpers import MS, analyze, run_job, shared, sql, unpacked

from benchmarks.simulate import Job


@pytest.mark.parametrize("most_steps", [1, 2, 9])
def test_a_slow_host_gains_the_same_in_few_replayed_steps(most_steps, monkeypatch):
    monkeypatch.setattr("nsys_recipes.replay.building.steps._MOST_STEPS", most_steps)
    first = analyze(shared("frameworks/ddp_slow_host2_kineto")).findings[0]
    assert first["ranks"] == [2] and first["gain_ns"] == pytest.approx(106 * MS, rel=0.1)


@pytest.mark.parametrize("most_steps", [1, 2, 9])
def test_pauses_that_the_replayed_steps_miss_still_count(most_steps, monkeypatch):
    monkeypatch.setattr("nsys_recipes.replay.building.steps._MOST_STEPS", most_steps)
    pauses = {(rank, step): 8 * MS for rank in range(2) for step in (2, 5, 8)}
    first = run_job(Job(dp=2, steps=9, pauses=pauses)).findings[0]
    assert "in bursts" in first["text"]
    assert first["gain_ns"] == pytest.approx(3 * 8 * MS / 9, rel=0.15)


def slowed(folder, factor):
    """A copy of some SQLite exports in which all takes `factor` times as long."""
    copy = Path(shutil.copytree(folder, "slowed"))
    timed = "SELECT tbl_name FROM sqlite_master, pragma_table_info(tbl_name) c WHERE c.name = 'end'"
    session = "TARGET_INFO_SESSION_START_TIME"
    zero = None
    for path in sorted(copy.glob("*.sqlite")):
        with closing(sqlite3.connect(path)) as database:
            tables = [name for (name,) in database.execute(timed)]
            (start,) = database.execute(f"SELECT utcEpochNs FROM {session}").fetchone()
        zero = zero or start
        times = f"start = start * {factor}, end = end * {factor}"
        sql(path, "".join(f"UPDATE {name} SET {times};" for name in tables))
        sql(path, f"UPDATE {session} SET utcEpochNs = {zero + (start - zero) * factor}")
    return copy


@pytest.mark.parametrize(
    ("archive", "name", "scenario"),
    [
        ("frameworks", "jax_tp4", "tp=0"),
        ("frameworks", "jax_dp4", "dp=0"),
        ("reruns", "tp2_pp2_slow_gpu1", "no-straggler"),
    ],
)
def test_gains_keep_their_share_in_another_unit_of_time(archive, name, scenario, tmp_path_factory):
    folder = unpacked(archive, tmp_path_factory) / name
    results = [analyze(each) for each in (folder, slowed(folder, 10))]
    shares = [each.what_if(scenario)["gain_ns"] / each.summary["step_ns"] for each in results]
    assert shares[0] > 0.05 and shares[1] == pytest.approx(shares[0], abs=0.02)


@pytest.mark.parametrize("seed", range(12))
def test_the_numbers_of_a_random_job_agree(seed):
    random = np.random.default_rng(seed)
    tp, pp, dp = (int(random.choice(sizes)) for sizes in ((1, 2), (1, 2, 4), (2, 4)))
    rank = int(random.integers(tp * pp * dp))
    faults = [
        {"slow_gpu": {rank: random.uniform(1.05, 3)}},
        {"slow_host": {rank: int(random.uniform(1, 30) * MS)}},
        {"length_spread": random.uniform(0.05, 0.3)},
        {"stage_layers": {pp - 1: 5}},
        {"slow_links": {("dp", rank): random.uniform(2, 10)}},
        {"overlap": False, "sharding": "optimizer"},
    ]
    one, other = (faults[index] for index in random.choice(len(faults), 2, replace=False))
    job = Job(tp=tp, pp=pp, dp=dp, layers=2, jitter=0.03, seed=seed, **one, **other)
    check_all(run_job(job))
