"""News encoders that read an article as one sequence: tokens, then context, then pooling."""

from collections.abc import Sequence
from typing import Generic, TypeVar

import polars as pl
from torch import Tensor, nn

from newsrank.core.ragged import Ragged
from newsrank.models.article_text import Text
from newsrank.models.attention import AdditivePooling
from newsrank.models.explanation import WordWeights
from newsrank.models.inputs import token_input
from newsrank.models.prepared import Prepared
from newsrank.models.settings import Count
from newsrank.models.two_tower import NewsEncoder, TowerSettings
from newsrank.ops.layers import Convolution, Dropout
from newsrank.ops.packed import Packed, Table, gather, to_device

TowerSettingsT = TypeVar("TowerSettingsT", bound=TowerSettings)


class TextEncoder(NewsEncoder, Generic[TowerSettingsT]):
    """Word vectors, a layer that puts them in context, and pooling.

    A subclass defines `build_context`. With the setting `plm`, the language model takes the place
    of both the word vectors and that layer.

    Args:
        settings: The model's. Those derived from `PlmTowerSettings` offer `plm` and `pooling`.
        prepared: The model's.
        fields: What it reads of an article, in place of the setting `fields`.

    Example:
        >>> class AttentionEncoder(TextEncoder):
        ...     def build_context(self, settings):
        ...         return SelfAttention(self.input.width, 256, heads=8), 256
    """

    context: nn.Module | None

    def __init__(
        self, settings: TowerSettingsT, prepared: Prepared, fields: Sequence[str] | None = None
    ) -> None:
        super().__init__()
        self.text = Text(settings, fields)
        self.input = token_input(settings, prepared)
        if settings.language_model():
            self.context = None
            self.width = self.input.width
            self.dropout = Dropout(0)
        else:
            self.context, self.width = self.build_context(settings)
            self.dropout = Dropout(settings.dropout)
        self.pooling: str = getattr(settings, "pooling", "attention")
        self.attention = self.build_attention(settings) if self.pooling == "attention" else None

    def build_context(self, settings: TowerSettingsT) -> tuple[nn.Module, int]:
        """Builds the layer over word vectors, which have `self.input.width` numbers each.

        Returns:
            The layer, and the width of its states. It is called with a table of word vectors and
            each article's tokens as a `Ragged` of that table's rows. It gives a `Packed` with a
            state per token.
        """
        raise NotImplementedError

    def build_attention(self, settings: TowerSettingsT) -> AdditivePooling | None:
        return AdditivePooling(self.width, settings.attention_size)

    def features(self, articles: pl.DataFrame) -> Table:
        return self.input.features(articles, self.text)

    def states(self, features: Table) -> Packed:
        """[tokens, width], article by article."""
        table, tokens = self.input(features)
        if self.context is None:
            states = Packed(table, tokens.offsets)
        else:
            states = self.context(table, tokens)
        return states.with_values(self.dropout(states.values))

    def pool(self, states: Packed) -> Tensor:
        """[articles, width]"""
        if self.attention is not None:
            return self.attention(states)
        if self.pooling == "cls":
            first_tokens = states.offsets[:-1]
            return gather(states.values, first_tokens)
        return states.mean()

    def forward(self, features: Table) -> Table:
        return {"vector": self.pool(self.states(features))}

    def word_weights(self, article: pl.DataFrame) -> WordWeights:
        if self.attention is None:
            return []
        features = to_device(self.features(article), self.attention.query.device)
        return self.with_tokens(article, self.attention.weights(self.states(features)))

    def with_tokens(self, article: pl.DataFrame, weights: Tensor) -> WordWeights:
        """Pairs each token of one article with its weight."""
        tokens = self.input.pieces(article, self.text)
        return list(zip(tokens, weights.tolist(), strict=True))


class CnnSettings(TowerSettings):
    """For two-tower models with a `CnnEncoder`."""

    filters: Count = 400
    """Filters of the convolution over words."""
    window: Count = 3
    """Words that the convolution spans."""


class WordConvolution(Convolution):
    def forward(self, table: Tensor, sequences: Ragged) -> Packed:  # type: ignore[override]
        states = super().forward(table, sequences).relu_()  # [tokens, filters]
        return Packed(states, sequences.offsets)


class CnnEncoder(TextEncoder[CnnSettings]):
    """A convolution over word vectors, and additive attention over its states."""

    def build_context(self, settings: CnnSettings) -> tuple[nn.Module, int]:
        convolution = WordConvolution(self.input.width, settings.filters, settings.window)
        return convolution, settings.filters
