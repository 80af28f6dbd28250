"""The contract between a model and training, evaluation and serving."""

from typing import Any

import polars as pl
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from newsrank.data.impressions import Protocol
from newsrank.data.requests import Requests
from newsrank.models.explanation import Contribution, HeatMap
from newsrank.ops.packed import Table, concat
from newsrank.signals.state import Signals


class Model(nn.Module):
    """Built from its settings and a `Prepared`. Subclasses define `features`, `encode` and `score`."""

    protocol: Protocol = "static"  # a live model is given `Requests.signals`
    costly = False  # too slow to score all that is live for one request
    pairs_per_batch = 8192  # candidates and history clicks scored at once

    def __init__(self, settings: Any) -> None:
        super().__init__()
        self.settings = settings
        self.register_buffer("_anchor", torch.empty(0), persistent=False)

    @property
    def device(self) -> torch.device:
        return self.get_buffer("_anchor").device

    @property
    def fields(self) -> list[str]:
        """What it reads of an article."""
        return list(getattr(self.settings, "fields", ()))

    @property
    def label(self) -> str:
        """What results should say besides the model's name."""
        return ""

    @property
    def exploration(self) -> float:
        """The share of recommended places that go to new articles, by lot."""
        return 0.0

    def new_signals(self) -> Signals:
        """Empty counters of the kind that the model reads."""
        return Signals()

    def features(self, articles: pl.DataFrame) -> Table:
        """What does not depend on trained weights, with a row per article. It is worked out once."""
        raise NotImplementedError

    def encode(self, features: Table) -> Table:
        """All else that does not depend on the reader. In training, a column "loss" is added to the loss."""
        return features

    def score(self, encoded: Table, requests: Requests) -> Tensor:
        """One score per candidate, which depends on neither padding nor the other requests."""
        raise NotImplementedError

    def vectors(self, encoded: Table) -> Tensor | None:
        """One vector per article, for shortlists and maps."""
        return encoded.get("vector")

    def contributions(
        self, encoded: Table, request: Requests, candidate: int
    ) -> list[Contribution]:
        """The score at place `candidate` of one request, in parts that add up to it."""
        return []

    def word_weights(self, article: pl.DataFrame, user: str) -> list[tuple[str, float]]:
        """The attention on each token of one article."""
        return []

    def heat_maps(self, click: pl.DataFrame, article: pl.DataFrame) -> list[HeatMap]:
        """How the tokens of one past click match those of one article."""
        return []

    def penalty(self) -> Tensor | float:
        """A term of the loss that depends on the weights alone."""
        return 0.0

    def forward(
        self, features: Table, requests: Requests, reused: Table | None = None
    ) -> tuple[Tensor, Table]:
        """The loss for requests whose first candidate is the click, and the articles' new encodings.

        The requests' articles are the rows of `features`, followed by those of `reused`.
        """
        encoded = self.encode(features)
        extra = encoded.pop("loss", 0.0)
        scores = (
            self.score(concat([encoded, reused]) if reused else encoded, requests)
            .float()
            .view(len(requests), -1)
        )
        return -F.log_softmax(scores, 1)[:, 0].mean() + extra + self.penalty(), encoded
