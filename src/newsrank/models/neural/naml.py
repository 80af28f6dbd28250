"""NAML (Wu et al., IJCAI 2019): each field is a view of the article, and attention weighs the views.

Deviations: the abstract stands in for the body, and a view that an article lacks is left out of the attention.
"""

import numpy as np
import polars as pl
import torch
from torch import nn

from newsrank.models.attention import AdditivePooling
from newsrank.models.inputs import categories
from newsrank.models.prepared import Prepared
from newsrank.models.settings import Count
from newsrank.models.text_encoders import CnnEncoder, CnnSettings
from newsrank.models.two_tower import NewsEncoder, PlmTowerSettings
from newsrank.ops.packed import Packed, Table

CATEGORIES = ("category", "subcategory")


class CategorySettings(CnnSettings, PlmTowerSettings):
    category_width: Count = 100
    """The width of category embeddings."""


class MultiViewEncoder(NewsEncoder):
    def __init__(self, settings: CategorySettings, prepared: Prepared) -> None:
        super().__init__()
        fields = dict.fromkeys(settings.fields)
        self.texts = {
            name: CnnEncoder(settings, prepared, [name])
            for name in fields
            if name not in CATEGORIES
        }
        self.width = next(iter(self.texts.values())).width if self.texts else settings.filters
        size = settings.category_width
        self.kinds = {
            name: categories(prepared, name, size, settings.dropout / 4, 0.1)
            for name in fields
            if name in CATEGORIES
        }
        self.dense = nn.ModuleDict(
            {name: nn.Linear(size, self.width, bias=False) for name in self.kinds}
        )
        self.views = nn.ModuleList([*self.texts.values(), *self.kinds.values()])
        self.pool = AdditivePooling(self.width, settings.attention_size)

    def features(self, articles: pl.DataFrame) -> Table:
        table: Table = {
            name: torch.from_numpy(kind.find(articles[name])) for name, kind in self.kinds.items()
        }
        for name, view in self.texts.items():
            table |= {f"{name}.{key}": column for key, column in view.features(articles).items()}
        present = [[bool(text) for text in view.text.of(articles)] for view in self.texts.values()]
        present += [(articles[name] != "").to_list() for name in self.kinds]
        return table | {"present": torch.tensor(present).T.contiguous()}

    def forward(self, features: Table) -> Table:
        views = []
        for name, view in self.texts.items():
            own = {
                key.removeprefix(f"{name}."): x
                for key, x in features.items()
                if key.startswith(f"{name}.")
            }
            views.append(view(own)["vector"])
        views += [
            self.dense[name](kind(features[name].numpy())).relu()
            for name, kind in self.kinds.items()
        ]
        every = Packed(
            torch.stack(views, 1).flatten(0, 1), np.arange(len(views[0]) + 1) * len(views)
        )
        present = every.layout.where(features["present"].numpy().ravel())
        return {"vector": self.pool(Packed.gathered(every.values, present))}

    def word_weights(self, article: pl.DataFrame) -> list[tuple[str, float]]:
        return next(iter(self.texts.values())).word_weights(article) if self.texts else []
