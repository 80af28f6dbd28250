"""The lists that the whole-pool rankers learn from: the pipeline's own shortlists."""

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from newsrank.core.ragged import Array, Ragged
from newsrank.data.dataset import Dataset
from newsrank.data.impressions import Impressions
from newsrank.data.requests import Requests
from newsrank.models.scorer import Scorer
from newsrank.ranking.logged import first_reads, logged_queries
from newsrank.ranking.pipeline import make_list

POOL_NEGATIVES = 30  # kept of each shortlist
READS_PER_BATCH = 256


class Batch(NamedTuple):
    impressions: Array
    requests: Requests
    labels: Ragged
    kept: Array | None  # marks the candidates to learn from; None is all


def shortlists(scorer: Scorer, data: Dataset, split: Impressions) -> Iterator[Batch]:
    """Each first read among its reader's shortlist, if it was in it."""
    settings = scorer.model.settings
    rng = np.random.default_rng(settings.seed)
    max_reads = settings.max_candidates // (POOL_NEGATIVES + 1)
    reads = first_reads(split, max_reads, settings.seed)
    queries = logged_queries(scorer.model, data, split, reads.impressions, size=0)
    results = (make_list(scorer, query, eligible) for query, eligible in queries)

    for start in range(0, len(reads.impressions), READS_PER_BATCH):
        batch = slice(start, start + READS_PER_BATCH)
        requests = Requests.concat([each.shortlist for each in islice(results, READS_PER_BATCH)])
        candidates = requests.candidates
        was_read = candidates.values == reads.articles[batch][candidates.rows]
        labels = candidates.with_values(was_read.astype(np.int8))
        usable = np.flatnonzero((labels.sums() > 0) & (candidates.lengths > 1))
        if len(usable):
            labels = labels.take(usable)
            kept = _read_and_some_others(labels, rng)
            yield Batch(reads.impressions[batch][usable], requests.take(usable), labels, kept)


def _read_and_some_others(labels: Ragged, rng: np.random.Generator) -> Array:
    """Marks, in each list, the read and `POOL_NEGATIVES` of the rest by lot."""
    lots = rng.uniform(0.1, 0.9, len(labels.values)) * (1 - labels.values)  # the read draws 0
    shuffled_within_lists = np.argsort(labels.rows + lots)
    places = np.empty(len(lots), np.int64)
    places[shuffled_within_lists] = labels.positions
    return places <= POOL_NEGATIVES
