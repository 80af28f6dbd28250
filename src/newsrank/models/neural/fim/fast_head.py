"""FIM's head on a CPU: the scores of `Head`, with no work spent on padding.

Most of a matching image is padding, since few histories and titles have the greatest length. But
the layers add biases, so padding does not stay zero. It does stay what it would be in the empty
image, the one that is all zeros. So PyTorch takes that one image through the layers, and the
kernels work out how each real image differs from it, which it does only near its real tokens.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from newsrank.core.ragged import Ragged
from newsrank.models.neural.fim.head import Head, pool, pooled
from newsrank.models.neural.fim.kernels.convolution import convolve_and_pool, filters_last
from newsrank.models.neural.fim.kernels.images import Images, Layer
from newsrank.models.neural.fim.kernels.matching import match
from newsrank.ops.packed import Packed, gather, indices


class _Stage(NamedTuple):
    """A layer, and what it makes of the empty image."""

    layer: Layer
    weight: Tensor
    base: Tensor  # after the convolution: [1, filters, slices, rows, columns]
    background: Tensor  # after pooling and ELU


@torch.autocast("cpu", enabled=False)
def fast_scores(head: Head, levels: Packed, histories: Ragged, candidates: Ragged) -> Tensor:
    """Equals `head(levels, histories, candidates)`."""
    differences, images = match(levels, histories, candidates, head.widths)
    stages = list(_stages(head))
    for stage in stages:
        differences, images = convolve_and_pool(
            differences, images, stage.layer, stage.weight, stage.base, stage.background
        )
    return _predict(head, stages[-1].background, differences, images)


def _stages(head: Head) -> Iterator[_Stage]:
    depth = head.history
    size = head.tokens
    for index, convolution in enumerate(head.convolutions):
        assert isinstance(convolution, torch.nn.Conv3d) and convolution.bias is not None
        layer = Layer.of(
            depth=depth,
            size=size,
            channels=convolution.in_channels,
            filters=convolution.out_channels,
            window=head.window,
            uniform_base=index == 0,
        )
        depth = pooled(depth)
        size = pooled(size)
        if index == 0:
            weight = convolution.weight * head.scale  # cheaper than scaling the images
            base = convolution.bias.view(1, -1, 1, 1, 1)  # zeros convolve to the bias, everywhere
            background = F.elu(base).expand(-1, -1, depth, size, size)
        else:
            weight = convolution.weight
            base = head.convolve(index, background)
            background = pool(base)
        yield _Stage(layer, weight, base, background)


def _predict(head: Head, background: Tensor, differences: Tensor, images: Images) -> Tensor:
    """Equation 7 is linear: a score is the empty image's, plus what each slice adds to it."""
    slices = Ragged(np.arange(len(differences)), images.slice_offsets)
    weights = filters_last(head.output.weight.view(background.shape))
    slice_weights = gather(weights, slices.positions)  # [slices, rows, columns, filters]
    additions = (differences * slice_weights).sum((1, 2, 3))
    empty_scores = head.output(background.flatten()).expand(len(slices))
    return empty_scores.index_add(0, indices(slices.rows, additions), additions)
