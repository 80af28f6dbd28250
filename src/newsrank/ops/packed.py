"""Sequences of vectors with no padding, and tables of them with a row per article."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from newsrank.core.ragged import Array, Ragged, offsets_of, spans


def indices(array: Array, like: Tensor) -> Tensor:
    """The array as indices on the device of `like`.

    Indices are worked out on the host, so that a GPU never has to report back.
    """
    return torch.tensor(array, dtype=torch.long).to(like.device, non_blocking=True)


def gather(table: Tensor, rows: Array) -> Tensor:
    """`table[rows]`, for rows that are a NumPy array."""
    return table.index_select(0, indices(rows, table))


def gather_sum(
    table: Tensor, bags: Ragged, weights: Tensor | None = None, mode: str = "sum"
) -> Tensor:
    """Adds up rows of a table, without a copy of each.

    Args:
        table: [rows, width].
        bags: Lists of rows of `table`.
        weights: A factor for each item of `bags.values`. Only for the mode "sum".
        mode: "sum", "mean" or "max".

    Returns:
        [bags, width] in float32, with zeros for an empty bag.

    Example:
        >>> table = torch.tensor([[1.0], [10.0]])
        >>> gather_sum(table, Ragged.of([[0, 1, 1], []])).tolist()
        [[21.0], [0.0]]
    """
    rows = indices(bags.values, table)
    starts = indices(bags.offsets[:-1], table)
    return F.embedding_bag(rows, table.float(), starts, mode=mode, per_sample_weights=weights)


@dataclass(frozen=True)
class Packed:
    """Sequences of different lengths, end to end in one tensor: titles' tokens, or readers' clicks.

    Apply a layer that treats each item alone to `values`, and wrap its result with `with_values`.
    The other methods work within each sequence. A sequence may be empty. `len` counts sequences.

    Attributes:
        values: [items, ...], on any device.
        offsets: [sequences + 1], in NumPy. Sequence n is `values[offsets[n] : offsets[n + 1]]`.

    Example:
        Three readers, with two clicks, none and one:

        >>> clicks = Packed(torch.tensor([[1.0], [3.0], [5.0]]), np.array([0, 2, 2, 3]))
        >>> clicks.mean().tolist()
        [[2.0], [0.0], [5.0]]
        >>> centred = clicks.with_values(clicks.values - clicks.spread(clicks.mean()))
        >>> centred.values.tolist()
        [[-1.0], [1.0], [0.0]]
        >>> padded, mask = clicks.padded()
        >>> mask.tolist()
        [[True, True], [False, False], [True, False]]
    """

    values: Tensor
    offsets: Array

    @staticmethod
    def of(lists: Ragged) -> "Packed":
        """A copy of the lists, such as token ids, with their values in a tensor."""
        return Packed(torch.tensor(lists.values), lists.offsets)

    @staticmethod
    def gathered(table: Tensor, lists: Ragged) -> "Packed":
        """Looks up vectors.

        Args:
            table: [rows, ...].
            lists: Lists of rows of `table`.

        Returns:
            For each list, the sequence of its rows.
        """
        return Packed(gather(table, lists.values), lists.offsets)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @cached_property
    def layout(self) -> Ragged:
        """Each sequence's rows of `values`. `layout.lengths` has the sequences' lengths."""
        return Ragged(np.arange(self.offsets[-1]), self.offsets)

    @cached_property
    def rows(self) -> Tensor:
        """[items]: the sequence that each item is in."""
        return indices(self.layout.rows, self.values)

    def ragged(self) -> Ragged:
        """The inverse of `of`, for values that are on the CPU and need no gradient."""
        return Ragged(self.values.numpy(), self.offsets)

    def with_values(self, values: Tensor) -> "Packed":
        """Sequences of the same lengths, made of other values [items, ...]."""
        return Packed(values, self.offsets)

    def take(self, rows: Array) -> "Packed":
        """The sequences with these numbers, in this order. A number may repeat."""
        starts = self.offsets[rows]
        lengths = self.offsets[rows + 1] - starts
        return Packed(gather(self.values, spans(starts, lengths)), offsets_of(lengths))

    def spread(self, per_sequence: Tensor) -> Tensor:
        """Hands each item the row of its sequence.

        Args:
            per_sequence: [sequences, ...].

        Returns:
            [items, ...].
        """
        return per_sequence.index_select(0, self.rows)

    def softmax(self, logits: Tensor) -> Tensor:
        """A softmax within each sequence.

        Args:
            logits: [items].

        Returns:
            [items] weights in float32, which add up to one in each sequence.
        """
        logits = logits.float()
        zeros = logits.new_zeros(len(self))
        largest = zeros.scatter_reduce(0, self.rows, logits.detach(), "amax", include_self=False)
        weights = (logits - self.spread(largest)).exp()
        totals = zeros.index_add(0, self.rows, weights)
        return weights / self.spread(totals)

    def sum(self, weights: Tensor | None = None) -> Tensor:
        """Adds up each sequence, for values that are [items, width].

        Args:
            weights: [items] factors in float32, such as those from `softmax`.

        Returns:
            [sequences, width], with zeros for an empty sequence.
        """
        return gather_sum(self.values, self.layout, weights)

    def mean(self) -> Tensor:
        """[sequences, width]: each sequence's mean, or zeros if it is empty."""
        return gather_sum(self.values, self.layout, mode="mean")

    def max(self) -> Tensor:
        """[sequences, width]: each sequence's largest value by column, or zeros if it is empty."""
        if self.values.is_cpu:
            return gather_sum(self.values, self.layout, mode="max")
        # On a GPU, PyTorch doesn't promise that the gradient of that one repeats.
        values = self.values.float()
        zeros = values.new_zeros(len(self), values.shape[1])
        rows = self.rows[:, None].expand_as(values)
        return zeros.scatter_reduce(0, rows, values, "amax", include_self=False)

    def padded(self, length: int | None = None) -> tuple[Tensor, Tensor]:
        """Pads the sequences to one length, for layers such as `nn.TransformerEncoder`.

        Args:
            length: At least that of the longest sequence, which is the default. Nothing is cut.

        Returns:
            The values [sequences, length, ...], with zeros after each sequence's end, and a mask
            [sequences, length] that is true for the real items.
        """
        lengths = self.layout.lengths
        length = length or int(lengths.max(initial=1))
        places = indices(self._padded_places(length), self.values)
        zeros = self.values.new_zeros(len(self) * length, *self.values.shape[1:])
        padded = zeros.index_copy(0, places, self.values).unflatten(0, (len(self), length))
        positions = torch.arange(length, device=padded.device)
        mask = positions < indices(lengths, padded)[:, None]
        return padded, mask

    def unpadded(self, padded: Tensor) -> "Packed":
        """The inverse of `padded`.

        Args:
            padded: [sequences, length, ...].

        Returns:
            Sequences of the same lengths as these, made of the real items of `padded`.
        """
        places = self._padded_places(padded.shape[1])
        return self.with_values(gather(padded.flatten(0, 1), places))

    def _padded_places(self, length: int) -> Array:
        return self.layout.rows * length + self.layout.positions


Table = dict[str, Any]
"""What a model's `features` and `encode` return: named columns with a row per article.

A column is a `Tensor` [articles, ...], or a `Packed` with a sequence per article; the model that
made it knows which. Tables are cached, cut and joined by rows, so a row must depend on its own
article alone. Floats move to the model's device, and integers stay on the host.

Example:
    >>> table = {
    ...     "category": torch.tensor([4, 7]),
    ...     "tokens": Packed.of(Ragged.of([[11, 12, 13], [14]])),
    ... }
    >>> take(table, np.array([1]))["tokens"].values.tolist()
    [14]
"""


def take(table: Table, rows: Array) -> Table:
    """These rows of every column."""
    return {name: _take_column(column, rows) for name, column in table.items()}


def _take_column(column: Tensor | Packed, rows: Array) -> Tensor | Packed:
    if isinstance(column, Packed):
        return column.take(rows)
    return gather(column, rows)


def concat(tables: Sequence[Table]) -> Table:
    """The rows of all the tables, in the columns that the first one has."""
    if len(tables) == 1:
        return tables[0]
    return {name: _concat_column(tables, name) for name in tables[0]}


def _concat_column(tables: Sequence[Table], name: str) -> Tensor | Packed:
    parts = [table[name] for table in tables]
    if not isinstance(parts[0], Packed):
        return torch.cat(parts)
    values = torch.cat([part.values for part in parts])
    lengths = np.concatenate([part.layout.lengths for part in parts])
    return Packed(values, offsets_of(lengths))


def to_device(table: Table, device: torch.device | str, detach: bool = False) -> Table:
    """Moves the vectors. Integers are indices, and stay on the host."""
    return {name: _move_column(column, device, detach) for name, column in table.items()}


def _move_column(
    column: Tensor | Packed, device: torch.device | str, detach: bool
) -> Tensor | Packed:
    values = column.values if isinstance(column, Packed) else column
    if values.is_floating_point():
        if detach:
            values = values.detach()
        values = values.to(device)
    return column.with_values(values) if isinstance(column, Packed) else values
