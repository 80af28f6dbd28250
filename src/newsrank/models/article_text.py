"""The text that a model reads of an article."""

from collections.abc import Sequence
from typing import get_args

import polars as pl

from newsrank.models.settings import FieldName, TextSettings


class Text:
    """Some fields of an article as one string. Categories come first, so truncation spares them.

    Args:
        settings: Says which fields are read, and how many tokens are kept.
        fields: Replaces the setting `fields`.
        limit: Replaces the number of tokens that the settings allow for these fields.

    Example:
        >>> Text(TextSettings(fields=("title", "category"))).of(articles)
        ['sports United win the cup']
    """

    def __init__(
        self, settings: TextSettings, fields: Sequence[str] | None = None, limit: int | None = None
    ) -> None:
        chosen = settings.fields if fields is None else fields
        self.fields: list[str] = [name for name in get_args(FieldName) if name in chosen]
        self.limit = limit or _token_limit(settings, self.fields)

    def of(self, articles: pl.DataFrame) -> list[str]:
        """A string per article."""
        parts = [_column(name).replace("", None) for name in self.fields]
        joined = pl.concat_str(parts, separator=" ", ignore_nulls=True)
        return articles.select(joined).to_series().to_list()


def _token_limit(settings: TextSettings, fields: Sequence[str]) -> int:
    limit = 0
    if "abstract" in fields:
        limit += settings.abstract_tokens
    if any(name != "abstract" for name in fields):
        limit += settings.tokens
    return limit


def _column(field: str) -> pl.Expr:
    if field == "entities":
        return pl.col("mentions").list.join(", ")
    return pl.col(field)
