"""User encoders that several models share."""

import numpy as np
import torch
from torch import Tensor, nn

from newsrank.core.ragged import Array
from newsrank.models.attention import AdditivePooling
from newsrank.models.prepared import Prepared
from newsrank.models.two_tower import TowerSettings, UserEncoder
from newsrank.ops.layers import Linear
from newsrank.ops.packed import Packed, gather

FIRST_KEEP_BIAS = 3  # a step then keeps 95% of the state


class AttentiveUser(UserEncoder):
    """A weighted mean of the clicks, by additive attention."""

    def __init__(self, width: int, settings: TowerSettings, prepared: Prepared) -> None:
        super().__init__()
        self.pool = AdditivePooling(width, settings.attention_size)

    def forward(self, clicks: Packed, users: Array) -> Tensor:
        return self.pool(clicks)


class Gru(nn.Module):
    """A GRU over packed sequences. Each step runs only the sequences that are still going."""

    def __init__(self, width: int, size: int) -> None:
        super().__init__()
        self.size = size
        # Each gives three parts of `size`: the reset gate, the keep gate and the new state.
        self.from_input = Linear(width, 3 * size)
        self.from_state = nn.Linear(size, 3 * size)
        # It starts as a slow running mean of the input, so that old clicks get a gradient.
        with torch.no_grad():
            self.from_input.bias[size : 2 * size] = FIRST_KEEP_BIAS
            self.from_input.weight[2 * size :] = torch.eye(size, width)

    def forward(self, items: Packed, first: Tensor | None = None) -> Tensor:
        """[sequences, size]: each one's last state. They start from `first`, or from zeros."""
        # With the longest first, the sequences that are still going are always a prefix.
        longest_first = np.argsort(-items.layout.lengths, kind="stable")
        places = np.argsort(longest_first)
        if first is None:
            state = items.values.new_zeros(len(items), self.size)
        else:
            state = gather(first, longest_first)
        last_states = []  # the shortest sequences' first
        for inputs in self._inputs_by_step(items, places):
            going = len(inputs)
            state, ended = state.split([going, len(state) - going])
            last_states.append(ended)
            state = self._step(inputs, state)
        last_states.append(state)
        return gather(torch.cat(last_states[::-1]), places)

    def _inputs_by_step(self, items: Packed, places: Array) -> tuple[Tensor, ...]:
        """For each step, [sequences still going, 3 * size]. All steps are projected at once."""
        steps = items.layout.positions
        if not len(steps):
            return ()
        by_step = np.lexsort((places[items.layout.rows], steps))
        projected = self.from_input(gather(items.values, by_step))
        return projected.split(np.bincount(steps).tolist())

    def _step(self, inputs: Tensor, state: Tensor) -> Tensor:
        input_gates, input_new = inputs.float().split(2 * self.size, dim=1)
        state_gates, state_new = self.from_state(state).float().split(2 * self.size, dim=1)
        reset, keep = (input_gates + state_gates).sigmoid().chunk(2, dim=1)
        new = torch.addcmul(input_new, reset, state_new).tanh()
        return torch.lerp(new, state, keep)


class GruUser(UserEncoder):
    """The last state of a GRU over the clicks."""

    def __init__(self, width: int, settings: TowerSettings, prepared: Prepared) -> None:
        super().__init__()
        self.gru = Gru(width, width)

    def forward(self, clicks: Packed, users: Array) -> Tensor:
        return self.gru(clicks)
