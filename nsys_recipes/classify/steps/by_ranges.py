"""Steps from ranges on the host, projected onto the GPU through the launches inside them."""

import re
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ...common.arrays import Array
from ...model import NEVER, NONE, Ranges, Trace, launch_times
from .found import FoundSteps, Steps

_STEP_WORD = re.compile(
    r"(?<![a-z])(step|iter|iteration|batch)(?![a-z])"
    r"|^execute_.*(context|generation|model)"  # vLLM's
    r"|^xla_module:"  # one call of a function that JAX has compiled
)
_PART_OF_A_STEP = re.compile(
    r"optim|schedul|micro|forward|backward|fwd|bwd|load|norm|::|eval|valid|scaler"
)
_COUNTER_OR_ARGUMENTS = re.compile(r"(?<![A-Za-z])[0-9]+|[0-9]+$|\[.*")

# Steps hold most of the launches around them. The rest is for loading data and logging.
_LEAST_SHARE_OF_WORK = 0.6

# The capture cut its first or last step short if that has less than this part of the launches of
# the smallest step between them. Whole steps differ a little, by logging for example.
_WHOLE_STEP = 0.8


class _Launched(NamedTuple):
    """All GPU work in the order of its launches."""

    launch: Array
    start: Array
    latest_end: Array  # of this work and all that was launched before it


class Projection(NamedTuple):
    """The steps that some ranges give."""

    steps: Steps
    share_of_work: float  # the part of the launches around them that they hold


def family(name: str) -> str:
    """A range's name without its counter or arguments: train_step 3 is a train_step."""
    return _COUNTER_OR_ARGUMENTS.sub("", name).strip(" _#:=-()/") or name


def _sounds_like_a_step(name: str) -> bool:
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()  # splits CamelCase
    return bool(_STEP_WORD.search(words)) and not _PART_OF_A_STEP.search(words)


def _outermost(ranges: Ranges) -> Ranges:
    """Without those that lie inside another, on any thread, or began before the capture."""
    latest_end_before = np.maximum.accumulate(np.append(NEVER, ranges.end))[:-1]
    return ranges.take((ranges.end > latest_end_before) & (ranges.start >= 0))


def _whole_steps(launch_count: Array) -> Array:
    """Which ranges hold launches, and were not cut short by the capture."""
    is_whole = launch_count > 0
    rows = np.flatnonzero(is_whole)
    if len(inner := rows[1:-1]):
        outer = rows[[0, -1]]
        is_whole[outer] = launch_count[outer] >= _WHOLE_STEP * launch_count[inner].min()
    return is_whole


class RangeSteps:
    """Finds steps among one trace's ranges."""

    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self.families: dict[str, list[int]] = {}  # indices into Trace.range_names
        for index, name in enumerate(trace.range_names):
            self.families.setdefault(family(name), []).append(index)

    @cached_property
    def _launched(self) -> _Launched:
        """Without any recorded launch, work counts as launched when it starts."""
        work = self._trace.gpu_work
        start = np.concatenate([part.start for part in work])
        launch = start
        if self._trace.has_launches:
            launch = np.concatenate([launch_times(part) for part in work])
        order = np.argsort(launch, kind="stable")
        latest_end = np.maximum.accumulate(np.concatenate([part.end for part in work])[order])
        return _Launched(launch[order], start[order], latest_end)

    def _counters(self, ranges: Ranges) -> Array:
        """The last number in each name, if those count up by one."""
        numbers = [
            re.findall(r"[0-9]{1,12}", self._trace.range_names[name]) for name in ranges.name
        ]
        counters = np.array([int(found[-1]) if found else NONE for found in numbers])
        return counters if (np.diff(counters) == 1).all() else np.full(len(counters), NONE)

    def project(self, names: list[int]) -> Projection:
        """The steps on the GPU for the ranges that have those names.

        A step ends with the last work that any thread launched inside its range, and begins where
        the work launched before it ended. So the time that the GPU waits for the host counts.
        """
        work = self._launched
        ranges = _outermost(self._trace.ranges.take(np.isin(self._trace.ranges.name, names)))
        stop = np.searchsorted(work.launch, ranges.end, side="right")
        previous_stop = np.append(0, stop)[:-1]
        first = np.maximum(np.searchsorted(work.launch, ranges.start), previous_stop)
        is_whole = _whole_steps(stop - first)
        ranges, first, stop = ranges.take(is_whole), first[is_whole], stop[is_whole]
        if not len(ranges):
            return Projection(Steps.empty(), 0)

        begins = np.where(first > 0, work.latest_end[first - 1], NEVER)
        # What precedes the first range is start-up, not that step's waiting.
        begins[0] = max(begins[0], min(ranges.start[0], work.start[first[0]]))
        steps = Steps(begins, work.latest_end[stop - 1], ranges.duration, self._counters(ranges))
        launches_around = stop[-1] - first[0] if len(ranges) > 1 else len(work.launch)
        share = float((stop - first).sum() / launches_around)
        return Projection(steps.take(steps.duration > 0), share)

    def likeliest(self) -> FoundSteps | None:
        """Of the ranges that are named like steps and hold most work, the longest that repeats."""
        candidates = {}
        for name in filter(_sounds_like_a_step, self.families):
            steps, share_of_work = self.project(self.families[name])
            if share_of_work >= _LEAST_SHARE_OF_WORK and len(steps):
                repeats = len(steps) > 1
                candidates[repeats, float(steps.duration.mean()), name] = steps
        if not candidates:
            return None
        *_, name = best = max(candidates)
        return FoundSteps(candidates[best], f"the range {name}")
