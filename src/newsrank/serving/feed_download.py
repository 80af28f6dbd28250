"""Fetching a feed over HTTP: only if it has changed, compressed, and within limits."""

import asyncio
import logging
import zlib
from dataclasses import dataclass

import httpx

from newsrank.core.errors import UserError
from newsrank.core.time import SECOND, now, to_time
from newsrank.core.version import VERSION
from newsrank.data.formats.feed_dates import read_date
from newsrank.data.formats.feeds import MAX_FEED_BYTES
from newsrank.store.feeds import Validators

DOWNLOAD_SECONDS = 10
MAX_REDIRECTS = 20

_HEADER_CHARSET = "latin-1"  # gives any bytes back as they came
_GZIP_SIGNATURE = b"\x1f\x8b"
_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS


@dataclass(frozen=True)
class Download:
    content: bytes  # cut just past the size limit, so that `parse_feed` refuses it
    charset: str
    public_url: str  # after redirects, less the password and the query, which may be a token
    validators: Validators


async def download(url: str, known: Validators) -> Download | None:
    """None if the feed is still the known version."""
    for library in ("httpx", "httpcore"):  # they log addresses
        logging.getLogger(library).setLevel(logging.WARNING)
    async with (
        asyncio.timeout(DOWNLOAD_SECONDS),
        httpx.AsyncClient(headers=_request_headers(known), timeout=None) as client,
    ):
        response = await _follow_redirects(client, url)
        if response.status_code == httpx.codes.NOT_MODIFIED and any(known):
            return None
        response.raise_for_status()
        body = await _read_body(response)

    coding = response.headers.get("content-encoding", "").lower()
    public_url = response.url.copy_with(userinfo=b"", query=None, fragment=None)
    return Download(
        content=await asyncio.to_thread(_unpacked, body, coding),
        charset=response.charset_encoding or "",
        public_url=str(public_url),
        validators=_validators(response.headers),
    )


def _request_headers(known: Validators) -> httpx.Headers:
    headers = {
        "user-agent": f"newsrank/{VERSION}",
        "accept-encoding": "gzip",
        "if-none-match": known.etag,
        "if-modified-since": known.last_modified,
    }
    filled = {name: value for name, value in headers.items() if value}
    return httpx.Headers(filled, encoding=_HEADER_CHARSET)


async def _follow_redirects(client: httpx.AsyncClient, url: str) -> httpx.Response:
    """httpx's own way reads and unpacks each redirect's body, however large."""
    request = client.build_request("GET", url)
    for _ in range(MAX_REDIRECTS + 1):
        response = await client.send(request, stream=True)
        if response.next_request is None:
            return response
        await response.aclose()
        request = response.next_request
    raise UserError(f"It redirects more than {MAX_REDIRECTS} times. Check its address.")


async def _read_body(response: httpx.Response) -> bytes:
    """As it was sent, since httpx would unpack it without a limit."""
    body = bytearray()
    async for chunk in response.aiter_raw():
        body += chunk
        if len(body) > MAX_FEED_BYTES:
            break
    return bytes(body)


def _unpacked(body: bytes, coding: str) -> bytes:
    is_packed = body.startswith(_GZIP_SIGNATURE) or coding == "deflate"
    if not is_packed or len(body) > MAX_FEED_BYTES:
        return body
    try:
        return zlib.decompressobj(_GZIP_OR_ZLIB).decompress(body, MAX_FEED_BYTES + 1)
    except zlib.error as error:
        raise UserError(f"It can't be unpacked ({error}). Check its server.") from error


def _validators(received: httpx.Headers) -> Validators:
    headers = httpx.Headers(received.raw, encoding=_HEADER_CHARSET)
    last_modified = headers.get("last-modified", "")
    if last_modified == headers.get("date"):  # it may yet change again within that second
        last_modified = ""
    return Validators(headers.get("etag", ""), last_modified)


def requested_pause(response: httpx.Response) -> int:
    """How long its Retry-After asks to wait, or 0."""
    retry_after = response.headers.get("retry-after", "").strip()
    if retry_after.isdecimal():
        return int(retry_after[:20]) * SECOND
    until = read_date(retry_after)
    if until is None:
        return 0
    sent = read_date(response.headers.get("date", ""))  # the server's clock may differ from ours
    return max(to_time(until.moment) - (to_time(sent.moment) if sent else now()), 0)
