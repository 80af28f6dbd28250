"""The contract between a model and training, evaluation and serving."""

from typing import Generic, TypeVar

import polars as pl
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from newsrank.data.impressions import Protocol
from newsrank.data.requests import Requests
from newsrank.models.explanation import Contribution, HeatMap, WordWeights
from newsrank.models.settings import NeuralSettings, Settings
from newsrank.ops.hardware import choose_kernels
from newsrank.ops.packed import Table, concat
from newsrank.signals.state import Signals

SettingsT = TypeVar("SettingsT", bound=Settings)


class Model(nn.Module, Generic[SettingsT]):
    """The base of every model. Training, evaluation and serving all use the same three steps.

    A subclass is built from `(settings, prepared)`, and defines `features` and `score`. It defines
    `encode` too if it has weights that apply to an article alone. The other methods are optional.

    A `Table` is a dict of columns with a row per article, each a tensor or a `Packed`. A model's
    folder holds its parameters, its buffers and what it put in its `Prepared`, and nothing else.

    Args:
        settings: An instance of the class that the model was registered with.

    Attributes:
        protocol: "live" if `score` reads `Requests.signals`, else "static".
        costly: True if it is too slow to score every eligible article for one request. It is then
            given a shortlist.
        pairs_per_batch: About how many candidates and history clicks `score` gets at once.

    Example:
        >>> class ShortTitles(Model):
        ...     def __init__(self, settings, prepared):
        ...         super().__init__(settings)
        ...
        ...     def features(self, articles):
        ...         lengths = [float(len(title)) for title in articles["title"]]
        ...         return {"length": torch.tensor(lengths)}
        ...
        ...     def score(self, encoded, requests):
        ...         return -gather(encoded["length"], requests.candidates.values)
        >>> register("short-titles", "The shortest title first", ShortTitles, Settings)
    """

    protocol: Protocol = "static"
    costly = False
    pairs_per_batch = 8192

    def __init__(self, settings: SettingsT) -> None:
        super().__init__()
        self.settings = settings
        # It moves with the model, so that one without weights knows its device too.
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
        """The share of recommended places, from 0 to 1, that go to new articles at random."""
        return 0.0

    def new_signals(self) -> Signals:
        """Empty counters of the kind that the model reads."""
        return Signals()

    def features(self, articles: pl.DataFrame) -> Table:
        """All that does not depend on trained weights. It is worked out once per article.

        Args:
            articles: Rows of an article table. Any text may be empty.

        Returns:
            At least one column, with a row per article.
        """
        raise NotImplementedError

    def encode(self, features: Table) -> Table:
        """All else that does not depend on the reader.

        Args:
            features: Rows of `features`. Floats are on the model's device, integers on the CPU.

        Returns:
            Columns with a row per article. In training, a scalar under "loss" joins the loss.
        """
        return features

    def score(self, encoded: Table, requests: Requests) -> Tensor:
        """Scores a batch of requests.

        Args:
            encoded: Rows of `encode`.
            requests: Their histories, which may be empty, and candidates are rows of `encoded`.

        Returns:
            [candidates]. A score depends neither on padding nor on the other requests.
        """
        raise NotImplementedError

    def vectors(self, encoded: Table) -> Tensor | None:
        """[articles, width] for shortlists and maps, or None if the model has no such vectors."""
        return encoded.get("vector")

    def contributions(
        self, encoded: Table, request: Requests, candidate: int
    ) -> list[Contribution]:
        """Explains one score. `explain` shows the parts as `signals`.

        Args:
            encoded: As for `score`.
            request: As for `score`, but a single request.
            candidate: The place in `request.candidates.values` of the article to explain.

        Returns:
            Parts that add up to the score, or none if the model can't tell.
        """
        return []

    def word_weights(self, article: pl.DataFrame, user: str) -> WordWeights:
        """The attention on each token of an article. `explain` shows it as `words`.

        Args:
            article: One row of an article table.
            user: The reader's id, or "" for an anonymous one.

        Returns:
            Each token with its weight, or nothing if the model does not weigh tokens.
        """
        return []

    def heat_maps(self, click: pl.DataFrame, article: pl.DataFrame) -> list[HeatMap]:
        """How the tokens of two articles match. `explain` shows it as `heat_maps`.

        Args:
            click: One row of an article table: the past click that raised the score most.
            article: One row of an article table: the article to explain.

        Returns:
            A map per level of matching, or none if the model does not match tokens.
        """
        return []

    def penalty(self) -> Tensor | float:
        """A term of the loss that depends on the weights alone."""
        return 0.0

    def forward(
        self, features: Table, requests: Requests, reused: Table | None = None
    ) -> tuple[Tensor, Table]:
        """The training loss: the cross-entropy of the click among each request's candidates.

        Args:
            features: Of the articles that this step encodes.
            requests: With equally many candidates each, of which the first is the click. Their
                articles are the rows of `features`, followed by those of `reused`.
            reused: Encodings from earlier steps.

        Returns:
            The loss, and the encodings of `features`.
        """
        encoded = self.encode(features)
        encoder_loss = encoded.pop("loss", 0.0)
        articles = concat([encoded, reused]) if reused else encoded
        scores = self.score(articles, requests).float().view(len(requests), -1)
        click_loss = -F.log_softmax(scores, dim=1)[:, 0].mean()
        return click_loss + encoder_loss + self.penalty(), encoded


def apply_kernel_setting(model: Model) -> None:
    """Applies the setting `kernels` of the model, and of each model inside it."""
    for part in model.modules():
        if isinstance(part, Model) and isinstance(part.settings, NeuralSettings):
            choose_kernels(part, part.settings.kernels)
