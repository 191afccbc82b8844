"""Every flag, declared once for both hosts and for the library's keyword arguments."""

import argparse
import os
from collections.abc import Callable, Mapping
from dataclasses import Field, dataclass, field, fields, replace
from typing import Any, NamedTuple

from .common import parsing
from .common.errors import RecipeError
from .common.vocabulary import ROLES

Streams = tuple[tuple[int | None, int], ...]
TRACE, PACE, COMPARE = "compute_comm_trace", "new_metric_overlap", "compute_comm_compare"


class About(NamedTuple):
    display_name: str
    description: str
    examples: tuple[str, ...]


RECIPES = {
    TRACE: About(
        "Compute and Communication Trace",
        "Where the time goes: compute, each kind of communication, idle.",
        ("--input reports/", "--input reports/ --subtimerange 10.4-10.5 --tp-streams 24"),
    ),
    PACE: About(
        "Overlap by Rank and Step",
        "Compute, communication and overlap for each rank, over time and per step.",
        ("--input reports/", "--input reports/ --name train_step --warmup 2"),
    ),
    COMPARE: About(
        "Compute and Communication Comparison",
        "What changed between runs (folders of reports, or bundles). The first is the baseline.",
        ("--input before/ after/ --fail-if 'speedup<0.97'", "--input sweep/* --csv"),
    ),
}
MODES = ("none", "concurrent", "dask-futures")
_FILES, _TIME, _ROLES = "input and output", "time and steps", "roles (inferred unless given)"
_METRICS, _RUN = "metrics", "execution"


def _mode(text: str) -> str:
    if text not in MODES:
        raise RecipeError(f"'{text}' is not one of {', '.join(MODES)}.")
    return text


def _flag(
    group: str, metavar: str, text: str, parse: Callable[[str], Any] = str, default: Any = None, **form: Any
) -> Any:
    """With `each`, every value is parsed alone; otherwise they are joined into one text first."""
    each = form.pop("each", False)
    arguments = {"metavar": metavar, "help": text, **form}
    return field(default=default, metadata={"group": group, "parse": parse, "each": each, "form": arguments})


def _switch(group: str, text: str) -> Any:
    return field(default=False, metadata={"group": group, "form": {"action": "store_true", "help": text}})


def _list(group: str, metavar: str, text: str, parse: Callable[[str], Any], each: bool = False) -> Any:
    return _flag(group, metavar, text, parse, (), nargs="+", action="extend", each=each)


def _streams(text: str = argparse.SUPPRESS) -> Any:
    return _list(_ROLES, "ID", text, parsing.streams)


@dataclass(frozen=True)
class Options:
    input: tuple[str, ...] = _list(_FILES, "PATH", "reports, exports, PyTorch traces, folders, DIR:N, globs", str, True)
    output: str | None = _flag(_FILES, "DIR", "the bundle's folder (default: RECIPE-<n>)")
    force_overwrite: bool = _switch(_FILES, "replace DIR if it is a bundle")
    csv: bool = _switch(_FILES, "also write the tables as CSV")
    strict: bool = _switch(_FILES, "fail if a report has to be left out")

    start: int | None = _flag(_TIME, "TIME", "ignore what is earlier: ns, or 10.4s, 250ms", parsing.moment)
    end: int | None = _flag(_TIME, "TIME", "ignore what is later", parsing.moment)
    filter_time: tuple[int | None, int | None] | None = _flag(_TIME, "A/B", "both at once", parsing.window)
    subtimerange: tuple[tuple[int, int], ...] = _list(
        _TIME, "A-B", "also report these ranges, in seconds: 10.4-10.5,11-11.2", parsing.ranges
    )
    name: str | None = _flag(_TIME, "TEXT", "the kernel or NVTX range that delimits steps")
    warmup: int = _flag(_TIME, "N", "leave out the first N steps", parsing.count, 0)
    disable_alignment: bool = _switch(_TIME, "keep each report's own zero")

    layout: dict[str, int] | None = _flag(_ROLES, "SIZES", "tp=2,pp=2,dp=4", parsing.layout)
    rank_order: tuple[str, ...] | None = _flag(
        _ROLES, "ORDER", "fastest first (default: tp-cp-ep-dp-pp)", parsing.rank_order
    )
    tp_streams: Streams = _streams("IDs or RANK:ID; likewise --pp-, --dp-, --ep-, --cp-, --other-streams")
    pp_streams: Streams = _streams()
    dp_streams: Streams = _streams()
    ep_streams: Streams = _streams()
    cp_streams: Streams = _streams()
    other_streams: Streams = _streams()
    compute_streams: Streams = _streams("streams that compute")
    comm_role: dict[str, str] | None = _flag(
        _ROLES, "NAME=ROLE", "label a communicator", parsing.communicator_roles, nargs="+", action="extend"
    )
    comm_pattern: tuple[str, ...] = _list(_ROLES, "REGEX", "more kernels that communicate", parsing.pattern, True)

    metrics: tuple[str, ...] = _list(_METRICS, "NAME", "which to print and store: latency,mfu", parsing.words)
    list_metrics: bool = _switch(_METRICS, "explain each one and exit")
    metrics_file: str | None = _flag(_METRICS, "FILE", "Python file with your own")
    baseline: str | None = _flag(_METRICS, "PATH", "reports or a bundle, for speedup")
    tokens_per_step: float | None = _flag(_METRICS, "N", "of the whole job, for throughput", parsing.amount)
    flops_per_step: float | None = _flag(_METRICS, "N", "of the whole job, for tflops and mfu", parsing.amount)
    peak_tflops: float | None = _flag(_METRICS, "N", "of one GPU, for mfu", parsing.amount)
    fail_if: tuple[parsing.Condition, ...] = _list(
        _METRICS, "TEST", "exit non-zero if it holds: 'speedup<0.97'", parsing.condition, True
    )

    mode: str = _flag(_RUN, "MODE", "none, concurrent (default) or dask-futures", _mode, "concurrent")
    workers: int = _flag(_RUN, "N", "processes (default: what the job's CPUs and memory allow)", parsing.count, 0)
    scheduler: str | None = _flag(_RUN, "WHERE", "address or scheduler file of a Dask cluster")
    export_dir: str | None = _flag(_RUN, "DIR", "the cache (default: ~/.cache/nsys-recipes)")
    nsys_path: str | None = _flag(_RUN, "PATH", "the nsys that exports reports")
    divisor: int = _flag(_RUN, "N", argparse.SUPPRESS, parsing.count, 0)  # the predecessor's; without effect

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> "Options":
        """From parsed flags or keyword arguments."""
        known = {option.name: option for option in fields(cls)}
        if unknown := sorted(set(values) - set(known)):
            raise RecipeError(f"there is no option '{unknown[0]}'. The options are: {', '.join(known)}.")
        options = cls(**{name: _read(known[name], value) for name, value in values.items() if value is not None})
        if options.filter_time:
            if options.start is not None or options.end is not None:
                raise RecipeError("--filter-time does what --start and --end do. Give one or the other.")
            options = replace(options, start=options.filter_time[0], end=options.filter_time[1])
        if options.start is not None and options.end is not None and options.start >= options.end:
            raise RecipeError("--end must be later than --start.")
        return replace(options, mode="dask-futures") if options.scheduler else options

    def stream_flags(self) -> dict[str, Streams]:
        return {label: getattr(self, f"{label}_streams") for label in (*ROLES[:-1], "compute")}


def _spelling(option: Field[Any]) -> str:
    return "--" + option.name.replace("_", "-")


def _as_typed(value: Any, separator: str = ",") -> str:
    """A Python value as it would be typed: [(1, 2), (3, 4)] is 1-2,3-4."""
    if isinstance(value, Mapping):
        return ",".join(f"{key}={item}" for key, item in value.items())
    if isinstance(value, (list, tuple)):
        return separator.join(_as_typed(item, "-") for item in value)
    return os.fsdecode(value) if isinstance(value, os.PathLike) else str(value)


def _read(option: Field[Any], value: Any) -> Any:
    parse = option.metadata.get("parse")
    if parse is None:
        return bool(value)
    try:
        if option.metadata["each"]:
            single = isinstance(value, (str, os.PathLike))
            return tuple(parse(_as_typed(item)) for item in ([value] if single else value))
        return parse(_as_typed(value, " ")) if value not in ([], ()) else option.default
    except RecipeError as error:
        raise RecipeError(f"{_spelling(option)}: {error}") from None


class _Formatter(argparse.RawDescriptionHelpFormatter):
    def __init__(self, prog: str) -> None:
        super().__init__(prog, max_help_position=34)


class Parser(argparse.ArgumentParser):
    """One recipe's flags."""

    def __init__(self, recipe: str, command: str = "nsys-recipes") -> None:
        _, description, examples = RECIPES[recipe]
        super().__init__(
            prog=f"{command} {recipe}",
            usage="%(prog)s --input PATH... [options]",
            description=description,
            epilog="examples:\n" + "\n".join(f"  %(prog)s {example}" for example in examples),
            formatter_class=_Formatter,
            allow_abbrev=False,
        )
        sections = {name: self.add_argument_group(name) for name in (_FILES, _TIME, _ROLES, _METRICS, _RUN)}
        for option in fields(Options):
            if not (recipe == COMPARE and option.name == "subtimerange"):
                sections[option.metadata["group"]].add_argument(_spelling(option), **option.metadata["form"])
