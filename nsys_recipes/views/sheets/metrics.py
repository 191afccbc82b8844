"""The table of a run's metrics."""

from collections.abc import Container

from ...bundle.outcome import RunData
from ...common.vocabulary import ROLES, STATES
from ..elements import UNKNOWN, Numeric, Sheet
from .cells import or_unknown

_SHARES = [f"{part}_share" for part in (*STATES, *ROLES)]


def were_picked(names: Container[str]) -> bool:
    """Say whether these metrics are a user's choice. Without --metrics, they include all shares."""
    return not all(share in names for share in _SHARES)


def metrics(run: RunData) -> Sheet:
    """Tabulate the metrics, each with its unit or with why it is unknown.

    Shares are left to other views, unless the user picked them.
    """
    record = run.record
    left_out = [] if were_picked(record.metrics) else [*_SHARES, "stall_share"]
    rows = [
        [name, or_unknown(value), record.metric_reasons.get(name) or record.metric_units[name]]
        for name, value in record.metrics.items()
        if name not in left_out
    ]
    return Sheet(["Metric", Numeric("Value"), ""], rows)


def known_metrics(run: RunData) -> Sheet:
    """Tabulate the metrics that have a value. The remark says why the others have none."""
    sheet = metrics(run)
    by_reason: dict[str, list[str]] = {}
    for name, value, reason in sheet.rows:
        if value == UNKNOWN:
            by_reason.setdefault(reason, []).append(name)
    unknown = "; ".join(f"{', '.join(names)} ({reason})" for reason, names in by_reason.items())
    rows = [row for row in sheet.rows if UNKNOWN not in row]
    return Sheet(sheet.head, rows, unknown and f"Unknown: {unknown}.")
