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

import httpx
import numpy as np
import uvloop
from measure import row

import newsrank
from newsrank.core.time import DAY, HOUR, now, to_datetime
from newsrank.data.simulator.world import World

READERS, READS, KEY = 100_000, 5, "benchmark"
RATE, EVENTS_A_SECOND, SECONDS = 300, 200, 10
_numbers = itertools.count()


@contextmanager
def server(folder, *arguments):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    line = [sys.executable, "-m", "newsrank", "serve", *map(str, arguments), f"--port={port}"]
    with (
        subprocess.Popen(
            line,
            cwd=folder,
            env=os.environ | {"NEWSRANK_ADMIN_KEY": KEY},
            stderr=subprocess.DEVNULL,
        ) as process,
        httpx.Client(
            base_url=f"http://127.0.0.1:{port}",
            headers={"authorization": f"Bearer {KEY}"},
            timeout=600,
        ) as client,
    ):
        client.event_hooks["response"] = [httpx.Response.raise_for_status]
        try:
            while process.poll() is None:
                try:
                    client.get("/readyz")
                    break
                except httpx.TransportError:
                    time.sleep(0.1)
            yield client
        finally:
            process.terminate()


class Connections:
    """A minimal HTTP client, so that the load takes little of the machine."""

    def __init__(self, port):
        self.port, self.idle = port, []

    async def send(self, path, body=None):
        reader, writer = (
            self.idle.pop() if self.idle else await asyncio.open_connection("127.0.0.1", self.port)
        )
        content = b"" if body is None else json.dumps(body).encode()
        start = f"{'GET' if body is None else 'POST'} {path} HTTP/1.1\r\nhost: x\r\nauthorization: Bearer {KEY}\r\n"
        writer.write(
            f"{start}content-type: application/json\r\ncontent-length: {len(content)}\r\n\r\n".encode()
            + content
        )
        head = await reader.readuntil(b"\r\n\r\n")
        await reader.readexactly(int(head.partition(b"content-length: ")[2].split()[0]))
        self.idle.insert(0, (reader, writer))
        return head[9:12] == b"200"


async def at_rate(port, rate, duration, request):
    """Milliseconds from when each request was due, whether or not the ones before it had been answered."""
    connections, start, tasks = Connections(port), time.perf_counter(), []

    async def timed(due):
        return (await connections.send(*request()), 1000 * (time.perf_counter() - due))

    for n in range(int(rate * duration)):
        await asyncio.sleep(max(start + n / rate - time.perf_counter(), 0))
        tasks.append(asyncio.create_task(timed(min(start + n / rate, time.perf_counter()))))
    answered, times = np.array(await asyncio.gather(*tasks)).T
    return [*np.percentile(times, [50, 99]).tolist(), int((answered == 0).sum())]


async def in_turn(port, request):
    connections, times = Connections(port), []
    for _ in range(1000):
        asked, start = request(), time.perf_counter()
        assert await connections.send(*asked)
        times.append(1000 * (time.perf_counter() - start))
    return [*np.percentile(times, [50, 99]).tolist(), 0]


def events(rng, ids, readers, times):
    articles, kinds = (
        (len(ids) * rng.random(len(readers)) ** 3).astype(int),
        ["impression", "click"],
    )
    return [
        {
            "id": str(n := next(_numbers)),
            "type": kinds[n % 2],
            "user": f"U{reader}",
            "article": ids[article],
            "time": to_datetime(moment).isoformat(),
        }
        for reader, article, moment in zip(readers, articles, times, strict=True)
    ]


def measure(folder, model, count):
    rng, table = (
        np.random.default_rng(0),
        World(10, count, 1).articles.select("id", "title", "category", "subcategory"),
    )
    ids = table["id"].to_list()
    articles = [
        x | {"published": to_datetime(now() - rng.integers(2 * DAY)).isoformat()}
        for x in table.to_dicts()
    ]
    with server(folder, model, f"--store={count}.db") as client:
        for start in range(0, count, 5000):
            client.put("/v1/articles", json=articles[start : start + 5000])
        readers = rng.permutation(np.repeat(np.arange(READERS), READS))
        times = np.sort(now() - rng.integers(12 * HOUR, size=len(readers)))
        for start in range(0, len(readers), 10_000):
            client.post(
                "/v1/events",
                json=events(
                    rng, ids, readers[start : start + 10_000], times[start : start + 10_000]
                ),
            )
        client.post("/v1/recommend", json={})

        def recommend():
            return "/v1/recommend", {"user": f"U{rng.integers(READERS)}"}

        def rank():
            return "/v1/rank", recommend()[1] | {
                "candidates": [ids[n] for n in rng.choice(count, 100, replace=False)]
            }

        def batch():
            return "/v1/events", events(rng, ids, rng.integers(READERS, size=40), [now()] * 40)

        async def loaded(request):
            return (
                await asyncio.gather(
                    at_rate(port, RATE, SECONDS, request),
                    at_rate(port, EVENTS_A_SECOND / 40, SECONDS, batch),
                )
            )[0]

        async def during_upload():
            new = [
                x | {"id": f"new {x['id']}", "title": f"{x['title']} again"}
                for x in articles[:3000]
            ]
            return (
                await asyncio.gather(
                    at_rate(port, 50, 5, recommend),
                    Connections(port).send(
                        "/v1/events", events(rng, ids, readers[:10_000], times[-10_000:])
                    ),
                    asyncio.to_thread(client.put, "/v1/articles", json=new),
                )
            )[0]

        port, empty = client.base_url.port, lambda: ("/healthz",)
        for label, run in {
            "empty route, one at a time": lambda: in_turn(port, empty),
            "rank 100, one at a time": lambda: in_turn(port, rank),
            "recommend, one at a time": lambda: in_turn(port, recommend),
            f"empty route, {RATE}/s with events": lambda: loaded(empty),
            f"recommend, {RATE}/s with events": lambda: loaded(recommend),
            "recommend, 50/s during bulk uploads": during_upload,
        }.items():
            row(count, label, *uvloop.run(run()))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        newsrank.simulate(Path(scratch, "log"), scale=3)
        newsrank.train(Path(scratch, "log")).save(Path(scratch, "live"))
        row("Articles", "Route", "Median ms", "p99 ms", "Refused")
        for count in map(int, sys.argv[1:] or (5000, 50_000)):
            measure(scratch, "live", count)
