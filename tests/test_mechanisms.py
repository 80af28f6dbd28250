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

TITLES = [
    "football goal",
    "storm rain flood",
    "bank shares",
    "goal football",
    "footballs",
    "movie actor",
]
ARTICLES = pl.DataFrame({"id": list("abcdef"), "title": TITLES, "category": "news"})


def trained(name, data=None, **settings):
    return newsrank.train(
        data or planted_log(), name, **{"max_steps": 12, "batch_size": 32, "patience": 0} | settings
    )


def score(model, candidate="f", history="abc", articles=ARTICLES, user=None):
    return model.rank(articles, [candidate], history=list(history), user=user)["score"][0]


def same(a, b):
    return a == pytest.approx(b, abs=1e-5)


@pytest.mark.parametrize(
    ("name", "clicks", "words"),
    [
        ("nrms", False, False),
        ("naml", False, True),
        ("ebnr", True, False),
        ("lstur", True, True),
        ("fim", True, True),
        ("dssm", False, False),
    ],
)
def test_whether_the_order_of_clicks_and_of_words_matters(name, clicks, words):
    model = trained(name, max_steps=2, history=5)
    assert same(score(model), score(model, history="cba")) != clicks
    assert same(score(model, "a", "bc"), score(model, "d", "bc")) != words


def test_only_the_newest_clicks_are_kept():
    model = trained("nrms", history=2)
    assert same(score(model, history="abc"), score(model, history="bc")) and not same(
        score(model), score(model, history="ab")
    )


def test_nrms_lets_clicks_attend_to_each_other():
    attention, x = trained("nrms").model.user.attention, torch.randn(3, 300)
    assert not torch.allclose(
        attention(x, Ragged.of([[0, 1]])).values[0], attention(x, Ragged.of([[0, 2]])).values[0]
    )


def test_fims_variants_match_on_their_own_levels():
    levels = {
        name: trained(name, max_steps=0).explain(ARTICLES, "a", history=["d"]).heat_maps
        for name in ("fim", "fim-first", "fim-last")
    }
    assert [len(maps) for maps in levels.values()] == [4, 1, 1]
    assert (
        "dilation 1" in levels["fim-first"][0].level and "dilation 3" in levels["fim-last"][0].level
    )


def test_npas_attention_changes_with_the_reader():
    model = trained("npa")
    one, other, stranger, nobody = (
        model.explain(ARTICLES, "b", history=[], user=x).words
        for x in ("train1", "train2", "new", None)
    )
    assert one != other and stranger == nobody


@pytest.mark.parametrize("name", ["lstur", "lstur-con"])
def test_lstur_remembers_a_reader_beyond_their_history(name):
    model = trained(name, reader_masking=0)
    assert not same(
        score(model, history="", user="train1"), score(model, history="", user="train2")
    )
    long_term = model.model.user.readers.table.embedding_dim
    assert long_term == model.model.news.width // (2 if name == "lstur-con" else 1)


def test_naml_reads_each_field_that_is_chosen(simulated):
    articles, (a, b) = simulated.articles.head(2), simulated.articles["id"].head(2)
    for fields in ["title"], ["title", "abstract", "category", "subcategory"]:
        model = trained("naml", simulated, max_steps=2, fields=fields)
        assert model.evaluate(simulated)["fields"] == fields
        for field in "abstract", "category", "subcategory":
            changed = articles.with_columns(pl.lit("other").alias(field))
            assert same(score(model, a, [b], articles), score(model, a, [b], changed)) != (
                field in fields
            )


def test_dkns_score_changes_with_an_entity(simulated):
    model, articles = trained("dkn", simulated, max_steps=2), simulated.articles.head(2)
    other = articles.with_columns(entities=pl.concat_list(pl.lit(simulated.entities["id"][50])))
    assert not same(
        *(
            score(model, articles["id"][0], [articles["id"][1]], table)
            for table in (articles, other)
        )
    )
    assert trained("dkn", max_steps=0).evaluate(planted_log())["note"] == "words only"


@pytest.mark.parametrize(("name", "depends"), [("dkn", True), ("hifi-ark", True), ("nrms", False)])
def test_whether_the_readers_vector_depends_on_the_candidate(name, depends):
    model = trained(name, max_steps=2).model
    clicks, candidates = (
        Packed(torch.randn(n, model.news.width), np.array([0, n])) for n in (4, 2)
    )
    assert torch.allclose(*model.user.per_candidate(clicks, np.array([""]), candidates)) != depends


def test_hifi_arks_penalty_keeps_its_heads_apart():
    heads = [trained("hifi-ark", orthogonality=weight).model.user.heads for weight in (0, 1)]
    loose, kept = ((x.T @ x).fill_diagonal_(0).norm() for x in heads)
    assert kept < loose / 2


def test_ebnr_learns_to_reconstruct_an_articles_words():
    def reconstruction(steps):
        model = trained("ebnr", max_steps=steps, reconstruction=1, noise=0, dropout=0).model.train()
        return model.encode(model.features(planted_log().articles.head(50)))["loss"]

    assert reconstruction(30) < 0.8 * reconstruction(0)


def test_dssm_matches_by_letters():
    model = trained("dssm", max_steps=0)
    assert score(model, "e", "a") > score(model, "c", "a") + 2


@pytest.mark.parametrize(
    ("name", "linear"), [("libfm", True), ("wide-deep", False), ("deepfm", False), ("dfm", False)]
)
def test_only_the_factorisation_machine_is_linear_in_the_history(name, linear):
    model = trained(name)
    assert (
        same(
            score(model, history="ab"), (score(model, history="a") + score(model, history="b")) / 2
        )
        == linear
    )


def test_deepfm_is_wide_and_deep_plus_a_factorisation_machine():
    deepfm, wide_deep, libfm = (
        trained(name, max_steps=0) for name in ("deepfm", "wide-deep", "libfm")
    )
    assert (
        same(score(deepfm, "d"), score(wide_deep, "d") + score(libfm, "d"))
        and score(libfm, "d") != 0
    )


def test_dfm_fuses_towers_of_different_depths():
    model = trained("dfm")
    before = score(model)
    model.model.attention[2].weight.data.normal_(std=10)
    assert len({len(tower) for tower in model.model.towers}) == 2 and not same(score(model), before)


def test_words_unseen_in_training_keep_their_pretrained_vectors():
    article = as_articles([{"id": "x", "title": "violin football"}])
    before, after = (
        (words := trained("nrms", max_steps=n).model.news).input(words.features(article))
        for n in (0, 5)
    )
    (violin, football), (violin_later, football_later) = (
        table[tokens.values] for table, tokens in (before, after)
    )
    assert (
        torch.equal(violin, violin_later)
        and violin.norm() > 1
        and not torch.equal(football, football_later)
    )
