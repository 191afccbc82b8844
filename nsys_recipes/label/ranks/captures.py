"""Tell apart several captures of one job, such as a profiler's cycles, and choose one.

There are several if one process has reports whose times do not overlap. The ranks of one capture
end together, as their collectives do, so reports are grouped by their ends.
"""

import math
from collections.abc import Hashable
from itertools import pairwise
from typing import NamedTuple

from ...common.errors import Notice, RecipeError
from ...common.text import plural, some
from .numbering import rank_in_name
from .rank import Scan

_MOST_LISTED = 6


class _Report(NamedTuple):
    """The ranks of one file. Times count from 1970."""

    scans: list[Scan]
    process: Hashable  # identifies the process of its first rank
    start_ns: int
    end_ns: int

    @classmethod
    def of(cls, scans: list[Scan]) -> "_Report":
        """Describe the report that holds these ranks.

        In containers, several ranks can have one PID, so the rank number is part of `process`.
        """
        recordings = [scan.recording for scan in scans]
        origin = recordings[0].origin
        number = origin.claims[0].number if origin.claims else rank_in_name(recordings[0])
        return cls(
            scans,
            (origin.host, origin.pid, origin.device, number),
            min(each.epoch_ns + each.first_ns for each in recordings),
            max(each.epoch_ns + each.last_ns for each in recordings),
        )

    @property
    def name(self) -> str:
        """The name of the report's file."""
        return self.scans[0].recording.path.name


# A *turn* is one process's part in one capture. It has several reports only if they are copies.
_Turn = list[_Report]
_Capture = list[_Turn]


def _turns(reports: list[_Report]) -> list[list[_Turn]]:
    """Group the reports into turns, and list each process's turns in the order of time."""
    by_process: dict[Hashable, list[_Turn]] = {}
    for report in sorted(reports, key=lambda report: report.start_ns):
        own = by_process.setdefault(report.process, [])
        is_dated = report.scans[0].recording.epoch_ns
        if own and (report.start_ns <= own[-1][0].end_ns or not is_dated):
            own[-1].append(report)
        else:
            own.append([report])
    return list(by_process.values())


def _by_their_ends(processes: list[list[_Turn]]) -> list[_Capture]:
    """Group the turns into captures by their end times.

    Turns are of one capture if they end within half the shortest time between two ends of the same
    process.
    """
    gaps = (later[0].end_ns - turn[0].end_ns for own in processes for turn, later in pairwise(own))
    reach_ns = min(gaps) / 2
    captures: list[_Capture] = []
    first_end_ns = -math.inf
    for turn in sorted(
        (turn for own in processes for turn in own), key=lambda turn: turn[0].end_ns
    ):
        if turn[0].end_ns - first_end_ns > reach_ns:
            captures.append([])
            first_end_ns = turn[0].end_ns
        captures[-1].append(turn)
    return captures


def _captures(reports: list[_Report]) -> list[_Capture]:
    """Group the reports into captures, in the order of time.

    If clocks differ so much that grouping by end times makes no capture whole, and all processes
    have equally many turns, the n-th turn of each makes the n-th capture.
    """
    processes = _turns(reports)
    counts = set(map(len, processes))
    if counts == {1}:
        return [[own[0] for own in processes]]
    captures = _by_their_ends(processes)
    if len(counts) == 1 and all(len(capture) < len(processes) for capture in captures):
        return list(map(list, zip(*processes)))
    return captures


def _names(capture: _Capture) -> list[str]:
    return sorted(report.name for turn in capture for report in turn)


def _described(captures: list[_Capture], numbers: list[int]) -> str:
    def one(number: int) -> str:
        first, *others = _names(captures[number - 1])
        return f"{number} ({first}{f' and {len(others):,} more' if others else ''})"

    return some(list(map(one, numbers)), _MOST_LISTED)


def _fitting(captures: list[_Capture], wanted: str | None) -> list[int]:
    """List the numbers, counted from 1, of the captures that --capture (`wanted`) allows."""
    numbers = list(range(1, len(captures) + 1))
    if wanted is None:
        return numbers
    if wanted.isdecimal() and len(wanted) <= len(str(len(captures))):
        fitting = [number for number in numbers if number == int(wanted)]
    else:
        text = wanted.lower()
        names = (_names(capture) for capture in captures)
        fitting = [n for n, own in zip(numbers, names) if any(text in name.lower() for name in own)]
    if not fitting:
        raise RecipeError(
            f"--capture {wanted} is neither a capture's number nor in its files' names. "
            f"The reports hold {plural(len(captures), 'capture')}: {_described(captures, numbers)}."
        )
    return fitting


def choose_capture(
    reports: list[list[Scan]], wanted: str | None
) -> tuple[list[list[Scan]], list[Notice]]:
    """Choose one capture, and return its reports in their given order, with any warning.

    It is the latest among those with most ranks that `wanted`, the value of --capture, allows. An
    unreadable report is an empty list.
    """
    captures = _captures([_Report.of(scans) for scans in reports if scans])
    fitting = _fitting(captures, wanted)
    if len(captures) == 1:
        return reports, []

    def ranks(number: int) -> int:
        return sum(len(turn[0].scans) for turn in captures[number - 1])

    chosen = max(reversed(fitting), key=ranks)
    kept = {id(report.scans) for turn in captures[chosen - 1] for report in turn}
    notices = []
    if others := [number for number in fitting if number != chosen]:
        which = "latest" if chosen == fitting[-1] else "latest of those with most ranks"
        message = (
            f"These reports hold {len(captures)} captures of one job. Analysed the {which}, "
            f"{_described(captures, [chosen])}. Left out {_described(captures, others)}. "
            f"To choose another, give its number, as in --capture {others[-1]}, or text from its "
            "files' names."
        )
        notices.append(Notice("several-captures", message))
    return [scans for scans in reports if id(scans) in kept], notices
