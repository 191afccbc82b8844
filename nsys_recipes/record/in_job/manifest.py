"""Write a rank's manifest. docs/reference.md lists its keys."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

FORMAT = 1

# A manifest's `state`, in the order in which they follow each other.
WAITING = "waiting"
RECORDED = "recorded"  # by the rank
FINISHED = "finished"  # by the command, which has exported and measured the report


def write_manifest(path: Path, keys: dict[str, Any]) -> None:
    """Write a manifest with a line for each key. A reader sees all of it or none."""
    lines = [f"{json.dumps(key)}: {json.dumps(value)}" for key, value in keys.items()]
    draft = path.with_name(f".{path.name}")
    draft.write_text("{\n" + ",\n".join(lines) + "\n}\n", "utf-8")
    draft.replace(path)
