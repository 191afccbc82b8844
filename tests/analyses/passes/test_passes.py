"""Passes and schedules: of real frameworks' traces, and of stretches made from each schedule."""

import itertools
import json

import pytest
from helpers import analyze, run_job, shared, unpacked

from benchmarks.simulate import Job
from nsys_recipes.analyses.passes.schedule import common_schedule
from nsys_recipes.common.pass_orders import FORWARD, Pass, Schedule, as_run
from nsys_recipes.common.vocabulary import SCHEDULE_TITLES
from nsys_recipes.label.passes.recognition import Place, Stretch, fit_stretches
from nsys_recipes.replay.schedules.actions import Exchange, Runtime, actions_of

KERNELS = (16, 34, 20, 14)  # of a forward, backward, input and weight pass


@pytest.fixture(scope="module")
def plans(tmp_path_factory):
    return unpacked("plans", tmp_path_factory)


def stretches_of(schedule, stage, actions):
    """What a trace would show of these actions, and the kernels of each pass."""
    stretches, kernels, exchanged = [], [], True
    for action in actions:
        exchanged |= isinstance(action, Exchange)
        if isinstance(action, Pass) and (done := as_run(schedule, stage, action)):
            kernels.append(KERNELS[done.kind])
            own = Stretch(done.kind == FORWARD, kernels[-1], exchanged)
            if not exchanged and stretches[-1].is_forward == own.is_forward:
                own = stretches.pop()
                own = own._replace(kernels=own.kernels + kernels[-1])
            stretches.append(own)
            exchanged = False
    return tuple(stretches), tuple(kernels)


@pytest.mark.parametrize("name", SCHEDULE_TITLES)
def test_each_schedule_is_told_from_all_others(name):
    sizes = itertools.product((2, 3, 5), (1, 2, 3), (6, 10, 15))
    schedules = [each for size in sizes if not (each := Schedule(name, *size)).flaw]
    for schedule, runtime in itertools.product(schedules, Runtime):
        if runtime.offers(name) and not runtime.flaw_of(schedule):
            fits = []
            for stage, actions in enumerate(actions_of(schedule, runtime)):
                stretches, kernels = stretches_of(schedule, stage, actions)
                fits.append(fit_stretches(Place(stage, schedule.stages), stretches))
                assert fits[-1].kernels == kernels, (schedule, stage)
            assert common_schedule(each.schedules for each in fits) == schedule


def test_an_unknown_order_keeps_its_stretches():
    stretches = tuple(Stretch(letter == "F", 8, True) for letter in "FFBBFFBB")
    assert fit_stretches(Place(0, 4), stretches) == ((), (8,) * 8)


def check_passes(result, job):
    """Each micro-batch goes through every chunk once, and gets there after it left the last."""
    assert result.summary["job"].items() >= job.items()
    passes, stages, chunks = result.passes, result.layout["pp"], job["chunks"]
    assert passes.notna().all().all() and (passes["end_ns"] > passes["start_ns"]).all()
    is_upward = (job["schedule"] in ("zbv", "dualpipev")) & (passes["chunk"] == 1)
    place = passes["chunk"] * stages + passes["stage"].where(
        ~is_upward, stages - 1 - passes["stage"]
    )
    passes = passes.assign(place=place, pipeline=passes["rank"] % (len(result.ranks) // stages))
    way = [*range(stages * chunks), *reversed(range(stages * chunks))]
    by_batch = passes[passes["kind"] != "weight"].sort_values("end_ns")
    by_batch = by_batch.groupby(["pipeline", "step", "micro_batch"])["place"].agg(list)
    assert all(each == way for each in by_batch)
    assert len(by_batch) == passes.groupby(["pipeline", "step"]).ngroups * job["micro_batches"]
    for _, own in passes.groupby("rank"):
        assert (own["start_ns"].to_numpy()[1:] >= own["end_ns"].to_numpy()[:-1]).all()
    steps = result.steps
    computing_ns = (steps["compute_ns"] + steps["overlap_ns"]).sum()
    assert (passes["end_ns"] - passes["start_ns"]).sum() > 0.9 * computing_ns


def true_job(folder):
    job = json.loads((folder / "expected.json").read_text())["job"]
    return {key: job[key] for key in ("schedule", "chunks", "micro_batches")}


@pytest.mark.parametrize(
    "name", ["b-pp4-dualpipev", "b-pp4-zero-bubble", "b-pp2-dp2", "uneven-pp4-interleaved"]
)
def test_own_recordings(name, plans):
    result = analyze(plans / name)
    check_passes(result, true_job(plans / name))
    layers = json.loads((plans / name / "expected.json").read_text())["layers"]
    by_stage = layers[:: len(layers) // result.layout["pp"]]
    assert result.summary["replay"]["schedule"]["layers"] == list(map(sum, by_stage))


@pytest.mark.parametrize("name", ["mega_vpp", "titan_interleaved", "titan_zbv"])
def test_shared_recordings(name, newest_nsys):
    folder = shared(f"changes/{name}")
    result = analyze(folder, nsys_path=newest_nsys)
    check_passes(result, true_job(folder))
    weights = (result.passes["kind"] == "weight").groupby(result.passes["stage"]).sum()
    assert weights.tolist() == ([32, 64, 64, 64] if name == "titan_zbv" else [0] * 4)


def test_without_a_pipeline_the_passes_are_the_micro_batches():
    result = run_job(Job(dp=2, layers=2, micro=3, steps=3))
    step = result.passes.query("rank == 1 and step == 1")
    assert step["micro_batch"].tolist() == [0, 0, 1, 1, 2, 2] and set(step["stage"]) == {0}
    assert result.summary["job"]["schedule"] is None


def test_an_unknown_schedule_has_passes_and_a_bubble(plans, monkeypatch):
    monkeypatch.setattr("nsys_recipes.label.passes.recognition.SCHEDULE_TITLES", ["1f1b"])
    fit_stretches.cache_clear()
    result = analyze(plans / "uneven-pp4-interleaved", mode="none", export_dir="cache")
    fit_stretches.cache_clear()
    assert result.summary["job"]["schedule"] is None and len(result.summary["bubble"]) == 4
    assert set(result.passes.groupby(["rank", "step", "kind"]).size()) == {16}
    assert result.passes["micro_batch"].isna().all()
    assert "does not show" in result.what_if("schedule=1f1b")["reason"]
