"""Trained vectors for readers and categories."""

from collections.abc import Iterable, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from newsrank.core.ragged import Array
from newsrank.models.prepared import Prepared, TrainingData
from newsrank.ops.layers import SparseTable

UNKNOWN_ROW = 0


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
        self.row_of_id = {id: row for row, id in enumerate(ids, start=UNKNOWN_ROW + 1)}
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


def reader_embedding(prepared: Prepared, width: int, masking: float, spread: float) -> IdEmbedding:
    """For the readers in the training data. An anonymous reader is an unknown one."""

    def reader_ids(train: TrainingData) -> list[str]:
        return train.data.user_ids[np.unique(train.impressions.user)].tolist()

    known = [id for id in prepared.value("readers", reader_ids) if id]
    return IdEmbedding(known, width, masking, spread)


def category_embedding(
    prepared: Prepared, column: str, width: int, masking: float, spread: float
) -> IdEmbedding:
    """For the values that the training articles have in `column`."""

    def values(train: TrainingData) -> list[str]:
        return train.articles[column].unique().sort().to_list()

    return IdEmbedding(prepared.value(column, values), width, masking, spread)
