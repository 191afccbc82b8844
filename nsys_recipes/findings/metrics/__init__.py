"""Metrics: single numbers for a run, built in or from a user's file."""

from . import built_in
from .registry import Metric, available, choose, evaluate, register_metric

__all__ = ["Metric", "available", "built_in", "choose", "evaluate", "register_metric"]
