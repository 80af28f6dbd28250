"""FIM's cross interaction and click prediction (equations 2 to 7), in plain PyTorch.

This is the definition. It runs on GPUs and with `kernels="plain"`, and the CPU kernels are tested
against it.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from newsrank.core.ragged import Array, Ragged
from newsrank.ops.hardware import KernelModule
from newsrank.ops.packed import Packed, gather

POOL = 3  # the side of a pool, and its stride
IMAGES_AT_ONCE_ON_CPU = 32  # at the paper's sizes, one takes 2.6 MB after the first convolution

Size = TypeVar("Size", int, Array)


def pooled(size: Size) -> Size:
    """Rounded up, so that no click and no token is cut off."""
    return (size + POOL - 1) // POOL


def pool(images: Tensor) -> Tensor:
    """Max-pooling, then ELU, which is monotone: the same as ELU first, on a 27th of the values."""
    depth, rows, columns = images.shape[-3:]
    to_whole_pools = (0, -columns % POOL, 0, -rows % POOL, 0, -depth % POOL)
    padded = F.pad(images, to_whole_pools, value=-torch.inf)
    # In two steps, since on a GPU the gradient of `max_pool3d` is summed in any order.
    slices = F.max_pool2d(padded.flatten(1, 2), POOL)  # [images, filters * depth, rows, columns]
    maxima, _ = slices.unflatten(1, (images.shape[1], -1, POOL)).max(dim=3)
    return F.elu(maxima)


class Head(KernelModule):
    """Scores candidates against histories, from the vectors of their tokens at every level.

    Args:
        widths: The width of each level. A token's vectors stand side by side in one row.
        scale: What the dot products are multiplied by.
        history: The most clicks in a history.
        tokens: The most tokens in an article.
        filters: The filters of each 3D convolution.
        window: The side of their window.
    """

    def __init__(
        self,
        widths: Sequence[int],
        scale: float,
        history: int,
        tokens: int,
        filters: Sequence[int],
        window: int,
    ) -> None:
        super().__init__()
        self.widths = list(widths)
        self.scale = scale
        self.history = history
        self.tokens = tokens
        self.window = window
        channels = [len(widths), *filters]
        self.convolutions = nn.ModuleList(
            nn.Conv3d(inputs, outputs, window) for inputs, outputs in pairwise(channels)
        )
        depth = history
        size = tokens
        for _ in filters:
            depth = pooled(depth)
            size = pooled(size)
        self.output = nn.Linear(filters[-1] * depth * size * size, 1)

    def forward(self, levels: Packed, histories: Ragged, candidates: Ragged) -> Tensor:
        """One score for each candidate. The histories have the newest click first."""
        images = self.images(levels, histories, candidates)
        if not images.is_cpu:
            return self.predict(images)
        return torch.cat([self.predict(part) for part in images.split(IMAGES_AT_ONCE_ON_CPU)])

    def images(self, levels: Packed, histories: Ragged, candidates: Ragged) -> Tensor:
        """Equations 2 to 4: [all candidates, levels, history, click's tokens, candidate's]."""
        clicked = self._by_request(levels, histories, self.history)
        shown = self._by_request(levels, candidates)
        both_by_level = zip(
            clicked.split(self.widths, -1), shown.split(self.widths, -1), strict=True
        )
        # r: request, c: candidate, k: click, i and j: their tokens, d: the level's width
        matrices = [torch.einsum("rkid,rcjd->rckij", *both) for both in both_by_level]
        images = torch.stack(matrices, 2)  # [requests, slots, levels, history, tokens, tokens]
        slots = shown.shape[1]
        filled_slots = candidates.rows * slots + candidates.positions
        return gather(images.flatten(0, 1), filled_slots) * self.scale

    def predict(self, images: Tensor) -> Tensor:
        """Equations 5 to 7."""
        for layer in range(len(self.convolutions)):
            images = pool(self.convolve(layer, images))
        return self.output(images.flatten(1)).squeeze(1)

    def convolve(self, layer: int, images: Tensor) -> Tensor:
        """Zero-padded, so that the images keep their size."""
        before = (self.window - 1) // 2
        after = self.window // 2
        return self.convolutions[layer](F.pad(images, (before, after) * 3))

    def _by_request(self, levels: Packed, lists: Ragged, slots: int | None = None) -> Tensor:
        """[requests, slots, tokens, width], with zeros for missing articles and tokens."""
        articles, _ = levels.take(lists.values).padded(self.tokens)
        by_request, _ = Packed(articles, lists.offsets).padded(slots)
        return by_request
