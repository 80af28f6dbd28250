"""Scores a whole split under a protocol."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from newsrank.core.hashing import hash_ids, mix
from newsrank.core.progress import progress
from newsrank.core.ragged import Array, batches
from newsrank.core.time import NEVER
from newsrank.data.dataset import Dataset
from newsrank.data.impressions import Impressions, Protocol
from newsrank.data.periods import period_of
from newsrank.data.requests import Requests
from newsrank.evaluation.metrics import CHANCE_AUC, means, per_impression
from newsrank.models.base import Model
from newsrank.models.scorer import Scorer
from newsrank.ops import distributed
from newsrank.ranking.order import check_finite
from newsrank.signals.replay import Replay

CANDIDATES_PER_BATCH = 100_000


class ScoredBatch(NamedTuple):
    impressions: Array  # rows of the split
    requests: Requests
    scores: Array


def requests_of(
    model: Model, data: Dataset, split: Impressions, rows: Array, protocol: Protocol
) -> Iterator[tuple[Array, Requests]]:
    """Batches of `rows`, and their requests. For a live model, `rows` are in time order."""
    replay = None
    if model.protocol == "live":
        # Under the static protocol, nothing from the evaluated period is replayed.
        until = NEVER if protocol == "live" else period_of(split).first
        replay = Replay(data, model.new_signals(), until)

    for part in batches(split.candidates.lengths[rows], CANDIDATES_PER_BATCH):
        batch = split.take(rows[part])
        requests = data.requests(batch, protocol, model.settings.history)
        if replay is not None:
            signals = replay.reach(batch.time[0], batch.time[-1])
            observed = signals.observe(batch.time, batch.user, batch.candidates)
            requests = replace(requests, signals=observed)
        yield rows[part], requests


def scored_batches(
    scorer: Scorer, data: Dataset, split: Impressions, protocol: Protocol
) -> Iterator[ScoredBatch]:
    """This process's stretch of the split.

    A static model goes reader by reader, so that it encodes a reader once for all their lists.
    """
    model = scorer.model
    order = split.by_time if model.protocol == "live" else np.argsort(split.user, kind="stable")
    own = np.array_split(order, distributed.size())[distributed.rank()]
    with progress("Scoring", split.candidates.lengths[own].sum(), "pairs") as advance:
        for impressions, requests in requests_of(model, data, split, own, protocol):
            scores = scorer(requests)
            check_finite(scores)
            yield ScoredBatch(impressions, requests, scores)
            advance(len(scores))


def score_split(scorer: Scorer, data: Dataset, split: Impressions, protocol: Protocol) -> Array:
    """One score per candidate, in the split's own order."""
    scores = np.zeros(len(split.candidates.values), np.float32)
    for batch in scored_batches(scorer, data, split, protocol):
        scores[split.candidates.indices(batch.impressions)] = batch.scores
    return distributed.add_up_array(scores)


def impression_hashes(data: Dataset, split: Impressions) -> Array:
    """By reader and time, so the same in any dataset that holds the impression."""
    readers, reader_of_impression = np.unique(split.user, return_inverse=True)
    ids = data.user_ids[readers].tolist()
    if data.source == "markets":  # joining put each market's name before its readers' ids
        ids = [id.partition(":")[2] for id in ids]
    return mix(hash_ids(ids)[reader_of_impression], split.time)


def auc_of(scorer: Scorer, data: Dataset, split: Impressions, protocol: Protocol) -> float:
    """For choosing between weights or settings. It is chance if no impression can be measured."""
    scores = score_split(scorer, data, split, protocol)
    metrics = means(per_impression(split.clicked, scores))
    return metrics["auc"] or CHANCE_AUC
