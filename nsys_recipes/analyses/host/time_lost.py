"""The time that GPUs lose to each activity of their hosts: by rank, by step and by place."""

import re
from collections.abc import Collection
from functools import cached_property

import numpy as np
import pandas as pd

from ...bundle import paths
from ...common.arrays import Array
from ...common.vocabulary import BEFORE, PATH_SEPARATOR, Activity
from ..tables import Measured

# What can stop one rank now, and another in the next step.
SPORADIC = (Activity.CODE, Activity.COLLECTOR)

# Pauses move between ranks if this part of their cost is usual neither for the rank nor the step.
_MOSTLY = 0.5

# Any host stumbles now and then, so they must also cost this part of a step.
_LEAST_COST_OF_MOVING_PAUSES = 0.05

IS_A_FRAME = re.compile(r".*\(\d+\): ")
_IS_A_WHOLE_STEP = re.compile(r"\w*(step|iter\w*)\W*\*$", re.IGNORECASE)


def _lower_median(table: pd.DataFrame, axis: int) -> Array:
    return np.asarray(np.quantile(table, 0.5, axis, method="lower", keepdims=True))


def _short_place(place: str) -> str | None:
    """Shorten a place to its Python function, or else to its last two names that tell anything."""
    names = [name for name in place.split(PATH_SEPARATOR) if not _IS_A_WHOLE_STEP.match(name)]
    frames = list(filter(IS_A_FRAME.match, names))
    named = [name for name in names if not name.startswith(BEFORE)]
    return PATH_SEPARATOR.join(frames or named[-2:] or names) or None


class TimeLost:
    """A look-up of the empty time that one run's hosts cause."""

    def __init__(self, measured: Measured) -> None:
        self._step_ns = measured.mean_step_ns
        self._places = measured.activity_places
        self._rows = measured.analysed_steps[["rank", "step"]].merge(measured.activity_steps)
        self._ranks, self._steps = (
            np.unique(measured.analysed_steps[name]) for name in ("rank", "step")
        )

    def by_step(self, activities: Collection[Activity]) -> pd.DataFrame:
        """Sum the time that is lost to some activities, as ranks x analysed steps."""
        rows = self._rows[self._rows["activity"].isin(activities)]
        lost_ns = np.zeros((len(self._ranks), len(self._steps)))
        cells = (
            np.searchsorted(self._ranks, rows["rank"]),
            np.searchsorted(self._steps, rows["step"]),
        )
        np.add.at(lost_ns, cells, rows["empty_ns"].to_numpy(float))
        return pd.DataFrame(lost_ns, self._ranks, self._steps)

    def main_activity(self, ranks: Collection[int]) -> Activity:
        """Return the activity to which some ranks lose most time beyond the usual rank."""

        def excess_ns(activity: Activity) -> float:
            by_rank = self.by_step([activity]).mean(axis=1)
            usual_ns = by_rank.quantile(0.5, interpolation="lower")
            return float(by_rank.reindex(list(ranks), fill_value=0).mean() - usual_ns)

        return max(Activity, key=excess_ns)

    def _of(self, ranks: Collection[int], in_stalls: bool) -> pd.DataFrame:
        """Select those ranks' places, or all ranks', with their time `ns` in or outside stalls."""
        places = self._places[self._places["rank"].isin(ranks)] if len(ranks) else self._places
        other_ns = places["duration_ns"] - places["step_ns"]
        return places.assign(ns=other_ns if in_stalls else places["step_ns"])

    def activity_in_stalls(self, ranks: Collection[int], length_ns: float) -> Activity | None:
        """Return the activity that explains those ranks' stalls of that length, if one does."""
        times = self._of(ranks, in_stalls=True).groupby(["activity", "rank"])["ns"].sum()
        if times.empty or times.max() < _MOSTLY * length_ns:
            return None
        return Activity(times.idxmax()[0])

    def place(
        self, activities: Collection[Activity], ranks: Collection[int] = (), in_stalls: bool = False
    ) -> str | None:
        """Say where in the program much of those activities' time is lost, if in one place."""
        places = self._of(ranks, in_stalls)
        places = places[places["activity"].isin(activities)]
        found = paths.main_place(places.set_index("place")["ns"])
        return _short_place(found[0]) if found else None

    @cached_property
    def moving_pause_ns(self) -> float:
        """What pauses cost a step if they strike changing ranks, and otherwise 0."""
        lost_ns = self.by_step(SPORADIC)
        if lost_ns.empty:
            return 0
        usual_ns = np.maximum(_lower_median(lost_ns, 0), _lower_median(lost_ns, 1))
        unusual_ns = (lost_ns - usual_ns).clip(lower=0)
        cost_ns = float(unusual_ns.max().mean())
        struck = (unusual_ns.max(axis=1) > _MOSTLY * unusual_ns.max().max()).sum()
        least_ns = max(_MOSTLY * lost_ns.max().mean(), _LEAST_COST_OF_MOVING_PAUSES * self._step_ns)
        return cost_ns if struck > 1 and cost_ns > least_ns else 0
