import numpy as np
import polars as pl
import pytest
from playwright.sync_api import expect

import newsrank


@pytest.mark.parametrize("name", ["nrms", "fim", "live", "similarity"])
def test_removing_the_named_click_lowers_the_score_most(models, simulated, name):
    model, ids = newsrank.load_model(models(name)), simulated.articles["id"]
    for seed in range(3):
        article, *history = ids.gather(np.random.default_rng(seed).permutation(400)[:6]).to_list()
        why = model.explain(simulated, article, history=history)

        def score(clicks, article=article):
            return (
                model.explain(simulated, article, history=clicks).score
                if name == "live"
                else model.rank(simulated, [article], history=clicks)["score"][0]
            )

        without = {id: score([other for other in history if other != id]) for id in history}
        assert without[why.clicks["id"][0]] == pytest.approx(min(without.values()), abs=1e-5)
        assert (
            why.score == pytest.approx(score(history), abs=1e-5)
            and why.clicks["effect"].n_unique() > 1
        )


def test_lives_signals_add_up_to_the_score_that_it_recommends_by(models, simulated):
    model = newsrank.load_model(models("live"))
    best = model.recommend(simulated, user=simulated.users[0]).row(0, named=True)
    why = model.explain(simulated, best["id"], user=simulated.users[0])
    assert [why.score, why.signals["contribution"].sum()] == pytest.approx(
        [best["score"]] * 2, abs=1e-4
    )
    assert {"history", "reads"} <= set(why.signals["group"])


def test_the_command_and_its_page(run, models, simulated, simulated_folder, tmp_path, page):
    ids = simulated.articles["id"]
    out = run(
        "explain",
        models("nrms"),
        simulated_folder,
        "--history",
        ids[1],
        "--article",
        ids[0],
        "-o",
        tmp_path / "why.html",
    ).out
    assert simulated.articles["title"][1] in out and "Word attention" in out
    articles = pl.DataFrame(
        {"id": ["a", "b"], "title": ["<script>alert(1)</script> 北京", "Rødgrød <img src=x> 北京"]}
    )
    newsrank.load_model(models("fim")).explain(articles, "a", history=["b"]).save(
        tmp_path / "why.html", force=True
    )
    page.goto((tmp_path / "why.html").as_uri())
    expect(page.locator("h1")).to_have_text(articles["title"][0])
    expect(page.locator("table.heat")).to_have_count(4)
