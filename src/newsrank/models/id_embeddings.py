"""Trained vectors for readers and categories."""

from collections.abc import Iterable, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from newsrank.core.ragged import Array
from newsrank.models.prepared import Prepared, TrainingData
from newsrank.ops.layers import SparseTable

UNKNOWN_ROW = 0
FIRST_KNOWN_ROW = 1


class IdEmbedding(nn.Module):
    """A vector per outside id, and one that all unknown ids share.

    Args:
        ids: The known ids.
        width: Of a vector.
        masking: The share of known ids that training takes for unknown, to train that vector.
        spread: The standard deviation of the first values.
    """

    def __init__(self, ids: Sequence[str], width: int, masking: float, spread: float) -> None:
        super().__init__()
        self.row_of_id = {id: row for row, id in enumerate(ids, start=FIRST_KNOWN_ROW)}
        self.table = SparseTable(torch.randn(len(ids) + 1, width) * spread)
        self.masking = masking

    def rows_of(self, ids: Iterable[str]) -> Array:
        return np.array([self.row_of_id.get(id, UNKNOWN_ROW) for id in ids], np.int64)

    def forward(self, rows: Array) -> Tensor:
        """[rows, width]"""
        if self.training and self.masking:
            is_masked = (torch.rand(len(rows)) < self.masking).numpy()
            rows = np.where(is_masked, UNKNOWN_ROW, rows)
        return self.table.rows(rows)


class ReaderEmbedding(IdEmbedding):
    """An `IdEmbedding` of readers, from which a server drops those who are erased.

    Attributes:
        ids: The very list that the model's `Prepared` holds, in the order of the rows.
    """

    def __init__(self, ids: list[str], width: int, masking: float, spread: float) -> None:
        super().__init__(ids, width, masking, spread)
        self.ids = ids

    @torch.no_grad()
    def erase(self, ids: Iterable[str]) -> None:
        """Drops these readers' ids and vectors. Every other reader keeps their row."""
        for id in ids:
            row = self.row_of_id.pop(id)
            self.ids[row - FIRST_KNOWN_ROW] = erased_id(row)
            self.table.weight[row] = 0


def erased_id(row: int) -> str:
    """Holds the place of an erased reader in the list of ids."""
    return f"\0erased {row}"


def reader_embeddings(model: nn.Module) -> list[ReaderEmbedding]:
    """All that a model has, also in the models inside it."""
    return [part for part in model.modules() if isinstance(part, ReaderEmbedding)]


def reader_embedding(
    prepared: Prepared, width: int, masking: float, spread: float
) -> ReaderEmbedding:
    """A vector for each reader in the training data. An anonymous reader is an unknown one.

    A server drops an erased reader's id and vector from its copies of the model. It can't do so
    for what a model keeps about readers in any other way.

    Args:
        prepared: The model's, which saves the ids as "readers".
        width: Of a vector.
        masking: The share of known readers that training takes for unknown.
        spread: The standard deviation of the first values.

    Returns:
        A module, to be kept as an attribute of the model or of one of its parts.

    Example:
        >>> readers = reader_embedding(prepared, width=32, masking=0.5, spread=0.1)
        >>> vectors = readers(readers.rows_of(requests.users))  # [requests, 32]
    """

    def reader_ids(train: TrainingData) -> list[str]:
        return train.data.user_ids[np.unique(train.impressions.user)].tolist()

    ids = prepared.value("readers", reader_ids)
    ids[:] = [id for id in ids if id]
    return ReaderEmbedding(ids, width, masking, spread)


def category_embedding(
    prepared: Prepared, column: str, width: int, masking: float, spread: float
) -> IdEmbedding:
    """For the values that the training articles have in `column`."""

    def values(train: TrainingData) -> list[str]:
        return train.articles[column].unique().sort().to_list()

    return IdEmbedding(prepared.value(column, values), width, masking, spread)
