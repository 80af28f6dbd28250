"""FIM (Wang et al., ACL 2020): fine-grained interest matching between every past click and the candidate.

Deviations: the 3D convolutions are zero-padded, pooling rounds up and the newest click comes first, so that every
click and token reaches the score. Categories stand before the title. With `plm`, which the paper lacks, a language
model's token states take the place of the word vectors.
"""

from itertools import pairwise
from typing import Any, ClassVar, Literal

import numpy as np
import polars as pl
import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from newsrank.core.ragged import Ragged
from newsrank.data.requests import Requests
from newsrank.models.base import Model
from newsrank.models.explanation import HeatMap
from newsrank.models.inputs import Text, token_input
from newsrank.models.neural.fim.fast_head import fast_scores
from newsrank.models.neural.fim.head import Head
from newsrank.models.prepared import Prepared
from newsrank.models.settings import Count, PlmSettings, Several
from newsrank.ops.layers import Convolution
from newsrank.ops.packed import Packed, Table, gather, to_device
from newsrank.ops.simd import LANES


class FimSettings(PlmSettings):
    WITH_PLM: ClassVar[dict[str, Any]] = {"epochs": 2, "learning_rate": 3e-4}

    dilations: Several[Count] = (1, 2, 3)
    """The dilation of each stacked convolution over tokens."""
    filters: Count = 150
    """Filters of each of those convolutions."""
    window: Count = 3
    """Tokens that each of them spans."""
    levels: Literal["all", "first", "last"] = "all"
    """Match the embeddings and every convolution's output, or only the first or last convolution's."""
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
        dilations = settings.dilations[:1] if settings.levels == "first" else settings.dilations
        widths = [self.input.width, *[settings.filters] * len(dilations)]
        layers = zip(pairwise(widths), dilations, strict=True)
        self.convolutions = nn.ModuleList(
            Convolution(a, b, settings.window, dilation) for (a, b), dilation in layers
        )
        self.norms = nn.ModuleList(nn.LayerNorm(settings.filters) for _ in dilations)
        self.kept = slice(None) if settings.levels == "all" else slice(-1, None)
        padded = [
            width + -width % LANES for width in widths[self.kept]
        ]  # zeros change no dot product
        scale = settings.filters**-0.5
        self.head = Head(
            padded,
            scale,
            settings.history,
            settings.tokens,
            settings.filters_3d,
            settings.window_3d,
        )

    def features(self, articles: pl.DataFrame) -> Table:
        return self.input.features(articles, self.text)

    def encode(self, features: Table) -> Table:
        table, tokens = self.input(features)
        levels = [gather(table, tokens.values)]  # each [tokens, width]
        for convolution, norm in zip(self.convolutions, self.norms, strict=True):
            table = norm(convolution(table, tokens).relu_())
            tokens = tokens.with_values(np.arange(len(table)))
            levels.append(table)
        parts = [
            x
            for level in levels[self.kept]
            for x in (level, level.new_zeros(len(level), -level.shape[1] % LANES))
        ]
        return {"levels": Packed(torch.cat(parts, 1), tokens.offsets)}

    def vectors(self, encoded: Table) -> Tensor:
        return F.normalize(encoded["levels"].mean()[:, : self.head.widths[0]])

    def score(self, encoded: Table, requests: Requests) -> Tensor:
        histories = newest_first(requests.histories)
        if self.head.uses_kernels(encoded["levels"].values):
            return fast_scores(self.head, encoded["levels"], histories, requests.candidates)
        return self.head(encoded["levels"], histories, requests.candidates)

    def heat_maps(self, click: pl.DataFrame, article: pl.DataFrame) -> list[HeatMap]:
        read = self.input.pieces(click, self.text)
        shown = self.input.pieces(article, self.text)
        if not (read and shown):
            return []
        features = self.features(pl.concat([click, article]))
        levels = self.encode(to_device(features, self.device))["levels"]
        images = self.head.image(levels, Ragged.of([[0]]), Ragged.of([[1]]))
        image = images[0, :, 0, : len(read), : len(shown)]
        convolutions = enumerate(self.settings.dilations[: len(self.convolutions)], 1)
        names = [
            "Embeddings",
            *(f"Convolution {number}, dilation {dilation}" for number, dilation in convolutions),
        ]
        return [
            HeatMap(name, read, shown, level.tolist())
            for name, level in zip(names[self.kept], image, strict=True)
        ]


def newest_first(histories: Ragged) -> Ragged:
    return histories.with_values(
        histories.values[histories.offsets[1:][histories.rows] - 1 - histories.positions]
    )
