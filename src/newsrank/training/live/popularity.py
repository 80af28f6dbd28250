"""How `live` puts a given list in order after learning from a log that has clicks only.

Such a log doesn't say what was shown. A site's own lists are mostly of fresh articles, and among
those the most read of the last hours get the clicks. So the reader's taste is added to that. But
where the newest article is the likeliest click, a sum of past reads favours the wrong ones, and the
ranker that chooses from the whole pool takes its place.
"""

import numpy as np
import torch
from scipy.stats import rankdata

from newsrank.core.ragged import Array
from newsrank.data.dataset import Dataset
from newsrank.data.impressions import Impressions
from newsrank.models.live.inputs import Input
from newsrank.models.live.model import Live
from newsrank.models.live.ranker import Ranker
from newsrank.models.prepared import last_share
from newsrank.models.scorer import Scorer
from newsrank.ranking.logged import first_reads, logged_queries
from newsrank.ranking.pipeline import make_list
from newsrank.signals.columns import HALF_LIVES
from newsrank.training.samples import HELD_OUT_SHARE

SHARE_WEIGHTS = {6.0: 0.6, 1.0: 0.15}  # of the log of the share of reads, by half-life in hours
AGE_WEIGHT = 0.15
LISTS_CHECKED = 200
LIST_SIZE = 8
AGE_DECIDES = 0.7  # from this rank correlation on, the whole-pool order is the order of age


def with_popularity(taste: Ranker, uses_age: bool) -> Ranker:
    ranker = taste.with_weight(Input.AGE, AGE_WEIGHT) if uses_age else taste
    for hours, weight in SHARE_WEIGHTS.items():
        ranker = ranker.with_weight(Input.READ_SHARE + HALF_LIVES.index(hours), weight)
    return ranker


def popularity_misleads(ranker: Ranker, scorer: Scorer, data: Dataset, split: Impressions) -> bool:
    """Judged on the lists that the model would have recommended at the end of `split`."""
    lists = _inputs_of_recommended(scorer, data, split)
    if not lists:
        return False
    agreement = _mean_correlation([ranker(inputs) for inputs in lists])
    agreement_of_age = _mean_correlation([inputs[:, Input.AGE] for inputs in lists])
    return agreement < 0 or agreement_of_age > AGE_DECIDES


def _inputs_of_recommended(scorer: Scorer, data: Dataset, split: Impressions) -> list[Array]:
    """For each full list, its articles' inputs as a given list, the best first."""
    model = scorer.model
    assert isinstance(model, Live)
    late = split.take(np.flatnonzero(last_share(split, HELD_OUT_SHARE)))
    reads = first_reads(late, LISTS_CHECKED)
    lists = []
    for query, eligible in logged_queries(model, data, late, reads.impressions, size=LIST_SIZE):
        entries = make_list(scorer, query, eligible).entries
        if len(entries) < LIST_SIZE:
            continue
        articles = np.array([entry.article for entry in entries])
        request = query.request(model, eligible.signals, articles)
        with torch.inference_mode():
            lists.append(model.inputs(*scorer.on_device(scorer.located(request))))
    return lists


def _mean_correlation(scores: list[Array]) -> float:
    """Spearman's, between each list's scores and the order that it is in."""
    middle = (LIST_SIZE + 1) / 2
    ranks = rankdata(np.stack(scores), axis=1) - middle
    ranks_in_order = np.arange(LIST_SIZE, 0, -1) - middle
    return float((ranks @ ranks_in_order).mean() / (ranks_in_order @ ranks_in_order))
