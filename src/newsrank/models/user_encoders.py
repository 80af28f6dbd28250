"""User encoders that several models share."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from newsrank.core.ragged import Array
from newsrank.models.attention import AdditivePooling
from newsrank.models.prepared import Prepared
from newsrank.models.two_tower import UserEncoder
from newsrank.ops.layers import Linear
from newsrank.ops.packed import Packed, gather


class AttentiveUser(UserEncoder):
    def __init__(self, width: int, settings: Any, prepared: Prepared) -> None:
        super().__init__()
        self.pool = AdditivePooling(width, settings.attention_size)

    def forward(self, clicks: Packed, users: Array) -> Tensor:
        return self.pool(clicks)


class Gru(nn.Module):
    """A GRU's last state for each packed sequence. Each step runs only the sequences that are still going."""

    def __init__(self, width: int, size: int) -> None:
        super().__init__()
        self.size = size
        self.from_input, self.from_state = Linear(width, 3 * size), nn.Linear(size, 3 * size)
        with (
            torch.no_grad()
        ):  # start as a slow running mean of the input, so that old clicks get a gradient
            self.from_input.bias[size : 2 * size] = 3
            self.from_input.weight[2 * size :] = torch.eye(size, width)

    def forward(self, items: Packed, first: Tensor | None = None) -> Tensor:
        layout = items.layout
        order = np.argsort(-layout.lengths, kind="stable")
        going = np.bincount(layout.positions)
        by_step = np.lexsort((np.argsort(order)[layout.rows], layout.positions))
        state = (
            items.values.new_zeros(len(items), self.size) if first is None else gather(first, order)
        )
        ended = []
        for step in (
            self.from_input(gather(items.values, by_step)).split(going.tolist())
            if len(going)
            else ()
        ):
            state, done = state.split([len(step), len(state) - len(step)])
            ended.append(done)
            (gates, new), (state_gates, state_new) = (
                x.float().split(2 * self.size, 1) for x in (step, self.from_state(state))
            )
            reset, keep = (gates + state_gates).sigmoid().chunk(2, 1)
            state = torch.lerp(torch.addcmul(new, reset, state_new).tanh(), state, keep)
        return gather(torch.cat([state, *reversed(ended)]), np.argsort(order))


class GruUser(UserEncoder):
    def __init__(self, width: int, settings: Any, prepared: Prepared) -> None:
        super().__init__()
        self.gru = Gru(width, width)

    def forward(self, clicks: Packed, users: Array) -> Tensor:
        return self.gru(clicks)
