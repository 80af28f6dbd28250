"""From a request's ids to the pipeline's query."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from newsrank.core.ragged import Array
from newsrank.core.time import NEVER, now, to_time
from newsrank.data.events import ANONYMOUS
from newsrank.ranking.query import Query
from newsrank.serving.messages import ListRequest, Rank, Recommend
from newsrank.serving.state.articles import ArticleIndex
from newsrank.serving.state.readers import ReaderState


def query_for(
    request: Recommend | Rank, earlier_pages: list[int], readers: ReaderState, trace: bool
) -> Query:
    """`earlier_pages` holds the hash of the id at each of their places."""
    articles = readers.articles
    query = _look_up_reader(request, readers)
    if isinstance(request, Rank):
        candidates = articles.find(request.candidates)
        return replace(
            query,
            market=request.market or _market_of(candidates[:1], articles),
            candidates=candidates,
            repeats=_repeats(articles.own_ids(request.candidates)),
            trace=trace,
        )
    return replace(
        query,
        market=request.market or _market_of(query.history[-1:], articles),
        size=request.k,
        excluded=articles.find(request.exclude or ()),
        sections=request.categories or (),
        earlier=np.array(articles.find_hashes(earlier_pages), np.int64),
        offset=len(earlier_pages),
        trace=trace,
    )


def _look_up_reader(request: ListRequest, readers: ReaderState) -> Query:
    time = now() if request.time is None else min(to_time(request.time), now())
    given = readers.articles.find(request.history or ())
    if request.reader is None:
        history = given if request.personalize else given[:0]
        return Query(time=time, history=history, read=given)

    key = readers.key_of(request.reader)
    number = readers.numbers.get(key, ANONYMOUS)
    known = readers.history(number, before=NEVER if request.time is None else time)
    return Query(
        time=time,
        # A model may still hold an embedding under an erased reader's id.
        user="" if key in readers.erased_keys else request.reader,
        reader=number,
        history=known if request.history is None else given,
        read=np.concatenate([known, given]),
    )


def _market_of(rows: Array, articles: ArticleIndex) -> str:
    """Stands in for a market that the request doesn't name, so that languages aren't mixed."""
    return articles.market(rows[0]) if len(rows) else ""


def _repeats(ids: Sequence[str]) -> frozenset[int]:
    """The indices of the ids that have come before."""
    if len(set(ids)) == len(ids):
        return frozenset()
    first_index: dict[str, int] = {}
    for index, id in enumerate(ids):
        first_index.setdefault(id, index)
    return frozenset(range(len(ids))).difference(first_index.values())
