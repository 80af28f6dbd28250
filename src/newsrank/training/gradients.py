"""Adds up the gradients of a team of processes."""

import torch
from torch import Tensor

from newsrank.ops import distributed
from newsrank.training.optimizer import Adam


def share_gradients(optimizer: Adam) -> None:
    """Dense gradients travel as one buffer. Of a table, only the rows that some process used travel."""
    dense = [weight for weight in optimizer.weights.values() if id(weight) not in optimizer.sparse]
    tables = [weight for weight in optimizer.weights.values() if id(weight) in optimizer.sparse]
    grads = [weight.grad for weight in tables]
    own = [
        torch.empty(0, dtype=torch.long) if grad is None else grad._indices()[0].cpu()
        for grad in grads
    ]
    everyone = distributed.collect(
        ([rows.numpy() for rows in own], [weight.grad is not None for weight in dense])
    )
    used = [
        torch.cat([torch.from_numpy(rows[at]) for rows, _ in everyone]).unique()
        for at in range(len(tables))
    ]
    dense = [weight for at, weight in enumerate(dense) if any(has[at] for _, has in everyone)]

    parts: list[Tensor] = [
        torch.zeros_like(weight) if weight.grad is None else weight.grad for weight in dense
    ]
    for weight, grad, mine, rows in zip(tables, grads, own, used, strict=True):
        part = weight.new_zeros(len(rows), weight.shape[1])
        parts.append(
            part
            if grad is None
            else part.index_add_(0, torch.searchsorted(rows, mine).to(part.device), grad._values())
        )
    totals = distributed.add_up(torch.cat([part.flatten() for part in parts])).split(
        [part.numel() for part in parts]
    )
    for weight, total in zip(dense, totals, strict=False):
        weight.grad = total.view_as(weight)
    for weight, rows, total in zip(tables, used, totals[len(dense) :], strict=True):
        if len(rows):
            where = rows[None].to(weight.device)
            weight.grad = torch.sparse_coo_tensor(
                where, total.view(len(rows), -1), weight.shape, check_invariants=False
            )
