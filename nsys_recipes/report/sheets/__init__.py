"""The views that are tables. A long one shows its first rows, and names the file with the rest."""

from .communication import bandwidth, bubbles, communicators, roles
from .comparison import kernel_changes, part_changes, runs
from .kernels import kernel_launches, kernel_names, streams
from .metrics import metrics, were_picked
from .time import breakdown, outliers, ranks, states_per_step, step_kinds, subranges

__all__ = [
    "bandwidth",
    "breakdown",
    "bubbles",
    "communicators",
    "kernel_changes",
    "kernel_launches",
    "kernel_names",
    "metrics",
    "outliers",
    "part_changes",
    "ranks",
    "roles",
    "runs",
    "states_per_step",
    "step_kinds",
    "streams",
    "subranges",
    "were_picked",
]
