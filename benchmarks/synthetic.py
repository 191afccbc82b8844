"""Write a simulated job as nsys exports or as a PyTorch trace."""

import hashlib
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
Tables = dict[str, pd.DataFrame]
_SLOT = 20  # nanoseconds for each NCCL call


@dataclass(frozen=True)
class Capture:
    ranks: tuple[int, ...] | None = None  # those recorded
    nvtx: bool = True
    payloads: bool = True
    step_ranges: bool = True
    ranks_per_host: int = 8
    clock_error_ns: dict[int, int] = field(default_factory=dict)  # by host
    late_start_ns: dict[int, int] = field(default_factory=dict)  # by rank
    repeat: int = 1  # the whole timeline, end to end
    command: str = ""
    form: str = "parquet"  # or "sqlite"


class _Program:
    """What the ranks of a stage have in common."""

    def __init__(self, stage: Stage) -> None:
        self.stage, kernels = stage, stage.kernels
        self.table = pd.DataFrame(
            [(k.name, k.stream, k.step, k.role) for k in kernels], columns=["name", "stream", "step", "role"]
        )
        width = len(stage.ranks)
        self.start, self.end, self.wait = (
            np.array([np.broadcast_to(getattr(k, name), width) for k in kernels]) for name in ("start", "end", "wait")
        )
        # A row per NCCL call: its kernel, its slot counted back from the launch, name, communicator and size.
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
        times = {"start": self.start[:, place], "end": self.end[:, place], "wait": self.wait[:, place]}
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
            texts.append(json.dumps(fields | ({"Peer rank": peer} if peer >= 0 else {})) if size >= 0 else None)
        return np.take(np.array(texts, object), np.asarray(calls.groupby(list(calls), sort=False).ngroup()))


def _tables(program: _Program, place: int, capture: Capture, period: int) -> Tables:
    truth, rank = program.truth(place), int(program.stage.ranks[place])
    process = 1 << 48 | (1000 + rank) << 24
    # The host launches in program order, just ahead of the GPU.
    launch = np.minimum.accumulate((truth["start"].to_numpy() - 200 * np.arange(len(truth)))[::-1])[::-1]
    launch = launch + 200 * np.arange(len(truth)) - US // 2
    codes, names = pd.factorize(truth["name"])
    strings = [*names, *(name.partition("<")[0] for name in names), "cudaLaunchKernel"]
    kernels = truth[["start", "end"]].assign(
        deviceId=rank % capture.ranks_per_host,
        streamId=truth["stream"],
        globalPid=process,
        demangledName=codes,
        shortName=codes + len(names),
        gridX=np.where(truth["role"] == "other", 1, 16),
        launch=launch,
    )
    calls = program.calls
    at = launch[calls["row"].to_numpy(int)] + _SLOT * calls["slot"].to_numpy(int)
    ranges = pd.DataFrame({"start": at - 5, "end": at + 5, "text": calls["name"], "jsonText": None, "step": -1})
    if capture.payloads and len(calls):
        ranges["jsonText"] = program.payloads(place)
    if capture.step_ranges:
        edges = pd.Series(launch).groupby(truth["step"]).agg(["min", "max"])
        steps = {
            "start": edges["min"] - 90,
            "end": edges["max"] + 90,
            "text": "",
            "jsonText": None,
            "step": edges.index,
        }
        ranges = pd.concat([ranges, pd.DataFrame(steps)], ignore_index=True)

    def repeated(table: pd.DataFrame, times: list[str]) -> pd.DataFrame:
        turn = np.repeat(np.arange(capture.repeat), len(table))
        table = table.iloc[np.tile(np.arange(len(table)), capture.repeat)].reset_index(drop=True)
        late = capture.late_start_ns.get(rank, 0)
        table = table.assign(turn=turn, **{name: table[name].astype(np.int64) + turn * period - late for name in times})
        return table[table[times[-1]] >= 0]

    kernels, ranges = repeated(kernels, ["launch", "end", "start"]), repeated(ranges, ["end", "start"])
    kernels["correlationId"] = np.arange(1, len(kernels) + 1)
    stepping = ranges["step"] >= 0
    ranges.loc[stepping, "text"] = "train_step " + (ranges["step"] + ranges["turn"] * program.stage.job.steps)[
        stepping
    ].astype(str)
    runtime = kernels[["correlationId"]].assign(
        start=kernels["launch"], end=kernels["launch"] + 3, globalTid=process | 1, nameId=len(strings) - 1
    )
    host = rank // capture.ranks_per_host
    session = EPOCH_NS + capture.clock_error_ns.get(host, 0) + capture.late_start_ns.get(rank, 0)
    variables = [f'RANK="{rank}"', f'WORLD_SIZE="{program.stage.job.world}"']
    settings = [("PROCESS_0:ENVIRONMENT_VARIABLE", value) for value in variables]
    settings += [(f"PROCESS_0:ARGUMENT_{i}", word) for i, word in enumerate(capture.command.split())]
    tables = {
        KERNEL: kernels.drop(columns=["launch", "turn"]),
        RUNTIME: runtime[runtime["start"] >= 0],
        "StringIds": pd.DataFrame({"id": range(len(strings)), "value": strings}),
        "TARGET_INFO_SESSION_START_TIME": pd.DataFrame({"utcEpochNs": [session]}),
        "TARGET_INFO_SYSTEM_ENV": pd.DataFrame({"name": ["Hostname"], "value": [f"node{host}"]}),
        "META_DATA_CAPTURE": pd.DataFrame(settings, columns=["name", "value"]),
    }
    if capture.nvtx:
        tables["NVTX_EVENTS"] = ranges.drop(columns=["step", "turn"]).assign(eventType=59, globalTid=process | 1)
    return tables


def write_export(tables: Tables, stem: Path, form: str = "sqlite") -> Path:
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
                write_export(_tables(program, place, capture, period), folder / f"rank{rank}", capture.form)
                yield program.truth(place)


def write_job(job: Job, folder: Path, **capture: Any) -> pd.DataFrame:
    return pd.concat(write_ranks(job, folder, Capture(**capture)), ignore_index=True)


def write_pytorch_trace(path: Path, size: int) -> None:
    """One DP rank, as verbose as the profiler makes it, repeated until the file has `size` bytes."""
    truth = _Program(simulate(Job(dp=2, steps=1, layers=24, filler=4))[0]).truth(0)
    period, count = int(truth["end"].max()), 0
    group = {
        "Collective name": "allreduce",
        "Process Group Name": "0",
        "Process Group Ranks": "[0, 1]",
        "Group size": 2,
    }
    group |= {"dtype": "BFloat16", "In msg nelems": 2**23}
    filler = '"registers per thread": 96, "shared memory": 103808, "blocks per SM": 0.181818, "block": [544, 1, 1]'
    with path.open("w") as file:
        file.write('{"distributedInfo": {"rank": 0, "world_size": 2}, "traceEvents": [\n{"ph": "M", "name": "x"}')
        for step in range(10**9):
            if file.tell() >= size:
                break
            head = ',\n  {\n    "ph": "X", "cat": '
            file.write(f'{head}"user_annotation", "name": "ProfilerStep#{step}", "pid": 1, "tid": 1, ')
            file.write(f'"ts": {(step * period + 1) / US:.3f}, "dur": {(period - 2) / US:.3f}}}')
            for k in truth.itertuples():
                count, ts = count + 1, (k.start + step * period) / US
                more = "" if k.stream == COMPUTE_STREAM else ", " + json.dumps(group)[1:-1]
                file.write(
                    f'{head}"cpu_op", "name": "aten::mm", "pid": 1, "tid": 1, "ts": {ts - 0.9:.3f}, "dur": 0.5,\n'
                    f'    "args": {{"External id": {count}, "Record function id": 0, "Ev Idx": {count}}}}}'
                    f'{head}"cuda_runtime", "name": "cudaLaunchKernel", "pid": 1, "tid": 1, "ts": {ts - 0.8:.3f}, '
                    f'"dur": 0.2,\n    "args": {{"External id": {count}, "cbid": 211, "correlation": {count}}}}}'
                    f',\n  {{"ph": "f", "id": {count}, "pid": 0, "tid": 7, "ts": {ts:.3f}, '
                    '"cat": "ac2g", "name": "ac2g"}'
                    f'{head}"kernel", "name": "{k.name}", "pid": 0, "tid": {k.stream}, "ts": {ts:.3f}, '
                    f'"dur": {(k.end - k.start) / US:.3f},\n    "args": {{"device": 0, "stream": {k.stream}, '
                    f'"correlation": {count}, "grid": [16, 1, 1], {filler}{more}}}}}'
                )
        file.write("\n]}\n")
