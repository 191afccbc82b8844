"""Find the ranks that need more time than their peers, by more than chance explains.

Times are tables of ranks x steps, with NaN where a rank lacks a step. Each is held against the
healthy ranks in the same step, so it does not matter how steps vary on all ranks alike. The faster
half is taken to be healthy at first. Any rank within their noise joins them, and so on.
"""

import math
import warnings
from typing import NamedTuple

import numpy as np

from ...common.arrays import Array, robust_sigma

# Healthy GPUs differ by a percent or two, and less is not worth attention. It takes more where a
# single rank is all there is to compare with, or where many would be named.
_SMALLEST_EXCESS = 0.02
_SMALLEST_WITH_FEW_HEALTHY = 0.04
_MOST_ARE_HEALTHY = 0.75

# A few ranks can agree closely by chance, but healthy ones hardly differ by more than this.
_WIDEST_HEALTHY_SPREAD = 0.08

# Noise may pass the threshold in about one job of this many; see `_sigmas`.
_JOBS_PER_FALSE_ALARM = 100

# Student's t grows without bound as the samples get few. Beyond this, nothing could be found.
_MOST_SIGMAS = 12

# A normal distribution's standard deviation over its mean absolute deviation.
_SIGMA_PER_MEAN_DEVIATION = 1.2533

# From this many steps on, a median leaves out the few in which a rank was slow.
_FEWEST_STEPS_FOR_A_MEDIAN = 5

# A rank may compute nothing in a step, and that has no logarithm.
_LEAST_PROPORTION = 0.01


class CorrelatedRanks(NamedTuple):
    """Codes for each rank's node and batch of data. Ranks that share one are not independent."""

    node: Array
    batch: Array


class Excess(NamedTuple):
    """Each rank's time beyond the healthy ranks', and the thresholds that it is judged by.

    Thresholds and noise are in the unit of `relative`.
    """

    ns: Array  # ranks x steps, beyond the healthy ranks' median
    relative: Array  # the same as a part of a fixed scale, or as the logarithm of the proportion
    healthy: Array  # for each rank, whether it is within its threshold
    threshold: Array  # for each rank, what noise does not explain in its mean over the steps
    threshold_ns: Array  # about the same, as a time
    step_noise: float  # the standard deviation of a healthy rank in one step
    step_threshold: Array  # for each rank, what noise does not explain in one step


def over_healthy(time: Array, healthy: Array) -> Array:
    """Subtract the healthy ranks' median from each step's times. It is NaN where they have none."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)
        return np.asarray(time - np.nanmedian(time[healthy], axis=0))


def mean_over_steps(table: Array) -> Array:
    """Return each rank's mean over its steps, or 0 for a rank that has none."""
    return np.asarray(np.nansum(table, axis=1) / np.isfinite(table).sum(axis=1).clip(1))


def _sigmas(ranks: int, freedom: float = math.inf) -> float:
    """Return the number of standard deviations that none of this many ranks exceeds by chance.

    A deviation that is estimated with few degrees of freedom may be far too low. This allows for
    that by a close approximation to Student's t.
    """
    squared = 2 * math.log(_JOBS_PER_FALSE_ALARM * ranks)
    if freedom == math.inf:
        return math.sqrt(squared)
    return min(math.sqrt(freedom * math.expm1(squared / freedom)), _MOST_SIGMAS)


def _without_a_stumble(table: Array) -> Array:
    """Drop the one step, if there is one, that strays more than all the others together."""
    if table.shape[1] < _FEWEST_STEPS_FOR_A_MEDIAN:
        return table
    table = table[np.isfinite(table).any(axis=1)]
    strays = np.nansum(np.abs(table - np.nanmedian(table, axis=1, keepdims=True)), axis=0)
    return np.asarray(table[:, 2 * strays <= strays.sum()])


def _step_noise(relative: Array, healthy: Array) -> tuple[float, int]:
    """Estimate how a healthy rank varies beyond its own mean and its step's.

    Returns the standard deviation and its degrees of freedom.
    """
    is_alone = healthy.sum() == 1
    table = relative if is_alone else relative[healthy]
    table = table[:, np.isfinite(table).sum(axis=0) > 1]
    if not table.size:
        return 0, 1
    table = _without_a_stumble(table - np.nanmean(table, axis=0))
    table = table[np.isfinite(table).any(axis=1)]
    count = int(np.isfinite(table).sum())
    freedom = count - sum(table.shape) + 1
    if freedom < 1:
        return 0, 1
    if is_alone and table.shape[1] >= _FEWEST_STEPS_FOR_A_MEDIAN:
        residuals = table - np.nanmedian(table, axis=1, keepdims=True)
        sigma = robust_sigma(residuals[np.isfinite(residuals)])
        return sigma * math.sqrt(count / freedom), freedom // 2
    residuals = table - np.nanmean(table, axis=1, keepdims=True)
    sigma = _SIGMA_PER_MEAN_DEVIATION * float(np.nanmean(np.abs(residuals)))
    return sigma * math.sqrt(count / freedom), freedom


def _between_ranks(means: Array, ranks: int) -> float:
    """Return the least excess that stands out from the spread of the healthy ranks' means."""
    smallest = _SMALLEST_EXCESS
    if len(means) < _MOST_ARE_HEALTHY * ranks:
        smallest = _SMALLEST_WITH_FEW_HEALTHY
    if len(means) == 1:
        return smallest
    sigma = float(means.std(ddof=1))
    if_underestimated = min(_sigmas(ranks, len(means) - 1) * sigma, _WIDEST_HEALTHY_SPREAD)
    return max(smallest, _sigmas(ranks) * sigma, if_underestimated)


def _noise_and_threshold(relative: Array, healthy: Array) -> tuple[float, float]:
    """Return the noise of a single step, and the excess in one step that it cannot explain."""
    noise, freedom = _step_noise(relative, healthy)
    return noise, _sigmas(len(relative), freedom) * noise * math.sqrt(1 + 1 / healthy.sum())


def _step_thresholds(relative: Array, healthy: Array, batch: Array) -> tuple[float, Array]:
    """Return the noise of a single step, and each rank's threshold for one step.

    Ranks with one batch agree closely, however batches vary. So where all of them are slow, they
    must also stand out as one, against one rank for each other batch.
    """
    noise, threshold = _noise_and_threshold(relative, healthy)
    healthy_first = np.argsort(~healthy, kind="stable")
    delegates = healthy_first[np.unique(batch[healthy_first], return_index=True)[1]]
    _, of_batches = _noise_and_threshold(relative[delegates], healthy[delegates])
    has_healthy_mate = np.isin(batch, batch[healthy])
    return noise, np.where(has_healthy_mate, threshold, max(threshold, of_batches))


def _against(
    time: Array, healthy: Array, batch: Array, scale_ns: float | None, floor: float
) -> Excess:
    """Measure every rank's excess and threshold against a given set of healthy ranks."""
    ns = over_healthy(time, healthy)
    usual_ns = np.fmax.reduce(time - ns, axis=0).clip(1)
    # The logarithm keeps a slow rank's noise from growing with its slowness.
    relative = ns / scale_ns if scale_ns else np.log((time / usual_ns).clip(_LEAST_PROPORTION))
    noise, step_threshold = _step_thresholds(relative, healthy, batch)
    by_chance = step_threshold / np.sqrt(np.isfinite(ns).sum(axis=1).clip(1))
    between_ranks = _between_ranks(mean_over_steps(relative)[healthy], len(time))
    threshold = np.maximum(by_chance, max(between_ranks, floor))
    threshold_ns = threshold * (scale_ns or np.nanmean(usual_ns))
    return Excess(ns, relative, healthy, threshold, threshold_ns, noise, step_threshold)


def _first_healthy(time: Array, node: Array) -> Array:
    """Guess the healthy ranks: the faster half, or one whole node that is clearly the fastest.

    Of an odd number, the middle one is left out if it is clearly slower than the rest of that half.
    """
    everyone = np.ones(len(time), bool)
    beyond = over_healthy(time, everyone)
    means = mean_over_steps(beyond)
    order = np.argsort(means, kind="stable")
    healthy = np.isin(np.arange(len(time)), order[: (len(time) + 1) // 2])
    on_fastest_node = node == node[order[0]]
    is_enough = max((1 - _MOST_ARE_HEALTHY) * len(time), 2) <= on_fastest_node.sum() < healthy.sum()
    lead_ns = _WIDEST_HEALTHY_SPREAD * np.nanmedian(time)
    if is_enough and means[on_fastest_node].max() + lead_ns < means[~on_fastest_node].min():
        return np.asarray(on_fastest_node)
    middle = len(time) // 2
    if middle > 1 and means[order[middle - 1]] + lead_ns < means[order[middle]]:
        healthy[order[middle]] = False
    return healthy


def _next_to_join(excess: Excess) -> Array:
    """Pick the next ranks to count as healthy, among those within their threshold.

    The nearer half go first, which sharpens the next test.
    """
    means = mean_over_steps(excess.relative)
    is_within = ~excess.healthy & (means <= excess.threshold)
    if not is_within.any():
        return np.asarray(is_within)
    return np.asarray(is_within & (means <= np.median(means[is_within])))


def find_excess(
    time: Array, correlated: CorrelatedRanks, scale_ns: float | None, floor: float
) -> Excess:
    """Find the healthy ranks, and how far each rank's `time` (ranks x steps) exceeds theirs.

    Excess counts as a part of `scale_ns`, or without that in proportion to the healthy ranks' time.
    `floor` is a further least threshold. The ranks that are not healthy have passed theirs.
    """
    excess = _against(
        time, _first_healthy(time, correlated.node), correlated.batch, scale_ns, floor
    )
    while (joining := _next_to_join(excess)).any():
        excess = _against(time, excess.healthy | joining, correlated.batch, scale_ns, floor)
    return excess
