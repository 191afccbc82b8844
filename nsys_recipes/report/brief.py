"""Shorter forms of some views, so that the terminal's answer fits one screen."""

from ..common.text import shorten
from ..results.outcome import ComparisonData, RunData
from . import panels, sheets
from .views import UNKNOWN, Paragraph, Sheet, View

_MOST_RANKS = 8
_MOST_OUTLIERS = 3
_MOST_KERNELS = 5
_OPERATIONS_WIDTH = 28
_USUAL_METRICS = ("latency", "speedup")


def states(run: RunData) -> Sheet:
    """A row for each rank if they are few; otherwise their mean."""
    return sheets.ranks(run) if len(run.ranks) <= _MOST_RANKS else sheets.states_per_step(run)


def outliers(run: RunData) -> list[View]:
    """The farthest few."""
    left_out = len(run.record.outliers) - _MOST_OUTLIERS
    sheet = sheets.outliers(run, _MOST_OUTLIERS)
    return [sheet, Paragraph(f"and {left_out} more")] if left_out > 0 else [sheet]


def roles(run: RunData) -> Sheet:
    """With the operations cut short, to leave room for the evidence."""
    sheet = sheets.roles(run)
    rows = [
        [role, groups, size, shorten(operations, _OPERATIONS_WIDTH), *rest]
        for role, groups, size, operations, *rest in sheet.rows
    ]
    return Sheet(sheet.head, rows)


def metrics(run: RunData) -> list[View]:
    """On one line. Those that are unknown are only mentioned if the user picked them."""
    phrases = []
    for name, value, unit_or_reason in sheets.metrics(run).rows:
        if value != UNKNOWN:
            phrases.append(f"{name} {value} {unit_or_reason}".strip())
        elif sheets.were_picked(run.record.metrics):
            phrases.append(f"{name} {UNKNOWN} ({unit_or_reason})")
    return [Paragraph(), Paragraph(", ".join(phrases), lead="Metrics: ")]


def _is_of_two(comparison: ComparisonData) -> bool:
    """A sweep has only its table of runs on the screen."""
    _, _, *more = comparison.record.runs
    return not more


def _are_two_alike(comparison: ComparisonData) -> bool:
    return _is_of_two(comparison) and not comparison.record.runs[1].mismatch


def verdict(comparison: ComparisonData) -> list[View]:
    """How the second of two runs differs."""
    return [panels.verdicts(comparison)] if _is_of_two(comparison) else []


def part_changes(comparison: ComparisonData) -> list[View]:
    """In which parts of a step it does."""
    return [sheets.part_changes(comparison)] if _are_two_alike(comparison) else []


def kernel_changes(comparison: ComparisonData) -> list[View]:
    """And in which kernels."""
    return [sheets.kernel_changes(comparison, _MOST_KERNELS)] if _are_two_alike(comparison) else []


def runs(comparison: ComparisonData) -> list[View]:
    """With the metrics that the user picked, or else the usual two."""
    units = comparison.record.metric_units
    names = tuple(units) if sheets.were_picked(units) else _USUAL_METRICS
    return [sheets.runs(comparison, names), Paragraph()]
