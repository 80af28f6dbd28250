"""Language models of many architectures.

Unless a test names a real model, its checkpoint is tiny, randomly initialised, and saved here.
"""

import json
import shutil

import polars as pl
import pytest
import sentencepiece
import torch
from helpers import TINY
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer
from transformers import AutoConfig, AutoModel, AutoTokenizer

import newsrank
from newsrank import UserError
from newsrank.core.output import MANIFEST
from newsrank.testing import planted_log

E5 = "intfloat/e5-small-v2"
XLM_ROBERTA = "FacebookAI/xlm-roberta-base"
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
    return newsrank.train(planted_log(), name, plm=str(plm), epochs=0, kernels="plain", **settings)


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


# A text's states are those of one plain pass over it alone

ARCHITECTURES = {
    "gemma3_text": SMALL
    | {
        "num_key_value_heads": 2,
        "head_dim": 8,
        "sliding_window": 4,
        "layer_types": ["sliding_attention", "sliding_attention", "full_attention"],
    },
    "convbert": SMALL | {"embedding_size": 32},
    "mobilebert": SMALL | {"embedding_size": 16, "intra_bottleneck_size": 16},
    "fnet": SMALL,
    "xlm": {"emb_dim": 32, "n_layers": 3, "n_heads": 4},
    "longformer": SMALL | {"attention_window": [8, 512, 8]},
    "xlnet": {"d_model": 32, "n_layer": 3, "n_head": 4, "d_head": 8, "d_inner": 48},
    "squeezebert": SMALL | {"embedding_size": 32},
    "deberta-v2": SMALL | {"conv_kernel_size": 3, "relative_attention": True},  # as xlarge is
}
TEXTS = ["goal after the storm", "", "rain " * 40, "a late winner today", "cup"]


def assert_states_are_plain(model, original):
    tokens = model.tokens(TEXTS, 30, special=True)
    found = model(tokens, model.frozen_states(tokens)).values
    alone = [torch.tensor(tokens[row]).long()[None] for row in range(len(TEXTS))]
    expected = torch.cat([original(ids).last_hidden_state[0] for ids in alone])
    torch.testing.assert_close(found, expected, atol=1e-5 * expected.abs().max().item(), rtol=0)


@pytest.mark.parametrize("model_type", ARCHITECTURES)
def test_states_are_plain_before_and_after_saving(tmp_path, model_type):
    original = save_checkpoint(tmp_path / "plm", model_type, **ARCHITECTURES[model_type])
    frozen = untrained(tmp_path / "plm", tune_layers=0)
    tuned = untrained(tmp_path / "plm", tune_layers=1)
    tuned.save(tmp_path / "model")
    for recommender in frozen, tuned, newsrank.load_model(tmp_path / "model"):
        assert_states_are_plain(language_model(recommender), original)


@pytest.mark.parametrize(
    ("model_type", "last_layer"),
    [
        ("gemma3_text", {"layers.2"}),
        ("xlm", {"attentions.2", "layer_norm1.2", "ffns.2", "layer_norm2.2"}),
    ],
)
def test_an_encoder_that_cant_be_split_tunes_only_its_last_layers(tmp_path, model_type, last_layer):
    before = save_checkpoint(tmp_path, model_type, **ARCHITECTURES[model_type]).state_dict()
    trained = newsrank.train(
        planted_log(), "nrms", plm=str(tmp_path), tune_layers=1, max_steps=2, patience=0
    )
    after = language_model(trained).encoder.state_dict()
    changed = [name for name in after if not torch.equal(before[name], after[name])]
    assert {".".join(name.split(".")[:2]) for name in changed} == last_layer


def test_frozen_layers_that_run_in_training_drop_nothing(tmp_path):
    save_checkpoint(tmp_path, "longformer", **ARCHITECTURES["longformer"])
    model = language_model(untrained(tmp_path, tune_layers=1, plm_dropout=0.5)).train()
    assert [layer.training for layer in model.encoder.encoder.layer] == [False, False, True]
    assert not model.encoder.embeddings.training


@pytest.mark.parametrize("model_type", ["deberta", "longformer"])
def test_encoders_that_cant_use_bf16_or_our_linear_layers_are_tuned(tmp_path, model_type):
    before = save_checkpoint(tmp_path, model_type, **SMALL).encoder.layer[-1]
    trained = newsrank.train(
        planted_log(), "nrms", plm=str(tmp_path), precision="bf16", max_steps=1, patience=0
    )
    after = language_model(trained).encoder.encoder.layer[-1]
    assert not torch.equal(before.output.dense.weight, after.output.dense.weight)


def test_bert_keeps_every_shortcut():
    assert all(language_model(untrained(TINY, tune_layers=1)).shortcuts)


def test_more_tokens_than_the_encoder_has_positions_are_refused_at_once(tmp_path):
    save_checkpoint(tmp_path, "bert", **SMALL, max_position_embeddings=40)
    with pytest.raises(UserError, match=r"text of 52 tokens.*Lower tokens"):
        untrained(tmp_path, tokens=50)


def as_first_release(folder):
    """Takes out of a model's folder what that release did not write."""
    manifest = json.loads((folder / MANIFEST).read_text())
    for file in folder.glob("plm_*.json"):
        file.unlink()
        manifest["files"].remove(file.name)
    (folder / MANIFEST).write_text(json.dumps(manifest))


def test_a_released_model_stops_reading_its_padding(tmp_path):
    original = save_checkpoint(tmp_path / "plm", "fnet", **ARCHITECTURES["fnet"])
    untrained(tmp_path / "plm").save(tmp_path / "model")
    as_first_release(tmp_path / "model")
    assert_states_are_plain(language_model(newsrank.load_model(tmp_path / "model")), original)


# SentencePiece

MESSY_TITLES = [
    "Storm  hits\tKøbenhavn: ½ the ﬂights are off ",
    "東京で地震，ＮＨＫが速報",
    "Привет, мир 🙂",
    "",
]


def test_a_checkpoint_with_only_a_sentencepiece_model_gets_its_real_tokens(tmp_path):
    """As Unicoder's is. The tokenizer is that of the real XLM-RoBERTa."""
    real = Tokenizer.from_file(hf_hub_download(XLM_ROBERTA, "tokenizer.json"))
    config = AutoConfig.for_model("xlm-roberta", vocab_size=real.get_vocab_size(), **SMALL)
    AutoModel.from_config(config).save_pretrained(tmp_path)
    shutil.copy(hf_hub_download(XLM_ROBERTA, "sentencepiece.bpe.model"), tmp_path)

    tokens = language_model(untrained(tmp_path)).tokens(MESSY_TITLES, 30, special=True)
    for row, title in enumerate(MESSY_TITLES):
        assert tokens[row].tolist() == real.encode(title).ids


def test_the_layout_of_deberta_v3(tmp_path):
    """Its `spm.model` is made here, with the special tokens where DeBERTa-v3 has them."""
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter([*planted_log().articles["title"], *MESSY_TITLES]),
        model_prefix=tmp_path / "spm",
        vocab_size=200,
        hard_vocab_limit=False,
        character_coverage=1,
        minloglevel=2,
        pad_id=0,
        bos_id=1,
        eos_id=2,
        unk_id=3,
        pad_piece="[PAD]",
        bos_piece="[CLS]",
        eos_piece="[SEP]",
        unk_piece="[UNK]",
    )
    (tmp_path / "tokenizer_config.json").write_text('{"do_lower_case": false, "vocab_type": "spm"}')
    config = AutoConfig.for_model("deberta-v2", vocab_size=210, **SMALL)
    AutoModel.from_config(config).save_pretrained(tmp_path)

    real = sentencepiece.SentencePieceProcessor(str(tmp_path / "spm.model"))
    titles = [*MESSY_TITLES, "an unknown ☃"]
    tokens = language_model(untrained(tmp_path)).tokens(titles, 60, special=True)
    for row, title in enumerate(titles):
        assert tokens[row].tolist() == real.encode(title, add_bos=True, add_eos=True)


def test_a_damaged_sentencepiece_model_is_named(tmp_path):
    AutoModel.from_config(AutoConfig.for_model("xlm-roberta", **SMALL)).save_pretrained(tmp_path)
    (tmp_path / "sentencepiece.bpe.model").write_text("version https://git-lfs.github.com/spec/v1")
    with pytest.raises(UserError, match=r"SentencePiece file.* is damaged"):
        untrained(tmp_path)


# Prefixes

TITLE = "united win the cup after a late goal"


def copy_of_tiny(folder):
    folder.mkdir()
    for name in ("config.json", "vocab.txt", "model.safetensors"):
        shutil.copy(hf_hub_download(TINY, name), folder)
    return str(folder)


def mean_state(recommender, title):
    return recommender.model.features(pl.DataFrame({"title": [title]}))["mean"][0]


def test_the_real_e5_reads_its_prefix_and_cached_vectors_dont_mix():
    encoder = AutoModel.from_pretrained(E5, num_hidden_layers=2, use_kernels=False)
    tokenizer = AutoTokenizer.from_pretrained(E5)
    for settings, text in [
        ({"plm_prefix": "none"}, TITLE),
        ({}, f"query: {TITLE}"),
        ({"plm_prefix": "passage:"}, f"passage: {TITLE}"),
    ]:
        model = newsrank.train(planted_log(), "similarity", plm=E5, layers=2, **settings)
        expected = encoder(**tokenizer(text, return_tensors="pt")).last_hidden_state[0].mean(0)
        torch.testing.assert_close(mean_state(model, TITLE), expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("folder", "card", "prefix"),
    [
        ("multilingual-e5-base", "", "query:"),
        ("encoder", "---\nlicense: mit\n---\n# E5-small-v2\n", "query:"),
        ("encoder", "# Our encoder\n## Compared with e5-small\n", ""),
        ("multilingual-e5-large-instruct", "", ""),
        ("bert-e5", "", ""),
    ],
)
def test_a_folder_of_e5_is_known_by_its_name_or_its_card(tmp_path, folder, card, prefix):
    plm = copy_of_tiny(tmp_path / folder)
    (tmp_path / folder / "README.md").write_text(card)
    assert newsrank.train(planted_log(), "similarity", plm=plm).model.model.tokens.prefix == prefix


def test_the_prefix_takes_no_tokens_from_the_text_and_is_in_no_explanation():
    articles = [{"id": "a", "title": TITLE}, {"id": "b", "title": "rain today"}]
    settings = {"plm_prefix": "query: ", "tokens": 4}
    first_words = TITLE.split()[:4]

    explanation = untrained(TINY, **settings).explain(articles, "a", history=["b"])
    assert [word for word, _ in explanation.words] == ["[CLS]", *first_words, "[SEP]"]
    assert sum(weight for _, weight in explanation.words) == pytest.approx(1)

    fim = untrained(TINY, "fim", history=4, **settings)
    heat_map = fim.explain(articles, "a", history=["b"]).heat_maps[0]
    assert (heat_map.read, heat_map.candidate) == (["rain", "today"], first_words)


def test_a_saved_e5_reads_what_it_read_in_training(tmp_path):
    plm = copy_of_tiny(tmp_path / "e5-small")
    trained = newsrank.train(planted_log(), "similarity", plm=plm)
    plain = newsrank.train(planted_log(), "similarity", plm=plm, plm_prefix="none")
    assert not torch.equal(mean_state(trained, TITLE), mean_state(plain, TITLE))
    trained.save(tmp_path / "model")
    shutil.rmtree(plm)

    loaded = newsrank.load_model(tmp_path / "model")
    assert torch.equal(mean_state(loaded, TITLE), mean_state(trained, TITLE))
    as_first_release(tmp_path / "model")
    released = newsrank.load_model(tmp_path / "model")
    assert torch.equal(mean_state(released, TITLE), mean_state(plain, TITLE))


def test_only_a_chosen_prefix_is_among_the_settings_that_name_a_run():
    """Or a study, and a checkpoint, from before the setting would no longer match."""
    assert "plm_prefix" not in untrained(TINY).settings
    assert untrained(TINY, plm_prefix="none").settings["plm_prefix"] is None
