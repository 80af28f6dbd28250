import os
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any, NamedTuple

import pytest

ROOT = Path(__file__).parents[1]
REAL = Path(os.environ.get("NEWSRANK_TEST_DATA", ROOT.parent / "shared" / "data"))
TINY = "google/bert_uncased_L-2_H-128_A-2"
needs_real_logs = pytest.mark.skipif(
    not REAL.is_dir(), reason=f"the real logs may not be shipped, and are not in {REAL}"
)


class Result(NamedTuple):
    out: str
    err: str
    json: Any


def spawn(*arguments, **options):
    """Starts the command in a process of its own. `options` go to `Popen`."""
    command = [sys.executable, "-m", "newsrank", *map(str, arguments)]
    captured = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(command, **(captured | options))


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        _, port = probe.getsockname()
        return port


def eventually(check, seconds=120):
    """Waits until `check()` gives something true, and returns that."""
    deadline = time.monotonic() + seconds
    while True:
        result = check()
        if result:
            return result
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)


def write_mind(folder, news, **splits):
    """`news` maps ids to titles; a split is rows of (user, history, candidates)."""
    articles = [f"{id}\tnews\tlocal\t{title}\t\t\t[]\t[]\n" for id, title in news.items()]
    for name, rows in splits.items():
        day = 11 if name == "train" else 12
        behaviours = []
        for number, (user, history, candidates) in enumerate(rows, 1):
            shown_at = f"11/{day}/2019 9:{number:02d}:00 AM"
            behaviours.append(f"{number}\t{user}\t{shown_at}\t{history}\t{candidates}\n")
        split = folder / name
        split.mkdir(parents=True, exist_ok=True)
        (split / "news.tsv").write_text("".join(articles))
        (split / "behaviors.tsv").write_text("".join(behaviours))
    return folder


@contextmanager
def file_server(answers):
    """Serves `answers[path]`: bytes, or a status."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            answer = answers.get(self.path, 404)
            is_file = isinstance(answer, bytes)
            body = answer if is_file else b""
            self.send_response(200 if is_file else answer)
            self.send_header("content-length", len(body))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        polling = {"poll_interval": 0.01}  # so that it shuts down at once
        threading.Thread(target=server.serve_forever, kwargs=polling, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()
