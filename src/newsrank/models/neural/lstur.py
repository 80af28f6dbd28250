"""LSTUR (An et al., ACL 2019): a GRU over recent clicks, with a long-term embedding of the reader.

Deviation: a masked or unknown reader gets one trained default, where the paper uses zeros.
"""

from typing import Literal

import polars as pl
import torch
from torch import Tensor, nn

from newsrank.core.errors import UserError
from newsrank.core.ragged import Array
from newsrank.models.inputs import Lookup, categories, readers
from newsrank.models.neural.naml import CATEGORIES, CategorySettings
from newsrank.models.prepared import Prepared
from newsrank.models.settings import Rate
from newsrank.models.text_encoders import CnnEncoder
from newsrank.models.two_tower import UserEncoder
from newsrank.models.user_encoders import Gru
from newsrank.ops.packed import Packed, Table


class LsturSettings(CategorySettings):
    variant: Literal["ini", "con"] = "ini"
    """The reader's embedding is the GRU's first state (`ini`), or is joined to its last (`con`)."""
    reader_masking: Rate = 0.5
    """How often training hides the reader's embedding."""


class TitleAndCategories(CnnEncoder):
    def __init__(self, settings: LsturSettings, prepared: Prepared) -> None:
        if not (text := [name for name in settings.fields if name not in CATEGORIES]):
            raise UserError("LSTUR needs some text. Add title to the setting fields.")
        super().__init__(settings, prepared, text)
        size, masked = settings.category_width, settings.dropout / 4
        self.kinds: dict[str, Lookup] = {
            name: categories(prepared, name, size, masked, 0.02)
            for name in CATEGORIES
            if name in settings.fields
        }
        self.tables = nn.ModuleDict(self.kinds)
        self.width += size * len(self.kinds)

    def features(self, articles: pl.DataFrame) -> Table:
        kinds = {
            name: torch.from_numpy(kind.find(articles[name])) for name, kind in self.kinds.items()
        }
        return super().features(articles) | kinds

    def forward(self, features: Table) -> Table:
        kinds = [kind(features[name].numpy()) for name, kind in self.kinds.items()]
        return {"vector": torch.cat([self.pool(self.states(features)), *kinds], 1)}


class LongAndShortTerm(UserEncoder):
    def __init__(self, width: int, settings: LsturSettings, prepared: Prepared) -> None:
        super().__init__()
        self.joined = settings.variant == "con"
        long_term = width // 2 if self.joined else width
        self.gru = Gru(width, width - long_term if self.joined else width)
        self.readers = readers(prepared, long_term, settings.reader_masking, spread=0)

    def forward(self, clicks: Packed, users: Array) -> Tensor:
        long_term = self.readers(self.readers.find(users))
        return (
            torch.cat([self.gru(clicks), long_term], 1)
            if self.joined
            else self.gru(clicks, long_term)
        )
