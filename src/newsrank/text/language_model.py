"""Any Hugging Face encoder, in two parts: frozen layers run once a text, and tuned ones each step.

Each part goes through the encoder's own forward pass, which knows its masks and positions. A hook
on the first tuned layer takes the states out there, or puts them in. That, and padding, would
change the states of some architectures; `shortcuts.py` finds which.
"""

import hashlib
import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn

from newsrank.core.cache import BlobCache, cache_folder
from newsrank.core.ragged import Array, Ragged, batches
from newsrank.ops.layers import Dropout, Linear
from newsrank.ops.packed import Packed
from newsrank.text.state_cache import cached_per_text
from newsrank.text.tokens import TextTokenizer

if TYPE_CHECKING:
    from transformers import PreTrainedModel

    from newsrank.text.checkpoints import Checkpoint

TOKENS_PER_BATCH = 2048
TOKENS_PER_CUDA_BATCH = 32768

# Where `frozen_states` keeps its results. It is set by runs that see the same texts again.
frozen_state_cache: ContextVar[BlobCache | None] = ContextVar("frozen_state_cache", default=None)


class Shortcuts(NamedTuple):
    """The ways in which an encoder is run faster than whole, in fp32 and a text at a time."""

    pad: bool = True  # else only texts of one length share a batch
    split: bool = True  # else the frozen layers run again at each step
    autocast: bool = True  # else it stays in fp32 when training is in mixed precision


class _ReachedTunedLayer(Exception):
    """Ends a forward pass after the frozen layers."""


class LanguageModel(nn.Module):
    """An encoder whose last `tune_layers` layers are trained.

    `model(tokens, model.frozen_states(tokens))` gives the token states of the whole encoder.
    """

    def __init__(
        self, checkpoint: "Checkpoint", tokens: TextTokenizer, tune_layers: int, dropout: float
    ) -> None:
        super().__init__()
        self.encoder = checkpoint.encoder
        self.position_bias = checkpoint.position_bias
        self.tokens = tokens
        self.config = checkpoint.config
        self.width: int = self.encoder.config.hidden_size
        self.tuned = tune_layers > 0
        self.shortcuts = Shortcuts()
        _use_fast_layers(self.encoder, dropout)

        # An encoder with no list of layers can't be split. If it is tuned, all of it is.
        depth = self.encoder.config.num_hidden_layers
        self._layer_lists = _names_of_layer_lists(self.encoder, depth)
        self._first_tuned = max(depth - tune_layers, 0) if self._layer_lists else 0

        self.encoder.requires_grad_(False)
        for part in self._tuned_parts():
            part.requires_grad_(True)

    @property
    def device(self) -> torch.device:
        return self.encoder.device

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        if not self._is_split:  # the frozen layers run in training too, and must drop nothing
            self.encoder.eval()
            for part in self._tuned_parts():
                part.train(mode)
        return self

    def forward(self, tokens: Ragged, frozen: Packed) -> Packed:
        """The final token states, from those of `frozen_states`."""
        if not self.tuned:
            return frozen
        if self.shortcuts.autocast:
            return self._in_batches(self._run_tuned_layers, tokens, frozen)
        with torch.autocast(self.device.type, enabled=False):
            return self._in_batches(self._run_tuned_layers, tokens, frozen)

    def frozen_states(self, tokens: Ragged) -> Packed:
        """Token states after the frozen layers."""
        cache = frozen_state_cache.get()
        if cache is None:
            return self._compute_frozen_states(tokens)

        def states_per_text(missing: Ragged) -> tuple[Tensor, ...]:
            return self._compute_frozen_states(missing).values.split(missing.lengths.tolist())

        prefix = self._cache_prefix(b"states")
        flat = torch.cat(cached_per_text(cache, prefix, tokens, states_per_text))
        return Packed(flat.view(len(tokens.values), -1), tokens.offsets)

    def mean_states(self, tokens: Ragged) -> Tensor:
        """A vector per text from a wholly frozen model. These are small, and kept between runs."""

        def mean_per_text(missing: Ragged) -> tuple[Tensor, ...]:
            return self._compute_frozen_states(missing).mean().unbind()

        cache = BlobCache(cache_folder() / "vectors.sqlite")
        prefix = self._cache_prefix(b"mean")
        return torch.stack(cached_per_text(cache, prefix, tokens, mean_per_text))

    def uncached_states(self, tokens: Ragged) -> Packed:
        """The final token states, with nothing read from a cache or written to one."""
        return self(tokens, self._compute_frozen_states(tokens))

    def _compute_frozen_states(self, tokens: Ragged) -> Packed:
        was_training = self.training
        try:
            with torch.no_grad():
                self.eval()
                return self._in_batches(self._run_frozen_layers, tokens)
        finally:
            self.train(was_training)

    def _in_batches(
        self, run: Callable[..., Tensor], tokens: Ragged, states: Packed | None = None
    ) -> Packed:
        """Calls `run(ids, mask)`, or `run(ids, mask, states)`, on padded batches of the texts.

        Texts of like length go together, so that there is next to no padding.
        """
        padding_id = self.config.get("pad_token_id") or 0
        by_length = np.argsort(tokens.lengths, kind="stable")
        results = []
        for rows in self._batches(by_length, tokens.lengths):
            texts = Packed.of(tokens.take(rows))
            ids, mask = texts.padded()  # [texts, tokens]
            mask = mask.to(self.device)
            ids = ids.to(self.device).long().masked_fill(~mask, padding_id)
            inputs = [ids, mask]
            if states is not None:
                padded_states, _ = states.take(rows).padded()  # [texts, tokens, width]
                inputs.append(padded_states)
            results.append(texts.unpadded(run(*inputs)).values.float())
        sorted_results = Packed(torch.cat(results), tokens.take(by_length).offsets)
        return sorted_results.take(np.argsort(by_length))

    def _batches(self, by_length: Array, lengths: Array) -> Iterator[Array]:
        """The rows `by_length`, a batch at a time."""
        budget = TOKENS_PER_CUDA_BATCH if self.device.type == "cuda" else TOKENS_PER_BATCH
        groups = [by_length]
        if not self.shortcuts.pad:
            _, first_of_each_length = np.unique(lengths[by_length], return_index=True)
            groups = np.split(by_length, first_of_each_length[1:])
        for group in groups:
            for batch in batches(lengths[group], budget):
                yield group[batch]

    def _run_encoder(self, ids: Tensor, mask: Tensor) -> Tensor:
        # Whole numbers, as a tokenizer gives: XLNet and DeBERTa do arithmetic on their masks.
        attention = mask.long() if self.position_bias is None else self.position_bias(mask)
        output = self.encoder(input_ids=ids, attention_mask=attention, return_dict=True)
        return output.last_hidden_state

    def _run_frozen_layers(self, ids: Tensor, mask: Tensor) -> Tensor:
        if not self.tuned:
            return self._run_encoder(ids, mask)
        if not self._is_split:  # each step starts from the ids, so these states are never read
            return torch.zeros(*ids.shape, 1, device=ids.device)
        captured = []

        def capture_and_stop(states: Tensor) -> Tensor:
            captured.append(states)
            raise _ReachedTunedLayer

        with self._before_tuned_layers(capture_and_stop), suppress(_ReachedTunedLayer):
            self._run_encoder(ids, mask)
        return captured[0]

    def _run_tuned_layers(self, ids: Tensor, mask: Tensor, frozen_states: Tensor) -> Tensor:
        if not self._is_split:
            return self._run_encoder(ids, mask)
        with self._before_tuned_layers(lambda _: frozen_states), self._without_frozen_layers():
            return self._run_encoder(ids, mask)

    def _tuned_parts(self) -> list[nn.Module]:
        if not self.tuned:
            return []
        if not self._layer_lists:
            return [self.encoder]
        return [self.encoder.get_submodule(name)[self._first_tuned :] for name in self._layer_lists]

    @property
    def _is_split(self) -> bool:
        return self.shortcuts.split and bool(self._layer_lists)

    @property
    def _layers(self) -> nn.ModuleList:
        return self.encoder.get_submodule(self._layer_lists[0])

    @contextmanager
    def _before_tuned_layers(self, replace: Callable[[Tensor], Tensor]) -> Iterator[None]:
        """Passes the states that enter the first tuned layer through `replace`."""

        def hook(_: nn.Module, args: tuple, kwargs: dict) -> tuple[tuple, dict]:
            if args:
                return (replace(args[0]), *args[1:]), kwargs
            return args, kwargs | {"hidden_states": replace(kwargs["hidden_states"])}

        with self._layers[self._first_tuned].register_forward_pre_hook(hook, with_kwargs=True):
            yield

    @contextmanager
    def _without_frozen_layers(self) -> Iterator[None]:
        all_layers = self._layers
        self.encoder.set_submodule(self._layer_lists[0], all_layers[self._first_tuned :])
        try:
            yield
        finally:
            self.encoder.set_submodule(self._layer_lists[0], all_layers)

    def _cache_prefix(self, result_kind: bytes) -> bytes:
        is_mixed_precision = torch.is_autocast_enabled(self.device.type)
        shortcuts_not_taken = [
            name for name, taken in self.shortcuts._asdict().items() if not taken
        ]
        how = bytes([is_mixed_precision]) + " ".join(shortcuts_not_taken).encode()
        return self._frozen_fingerprint + result_kind + how

    @cached_property
    def _frozen_fingerprint(self) -> bytes:
        shape = json.dumps([self.config, self._first_tuned], sort_keys=True)
        digest = hashlib.sha256(shape.encode())
        for weight in self.parameters():
            if not weight.requires_grad:
                digest.update(weight.cpu().contiguous().numpy().data)
        return digest.digest()


def _use_fast_layers(encoder: "PreTrainedModel", dropout: float) -> None:
    """Changes the classes of PyTorch's layers to ours in place, which keeps weights and names."""
    # Longformer scales its queries in place, which autograd forbids for the result of our layer.
    keeps_its_linear_layers = encoder.config.model_type == "longformer"
    for module in encoder.modules():
        if type(module) is nn.Linear and not keeps_its_linear_layers:
            module.__class__ = Linear
        elif type(module) is nn.Dropout:
            module.__class__ = Dropout
            module.p = dropout


def _names_of_layer_lists(encoder: nn.Module, depth: int) -> list[str]:
    """Most encoders have one, such as "encoder.layer".

    XLM has a list for each part of a layer. ALBERT has none, as its layers share one module.
    """
    names: list[str] = []
    for name, module in encoder.named_modules():
        is_inside_a_layer = any(name.startswith(f"{outer}.") for outer in names)
        if isinstance(module, nn.ModuleList) and len(module) == depth and not is_inside_a_layer:
            names.append(name)
    return names
