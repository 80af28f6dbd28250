"""FIM (Wang et al., ACL 2020): fine-grained interest matching for neural news recommendation.

Stacked dilated convolutions give every token of an article a vector at each of several levels
(section 3.2.1, `encode`). Each past click is matched with the candidate token by token and level by
level, and 3D convolutions turn those matches into a score (sections 3.2.2 and 3.2.3, `Head`).

Deviations:
- The 3D convolutions are zero-padded, pooling rounds up and the newest click comes first, so that
  every click and token reaches the score.
- Categories stand before the title.
- With `plm`, which the paper lacks, a language model's token states replace the word vectors.
"""

from typing import Any, ClassVar, Literal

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
from newsrank.models.explanation import HeatMap
from newsrank.models.inputs import token_input
from newsrank.models.neural.fim.fast_head import fast_scores
from newsrank.models.neural.fim.head import Head
from newsrank.models.prepared import Prepared
from newsrank.models.settings import Count, PlmSettings, Several
from newsrank.ops.layers import Convolution
from newsrank.ops.packed import Packed, Table, gather, to_device
from newsrank.ops.simd import whole_vectors


class FimSettings(PlmSettings):
    WITH_PLM: ClassVar[dict[str, Any]] = {"epochs": 2, "learning_rate": 3e-4}

    dilations: Several[Count] = (1, 2, 3)
    """The dilation of each stacked convolution over tokens."""
    filters: Count = 150
    """Filters of each of those convolutions."""
    window: Count = 3
    """Tokens that each of them spans."""
    levels: Literal["all", "first", "last"] = "all"
    """Match the embeddings and every convolution's output, or only the first or last output."""
    filters_3d: Several[Count] = (32, 16)
    """Filters of each 3D convolution."""
    window_3d: int = Field(3, ge=1, le=7)
    """The side of the 3D convolutions' window."""


class Fim(Model):
    costly = True
    pairs_per_batch = 1024

    def __init__(self, settings: FimSettings, prepared: Prepared) -> None:
        super().__init__(settings)
        self.text = Text(settings, limit=settings.tokens)
        self.input = token_input(settings, prepared, special=False)

        self.dilations = settings.dilations
        if settings.levels == "first":
            self.dilations = settings.dilations[:1]
        widths = [self.input.width] + [settings.filters] * len(self.dilations)  # of each level
        self.convolutions = nn.ModuleList(
            Convolution(width, settings.filters, settings.window, dilation)
            for width, dilation in zip(widths[:-1], self.dilations, strict=True)
        )
        self.norms = nn.ModuleList(nn.LayerNorm(settings.filters) for _ in self.dilations)

        self.matched_levels = slice(None) if settings.levels == "all" else slice(-1, None)
        self.head = Head(
            widths=[whole_vectors(width) for width in widths[self.matched_levels]],
            scale=settings.filters**-0.5,
            history=settings.history,
            tokens=settings.tokens,
            filters=settings.filters_3d,
            window=settings.window_3d,
        )

    def features(self, articles: pl.DataFrame) -> Table:
        return self.input.features(articles, self.text)

    def encode(self, features: Table) -> Table:
        """Hierarchical dilated convolution (equation 1)."""
        table, tokens = self.input(features)  # each token is a row of the table
        levels = [gather(table, tokens.values)]  # each [tokens, width]
        for convolution, norm in zip(self.convolutions, self.norms, strict=True):
            level = norm(convolution(table, tokens).relu_())
            levels.append(level)
            table = level
            tokens = tokens.with_values(np.arange(len(level)))  # from here on, a row of its own
        return {"levels": Packed(_side_by_side(levels[self.matched_levels]), tokens.offsets)}

    def score(self, encoded: Table, requests: Requests) -> Tensor:
        levels = encoded["levels"]
        histories = _newest_first(requests.histories)
        if self.head.uses_kernels(levels.values):
            return fast_scores(self.head, levels, histories, requests.candidates)
        return self.head(levels, histories, requests.candidates)

    def vectors(self, encoded: Table) -> Tensor:
        """The mean of an article's tokens, at the lowest level that is matched."""
        lowest_width = self.head.widths[0]
        return F.normalize(encoded["levels"].mean()[:, :lowest_width])

    def heat_maps(self, click: pl.DataFrame, article: pl.DataFrame) -> list[HeatMap]:
        """The matching matrices of one click and one article, as in the paper's figure 5."""
        click_tokens = self.input.pieces(click, self.text)
        article_tokens = self.input.pieces(article, self.text)
        if not (click_tokens and article_tokens):
            return []
        features = self.features(pl.concat([click, article]))
        levels = self.encode(to_device(features, self.device))["levels"]
        (image,) = self.head.images(levels, histories=Ragged.of([[0]]), candidates=Ragged.of([[1]]))
        matrices = image[:, 0, : len(click_tokens), : len(article_tokens)]  # one for each level
        return [
            HeatMap(name, click_tokens, article_tokens, matrix.tolist())
            for name, matrix in zip(self._level_names(), matrices, strict=True)
        ]

    def _level_names(self) -> list[str]:
        names = ["Embeddings"]
        for number, dilation in enumerate(self.dilations, 1):
            names.append(f"Convolution {number}, dilation {dilation}")
        return names[self.matched_levels]


def _side_by_side(levels: list[Tensor]) -> Tensor:
    """Each level is filled up to the kernels' whole vectors. Zeros change no dot product."""
    parts = []
    for level in levels:
        tokens, width = level.shape
        zeros = level.new_zeros(tokens, whole_vectors(width) - width)
        parts += [level, zeros]
    return torch.cat(parts, 1)


def _newest_first(histories: Ragged) -> Ragged:
    last_clicks = histories.offsets[1:] - 1
    reversed_places = last_clicks[histories.rows] - histories.positions
    return histories.with_values(histories.values[reversed_places])
