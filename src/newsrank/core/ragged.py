"""Lists of different lengths, as one flat array with offsets."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

Array = NDArray[Any]


def offsets_of(lengths: Array | Sequence[int]) -> Array:
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def for_kernel(array: Any, dtype: type | None = None) -> Array:
    """Contiguous and writeable: Numba would compile a kernel again for any other kind of array."""
    if array.flags.c_contiguous and array.flags.writeable and dtype in (None, array.dtype):
        return array
    return np.array(array, dtype, order="C")


def grown(array: Array, size: int, fill: int = 0) -> Array:
    """The array with room for at least `size` rows, and some to spare."""
    if size <= len(array):
        return array
    spare = np.full((max(size - len(array), len(array) // 4), *array.shape[1:]), fill, array.dtype)
    return np.concatenate([array, spare])


def spans(starts: Array, lengths: Array) -> Array:
    """The indices start, start + 1, ... of every span, joined."""
    offsets = offsets_of(lengths)
    indices = np.repeat(starts - offsets[:-1], lengths)
    indices += np.arange(offsets[-1])
    return indices


def batches(sizes: Array, budget: int) -> Iterator[slice]:
    """Consecutive runs of items whose sizes add up to at most `budget`, or single larger items."""
    offsets, start = offsets_of(sizes), 0
    while start < len(sizes):
        stop = max(start + 1, int(np.searchsorted(offsets, offsets[start] + budget, "right")) - 1)
        yield slice(start, stop)
        start = stop


@dataclass(frozen=True)
class Ragged:
    values: Array
    offsets: Array

    @staticmethod
    def of(lists: Sequence[Sequence[int] | Array], dtype: type = np.int32) -> "Ragged":
        return Ragged(
            np.fromiter(chain.from_iterable(lists), dtype),
            offsets_of([len(items) for items in lists]),
        )

    @staticmethod
    def slices(values: Array, starts: Array, lengths: Array) -> "Ragged":
        return Ragged(values[spans(starts, lengths)], offsets_of(lengths))

    @staticmethod
    def concat(parts: Iterable["Ragged"]) -> "Ragged":
        parts = list(parts) or [Ragged.of([])]
        lengths = np.concatenate([part.lengths for part in parts])
        return Ragged(np.concatenate([part.values for part in parts]), offsets_of(lengths))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, row: int) -> Array:
        return self.values[self.offsets[row] : self.offsets[row + 1]]

    @cached_property
    def lengths(self) -> Array:
        return np.diff(self.offsets)

    @property
    def rows(self) -> Array:
        """The list that each value is in."""
        return np.repeat(np.arange(len(self)), self.lengths)

    @property
    def positions(self) -> Array:
        """Each value's place in its list."""
        return spans(np.zeros(len(self), np.int64), self.lengths)

    def indices(self, rows: Array | slice) -> Array:
        """Where the values of these lists are."""
        return spans(self.offsets[:-1][rows], self.lengths[rows])

    def take(self, rows: Array | slice) -> "Ragged":
        return Ragged.slices(self.values, self.offsets[:-1][rows], self.lengths[rows])

    def last(self, limit: int) -> "Ragged":
        lengths = np.minimum(self.lengths, limit)
        return Ragged.slices(self.values, self.offsets[1:] - lengths, lengths)

    def where(self, keep: Array) -> "Ragged":
        return Ragged(self.values[keep], offsets_of(keep)[self.offsets])

    def with_values(self, values: Array) -> "Ragged":
        return Ragged(values, self.offsets)

    def sums(self, dtype: type = np.int64) -> Array:
        sums: Array = np.zeros(len(self), dtype)
        for part in batches(self.lengths, 1 << 22):  # reduceat casts its whole input first
            starts, filled = self.offsets[part], self.lengths[part] > 0
            values = self.values[starts[0] : self.offsets[part.stop]]
            sums[part][filled] = np.add.reduceat(values, starts[filled] - starts[0], dtype=dtype)
        return sums

    def interleave(self, other: "Ragged") -> "Ragged":
        """Each list, followed by the other's list of the same row."""
        from_other = np.repeat(
            np.tile([False, True], len(self)), np.stack([self.lengths, other.lengths], 1).ravel()
        )
        values = np.empty(len(from_other), self.values.dtype)
        values[~from_other], values[from_other] = self.values, other.values
        return Ragged(values, self.offsets + other.offsets)

    def join(self, text: pl.Series, separator: str) -> pl.Series:
        """One string per list, from `text`, which stands for the values."""
        lists = pl.DataFrame({"row": self.rows, "text": text}).set_sorted("row")
        joined = lists.group_by("row", maintain_order=True).agg("text")["text"].list.join(separator)
        return pl.repeat("", len(self), eager=True).scatter(np.flatnonzero(self.lengths), joined)
