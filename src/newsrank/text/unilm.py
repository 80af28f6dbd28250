"""UniLM checkpoints (Dong et al., 2019; Bao et al., 2020), for which transformers has no class.

Both versions are BERT. Version 2 adds one bucketed relative position bias to the attention of every layer, and may
store its queries, keys and values as one matrix. The layouts follow `s2s-ft` in microsoft/unilm.
"""

import math
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from newsrank.core.errors import UserError
from newsrank.text.hub import model_file

BIAS = "rel_pos_bias.weight"


def is_unilm(config: dict[str, Any]) -> bool:
    return config.get("model_type", "unilm") == "unilm" or config.get("rel_pos_bins", 0) > 0


def bert_weights(model: str) -> dict[str, Tensor]:
    """The checkpoint's weights under BERT's names."""
    files = [file for pattern in ("*.safetensors", "*.bin") for file in Path(model).glob(pattern)]
    if len(files) > 1 and not (
        files := [file for file in files if file.stem in ("model", "pytorch_model")]
    ):
        raise UserError(
            f"{model} holds several checkpoints. Keep one, with its config.json and vocab.txt."
        )
    file = files[0] if files else model_file(model, "pytorch_model.bin")
    saved = (
        load_file(file)
        if file.suffix == ".safetensors"
        else torch.load(file, "cpu", weights_only=True)
    )
    weights = {}
    for name, tensor in saved.items():
        name = name.removeprefix("bert.")
        if name.endswith("qkv_linear.weight"):
            for part, rows in zip(("query", "key", "value"), tensor.chunk(3), strict=True):
                weights[name.replace("qkv_linear", part)] = rows
        elif name.endswith("q_bias"):  # there is none for keys: it would not change a softmax
            weights[name.replace("q_bias", "query.bias")] = tensor.flatten()
            weights[name.replace("q_bias", "key.bias")] = torch.zeros(tensor.numel())
        elif name.endswith("v_bias"):
            weights[name.replace("v_bias", "value.bias")] = tensor.flatten()
        else:
            weights[BIAS if name.endswith(BIAS) else name] = tensor
    return weights


class PositionBias(nn.Module):
    def __init__(self, heads: int, buckets: int, max_distance: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(heads, buckets), requires_grad=False)
        self.max_distance = max_distance

    def forward(self, mask: Tensor) -> Tensor:
        """What to add to the attention logits, [texts, heads, query, key], padding included."""
        per_side = self.weight.shape[1] // 2
        exact = per_side // 2  # nearer keys have a bucket each; further ones share, on a log scale
        places = torch.arange(mask.shape[1], device=mask.device)
        ahead = places[None] - places[:, None]
        steps = (
            (ahead.abs().clamp(min=exact) / exact).log()
            / math.log(self.max_distance / exact)
            * (per_side - exact)
        )
        far = (exact + steps.long()).clamp(max=per_side - 1)
        buckets = torch.where(ahead.abs() < exact, ahead.abs(), far) + per_side * (ahead > 0)
        return self.weight[:, buckets] - 10_000.0 * ~mask[:, None, None]
