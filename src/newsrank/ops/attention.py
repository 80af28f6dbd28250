"""Multi-head self-attention within packed sequences.

A row of `table` holds a query, a key and a value, laid out [3, head width, heads], so that on a CPU each head takes
one lane of a vector. Sequences name rows of the table, so that a word is projected once however often it occurs.
"""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numba import njit, prange
from torch import Tensor

from newsrank.data.ragged import Array, Ragged
from newsrank.ops.hardware import kernel_threads
from newsrank.ops.packed import Packed
from newsrank.ops.simd import LANES, exp_negative, fma, load, load_first, splat, store, store_first, where_greater

MAX_GRADIENT_COPIES = 8


def self_attention(table: Tensor, sequences: Ragged, heads: int) -> Tensor:
    """[items, head width * heads]"""
    if table.is_cpu:
        return _Attention.apply(table.float().contiguous(), sequences, heads)
    return padded_self_attention(table, sequences, heads)


def padded_self_attention(table: Tensor, sequences: Ragged, heads: int) -> Tensor:
    """The definition, which runs on GPUs."""
    items = Packed.gathered(table, sequences)
    padded, mask = items.padded()
    mask[:, 0] = True  # an empty sequence must attend to something
    query, key, value = padded.unflatten(-1, (3, -1, heads)).permute(2, 0, 4, 1, 3).contiguous()
    out = F.scaled_dot_product_attention(query, key, value, mask[:, None, None])  # [sequences, heads, length, width]
    return items.unpadded(out.permute(0, 2, 3, 1).flatten(2)).values


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, table: Tensor, sequences: Ragged, heads: int) -> Tensor:
        out = table.new_empty(len(sequences.values), table.shape[1] // 3)
        longest = int(sequences.lengths.max(initial=0))
        ctx.save_for_backward(table)
        ctx.layout = sequences.values.astype(np.int64), sequences.offsets.copy(), heads, out.shape[1] // heads, longest
        _forward(table.detach().numpy().ravel(), *ctx.layout, out.numpy().ravel(), kernel_threads())
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:  # type: ignore[override]
        (table,) = ctx.saved_tensors
        copies = table.new_zeros(min(kernel_threads(), MAX_GRADIENT_COPIES), table.numel())  # one for each thread
        _backward(table.detach().numpy().ravel(), *ctx.layout, grad.contiguous().numpy().ravel(), copies.numpy())
        for other in copies[1:]:
            copies[0] += other
        return copies[0].view_as(table), None, None


@njit(inline="always")
def _aligned(vectors: int) -> Array:
    spare = np.empty((vectors + 1) * LANES, np.float32)
    return spare[(-np.int64(spare.ctypes.data) // 4) % LANES :]


@njit(inline="always")
def _fetch(source: Array, at: int, heads: int, lanes: int, count: int, scratch: Array, to: int) -> None:
    for d in range(count):
        store(scratch, (to + d) * LANES, load_first(source, at + d * heads, lanes))


@njit(inline="always")
def _dot(a: Array, a_at: int, a_step: int, b: Array, b_at: int, b_step: int, count: int) -> Any:
    """Positions and steps count vectors. Two sums halve the chain of dependent additions."""
    even, odd = splat(0.0), splat(0.0)
    for _ in range(count // 2):
        even = fma(load(a, a_at * LANES), load(b, b_at * LANES), even)
        odd = fma(load(a, (a_at + a_step) * LANES), load(b, (b_at + b_step) * LANES), odd)
        a_at, b_at = a_at + 2 * a_step, b_at + 2 * b_step
    if count % 2:
        even = fma(load(a, a_at * LANES), load(b, b_at * LANES), even)
    return even + odd


@njit(cache=True)
def _weights(table: Array, rows: Array, heads: int, head: int, width: int, qkv: Array, weights: Array) -> None:
    """Fills `qkv` [n, 3, width] and `weights` [n, n] for the heads from `head` on."""
    n, scale = len(rows), splat(width**-0.5)
    for i in range(n):
        _fetch(table, rows[i] * 3 * width * heads + head, heads, heads - head, 3 * width, qkv, i * 3 * width)
    for i in range(n):
        top, total = splat(-np.inf), splat(0.0)
        for j in range(n):
            logit = _dot(qkv, 3 * i * width, 1, qkv, (3 * j + 1) * width, 1, width) * scale
            top = where_greater(logit, top, logit, top)
            store(weights, (i * n + j) * LANES, logit)
        for at in range(i * n * LANES, (i + 1) * n * LANES, LANES):
            weight = exp_negative(load(weights, at) - top)
            total = total + weight
            store(weights, at, weight)
        share = splat(1.0) / total
        for at in range(i * n * LANES, (i + 1) * n * LANES, LANES):
            store(weights, at, load(weights, at) * share)


@njit(cache=True)
def _attend(table: Array, rows: Array, heads: int, width: int, out: Array, qkv: Array, weights: Array) -> None:
    n = len(rows)
    for head in range(0, heads, LANES):
        _weights(table, rows, heads, head, width, qkv, weights)
        for i in range(n):
            for d in range(width):
                mixed = _dot(weights, i * n, 1, qkv, 2 * width + d, 3 * width, n)
                store_first(out, (i * width + d) * heads + head, mixed, heads - head)


@njit(cache=True)
def _attend_back(table: Array, rows: Array, heads: int, width: int, grad: Array, out: Array, scratch: Any) -> None:
    qkv, weights, d_out, d_logits = scratch
    n, scale = len(rows), splat(width**-0.5)
    for head in range(0, heads, LANES):
        lanes = heads - head
        _weights(table, rows, heads, head, width, qkv, weights)
        _fetch(grad, head, heads, lanes, n * width, d_out, 0)
        for i in range(n):
            for j in range(n):
                store(d_logits, (i * n + j) * LANES, _dot(d_out, i * width, 1, qkv, (3 * j + 2) * width, 1, width))
            mean = _dot(weights, i * n, 1, d_logits, i * n, 1, n)
            for at in range(i * n * LANES, (i + 1) * n * LANES, LANES):
                store(d_logits, at, (load(d_logits, at) - mean) * load(weights, at) * scale)
        for i in range(n):
            for d in range(width):
                d_query = _dot(d_logits, i * n, 1, qkv, width + d, 3 * width, n)
                d_key = _dot(d_logits, i, n, qkv, d, 3 * width, n)
                d_value = _dot(weights, i, n, d_out, d, width, n)
                for part, change in enumerate((d_query, d_key, d_value)):
                    at = ((rows[i] * 3 + part) * width + d) * heads + head
                    store_first(out, at, load_first(out, at, lanes) + change, lanes)


@njit(cache=True, parallel=True, nogil=True)
def _forward(
    table: Array, rows: Array, offsets: Array, heads: int, width: int, longest: int, out: Array, threads: int
) -> None:
    for thread in prange(threads):
        qkv, weights = _aligned(longest * 3 * width), _aligned(longest**2)
        for s in range(thread, len(offsets) - 1, threads):
            start, stop = offsets[s], offsets[s + 1]
            _attend(table, rows[start:stop], heads, width, out[start * width * heads :], qkv, weights)


@njit(cache=True, parallel=True, nogil=True)
def _backward(
    table: Array, rows: Array, offsets: Array, heads: int, width: int, longest: int, grad: Array, copies: Array
) -> None:
    for thread in prange(len(copies)):
        scratch = _aligned(longest * 3 * width), _aligned(longest**2), _aligned(longest * width), _aligned(longest**2)
        for s in range(thread, len(offsets) - 1, len(copies)):
            start, stop = offsets[s], offsets[s + 1]
            _attend_back(table, rows[start:stop], heads, width, grad[start * width * heads :], copies[thread], scratch)
