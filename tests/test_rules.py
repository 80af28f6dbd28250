from collections import Counter

import pytest
from helpers import eventually
from hypothesis import given, settings
from hypothesis import strategies as st
from servers import ago, from_now, ids_of

IDS = [f"a{n}" for n in range(24)]
SECTIONS = {id: f"c{n % 4}" for n, id in enumerate(IDS)}
STORIES = {id: n // 2 for n, id in enumerate(IDS)}


@pytest.fixture
def server(serve, models):
    """Article `n` is `n` hours old. Each story has two articles, with the same title."""
    server = serve(models("live"))
    articles = [
        {
            "id": id,
            "title": f"{STORIES[id] * 7919:x} {STORIES[id] * 104729}",
            "category": SECTIONS[id],
            "published": ago(hours=n),
        }
        for n, id in enumerate(IDS)
    ]
    server.publish(*articles)
    return server


def without_score(item):
    return {key: value for key, value in item.items() if key != "score"}


def test_a_pin_holds_its_place_is_marked_and_loses_to_a_block(server):
    server.rule("pin", article="a20", position=2)
    server.rule("pin", article="a21", position=5)
    first_page = server.recommend(k=3)
    assert without_score(first_page["items"][1]) == {"id": "a20", "reason": "pinned"}
    assert server.ids(k=3, cursor=first_page["cursor"])[1] == "a21"
    assert server.ids(candidates=IDS)[1] == "a20"

    block = server.rule("block", article="a20")
    assert "a20" not in server.ids(k=99)
    assert "a20" not in server.ids(candidates=IDS)

    server.call("DELETE", f"/v1/rules/{block}?author=Chief")
    assert server.ids()[1] == "a20"
    logged = server.call("GET", "/v1/rules")[0]
    assert logged["author"] == "desk"
    assert logged["state"] == "undone"
    assert logged["undone_by"] == "Chief"


def test_a_rule_expires(server):
    server.rule("block", section="c0", expires=from_now(seconds=1))
    assert server.ids(categories=["c0"]) == []
    eventually(lambda: server.ids(categories=["c0"]))
    assert server.call("GET", "/v1/rules")[0]["state"] == "expired"


def test_boosts_age_limits_and_one_per_story(server):
    server.rule("boost", article="a23", weight=6)
    assert without_score(server.recommend()["items"][0]) == {"id": "a23", "reason": "boosted"}

    age_limit = server.rule("max_age", section="c1", hours=6)
    assert set(server.ids(categories=["c1"])) == {"a1", "a5"}
    assert set(server.ids(candidates=IDS[1::4])) == {"a1", "a5"}
    server.call("DELETE", f"/v1/rules/{age_limit}")

    server.rule("one_per_story")
    first_page = server.recommend(k=5)
    listed = ids_of(first_page) + server.ids(k=99, cursor=first_page["cursor"])
    assert sorted(STORIES[id] for id in listed) == list(range(12))


def test_a_cap_holds_and_the_list_is_still_full_past_the_shortlist(server):
    flood = [{"id": f"flood{n}", "title": "Flood", "category": "flood"} for n in range(300)]
    server.publish(*flood)
    server.rule("cap", limit=2)
    per_section = Counter(SECTIONS.get(id, "flood") for id in server.ids(k=10))
    assert list(per_section.values()) == [2] * 5


def test_a_rule_that_makes_no_sense_is_refused(server):
    for rule in (
        {"kind": "pin", "article": "a1"},
        {"kind": "block"},
        {"kind": "cap", "limit": 1, "article": "a1"},
        {"kind": "one_per_story", "expires": ago(hours=1)},
    ):
        assert server.post("/v1/rules", json=rule | {"author": "desk"}).status_code == 422


articles = st.sampled_from(IDS[:8])
sections = st.sampled_from(["c0", "c1", "c2"])
rules = st.one_of(
    st.fixed_dictionaries(
        {"kind": st.just("pin"), "article": articles, "position": st.integers(1, 30)}
    ),
    st.fixed_dictionaries({"kind": st.sampled_from(["block", "boost"]), "article": articles}),
    st.fixed_dictionaries({"kind": st.sampled_from(["block", "boost"]), "section": sections}),
    st.fixed_dictionaries(
        {"kind": st.just("cap"), "limit": st.integers(0, 3)}, optional={"section": sections}
    ),
    st.fixed_dictionaries(
        {"kind": st.just("max_age"), "hours": st.integers(1, 20)}, optional={"section": sections}
    ),
    st.just({"kind": "one_per_story"}),
)
requests = st.fixed_dictionaries(
    {"k": st.integers(1, 9), "user": st.sampled_from([None, "u", "v", "w", "x"])},
    optional={
        "categories": st.lists(sections),
        "exclude": st.lists(articles),
        "history": st.lists(articles),
    },
)


def blocked_by(rule):
    if rule["kind"] != "block":
        return set()
    if "article" in rule:
        return {rule["article"]}
    return {id for id in IDS if SECTIONS[id] == rule["section"]}


def check_page(ids, request, blocked):
    assert len(ids) <= request["k"]
    assert blocked.isdisjoint(ids)
    assert set(request.get("exclude", ())).isdisjoint(ids)
    assert set(request.get("history", ())).isdisjoint(ids)
    if request.get("categories"):
        assert all(SECTIONS[id] in request["categories"] for id in ids)


def test_no_mix_of_rules_filters_and_paging_shows_a_blocked_article_or_the_same_one_twice(server):
    server.start_flight("f", "live", "trending", "external")

    @settings(max_examples=60)
    @given(st.lists(rules, max_size=8), requests)
    def check(waiting_rules, request):
        rule_ids = []
        blocked = set()
        listed = []
        cursor = None
        try:
            while True:
                for rule in waiting_rules[:4]:  # the others arrive between the pages
                    rule_ids.append(server.rule(**rule))
                    blocked |= blocked_by(rule)
                waiting_rules = waiting_rules[4:]
                page = server.recommend(**request, cursor=cursor)
                check_page(ids_of(page), request, blocked)
                ranked = server.ids(user=request["user"], candidates=IDS + IDS[:3])
                assert blocked.isdisjoint(ranked)
                assert len(set(ranked)) == len(ranked)
                listed += ids_of(page)
                cursor = page["cursor"]
                if cursor is None:
                    break
            assert len(set(listed)) == len(listed)
        finally:
            for id in rule_ids:
                server.call("DELETE", f"/v1/rules/{id}")

    check()
    assert server.metric("fallbacks_total") == 0
