"""Any Hugging Face encoder, run in two parts: frozen layers once per text, and tuned layers at every step."""

import hashlib
import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor, nn

from newsrank.core.cache import BlobCache, cache_folder
from newsrank.core.ragged import Ragged, batches
from newsrank.ops.layers import Dropout, Linear
from newsrank.ops.packed import Packed
from newsrank.text.tokens import Tokens

if TYPE_CHECKING:
    from newsrank.text.checkpoints import Checkpoint

TOKENS_PER_BUCKET = {"cpu": 2048, "cuda": 32768}
shared_states: ContextVar[BlobCache | None] = ContextVar(
    "shared_states", default=None
)  # set by runs that repeat


class _Reached(Exception):
    """Ends a forward pass at the first tuned layer."""


class LanguageModel(nn.Module):
    def __init__(
        self, checkpoint: "Checkpoint", tokens: Tokens, tune_layers: int, dropout: float
    ) -> None:
        super().__init__()
        self.encoder, self.position_bias, self.tokens = (
            checkpoint.encoder,
            checkpoint.position_bias,
            tokens,
        )
        self.config = checkpoint.config
        self.width: int = self.encoder.config.hidden_size
        self.tuned = tune_layers > 0
        for module in self.encoder.modules():
            if type(module) is nn.Linear:
                module.__class__ = Linear
            elif type(module) is nn.Dropout:
                module.__class__, module.p = Dropout, dropout
        depth = self.encoder.config.num_hidden_layers
        lists = (
            name
            for name, x in self.encoder.named_modules()
            if isinstance(x, nn.ModuleList) and len(x) == depth
        )
        self._stack = next(lists, "")  # ALBERT, for one, shares its layers and has no such list
        self.first_tuned = max(depth - tune_layers, 0) if self._stack else 0
        self.encoder.requires_grad_(False)
        if self.tuned:
            (self._layers[self.first_tuned :] if self._stack else self.encoder).requires_grad_(True)

    @property
    def _layers(self) -> Any:
        return self.encoder.get_submodule(self._stack)

    @property
    def device(self) -> torch.device:
        return self.encoder.device

    def _run(self, ids: Tensor, mask: Tensor) -> Tensor:
        attention = mask if self.position_bias is None else self.position_bias(mask)
        return self.encoder(input_ids=ids, attention_mask=attention).last_hidden_state

    @contextmanager
    def _at_first_tuned(self, replace: Callable[[Tensor], Tensor]) -> Iterator[None]:
        def hook(_: nn.Module, args: Any, kwargs: Any) -> Any:
            if args:
                return (replace(args[0]), *args[1:]), kwargs
            return args, kwargs | {"hidden_states": replace(kwargs["hidden_states"])}

        with self._layers[self.first_tuned].register_forward_pre_hook(hook, with_kwargs=True):
            yield

    def _lower(self, ids: Tensor, mask: Tensor) -> Tensor:
        if not self.tuned:
            return self._run(ids, mask)
        if not self._stack:
            return torch.zeros(*ids.shape, 1, device=ids.device)
        reached = []

        def stop(states: Tensor) -> Tensor:
            reached.append(states)
            raise _Reached

        with self._at_first_tuned(stop), suppress(_Reached):
            self._run(ids, mask)
        return reached[0]

    def _upper(self, ids: Tensor, mask: Tensor, states: Tensor) -> Tensor:
        """The model's own forward pass, which knows its masks and positions, with the frozen layers taken out."""
        if not self._stack:
            return self._run(ids, mask)
        layers = self._layers
        with self._at_first_tuned(lambda _: states):
            self.encoder.set_submodule(self._stack, layers[self.first_tuned :])
            try:
                return self._run(ids, mask)
            finally:
                self.encoder.set_submodule(self._stack, layers)

    def _bucketed(
        self, run: Callable[..., Tensor], tokens: Ragged, states: Packed | None = None
    ) -> Packed:
        """Runs texts of like length together, so that there is next to no padding."""
        order = np.argsort(tokens.lengths, kind="stable")
        parts = []
        for bucket in batches(tokens.lengths[order], TOKENS_PER_BUCKET.get(self.device.type, 2048)):
            texts = Packed.of(tokens.take(order[bucket]))
            ids, mask = (x.to(self.device) for x in texts.padded())
            ids = ids.long().masked_fill(~mask, self.config.get("pad_token_id") or 0)
            given = [] if states is None else [states.take(order[bucket]).padded()[0]]
            parts.append(texts.unpadded(run(ids, mask, *given)).values.float())
        return Packed(torch.cat(parts), tokens.take(order).offsets).take(np.argsort(order))

    def _frozen(self, tokens: Ragged) -> Packed:
        training = self.encoder.training
        try:
            with torch.no_grad():
                self.encoder.eval()
                return self._bucketed(self._lower, tokens)
        finally:
            self.encoder.train(training)

    def frozen_states(self, tokens: Ragged) -> Packed:
        """Token states after the frozen layers."""
        cache = shared_states.get()
        if cache is None:
            return self._frozen(tokens)

        def compute(missing: Ragged) -> list[Tensor]:
            return list(self._frozen(missing).values.split(missing.lengths.tolist()))

        flat = torch.cat(self._cached(cache, b"states", tokens, compute))
        return Packed(flat.view(len(tokens.values), -1), tokens.offsets)

    def mean_states(self, tokens: Ragged) -> Tensor:
        """One vector per text from a wholly frozen model. These are small, and are kept between runs."""
        cache = BlobCache(cache_folder() / "vectors.sqlite")
        return torch.stack(
            self._cached(cache, b"mean", tokens, lambda missing: list(self._frozen(missing).mean()))
        )

    def _cached(
        self, cache: BlobCache, kind: bytes, tokens: Ragged, compute: Callable[..., Any]
    ) -> list[Tensor]:
        prefix = self._fingerprint + kind + bytes([torch.is_autocast_enabled(self.device.type)])
        keys = [
            hashlib.sha256(prefix + tokens[row].tobytes()).digest()[:20]
            for row in range(len(tokens))
        ]
        found = {
            key: value
            for key, value in zip(keys, cache.get(keys), strict=True)
            if value is not None
        }
        if missing := {key: row for row, key in enumerate(keys) if key not in found}:
            results = compute(tokens.take(np.array(list(missing.values()))))
            new = {
                key: result.cpu().numpy().tobytes()
                for key, result in zip(missing, results, strict=True)
            }
            cache.put(new.items())
            found |= new
        return [torch.tensor(np.frombuffer(found[key], np.float32)) for key in keys]

    @cached_property
    def _fingerprint(self) -> bytes:
        digest = hashlib.sha256(
            json.dumps([self.config, self.first_tuned], sort_keys=True).encode()
        )
        for weight in self.parameters():
            if not weight.requires_grad:
                digest.update(weight.cpu().contiguous().numpy().data)
        return digest.digest()

    def forward(self, tokens: Ragged, frozen: Packed) -> Packed:
        """The final token states."""
        return self._bucketed(self._upper, tokens, frozen) if self.tuned else frozen
