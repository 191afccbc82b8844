"""Read each call's operation, size, peer and process group from PyTorch's arguments to it."""

import re
from typing import Any, NamedTuple

import numpy as np

from ...common.arrays import Array
from ..model import NONE, Group, Op

# The keys in an event's `args`, in the order of the fields of `Arguments`.
ARGUMENT_KEYS = (
    "Collective name",
    "Process Group Name",
    "Process Group Description",
    "Process Group Ranks",
    "Group size",
    "dtype",
    "In msg nelems",
    "Out msg nelems",
    "Dst Rank",
    "Src Rank",
)
_TYPES_BY_BYTES = {
    1: "Byte|Char|Bool|Float8.*",
    2: "Half|BFloat16|Short",
    4: "Float|Int",
    8: "Double|Long",
}
_INT64_LIMIT = 2**63


class Arguments(NamedTuple):
    """The arguments of one collective call, as text. What was not recorded is empty."""

    collective: str
    group_name: str
    group_description: str
    group_ranks: str
    group_size: str
    dtype: str
    elements_in: str
    elements_out: str
    destination: str
    source: str


class Described(NamedTuple):
    """Columns as in `Calls`, with a row for each distinct set of arguments.

    One more row at the end says "nothing is known", so that NONE can be used as an index.
    """

    op: Array
    group: Array
    size: Array
    peer: Array


def whole_number(value: Any, absent: int = NONE) -> int:
    """Read a number of 0 or more, which tools write as 3, 3.0 or "3". Else return `absent`."""
    if type(value) is int:
        return value if 0 <= value < _INT64_LIMIT else absent
    found = re.fullmatch(r"([0-9]{1,19})(\.0*)?", str(value))
    if found and int(found[1]) < _INT64_LIMIT:
        return int(found[1])
    return absent


def members_listed(ranks: object) -> tuple[int, ...]:
    """Read a group's ranks from a list, or from its text (in calls and on-demand headers)."""
    return tuple(map(int, re.findall("[0-9]+", str(ranks))))


def _group(call: Arguments, configured: dict[str, Any], rank: int) -> Group:
    """Describe a call's process group, preferring the header's `pg_config` to the call's own list.

    The profiler cuts a long list of ranks short, so one that does not match the size is dropped.
    """
    members = members_listed(configured.get("ranks")) or members_listed(call.group_ranks)
    size = whole_number(configured.get("pg_size"), whole_number(call.group_size))
    key = re.sub(r"[^\w.-]", "_", f"pg{call.group_name}")
    if members:
        key += f"@{members[0]}"  # names can repeat between groups that were made by splitting
    if len(members) != size:
        members = ()
    return Group(
        key=key,
        description=call.group_description,
        size=size if size > 0 else None,
        position=members.index(rank) if rank in members else None,
        members=members,
    )


def _size_bytes(call: Arguments, op: Op, group_size: int) -> int:
    """Compute a call's bytes as NCCL counts them.

    That is per rank for a gather or scatter, and per peer for an all-to-all.
    """
    widths = (width for width, types in _TYPES_BY_BYTES.items() if re.fullmatch(types, call.dtype))
    width = next(widths, None)
    scatters = op in (Op.REDUCE_SCATTER, Op.SCATTER)
    elements = whole_number(call.elements_out if scatters else call.elements_in)
    if width is None or elements == NONE:
        return NONE
    peers = max(group_size, 1) if op == Op.ALL_TO_ALL else 1
    return elements * width // peers


def describe(calls: list[Arguments], info: dict[str, Any]) -> tuple[Described, tuple[Group, ...]]:
    """Turn calls' arguments into columns, and list their process groups.

    `info` is the header's `distributedInfo`.
    """
    configured = {str(group.get("pg_name")): group for group in info.get("pg_config") or []}
    groups: list[Group] = []
    index_of: dict[str, int] = {}
    rows = []
    for call in calls:
        name = call.group_name
        if name and name not in index_of:
            index_of[name] = len(groups)
            groups.append(_group(call, configured.get(name, {}), whole_number(info.get("rank"))))
        group = groups[index_of[name]] if name else Group("")
        # NCCL has no barrier. PyTorch reduces one element instead.
        op = Op.ALL_REDUCE if call.collective == "barrier" else Op.named_in(call.collective)
        size = _size_bytes(call, op, whole_number(call.group_size, group.size or 1))
        peer = whole_number(call.destination or call.source)
        peer_position = group.members.index(peer) if peer in group.members else NONE
        rows.append((op, index_of.get(name, NONE), size, peer_position))
    rows.append((Op.UNKNOWN, NONE, NONE, NONE))
    return Described(*np.array(rows, np.int64).T), tuple(groups)
