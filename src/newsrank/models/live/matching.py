"""The groups of inputs that come from content: how a candidate matches the reader's history."""

from enum import IntEnum

import numpy as np
from numba.extending import register_jitable

from newsrank.core.ragged import Array
from newsrank.models.live.inputs import Input, RequestInput
from newsrank.signals.compiling import helper

RECENT_CLICKS = 20  # those that are matched one by one
RECENCY = 0.8  # the weight of a click against the next one
UNKNOWN_ID = 0  # the hash that all articles without a row share


class Hash(IntEnum):
    """The columns of the table of articles' hashes."""

    CATEGORY = 0
    SUBCATEGORY = 1
    ID = 2


@helper
def fill_history(
    history: Array,
    candidates: Array,
    content_scores: Array,
    vectors: Array,
    hashes: Array,
    rows: Array,
) -> None:
    """The group `history`, for all candidates of one request."""
    for i in range(len(rows)):
        rows[i, Input.CONTENT_SCORE] = content_scores[i]
        rows[i, RequestInput.HISTORY_LENGTH] = len(history)

    recent = history[-RECENT_CLICKS:]
    clicks_ago = np.arange(len(recent))[::-1]
    weights = RECENCY**clicks_ago
    weights /= max(weights.sum(), 1.0)

    _match_mean(history, candidates, vectors, rows)
    _match_each(recent, weights, candidates, vectors, rows)
    _share_of_history(history, candidates, hashes, rows)
    _share_of_recent(recent, weights, candidates, hashes, rows)


@helper
def fill_text(candidates: Array, vectors: Array, hashes: Array, appeal: Array, rows: Array) -> None:
    """The group `text`. `appeal` has a regression per fold, or none before it is fitted."""
    for i, article in enumerate(candidates):
        rows[i, RequestInput.LIST_LENGTH] = len(candidates)
        if len(appeal):
            fold = hashes[article, Hash.ID] % len(appeal)
            rows[i, Input.APPEAL] = _dot(vectors[article], appeal[fold])
        else:
            rows[i, Input.APPEAL] = 0


@helper
def _match_mean(history: Array, candidates: Array, vectors: Array, rows: Array) -> None:
    mean = np.zeros(vectors.shape[1], np.float32)
    for click in history:
        _add_scaled(mean, vectors[click], 1 / len(history))
    for i, article in enumerate(candidates):
        rows[i, Input.HISTORY_MATCH] = _dot(vectors[article], mean)


@helper
def _match_each(
    recent: Array, weights: Array, candidates: Array, vectors: Array, rows: Array
) -> None:
    for i, article in enumerate(candidates):
        vector = vectors[article]
        match = 0.0
        weighted_mean = 0.0
        best = second = third = -1.0  # the least that a cosine can be
        for place, click in enumerate(recent):
            match = _dot(vector, vectors[click])
            weighted_mean += weights[place] * match
            third = max(third, min(second, match))
            second = max(second, min(best, match))
            best = max(best, match)
        rows[i, Input.RECENT_MATCH] = weighted_mean
        rows[i, Input.LAST_MATCH] = match
        rows[i, Input.BEST_MATCH] = best
        rows[i, Input.THIRD_BEST_MATCH] = third


@helper
def _share_of_history(history: Array, candidates: Array, hashes: Array, rows: Array) -> None:
    # Side by side in memory, so that the comparisons below are vectorised.
    categories = np.empty(len(history), np.int64)
    subcategories = np.empty(len(history), np.int64)
    for place, click in enumerate(history):
        categories[place] = hashes[click, Hash.CATEGORY]
        subcategories[place] = hashes[click, Hash.SUBCATEGORY]

    clicks = max(len(history), 1)
    for i, article in enumerate(candidates):
        category = hashes[article, Hash.CATEGORY]
        subcategory = hashes[article, Hash.SUBCATEGORY]
        in_category = 0
        in_subcategory = 0
        on_article = 0
        for place in range(len(history)):
            in_category += categories[place] == category
            in_subcategory += subcategories[place] == subcategory
            on_article += history[place] == article
        rows[i, Input.CATEGORY_SHARE] = in_category / clicks
        rows[i, Input.SUBCATEGORY_SHARE] = in_subcategory / clicks
        rows[i, Input.IN_HISTORY] = on_article > 0 and hashes[article, Hash.ID] != UNKNOWN_ID


@helper
def _share_of_recent(
    recent: Array, weights: Array, candidates: Array, hashes: Array, rows: Array
) -> None:
    for i, article in enumerate(candidates):
        category = hashes[article, Hash.CATEGORY]
        share = 0.0
        for place, click in enumerate(recent):
            share += weights[place] * (hashes[click, Hash.CATEGORY] == category)
        rows[i, Input.RECENT_CATEGORY_SHARE] = share


@register_jitable(fastmath=True)  # so that the sum may be reordered, and vectorised
def _dot(a: Array, b: Array) -> np.float32:
    total = np.float32(0)
    for d in range(len(a)):
        total += a[d] * b[d]
    return total


@register_jitable(fastmath=True)
def _add_scaled(total: Array, vector: Array, weight: float) -> None:
    for d in range(len(total)):
        total[d] += np.float32(weight) * vector[d]
