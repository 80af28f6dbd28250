"""What may be listed or cited, which ids are taken, and how `rank` relates to `recommend`."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pytest
from helpers import TINY
from scipy.stats import spearmanr
from servers import ago

import newsrank


def test_a_markets_block_and_age_limit_follow_its_articles(serve, models):
    server = serve(models("trending"))
    server.publish(
        {"id": "da1", "title": "Regn", "market": "da", "category": "weather"},
        {"id": "da2", "title": "Mål", "market": "da", "published": ago(hours=5)},
        {"id": "en1", "title": "Rain", "market": "en", "category": "weather"},
        {"id": "all1", "title": "Storm", "category": "weather"},
    )
    everything = ["en1", "da1", "da2", "all1"]
    hidden_by_rule = [
        ({"kind": "block", "article": "da1"}, "da1"),
        ({"kind": "block", "section": "weather"}, "da1"),
        ({"kind": "max_age", "hours": 2}, "da2"),
    ]
    for rule, hidden in hidden_by_rule:
        id = server.rule(**rule, market="da")
        others = set(everything) - {hidden}
        assert set(server.ids()) == others
        assert set(server.ids(candidates=everything)) == others
        assert set(server.ids(candidates=everything, market="en")) == others
        assert set(server.ids(market="en")) == {"en1", "all1"}
        server.call("DELETE", f"/v1/rules/{id}")

    server.rule("block", article="undescribed", market="da")
    assert server.ids(candidates=["en1", "undescribed"]) == ["en1"]


@pytest.mark.parametrize("takedown", ["block", "section", "market", "delete"])
def test_an_article_that_was_taken_down_is_never_cited(serve, models, takedown):
    server = serve(models("similarity"))
    libel = "Striker scores a late goal"
    server.publish(
        {"id": "libel", "title": libel, "category": "gossip", "market": "da"},
        {"id": "cup", "title": "Striker scores a late goal in the cup"},
    )
    server.report("u", "libel")
    before = server.recommend(user="u")
    assert before["items"][0]["because"] == "libel"
    pages = ["/console/preview?user=u&article=cup", f"/console/requests?id={before['request_id']}"]
    quoted = f"{libel}”"
    assert all(quoted in server.get(page).text for page in pages)

    match takedown:
        case "block":
            server.rule("block", article="libel")
        case "section":
            server.rule("block", section="gossip")
        case "market":
            server.rule("block", article="libel", market="da")
        case "delete":
            server.call("DELETE", "/v1/articles/libel")

    for answer in server.recommend(user="u"), server.rank(user="u", candidates=["cup"]):
        assert [item["id"] for item in answer["items"]] == ["cup"]
        assert "because" not in answer["items"][0]
    for page in pages:
        assert libel not in server.get(page).text.replace(f"{libel} in the cup", "")


def test_an_article_with_only_an_old_update_is_old(serve, models):
    server = serve(models("trending"))
    server.publish("new", {"id": "old", "title": "Old", "updated": ago(days=9)})
    assert server.ids() == ["new"]


TITLES = ["Storm closes the harbour", "United win the cup", "Gale shuts the port"]


@pytest.mark.parametrize(
    "articles",
    [
        pl.DataFrame({"id": [100, 101, 102], "title": TITLES}),
        pl.DataFrame({"id": ["100", "101", "102"], "Headline": TITLES}),
        pd.DataFrame({"id": [100.0, 101.0, 102.0], "title": TITLES}),
        pd.DataFrame({"article_id": [100.0, 101.0, 102.0], "headline": TITLES}),
        [{"Article ID": 100 + n, "title": title} for n, title in enumerate(TITLES)],
    ],
)
@pytest.mark.parametrize("history", [[100], [100.0], np.array([100.0]), pd.Series([100.0])])
def test_ids_and_frames_are_taken_as_the_importer_takes_them(similarity, articles, history):
    clean = pl.DataFrame({"id": ["100", "101", "102"], "title": TITLES})
    expected = similarity.recommend(clean, history=["100"])
    assert expected["id"].to_list() == ["102", "101"]
    assert similarity.recommend(articles, history=history).equals(expected)
    ranked = similarity.rank(articles, pd.Series([101.0, 102.0]), history=history)
    assert ranked.equals(expected)
    assert similarity.explain(articles, 102.0, history=history).id == "102"


@pytest.fixture(scope="module")
def similarity(models):
    return newsrank.load_model(models("similarity"))


def test_a_reader_is_found_by_a_number_and_an_exact_id_comes_first(similarity):
    articles = pl.DataFrame({"id": ["1", "1.0", "2"], "title": TITLES})
    clicks = pd.DataFrame({"user": [7, 8], "article": ["1", "2"], "time": [ago(hours=2), ago()]})
    data = newsrank.load_tables(articles, clicks, test_days=0)
    assert set(similarity.recommend(data, user=7.0)["id"]) == {"1.0", "2"}
    assert set(similarity.recommend(articles, history=["1.0"])["id"]) == {"1", "2"}


def test_a_takedown_in_a_frame_counts_under_any_usual_name(similarity):
    articles = pl.DataFrame({"id": [1, 2, 3], "title": TITLES, "is_deleted": [False, True, False]})
    assert set(similarity.recommend(articles)["id"]) == {"1", "3"}


def test_a_later_takedown_changes_no_result_on_the_log(models, simulated):
    model = newsrank.load_model(models("trending"))
    emptied = replace(simulated, articles=simulated.articles.with_columns(deleted=True))
    assert (
        model.evaluate(emptied, pool=True)["pool"] == model.evaluate(simulated, pool=True)["pool"]
    )


def newest_is_likeliest(rng, hours=120, clicks=6000):
    """A simulated clicks-only log, with an article an hour whose pull fades within hours."""
    start = datetime(2024, 3, 1, tzinfo=UTC)
    articles = [
        {
            "id": f"a{n}",
            "title": f"Story {rng.integers(1e6)}",
            "published": start + timedelta(hours=n),
        }
        for n in range(hours)
    ]
    times = np.sort(rng.uniform(10, hours - 0.8, clicks))
    newest = times.astype(int)
    clicked = np.maximum(newest - rng.geometric(0.3, clicks) + 1, 0)
    events = [
        {
            "user": f"u{rng.integers(2000)}",
            "article": f"a{n}",
            "time": start + timedelta(hours=time),
        }
        for n, time in zip(clicked, times, strict=True)
    ]
    return newsrank.load_tables(articles, events, language="en")


def test_on_a_clicks_only_log_rank_broadly_agrees_with_recommend():
    data = newest_is_likeliest(np.random.default_rng(0))
    model = newsrank.train(data, plm=TINY, trees=60, explore=0)
    agreements = []
    for user in data.users[:20]:
        recommended = model.recommend(data, user=user, k=8)["id"].to_list()
        ranked = model.rank(data, recommended, user=user)["id"].to_list()
        agreements.append(spearmanr(range(8), [recommended.index(id) for id in ranked]).statistic)
    assert np.mean(agreements) > 0.7
