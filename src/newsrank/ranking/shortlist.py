"""Which of the pool's articles are worth a costly model's time."""

import math

import numpy as np
from numba import njit

from newsrank.core.ragged import Array
from newsrank.models.scorer import Scorer
from newsrank.ranking.pool import MIN_TREND, UNKNOWN_BIRTH, Pool

# A shortlist's places. Those that one source can't fill go to the next.
BY_TREND = 60
BY_CONTENT = 25
BY_FRESHNESS = 15
MAX_BOOSTED = 25  # on top of those, the newest first
SEARCHED_BY_CONTENT = 3000  # in a larger pool, content looks only at the most read and the newest
_SCRAMBLE = 0x9E3779B1  # an odd number near 2**32 over the golden ratio


def candidates_for(scorer: Scorer, pool: Pool, history: Array, size: int, boosted: Array) -> Array:
    """What the model scores for a list of `size`: the whole pool, or a shortlist if it's costly."""
    if not scorer.model.costly:
        return pool.rows
    history = history[-scorer.model.settings.history :]
    searched = narrowed(pool, scorer.hashes, at_least=size)
    vectors = scorer.vectors(np.concatenate([searched.rows, history]))
    shortlist = _shortlist(searched, scorer.hashes, vectors, history, size)
    if not len(boosted):
        return shortlist
    boosted = np.intersect1d(boosted, pool.rows)
    newest_first = np.argsort(-pool.births_of(boosted))
    return np.union1d(shortlist, boosted[newest_first[:MAX_BOOSTED]])


def narrowed(pool: Pool, hashes: Array, at_least: int = 0) -> Pool:
    """The most read and the newest of a large pool, unless nothing is known to choose them by."""
    limit = max(SEARCHED_BY_CONTENT, at_least)
    if len(pool) <= limit or (pool.births == UNKNOWN_BIRTH).all():
        return pool
    chosen = np.zeros(len(pool), bool)
    ties = hashes[pool.rows]
    taken = _mark_largest(pool.trend, ties, limit // 2, chosen)
    _mark_largest(pool.births.astype(np.float64), ties, limit - taken, chosen)
    return pool.take(chosen)


def _shortlist(
    pool: Pool, hashes: Array, vectors: Array | None, history: Array, size: int
) -> Array:
    """The most read, then the most like the history, then the newest."""
    usual_length = BY_TREND + BY_CONTENT + BY_FRESHNESS
    scale = max(1, math.ceil(size / usual_length))
    chosen = np.zeros(len(pool), bool)
    ties = hashes[pool.rows]

    being_read = int(np.count_nonzero(pool.trend > MIN_TREND))
    taken = _mark_largest(pool.trend, ties, min(BY_TREND * scale, being_read), chosen)

    if vectors is not None and len(history):
        matches = _match_with_history(vectors, pool.rows, history.astype(np.int64))
        places = (BY_TREND + BY_CONTENT) * scale - taken
        taken += _mark_largest(matches, ties, places, chosen)

    _mark_largest(pool.births.astype(np.float64), ties, usual_length * scale - taken, chosen)
    return pool.rows[chosen]


@njit(cache=True, fastmath=True, nogil=True)
def _match_with_history(vectors: Array, articles: Array, history: Array) -> Array:
    """Each article's dot product with the sum of the history's vectors."""
    reader = np.zeros(vectors.shape[1], np.float32)
    for click in history:
        reader += vectors[click]
    matches = np.empty(len(articles))
    for index, article in enumerate(articles):
        total = np.float32(0)
        for dimension in range(len(reader)):
            total += vectors[article, dimension] * reader[dimension]
        matches[index] = total
    return matches


@njit(cache=True, nogil=True)
def _mark_largest(values: Array, hashes: Array, count: int, marked: Array) -> int:
    """Marks the `count` largest values that are not marked yet. Returns how many it marked."""
    if count <= 0:
        return 0
    unmarked = np.flatnonzero(~marked)
    if count >= len(unmarked):
        marked[unmarked] = True
        return len(unmarked)

    remaining = values[unmarked]
    cut = len(remaining) - count
    threshold = np.partition(remaining, cut)[cut]
    above = unmarked[remaining > threshold]
    marked[above] = True

    # Ties go by hash, so that no id or position is favoured.
    tied = unmarked[remaining == threshold]
    lots = (hashes[tied] * _SCRAMBLE) & 0xFFFFFFFF
    last_place = count - len(above) - 1
    highest_winning_lot = np.partition(lots, last_place)[last_place]
    marked[tied[lots <= highest_winning_lot]] = True
    return count
