import json
import shutil

import numpy as np
import polars as pl
import pytest
import torch
from helpers import TINY
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file, save_file
from transformers import (
    AutoTokenizer,
    BertConfig,
    BertModel,
    XLMRobertaConfig,
    XLMRobertaForMaskedLM,
)
from transformers.models.t5.modeling_t5 import T5Attention

import newsrank
from newsrank import UserError
from newsrank.testing import planted_log
from newsrank.text.hub import MULTILINGUAL_MODEL
from newsrank.text.unilm import PositionBias

LAYERS = 2
HEADS = 4
SMALL_ENCODER = {
    "hidden_size": 32,
    "num_hidden_layers": LAYERS,
    "num_attention_heads": HEADS,
    "intermediate_size": 48,
}
BUCKETS = 32
MAX_DISTANCE = 128


def best_match(model, read, candidates):
    """The title that the model ranks first for a reader of the title `read`."""
    articles = [{"id": title, "title": title} for title in [read, *candidates]]
    return model.rank(articles, candidates, history=[read])["id"][0]


# Word vectors


@pytest.mark.parametrize("header", ["", "4 3\n"], ids=["glove", "fasttext"])
def test_vector_files(tmp_path, header):
    path = tmp_path / "v.vec"
    path.write_text(header + "goal 1 0 0\n. . . 0 1 0\nStorm 0 0 1 \nrain 0 .1 1\n")
    model = newsrank.train(planted_log(), "ebnr", words=str(path), epochs=0)
    assert best_match(model, "storm", ["goal", "RAIN"]) == "RAIN"


def test_a_broken_vector_file_names_its_line(tmp_path):
    path = tmp_path / "v.txt"
    path.write_text("goal 1 0 0\nrain 0 x 1\n")
    with pytest.raises(UserError, match=r"v\.txt, line 2"):
        newsrank.train(planted_log(), "nrms", words=str(path))


def test_each_market_reads_its_own_languages_vectors(tmp_path):
    planted_log().save(tmp_path / "en")
    newsrank.load(tmp_path / "en", language="da").save(tmp_path / "da")
    data = newsrank.load(f"uk={tmp_path / 'en'}", f"dk={tmp_path / 'da'}")

    # In Danish, "gift" means married.
    (tmp_path / "en.vec").write_text("gift 1 0\npresent 1 0\nmarried 0 1\n")
    (tmp_path / "da.vec").write_text("gift 0 1\ngave 1 0\n")
    words = f"en={tmp_path / 'en.vec'},da={tmp_path / 'da.vec'}"
    model = newsrank.train(data, "nrms", words=words, epochs=0)

    articles = pl.DataFrame(
        {
            "id": ["uk", "dk", "married"],
            "title": ["gift", "gift", "married"],
            "market": ["uk", "dk", "uk"],
        }
    )
    assert model.rank(articles, ["uk", "dk"], history=["married"])["id"][0] == "dk"


def test_text_without_spaces_is_split_by_a_vector_files_words(tmp_path):
    words = ["東京", "で", "地震", "北京", "下雨", "서울", "에서"]
    path = tmp_path / "v.vec"
    path.write_text("".join(f"{word} {n} 1\n" for n, word in enumerate(words)))
    model = newsrank.train(planted_log(), "naml", words=str(path), epochs=0)

    article = {"id": "x", "title": "東京で地震 北京下雨 서울에서"}
    explanation = model.explain([article], "x", history=[])
    assert [word for word, _ in explanation.words] == words


@pytest.mark.parametrize(
    ("name", "settings"),
    [("similarity", {"layers": 2}), ("ebnr", {"epochs": 0}), ("dssm", {"epochs": 0})],
    ids=["plm", "subwords", "letters"],
)
def test_japanese_chinese_and_korean_match_by_their_words(tmp_path, name, settings):
    planted_log().save(tmp_path / "data")
    data = newsrank.load(tmp_path / "data", language="ja")
    model = newsrank.train(data, name, **settings)
    for read, related, unrelated in [
        ("東京で大きな地震が発生", "地震で東京の電車が停止", "新しい映画が公開された"),
        ("北京今天下大雨", "大雨导致北京交通中断", "球队赢得冠军"),
        ("서울에서 지진 발생", "지진으로 서울 지하철 중단", "새로운 영화 개봉"),
    ]:
        assert best_match(model, read, [related, unrelated]) == related


# Language models


def language_model(plm, **settings):
    """The one inside an NRMS that is trained with these settings."""
    recommender = newsrank.train(planted_log(), "nrms", plm=str(plm), **settings)
    return recommender.model.news.input.model


def ids_and_states(plm):
    """A text's ids [1, tokens] and final states [tokens, width], when a longer text pads it."""
    model = language_model(plm, epochs=0, tune_layers=1)
    tokens = model.tokens(["goal after the storm", "x " * 20], 30, special=True)
    states = model(tokens, model.frozen_states(tokens)).values
    ids = torch.tensor(tokens[0]).long()
    return ids[None], states[: len(ids)]


@pytest.mark.slow
@pytest.mark.parametrize(
    "plm",
    [
        "google-bert/bert-base-uncased",
        "FacebookAI/roberta-base",
        "distilbert/distilbert-base-uncased",
        "FacebookAI/xlm-roberta-base",
        MULTILINGUAL_MODEL,
    ],
)
def test_real_encoders_train_and_load(tmp_path, plm):
    model = newsrank.train(planted_log(), "nrms", plm=plm, max_steps=2, batch_size=8, patience=0)
    model.save(tmp_path / "model")
    assert newsrank.load_model(tmp_path / "model").evaluate(planted_log())["auc"] > 0.8


def test_layers_keeps_only_the_first_layers():
    model = language_model(TINY, layers=1, max_steps=0, patience=0)
    assert len(model.encoder.encoder.layer) == 1


def test_tune_layers_trains_only_the_last_layers():
    before = language_model(TINY, tune_layers=1, max_steps=0, patience=0).encoder.state_dict()
    after = language_model(TINY, tune_layers=1, max_steps=2, patience=0).encoder.state_dict()
    changed = [name for name in before if not torch.equal(before[name], after[name])]
    assert changed
    assert all(name.startswith("encoder.layer.1.") for name in changed)


def test_a_checkpoint_whose_weights_dont_all_load_is_an_error(tmp_path):
    for name in ("config.json", "vocab.txt"):
        shutil.copy(hf_hub_download(TINY, name), tmp_path)
    weights = load_file(hf_hub_download(TINY, "model.safetensors"))
    kept = {name: weight for name, weight in weights.items() if "layer.1.output" not in name}
    save_file(kept, tmp_path / "model.safetensors")
    with pytest.raises(UserError, match=r"don't load.*layer\.1"):
        ids_and_states(tmp_path)


def test_the_layout_of_infoxlm_and_unicoder(tmp_path):
    tokenizer = AutoTokenizer.from_pretrained(MULTILINGUAL_MODEL)
    tokenizer.save_pretrained(tmp_path)
    config = XLMRobertaConfig(vocab_size=len(tokenizer), **SMALL_ENCODER)
    original = XLMRobertaForMaskedLM(config).eval()
    original.config.save_pretrained(tmp_path)
    torch.save(original.state_dict(), tmp_path / "pytorch_model.bin")

    ids, states = ids_and_states(tmp_path)
    expected = original.roberta(ids).last_hidden_state[0]
    torch.testing.assert_close(states, expected, atol=1e-4, rtol=1e-4)


def t5_bias(weight, length):
    """[heads, query, key]. UniLM 2 takes its buckets from T5."""
    positions = torch.arange(length)
    key_offsets = positions[None] - positions[:, None]
    buckets = T5Attention._relative_position_bucket(
        key_offsets, bidirectional=True, num_buckets=BUCKETS, max_distance=MAX_DISTANCE
    )
    return weight[:, buckets]


def test_unilms_position_buckets():
    bias = PositionBias(HEADS, BUCKETS, MAX_DISTANCE)
    bias.weight.data.normal_()
    length = 200  # past MAX_DISTANCE
    no_padding = torch.ones(1, length, dtype=torch.bool)
    torch.testing.assert_close(bias(no_padding)[0], t5_bias(bias.weight, length))


def fuse_attention_as_unilm_2(weights):
    """Queries, keys and values share one matrix, and keys have no bias."""
    parts = ("query", "key", "value")
    for layer in range(LAYERS):
        prefix = f"bert.encoder.layer.{layer}.attention.self."
        matrices = [weights.pop(f"{prefix}{part}.weight") for part in parts]
        weights[f"{prefix}qkv_linear.weight"] = torch.cat(matrices)
        # BERT's biases start at zero. Filling them in place changes the original model too.
        biases = {part: weights.pop(f"{prefix}{part}.bias").normal_() for part in parts}
        weights[f"{prefix}q_bias"] = biases["query"].view(1, 1, -1)
        weights[f"{prefix}v_bias"] = biases["value"].view(1, 1, -1)


@pytest.mark.parametrize("version", [1, 2])
def test_the_layouts_of_unilm(tmp_path, version):
    config = SMALL_ENCODER | {"vocab_size": 30522, "type_vocab_size": 6}
    original = BertModel(BertConfig(**config)).eval()
    weights = {f"bert.{name}": weight for name, weight in original.state_dict().items()}
    position_bias = torch.randn(HEADS, BUCKETS)
    if version == 2:
        config |= {"rel_pos_bins": BUCKETS, "max_rel_pos": MAX_DISTANCE}
        weights["bert.rel_pos_bias.weight"] = position_bias
        fuse_attention_as_unilm_2(weights)
    torch.save(weights, tmp_path / "unilm.bin")
    (tmp_path / "config.json").write_text(json.dumps(config))
    shutil.copy(hf_hub_download(TINY, "vocab.txt"), tmp_path)

    ids, states = ids_and_states(tmp_path)
    added_logits = t5_bias(position_bias, ids.shape[1])[None] if version == 2 else None
    expected = original(ids, attention_mask=added_logits).last_hidden_state[0]
    np.testing.assert_allclose(states.detach(), expected.detach(), atol=1e-4)
