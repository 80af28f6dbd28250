from collections import Counter
from datetime import UTC, datetime, timedelta

import pytest
from helpers import eventually
from hypothesis import given, settings
from hypothesis import strategies as st

IDS = [f"a{n}" for n in range(24)]
SECTIONS = {id: f"c{n % 4}" for n, id in enumerate(IDS)}


def in_(**length):
    return (datetime.now(UTC) + timedelta(**length)).isoformat()


@pytest.fixture
def server(serve, models):
    server = serve(models("live"))
    server.publish(
        *(
            {
                "id": id,
                "title": f"{n // 2 * 7919:x} {n // 2 * 104729}",
                "category": SECTIONS[id],
                "published": in_(hours=-n),
            }
            for n, id in enumerate(IDS)
        )
    )
    return server


def test_a_pin_holds_its_place_is_marked_and_loses_to_a_block(server):
    server.rule("pin", article="a20", position=2)
    server.rule("pin", article="a21", position=5)
    first = server.recommend(k=3)
    assert first["items"][1] | {"score": 0} == {"id": "a20", "score": 0, "reason": "pinned"}
    assert (
        server.ids(k=3, cursor=first["cursor"])[1] == "a21"
        and server.ids(candidates=IDS)[1] == "a20"
    )
    block = server.rule("block", article="a20")
    assert "a20" not in server.ids(k=99) + server.ids(candidates=IDS)
    server.call("DELETE", f"/v1/rules/{block}?author=Chief")
    assert server.ids()[1] == "a20"
    assert {
        key: server.call("GET", "/v1/rules")[0][key] for key in ("author", "state", "undone_by")
    } == {
        "author": "desk",
        "state": "undone",
        "undone_by": "Chief",
    }


def test_a_rule_expires(server):
    server.rule("block", section="c0", expires=in_(seconds=1))
    assert server.ids(categories=["c0"]) == []
    eventually(lambda: server.ids(categories=["c0"]))
    assert server.call("GET", "/v1/rules")[0]["state"] == "expired"


def test_boosts_age_limits_and_one_per_story(server):
    server.rule("boost", article="a23", weight=6)
    assert server.recommend()["items"][0] | {"score": 0} == {
        "id": "a23",
        "score": 0,
        "reason": "boosted",
    }
    limit = server.rule("max_age", section="c1", hours=6)
    assert (
        set(server.ids(categories=["c1"])) == set(server.ids(candidates=IDS[1::4])) == {"a1", "a5"}
    )
    server.call("DELETE", f"/v1/rules/{limit}")
    server.rule("one_per_story")
    first = server.recommend(k=5)
    listed = [item["id"] for item in first["items"]] + server.ids(k=99, cursor=first["cursor"])
    assert sorted(int(id[1:]) // 2 for id in listed) == list(range(12))


def test_a_cap_holds_and_the_list_is_still_full_past_the_shortlist(server):
    server.publish(
        *({"id": f"flood{n}", "title": "Flood", "category": "flood"} for n in range(300))
    )
    server.rule("cap", limit=2)
    assert sorted(Counter(SECTIONS.get(id, "flood") for id in server.ids(k=10)).values()) == [2] * 5


def test_a_rule_that_makes_no_sense_is_refused(server):
    for rule in (
        {"kind": "pin", "article": "a1"},
        {"kind": "block"},
        {"kind": "cap", "limit": 1, "article": "a1"},
        {"kind": "one_per_story", "expires": in_(hours=-1)},
    ):
        assert server.post("/v1/rules", json=rule | {"author": "desk"}).status_code == 422


articles, sections = st.sampled_from(IDS[:8]), st.sampled_from(["c0", "c1", "c2"])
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
asks = st.fixed_dictionaries(
    {"k": st.integers(1, 9), "user": st.sampled_from([None, "u", "v", "w", "x"])},
    optional={
        "categories": st.lists(sections),
        "exclude": st.lists(articles),
        "history": st.lists(articles),
    },
)


def test_no_mix_of_rules_filters_and_paging_shows_a_blocked_article_or_the_same_one_twice(server):
    server.call(
        "PUT",
        "/v1/flights/f",
        {"arms": [{"name": x, "model": x, "share": 1} for x in ("live", "trending", "external")]},
    )

    @settings(max_examples=60)
    @given(st.lists(rules, max_size=8), asks)
    def check(waiting, ask):
        made, blocked, listed, cursor = [], set(), [], None
        try:
            while not listed or cursor:
                for rule in waiting[:4]:  # half of them arrive between the pages
                    made.append(server.rule(**rule))
                    blocked |= {
                        id
                        for id in IDS
                        if rule["kind"] == "block"
                        and rule.get("article", rule.get("section")) in (id, SECTIONS[id])
                    }
                page, waiting = server.recommend(**ask, cursor=cursor), waiting[4:]
                ids = [item["id"] for item in page["items"]]
                ranked = server.ids(user=ask["user"], candidates=IDS + IDS[:3])
                assert (
                    not blocked & {*ids, *ranked}
                    and len(set(ranked)) == len(ranked)
                    and len(ids) <= ask["k"]
                )
                assert not set(ids) & {*ask.get("exclude", ()), *ask.get("history", ())}
                assert {SECTIONS[id] for id in ids} <= set(
                    ask.get("categories") or SECTIONS.values()
                )
                listed, cursor = listed + (ids or [None]), page["cursor"]
            assert len(set(listed)) == len(listed)
        finally:
            for id in made:
                server.call("DELETE", f"/v1/rules/{id}")

    check()
    assert server.metric("fallbacks_total") == 0
