"""Fit a run's answer into one screen of a terminal, by showing fewer findings and warnings."""

import io
from collections.abc import Callable, Sequence

from .elements import Findings, View, Warnings
from .terminal import Screen

# The last line of the screen says where the bundle is.
_MOST_LINES = 29

_MOST_FINDINGS = 5
_FEWEST_FINDINGS = 3


def _line_count(views: Sequence[View]) -> int:
    text = io.StringIO()
    screen = Screen(text)
    for view in views:
        screen.show(view)
    return text.getvalue().count("\n")


def shortening(views: Sequence[View]) -> Callable[[View], View]:
    """Return the function that shortens these views just enough for them to fit together.

    Findings give way first, down to a few. Then the last warnings are only named.
    """

    def to(findings: int, warnings: int) -> Callable[[View], View]:
        def shortened(view: View) -> View:
            if isinstance(view, Findings):
                return view._replace(most_in_short=findings)
            return view._replace(most_in_full=warnings) if isinstance(view, Warnings) else view

        return shortened

    most_warnings = Warnings._field_defaults["most_in_full"]
    choices = [to(count, most_warnings) for count in range(_MOST_FINDINGS, _FEWEST_FINDINGS, -1)]
    choices += [to(_FEWEST_FINDINGS, count) for count in range(most_warnings, 0, -1)]
    fitting = (each for each in choices if _line_count(list(map(each, views))) <= _MOST_LINES)
    return next(fitting, choices[-1])
