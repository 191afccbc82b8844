"""Pack a rank's *detail*, its single kernels, for the page. timeline_data.js reads it."""

import numpy as np

from ...bundle.drawing import packed
from ...common.arrays import Array, Rows, renumber
from ...common.text import printable
from ...common.vocabulary import PHASES
from ...label.endpoints.traffic import Traffic
from ...trace.intervals import Spans, spans, union
from ...trace.model import NONE, Op
from .choice import Wanted
from .directions import DIRECTIONS, directions
from .scene import Scene, Work

# In characters. Names of templates reach tens of thousands.
_LONGEST_TEXT = 4_000

# Full names may be longer, while they have no more characters than this for each event that the
# rank may have in the page. Packed, that is about a tenth of what the events take.
_CHARACTERS_FOR_AN_EVENT = 10


def _affordable(scene: Scene, wanted: Wanted) -> Spans:
    """Choose the stretches whose events fit into the page, in the rank's own time.

    That is the window if it fits, or else the first wanted stretches that do. If none does, it is a
    part of the first.
    """
    trace, rank = scene.trace, scene.rank
    starts = np.sort(
        np.concatenate([each.start for each in (*trace.gpu_work, trace.copies)]), kind="stable"
    )
    first, last = np.searchsorted(starts, rank.window.extent)
    if last - first <= wanted.most_events:
        return spans([rank.window.extent])
    start, end = map(rank.in_own_time, wanted.stretches)
    counts = np.searchsorted(starts, end) - np.searchsorted(starts, start)
    fitting = np.cumsum(counts) <= wanted.most_events
    if fitting[0]:
        return union(start[fitting], end[fitting])
    cut_ns = starts[np.searchsorted(starts, start[0]) + wanted.most_events]
    return spans([(start[0], cut_ns)])


def _used(codes: Array, *lists: list[str]) -> tuple[Array, list[list[str]]]:
    """Renumber codes densely, and keep of each list only the texts that they stand for.

    NONE stands for an empty text.
    """
    new_codes, used = renumber(codes)
    return new_codes, [
        [texts[code] if code != NONE else "" for code in used.tolist()] for texts in lists
    ]


def _cut(texts: list[str], longest: int = _LONGEST_TEXT) -> list[str]:
    """Make texts printable. One that is too long is cut, and says how much it lacks."""
    return [
        printable(text[:longest])
        + (f"… and {len(text) - longest:,} more characters" if len(text) > longest else "")
        for text in texts
    ]


def _longest_full_name(full_names: list[str], wanted: Wanted) -> int:
    """Share the characters that a rank's long names may take equally among them."""
    long_names = sum(len(name) > _LONGEST_TEXT for name in full_names)
    share = _CHARACTERS_FOR_AN_EVENT * wanted.most_events // max(long_names, 1)
    return max(share, _LONGEST_TEXT)


def _of_communication(scene: Scene, traffic: Traffic, work: Work) -> Rows:
    """Tabulate the communication kernels in `work`. `event` is each one's row there."""
    event = np.flatnonzero(work.row != NONE)
    rows, known = work.row[event], scene.rank.calls
    return {
        "event": event,
        "endpoint": known.endpoint[rows],
        "operation": known.op[rows],
        "direction": directions(traffic)[rows],
        "bytes": known.size[rows],
        "wait": known.wait_ns[rows],
        "cause": known.cause[rows],
    }


def _of_calls(scene: Scene, work: Work) -> Rows:
    """Tabulate the matched calls that the kernels in `work` take part in.

    The page lists the members of all of a kernel's calls together, so those get the same start.
    """
    memberships, calls = scene.memberships, scene.calls
    event_of_row = np.full(len(scene.rank.calls), NONE)
    event_of_row[work.row[work.row != NONE]] = np.flatnonzero(work.row != NONE)
    event = event_of_row[memberships.row]
    kept = event != NONE
    own_start = work.start[event[kept]]
    first_start = work.start.copy()
    np.minimum.at(first_start, event[kept], calls["start_ns"][kept])
    return {
        "event": event[kept],
        "call": memberships.call[kept],
        "peer": memberships.peer[kept],
        "last": calls["last_rank"][kept],
        "late": calls["late_ns"][kept],
        "start": first_start[event[kept]] - own_start,
        "end": calls["end_ns"][kept] - own_start,
    }


def _in_planes(values: Array) -> tuple[dict[str, int], bytes]:
    """Encode whole numbers as byte planes. Returns the layout for decoding them, and the bytes.

    The least value is subtracted. Then come all lowest bytes, then all second ones, as far as
    needed. Bytes of one plane are alike, so this compresses twice as well as the numbers in turn.
    """
    least = int(values.min()) if len(values) else 0
    above = (values.astype(np.int64) - least).astype("<u8")
    planes = (int(above.max(initial=0)).bit_length() + 7) // 8
    as_bytes = above.view(np.uint8).reshape(-1, above.itemsize)
    return {"count": len(values), "least": least, "planes": planes}, as_bytes.T[:planes].tobytes()


def detail(scene: Scene, traffic: Traffic, wanted: Wanted) -> bytes:
    """Pack a rank's texts, its steps, the stretches covered, and three tables of whole numbers."""
    window = scene.rank.window
    stretches = _affordable(scene, wanted)
    work = scene.work(stretches)
    name, (names, full_names) = _used(work.name, scene.names, scene.full_names)
    path, (paths,) = _used(work.path, scene.tree.paths.tolist())
    operator, (operators,) = _used(work.operator, scene.trace.range_names)
    events = {
        "gap": np.diff(work.start, prepend=0),
        "duration": work.duration,
        "stream": work.stream,
        "ink": work.colour_code,
        "name": name,
        "path": path,
        "operator": operator,
        "phase": work.phase,
    }
    tables = {
        "events": events,
        "communication": _of_communication(scene, traffic, work),
        "calls": _of_calls(scene, work),
    }
    columns, planes = [], []
    for table, rows in tables.items():
        for column, values in rows.items():
            layout, data = _in_planes(values)
            columns.append({"table": table, "name": column, **layout})
            planes.append(data)

    step_edges = np.array(window.steps.spans) + window.shift_ns
    header = {
        "columns": columns,
        "covered": (np.column_stack(stretches) + window.shift_ns).tolist(),
        "steps": np.column_stack([window.step_numbers, *step_edges]).tolist(),
        "names": _cut(names),
        "fullNames": _cut(full_names, _longest_full_name(full_names, wanted)),
        "paths": _cut(paths),
        "operators": _cut(operators),
        "phases": ["" if phase == "unknown" else phase for phase in PHASES],
        "directions": DIRECTIONS,
        "communicators": list(map(printable, scene.rank.communicators)),
        "operations": [op.name.lower() for op in Op],
    }
    return packed(header, b"".join(planes))
