"""The pipeline chart: a row for each stage with its passes, and below it the advised schedule."""

import math
import re
from typing import NamedTuple

import pandas as pd

from ...bundle.outcome import RunData
from ...common.text import ms, percent, plural, rank_list
from ...common.vocabulary import NS_PER_MS, SCHEDULE_TITLES
from ..elements import Figure, Note
from .pass_marks import NUMBERS_THAT_FIT, bars, boxes, legend_entries, tooltips
from .shown_pipeline import Row, has_pipeline, shown_pipeline, typical_passes
from .style import MARGIN, TEXT_COLOUR, Part, axis, figure, legend

# A browser takes about a second to draw this many bars with numbers. More are plain boxes.
_MOST_BARS = 3000

# A panel with more passes or rows than this shows only every second stage, or every third, and so
# on. The passes of 16 stages with 4 chunks and 128 micro-batches fit, in all three kinds.
_MOST_PASSES = 25_000
_MOST_ROWS = 32

# Heights in pixels. Rows shrink to keep a panel on one screen.
_PANEL = 384
_TALLEST_ROW = 34
_LEAST_ROW_FOR_TWO_LINES = 28
_PANEL_TITLE = 40


class _Panel(NamedTuple):
    """One step of one pipeline, recorded or predicted."""

    rows: list[Row]
    passes: pd.DataFrame  # timed from the first; the column `row` indexes `rows`

    @classmethod
    def of(cls, rows: list[Row], passes: pd.DataFrame, key: str) -> "_Panel":
        """Put each pass into the row that has its `key`, which is "rank" or "stage"."""
        row = passes[key].map({getattr(each, key): index for index, each in enumerate(rows)})
        passes = passes.assign(row=row.astype(int))
        return cls(rows, _shifted(passes, passes["start_ns"].min()))

    @property
    def end_ns(self) -> int:
        return int(self.passes["end_ns"].max())

    @property
    def lacks_the_first_stage(self) -> bool:
        """Whether stage 0 is missing, with which a step's passes begin and end."""
        return bool(self.rows[0].stage)

    def thinned(self, every: int) -> "_Panel":
        kept = self.passes[self.passes["row"] % every == 0]
        return _Panel(self.rows[::every], kept.assign(row=kept["row"] // every))


def _shifted(passes: pd.DataFrame, zero_ns: int | pd.Series) -> pd.DataFrame:
    return passes.assign(start_ns=passes["start_ns"] - zero_ns, end_ns=passes["end_ns"] - zero_ns)


def _advised(run: RunData) -> _Panel | None:
    passes = run.advised_passes
    if passes.empty or run.record.advised_schedule is None:
        return None
    stages = sorted(set(passes["stage"].tolist()))
    return _Panel.of([Row(stage, None) for stage in stages], passes, "stage")


def _recorded_title(run: RunData, recorded: _Panel, step_ns: float) -> str:
    job = run.record.job
    schedule = SCHEDULE_TITLES[job.schedule] if job and job.schedule else "unknown schedule"
    passes = recorded.passes
    in_passes_ns = (passes["end_ns"] - passes["start_ns"]).sum() / len(recorded.rows)
    outside = percent(max(step_ns - in_passes_ns, 0), step_ns)
    return f"<b>Recorded, {schedule}</b>: {outside} of the step is outside passes"


def _advised_title(run: RunData, scenario: str) -> str:
    """Word the title of the advised step, with the gain that its finding states.

    The gap between the panels is not quite that, as the upper one is a single step and no mean.
    """
    named = re.search(r"schedule=([\w-]+)", scenario)
    title = f"<b>Predicted, {SCHEDULE_TITLES.get(named[1] if named else '', 'as advised')}</b>"
    findings = run.record.findings
    gains_ns = [each.gain_ns for each in findings if each.scenario == scenario and each.gain_ns]
    return f"{title}: a gain of {ms(gains_ns[0])} on the mean step" if gains_ns else title


def _caption(run: RunData, ranks: list[int], step_ns: float) -> str:
    count = run.record.job.micro_batches if run.record.job else None
    batches = f" for {plural(count, 'micro-batch')}" if count else ""
    step = run.record.timeline_step
    return f"Step {step}, a typical one, on {rank_list(ranks)}: {ms(step_ns)}{batches}."


def _row_axis(rows: list[Row], row_height: int, domain: list[float]) -> Part:
    """Make the axis that names the rows. Two lines, where they fit, leave a phone more width."""
    between = "<br>" if row_height >= _LEAST_ROW_FOR_TWO_LINES else ", "
    return axis(
        tickvals=list(range(len(rows))),
        ticktext=[row.name.replace(", ", between) for row in rows],
        tickfont={"size": 10},
        ticklabelstandoff=4,
        range=[len(rows) - 0.5, -0.5],
        showgrid=False,
        fixedrange=True,
        domain=domain,
    )


def _dotted_line(time_ns: int) -> Part:
    across = {"type": "line", "yref": "paper", "y0": 0, "y1": 1}
    line = {"color": TEXT_COLOUR, "width": 1, "dash": "dot"}
    return across | {"x0": time_ns / NS_PER_MS, "x1": time_ns / NS_PER_MS, "line": line}


def _stacked(panels: dict[str, _Panel], caption: str, length_ns: float) -> Figure:
    """Draw the panels one below the other, each under its title, on one axis of time.

    If there are several, a dotted line across them marks where the first one's pipeline ends.
    """
    every_pass = pd.concat([panel.passes for panel in panels.values()])
    chunks = int(every_pass["chunk"].fillna(0).max()) + 1
    row_counts = [len(panel.rows) for panel in panels.values()]
    row_height = min(_TALLEST_ROW, _PANEL // max(row_counts))
    height = sum(count * row_height + _PANEL_TITLE for count in row_counts)

    data, shapes, titles, axes = [], [], [], {}
    bottom = height
    for index, (title, (rows, passes)) in enumerate(panels.items()):
        number = str(index + 1) if index else ""  # Plotly's axes are y, y2
        top = bottom - _PANEL_TITLE
        bottom = top - len(rows) * row_height
        if len(every_pass) <= _MOST_BARS:
            marks = bars(passes, chunks)
        else:
            marks = tooltips(passes, chunks)
            shapes += [shape | {"yref": f"y{number}"} for shape in boxes(passes, chunks)]
        data += [mark | {"yaxis": f"y{number}"} for mark in marks]
        axes[f"yaxis{number}"] = _row_axis(rows, row_height, [bottom / height, top / height])
        corner = {"x": 0, "xref": "paper", "xanchor": "left"}
        corner |= {"y": top / height, "yref": "paper", "yanchor": "bottom"}
        titles.append({"text": title, "showarrow": False} | corner)
    recorded, *others = panels.values()
    if others and not recorded.lacks_the_first_stage:
        shapes.append(_dotted_line(recorded.end_ns))
    time = {"range": [0, length_ns / NS_PER_MS], "anchor": f"y{number}", "showgrid": False}
    return figure(
        data + legend_entries(every_pass, chunks),
        caption,
        height + MARGIN["t"] + MARGIN["b"],
        annotations=titles,
        shapes=shapes,
        xaxis=axis("Milliseconds from the first pass", ticks="outside", **time),
        barmode="overlay",
        hovermode="closest",
        uniformtext=NUMBERS_THAT_FIT,
        showlegend=True,
        legend=legend(y=1, itemclick=False, itemdoubleclick=False),
        **axes,
    )


def pipeline(run: RunData) -> Figure | Note:
    """Draw one pipeline's passes in a typical step, and below them those of the advised schedule.

    The axis begins with the first pass and is a step long, so all that is blank is outside passes.
    """
    if not has_pipeline(run):
        return Note("No pipeline was found, so there is no pipeline chart.")
    if not (rows := shown_pipeline(run)):
        return Note("No passes are known in a typical step, so there is no pipeline chart.")
    ranks = [row.rank for row in rows if row.rank is not None]
    passes = typical_passes(run)
    passes = passes[passes["rank"].isin(ranks)]
    steps = run.steps[run.steps["step"] == run.record.timeline_step].set_index("rank").loc[ranks]
    step_ns = steps["window_ns"].mean()
    caption = _caption(run, ranks, step_ns)
    if steps["start_ns"].max() >= steps["end_ns"].min():  # as when the clocks are not aligned
        passes = _shifted(passes, passes["rank"].map(steps["start_ns"]))
        caption += " The ranks' steps do not overlap, so they are drawn as if they began together."

    recorded = _Panel.of(rows, passes, "rank")
    panels = {_recorded_title(run, recorded, step_ns): recorded}
    if advised := _advised(run):
        scenario = str(run.record.advised_schedule)
        panels[_advised_title(run, scenario)] = advised
        caption += f" Advised: {scenario}."
        if recorded.lacks_the_first_stage:
            caption += " Stage 0 was not recorded, so the panels' ends cannot be compared."

    length_ns = max(step_ns, *(panel.end_ns for panel in panels.values()))
    every = max(
        math.ceil(max(len(panel.passes) / _MOST_PASSES, len(panel.rows) / _MOST_ROWS))
        for panel in panels.values()
    )
    if every > 1:
        panels = {title: panel.thinned(every) for title, panel in panels.items()}
        caption += f" One row in {every} is drawn."
    return _stacked(panels, caption, length_ns)
