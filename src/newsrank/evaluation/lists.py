"""Evaluation on the lists that were shown."""

import time
from typing import Any

import numpy as np

from newsrank.core.errors import UserError
from newsrank.core.ragged import Array
from newsrank.data.dataset import Dataset
from newsrank.data.impressions import Impressions, Protocol
from newsrank.data.info import seen_before
from newsrank.evaluation.metrics import METRICS, means, per_impression
from newsrank.evaluation.scoring import scored
from newsrank.evaluation.variety import Variety
from newsrank.models.scorer import Scorer
from newsrank.ops import distributed
from newsrank.ranking.choose import best_first

TOP = 5


def measure(
    scorer: Scorer, data: Dataset, split: Impressions, protocol: Protocol
) -> tuple[Array, Variety, float]:
    """The metrics of each impression, the variety of the top lists, and the seconds that encoding and scoring took."""
    labels, table = split.clicked, np.zeros((len(split), len(METRICS)))
    variety, seconds, start = Variety(data, split.time.min()), 0.0, time.perf_counter()
    for rows, requests, scores in scored(scorer, data, split, protocol):
        seconds += time.perf_counter() - start
        table[rows] = per_impression(labels.take(rows), scores)
        shown = requests.candidates
        variety.add(
            shown.values,
            shown.with_values(shown.values[best_first(requests, scores, scorer.hashes)]).where(
                shown.positions < TOP
            ),
        )
        start = time.perf_counter()
    return (
        distributed.add_up_array(table),
        Variety.merge(distributed.collect(variety)),
        max(distributed.collect(seconds)),
    )


def summarise(data: Dataset, split: Impressions, table: Array) -> dict[str, Any]:
    overall = means(table)
    if not overall["impressions"]:
        raise UserError(
            "No impression of this split has both a click and an unclicked article, so none can be scored."
        )
    readers, articles = seen_before(data, split.time.min())
    clicks = np.flatnonzero(split.clicked.values)
    new_article = np.zeros(len(split), bool)
    new_article[
        np.searchsorted(
            split.candidates.offsets, clicks[~articles[split.candidates.values[clicks]]], "right"
        )
        - 1
    ] = True
    known = readers[split.user]
    slices = {
        "new readers": ~known,
        "known readers": known,
        "new articles": new_article,
        "known articles": ~new_article,
    }
    aucs = table[~np.isnan(table[:, 0]), 0]
    markets = {name: split.market == number for number, name in enumerate(data.markets) if name}
    return overall | {
        "skipped": len(split) - len(aucs),
        "auc_error": float(aucs.std() / np.sqrt(len(aucs))),
        "slices": {name: means(table[rows]) for name, rows in slices.items()},
        "markets": {name: means(table[rows]) for name, rows in markets.items() if rows.any()},
    }
