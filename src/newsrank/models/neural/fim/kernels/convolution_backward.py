"""The backward pass of `convolution`, in which each tap takes one lane of a vector.

Only the position that won a pool has a gradient, which is one in 27. So for each output it visits
that one window, and adds to the gradients of the filter and of the image under the window.
"""

from typing import NamedTuple

import numpy as np
from numba import njit, prange

from newsrank.core.ragged import Array
from newsrank.models.neural.fim.head import POOL
from newsrank.models.neural.fim.kernels.images import (
    PLACE_BITS,
    PLACE_MASK,
    Images,
    Layer,
    copy_image,
)
from newsrank.ops.simd import LANES, Vector, fma, inlined, load, splat, store, subroutine

_PAPER_WINDOW = 3
_ONE = np.float32(1)  # a Python float would make the arithmetic float64


class Arrays(NamedTuple):
    values: Array  # the input images
    weight: Array  # [filters, window, window, taps], with zeros to make the taps whole vectors
    background: Array  # [pooled depth, pooled size, pooled size, filters]
    out: Array  # the output images
    winners: Array  # like `out`: the place that won each pool
    d_out: Array
    d_values: Array


class Sums(NamedTuple):
    """The gradients that all images add to. Each has a row for every thread."""

    d_weight: Array
    d_base: Array
    d_background: Array


class _Operands(NamedTuple):
    """The two sides of the convolution, and their gradients."""

    image: Array  # the scratch image
    d_image: Array
    weight: Array
    d_weight: Array
    taps: int  # of a row of `weight`


@njit(cache=True, parallel=True, nogil=True)
def run(
    arrays: Arrays,
    sums: Sums,
    layer: Layer,
    inputs: Images,
    outputs: Images,
    order: Array,
    threads: int,
) -> None:
    for thread in prange(threads):
        images = order[thread::threads]
        _run_images(arrays, sums, np.int64(thread), layer, inputs, outputs, images)


@subroutine
def _run_images(
    arrays: Arrays,
    sums: Sums,
    thread: int,
    layer: Layer,
    inputs: Images,
    outputs: Images,
    images: Array,
) -> None:
    own_sums = Sums(sums.d_weight[thread], sums.d_base[thread], sums.d_background[thread])
    # The zeros after the last window's taps reach up to one vector past the image.
    scratch = np.zeros(layer.depth * layer.slice_stride + LANES, np.float32)
    d_scratch = np.zeros_like(scratch)
    taps = len(arrays.weight) // (layer.filters * layer.window**2)
    operands = _Operands(scratch, d_scratch, arrays.weight, own_sums.d_weight, taps)

    for image in images:
        depth = inputs.slice_offsets[image + 1] - inputs.slice_offsets[image]
        scratch[: depth * layer.slice_stride] = 0
        d_scratch[: depth * layer.slice_stride] = 0
        copy_image(arrays.values, inputs, image, layer, scratch, to_scratch=True)
        for pool_k in range(outputs.slice_offsets[image + 1] - outputs.slice_offsets[image]):
            _back_from_slice(arrays, own_sums, operands, layer, outputs, image, depth, pool_k)
        copy_image(arrays.d_values, inputs, image, layer, d_scratch, to_scratch=False)


@subroutine
def _back_from_slice(
    arrays: Arrays,
    sums: Sums,
    operands: _Operands,
    layer: Layer,
    outputs: Images,
    image: int,
    depth: int,
    pool_k: int,
) -> None:
    """Passes back the gradient of one output slice, for an input that has `depth` real slices."""
    out_slice = outputs.slice_offsets[image] + pool_k
    out_start = outputs.starts[out_slice]
    background_start = pool_k * layer.pooled_size**2 * layer.filters
    columns = outputs.columns[image]
    for pool_i in range(outputs.rows[out_slice]):
        for filter_index in range(layer.filters):
            for turn in range(columns):
                pool_j = _evens_then_odds(turn, columns)
                cell = (pool_i * layer.pooled_size + pool_j) * layer.filters + filter_index
                out_at = np.uint64(out_start + cell)
                background_at = np.uint64(background_start + cell)

                d_out = arrays.d_out[out_at]
                activation = arrays.out[out_at] + arrays.background[background_at]
                elu_slope = min(activation + _ONE, _ONE)
                d_winner = d_out * elu_slope

                place = int(arrays.winners[out_at])
                k = pool_k * POOL + (place >> 2 * PLACE_BITS)
                i = pool_i * POOL + ((place >> PLACE_BITS) & PLACE_MASK)
                j = pool_j * POOL + (place & PLACE_MASK)
                position = (k * layer.size + i) * layer.size + j

                sums.d_background[background_at] -= d_out
                sums.d_base[np.uint64(position * layer.base_step + filter_index)] += d_winner
                _back_from_window(operands, layer, depth, k, i, j, filter_index, splat(d_winner))


@inlined
def _evens_then_odds(turn: int, count: int) -> int:
    """Neighbouring pools' windows overlap, and a load that overlaps a recent store stalls."""
    evens = (count + 1) // 2
    return 2 * turn if turn < evens else 2 * (turn - evens) + 1


@inlined
def _back_from_window(
    operands: _Operands,
    layer: Layer,
    depth: int,
    k: int,
    i: int,
    j: int,
    filter_index: int,
    d_winner: Vector,
) -> None:
    window = layer.window
    taps = operands.taps
    window_start = k - layer.border
    corner = i * layer.row_stride + j * layer.channels
    for dk in range(max(-window_start, 0), min(window, depth - window_start)):  # real slices only
        image_start = (window_start + dk) * layer.slice_stride + corner
        weight_start = (filter_index * window + dk) * window * taps
        if window == _PAPER_WINDOW and taps == LANES:
            # The same call with constants, so that the paper's first layer is unrolled.
            _add_taps(operands, layer, image_start, weight_start, d_winner, _PAPER_WINDOW, LANES)
        else:
            _add_taps(operands, layer, image_start, weight_start, d_winner, window, taps)


@inlined
def _add_taps(
    operands: _Operands,
    layer: Layer,
    image_start: int,
    weight_start: int,
    d_winner: Vector,
    window: int,
    taps: int,
) -> None:
    """For one slice of a window: d_weight += d_winner * image, and d_image += d_winner * weight."""
    image, d_image, weight, d_weight, _ = operands
    for di in range(window):
        for vector in range(taps // LANES):
            image_at = image_start + di * layer.row_stride + vector * LANES
            weight_at = weight_start + di * taps + vector * LANES
            weight_sum = fma(d_winner, load(image, image_at), load(d_weight, weight_at))
            store(d_weight, weight_at, weight_sum)
            image_sum = fma(d_winner, load(weight, weight_at), load(d_image, image_at))
            store(d_image, image_at, image_sum)
