"""Find one rank's steps: by --name, else by step ranges, else by the repeating pattern of its kernels."""

import difflib
import re
from functools import cached_property

import numpy as np

from ..intervals import Array
from ..model import NEVER, Ranges, Trace
from .job import Steps
from .kernels import Kinds, Trait

_STEP_WORD = re.compile(r"(?<![a-z])(step|iter|iteration|batch)(?![a-z])|^execute_.*(context|generation|model)")
_PART_OF_STEP = re.compile(r"optim|schedul|micro|forward|backward|fwd|bwd|load|norm|::|eval|valid|scaler")
_MOST_ANCHORS = 12


def family(name: str) -> str:
    """A range's name without its counter or arguments: train_step 3 is a train_step."""
    return re.sub(r"(?<![A-Za-z])[0-9]+|[0-9]+$|\[.*", "", name).strip(" _#:=-()/") or name


def _is_step(name: str) -> bool:
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()
    return bool(_STEP_WORD.search(words)) and not _PART_OF_STEP.search(words)


def _outermost(ranges: Ranges) -> Ranges:
    """Without those that lie inside another, or began before the capture."""
    before = np.r_[NEVER, np.maximum.accumulate(ranges.end)[:-1]][: len(ranges)]
    return ranges.take((ranges.end > before) & (ranges.start >= 0))


def _between(edges: Array, launch: Array) -> Steps:
    """From each moment on the GPU to the next. `launch` is when the host launched what starts there."""
    host = np.where((launch[:-1] > NEVER) & (launch[1:] > NEVER), np.diff(launch), -1)
    steps = Steps(edges[:-1], edges[1:], host, np.full(len(host), -1))
    return steps.take(steps.end > steps.start)


class StepFinder:
    def __init__(self, trace: Trace, kinds: Kinds) -> None:
        self.trace, self.kinds = trace, kinds
        self.families: dict[str, list[int]] = {}
        for index, name in enumerate(trace.range_names):
            self.families.setdefault(family(name), []).append(index)

    @cached_property
    def _launched(self) -> tuple[Array, Array, Array]:
        """All GPU work in launch order: the launch, the latest end so far, and the start."""
        parts = (self.trace.kernels, self.trace.graphs)
        if not any((part.launch > NEVER).any() for part in parts):
            launches = [part.start for part in parts]
        else:  # work without a recorded launch goes with the work that ran before it
            launches = [np.where(p.launch > NEVER, p.launch, np.maximum.accumulate(p.launch)) for p in parts]
        launch = np.concatenate(launches)
        order = np.argsort(launch, kind="stable")
        end = np.maximum.accumulate(np.concatenate([part.end for part in parts])[order])
        return launch[order], end, np.concatenate([part.start for part in parts])[order]

    def _ranges(self, names: list[int]) -> Ranges:
        return _outermost(self.trace.ranges.take(np.isin(self.trace.ranges.name, names)))

    def _project(self, ranges: Ranges) -> tuple[Steps, float]:
        """Steps on the GPU, and the part of the work around them that they hold.

        A step ends with the last work that any thread launched inside its range, and begins where the
        work launched before it ended. So the time that the GPU waits for the host counts.
        """
        launch, end, start = self._launched
        last = np.searchsorted(launch, ranges.end, side="right")
        first = np.maximum(np.searchsorted(launch, ranges.start), np.r_[0, last[:-1]][: len(last)])
        count = last - first
        keep = count > 0
        if keep.sum() > 2:  # the capture can cut its first or last step short
            rows = np.flatnonzero(keep)
            keep[rows[[0, -1]]] = count[rows[[0, -1]]] >= 0.8 * count[rows[1:-1]].min()
        ranges, first, last = ranges.take(keep), first[keep], last[keep]
        if not len(ranges):
            return Steps.empty(), 0
        begins = np.where(first > 0, end[first - 1], NEVER)
        begins[0] = max(begins[0], min(ranges.start[0], start[first[0]]))
        numbers = [re.findall(r"[0-9]{1,12}", self.trace.range_names[name]) for name in ranges.name]
        counter = np.array([int(found[-1]) if found else -1 for found in numbers])
        counter = counter if (np.diff(counter) == 1).all() else np.full(len(counter), -1)
        steps = Steps(begins, end[last - 1], ranges.end - ranges.start, counter)
        around = last[-1] - first[0] if len(ranges) > 1 else len(launch)
        return steps.take(steps.end > steps.start), float((last - first).sum() / around)

    def _by_ranges(self) -> tuple[Steps, str] | None:
        found = []
        for name in filter(_is_step, self.families):
            steps, share = self._project(self._ranges(self.families[name]))
            if share >= 0.6:
                found.append((len(steps) > 1, float((steps.end - steps.start).sum() / len(steps)), name, steps))
        if not found:
            return None
        *_, name, steps = max(found, key=lambda candidate: candidate[:3])  # the longest that repeats
        return steps, f"the range {name}"

    def _by_pattern(self) -> tuple[Steps, str] | None:
        kernels, graphs = self.trace.kernels, self.trace.graphs
        if len(graphs):
            # Whole graphs hide their kernels. Equal numbers of kernels between them make each one a step.
            between = np.diff(np.searchsorted(kernels.start, graphs.start))
            if len(graphs) < 3 or (between != between[0]).any():
                return None
            return _between(graphs.start, graphs.launch), "the repeating CUDA graph"
        # Only within a stream is the order of kernels the same every step.
        computes = ~self.kinds.communicates[kernels.name]
        streams, counts = np.unique(kernels.stream[computes], return_counts=True)
        busiest = np.flatnonzero(kernels.stream == streams[counts.argmax()]) if len(streams) else np.zeros(0, int)
        optimizer = kernels.start[self.kinds.having(Trait.OPTIMIZER)[kernels.name]]
        for rows, variety in ((busiest, 2), (np.flatnonzero(~computes), 3)):
            first, period, count = repetition(kernels.name[rows])
            if not count or len(np.unique(kernels.name[rows[first : first + period]])) < variety:
                continue
            marks = rows[first::period][: count + 1]
            edges, launch = kernels.start[marks], kernels.launch[marks]
            if len(marks) == count:  # nothing follows the last step
                edges, launch = np.r_[edges, kernels.end[rows[-1] :].max()], np.r_[launch, NEVER]
            steps = _between(edges, launch)
            if not len(steps):
                continue
            if not len(optimizer):
                return steps, "the repeating pattern of kernels (which could be a layer, as no optimizer is seen)"
            # What repeats without the optimizer is a layer or a micro-batch.
            if ((optimizer >= steps.start[0]) & (optimizer < steps.end[-2:][0])).any():
                return steps, "the repeating pattern of kernels"
        return None

    def find(self) -> tuple[Steps, str | None]:
        return self._by_ranges() or self._by_pattern() or (Steps.empty(), None)

    def named(self, text: str) -> tuple[Steps, str | None, list[str]]:
        """The steps, what delimits them, and, unless the match is exact, the names that come close."""
        trace = self.trace
        kernel_names: dict[str, list[int]] = {}
        for index, name in enumerate(trace.short_names):
            kernel_names.setdefault(name, []).append(index)
        exact_range = self.families.get(text) or [i for i, name in enumerate(trace.range_names) if name == text]
        exact_kernel = kernel_names.get(text) or [i for i, name in enumerate(trace.kernel_names) if name == text]
        close: list[str] = []
        if not exact_range and not exact_kernel:
            names = [*kernel_names, *self.families]
            inside = {s for s, full in zip(trace.short_names, trace.kernel_names) if text in full}
            close = sorted({name for name in names if text in name} or inside)
            if len(close) != 1:
                near = [name for name in names if text.lower() in name.lower()]
                near = close or near or difflib.get_close_matches(text, names, 6, 0.4) or names[:6]
                return Steps.empty(), None, near
            exact_range, exact_kernel = self.families.get(close[0], []), kernel_names.get(close[0], [])
            if not close[0].count(text):  # found in the template arguments
                exact_kernel = [i for i in exact_kernel if text in trace.kernel_names[i]]
        shown = close[0] if close else text
        if exact_range:
            return self._project(self._ranges(exact_range))[0], f"the range {shown}", close
        # Launches count as back to back whatever communication runs beside them.
        chosen = np.isin(trace.kernels.name, exact_kernel)
        rows = np.flatnonzero(chosen | ~self.kinds.communicates[trace.kernels.name])
        chosen = chosen[rows]
        rows = rows[chosen & ~np.r_[False, chosen[:-1]]]
        return _between(trace.kernels.start[rows], trace.kernels.launch[rows]), f"the kernel {shown}", close


def repetition(symbols: Array) -> tuple[int, int, int]:
    """Start, length and count of the exact repetition that covers most, if that is at least 70%.

    The candidate lengths are the distances between occurrences of the rarest symbols.
    """
    counts = np.bincount(symbols)
    rare = [s for s in np.argsort(counts, kind="stable") if counts[s] > 1]
    lengths: set[int] = set()
    for symbol in list({counts[s]: s for s in rare}.values())[:_MOST_ANCHORS]:
        at = np.flatnonzero(symbols == symbol)
        at = at[np.r_[True, np.diff(at) > 1]]
        middle = max(len(at) // 2 - 1, 0)
        lengths.update((at[middle + 1 : middle + 9] - at[middle]).tolist())
        lengths.update((at[-1] - at[-9:-1]).tolist())
    best = (0, 0, 0)
    reach = 0.7 * len(symbols) - 1
    for length in sorted(lengths):
        breaks = np.r_[-1, np.flatnonzero(symbols[length:] != symbols[:-length]), len(symbols) - length]
        longest = int(np.diff(breaks).argmax())
        run = int(breaks[longest + 1] - breaks[longest] - 1)
        if run >= length and run + length > reach:
            reach, best = run + length, (int(breaks[longest]) + 1, length, run // length + 1)
            if reach == len(symbols):
                break
    return best
