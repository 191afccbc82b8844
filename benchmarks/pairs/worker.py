"""One rank of one run, as `record` starts it.

It sets its job up, writes `ready<rank>` into the run's folder and waits for a file `go` there.
Then it times steps, first without a profiler, and writes the times to `times<rank>.json`.
"""

import argparse
import gc
import itertools
import json
import os
import time
from collections.abc import Callable
from pathlib import Path

import torch

from . import training
from .catalog import PAIRS, SHAPES, STACKS, Pair
from .job import Job, Step


class Timer:
    """Runs a job's steps, and numbers them."""

    def __init__(self, step: Step) -> None:
        self._step = step
        self._numbers = itertools.count()

    def run(self, steps: int, after_each: Callable[[], None] = lambda: None) -> list[float]:
        """Each step's milliseconds, up to the end of its work on the GPU."""
        times = []
        for number in itertools.islice(self._numbers, steps):
            start = time.perf_counter()
            self._step(number)
            torch.cuda.synchronize()
            times.append(round(1000 * (time.perf_counter() - start), 3))
            after_each()
        return times


def _join_ranks(job: Job, rank: int, folder: Path) -> Callable[[], None]:
    """Connect the ranks, and return a barrier that launches no kernel."""
    if job.ranks == 1:
        return lambda: None
    if job.mpi:
        from mpi4py import MPI

        return lambda: MPI.COMM_WORLD.Barrier()
    # NCCL lets ranks share a GPU only if it takes them to be on different hosts.
    os.environ["NCCL_HOSTID"] = f"host{rank}"
    store = (folder / "store").as_uri()
    torch.distributed.init_process_group("nccl", store, rank=rank, world_size=job.ranks)
    on_host = torch.distributed.new_group(backend="gloo")
    return lambda: torch.distributed.barrier(on_host)


def _make_step(job: Job, rank: int) -> Step:
    if not job.uses_megatron:
        return training.make_step(job, rank)
    from . import megatron_training

    return megatron_training.make_step(job)


def _with_pytorch_profiler(timer: Timer, pair: Pair, warm_up: int, trace: Path) -> list[float]:
    with torch.profiler.profile(
        schedule=torch.profiler.schedule(
            wait=0, warmup=warm_up, active=pair.profiled_steps, repeat=1
        ),
        record_shapes=pair.profiler == SHAPES,
        with_stack=pair.profiler == STACKS,
        on_trace_ready=lambda done: done.export_chrome_trace(str(trace)),
    ) as profiler:
        return timer.run(warm_up + pair.profiled_steps, profiler.step)[warm_up:]


def _with_nsys(timer: Timer, pair: Pair, barrier: Callable[[], None]) -> list[float]:
    torch.cuda.profiler.start()
    barrier()
    times = timer.run(pair.profiled_steps)
    torch.cuda.profiler.stop()
    return times


def main() -> None:
    """Run the job that the command line names."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pair", choices=PAIRS)
    parser.add_argument("side", choices=["before", "after"])
    parser.add_argument("profiler", choices=["none", "pytorch", "nsys"])
    parser.add_argument("folder", type=Path)
    args = parser.parse_args()
    pair = PAIRS[args.pair]
    job = pair.before if args.side == "before" else pair.after
    rank = int(os.environ["PMI_RANK" if job.mpi else "RANK"])

    torch.manual_seed(rank)
    torch.cuda.set_device(0)
    barrier = _join_ranks(job, rank, args.folder)
    timer = Timer(_make_step(job, rank))
    gc.disable()  # A collection would land in one step by chance.
    (args.folder / f"ready{rank}").touch()
    while not (args.folder / "go").exists():
        time.sleep(0.1)

    timer.run(job.warm_up_steps)
    times = {}
    if args.profiler == "nsys":
        times["profiled"] = _with_nsys(timer, pair, barrier)
    else:
        times["unprofiled"] = timer.run(20 if job.ranks == 1 else 12)
    if args.profiler == "pytorch":
        trace = args.folder / f"rank{rank}.pt.trace.json.gz"
        times["profiled"] = _with_pytorch_profiler(timer, pair, job.warm_up_steps, trace)
    (args.folder / f"times{rank}.json").write_text(json.dumps(times))
    barrier()


if __name__ == "__main__":
    main()
