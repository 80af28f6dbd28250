"""Attention layers over packed sequences."""

import torch
from torch import Tensor, nn

from newsrank.core.errors import UserError
from newsrank.core.ragged import Ragged
from newsrank.ops.attention import fast_self_attention, padded_self_attention
from newsrank.ops.hardware import KernelModule
from newsrank.ops.layers import Linear
from newsrank.ops.packed import Packed


class AdditivePooling(nn.Module):
    """A weighted mean of each sequence. It starts as the plain mean."""

    def __init__(self, width: int, size: int) -> None:
        super().__init__()
        self.project = Linear(width, size)
        self.query = nn.Parameter(torch.zeros(size))

    def weights(self, items: Packed) -> Tensor:
        return items.softmax(self.project(items.values).tanh() @ self.query)

    def forward(self, items: Packed) -> Tensor:
        return items.sum(self.weights(items))


class SelfAttention(KernelModule):
    """Multi-head self-attention with no output projection, as in NRMS. Its values start as its input."""

    def __init__(self, width: int, out: int, heads: int) -> None:
        super().__init__()
        if out % heads:
            raise UserError(
                f"heads={heads} does not divide the width {out}. Choose a divisor of {out}."
            )
        self.heads = heads
        self.project = Linear(width, 3 * out, bias=False)
        with torch.no_grad():
            self.project.weight[2 * out :] = torch.eye(out, width)

    def forward(self, table: Tensor, sequences: Ragged) -> Packed:
        """For sequences of rows of `table`."""
        attend = fast_self_attention if self.uses_kernels(table) else padded_self_attention
        return Packed(attend(self.project(table), sequences, self.heads), sequences.offsets)
