"""Every flag, declared once for nsys, the standalone command and the API's keyword arguments.

A flag is a field of `Options`. The field's metadata has its help and the parser of its value.
"""

import argparse
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import Field, dataclass, field, fields, replace
from typing import Any, NamedTuple

from .common import conditions, parsing, scenarios
from .common.errors import RecipeError
from .common.vocabulary import COMPARE, PACE, PARALLELISMS, TRACE

# Pairs of a rank (None for all ranks) and a stream.
Streams = tuple[tuple[int | None, int], ...]


class About(NamedTuple):
    """A recipe's name, description and examples, as --help and nsys show them."""

    display_name: str
    description: str
    examples: tuple[str, ...]
    notebook: str  # its file's name


RECIPES = {
    TRACE: About(
        "Compute and Communication Trace",
        "Where the time goes: compute, each kind of communication, idle.",
        ("--input reports/", "--input reports/ --subtimerange 10.4-10.5 --tp-streams 24"),
        "trace.ipynb",
    ),
    PACE: About(
        "Overlap by Rank and Step",
        "Compute, communication and overlap for each rank, over time and per step.",
        ("--input reports/", "--input reports/ --name train_step --warmup 2"),
        "pace.ipynb",
    ),
    COMPARE: About(
        "Compute and Communication Comparison",
        "What changed between runs (folders of reports, or bundles). The first is the baseline.",
        (
            "--input before/ after/",
            "--input new/ --baseline main-*/ --fail-if 'regression>3'",
            "--input sweep/* --csv --show-params model",
        ),
        "compare.ipynb",
    ),
}
MODES = ("none", "concurrent", "dask-futures")

# The headings of --help.
_FILES = "input and output"
_TIME = "time and steps"
_ROLES = "roles (inferred unless given)"
_METRICS = "metrics"
_PREDICTION = "prediction"
_RUN = "execution"

# The flags that a comparison lacks.
_OF_ONE_RUN = ("subtimerange", "what_if", "plan", "unprofiled_step", "perfetto")

# Wide enough for the longest flag, so that each has its help on the same line.
_HELP_COLUMN = 34


class _Form(NamedTuple):
    """How a flag is written and read."""

    heading: str
    arguments: dict[str, Any]  # for argparse
    parse: Callable[[str], Any] | None = None  # None for a switch
    each: bool = False  # every value is parsed alone; otherwise they are joined into one text first


def _switch(heading: str, text: str) -> Any:
    """Declare a flag without a value."""
    form = _Form(heading, {"action": "store_true", "help": text})
    return field(default=False, metadata={"form": form})


def _flag(
    heading: str,
    metavar: str,
    text: str,
    parse: Callable[[str], Any] = str,
    default: Any = None,
) -> Any:
    """Declare a flag with one value."""
    form = _Form(heading, {"metavar": metavar, "help": text}, parse)
    return field(default=default, metadata={"form": form})


def _flag_or_switch(heading: str, metavar: str, text: str, parse: Callable[[str], Any]) -> Any:
    """Declare a flag whose value may be left out. It is then "True", as in the library."""
    form = _Form(heading, {"metavar": metavar, "help": text, "nargs": "?", "const": True}, parse)
    return field(default=None, metadata={"form": form})


def _list(
    heading: str,
    metavar: str,
    text: str,
    parse: Callable[[str], Any],
    each: bool = False,
    default: Any = (),
) -> Any:
    """Declare a flag that takes one or more values, and may be repeated."""
    arguments = {"metavar": metavar, "help": text, "nargs": "+", "action": "extend"}
    return field(default=default, metadata={"form": _Form(heading, arguments, parse, each)})


def _streams(text: str = argparse.SUPPRESS) -> Any:
    return _list(_ROLES, "ID", text, parsing.streams)


def _gpus(text: str) -> int | None:
    """Parse the value of --plan. 0 stands for as many GPUs as the job had."""
    if text in ("True", "False"):
        return 0 if text == "True" else None
    return parsing.gpus(text)


def _mode(text: str) -> str:
    if text not in MODES:
        raise RecipeError(f"'{text}' is not one of {', '.join(MODES)}.")
    return text


@dataclass(frozen=True)
class Options:
    """The value of every flag. Times are in nanoseconds."""

    input: tuple[str, ...] = _list(
        _FILES,
        "PATH",
        "files, folders, DIR:N, globs, or a bundle",
        str,
        each=True,
    )
    capture: str | None = _flag(_FILES, "WHICH", "of several: its number, or text in its names")
    eager_trace: tuple[str, ...] = _list(
        _FILES, "PATH", "the same kernels without CUDA graphs, for their labels", str, each=True
    )
    output: str | None = _flag(_FILES, "DIR", "the bundle's folder (default: RECIPE-<n>)")
    force_overwrite: bool = _switch(_FILES, "replace DIR if it is a bundle")
    csv: bool = _switch(_FILES, "also write the tables as CSV")
    json: bool = _switch(_FILES, "print the summary as JSON, and nothing else")
    verbose: bool = _switch(_FILES, "print every table, and log each decision")
    perfetto: bool = _switch(_FILES, "also write timeline.json.gz, for Perfetto")
    strict: bool = _switch(_FILES, "fail if a report has to be left out")

    start: int | None = _flag(
        _TIME, "TIME", "ignore what is earlier: ns, or 10.4s, 250ms", parsing.time_ns
    )
    end: int | None = _flag(
        _TIME, "TIME", "and what is later; or --filter-time A/B", parsing.time_ns
    )
    filter_time: tuple[int | None, int | None] | None = _flag(
        _TIME, "A/B", argparse.SUPPRESS, parsing.window
    )
    subtimerange: tuple[tuple[int, int], ...] = _list(
        _TIME, "A-B", "also report these ranges, in seconds: 10.4-10.5,11-11.2", parsing.ranges
    )
    name: str | None = _flag(_TIME, "TEXT", "the kernel or NVTX range that delimits steps")
    warmup: int = _flag(_TIME, "N", "leave out the first N steps", parsing.count, default=0)
    disable_alignment: bool = _switch(_TIME, "keep each report's own zero")

    layout: dict[str, int] | None = _list(
        _ROLES, "SIZE", "tp=2,pp=2,dp=4", parsing.layout, default=None
    )
    rank_order: tuple[str, ...] | None = _list(
        _ROLES, "AXIS", "fastest first (default: tp-cp-ep-dp-pp)", parsing.rank_order, default=None
    )
    tp_streams: Streams = _streams(
        "IDs or RANK:ID; likewise --pp-, --dp-, --ep-, --cp-, --other-streams"
    )
    pp_streams: Streams = _streams()
    dp_streams: Streams = _streams()
    ep_streams: Streams = _streams()
    cp_streams: Streams = _streams()
    other_streams: Streams = _streams()
    compute_streams: Streams = _streams("streams that compute")
    comm_role: dict[str, str] | None = _list(
        _ROLES, "NAME=ROLE", "label a communicator", parsing.communicator_roles, default=None
    )
    comm_pattern: tuple[str, ...] = _list(
        _ROLES, "REGEX", "more kernels that communicate", parsing.pattern, each=True
    )

    metrics: tuple[str, ...] = _list(
        _METRICS,
        "NAME",
        "latency,mfu; --list-metrics explains all",
        parsing.words,
    )
    list_metrics: bool = _switch(_METRICS, argparse.SUPPRESS)
    metrics_file: str | None = _flag(_METRICS, "FILE", "Python file with your own")
    baseline: tuple[str, ...] = _list(
        _METRICS, "PATH", "reports or a bundle; several runs tell the noise", str, each=True
    )
    tokens_per_step: float | None = _flag(
        _METRICS, "N", "of the whole job, for throughput", parsing.amount
    )
    flops_per_step: float | None = _flag(
        _METRICS, "N", "of the whole job (default: by the shapes)", parsing.amount
    )
    peak_tflops: float | None = _flag(
        _METRICS, "N", "of one GPU (default: from a table)", parsing.amount
    )
    fail_if: tuple[conditions.Condition, ...] = _list(
        _METRICS,
        "TEST",
        "exit non-zero if it holds: 'regression>3', finding=straggler",
        conditions.condition,
        each=True,
    )
    # The views name this flag wherever a value is withheld.
    show_params: tuple[str, ...] = _list(_METRICS, "NAME", argparse.SUPPRESS, parsing.words)

    what_if: tuple[scenarios.Scenario, ...] = _list(
        _PREDICTION,
        "SCENARIO",
        f"changes, joined by commas: {scenarios.FORMS}",
        scenarios.scenario,
        each=True,
    )
    plan: int | None = _flag_or_switch(
        _PREDICTION, "GPUS", "search the best schedules and layouts", _gpus
    )
    model_layers: int | None = _flag(
        _PREDICTION,
        "N",
        "for plans, if no kernel shows them; likewise --model-parameters",
        parsing.count,
    )
    model_parameters: float | None = _flag(_PREDICTION, "N", argparse.SUPPRESS, parsing.amount)
    weight_bytes: float | None = _flag(
        _PREDICTION,
        "N",
        "on one GPU, for a server's floor; --kv-bytes for one token's cache",
        parsing.amount,
    )
    kv_bytes: float | None = _flag(_PREDICTION, "N", argparse.SUPPRESS, parsing.amount)
    unprofiled_step: int | None = _flag(
        _PREDICTION, "TIME", "the step's length without a profiler: 33ms", parsing.step_length
    )

    mode: str = _flag(
        _RUN, "MODE", "none, concurrent (default) or dask-futures", _mode, default="concurrent"
    )
    workers: int = _flag(
        _RUN, "N", "processes (default: as CPUs and memory allow)", parsing.count, 0
    )
    scheduler: str | None = _flag(_RUN, "WHERE", "address or scheduler file of a Dask cluster")
    export_dir: str | None = _flag(_RUN, "DIR", "the cache (default: ~/.cache/nsys-recipes)")
    nsys_path: str | None = _flag(_RUN, "PATH", "the nsys that exports reports")
    # The memory setting of the predecessor (docs/reference.md), accepted without effect.
    divisor: int = _flag(_RUN, "N", argparse.SUPPRESS, parsing.count, default=0)

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> "Options":
        """Build the options from parsed flags or keyword arguments. None stands for "not given"."""
        known = {option.name: option for option in fields(cls)}
        if unknown := sorted(set(values) - set(known)):
            raise RecipeError(
                f"there is no option '{unknown[0]}'. The options are: {', '.join(known)}."
            )
        given = {name: value for name, value in values.items() if value is not None}
        options = cls(**{name: _read(known[name], value) for name, value in given.items()})
        return options._reconciled()

    def _reconciled(self) -> "Options":
        """Apply the flags that stand for others, and refuse those that contradict each other."""
        start, end = self.start, self.end
        if self.filter_time:
            if start is not None or end is not None:
                raise RecipeError(
                    "--filter-time does what --start and --end do. Give one or the other."
                )
            start, end = self.filter_time
        if start is not None and end is not None and start >= end:
            raise RecipeError("--end must be later than --start.")
        mode = "dask-futures" if self.scheduler else self.mode
        return replace(self, start=start, end=end, mode=mode)

    def stream_flags(self) -> dict[str, Streams]:
        """Return the entries of each --LABEL-streams flag, by label."""
        labels = (*PARALLELISMS, "other", "compute")
        return {label: getattr(self, f"{label}_streams") for label in labels}


def flag_name(option: str) -> str:
    """Return the flag for a field of `Options`: tp_streams gives --tp-streams."""
    return "--" + option.replace("_", "-")


def _plain(value: Any) -> Any:
    """Convert NumPy's and pandas's values to Python's, paths to text, and collections to lists."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, (bytes, os.PathLike)):
        return os.fsdecode(value)
    is_collection = isinstance(value, Iterable) and not isinstance(value, (str, Mapping))
    return list(value) if is_collection else value


def _as_typed(value: Any, separator: str = ",") -> str:
    """Write a Python value as it would be typed after a flag: [(1, 2), (3, 4)] is 1-2,3-4."""
    value = _plain(value)
    if isinstance(value, Mapping):
        return ",".join(f"{key}={_as_typed(item)}" for key, item in value.items())
    if isinstance(value, list):
        return separator.join(_as_typed(item, "-") for item in value)
    is_whole = isinstance(value, float) and value.is_integer() and abs(value) < parsing.LATEST_NS
    return str(int(value) if is_whole else value)


def _read(option: Field[Any], value: Any) -> Any:
    """Parse one option's value. It is made text first, so that one parser serves flags and API."""
    form: _Form = option.metadata["form"]
    if form.parse is None:
        return bool(value)
    value = _plain(value)
    try:
        if form.each:
            items = value if isinstance(value, list) else [value]
            return tuple(form.parse(_as_typed(item)) for item in items)
        if value == []:
            return option.default
        return form.parse(_as_typed(value, " "))
    except RecipeError as error:
        raise RecipeError(f"{flag_name(option.name)}: {error}") from None


class _Formatter(argparse.RawDescriptionHelpFormatter):
    def __init__(self, prog: str) -> None:
        super().__init__(prog, max_help_position=_HELP_COLUMN)

    def _format_args(self, action: argparse.Action, default_metavar: str) -> str:
        """Write "PATH..." for several values, so that each flag and its help fit one line."""
        if action.nargs == argparse.ONE_OR_MORE:
            return f"{action.metavar}..."
        return super()._format_args(action, default_metavar)


class Parser(argparse.ArgumentParser):
    """The parser of a recipe's flags.

    It only splits the command line; `Options.of` reads values.
    """

    def __init__(self, recipe: str, command: str = "nsys-recipes") -> None:
        about = RECIPES[recipe]
        examples = "\n".join(f"  %(prog)s {example}" for example in about.examples)
        super().__init__(
            prog=f"{command} {recipe}",
            usage="%(prog)s --input PATH... [options]",
            description=about.description,
            epilog=f"examples:\n{examples}",
            formatter_class=_Formatter,
            allow_abbrev=False,
        )
        headings = (_FILES, _TIME, _ROLES, _METRICS, _PREDICTION, _RUN)
        sections = {heading: self.add_argument_group(heading) for heading in headings}
        for option in fields(Options):
            if recipe == COMPARE and option.name in _OF_ONE_RUN:
                continue
            form: _Form = option.metadata["form"]
            sections[form.heading].add_argument(flag_name(option.name), **form.arguments)
