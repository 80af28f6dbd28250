"""Evaluation against all that was live: would the article that was read have been among the first k?"""

from itertools import islice
from typing import Any

import numpy as np

from newsrank.core.errors import UserError
from newsrank.core.progress import progress
from newsrank.core.ragged import Ragged
from newsrank.data.dataset import Dataset
from newsrank.data.impressions import Impressions, Protocol
from newsrank.data.requests import Requests
from newsrank.evaluation.scoring import replay_for
from newsrank.evaluation.variety import Variety
from newsrank.models.prepared import articles_in
from newsrank.models.scorer import Scorer
from newsrank.ranking.choose import best_first, newcomers, offer, top
from newsrank.ranking.reads import first_reads, visits

MAX_READS = 50_000
READS_PER_BATCH = 128


def evaluate_pool(
    scorer: Scorer, data: Dataset, split: Impressions, protocol: Protocol, k: int, max_age: float
) -> dict[str, Any]:
    """Over first reads. One that was outside the pool is a miss."""
    rows, articles = first_reads(split, MAX_READS)
    if not len(rows):
        raise UserError("This split has no first reads to measure. Choose another split.")
    scorer.require(articles_in(data, split, scorer.model.settings.history, protocol == "live"))
    replay = replay_for(
        scorer.model, data, split, "live"
    )  # what is live is known under either protocol
    counted = (
        replay.signals
        if protocol == "live"
        else replay_for(scorer.model, data, split, protocol).reach(split.time.min())
    )
    walk = visits(data, split, rows, replay, protocol, max_age)
    variety, ranks, in_pool, offered, sizes = Variety(data, split.time.min()), [], 0, 0, 0
    with progress("Ranking the pool", len(rows), "reads") as advance:
        for start in range(0, len(rows), READS_PER_BATCH):
            read, offers, new = articles[start : start + READS_PER_BATCH], [], []
            for article, (visit, pool) in zip(read, islice(walk, len(read)), strict=True):
                in_pool, sizes = in_pool + (article in pool.rows), sizes + len(pool)
                variety.offered[pool.rows] = True
                pool = pool if protocol == "live" else pool.with_trend(counted)
                offers.append(offer(scorer, counted, pool, visit, k))
                new.append(newcomers(offers[-1], scorer, pool, k))
            requests = Requests.concat(offers)
            shown = requests.candidates
            ranked = shown.with_values(
                shown.values[best_first(requests, scorer(requests), scorer.hashes)]
            )
            tops = [top(ranked[at], new[at], k) for at in range(len(read))]
            offered += int(np.count_nonzero(shown.values == read[shown.rows]))
            ranks += [
                np.append(np.flatnonzero(list_ == article), np.inf)[0]
                for list_, article in zip(tops, read, strict=True)
            ]
            variety.add(shown.values, Ragged.of(tops))
            advance(len(read))
    gains = 1 / np.log2(np.array(ranks) + 2)
    return {
        f"hit@{k}": float(np.mean(gains > 0)),
        f"ndcg@{k}": float(gains.mean()),
        "reads": len(rows),
        "in_pool": in_pool / len(rows),
        "in_shortlist": offered / len(rows),
        f"hit@{k}_in_pool": float(np.count_nonzero(gains) / max(in_pool, 1)),
        "pool_size": sizes / len(rows),
        **variety.figures(),
    }
