"""The figure of a server's step time against its batch and its context."""

import pandas as pd

from ...bundle.outcome import RunData
from ...bundle.step_means import clean_serving_steps
from ...common.arrays import as_floats
from ...common.vocabulary import NS_PER_MS
from ..elements import Figure, Note
from ..titles import step_kind_title
from .log_axis import log_ticks
from .style import TEXT_COLOUR, Part, axis, figure, numbers, switch

_COLOURS = {"decode": "#0072B2", "mixed": "#CC79A7", "prefill": "#E69F00", "unknown": "#7A4FC9"}
_AXES = {"Tokens": "Tokens in the step", "Context": "Tokens in its requests' contexts"}

# More points than this hide each other, and slow the page.
_MOST_STEPS = 2_000


def _points(name: str, steps: pd.DataFrame, x: str, y: str, **marker: object) -> Part:
    return {
        "type": "scatter",
        "mode": "markers",
        "name": name,
        "x": numbers(steps[x], 0),
        "y": numbers(steps[y] / NS_PER_MS),
        "text": steps.index.tolist(),
        "marker": {"size": 7, "opacity": 0.75} | marker,
        "hovertemplate": "Step %{text}: %{x} tokens, %{y} ms",
    }


def step_sizes(run: RunData) -> Figure | Note:
    """Draw each step's time against its tokens or its context, with its floor if that is known."""
    rows = clean_serving_steps(run)
    steps = as_floats(rows).groupby(rows["step"].to_numpy()).mean()
    if len(steps):
        steps["Tokens"] = steps["batch_tokens"]
        steps["Context"] = steps["context_tokens"]
        steps["kind"] = rows.groupby("step")["kind"].first()
        steps = steps.iloc[:: len(steps) // _MOST_STEPS + 1]
    choices = {}
    for x in (name for name in _AXES if name in steps and steps[name].nunique() > 1):
        choices[x] = [
            _points(step_kind_title(kind), own, x, "duration_ns", color=_COLOURS[kind])
            for kind, own in steps.groupby("kind")
        ]
        if steps["floor_ns"].notna().any():
            dash = {"symbol": "line-ew-open", "color": TEXT_COLOUR}
            choices[x].append(_points("Floor", steps, x, "floor_ns", **dash))
    if not choices:
        return Note("The capture has no server's steps of several known sizes.")
    layouts = {x: {"xaxis": axis(_AXES[x], **log_ticks(steps[x]))} for x in choices}
    data, buttons = switch(choices, layouts)
    return figure(
        data,
        "Each step without stalls and warm-up, as the mean over ranks.",
        yaxis=axis("ms", rangemode="tozero"),
        showlegend=True,
        **next(iter(layouts.values())),
        **buttons,
    )
