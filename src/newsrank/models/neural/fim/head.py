"""FIM's cross interaction and click prediction (equations 2 to 7), in plain PyTorch.

This is the definition. It runs on GPUs, and the CPU kernels are tested against it.
"""

from collections.abc import Sequence
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from newsrank.core.ragged import Ragged
from newsrank.ops.hardware import KernelModule
from newsrank.ops.packed import Packed, gather

POOL = 3


def pooled(size: int) -> int:
    """Rounded up, so that no click and no token is cut off."""
    return -(-size // POOL)


def pool(image: Tensor) -> Tensor:
    """Max-pooling, then ELU, which is monotone: the same as ELU first, on a 27th of the values."""
    ends = [pad for size in image.shape[:-4:-1] for pad in (0, -size % POOL)]
    return F.elu(F.max_pool3d(F.pad(image, ends, value=-torch.inf), POOL))


class Head(KernelModule):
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
        self.widths, self.scale, self.history, self.tokens, self.window = (
            list(widths),
            scale,
            history,
            tokens,
            window,
        )
        self.convolutions = nn.ModuleList(
            nn.Conv3d(a, b, window) for a, b in pairwise([len(widths), *filters])
        )
        for _ in filters:
            history, tokens = pooled(history), pooled(tokens)
        self.output = nn.Linear(filters[-1] * history * tokens * tokens, 1)

    def convolve(self, layer: int, image: Tensor) -> Tensor:
        return self.convolutions[layer](
            F.pad(image, ((self.window - 1) // 2, self.window // 2) * 3)
        )

    def image(self, levels: Packed, histories: Ragged, candidates: Ragged) -> Tensor:
        """[pairs, levels, history, tokens, tokens], for histories that have the newest click first."""
        read, shown = (
            levels.take(lists.values).padded(self.tokens)[0] for lists in (histories, candidates)
        )
        read = Packed(read, histories.offsets).padded(self.history)[
            0
        ]  # [requests, history, tokens, width]
        by_request = Packed(shown, candidates.offsets)
        shown = by_request.padded()[0]  # [requests, candidates, tokens, width]
        pairs = zip(read.split(self.widths, -1), shown.split(self.widths, -1), strict=True)
        images = torch.stack([torch.einsum("bhid,bcjd->bchij", h, c) for h, c in pairs], 2)
        return (
            gather(images.flatten(0, 1), candidates.rows * shown.shape[1] + candidates.positions)
            * self.scale
        )

    def forward(self, levels: Packed, histories: Ragged, candidates: Ragged) -> Tensor:
        image = self.image(levels, histories, candidates)
        for layer in range(len(self.convolutions)):
            image = pool(self.convolve(layer, image))
        return self.output(image.flatten(1)).squeeze(1)
