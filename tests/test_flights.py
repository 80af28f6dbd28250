import flights
import numpy as np
import pytest
from helpers import eventually, free_port, spawn
from servers import Server


def plan(*models, shares=(1, 1), **more):
    return {
        "arms": [
            {"name": name, "model": model, "share": x}
            for name, model, x in zip(("old", "new"), models, shares, strict=True)
        ]
    } | more


def arms(server, count=60, **ask):
    return [server.recommend(user=f"u{n}", **ask)["arm"] for n in range(count)]


def test_false_alarms_coverage_and_power_under_daily_looks():
    result = flights.measure(400)
    assert (
        result["false_alarms"] <= 0.065
        and result["covered_at_every_look"] >= 0.935
        and 0.7 < result["found"] < 0.93
    )


def test_a_readers_arm_is_the_same_everywhere_until_the_shares_change(serve, models):
    one, two = serve(models("popular")), serve(models("popular"))
    first = one.call("PUT", "/v1/flights/f", plan("trending", "popular", markets=["da"]))
    before = arms(one, market="da")
    assert (
        one.call(
            "PUT", "/v1/flights/f", plan("trending", "popular", shares=(50, 50), markets=["da"])
        )
        == first
    )
    assert (
        set(before) == {"old", "new"}
        and arms(two, market="da") == arms(serve(models("popular")), market="da") == before
    )
    assert {
        *arms(one, 3, market="en"),
        *arms(one, 3, market="da", personalize=False),
        one.recommend(market="da")["arm"],
    } == {None}
    assert one.put("/v1/flights/other", json=plan("trending", "random")).status_code == 409
    assert (
        one.call(
            "PUT", "/v1/flights/f", plan("trending", "popular", shares=(1, 1.01), markets=["da"])
        )["id"]
        != first["id"]
    )
    assert np.mean(np.array(arms(two, market="da")) == before) < 0.75


def test_a_whole_flight_through_http_and_the_command(run, serve, models, store):
    server = serve(models("popular"), store=store)
    rng = np.random.default_rng(0)
    events = []
    truth = {"external": [], "recent": []}
    server.publish(*map(str, range(5)))
    url = "--url", server.base_url
    run("flight", "start", "box", "external:60", "recent:40", *url)
    assert "too early" in run("flight", "report", "box", *url).out
    for n in range(700):
        answer = server.recommend(user=f"u{n}", market=("en", "da")[n % 2])
        assert len(answer["items"]) == (0 if answer["arm"] == "external" else 5)
        clicks = rng.binomial(5, 0.1 if answer["arm"] == "external" else 0.3) * (n % 3 > 0)
        truth[answer["arm"]].append(clicks)
        happened = [("impression", x) for x in range(5)] + [
            (kind, x) for kind in ("click", "click", "pageview") for x in range(clicks)
        ]
        events += [
            {"id": f"{n}-{at}", "type": kind, "user": f"u{n}", "article": str(x)}
            for at, (kind, x) in enumerate(happened)
        ]
    server.call("POST", "/v1/events", events)
    run("flight", "promote", "box", "recent", *url)
    server.report("u1", "4", "3")  # after the end
    report = run("flight", "report", "box", *url, "--json").json
    new, gain = (
        report["overall"]["recent"],
        np.mean(truth["recent"]) / np.mean(truth["external"]) - 1,
    )
    assert [
        new[x]["gain"] for x in ("clicks_per_reader", "pageviews_per_reader", "click_through_rate")
    ] == pytest.approx([gain] * 3)
    assert (
        new["readers"] == len(truth["recent"])
        and 0 < new["clicks_per_reader"]["low"] < 2 < new["clicks_per_reader"]["high"]
    )
    assert "recent is better than external" in report["verdict"] and set(report["by_market"]) == {
        "en",
        "da",
    }
    assert (
        report["sample_ratio"]["ok"]
        and report["health"]["recent"]["failed"] == 0
        and report["traffic"]["readers_needed"]["recent"] > 700
    )
    assert (server.recommend(user="u1")["model"], server.recommend(user="u1")["arm"]) == (
        "recent",
        None,
    )


def test_a_lopsided_flight_is_not_to_be_trusted(serve, models):
    server = serve(models("popular"))
    server.call("PUT", "/v1/flights/f", plan("trending", "popular"))
    for n, arm in enumerate(arms(server)):
        if arm == "new":
            server.call("DELETE", f"/v1/users/u{n}")
    assert "Don't trust" in server.call("GET", "/v1/flights/f")["verdict"]


@pytest.mark.slow
def test_the_served_demo_has_readers_in_a_flight(monkeypatch):
    monkeypatch.setenv("NEWSRANK_ADMIN_KEY", "the-admin-key")
    process = spawn("demo", "--serve", "--port", port := free_port())
    try:
        assert "/console" in process.stdout.readline()
        with Server(port) as server:
            eventually(
                lambda: server.call("GET", "/v1/flights/demo")["overall"]["live"][
                    "clicks_per_reader"
                ]["value"]
            )
    finally:
        process.terminate()
        assert "Traceback" not in process.communicate()[1]
