"""The last steps that all readers share."""

import re

import numpy as np
import pandas as pd

from ..common.errors import Unreadable
from ..intervals import Array
from ..model import NEVER

NO_KERNELS = (
    "it holds no CUDA kernels. Record with `nsys profile -t cuda,nvtx` (or ProfilerActivity.CUDA), "
    "and check that the capture covers time when the GPU works."
)


def pid_of(global_id: Array) -> Array:
    return (global_id >> 24 & 0xFFFFFF).astype(np.int32)


def thread_of(global_id: Array) -> Array:
    return (global_id & 0xFFFFFF).astype(np.int32)


def renumber(values: Array) -> tuple[Array, Array]:
    """Small codes for the values, and the sorted values that they stand for."""
    codes, distinct = pd.factorize(values, sort=True, size_hint=1024)
    return codes.astype(np.int32), np.asarray(distinct)


def sound(start: Array, end: Array) -> Array:
    """Which events have both times, in the right order."""
    return np.asarray((start > NEVER) & (end >= start))


def in_time_order(rows: Array, start: Array, *ties: Array) -> Array:
    """`rows` by start. Ties are broken by content, so the order of rows in the file never shows."""
    rows = rows[np.argsort(start[rows], kind="stable")]
    same = np.diff(start[rows]) == 0
    tied = np.flatnonzero(np.r_[same, False] | np.r_[False, same])[: len(rows)]
    rows[tied] = rows[tied][np.lexsort([key[rows[tied]] for key in (*ties, start)])]
    return rows


def require_work(count: int) -> None:
    if not count:
        raise Unreadable(NO_KERNELS)


def qualified(name: str) -> str:
    """A demangled function name without its return type, template arguments and parameters."""
    depth, kept = 0, []
    for piece in re.split(r"([<>()])", re.sub(r"\(anonymous namespace\)::|<unnamed>::", "", name)):
        depth += piece in ("<", "(")
        if depth == 0:
            kept.append(piece)
        depth -= depth > 0 and piece in (">", ")")
    return re.sub(r"^(void|std::enable_if(::type|_t)) +", "", "".join(kept).strip()) or name
