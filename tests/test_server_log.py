"""Failures are logged with their tracebacks, and without what their errors say."""

import json
import subprocess
import sys

from helpers import eventually, file_server
from servers import query

READER = "reader-4711"
TOKEN = "token-0815"

PLUGIN = '''
from pathlib import Path

import torch

from newsrank.models.base import Model
from newsrank.models.registry import register
from newsrank.models.settings import Settings

NAMES = Path("names.txt")


def look_up(name):
    raise KeyError(name)


def fail_naming(name):
    try:
        look_up(name)
    except KeyError as error:
        raise RuntimeError(f"There is nothing on {name}.") from error


class Indiscreet(Model):
    """Its errors name readers. It can't be built, or encode, while there is a file of names."""

    def __init__(self, settings, prepared):
        super().__init__(settings)
        if NAMES.exists():
            fail_naming(NAMES.read_text())

    def features(self, articles):
        if NAMES.exists():
            fail_naming(NAMES.read_text())
        return {"zero": torch.zeros(len(articles))}

    def score(self, encoded, requests):
        if requests.users[0]:
            fail_naming(requests.users[0])
        return torch.zeros(len(requests.candidates.values))


register("indiscreet", "Fails", Indiscreet, Settings)
'''

SAVE_TWO_MODELS = """
import sys

import indiscreet
import newsrank

model = newsrank.train(sys.argv[1], "indiscreet")
model.save("first")
model.save("second")
"""


def logged(server, words):
    """Waits for the first entry whose message has these words."""

    def find():
        whole_lines = server.log_file.read_text().split("\n")[:-1]
        entries = [json.loads(line) for line in whole_lines]
        return [entry for entry in entries if words in entry["message"]]

    return eventually(find)[0]


def test_failures_are_logged_with_their_causes_but_no_reader_or_token(
    serve, simulated_folder, tmp_path
):
    (tmp_path / "indiscreet.py").write_text(PLUGIN)
    saving = [sys.executable, "-c", SAVE_TWO_MODELS, simulated_folder]
    subprocess.run(saving, cwd=tmp_path, check=True)
    with file_server({}) as url:
        feed = f"{url}/feed?key={TOKEN}"
        server = serve("first", process=True, plugin="indiscreet.py", feed=feed)
        feed_failure = logged(server, "The feed at 127.0.0.1 failed")
    assert feed_failure["error"] == "HTTPStatusError"
    assert "in raise_for_status" in feed_failure["trace"]

    server.publish("a")
    assert server.recommend(user=READER)["model"] == "trending"
    (tmp_path / "names.txt").write_text(READER)
    assert server.put("/v1/articles", json=[{"id": "b", "title": "B"}]).status_code == 409
    assert server.post("/v1/models", json={"path": "second"}).status_code == 422
    for words, method in [
        ("failed; answering with trending", "score"),
        ("can't encode", "features"),
        ("can't be served", "__init__"),
    ]:
        trace = logged(server, words)["trace"]
        for part in f"in {method}", "RuntimeError", "in look_up", "KeyError":
            assert part in trace

    query(
        f"sqlite:///{tmp_path}/store.db",
        "CREATE TRIGGER refuse BEFORE INSERT ON answers "
        f"BEGIN SELECT RAISE(ABORT, 'No room for {READER}'); END",
    )
    server.recommend(user=READER)
    job_failure = logged(server, "Recording answers failed")
    assert job_failure["error"] == "IntegrityError"
    assert "in add_answers" in job_failure["trace"]

    server.stop()
    assert READER not in server.log_file.read_text()
    assert TOKEN not in server.log_file.read_text()
