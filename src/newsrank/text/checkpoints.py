"""Loading a Hugging Face encoder, whole or not at all."""

import json
from dataclasses import dataclass
from typing import Any, NamedTuple, TypedDict

import numpy as np
import torch
import transformers
from torch import Tensor, nn
from transformers import (
    AutoConfig,
    AutoModel,
    AutoTokenizer,
    BertConfig,
    BertModel,
    BertTokenizer,
    PretrainedConfig,
    PreTrainedModel,
    PreTrainedTokenizerBase,
)
from transformers.initialization import no_init_weights

from newsrank.core.errors import UserError
from newsrank.text import unilm
from newsrank.text.hub import load_error, model_file
from newsrank.text.tokens import SavedTokenizer

SavedConfig = dict[str, Any]  # the content of a config.json

# No code is fetched. A config.json may name code of its own, or kernels on the Hub for its
# attention and experts; None leaves the choice to transformers, which picks among PyTorch's.
_BUILDING_OPTIONS = {
    "trust_remote_code": False,
    "attn_implementation": None,
    "experts_implementation": None,
    "dtype": torch.float32,
}
_LOADING_OPTIONS = {
    **_BUILDING_OPTIONS,
    "use_kernels": False,  # else layers are swapped for the Hub's, once the encoder is on a GPU
    # Weights that don't fit are listed, not raised, so that one message can cover every kind.
    "output_loading_info": True,
    "ignore_mismatched_sizes": True,
}
_FETCH_KERNELS_BESIDE_A_GPU = {"mra", "rwkv", "yoso"}  # in their constructors, whatever is asked
_SETTINGS_PER_LAYER = ("layer_types", "attention_window")


@dataclass(frozen=True)
class Checkpoint:
    encoder: PreTrainedModel
    position_bias: unilm.PositionBias | None  # only UniLM 2 has one

    @staticmethod
    def around(encoder: PreTrainedModel) -> "Checkpoint":
        """Takes the encoder's pooler off, and adds a position bias of zeros if it needs one."""
        if getattr(encoder, "pooler", None) is not None:
            # Unused, and absent from many checkpoints. Not None, which SqueezeBERT would call.
            encoder.pooler = nn.Identity()
        config = encoder.config
        buckets = getattr(config, "rel_pos_bins", 0)
        if buckets <= 0:
            return Checkpoint(encoder, position_bias=None)
        bias = unilm.PositionBias(config.num_attention_heads, buckets, config.max_rel_pos)
        return Checkpoint(encoder, bias)

    @staticmethod
    def empty(config: SavedConfig) -> "Checkpoint":
        """The shape of a saved encoder, ready for its weights."""
        encoder_config = AutoConfig.for_model(**config)
        _refuse_if_it_fetches_code(encoder_config)
        with no_init_weights():
            encoder = AutoModel.from_config(encoder_config, **_BUILDING_OPTIONS)
            return Checkpoint.around(encoder)

    @property
    def config(self) -> SavedConfig:
        """Every setting, defaults too, but not where the encoder was loaded from."""
        config = json.loads(self.encoder.config.to_json_string(use_diff=False))
        config.pop("_name_or_path", None)
        return config


class _LoadingInfo(TypedDict):
    """What transformers says about the weights that it could not place."""

    missing_keys: set[str]
    unexpected_keys: set[str]
    mismatched_keys: set[tuple[str, torch.Size, torch.Size]]


class _Loaded(NamedTuple):
    encoder: PreTrainedModel
    info: _LoadingInfo
    tokenizer: PreTrainedTokenizerBase
    position_bias_weight: Tensor | None = None


def load_checkpoint(
    model: str, layers: int | None, longest_text: int
) -> tuple[Checkpoint, SavedTokenizer]:
    """The encoder of an id or a folder, cut to its first `layers`, and its tokenizer.

    No text that it is given may have more than `longest_text` tokens.
    """
    transformers.logging.set_verbosity_error()  # what did not load is checked below
    transformers.logging.disable_progress_bar()
    config_file = model_file(model, "config.json")
    try:
        saved_config = json.loads(config_file.read_bytes())
        if unilm.is_unilm(saved_config):
            loaded = _load_unilm(model, saved_config, layers)
        else:
            loaded = _load_by_model_type(model, layers, longest_text)
        backend = loaded.tokenizer.backend_tokenizer
    except UserError:
        raise
    except Exception as error:  # transformers raises every kind for a damaged or foreign checkpoint
        raise load_error(model, error) from error
    if backend.get_vocab_size() <= len(loaded.tokenizer.all_special_tokens):
        raise UserError(f"{model} has no vocabulary. Put its tokenizer's files beside its weights.")

    checkpoint = Checkpoint.around(loaded.encoder)
    lost = _lost_weights(loaded, checkpoint)
    if lost:
        raise UserError(
            f"{len(lost)} of the encoder's weights don't load from {model}, such as {min(lost)}. "
            "Check that config.json belongs to these weights."
        )
    if checkpoint.position_bias is not None:
        checkpoint.position_bias.load_state_dict({"weight": loaded.position_bias_weight})
    return checkpoint, json.loads(backend.to_str())


def _load_by_model_type(model: str, layers: int | None, longest_text: int) -> _Loaded:
    config = AutoConfig.from_pretrained(model, trust_remote_code=False)
    if config.is_encoder_decoder:
        raise UserError(
            f"{model} is an encoder-decoder. Choose an encoder, such as BERT or RoBERTa."
        )
    _refuse_if_it_fetches_code(config)
    _keep_first_layers(config, layers)
    if config.model_type == "longformer":
        _narrow_windows(config, longest_text)
    encoder, info = AutoModel.from_pretrained(model, config=config, **_LOADING_OPTIONS)
    return _Loaded(encoder, info, _load_tokenizer(model))


def _load_tokenizer(model: str) -> PreTrainedTokenizerBase:
    try:
        tokenizer = AutoTokenizer.from_pretrained(model, trust_remote_code=False)
    except ValueError as error:
        if "tiktoken" not in str(error):  # transformers' last try at a file that it can't read
            raise
        raise UserError(
            f"The SentencePiece file (*.model) of {model} is damaged, or in another format. "
            "Download it again, or put a tokenizer.json beside it."
        ) from error
    if not hasattr(tokenizer, "backend_tokenizer"):
        raise UserError(
            f"{model} needs {type(tokenizer).__name__}, which can't be saved with a model. "
            "Choose an encoder with a tokenizer.json, a vocab.txt or a SentencePiece model."
        )
    return tokenizer


def _load_unilm(model: str, saved_config: SavedConfig, layers: int | None) -> _Loaded:
    config = BertConfig(**(saved_config | {"model_type": "bert"}))
    _refuse_if_it_fetches_code(config)
    weights = unilm.bert_weights(model)
    position_bias_weight = weights.pop(unilm.POSITION_BIAS_WEIGHT, None)
    _keep_first_layers(config, layers)
    encoder, info = BertModel.from_pretrained(
        None, config=config, state_dict=weights, **_LOADING_OPTIONS
    )
    vocabulary_is_cased = "The\n" in model_file(model, "vocab.txt").read_text("utf-8")
    lower_case = saved_config.get("do_lower_case", not vocabulary_is_cased)
    tokenizer = BertTokenizer.from_pretrained(model, do_lower_case=lower_case)
    return _Loaded(encoder, info, tokenizer, position_bias_weight)


def _refuse_if_it_fetches_code(config: PretrainedConfig) -> None:
    parts = (config, config.get_text_config(decoder=True))
    if any(getattr(part, "quantization_config", None) for part in parts):
        raise UserError(
            "The language model is quantized, and such weights need downloaded code to run. "
            "Choose its checkpoint of plain floats."
        )
    if config.model_type in _FETCH_KERNELS_BESIDE_A_GPU and torch.cuda.is_available():
        raise UserError(
            f"A language model of type {config.model_type} downloads code where there is a GPU. "
            "Choose another, or hide the GPU by setting CUDA_VISIBLE_DEVICES to nothing."
        )


def _keep_first_layers(config: PretrainedConfig, layers: int | None) -> None:
    if layers is None:
        return
    if layers > config.num_hidden_layers:
        raise UserError(
            f"layers is {layers}, but the language model has {config.num_hidden_layers}. Lower it."
        )
    config.num_hidden_layers = layers
    for name in _SETTINGS_PER_LAYER:
        values = getattr(config, name, None)
        if isinstance(values, list):
            setattr(config, name, values[:layers])


def _narrow_windows(config: PretrainedConfig, longest_text: int) -> None:
    """Longformer pads each text to its window of 512 tokens, which takes gigabytes a batch.

    A window that reaches over the whole text on both sides gives the same states.
    """
    config.attention_window = np.minimum(config.attention_window, 2 * longest_text).tolist()


def _lost_weights(loaded: _Loaded, checkpoint: Checkpoint) -> list[str]:
    """The weights that the encoder needs and didn't get, and a position bias with no place."""
    info = loaded.info
    lost = [name for name in info["missing_keys"] if not name.startswith("pooler.")]
    lost += [name for name, *_ in info["mismatched_keys"]]
    lost += [name for name in info["unexpected_keys"] if name.endswith(unilm.POSITION_BIAS_WEIGHT)]
    needs_position_bias = checkpoint.position_bias is not None
    has_position_bias = loaded.position_bias_weight is not None
    if needs_position_bias != has_position_bias:
        lost.append(unilm.POSITION_BIAS_WEIGHT)
    return lost
