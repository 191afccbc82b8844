import json
import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import pandas as pd
import pytest

import nsys_recipes
from benchmarks.synthetic import EPOCH_NS, KERNEL, RUNTIME, write_export
from nsys_recipes.hosts import locate

ROOT = Path(__file__).resolve().parent.parent
DEMO = ROOT / "nsys_recipes/demo"
OLD_REPORT, NEW_REPORT = ROOT / "tests/data/nsys2024.nsys-rep", ROOT / "tests/data/nsys2025_graph.nsys-rep"
TRACES = os.environ.get("NSYS_RECIPES_TEST_TRACES")
_GIVEN = [Path(path) for path in os.environ.get("NSYS_RECIPES_TEST_NSYS", "").split(":") if path]
NSYS = {locate.version(path): path for path in _GIVEN or locate.installations()}
GEMM, ALL_REDUCE = "sm90_xmma_gemm", "ncclDevKernel_AllReduce_Sum_bf16_RING_LL"
TRACE, PACE, COMPARE = "compute_comm_trace", "new_metric_overlap", "compute_comm_compare"
STATES = ("compute", "communicate", "overlap", "empty", "graph")


class Done(NamedTuple):
    status: int
    out: str
    err: str


def analyze(paths, **options):
    return nsys_recipes.analyze(paths, **{"mode": "none"} | options)


def shared(name):
    if not TRACES:
        pytest.skip("needs traces with known answers")
    return Path(TRACES, name)


def score(bundle, name, *checks):
    words = [sys.executable, shared("score.py"), bundle, shared(f"recorded/{name}"), *checks]
    done = subprocess.run(words, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def summary(bundle):
    return json.loads(Path(bundle, "summary.json").read_text())


def codes(result):
    return {warning["code"] for warning in (result["warnings"] if isinstance(result, dict) else result.warnings)}


def states(result, rank=0):
    row = result.ranks.set_index("rank").loc[rank]
    return {state: row[f"{state}_ns"] for state in STATES if row[f"{state}_ns"]}


def export(stem, kernels, ranges=(), env=(), epoch=0, host="node0", form="sqlite", **more):
    """A small export. A kernel is (name, start, end[, stream[, pid[, device]]]), launched as it starts.

    A range is (text, start, end[, payload[, thread[, type]]]) in process 1.
    """
    rows = [(*kernel, *(7, 1, 0)[len(kernel) - 3 :]) for kernel in kernels]
    table = pd.DataFrame(rows, columns=["name", "start", "end", "streamId", "pid", "deviceId"])
    ids, names = pd.factorize(table["name"])
    table = table.assign(shortName=ids, demangledName=ids, globalPid=table["pid"] * 2**24)
    table["correlationId"] = table.groupby("pid").cumcount() + 1
    tables = {
        KERNEL: table.drop(columns=["name", "pid"]),
        RUNTIME: table[["start", "end", "correlationId"]].assign(globalTid=table["globalPid"] + 1, nameId=len(names)),
        "StringIds": pd.DataFrame({"id": range(len(names) + 1), "value": [*names, "cudaLaunchKernel"]}),
        "TARGET_INFO_SESSION_START_TIME": pd.DataFrame({"utcEpochNs": [EPOCH_NS + epoch]}),
        "TARGET_INFO_SYSTEM_ENV": pd.DataFrame(
            {"name": ["Hostname", "DeviceEnvironment"], "value": [host, ";".join(env)]}
        ),
    }
    if ranges:
        rows = [(*row, *(None, 1, 59)[len(row) - 3 :]) for row in ranges]
        nvtx = pd.DataFrame(rows, columns=["text", "start", "end", "jsonText", "globalTid", "eventType"])
        payloads = [json.dumps(row[3]) if row[3] else None for row in rows]
        tables["NVTX_EVENTS"] = nvtx.assign(globalTid=nvtx["globalTid"] + 2**24, jsonText=payloads)
    tables |= {name: pd.DataFrame(columns) for name, columns in more.items() if columns is not None}
    return write_export({n: t for n, t in tables.items() if more.get(n, t) is not None}, Path(stem).absolute(), form)


def sql(path, script):
    with closing(sqlite3.connect(path)) as database:
        database.executescript(script)


def demo_copy(folder, script="", ranks=range(8)):
    Path(folder).mkdir(parents=True, exist_ok=True)
    for rank in ranks:
        sql(shutil.copyfile(DEMO / f"rank{rank}.sqlite", Path(folder, f"rank{rank}.sqlite")), script)
    return Path(folder)


def nsys_export(nsys, report, target, *flags):
    subprocess.run([nsys, "export", "--quiet=true", *flags, "-o", target, report], check=True, capture_output=True)


def tree(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}
