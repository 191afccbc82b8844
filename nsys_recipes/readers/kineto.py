"""Traces from the PyTorch profiler's JSON."""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ..errors import Unreadable
from ..intervals import Array
from ..model import NEVER, Calls, Copies, Graphs, Group, Kernels, Op, Origin, Ranges, Trace
from . import jsonstream
from .assemble import in_time_order, qualified, renumber, require_work, sound

# Categories, in today's spelling and in that of PyTorch 1.
_KINDS = {
    "kernel": ("kernel", "Kernel"),
    "launch": ("cuda_runtime", "cuda_driver", "Runtime"),
    "copy": ("gpu_memcpy", "gpu_memset", "Memcpy", "Memset"),
    "range": ("user_annotation", "cpu_op", "Operator"),
}
_KIND_OF = {category: kind for kind, categories in _KINDS.items() for category in categories}
_CALL_ARGS = [
    *("Collective name", "Process Group Name", "Process Group Description", "Process Group Ranks"),
    *("Group size", "dtype", "In msg nelems", "Out msg nelems", "Dst Rank", "Src Rank"),
]
_WIDTHS = {1: "Byte|Char|Bool|Float8.*", 2: "Half|BFloat16|Short", 4: "Float|Int", 8: "Double|Long"}
_NO_THREAD = -2
Rows = dict[str, Array]


def _nanoseconds(microseconds: pd.Series) -> Array:
    """Exactly, from the decimal digits."""
    digits = pa.array(microseconds.astype(str), pa.large_string())
    exact = pc.round(pc.cast(digits, pa.decimal128(38, 18), safe=False), 3)
    whole = pc.cast(exact, pa.decimal128(38, 3))
    return np.frombuffer(whole.buffers()[1], np.int64)[: 2 * len(whole) : 2].copy()


def _integers(values: pd.Series, absent: int = 0) -> Array:
    return np.asarray(pd.to_numeric(values, errors="coerce").fillna(absent), np.int64)


def _frame(records: Any, columns: list[str]) -> pd.DataFrame:
    return pd.DataFrame(list(records), columns=columns, dtype=object)


class _Events:
    """Keeps the little that is needed of each batch, as arrays."""

    def __init__(self) -> None:
        self.parts: dict[str, list[Rows]] = defaultdict(list)
        self.codes: dict[str, dict[Any, int]] = defaultdict(dict)
        self.first = -NEVER

    def _code(self, table: str, values: pd.Series) -> Array:
        codes, distinct = pd.factorize(values, use_na_sentinel=False)
        known = self.codes[table]
        return np.take(
            np.array([known.setdefault(value, len(known)) for value in distinct], np.int32), np.asarray(codes)
        )

    def add(self, batch: list[Any]) -> None:
        events = _frame(batch, ["cat", "name", "pid", "tid", "ts", "dur", "args"]).dropna(subset=["ts", "dur"])
        if events.empty:
            return
        start = _nanoseconds(events["ts"])
        events["start"], events["end"] = start, start + _nanoseconds(events["dur"])
        self.first = min(self.first, int(start[start > 0].min(initial=-NEVER)))
        for kind, part in events.groupby(events["cat"].map(_KIND_OF)):
            rows = {"start": part["start"].to_numpy(), "end": part["end"].to_numpy()}
            rows["name"] = self._code("range" if kind == "range" else "name", part["name"].fillna("unnamed"))
            args = part["args"].where(part["args"].notna(), pd.Series([{}] * len(part), part.index))
            if kind in ("launch", "range"):
                rows |= {"pid": _integers(part["pid"]), "thread": self._code("thread", part["tid"])}
            if kind != "range":
                place = _frame(args, ["correlation", "device", "stream", "grid"])
                rows |= {name: _integers(place[name]) for name in ("correlation", "device", "stream")}
            if kind == "kernel":
                grid = np.array(place["grid"].dropna().tolist(), np.int64).reshape(-1, 3).prod(axis=1)
                rows["blocks"] = np.ones(len(part), np.int32)
                rows["blocks"][place["grid"].notna().to_numpy()] = grid.clip(1, 2**31 - 1)
            if kind in ("kernel", "range"):
                rows["call"] = np.full(len(part), -1, np.int32)
                described = part["name"].astype(str).str.contains("nccl|rccl|record_param_comms").to_numpy(bool)
                calls = _frame(args[described], _CALL_ARGS)
                keys = pd.Series(list(calls.where(calls.notna(), "").astype(str).itertuples(False, None)))
                rows["call"][described] = self._code("call", keys.astype(object))
            self.parts[kind].append(rows)

    def table(self, kind: str) -> Rows:
        parts = self.parts.pop(kind, [])
        rows: Rows = defaultdict(lambda: np.zeros(0, np.int64))
        rows |= {name: np.concatenate([part[name] for part in parts]) for name in (parts[0] if parts else ())}
        rows["start"], rows["end"] = rows["start"] - self.first, rows["end"] - self.first
        return rows

    def names(self, table: str) -> list[str]:
        return [str(name).encode(errors="replace").decode() for name in self.codes[table]]


def _number(text: Any, absent: int = -1) -> int:
    return int(text) if re.fullmatch(r"[0-9]{1,19}", str(text)) and int(text) < 2**63 else absent


def _describe(described: list[tuple[str, ...]], info: dict[str, Any]) -> tuple[Array, list[Group]]:
    """A row of op, group, size and peer for each distinct set of call arguments, and the groups."""
    configured = {str(group.get("pg_name")): group for group in info.get("pg_config") or []}
    groups: dict[str, Group] = {}
    table = np.full((len(described) + 1, 4), (Op.UNKNOWN, -1, -1, -1), np.int64)
    for row, (call, name, text, ranks, size, dtype, sent, received, target, source) in enumerate(described):
        op = Op.ALL_REDUCE if call == "barrier" else Op.named_in(call)
        count = _number(size)
        if name and name not in groups:
            listed = configured.get(name, {}).get("ranks") or re.findall(r"[0-9]+", ranks)
            members = [int(rank) for rank in listed]
            count = _number(configured.get(name, {}).get("pg_size"), count)
            # Long lists are abbreviated. Names can repeat between groups made by splitting.
            key = re.sub(r"[^\w.-]", "_", f"pg{name}") + (f"@{members[0]}" if members else "")
            members = members if len(members) == count else []
            position = members.index(info["rank"]) if info.get("rank") in members else None
            groups[name] = Group(key, text, count if count > 0 else None, position, members)
        width = next((width for width, types in _WIDTHS.items() if re.fullmatch(types, dtype)), 0)
        elements = _number(received if op == Op.REDUCE_SCATTER else sent)
        total = elements * width // (max(count, 1) if op == Op.ALL_TO_ALL else 1)
        members, peer = groups[name].members if name else [], _number(target or source)
        table[row] = (
            op,
            list(groups).index(name) if name else -1,
            total if elements >= 0 and width else -1,
            members.index(peer) if peer in members else -1,
        )
    return table, list(groups.values())


def read(path: Path) -> Iterator[Trace]:
    try:
        yield from _read(path)
    except (TypeError, ValueError, AttributeError, OverflowError) as error:
        raise Unreadable(
            f"its events are not as the PyTorch profiler writes them ({error}). Export the trace again."
        ) from None


def _read(path: Path) -> Iterator[Trace]:
    header: dict[str, Any] = {}
    events = _Events()
    for batch in jsonstream.events(path, header):
        events.add(batch)
    kernels, launches, copies, ranges = (events.table(kind) for kind in _KINDS)
    valid = sound(kernels["start"], kernels["end"]) & (kernels["start"] + events.first != 0)
    require_work(int(valid.sum()))
    names, info = events.names("name"), header.get("distributedInfo") or {}
    described, groups = _describe(list(events.codes["call"]), info)

    # The earliest call with a kernel's correlation ID launched it. The extra row stands for "none".
    order = np.lexsort((launches["start"], launches["correlation"]))
    ids = np.r_[launches["correlation"][order], -1]
    at = np.searchsorted(ids[:-1], kernels["correlation"])
    at[(ids[at] != kernels["correlation"]) | (kernels["correlation"] == 0)] = -1
    launch, thread = (np.r_[launches["start"][order], NEVER][at], np.r_[launches["thread"][order], _NO_THREAD][at])
    is_graph = np.array(["GraphLaunch" in name for name in names])
    issued = np.where(np.r_[is_graph[launches["name"][order]], False][at], NEVER, launch)
    # A kernel that carries its call's arguments becomes a call at the moment of its launch.
    carries = described[kernels["call"], 0] != Op.UNKNOWN
    unplaced = carries & (issued == NEVER)
    issued[unplaced], thread[unplaced] = kernels["start"][unplaced], _NO_THREAD
    operators = described[ranges["call"], 0] != Op.UNKNOWN
    calls = Calls.concat(
        [
            Calls(issued[carries], issued[carries] + 1, thread[carries], *described[kernels["call"][carries]].T),
            Calls(*(ranges[c][operators] for c in ("start", "end", "thread")), *described[ranges["call"][operators]].T),
        ]
    )
    kept = in_time_order(np.flatnonzero(sound(ranges["start"], ranges["end"])), ranges["start"], -ranges["end"])
    is_peer = np.array(["PtoP" in name for name in names])

    devices, counts = np.unique(kernels["device"][valid], return_counts=True)
    for device in devices.tolist():
        rows = np.flatnonzero((kernels["device"] == device) & valid)
        rows = in_time_order(rows, kernels["start"], kernels["stream"], kernels["end"])
        name, used = renumber(kernels["name"][rows])
        start, end, stream, blocks = (kernels[column][rows] for column in ("start", "end", "stream", "blocks"))
        moved = (copies["device"] == device) & sound(copies["start"], copies["end"])
        rank = _number(info.get("rank"))
        origin = Origin(
            pid=int(launches["pid"][0]) if len(launches["pid"]) else 0,
            device=device,
            session_start_ns=_number(header.get("baseTimeNanoseconds"), 0) + events.first,
            host=str(header["host_name"]) if header.get("host_name") else None,
            claims={"trace metadata": rank} if rank >= 0 and device == devices[counts.argmax()] else {},
            world_size=_number(info.get("world_size"), 0) or None,
            groups=groups,
            reversed_events=int((kernels["device"] == device).sum()) - len(rows),
        )
        yield Trace(
            origin,
            [names[i] for i in used],
            [qualified(names[i]).rpartition("::")[2] for i in used],
            events.names("range"),
            Kernels(start, end, stream, name, blocks, launch[rows], issued[rows], thread[rows]),
            Graphs.empty(),
            Copies(copies["start"][moved], copies["end"][moved], is_peer[copies["name"][moved]]),
            Ranges(*(ranges[column][kept] for column in ("start", "end", "thread", "name"))),
            calls.take(np.argsort(calls.start, kind="stable")),
        )
