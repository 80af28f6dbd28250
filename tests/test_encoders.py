"""Language models of many architectures.

Unless a test names a real model, its checkpoint is tiny, randomly initialised, and saved here.
"""

import json

import pytest
import torch
from helpers import TINY
from transformers import AutoConfig, AutoModel, AutoTokenizer

import newsrank
from newsrank import UserError
from newsrank.testing import planted_log

SMALL = {
    "hidden_size": 32,
    "num_hidden_layers": 3,
    "num_attention_heads": 4,
    "intermediate_size": 48,
}


def save_checkpoint(folder, model_type, **settings):
    """Random weights, with BERT's tokenizer."""
    tokenizer = AutoTokenizer.from_pretrained(TINY)
    tokenizer.save_pretrained(folder)
    config = AutoConfig.for_model(model_type, vocab_size=len(tokenizer), **settings)
    torch.manual_seed(0)
    encoder = AutoModel.from_config(config).eval()
    encoder.save_pretrained(folder)
    return encoder


def add_to_config(folder, **settings):
    file = folder / "config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | settings))


def untrained(plm, name="nrms", **settings):
    return newsrank.train(planted_log(), name, plm=str(plm), epochs=0, **settings)


def language_model(recommender):
    return recommender.model.news.input.model


# No code is fetched


@pytest.mark.parametrize(
    "asked_for",
    [
        {},
        {"attn_implementation": "flash_attention_2"},
        {"auto_map": {"AutoModel": "own.Model", "AutoConfig": "own.Config"}},
    ],
    ids=["nothing", "flash attention", "its own code"],
)
def test_an_encoder_runs_on_installed_code_whatever_its_config_asks_for(tmp_path, asked_for):
    save_checkpoint(tmp_path / "plm", "bert", **SMALL)
    add_to_config(tmp_path / "plm", **asked_for)
    (tmp_path / "plm" / "own.py").write_text("raise SystemExit('The checkpoint ran its code.')")
    trained = untrained(tmp_path / "plm")
    trained.save(tmp_path / "model")

    for recommender in trained, newsrank.load_model(tmp_path / "model"):
        encoder = language_model(recommender).encoder
        assert not encoder.use_kernels
        assert encoder.config._attn_implementation == "sdpa"


def test_a_quantized_checkpoint_is_refused(tmp_path):
    save_checkpoint(tmp_path, "bert", **SMALL)
    add_to_config(tmp_path, quantization_config={"quant_method": "fp8"})
    with pytest.raises(UserError, match="quantized"):
        untrained(tmp_path)


def test_an_architecture_that_fetches_kernels_is_refused_beside_a_gpu(tmp_path, monkeypatch):
    save_checkpoint(tmp_path, "yoso", **SMALL)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    with pytest.raises(UserError, match="yoso downloads code"):
        untrained(tmp_path, device="cpu")
