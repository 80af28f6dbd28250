"""What a worker does between requests."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from functools import partial
from itertools import islice
from typing import Any

import httpx
from sqlalchemy.exc import SQLAlchemyError

from newsrank.core.errors import UserError
from newsrank.core.progress import log
from newsrank.core.time import DAY, now, to_time
from newsrank.data.formats.feeds import MAX_FEED_BYTES, read_feed
from newsrank.data.load import split_market
from newsrank.data.markup import plain_text
from newsrank.serving.desk import Desk
from newsrank.serving.http.schemas import MAX_BATCH, Article
from newsrank.store import readers
from newsrank.store.articles import put_articles

FOLLOW_SECONDS, RECORD_SECONDS, SNAPSHOT_SECONDS, EXPIRE_SECONDS = 0.5, 0.2, 300, 3600
FEED_TIMEOUT = 10
RECORDED_AT_ONCE = 500


def article_row(article: Article) -> dict[str, Any]:
    """The fields that were given, as the store takes them."""
    row = article.model_dump(exclude_none=True)
    row |= {"published": to_time(article.published)} if article.published else {}
    return row | ({"mentions": row["entities"]} if "entities" in row else {})


def _feed_rows(content: bytes, market: str) -> list[dict[str, Any]]:
    rows = []
    for entry in read_feed(content, "It")[:MAX_BATCH]:
        entry |= {
            "title": plain_text(entry["title"]),
            "abstract": plain_text(entry["abstract"])[:20_000],
            "market": market,
        }
        try:
            rows.append(
                article_row(Article(**{key: value for key, value in entry.items() if value}))
            )
        except ValueError:
            log.warning(
                "A feed entry with no id or title, or with an oversized field, was left out."
            )
    return rows


class Chores:
    def __init__(self, desk: Desk) -> None:
        self.desk, self.site, self.store = desk, desk.site, desk.site.store
        self._recording = asyncio.Lock()

    def start(self) -> None:
        options = self.site.options
        jobs: list[tuple[Callable[[], Awaitable[Any]], float]] = [
            (lambda: asyncio.shield(self.site.follow()), FOLLOW_SECONDS),
            (self.record, RECORD_SECONDS),
            (self.expire, EXPIRE_SECONDS),
            (self.snapshot, SNAPSHOT_SECONDS),
            *(
                (partial(self.poll, *split_market(feed)), options.feed_seconds)
                for feed in options.feeds
            ),
        ]
        for job, seconds in jobs:
            self.site.spawn(self._repeat(job, seconds))

    async def _repeat(self, job: Callable[[], Awaitable[Any]], seconds: float) -> None:
        while True:
            await self._attempt(job)
            await asyncio.sleep(seconds)

    async def _attempt(self, job: Callable[[], Awaitable[Any]]) -> None:
        try:
            await job()
        except Exception as error:  # its message might name a reader
            if self.site.is_up or not isinstance(error, SQLAlchemyError):
                log.error(
                    "%s failed (%s), and will be tried again.",
                    getattr(job, "__name__", "A poll"),
                    type(error).__name__,
                )

    async def finish(self) -> None:
        await self._attempt(self.record)
        await self._attempt(self.snapshot)

    async def record(self) -> None:
        waiting = self.desk.unrecorded
        async with self._recording:
            for _ in range(-(-len(waiting) // RECORDED_AT_ONCE) if self.site.is_up else 0):
                rows = list(islice(waiting, RECORDED_AT_ONCE))
                await asyncio.to_thread(readers.add_answers, self.store, rows)
                for _ in rows:
                    waiting.popleft()

    async def snapshot(self) -> None:
        site = self.site
        if site.is_up and site.seq > site.snapshot_seq:
            seq, content = site.seq, await asyncio.to_thread(site.activity.snapshot())
            if await asyncio.to_thread(
                readers.save_snapshot, self.store, site.snapshot_kind, seq, content
            ):
                site.snapshot_seq = seq

    async def expire(self) -> None:
        before = now() - int(self.site.options.retention_days * DAY)
        if self.site.activity.expire(before):
            self.site.snapshot_seq = 0  # the stored snapshot still has those reads
        await asyncio.to_thread(readers.expire, self.store, before)

    async def poll(self, market: str, url: str) -> None:
        start, content = time.monotonic(), bytearray()
        try:
            async with (
                asyncio.timeout(FEED_TIMEOUT),
                httpx.AsyncClient(
                    follow_redirects=True, headers={"accept-encoding": "identity"}, timeout=None
                ) as client,
                client.stream("GET", url) as response,
            ):
                async for chunk in response.raise_for_status().aiter_bytes():
                    content += chunk
                    if len(content) > MAX_FEED_BYTES:
                        break
            rows = await asyncio.to_thread(_feed_rows, bytes(content), market)
        except (httpx.HTTPError, TimeoutError, UserError) as error:
            self.site.metrics.feed_failures.inc()
            cause = (
                error if isinstance(error, UserError) else type(error).__name__
            )  # an address may hold a token
            log.warning(
                "The feed at %s failed after %.1f s: %s",
                httpx.URL(url).host,
                time.monotonic() - start,
                cause,
            )
            return
        await asyncio.to_thread(put_articles, self.store, rows, False)
        await asyncio.shield(self.site.follow())
