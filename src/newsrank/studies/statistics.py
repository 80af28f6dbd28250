"""Is one model better than another?"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import stats

from newsrank.core.ragged import Array
from newsrank.data.events import ANONYMOUS

RESAMPLES = 2000
INTERVAL_QUANTILES = (0.025, 0.975)
# More readers are pooled into this many groups, which leaves the variance as it is.
MAX_CLUSTERS = 5000
MIN_DEGREES_OF_FREEDOM = 2  # with one, Student's t has no mean


class Difference(NamedTuple):
    """A mean difference, its 95% interval and its p-value."""

    mean: float
    low: float
    high: float
    p: float


def t_test(first: Sequence[float], second: Sequence[float]) -> float | None:
    """The p-value of the papers' test, over seeds: Welch's, two-sided. None if neither varies.

    It says nothing of the luck of the evaluation sample.
    """
    first_varies = np.ptp(first) > 0
    second_varies = np.ptp(second) > 0
    if first_varies and second_varies:
        return float(stats.ttest_ind(first, second, equal_var=False).pvalue)
    if first_varies:
        return float(stats.ttest_1samp(first, second[0]).pvalue)
    if second_varies:
        return float(stats.ttest_1samp(second, first[0]).pvalue)
    return None


def paired_bootstrap(first: Array, second: Array, readers: Array, seed: int = 0) -> Difference:
    """Of `first - second`. Both are [seeds, impressions], with NaN where one was skipped.

    Readers are resampled whole, since one reader's impressions are alike. Training's luck is added
    from the spread between seeds, where there are several.
    """
    rng = np.random.default_rng(seed)
    scored = ~np.isnan(first[0] + second[0])
    first = first[:, scored]
    second = second[:, scored]
    clusters = _clusters(readers[scored], rng)
    differences = first.mean(axis=0) - second.mean(axis=0)
    mean = float(differences.mean())

    errors = _resampled_means(differences, clusters, rng) - mean
    for by_seed in first, second:
        if len(by_seed) > 1:
            errors += _training_luck(by_seed, clusters, rng)

    lowest_error, highest_error = np.quantile(errors, INTERVAL_QUANTILES).tolist()
    as_extreme = np.count_nonzero(np.abs(errors) >= abs(mean))
    p = float((1 + as_extreme) / (1 + RESAMPLES))
    return Difference(mean, low=mean - highest_error, high=mean - lowest_error, p=p)


def _clusters(readers: Array, rng: np.random.Generator) -> Array:
    """Each impression's cluster: that of its reader, or one of its own if it is anonymous."""
    stand_ins = -1 - np.arange(len(readers))
    units = np.where(readers == ANONYMOUS, stand_ins, readers)
    distinct, numbers = np.unique(units, return_inverse=True)
    return rng.permutation(len(distinct))[numbers] % MAX_CLUSTERS


def _resampled_means(values: Array, clusters: Array, rng: np.random.Generator) -> Array:
    sums = np.bincount(clusters, values)
    sizes = np.bincount(clusters)
    draws = rng.integers(len(sums), size=(RESAMPLES, len(sums)), dtype=np.int32)
    return sums[draws].sum(axis=1) / sizes[draws].sum(axis=1)


def _training_luck(by_seed: Array, clusters: Array, rng: np.random.Generator) -> Array:
    """Draws of the error that a mean over so few seeds has."""
    seeds, impressions = by_seed.shape
    deviations = by_seed - by_seed.mean(axis=0)
    between_seeds = np.square(deviations.mean(axis=1)).mean()

    # Resampling the readers holds some of the seeds' noise already, which must not count twice.
    squares = []
    for deviation in deviations:
        cluster_sums = np.bincount(clusters, deviation - deviation.mean())
        squares.append(np.square(cluster_sums).sum())
    already_held = np.mean(squares) / impressions**2

    variance_of_mean = max(between_seeds - already_held, 0) / (seeds - 1)
    degrees_of_freedom = max(seeds - 1, MIN_DEGREES_OF_FREEDOM)
    return np.sqrt(variance_of_mean) * rng.standard_t(degrees_of_freedom, RESAMPLES)


def holm(p_values: Sequence[float | None]) -> list[float | None]:
    """P-values that keep the chance of any false alarm among them at their level."""
    ascending = sorted((p, index) for index, p in enumerate(p_values) if p is not None)
    adjusted = list(p_values)
    highest = 0.0
    for rank, (p, index) in enumerate(ascending):
        tests_left = len(ascending) - rank
        highest = max(highest, p * tests_left)
        adjusted[index] = min(highest, 1.0)
    return adjusted
