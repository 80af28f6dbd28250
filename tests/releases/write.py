"""Run with a release's code: saves one of everything, and records in `seen.json` what it gave.

python write.py RELEASE_CHECKOUT OUTPUT_FOLDER
"""

import itertools
import json
import os
import runpy
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

import observe
from fastapi.testclient import TestClient
from observe import ERASED_READER, READERS, call

import newsrank
from newsrank.serving.app import create_app
from newsrank.serving.options import Options

ARTICLES = 80
ADMIN_KEY = "the-admin-key"
event_ids = itertools.count()


def hours_ago(hours):
    return (datetime.now(UTC) - timedelta(hours=hours)).isoformat()


def event(kind, user, article, **more):
    return {"id": f"e{next(event_ids)}", "type": kind, "user": user, "article": article, **more}


def publish(client, data):
    """Returns the ids. The last article is deleted again."""
    articles = data.articles.select("id", "title", "category", "abstract").head(ARTICLES).to_dicts()
    for number, article in enumerate(articles):
        article["published"] = hours_ago(30 - number / 10)
    call(client, "PUT", "/v1/articles", articles)
    ids = [article["id"] for article in articles]
    call(client, "PUT", "/v1/articles", [{"id": ids[3], "title": "A corrected title"}])
    call(client, "DELETE", f"/v1/articles/{ids[-1]}")
    return ids


def report_past_reads(client, ids):
    events = []
    for number, reader in enumerate(READERS):
        for visit in range(3):
            article = ids[(7 * number + 11 * visit) % 50]
            time = hours_ago(20 - 6 * visit - number / 20)
            events.append(event("pageview", reader, article, time=time))
    call(client, "POST", "/v1/events", events)


def set_rules(client, ids, section):
    rules = [
        {"kind": "block", "article": ids[0]},
        {"kind": "pin", "article": ids[60], "position": 2},
        {"kind": "boost", "section": section, "weight": 0.5},
        {"kind": "cap", "limit": 3, "expires": hours_ago(-48)},
        {"kind": "max_age", "hours": 29.5},
        {"kind": "one_per_story"},
        {"kind": "block", "article": ids[10]},
    ]
    for rule in rules:
        added = call(client, "POST", "/v1/rules", rule | {"author": "an editor"})
    call(client, "DELETE", f"/v1/rules/{added['id']}?author=another")


def start_flight(client, name):
    arms = [{"name": model, "model": model, "share": 1} for model in ("trending", "live")]
    call(client, "PUT", f"/v1/flights/{name}", {"arms": arms})


def show_lists_and_click(client):
    for number, reader in enumerate(READERS):
        answer = call(client, "POST", "/v1/recommend", {"user": reader, "k": 4})
        shown = [item["id"] for item in answer["items"]]
        clicked = shown[: 1 + number % 3]
        of_list = {"request_id": answer["request_id"]}
        events = [event("impression", reader, article, **of_list) for article in shown]
        events += [event("click", reader, article, **of_list) for article in clicked]
        call(client, "POST", "/v1/events", events)


def write_store(folder, data):
    """The server leaves a snapshot when it stops."""
    os.environ["NEWSRANK_API_KEY"] = "the-site-key"
    os.environ["NEWSRANK_ADMIN_KEY"] = ADMIN_KEY
    store = str(folder / "store.db")
    app = create_app(Options(models=[str(folder / "live")], store=store))
    with TestClient(app, headers={"authorization": f"Bearer {ADMIN_KEY}"}) as client:
        ids = publish(client, data)
        report_past_reads(client, ids)
        set_rules(client, ids, section=data.articles["category"][20])
        start_flight(client, "stopped")
        show_lists_and_click(client)
        call(client, "DELETE", "/v1/flights/stopped")
        call(client, "DELETE", f"/v1/users/{ERASED_READER}")
        start_flight(client, "running")
        question = {"time": hours_ago(0), "candidates": ids[::4] + ids[-1:]}
        seen = {
            "question": question,
            "lists": observe.lists(client, **question),
            "administration": observe.administration(client),
        }
    newsrank.load_store(store).save(folder / "export")
    return seen


def main(checkout, folder):
    assert Path(newsrank.__file__).is_relative_to(checkout), "this is not the release's code"
    newsrank.simulate(folder / "log", scale=0.1)
    data = newsrank.load(folder / "log")
    data.save(folder / "data")
    user = data.users[0]
    seen = {"info": newsrank.info(data), "user": user}

    for name, settings in observe.MODELS.items():
        newsrank.train(data, name, **settings).save(folder / name)
        seen[name] = observe.model(folder / name, data, user)

    runpy.run_path(str(checkout / "examples" / "fastformer.py"))
    plugged_in = newsrank.train(data, "fastformer", **observe.BRIEFLY)
    plugged_in.save(folder / "fastformer")
    seen["fastformer"] = observe.scores_by_id(plugged_in.recommend(data, user=user))

    newsrank.compare(folder / "data", folder / "study", **observe.STUDY)
    seen["store"] = write_store(folder, data)
    (folder / "seen.json").write_text(json.dumps(seen))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
