"""The rankers' loss: the cross-entropy of a softmax over each list, shared among its clicks."""

from typing import NamedTuple

import numpy as np
from numba import njit

from newsrank.core.ragged import Array, Ragged, for_kernel

LEAST_HESSIAN = 1e-6


class Loss(NamedTuple):
    mean: float  # over the lists
    gradient: Array  # [candidates]
    hessian: Array  # [candidates]: the diagonal


def softmax_loss(scores: Array, labels: Ragged) -> Loss:
    """Every list has a click."""
    return Loss(*_softmax_loss(for_kernel(scores, np.float64), labels.values, labels.offsets))


@njit(cache=True, nogil=True)
def _softmax_loss(scores: Array, labels: Array, offsets: Array) -> tuple[float, Array, Array]:
    lists = len(offsets) - 1
    loss = 0.0
    gradient = np.empty(len(scores), np.float32)
    hessian = np.empty(len(scores), np.float32)
    odds = gradient  # one array for both: a candidate's odds are read before they are replaced
    for row in range(lists):
        start = offsets[row]
        stop = offsets[row + 1]
        top_score = scores[start:stop].max()
        clicks = labels[start:stop].sum()

        total_odds = 0.0
        for i in range(start, stop):
            odds[i] = np.exp(np.float32(scores[i] - top_score))
            total_odds += odds[i]

        for i in range(start, stop):
            chance = odds[i] / total_odds
            gradient[i] = chance - labels[i] / clicks
            hessian[i] = chance * (1 - chance) + LEAST_HESSIAN
            if labels[i]:
                log_chance = scores[i] - top_score - np.log(total_odds)
                loss -= log_chance / clicks
    return loss / max(lists, 1), gradient, hessian
