"""Scores a whole split under a protocol."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from newsrank.core.errors import UserError
from newsrank.core.hashing import hash_ids, mix
from newsrank.core.progress import progress
from newsrank.core.ragged import Array, batches
from newsrank.core.time import NEVER
from newsrank.data.dataset import Dataset
from newsrank.data.impressions import Impressions, Protocol
from newsrank.data.requests import Requests
from newsrank.models.base import Model
from newsrank.models.scorer import Scorer
from newsrank.ops import distributed
from newsrank.signals.replay import Replay

CANDIDATES_PER_BATCH = 100_000


def replay_for(model: Model, data: Dataset, split: Impressions, protocol: Protocol) -> Replay:
    """Under the static protocol, nothing from the evaluated period is replayed."""
    return Replay(data, model.new_signals(), NEVER if protocol == "live" else int(split.time.min()))


def requests_of(
    model: Model, data: Dataset, split: Impressions, rows: Array, protocol: Protocol
) -> Iterator[tuple[Array, Requests]]:
    """Batches of `rows`, and their requests. For a live model, `rows` are in time order."""
    replay = replay_for(model, data, split, protocol) if model.protocol == "live" else None
    for part in batches(split.candidates.lengths[rows], CANDIDATES_PER_BATCH):
        some = split.take(rows[part])
        requests = data.requests(some, protocol, model.settings.history)
        if replay is not None:
            signals = replay.reach(some.time[0], some.time[-1])
            requests = replace(
                requests, signals=signals.observe(some.time, some.user, some.candidates)
            )
        yield rows[part], requests


def scored(
    scorer: Scorer, data: Dataset, split: Impressions, protocol: Protocol
) -> Iterator[tuple[Array, Requests, Array]]:
    """The batches of `requests_of`, with their scores. Each process of a team takes one stretch.

    A static model goes reader by reader, so that it can encode a reader once for all their impressions.
    """
    order = (
        split.by_time if scorer.model.protocol == "live" else np.argsort(split.user, kind="stable")
    )
    own = np.array_split(order, distributed.size())[distributed.rank()]
    with progress("Scoring", split.candidates.lengths[own].sum(), "pairs") as advance:
        for rows, requests in requests_of(scorer.model, data, split, own, protocol):
            scores = scorer(requests)
            if not np.isfinite(scores).all():
                raise UserError(
                    "The model gives scores that are not numbers. Train it again with a lower learning_rate."
                )
            yield rows, requests, scores
            advance(len(scores))


def score_split(scorer: Scorer, data: Dataset, split: Impressions, protocol: Protocol) -> Array:
    """One score per candidate, in the split's own order."""
    scores = np.zeros(len(split.candidates.values), np.float32)
    for rows, _, batch in scored(scorer, data, split, protocol):
        scores[split.candidates.indices(rows)] = batch
    return distributed.add_up_array(scores)


def impression_hashes(data: Dataset, split: Impressions) -> Array:
    """By reader and time, so the same in any dataset that holds the impression."""
    readers, rows = np.unique(split.user, return_inverse=True)
    ids = (
        (id.partition(":")[2] for id in data.user_ids[readers])
        if data.source == "markets"
        else data.user_ids[readers]
    )
    return mix(hash_ids(ids)[rows], split.time)
