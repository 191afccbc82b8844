"""A schedule's step, against the papers' formulas and a brute-force measure of overlap."""

import itertools

import numpy as np
import pytest

from nsys_recipes.common.pass_orders import Schedule
from nsys_recipes.common.vocabulary import SCHEDULE_TITLES
from nsys_recipes.replay.schedules.actions import Runtime
from nsys_recipes.replay.schedules.timing import StepCosts, StepGraph, time_under


def step_of(schedule, runtime, message=0.0, loss=0.0, reduce=0.0, buffered=False):
    """The step if a stage's forward, input and weight passes each take 1 in all its chunks."""
    passes = np.tile([[1], [2], [1], [1]], (schedule.virtual_stages, 1, 1)) / schedule.chunks
    nothing = np.zeros((schedule.virtual_stages, 1))
    one = np.ones(1)
    costs = StepCosts(
        passes, nothing, nothing, nothing + reduce, message * one, 0 * one, loss * one
    )
    return StepGraph(schedule, runtime, buffered).replay(costs).step_ns[0]


@pytest.mark.parametrize(
    ("name", "chunks", "runtime", "bubble"),
    [
        ("1f1b", 1, Runtime.MEGATRON, 3 * 3),
        ("1f1b", 1, Runtime.PYTORCH, 3 * 3),
        ("gpipe", 1, Runtime.PYTORCH, 3 * 3),
        ("interleaved", 2, Runtime.MEGATRON, 3 * 3 / 2),
        ("interleaved", 4, Runtime.MEGATRON, 3 * 3 / 4),
        ("interleaved", 2, Runtime.MEGATRON_WITHOUT_OVERLAP, 3 * 3 / 2),
    ],
)
def test_without_transfers_the_bubble_is_the_textbooks(name, chunks, runtime, bubble):
    assert step_of(Schedule(name, 4, chunks, 16), runtime) == pytest.approx(16 * 3 + bubble)


def test_zbv_has_less_than_half_the_bubble():
    assert 16 * 3 < step_of(Schedule("zbv", 4, 2, 16), Runtime.PYTORCH) < 16 * 3 + 9 / 2


def test_one_stream_makes_interleaving_slower_and_two_do_not():
    plain, interleaved = Schedule("1f1b", 4, 1, 8), Schedule("interleaved", 4, 2, 8)
    slow = {"message": 0.15, "loss": 0.25}
    assert step_of(interleaved, Runtime.PYTORCH, **slow) > step_of(plain, Runtime.PYTORCH, **slow)
    assert step_of(interleaved, Runtime.MEGATRON, **slow) < step_of(plain, Runtime.MEGATRON, **slow)


def test_reducing_does_not_hold_up_the_last_send():
    assert step_of(Schedule("1f1b", 4, 1, 8), Runtime.PYTORCH, reduce=5) == 11 * 3 + 5


def test_no_schedule_deadlocks_or_beats_its_work():
    sizes = itertools.product(SCHEDULE_TITLES, (1, 2, 3, 4), (1, 2, 3), (1, 4, 6, 8))
    schedules = [each for each in itertools.starmap(Schedule, sizes) if not each.flaw]
    for schedule, runtime, buffered in itertools.product(schedules, Runtime, (False, True)):
        if runtime.offers(schedule.name) and not runtime.flaw_of(schedule):
            step = step_of(schedule, runtime, message=0.1, buffered=buffered)
            assert step >= 3 * schedule.micro_batches, schedule


@pytest.mark.parametrize("seed", range(20))
def test_time_under_against_counting(seed):
    random = np.random.default_rng(seed)
    cover, asked = (np.sort(random.integers(0, 40, (2, count)), axis=0) for count in (seed % 6, 8))
    covered = {time for start, end in cover.T for time in range(start, end)}
    expected = [len(covered.intersection(range(start, end))) for start, end in asked.T]
    assert time_under(*cover.astype(float), *asked).tolist() == expected
