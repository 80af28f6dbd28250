"""The lists that the whole-pool rankers learn from."""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from newsrank.core.ragged import Array, Ragged
from newsrank.data.dataset import Dataset
from newsrank.data.impressions import Impressions
from newsrank.data.requests import Requests
from newsrank.evaluation.scoring import replay_for
from newsrank.models.scorer import Scorer
from newsrank.ranking.choose import offer
from newsrank.ranking.pool import MAX_AGE
from newsrank.ranking.reads import first_reads, visits

POOL_NEGATIVES = 30  # kept of each shortlist
READS_PER_BATCH = 256
Batch = tuple[
    Array, Requests, Ragged, Array | None
]  # impressions, their requests, labels, and candidates to keep


def shortlists(scorer: Scorer, data: Dataset, split: Impressions) -> Iterator[Batch]:
    """Each first read among its reader's shortlist, if it was in it."""
    settings = scorer.model.settings
    rows, articles = first_reads(
        split, settings.max_candidates // (POOL_NEGATIVES + 1), settings.seed
    )
    replay, rng = (
        replay_for(scorer.model, data, split, "live"),
        np.random.default_rng(settings.seed),
    )
    walk = visits(data, split, rows, replay, "live", MAX_AGE)
    for start in range(0, len(rows), READS_PER_BATCH):
        part = slice(start, start + READS_PER_BATCH)
        requests = Requests.concat(
            [
                offer(scorer, replay.signals, pool, visit)
                for visit, pool in islice(walk, READS_PER_BATCH)
            ]
        )
        shown = requests.candidates
        labels = shown.with_values((shown.values == articles[part][shown.rows]).astype(np.int8))
        if len(hits := np.flatnonzero((labels.sums() > 0) & (shown.lengths > 1))):
            labels = labels.take(hits)
            place = np.empty(len(labels.values), np.int64)
            place[
                np.argsort(labels.rows + rng.uniform(0.1, 0.9, len(place)) * (1 - labels.values))
            ] = labels.positions
            yield rows[part][hits], requests.take(hits), labels, place <= POOL_NEGATIVES
