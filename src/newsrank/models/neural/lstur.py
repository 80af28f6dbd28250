"""LSTUR (An et al., ACL 2019).

An article is its title, through a CNN and attention, joined to its categories' embeddings. A GRU
over recent clicks gives the reader's short-term interest, and an embedding their long-term one.

Deviation: a masked or unknown reader gets one trained default, where the paper uses zeros.
"""

from typing import Literal

import polars as pl
import torch
from torch import Tensor, nn

from newsrank.core.errors import UserError
from newsrank.core.ragged import Array
from newsrank.models.id_embeddings import reader_embedding
from newsrank.models.neural.categories import (
    CATEGORY_FIELDS,
    CategorySettings,
    category_embeddings,
    category_features,
)
from newsrank.models.prepared import Prepared
from newsrank.models.settings import Rate
from newsrank.models.text_encoders import CnnEncoder
from newsrank.models.two_tower import UserEncoder
from newsrank.models.user_encoders import Gru
from newsrank.ops.packed import Packed, Table

CATEGORY_SPREAD = 0.02


class LsturSettings(CategorySettings):
    variant: Literal["ini", "con"] = "ini"
    """The reader's embedding is the GRU's first state (`ini`), or is joined to its last (`con`)."""
    reader_masking: Rate = 0.5
    """How often training hides the reader's embedding."""


class TitleAndCategories(CnnEncoder):
    def __init__(self, settings: LsturSettings, prepared: Prepared) -> None:
        text_fields = [name for name in settings.fields if name not in CATEGORY_FIELDS]
        category_fields = [name for name in CATEGORY_FIELDS if name in settings.fields]
        if not text_fields:
            raise UserError("LSTUR needs some text. Add title to the setting fields.")
        super().__init__(settings, prepared, text_fields)
        self.categories = category_embeddings(category_fields, settings, prepared, CATEGORY_SPREAD)
        # PyTorch does not look for modules in plain dicts.
        self.tables = nn.ModuleDict(self.categories)
        self.width += settings.category_width * len(category_fields)

    def features(self, articles: pl.DataFrame) -> Table:
        return super().features(articles) | category_features(self.categories, articles)

    def forward(self, features: Table) -> Table:
        categories = []  # each [articles, category width]
        for name, embedding in self.categories.items():
            categories.append(embedding(features[name].numpy()))
        title = self.pool(self.states(features))  # [articles, filters]
        return {"vector": torch.cat([title, *categories], dim=1)}


class LongAndShortTerm(UserEncoder):
    def __init__(self, width: int, settings: LsturSettings, prepared: Prepared) -> None:
        super().__init__()
        self.variant = settings.variant
        if self.variant == "con":
            long_term_width = width // 2
            short_term_width = width - long_term_width
        else:
            long_term_width = width
            short_term_width = width
        self.gru = Gru(width, short_term_width)
        self.readers = reader_embedding(
            prepared, long_term_width, settings.reader_masking, spread=0
        )

    def forward(self, clicks: Packed, users: Array) -> Tensor:
        long_term = self.readers(self.readers.rows_of(users))  # [requests, long-term width]
        if self.variant == "con":
            short_term = self.gru(clicks)
            return torch.cat([short_term, long_term], dim=1)
        return self.gru(clicks, first=long_term)
