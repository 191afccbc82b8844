"""Steps that the user delimits with --name: a range, or a kernel that recurs."""

import difflib

import numpy as np

from ...common.errors import RecipeError
from ...common.text import some
from ...trace.model import Trace
from ..kernels.kernel_names import telling_name
from ..kernels.kinds import Kinds
from .by_ranges import RangeSteps
from .found import FoundSteps, Steps

# How many names to offer for one that fits nothing, and how alike they must be. That is below
# difflib's default, as users type a fragment of a long name.
_SUGGESTIONS = 6
_LEAST_LIKENESS = 0.4
_NAMES_IN_AN_ERROR = 8

# The rest of a loop over one kernel sets it up, or checks its result.
_NEARLY_ALL = 0.9


def _between_kernels(trace: Trace, kinds: Kinds, names: list[int]) -> Steps:
    """Cut steps at the kernels that have these names.

    Several such kernels in a row open one step, whatever communication runs beside them. But in a
    loop with hardly any other compute, each one does.
    """
    kernels = trace.kernels
    is_named = np.isin(kernels.name, names)
    rows = np.flatnonzero(is_named | ~kinds.communicates[kernels.name])
    is_named = is_named[rows]
    follows_itself = np.append(False, is_named[:-1]) & (is_named.mean() < _NEARLY_ALL)
    openers = rows[is_named & ~follows_itself]
    return Steps.between(kernels.start[openers], kernels.launch[openers])


def _indices_of(text: str, names: list[str]) -> list[int]:
    return [index for index, name in enumerate(names) if name == text]


def _suggestions(text: str, names: list[str]) -> list[str]:
    in_any_case = [name for name in names if text.lower() in name.lower()]
    alike = difflib.get_close_matches(text, names, _SUGGESTIONS, _LEAST_LIKENESS)
    return in_any_case or alike or names[:_SUGGESTIONS]


def steps_by_name(trace: Trace, kinds: Kinds, ranges: RangeSteps, text: str) -> FoundSteps:
    """Find the steps that `text`, the value of --name, delimits on one rank.

    An exact name counts first, and a range before a kernel. Otherwise `text` must be a part of just
    one name. If it is not, the result has no steps, only the names that come close.
    """
    range_names = ranges.families.get(text) or _indices_of(text, trace.range_names)
    kernel_names = _indices_of(text, trace.short_names) or _indices_of(text, trace.kernel_names)
    if not kernel_names and "<" in text:
        telling_names = list(map(telling_name, trace.kernel_names, trace.short_names))
        kernel_names = _indices_of(text, telling_names)
    name = text
    near: tuple[str, ...] = ()
    if not range_names and not kernel_names:
        names = [*dict.fromkeys(trace.short_names), *ranges.families]
        in_full_name = [index for index, full in enumerate(trace.kernel_names) if text in full]
        containing = {name for name in names if text in name}
        near = tuple(sorted(containing or {trace.short_names[index] for index in in_full_name}))
        if len(near) != 1:
            return FoundSteps(Steps.empty(), None, near or tuple(_suggestions(text, names)))
        name = near[0]
        range_names = ranges.families.get(name, [])
        # Where it was found in the template arguments, only those instances are meant.
        kernel_names = _indices_of(name, trace.short_names) if containing else in_full_name
    if range_names:
        return FoundSteps(ranges.project(range_names).steps, f"the range {name}", near)
    return FoundSteps(_between_kernels(trace, kinds, kernel_names), f"the kernel {name}", near)


def agree_on_name(found: list[FoundSteps], text: str) -> list[FoundSteps]:
    """Make --name mean one thing on all ranks, or raise RecipeError.

    An exact match on any rank wins. Otherwise all ranks must have arrived at the same name.
    """
    if any(rank.source and not rank.near_names for rank in found):
        found = [FoundSteps(Steps.empty()) if rank.near_names else rank for rank in found]
    else:
        near = sorted({name for rank in found for name in rank.near_names})
        containing = [name for name in near if text in name]
        sources = {rank.source for rank in found if rank.source}
        if len(containing) > 1 or len(sources) != 1:
            problem = "fits no kernel or NVTX range"
            if containing or sources:
                problem = "fits several kernels or ranges"
            raise RecipeError(
                f"--name '{text}' {problem}. Give one in full. "
                f"Near it: {some(containing or near, _NAMES_IN_AN_ERROR)}."
            )
    if not any(len(rank.steps) for rank in found):
        raise RecipeError(
            f"--name '{text}' delimits no iteration: a kernel must recur with other work in "
            "between, and a range must hold kernel launches. Give another name, or none."
        )
    return found
