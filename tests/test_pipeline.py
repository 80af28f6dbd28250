"""The library and the server make their lists in one way, and the trace tells the truth."""

import random
from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl
import pytest
from helpers import TINY
from hypothesis import given
from hypothesis import strategies as st
from servers import from_now

import newsrank
from newsrank.core.time import now, to_time
from newsrank.data.articles import as_articles
from newsrank.data.rules import Rule
from newsrank.models.scorer import Scorer
from newsrank.ranking.articles import ArticleColumns
from newsrank.ranking.eligibility import EligibleArticles, Exclusion, Restrictions
from newsrank.ranking.pipeline import make_list
from newsrank.ranking.query import Query
from newsrank.ranking.trace import Stage

START = datetime.now(UTC).replace(microsecond=0) - timedelta(hours=8)
ASKED_AT = START + timedelta(hours=7)
READERS = [f"reader {n}" for n in range(12)]
RULES = [
    {"kind": "pin", "article": "a170", "position": 3},
    {"kind": "block", "article": "a3"},
    {"kind": "block", "section": "section 4"},
    {"kind": "boost", "section": "section 2", "weight": 0.5},
    {"kind": "cap", "limit": 3},
    {"kind": "max_age", "section": "section 1", "hours": 20},
    {"kind": "one_per_story"},
]


def simulated_articles(simulated, count):
    """More than a shortlist holds. Some are too old, and some are still embargoed."""
    return [
        {
            "id": f"a{n}",
            "title": title,
            "category": f"section {n % 6}",
            "market": "south" if n % 7 == 0 else "",
            "published": (START + timedelta(hours=9 if n % 50 == 49 else -n / 2)).isoformat(),
        }
        for n, title in enumerate(simulated.articles["title"][:count])
    ]


def simulated_events(ids, rng):
    """Lists, clicks with their pageviews, and reads from elsewhere, in no order."""
    events = []

    def add(type, reader, article, time, **fields):
        event = {"type": type, "user": reader, "article": article, "time": time.isoformat()}
        events.append({"id": f"event {len(events)}"} | event | fields)

    for visit in range(150):
        reader = rng.choice(READERS)
        time = START + timedelta(seconds=rng.randrange(6 * 3600))
        shown = rng.sample(ids[:40], 5)
        for article in shown:
            add("impression", reader, article, time, request_id=f"list {visit}")
        clicked_at = time + timedelta(seconds=9)
        add("click", reader, shown[0], clicked_at, request_id=f"list {visit}")
        add("pageview", reader, shown[0], clicked_at)
        add("pageview", reader, rng.choice(ids[40:140]), time + timedelta(minutes=2))
    rng.shuffle(events)
    return events


@pytest.mark.parametrize("name", ["live", "fim", "nrms"])
def test_an_export_gives_the_servers_histories_and_lists(serve, models, simulated, tmp_path, name):
    server = serve(models(name))
    model = newsrank.load_model(models(name))
    articles = simulated_articles(simulated, 180)
    ids = [article["id"] for article in articles]
    events = simulated_events(ids, random.Random(0))
    server.publish(*articles)
    for start in range(0, len(events), 100):
        server.call("POST", "/v1/events", events[start : start + 100])

    def lists_in_which_both_agree():
        export = newsrank.load_store(str(tmp_path / "store.db"))
        lists = []
        for reader in READERS:
            served = server.recommend(user=reader, time=ASKED_AT.isoformat())["items"]
            offline = model.recommend(export, user=reader, time=ASKED_AT)
            assert [item["id"] for item in served] == offline["id"].to_list()
            scores = [item["score"] for item in served]
            np.testing.assert_allclose(scores, offline["score"], atol=1e-4)
            lists.append(offline["id"].to_list())
        return lists

    without_rules = lists_in_which_both_agree()
    export = newsrank.load_store(str(tmp_path / "store.db"))
    for reader in READERS:
        rows = export.history_of(export.users.index_of(reader), to_time(ASKED_AT))
        history = export.articles["id"].gather(rows).to_list()
        asked = {"user": reader, "time": ASKED_AT.isoformat()}
        own = server.scores(ids[:20], **asked)
        assert own == server.scores(ids[:20], history=history, **asked)
        assert own != server.scores(ids[:20], history=history[:-1], **asked)

    for rule in RULES:
        server.rule(**rule)
    with_rules = lists_in_which_both_agree()
    assert all(listed[2] == "a170" for listed in with_rules)
    assert not any("a170" in listed for listed in without_rules)


def test_the_library_takes_rules_and_names_a_bad_one(models):
    model = newsrank.load_model(models("similarity"))
    articles = [{"id": f"a{n}", "title": f"Story {n}", "category": f"c{n % 2}"} for n in range(9)]
    rules = [{"kind": "block", "section": "c0"}, {"kind": "pin", "article": "a7", "position": 1}]
    assert set(model.recommend(articles, rules=rules)["id"]) == {"a1", "a3", "a5", "a7"}
    assert model.rank(articles, ["a0", "a1", "a7"], rules=rules)["id"].to_list() == ["a7", "a1"]
    with pytest.raises(newsrank.UserError, match=r"index 2 .* a pin needs the field position"):
        model.recommend(articles, rules=[*rules, {"kind": "pin", "article": "a1"}])


def test_the_library_ranks_every_candidate_and_fills_up_with_undated_articles(models):
    model = newsrank.load_model(models("similarity"))
    published = {"new": from_now(hours=-1), "old": from_now(days=-9), "soon": from_now(hours=1)}
    articles = [{"id": id, "title": id, "published": published.get(id)} for id in [*published, "?"]]
    assert model.recommend(articles)["id"].to_list() == ["new", "?"]
    candidates = ["soon", "old", "old", "new"]
    assert sorted(model.rank(articles, candidates, history=["new"])["id"]) == sorted(candidates)


def test_a_block_binds_an_id_that_the_server_has_never_been_told_of(serve, models):
    server = serve(models("trending"))
    server.rule("block", article="elsewhere")
    assert server.ids(candidates=["elsewhere", "other", "third", "other"]) in (
        ["other", "third"],
        ["third", "other"],
    )


COUNT = 130
some_article = st.integers(0, COUNT - 1).map("a{}".format)
some_section = st.sampled_from(["section 0", "section 1", "section 2"])
some_rule = st.one_of(
    st.builds(Rule, kind=st.just("pin"), article=some_article, position=st.integers(1, 12)),
    st.builds(Rule, kind=st.sampled_from(["block", "boost"]), article=some_article),
    st.builds(Rule, kind=st.sampled_from(["block", "boost"]), section=some_section),
    st.builds(Rule, kind=st.just("cap"), limit=st.integers(0, 3), section=st.none() | some_section),
    st.builds(Rule, kind=st.just("max_age"), hours=st.integers(1, 60)),
    st.builds(Rule, kind=st.just("one_per_story")),
)


@pytest.fixture(scope="module")
def scorer(simulated):
    model = newsrank.train(simulated, "live", plm=TINY, trees=0, explore=0.2).model
    return Scorer(model, as_articles(simulated_articles(simulated, COUNT)))


@given(st.lists(some_rule, max_size=6), st.lists(st.integers(0, COUNT - 1), max_size=5))
def test_the_trace_accounts_for_every_article(scorer, rules, read):
    table = scorer.articles
    signals = scorer.model.new_signals()
    published = table["published"].dt.epoch("us").to_numpy()
    signals.describe(np.arange(COUNT), np.zeros(COUNT, np.int32), published)
    read = np.array(read, np.int32)
    query = Query(time=now(), history=read, read=read, size=8, trace=True)
    restrictions = Restrictions(ArticleColumns.of(table), "", rules)
    eligible = EligibleArticles.at(restrictions, signals, query.time)
    result = make_list(scorer, query, eligible)

    listed = [entry.article for entry in result.entries]
    blocks = [rule for rule in rules if rule.kind == "block"]
    blocked = {rule.article or rule.section for rule in blocks}
    for row, (id, section) in enumerate(table.select("id", "category").rows()):
        fate = result.trace.fate_of(row)
        assert fate.place == (listed.index(row) + 1 if row in listed else None)
        assert (fate.exclusion is Exclusion.BLOCKED) == bool({id, section} & blocked)
        if row in read:
            assert fate.stage is Stage.ELIGIBILITY
        if fate.refusal and fate.refusal.twin is not None:
            assert fate.refusal.twin in listed
        elif fate.refusal:
            of_its_section = table[listed].filter(pl.col("category") == section)
            assert len(of_its_section) >= eligible.rules.cap(eligible.articles.section.codes[row])
        elif fate.stage in (Stage.SHORTLIST, Stage.ARRANGEMENT):
            assert len(listed) == query.size  # only a full list leaves an allowed article out
