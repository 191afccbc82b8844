"""The forms in which the page's timeline gets its data.

Every rank has rows in the table OVERVIEW: `rank`, `start_ns`, `end_ns` and `samples`. Those are a
byte for what computes at each of many evenly spaced moments, and then as many for what
communicates. The ranks that matter also have a row in DETAILS: `rank`, and a `packed` `detail` with
each kernel, copy and graph of some steps.
"""

import gzip
import json
from typing import Any

from ..common.vocabulary import ROLES

# What a sample or a kernel is drawn as. Arrays store the position in this tuple.
COLOUR_CODES = (
    "nothing",
    "compute",
    "graph",
    "copy",
    *ROLES,
    *(f"{role} waiting" for role in ROLES),
)
FIRST_ROLE_CODE = COLOUR_CODES.index(ROLES[0])
FIRST_WAITING_CODE = FIRST_ROLE_CODE + len(ROLES)

# A higher level takes three times as long, and saves a tenth.
QUICK_COMPRESSION = 1


def packed(values: Any, arrays: bytes = b"") -> bytes:
    """A line of JSON and then any bytes, compressed. The page's packed.js reverses this."""
    line = json.dumps(values, separators=(",", ":"), allow_nan=False).encode()
    return gzip.compress(line + b"\n" + arrays, QUICK_COMPRESSION, mtime=0)


def process_of(rank: int) -> int:
    """Its ID in a trace for Perfetto, which keeps 0 for the idle process."""
    return rank + 1
