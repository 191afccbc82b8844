"""What the workers hand over for the page's timeline. It goes into the page, and into no file.

A *strip* is a stretch of one rank's time, looked at in evenly spaced moments. Every rank has them.
The ranks that matter also have their *detail*: each kernel, copy and graph of some steps.
"""

import gzip
import json
from typing import Any

from ..common.vocabulary import ROLES

# Among a result's tables. A row of the first has rank, start_ns, end_ns and `samples`: a byte for
# each moment of what computes, and then as many of what communicates. A row of the second has rank
# and `detail`, which is packed.
STRIPS = "strips"
DETAILS = "details"

# What a sample or a kernel is drawn as. Arrays store the position in this tuple.
INKS = ("nothing", "compute", "graph", "copy", *ROLES, *(f"{role} waiting" for role in ROLES))
FIRST_ROLE_INK = INKS.index(ROLES[0])
FIRST_WAITING_INK = FIRST_ROLE_INK + len(ROLES)

# A higher level takes three times as long, and saves a tenth.
QUICK_COMPRESSION = 1


def packed(values: Any, arrays: bytes = b"") -> bytes:
    """A line of JSON and then any bytes, compressed. The page's packed.js reverses this."""
    line = json.dumps(values, separators=(",", ":"), allow_nan=False).encode()
    return gzip.compress(line + b"\n" + arrays, QUICK_COMPRESSION, mtime=0)


def process_of(rank: int) -> int:
    """Its ID in a trace for Perfetto, which keeps 0 for the idle process."""
    return rank + 1
