"""Categories as embeddings of their own, and not as words of the text."""

from collections.abc import Sequence

import polars as pl
import torch

from newsrank.models.id_embeddings import IdEmbedding, category_embedding
from newsrank.models.prepared import Prepared
from newsrank.models.settings import Count
from newsrank.models.text_encoders import CnnSettings
from newsrank.models.two_tower import PlmTowerSettings
from newsrank.ops.packed import Table

CATEGORY_FIELDS = ("category", "subcategory")
MASKING_PER_DROPOUT = 1 / 4  # losing a category takes far more from an article than dropout does


class CategorySettings(CnnSettings, PlmTowerSettings):
    category_width: Count = 100
    """The width of category embeddings."""


def category_embeddings(
    fields: Sequence[str], settings: CategorySettings, prepared: Prepared, spread: float
) -> dict[str, IdEmbedding]:
    """An embedding for each of `fields`, built in that order."""
    masking = settings.dropout * MASKING_PER_DROPOUT
    return {
        name: category_embedding(prepared, name, settings.category_width, masking, spread)
        for name in fields
    }


def category_features(embeddings: dict[str, IdEmbedding], articles: pl.DataFrame) -> Table:
    """For each field, the articles' rows in its embedding."""
    return {
        name: torch.from_numpy(embedding.rows_of(articles[name]))
        for name, embedding in embeddings.items()
    }
