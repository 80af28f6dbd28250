"""Evaluation against all that was eligible: was the article that was read among the first k?"""

from itertools import islice, tee

import numpy as np

from newsrank.core.errors import UserError
from newsrank.core.progress import progress
from newsrank.core.ragged import Ragged
from newsrank.data.dataset import Dataset
from newsrank.data.impressions import Impressions, Protocol
from newsrank.data.periods import period_of
from newsrank.evaluation.results import PoolFigures
from newsrank.evaluation.variety import Variety
from newsrank.models.prepared import articles_in
from newsrank.models.scorer import Scorer
from newsrank.ranking.builders import Result
from newsrank.ranking.logged import first_reads, logged_queries
from newsrank.ranking.pipeline import make_lists
from newsrank.ranking.pool import Pool

MAX_READS = 50_000
READS_PER_BATCH = 128


def evaluate_pool(
    scorer: Scorer, data: Dataset, split: Impressions, protocol: Protocol, k: int, max_age: float
) -> PoolFigures:
    """Over first reads. One that was outside the pool is a miss."""
    model = scorer.model
    reads = first_reads(split, MAX_READS)
    count = len(reads.articles)
    if not count:
        raise UserError("This split has no first reads to measure. Choose another split.")
    scorer.require(articles_in(data, split, model.settings.history, live=protocol == "live"))

    queries = logged_queries(
        model, data, split, reads.impressions, size=k, protocol=protocol, max_age=max_age
    )
    totals = _Totals(Variety(data, period_of(split).first))
    with progress("Ranking the pool", count, "reads") as advance:
        for start in range(0, count, READS_PER_BATCH):
            articles = reads.articles[start : start + READS_PER_BATCH].tolist()
            # The pipeline must take each query first, while the signals are at its time.
            to_ask, asked = tee(islice(queries, len(articles)))
            results = make_lists(scorer, to_ask)
            for article, (query, eligible), result in zip(articles, asked, results, strict=True):
                totals.add_read(article, eligible.pool.without(query.read), result)
            totals.add_lists(results)
            advance(len(articles))
    return totals.figures(k)


class _Totals:
    def __init__(self, variety: Variety) -> None:
        self.variety = variety
        self.reads = 0
        self.pool_sizes = 0
        self.in_pool = 0
        self.in_shortlist = 0
        self.hits = 0
        self.gains = 0.0

    def add_read(self, article: int, pool: Pool, result: Result) -> None:
        self.reads += 1
        self.pool_sizes += len(pool)
        self.in_pool += article in pool.rows
        self.in_shortlist += article in result.shortlist.candidates.values
        self.variety.offered[pool.rows] = True
        for place, entry in enumerate(result.entries, 1):
            if entry.article == article:
                self.hits += 1
                self.gains += 1 / np.log2(place + 1)

    def add_lists(self, results: list[Result]) -> None:
        lists = Ragged.of([[entry.article for entry in result.entries] for result in results])
        self.variety.add(lists.values, lists)

    def figures(self, k: int) -> PoolFigures:
        variety = self.variety.figures()
        return {
            f"hit@{k}": self.hits / self.reads,
            f"ndcg@{k}": float(self.gains / self.reads),
            "reads": self.reads,
            "in_pool": self.in_pool / self.reads,
            "in_shortlist": self.in_shortlist / self.reads,
            f"hit@{k}_in_pool": self.hits / max(self.in_pool, 1),
            "pool_size": self.pool_sizes / self.reads,
            "diversity": variety["diversity"],
            "novelty": variety["novelty"],
            "coverage": variety["coverage"],
        }
