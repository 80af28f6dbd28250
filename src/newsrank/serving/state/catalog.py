"""A worker's articles. Row 0 stands for every id that the server has never heard of."""

import zlib
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import polars as pl

from newsrank.core.ragged import Array, grown
from newsrank.core.time import NEVER
from newsrank.data.articles import SCHEMA, as_articles

UNKNOWN = 0
_COLUMNS = {
    "hash": 0,
    "seq": 0,
    "section": 0,
    "market": 0,
    "born": NEVER,
    "embargo": 0,
    "deleted": 0,
}


class Codes(dict[str, int]):
    def __missing__(self, name: str) -> int:
        self[name] = len(self)
        return self[name]


class Catalog:
    """An id that only events have named has a row too, with no record, and a `seq` of 0."""

    def __init__(self) -> None:
        self.ids: list[str] = []
        self.records: list[Any] = []
        self.rows: dict[str, int] = {}
        self.by_hash: dict[int, list[int]] = {}
        self.sections, self.markets = Codes({"": 0}), Codes({"": 0})
        self.version = 0
        self._columns = {name: np.zeros(0, np.int64) for name in _COLUMNS}
        self.add([""])

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, column: str) -> Array:
        return self._columns[column][: len(self.ids)]

    def find(self, ids: Iterable[str]) -> Array:
        return np.array([self.rows.get(id, UNKNOWN) for id in ids], np.int32)

    def add(self, ids: Sequence[str]) -> Array:
        first = len(self.ids)
        if new := [id for id in dict.fromkeys(ids) if id not in self.rows]:
            self._columns = {
                name: grown(self._columns[name], first + len(new), fill)
                for name, fill in _COLUMNS.items()
            }
            for row, id in enumerate(new, first):
                self.rows[id], self._columns["hash"][row] = row, zlib.crc32(id.encode())
                self.by_hash.setdefault(int(self._columns["hash"][row]), []).append(row)
            self.ids += new
            self.records += [None] * len(new)
        return self.find(ids)

    def update(self, records: Sequence[Any]) -> Array:
        """Takes rows of the store's article table."""
        rows = self.add([record.id for record in records])
        for row, x in zip(rows, records, strict=True):
            self.records[row] = x
            born = NEVER if x.born is None else x.born
            values = (
                x.seq,
                self.sections[x.category],
                self.markets[x.market],
                born,
                x.published or 0,
                x.deleted,
            )
            for name, value in zip(list(_COLUMNS)[1:], values, strict=True):
                self._columns[name][row] = value
        self.version += 1
        return rows

    def title(self, row: int) -> str:
        return self.records[row].title if self.records[row] else ""

    def category(self, row: int) -> str:
        return self.records[row].category if self.records[row] else ""

    def frame(self, rows: Array) -> pl.DataFrame:
        """What a model reads of these articles."""
        names = [name for name in SCHEMA if name not in ("id", "published", "missing")]
        columns = {
            name: pl.Series(
                [getattr(self.records[row], name, None) for row in rows], dtype=SCHEMA[name]
            )
            for name in names
        }
        return as_articles(
            pl.DataFrame(
                columns | {"id": [self.ids[row] for row in rows], "missing": self["seq"][rows] == 0}
            )
        )
