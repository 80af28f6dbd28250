"""Taking articles from RSS and Atom feeds.

Every worker tries each feed at each interval, and the store gives the turn to one of them.
"""

import asyncio
import logging
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import httpx
from pydantic import ValidationError
from sqlalchemy.exc import SQLAlchemyError

from newsrank.core.errors import UserError
from newsrank.core.progress import log
from newsrank.core.time import HOUR, SECOND, now, to_time
from newsrank.data.formats.feed_dates import FeedDate
from newsrank.data.formats.feeds import Entry, parse_feed
from newsrank.serving.feed_download import Download, download, requested_pause
from newsrank.serving.logs import log_failure
from newsrank.serving.messages import MAX_BATCH, Article
from newsrank.serving.state.server import ServerState
from newsrank.store import feeds
from newsrank.store.articles import put_articles

# A timer may wake a little early, and must not lose its turn for that.
_SHARE_OF_INTERVAL = 0.95
# How much later than in UTC a date with no zone may be: its day's end in the westernmost zone.
_ZONE_DOUBT = 36 * HOUR
_HOST = re.compile(r"\w+://(?:[^/?#]*@)?(\[[^\]]*\]|[^:/?#]*)")


async def poll_feed(state: ServerState, market: str, url: str) -> None:
    interval = int(state.options.feed_seconds * SECOND * _SHARE_OF_INTERVAL)
    try:
        turn = await asyncio.to_thread(feeds.take_turn, state.store, market, url, interval)
        if turn is not None:
            await _poll(state, market, url, turn)
    except SQLAlchemyError:
        state.metrics.feed_failures.inc()
        raise  # for the caller, who knows whether the outage has been logged
    await state.follower.catch_up()


async def _poll(state: ServerState, market: str, url: str, turn: feeds.Turn) -> None:
    started = time.monotonic()
    validators = turn.validators
    pause = 0
    try:
        with _keeping(state, turn):
            feed = await download(url, turn.validators)
            if feed is not None:
                await asyncio.to_thread(_take_articles, state, market, feed, _host(url))
                validators = feed.validators
    except SQLAlchemyError:
        raise
    except Exception as error:
        state.metrics.feed_failures.inc()
        message = f"The feed at {_host(url)} failed after {time.monotonic() - started:.1f} s."
        if isinstance(error, UserError):  # about the content alone
            message += f" {error}"
        if isinstance(error, httpx.HTTPStatusError):
            pause = requested_pause(error.response)
            message += f" Its status was {error.response.status_code}."
        if pause:
            message += f" It asks for a pause of {pause // SECOND:,} s."
        log_failure(message, error, logging.WARNING)
    await asyncio.to_thread(feeds.end_turn, state.store, turn, validators, pause)


def _host(url: str) -> str:
    """The rest of an address may hold a token. It may also be too broken for a parser."""
    start = _HOST.match(url)
    return start[1] if start else ""


@contextmanager
def _keeping(state: ServerState, turn: feeds.Turn) -> Iterator[None]:
    async def keep_extending() -> None:
        while True:
            await asyncio.sleep(feeds.TURN_SECONDS / 3)
            with suppress(SQLAlchemyError):
                await asyncio.to_thread(feeds.extend_turn, state.store, turn)

    extending = state.tasks.spawn("Keeping the turn to poll a feed", keep_extending())
    try:
        yield
    finally:
        extending.cancel()


def _take_articles(state: ServerState, market: str, feed: Download, host: str) -> None:
    entries = parse_feed(feed.content, "It", feed.charset, feed.public_url)
    max_age = state.options.max_age * HOUR
    edits = []
    for entry in entries:
        article = _article(entry, market)
        if article is not None:
            published = _past_time(entry.published, max_age) or _past_time(entry.updated, max_age)
            edits.append(article.for_store()._replace(published=published))
    for start in range(0, len(edits), MAX_BATCH):
        put_articles(state.store, edits[start : start + MAX_BATCH], undelete=False)

    if len(edits) < len(entries):
        state.metrics.feed_failures.inc()
        log.warning(
            "%s of the %s entries of the feed at %s were left out. Each needs a title of up to "
            "4,000 characters, and an id or a link of up to 512.",
            f"{len(entries) - len(edits):,}",
            f"{len(entries):,}",
            host,
        )


def _article(entry: Entry, market: str) -> Article | None:
    """None if the id or the title can't be used. Any other field that can't is left out."""
    fields = {
        "id": entry.id,
        "title": entry.title,
        "abstract": entry.abstract,
        "category": entry.category,
        "url": entry.url,
        "market": market,
    }
    filled = {name: value for name, value in fields.items() if value}
    try:
        return Article.model_validate(filled)
    except ValidationError as error:
        refused = {str(problem["loc"][0]) for problem in error.errors()}
    if not refused <= {"abstract", "category", "url"}:
        return None
    accepted = {name: value for name, value in filled.items() if name not in refused}
    return Article.model_validate(accepted)


def _past_time(date: FeedDate | None, max_age: float) -> int | None:
    """None where the date might hide the article, which then counts from when it was first seen."""
    if date is None:
        return None
    stated = to_time(date.moment)
    if date.moment.tzinfo is None:
        # It can't be placed, but still tells the archive from the news.
        is_old_in_any_zone = stated + _ZONE_DOUBT + max_age < now()
        return stated if is_old_in_any_zone else None
    return stated if stated <= now() else None  # what is in a feed is public
