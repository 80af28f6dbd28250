"""Outside ids become row numbers here, once."""

import numpy as np
import polars as pl

from newsrank.core.ragged import Array, Ragged, offsets_of


class IdIndex:
    """Numbers ids in the order of first sight. A null id is -1."""

    def __init__(self, ids: pl.Series | None = None) -> None:
        self.ids = pl.Series("id", [] if ids is None else ids, pl.String)

    def find(self, ids: pl.Series) -> Array:
        """Row numbers, with -1 for ids not seen before."""
        if ids.dtype.is_integer():  # spell out each distinct number only once
            distinct = ids.drop_nulls().unique(maintain_order=True)
            return _lookup(ids, distinct, self.find(distinct.cast(pl.String)))
        return _lookup(ids.cast(pl.String), self.ids, np.arange(len(self.ids), dtype=np.int32))

    def add(self, ids: pl.Series) -> Array:
        rows = self.find(ids)
        unseen = np.flatnonzero(rows < 0)
        new = ids.gather(unseen)
        if new.null_count() < len(new):
            self.ids = pl.concat(
                [self.ids, new.drop_nulls().unique(maintain_order=True).cast(pl.String)]
            ).rechunk()
            rows[unseen] = self.find(new)
        return rows

    def add_lists(self, lists: pl.Series) -> Ragged:
        lengths = lists.list.len().fill_null(0).to_numpy()
        return Ragged(
            self.add(lists.explode(empty_as_null=False, keep_nulls=False)), offsets_of(lengths)
        )


def _lookup(keys: pl.Series, known: pl.Series, rows: Array) -> Array:
    table = pl.DataFrame({"key": known, "row": rows})
    found = keys.to_frame("key").join(table, on="key", how="left", maintain_order="left")["row"]
    return found.fill_null(-1).to_numpy(writable=True)
