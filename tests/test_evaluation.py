import numpy as np
import polars as pl
import pytest
from helpers import REAL, needs_real_logs, write_mind
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import ndcg_score, roc_auc_score

import newsrank
from newsrank.core.ragged import Ragged
from newsrank.evaluation.metrics import means, per_impression


def measured(labels, scores):
    return means(per_impression(Ragged.of(labels), np.concatenate(scores)))


def official(labels, scores):
    """MIND's definitions, for scores without ties."""
    ranked = labels[np.argsort(-scores)]
    ranks = np.arange(1, len(ranked) + 1)
    gains = [
        (ranked / np.log2(ranks + 1))[:k].sum()
        / (np.sort(labels)[::-1] / np.log2(ranks + 1))[:k].sum()
        for k in (5, 10)
    ]
    return [roc_auc_score(labels, scores), (ranked / ranks).sum() / ranked.sum(), *gains]


def test_auc_is_taken_per_impression():
    assert measured([[1, 0], [1, 0]], [[0.2, 0.1], [0.9, 0.8]])["auc"] == 1


def test_mrr_is_the_mean_over_all_clicks():
    assert measured([[1, 0, 0, 1]], [[4, 3, 2, 1]])["mrr"] == pytest.approx(0.625)


@given(
    st.lists(st.tuples(st.integers(0, 1), st.integers(0, 4)), min_size=2).filter(
        lambda rows: len({x for x, _ in rows}) == 2
    )
)
def test_metrics_with_ties_equal_scikit_learns(rows):
    labels, scores = zip(*rows, strict=True)
    ours = measured([labels], [scores])
    expected = [
        roc_auc_score(labels, scores),
        *(ndcg_score([labels], [scores], k=k) for k in (5, 10)),
    ]
    assert [ours["auc"], ours["ndcg@5"], ours["ndcg@10"]] == pytest.approx(expected)


@needs_real_logs
def test_metrics_equal_the_official_ones_on_real_impressions():
    data = newsrank.load(REAL / "mind")
    model, labels = newsrank.train(data, "random"), data.splits["dev"].clicked
    scores, result = (
        labels.with_values(model.predict(data)["score"].to_numpy()),
        model.evaluate(data),
    )
    expected = np.mean([official(labels[row], scores[row]) for row in range(len(labels))], 0)
    assert [result[key] for key in ("auc", "mrr", "ndcg@5", "ndcg@10")] == pytest.approx(expected)


@pytest.fixture
def small(tmp_path):
    news, train = {"N1": "one", "N2": "two"}, [("U1", "", "N1-1 N2-0")]
    dev = [("U1", "", "N1-0 N2-0"), ("U2", "", "N1-1"), ("U3", "N2", "N2-0 N1-1")]
    return write_mind(tmp_path / "log", news, train=train, dev=dev, test=[("U1", "", "N2 N1")])


def test_one_class_impressions_are_skipped_and_unlabelled_ones_only_predicted(run, small, tmp_path):
    run("train", small, "--model", "popular", "-o", tmp_path / "model")
    result = run("evaluate", tmp_path / "model", small, "--json").json
    assert (result["impressions"], result["skipped"], result["auc"], result["protocol"]) == (
        1,
        2,
        1,
        "static",
    )
    assert (
        result["slices"]["new readers"]["impressions"] == 1
        and result["slices"]["known readers"]["impressions"] == 0
    )
    assert (
        "no labels" in run("evaluate", tmp_path / "model", small, "--split", "test", status=2).err
    )
    assert (
        run("predict", tmp_path / "model", small, "-o", tmp_path / "out.zip", "--json").json[
            "split"
        ]
        == "test"
    )
    assert "was trained on 1" in run("evaluate", tmp_path / "model", small, "--split", "train").err


def test_ties_favour_no_position_and_no_id(simulated, small):
    ranks = (
        newsrank.train(small, "popular")
        .predict(simulated)
        .with_columns(
            place=pl.int_range(pl.len()).over("row"), by_id=pl.col("article").rank().over("row")
        )
    )
    shares = ranks.select(
        (pl.col("rank", "place", "by_id") / pl.len().over("row")).cast(pl.Float64)
    ).to_numpy()
    assert (ranks["score"] == 0).mean() > 0.99 and np.abs(np.corrcoef(shares.T)[0, 1:]).max() < 0.04


def test_another_dataset_is_scored_with_the_models_own_vocabulary_and_nothing_stale(
    models, simulated, small
):
    model, fresh = newsrank.load_model(models("nrms")), newsrank.load_model(models("nrms"))
    model.evaluate(simulated)
    model.rank(
        [{"id": "N1", "title": "other words"}, {"id": "N2", "title": "entirely"}],
        ["N1"],
        history=["N2"],
    )
    ranked = model.rank(newsrank.load(small), ["N1"], history=["N2"])
    assert ranked["score"][0] == pytest.approx(fresh.predict(small, "dev")["score"][-1], abs=1e-5)


def test_variety_tells_a_narrow_model_from_chance(models, simulated):
    narrow, chance = (
        newsrank.load_model(models(name)).evaluate(simulated, pool=True)["pool"]
        for name in ("trending", "random")
    )
    assert narrow["hit@10"] > chance["hit@10"] + 0.05 and narrow["coverage"] < chance["coverage"]
    assert (
        chance["hit@10_in_pool"] == pytest.approx(10 / chance["pool_size"], abs=0.04)
        and 0 < chance["diversity"] < 1
    )
