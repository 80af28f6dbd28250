"""The CPU kernel for self-attention, in which each head takes one lane of a vector.

The heads are the last axis of the table [rows, 3, head width, heads] and of the output
[items, head width, heads]. So one load fetches the same number for `LANES` heads, and the code
reads as attention with a single head whose every number is a vector. A sequence is copied into a
scratch array that stays in the cache, and is worked on there, `LANES` heads at a time.

`d_x` is the gradient of the loss with respect to `x`.
"""

from typing import NamedTuple

import numpy as np
from numba import njit, prange

from newsrank.core.ragged import Array
from newsrank.ops.simd import (
    FLOAT_BYTES,
    LANES,
    Vector,
    exp_negative,
    fma,
    inlined,
    load,
    load_first,
    maximum,
    splat,
    store,
    store_first,
    subroutine,
)

# `_multiply` keeps this many results in registers. Its inner loop spells them out.
_TILE_ROWS = 2
_TILE_COLUMNS = 4


class Batch(NamedTuple):
    rows: Array  # [items] each item's row of the table
    offsets: Array  # [sequences + 1] into `rows`
    longest: int  # the most items in a sequence
    heads: int
    head_width: int


class _Matrix(NamedTuple):
    """Where a matrix of vectors lies in the scratch array. The start and steps count floats."""

    start: int
    rows: int
    columns: int
    row_step: int
    column_step: int


class _Layout(NamedTuple):
    """The scratch array's matrices, in the order in which they lie, for a sequence of n items."""

    inputs: _Matrix  # [n, 3 * head width] query, key and value, side by side
    weights: _Matrix  # [n, n]
    out: _Matrix  # [n, head width]; going back, it holds d_out
    d_logits: _Matrix  # [n, n]
    d_inputs: _Matrix  # [n, 3 * head width]


@njit(cache=True, parallel=True, nogil=True)
def forward(table: Array, batch: Batch, out: Array, threads: int) -> None:
    for thread in prange(threads):
        _forward_share(table, batch, out, np.int64(thread), threads)


@njit(cache=True, parallel=True, nogil=True)
def backward(table: Array, batch: Batch, d_out: Array, d_tables: Array) -> None:
    """Each thread adds its sequences' gradients to its own row of `d_tables`."""
    threads = len(d_tables)
    for thread in prange(threads):
        _backward_share(table, batch, d_out, d_tables[thread], np.int64(thread), threads)


@subroutine
def _forward_share(table: Array, batch: Batch, out: Array, thread: int, threads: int) -> None:
    heads = batch.heads
    largest = _layout(batch.longest + _TILE_COLUMNS, batch.head_width)
    scratch = _aligned_zeros(_end(largest.out))
    for sequence in range(thread, len(batch.offsets) - 1, threads):
        first_item = batch.offsets[sequence]
        rows = batch.rows[first_item : batch.offsets[sequence + 1]]
        layout = _layout(len(rows), batch.head_width)
        _, _, value = _thirds(layout.inputs)
        for head in range(0, heads, LANES):
            _read_inputs(table, rows, head, heads, scratch, layout.inputs)
            _attention_weights(scratch, len(rows), batch.head_width)
            _multiply(scratch, layout.weights, value, layout.out)
            target = first_item * batch.head_width * heads + head
            for index in range(len(rows) * batch.head_width):
                result = load(scratch, layout.out.start + index * LANES)
                store_first(out, target + index * heads, result, heads - head)


@subroutine
def _backward_share(
    table: Array, batch: Batch, d_out: Array, d_table: Array, thread: int, threads: int
) -> None:
    heads = batch.heads
    largest = _layout(batch.longest + _TILE_COLUMNS, batch.head_width)
    scratch = _aligned_zeros(_end(largest.d_inputs))
    for sequence in range(thread, len(batch.offsets) - 1, threads):
        first_item = batch.offsets[sequence]
        rows = batch.rows[first_item : batch.offsets[sequence + 1]]
        layout = _layout(len(rows), batch.head_width)
        for head in range(0, heads, LANES):
            # The weights are worked out again, so that the forward pass need not keep them.
            _read_inputs(table, rows, head, heads, scratch, layout.inputs)
            _attention_weights(scratch, len(rows), batch.head_width)
            first = first_item * batch.head_width
            count = len(rows) * batch.head_width
            _read_heads(d_out, first, count, head, heads, scratch, layout.out.start)
            _input_gradients(scratch, layout)
            _add_to_table(d_table, rows, head, heads, scratch, layout)


# Attention. `_multiply` is fast only where it is inlined into a function that calls `_layout`,
# so that the compiler sees which of the steps are constants.


@subroutine
def _attention_weights(scratch: Array, items: int, head_width: int) -> None:
    """weights = softmax(query @ key.T / sqrt(head width))"""
    layout = _layout(items, head_width)
    query, key, _ = _thirds(layout.inputs)
    weights = layout.weights
    _multiply(scratch, query, _transposed(key), weights)
    scale = splat(query.columns**-0.5)
    for i in range(weights.rows):
        row = range(_at(weights, i, 0), _at(weights, i + 1, 0), LANES)
        largest = splat(-np.inf)
        for at in row:
            largest = maximum(load(scratch, at), largest)
        total = splat(0.0)
        for at in row:
            weight = exp_negative((load(scratch, at) - largest) * scale)
            store(scratch, at, weight)
            total = total + weight
        share = splat(1.0) / total
        for at in row:
            store(scratch, at, load(scratch, at) * share)


@inlined
def _input_gradients(scratch: Array, layout: _Layout) -> None:
    """Fills `d_inputs`, from the inputs, the weights and d_out."""
    query, key, value = _thirds(layout.inputs)
    d_query, d_key, d_value = _thirds(layout.d_inputs)
    weights = layout.weights
    d_out = layout.out
    d_logits = layout.d_logits

    # This gives d_weights, which the softmax's derivative then turns into d_logits, in place.
    _multiply(scratch, d_out, _transposed(value), d_logits)
    scale = splat(query.columns**-0.5)
    for i in range(weights.rows):
        mean = splat(0.0)
        for j in range(weights.columns):
            weight = load(scratch, _at(weights, i, j))
            d_weight = load(scratch, _at(d_logits, i, j))
            mean = fma(weight, d_weight, mean)
        for j in range(weights.columns):
            weight = load(scratch, _at(weights, i, j))
            d_weight = load(scratch, _at(d_logits, i, j))
            store(scratch, _at(d_logits, i, j), (d_weight - mean) * weight * scale)

    _multiply(scratch, d_logits, key, d_query)
    _multiply(scratch, _transposed(d_logits), query, d_key)
    _multiply(scratch, _transposed(weights), d_out, d_value)


@inlined
def _multiply(scratch: Array, left: _Matrix, right: _Matrix, product: _Matrix) -> None:
    """product = left @ right, in each lane.

    It works on whole tiles, and drops the results that fall outside the product. So it reads a
    little past its inputs, and the scratch array is made for `_TILE_COLUMNS` more items.
    """
    for i in range(0, product.rows, _TILE_ROWS):
        for j in range(0, product.columns, _TILE_COLUMNS):
            # Each sum has a variable of its own, which keeps it in a register.
            upper0 = upper1 = upper2 = upper3 = splat(0.0)
            lower0 = lower1 = lower2 = lower3 = splat(0.0)
            left_at = _at(left, i, 0)
            right_at = _at(right, 0, j)
            for _ in range(left.columns):
                left_upper = load(scratch, left_at)
                left_lower = load(scratch, left_at + left.row_step)
                right0 = load(scratch, right_at)
                right1 = load(scratch, right_at + right.column_step)
                right2 = load(scratch, right_at + 2 * right.column_step)
                right3 = load(scratch, right_at + 3 * right.column_step)
                upper0 = fma(left_upper, right0, upper0)
                upper1 = fma(left_upper, right1, upper1)
                upper2 = fma(left_upper, right2, upper2)
                upper3 = fma(left_upper, right3, upper3)
                lower0 = fma(left_lower, right0, lower0)
                lower1 = fma(left_lower, right1, lower1)
                lower2 = fma(left_lower, right2, lower2)
                lower3 = fma(left_lower, right3, lower3)
                left_at += left.column_step
                right_at += right.row_step
            _store_row(scratch, product, i, j, (upper0, upper1, upper2, upper3))
            if i + 1 < product.rows:
                _store_row(scratch, product, i + 1, j, (lower0, lower1, lower2, lower3))


@inlined
def _store_row(scratch: Array, matrix: _Matrix, i: int, j: int, row: tuple[Vector, ...]) -> None:
    start = _at(matrix, i, j)
    for index in range(_TILE_COLUMNS):
        if j + index < matrix.columns:
            store(scratch, start + index * matrix.column_step, row[index])


# Between the tensors and the scratch array, for `LANES` heads from `head` on


@inlined
def _read_heads(
    source: Array, first: int, count: int, head: int, heads: int, scratch: Array, target: int
) -> None:
    """Copies `count` rows of `source`, seen as [rows, heads], into one vector each."""
    for index in range(count):
        vector = load_first(source, (first + index) * heads + head, heads - head)
        store(scratch, target + index * LANES, vector)


@inlined
def _read_inputs(
    table: Array, rows: Array, head: int, heads: int, scratch: Array, inputs: _Matrix
) -> None:
    for i in range(inputs.rows):
        first = rows[i] * inputs.columns
        _read_heads(table, first, inputs.columns, head, heads, scratch, _at(inputs, i, 0))


@inlined
def _add_to_table(
    d_table: Array, rows: Array, head: int, heads: int, scratch: Array, layout: _Layout
) -> None:
    d_inputs = layout.d_inputs
    buffer = layout.inputs.start  # the inputs are no longer needed
    for i in range(d_inputs.rows):
        first = rows[i] * d_inputs.columns
        # All loads come first: one that overlaps a recent store stalls.
        _read_heads(d_table, first, d_inputs.columns, head, heads, scratch, buffer)
        for j in range(d_inputs.columns):
            total = load(scratch, buffer + j * LANES) + load(scratch, _at(d_inputs, i, j))
            store_first(d_table, (first + j) * heads + head, total, heads - head)


# Laying out the scratch array


@subroutine
def _aligned_zeros(size: int) -> Array:
    """Starts at a multiple of a vector's size, so that no vector straddles two cache lines."""
    zeros = np.zeros(size + LANES, np.float32)
    address = np.int64(zeros.ctypes.data) // FLOAT_BYTES
    return zeros[-address % LANES :]


@inlined
def _layout(items: int, head_width: int) -> _Layout:
    inputs = _dense(0, items, 3 * head_width)
    weights = _dense(_end(inputs), items, items)
    out = _dense(_end(weights), items, head_width)
    d_logits = _dense(_end(out), items, items)
    d_inputs = _dense(_end(d_logits), items, 3 * head_width)
    return _Layout(inputs, weights, out, d_logits, d_inputs)


@inlined
def _dense(start: int, rows: int, columns: int) -> _Matrix:
    return _Matrix(start, rows, columns, columns * LANES, LANES)


@inlined
def _end(matrix: _Matrix) -> int:
    return matrix.start + matrix.rows * matrix.row_step


@inlined
def _at(matrix: _Matrix, row: int, column: int) -> int:
    return matrix.start + row * matrix.row_step + column * matrix.column_step


@inlined
def _transposed(matrix: _Matrix) -> _Matrix:
    return _Matrix(matrix.start, matrix.columns, matrix.rows, matrix.column_step, matrix.row_step)


@inlined
def _thirds(matrix: _Matrix) -> tuple[_Matrix, _Matrix, _Matrix]:
    """The query, key and value that stand side by side in it."""
    start, rows, columns, row_step, column_step = matrix
    width = columns // 3
    query = _Matrix(start, rows, width, row_step, column_step)
    key = _Matrix(start + width * column_step, rows, width, row_step, column_step)
    value = _Matrix(start + 2 * width * column_step, rows, width, row_step, column_step)
    return query, key, value
