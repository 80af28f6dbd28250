"""Attention layers over packed sequences."""

import torch
from torch import Tensor, nn

from newsrank.core.errors import UserError
from newsrank.core.ragged import Ragged
from newsrank.ops.attention import fast_self_attention, padded_self_attention
from newsrank.ops.hardware import KernelModule
from newsrank.ops.layers import Linear
from newsrank.ops.packed import Packed


class AdditivePooling(nn.Module):
    """Additive attention: one vector for each sequence, a weighted mean of its items.

    The weight of an item x is the softmax of `query . tanh(W x + b)` within its sequence. The query
    starts at zero, so an untrained layer gives the plain mean.

    Args:
        width: The width of an item, and of the result.
        size: The width of the hidden layer that the weights come from.

    Example:
        >>> clicks = Packed.gathered(torch.eye(2), Ragged.of([[0, 1], [], [1]]))
        >>> pool = AdditivePooling(width=2, size=8)
        >>> pool(clicks).tolist()
        [[0.5, 0.5], [0.0, 0.0], [0.0, 1.0]]
    """

    def __init__(self, width: int, size: int) -> None:
        super().__init__()
        self.project = Linear(width, size)
        self.query = nn.Parameter(torch.zeros(size))

    def weights(self, items: Packed) -> Tensor:
        """The attention that each item gets.

        Args:
            items: Sequences whose values are [items, width].

        Returns:
            [items] weights that add up to one in each sequence.
        """
        hidden = self.project(items.values).tanh()  # [items, size]
        return items.softmax(hidden @ self.query)

    def forward(self, items: Packed) -> Tensor:
        """Pools each sequence.

        Args:
            items: Sequences whose values are [items, width].

        Returns:
            [sequences, width], with zeros for an empty sequence.
        """
        return items.sum(self.weights(items))


class SelfAttention(KernelModule):
    """Multi-head self-attention within each sequence, with no output projection, as in NRMS.

    It knows nothing of the items' order. The projection to values starts as the identity, so an
    untrained layer mixes its inputs. On a CPU it runs a kernel that is compiled on first use,
    unless the model that it is part of has the setting `kernels="plain"`.

    Args:
        width: The width of an input.
        out: The width of an output, all heads together.
        heads: The number of heads.

    Raises:
        UserError: If `heads` does not divide `out`.

    Example:
        >>> attention = SelfAttention(width=8, out=12, heads=3)
        >>> words = torch.randn(100, 8)
        >>> titles = attention(words, Ragged.of([[5, 7, 5], [42]]))
        >>> titles.values.shape
        torch.Size([4, 12])

        For sequences that are already a `Packed`:

        >>> clicks = Packed.gathered(words, Ragged.of([[1, 2], [3]]))
        >>> len(attention(clicks.values, clicks.layout))
        2
    """

    def __init__(self, width: int, out: int, heads: int) -> None:
        super().__init__()
        if out % heads:
            raise UserError(
                f"heads={heads} does not divide the width {out}. Choose a divisor of {out}."
            )
        self.heads = heads
        self.project = Linear(width, 3 * out, bias=False)  # to a query, a key and a value
        with torch.no_grad():
            self.project.weight[2 * out :] = torch.eye(out, width)

    def forward(self, table: Tensor, sequences: Ragged) -> Packed:
        """Lets each item attend to all items of its sequence.

        Args:
            table: [rows, width]. A row is projected once, however often it occurs.
            sequences: Lists of rows of `table`.

        Returns:
            Sequences of the same lengths, whose values are [items, out].
        """
        attend = fast_self_attention if self.uses_kernels(table) else padded_self_attention
        attended = attend(self.project(table), sequences, self.heads)
        return Packed(attended, sequences.offsets)
