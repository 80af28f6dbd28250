"""The quick `reason` on each item of an answer. The console has the model's own account."""

from collections.abc import Sequence

import numpy as np

from newsrank.core.ragged import Array
from newsrank.models.scorer import Scorer
from newsrank.ranking.exploration import NEW_FOR
from newsrank.ranking.page import Entry, Placement
from newsrank.ranking.query import Query
from newsrank.serving.offers import Offer
from newsrank.serving.state.articles import UNKNOWN
from newsrank.serving.state.loaded_model import LoadedModel
from newsrank.store.answers import Item, Reason

SIMILAR = 0.4  # the cosine to one of the latest reads that counts as the reason
LATEST_READS = 20
_BY_PLACEMENT: dict[Placement, Reason] = {
    Placement.PIN: "pinned",
    Placement.EXPLORATION: "new",
    Placement.RESERVE: "archive",
}


def items_with_one_reason(entries: list[Entry], ids: Sequence[str], reason: Reason) -> list[Item]:
    """For a list that the reader's model did not make. Pins are still marked."""
    return [
        Item(id=id, score=entry.score, reason="pinned" if entry.is_pinned else reason)
        for entry, id in zip(entries, ids, strict=True)
    ]


def items_with_reasons(
    entries: list[Entry], ids: Sequence[str], model: LoadedModel, query: Query, offer: Offer
) -> list[Item]:
    rows = np.array([entry.article for entry in entries], np.int64)
    boosted = (offer.eligible.rules.boosts[rows] > 0).tolist()
    is_new = (offer.eligible.births[rows] > query.time - NEW_FOR).tolist()
    similar_reads = _similar_reads(model.scorer, rows, _citable_reads(query, offer))
    sees_signals = model.model.protocol == "live"

    items = []
    for place, entry in enumerate(entries):
        item = Item(id=ids[place], score=entry.score, reason="ranked")
        if entry.placement is not Placement.SCORE:
            item["reason"] = _BY_PLACEMENT[entry.placement]
        elif boosted[place]:
            item["reason"] = "boosted"
        elif similar_reads[place] != UNKNOWN:
            item["reason"] = "similar"
            item["because"] = model.articles.ids[similar_reads[place]]
        elif sees_signals and entry.article in offer.trending:
            item["reason"] = "trending"
        elif sees_signals and is_new[place]:
            item["reason"] = "recent"
        items.append(item)
    return items


def _citable_reads(query: Query, offer: Offer) -> Array:
    """The latest reads, but for those that may not be shown: a site displays what is cited."""
    reads = query.history[-LATEST_READS:]
    return reads[~offer.is_withdrawn(reads) & (reads != UNKNOWN)]


def _similar_reads(scorer: Scorer, articles: Array, reads: Array) -> list[int]:
    """For each article, the read that is most like it, or UNKNOWN if none is close."""
    vectors = scorer.vectors(np.concatenate([articles, reads])) if len(reads) else None
    if vectors is None:
        return [UNKNOWN] * len(articles)
    # With einsum, these small products don't wake the BLAS library's threads.
    article_vectors = vectors[articles]
    read_vectors = vectors[reads]
    products = np.einsum("ad,rd->ar", article_vectors, read_vectors)
    norms = np.outer(_norms(article_vectors), _norms(read_vectors))
    cosines = products / (norms + 1e-9)
    return np.where(cosines.max(1) > SIMILAR, reads[cosines.argmax(1)], UNKNOWN).tolist()


def _norms(vectors: Array) -> Array:
    return np.sqrt(np.einsum("ad,ad->a", vectors, vectors))
