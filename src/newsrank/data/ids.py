"""Outside ids become row numbers here, once."""

import numpy as np
import polars as pl

from newsrank.core.ragged import Array, Ragged, offsets_of

NOT_FOUND = -1


class IdIndex:
    """Numbers ids in the order of first sight. A null id is never given a number."""

    def __init__(self, ids: pl.Series | None = None) -> None:
        self.ids = pl.Series("id", [] if ids is None else ids, pl.String)

    def find(self, ids: pl.Series) -> Array:
        """Row numbers, with NOT_FOUND for nulls and for ids not seen before."""
        if ids.dtype.is_integer():  # spell out each distinct number only once
            distinct = _distinct(ids)
            rows_of_distinct = self.find(distinct.cast(pl.String))
            return _look_up(ids, distinct, rows_of_distinct)
        all_rows = np.arange(len(self.ids), dtype=np.int32)
        return _look_up(ids.cast(pl.String), self.ids, all_rows)

    def add(self, ids: pl.Series) -> Array:
        """Row numbers, with new ones for ids not seen before."""
        rows = self.find(ids)
        unseen = np.flatnonzero(rows == NOT_FOUND)
        unseen_ids = ids.gather(unseen)
        if unseen_ids.null_count() < len(unseen_ids):
            new_ids = _distinct(unseen_ids).cast(pl.String)
            self.ids = pl.concat([self.ids, new_ids]).rechunk()
            rows[unseen] = self.find(unseen_ids)
        return rows

    def add_lists(self, lists: pl.Series) -> Ragged:
        """As `add`, for a list of ids in each row. A null list is an empty one."""
        rows = self.add(flattened(lists))
        return Ragged(rows, offsets_of(list_lengths(lists)))


def flattened(lists: pl.Series) -> pl.Series:
    """The items of all the lists. An empty or null list adds none."""
    return lists.explode(empty_as_null=False, keep_nulls=False)


def list_lengths(lists: pl.Series) -> Array:
    return lists.list.len().fill_null(0).to_numpy()


def _distinct(ids: pl.Series) -> pl.Series:
    return ids.drop_nulls().unique(maintain_order=True)


def _look_up(keys: pl.Series, known_keys: pl.Series, known_rows: Array) -> Array:
    known = pl.DataFrame({"key": known_keys, "row": known_rows})
    found = keys.to_frame("key").join(known, on="key", how="left", maintain_order="left")
    return found["row"].fill_null(NOT_FOUND).to_numpy(writable=True)
