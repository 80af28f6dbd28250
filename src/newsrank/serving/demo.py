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
from newsrank.serving.http.keys import find_keys
from newsrank.serving.options import Options

READERS = 3000
ARTICLES = 1500
PAST_IMPRESSIONS = 4000
PAST_DAYS = 5
VISITS_A_SECOND = 40
LIST_SIZE = 5
RELUCTANCE = 1.5  # taken off the log-odds of a click
RETRY_SECONDS = 0.5


def serve_demo(port: int, ready: Callable[[str], None]) -> None:
    """Runs until it is stopped. `ready` gets the words that tell the user where to look."""
    start = (now() - PAST_DAYS * DAY) // SECOND * SECOND
    world = World(READERS, ARTICLES, PAST_DAYS + 1, start=start)
    data = _past_log(world)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        log.info("Training live on a simulated log: %s", data)
        data.save(folder / "data")
        train(data).save(folder / "live")
        options = Options(
            models=[str(folder / "live")],
            dataset=str(folder / "data"),
            store=str(folder / "store.db"),
            keys=str(folder / "keys"),
            port=port,
        )
        admin_key = find_keys(Path(options.keys), create=True).admin
        audience = _Audience(world, f"http://127.0.0.1:{port}", admin_key)
        threading.Thread(target=audience.run, args=[ready], daemon=True).start()
        serve(options)


def _past_log(world: World) -> Dataset:
    readers = world.visitors(PAST_IMPRESSIONS)
    seconds = world.rng.integers(PAST_DAYS * DAY // SECOND, size=PAST_IMPRESSIONS)
    times = world.start + seconds * SECOND
    shown, clicked = world.impressions(readers, times)
    events = {
        "user": [f"U{reader}" for reader in readers[shown.rows]],
        "article": world.articles["id"].gather(shown.values),
        "time": times[shown.rows],
        "clicked": clicked,
    }
    return load_tables(world.articles, pl.DataFrame(events), language="en", test_days=0)


class _Audience:
    """The simulated readers, and the site's back end that serves them."""

    def __init__(self, world: World, address: str, admin_key: str) -> None:
        self._world = world
        self._rows_by_id = {id: row for row, id in enumerate(world.articles["id"])}
        self._welcome = (
            f"Open {address}/console and sign in with the key {admin_key}\n"
            "The readers are simulated. Ctrl-C stops."
        )
        self._client = httpx.Client(
            base_url=address,
            headers={"authorization": f"Bearer {admin_key}"},
            timeout=60,
            trust_env=False,
        )

    def run(self, ready: Callable[[str], None]) -> None:
        is_flying = False
        while True:
            time.sleep(1 / VISITS_A_SECOND)
            try:
                if not is_flying:
                    self._start_flight()
                    ready(self._welcome)
                    is_flying = True
                self._visit(int(self._world.visitors(1)[0]))
            except httpx.HTTPError:  # the server is starting or stopping
                time.sleep(RETRY_SECONDS)

    def _start_flight(self) -> None:
        arms = [{"name": name, "model": name, "share": 0.5} for name in ("trending", "live")]
        self._client.put("/v1/flights/demo", json={"arms": arms}).raise_for_status()

    def _visit(self, reader: int) -> None:
        """One reader gets a list, sees it, and opens some of it."""
        user = f"U{reader}"
        response = self._client.post("/v1/recommend", json={"user": user, "k": LIST_SIZE})
        answer = response.raise_for_status().json()
        request_id = answer["request_id"]
        shown = [item["id"] for item in answer["items"] if item["id"] in self._rows_by_id]
        happened = [("impression", id) for id in shown]
        for id in self._opened(reader, shown):
            happened += [("click", id), ("pageview", id)]
        events = [
            {
                "id": f"{request_id}-{kind}-{id}",
                "type": kind,
                "user": user,
                "article": id,
                "request_id": request_id,
            }
            for kind, id in happened
        ]
        self._client.post("/v1/events", json=events).raise_for_status()

    def _opened(self, reader: int, shown: list[str]) -> list[str]:
        rows = np.array([self._rows_by_id[id] for id in shown], int)
        log_odds = self._world.liking(np.array(reader), rows, np.array(now())) - RELUCTANCE
        is_opened = self._world.rng.logistic(size=len(shown)) < log_odds
        return [shown[i] for i in np.flatnonzero(is_opened)]
