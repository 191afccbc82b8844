"""One rank of one job, as `record` starts it.

It sets its job up, writes `ready<rank>` into the job's folder and waits for a file `go` there.
Then it times steps, and writes the times, its layers and its memory to `result<rank>.json`.
"""

import argparse
import gc
import importlib
import json
import os
import time
from collections.abc import Callable
from pathlib import Path

import torch

from .catalog import JOBS
from .job import Training

_MODULES = {"megatron": ".megatron_training", "torchtitan": ".titan_training"}
_WARM_UP_STEPS = 3
# The timed steps, by profiler. Reports grow with each, and transfers over loopback vary.
_STEPS = {"none": 12, "nsys": 4, "pytorch": 2}


def _time(training: Training, steps: int, after: Callable[[], None] = lambda: None) -> list[float]:
    """Each step's milliseconds, up to the end of its work on the GPU."""
    times = []
    for _ in range(steps):
        start = time.perf_counter()
        training.step()
        torch.cuda.synchronize()
        times.append(round(1000 * (time.perf_counter() - start), 3))
        after()
    return times


def _with_pytorch_profiler(training: Training, trace: Path) -> list[float]:
    with torch.profiler.profile(
        schedule=torch.profiler.schedule(wait=0, warmup=1, active=_STEPS["pytorch"], repeat=1),
        record_shapes=True,
        profile_memory=True,
        on_trace_ready=lambda done: done.export_chrome_trace(str(trace)),
    ) as profiler:
        return _time(training, 1 + _STEPS["pytorch"], profiler.step)[1:]


def main() -> None:
    """Run the job that the command line names."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=JOBS)
    parser.add_argument("folder", type=Path)
    args = parser.parse_args()
    job, rank = JOBS[args.job], int(os.environ["RANK"])

    torch.cuda.set_device(0)
    store = (args.folder / "store").as_uri()
    torch.distributed.init_process_group("nccl", store, rank=rank, world_size=job.ranks)
    on_host = torch.distributed.new_group(backend="gloo")  # Its barrier launches no kernel.
    training = importlib.import_module(_MODULES[job.work.framework], __package__).set_up(job)
    gc.disable()  # A collection would land in one step by chance.
    (args.folder / f"ready{rank}").touch()
    while not (args.folder / "go").exists():
        time.sleep(0.1)

    _time(training, _WARM_UP_STEPS)
    torch.cuda.reset_peak_memory_stats()
    if job.profiler == "pytorch":
        times = _with_pytorch_profiler(training, args.folder / f"rank{rank}.pt.trace.json.gz")
    else:
        torch.cuda.profiler.start()  # Without nsys it does nothing.
        torch.distributed.barrier(on_host)
        times = _time(training, _STEPS[job.profiler])
        torch.distributed.barrier(on_host)  # Writing a report would slow the others' last step.
        torch.cuda.profiler.stop()
    memory = {
        "peak_allocated": torch.cuda.max_memory_allocated(),
        "peak_reserved": torch.cuda.max_memory_reserved(),
    }
    result = {"steps_ms": times, "layers": training.layers, "memory": memory}
    (args.folder / f"result{rank}.json").write_text(json.dumps(result))
    torch.distributed.barrier(on_host)


if __name__ == "__main__":
    main()
