"""Fits the input "appeal of the text": how often articles with such a text are clicked."""

import numpy as np

from newsrank.core.ragged import Array
from newsrank.data.impressions import Impressions
from newsrank.models.scorer import Scorer

FOLDS = 5
RIDGE = 30.0
PRIOR_CLICKS = 0.5  # added to an article's clicks, and to those expected of it


def fit_appeal(scorer: Scorer, impressions: Impressions) -> Array:
    """[folds, dimensions]: ridge regressions from an article's vector to its clicks over expected.

    An article is scored by its own fold's regression, which never saw its clicks.
    """
    shown = impressions.candidates
    clicked = impressions.clicked
    chance_of_click = np.repeat(clicked.sums() / shown.lengths, shown.lengths)
    expected = np.bincount(shown.values, chance_of_click)
    articles = np.flatnonzero(expected)
    expected = expected[articles]
    clicks = np.bincount(shown.values, clicked.values)[articles]

    confidence = expected / (expected + 1)
    lift = np.log((clicks + PRIOR_CLICKS) / (expected + PRIOR_CLICKS))
    lift -= np.average(lift, weights=confidence)

    all_vectors = scorer.vectors(articles)
    assert all_vectors is not None, "`live` has vectors whatever its content model is"
    vectors = all_vectors[articles].astype(np.float64)
    folds = scorer.hashes[articles] % FOLDS
    regressions = [_ridge(vectors, lift, confidence * (folds != fold)) for fold in range(FOLDS)]
    return np.array(regressions, np.float32)


def _ridge(vectors: Array, targets: Array, weights: Array) -> Array:
    weighted = vectors.T * weights
    penalty = RIDGE * np.eye(vectors.shape[1])
    return np.linalg.solve(weighted @ vectors + penalty, weighted @ targets)
