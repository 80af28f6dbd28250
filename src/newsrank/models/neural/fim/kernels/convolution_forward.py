"""The forward pass of `convolution`, in which each filter takes one lane of a vector.

For one output slice and `LANES` filters at a time, it convolves the `POOL` slices that the pools
cover, and pools them at once. So the convolved image is never stored whole.
"""

from typing import NamedTuple

import numpy as np
from numba import njit, prange

from newsrank.core.ragged import Array
from newsrank.models.neural.fim.head import POOL
from newsrank.models.neural.fim.kernels.images import PLACE_BITS, Images, Layer, copy_image
from newsrank.ops.simd import (
    BLOCK,
    LANES,
    Vector,
    block_of,
    exp_negative,
    inlined,
    load,
    maximum,
    multiply_block,
    splat,
    store,
    subroutine,
    where_greater,
    zero_block,
)


class Arrays(NamedTuple):
    values: Array  # the input images
    weight: Array  # [filters / LANES, window, window, taps, LANES]
    base: Array  # [depth, size, size, filters], or [filters] if it is uniform
    background: Array  # [pooled depth, pooled size, pooled size, filters]
    out: Array  # the output images
    winners: Array  # like `out`: the place that won each pool. Empty if no gradient is wanted.


class _Input(NamedTuple):
    """One image, ready to be convolved."""

    scratch: Array
    rows: Array  # [real slices] how many are real
    columns: int  # how many have a window that meets real input
    corners: Array  # for position i * columns + j: where its window starts in a scratch slice


class _Convolved(NamedTuple):
    """The `POOL` convolved slices under one output slice, for `LANES` filters."""

    values: Array  # [POOL, slice_stride]; a slice is [rows, columns, LANES]
    slice_stride: int
    rows: Array  # [POOL] how many were worked out; the rest are zero
    columns: int


@njit(cache=True, parallel=True, nogil=True)
def run(
    arrays: Arrays, layer: Layer, inputs: Images, outputs: Images, order: Array, threads: int
) -> None:
    for thread in prange(threads):
        _run_images(arrays, layer, inputs, outputs, order[thread::threads])


@subroutine
def _run_images(
    arrays: Arrays, layer: Layer, inputs: Images, outputs: Images, images: Array
) -> None:
    positions = layer.size**2 + BLOCK  # with room for a last block that is not full
    scratch = np.empty(layer.depth * layer.slice_stride, np.float32)
    corners = np.zeros(positions, np.int64)
    convolved_values = np.empty(POOL * positions * LANES, np.float32)
    convolved_rows = np.zeros(POOL, np.int64)
    lanes = np.empty(LANES, np.float32)

    for image in images:
        rows = inputs.rows[inputs.slice_offsets[image] : inputs.slice_offsets[image + 1]]
        columns = min(inputs.columns[image] + layer.border, layer.size)
        scratch[: len(rows) * layer.slice_stride] = 0
        copy_image(arrays.values, inputs, image, layer, scratch, to_scratch=True)
        for i in range(layer.size):
            for j in range(columns):
                corners[i * columns + j] = i * layer.row_stride + j * layer.channels
        source = _Input(scratch, rows, columns, corners)
        convolved = _Convolved(convolved_values, positions * LANES, convolved_rows, columns)

        for pool_k in range(outputs.slice_offsets[image + 1] - outputs.slice_offsets[image]):
            for first_filter in range(0, layer.filters, LANES):
                weight = arrays.weight[first_filter * layer.window**3 * layer.channels :]
                for dk in range(min(POOL, layer.depth - pool_k * POOL)):
                    result = convolved_values[dk * convolved.slice_stride :]
                    k = pool_k * POOL + dk
                    convolved_rows[dk] = _convolve_slice(source, k, weight, layer, result)
                _pool_slice(convolved, arrays, layer, outputs, image, pool_k, first_filter, lanes)


@subroutine
def _convolve_slice(source: _Input, k: int, weight: Array, layer: Layer, result: Array) -> int:
    """Writes slice k of the convolution, and returns how many of its rows can differ from zero.

    It is a matrix product: `BLOCK` positions by the taps of their windows by `LANES` filters.
    """
    taps = layer.window * layer.channels
    window_start = k - layer.border
    real_slices = range(max(window_start, 0), min(window_start + layer.window, len(source.rows)))
    rows = 0
    for input_k in real_slices:
        rows = max(rows, min(source.rows[input_k] + layer.border, layer.size))

    for first_position in range(0, rows * source.columns, BLOCK):
        corners = block_of(source.corners, first_position)
        top_row = first_position // source.columns - layer.border  # of the block's first window
        sums = zero_block()
        for input_k in real_slices:
            dk = input_k - window_start
            real_rows = min(layer.window, source.rows[input_k] - top_row)
            for di in range(real_rows):
                sums = multiply_block(
                    sums,
                    left=source.scratch,
                    left_rows=corners,
                    left_start=input_k * layer.slice_stride + di * layer.row_stride,
                    left_step=1,
                    right=weight,
                    right_start=(dk * layer.window + di) * taps * LANES,
                    right_step=LANES,
                    terms=taps,
                )
        for in_block in range(BLOCK):
            store(result, (first_position + in_block) * LANES, sums[in_block])
    return rows


@subroutine
def _pool_slice(
    convolved: _Convolved,
    arrays: Arrays,
    layer: Layer,
    outputs: Images,
    image: int,
    pool_k: int,
    first_filter: int,
    lanes: Array,
) -> None:
    """Writes one slice of the output for `LANES` filters. `lanes` is room for one vector."""
    out_slice = outputs.slice_offsets[image] + pool_k
    out_start = outputs.starts[out_slice]
    background_start = pool_k * layer.pooled_size**2 * layer.filters
    base = arrays.base[first_filter:]
    for pool_i in range(outputs.rows[out_slice]):
        for pool_j in range(outputs.columns[image]):
            largest, winner = _max_pool(convolved, base, layer, pool_k, pool_i, pool_j)
            cell = (pool_i * layer.pooled_size + pool_j) * layer.filters + first_filter
            background = load(arrays.background, background_start + cell)
            store(arrays.out, out_start + cell, _elu(largest) - background)
            if len(arrays.winners) > 0:
                store(lanes, 0, winner)
                for lane in range(LANES):
                    arrays.winners[np.uint64(out_start + cell + lane)] = np.uint8(lanes[lane])


@inlined
def _max_pool(
    convolved: _Convolved, base: Array, layer: Layer, pool_k: int, pool_i: int, pool_j: int
) -> tuple[Vector, Vector]:
    """The largest value in one pool, and its place there."""
    largest = splat(-np.inf)
    winner = splat(0.0)
    for dk in range(min(POOL, layer.depth - pool_k * POOL)):
        k = pool_k * POOL + dk
        for di in range(min(POOL, layer.size - pool_i * POOL)):
            i = pool_i * POOL + di
            for dj in range(min(POOL, layer.size - pool_j * POOL)):
                j = pool_j * POOL + dj
                value = load(base, ((k * layer.size + i) * layer.size + j) * layer.base_step)
                if i < convolved.rows[dk] and j < convolved.columns:
                    at = dk * convolved.slice_stride + (i * convolved.columns + j) * LANES
                    value = value + load(convolved.values, at)
                place = (dk << 2 * PLACE_BITS) + (di << PLACE_BITS) + dj
                winner = where_greater(value, largest, splat(float(place)), winner)
                largest = maximum(largest, value)
    return largest, winner


@inlined
def _elu(x: Vector) -> Vector:
    zero = splat(0.0)
    at_most_zero = where_greater(x, zero, zero, x)
    return where_greater(x, zero, x, exp_negative(at_most_zero) - splat(1.0))
