"""Keep the little that is needed of a PyTorch trace's events, as arrays, batch by batch."""

from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...common.arrays import Array, Rows
from ...model import NEVER, NONE, Inputs, RangeKind, Skipped
from ..assemble import LARGEST_INT32
from .collectives import ARGUMENT_TYPES, Arguments
from .jsonstream import EventStream
from .text import RANK_LABEL

# The values of `cat`, in today's spelling and in that of PyTorch 1.
_KERNELS = ("kernel",)
_LAUNCHES = ("cuda_runtime", "cuda_driver", "runtime")
_COPIES = ("gpu_memcpy", "gpu_memset", "memcpy", "memset")
_ANNOTATION = "user_annotation"
_RANGES = (_ANNOTATION, "cpu_op", "operator")

# The name of an allocation or release, and its arguments.
_MEMORY = ("[memory]",)
_OF_MEMORY = ("Device Type", "Device Id", "Bytes", "Total Allocated", "Total Reserved")

# Only these operators' FLOPs depend on their other arguments. Those of the rest, such as a learning
# rate, can differ in every call.
_NEEDS_VALUES = "attention|attn|convolution"

# A timestamp has more digits than a float holds.
_MICROSECONDS = pa.decimal128(38, 18)
_TO_THE_NANOSECOND = pa.decimal128(38, 3)
_ARGS = {
    "correlation": pa.int64(),
    "device": pa.int64(),
    "stream": pa.int64(),
    "grid": pa.list_(pa.int64()),
    "Seq": pa.int64(),
    "Sequence number": pa.int64(),
    "Input Dims": pa.string(),
    "Input Strides": pa.string(),
    "Input type": pa.list_(pa.string()),
    "Concrete Inputs": pa.list_(pa.string()),
    **dict.fromkeys(_OF_MEMORY, pa.int64()),
    **ARGUMENT_TYPES,
}
_EVENT = pa.struct(
    {
        "cat": pa.string(),
        "name": pa.string(),
        "pid": pa.int64(),
        "pid text": pa.string(),
        "tid": pa.int64(),
        "tid text": pa.string(),
        "ts": _MICROSECONDS,
        "dur": _MICROSECONDS,
        "args": pa.struct(_ARGS),
    }
)
_LABEL_AND_PID = f"^(?P<label>{RANK_LABEL}) (?P<pid>[0-9]{{1,18}}$)?"
_SEPARATOR = "\x1f"  # no name holds one, as control bytes were replaced
_NO_EVENT_YET = -NEVER

# Times below this, 1,000 s, count from the start of profiling. They are no reading of a clock.
_CLOCK_READINGS_FROM_NS = 10**12


class Recorded(NamedTuple):
    """A file's events. Each table has `start`, `end`, `name`, `label` and the columns listed."""

    kernels: Rows  # correlation, device, stream, blocks, call, number
    launches: Rows  # correlation, pid, thread
    copies: Rows  # correlation, device, stream
    ranges: Rows  # thread, kind, call, number, inputs, sequence
    memory: Rows  # thread, and the arguments as the profiler names them
    names: list[str]  # of kernels, launches and copies
    range_names: list[str]
    calls: list[Arguments]  # what the columns `call` index
    inputs: list[Inputs]  # likewise
    zero_ns: int  # the timestamp from which the tables' times count
    labels: list[str]  # of the ranks in a merged file; what the columns `label` index
    header: dict[str, Any]
    skipped: Skipped | None

    def of_label(self, label: str) -> "Recorded":
        """Only the events of one rank."""
        tables: dict[str, Any] = {}
        for name in ("kernels", "launches", "copies", "ranges", "memory"):
            table: Rows = getattr(self, name)
            rows = np.flatnonzero(table["label"] == self.labels.index(label))
            tables[name] = {column: values[rows] for column, values in table.items()}
        return self._replace(**tables)


class _Codes:
    """Numbers texts in the order in which they appear, across batches."""

    def __init__(self) -> None:
        self._code_of: dict[str, int] = {}

    def encode(self, texts: pa.Array) -> Array:
        encoded = texts.dictionary_encode()
        known = self._code_of
        codes = [known.setdefault(text, len(known)) for text in encoded.dictionary.to_pylist()]
        return np.take(np.array(codes, np.int32), np.asarray(encoded.indices))

    def encode_together(self, columns: list[pa.Array]) -> Array:
        """One code for each combination of values."""
        texts = [column.cast(pa.string()) for column in columns]
        return self.encode(pc.binary_join_element_wise(*texts, _SEPARATOR, null_handling="replace"))

    def texts(self) -> list[str]:
        return list(self._code_of)


def _nanoseconds(microseconds: pa.Array) -> Array:
    """A decimal with three places is stored as a count of thousandths, in 128 bits."""
    rounded = pc.cast(pc.round(microseconds, 3), _TO_THE_NANOSECOND)
    halves = np.frombuffer(rounded.buffers()[1], np.int64)
    return halves[: 2 * len(rounded) : 2].copy()


def _argument(events: pa.RecordBatch, key: str) -> pa.Array:
    return pc.struct_field(events["args"], key)


def _integer_arguments(events: pa.RecordBatch, *keys: str) -> Rows:
    return {key: _argument(events, key).fill_null(0).to_numpy() for key in keys}


def _as_json(lists: pa.Array) -> pa.Array:
    """Lists of plain words. One with a quote would not parse, and then counts as not recorded."""
    return pc.binary_join_element_wise('["', pc.binary_join(lists, '", "'), '"]', "")


def _counter(events: pa.RecordBatch, key: str) -> Array:
    """Autograd counts its operators, and newer profilers each process group's collectives."""
    numbers = _argument(events, key).fill_null(NONE).to_numpy()
    return np.where((numbers < 0) | (numbers > LARGEST_INT32), NONE, numbers).astype(np.int32)


def _blocks(events: pa.RecordBatch) -> Array:
    """The product of each kernel's grid."""
    grid = _argument(events, "grid")
    blocks = np.ones(len(events), np.int64)
    kernel_of_axis = np.asarray(pc.list_parent_indices(grid))
    np.multiply.at(blocks, kernel_of_axis, grid.flatten().fill_null(1).to_numpy())
    return blocks.clip(1, LARGEST_INT32).astype(np.int32)


class _Collector:
    """Takes batches of events, and gives the tables of `Recorded` at the end."""

    def __init__(self) -> None:
        self.names = _Codes()
        self.range_names = _Codes()
        self.calls = _Codes()
        self.inputs = _Codes()
        self.labels = _Codes()
        self._threads = _Codes()
        self._batches: dict[tuple[str, ...], list[Rows]] = defaultdict(list)
        self._first_ns = _NO_EVENT_YET  # leaving out times of 0
        self._has_time_zero = False

    def _with_labels(self, events: pa.RecordBatch) -> pa.RecordBatch:
        """With the column `label`, and the PID from behind each label."""
        texts = events["pid text"].dictionary_encode()
        parts = pc.extract_regex(texts.dictionary, _LABEL_AND_PID)
        labels, pids = (pc.struct_field(parts, name).fill_null("") for name in ("label", "pid"))
        codes = pa.array(self.labels.encode(labels)).take(texts.indices).fill_null(NONE)
        pids = pc.utf8_lpad(pids, 1, "0").cast(pa.int64()).take(texts.indices)
        pid = pc.coalesce(events["pid"], pids)
        return events.drop_columns("pid").append_column("pid", pid).append_column("label", codes)

    def add(self, events: pa.RecordBatch) -> None:
        events = self._with_labels(events)
        label = events["label"].to_numpy()
        start = _nanoseconds(events["ts"])
        end = start + _nanoseconds(events["dur"])
        is_timed = np.asarray(pc.and_(events["ts"].is_valid(), events["dur"].is_valid()))
        self._add_memory(events, start)
        start[~is_timed] = NEVER
        self._first_ns = int(start[is_timed & (start != 0)].min(initial=self._first_ns))
        self._has_time_zero |= bool((start == 0).any())

        category = pc.utf8_lower(pc.utf8_trim_whitespace(events["cat"]))
        events = events.append_column("category", category)
        for categories, columns_of in (
            (_KERNELS, self._of_kernels),
            (_LAUNCHES, self._of_launches),
            (_COPIES, self._of_copies),
            (_RANGES, self._of_ranges),
        ):
            rows = np.flatnonzero(pc.is_in(category, pa.array(categories)))
            common = {"start": start[rows], "end": end[rows], "label": label[rows]}
            self._batches[categories].append(common | columns_of(events.take(rows)))

    def _add_memory(self, events: pa.RecordBatch, time: Array) -> None:
        """These are instants, and older profilers give them no category."""
        is_memory = pc.and_(pc.is_in(events["name"], pa.array(_MEMORY)), events["ts"].is_valid())
        rows = np.flatnonzero(is_memory)
        events = events.take(rows)
        columns = {"start": time[rows], "end": time[rows], "thread": self._thread(events)}
        columns["label"] = events["label"].to_numpy()
        self._batches[_MEMORY].append(columns | _integer_arguments(events, *_OF_MEMORY))

    def _of_kernels(self, events: pa.RecordBatch) -> Rows:
        return {
            "name": self.names.encode(events["name"].fill_null("unnamed")),
            "blocks": _blocks(events),
            "call": self._call(events),
            "number": _counter(events, "Seq"),
            **_integer_arguments(events, "correlation", "device", "stream"),
        }

    def _of_launches(self, events: pa.RecordBatch) -> Rows:
        return {
            "name": self.names.encode(events["name"].fill_null("unnamed")),
            "pid": events["pid"].fill_null(0).to_numpy(),
            "thread": self._thread(events),
            **_integer_arguments(events, "correlation"),
        }

    def _of_copies(self, events: pa.RecordBatch) -> Rows:
        return {
            "name": self.names.encode(events["name"].fill_null("unnamed")),
            **_integer_arguments(events, "correlation", "device", "stream"),
        }

    def _of_ranges(self, events: pa.RecordBatch) -> Rows:
        is_annotation = np.asarray(pc.equal(events["category"], _ANNOTATION), bool)
        kind = np.where(is_annotation, RangeKind.ANNOTATION, RangeKind.OPERATOR)
        return {
            "name": self.range_names.encode(events["name"].fill_null("unnamed")),
            "thread": self._thread(events),
            "kind": kind.astype(np.int8),
            "call": self._call(events),
            "number": _counter(events, "Seq"),
            "inputs": self._inputs(events),
            "sequence": _counter(events, "Sequence number"),
        }

    def _inputs(self, events: pa.RecordBatch) -> Array:
        """The code of each operator's inputs, or NONE."""
        shapes = _argument(events, "Input Dims")
        needs_values = pc.match_substring_regex(events["name"], _NEEDS_VALUES)
        code = self.inputs.encode_together(
            [
                shapes,
                _argument(events, "Input Strides"),
                _as_json(_argument(events, "Input type")),
                _as_json(pc.if_else(needs_values, _argument(events, "Concrete Inputs"), None)),
            ]
        )
        return np.where(np.asarray(shapes.is_valid()), code, NONE)

    def _thread(self, events: pa.RecordBatch) -> Array:
        return self._threads.encode_together([events["tid"], events["tid text"]])

    def _call(self, events: pa.RecordBatch) -> Array:
        """The code of each event's collective arguments, or NONE."""
        rows = np.flatnonzero(_argument(events, "Collective name").is_valid())
        collectives = events.take(rows)
        call = np.full(len(events), NONE, np.int32)
        call[rows] = self.calls.encode_together(
            [_argument(collectives, key) for key in ARGUMENT_TYPES]
        )
        return call

    @property
    def zero_ns(self) -> int:
        """The first event's time. Among clock readings, 0 is CUPTI's mark for "unknown"."""
        reads_a_clock = _CLOCK_READINGS_FROM_NS <= self._first_ns < _NO_EVENT_YET
        if self._has_time_zero and not reads_a_clock:
            return min(self._first_ns, 0)
        return self._first_ns

    def table(self, categories: tuple[str, ...]) -> Rows:
        """All batches of one kind, which are then let go. Times count from `zero_ns`."""
        batches = self._batches.pop(categories, [])
        rows: Rows = defaultdict(lambda: np.zeros(0, np.int64))
        for name in batches[0] if batches else ():
            rows[name] = np.concatenate([batch[name] for batch in batches])
        is_unknown = (rows["start"] == NEVER) | ((rows["start"] == 0) & (self.zero_ns > 0))
        rows["start"] = np.where(is_unknown, NEVER, rows["start"] - self.zero_ns)
        rows["end"] = rows["end"] - self.zero_ns
        return rows


def read_events(path: Path) -> Recorded:
    """Read the whole file, with one batch of its text in memory at a time."""
    stream = EventStream(path, _EVENT)
    collector = _Collector()
    for batch in stream:
        collector.add(batch)
    return Recorded(
        kernels=collector.table(_KERNELS),
        launches=collector.table(_LAUNCHES),
        copies=collector.table(_COPIES),
        ranges=collector.table(_RANGES),
        memory=collector.table(_MEMORY),
        names=collector.names.texts(),
        range_names=collector.range_names.texts(),
        calls=[Arguments(*text.split(_SEPARATOR)) for text in collector.calls.texts()],
        inputs=[
            Inputs(*text.split(_SEPARATOR)[: len(Inputs._fields)])
            for text in collector.inputs.texts()
        ],
        zero_ns=collector.zero_ns,
        labels=collector.labels.texts(),
        header=stream.header,
        skipped=stream.skipped,
    )
