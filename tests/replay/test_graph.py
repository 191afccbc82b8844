"""The contracted graph against an oracle that runs a random CUDA program call by call."""

from collections import defaultdict
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import GEMM, analyze

from benchmarks.synthetic import KERNEL, RUNTIME, write_export

US = 1000
LAUNCH_NS, GAP_NS, CALL_NS = 10 * US, 2 * US, US
STEPS = 4
CALLS = ["cudaLaunchKernel", "cudaEventRecord", "cudaStreamWaitEvent", "cudaDeviceSynchronize"]
STRINGS = [GEMM, "layer_norm", *CALLS]
PROCESS = 2**24


def random_program(random):
    """Entries are (call, the host's time before it, stream, and a kernel or an event)."""
    program = []
    for event in range(random.integers(40, 80)):
        host_ns = int(random.exponential(60 * US)) + CALL_NS
        stream = random.choice([7, 7, 7, 8, 9])
        kernel = random.choice(STRINGS[:2]), int(random.exponential(100 * US)) + 5 * US
        program.append(("cudaLaunchKernel", host_ns, stream, kernel))
        if random.random() < 0.15:
            program.append(("cudaEventRecord", CALL_NS, stream, event))
            program.append(("cudaStreamWaitEvent", CALL_NS, random.choice([7, 8, 9]), event))
        if random.random() < 0.02:
            program.append(("cudaDeviceSynchronize", CALL_NS, 0, None))
    return [*program, ("cudaDeviceSynchronize", CALL_NS, 0, None)]


def run(program, host=1, gemm=1):
    """A row for each call, with its kernel's times if it has one."""
    now, free, events, rows = 0, defaultdict(int), {}, []
    for step in range(STEPS):
        for call, host_ns, stream, what in program:
            now += round(host * host_ns)
            row = {"step": step, "call": call, "called": now, "streamId": stream}
            if call == "cudaLaunchKernel":
                name, ns = what
                start = max(now + LAUNCH_NS, free[stream] + GAP_NS)
                free[stream] = start + round(ns * (gemm if name == GEMM else 1))
                row |= {"start": start, "end": free[stream], "shortName": STRINGS.index(name)}
            elif call == "cudaEventRecord":
                events[what] = free[stream]
            elif call == "cudaStreamWaitEvent":
                free[stream] = max(free[stream], events[what])
            else:
                now = max(now + 1, max(free.values()) + GAP_NS)
            returned = now if call == "cudaDeviceSynchronize" else now + 1
            rows.append(row | {"returned": returned, "eventId": what if "Event" in call else 0})
    return pd.DataFrame(rows).assign(globalPid=PROCESS, deviceId=0)


def step_ns(rows):
    return rows.groupby("step")["end"].max().diff().mean()


def recorded(rows):
    rows = rows.assign(correlationId=rows.index + 1)
    where = ["globalPid", "deviceId", "streamId", "correlationId"]
    kernels = rows.dropna(subset="start")[[*where, "start", "end", "shortName"]].astype(int)
    calls = {
        "start": rows["called"],
        "end": rows["returned"],
        "correlationId": rows["correlationId"],
        "nameId": rows["call"].map(STRINGS.index),
        "globalTid": PROCESS + 1,
    }
    steps = rows.groupby("step").agg(start=("called", "min"), end=("returned", "max"))
    steps = steps.assign(text=[f"step {step}" for step in steps.index], start=steps["start"] - 1)
    tables = {
        KERNEL: kernels.assign(demangledName=kernels["shortName"]),
        RUNTIME: pd.DataFrame(calls),
        "NVTX_EVENTS": steps.assign(eventType=59, globalTid=PROCESS + 1),
        "StringIds": pd.DataFrame({"id": range(len(STRINGS)), "value": STRINGS}),
    }
    for call, table in (
        ("cudaEventRecord", "CUDA_EVENT"),
        ("cudaStreamWaitEvent", "SYNCHRONIZATION"),
    ):
        tables[f"CUPTI_ACTIVITY_KIND_{table}"] = rows[rows["call"] == call][[*where, "eventId"]]
    return write_export(tables, Path("rank0").absolute())


@pytest.mark.parametrize("seed", range(12))
def test_predictions_are_those_of_a_rerun(seed):
    program = random_program(np.random.default_rng(seed))
    result = analyze(recorded(run(program)))
    replay = result.summary["replay"]
    assert replay["stream_edges"] == "recorded" and replay["unexplained_ns"] == 0
    assert replay["step_ns"] == pytest.approx(step_ns(run(program)), rel=1e-4)
    for change in ({"host": 0}, {"host": 0.5}, {"host": 3}, {"gemm": 0.3}, {"gemm": 2}):
        ((name, factor),) = change.items()
        predicted = result.what_if(f"{name}={factor}")["step_ns"]
        assert predicted == pytest.approx(step_ns(run(program, **change)), rel=0.04), change


def test_a_run_of_kernels_is_one_node():
    launches = [("cudaLaunchKernel", 5 * US, 7, (GEMM, 20 * US))] * 200
    result = analyze(recorded(run([*launches, ("cudaDeviceSynchronize", CALL_NS, 0, None)])))
    assert len(result.tables["replay_nodes"]) <= 2 * STEPS + 1
    on_path = result.critical_kernels.set_index("name")["duration_ns"]
    assert on_path.to_dict() == {GEMM: pytest.approx(200 * 20 * US, abs=10)}


def test_slack_that_nothing_explains_stops_predictions():
    rows = run(random_program(np.random.default_rng(0)))
    # In each step the GPU is held up, as when another process has it.
    held_ns = 5000 * US * (rows["step"] + 1)
    rows[["start", "end"]] = rows[["start", "end"]].add(held_ns, axis=0)
    rows["called"] += held_ns - 5000 * US
    rows["returned"] += held_ns - 5000 * US * (rows["call"] != "cudaDeviceSynchronize")
    result = analyze(recorded(rows))
    replay = result.summary["replay"]
    assert replay["step_ns"] == pytest.approx(replay["measured_step_ns"], rel=0.01)
    assert replay["unexplained_ns"] == pytest.approx(5000 * US, rel=0.1)
    assert "waits for nothing that is recorded" in result.what_if("gemm=0.5")["reason"]
    assert "unexplained" in set(result.critical_path["part"])
