"""AUC, MRR and nDCG per impression, as msnews/MIND's evaluate.py defines them.

Tied candidates get the mean over all their orders, so no position, id or label is favoured.
"""

import numpy as np
from numba import njit

from newsrank.core.ragged import Array, Ragged, for_kernel, offsets_of
from newsrank.evaluation.results import Metrics

METRICS = ("auc", "mrr", "ndcg@5", "ndcg@10")
AUC, MRR, NDCG_5, NDCG_10 = range(len(METRICS))
CHANCE_AUC = 0.5


def per_impression(labels: Ragged, scores: Array) -> Array:
    """[impressions, METRICS], with NaN where an impression has only one class."""
    ranks = np.arange(1, labels.lengths.max(initial=0) + 1)
    gains = np.zeros((len(METRICS), len(ranks) + 1))  # of a click at each rank
    gains[MRR, 1:] = 1 / ranks
    gains[NDCG_5, 1:] = (ranks <= 5) / np.log2(ranks + 1)
    gains[NDCG_10, 1:] = (ranks <= 10) / np.log2(ranks + 1)

    table = np.zeros((len(labels), len(METRICS)))
    _measure(
        for_kernel(labels.values, np.int8),
        for_kernel(scores, np.float64),
        offsets_of(labels.lengths),
        np.cumsum(gains, axis=1),
        table,
    )
    return table


def measurable(table: Array) -> Array:
    """The rows of `per_impression` that are not NaN."""
    return table[~np.isnan(table[:, AUC])]


def means(table: Array) -> Metrics:
    rows = measurable(table)
    mean = rows.mean(0).tolist() if len(rows) else [None] * len(METRICS)
    return {
        "auc": mean[AUC],
        "mrr": mean[MRR],
        "ndcg@5": mean[NDCG_5],
        "ndcg@10": mean[NDCG_10],
        "impressions": len(rows),
    }


@njit(cache=True, nogil=True)
def _measure(labels: Array, scores: Array, offsets: Array, gain_sums: Array, table: Array) -> None:
    for impression in range(len(table)):
        own = slice(offsets[impression], offsets[impression + 1])
        _measure_one(labels[own], scores[own], gain_sums, table[impression])


@njit(inline="always")
def _measure_one(labels: Array, scores: Array, gain_sums: Array, metrics: Array) -> None:
    """`gain_sums[metric, n]` is what clicks at the first n ranks would gain together."""
    clicks = np.count_nonzero(labels)
    unclicked = len(labels) - clicks
    if clicks == 0 or unclicked == 0:
        metrics[:] = np.nan
        return

    ranks_from_bottom = 0.0
    for click in range(len(labels)):
        if not labels[click]:
            continue
        better = 0
        tied = 0  # with itself too
        for score in scores:
            better += score > scores[click]
            tied += score == scores[click]
        ranks_from_bottom += len(scores) - better - (tied - 1) / 2
        for metric in (MRR, NDCG_5, NDCG_10):
            gain_of_tied_ranks = gain_sums[metric, better + tied] - gain_sums[metric, better]
            metrics[metric] += gain_of_tied_ranks / tied

    pairs_in_order = ranks_from_bottom - clicks * (clicks + 1) / 2  # Mann and Whitney's U
    metrics[AUC] = pairs_in_order / (clicks * unclicked)
    metrics[MRR] /= clicks
    metrics[NDCG_5] /= gain_sums[NDCG_5, clicks]
    metrics[NDCG_10] /= gain_sums[NDCG_10, clicks]
