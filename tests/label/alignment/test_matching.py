from dataclasses import replace

import numpy as np
import pytest
from helpers import JOB, MS, analyze, found_waits, named, sql, true_waits

from benchmarks.simulate import Job
from benchmarks.synthetic import KERNEL, write_job
from nsys_recipes.label.alignment.collectives import rows_of_partners
from nsys_recipes.label.alignment.messages import Correspondent, Exchanges, match_messages
from nsys_recipes.label.alignment.sequences import Sequence
from nsys_recipes.trace.model import NONE, Op


@pytest.mark.slow
@pytest.mark.parametrize("errors", [{}, {1: 4_000 * MS}])
def test_captures_that_start_at_different_points(errors, tmp_path):
    late = {1: 41 * MS, 2: 77 * MS, 4: 130 * MS, 7: 9 * MS}
    job = replace(JOB, steps=8, slow_gpu={2: 1.2})
    truth = write_job(job, tmp_path, late_start_ns=late, ranks_per_host=4, clock_error_ns=errors)
    result = analyze(tmp_path)
    assert 0.6 < result.summary["matched_share"] < 1
    last = result.steps[result.steps["step"] == result.steps["step"].max()].set_index("rank")
    for (rank, role), wait in true_waits(truth.query("step == 7")).items():
        assert last.loc[rank, f"{role}_wait_ns"] == pytest.approx(wait, abs=1000)
    assert named(result) == [(2, "gpu")]


def test_a_lost_record_leaves_one_collective_unmatched(tmp_path):
    truth = write_job(Job(tp=2, layers=2), tmp_path, form="sqlite")
    lost = truth.query("rank == 1 and role == 'tp'").iloc[70]
    sql(tmp_path / "rank1.sqlite", f"DELETE FROM {KERNEL} WHERE start = {lost['start']}")
    result = analyze(tmp_path)
    table = result.communicators.query("role == 'tp'").iloc[0]
    assert table["kernels"] - table["matched"] == 1
    assert found_waits(result)[1, "tp"] == true_waits(truth)[1, "tp"] - lost["wait"]


def sequence(calls, early=0, op=Op.ALL_REDUCE, size=64):
    """Call n ends at n ms. Its row is its place in the sequence."""
    end = np.array(calls) * MS
    ones = np.ones(len(end), int)
    return Sequence(end - 100_000 - early, end, np.arange(len(end)), ones * op, ones * size, -ones)


@pytest.mark.parametrize("seed", range(30))
def test_each_call_meets_itself_whatever_was_cut_or_lost(seed):
    random = np.random.default_rng(seed)
    recorded = [list(range(60))]
    for _ in range(3):
        lost = random.integers(20, 40, 2)
        calls = range(random.integers(10), 60 - random.integers(10))
        recorded.append([call for call in calls if call not in lost])
    sequences = [sequence(calls, random.integers(0, 500_000, len(calls))) for calls in recorded]
    expected = [
        [own.index(call) if call in own else NONE for call in range(60)] for own in recorded
    ]
    assert [rows_of_partners(sequences[0], own, 1000).tolist() for own in sequences] == expected


@pytest.mark.parametrize(
    "other",
    [
        sequence(range(20), size=128),
        sequence(range(20), op=Op.ALL_GATHER),
        sequence(np.arange(20) + 0.5),
        sequence(np.arange(20) + np.tile([0, 0.5], 10)),
    ],
    ids=["size", "operation", "never together", "together now and then"],
)
def test_other_calls_are_not_matched(other):
    assert (rows_of_partners(sequence(range(20)), other, slack_ns=1000) == NONE).all()


def correspondent(position, messages, sizes):
    """Position 0 sends message n at n ms, and position 1 has it 0.3 ms later."""
    start = np.array(messages) * MS
    peer = np.full(len(start), 1 - position)
    exchanges = Exchanges(start, start + 300_000, np.arange(len(start)), peer == 1, peer, sizes)
    return Correspondent(position, exchanges, start[0], start[-1] + 300_000)


def test_messages_are_paired_by_time_and_checked_by_size():
    sender = correspondent(0, range(8), np.arange(8))
    (pairs,) = match_messages([correspondent(1, range(3, 12), np.arange(3, 12)), sender], 1000)
    assert (pairs.sender, pairs.receiver) == (1, 0)
    assert (pairs.sent.tolist(), pairs.received.tolist()) == ([3, 4, 5, 6, 7], [0, 1, 2, 3, 4])
    assert match_messages([correspondent(1, range(3, 12), np.arange(9)), sender], 1000) == []


def test_a_sender_may_run_ahead_of_its_receiver():
    sizes = np.zeros(4, int)
    sender = correspondent(0, [0, 1, 2, 3], sizes)._replace(last_ns=99 * MS)
    (pairs,) = match_messages([sender, correspondent(1, [0, 10, 11, 12], sizes)], 1000)
    assert pairs.sent.tolist() == pairs.received.tolist() == [0, 1, 2, 3]


def test_a_senders_clock_that_is_a_little_ahead_shifts_no_message():
    """By the clocks, each receive ends 0.1 ms before its send starts."""
    sizes = np.zeros(6, int)
    sender = correspondent(0, range(6), sizes)
    receiver = correspondent(1, np.arange(6) - 0.4, sizes)
    (pairs,) = match_messages([sender, receiver], slack_ns=200_000)
    assert pairs.sent.tolist() == pairs.received.tolist() == list(range(6))
