"""Jobs that are large in one way each, to show that the cost grows no faster than the job."""

import json
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from .simulate import COMPUTE_STREAM, NCCL_KERNELS, Array
from .synthetic import (
    KERNEL,
    NVTX,
    PUSH_POP_RANGE,
    RUNTIME,
    Capture,
    Tables,
    about_the_rank,
    launch_times,
    write_export,
)

_NS_PER_KERNEL = 20_000
_FIRST_NS = 10**6
_FIRST_COMMUNICATION_STREAM = 10_000
_RANGE_NAMES = 50


@dataclass(frozen=True)
class Shape:
    """How many of each a rank has. All ranks are members of all communicators."""

    ranks: int = 2
    steps: int = 10
    kernels: int = 60_000  # that compute
    names: int = 20  # of those
    streams: int = 1  # of those; they overlap at random
    collectives: int = 3_000
    communicators: int = 3  # each on a stream of its own
    ranges: int = 0
    subranges: int = 0

    @property
    def length_ns(self) -> int:
        """Of the capture."""
        return (self.kernels + self.collectives) * _NS_PER_KERNEL

    @property
    def flags(self) -> list[str]:
        """Those that ask for its sub-ranges, which fill half of the capture."""
        edges = np.linspace(0, self.length_ns / 1e9, 2 * self.subranges)
        ranges = [f"{start:.6f}-{end:.6f}" for start, end in edges.reshape(-1, 2)]
        return ["--subtimerange", *ranges] if ranges else []

    def tenfold(self, fields: tuple[str, ...]) -> "Shape":
        """With ten times as many of those."""
        return replace(self, **{name: 10 * getattr(self, name) for name in fields})


# The smaller job, and what grows. More streams, steps or communicators bring their own kernels.
AXES = {
    "kernels": (Shape(kernels=300_000), ("kernels",)),
    "communication kernels": (Shape(collectives=30_000), ("collectives",)),
    "communicators": (Shape(communicators=300), ("communicators", "collectives")),
    "streams": (Shape(streams=30), ("streams", "kernels")),
    "names": (Shape(names=5_000), ("names", "kernels")),
    "ranges": (Shape(ranges=100_000, kernels=100_000), ("ranges", "kernels")),
    "steps": (Shape(steps=300, streams=32), ("steps", "kernels", "collectives")),
    "sub-ranges": (Shape(subranges=300, kernels=300_000), ("subranges",)),
    "ranks": (Shape(ranks=32, kernels=20_000), ("ranks",)),
}


def _in_slots(slot: Array, slots: int, shape: Shape, random: np.random.Generator) -> pd.DataFrame:
    """Each kernel starts in the first half of its slot, and ends in the second."""
    width_ns = shape.length_ns / slots
    start, end = slot + (random.uniform(0.05, 0.45, (2, len(slot))) + [[0], [0.5]])
    return pd.DataFrame({"start": start * width_ns, "end": end * width_ns}).astype(np.int64)


def _kernels(shape: Shape, rank: int) -> pd.DataFrame:
    """In the order of their starts. A collective ends on all ranks at once."""
    own = np.random.default_rng([1, rank])
    number = np.arange(shape.kernels)
    slot, stream = np.divmod(number, shape.streams)
    computing = _in_slots(slot, slot[-1] + 1, shape, own).assign(
        streamId=COMPUTE_STREAM + stream, shortName=number % shape.names, communicator=-1
    )
    number = np.arange(shape.collectives)
    communicator = number % shape.communicators
    communicating = _in_slots(number, len(number), shape, own).assign(
        end=_in_slots(number, len(number), shape, np.random.default_rng(0))["end"],
        streamId=_FIRST_COMMUNICATION_STREAM + communicator,
        shortName=shape.names,
        communicator=communicator,
    )
    kernels = pd.concat([computing, communicating]).sort_values("start", ignore_index=True)
    return kernels.assign(start=kernels["start"] + _FIRST_NS, end=kernels["end"] + _FIRST_NS)


def _ranges(shape: Shape, kernels: pd.DataFrame, launch: Array) -> pd.DataFrame:
    """NCCL's calls, the steps, and a range around each of some launches."""
    rows = np.flatnonzero(kernels["communicator"] >= 0)
    payloads = [
        json.dumps({"NCCL communicator ID": 1000 + number, "Message size [bytes]": 2**20})
        for number in range(shape.communicators)
    ]
    calls = pd.DataFrame(
        {"start": launch[rows] - 5, "end": launch[rows] + 5, "text": "ncclAllReduce"}
    )
    calls["jsonText"] = np.array(payloads, object)[kernels["communicator"].to_numpy()[rows]]

    step = (kernels["start"] - _FIRST_NS) * shape.steps // shape.length_ns
    edges = pd.Series(launch).groupby(step).agg(["min", "max"])
    steps = pd.DataFrame({"start": edges["min"] - 90, "end": edges["max"] + 90})
    steps["text"] = "train_step " + steps.index.astype(str)

    around = launch[: shape.ranges]
    layers = pd.DataFrame({"start": around - 20, "end": around + 20})
    layers["text"] = "layers." + (layers.index % _RANGE_NAMES).astype(str)
    return pd.concat([calls, steps, layers], ignore_index=True)


def _tables(shape: Shape, rank: int) -> Tables:
    process = (1000 + rank) << 24
    thread = process | 1
    kernels = _kernels(shape, rank)
    kernels["correlationId"] = kernels.index + 1
    launch = launch_times(kernels["start"].to_numpy())
    names = [f"gemm_variant_{number}" for number in range(shape.names)]
    strings = [*names, NCCL_KERNELS["AllReduce"], "cudaLaunchKernel"]
    return {
        KERNEL: kernels.drop(columns="communicator").assign(
            globalPid=process, deviceId=rank % Capture.ranks_per_host, gridX=16
        ),
        RUNTIME: kernels[["correlationId"]].assign(
            start=launch, end=launch + 3, globalTid=thread, nameId=len(strings) - 1
        ),
        NVTX: _ranges(shape, kernels, launch).assign(eventType=PUSH_POP_RANGE, globalTid=thread),
        "StringIds": pd.DataFrame({"id": range(len(strings)), "value": strings}),
        **about_the_rank(rank, shape.ranks, Capture()),
    }


def write_shape(shape: Shape, folder: Path) -> None:
    """Each rank's Parquet export."""
    for rank in range(shape.ranks):
        write_export(_tables(shape, rank), folder / f"rank{rank}", "parquet")
