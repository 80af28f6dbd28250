"""UniLM checkpoints (Dong et al., 2019; Bao et al., 2020), for which transformers has no class.

Both versions are BERT. Version 2 adds one bucketed relative position bias to the attention of every
layer, and may store its queries, keys and values as one matrix. The layouts follow `s2s-ft` in
microsoft/unilm.
"""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from newsrank.core.errors import UserError
from newsrank.text.hub import model_file

POSITION_BIAS_WEIGHT = "rel_pos_bias.weight"
_PADDING_PENALTY = 10_000.0  # taken off a logit, which leaves it no attention


def is_unilm(config: Mapping[str, Any]) -> bool:
    """By its config.json, which in the original releases names no model type."""
    has_position_bias = config.get("rel_pos_bins", 0) > 0
    return config.get("model_type", "unilm") == "unilm" or has_position_bias


def bert_weights(model: str) -> dict[str, Tensor]:
    """The checkpoint's weights under BERT's names, and POSITION_BIAS_WEIGHT if it has one."""
    file = _weights_file(model)
    if file.suffix == ".safetensors":
        saved = load_file(file)
    else:
        saved = torch.load(file, "cpu", weights_only=True)

    weights = {}
    for saved_name, tensor in saved.items():
        name = saved_name.removeprefix("bert.")
        if name.endswith("qkv_linear.weight"):
            for part, rows in zip(("query", "key", "value"), tensor.chunk(3), strict=True):
                weights[name.replace("qkv_linear", part)] = rows
        elif name.endswith("q_bias"):
            weights[name.replace("q_bias", "query.bias")] = tensor.flatten()
            # None is saved for the keys, where it would not change a softmax.
            weights[name.replace("q_bias", "key.bias")] = torch.zeros(tensor.numel())
        elif name.endswith("v_bias"):
            weights[name.replace("v_bias", "value.bias")] = tensor.flatten()
        elif name.endswith(POSITION_BIAS_WEIGHT):
            weights[POSITION_BIAS_WEIGHT] = tensor
        else:
            weights[name] = tensor
    return weights


def _weights_file(model: str) -> Path:
    """A folder's only checkpoint may have any name."""
    files = [*Path(model).glob("*.safetensors"), *Path(model).glob("*.bin")]
    if not files:
        return model_file(model, "pytorch_model.bin")
    if len(files) == 1:
        return files[0]
    for file in files:
        if file.stem in ("model", "pytorch_model"):
            return file
    raise UserError(
        f"{model} holds several checkpoints. Keep one, with its config.json and vocab.txt."
    )


class PositionBias(nn.Module):
    """For each head, a number per bucket of distances between a query and a key."""

    def __init__(self, heads: int, buckets: int, max_distance: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(heads, buckets), requires_grad=False)
        self.max_distance = max_distance

    def forward(self, mask: Tensor) -> Tensor:
        """What to add to the attention logits, given which of [texts, tokens] aren't padding."""
        positions = torch.arange(mask.shape[1], device=mask.device)
        key_offsets = positions[None] - positions[:, None]  # [query, key]
        bias = self.weight[:, self._buckets(key_offsets)]  # [heads, query, key]
        is_padding = ~mask[:, None, None]  # [texts, 1, 1, key]
        return bias - _PADDING_PENALTY * is_padding  # [texts, heads, query, key]

    def _buckets(self, key_offsets: Tensor) -> Tensor:
        """Half of the buckets are for keys after the query.

        On each side, near keys have a bucket each, and far ones share the rest on a log scale.
        """
        per_side = self.weight.shape[1] // 2
        near = per_side // 2
        distance = key_offsets.abs()
        log_distance = (distance.clamp(min=near) / near).log()
        share_of_range = log_distance / math.log(self.max_distance / near)
        far_bucket = near + (share_of_range * (per_side - near)).long()
        bucket = torch.where(distance < near, distance, far_bucket.clamp(max=per_side - 1))
        return bucket + per_side * (key_offsets > 0)
