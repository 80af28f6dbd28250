"""DSSM (Huang et al., CIKM 2013).

Hashed letter trigrams go through dense tanh layers, and the score is a cosine. The reader's history
is the query, and the candidate the document.

Deviations:
- Trigram counts are scaled to unit length per article.
- A history is the mean of its articles, so the first layer runs once per article.
"""

import zlib
from itertools import pairwise

import numpy as np
import polars as pl
import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from newsrank.core.ragged import Ragged
from newsrank.data.requests import Requests
from newsrank.models.article_text import Text
from newsrank.models.base import Model
from newsrank.models.neural.sparse_features import SparseLinear, weighted_terms
from newsrank.models.prepared import Prepared
from newsrank.models.settings import Count, NeuralSettings, Several
from newsrank.ops.layers import Linear
from newsrank.ops.packed import Packed, Table, gather_sum
from newsrank.text.tokens import letter_grams

CHARACTERS_PER_TOKEN = 8  # turns the setting `tokens` into a length of text
TRIGRAM_SPREAD = 0.05


class DssmSettings(NeuralSettings):
    buckets: int = Field(30_000, ge=1)
    """How many values trigrams are hashed to."""
    hidden: Several[Count] = (300, 300, 128)
    """The widths of the dense layers."""
    smoothing: float = Field(10, gt=0)
    """What cosines are multiplied by."""


class Dssm(Model[DssmSettings]):
    def __init__(self, settings: DssmSettings, prepared: Prepared) -> None:
        super().__init__(settings)
        self.text = Text(settings)
        trigram_vectors = torch.randn(settings.buckets, settings.hidden[0]) * TRIGRAM_SPREAD
        self.first = SparseLinear(trigram_vectors)
        self.layers = nn.ModuleList(
            Linear(inputs, outputs, bias=False) for inputs, outputs in pairwise(settings.hidden)
        )
        for weight in self.layers.parameters():
            nn.init.orthogonal_(weight)

    def features(self, articles: pl.DataFrame) -> Table:
        trigrams = Ragged.of([self._hashed_trigrams(text) for text in self.text.of(articles)])
        return weighted_terms(trigrams, np.ones(self.settings.buckets, np.float32))

    def encode(self, features: Table) -> Table:
        first = self.first(features)  # [articles, hidden[0]]
        return {"first": first, "vector": self._direction(first)}

    def score(self, encoded: Table, requests: Requests) -> Tensor:
        histories = gather_sum(encoded["first"], requests.histories, mode="mean")
        readers = self._direction(histories)  # [requests, hidden[-1]]
        candidates = Packed.gathered(encoded["vector"], requests.candidates)
        cosines = (candidates.spread(readers) * candidates.values).sum(1)
        return self.settings.smoothing * cosines

    def _hashed_trigrams(self, text: str) -> list[int]:
        kept = text[: self.text.limit * CHARACTERS_PER_TOKEN]
        buckets = self.settings.buckets
        return [zlib.crc32(trigram.encode()) % buckets for trigram in letter_grams(kept)]

    def _direction(self, first: Tensor) -> Tensor:
        """The rest of the network, from the first layer's output to a unit vector."""
        hidden = first.tanh()
        for layer in self.layers:
            hidden = layer(hidden).tanh()
        return F.normalize(hidden.float(), eps=1e-6)
