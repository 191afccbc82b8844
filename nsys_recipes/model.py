"""One rank's trace, as every reader gives it. Times are nanoseconds after the report's session start."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from enum import IntEnum
from typing import TypeVar

import numpy as np

from .intervals import Array

NEVER = -(2**62)  # a time that was not recorded
T = TypeVar("T", bound="Columns")


class Op(IntEnum):
    UNKNOWN = 0
    ALL_REDUCE = 1
    ALL_GATHER = 2
    REDUCE_SCATTER = 3
    ALL_TO_ALL = 4
    BROADCAST = 5
    REDUCE = 6
    SEND_RECV = 7
    # Only in API calls:
    SEND = 8
    RECV = 9
    GROUP_START = 10
    GROUP_END = 11

    @classmethod
    def named_in(cls, text: str) -> "Op":
        """The operation in a name such as ncclAllReduce or _reduce_scatter_base."""
        plain = text.lower().replace("_", "")
        return next((op for op in _LONGEST_FIRST if op.name.lower().replace("_", "") in plain), cls.UNKNOWN)


_LONGEST_FIRST = sorted(list(Op)[1:], key=lambda op: -len(op.name))
# No member can finish one of these before all have started it.
SYNCHRONISING = (Op.ALL_REDUCE, Op.ALL_GATHER, Op.REDUCE_SCATTER, Op.ALL_TO_ALL)


@dataclass(frozen=True)
class Columns:
    """A table whose fields are arrays of one length."""

    def columns(self) -> dict[str, Array]:
        return {column.name: getattr(self, column.name) for column in fields(self)}

    def __len__(self) -> int:
        return len(getattr(self, fields(self)[0].name))

    def take(self: T, rows: Array | slice) -> T:
        return type(self)(**{name: values[rows] for name, values in self.columns().items()})

    @classmethod
    def concat(cls: type[T], parts: Sequence[T]) -> T:
        return cls(**{f.name: np.concatenate([getattr(p, f.name) for p in parts]) for f in fields(cls)})

    @classmethod
    def empty(cls: type[T]) -> T:
        return cls(**{column.name: np.zeros(0, np.int64) for column in fields(cls)})


@dataclass(frozen=True)
class Kernels(Columns):
    """Sorted by start."""

    start: Array
    end: Array
    stream: Array
    name: Array  # index into Trace.kernel_names
    blocks: Array  # the size of its grid
    launch: Array  # when the host launched it or its graph
    issued: Array  # as `launch`, but for a kernel of a graph, when it was captured
    thread: Array  # the thread that issued it


@dataclass(frozen=True)
class Graphs(Columns):
    """CUDA graphs traced as a whole."""

    start: Array
    end: Array
    launch: Array


@dataclass(frozen=True)
class Copies(Columns):
    """Copies and memsets."""

    start: Array
    end: Array
    peer: Array  # true between GPUs


@dataclass(frozen=True)
class Ranges(Columns):
    """The process's NVTX ranges or profiler annotations, sorted by start."""

    start: Array
    end: Array
    thread: Array
    name: Array  # index into Trace.range_names


@dataclass(frozen=True)
class Calls(Columns):
    """The process's calls to NCCL, sorted by start. What was not recorded is -1."""

    start: Array
    end: Array
    thread: Array
    op: Array
    group: Array  # index into Origin.groups
    size: Array  # bytes; per rank for a gather or scatter, per peer for an all-to-all
    peer: Array  # counted within the group


@dataclass
class Group:
    """What one rank's trace says of a communicator."""

    key: str  # the same on all members
    description: str = ""
    size: int | None = None
    position: int | None = None  # this rank's number within it
    members: list[int] = field(default_factory=list)


@dataclass
class Origin:
    """Where a trace comes from, and what it says of its job."""

    pid: int
    device: int
    session_start_ns: int | None  # since 1970, by the host's clock
    host: str | None = None
    claims: dict[str, int] = field(default_factory=dict)  # rank number by kind of evidence, strongest first
    world_size: int | None = None
    declared: dict[str, int] = field(default_factory=dict)  # parallel sizes in the recorded command
    declared_order: str | None = None
    groups: list[Group] = field(default_factory=list)
    reversed_events: int = 0
    lost_records: str | None = None


@dataclass(frozen=True)
class Trace:
    origin: Origin
    kernel_names: list[str]  # in full, demangled
    short_names: list[str]  # for the same indices
    range_names: list[str]
    kernels: Kernels
    graphs: Graphs
    copies: Copies
    ranges: Ranges
    calls: Calls

    @property
    def fingerprint(self) -> int:
        """Differs between recordings."""
        return int(self.kernels.end.sum()) + int(self.graphs.end.sum())
