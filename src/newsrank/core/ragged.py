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

_VALUES_SUMMED_AT_ONCE = 1 << 22


def offsets_of(lengths: Array | Sequence[int]) -> Array:
    """Where each list starts if they are laid end to end, and then where the last one ends."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def for_kernel(array: Any, dtype: type | None = None) -> Array:
    """Contiguous and writeable: Numba would compile a kernel again for any other kind of array."""
    has_the_type = dtype is None or dtype == array.dtype
    if has_the_type and array.flags.c_contiguous and array.flags.writeable:
        return array
    return np.array(array, dtype, order="C")


def grown(array: Array, size: int, fill: int = 0) -> Array:
    """The array with room for at least `size` rows. It grows by a quarter or more at a time."""
    if size <= len(array):
        return array
    new_rows = max(size - len(array), len(array) // 4)
    room = np.full((new_rows, *array.shape[1:]), fill, array.dtype)
    return np.concatenate([array, room])


def spans(starts: Array, lengths: Array) -> Array:
    """The indices start, start + 1, ... of every span, joined."""
    offsets = offsets_of(lengths)
    indices = np.repeat(starts - offsets[:-1], lengths)
    indices += np.arange(offsets[-1])
    return indices


def batches(sizes: Array, budget: int) -> Iterator[slice]:
    """Consecutive runs of items whose sizes add up to at most `budget`, or single larger items."""
    offsets = offsets_of(sizes)
    start = 0
    while start < len(sizes):
        furthest = int(np.searchsorted(offsets, offsets[start] + budget, "right")) - 1
        stop = max(start + 1, furthest)
        yield slice(start, stop)
        start = stop


@dataclass(frozen=True)
class Ragged:
    """Lists of different lengths, laid end to end with no padding.

    A *row* is one of the lists. No method changes a `Ragged`: each returns a new one, which may
    share its arrays.

    Attributes:
        values: The items of all the lists, in one flat array.
        offsets: List `i` is `values[offsets[i]:offsets[i + 1]]`. The first offset is 0.

    Example:
        >>> lists = Ragged.of([[7, 8, 9], [], [5]])
        >>> lists.values.tolist(), lists.offsets.tolist()
        ([7, 8, 9, 5], [0, 3, 3, 4])
        >>> lists[0].tolist()
        [7, 8, 9]
        >>> lists.rows.tolist()
        [0, 0, 0, 2]
        >>> lists.last(2).sums().tolist()
        [17, 0, 5]
    """

    values: Array
    offsets: Array

    @staticmethod
    def of(lists: Sequence[Sequence[int] | Array], dtype: type = np.int32) -> "Ragged":
        """Packs Python lists or arrays.

        Args:
            lists: The lists, of which any may be empty.
            dtype: The NumPy type of the values.

        Returns:
            A row for each list.
        """
        values: Array = np.fromiter(chain.from_iterable(lists), dtype)
        lengths = [len(items) for items in lists]
        return Ragged(values, offsets_of(lengths))

    @staticmethod
    def slices(values: Array, starts: Array, lengths: Array) -> "Ragged":
        """Copies slices out of an array.

        Args:
            values: The array.
            starts: Where each slice begins. Slices may overlap, and come in any order.
            lengths: How long each slice is.

        Returns:
            A row for each slice.
        """
        return Ragged(values[spans(starts, lengths)], offsets_of(lengths))

    @staticmethod
    def concat(parts: Iterable["Ragged"]) -> "Ragged":
        """The rows of all the `parts`, in order."""
        parts = list(parts)
        if not parts:
            return Ragged.of([])
        values = np.concatenate([part.values for part in parts])
        lengths = np.concatenate([part.lengths for part in parts])
        return Ragged(values, offsets_of(lengths))

    def __len__(self) -> int:
        """The number of lists."""
        return len(self.offsets) - 1

    def __getitem__(self, row: int) -> Array:
        """One list, as a view of `values`. Rows count from 0, and not back from the end."""
        return self.values[self.offsets[row] : self.offsets[row + 1]]

    @cached_property
    def lengths(self) -> Array:
        """The length of each list."""
        return np.diff(self.offsets)

    @property
    def rows(self) -> Array:
        """The list that each value is in. Index with it to give each value something per list."""
        return np.repeat(np.arange(len(self)), self.lengths)

    @property
    def positions(self) -> Array:
        """Each value's place in its list, from 0."""
        return spans(np.zeros(len(self), np.int64), self.lengths)

    def rows_at(self, places: Array) -> Array:
        """The same as `rows[places]`, without working out `rows` for every value."""
        return np.searchsorted(self.offsets, places, "right") - 1

    def indices(self, rows: Array | slice) -> Array:
        """Where in `values` the lists that `take(rows)` gives are."""
        starts = self.offsets[:-1]
        return spans(starts[rows], self.lengths[rows])

    def take(self, rows: Array | slice) -> "Ragged":
        """Copies some of the lists.

        Args:
            rows: Row numbers, which may repeat; a boolean for each row; or a slice.

        Returns:
            Those lists, in that order.

        Raises:
            IndexError: If there is no such row.
        """
        starts = self.offsets[:-1]
        return Ragged.slices(self.values, starts[rows], self.lengths[rows])

    def last(self, limit: int) -> "Ragged":
        """The last `limit` values of each list, or all of a shorter one."""
        ends = self.offsets[1:]
        lengths = np.minimum(self.lengths, limit)
        return Ragged.slices(self.values, ends - lengths, lengths)

    def where(self, keep: Array) -> "Ragged":
        """Filters the values.

        Args:
            keep: A boolean for each value.

        Returns:
            As many lists as before, with only the values that `keep` marks.
        """
        offsets = offsets_of(keep)[self.offsets]  # how many are kept before each list
        return Ragged(self.values[keep], offsets)

    def with_values(self, values: Array) -> "Ragged":
        """Lists of the same lengths that hold `values`, such as a score for each candidate."""
        return Ragged(values, self.offsets)

    def sums(self, dtype: type = np.int64) -> Array:
        """Adds up each list.

        Args:
            dtype: The NumPy type in which to add. Give a float type for floats.

        Returns:
            A sum for each list, which is 0 for an empty one.
        """
        sums: Array = np.zeros(len(self), dtype)
        # In batches, since reduceat casts its whole input first.
        for batch in batches(self.lengths, _VALUES_SUMMED_AT_ONCE):
            first = self.offsets[batch.start]
            values = self.values[first : self.offsets[batch.stop]]
            has_values = self.lengths[batch] > 0
            starts = self.offsets[batch][has_values] - first
            sums[batch][has_values] = np.add.reduceat(values, starts, dtype=dtype)
        return sums

    def interleave(self, other: "Ragged") -> "Ragged":
        """Each list, followed by the list in the same row of `other`."""
        run_lengths = np.stack([self.lengths, other.lengths], axis=1).ravel()
        is_from_other = np.repeat(np.tile([False, True], len(self)), run_lengths)
        values = np.empty(len(is_from_other), self.values.dtype)
        values[~is_from_other] = self.values
        values[is_from_other] = other.values
        return Ragged(values, self.offsets + other.offsets)

    def join(self, text: pl.Series, separator: str) -> pl.Series:
        """Spells out each list.

        Args:
            text: A string for each value.
            separator: What goes between two of them.

        Returns:
            A string for each list, which is "" for an empty one.
        """
        items = pl.DataFrame({"row": self.rows, "text": text}).set_sorted("row")
        lists = items.group_by("row", maintain_order=True).agg("text")
        joined = lists["text"].list.join(separator)
        blanks = pl.repeat("", len(self), eager=True)
        return blanks.scatter(np.flatnonzero(self.lengths), joined)
