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

SMALL = {
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "intermediate_size": 48,
}


def tokens_of(model, title):
    return [word for word, _ in model.explain([{"id": "x", "title": title}], "x", history=[]).words]


def states_of(plm, text="goal after the storm"):
    model = newsrank.train(
        planted_log(), "nrms", plm=str(plm), epochs=0, tune_layers=1
    ).model.news.input.model
    tokens = model.tokens([text, "x " * 20], 30, special=True)
    return torch.tensor(tokens[0]).long()[None], model(tokens, model.frozen_states(tokens)).values[
        : len(tokens[0])
    ]


@pytest.mark.parametrize("header", ["", "4 3\n"])
def test_vector_files(tmp_path, header):
    (tmp_path / "v.vec").write_text(header + "goal 1 0 0\n. . . 0 1 0\nStorm 0 0 1 \nrain 0 .1 1\n")
    model = newsrank.train(planted_log(), "ebnr", words=str(tmp_path / "v.vec"), epochs=0)
    articles = [{"id": title, "title": title} for title in ("storm", "RAIN", "goal")]
    assert model.rank(articles, ["goal", "RAIN"], history=["storm"])["id"][0] == "RAIN"


def test_a_broken_vector_file_names_its_line(tmp_path):
    (tmp_path / "v.txt").write_text("goal 1 0 0\nrain 0 x 1\n")
    with pytest.raises(UserError, match=r"v\.txt, line 2"):
        newsrank.train(planted_log(), "nrms", words=str(tmp_path / "v.txt"))


def test_each_market_reads_its_own_languages_vectors(tmp_path):
    planted_log().save(tmp_path / "en")
    newsrank.load(tmp_path / "en", language="da").save(tmp_path / "da")
    (tmp_path / "en.vec").write_text("gift 1 0\npresent 1 0\nmarried 0 1\n")
    (tmp_path / "da.vec").write_text("gift 0 1\ngave 1 0\n")
    data = newsrank.load(f"uk={tmp_path / 'en'}", f"dk={tmp_path / 'da'}")
    model = newsrank.train(
        data, "nrms", words=f"en={tmp_path / 'en.vec'},da={tmp_path / 'da.vec'}", epochs=0
    )
    articles = pl.DataFrame(
        {
            "id": ["uk", "dk", "married"],
            "title": ["gift", "gift", "married"],
            "market": ["uk", "dk", "uk"],
        }
    )
    assert model.rank(articles, ["uk", "dk"], history=["married"])["id"][0] == "dk"


def test_text_without_spaces_is_split_by_a_vector_files_words(tmp_path):
    (tmp_path / "v.vec").write_text(
        "".join(
            f"{word} {n} 1\n"
            for n, word in enumerate(["東京", "で", "地震", "北京", "下雨", "서울", "에서"])
        )
    )
    model = newsrank.train(planted_log(), "naml", words=str(tmp_path / "v.vec"), epochs=0)
    assert tokens_of(model, "東京で地震 北京下雨 서울에서") == [
        "東京",
        "で",
        "地震",
        "北京",
        "下雨",
        "서울",
        "에서",
    ]


@pytest.mark.parametrize(
    ("name", "settings"),
    [("similarity", {"layers": 2}), ("ebnr", {"epochs": 0}), ("dssm", {"epochs": 0})],
    ids=["plm", "subwords", "letters"],
)
def test_japanese_chinese_and_korean_match_by_their_words(tmp_path, name, settings):
    planted_log().save(tmp_path / "data")
    model = newsrank.train(newsrank.load(tmp_path / "data", language="ja"), name, **settings)
    for titles in (
        ["東京で大きな地震が発生", "地震で東京の電車が停止", "新しい映画が公開された"],
        ["北京今天下大雨", "大雨导致北京交通中断", "球队赢得冠军"],
        ["서울에서 지진 발생", "지진으로 서울 지하철 중단", "새로운 영화 개봉"],
    ):
        assert (
            model.rank([{"id": x, "title": x} for x in titles], titles[1:], history=titles[:1])[
                "id"
            ][0]
            == titles[1]
        )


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
    newsrank.train(planted_log(), "nrms", plm=plm, max_steps=2, batch_size=8, patience=0).save(
        tmp_path / "model"
    )
    assert newsrank.load_model(tmp_path / "model").evaluate(planted_log())["auc"] > 0.8


def test_layers_keeps_the_first_and_tune_layers_trains_the_last():
    def language_model(**settings):
        return newsrank.train(
            planted_log(), "nrms", plm=TINY, patience=0, **settings
        ).model.news.input.model.encoder

    before, after = (
        language_model(tune_layers=1, max_steps=steps).state_dict() for steps in (0, 2)
    )
    assert {name[:15] for name in before if not torch.equal(before[name], after[name])} == {
        "encoder.layer.1"
    }
    assert len(language_model(layers=1, max_steps=0).encoder.layer) == 1


def test_a_checkpoint_whose_weights_dont_all_load_is_an_error(tmp_path):
    for name in "config.json", "vocab.txt":
        shutil.copy(hf_hub_download(TINY, name), tmp_path)
    weights = load_file(hf_hub_download(TINY, "model.safetensors"))
    save_file(
        {name: x for name, x in weights.items() if "layer.1.output" not in name},
        tmp_path / "model.safetensors",
    )
    with pytest.raises(UserError, match=r"don't load.*layer\.1"):
        states_of(tmp_path)


def test_the_layout_of_infoxlm_and_unicoder(tmp_path):
    tokenizer = AutoTokenizer.from_pretrained(MULTILINGUAL_MODEL)
    tokenizer.save_pretrained(tmp_path)
    original = XLMRobertaForMaskedLM(XLMRobertaConfig(vocab_size=len(tokenizer), **SMALL)).eval()
    original.config.save_pretrained(tmp_path)
    torch.save(original.state_dict(), tmp_path / "pytorch_model.bin")
    ids, states = states_of(tmp_path)
    torch.testing.assert_close(
        states, original.roberta(ids).last_hidden_state[0], atol=1e-4, rtol=1e-4
    )


def t5_bias(weight, length):
    """UniLM 2 takes its buckets from T5."""
    places = torch.arange(length)
    return weight[
        :, T5Attention._relative_position_bucket(places[None] - places[:, None], True, 32, 128)
    ]


def test_unilms_position_buckets():
    bias = PositionBias(2, 32, 128)
    bias.weight.data.normal_()
    torch.testing.assert_close(
        bias(torch.ones(1, 200, dtype=torch.bool))[0], t5_bias(bias.weight, 200)
    )


@pytest.mark.parametrize("version", [1, 2])
def test_the_layouts_of_unilm(tmp_path, version):
    original, bias = BertModel(BertConfig(type_vocab_size=6, **SMALL)).eval(), torch.randn(4, 32)
    config = SMALL | {"vocab_size": 30522, "type_vocab_size": 6}
    weights = {f"bert.{name}": x for name, x in original.state_dict().items()}
    if version == 2:
        config |= {"rel_pos_bins": 32, "max_rel_pos": 128}
        weights["bert.rel_pos_bias.weight"] = bias
        for layer in (f"bert.encoder.layer.{n}.attention.self." for n in range(2)):
            weights[f"{layer}qkv_linear.weight"] = torch.cat(
                [weights.pop(f"{layer}{x}.weight") for x in ("query", "key", "value")]
            )
            query, _, value = (
                weights.pop(f"{layer}{x}.bias").normal_().view(1, 1, -1)
                for x in ("query", "key", "value")
            )
            weights |= {f"{layer}q_bias": query, f"{layer}v_bias": value}
    torch.save(weights, tmp_path / "unilm.bin")
    (tmp_path / "config.json").write_text(json.dumps(config))
    shutil.copy(hf_hub_download(TINY, "vocab.txt"), tmp_path)
    ids, states = states_of(tmp_path)
    mask = t5_bias(bias, ids.shape[1])[None] if version == 2 else None
    np.testing.assert_allclose(
        states.detach(), original(ids, attention_mask=mask).last_hidden_state[0].detach(), atol=1e-4
    )
