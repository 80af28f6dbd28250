"""A two-tower model is a news encoder, a user encoder and a predictor (Wu et al., SIGIR 2021, figure 1)."""

from typing import Any, ClassVar, Literal

import polars as pl
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from newsrank.core.ragged import Array
from newsrank.data.requests import Requests
from newsrank.models.base import Model
from newsrank.models.prepared import Prepared
from newsrank.models.settings import Count, PlmSettings, WordSettings
from newsrank.ops.layers import Linear
from newsrank.ops.packed import Packed, Table

VECTOR_NORM = 4.0  # cosines times its square are logits of a useful size
TOWER_DEFAULTS: dict[str, Any] = {"batch_size": 128, "reuse_steps": 50}


class TowerSettings(WordSettings):
    attention_size: Count = 200
    """The hidden width of additive attention."""
    predictor: Literal["dot", "mlp", "fm"] = "dot"
    """How a reader's and an article's vectors make a score."""
    residual: bool = False
    """Normalise article vectors and add the history's mean to the reader's: training starts from the mean cosine."""


class PlmTowerSettings(PlmSettings, TowerSettings):
    WITH_PLM: ClassVar[dict[str, Any]] = {
        "residual": True,
        "epochs": 2,
        "learning_rate": 3e-4,
        "batch_size": 64,
        "reuse_steps": 100,
    }

    pooling: Literal["attention", "mean", "cls"] = "attention"
    """How token states become one vector."""


class NewsEncoder(nn.Module):
    """Built from (settings, prepared). `forward(features)` gives {"vector": [articles, width]}."""

    width: int

    def features(self, articles: pl.DataFrame) -> Table:
        raise NotImplementedError

    def word_weights(self, article: pl.DataFrame) -> list[tuple[str, float]]:
        """The attention on each token of one article, if the encoder has any."""
        return []


class UserEncoder(nn.Module):
    """Built from (width, settings, prepared). `forward(clicks, users)` gives [requests, width].

    `clicks` holds each history's article vectors, oldest first; `users` holds outside ids.
    """

    def per_candidate(self, clicks: Packed, users: Array, candidates: Packed) -> Tensor:
        """[candidates, width]. Override this to let the reader's vector depend on the candidate."""
        return candidates.spread(self(clicks, users))

    def penalty(self) -> Tensor | float:
        return 0.0


class Dot(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()

    def forward(self, reader: Tensor, article: Tensor) -> Tensor:
        return (reader * article).sum(1)


class Mlp(nn.Module):
    """It is also given the product of the two vectors, which a small network can't learn from few clicks."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(Linear(3 * width, 128), nn.ReLU(), nn.Linear(128, 1))
        self.product = nn.Parameter(torch.ones(width))

    def forward(self, reader: Tensor, article: Tensor) -> Tensor:
        return (
            self.layers(torch.cat([reader, article, reader * article], 1)).squeeze(1)
            + reader * article @ self.product
        )


class FactorizationMachine(nn.Module):
    """Over the joined vectors. Both sides start with the same factors, which is near the dot product."""

    def __init__(self, width: int, factors: int = 128) -> None:
        super().__init__()
        self.linear = nn.Parameter(torch.zeros(2 * width))
        self.factors = nn.Parameter(torch.randn(width, factors).repeat(2, 1) / factors**0.5)

    def forward(self, reader: Tensor, article: Tensor) -> Tensor:
        x = torch.cat([reader, article], 1)
        return (
            x @ self.linear
            + ((x @ self.factors).square().sum(1) - x.square() @ self.factors.square().sum(1)) / 2
        )


PREDICTORS = {"dot": Dot, "mlp": Mlp, "fm": FactorizationMachine}


class TwoTower(Model):
    def __init__(self, settings: TowerSettings, prepared: Prepared, news: Any, user: Any) -> None:
        super().__init__(settings)
        self.news: NewsEncoder = news(settings, prepared)
        self.user: UserEncoder = user(self.news.width, settings, prepared)
        self.predictor = PREDICTORS[settings.predictor](self.news.width)
        self.gain = nn.Parameter(torch.zeros(self.news.width)) if settings.residual else None

    @property
    def label(self) -> str:
        return getattr(self.news, "label", "")

    def features(self, articles: pl.DataFrame) -> Table:
        return self.news.features(articles)

    def encode(self, features: Table) -> Table:
        encoded = self.news(features)
        return encoded | {"vector": self._scaled(encoded["vector"].float())}

    def word_weights(self, article: pl.DataFrame, user: str) -> list[tuple[str, float]]:
        return self.news.word_weights(article)

    def _scaled(self, vectors: Tensor) -> Tensor:
        return vectors if self.gain is None else F.normalize(vectors, eps=1e-6) * VECTOR_NORM

    def _articles(self, encoded: Table, requests: Requests) -> tuple[Packed, Packed]:
        """The vectors of the histories and of the candidates."""
        return Packed.gathered(encoded["vector"], requests.histories), Packed.gathered(
            encoded["vector"], requests.candidates
        )

    def score(self, encoded: Table, requests: Requests) -> Tensor:
        requests = requests if self.training or len(requests) == 1 else requests.merged()
        clicks, candidates = self._articles(encoded, requests)
        reader = self.user.per_candidate(clicks, requests.users, candidates)
        if self.gain is not None:
            reader = candidates.spread(clicks.mean()) + self.gain * reader
        return self.predictor(reader, candidates.values)

    def penalty(self) -> Tensor | float:
        return self.user.penalty()
