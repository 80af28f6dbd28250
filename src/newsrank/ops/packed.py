"""Sequences of vectors with no padding, and tables of them with a row per article."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from newsrank.core.ragged import Array, Ragged, offsets_of


def indices(array: Array, like: Tensor) -> Tensor:
    """Indices on the device of `like`. They are worked out on the host, so that a GPU never has to report back."""
    return torch.tensor(array, dtype=torch.long).to(like.device, non_blocking=True)


def gather(table: Tensor, rows: Array) -> Tensor:
    return table.index_select(0, indices(rows, table))


def gather_sum(
    table: Tensor, bags: Ragged, weights: Tensor | None = None, mode: str = "sum"
) -> Tensor:
    """Per bag, the sum (or "mean", or "max") of the rows of `table` that it names; zero for an empty bag."""
    rows, starts = indices(bags.values, table), indices(bags.offsets[:-1], table)
    return F.embedding_bag(rows, table.float(), starts, mode=mode, per_sample_weights=weights)


@dataclass(frozen=True)
class Packed:
    values: Tensor  # [items, ...]
    offsets: Array  # [sequences + 1]

    @staticmethod
    def of(lists: Ragged) -> "Packed":
        return Packed(torch.tensor(lists.values), lists.offsets)

    @staticmethod
    def gathered(table: Tensor, lists: Ragged) -> "Packed":
        return Packed(gather(table, lists.values), lists.offsets)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @cached_property
    def layout(self) -> Ragged:
        """Each sequence's rows of `values`."""
        return Ragged(np.arange(self.offsets[-1]), self.offsets)

    @cached_property
    def rows(self) -> Tensor:
        """The sequence that each item is in."""
        return indices(self.layout.rows, self.values)

    def ragged(self) -> Ragged:
        return Ragged(self.values.numpy(), self.offsets)

    def with_values(self, values: Tensor) -> "Packed":
        return Packed(values, self.offsets)

    def take(self, rows: Array) -> "Packed":
        starts, lengths = self.offsets[rows], self.offsets[rows + 1] - self.offsets[rows]
        items = np.repeat(starts - offsets_of(lengths)[:-1], lengths) + np.arange(lengths.sum())
        return Packed(gather(self.values, items), offsets_of(lengths))

    def spread(self, per_sequence: Tensor) -> Tensor:
        """Each sequence's row, once for each of its items."""
        return per_sequence.index_select(0, self.rows)

    def softmax(self, logits: Tensor) -> Tensor:
        """[items] weights that add up to one in each sequence."""
        logits = logits.float()
        top = logits.new_zeros(len(self)).scatter_reduce(
            0, self.rows, logits.detach(), "amax", include_self=False
        )
        weights = (logits - self.spread(top)).exp()
        return weights / self.spread(torch.zeros_like(top).index_add(0, self.rows, weights))

    def sum(self, weights: Tensor | None = None) -> Tensor:
        return gather_sum(self.values, self.layout, weights)

    def mean(self) -> Tensor:
        return gather_sum(self.values, self.layout, mode="mean")

    def max(self) -> Tensor:
        return gather_sum(self.values, self.layout, mode="max")

    def padded(self, length: int | None = None) -> tuple[Tensor, Tensor]:
        """[sequences, length, ...] with zeros after each sequence's end, and the mask of the real items."""
        length = length or int(self.layout.lengths.max(initial=1))
        places = indices(self.layout.rows * length + self.layout.positions, self.values)
        padded = self.values.new_zeros(len(self) * length, *self.values.shape[1:]).index_copy(
            0, places, self.values
        )
        mask = (
            torch.arange(length, device=padded.device)
            < indices(self.layout.lengths, padded)[:, None]
        )
        return padded.unflatten(0, (len(self), length)), mask

    def unpadded(self, padded: Tensor) -> "Packed":
        """The inverse of `padded`."""
        return self.with_values(
            gather(padded.flatten(0, 1), self.layout.rows * padded.shape[1] + self.layout.positions)
        )


Table = dict[str, Any]  # columns with a row per article: each a Tensor or a Packed


def take(table: Table, rows: Array) -> Table:
    return {
        name: column.take(rows) if isinstance(column, Packed) else gather(column, rows)
        for name, column in table.items()
    }


def concat(tables: Sequence[Table]) -> Table:
    def joined(parts: list[Any]) -> Tensor | Packed:
        if not isinstance(parts[0], Packed):
            return torch.cat(parts)
        lengths = np.concatenate([part.layout.lengths for part in parts])
        return Packed(torch.cat([part.values for part in parts]), offsets_of(lengths))

    return (
        tables[0]
        if len(tables) == 1
        else {name: joined([table[name] for table in tables]) for name in tables[0]}
    )


def to_device(table: Table, device: torch.device | str, detach: bool = False) -> Table:
    """Moves the vectors. Integers are indices, and stay on the host."""

    def moved(values: Tensor) -> Tensor:
        return (
            (values.detach() if detach else values).to(device)
            if values.is_floating_point()
            else values
        )

    return {
        name: x.with_values(moved(x.values)) if isinstance(x, Packed) else moved(x)
        for name, x in table.items()
    }
