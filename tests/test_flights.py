import flights
import numpy as np
import pytest
from helpers import eventually, free_port, spawn
from servers import ADMIN_KEY, Server


def plan(old_model, new_model, shares=(1, 1), **fields):
    arms = [
        {"name": "old", "model": old_model, "share": shares[0]},
        {"name": "new", "model": new_model, "share": shares[1]},
    ]
    return {"arms": arms} | fields


def arms_of_readers(server, count=60, **fields):
    return [server.recommend(user=f"u{n}", **fields)["arm"] for n in range(count)]


def test_false_alarms_coverage_and_power_under_daily_looks():
    result = flights.measure(400)
    assert result["false_alarms"] <= 0.065
    assert result["covered_at_every_look"] >= 0.935
    assert 0.7 < result["found"] < 0.93


def test_a_readers_arm_is_the_same_everywhere_until_the_shares_change(serve, models):
    one = serve(models("popular"))
    two = serve(models("popular"))

    def start_in_denmark(shares):
        body = plan("trending", "popular", shares, markets=["da"])
        return one.call("PUT", "/v1/flights/f", body)

    flight = start_in_denmark((1, 1))
    arms = arms_of_readers(one, market="da")
    assert set(arms) == {"old", "new"}
    assert start_in_denmark((50, 50)) == flight
    assert arms_of_readers(two, market="da") == arms
    assert arms_of_readers(serve(models("popular")), market="da") == arms

    assert arms_of_readers(one, 3, market="en") == [None] * 3
    assert arms_of_readers(one, 3, market="da", personalize=False) == [None] * 3
    assert one.recommend(market="da")["arm"] is None
    assert one.put("/v1/flights/other", json=plan("trending", "random")).status_code == 409

    assert start_in_denmark((1, 1.01))["id"] != flight["id"]
    kept_their_arm = np.array(arms_of_readers(two, market="da")) == arms
    assert kept_their_arm.mean() < 0.75


def events_of_visit(user, clicks):
    """Five articles are seen. Each of the first `clicks` is clicked twice, and opened."""
    happened = [("impression", article) for article in range(5)]
    for kind in "click", "click", "pageview":
        happened += [(kind, article) for article in range(clicks)]
    return [
        {"id": f"{user}-{i}", "type": kind, "user": user, "article": str(article)}
        for i, (kind, article) in enumerate(happened)
    ]


def test_a_whole_flight_through_http_and_the_command(run, serve, models, store):
    server = serve(models("popular"), store=store)
    server.publish(*map(str, range(5)))
    url = f"--url={server.base_url}"
    run("flight", "start", "box", "external:60", "recent:40", url)
    assert "too early" in run("flight", "report", "box", url).out

    rng = np.random.default_rng(0)
    click_rates = {"external": 0.1, "recent": 0.3}
    clicks_by_arm = {"external": [], "recent": []}
    events = []
    for n in range(700):
        answer = server.recommend(user=f"u{n}", market="da" if n % 2 else "en")
        arm = answer["arm"]
        assert len(answer["items"]) == (0 if arm == "external" else 5)
        ever_clicks = n % 3 > 0
        clicks = rng.binomial(5, click_rates[arm]) * ever_clicks
        clicks_by_arm[arm].append(clicks)
        events += events_of_visit(f"u{n}", clicks)
    server.call("POST", "/v1/events", events)
    run("flight", "promote", "box", "recent", url)
    server.report("u1", "4", "3")  # after the end

    report = run("flight", "report", "box", url, "--json").json
    recent = report["overall"]["recent"]
    gain = np.mean(clicks_by_arm["recent"]) / np.mean(clicks_by_arm["external"]) - 1
    for measure in "clicks_per_reader", "pageviews_per_reader", "click_through_rate":
        assert recent[measure]["gain"] == pytest.approx(gain)
        assert set(report["overall"]["external"][measure]) == {"value"}
    assert recent["readers"] == len(clicks_by_arm["recent"])
    assert 0 < recent["clicks_per_reader"]["low"] < 2 < recent["clicks_per_reader"]["high"]
    assert "recent is better than external" in report["verdict"]
    assert set(report["by_market"]) == {"en", "da"}
    assert report["sample_ratio"]["ok"]
    assert report["health"]["recent"]["failed"] == 0
    assert report["traffic"]["readers_needed"]["recent"] > 700

    answer = server.recommend(user="u1")
    assert answer["model"] == "recent"
    assert answer["arm"] is None


def test_a_lopsided_flight_is_not_to_be_trusted(serve, models):
    server = serve(models("popular"))
    server.call("PUT", "/v1/flights/f", plan("trending", "popular"))
    for n, arm in enumerate(arms_of_readers(server)):
        if arm == "new":
            server.call("DELETE", f"/v1/users/u{n}")
    assert "Don't trust" in server.call("GET", "/v1/flights/f")["verdict"]


@pytest.mark.slow
def test_the_served_demo_has_readers_in_a_flight(monkeypatch):
    monkeypatch.setenv("NEWSRANK_ADMIN_KEY", ADMIN_KEY)
    port = free_port()
    process = spawn("demo", "--serve", "--port", port)

    def clicks_per_reader(server):
        report = server.call("GET", "/v1/flights/demo")
        return report["overall"]["live"]["clicks_per_reader"]["value"]

    try:
        assert "/console" in process.stdout.readline()
        with Server(port) as server:
            eventually(lambda: clicks_per_reader(server))
    finally:
        process.terminate()
        _, errors = process.communicate()
    assert "Traceback" not in errors
