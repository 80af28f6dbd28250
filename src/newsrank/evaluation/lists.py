"""Evaluation on the lists that were shown."""

import time
from typing import NamedTuple, cast

import numpy as np

from newsrank.core.errors import UserError
from newsrank.core.ragged import Array, Ragged
from newsrank.data.dataset import Dataset
from newsrank.data.impressions import Impressions, Protocol
from newsrank.data.info import seen_before
from newsrank.data.periods import period_of
from newsrank.evaluation.metrics import AUC, METRICS, means, measurable, per_impression
from newsrank.evaluation.results import Summary
from newsrank.evaluation.scoring import ScoredBatch, scored_batches
from newsrank.evaluation.variety import Variety
from newsrank.models.scorer import Scorer
from newsrank.ops import distributed
from newsrank.ranking.order import best_first

TOP = 5  # places of each list whose variety is measured


class Measurement(NamedTuple):
    table: Array  # [impressions, METRICS]
    variety: Variety
    seconds: float  # of encoding and scoring alone


def measure(scorer: Scorer, data: Dataset, split: Impressions, protocol: Protocol) -> Measurement:
    labels = split.clicked
    table = np.zeros((len(split), len(METRICS)))
    variety = Variety(data, period_of(split).first)
    seconds = 0.0
    start = time.perf_counter()
    for batch in scored_batches(scorer, data, split, protocol):
        seconds += time.perf_counter() - start
        table[batch.impressions] = per_impression(labels.take(batch.impressions), batch.scores)
        variety.add(batch.requests.candidates.values, _tops(batch, scorer.hashes))
        start = time.perf_counter()
    return Measurement(
        table=distributed.add_up_array(table),
        variety=Variety.merge(distributed.collect(variety)),
        seconds=max(distributed.collect(seconds)),
    )


def summarise(data: Dataset, split: Impressions, table: Array) -> Summary:
    aucs = measurable(table)[:, AUC]
    if not len(aucs):
        raise UserError(
            "No impression of this split has both a click and an unclicked article, "
            "so none can be scored."
        )
    markets = {name: split.market == number for number, name in enumerate(data.markets) if name}
    summary = {
        **means(table),
        "skipped": len(split) - len(aucs),
        "auc_error": float(aucs.std() / np.sqrt(len(aucs))),
        "slices": {name: means(table[rows]) for name, rows in _slices(data, split).items()},
        "markets": {name: means(table[rows]) for name, rows in markets.items() if rows.any()},
    }
    return cast(Summary, summary)  # with impressions to measure, no mean is None


def _tops(batch: ScoredBatch, hashes: Array) -> Ragged:
    shown = batch.requests.candidates
    order = best_first(batch.requests, batch.scores, hashes)
    return shown.with_values(shown.values[order]).where(shown.positions < TOP)


def _slices(data: Dataset, split: Impressions) -> dict[str, Array]:
    """Marks impressions by whether their reader, and what they clicked, came before the split."""
    known_readers, known_articles = seen_before(data, period_of(split).first)
    clicks = np.flatnonzero(split.clicked.values)
    clicks_on_new = clicks[~known_articles[split.candidates.values[clicks]]]
    has_new_article = np.zeros(len(split), bool)
    has_new_article[split.candidates.rows_at(clicks_on_new)] = True
    has_known_reader = known_readers[split.user]
    return {
        "new readers": ~has_known_reader,
        "known readers": has_known_reader,
        "new articles": has_new_article,
        "known articles": ~has_new_article,
    }
