"""News encoders that read an article as one sequence: tokens, then context, then pooling."""

from collections.abc import Sequence
from typing import Any

import polars as pl
from torch import Tensor, nn

from newsrank.core.ragged import Ragged
from newsrank.models.attention import AdditivePooling, SelfAttention
from newsrank.models.inputs import Text, token_input
from newsrank.models.prepared import Prepared
from newsrank.models.settings import Count
from newsrank.models.two_tower import NewsEncoder, TowerSettings
from newsrank.ops.layers import Convolution, Dropout
from newsrank.ops.packed import Packed, Table, gather, to_device


class CnnSettings(TowerSettings):
    filters: Count = 400
    """Filters of the convolution over words."""
    window: Count = 3
    """Words that the convolution spans."""


class TextEncoder(NewsEncoder):
    """With `plm`, the language model takes the place of the word vectors and of the context layer."""

    def __init__(
        self, settings: Any, prepared: Prepared, fields: Sequence[str] | None = None
    ) -> None:
        super().__init__()
        self.text = Text(settings, fields)
        self.input = token_input(settings, prepared)
        with_plm = getattr(settings, "plm", None)
        self.context: nn.Module | None
        self.context, self.width = (
            (None, self.input.width) if with_plm else self.build_context(settings)
        )
        self.dropout = Dropout(0 if with_plm else settings.dropout)
        self.pooling = getattr(settings, "pooling", "attention")
        self.attention = self.build_attention(settings) if self.pooling == "attention" else None

    def build_context(self, settings: Any) -> tuple[nn.Module, int]:
        """A layer from (table, sequences of its rows) to packed word states, and their width."""
        raise NotImplementedError

    def build_attention(self, settings: Any) -> AdditivePooling | None:
        return AdditivePooling(self.width, settings.attention_size)

    def features(self, articles: pl.DataFrame) -> Table:
        return self.input.features(articles, self.text)

    def states(self, features: Table) -> Packed:
        table, tokens = self.input(features)
        states = (
            Packed(table, tokens.offsets) if self.context is None else self.context(table, tokens)
        )
        return states.with_values(self.dropout(states.values))

    def pool(self, states: Packed) -> Tensor:
        if self.attention is not None:
            return self.attention(states)
        return (
            gather(states.values, states.offsets[:-1]) if self.pooling == "cls" else states.mean()
        )

    def forward(self, features: Table) -> Table:
        return {"vector": self.pool(self.states(features))}

    def word_weights(self, article: pl.DataFrame) -> list[tuple[str, float]]:
        if self.attention is None:
            return []
        weights = self.attention.weights(
            self.states(to_device(self.features(article), self.attention.query.device))
        )
        return list(zip(self.input.pieces(article, self.text), weights.tolist(), strict=True))


class WordConvolution(Convolution):
    def forward(self, table: Tensor, sequences: Ragged) -> Packed:  # type: ignore[override]
        return Packed(super().forward(table, sequences).relu_(), sequences.offsets)


class CnnEncoder(TextEncoder):
    def build_context(self, settings: CnnSettings) -> tuple[nn.Module, int]:
        return WordConvolution(
            self.input.width, settings.filters, settings.window
        ), settings.filters


class SelfAttentionEncoder(TextEncoder):
    def build_context(self, settings: Any) -> tuple[nn.Module, int]:
        return SelfAttention(self.input.width, settings.width, settings.heads), settings.width
