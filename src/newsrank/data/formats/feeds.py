"""Articles from RSS and Atom."""

import html
import io
from datetime import UTC, datetime
from typing import TypedDict

import feedparser
from feedparser import FeedParserDict

from newsrank.core.errors import UserError

MAX_FEED_BYTES = 32 << 20
_SIGNS_OF_TRUNCATION = ("no element found", "unclosed")  # in the XML parser's message


class FeedEntry(TypedDict):
    """One article, as a row of a publisher's table."""

    id: str | None  # its link, if it has no id
    title: str  # HTML
    abstract: str  # HTML
    category: str
    url: str
    published: str | None  # ISO 8601


def read_feed(content: bytes, label: object) -> list[FeedEntry]:
    if len(content) > MAX_FEED_BYTES:
        raise UserError(f"{label} is larger than {MAX_FEED_BYTES >> 20} MB. Split the feed.")
    feed = feedparser.parse(io.BytesIO(content), sanitize_html=False, resolve_relative_uris=False)
    # feedparser forgives much, and only notes what it found wrong.
    problem = str(feed.get("bozo_exception", "no feed in it"))
    is_cut_short = any(sign in problem for sign in _SIGNS_OF_TRUNCATION)
    if is_cut_short or not feed.get("version"):
        raise UserError(f"{label} is not a whole RSS or Atom feed ({problem}).")
    return [_article(entry) for entry in feed.entries]


def _article(entry: FeedParserDict) -> FeedEntry:
    tags = [tag["term"] for tag in entry.get("tags", ()) if tag.get("term")]
    return FeedEntry(
        id=entry.get("id") or entry.get("link"),
        title=_as_html(entry, "title"),
        abstract=_as_html(entry, "summary"),
        category=tags[0] if tags else "",
        url=entry.get("link", ""),
        published=_published(entry),
    )


def _as_html(entry: FeedParserDict, field: str) -> str:
    content_type = entry.get(f"{field}_detail", {}).get("type")
    if content_type == "text/plain":
        return html.escape(html.unescape(entry[field]))
    return entry.get(field, "")


def _published(entry: FeedParserDict) -> str | None:
    # The entry's own `get` may warn about "updated_parsed", and give another field for it.
    parsed = entry.get("published_parsed") or dict.get(entry, "updated_parsed")
    if not parsed:
        return None
    year, month, day, hour, minute, second = parsed[:6]
    second = min(second, 59)  # datetime has no leap seconds
    return datetime(year, month, day, hour, minute, second, tzinfo=UTC).isoformat()
