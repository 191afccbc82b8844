"""What each recipe shows, and in which order. The terminal, the page and the notebook follow it."""

from collections.abc import Callable
from typing import Any, NamedTuple

from ..bundle.outcome import Outcome
from ..common.vocabulary import COMPARE, PACE, TRACE
from . import brief, figures, panels, sheets
from .elements import View, flatten, is_an_excuse
from .one_screen import shortening
from .relevance import is_relevant

# A function that makes views from a run or a comparison.
ViewMaker = Callable[[Any], View | list[View]]

TITLES = {
    TRACE: "Where the time goes",
    PACE: "Overlap by rank and step",
    COMPARE: "What changed",
}


class Section(NamedTuple):
    """A titled group of views, and the recipes that show it.

    A notebook calls `views` by name, so they must be in `panels`, `sheets` or `figures`.
    """

    title: str
    recipes: tuple[str, ...]
    views: tuple[ViewMaker, ...] = ()  # on the page and in the notebook
    caption: str = ""
    terminal: tuple[ViewMaker, ...] = ()  # the terminal has one screen, and no figures
    if_asked: tuple[ViewMaker, ...] = ()  # what flags add there, beyond that screen if need be
    verbose: tuple[ViewMaker, ...] = ()  # what --verbose adds
    # The notebook puts its editable lists of streams first, and hands their outcome to the views.
    follows_stream_lists: bool = False
    is_timeline: bool = False  # the page has a timeline of its own in place of the views
    group: str = ""  # the question that it answers, together with its neighbours


class Shown(NamedTuple):
    """A section with its views made, for the page and the notebook to share."""

    section: Section
    views: list[View]


_ONE_RUN = (TRACE, PACE)
_ABOUT_SLICES = (
    "Compute includes communication hidden under it. "
    "Each role's slice is the part that no compute hides."
)
_ABOUT_STATES = (
    "Compute: only compute kernels run. Communicate: only communication kernels. "
    "Overlap: both. Empty: neither."
)


def _group(question: str, *sections: Section) -> list[Section]:
    return [section._replace(group=question) for section in sections]


_DECISION = _group(
    "What should change?",
    Section(
        "Findings",
        _ONE_RUN,
        (
            panels.headline,
            panels.setup,
            panels.findings,
            panels.no_prediction,
            panels.warnings,
            panels.next_capture,
            panels.how_to_predict,
            panels.basis,
            panels.not_recorded,
        ),
        terminal=(panels.headline, panels.setup, panels.findings, brief.no_prediction),
    ),
    Section(
        "Plans and scenarios",
        _ONE_RUN,
        (sheets.plans, sheets.what_if),
        if_asked=(sheets.what_if, sheets.plans),
        verbose=(sheets.step_kinds,),
    ),
    Section("Against the baseline", _ONE_RUN, (panels.differences,), if_asked=(brief.difference,)),
    Section(
        "Pipeline",
        _ONE_RUN,
        (figures.pipeline, sheets.bubbles),
        "Each stage's passes, numbered by micro-batch where there is room. Later chunks are paler. "
        "What is blank is the bubble, sends and the optimizer.",
    ),
    Section(
        "Serving",
        _ONE_RUN,
        (
            sheets.serving_kinds,
            sheets.serving_notes,
            figures.step_sizes,
            sheets.serving_batches,
            sheets.serving_kernels,
        ),
        "Each kind of step against its batch and its floor, and its costliest kernels.",
        terminal=(sheets.serving_kinds, sheets.serving_notes),
        verbose=(sheets.serving_batches, sheets.serving_kernels),
    ),
)

_TIME = _group(
    "Where does the time go?",
    Section(
        "Time split",
        (TRACE,),
        (figures.pie, sheets.breakdown, sheets.subranges, figures.rank_bars),
        _ABOUT_SLICES,
        terminal=(sheets.breakdown, sheets.peer_copies),
        if_asked=(sheets.subranges,),
        follows_stream_lists=True,
    ),
    Section(
        "Time split", (PACE,), (figures.pie, sheets.breakdown, sheets.subranges), _ABOUT_SLICES
    ),
    Section("Timeline", _ONE_RUN, (figures.timeline,), is_timeline=True),
    Section(
        "Critical path",
        _ONE_RUN,
        (
            panels.replay,
            sheets.path_parts,
            figures.path_bars,
            sheets.path_segments,
            sheets.path_kernels,
        ),
        "The chain of work that makes a typical step as long as it is. "
        "Only what is on it can shorten the step.",
    ),
    Section(
        "Ranges",
        _ONE_RUN,
        (sheets.ranges, sheets.communication_by_layer),
        "Kernels count for the range that launched them, or whose backward pass did. "
        "A range includes those below it, and * stands for any number.",
    ),
    Section("Metrics", _ONE_RUN, (sheets.known_metrics,)),
)

_RANKS = _group(
    "Which rank or step is slow?",
    Section("Ranks", (TRACE,), (sheets.ranks, sheets.outliers), _ABOUT_STATES),
    Section(
        "Ranks",
        (PACE,),
        (
            sheets.states_per_step,
            figures.state_bars,
            figures.state_heatmap,
            sheets.ranks,
            sheets.outliers,
        ),
        _ABOUT_STATES,
        terminal=(brief.states, sheets.peer_copies),
        if_asked=(sheets.subranges,),
        verbose=(brief.outliers,),
    ),
    Section(
        "Over time",
        (PACE,),
        (figures.over_time,),
        "The share of one state in each slice of the window.",
    ),
    Section("Steps", (TRACE,), (sheets.step_kinds, figures.step_heatmap)),
    Section("Steps", (PACE,), (sheets.step_kinds, figures.step_bars, figures.step_heatmap)),
    Section(
        "Longest waits",
        _ONE_RUN,
        (sheets.longest_waits,),
        "A kernel waits until the last member of its group has started. The rest is transfer.",
    ),
)

_GPU = _group(
    "What does the GPU do?",
    Section(
        "Compute",
        _ONE_RUN,
        (sheets.classes, figures.class_bars, sheets.operators),
        "What the kernels do. Times are sums of durations, as means over ranks and steady steps.",
        verbose=(brief.compute,),
    ),
    Section(
        "Kernels",
        (TRACE,),
        (sheets.kernel_names, sheets.kernel_launches),
        "Totals by name, and then the first launches one by one.",
    ),
    Section(
        "Empty time",
        _ONE_RUN,
        (sheets.idle_causes, sheets.idle_places, figures.idle_bars, sheets.launches),
        "Why no kernel runs, and where the host is then.",
        verbose=(brief.launches, brief.critical_path),
    ),
    Section("Memory", _ONE_RUN, (sheets.memory, figures.memory), verbose=(brief.memory,)),
    Section("Streams", (TRACE,), (sheets.streams,)),
)

_COMMUNICATION = _group(
    "How does the job communicate?",
    Section(
        "Communicators",
        _ONE_RUN,
        (figures.rank_grid, sheets.communicators),
        "Each group's role and the evidence for it.",
        verbose=(brief.roles,),
    ),
    Section("Bandwidth", _ONE_RUN, (sheets.bandwidth, sheets.peer_copies, panels.overlap)),
    Section(
        "Experts",
        _ONE_RUN,
        (sheets.expert_exchanges, figures.expert_loads),
        "In a combine, a rank waits for those whose experts have more load. Any other waiting is "
        "for a late rank.",
        verbose=(sheets.expert_exchanges,),
    ),
)

# A terminal is read from its last line up, so there the small print and warnings come last.
_TERMINALS_END = (
    Section("Metrics", _ONE_RUN, if_asked=(brief.picked_metrics,), verbose=(brief.all_metrics,)),
    Section("Small print", _ONE_RUN, verbose=(panels.basis, panels.not_recorded)),
    Section("Closing", _ONE_RUN, terminal=(panels.warnings, panels.next_capture)),
)

_COMPARISON = (
    Section(
        "Runs",
        (COMPARE,),
        (panels.differences, sheets.runs, panels.no_parameters, panels.withheld, panels.warnings),
        "The first run is the baseline.",
        terminal=(brief.verdict,),
    ),
    Section(
        "Waterfall",
        (COMPARE,),
        (figures.waterfalls,),
        "From the baseline's mean step time to each other run's. "
        "The parts add up to the difference.",
    ),
    Section(
        "Parts of a step",
        (COMPARE,),
        (figures.run_bars,),
        "Each role counts with its exposed time. "
        "Unsplit is what could not be matched between ranks.",
        terminal=(brief.part_changes,),
    ),
    Section(
        "Classes, ranges and empty time",
        (COMPARE,),
        (sheets.class_changes, sheets.range_changes, sheets.idle_changes),
        "Classes divide compute, causes divide Empty, and ranges the whole step.",
        verbose=(brief.main_changes,),
    ),
    Section("Parameters", (COMPARE,), (figures.against_parameters, sheets.parameters)),
    Section("Metrics", (COMPARE,), (sheets.run_metrics,)),
    Section(
        "Kernels",
        (COMPARE,),
        (sheets.kernel_changes,),
        "Those whose time changed most, beyond waiting.",
        terminal=(brief.kernel_changes,),
    ),
    Section("Closing", (COMPARE,), terminal=(brief.runs, panels.withheld, panels.warnings)),
)

SECTIONS = (*_DECISION, *_TIME, *_RANKS, *_GPU, *_COMMUNICATION, *_TERMINALS_END, *_COMPARISON)


def _make(makers: tuple[ViewMaker, ...], outcome: Outcome) -> list[View]:
    return flatten([maker(outcome) for maker in makers])


def _relevant_part(section: Section, outcome: Outcome) -> Shown:
    """Make a section's views, without those that say nothing about this outcome."""
    section = section._replace(
        views=tuple(maker for maker in section.views if is_relevant(maker, outcome))
    )
    return Shown(section, _make(section.views, outcome))


def in_full(outcome: Outcome, recipe: str) -> list[Shown]:
    """Make the sections of a recipe's page and notebook, without those with nothing to show."""
    sections = [section for section in SECTIONS if recipe in section.recipes and section.views]
    made = [_relevant_part(section, outcome) for section in sections]
    return [shown for shown in made if not all(map(is_an_excuse, shown.views))]


def in_brief(outcome: Outcome, recipe: str, verbose: bool = False) -> list[View]:
    """Make the views that a recipe prints in the terminal: one screen, unless `verbose`."""
    sections = [section for section in SECTIONS if recipe in section.recipes]
    always = [_make(section.terminal, outcome) for section in sections]
    if not verbose and recipe != COMPARE:
        shortened = shortening([view for views in always for view in views])
        always = [list(map(shortened, views)) for views in always]
    shown = []
    for section, views in zip(sections, always):
        shown += views + _make(section.if_asked + section.verbose * verbose, outcome)
    return shown
