"""A server with simulated readers, who visit and click over HTTP while a flight runs."""

import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path

import httpx
import numpy as np
import polars as pl

from newsrank.core.progress import log
from newsrank.core.time import DAY, SECOND, now
from newsrank.data.dataset import Dataset
from newsrank.data.formats.tables.load import load_tables
from newsrank.data.simulator.world import World
from newsrank.recommender.train import train
from newsrank.serving.app import serve
from newsrank.serving.http.keys import Keys, find_keys
from newsrank.serving.options import Options

READERS, ARTICLES, IMPRESSIONS, DAYS = 3000, 1500, 4000, 5
VISITS_A_SECOND = 40
RELUCTANCE = 1.5  # taken off the log-odds of a click


def _log(world: World) -> Dataset:
    readers = world.visitors(IMPRESSIONS)
    times = world.start + world.rng.integers(DAYS * DAY // SECOND, size=IMPRESSIONS) * SECOND
    shown, clicked = world.impressions(readers, times)
    events = {
        "user": [f"U{reader}" for reader in readers[shown.rows]],
        "article": world.articles["id"].gather(shown.values),
    }
    return load_tables(
        world.articles,
        pl.DataFrame(events | {"time": times[shown.rows], "clicked": clicked}),
        language="en",
        test_days=0,
    )


def visit(world: World, client: httpx.Client, rows: dict[str, int], reader: int) -> None:
    """One reader gets a list, sees it, and opens some of it."""
    answer = (
        client.post("/v1/recommend", json={"user": f"U{reader}", "k": 5}).raise_for_status().json()
    )
    ids = [item["id"] for item in answer["items"] if item["id"] in rows]
    liking = (
        world.liking(np.array(reader), np.array([rows[id] for id in ids], int), np.array(now()))
        - RELUCTANCE
    )
    opened = [id for id, odds in zip(ids, liking, strict=True) if world.rng.logistic() < odds]
    happened = [("impression", id) for id in ids] + [
        (kind, id) for id in opened for kind in ("click", "pageview")
    ]
    common = {"user": f"U{reader}", "request_id": answer["request_id"]}
    events = [
        common | {"id": f"{answer['request_id']}-{kind}-{id}", "type": kind, "article": id}
        for kind, id in happened
    ]
    client.post("/v1/events", json=events).raise_for_status()


def _read_along(world: World, address: str, keys: Keys, ready: Callable[[str], None]) -> None:
    rows, started = {id: row for row, id in enumerate(world.articles["id"])}, False
    arms = [{"name": name, "model": name, "share": 0.5} for name in ("trending", "live")]
    with httpx.Client(
        base_url=address,
        headers={"authorization": f"Bearer {keys.admin}"},
        timeout=60,
        trust_env=False,
    ) as client:
        while True:
            time.sleep(1 / VISITS_A_SECOND)
            try:
                if not started:
                    client.put("/v1/flights/demo", json={"arms": arms}).raise_for_status()
                    ready(
                        f"Open {address}/console and sign in with the key {keys.admin}\n"
                        "The readers are simulated. Ctrl-C stops."
                    )
                    started = True
                visit(world, client, rows, int(world.visitors(1)[0]))
            except httpx.HTTPError:  # the server is starting or stopping
                time.sleep(0.5)


def serve_demo(port: int, ready: Callable[[str], None]) -> None:
    world = World(READERS, ARTICLES, DAYS + 1, start=(now() - DAYS * DAY) // SECOND * SECOND)
    with tempfile.TemporaryDirectory() as scratch:
        folder, data = Path(scratch), _log(world)
        log.info("Training live on a simulated log: %s", data)
        data.save(folder / "data")
        train(data).save(folder / "live")
        paths = {
            "dataset": str(folder / "data"),
            "store": str(folder / "store.db"),
            "keys": str(folder / "keys"),
        }
        arguments = (
            world,
            f"http://127.0.0.1:{port}",
            find_keys(folder / "keys", create=True),
            ready,
        )
        threading.Thread(target=_read_along, args=arguments, daemon=True).start()
        serve(Options(models=[str(folder / "live")], port=port, **paths))
