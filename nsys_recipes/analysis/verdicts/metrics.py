"""Metrics: the registry, the built-in ones, and users' files."""

import inspect
import math
import numbers
import runpy
import traceback
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from pathlib import Path
from typing import NamedTuple, TypeVar

from ...common.errors import RecipeError
from ...common.text import some
from ...common.vocabulary import ROLES, STATES, title
from ...results.result import Result

Function = TypeVar("Function", bound=Callable[[Result], float | None])


class Metric(NamedTuple):
    function: Callable[[Result], float | None]
    unit: str
    description: str


class Unknown(Exception):
    """Why a metric has no value."""


_REGISTERED: dict[str, Metric] = {}
_target: ContextVar[dict[str, Metric]] = ContextVar("metrics", default=_REGISTERED)


def register_metric(name: str | None = None, unit: str = "", description: str = "") -> Callable[[Function], Function]:
    """Declare a function of a Result as a metric, replacing any of that name.

    The name and description default to the function's own. If it raises or returns None, the metric is
    null, and the exception's message is the reason.
    """
    if not isinstance(name, (str, type(None))):
        raise TypeError("write @register_metric() with its parentheses")

    def register(function: Function) -> Function:
        text = description or (inspect.getdoc(function) or "").partition("\n")[0]
        _target.get()[name or function.__name__] = Metric(function, unit, text)
        return function

    return register


def registry(metrics_file: str | None) -> dict[str, Metric]:
    """The file's metrics apply to this run only."""
    metrics = dict(_REGISTERED)
    if metrics_file is not None:
        path = Path(metrics_file).expanduser()
        if not path.is_file():
            raise RecipeError(f"--metrics-file {path} does not exist. Give a Python file.")
        token = _target.set(metrics)
        try:
            runpy.run_path(str(path))
        except (Exception, SystemExit) as error:
            lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
            where = f", line {lines[-1]}" if lines else ""
            raise RecipeError(
                f"--metrics-file {path}{where}: {type(error).__name__}: {error}. Correct the file."
            ) from None
        finally:
            _target.reset(token)
    return metrics


def choose(metrics: dict[str, Metric], picked: Iterable[str], needed: Iterable[str]) -> dict[str, Metric]:
    names = [*(list(picked) or metrics), *needed]
    if unknown := [name for name in names if name not in metrics]:
        raise RecipeError(f"there is no metric '{some(unknown)}'. --list-metrics shows those that there are.")
    return {name: metrics[name] for name in names}


def evaluate(result: Result, metrics: dict[str, Metric]) -> None:
    """Fill in `metrics`, `metric_units` and `metric_reasons` of the summary."""
    values: dict[str, float | None] = {}
    reasons: dict[str, str] = {}
    units = {name: metric.unit for name, metric in metrics.items()}
    result.summary |= {"metrics": values, "metric_units": units, "metric_reasons": reasons}
    for name, metric in metrics.items():
        try:
            value = metric.function(result)
            if not isinstance(value, numbers.Real) or not math.isfinite(value):
                raise Unknown(f"it gave {value!r:.40} instead of a finite number")
            values[name] = float(value)
        except Exception as error:  # a user's function can raise anything
            values[name] = None
            reasons[name] = str(error) if isinstance(error, Unknown) else f"{type(error).__name__}: {error}"


def _input(result: Result, name: str) -> float:
    if (value := result.summary["inputs"].get(name)) is None:
        raise Unknown(f"it needs --{name.replace('_', '-')}")
    return float(value)


def _percent(result: Result, column: str) -> float:
    if not (window := result.periods["window_ns"].sum()):
        raise Unknown("the window is empty")
    return float(100 * result.periods[column].sum() / window)


@register_metric(unit="ms")
def latency(result: Result) -> float:
    """Median step time on the GPU, over all ranks and steps."""
    if result.steps.empty:
        raise Unknown("no steps were found")
    return float(result.steps["window_ns"].median() / 1e6)


@register_metric(unit="ms")
def walltime(result: Result) -> float:
    """Median step time on the host, with launch overhead."""
    if result.steps["host_ns"].isna().all():
        raise Unknown("no step was recorded on the host's side")
    return float(result.steps["host_ns"].median() / 1e6)


@register_metric(unit="x")
def speedup(result: Result) -> float:
    """The baseline's latency divided by this run's."""
    if result.baseline is None:
        raise Unknown("it needs --baseline")
    if result.baseline.steps.empty:
        raise Unknown("the baseline has no steps")
    return latency(result.baseline) / latency(result)


@register_metric(unit="%")
def overlap_efficiency(result: Result) -> float:
    """The part of communication time that is hidden under compute."""
    hidden, exposed = (result.periods[f"{state}_ns"].sum() for state in ("overlap", "communicate"))
    if not hidden + exposed:
        raise Unknown("no communication found")
    return float(100 * hidden / (hidden + exposed))


@register_metric(unit="%")
def bubble(result: Result) -> float:
    """The part of the time in which a pipeline stage only waits for a neighbour."""
    periods = result.periods
    if not (total := periods["pp_total_ns"].sum()):
        raise Unknown("no pipeline communication found")
    if periods["pp_wait_ns"].sum() + periods["pp_transfer_ns"].sum() < 0.9 * total:
        raise Unknown("too few sends and receives could be matched")
    return _percent(result, "pp_exposed_wait_ns")


@register_metric(unit="GB/s")
def bus_bandwidth(result: Result) -> float:
    """Bytes on the bus over transfer time, for all matched calls."""
    rows = result.bandwidth.dropna()
    if rows.empty:
        raise Unknown("it needs message sizes, and all members of a communicator")
    time = rows["transfer_ns"] * rows["calls"]
    return float((rows["busbw_gb_s"] * time).sum() / time.sum())


@register_metric(unit="tokens/s")
def throughput(result: Result) -> float:
    """--tokens-per-step over latency."""
    return _input(result, "tokens_per_step") / latency(result) * 1e3


@register_metric(unit="TFLOP/s")
def tflops(result: Result) -> float:
    """--flops-per-step over latency, for each GPU of the job."""
    flops = _input(result, "flops_per_step")
    if not result.summary["world_size"]:
        raise Unknown("ranks are missing, so the number of GPUs is unknown")
    return float(flops / result.summary["world_size"] / latency(result) / 1e9)


@register_metric(unit="%")
def mfu(result: Result) -> float:
    """tflops as a part of --peak-tflops."""
    return 100 * tflops(result) / _input(result, "peak_tflops")


def _register_share(name: str, column: str, description: str) -> None:
    register_metric(f"{name}_share", "%", description)(lambda result: _percent(result, column))


for _state in STATES:
    _register_share(_state, f"{_state}_ns", f"The part of the time in the state {title(_state)}.")
for _role in ROLES:
    _register_share(_role, f"{_role}_exposed_ns", f"The part of the time that is exposed {title(_role)} communication.")
