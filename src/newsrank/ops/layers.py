"""Drop-in layers that are faster on CPUs than PyTorch's own."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from newsrank.core.ragged import Array, Ragged, offsets_of
from newsrank.ops.packed import gather_sum, indices

_HAS_FAST_ONEDNN = (
    torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"
)
_MIN_ROWS_FOR_ONEDNN = 256
_MIN_OUTPUTS_FOR_ONEDNN = 16
_ONEDNN_BATCH = 16  # the rows are dealt into this many images
_SIZES_PER_DOUBLING = 16

_BYTE_VALUES = 256
_BYTES_PER_DRAW = 8
_LOWEST_DRAW = -(2**63)


def rounded_rows(rows: int) -> int:
    """Rounds up to one of a few sizes: oneDNN compiles a kernel for each new shape."""
    next_power_of_two = 1 << rows.bit_length()
    step = max(next_power_of_two // 2 // _SIZES_PER_DOUBLING, _ONEDNN_BATCH)
    return math.ceil(rows / step) * step


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """As `F.linear`, but through oneDNN, which is twice as fast as MKL on AMD's AVX-512 cores."""
    rows = x.numel() // x.shape[-1]
    large = rows >= _MIN_ROWS_FOR_ONEDNN and len(weight) >= _MIN_OUTPUTS_FOR_ONEDNN
    if not (_HAS_FAST_ONEDNN and x.is_cpu and large):
        return F.linear(x, weight, bias)
    out = _linear_as_convolution(x.reshape(rows, -1), weight, bias)
    return out.view(*x.shape[:-1], -1)


def _linear_as_convolution(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """PyTorch hands a 1x1 convolution to oneDNN. Each row of `x` becomes one pixel."""
    rows, width = x.shape
    spare_rows = rounded_rows(rows) - rows
    if spare_rows:
        x = torch.cat([x, x.new_zeros(spare_rows, width)])
    images = x.view(_ONEDNN_BATCH, -1, 1, width).permute(0, 3, 1, 2)  # [batch, width, pixels, 1]
    convolved = F.conv2d(images, weight[:, :, None, None], bias)
    out = convolved.permute(0, 2, 3, 1).reshape(-1, len(weight))
    if spare_rows:
        out, _ = out.split([rows, spare_rows])
    return out


class Linear(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        return linear(x, self.weight, self.bias)


class Dropout(nn.Dropout):
    """Spends one random byte on each value, not a whole number, so the rate is rounded to 1/256."""

    def forward(self, x: Tensor) -> Tensor:
        threshold = min(round(self.p * _BYTE_VALUES), _BYTE_VALUES - 1)  # lower bytes drop
        if not (self.training and threshold and x.is_cpu):
            return F.dropout(x, threshold / _BYTE_VALUES, self.training)
        kept = _random_bytes(x.shape) >= threshold
        mask = torch.from_numpy(kept.view(np.uint8)).to(x.dtype)
        scale = _BYTE_VALUES / (_BYTE_VALUES - threshold)
        return x * mask.mul_(scale)


def _random_bytes(shape: torch.Size) -> Array:
    count = shape.numel()
    draws = torch.empty(math.ceil(count / _BYTES_PER_DRAW), dtype=torch.int64)
    draws.random_(_LOWEST_DRAW, None)  # all 64 bits
    return draws.view(torch.uint8)[:count].view(shape).numpy()


class Convolution(nn.Module):
    """A 1D convolution over packed sequences, zero-padded to keep their lengths.

    An output is a sum over the places in its window, the taps. What one tap adds depends on one
    vector alone, so it is worked out once per row of `table`, however often that row occurs.
    """

    def __init__(self, width: int, filters: int, window: int, dilation: int = 1) -> None:
        super().__init__()
        self.filters = filters
        centre = (window - 1) * dilation // 2
        self.shifts = np.arange(window) * dilation - centre  # from an item to each of its taps
        self.taps = Linear(width, window * filters, bias=False)
        self.bias = nn.Parameter(torch.zeros(filters))
        bound = (width * window) ** -0.5  # as in `nn.Conv1d`
        nn.init.uniform_(self.taps.weight, -bound, bound)

    def forward(self, table: Tensor, sequences: Ragged) -> Tensor:
        """[items, filters], for sequences of rows of `table`."""
        terms = self.taps(table).reshape(-1, self.filters)  # [rows * window, filters]
        return gather_sum(terms, self._terms_of_items(sequences)) + self.bias

    def _terms_of_items(self, sequences: Ragged) -> Ragged:
        """For each item, the rows of `terms` that add up to its output."""
        window = len(self.shifts)
        places = sequences.positions[:, None] + self.shifts  # [items, window]
        lengths = np.repeat(sequences.lengths, sequences.lengths)  # of each item's sequence
        inside = (places >= 0) & (places < lengths[:, None])
        items, taps = np.nonzero(inside)
        neighbours = sequences.values[items + self.shifts[taps]]
        return Ragged(neighbours * window + taps, offsets_of(inside.sum(1)))


class SparseTable(nn.Embedding):
    """An embedding table whose gradient and update touch only the rows in use."""

    def __init__(self, weight: Tensor) -> None:
        rows, width = weight.shape
        super().__init__(rows, width, _weight=weight, sparse=True)

    def rows(self, rows: Array) -> Tensor:
        return self(indices(rows, self.weight))
