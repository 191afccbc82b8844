from collections import Counter

import numpy as np
import pytest
from helpers import GEMM, MS, analyze, export

from benchmarks.synthetic import KERNEL, RUNTIME
from nsys_recipes.common import arrays

PROCESS = 2**24
CALLS = [GEMM, "cudaLaunchKernel_v7000", "cudaStreamSynchronize_v3020", "cudaStreamWaitEvent_v3020"]
CALLS += ["cudaEventQuery_v3020", "cudaMemcpyAsync_v3020", "cudaMalloc_v3020"]
LAUNCH, SYNC, WAIT, QUERY, MEMCPY, MALLOC = range(1, 7)


def recorded(kernels, calls=(), ranges=(), copies=(), waits=()):
    """Kernels are (launch, start, end, stream), calls (name, start, end[, thread]), copies
    (launch, start, end) to the host, and waits (time, stream)."""
    rows = [(LAUNCH, launch, launch + 1, 1) for launch, *_ in kernels]
    rows += [(*call, 1)[:4] for call in calls]
    first_wait = len(rows) + 1
    rows += [(WAIT, time, time + 1, 1) for time, _ in waits]
    name, start, end, thread = map(np.array, zip(*rows))
    runtime = {"start": start, "end": end, "nameId": name, "globalTid": PROCESS + thread}
    place = {"globalPid": PROCESS, "deviceId": 0}
    more = {
        RUNTIME: runtime | {"correlationId": np.arange(len(rows)) + 1},
        "StringIds": {"id": range(len(CALLS)), "value": CALLS},
    }
    if copies:
        launch, start, end = zip(*copies)
        ids = [
            next((n for n, row in enumerate(rows, 1) if row[:2] == (MEMCPY, t)), 0) for t in launch
        ]
        columns = {"start": start, "end": end, "copyKind": 2, "correlationId": ids}
        more["CUPTI_ACTIVITY_KIND_MEMCPY"] = columns | place
    if waits:
        ids = first_wait + np.arange(len(waits))
        columns = {"streamId": [stream for _, stream in waits], "correlationId": ids}
        more["CUPTI_ACTIVITY_KIND_SYNCHRONIZATION"] = columns | place
    return export("r", [(GEMM, *rest) for _, *rest in kernels], ranges, **more)


def places(path):
    return {(row.cause, row.place): row.duration_ns for row in analyze(path).idle.itertuples()}


def test_each_cause_with_its_place():
    kernels = [
        (0, 2, 10, 7),
        (1, 12, 20, 7),
        (3, 25, 30, 8),
        (70, 75, 80, 7),
        (71, 5 * MS, 6 * MS, 7),
    ]
    calls = [(SYNC, 4, 33), (QUERY, 40, 45), (SYNC, 50, 60, 2), (MEMCPY, 61, 62)]
    ranges = [("a", 0, 40), ("b", 40, 72)]
    assert places(recorded(kernels, calls, ranges, [(61, 64, 66)], [(2, 8)])) == {
        ("queued", "a"): 2,
        ("event", "a"): 5,
        ("sync", "a / cudaStreamSynchronize"): 3,
        ("host", f"a / before {GEMM}"): 7,
        ("host", f"b / before {GEMM}"): 28,  # neither a query nor another thread's call blocks
        ("copy", "b / copy to the host"): 2,
        ("launch", "b"): 5,
        ("held", f"b / before {GEMM}"): 5 * MS - 80,
    }


def test_slow_calls_are_named_and_a_copy_that_blocks_is_a_sync():
    kernels = [(0, 0, MS, 7), (9 * MS, 9 * MS, 10 * MS, 7)]
    calls = [(MEMCPY, 5, 3 * MS), (MALLOC, 3 * MS, 9 * MS)]
    assert places(recorded(kernels, calls, copies=[(5, MS, 2 * MS)])) == {
        ("copy", "copy to the host"): MS,
        ("sync", "cudaMemcpyAsync"): MS,
        ("host", "cudaMalloc"): 6 * MS,
    }


def test_a_sync_explains_no_more_than_its_own_length():
    path = recorded([(0, 0, 10, 7), (100, 100, 110, 7)], [(SYNC, 4, 11)])
    assert analyze(path).idle["step_after_sync_ns"].sum() == 7


def test_without_launches_the_cause_is_unknown():
    path = export("r", [(GEMM, 0, 10), (GEMM, 40, 50)], **{RUNTIME: None})
    assert places(path) == {("unknown", "(no range)"): 30}


def test_a_whole_graph_is_waited_for_like_a_kernel():
    graph = {"start": [30], "end": [40], "globalPid": PROCESS, "deviceId": 0, "correlationId": 2}
    launches = {"start": [0, 25], "correlationId": [1, 2], "globalTid": PROCESS + 1}
    more = {RUNTIME: launches, KERNEL.replace("KERNEL", "GRAPH_TRACE"): graph}
    found = places(export("r", [(GEMM, 0, 10)], **more))
    assert found == {("host", "(no range)"): 15, ("launch", "(no range)"): 5}


@pytest.mark.parametrize("seed", range(25))
def test_causes_against_every_nanosecond(seed, monkeypatch):
    monkeypatch.setattr(arrays, "BATCH_ROWS", 3)
    random = np.random.default_rng(seed)
    start = np.sort(random.choice(np.arange(30, 200), 12, replace=False))
    end = start + random.integers(1, 12, 12)
    launch, stream = start - random.integers(0, 30, 12), random.integers(7, 9, 12)
    syncs = [(SYNC, time, time + random.integers(15)) for time in (50, 100, 150)]
    copies = [(0, time, time + random.integers(9)) for time in random.integers(0, 200, 4)]
    path = recorded(list(zip(launch, start, end, stream)), syncs, copies=copies)
    low, high = random.integers(0, 80), random.integers(120, 250)
    result = analyze(path, start=int(low), end=int(high))

    def cause(time):
        following = np.flatnonzero(start > time)[0]
        last = np.flatnonzero(end == end[:following].max())
        last = last[last < following][-1]
        if any(first <= time < stop for _, first, stop in copies):
            return "copy"
        if launch[following:].min() > time:
            return "sync" if any(first <= time < stop for _, first, stop in syncs) else "host"
        if launch[following] > end[last]:
            return "launch"
        return "queued" if stream[following] == stream[last] else "event"

    window = range(max(low, start[0]), min(high, end.max()))
    expected = Counter(cause(time) for time in window if not ((start <= time) & (time < end)).any())
    assert result.idle.groupby("cause")["duration_ns"].sum().to_dict() == expected
    row = result.ranks.iloc[0]
    assert sum(expected.values()) == row["empty_ns"]
    assert expected["host"] + expected["sync"] == row["starved_ns"]
