"""NAML (Wu et al., IJCAI 2019).

Each field is a view of the article: a text through a CNN and attention over its words, a category
through an embedding and a dense layer. Attention weighs the views, and then a reader's clicks.

Deviations:
- The abstract stands in for the body.
- A view that an article lacks is left out of the attention.
"""

import numpy as np
import polars as pl
import torch
from torch import Tensor, nn

from newsrank.models.attention import AdditivePooling
from newsrank.models.explanation import WordWeights
from newsrank.models.neural.categories import (
    CATEGORY_FIELDS,
    CategorySettings,
    category_embeddings,
    category_features,
)
from newsrank.models.prepared import Prepared
from newsrank.models.text_encoders import CnnEncoder
from newsrank.models.two_tower import NewsEncoder
from newsrank.ops.packed import Packed, Table

CATEGORY_SPREAD = 0.1


class MultiViewEncoder(NewsEncoder):
    """The views are the texts, followed by the categories."""

    def __init__(self, settings: CategorySettings, prepared: Prepared) -> None:
        super().__init__()
        fields: list[str] = list(dict.fromkeys(settings.fields))
        text_fields = [name for name in fields if name not in CATEGORY_FIELDS]
        category_fields = [name for name in fields if name in CATEGORY_FIELDS]

        self.texts = {name: CnnEncoder(settings, prepared, [name]) for name in text_fields}
        self.width = self.texts[text_fields[0]].width if text_fields else settings.filters
        self.categories = category_embeddings(category_fields, settings, prepared, CATEGORY_SPREAD)
        self.dense = nn.ModuleDict()
        for name in category_fields:
            self.dense[name] = nn.Linear(settings.category_width, self.width, bias=False)
        # PyTorch does not look for modules in plain dicts.
        self.views = nn.ModuleList([*self.texts.values(), *self.categories.values()])
        self.pool = AdditivePooling(self.width, settings.attention_size)

    def features(self, articles: pl.DataFrame) -> Table:
        features = category_features(self.categories, articles)
        for name, encoder in self.texts.items():
            for key, column in encoder.features(articles).items():
                features[f"{name}.{key}"] = column
        features["present"] = self._has_view(articles)
        return features

    def forward(self, features: Table) -> Table:
        views = []  # each [articles, width]
        for name, encoder in self.texts.items():
            views.append(encoder(_columns_under(f"{name}.", features))["vector"])
        for name, embedding in self.categories.items():
            embedded = embedding(features[name].numpy())
            views.append(self.dense[name](embedded).relu())
        return {"vector": self.pool(_present_views(views, features["present"]))}

    def word_weights(self, article: pl.DataFrame) -> WordWeights:
        """Those of the first text."""
        encoders = list(self.texts.values())
        return encoders[0].word_weights(article) if encoders else []

    def _has_view(self, articles: pl.DataFrame) -> Tensor:
        """[articles, views]"""
        by_view = []
        for encoder in self.texts.values():
            by_view.append([bool(text) for text in encoder.text.of(articles)])
        for name in self.categories:
            by_view.append((articles[name] != "").to_list())
        return torch.tensor(by_view).T.contiguous()


def _columns_under(prefix: str, features: Table) -> Table:
    return {
        key.removeprefix(prefix): column
        for key, column in features.items()
        if key.startswith(prefix)
    }


def _present_views(views: list[Tensor], has_view: Tensor) -> Packed:
    """For each article, a sequence of the views that it has."""
    stacked = torch.stack(views, dim=1)  # [articles, views, width]
    offsets = np.arange(len(stacked) + 1) * len(views)
    all_views = Packed(stacked.flatten(0, 1), offsets)
    present = all_views.layout.where(has_view.numpy().ravel())
    return Packed.gathered(all_views.values, present)
