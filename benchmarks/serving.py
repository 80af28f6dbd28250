"""A `live` server under load from this same machine, beside an empty route of the same server.

python benchmarks/serving.py [ARTICLES...]
"""

import asyncio
import itertools
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import httpx
import numpy as np
import uvloop
from measure import row

import newsrank
from newsrank.core.time import DAY, HOUR, now, to_datetime
from newsrank.data.simulator.world import World

KEY = "benchmark"
READERS = 100_000
EVENTS_PER_READER = 5
RATE = 300  # requests a second
EVENTS_A_SECOND = 200
EVENTS_PER_REPORT = 40
SECONDS = 10
BULK_EVENTS = 10_000
BULK_ARTICLES = 3000
_event_numbers = itertools.count()


class Latency(NamedTuple):
    median_ms: float
    p99_ms: float
    refused: int

    @staticmethod
    def of(milliseconds, refused=0):
        median, p99 = np.percentile(milliseconds, [50, 99]).tolist()
        return Latency(median, p99, refused)


@contextmanager
def server(folder, *arguments):
    """Runs the command in `folder`, and yields a client once it is ready."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "newsrank", "serve", *map(str, arguments), f"--port={port}"]
    environment = os.environ | {"NEWSRANK_ADMIN_KEY": KEY}
    client = httpx.Client(
        base_url=f"http://127.0.0.1:{port}",
        headers={"authorization": f"Bearer {KEY}"},
        timeout=600,
        event_hooks={"response": [httpx.Response.raise_for_status]},
    )
    process = subprocess.Popen(command, cwd=folder, env=environment, stderr=subprocess.DEVNULL)
    with process, client:
        try:
            while process.poll() is None and not is_ready(client):
                time.sleep(0.1)
            yield client
        finally:
            process.terminate()


def is_ready(client):
    try:
        return client.get("/readyz").is_success
    except httpx.TransportError:
        return False


class Connections:
    """A minimal HTTP client, so that the load takes little of the machine."""

    def __init__(self, port):
        self.port = port
        self.idle = []

    async def send(self, path, body):
        """POSTs the body or, if it is None, GETs. Returns whether the status was 200."""
        if self.idle:
            reader, writer = self.idle.pop()
        else:
            reader, writer = await asyncio.open_connection("127.0.0.1", self.port)
        method = "GET" if body is None else "POST"
        content = b"" if body is None else json.dumps(body).encode()
        head = (
            f"{method} {path} HTTP/1.1\r\n"
            "host: x\r\n"
            f"authorization: Bearer {KEY}\r\n"
            "content-type: application/json\r\n"
            f"content-length: {len(content)}\r\n\r\n"
        )
        writer.write(head.encode() + content)
        response_head = await reader.readuntil(b"\r\n\r\n")
        _, _, from_length = response_head.partition(b"content-length: ")
        await reader.readexactly(int(from_length.split()[0]))
        self.idle.insert(0, (reader, writer))
        return response_head.startswith(b"HTTP/1.1 200")


async def at_rate(port, rate, seconds, make_request):
    """Times each request from when it was due, whether or not those before it were answered."""
    connections = Connections(port)

    async def timed(due):
        was_answered = await connections.send(*make_request())
        return was_answered, 1000 * (time.perf_counter() - due)

    start = time.perf_counter()
    tasks = []
    for n in range(int(rate * seconds)):
        due = start + n / rate
        await asyncio.sleep(max(due - time.perf_counter(), 0))
        due = min(due, time.perf_counter())  # a sleep may end early
        tasks.append(asyncio.create_task(timed(due)))
    answered, milliseconds = zip(*await asyncio.gather(*tasks), strict=True)
    return Latency.of(milliseconds, refused=answered.count(False))


async def one_at_a_time(port, make_request):
    connections = Connections(port)
    milliseconds = []
    for _ in range(1000):
        request = make_request()
        start = time.perf_counter()
        assert await connections.send(*request)
        milliseconds.append(1000 * (time.perf_counter() - start))
    return Latency.of(milliseconds)


def events(rng, ids, readers, times):
    """Impressions and clicks in turn. The first articles are much the most popular."""
    articles = (len(ids) * rng.random(len(readers)) ** 3).astype(int)
    bodies = []
    for reader, article, moment in zip(readers, articles, times, strict=True):
        number = next(_event_numbers)
        body = {
            "id": str(number),
            "type": "click" if number % 2 else "impression",
            "user": f"U{reader}",
            "article": ids[article],
            "time": to_datetime(moment).isoformat(),
        }
        bodies.append(body)
    return bodies


class Site:
    """A simulated site with two days of articles. Its requests are pairs of a path and a body."""

    def __init__(self, client, article_count):
        self.client = client
        self.port = client.base_url.port
        self.rng = np.random.default_rng(0)
        world = World(10, article_count, 1)
        self.articles = world.articles.select("id", "title", "category", "subcategory").to_dicts()
        for article in self.articles:
            article["published"] = to_datetime(now() - self.rng.integers(2 * DAY)).isoformat()
        self.ids = [article["id"] for article in self.articles]
        self.past_readers = self.rng.permutation(np.repeat(np.arange(READERS), EVENTS_PER_READER))
        self.past_times = np.sort(now() - self.rng.integers(12 * HOUR, size=len(self.past_readers)))

    def upload_past(self):
        for start in range(0, len(self.articles), 5000):
            self.client.put("/v1/articles", json=self.articles[start : start + 5000])
        for start in range(0, len(self.past_readers), BULK_EVENTS):
            part = slice(start, start + BULK_EVENTS)
            batch = events(self.rng, self.ids, self.past_readers[part], self.past_times[part])
            self.client.post("/v1/events", json=batch)
        self.client.post("/v1/recommend", json={})

    def any_user(self):
        return f"U{self.rng.integers(READERS)}"

    def empty(self):
        return "/healthz", None

    def recommend(self):
        return "/v1/recommend", {"user": self.any_user()}

    def rank(self):
        user = self.any_user()
        candidates = [self.ids[i] for i in self.rng.choice(len(self.ids), 100, replace=False)]
        return "/v1/rank", {"user": user, "candidates": candidates}

    def report(self):
        readers = self.rng.integers(READERS, size=EVENTS_PER_REPORT)
        return "/v1/events", events(self.rng, self.ids, readers, [now()] * EVENTS_PER_REPORT)

    async def beside_events(self, make_request):
        latency, _ = await asyncio.gather(
            at_rate(self.port, RATE, SECONDS, make_request),
            at_rate(self.port, EVENTS_A_SECOND / EVENTS_PER_REPORT, SECONDS, self.report),
        )
        return latency

    async def beside_uploads(self, make_request):
        new_articles = [
            article | {"id": f"new {article['id']}", "title": f"{article['title']} again"}
            for article in self.articles[:BULK_ARTICLES]
        ]
        readers = self.past_readers[:BULK_EVENTS]
        new_events = events(self.rng, self.ids, readers, self.past_times[-BULK_EVENTS:])
        latency, _, _ = await asyncio.gather(
            at_rate(self.port, 50, 5, make_request),
            Connections(self.port).send("/v1/events", new_events),
            asyncio.to_thread(self.client.put, "/v1/articles", json=new_articles),
        )
        return latency


def measure(folder, model, article_count):
    def show(label, measurement):
        row(article_count, label, *uvloop.run(measurement))

    with server(folder, model, f"--store={article_count}.db") as client:
        site = Site(client, article_count)
        site.upload_past()
        show("empty route, one at a time", one_at_a_time(site.port, site.empty))
        show("rank 100, one at a time", one_at_a_time(site.port, site.rank))
        show("recommend, one at a time", one_at_a_time(site.port, site.recommend))
        show(f"empty route, {RATE}/s with events", site.beside_events(site.empty))
        show(f"recommend, {RATE}/s with events", site.beside_events(site.recommend))
        show("recommend, 50/s during bulk uploads", site.beside_uploads(site.recommend))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        newsrank.simulate(Path(scratch, "log"), scale=3)
        newsrank.train(Path(scratch, "log")).save(Path(scratch, "live"))
        row("Articles", "Route", "Median ms", "p99 ms", "Refused")
        for count in map(int, sys.argv[1:] or (5000, 50_000)):
            measure(scratch, "live", count)
