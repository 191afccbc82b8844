"""timeline.json.gz: the workers' parts, which are compressed already, between a head and an end."""

import gzip
import json
import shutil
from pathlib import Path

from ...bundle.drawing import QUICK_COMPRESSION, process_of
from ...bundle.outcome import RunData
from ...common.text import printable
from ...common.vocabulary import OWN_TRACE_OPENING
from ..timeline.pass_events import pass_events

NAME = "timeline.json.gz"


def _process_names(run: RunData) -> str:
    events = []
    for rank, file in zip(run.ranks["rank"].tolist(), run.ranks["file"]):
        about = {
            "process_name": {"name": f"Rank {rank} ({printable(file)})"},
            "process_sort_index": {"sort_index": rank},
        }
        for key, arguments in about.items():
            events.append({"ph": "M", "pid": process_of(rank), "name": key, "args": arguments})
    return ",\n".join(map(json.dumps, events))


def write_perfetto(folder: Path, run: RunData, parts: Path) -> None:
    """Join the ranks' parts into timeline.json.gz, and add the passes, which no rank knows alone.

    Each part is deleted once it is copied, so that the disk never holds the trace twice.
    """
    head = OWN_TRACE_OPENING + b',"displayTimeUnit":"ns","traceEvents":[\n'
    with (folder / NAME).open("wb") as file:
        file.write(gzip.compress(head, mtime=0))
        for rank in run.ranks["rank"]:
            part = parts / f"{rank}.gz"
            with part.open("rb") as source:
                shutil.copyfileobj(source, file)
            part.unlink()
        with gzip.GzipFile("", "wb", QUICK_COMPRESSION, file, mtime=0) as member:
            member.writelines(pass_events(run))
        file.write(gzip.compress(f"{_process_names(run)}\n]}}\n".encode(), mtime=0))
