"""What the pipeline knows of each article, whether it came from a table or from a store."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

import numpy as np
import polars as pl

from newsrank.core.hashing import hash_ids
from newsrank.core.ragged import Array
from newsrank.core.time import ALWAYS, NEVER

BLANK = 0  # the code of the name ""
_UNUSED = -1  # a code that no article has


@dataclass(frozen=True)
class NamedColumn:
    """A name per article, such as its section, held as numbers."""

    codes: Array
    code_by_name: Mapping[str, int]

    @staticmethod
    def of(column: pl.Series) -> "NamedColumn":
        names = sorted({"", *column.unique()})
        codes = column.cast(pl.Enum(names)).to_physical().to_numpy().astype(np.int64)
        return NamedColumn(codes, {name: code for code, name in enumerate(names)})

    def code(self, name: str) -> int:
        return self.code_by_name.get(name, _UNUSED)

    def among(self, names: Iterable[str]) -> Array:
        """Marks the articles that have one of these names."""
        return np.isin(self.codes, [self.code(name) for name in names])


@dataclass(frozen=True)
class ArticleColumns:
    """Arrays with a value per article. Inside the pipeline, an article is its row in them."""

    row_by_id: Mapping[str, int]
    title: Callable[[int], str]
    hashes: Array  # of the ids, to settle ties
    section: NamedColumn
    market: NamedColumn
    embargo: Array  # the time before which it may not be shown
    expires: Array  # NEVER, or the time until which it is shown, whatever its age
    unknown: Array  # events or rules name it, but it was never described
    deleted: Array
    encoding: Array  # it has only just arrived, and the model can't score it yet

    @staticmethod
    def of(articles: pl.DataFrame) -> "ArticleColumns":
        """From a dataset's article table."""
        ids = articles["id"].to_list()
        return ArticleColumns(
            row_by_id={id: row for row, id in enumerate(ids)},
            title=articles["title"].item,
            hashes=hash_ids(ids),
            section=NamedColumn.of(articles["category"]),
            market=NamedColumn.of(articles["market"]),
            embargo=articles["published"].dt.epoch("us").fill_null(ALWAYS).to_numpy(),
            expires=articles["expires"].dt.epoch("us").fill_null(NEVER).to_numpy(),
            unknown=articles["missing"].to_numpy(),
            deleted=articles["deleted"].to_numpy(),
            encoding=np.zeros(len(articles), bool),
        )

    def __len__(self) -> int:
        return len(self.hashes)

    def mask(self, rows: Array) -> Array:
        marked = np.zeros(len(self), bool)
        marked[rows] = True
        return marked
