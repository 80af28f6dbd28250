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
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | options
    return subprocess.Popen([sys.executable, "-m", "newsrank", *map(str, arguments)], **options)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def eventually(check, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := check()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return result


def write_mind(folder, news, **splits):
    """`news` maps ids to titles; a split is rows of (user, history, candidates)."""
    for name, rows in splits.items():
        (folder / name).mkdir(parents=True, exist_ok=True)
        (folder / name / "news.tsv").write_text(
            "".join(f"{id}\tnews\tlocal\t{title}\t\t\t[]\t[]\n" for id, title in news.items())
        )
        day = 11 if name == "train" else 12
        lines = (
            f"{n}\t{user}\t11/{day}/2019 9:{n:02d}:00 AM\t{read}\t{shown}\n"
            for n, (user, read, shown) in enumerate(rows, 1)
        )
        (folder / name / "behaviors.tsv").write_text("".join(lines))
    return folder


@contextmanager
def file_server(answers):
    """Serves `answers[path]`: bytes, or a status."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            answer = answers.get(self.path, 404)
            body = answer if isinstance(answer, bytes) else b""
            self.send_response(200 if isinstance(answer, bytes) else answer)
            self.send_header("content-length", len(body))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()
