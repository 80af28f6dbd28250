"""Models over TF-IDF features of the history and of the candidate.

LibFM (Rendle, 2012), Wide & Deep (Cheng et al., 2016), DeepFM (Guo et al., 2017) and DFM (Lian et
al., IJCAI 2018).

A history's features are the mean of its articles', so every first layer runs once per article.
Terms that depend on the history alone are the same for all its candidates, and are left out. A term
starts with the same embedding on both sides, so that shared words count from the first step.

Deviations:
- Adam and the softmax loss train all four.
- The deep parts also see the product of the two embeddings.
"""

from itertools import pairwise
from typing import NamedTuple

import polars as pl
import torch
from torch import Tensor, nn

from newsrank.data.requests import Requests
from newsrank.models.base import Model
from newsrank.models.neural.sparse_features import SparseLinear, TfIdf
from newsrank.models.prepared import Prepared
from newsrank.models.settings import Count, Several, WordSettings
from newsrank.ops.layers import Dropout, Linear
from newsrank.ops.packed import Packed, Table, gather, gather_sum

EMBEDDING_NORM = 2.0  # the expected length of a term's first embedding
FUSION_WIDTH = 64  # the hidden width of DFM's attention


class FactorSettings(WordSettings):
    factors: Count = 256
    """The width of a term's embedding."""


class DeepSettings(FactorSettings):
    hidden: Several[Count] = (128, 128)
    """The widths of the dense layers."""


class Channels(NamedTuple):
    """What a deep part sees. Each is [candidates, factors]."""

    history: Tensor
    candidate: Tensor
    product: Tensor


def _dense_layers(widths: list[int], dropout: float) -> nn.Sequential:
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise(widths):
        layers += [Linear(inputs, outputs), nn.ReLU(), Dropout(dropout)]
    return nn.Sequential(*layers)


class FeatureModel(Model[FactorSettings]):
    """The sum of a linear part, a factorisation machine if `pairwise`, and a subclass's `deep`."""

    pairwise = False

    def __init__(self, settings: FactorSettings, prepared: Prepared) -> None:
        super().__init__(settings)
        self.tfidf = TfIdf(settings, prepared)
        terms = len(self.tfidf.terms)
        embeddings = torch.randn(terms, settings.factors) * EMBEDDING_NORM / settings.factors**0.5
        self.read = SparseLinear(embeddings)  # for an article in a history
        self.shown = SparseLinear(embeddings.clone())  # for a candidate
        self.wide = SparseLinear(torch.zeros(terms, 1))

    def features(self, articles: pl.DataFrame) -> Table:
        return self.tfidf(articles)

    def encode(self, features: Table) -> Table:
        shown = self.shown(features)  # [articles, factors]
        own_score = self.wide(features).squeeze(1)  # [articles]: the same for every reader
        if self.pairwise:  # between the candidate's own terms
            square_of_sum = shown.square()
            sum_of_squares = self.shown(features, squared=True)
            own_score = own_score + (square_of_sum - sum_of_squares).sum(1) / 2
        return {"vector": shown, "read": self.read(features), "own": own_score}

    def deep(self, channels: Channels) -> Tensor | float:
        """[candidates]"""
        return 0.0

    def score(self, encoded: Table, requests: Requests) -> Tensor:
        candidates = Packed.gathered(encoded["vector"], requests.candidates)
        histories = gather_sum(encoded["read"], requests.histories, mode="mean")
        history = candidates.spread(histories)
        channels = Channels(history, candidates.values, product=history * candidates.values)
        scores = gather(encoded["own"], requests.candidates.values) + self.deep(channels)
        if self.pairwise:  # between the history's terms and the candidate's
            scores = scores + channels.product.sum(1)
        return scores


class LibFm(FeatureModel):
    pairwise = True


class WideDeep(FeatureModel):
    def __init__(self, settings: DeepSettings, prepared: Prepared) -> None:
        super().__init__(settings, prepared)
        joined_width = len(Channels._fields) * settings.factors
        self.layers = _dense_layers([joined_width, *settings.hidden], settings.dropout)
        self.output = nn.Linear(settings.hidden[-1], 1)

    def deep(self, channels: Channels) -> Tensor:
        hidden = self.layers(torch.cat(channels, dim=1))
        return self.output(hidden).squeeze(1)


class DeepFm(WideDeep):
    pairwise = True


class Dfm(FeatureModel):
    """Each channel goes through a tower of every depth up to `hidden`'s. Attention fuses them."""

    def __init__(self, settings: DeepSettings, prepared: Prepared) -> None:
        super().__init__(settings, prepared)
        self.towers_per_channel = len(settings.hidden)
        width = settings.hidden[-1]
        self.towers = nn.ModuleList()
        for _ in Channels._fields:
            for depth in range(self.towers_per_channel):
                widths = [settings.factors, *settings.hidden[:depth], width]
                self.towers.append(_dense_layers(widths, settings.dropout))
        self.attention = nn.Sequential(
            Linear(width, FUSION_WIDTH),
            nn.Tanh(),
            nn.Linear(FUSION_WIDTH, 1),
        )
        self.output = nn.Linear(width, 1)

    def deep(self, channels: Channels) -> Tensor:
        outputs = self._tower_outputs(channels)
        weights = self.attention(outputs).softmax(1)  # [candidates, towers, 1]
        fused = (weights * outputs).sum(1)
        return self.output(fused).squeeze(1) * len(self.towers)  # on the scale of their sum

    def _tower_outputs(self, channels: Channels) -> Tensor:
        """[candidates, towers, width]"""
        outputs = []
        for number, tower in enumerate(self.towers):
            channel = channels[number // self.towers_per_channel]
            outputs.append(tower(channel))
        return torch.stack(outputs, dim=1)
