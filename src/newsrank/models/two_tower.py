"""A two-tower model: a news encoder, a user encoder and a predictor.

That is figure 1 of Wu et al., SIGIR 2021. The setting `residual` is not in the paper.
"""

from collections.abc import Callable
from typing import Any, ClassVar, Literal

import polars as pl
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from newsrank.core.ragged import Array
from newsrank.data.requests import Requests
from newsrank.models.base import Model
from newsrank.models.explanation import WordWeights
from newsrank.models.predictors import PREDICTORS
from newsrank.models.prepared import Prepared
from newsrank.models.settings import Count, PlmSettings, WordSettings
from newsrank.ops.packed import Packed, Table

VECTOR_NORM = 4.0  # cosines times its square are logits of a useful size
TOWER_DEFAULTS: dict[str, Any] = {"batch_size": 128, "reuse_steps": 50}


class TowerSettings(WordSettings):
    """For two-tower models."""

    attention_size: Count = 200
    """The hidden width of additive attention."""
    predictor: Literal["dot", "mlp", "fm"] = "dot"
    """How a reader's and an article's vectors make a score."""
    residual: bool = False
    """Start from the mean cosine: normalise articles, and add the history's mean to the reader."""


class PlmTowerSettings(PlmSettings, TowerSettings):
    """For two-tower models that take `--plm`."""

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
    """The tower that makes one vector of an article.

    A subclass is built from `(settings, prepared)`. It sets `width`, and defines `features` and
    `forward`. For a layer over an article's tokens, `TextEncoder` does most of that.

    Attributes:
        width: Of an article's vector.
        label: What results should say besides the model's name.

    Example:
        >>> class MeanWord(NewsEncoder):
        ...     def __init__(self, settings, prepared):
        ...         super().__init__()
        ...         self.text = Text(settings)
        ...         self.input = token_input(settings, prepared)
        ...         self.width = self.input.width
        ...
        ...     def features(self, articles):
        ...         return self.input.features(articles, self.text)
        ...
        ...     def forward(self, features):
        ...         table, tokens = self.input(features)
        ...         return {"vector": Packed.gathered(table, tokens).mean()}
    """

    width: int
    label = ""

    def features(self, articles: pl.DataFrame) -> Table:
        """As `Model.features`: all that does not depend on trained weights."""
        raise NotImplementedError

    def forward(self, features: Table) -> Table:
        """Encodes articles.

        Args:
            features: Rows of `features`.

        Returns:
            [articles, width] under "vector". In training, a scalar under "loss" joins the loss.
        """
        raise NotImplementedError

    def word_weights(self, article: pl.DataFrame) -> WordWeights:
        """The attention on each token of one article, if the encoder has any."""
        return []


class UserEncoder(nn.Module):
    """The tower that makes one vector of a reader, as wide as an article's.

    A subclass is built from `(width, settings, prepared)`. It defines `forward`, or else
    `per_candidate`.

    Example:
        >>> class MeanClick(UserEncoder):
        ...     def __init__(self, width, settings, prepared):
        ...         super().__init__()
        ...         self.project = nn.Linear(width, width)
        ...
        ...     def forward(self, clicks, users):
        ...         return self.project(clicks.mean())
    """

    def forward(self, clicks: Packed, users: Array) -> Tensor:
        """Encodes readers.

        Args:
            clicks: The article vectors of each request's history, oldest first. It may be empty.
            users: Each request's reader, by outside id. An anonymous one is "".

        Returns:
            [requests, width]
        """
        raise NotImplementedError

    def per_candidate(self, clicks: Packed, users: Array, candidates: Packed) -> Tensor:
        """Override this to let the reader's vector depend on the candidate.

        Args:
            clicks: As for `forward`.
            users: As for `forward`.
            candidates: The article vectors of each request's candidates.

        Returns:
            [candidates, width]
        """
        return candidates.spread(self(clicks, users))

    def penalty(self) -> Tensor | float:
        """A term of the loss that depends on the weights alone."""
        return 0.0


# Each encoder takes its own subclass of `TowerSettings`.
NewsEncoderBuilder = Callable[[Any, Prepared], NewsEncoder]
UserEncoderBuilder = Callable[[int, Any, Prepared], UserEncoder]


class TwoTower(Model[TowerSettings]):
    def __init__(
        self,
        settings: TowerSettings,
        prepared: Prepared,
        news: NewsEncoderBuilder,
        user: UserEncoderBuilder,
    ) -> None:
        super().__init__(settings)
        self.news = news(settings, prepared)
        width = self.news.width
        self.user = user(width, settings, prepared)
        self.predictor = PREDICTORS[settings.predictor](width)
        # How much of the user encoder's vector is added to the history's mean.
        self.gain = nn.Parameter(torch.zeros(width)) if settings.residual else None

    @property
    def label(self) -> str:
        return self.news.label

    def features(self, articles: pl.DataFrame) -> Table:
        return self.news.features(articles)

    def encode(self, features: Table) -> Table:
        encoded = self.news(features)
        vectors = self._scaled(encoded["vector"].float())
        return encoded | {"vector": vectors}

    def score(self, encoded: Table, requests: Requests) -> Tensor:
        if not self.training and len(requests) > 1:
            requests = requests.merged()  # a reader with several requests is encoded once
        clicks, candidates = self._article_vectors(encoded, requests)
        readers = self.user.per_candidate(clicks, requests.users, candidates)  # [candidates, width]
        if self.gain is not None:
            readers = candidates.spread(clicks.mean()) + self.gain * readers
        return self.predictor(readers, candidates.values)

    def word_weights(self, article: pl.DataFrame, user: str) -> WordWeights:
        return self.news.word_weights(article)

    def penalty(self) -> Tensor | float:
        return self.user.penalty()

    def _scaled(self, vectors: Tensor) -> Tensor:
        if not self.settings.residual:
            return vectors
        return F.normalize(vectors, eps=1e-6) * VECTOR_NORM

    def _article_vectors(self, encoded: Table, requests: Requests) -> tuple[Packed, Packed]:
        """Those of the histories, and those of the candidates."""
        clicks = Packed.gathered(encoded["vector"], requests.histories)
        candidates = Packed.gathered(encoded["vector"], requests.candidates)
        return clicks, candidates
