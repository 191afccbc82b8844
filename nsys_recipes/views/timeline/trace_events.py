"""A rank's part of timeline.json.gz, in the Trace Event format.

A rank is a process, and its steps, streams and threads are that process's threads.
"""

import gzip
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...analyses.memory.levels import in_window
from ...bundle.drawing import COLOUR_CODES, QUICK_COMPRESSION, process_of
from ...common.arrays import Array, groups, pair_key, starts_run
from ...common.atomic import written_whole
from ...common.text import printable
from ...common.vocabulary import MEMORY_LEVELS, NS_PER_US
from ...label.work import UNMATCHED
from ...trace.intervals import Extent, first_fit, spans
from ...trace.model import NONE, Events, Op, RangeKind, Ranges
from .scene import Scene, Work, touching
from .trace_lines import Piece, field, in_batches, lines, texts, thread_id, track_name

_OPERATIONS = [op.name.lower() for op in Op]

# Perfetto ties a flow to the innermost slice at the flow's time, which is the kernel's start. For
# that to be the kernel, the slice of its waiting begins this much later.
_WAITING_DELAY_NS = 1


def _crossing(ranges: Ranges) -> Array:
    """Mark the ranges that start within an earlier one of their thread and parent.

    Such a range ends after that one, so the two do not nest.
    """
    family = pair_key(ranges.thread, ranges.parent + 1)
    order = np.argsort(family, kind="stable")
    crosses = np.zeros(len(ranges), bool)
    crosses[order] = ~starts_run(family[order]) & (
        ranges.start[order] < np.roll(ranges.end[order], 1)
    )
    return crosses


def _nesting_layers(ranges: Ranges) -> Iterator[Ranges]:
    """Split one thread's ranges into sets within which they nest, as those of a track must."""
    while len(ranges):
        kept = np.arange(len(ranges))
        while (crosses := _crossing(ranges.take(kept))).any():
            # Of neighbours that cross in a chain, every other one can stay.
            kept = kept[~(crosses & (np.cumsum(crosses) % 2 == 1))]
        yield ranges.take(kept)
        ranges = ranges.take(np.setdiff1d(np.arange(len(ranges)), kept))


class _Writer:
    """The maker of one rank's lines of JSON. Everything is clipped to the rank's window."""

    def __init__(self, scene: Scene, job_extent: Extent) -> None:
        self._job_extent = job_extent
        self._scene = scene
        self._rank_window = window = scene.rank.window
        self._window = Extent(*(edge + window.shift_ns for edge in window.extent))
        self._process = process_of(scene.rank.number)
        self._tracks: list[str] = []

    def _track(self, name: str, level: int = 0) -> int:
        """Add a track, and return its thread ID.

        Events that overlap within a stream or thread go on further tracks, numbered by `level`.
        """
        self._tracks.append(f"{name}, lane {level + 1}" if level else name)
        return thread_id(self._process, len(self._tracks))

    def _microseconds(self, times_ns: Array) -> Array:
        return np.asarray(times_ns.clip(*self._window) / NS_PER_US)

    def _slices(self, track: int, events: Events, name: Piece, *more: Piece) -> bytes:
        """Format events on the common timeline as slices.

        `more` are further keys, each after a comma.
        """
        start, end = events.start.clip(*self._window), events.end.clip(*self._window)
        opening = f'{{"ph":"X","pid":{self._process},"tid":{track},"ts":'
        times = (start / NS_PER_US, ',"dur":', (end - start) / NS_PER_US)
        return lines(opening, *times, ',"name":', name, *more, "}")

    def _on_timeline(self, events: Events) -> Events:
        return Events(
            events.start + self._rank_window.shift_ns, events.end + self._rank_window.shift_ns
        )

    def steps(self) -> Iterator[bytes]:
        steps = self._rank_window.steps
        if len(steps):
            names = pa.array([f'"Step {number}"' for number in self._rank_window.step_numbers])
            steady = pc.if_else(self._rank_window.steady, "true}", "false}")
            more = (',"cat":"step","args":{"steady":', steady)
            yield self._slices(self._track("Steps"), self._on_timeline(steps), names, *more)

    def _about_communication(self, work: Work, last_rank: Array) -> list[Piece]:
        """Format the further arguments that communication kernels have."""
        rank, known, rows = self._scene.rank, self._scene.rank.calls, work.row
        wait_ns = known.wait_ns[rows]
        is_matched = wait_ns != UNMATCHED
        return [
            *(',"role":', texts(work.colour_code, COLOUR_CODES)),
            *(',"communicator":', texts(known.endpoint[rows], rank.communicators)),
            *(',"operation":', texts(known.op[rows], _OPERATIONS)),
            field("bytes", known.size[rows], known.size[rows] != NONE),
            field("wait_ns", wait_ns, is_matched),
            field("transfer_ns", work.duration - wait_ns, is_matched),
            field("last_rank", last_rank[rows], last_rank[rows] != NONE),
        ]

    def _work(self, track: int, work: Work, *arguments: Piece) -> bytes:
        scene = self._scene
        return self._slices(
            track,
            work,
            texts(work.name, scene.names),
            *(',"cat":', texts(work.colour_code, COLOUR_CODES)),
            *(',"args":{"range":', texts(work.path, scene.tree.paths.tolist())),
            *(',"operator":', texts(work.operator, scene.trace.range_names)),
            *arguments,
            "}",
        )

    def _waits(self, track: int, work: Work) -> bytes:
        """Format the waiting of each communication kernel as a slice within that kernel."""
        arrived = work.start + self._scene.rank.calls.wait_ns[work.row]
        start = work.start.clip(*self._window) + _WAITING_DELAY_NS
        end = np.minimum(arrived + _WAITING_DELAY_NS, work.end).clip(*self._window)
        waits = Events(start, end).take(end > start)
        return self._slices(track, waits, '"waiting"', ',"cat":"wait"')

    def _flows(self, track_of_row: Array, start_of_row: Array) -> Iterator[bytes]:
        """Yield the arrows through each call's members as they arrive. A clipped call has none."""
        memberships, calls = self._scene.memberships, self._scene.calls
        low_ns, high_ns = self._job_extent
        is_whole = (calls["start_ns"] >= low_ns) & (calls["end_ns"] <= high_ns)
        for rows in in_batches(np.flatnonzero(is_whole & (track_of_row[memberships.row] != NONE))):
            own = memberships.take(rows)
            phase = np.select([own.starts_first != 0, own.starts_last != 0], [0, 1], 2)
            yield lines(
                *('{"ph":', texts(phase, "sft"), f',"bp":"e","pid":{self._process}'),
                *(',"tid":', track_of_row[own.row], ',"id":', own.call + 1),
                *(',"ts":', self._microseconds(start_of_row[own.row])),
                ',"name":"call","cat":"call"}',
            )

    def _batches(self, name: str, events: Events, rows: Array) -> Iterator[tuple[int, Array]]:
        """Yield one stream's rows, which ascend by start, a batch at a time with its track."""
        for level, own in groups(first_fit(events.start[rows], events.end[rows])).items():
            track = self._track(name, level)
            yield from ((track, batch) for batch in in_batches(rows[own]))

    def kernels(self) -> Iterator[bytes]:
        kernels, known = self._scene.trace.kernels, self._scene
        last_rank, track_of_row, start_of_row = np.full((3, len(known.rank.calls)), NONE)
        last_rank[known.memberships.row] = known.calls["last_rank"]
        shown = touching(kernels.spans, spans([self._rank_window.extent]))
        for stream, of_stream in groups(kernels.stream[shown]).items():
            for track, rows in self._batches(f"Stream {stream}", kernels, shown[of_stream]):
                work = self._scene.kernels(rows)
                yield self._work(track, work.take(work.row == NONE))
                work = work.take(work.row != NONE)
                yield self._work(track, work, *self._about_communication(work, last_rank))
                yield self._waits(track, work)
                track_of_row[work.row], start_of_row[work.row] = track, work.start
        yield from self._flows(track_of_row, start_of_row)

    def copies_and_graphs(self) -> Iterator[bytes]:
        work = self._scene.copies_and_graphs(spans([self._rank_window.extent]))
        work = work.take(np.argsort(work.start, kind="stable"))
        for stream, of_stream in groups(work.stream).items():
            name = "Graphs" if stream == NONE else f"Copies on stream {stream}"
            for track, rows in self._batches(name, work, of_stream):
                yield self._work(track, work.take(rows))

    def ranges(self) -> Iterator[bytes]:
        """Yield the program's own ranges, at their times on the host.

        Operators are left out, as they are arguments of their kernels.
        """
        trace = self._scene.trace
        ranges = trace.ranges.take(trace.ranges.kind == RangeKind.ANNOTATION)
        ranges = ranges.take(touching(ranges.spans, spans([self._rank_window.extent])))
        for thread, rows in ranges.by_thread.items():
            name = f"Host: {printable(trace.thread_names.get(thread, f'thread {thread}'))}"
            for level, layer in enumerate(_nesting_layers(ranges.take(rows))):
                track = self._track(name, level)
                for batch in map(layer.take, in_batches(np.arange(len(layer)))):
                    names = texts(batch.name, trace.range_names)
                    yield self._slices(track, self._on_timeline(batch), names, ',"cat":"range"')

    def memory(self) -> Iterator[bytes]:
        events = in_window(self._scene.trace, self._rank_window)
        opening = f'{{"ph":"C","pid":{self._process},"name":"Memory","ts":'
        for batch in map(events.take, in_batches(np.arange(len(events)))):
            times = self._microseconds(batch.time + self._rank_window.shift_ns)
            for name in MEMORY_LEVELS:
                if len(level := getattr(batch, name)) and level[0] != NONE:
                    yield lines(opening, times, f',"args":{{"{name}":', level, "}}")

    def track_names(self) -> Iterator[bytes]:
        """Yield the name and sort order of each track that was made so far."""
        for number, name in enumerate(self._tracks, 1):
            yield track_name(self._process, number, name)


def write_trace_events(scene: Scene, job_extent: Extent, folder: Path) -> None:
    """Write a rank's events as a gzip member, which only needs appending to the other ranks'."""
    writer = _Writer(scene, job_extent)
    with (
        written_whole(folder / f"{scene.rank.number}.gz") as draft,
        draft.open("wb") as raw,
        gzip.GzipFile("", "wb", QUICK_COMPRESSION, raw, mtime=0) as file,
    ):
        for part in (
            writer.steps,
            writer.kernels,
            writer.copies_and_graphs,
            writer.ranges,
            writer.memory,
            writer.track_names,
        ):
            file.writelines(part())
