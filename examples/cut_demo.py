"""Cut SQLite exports down to what the readers use, as was done for nsys_recipes/demo.

    python examples/cut_demo.py OUT_DIR EXPORT.sqlite...

Of the environment, only the rank and the world size are kept.
"""

import sqlite3
import sys
from contextlib import closing
from pathlib import Path

_PLACE = "start, end, deviceId, globalPid"
_KERNEL, _RUNTIME = "CUPTI_ACTIVITY_KIND_KERNEL", "CUPTI_ACTIVITY_KIND_RUNTIME"
KEEP = {
    _KERNEL: (f"{_PLACE}, streamId, correlationId, shortName, demangledName, gridX, gridY, gridZ", "1"),
    _RUNTIME: (
        "start, end, globalTid, correlationId, nameId",
        f"correlationId IN (SELECT correlationId FROM main.{_KERNEL})",
    ),
    "CUPTI_ACTIVITY_KIND_MEMCPY": (f"{_PLACE}, copyKind", "1"),
    "CUPTI_ACTIVITY_KIND_MEMSET": (_PLACE, "1"),
    "NVTX_EVENTS": ("start, end, eventType, globalTid, domainId, text, textId, jsonText", "1"),
    "TARGET_INFO_SESSION_START_TIME": ("utcEpochNs", "1"),
    "TARGET_INFO_SYSTEM_ENV": ("name, value", "name = 'Hostname'"),
    "META_DATA_CAPTURE": ("name, value", "value LIKE 'RANK=%' OR value LIKE 'WORLD_SIZE=%'"),
    "StringIds": (
        "id, value",
        f"id IN (SELECT shortName FROM main.{_KERNEL} UNION SELECT demangledName FROM main.{_KERNEL} "
        f"UNION SELECT nameId FROM main.{_RUNTIME} UNION SELECT textId FROM main.NVTX_EVENTS)",
    ),
}


def cut(export: Path, target: Path) -> None:
    with closing(sqlite3.connect(target)) as database:
        database.execute("PRAGMA page_size = 1024")
        database.execute("ATTACH ? AS whole", (str(export),))
        for table, (columns, condition) in KEEP.items():
            database.execute(f"CREATE TABLE main.{table} AS SELECT {columns} FROM whole.{table} WHERE {condition}")
        database.commit()


if __name__ == "__main__":
    for name in sys.argv[2:]:
        cut(Path(name), Path(sys.argv[1], Path(name).name))
