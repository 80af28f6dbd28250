"""From a query to a list:

    Query -> eligible articles -> shortlist -> scores -> arranged list -> Result

The library, whole-pool evaluation, the rankers' training, the server and the console all come here.
"""

from collections.abc import Iterable

import numpy as np

from newsrank.core.ragged import Array
from newsrank.data.requests import Requests
from newsrank.models.scorer import Scorer
from newsrank.ranking.builders import FromCandidates, FromPool, ListBuilder, Result
from newsrank.ranking.eligibility import EligibleArticles
from newsrank.ranking.query import Query


def make_list(scorer: Scorer, query: Query, eligible: EligibleArticles) -> Result:
    """The list that answers `query`. `eligible` is for the query's market and time."""
    (result,) = make_lists(scorer, [(query, eligible)])
    return result


def make_lists(scorer: Scorer, queries: Iterable[tuple[Query, EligibleArticles]]) -> list[Result]:
    """`make_list` for many queries of one kind, whose shortlists the model scores in one batch.

    Each query's signals are read as it is taken from `queries`, which may then move them on.
    """
    builders = [_builder(scorer, query, eligible) for query, eligible in queries]
    unfinished = [builder for builder in builders if builder.query.size > 0]
    for builder, scores in zip(unfinished, _scores(scorer, unfinished), strict=True):
        builder.arrange(scores)
    return [builder.result() for builder in builders]


def _builder(scorer: Scorer, query: Query, eligible: EligibleArticles) -> ListBuilder:
    if query.candidates is None:
        return FromPool(scorer, eligible, query)
    return FromCandidates(scorer, eligible, query)


def _scores(scorer: Scorer, builders: list[ListBuilder]) -> list[Array]:
    """Of each builder's shortlist."""
    shortlists = [builder.shortlist for builder in builders]
    if all(builder.query.keep_order for builder in builders):
        return [_falling_scores(shortlist) for shortlist in shortlists]
    if len(shortlists) == 1:
        return [scorer(shortlists[0])]
    batch = Requests.concat(shortlists)
    return np.split(scorer(batch), batch.candidates.offsets[1:-1])


def _falling_scores(request: Requests) -> Array:
    return -np.arange(len(request.candidates.values), dtype=np.float32)
