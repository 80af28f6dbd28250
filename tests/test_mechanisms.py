"""What makes each model itself."""

import numpy as np
import polars as pl
import pytest
import torch

import newsrank
from newsrank.core.ragged import Ragged
from newsrank.data.articles import as_articles
from newsrank.ops.packed import Packed
from newsrank.testing import planted_log

# Each id is one letter, so that a string of them is a history.
TITLES = {
    "a": "football goal",
    "b": "storm rain flood",
    "c": "bank shares",
    "d": "goal football",
    "e": "footballs",
    "f": "movie actor",
}
ARTICLES = pl.DataFrame({"id": list(TITLES), "title": list(TITLES.values()), "category": "news"})
QUICK = {"max_steps": 12, "batch_size": 32, "patience": 0}


def trained(name, data=None, **settings):
    return newsrank.train(data or planted_log(), name, **(QUICK | settings))


def score(model, candidate="f", history="abc", articles=ARTICLES, user=None):
    ranked = model.rank(articles, [candidate], history=list(history), user=user)
    return ranked["score"][0]


def score_of_first_after_second(model, articles):
    candidate, click = articles["id"]
    return score(model, candidate, [click], articles)


def same(one, other):
    return one == pytest.approx(other, abs=1e-5)


@pytest.mark.parametrize(
    ("name", "click_order_matters", "word_order_matters"),
    [
        ("nrms", False, False),
        ("naml", False, True),
        ("ebnr", True, False),
        ("lstur", True, True),
        ("fim", True, True),
        ("dssm", False, False),
    ],
)
def test_whether_the_order_of_clicks_and_of_words_matters(
    name, click_order_matters, word_order_matters
):
    model = trained(name, max_steps=2, history=5)
    assert same(score(model, history="abc"), score(model, history="cba")) != click_order_matters
    assert same(score(model, "a", "bc"), score(model, "d", "bc")) != word_order_matters


def test_only_the_newest_clicks_are_kept():
    model = trained("nrms", history=2)
    with_all = score(model, history="abc")
    assert same(with_all, score(model, history="bc"))
    assert not same(with_all, score(model, history="ab"))


def test_nrms_lets_clicks_attend_to_each_other():
    attention = trained("nrms").model.user.attention
    clicks = torch.randn(3, 300)
    beside_second = attention(clicks, Ragged.of([[0, 1]])).values[0]
    beside_third = attention(clicks, Ragged.of([[0, 2]])).values[0]
    assert not torch.allclose(beside_second, beside_third)


def test_fims_variants_match_on_their_own_levels():
    def levels(name):
        explanation = trained(name, max_steps=0).explain(ARTICLES, "a", history=["d"])
        return [heat_map.level for heat_map in explanation.heat_maps]

    assert len(levels("fim")) == 4
    assert levels("fim-first") == ["Convolution 1, dilation 1"]
    assert levels("fim-last") == ["Convolution 3, dilation 3"]


def test_npas_attention_changes_with_the_reader():
    model = trained("npa")

    def attention(user):
        return model.explain(ARTICLES, "b", history=[], user=user).words

    assert attention("train1") != attention("train2")
    assert attention("a stranger") == attention(None)


@pytest.mark.parametrize(("name", "share_of_width"), [("lstur", 1), ("lstur-con", 0.5)])
def test_lstur_remembers_a_reader_beyond_their_history(name, share_of_width):
    model = trained(name, reader_masking=0)
    for_one = score(model, history="", user="train1")
    for_another = score(model, history="", user="train2")
    assert not same(for_one, for_another)
    long_term_width = model.model.user.readers.table.embedding_dim
    assert long_term_width == model.model.news.width * share_of_width


@pytest.mark.parametrize("fields", [["title"], ["title", "abstract", "category", "subcategory"]])
def test_naml_reads_each_field_that_is_chosen(simulated, fields):
    model = trained("naml", simulated, max_steps=2, fields=fields)
    assert model.evaluate(simulated)["fields"] == fields
    articles = simulated.articles.head(2)
    before = score_of_first_after_second(model, articles)
    for field in "abstract", "category", "subcategory":
        changed = articles.with_columns(pl.lit("other").alias(field))
        is_read = not same(before, score_of_first_after_second(model, changed))
        assert is_read == (field in fields), field


def test_dkns_score_changes_with_an_entity(simulated):
    model = trained("dkn", simulated, max_steps=2)
    articles = simulated.articles.head(2)
    other_entity = simulated.entities["id"][50]
    changed = articles.with_columns(entities=pl.concat_list(pl.lit(other_entity)))
    before = score_of_first_after_second(model, articles)
    assert not same(before, score_of_first_after_second(model, changed))


def test_dkn_says_when_it_has_no_entities():
    assert trained("dkn", max_steps=0).evaluate(planted_log())["note"] == "words only"


@pytest.mark.parametrize(("name", "depends"), [("dkn", True), ("hifi-ark", True), ("nrms", False)])
def test_whether_the_readers_vector_depends_on_the_candidate(name, depends):
    model = trained(name, max_steps=2).model
    clicks = Packed(torch.randn(4, model.news.width), np.array([0, 4]))
    candidates = Packed(torch.randn(2, model.news.width), np.array([0, 2]))
    for_first, for_second = model.user.per_candidate(clicks, np.array([""]), candidates)
    assert torch.allclose(for_first, for_second) != depends


def test_hifi_arks_penalty_keeps_its_heads_apart():
    def overlap(orthogonality):
        heads = trained("hifi-ark", orthogonality=orthogonality).model.user.heads
        return (heads.T @ heads).fill_diagonal_(0).norm()

    assert overlap(orthogonality=1) < overlap(orthogonality=0) / 2


def test_ebnr_learns_to_reconstruct_an_articles_words():
    def reconstruction_loss(steps):
        model = trained("ebnr", max_steps=steps, reconstruction=1, noise=0, dropout=0).model
        features = model.features(planted_log().articles.head(50))
        return model.train().encode(features)["loss"]

    assert reconstruction_loss(steps=30) < 0.8 * reconstruction_loss(steps=0)


def test_dssm_matches_by_letters():
    model = trained("dssm", max_steps=0)
    assert score(model, "e", history="a") > score(model, "c", history="a") + 2


@pytest.mark.parametrize(
    ("name", "linear"), [("libfm", True), ("wide-deep", False), ("deepfm", False), ("dfm", False)]
)
def test_only_the_factorisation_machine_is_linear_in_the_history(name, linear):
    model = trained(name)
    mean_of_each = (score(model, history="a") + score(model, history="b")) / 2
    assert same(score(model, history="ab"), mean_of_each) == linear


def test_deepfm_is_wide_and_deep_plus_a_factorisation_machine():
    def first_score(name):
        return score(trained(name, max_steps=0), "d")

    factorisation_machine = first_score("libfm")
    assert factorisation_machine != 0
    assert same(first_score("deepfm"), first_score("wide-deep") + factorisation_machine)


def test_dfm_fuses_towers_of_different_depths():
    model = trained("dfm")
    depths = {len(tower) for tower in model.model.towers}
    assert len(depths) == 2

    before = score(model)
    model.model.attention[-1].weight.data.normal_(std=10)
    assert not same(score(model), before)


def test_words_unseen_in_training_keep_their_pretrained_vectors():
    article = as_articles([{"id": "x", "title": "violin football"}])

    def word_vectors(steps):
        encoder = trained("nrms", max_steps=steps).model.news
        table, tokens = encoder.input(encoder.features(article))
        return table[tokens.values]

    violin, football = word_vectors(steps=0)
    violin_later, football_later = word_vectors(steps=5)
    assert violin.norm() > 1
    assert torch.equal(violin, violin_later)
    assert not torch.equal(football, football_later)
