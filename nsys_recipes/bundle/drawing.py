"""The formats in which the timeline of report.html gets its data.

Every rank has *overview rows* in the table OVERVIEW: `rank`, `start_ns`, `end_ns` and `samples`.
The samples are one byte, a colour code, for what computes at each of many evenly spaced times, and
then as many for what communicates. The ranks that matter also have a row in DETAILS: `rank`, and a
`detail` (see `packed`) with each kernel, copy and graph of some steps.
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

# The gzip level. A higher one takes three times as long, and saves a tenth.
QUICK_COMPRESSION = 1


def packed(values: Any, arrays: bytes = b"") -> bytes:
    """Compress a line of JSON followed by any bytes. The page's packed.js reverses this."""
    line = json.dumps(values, separators=(",", ":"), allow_nan=False).encode()
    return gzip.compress(line + b"\n" + arrays, QUICK_COMPRESSION, mtime=0)


def process_of(rank: int) -> int:
    """Return a rank's process ID in a trace for Perfetto, which keeps 0 for the idle process."""
    return rank + 1
