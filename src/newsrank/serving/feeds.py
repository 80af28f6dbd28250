"""Taking articles from RSS and Atom feeds."""

import asyncio
import logging
import time

import httpx

from newsrank.core.errors import UserError
from newsrank.core.progress import log
from newsrank.data.formats.feeds import MAX_FEED_BYTES, read_feed
from newsrank.data.markup import plain_text
from newsrank.serving.logs import log_failure
from newsrank.serving.messages import MAX_ABSTRACT, MAX_BATCH, Article
from newsrank.serving.state.server import ServerState
from newsrank.store.articles import ArticleEdit, put_articles

DOWNLOAD_SECONDS = 10


async def poll_feed(state: ServerState, market: str, url: str) -> None:
    started = time.monotonic()
    try:
        content = await _download(url)
        edits = await asyncio.to_thread(_read_articles, content, market)
    except (httpx.HTTPError, TimeoutError, UserError) as error:
        state.metrics.feed_failures.inc()
        host = httpx.URL(url).host  # the rest of an address may hold a token
        message = f"The feed at {host} failed after {time.monotonic() - started:.1f} s."
        if isinstance(error, UserError):  # about the content alone
            message += f" {error}"
        log_failure(message, error, logging.WARNING)
        return
    await asyncio.to_thread(put_articles, state.store, edits, undelete=False)
    await state.follower.catch_up()


async def _download(url: str) -> bytes:
    """Stops just past the size limit, so that `read_feed` refuses it."""
    content = bytearray()
    uncompressed = {"accept-encoding": "identity"}
    async with (
        asyncio.timeout(DOWNLOAD_SECONDS),
        httpx.AsyncClient(follow_redirects=True, headers=uncompressed, timeout=None) as client,
        client.stream("GET", url) as response,
    ):
        response.raise_for_status()
        async for chunk in response.aiter_bytes():
            content += chunk
            if len(content) > MAX_FEED_BYTES:
                break
    return bytes(content)


def _read_articles(content: bytes, market: str) -> list[ArticleEdit]:
    edits = []
    for entry in read_feed(content, "It")[:MAX_BATCH]:
        fields = {
            **entry,
            "title": plain_text(entry["title"]),
            "abstract": plain_text(entry["abstract"])[:MAX_ABSTRACT],
            "market": market,
        }
        filled = {name: value for name, value in fields.items() if value}
        try:
            edits.append(Article.model_validate(filled).for_store())
        except ValueError:
            log.warning(
                "A feed entry with no id or title, or with an oversized field, was left out."
            )
    return edits
