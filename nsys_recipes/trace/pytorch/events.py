"""Keep the little that is needed of a PyTorch trace's events, as arrays, batch by batch."""

import re
from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...common.arrays import Array, Rows, which_names
from ...parallel.cores import Stream
from ..assemble import LARGEST_INT32
from ..model import NEVER, NONE, Inputs, RangeKind, Skipped
from .collectives import ARGUMENT_TYPES, Arguments
from .fields import OF_MEMORY, TO_THE_NANOSECOND, Decoded
from .jsonstream import EventStream
from .text import RANK_LABEL

# The values of `cat`, in today's spelling and in that of PyTorch 1.
_KERNELS = ("kernel",)
_LAUNCHES = ("cuda_runtime", "cuda_driver", "runtime")
_COPIES = ("gpu_memcpy", "gpu_memset", "memcpy", "memset")
_ANNOTATION = "user_annotation"
_RANGES = (_ANNOTATION, "cpu_op", "operator")

# The name of an allocation or release.
_MEMORY = ("[memory]",)

# Only these operators' FLOPs depend on their other arguments. Those of the rest, such as a learning
# rate, can differ in every call.
_NEEDS_VALUES = re.compile("attention|attn|convolution")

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
        return np.take(self.codes(encoded.dictionary.to_pylist()), np.asarray(encoded.indices))

    def codes(self, texts: list[str]) -> Array:
        """With NONE as one more, so that the index NONE gives NONE."""
        known = self._code_of
        return np.array([*(known.setdefault(text, len(known)) for text in texts), NONE], np.int32)

    def encode_together(self, columns: list[pa.Array]) -> Array:
        """One code for each combination of values."""
        texts = [column.cast(pa.string()) for column in columns]
        return self.encode(pc.binary_join_element_wise(*texts, _SEPARATOR, null_handling="replace"))

    def texts(self) -> list[str]:
        return list(self._code_of)


def _nanoseconds(microseconds: pa.Array) -> Array:
    """A decimal with three places is stored as a count of thousandths, in 128 bits."""
    rounded = microseconds
    if rounded.type != TO_THE_NANOSECOND:
        rounded = pc.cast(pc.round(microseconds, 3), TO_THE_NANOSECOND)
    halves = np.frombuffer(rounded.buffers()[1], np.int64)
    return halves[: 2 * len(rounded) : 2].copy()


def _integer_arguments(events: Decoded, *keys: str) -> Rows:
    return {key: events[key].fill_null(0).to_numpy() for key in keys}


def _as_json(lists: pa.Array) -> pa.Array:
    """Lists of plain words. One with a quote would not parse, and then counts as not recorded."""
    return pc.binary_join_element_wise('["', pc.binary_join(lists, '", "'), '"]', "")


def _counter(events: Decoded, key: str) -> Array:
    """Autograd counts its operators, and newer profilers each process group's collectives."""
    numbers = events[key].fill_null(NONE).to_numpy()
    return np.where((numbers < 0) | (numbers > LARGEST_INT32), NONE, numbers).astype(np.int32)


def _blocks(events: Decoded) -> Array:
    """The product of each kernel's grid."""
    grid = events["grid"]
    blocks = np.ones(len(events), np.int64)
    kernel_of_axis = np.asarray(pc.list_parent_indices(grid))
    np.multiply.at(blocks, kernel_of_axis, grid.flatten().fill_null(1).to_numpy())
    return blocks.clip(1, LARGEST_INT32).astype(np.int32)


def _is_among(texts: pa.Array, values: tuple[str, ...]) -> Array:
    return np.asarray(pc.is_in(texts, pa.array(values)), bool)


def _labels_and_pids(texts: pa.Array) -> tuple[pa.Array, pa.Array]:
    """In a merged file, a pid is a rank's label and then the number."""
    if not len(texts):
        return texts, pa.nulls(0, pa.int64())
    parts = pc.extract_regex(texts, _LABEL_AND_PID)
    labels, pids = (pc.struct_field(parts, name).fill_null("") for name in ("label", "pid"))
    return labels, pc.utf8_lpad(pids, 1, "0").cast(pa.int64())


def _pids(events: Decoded) -> Array:
    texts = events["pid text"].dictionary_encode()
    _, pids = _labels_and_pids(texts.dictionary)
    return np.asarray(pc.coalesce(events["pid"], pids.take(texts.indices)).fill_null(0))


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

    @classmethod
    def of(cls, events: Decoded) -> "_Collector":
        """With one batch in it."""
        collector = cls()
        collector._add(events)
        return collector

    def absorb(self, other: "_Collector") -> None:
        """Append its events, with their codes changed to this one's."""
        self._first_ns = min(self._first_ns, other._first_ns)
        self._has_time_zero |= other._has_time_zero
        codes = {
            "label": self.labels.codes(other.labels.texts()),
            "name": self.names.codes(other.names.texts()),
            "thread": self._threads.codes(other._threads.texts()),
            "call": self.calls.codes(other.calls.texts()),
            "inputs": self.inputs.codes(other.inputs.texts()),
        }
        of_ranges = codes | {"name": self.range_names.codes(other.range_names.texts())}
        for categories, batches in other._batches.items():
            changed = of_ranges if categories == _RANGES else codes
            for rows in batches:
                recoded = {name: changed[name][rows[name]] for name in rows.keys() & changed}
                self._batches[categories].append(rows | recoded)

    def _add(self, events: Decoded) -> None:
        texts = events["pid text"].dictionary_encode()
        labels, _ = _labels_and_pids(texts.dictionary)
        label = pa.array(self.labels.encode(labels)).take(texts.indices).fill_null(NONE).to_numpy()
        moment, length = events["ts"], events["dur"]
        start = _nanoseconds(moment)
        end = start + _nanoseconds(length)
        has_moment = np.asarray(moment.is_valid())
        is_timed = has_moment & np.asarray(length.is_valid())

        # These are instants, and older profilers give them no category.
        rows = np.flatnonzero(_is_among(events["name"], _MEMORY) & has_moment)
        common = {"start": start[rows], "end": start[rows], "label": label[rows]}
        self._batches[_MEMORY].append(common | self._of_memory(events.take(rows)))

        start[~is_timed] = NEVER
        self._first_ns = int(start[is_timed & (start != 0)].min(initial=self._first_ns))
        self._has_time_zero |= bool((start == 0).any())
        written = events["cat"].fill_null("").dictionary_encode()
        category = pc.utf8_lower(pc.utf8_trim_whitespace(written.dictionary))
        code = np.asarray(written.indices)
        for categories, columns_of in (
            (_KERNELS, self._of_kernels),
            (_LAUNCHES, self._of_launches),
            (_COPIES, self._of_copies),
            (_RANGES, self._of_ranges),
        ):
            rows = np.flatnonzero(_is_among(category, categories)[code])
            common = {"start": start[rows], "end": end[rows], "label": label[rows]}
            if categories == _RANGES:
                is_annotation = _is_among(category, (_ANNOTATION,))[code[rows]]
                kind = np.where(is_annotation, RangeKind.ANNOTATION, RangeKind.OPERATOR)
                common["kind"] = kind.astype(np.int8)
            self._batches[categories].append(common | columns_of(events.take(rows)))

    def _of_memory(self, events: Decoded) -> Rows:
        return {"thread": self._thread(events), **_integer_arguments(events, *OF_MEMORY)}

    def _of_kernels(self, events: Decoded) -> Rows:
        return {
            "name": self.names.encode(events["name"].fill_null("unnamed")),
            "blocks": _blocks(events),
            **self._of_calls(events),
            **_integer_arguments(events, "correlation", "device", "stream"),
        }

    def _of_launches(self, events: Decoded) -> Rows:
        return {
            "name": self.names.encode(events["name"].fill_null("unnamed")),
            "pid": _pids(events),
            "thread": self._thread(events),
            **_integer_arguments(events, "correlation"),
        }

    def _of_copies(self, events: Decoded) -> Rows:
        return {
            "name": self.names.encode(events["name"].fill_null("unnamed")),
            **_integer_arguments(events, "correlation", "device", "stream"),
        }

    def _of_ranges(self, events: Decoded) -> Rows:
        name = self.range_names.encode(events["name"].fill_null("unnamed"))
        needs_values = which_names(self.range_names.texts(), _NEEDS_VALUES.search)[name]
        return {
            "name": name,
            "thread": self._thread(events),
            **self._of_calls(events),
            "inputs": self._inputs(events, needs_values),
            "sequence": _counter(events, "Sequence number"),
        }

    def _inputs(self, events: Decoded, needs_values: Array) -> Array:
        """The code of each operator's inputs, or NONE."""
        shapes = events["Input Dims"]
        if shapes.null_count == len(shapes):
            return np.full(len(shapes), NONE, np.int32)
        values = _as_json(events.take(np.flatnonzero(needs_values))["Concrete Inputs"])
        place_of_values = pa.array(np.cumsum(needs_values) - 1, mask=~needs_values)
        types = _as_json(events["Input type"])
        code = self.inputs.encode_together(
            [shapes, events["Input Strides"], types, values.take(place_of_values)]
        )
        return np.where(np.asarray(shapes.is_valid()), code, NONE)

    def _thread(self, events: Decoded) -> Array:
        number, text = events["tid"], events["tid text"]
        if number.null_count or text.null_count < len(text):
            return self._threads.encode_together([number, text])
        encoded = number.dictionary_encode()
        distinct = self._threads.encode_together(
            [encoded.dictionary, text[: len(encoded.dictionary)]]
        )
        return np.take(distinct, np.asarray(encoded.indices))

    def _of_calls(self, events: Decoded) -> Rows:
        """The code of each event's collective arguments, and its number; or NONE."""
        rows = np.flatnonzero(events["Collective name"].is_valid())
        collectives = events.take(rows)
        call, number = np.full((2, len(events)), NONE, np.int32)
        if len(rows):
            number[rows] = _counter(collectives, "Seq")
            call[rows] = self.calls.encode_together([collectives[key] for key in ARGUMENT_TYPES])
        return {"call": call, "number": number}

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


def read_events(path: Path, in_processes: Stream) -> Recorded:
    """Read the whole file, with a few batches of its text in memory at a time."""
    stream = EventStream(path, _Collector.of, in_processes)
    collector = _Collector()
    for of_batch in stream:
        collector.absorb(of_batch)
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
