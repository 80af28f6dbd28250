"""One layer of the head (equations 5 and 6): Conv3d, max-pooling and ELU, fused.

It takes and gives an image's difference from the empty image, and so skips all padding:

    out = ELU(pool(convolve(difference) + base)) - background

`base` is the convolved empty image, bias included. Convolution is linear, so adding it gives the
true result. `background` is the layer's output for the empty image, so taking it away gives the
next difference. The output is stored [slices, pooled size, pooled size, filters].
"""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from newsrank.core.ragged import Array, Ragged, offsets_of
from newsrank.models.neural.fim.head import POOL, pooled
from newsrank.models.neural.fim.kernels import convolution_backward, convolution_forward
from newsrank.models.neural.fim.kernels.images import Images, Layer
from newsrank.ops.hardware import flat_array, kernel_threads
from newsrank.ops.simd import LANES, whole_vectors


def convolve_and_pool(
    values: Tensor, images: Images, layer: Layer, weight: Tensor, base: Tensor, background: Tensor
) -> tuple[Tensor, Images]:
    """The next differences, and their layout. The last three arguments are in `Conv3d`'s shapes."""
    # One row of a window is one run of memory in the scratch image. Its items are called taps.
    weight = weight.permute(0, 2, 3, 4, 1).flatten(3)  # [filters, window, window, taps]
    spare_filters = layer.filters - len(weight)
    weight = F.pad(weight, (0, 0, 0, 0, 0, 0, 0, spare_filters))
    outputs = _output_images(images, layer)
    out = _ConvolveAndPool.apply(
        values, weight, filters_last(base), filters_last(background), layer, images, outputs
    )
    return out, outputs


def filters_last(image: Tensor) -> Tensor:
    """From [1, filters, slices, rows, columns], with zeros added to make whole vectors."""
    filters = image.shape[1]
    return F.pad(image[0].permute(1, 2, 3, 0), (0, whole_vectors(filters) - filters))


def _output_images(inputs: Images, layer: Layer) -> Images:
    """The part of the layer's output that can differ from the background."""

    def reach(real: Array, whole: int) -> Array:
        """How many pools along one axis hold a position whose window meets real input."""
        return pooled(np.minimum(real + layer.border, whole))

    input_depths = np.diff(inputs.slice_offsets)
    depths = np.where(input_depths > 0, reach(input_depths, layer.depth), 0)
    slices = Ragged(np.arange(depths.sum()), offsets_of(depths))
    image = slices.rows[:, None]

    # An output slice is as tall as the tallest input slice that its pools' windows meet.
    span = np.arange(POOL + layer.window - 1) - layer.border
    sources = slices.positions[:, None] * POOL + span  # [slices, span]
    sources = np.clip(sources, 0, input_depths[image] - 1)
    input_rows = inputs.rows[inputs.slice_offsets[image] + sources].max(1)

    row_step = layer.pooled_size * layer.filters
    return Images.of(
        slice_offsets=slices.offsets,
        starts=slices.values * layer.pooled_size * row_step,
        rows=reach(input_rows, layer.size),
        columns=reach(inputs.columns, layer.size),
        steps=np.broadcast_to([row_step, layer.filters, 1], (len(depths), 3)),
    )


def _largest_first(images: Images) -> Array:
    """The order in which threads that take turns finish together."""
    return np.argsort(-np.diff(images.slice_offsets) * images.columns)


class _ConvolveAndPool(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        values: Tensor,
        weight: Tensor,
        base: Tensor,
        background: Tensor,
        layer: Layer,
        inputs: Images,
        outputs: Images,
    ) -> Tensor:
        out = values.new_zeros(len(outputs.starts), *background.shape[1:])
        winners = np.empty(out.numel() if any(ctx.needs_input_grad) else 0, np.uint8)
        weight_by_lane = weight.unflatten(0, (-1, LANES)).permute(0, 2, 3, 4, 1)
        arrays = convolution_forward.Arrays(
            values=flat_array(values),
            weight=flat_array(weight_by_lane),
            base=flat_array(base),
            background=flat_array(background),
            out=flat_array(out),
            winners=winners,
        )
        order = _largest_first(inputs)
        with kernel_threads() as threads:
            convolution_forward.run(arrays, layer, inputs, outputs, order, threads)
        ctx.save_for_backward(values, weight, base, background, out)
        ctx.winners = winners
        ctx.layer = layer
        ctx.inputs = inputs
        ctx.outputs = outputs
        ctx.order = order
        return out

    @staticmethod
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor | None, ...]:
        values, weight, base, background, out = ctx.saved_tensors
        taps = weight.shape[-1]
        padded_weight = F.pad(weight, (0, whole_vectors(taps) - taps))
        d_values = torch.zeros_like(values)
        arrays = convolution_backward.Arrays(
            values=flat_array(values),
            weight=flat_array(padded_weight),
            background=flat_array(background),
            out=flat_array(out),
            winners=ctx.winners,
            d_out=flat_array(d_out),
            d_values=flat_array(d_values),
        )
        with kernel_threads() as threads:
            # All images share these three, so each thread adds to gradients of its own.
            d_weights = weight.new_zeros(threads, *padded_weight.shape)
            d_bases = base.new_zeros(threads, *base.shape)
            d_backgrounds = background.new_zeros(threads, *background.shape)
            sums = convolution_backward.Sums(
                d_weight=d_weights.view(threads, -1).numpy(),
                d_base=d_bases.view(threads, -1).numpy(),
                d_background=d_backgrounds.view(threads, -1).numpy(),
            )
            convolution_backward.run(
                arrays, sums, ctx.layer, ctx.inputs, ctx.outputs, ctx.order, threads
            )
        d_weight = d_weights.sum(0)[..., :taps]
        return d_values, d_weight, d_bases.sum(0), d_backgrounds.sum(0), None, None, None
