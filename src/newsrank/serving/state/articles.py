"""A worker's articles, each with a row number that stands for it everywhere else."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from newsrank.core.hashing import hash_id, hash_ids
from newsrank.core.ragged import Array, grown
from newsrank.core.time import NEVER
from newsrank.data.articles import SCHEMA, TEXT, as_articles
from newsrank.ranking.articles import ArticleColumns, NamedColumn
from newsrank.store.articles import StoredArticle

UNKNOWN = 0  # the row of every id that the server has never heard of
_FIELDS_FOR_MODELS = (*TEXT, "entities", "mentions")
_TIMES = ("born", "updated", "expires")


class Columns(NamedTuple):
    """An integer for each row."""

    hash: Array  # of the id
    seq: Array  # of the article's last change; 0 if it has no record
    section: Array  # see `ArticleIndex.section_codes`
    market: Array  # see `ArticleIndex.market_codes`
    born: Array  # its stated `published`, or else when the server first got it; NEVER if neither
    updated: Array  # NEVER if none is stated
    expires: Array  # likewise
    embargo: Array  # when it ends
    deleted: Array


class Codes(dict[str, int]):
    """Numbers names as they are first looked up. The blank name is 0."""

    def __init__(self) -> None:
        super().__init__({"": 0})

    def __missing__(self, name: str) -> int:
        self[name] = len(self)
        return self[name]

    def names(self) -> list[str]:
        """Sorted, without the blank."""
        return sorted(name for name in self if name)


class ArticleIndex:
    """An id that only events have named has a row too, but no record.

    An article's other ids, which feeds gave it, find the same row as its own.
    """

    def __init__(self) -> None:
        self.ids: list[str] = []
        self.records: list[StoredArticle | None] = []
        self.section_codes = Codes()
        self.market_codes = Codes()
        self.revision = 0  # goes up whenever a record changes
        self._rows_by_id: dict[str, int] = {}
        self._ids_by_hash: dict[int, list[str]] = {}
        self._other_ids: dict[int, list[str]] = {}  # by row
        self._merged_rows: dict[int, str] = {}  # with the id that each had
        self._buffers = Columns._make(np.zeros(0, np.int64) for _ in Columns._fields)
        self.columns = self._buffers  # the same, without the rows that they have to spare
        self.add([""])  # takes the row UNKNOWN

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def capacity(self) -> int:
        """How many rows there can be before the columns must move."""
        return len(self._buffers.hash)

    def for_ranking(self, encoded_seq: Array) -> ArticleColumns:
        """With the spare rows too, as unknown articles, so that it holds as events name new ids.

        `encoded_seq` is that of the model that will rank them.
        """
        buffers = self._buffers
        is_encoded = grown(encoded_seq, self.capacity)[: self.capacity] > 0
        return ArticleColumns(
            row_by_id=self._rows_by_id,
            title=self.title,
            hashes=buffers.hash,
            section=NamedColumn(buffers.section, self.section_codes),
            market=NamedColumn(buffers.market, self.market_codes),
            embargo=buffers.embargo,
            expires=buffers.expires,
            unknown=buffers.seq == 0,
            deleted=buffers.deleted > 0,
            encoding=~is_encoded,
        )

    def find(self, ids: Iterable[str]) -> Array:
        return np.array([self._rows_by_id.get(id, UNKNOWN) for id in ids], np.int32)

    def find_hashes(self, hashes: Iterable[int]) -> list[int]:
        """The rows of all the ids that have one of these hashes."""
        rows: list[int] = []
        for id_hash in hashes:
            rows += [self._rows_by_id[id] for id in self._ids_by_hash.get(id_hash, ())]
        return rows

    def own_ids(self, ids: Sequence[str]) -> Sequence[str]:
        """Each article's own. An unknown id stays as it is."""
        if not self._other_ids:
            return ids
        rows = self._rows_by_id
        return [self.ids[rows[id]] if id in rows else id for id in ids]

    def record(self, id: str) -> StoredArticle | None:
        return self.records[self._rows_by_id.get(id, UNKNOWN)]

    def title(self, row: int) -> str:
        record = self.records[row]
        return record.title if record else ""

    def category(self, row: int) -> str:
        record = self.records[row]
        return record.category if record else ""

    def market(self, row: int) -> str:
        record = self.records[row]
        return record.market if record else ""

    def count_undeleted(self) -> int:
        has_record = self.columns.seq > 0
        return int(np.count_nonzero(has_record & (self.columns.deleted == 0)))

    def add(self, ids: Sequence[str]) -> Array:
        """The rows of these ids, which are made for those that have none."""
        new_ids = [id for id in dict.fromkeys(ids) if id not in self._rows_by_id]
        if new_ids:
            self._append(new_ids)
        return self.find(ids)

    def _append(self, ids: list[str]) -> None:
        first = len(self.ids)
        size = first + len(ids)
        self._buffers = Columns._make(
            grown(buffer, size, NEVER if name in _TIMES else 0)
            for name, buffer in self._buffers._asdict().items()
        )
        self.columns = Columns._make(buffer[:size] for buffer in self._buffers)
        hashes = hash_ids(ids)
        self.columns.hash[first:] = hashes
        for row, (id, id_hash) in enumerate(zip(ids, hashes.tolist(), strict=True), first):
            self._rows_by_id[id] = row
            self._ids_by_hash.setdefault(id_hash, []).append(id)
        self.ids += ids
        self.records += [None] * len(ids)

    def update(self, records: Sequence[StoredArticle]) -> Array:
        """Takes new or changed articles, and returns their rows."""
        for record in records:
            if record.same_as is not None:
                self._unite(record.id, record.same_as)
        records = [record for record in records if record.same_as is None]
        rows = self.add([record.id for record in records])
        columns = self.columns
        for row, record in zip(rows.tolist(), records, strict=True):
            self.records[row] = record
            columns.seq[row] = record.seq
            columns.section[row] = self.section_codes[record.category]
            columns.market[row] = self.market_codes[record.market]
            columns.born[row] = _or_never(record.born)
            columns.updated[row] = _or_never(record.updated)
            columns.expires[row] = _or_never(record.expires)
            columns.embargo[row] = record.published or 0
            columns.deleted[row] = record.deleted
        self.revision += 1
        return rows

    def take_merged_rows(self) -> dict[int, int]:
        """The rows given up since the last call, each with the row that stands for it now.

        Both ids had a row before they were known to be one article's. What was counted under the
        first is the caller's to move.
        """
        merged = {row: self._rows_by_id[id] for row, id in self._merged_rows.items()}
        self._merged_rows.clear()
        return merged

    def _unite(self, other_id: str, own_id: str) -> None:
        """From now on, both find one row."""
        other_row = self._rows_by_id.get(other_id)
        if other_row is not None and own_id not in self._rows_by_id:
            self._rename(other_row, own_id)
            return
        (own_row,) = self.add([own_id]).tolist()
        if other_row is None:
            self._add_id(other_id, own_row)
            self._other_ids.setdefault(own_row, []).append(other_id)
        elif other_row != own_row:
            self._give_up(other_row, own_row)

    def _add_id(self, id: str, row: int) -> None:
        self._rows_by_id[id] = row
        self._ids_by_hash.setdefault(hash_id(id), []).append(id)

    def _rename(self, row: int, id: str) -> None:
        self._other_ids.setdefault(row, []).append(self.ids[row])
        self.ids[row] = id
        self.columns.hash[row] = hash_id(id)
        self._add_id(id, row)

    def _give_up(self, row: int, successor: int) -> None:
        ids = [self.ids[row], *self._other_ids.pop(row, ())]
        self._rows_by_id.update(dict.fromkeys(ids, successor))
        self._other_ids.setdefault(successor, []).extend(ids)
        self._merged_rows[row] = self.ids[row]
        # No real id has a NUL. So a snapshot keeps the row's place, but is not merged again.
        self.ids[row] = f"\0{row}"
        self.records[row] = None
        self.columns.seq[row] = 0

    def frame(self, rows: Array) -> pl.DataFrame:
        """What a model reads of these articles."""
        records = [self.records[row] for row in rows]
        columns = [
            pl.Series("id", [self.ids[row] for row in rows]),
            pl.Series("missing", self.columns.seq[rows] == 0),
        ]
        for name in _FIELDS_FOR_MODELS:
            values = [getattr(record, name) if record else None for record in records]
            columns.append(pl.Series(name, values, dtype=SCHEMA[name]))
        return as_articles(pl.DataFrame(columns))


def _or_never(time: int | None) -> int:
    return NEVER if time is None else time
