"""Runs FIM's head through the CPU kernels."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from newsrank.core.ragged import Array, Ragged, offsets_of
from newsrank.models.neural.fim.convolution import ConvolvePool, Images, Layer
from newsrank.models.neural.fim.head import POOL, Head, pool, pooled
from newsrank.models.neural.fim.matching import Match, Tiles, tile
from newsrank.ops.packed import Packed, gather, indices
from newsrank.ops.simd import LANES


def _images(*arrays: Array) -> Images:
    return Images(*(np.ascontiguousarray(array, np.int64) for array in arrays))


def _matched(tiles: Tiles) -> Images:
    """Where each pair's image is among the tiles' matrices."""
    read, shown = Ragged(tiles.read, tiles.read_offsets), Ragged(tiles.shown, tiles.shown_offsets)
    heights, widths = (tiles.tokens[x.values + 1] - tiles.tokens[x.values] for x in (read, shown))
    top, left = (
        offsets_of(n)[:-1] - offsets_of(n)[x.offsets[x.rows]]
        for n, x in ((heights, read), (widths, shown))
    )
    home = shown.rows  # each pair's tile
    slices = Ragged(read.indices(home), offsets_of(read.lengths[home]))
    pair = slices.rows
    starts = (tiles.starts[home] + left)[pair] + top[slices.values] * tiles.columns[home][pair]
    steps = np.stack(
        [tiles.columns[home], np.ones_like(home), (tiles.rows * tiles.columns)[home]], 1
    )
    return _images(slices.offsets, starts, heights[slices.values], widths, steps)


def _reached(images: Images, layer: Layer) -> Images:
    """The part of a layer's output that can differ from the empty image's."""
    before, cells, depths = (layer.window - 1) // 2, pooled(layer.size), np.diff(images.slices)

    def reach(extent: Array, limit: int) -> Array:
        return -(-np.minimum(extent + before, limit) // POOL)

    slices = Ragged(np.empty(0), offsets_of(reach(depths, layer.depth) * (depths > 0)))
    image = slices.rows
    sources = slices.positions[:, None] * POOL + np.arange(POOL + layer.window - 1) - before
    rows = images.rows[
        images.slices[image, None] + np.clip(sources, 0, depths[image, None] - 1)
    ].max(1)
    starts = np.arange(len(image)) * cells * cells * layer.filters
    steps = np.broadcast_to([cells * layer.filters, layer.filters, 1], (len(depths), 3))
    return _images(
        slices.offsets, starts, reach(rows, layer.size), reach(images.columns, layer.size), steps
    )


def _filters_last(image: Tensor, filters: int) -> Tensor:
    return F.pad(image[0].permute(1, 2, 3, 0), (0, filters - image.shape[1]))


@torch.autocast("cpu", enabled=False)
def fast_scores(head: Head, levels: Packed, histories: Ragged, candidates: Ragged) -> Tensor:
    """Equals `head(levels, histories, candidates)`."""
    tiles = tile(levels.offsets, histories, candidates, head.widths)
    values, images = Match.apply(levels.values.float().contiguous(), tiles), _matched(tiles)
    depth, size = head.history, head.tokens
    empty = torch.empty(0)  # what the layers so far make of an image of zeros
    for number, convolution in enumerate(head.convolutions.children()):
        assert isinstance(convolution, torch.nn.Conv3d) and convolution.bias is not None
        filters = -(-convolution.out_channels // LANES) * LANES
        layer = Layer(
            depth, size, convolution.in_channels, filters, head.window, uniform=number == 0
        )
        weight = convolution.weight.permute(0, 2, 3, 4, 1).flatten(3)
        depth, size = pooled(depth), pooled(size)
        if layer.uniform:
            weight, base = weight * head.scale, convolution.bias.view(1, -1, 1, 1, 1)
            empty = F.elu(base).expand(-1, -1, depth, size, size)
        else:
            base = head.convolve(number, empty)
            empty = pool(base)
        weight = F.pad(weight, (0, 0, 0, 0, 0, 0, 0, filters - len(weight)))
        reached = _reached(images, layer)
        fixed = _filters_last(base, filters), _filters_last(empty, filters)
        values, images = ConvolvePool.apply(values, weight, *fixed, layer, images, reached), reached
    slices = Ragged(np.empty(0), images.slices)
    weights = _filters_last(head.output.weight.view(empty.shape), filters)
    changes = (values * gather(weights, slices.positions)).sum((1, 2, 3))
    return (
        head.output(empty.flatten())
        .expand(len(slices))
        .index_add(0, indices(slices.rows, changes), changes)
    )
