"""The NVTX table of an nsys export, as the application's ranges and NCCL's calls."""

import json
import re
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..intervals import Array
from ..model import NEVER, Calls, Group, Op, Ranges
from .assemble import pid_of, renumber, thread_of
from .tables import STRINGS, Tables

TABLE = "NVTX_EVENTS"
_RANGE_TYPES = (59, 60)  # push/pop and start/end
_NCCL_CALL = re.compile(r"nccl[A-Z]\w+")
_OTHER_SPELLINGS = {"ncclBcast": Op.BROADCAST, "ncclGather": Op.REDUCE, "ncclScatter": Op.BROADCAST}
# Their payload has the new communicator's ID beside the parent's size and rank.
_DERIVED = ("ncclCommSplit", "ncclCommShrink", "ncclCommGrow")


class Strings:
    """The export's table of strings."""

    def __init__(self, export: Tables) -> None:
        self.ids = pa.array(export.integers(STRINGS, ["id"])["id"])
        self.values = export.text(STRINGS, "value")

    def __getitem__(self, ids: Array) -> pa.Array:
        return self.values.take(pc.index_in(pa.array(ids, pa.int64()), value_set=self.ids))

    def ids_matching(self, pattern: str) -> Array:
        return np.asarray(self.ids.filter(pc.match_substring_regex(self.values, pattern)))


class Annotations(NamedTuple):
    """Of one process."""

    range_names: list[str]
    ranges: Ranges
    calls: Calls
    groups: list[Group]


def _encode(values: pa.Array) -> tuple[Array, list[str]]:
    encoded = values.fill_null("").dictionary_encode()
    return encoded.indices.to_numpy(), encoded.dictionary.to_pylist()


def _payload(text: str) -> dict[str, int]:
    try:
        fields: Any = json.loads(text) if text else {}
    except (ValueError, RecursionError):
        return {}
    items = fields.items() if isinstance(fields, dict) else ()
    return {key: value for key, value in items if isinstance(value, int) and abs(value) < 2**64}


def has_payloads(export: Tables) -> bool:
    texts = export.text(TABLE, "jsonText")
    return bool(texts.null_count < len(texts))


class Nvtx:
    def __init__(self, export: Tables, strings: Strings) -> None:
        rows = export.integers(TABLE, ["start", "end", "eventType", "globalTid", "textId", "jsonTextId"])
        keep = np.isin(rows["eventType"], _RANGE_TYPES) & (rows["end"] >= rows["start"]) & (rows["start"] > NEVER)
        order = np.flatnonzero(keep)
        order = order[np.lexsort((-rows["end"][order], rows["start"][order]))]
        self.rows = {name: values[order] for name, values in rows.items()}
        self.pid = pid_of(self.rows["globalTid"])

        def column(name: str) -> pa.Array:
            return pc.coalesce(export.text(TABLE, name).take(order), strings[self.rows[f"{name}Id"]])

        # PyTorch's emit_nvtx makes every name unique with a suffix.
        plain = pc.replace_substring_regex(column("text"), r", (seq|op_id|sizes|stashed seq) ?=.*", "")
        self.name, self.names = _encode(plain)
        self.payload, self.payloads = _encode(column("jsonText"))
        self.is_call = np.array([bool(_NCCL_CALL.fullmatch(name)) for name in self.names], bool)[self.name]

    def of(self, pid: int) -> Annotations:
        rows = self.rows
        events = Ranges(rows["start"], rows["end"], thread_of(rows["globalTid"]), self.name)
        ranges = events.take((self.pid == pid) & ~self.is_call)
        name, used = renumber(ranges.name)
        mine = (self.pid == pid) & self.is_call
        calls, groups = self._calls(events.take(mine), self.payload[mine])
        return Annotations([self.names[i] for i in used], replace(ranges, name=name), calls, groups)

    def _calls(self, events: Ranges, payload: Array) -> tuple[Calls, list[Group]]:
        """Each distinct pair of name and payload is parsed once."""
        which, distinct = renumber(events.name.astype(np.int64) << 32 | payload)
        groups: dict[int, Group] = {}
        places: dict[int, int] = {}
        parsed = np.full((len(distinct), 4), -1, np.int64)
        for row, key in enumerate(distinct.tolist()):
            name, fields = self.names[key >> 32], _payload(self.payloads[key & 0xFFFFFFFF])
            if identity := fields.get("NCCL communicator ID", 0) % 2**64:
                group = groups.setdefault(identity, Group(f"{identity:016x}"))
                places.setdefault(identity, len(places))
                if "No. of ranks" in fields and name not in _DERIVED:
                    group.size, group.position = fields["No. of ranks"], fields.get("Rank")
            elif name.startswith("ncclCommInit") and "No. of ranks" in fields:
                # Before NCCL 2.25 there is no ID, but the world's communicator still tells the rank.
                groups[-row - 1] = Group("", size=fields["No. of ranks"], position=fields.get("Rank"))
                places[-row - 1] = len(places)
            size = fields.get("Message size [bytes]", fields.get("Bytes", -1))
            op = _OTHER_SPELLINGS.get(name, Op.named_in(name))
            parsed[row] = (op, places.get(identity, -1), min(size, 2**62), min(fields.get("Peer rank", -1), 2**31))
        calls = Calls(events.start, events.end, events.thread, *parsed[which].T)
        return calls.take(calls.op != Op.UNKNOWN), list(groups.values())
