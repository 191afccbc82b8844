"""Traces from the PyTorch profiler's JSON."""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..common.errors import Unreadable
from ..intervals import Array
from ..model import NEVER, Calls, Copies, Graphs, Group, Kernels, Op, Origin, Ranges, Trace
from . import jsonstream
from .assemble import in_time_order, qualified, renumber, require_work, sound

# Categories, in today's spelling and in that of PyTorch 1.
_KINDS = {
    "kernel": ("kernel",),
    "launch": ("cuda_runtime", "cuda_driver", "runtime"),
    "copy": ("gpu_memcpy", "gpu_memset", "memcpy", "memset"),
    "range": ("user_annotation", "cpu_op", "operator"),
}
_CALL_ARGS = {
    "Collective name": pa.string(),
    "Process Group Name": pa.string(),
    "Process Group Description": pa.string(),
    "Process Group Ranks": pa.string(),
    "Group size": pa.int64(),
    "dtype": pa.string(),
    "In msg nelems": pa.int64(),
    "Out msg nelems": pa.int64(),
    "Dst Rank": pa.int64(),
    "Src Rank": pa.int64(),
}
_PLACE = ("correlation", "device", "stream")
_EVENT = pa.struct(
    dict.fromkeys(("cat", "name", "tid text"), pa.string())
    | dict.fromkeys(("pid", "tid"), pa.int64())
    | dict.fromkeys(("ts", "dur"), pa.decimal128(38, 18))  # a timestamp has more digits than a float holds
    | {"args": pa.struct(dict.fromkeys(_PLACE, pa.int64()) | {"grid": pa.list_(pa.int64())} | _CALL_ARGS)}
)
_SEPARATOR = "\x1f"
_WIDTHS = {1: "Byte|Char|Bool|Float8.*", 2: "Half|BFloat16|Short", 4: "Float|Int", 8: "Double|Long"}
_NO_THREAD = -2
Rows = dict[str, Array]


def _nanoseconds(microseconds: pa.Array) -> Array:
    whole = pc.cast(pc.round(microseconds, 3), pa.decimal128(38, 3))
    return np.frombuffer(whole.buffers()[1], np.int64)[: 2 * len(whole) : 2].copy()


def _joined(columns: list[pa.Array]) -> pa.Array:
    texts = [column.cast(pa.string()) for column in columns]
    return pc.binary_join_element_wise(*texts, _SEPARATOR, null_handling="replace")


class _Events:
    """Keeps the little that is needed of each batch, as arrays."""

    def __init__(self) -> None:
        self.parts: dict[str, list[Rows]] = defaultdict(list)
        self.codes: dict[str, dict[str, int]] = defaultdict(dict)
        self.first, self.at_zero = -NEVER, False

    def _code(self, table: str, values: pa.Array) -> Array:
        encoded, known = values.dictionary_encode(), self.codes[table]
        codes = [known.setdefault(value, len(known)) for value in encoded.dictionary.to_pylist()]
        return np.take(np.array(codes, np.int32), np.asarray(encoded.indices))

    def add(self, events: pa.RecordBatch) -> None:
        start = _nanoseconds(events["ts"])
        end = start + _nanoseconds(events["dur"])
        timed = np.asarray(pc.and_(events["ts"].is_valid(), events["dur"].is_valid()))
        start[~timed] = NEVER
        self.first = min(self.first, int(start[timed & (start != 0)].min(initial=-NEVER)))
        self.at_zero |= bool((start == 0).any())
        category = pc.utf8_lower(pc.utf8_trim_whitespace(events["cat"]))
        for kind, categories in _KINDS.items():
            mine = np.flatnonzero(pc.is_in(category, pa.array(categories)))
            part = events.take(mine)
            args = dict(zip((field.name for field in part["args"].type), part["args"].flatten()))
            rows = {"start": start[mine], "end": end[mine]}
            rows["name"] = self._code("range" if kind == "range" else "name", part["name"].fill_null("unnamed"))
            if kind in ("launch", "range"):
                rows["thread"] = self._code("thread", _joined([part["tid"], part["tid text"]]))
            if kind == "launch":
                rows["pid"] = part["pid"].fill_null(0).to_numpy()
            if kind != "range":
                rows |= {name: args[name].fill_null(0).to_numpy() for name in _PLACE}
            if kind == "kernel":
                blocks, owner = np.ones(len(part), np.int64), np.asarray(pc.list_parent_indices(args["grid"]))
                np.multiply.at(blocks, owner, args["grid"].flatten().fill_null(1).to_numpy())
                rows["blocks"] = blocks.clip(1, 2**31 - 1).astype(np.int32)
            if kind in ("kernel", "range"):
                described = np.flatnonzero(args["Collective name"].is_valid())
                rows["call"] = np.full(len(part), -1, np.int32)
                rows["call"][described] = self._code("call", _joined([args[a].take(described) for a in _CALL_ARGS]))
            self.parts[kind].append(rows)

    @property
    def zero(self) -> int:
        """The first event. Among real clock readings, a time of 0 is CUPTI's mark for "unknown"."""
        near = self.first < 10**12 or self.first == -NEVER
        return min(self.first, 0) if self.at_zero and near else self.first

    def table(self, kind: str) -> Rows:
        parts = self.parts.pop(kind, [])
        rows: Rows = defaultdict(lambda: np.zeros(0, np.int64))
        rows |= {name: np.concatenate([part[name] for part in parts]) for name in (parts[0] if parts else ())}
        lost = (rows["start"] == NEVER) | ((rows["start"] == 0) & (self.zero > 0))
        rows["start"], rows["end"] = np.where(lost, NEVER, rows["start"] - self.zero), rows["end"] - self.zero
        return rows

    def names(self, table: str) -> list[str]:
        return list(self.codes[table])


def _number(text: Any, absent: int = -1) -> int:
    found = re.fullmatch(r"([0-9]{1,19})(\.0*)?", str(text))
    return int(found[1]) if found and int(found[1]) < 2**63 else absent


def _describe(described: list[list[str]], info: dict[str, Any]) -> tuple[Array, list[Group]]:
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
    except (TypeError, ValueError, AttributeError, ArithmeticError) as error:
        cause = "a time is not a number" if isinstance(error, ArithmeticError) or "decimal" in str(error) else error
        raise Unreadable(
            f"its events are not as the PyTorch profiler writes them ({cause}). Export the trace again."
        ) from None


def _read(path: Path) -> Iterator[Trace]:
    header: dict[str, Any] = {}
    events = _Events()
    for batch in jsonstream.events(path, _EVENT, header):
        events.add(batch)
    kernels, launches, copies, ranges = (events.table(kind) for kind in _KINDS)
    valid = sound(kernels["start"], kernels["end"])
    require_work(int(valid.sum()))
    names, info = events.names("name"), header.get("distributedInfo") or {}
    described, groups = _describe([call.split(_SEPARATOR) for call in events.names("call")], info)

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
            session_start_ns=_number(header.get("baseTimeNanoseconds"), 0) + events.zero,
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
