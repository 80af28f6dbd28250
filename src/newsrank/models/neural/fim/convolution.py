"""CPU kernel for one layer of FIM's head: Conv3d, max-pooling and ELU, fused, on the real tokens only.

It works on an image's difference from the empty image, which is zero wherever there is padding. Convolution is
linear, so adding `base` (the convolved empty image) gives the true result, and taking away `background` (the layer's
output for the empty image) gives the next difference. Going back, only the position that won each pool has a gradient.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from numba import njit, prange
from torch import Tensor

from newsrank.core.ragged import Array
from newsrank.models.neural.fim.head import POOL
from newsrank.ops import simd
from newsrank.ops.hardware import kernel_threads
from newsrank.ops.simd import BLOCK, LANES, load, splat, store, where_greater


class Images(NamedTuple):
    """Where a batch of images is in a flat array. An image is a run of slices, one for each click."""

    slices: Array  # [images + 1] offsets into `starts` and `rows`
    starts: Array  # per slice
    rows: Array  # per slice: the rest are zero
    columns: Array  # per image: the rest are zero
    steps: Array  # [images, 3]: from one row, column and channel to the next


class Layer(NamedTuple):
    depth: int  # of the whole, padded image
    size: int
    channels: int
    filters: int  # a multiple of LANES
    window: int
    uniform: bool  # `base` is one vector, the same at every position


class ConvolvePool(torch.autograd.Function):
    """`weight` is [filters, window, window, window * channels]; `base` and `background` have the filters last."""

    @staticmethod
    def forward(
        ctx: Any,
        values: Tensor,
        weight: Tensor,
        base: Tensor,
        background: Tensor,
        layer: Layer,
        *images: Images,
    ) -> Tensor:
        out = values.new_zeros(len(images[1].starts), *background.shape[1:])
        winners = np.empty(out.numel() if any(ctx.needs_input_grad) else 0, np.uint8)
        by_vector = weight.unflatten(0, (-1, LANES)).permute(0, 2, 3, 4, 1)
        arrays = tuple(_flat(x) for x in (values, by_vector, base, background, out))
        order = np.argsort(
            -np.diff(images[0].slices) * images[0].columns
        )  # so that threads finish together
        _forward(arrays, winners, layer, *images, order, kernel_threads())
        ctx.save_for_backward(values, weight, base, background, out)
        ctx.rest = winners, layer, *images, order
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        values, weight, base, background, out = ctx.saved_tensors
        threads, taps = kernel_threads(), weight.shape[-1]
        padded = F.pad(weight, (0, -taps % LANES))
        d_values = torch.zeros_like(values)
        sums = [x.new_zeros(threads, *x.shape) for x in (padded, base, background)]
        arrays = tuple(_flat(x) for x in (values, padded, background, out, grad, d_values))
        _backward(arrays, tuple(x.view(threads, -1).numpy() for x in sums), *ctx.rest, threads)
        d_weight, d_base, d_background = (x.sum(0) for x in sums)
        return d_values, d_weight[..., :taps], d_base, d_background, None, None, None


def _flat(tensor: Tensor) -> Array:
    return tensor.detach().contiguous().numpy().ravel()


@njit(inline="always")
def _strides(layer: Layer) -> tuple[int, int]:
    """Of a row and of a slice in the scratch image, which has a border of zeros around each slice."""
    row = (layer.size + layer.window - 1) * layer.channels
    return row, row * (layer.size + layer.window - 1)


@njit(cache=True)
def _copy(
    values: Array, images: Images, image: int, layer: Layer, scratch: Array, back: bool
) -> None:
    """Copies an image into the scratch layout [slice, row, column, channel], or back out of it."""
    (row_stride, slice_stride), channels = _strides(layer), layer.channels
    row_step, column_step, channel_step = images.steps[image]
    corner, first = (layer.window - 1) // 2 * (row_stride + channels), images.slices[image]
    # The inner loop runs along whichever of column and channel is contiguous in `values`.
    outer, outer_step, outer_stride, inner, inner_stride = (
        images.columns[image],
        column_step,
        channels,
        channels,
        1,
    )
    if channel_step != 1:
        outer, outer_step, outer_stride, inner, inner_stride = (
            channels,
            channel_step,
            1,
            outer,
            channels,
        )
    for k in range(images.slices[image + 1] - first):
        for i in range(images.rows[first + k]):
            for a in range(outer):
                source = np.uint64(images.starts[first + k] + i * row_step + a * outer_step)
                target = k * slice_stride + corner + i * row_stride + a * outer_stride
                for b in range(inner):
                    if back:
                        values[source + np.uint64(b)] = scratch[
                            np.uint64(target + b * inner_stride)
                        ]
                    else:
                        scratch[np.uint64(target + b * inner_stride)] = values[
                            source + np.uint64(b)
                        ]


@njit(cache=True)
def _convolve(
    x: Array,
    rows: Array,
    k: int,
    places: Array,
    columns: int,
    weight: Array,
    layer: Layer,
    plane: Array,
) -> int:
    """One slice of the result for one vector of filters. Returns how many of its rows can differ from zero."""
    (row_stride, slice_stride), window = _strides(layer), layer.window
    before, taps = (window - 1) // 2, window * layer.channels
    low, high = max(k - before, 0), min(k - before + window, len(rows))
    height = 0
    for source in range(low, high):
        height = max(height, min(rows[source] + before, layer.size))
    for at in range(0, height * columns, BLOCK):
        sums, block, top = simd.zero_block(), simd.block_of(places, at), at // columns - before
        for source in range(low, high):
            for di in range(
                min(window, rows[source] - top)
            ):  # further rows of this title are padding
                x_at, weight_at = (
                    source * slice_stride + di * row_stride,
                    ((source - k + before) * window + di) * taps,
                )
                sums = simd.multiply_block(
                    sums, x, block, x_at, 1, weight, weight_at * LANES, LANES, taps
                )
        for r in range(BLOCK):
            store(plane, (at + r) * LANES, sums[r])
    return height


@njit(inline="always")
def _pool(
    planes: Array,
    heights: Array,
    columns: int,
    base: Array,
    layer: Layer,
    k0: int,
    i0: int,
    j0: int,
) -> Any:
    """The largest value in one pool, and its place there."""
    best, winner = splat(-np.inf), splat(0.0)
    step, plane_size = 0 if layer.uniform else layer.filters, len(planes) // POOL
    for a in range(min(POOL, layer.depth - k0)):
        for i in range(i0, min(i0 + POOL, layer.size)):
            for j in range(j0, min(j0 + POOL, layer.size)):
                value = load(base, (((k0 + a) * layer.size + i) * layer.size + j) * step)
                if i < heights[a] and j < columns:
                    value = value + load(planes, a * plane_size + (i * columns + j) * LANES)
                winner = where_greater(
                    value, best, splat(float(a * 16 + (i - i0) * 4 + j - j0)), winner
                )
                best = where_greater(best, value, best, value)
    return best, winner


@njit(cache=True)
def _forward_images(
    arrays: Any, winners: Array, layer: Layer, images: Images, outs: Images, chosen: Array
) -> None:
    values, weight, base, background, out = arrays
    (row_stride, slice_stride), cells = _strides(layer), -(-layer.size // POOL)
    x = np.empty(layer.depth * slice_stride, np.float32)
    planes = np.empty(POOL * (layer.size**2 + BLOCK) * LANES, np.float32)
    places, heights = np.zeros(layer.size**2 + BLOCK, np.int64), np.zeros(POOL, np.int64)
    lanes, zero = np.empty(LANES, np.float32), splat(0.0)
    for image in chosen:
        rows = images.rows[images.slices[image] : images.slices[image + 1]]
        columns = min(images.columns[image] + (layer.window - 1) // 2, layer.size)
        x[: len(rows) * slice_stride] = 0
        _copy(values, images, image, layer, x, False)
        for at in range(layer.size * columns):
            places[at] = at // columns * row_stride + at % columns * layer.channels
        for k, s in enumerate(range(outs.slices[image], outs.slices[image + 1])):
            for f in range(0, layer.filters, LANES):
                filters, bases = weight[f * layer.window**3 * layer.channels :], base[f:]
                for a in range(min(POOL, layer.depth - k * POOL)):
                    plane = planes[a * (len(planes) // POOL) :]
                    heights[a] = _convolve(
                        x, rows, k * POOL + a, places, columns, filters, layer, plane
                    )
                for i in range(outs.rows[s]):
                    for j in range(outs.columns[image]):
                        best, winner = _pool(
                            planes, heights, columns, bases, layer, k * POOL, i * POOL, j * POOL
                        )
                        negative = simd.exp_negative(where_greater(best, zero, zero, best)) - splat(
                            1.0
                        )
                        cell = (i * cells + j) * layer.filters + f
                        empty = load(background, k * cells * cells * layer.filters + cell)
                        store(
                            out,
                            outs.starts[s] + cell,
                            where_greater(best, zero, best, negative) - empty,
                        )
                        if len(winners):
                            store(lanes, 0, winner)
                            for lane in range(LANES):
                                winners[np.uint64(outs.starts[s] + cell + lane)] = np.uint8(
                                    lanes[lane]
                                )


@njit(inline="always")
def _add_taps(
    sides: Any, factor: Any, p: int, q: int, row_stride: int, window: int, taps: int
) -> None:
    """For one slice of one winner's window: the gradients of the weights and of the image."""
    x, d_x, weight, d_weight = sides
    for di in range(window):
        for t in range(taps // LANES):
            x_at, w_at = p + di * row_stride + t * LANES, q + di * taps + t * LANES
            store(d_weight, w_at, simd.fma(factor, load(x, x_at), load(d_weight, w_at)))
            store(d_x, x_at, simd.fma(factor, load(weight, w_at), load(d_x, x_at)))


@njit(cache=True)
def _backward_images(
    arrays: Any,
    sums: Any,
    winners: Array,
    layer: Layer,
    images: Images,
    outs: Images,
    chosen: Array,
) -> None:
    values, weight, background, out, grad, d_values = arrays
    d_weight, d_base, d_background = sums
    (row_stride, slice_stride), cells = _strides(layer), -(-layer.size // POOL)
    window, size, before = layer.window, layer.size, (layer.window - 1) // 2
    taps, step = len(weight) // (layer.filters * window**2), 0 if layer.uniform else layer.filters
    x = np.zeros(layer.depth * slice_stride + LANES, np.float32)
    d_x = np.zeros_like(x)
    sides = x, d_x, weight, d_weight
    for image in chosen:
        depth, columns = images.slices[image + 1] - images.slices[image], outs.columns[image]
        x[: depth * slice_stride] = 0
        d_x[: depth * slice_stride] = 0
        _copy(values, images, image, layer, x, False)
        for k0, s in enumerate(range(outs.slices[image], outs.slices[image + 1])):
            for i0 in range(outs.rows[s]):
                for f in range(layer.filters):
                    for turn in range(0, 2 * columns, 2):
                        # Even cells, then odd ones: a load that overlaps a recent store stalls.
                        j0 = turn if turn < columns else turn - columns + (columns + 1) % 2
                        cell = (i0 * cells + j0) * layer.filters + f
                        at, empty_at = (
                            np.uint64(outs.starts[s] + cell),
                            np.uint64(k0 * cells**2 * layer.filters + cell),
                        )
                        change = grad[at] * min(
                            out[at] + background[empty_at] + np.float32(1), np.float32(1)
                        )  # ELU
                        won: Any = np.int64(winners[at])
                        k, i, j = (
                            k0 * POOL + (won >> 4),
                            i0 * POOL + (won >> 2 & 3),
                            j0 * POOL + (won & 3),
                        )
                        d_background[empty_at] -= grad[at]
                        d_base[np.uint64(((k * size + i) * size + j) * step + f)] += change
                        factor = splat(change)
                        for dk in range(max(before - k, 0), min(window, depth + before - k)):
                            p = (
                                (k + dk - before) * slice_stride
                                + i * row_stride
                                + j * layer.channels
                            )
                            q = (f * window + dk) * window * taps
                            if (
                                window == 3 and taps == LANES
                            ):  # with constants, the paper's first layer is unrolled
                                _add_taps(sides, factor, p, q, row_stride, 3, LANES)
                            else:
                                _add_taps(sides, factor, p, q, row_stride, window, taps)
        _copy(d_values, images, image, layer, d_x, True)


@njit(cache=True, parallel=True, nogil=True)
def _forward(
    arrays: Any,
    winners: Array,
    layer: Layer,
    images: Images,
    outs: Images,
    order: Array,
    threads: int,
) -> None:
    for thread in prange(threads):
        _forward_images(arrays, winners, layer, images, outs, order[thread::threads])


@njit(cache=True, parallel=True, nogil=True)
def _backward(
    arrays: Any,
    sums: Any,
    winners: Array,
    layer: Layer,
    images: Images,
    outs: Images,
    order: Array,
    threads: int,
) -> None:
    d_weight, d_base, d_background = sums
    for thread in prange(threads):
        own = d_weight[thread], d_base[thread], d_background[thread]
        _backward_images(arrays, own, winners, layer, images, outs, order[thread::threads])
