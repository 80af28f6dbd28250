"""Every command, library call and route, on a small simulated log and on one ten times as large."""

import itertools
import tempfile
from datetime import UTC, datetime
from pathlib import Path

from measure import command, row, seconds, sets
from serving import server

import newsrank

SMALL_SCALE = 0.3
LARGE_SCALE = 3
ROUTES_WITHOUT_BODY = [
    "GET /v1/flights/f",
    "GET /v1/rules",
    "GET /metrics",
    "GET /console",
    "GET /console/articles?q=win",
    "GET /console/preview?user=U1&article=new0",
    "DELETE /v1/articles/N2",
    "DELETE /v1/users/U2",
]


def time_commands(folder, scale):
    """Leaves in `folder` the dataset, tables and models that the calls and routes use."""
    log = folder / "log"
    data = folder / "data"
    tables = folder / "tables"
    live = folder / "live"
    nrms = folder / "nrms"
    simulate = ["simulate", f"--scale={scale}", "--seed=7"]
    table_files = ["--articles", tables / "articles.csv", "--events", tables / "events.csv"]
    commands = {
        "simulate": [*simulate, "-o", log],
        "simulate tables": [*simulate, "--format=tables", "-o", tables],
        "import": ["import", log, "-o", data],
        "import tables": ["import", *table_files, "-o", folder / "own"],
        "info": ["info", data],
        "models": ["models"],
        "train live": ["train", data, "-o", live],
        "train nrms, an epoch": ["train", data, "--model=nrms", *sets(epochs=1), "-o", nrms],
        "evaluate live": ["evaluate", live, data],
        "evaluate live --pool": ["evaluate", live, data, "--pool"],
        "predict live": ["predict", live, data, "-o", folder / "out.zip"],
        "recommend live": ["recommend", live, data, "--history=N1,N2"],
        "explain live": ["explain", live, data, "--history=N1,N2", "--article=N3"],
        "compare baselines": ["compare", data, "--models=trending,recent", "-o", folder / "study"],
        "tune trending": ["tune", data, "--model=trending", "--trials=5"],
    }
    return {f"newsrank {name}": command(*words)["wall"] for name, words in commands.items()}


def time_calls(folder):
    data = newsrank.load(folder / "data")
    model = newsrank.load_model(folder / "live")
    user = data.users[0]
    ids = data.articles["id"].tail(100).to_list()
    tables = folder / "tables"
    calls = {
        "load": lambda: newsrank.load(folder / "data"),
        "load_tables": lambda: newsrank.load_tables(tables / "articles.csv", tables / "events.csv"),
        "info": lambda: newsrank.info(data),
        "load_model": lambda: newsrank.load_model(folder / "live"),
        "save": lambda: model.save(folder / "copy", force=True),
        "evaluate": lambda: model.evaluate(data),
        "predict": lambda: model.predict(data),
        "rank": lambda: model.rank(data, ids, user=user),
        "recommend": lambda: model.recommend(data, user=user),
        "recommend from a frame": lambda: model.recommend(data.articles, history=ids[:20]),
        "explain": lambda: model.explain(data, ids[0], user=user),
    }
    return {f"{name}()": seconds(call, repeats=2) for name, call in calls.items()}


def body_makers(folder):
    """By route. A body is made for each request, since an article or an event is new only once."""
    ids = newsrank.load(folder / "data").articles["id"].to_list()
    published = datetime.now(UTC).isoformat()
    numbers = itertools.count()

    def new_article():
        number = next(numbers)
        return [{"id": f"new{number}", "title": f"Story {number}", "published": published}]

    def new_clicks():
        return [
            {"id": str(next(numbers)), "type": "click", "user": "U1", "article": article}
            for article in ids[:40]
        ]

    arms = [{"name": name, "model": name, "share": 1} for name in ("trending", "live")]
    return {
        "PUT /v1/articles": new_article,
        "POST /v1/events": new_clicks,
        "POST /v1/recommend": lambda: {"user": "U1"},
        "POST /v1/rank": lambda: {"user": "U1", "candidates": ids[:100]},
        "POST /v1/rules": lambda: {"kind": "block", "article": "N1", "author": "benchmark"},
        "POST /v1/models": lambda: {"path": str(folder / "live")},
        "PUT /v1/flights/f": lambda: {"arms": arms},
    }


def time_route(client, route, make_body=lambda: None):
    method, path = route.split()
    return seconds(lambda: client.request(method, path, json=make_body()), repeats=3)


def time_routes(folder):
    times = {}
    with server(folder, "live", "--dataset=data") as client:
        for route, make_body in body_makers(folder).items():
            times[route] = time_route(client, route, make_body)
        for route in ROUTES_WITHOUT_BODY:
            times[route] = time_route(client, route)
        store = str(folder / "newsrank.db")
        times["load_store()"] = seconds(lambda: newsrank.load_store(store), repeats=2)
    return times


def time_everything(scale):
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        return time_commands(folder, scale) | time_calls(folder) | time_routes(folder)


def main():
    small = time_everything(SMALL_SCALE)
    large = time_everything(LARGE_SCALE)
    row("Interface", "Small (ms)", "Ten times as large (ms)", "Ratio")
    for name in small:
        row(f"`{name}`", 1000 * small[name], 1000 * large[name], large[name] / small[name])


if __name__ == "__main__":
    main()
