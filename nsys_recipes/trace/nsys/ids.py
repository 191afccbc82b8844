"""The fields of nsys's global IDs, which pack a process and a thread into one number."""

from typing import Any

import numpy as np

from ...common.arrays import Array, Rows, pair_key
from ..model import NONE

_FIELD_BITS = 24
_FIELD_MASK = 2**_FIELD_BITS - 1


def pid_of(global_id: Array) -> Array:
    """The process in a globalPid or a globalTid."""
    return np.asarray(global_id >> _FIELD_BITS & _FIELD_MASK, np.int32)


def thread_of(global_id: Array) -> Array:
    """The thread in a globalTid."""
    return np.asarray(global_id & _FIELD_MASK, np.int32)


def owner_of(rows: Rows) -> Array:
    """One number for each event's GPU and process, that is its rank. It sorts by GPU."""
    return np.asarray(np.maximum(rows["deviceId"], 0) << _FIELD_BITS | pid_of(rows["globalPid"]))


def split_owner(owner: int) -> tuple[Any, Any]:
    """The GPU and the process."""
    return owner >> _FIELD_BITS, owner & _FIELD_MASK


def launch_key(global_id: Array, correlation: Array) -> Array:
    """What a launch and its GPU work share, or NONE. Correlation IDs repeat between processes."""
    return np.where(correlation > 0, pair_key(pid_of(global_id), correlation), NONE)
