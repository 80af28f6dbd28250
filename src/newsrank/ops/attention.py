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

from newsrank.core.ragged import Array, Ragged
from newsrank.ops.hardware import kernel_threads
from newsrank.ops.packed import Packed
from newsrank.ops.simd import (
    LANES,
    exp_negative,
    fma,
    load,
    load_first,
    splat,
    store,
    store_first,
    where_greater,
)

MAX_GRADIENT_COPIES = 8


def fast_self_attention(table: Tensor, sequences: Ragged, heads: int) -> Tensor:
    """[items, head width * heads]"""
    return _Attention.apply(table.float().contiguous(), sequences, heads)


def padded_self_attention(table: Tensor, sequences: Ragged, heads: int) -> Tensor:
    """The definition, which runs on GPUs."""
    items = Packed.gathered(table, sequences)
    padded, mask = items.padded()
    mask[:, 0] = True  # an empty sequence must attend to something
    query, key, value = padded.unflatten(-1, (3, -1, heads)).permute(2, 0, 4, 1, 3).contiguous()
    out = F.scaled_dot_product_attention(
        query, key, value, mask[:, None, None]
    )  # [sequences, heads, length, width]
    return items.unpadded(out.permute(0, 2, 3, 1).flatten(2)).values


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, table: Tensor, sequences: Ragged, heads: int) -> Tensor:
        out = table.new_empty(len(sequences.values), table.shape[1] // 3)
        longest = int(sequences.lengths.max(initial=0))
        ctx.save_for_backward(table)
        ctx.layout = (
            sequences.values.astype(np.int64),
            sequences.offsets.copy(),
            heads,
            out.shape[1] // heads,
            longest,
        )
        _forward(table.detach().numpy().ravel(), *ctx.layout, out.numpy().ravel(), kernel_threads())
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        (table,) = ctx.saved_tensors
        copies = table.new_zeros(
            min(kernel_threads(), MAX_GRADIENT_COPIES), table.numel()
        )  # one for each thread
        _backward(
            table.detach().numpy().ravel(),
            *ctx.layout,
            grad.contiguous().numpy().ravel(),
            copies.numpy(),
        )
        for other in copies[1:]:
            copies[0] += other
        return copies[0].view_as(table), None, None


@njit(cache=True)
def _aligned(vectors: int) -> Array:
    spare = np.zeros((vectors + 1) * LANES, np.float32)
    return spare[(-np.int64(spare.ctypes.data) // 4) % LANES :]


@njit(inline="always")
def _fetch(
    source: Array, at: int, heads: int, lanes: int, count: int, scratch: Array, to: int
) -> None:
    for d in range(count):
        store(scratch, (to + d) * LANES, load_first(source, at + d * heads, lanes))


@njit(cache=True)
def _multiply(
    a: Array, a_steps: Any, b: Array, b_steps: Any, out: Array, out_steps: Any, shape: Any
) -> None:
    """One matrix product per lane: out[i, j] = the sum over t of a[i, t] * b[t, j], for `shape` (i, j, t).

    Steps are (start, first index, second index), in vectors. It works on 2 x 4 results at a time, so it reads a
    little past the shape: the scratch arrays have room for that.
    """
    (a_at, a_i, a_t), (b_at, b_t, b_j), (out_at, out_i, out_j) = a_steps, b_steps, out_steps
    for i in range(0, shape[0], 2):
        for j in range(0, shape[1], 4):
            p0 = p1 = p2 = p3 = q0 = q1 = q2 = q3 = splat(0.0)
            x, y = (a_at + i * a_i) * LANES, (b_at + j * b_j) * LANES
            for _ in range(shape[2]):
                p, q, step = load(a, x), load(a, x + a_i * LANES), b_j * LANES
                b0, b1, b2, b3 = (
                    load(b, y),
                    load(b, y + step),
                    load(b, y + 2 * step),
                    load(b, y + 3 * step),
                )
                p0, p1, p2, p3 = fma(p, b0, p0), fma(p, b1, p1), fma(p, b2, p2), fma(p, b3, p3)
                q0, q1, q2, q3 = fma(q, b0, q0), fma(q, b1, q1), fma(q, b2, q2), fma(q, b3, q3)
                x, y = x + a_t * LANES, y + b_t * LANES
            results = p0, p1, p2, p3, q0, q1, q2, q3
            for r in range(8):
                if i + r // 4 < shape[0] and j + r % 4 < shape[1]:
                    store(
                        out,
                        (out_at + (i + r // 4) * out_i + (j + r % 4) * out_j) * LANES,
                        results[r],
                    )


@njit(cache=True)
def _weights(
    table: Array, rows: Array, heads: int, head: int, width: int, qkv: Array, weights: Array
) -> None:
    """Fills `qkv` [n, 3, width] and `weights` [n, n] for the heads from `head` on."""
    n, row, scale = len(rows), 3 * width, splat(width**-0.5)
    for i in range(n):
        _fetch(table, rows[i] * row * heads + head, heads, heads - head, row, qkv, i * row)
    _multiply(qkv, (0, row, 1), qkv, (width, 1, row), weights, (0, n, 1), (n, n, width))
    for i in range(n):
        top, total, places = (
            splat(-np.inf),
            splat(0.0),
            range(i * n * LANES, (i + 1) * n * LANES, LANES),
        )
        for at in places:
            top = where_greater(load(weights, at), top, load(weights, at), top)
        for at in places:
            weight = exp_negative((load(weights, at) - top) * scale)
            total = total + weight
            store(weights, at, weight)
        share = splat(1.0) / total
        for at in places:
            store(weights, at, load(weights, at) * share)


@njit(cache=True)
def _attend(table: Array, rows: Array, heads: int, width: int, out: Array, scratch: Any) -> None:
    qkv, weights, mixed = scratch
    n = len(rows)
    for head in range(0, heads, LANES):
        _weights(table, rows, heads, head, width, qkv, weights)
        _multiply(
            weights, (0, n, 1), qkv, (2 * width, 3 * width, 1), mixed, (0, width, 1), (n, width, n)
        )
        for at in range(n * width):
            store_first(out, at * heads + head, load(mixed, at * LANES), heads - head)


@njit(cache=True)
def _attend_back(
    table: Array, rows: Array, heads: int, width: int, grad: Array, out: Array, scratch: Any
) -> None:
    qkv, weights, d_out, d_logits, d_qkv = scratch
    n, row, scale = len(rows), 3 * width, splat(width**-0.5)
    for head in range(0, heads, LANES):
        lanes = heads - head
        _weights(table, rows, heads, head, width, qkv, weights)
        _fetch(grad, head, heads, lanes, n * width, d_out, 0)
        _multiply(
            d_out, (0, width, 1), qkv, (2 * width, 1, row), d_logits, (0, n, 1), (n, n, width)
        )
        for i in range(n):
            mean, places = splat(0.0), range(i * n * LANES, (i + 1) * n * LANES, LANES)
            for at in places:
                mean = fma(load(weights, at), load(d_logits, at), mean)
            for at in places:
                store(d_logits, at, (load(d_logits, at) - mean) * load(weights, at) * scale)
        _multiply(d_logits, (0, n, 1), qkv, (width, row, 1), d_qkv, (0, row, 1), (n, width, n))
        _multiply(d_logits, (0, 1, n), qkv, (0, row, 1), d_qkv, (width, row, 1), (n, width, n))
        _multiply(
            weights, (0, 1, n), d_out, (0, width, 1), d_qkv, (2 * width, row, 1), (n, width, n)
        )
        for i in range(n):
            start = rows[i] * row * heads + head
            _fetch(
                out, start, heads, lanes, row, qkv, 0
            )  # all loads first: one that overlaps a recent store stalls
            for d in range(row):
                store_first(
                    out,
                    start + d * heads,
                    load(qkv, d * LANES) + load(d_qkv, (i * row + d) * LANES),
                    lanes,
                )


@njit(cache=True, parallel=True, nogil=True)
def _forward(
    table: Array,
    rows: Array,
    offsets: Array,
    heads: int,
    width: int,
    longest: int,
    out: Array,
    threads: int,
) -> None:
    items, pairs = (longest + 5) * 3 * width, (longest + 5) ** 2
    for thread in prange(threads):
        scratch = _aligned(items), _aligned(pairs), _aligned(items)
        for s in range(thread, len(offsets) - 1, threads):
            start, stop = offsets[s], offsets[s + 1]
            _attend(table, rows[start:stop], heads, width, out[start * width * heads :], scratch)


@njit(cache=True, parallel=True, nogil=True)
def _backward(
    table: Array,
    rows: Array,
    offsets: Array,
    heads: int,
    width: int,
    longest: int,
    grad: Array,
    copies: Array,
) -> None:
    items, pairs = (longest + 5) * 3 * width, (longest + 5) ** 2
    for thread in prange(len(copies)):
        scratch = (
            _aligned(items),
            _aligned(pairs),
            _aligned(items),
            _aligned(pairs),
            _aligned(items),
        )
        for s in range(thread, len(offsets) - 1, len(copies)):
            start, stop = offsets[s], offsets[s + 1]
            _attend_back(
                table,
                rows[start:stop],
                heads,
                width,
                grad[start * width * heads :],
                copies[thread],
                scratch,
            )
