"""AUC, MRR and nDCG per impression, as msnews/MIND's evaluate.py defines them.

Tied candidates get the mean over all their orders, so no position, id or label is favoured.
"""

import numpy as np
from numba import njit

from newsrank.core.ragged import Array, Ragged, for_kernel, offsets_of

METRICS = ("auc", "mrr", "ndcg@5", "ndcg@10")


def per_impression(labels: Ragged, scores: Array) -> Array:
    """[impressions, METRICS], with NaN where an impression has only one class."""
    ranks = np.arange(1, labels.lengths.max(initial=0) + 1)
    gains = [1 / ranks, *((ranks <= k) / np.log2(ranks + 1) for k in (5, 10))]
    sums = np.stack([np.append(0, np.cumsum(gain)) for gain in gains])
    return _measure(
        for_kernel(labels.values, np.int8),
        for_kernel(scores, np.float64),
        offsets_of(labels.lengths),
        sums,
    )


def means(table: Array) -> dict[str, float | int | None]:
    scored = table[~np.isnan(table[:, 0])]
    values = scored.mean(0).tolist() if len(scored) else [None] * len(METRICS)
    return dict(zip(METRICS, values, strict=True)) | {"impressions": len(scored)}


@njit(cache=True, nogil=True)
def _measure(labels: Array, scores: Array, offsets: Array, sums: Array) -> Array:
    out = np.zeros((len(offsets) - 1, 4))
    for row in range(len(out)):
        clicked, values = (
            labels[offsets[row] : offsets[row + 1]],
            scores[offsets[row] : offsets[row + 1]],
        )
        clicks = np.count_nonzero(clicked)
        if clicks == 0 or clicks == len(clicked):
            out[row] = np.nan
            continue
        for at in range(len(clicked)):
            if clicked[at]:
                above = level = 0
                for value in values:
                    above += value > values[at]
                    level += value == values[at]
                out[row, 0] += len(values) - above - (level - 1) / 2  # its rank from the bottom
                for metric in range(3):
                    out[row, 1 + metric] += (
                        sums[metric, above + level] - sums[metric, above]
                    ) / level
        out[row, 0] = (out[row, 0] - clicks * (clicks + 1) / 2) / (clicks * (len(values) - clicks))
        out[row, 1] /= clicks
        out[row, 2] /= sums[1, clicks]
        out[row, 3] /= sums[2, clicks]
    return out
