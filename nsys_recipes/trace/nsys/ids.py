"""The fields of nsys's global IDs, which pack a process and a thread into one number."""

from typing import Any

import numpy as np

from ...common.arrays import Array, Rows, pair_key
from ..model import NONE

_FIELD_BITS = 24
_FIELD_MASK = 2**_FIELD_BITS - 1


def pid_of(global_id: Array) -> Array:
    """Extract the process ID from each globalPid or globalTid."""
    return np.asarray(global_id >> _FIELD_BITS & _FIELD_MASK, np.int32)


def thread_of(global_id: Array) -> Array:
    """Extract the thread ID from each globalTid."""
    return np.asarray(global_id & _FIELD_MASK, np.int32)


def owner_of(rows: Rows) -> Array:
    """Pack each event's GPU and process into one number, its *owner*, which stands for a rank.

    Owners sort by GPU.
    """
    return np.asarray(np.maximum(rows["deviceId"], 0) << _FIELD_BITS | pid_of(rows["globalPid"]))


def split_owner(owner: int) -> tuple[Any, Any]:
    """Unpack an owner into its GPU and its process ID."""
    return owner >> _FIELD_BITS, owner & _FIELD_MASK


def launch_key(global_id: Array, correlation: Array) -> Array:
    """Make the key that a launch and its GPU work share, or NONE without a correlation ID.

    The key includes the process, as correlation IDs repeat between processes.
    """
    return np.where(correlation > 0, pair_key(pid_of(global_id), correlation), NONE)
