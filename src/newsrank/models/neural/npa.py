"""NPA (Wu et al., KDD 2019).

A CNN over an article's words, then attention over those words and over a reader's clicks. Both
attentions take their query from an embedding of the reader.

Deviation: unknown readers share a default embedding, trained in place of a share of the known ones.
"""

import numpy as np
import polars as pl
from torch import Tensor, nn

from newsrank.core.ragged import Array
from newsrank.data.requests import Requests
from newsrank.models.explanation import WordWeights
from newsrank.models.id_embeddings import IdEmbedding, reader_embedding
from newsrank.models.prepared import Prepared
from newsrank.models.settings import Count, Rate
from newsrank.models.text_encoders import CnnEncoder, CnnSettings
from newsrank.models.two_tower import PlmTowerSettings, TwoTower, UserEncoder
from newsrank.ops.packed import Packed, Table, gather, to_device

READER_SPREAD = 0.1


class NpaSettings(CnnSettings, PlmTowerSettings):
    reader_width: Count = 50
    """The width of a reader's embedding."""
    reader_masking: Rate = 0.2
    """How often training hides the reader's embedding."""


class PersonalQuery(nn.Module):
    """A reader's query. The one for words and the one for clicks share the reader's embedding."""

    def __init__(self, width: int, settings: NpaSettings, prepared: Prepared) -> None:
        super().__init__()

        def build_readers() -> IdEmbedding:
            return reader_embedding(
                prepared, settings.reader_width, settings.reader_masking, READER_SPREAD
            )

        self.readers = prepared.shared("readers", build_readers)
        self.layers = nn.Sequential(
            nn.Linear(settings.reader_width, settings.attention_size),
            nn.ReLU(),
            nn.Linear(settings.attention_size, width, bias=False),
            nn.Tanh(),
        )

    def forward(self, users: Array) -> Tensor:
        """[users, width]"""
        embedded = self.readers(self.readers.rows_of(users))
        return self.layers(embedded)


def _attention(items: Packed, queries: Tensor) -> Tensor:
    """[items] weights, from a query per sequence."""
    logits = (items.values * items.spread(queries)).sum(1)
    return items.softmax(logits)


class PersonalUser(UserEncoder):
    def __init__(self, width: int, settings: NpaSettings, prepared: Prepared) -> None:
        super().__init__()
        self.query = PersonalQuery(width, settings, prepared)

    def forward(self, clicks: Packed, users: Array) -> Tensor:
        weights = _attention(clicks, self.query(users))
        return clicks.sum(weights)


class CnnWithoutAttention(CnnEncoder):
    def build_attention(self, settings: CnnSettings) -> None:
        return None


class Npa(TwoTower):
    """An article is encoded as its words' states, which each reader pools in their own way.

    With a `pooling` other than attention there is no query for words, and an article has one
    vector as in any two-tower model.
    """

    news: CnnWithoutAttention
    pairs_per_batch = 1024

    def __init__(self, settings: NpaSettings, prepared: Prepared) -> None:
        super().__init__(settings, prepared, CnnWithoutAttention, PersonalUser)
        self.query: PersonalQuery | None = None
        if settings.pooling == "attention":
            self.query = PersonalQuery(self.news.width, settings, prepared)

    def encode(self, features: Table) -> Table:
        if self.query is None:
            return super().encode(features)
        return {"words": self.news.states(features)}

    def vectors(self, encoded: Table) -> Tensor:
        if self.query is None:
            return encoded["vector"]
        return encoded["words"].mean()

    def word_weights(self, article: pl.DataFrame, user: str) -> WordWeights:
        if self.query is None:
            return []
        words = self.news.states(to_device(self.features(article), self.device))
        weights = _attention(words, self.query(np.array([user])))
        return self.news.with_tokens(article, weights)

    def _article_vectors(self, encoded: Table, requests: Requests) -> tuple[Packed, Packed]:
        if self.query is None:
            return super()._article_vectors(encoded, requests)
        histories = requests.histories
        candidates = requests.candidates
        articles = np.concatenate([histories.values, candidates.values])
        request_of_article = np.concatenate([histories.rows, candidates.rows])

        words = encoded["words"].take(articles)  # [tokens, width]
        queries = gather(self.query(requests.users), request_of_article)  # [articles, width]
        vectors = self._scaled(words.sum(_attention(words, queries)))  # [articles, width]

        read, shown = vectors.split([len(histories.values), len(candidates.values)])
        return Packed(read, histories.offsets), Packed(shown, candidates.offsets)
