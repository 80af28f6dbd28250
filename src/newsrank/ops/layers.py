"""Drop-in layers that are faster on CPUs than PyTorch's own."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from newsrank.core.ragged import Array, Ragged, offsets_of
from newsrank.ops.packed import gather_sum, indices

MIN_ROWS_FOR_ONEDNN = 256
_ONEDNN = (
    torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"
)


def rounded_rows(rows: int) -> int:
    """One of sixteen sizes per doubling: oneDNN compiles a kernel for each new shape."""
    step = max(1 << max(rows.bit_length() - 5, 0), 16)
    return -(-rows // step) * step


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """As `F.linear`. A 1x1 convolution reaches oneDNN, which is twice as fast as MKL on AMD's AVX-512 cores."""
    rows = x.numel() // x.shape[-1]
    if not (_ONEDNN and x.is_cpu) or rows < MIN_ROWS_FOR_ONEDNN or len(weight) < 16:
        return F.linear(x, weight, bias)
    flat, extra = x.reshape(rows, -1), rounded_rows(rows) - rows
    if extra:
        flat = torch.cat([flat, flat.new_zeros(extra, flat.shape[1])])
    image = flat.view(16, -1, 1, flat.shape[1]).permute(0, 3, 1, 2)
    out = (
        F.conv2d(image, weight[:, :, None, None], bias).permute(0, 2, 3, 1).reshape(-1, len(weight))
    )
    return (out.split([rows, extra])[0] if extra else out).view(*x.shape[:-1], -1)


class Linear(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        return linear(x, self.weight, self.bias)


class Dropout(nn.Dropout):
    """Takes eight mask values from each random number, so the rate is rounded to 1/256."""

    def forward(self, x: Tensor) -> Tensor:
        dropped = min(round(self.p * 256), 255)
        if not (self.training and dropped and x.is_cpu):
            return F.dropout(x, dropped / 256, self.training)
        bits = torch.empty(-(-x.numel() // 8), dtype=torch.int64).random_(-(2**63), None)
        keep = bits.view(torch.uint8)[: x.numel()].view(x.shape).numpy() >= dropped
        return x * torch.from_numpy(keep.view(np.uint8)).to(x.dtype).mul_(256 / (256 - dropped))


class Convolution(nn.Module):
    """A 1D convolution over packed sequences, zero-padded to keep their lengths.

    A tap depends on one vector alone, so it is worked out once per row of `table`, however often that row occurs.
    """

    def __init__(self, width: int, filters: int, window: int, dilation: int = 1) -> None:
        super().__init__()
        self.filters = filters
        self.shifts = np.arange(window) * dilation - (window - 1) * dilation // 2
        self.taps = Linear(width, window * filters, bias=False)
        self.bias = nn.Parameter(torch.zeros(filters))
        nn.init.uniform_(self.taps.weight, -((width * window) ** -0.5), (width * window) ** -0.5)

    def forward(self, table: Tensor, sequences: Ragged) -> Tensor:
        """[items, filters], for sequences of rows of `table`."""
        window = len(self.shifts)
        places = sequences.positions[:, None] + self.shifts
        inside = (places >= 0) & (places < np.repeat(sequences.lengths, sequences.lengths)[:, None])
        items, taps = np.nonzero(inside)
        bags = Ragged(
            sequences.values[items + self.shifts[taps]] * window + taps, offsets_of(inside.sum(1))
        )
        return gather_sum(self.taps(table).reshape(-1, self.filters), bags) + self.bias


class SparseTable(nn.Embedding):
    """An embedding table whose gradient and update touch only the rows in use."""

    def __init__(self, weight: Tensor) -> None:
        super().__init__(*weight.shape, _weight=weight, sparse=True)  # type: ignore[misc]

    def rows(self, rows: Array) -> Tensor:
        return self(indices(rows, self.weight))
