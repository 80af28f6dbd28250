"""NPA (Wu et al., KDD 2019): attention over words and over clicks, with queries made from the reader's embedding.

Deviation: unknown readers share a default embedding, trained in place of a share of the known ones.
"""

from typing import Any

import numpy as np
import polars as pl
from torch import Tensor, nn

from newsrank.core.ragged import Array, Ragged
from newsrank.data.requests import Requests
from newsrank.models.inputs import Lookup, readers
from newsrank.models.prepared import Prepared
from newsrank.models.settings import Count, Rate
from newsrank.models.text_encoders import CnnEncoder, CnnSettings
from newsrank.models.two_tower import PlmTowerSettings, TwoTower, UserEncoder
from newsrank.ops.packed import Packed, Table, gather, to_device


class NpaSettings(CnnSettings, PlmTowerSettings):
    reader_width: Count = 50
    """The width of a reader's embedding."""
    reader_masking: Rate = 0.2
    """How often training hides the reader's embedding."""


class PersonalQuery(nn.Module):
    def __init__(self, width: int, settings: NpaSettings, prepared: Prepared) -> None:
        super().__init__()
        self.readers: Lookup = prepared.shared(
            "readers", lambda: readers(prepared, settings.reader_width, settings.reader_masking)
        )
        size = settings.attention_size
        self.layers = nn.Sequential(
            nn.Linear(settings.reader_width, size),
            nn.ReLU(),
            nn.Linear(size, width, bias=False),
            nn.Tanh(),
        )

    def forward(self, users: Array) -> Tensor:
        return self.layers(self.readers(self.readers.find(users)))


def _weights(items: Packed, queries: Tensor) -> Tensor:
    return items.softmax((items.values * items.spread(queries)).sum(1))


class PersonalUser(UserEncoder):
    def __init__(self, width: int, settings: NpaSettings, prepared: Prepared) -> None:
        super().__init__()
        self.query = PersonalQuery(width, settings, prepared)

    def forward(self, clicks: Packed, users: Array) -> Tensor:
        return clicks.sum(_weights(clicks, self.query(users)))


class _Unpooled(CnnEncoder):
    def build_attention(self, settings: Any) -> None:
        return None


class Npa(TwoTower):
    """An article has no one vector here: it is encoded as word states, which each reader pools in their own way."""

    news: _Unpooled
    pairs_per_batch = 1024

    def __init__(self, settings: NpaSettings, prepared: Prepared) -> None:
        super().__init__(settings, prepared, _Unpooled, PersonalUser)
        self.query = (
            PersonalQuery(self.news.width, settings, prepared)
            if settings.pooling == "attention"
            else None
        )

    def encode(self, features: Table) -> Table:
        return (
            super().encode(features)
            if self.query is None
            else {"words": self.news.states(features)}
        )

    def vectors(self, encoded: Table) -> Tensor:
        return encoded["vector"] if self.query is None else encoded["words"].mean()

    def _articles(self, encoded: Table, requests: Requests) -> tuple[Packed, Packed]:
        if self.query is None:
            return super()._articles(encoded, requests)
        lists: tuple[Ragged, Ragged] = requests.histories, requests.candidates
        words = encoded["words"].take(np.concatenate([x.values for x in lists]))
        queries = gather(self.query(requests.users), np.concatenate([x.rows for x in lists]))
        read, shown = self._scaled(words.sum(_weights(words, queries))).split(
            [len(x.values) for x in lists]
        )
        return Packed(read, lists[0].offsets), Packed(shown, lists[1].offsets)

    def word_weights(self, article: pl.DataFrame, user: str) -> list[tuple[str, float]]:
        if self.query is None:
            return []
        words = self.news.states(to_device(self.features(article), self.device))
        weights = _weights(words, self.query(np.array([user])))
        return list(
            zip(self.news.input.pieces(article, self.news.text), weights.tolist(), strict=True)
        )
