"""Models over TF-IDF features of the history and of the candidate.

LibFM (Rendle, 2012), Wide & Deep (Cheng et al., 2016), DeepFM (Guo et al., 2017) and DFM (Lian et al., IJCAI 2018).

A history's features are the mean of its articles', so every first layer runs once per article. Terms that depend on
the history alone are the same for all its candidates, and are left out. A term starts with the same embedding on both
sides, so that shared words count from the first step. Deviations: Adam and the softmax loss train all four; the deep
parts also see the product of the two embeddings.
"""

from itertools import pairwise

import polars as pl
import torch
from torch import Tensor, nn

from newsrank.data.requests import Requests
from newsrank.models.base import Model
from newsrank.models.neural.sparse_features import Bag, TfIdf
from newsrank.models.prepared import Prepared
from newsrank.models.settings import Count, Several, WordSettings
from newsrank.ops.layers import Dropout, Linear
from newsrank.ops.packed import Packed, Table, gather, gather_sum

EMBEDDING_NORM = 2.0


class FactorSettings(WordSettings):
    factors: Count = 256
    """The width of a term's embedding."""


class DeepSettings(FactorSettings):
    hidden: Several[Count] = (128, 128)
    """The widths of the dense layers."""


def _dense(widths: list[int], dropout: float) -> nn.Sequential:
    return nn.Sequential(
        *(x for a, b in pairwise(widths) for x in (Linear(a, b), nn.ReLU(), Dropout(dropout)))
    )


class FeatureModel(Model):
    """The sum of a linear term and whichever of `pairwise` and `deep` a subclass has."""

    pairwise = False

    def __init__(self, settings: FactorSettings, prepared: Prepared) -> None:
        super().__init__(settings)
        self.tfidf = TfIdf(settings, prepared)
        start = (
            torch.randn(len(self.tfidf.terms), settings.factors)
            * EMBEDDING_NORM
            / settings.factors**0.5
        )
        self.read, self.shown, self.wide = (
            Bag(start),
            Bag(start.clone()),
            Bag(torch.zeros(len(start), 1)),
        )

    def features(self, articles: pl.DataFrame) -> Table:
        return self.tfidf(articles)

    def encode(self, features: Table) -> Table:
        vector, own = self.shown(features), self.wide(features).squeeze(1)
        if self.pairwise:  # between the candidate's own terms
            own = own + (vector.square() - self.shown(features, squared=True)).sum(1) / 2
        return {"vector": vector, "read": self.read(features), "own": own}

    def deep(self, channels: list[Tensor]) -> Tensor | float:
        return 0.0

    def score(self, encoded: Table, requests: Requests) -> Tensor:
        candidates = Packed.gathered(encoded["vector"], requests.candidates)
        reader = candidates.spread(gather_sum(encoded["read"], requests.histories, mode="mean"))
        product = reader * candidates.values
        scores = gather(encoded["own"], requests.candidates.values) + self.deep(
            [reader, candidates.values, product]
        )
        return scores + product.sum(1) if self.pairwise else scores


class LibFm(FeatureModel):
    pairwise = True


class WideDeep(FeatureModel):
    def __init__(self, settings: DeepSettings, prepared: Prepared) -> None:
        super().__init__(settings, prepared)
        self.layers = _dense([3 * settings.factors, *settings.hidden], settings.dropout)
        self.output = nn.Linear(settings.hidden[-1], 1)

    def deep(self, channels: list[Tensor]) -> Tensor:
        return self.output(self.layers(torch.cat(channels, 1))).squeeze(1)


class DeepFm(WideDeep):
    pairwise = True


class Dfm(FeatureModel):
    """Each channel goes through towers of every depth up to `hidden`'s; attention fuses what they all give."""

    def __init__(self, settings: DeepSettings, prepared: Prepared) -> None:
        super().__init__(settings, prepared)
        self.depths, width = len(settings.hidden), settings.hidden[-1]
        shapes = [
            [settings.factors, *settings.hidden[:depth], width]
            for _ in range(3)
            for depth in range(self.depths)
        ]
        self.towers = nn.ModuleList(_dense(shape, settings.dropout) for shape in shapes)
        self.attention = nn.Sequential(Linear(width, 64), nn.Tanh(), nn.Linear(64, 1))
        self.output = nn.Linear(width, 1)

    def deep(self, channels: list[Tensor]) -> Tensor:
        outputs = torch.stack(
            [tower(channels[at // self.depths]) for at, tower in enumerate(self.towers)], 1
        )
        return self.output((self.attention(outputs).softmax(1) * outputs).sum(1)).squeeze(1) * len(
            self.towers
        )
