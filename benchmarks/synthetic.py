"""Write a simulated job as nsys exports or as a PyTorch trace."""

import hashlib
import itertools
import json
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from .simulate import COMPUTE_STREAM, US, Array, Job, Stage, simulate

EPOCH_NS = 1_800_000_000 * 10**9
KERNEL, RUNTIME = "CUPTI_ACTIVITY_KIND_KERNEL", "CUPTI_ACTIVITY_KIND_RUNTIME"
NVTX = "NVTX_EVENTS"
Tables = dict[str, pd.DataFrame]

PUSH_POP_RANGE = 59  # NVTX's eventType

# Between launches, and between the NCCL calls before one. All of a kernel's calls must fit.
_LAUNCH_SPACING_NS = 200
_CALL_SPACING_NS = 20


@dataclass(frozen=True)
class Capture:
    """How a simulated job is recorded."""

    ranks: tuple[int, ...] | None = None  # those recorded
    nvtx: bool = True
    payloads: bool = True
    step_ranges: bool = True
    ranks_per_host: int = 8
    clock_error_ns: dict[int, int] = field(default_factory=dict)  # by host
    drift_ppm: dict[int, float] = field(default_factory=dict)  # by host
    late_start_ns: dict[int, int] = field(default_factory=dict)  # by rank
    stop_ns: dict[int, int] = field(default_factory=dict)  # by rank
    aborts: bool = (
        False  # kernels that run at the stop end then; otherwise only their launches stay
    )
    lost: dict[int, slice] = field(default_factory=dict)  # by rank: kernels, but not their launches
    too_long: dict[int, int] = field(default_factory=dict)  # by rank: a kernel that claims 3 s
    repeat: int = 1  # the whole timeline, end to end
    command: str = ""
    form: str = "parquet"  # or "sqlite"


class _Program:
    """What the ranks of a stage have in common."""

    def __init__(self, stage: Stage) -> None:
        self.stage, kernels = stage, stage.kernels
        self.table = pd.DataFrame(
            [(k.name, k.stream, k.step, k.role) for k in kernels],
            columns=["name", "stream", "step", "role"],
        )
        self.blocks = np.array([k.blocks for k in kernels])
        width = len(stage.ranks)
        self.start, self.end, self.wait = (
            np.array([np.broadcast_to(getattr(k, name), width) for k in kernels])
            for name in ("start", "end", "wait")
        )
        # A row per NCCL call. Its slot counts back from its kernel's launch.
        rows, peers = [], []
        for row, kernel in enumerate(kernels):
            calls = list(kernel.calls)
            if calls and calls[0][0] in ("Send", "Recv"):
                calls = [("GroupStart", -1, -1), *calls, ("GroupEnd", -1, -1)]
            for slot, (name, size, peer) in enumerate(calls, 1 - len(calls)):
                rows.append((row, slot, f"nccl{name}", kernel.communicator, size))
                peers.append(np.broadcast_to(peer, width))
        self.calls = pd.DataFrame(rows, columns=["row", "slot", "name", "communicator", "size"])
        self.peers = np.array(peers).reshape(-1, width)

    def truth(self, place: int) -> pd.DataFrame:
        times = {
            "start": self.start[:, place],
            "end": self.end[:, place],
            "wait": self.wait[:, place],
        }
        return self.table.assign(rank=self.stage.ranks[place], stage=self.stage.index, **times)

    def payloads(self, place: int) -> Array:
        calls = self.calls.assign(peer=self.peers[:, place])[["communicator", "size", "peer"]]
        texts = []
        for communicator, size, peer in calls.drop_duplicates().itertuples(index=False):
            key = repr((communicator, self.stage.members(communicator, place), self.stage.job.seed))
            fields = {
                "NCCL communicator ID": int(hashlib.sha256(key.encode()).hexdigest()[:16], 16),
                "Message size [bytes]": size,
            }
            if peer >= 0:
                fields["Peer rank"] = peer
            texts.append(json.dumps(fields) if size >= 0 else None)
        return np.take(
            np.array(texts, object), np.asarray(calls.groupby(list(calls), sort=False).ngroup())
        )


def launch_times(start: Array) -> Array:
    """The host launches in program order, just ahead of the GPU."""
    spacing = _LAUNCH_SPACING_NS * np.arange(len(start))
    latest_possible = np.minimum.accumulate((start - spacing)[::-1])[::-1]
    return np.asarray(latest_possible + spacing - US // 2)


def _ranges(program: _Program, place: int, capture: Capture, launch: Array) -> pd.DataFrame:
    """NCCL's calls, with `step` at -1, and a range around each step's launches."""
    calls = program.calls
    middle = launch[calls["row"].to_numpy(int)] + _CALL_SPACING_NS * calls["slot"].to_numpy(int)
    ranges = pd.DataFrame({"start": middle - 5, "end": middle + 5, "text": calls["name"]})
    payloads = program.payloads(place) if capture.payloads and len(calls) else None
    ranges = ranges.assign(jsonText=payloads, step=-1)
    if not capture.step_ranges:
        return ranges
    edges = pd.Series(launch).groupby(program.table["step"]).agg(["min", "max"])
    steps = pd.DataFrame({"start": edges["min"] - 90, "end": edges["max"] + 90})
    steps = steps.assign(text="", jsonText=None, step=edges.index)
    return pd.concat([ranges, steps], ignore_index=True)


def about_the_rank(rank: int, world: int, capture: Capture) -> Tables:
    """The tables with its clock, its host and its command line."""
    host = rank // capture.ranks_per_host
    session = EPOCH_NS + capture.clock_error_ns.get(host, 0) + capture.late_start_ns.get(rank, 0)
    variables = [f'RANK="{rank}"', f'WORLD_SIZE="{world}"']
    settings = [("PROCESS_0:ENVIRONMENT_VARIABLE", value) for value in variables]
    for position, word in enumerate(capture.command.split()):
        settings.append((f"PROCESS_0:ARGUMENT_{position}", word))
    return {
        "TARGET_INFO_SESSION_START_TIME": pd.DataFrame({"utcEpochNs": [session]}),
        "TARGET_INFO_SYSTEM_ENV": pd.DataFrame({"name": ["Hostname"], "value": [f"node{host}"]}),
        "META_DATA_CAPTURE": pd.DataFrame(settings, columns=["name", "value"]),
    }


def _stop(tables: Tables, stop_ns: int, aborts: bool) -> None:
    """End the capture at that moment, until which the host keeps polling the GPU."""
    for name in tables.keys() & {KERNEL, RUNTIME, NVTX}:
        table = tables[name][tables[name]["start"] < stop_ns]
        is_finished = (table["end"] <= stop_ns) | (aborts and name == KERNEL)
        tables[name] = table[is_finished].assign(end=table["end"][is_finished].clip(upper=stop_ns))
    poll = tables[RUNTIME].tail(1).assign(start=stop_ns, end=stop_ns, correlationId=0, nameId=0)
    tables[RUNTIME] = pd.concat([tables[RUNTIME], poll])


def _spoil(tables: Tables, rank: int, capture: Capture) -> None:
    """Do to a rank's records what the capture says."""
    if rank in capture.stop_ns:
        _stop(tables, capture.stop_ns[rank] - capture.late_start_ns.get(rank, 0), capture.aborts)
    kernels = tables[KERNEL]
    if rank in capture.too_long:
        kernels.loc[kernels.index[capture.too_long[rank]], "end"] += 3 * 10**9
    if rank in capture.lost:
        tables[KERNEL] = kernels.drop(index=kernels.index[capture.lost[rank]])
    if drift := capture.drift_ppm.get(rank // capture.ranks_per_host, 0) / 1e6:
        for name in tables.keys() & {KERNEL, RUNTIME, NVTX}:
            times = tables[name][["start", "end"]]
            tables[name] = tables[name].assign(**(times + (times * drift).astype(np.int64)))


def _tables(program: _Program, place: int, capture: Capture, period: int) -> Tables:
    """The export of the rank at `place` in the stage. `period` is the whole timeline's length."""
    job, truth = program.stage.job, program.truth(place)
    rank = int(program.stage.ranks[place])

    def as_captured(table: pd.DataFrame, *times: str) -> pd.DataFrame:
        """Repeated end to end, and without what starts before the capture does."""
        turn = np.repeat(np.arange(capture.repeat), len(table))
        table = table.iloc[np.tile(np.arange(len(table)), capture.repeat)].reset_index(drop=True)
        shift = turn * period - capture.late_start_ns.get(rank, 0)
        table = table.assign(
            turn=turn, **{name: table[name].astype(np.int64) + shift for name in times}
        )
        return table[table["start"] >= 0]

    process = 1 << 48 | (1000 + rank) << 24  # nsys's globalPid
    thread = process | 1
    launch = launch_times(truth["start"].to_numpy())
    codes, names = pd.factorize(truth["name"])
    strings = [*names, *(name.partition("<")[0] for name in names), "cudaLaunchKernel"]
    kernels = truth[["start", "end"]].assign(
        deviceId=rank % capture.ranks_per_host,
        streamId=truth["stream"],
        globalPid=process,
        demangledName=codes,
        shortName=codes + len(names),
        gridX=np.where(truth["role"] == "other", 1, program.blocks),
        launch=launch,
    )
    kernels = as_captured(kernels, "launch", "start", "end")
    kernels["correlationId"] = np.arange(1, len(kernels) + 1)
    runtime = kernels[["correlationId"]].assign(
        start=kernels["launch"],
        end=kernels["launch"] + 3,
        globalTid=thread,
        nameId=len(strings) - 1,
    )
    tables = {
        KERNEL: kernels.drop(columns=["launch", "turn"]),
        RUNTIME: runtime[runtime["start"] >= 0],
        "StringIds": pd.DataFrame({"id": range(len(strings)), "value": strings}),
        **about_the_rank(rank, job.world, capture),
    }
    if capture.nvtx:
        ranges = as_captured(_ranges(program, place, capture, launch), "start", "end")
        is_step = ranges["step"] >= 0
        number = ranges["step"] + ranges["turn"] * job.steps
        ranges.loc[is_step, "text"] = "train_step " + number[is_step].astype(str)
        ranges = ranges.drop(columns=["step", "turn"])
        tables[NVTX] = ranges.assign(eventType=PUSH_POP_RANGE, globalTid=thread)
    _spoil(tables, rank, capture)
    return tables


def write_export(tables: Tables, stem: Path, form: str = "sqlite") -> Path:
    """Write tables as `nsys export` names and stores them."""
    stem.parent.mkdir(parents=True, exist_ok=True)
    if form == "sqlite":
        with closing(sqlite3.connect(path := stem.with_name(f"{stem.name}.sqlite"))) as database:
            database.execute("PRAGMA synchronous = OFF")
            for name, table in tables.items():
                table.to_sql(name, database, index=False, chunksize=200_000)
    else:
        (path := stem.with_name(f"{stem.name}_pqtdir")).mkdir()
        for name, table in tables.items():
            table.to_parquet(path / f"{name}.parquet", index=False)
    return path


def write_ranks(job: Job, folder: Path, capture: Capture) -> Iterator[pd.DataFrame]:
    """Writes each rank's export, and yields its kernels with their true role and wait."""
    stages = simulate(job)
    period = max(int(stage.now.max()) for stage in stages) - 5000 * US
    for stage in stages:
        program = _Program(stage)
        for place, rank in enumerate(stage.ranks):
            if capture.ranks is None or rank in capture.ranks:
                write_export(
                    _tables(program, place, capture, period), folder / f"rank{rank}", capture.form
                )
                yield program.truth(place)


def write_job(job: Job, folder: Path, **capture: Any) -> pd.DataFrame:
    """Write each rank's export. `capture` are the fields of `Capture`. Returns the true kernels."""
    return pd.concat(write_ranks(job, folder, Capture(**capture)), ignore_index=True)


# One kernel's events, with as many keys as the profiler writes.
_STEP_EVENT = """,
  {{
    "ph": "X", "cat": "user_annotation", "name": "ProfilerStep#{step}", "pid": 1, "tid": 1,
    "ts": {start:.3f}, "dur": {length:.3f}}}"""
_KERNEL_EVENTS = """,
  {{
    "ph": "X", "cat": "cpu_op", "name": "aten::mm", "pid": 1, "tid": 1,
    "ts": {called:.3f}, "dur": 0.5,
    "args": {{"External id": {id}, "Record function id": 0, "Concrete Inputs": ["", ""],
    "Input type": ["c10::BFloat16", "c10::BFloat16"], "Input Strides": [[2048, 1], [1024, 1]],
    "Input Dims": [[4096, 2048], [2048, 1024]], "Ev Idx": {id}}}}},
  {{
    "ph": "X", "cat": "cuda_runtime", "name": "cudaLaunchKernel", "pid": 1, "tid": 1,
    "ts": {launched:.3f}, "dur": 0.2,
    "args": {{"External id": {id}, "cbid": 211, "correlation": {id}}}}},
  {{"ph": "f", "id": {id}, "pid": 0, "tid": 7, "ts": {start:.3f}, "cat": "ac2g", "name": "ac2g"}},
  {{
    "ph": "X", "cat": "kernel", "name": "{name}", "pid": 0, "tid": {stream},
    "ts": {start:.3f}, "dur": {length:.3f},
    "args": {{"device": 0, "stream": {stream}, "correlation": {id}, "grid": [16, 1, 1],
    "registers per thread": 96, "shared memory": 103808, "blocks per SM": 0.181818,
    "block": [544, 1, 1]{collective}}}}}"""
_COLLECTIVE_ARGUMENTS = """, "Collective name": "allreduce", "Process Group Name": "0",
    "Process Group Ranks": "[0, 1]", "Group size": 2, "dtype": "BFloat16",
    "In msg nelems": 8388608"""


def write_pytorch_trace(path: Path, size: int) -> None:
    """One step of one DP rank, repeated until the file has `size` bytes."""
    (stage,) = simulate(Job(dp=2, steps=1, layers=24, filler=4))
    kernels = list(_Program(stage).truth(0).itertuples())
    period = max(kernel.end for kernel in kernels)
    ids = itertools.count(1)
    with path.open("w") as file:
        file.write('{"distributedInfo": {"rank": 0, "world_size": 2},\n')
        file.write('"traceEvents": [\n{"ph": "M", "name": "x"}')
        step = 0
        while file.tell() < size:
            began = step * period
            file.write(
                _STEP_EVENT.format(step=step, start=(began + 1) / US, length=(period - 2) / US)
            )
            for kernel in kernels:
                start = (began + kernel.start) / US
                events = _KERNEL_EVENTS.format(
                    id=next(ids),
                    called=start - 0.9,
                    launched=start - 0.8,
                    start=start,
                    length=(kernel.end - kernel.start) / US,
                    name=kernel.name,
                    stream=kernel.stream,
                    collective="" if kernel.stream == COMPUTE_STREAM else _COLLECTIVE_ARGUMENTS,
                )
                file.write(events)
            step += 1
        file.write("\n]}\n")
