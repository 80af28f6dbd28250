"""DSSM (Huang et al., CIKM 2013): hashed letter trigrams, dense tanh layers and a cosine. The history is one document.

Deviation: trigram counts are scaled to unit length per article, and a history is the mean of its articles.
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
from newsrank.models.base import Model
from newsrank.models.inputs import Text
from newsrank.models.neural.sparse_features import Bag, weighted_terms
from newsrank.models.prepared import Prepared
from newsrank.models.settings import Count, NeuralSettings, Several
from newsrank.ops.layers import Linear
from newsrank.ops.packed import Packed, Table, gather_sum
from newsrank.text.tokens import letter_grams

CHARACTERS_PER_TOKEN = 8


class DssmSettings(NeuralSettings):
    buckets: int = Field(30_000, ge=1)
    """How many values trigrams are hashed to."""
    hidden: Several[Count] = (300, 300, 128)
    """The widths of the dense layers."""
    smoothing: float = Field(10, gt=0)
    """What cosines are multiplied by."""


class Dssm(Model):
    def __init__(self, settings: DssmSettings, prepared: Prepared) -> None:
        super().__init__(settings)
        self.text = Text(settings)
        self.first = Bag(torch.randn(settings.buckets, settings.hidden[0]) * 0.05)
        self.layers = nn.ModuleList(Linear(a, b, bias=False) for a, b in pairwise(settings.hidden))
        for weight in self.layers.parameters():
            nn.init.orthogonal_(weight)

    def features(self, articles: pl.DataFrame) -> Table:
        texts = (text[: self.text.limit * CHARACTERS_PER_TOKEN] for text in self.text.of(articles))
        buckets = self.settings.buckets
        grams = Ragged.of(
            [[zlib.crc32(gram.encode()) % buckets for gram in letter_grams(text)] for text in texts]
        )
        return weighted_terms(grams, np.ones(buckets, np.float32))

    def _deep(self, first: Tensor) -> Tensor:
        x = first.tanh()
        for layer in self.layers:
            x = layer(x).tanh()
        return F.normalize(x.float(), eps=1e-6)

    def encode(self, features: Table) -> Table:
        first = self.first(features)
        return {"first": first, "vector": self._deep(first)}

    def score(self, encoded: Table, requests: Requests) -> Tensor:
        reader = self._deep(gather_sum(encoded["first"], requests.histories, mode="mean"))
        candidates = Packed.gathered(encoded["vector"], requests.candidates)
        return self.settings.smoothing * (candidates.spread(reader) * candidates.values).sum(1)
