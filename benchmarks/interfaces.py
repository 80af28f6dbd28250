"""Every command, library call and route, on a small simulated log and on one ten times as large."""

import tempfile
from collections import defaultdict
from datetime import UTC, datetime
from pathlib import Path

from measure import command, row, seconds, sets
from serving import server

import newsrank

SCALES = (0.3, 3)


def commands(folder, scale):
    log, data, tables = folder / "log", folder / "data", folder / "tables"
    lines = {
        "simulate": ["simulate", f"--scale={scale}", "--seed=7", "-o", log],
        "simulate tables": [
            "simulate",
            f"--scale={scale}",
            "--seed=7",
            "--format=tables",
            "-o",
            tables,
        ],
        "import": ["import", log, "-o", data],
        "import tables": [
            "import",
            "--articles",
            tables / "articles.csv",
            "--events",
            tables / "events.csv",
            "-o",
            folder / "own",
        ],
        "info": ["info", data],
        "models": ["models"],
        "train live": ["train", data, "-o", folder / "live"],
        "train nrms, an epoch": [
            "train",
            data,
            "--model=nrms",
            *sets(epochs=1),
            "-o",
            folder / "nrms",
        ],
        "evaluate live": ["evaluate", folder / "live", data],
        "evaluate live --pool": ["evaluate", folder / "live", data, "--pool"],
        "predict live": ["predict", folder / "live", data, "-o", folder / "out.zip"],
        "recommend live": ["recommend", folder / "live", data, "--history=N1,N2"],
        "explain live": ["explain", folder / "live", data, "--history=N1,N2", "--article=N3"],
        "compare baselines": ["compare", data, "--models=trending,recent", "-o", folder / "study"],
        "tune trending": ["tune", data, "--model=trending", "--trials=5"],
    }
    return {f"newsrank {name}": command(*line)["wall"] for name, line in lines.items()}


def calls(folder):
    data, model = newsrank.load(folder / "data"), newsrank.load_model(folder / "live")
    user, ids = data.users[0], data.articles["id"].tail(100).to_list()
    work = {
        "load": lambda: newsrank.load(folder / "data"),
        "load_tables": lambda: newsrank.load_tables(
            folder / "tables" / "articles.csv", folder / "tables" / "events.csv"
        ),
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
    return {f"{name}()": seconds(call, 2) for name, call in work.items()}


def routes(folder):
    articles, numbers = newsrank.load(folder / "data").articles, iter(range(10**6))
    ids, published = articles["id"].to_list(), datetime.now(UTC).isoformat()
    arms = [{"name": name, "model": name, "share": 1} for name in ("trending", "live")]
    bodies = {
        "PUT /v1/articles": lambda: [
            {"id": f"new{next(numbers)}", "title": f"Story {next(numbers)}", "published": published}
        ],
        "POST /v1/events": lambda: [
            {"id": str(next(numbers)), "type": "click", "user": "U1", "article": id}
            for id in ids[:40]
        ],
        "POST /v1/recommend": lambda: {"user": "U1"},
        "POST /v1/rank": lambda: {"user": "U1", "candidates": ids[:100]},
        "POST /v1/rules": lambda: {"kind": "block", "article": "N1", "author": "benchmark"},
        "POST /v1/models": lambda: {"path": str(folder / "live")},
        "PUT /v1/flights/f": lambda: {"arms": arms},
    }
    others = [
        "GET /v1/flights/f",
        "GET /v1/rules",
        "GET /metrics",
        "GET /console",
        "GET /console/articles?q=win",
    ]
    others += [
        "GET /console/preview?user=U1&article=new0",
        "DELETE /v1/articles/N2",
        "DELETE /v1/users/U2",
    ]
    with server(folder, "live", "--dataset=data") as client:
        requests = bodies | dict.fromkeys(others, lambda: None)
        times = {
            name: seconds(
                lambda name=name, body=body: client.request(*name.split(), json=body()), 3
            )
            for name, body in requests.items()
        }
        return times | {
            "load_store()": seconds(lambda: newsrank.load_store(str(folder / "newsrank.db")), 2)
        }


if __name__ == "__main__":
    table = defaultdict(list)
    for scale in SCALES:
        with tempfile.TemporaryDirectory() as scratch:
            for name, time in (
                commands(Path(scratch), scale) | calls(Path(scratch)) | routes(Path(scratch))
            ).items():
                table[name].append(time)
    row("Interface", "Small (ms)", "Ten times as large (ms)", "Ratio")
    for name, (small, large) in table.items():
        row(f"`{name}`", 1000 * small, 1000 * large, large / small)
