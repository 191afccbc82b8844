"""The views that are tables. A long one has its most telling rows first."""

from .communication import bandwidth, bubbles, communicators, longest_waits, roles
from .comparison import (
    class_changes,
    idle_changes,
    kernel_changes,
    parameters,
    part_changes,
    range_changes,
    run_metrics,
    runs,
)
from .compute import classes, operators
from .exchanges import expert_exchanges, peer_copies
from .frames import dataframes, of_frame
from .idle import idle_causes, idle_places, launches
from .kernels import kernel_launches, kernel_names, streams
from .memory_peaks import memory
from .metrics import known_metrics, metrics, were_picked
from .prediction import path_kernels, path_parts, path_segments, plans, what_if
from .range_tree import communication_by_layer, ranges
from .serving import serving_batches, serving_kernels, serving_kinds, serving_notes
from .time import breakdown, outliers, ranks, states_per_step, step_kinds, subranges

__all__ = [
    "bandwidth",
    "breakdown",
    "bubbles",
    "class_changes",
    "classes",
    "communication_by_layer",
    "communicators",
    "dataframes",
    "expert_exchanges",
    "idle_causes",
    "idle_changes",
    "idle_places",
    "kernel_changes",
    "kernel_launches",
    "kernel_names",
    "known_metrics",
    "launches",
    "longest_waits",
    "memory",
    "metrics",
    "of_frame",
    "operators",
    "outliers",
    "parameters",
    "part_changes",
    "path_kernels",
    "path_parts",
    "path_segments",
    "peer_copies",
    "range_changes",
    "ranges",
    "ranks",
    "roles",
    "run_metrics",
    "runs",
    "serving_batches",
    "serving_kernels",
    "serving_kinds",
    "serving_notes",
    "states_per_step",
    "step_kinds",
    "streams",
    "subranges",
    "were_picked",
    "what_if",
    "plans",
]
