"""What the page's timeline knows of the whole job. page_assets/timeline_data.js reads it."""

from typing import Any

import numpy as np

from ...bundle.drawing import COLOUR_CODES, packed
from ...bundle.outcome import RunData
from ...bundle.tables import DETAILS, OVERVIEW
from ...common.records import to_json
from ...common.text import printable
from ...common.vocabulary import ROLES, title
from ..elements import COLOURS, PATH_COLOURS
from ..sheets.communication import partly_recorded
from ..titles import path_part_title


def _colour_entry(name: str) -> dict[str, Any]:
    """Describe one of COLOUR_CODES for the page: its title, its colour and what it stands for."""
    part, _, waiting = name.partition(" ")
    return {
        "name": part,
        "title": title(part),
        "colour": PATH_COLOURS.get(part, COLOURS["empty"]),
        "isRole": part in ROLES,
        "waits": bool(waiting),
        # A flag can make a kernel that waits count as compute, which has no paler colour.
        "waiting": COLOUR_CODES.index(f"{part} waiting" if part in ROLES else name),
    }


def _steps(run: RunData) -> list[dict[str, Any]]:
    """List the steps with their times.

    `start` and `end` enclose a step on all ranks, and `middleStart` and `middleEnd` are the medians
    over ranks.
    """
    steps = run.steps.groupby("step", as_index=False).agg(
        start=("start_ns", "min"),
        end=("end_ns", "max"),
        middleStart=("start_ns", "median"),
        middleEnd=("end_ns", "median"),
        kind=("kind", "first"),
    )
    return list(to_json(steps.to_dict("records")))


def _stages(run: RunData) -> list[list[int]]:
    """List [rank, pipeline stage] where the stage is known. A job without a pipeline has none."""
    known = run.ranks[["rank", "stage"]].dropna().astype(int)
    has_pipeline = run.record.layout.get("pp", 1) > 1 or known["stage"].any()
    return list(known.to_numpy().tolist()) if has_pipeline else []


def _path(run: RunData) -> dict[str, Any]:
    path, replay = run.critical_path, run.record.replay
    return {
        "step": replay.path_step if replay else None,
        "rank": path["rank"].tolist(),
        "start": path["start_ns"].tolist(),
        "end": path["end_ns"].tolist(),
        "part": list(map(path_part_title, path["part"])),
    }


def overview(run: RunData) -> bytes:
    """Pack the ranks, steps, stalls and critical path, followed by all overview rows' samples."""
    record, ranks, rows = run.record, run.ranks, run.tables[OVERVIEW]
    samples = b"".join(rows["samples"])
    lengths = rows["samples"].map(len)
    communicators = zip(run.communicators["name"], run.communicators["ranks"])
    header = {
        "window": [int(ranks["start_ns"].min()), int(ranks["end_ns"].max())],
        "inks": list(map(_colour_entry, COLOUR_CODES)),
        "usedInks": np.flatnonzero(np.bincount(np.frombuffer(samples, np.uint8))).tolist(),
        "ranks": ranks[["rank", "zero_ns"]].to_numpy().tolist(),
        "stages": _stages(run),
        "strips": rows[["rank", "start_ns", "end_ns"]].assign(bytes=lengths).to_numpy().tolist(),
        "members": [[printable(name), to_json(members)] for name, members in communicators],
        "partlyRecorded": sorted(map(printable, partly_recorded(run))),
        "steps": _steps(run),
        "stalls": to_json(record.stalls),
        "typicalStep": record.timeline_step,
        "path": _path(run),
    }
    return packed(header, samples)


def details(run: RunData) -> dict[int, bytes]:
    """Return each rank's detail, its single kernels, as the workers packed it."""
    return dict(zip(run.tables[DETAILS]["rank"], run.tables[DETAILS]["detail"]))
