"""Loading a Hugging Face encoder, whole or not at all."""

import json
from dataclasses import dataclass
from typing import Any

import torch
import transformers
from torch import nn
from transformers import AutoConfig, AutoModel, AutoTokenizer, BertConfig, BertModel, BertTokenizer
from transformers.initialization import no_init_weights

from newsrank.core.errors import UserError
from newsrank.text import unilm
from newsrank.text.hub import model_file, unavailable


@dataclass(frozen=True)
class Checkpoint:
    encoder: Any
    position_bias: nn.Module | None

    @staticmethod
    def around(encoder: Any) -> "Checkpoint":
        config = encoder.config
        if getattr(encoder, "pooler", None) is not None:
            encoder.pooler = None  # unused, and absent from many checkpoints
        buckets = getattr(config, "rel_pos_bins", 0)
        bias = (
            unilm.PositionBias(config.num_attention_heads, buckets, config.max_rel_pos)
            if buckets > 0
            else None
        )
        return Checkpoint(encoder, bias)

    @staticmethod
    def empty(config: dict[str, Any]) -> "Checkpoint":
        """The shape of a saved encoder, ready for its weights."""
        with no_init_weights():
            return Checkpoint.around(
                AutoModel.from_config(AutoConfig.for_model(**config), dtype=torch.float32)
            )

    @property
    def config(self) -> dict[str, Any]:
        config = json.loads(self.encoder.config.to_json_string(use_diff=False))
        return {key: value for key, value in config.items() if key != "_name_or_path"}


def load_checkpoint(model: str, layers: int | None) -> tuple[Checkpoint, dict[str, Any]]:
    """The encoder, cut to its first `layers`, and its tokenizer."""
    transformers.logging.set_verbosity_error()  # what did not load is checked below
    transformers.logging.disable_progress_bar()
    path = model_file(model, "config.json")
    options = {"output_loading_info": True, "dtype": torch.float32, "ignore_mismatched_sizes": True}
    config: Any
    try:
        saved = json.loads(path.read_bytes())
        if unilm.is_unilm(saved):
            config, weights = (
                BertConfig(**(saved | {"model_type": "bert"})),
                unilm.bert_weights(model),
            )
            bias = weights.pop(unilm.BIAS, None)
            encoder, report = BertModel.from_pretrained(
                None, config=_cut(config, layers), state_dict=weights, **options
            )
            lower_case = saved.get(
                "do_lower_case", "The\n" not in model_file(model, "vocab.txt").read_text("utf-8")
            )
            tokenizer = BertTokenizer.from_pretrained(model, do_lower_case=lower_case)
        else:
            config, bias = AutoConfig.from_pretrained(model, trust_remote_code=False), None
            if config.is_encoder_decoder:
                raise UserError(
                    f"{model} is an encoder-decoder. Choose an encoder, such as BERT or RoBERTa."
                )
            encoder, report = AutoModel.from_pretrained(
                model, config=_cut(config, layers), trust_remote_code=False, **options
            )
            tokenizer = AutoTokenizer.from_pretrained(model, trust_remote_code=False)
        tokens = tokenizer.backend_tokenizer
    except UserError:
        raise
    except Exception as error:  # transformers raises every kind for a damaged or foreign checkpoint
        raise unavailable(model, error) from error
    if tokens.get_vocab_size() <= len(tokenizer.all_special_tokens):
        raise UserError(f"{model} has no vocabulary. Put its tokenizer's files beside its weights.")

    checkpoint = Checkpoint.around(encoder)
    lost = [name for name in report["missing_keys"] if not name.startswith("pooler.")]
    lost += [name for name, *_ in report["mismatched_keys"]]
    lost += [name for name in report["unexpected_keys"] if name.endswith(unilm.BIAS)]
    if (bias is None) != (checkpoint.position_bias is None):
        lost.append(unilm.BIAS)
    if lost:
        raise UserError(
            f"{len(lost)} of the encoder's weights don't load from {model}, such as {min(lost)}. "
            "Check that config.json belongs to these weights."
        )
    if checkpoint.position_bias is not None:
        checkpoint.position_bias.load_state_dict({"weight": bias})
    return checkpoint, json.loads(tokens.to_str())


def _cut(config: Any, layers: int | None) -> Any:
    if layers is not None:
        if layers > config.num_hidden_layers:
            raise UserError(
                f"layers is {layers}, but the language model has {config.num_hidden_layers}. Lower it."
            )
        config.num_hidden_layers = layers
        if getattr(config, "layer_types", None):
            config.layer_types = config.layer_types[:layers]
    return config
