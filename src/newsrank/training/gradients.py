"""Adds up the gradients of a job's processes."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from newsrank.core.ragged import Array
from newsrank.ops import distributed
from newsrank.training.optimizer import Adam


class _Usage(NamedTuple):
    """What one process has gradients for."""

    dense: list[bool]  # per dense weight
    table_rows: list[Array]  # per embedding table


def share_gradients(optimizer: Adam) -> None:
    """Leaves each process with the sum. Only weights and rows that some process used travel."""
    weights = optimizer.weights.values()
    dense = [weight for weight in weights if not optimizer.is_table(weight)]
    tables = [weight for weight in weights if optimizer.is_table(weight)]
    dense, table_rows = _used_anywhere(dense, tables)

    gradients = [_dense_gradient(weight) for weight in dense]
    for table, rows in zip(tables, table_rows, strict=True):
        gradients.append(_gradient_of_rows(table, rows))
    totals = _add_up_as_one_buffer(gradients)

    for weight, total in zip(dense, totals[: len(dense)], strict=True):
        weight.grad = total
    for table, rows, total in zip(tables, table_rows, totals[len(dense) :], strict=True):
        if len(rows):
            places = rows[None].to(table.device)
            table.grad = torch.sparse_coo_tensor(places, total, table.shape, check_invariants=False)


def _used_anywhere(dense: list[Tensor], tables: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
    """The dense weights, and each table's sorted rows, that some process has a gradient for."""
    own_usage = _Usage(
        dense=[weight.grad is not None for weight in dense],
        table_rows=[_own_rows(table).numpy() for table in tables],
    )
    usages = distributed.collect(own_usage)
    used_dense = []
    for number, weight in enumerate(dense):
        if any(usage.dense[number] for usage in usages):
            used_dense.append(weight)
    used_rows = []
    for number in range(len(tables)):
        rows = np.concatenate([usage.table_rows[number] for usage in usages])
        used_rows.append(torch.from_numpy(rows).unique())
    return used_dense, used_rows


def _own_rows(table: Tensor) -> Tensor:
    if table.grad is None:
        return torch.empty(0, dtype=torch.long)
    return table.grad._indices()[0].cpu()


def _dense_gradient(weight: Tensor) -> Tensor:
    return torch.zeros_like(weight) if weight.grad is None else weight.grad


def _gradient_of_rows(table: Tensor, rows: Tensor) -> Tensor:
    """[rows, width], with zeros for the rows that only other processes used."""
    gradient = table.new_zeros(len(rows), table.shape[1])
    if table.grad is not None:
        places = torch.searchsorted(rows, _own_rows(table)).to(table.device)
        gradient.index_add_(0, places, table.grad._values())
    return gradient


def _add_up_as_one_buffer(tensors: list[Tensor]) -> list[Tensor]:
    buffer = torch.cat([tensor.flatten() for tensor in tensors])
    sizes = [tensor.numel() for tensor in tensors]
    totals = distributed.add_up(buffer).split(sizes)
    return [total.view_as(tensor) for total, tensor in zip(totals, tensors, strict=True)]
