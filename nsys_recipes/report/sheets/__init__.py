"""The views that are tables. A long one shows its first rows, and names the file with the rest."""

from .communication import bandwidth, bubbles, communicators, roles
from .comparison import (
    class_changes,
    idle_changes,
    kernel_changes,
    part_changes,
    range_changes,
    runs,
)
from .compute import classes, operators
from .idle import idle_causes, idle_places, launches
from .kernels import kernel_launches, kernel_names, streams
from .memory_peaks import memory
from .metrics import metrics, were_picked
from .prediction import path_kernels, path_parts, path_segments, what_if
from .range_tree import communication_by_layer, ranges
from .time import breakdown, outliers, ranks, states_per_step, step_kinds, subranges

__all__ = [
    "bandwidth",
    "breakdown",
    "bubbles",
    "class_changes",
    "classes",
    "communication_by_layer",
    "communicators",
    "idle_causes",
    "idle_changes",
    "idle_places",
    "kernel_changes",
    "kernel_launches",
    "kernel_names",
    "launches",
    "memory",
    "metrics",
    "operators",
    "outliers",
    "part_changes",
    "path_kernels",
    "path_parts",
    "path_segments",
    "range_changes",
    "ranges",
    "ranks",
    "roles",
    "runs",
    "states_per_step",
    "step_kinds",
    "streams",
    "subranges",
    "were_picked",
    "what_if",
]
