"""Is one model better than another?"""

from collections.abc import Sequence

import numpy as np
from scipy import stats

from newsrank.core.ragged import Array
from newsrank.data.events import ANONYMOUS

RESAMPLES = 2000
MAX_CLUSTERS = (
    5000  # more readers are pooled into this many groups, which leaves the variance as it is
)


def t_test(a: Sequence[float], b: Sequence[float]) -> float | None:
    """The papers' test, over seeds: Welch's, two-sided. It says nothing of the luck of the evaluation sample."""
    spreads = [np.ptp(x) > 0 for x in (a, b)]
    if not any(spreads):
        return None
    if all(spreads):
        return float(stats.ttest_ind(a, b, equal_var=False).pvalue)
    varying, fixed = (a, b) if spreads[0] else (b, a)
    return float(stats.ttest_1samp(varying, fixed[0]).pvalue)


def paired_bootstrap(a: Array, b: Array, readers: Array, seed: int = 0) -> dict[str, float]:
    """The mean of a - b, its 95% interval and its p-value. Both are [seeds, impressions], with NaN where skipped.

    Readers are resampled whole, since one reader's impressions are alike. Training's luck is added from the spread
    between seeds, where there are several.
    """
    scored = ~np.isnan(a[0] + b[0])
    a, b, readers = a[:, scored], b[:, scored], readers[scored]
    rng, differences = np.random.default_rng(seed), a.mean(0) - b.mean(0)
    clusters = np.unique(
        np.where(readers == ANONYMOUS, -1 - np.arange(len(readers)), readers), return_inverse=True
    )[1]
    clusters = rng.permutation(clusters.max() + 1)[clusters] % MAX_CLUSTERS
    sums, sizes = np.bincount(clusters, differences), np.bincount(clusters)
    draws = rng.integers(len(sums), size=(RESAMPLES, len(sums)), dtype=np.int32)
    errors = sums[draws].sum(1) / sizes[draws].sum(1) - differences.mean()
    for side in a, b:
        if (
            len(side) > 1
        ):  # what the readers' resampling holds already of the seeds' noise is not counted twice
            apart = side - side.mean(0)
            within = (
                np.mean([np.square(np.bincount(clusters, x - x.mean())).sum() for x in apart])
                / len(readers) ** 2
            )
            between = max(np.square(apart.mean(1)).mean() - within, 0) / (len(side) - 1)
            errors += np.sqrt(between) * rng.standard_t(
                len(side) - 1 if len(side) > 2 else 2, RESAMPLES
            )
    mean, (low, high) = float(differences.mean()), np.quantile(errors, [0.025, 0.975])
    chance = (1 + np.count_nonzero(np.abs(errors) >= abs(mean))) / (1 + RESAMPLES)
    return {
        "difference": mean,
        "low": mean - float(high),
        "high": mean - float(low),
        "p": float(chance),
    }


def holm(chances: Sequence[float | None]) -> list[float | None]:
    """P-values that keep the chance of any false alarm among them at their level."""
    order = sorted((p, at) for at, p in enumerate(chances) if p is not None)
    adjusted, highest = list(chances), 0.0
    for rank, (p, at) in enumerate(order):
        adjusted[at] = highest = min(max(highest, p * (len(order) - rank)), 1.0)
    return adjusted
