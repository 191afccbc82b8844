"""How often the right cause is named in generated jobs, and how often a false one.

    python -m benchmarks.verdicts [--jobs 440] [--seed 0]

Every job is uneven and noisy. Every second one also has a fault of random place and size.
"""

import argparse
import math
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

import nsys_recipes

from .simulate import US, Job, simulate
from .synthetic import Capture, write_ranks

_LAYOUTS = (
    Job(dp=4),
    Job(dp=8, sharding="weights"),
    Job(dp=16, overlap=False),
    Job(tp=2, dp=4, sequence_parallel=True),
    Job(tp=4, dp=4, sharding="optimizer"),
    Job(tp=2, dp=4, ep=2),
    Job(pp=4),
    Job(pp=2, dp=4),
    Job(pp=4, dp=2, tied_embeddings=True),
    Job(tp=2, pp=2, dp=2, inline=True),
    Job(tp=2, pp=2, dp=4),
)
_RANKS_PER_HOST = 4
_SHARE_WITH_RANDOM_LENGTHS = 0.25
_SECOND = 10**9

_FINDINGS = {"straggler", "imbalance", "slow-link", "slow-stage", "stall", "hang"}
_WARNINGS = {"lost-records", "bad-events", "different-steps"}

# A kind of finding with the ranks at fault, or a warning's code with none.
Cause = tuple[str, tuple[int, ...]]
Random = np.random.Generator


class Case(NamedTuple):
    """A job, how it is recorded, and what is wrong with it."""

    job: Job
    capture: Capture
    cause: Cause | None = None


class Outcome(NamedTuple):
    """Of one case."""

    fault: str
    is_named: bool
    false_causes: list[Cause]


def _size(random: Random, low: float, high: float) -> float:
    """Small sizes, which are the hard ones, are as likely as large ones."""
    return math.exp(random.uniform(math.log(low), math.log(high)))


def _healthy(random: Random, layouts: list[Job]) -> Case:
    layout = layouts[random.integers(len(layouts))]
    speed = random.normal(1, random.uniform(0, 0.015), layout.world)
    head = random.uniform(0, 0.12)
    has_lengths = random.random() < _SHARE_WITH_RANDOM_LENGTHS
    job = replace(
        layout,
        layers=4,
        micro=layout.pp + 1,
        steps=int(random.integers(3, 11)),
        head=head,
        slow_gpu=dict(enumerate(speed)),
        jitter=random.uniform(0.005, 0.05),
        end_jitter_ns=int(random.integers(5 * US)),
        step_spread=random.uniform(0, 0.2),
        length_spread=has_lengths * random.uniform(0.05, 0.2),
        transfer_jitter=random.uniform(0, 0.3),
        host_jitter_ns=int(random.integers(200 * US)),
        seed=int(random.integers(2**31)),
    )
    hosts = range(job.world // _RANKS_PER_HOST)
    capture = Capture(
        step_ranges=bool(random.integers(2)),
        ranks_per_host=_RANKS_PER_HOST,
        clock_error_ns={host: int(random.normal(0, 2000 * US)) for host in hosts},
        drift_ppm={host: random.uniform(-30, 30) for host in hosts},
    )
    return Case(job, capture)


def _length_ns(job: Job) -> int:
    return max(int(stage.now.max()) for stage in simulate(job))


def _slowed(case: Case, ranks: range, random: Random, least: float = 1.1) -> Case:
    factor = _size(random, least, 4)
    speeds = case.job.slow_gpu | {rank: case.job.slow_gpu[rank] * factor for rank in ranks}
    return Case(replace(case.job, slow_gpu=speeds), case.capture, ("straggler", tuple(ranks)))


def _slow_gpu(case: Case, rank: int, random: Random) -> Case:
    return _slowed(case, range(rank, rank + 1), random)


def _slow_node(case: Case, rank: int, random: Random) -> Case:
    first = rank - rank % _RANKS_PER_HOST
    return _slowed(case, range(first, first + _RANKS_PER_HOST), random)


def _slow_gpus_of_a_stage(case: Case, rank: int, random: Random) -> Case:
    size = case.job.world // case.job.pp
    first = rank - rank % size
    return _slowed(case, range(first, first + size), random, least=1.2)


def _slow_host(case: Case, rank: int, random: Random) -> Case:
    delay_ns = int(_length_ns(case.job) / case.job.steps * _size(random, 0.1, 2))
    return Case(replace(case.job, slow_host={rank: delay_ns}), case.capture, ("straggler", (rank,)))


def _slow_link(case: Case, rank: int, random: Random) -> Case:
    job = replace(case.job, slow_links={("tp", rank): _size(random, 2, 10)})
    first = rank - rank % job.tp
    return Case(job, case.capture, ("slow-link", tuple(range(first, first + job.tp))))


def _slow_stage(case: Case, rank: int, random: Random) -> Case:
    stage = rank * case.job.pp // case.job.world
    job = replace(case.job, stage_layers={stage: round(case.job.layers * _size(random, 1.4, 3))})
    return Case(
        job, case.capture, ("slow-stage", tuple(sorted(job.grid()[stage].ravel().tolist())))
    )


def _stall(case: Case, rank: int, random: Random) -> Case:
    pause_ns = int(_length_ns(case.job) / case.job.steps * _size(random, 2, 300))
    pauses = {(rank, int(random.integers(1, case.job.steps))): pause_ns}
    return Case(replace(case.job, pauses=pauses), case.capture, ("stall", (rank,)))


def _hang(case: Case, rank: int, random: Random) -> Case:
    job = case.job
    stop_ns = _length_ns(job) + int(_size(random, 10, 600) * _SECOND)
    job = replace(job, steps=job.steps + 1, pauses={(rank, job.steps): 2 * stop_ns})
    stops = dict.fromkeys(range(job.world), stop_ns)
    capture = replace(case.capture, stop_ns=stops, aborts=bool(random.integers(2)))
    return Case(job, capture, ("hang", (rank,)))


def _kernel_count(job: Job) -> int:
    return min(len(stage.kernels) for stage in simulate(job))


def _lost_records(case: Case, rank: int, random: Random) -> Case:
    count = _kernel_count(case.job)
    first = int(count * random.uniform(0.1, 0.6))
    lost = slice(first, first + int(count * _size(random, 0.03, 0.3)))
    return Case(case.job, replace(case.capture, lost={rank: lost}), ("lost-records", ()))


def _impossible_duration(case: Case, rank: int, random: Random) -> Case:
    row = int(_kernel_count(case.job) * random.uniform(0, 0.6))
    return Case(case.job, replace(case.capture, too_long={rank: row}), ("bad-events", ()))


def _different_steps(case: Case, rank: int, random: Random) -> Case:
    job = replace(case.job, steps=2 * case.job.steps + int(random.integers(3, 6)))
    length_ns = _length_ns(job)
    part_ns = length_ns * (case.job.steps + 1) // job.steps
    first = rank - rank % _RANKS_PER_HOST
    late = range(first, first + _RANKS_PER_HOST)
    capture = replace(
        case.capture,
        late_start_ns=dict.fromkeys(late, length_ns - part_ns),
        stop_ns={other: part_ns for other in range(job.world) if other not in late},
    )
    return Case(job, capture, ("different-steps", ()))


class Fault(NamedTuple):
    """How to put it into a job, and the layouts in which it can be."""

    inject: Callable[[Case, int, Random], Case]
    fits: Callable[[Job], bool] = lambda job: True


def _has_peers(job: Job) -> bool:
    return job.world > job.pp


def _has_stages_within_nodes(job: Job) -> bool:
    return job.pp > 1 and job.world // job.pp <= _RANKS_PER_HOST


FAULTS = {
    "Slow GPU, 1.1 to 4 times": Fault(_slow_gpu, _has_peers),
    "Slow GPUs of a whole stage, 1.2 to 4 times": Fault(
        _slow_gpus_of_a_stage, _has_stages_within_nodes
    ),
    "Slow node, 1.1 to 4 times": Fault(_slow_node, lambda job: job.tp * job.dp > _RANKS_PER_HOST),
    "Slow host, 0.1 to 2 steps": Fault(_slow_host, _has_peers),
    "Slow link, 2 to 10 times": Fault(_slow_link, lambda job: job.tp > 1),
    "Slow stage, 1.5 to 3 times": Fault(_slow_stage, lambda job: job.pp > 1),
    "Stall, 2 to 300 steps": Fault(_stall),
    "Hang, 10 to 600 s": Fault(_hang),
    "Lost records, 3 to 30%": Fault(_lost_records),
    "Impossible duration": Fault(_impossible_duration),
    "Different steps": Fault(_different_steps, lambda job: job.world > _RANKS_PER_HOST),
}
HEALTHY = "None"


def make_case(seed: int, number: int) -> tuple[str, Case]:
    """Even numbers are healthy, and odd ones take the faults in turn."""
    random = np.random.default_rng([seed, number])
    if number % 2 == 0:
        return HEALTHY, _healthy(random, list(_LAYOUTS))
    name = list(FAULTS)[number // 2 % len(FAULTS)]
    case = _healthy(random, list(filter(FAULTS[name].fits, _LAYOUTS)))
    return name, FAULTS[name].inject(case, int(random.integers(case.job.world)), random)


def analyse(case: Case) -> nsys_recipes.Result:
    """Write the job's exports, and read them as a user's would be."""
    with tempfile.TemporaryDirectory() as folder:
        reports = Path(folder, "reports")
        for _ in write_ranks(case.job, reports, case.capture):
            pass
        return nsys_recipes.analyze(reports, mode="none", export_dir=Path(folder, "cache"))


def judge(seed: int, number: int) -> Outcome:
    """Imbalance is true where sequence lengths vary, and only if no rank is blamed for it."""
    fault, case = make_case(seed, number)
    result = analyse(case)
    named: set[Cause] = {
        (each["kind"], tuple(each["ranks"]))
        for each in result.findings
        if each["kind"] in _FINDINGS
    }
    named |= {(each["code"], ()) for each in result.warnings if each["code"] in _WARNINGS}
    true = {case.cause, ("imbalance", ()) if case.job.length_spread else None}
    return Outcome(fault, case.cause in named, sorted(named - true))


def run(jobs: int, seed: int) -> list[Outcome]:
    """On all cores."""
    with ProcessPoolExecutor() as pool:
        return list(pool.map(judge, [seed] * jobs, range(jobs)))


def table(outcomes: list[Outcome]) -> str:
    """In Markdown."""
    rows = pd.DataFrame(outcomes)
    by_fault = {name: rows[rows["fault"] == name] for name in FAULTS}
    by_fault |= {"**All faults**": rows[rows["fault"] != HEALTHY]}
    by_fault |= {"**None**": rows[rows["fault"] == HEALTHY]}
    lines = ["| Fault | Jobs | Named rightly | With a false cause |", "|---|---|---|---|"]
    for name, own in by_fault.items():
        named = "" if HEALTHY in name else own["is_named"].sum()
        lines.append(f"| {name} | {len(own)} | {named} | {own['false_causes'].map(bool).sum()} |")
    return "\n".join(lines)


def main() -> None:
    """Print each case that went wrong, and then the table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=440)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    outcomes = run(arguments.jobs, arguments.seed)
    for number, (fault, is_named, false_causes) in enumerate(outcomes):
        if false_causes or not (is_named or fault == HEALTHY):
            print(f"Job {number}, {fault}: named {is_named}, false causes {false_causes}")
    print(table(outcomes))


if __name__ == "__main__":
    main()
