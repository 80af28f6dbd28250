"""Multi-head self-attention within packed sequences: in plain PyTorch, and by the CPU kernel.

A row of `table` holds one item's query, key and value, laid out [3, head width, heads]. Sequences
name rows of the table, so that a word is projected once however often it occurs.
"""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from newsrank.core.ragged import Ragged
from newsrank.ops import attention_kernel
from newsrank.ops.hardware import flat_array, kernel_threads
from newsrank.ops.packed import Packed

MAX_GRADIENT_COPIES = 8  # each is as large as the table


def padded_self_attention(table: Tensor, sequences: Ragged, heads: int) -> Tensor:
    """[items, head width * heads]. This is the definition, and runs on any device."""
    items = Packed.gathered(table, sequences)
    padded, mask = items.padded()
    mask[:, 0] = True  # an empty sequence must attend to something
    padded = padded.unflatten(-1, (3, -1, heads))  # [sequences, length, 3, head width, heads]
    query, key, value = padded.permute(2, 0, 4, 1, 3).contiguous()
    # Like those three, the result is [sequences, heads, length, head width].
    attended = F.scaled_dot_product_attention(query, key, value, mask[:, None, None])
    attended = attended.permute(0, 2, 3, 1).flatten(2)  # [sequences, length, head width * heads]
    return items.unpadded(attended).values


def fast_self_attention(table: Tensor, sequences: Ragged, heads: int) -> Tensor:
    """Equals `padded_self_attention`, on a CPU and with no padding."""
    return _Attention.apply(table.float().contiguous(), sequences, heads)


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, table: Tensor, sequences: Ragged, heads: int) -> Tensor:
        width = table.shape[1] // 3
        batch = attention_kernel.Batch(
            rows=sequences.values.astype(np.int64),
            offsets=sequences.offsets.copy(),
            longest=int(sequences.lengths.max(initial=0)),
            heads=heads,
            head_width=width // heads,
        )
        out = table.new_empty(len(sequences.values), width)
        with kernel_threads() as threads:
            attention_kernel.forward(flat_array(table), batch, flat_array(out), threads)
        ctx.save_for_backward(table)
        ctx.batch = batch
        return out

    @staticmethod
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor, None, None]:
        (table,) = ctx.saved_tensors
        with kernel_threads() as threads:
            # Sequences share rows, so each thread adds to a gradient of its own.
            copies = table.new_zeros(min(threads, MAX_GRADIENT_COPIES), table.numel())
            attention_kernel.backward(
                flat_array(table), ctx.batch, flat_array(d_out), copies.numpy()
            )
        d_table = copies[0]
        for copy in copies[1:]:
            d_table += copy
        return d_table.view_as(table), None, None
