"""Articles from RSS and Atom, as a feed reader shows them."""

import html
import io
import re
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from typing import TypedDict
from urllib.parse import urljoin

import feedparser
from feedparser import FeedParserDict

from newsrank.core.errors import UserError
from newsrank.core.progress import log
from newsrank.data.formats import feed_xml
from newsrank.data.formats.feed_dates import FeedDate, read_date
from newsrank.data.formats.feed_xml import MAX_FEED_BYTES, Frame
from newsrank.data.markup import plain_text

MAX_TEXT = 20_000  # characters. A feed may give a whole article in place of its abstract.
_EASTERNMOST_ZONE = timedelta(hours=14)
_TEXT_TYPES = ("text/plain", "text/html", "application/xhtml+xml")
_MEDIA_PREFIX = re.compile(r"""xmlns:(\w{1,32})\s*=\s*["']http://search\.yahoo\.com/mrss""")


@dataclass(frozen=True)
class Entry:
    """Its text is plain. One that can't be read has nothing."""

    id: str = ""  # its link as written, if it has no id
    title: str = ""
    abstract: str = ""
    category: str = ""
    url: str = ""
    published: FeedDate | None = None
    updated: FeedDate | None = None
    states_a_date: bool = False  # even one that can't be used


class FeedRow(TypedDict):
    """One article, as a row of a publisher's table."""

    id: str
    title: str  # HTML
    abstract: str  # HTML
    category: str  # HTML
    url: str
    published: str | None  # ISO 8601


def read_feed(content: bytes, label: object, charset: str = "") -> list[FeedRow]:
    """A feed's file, as rows of the articles table."""
    rows = []
    undated = 0
    for entry in parse_feed(content, label, charset):
        published = _past_time(entry.published) or _past_time(entry.updated)
        undated += entry.states_a_date and not published
        # The importer would skip a blank row without reporting it.
        title = entry.title if entry != Entry() else "(an entry that can't be read)"
        row = FeedRow(
            id=entry.id,
            title=html.escape(title, quote=False),
            abstract=html.escape(entry.abstract, quote=False),
            category=html.escape(entry.category, quote=False),
            url=entry.url,
            published=published,
        )
        rows.append(row)
    if undated:
        log.warning(
            "%s: entries whose date is unreadable, a placeholder, in the future or in an unknown "
            "zone count from when they were first seen (%s of them).",
            label,
            f"{undated:,}",
        )
    return rows


def _past_time(date: FeedDate | None) -> str | None:
    """A time that names no zone is left for the importer to place."""
    if date is None:
        return None
    latest = datetime.now(UTC)
    if date.moment.tzinfo is None:
        if date.names_a_zone:
            return None
        latest = latest.replace(tzinfo=None) + _EASTERNMOST_ZONE
    return date.moment.isoformat() if date.moment <= latest else None


def parse_feed(content: bytes, label: object, charset: str = "", url: str = "") -> list[Entry]:
    """All the entries, in their order.

    Args:
        content: The feed. Its first `MAX_FEED_BYTES + 1` bytes are enough.
        label: What to call it in an error.
        charset: The one that its server states.
        url: Where it came from. Without one, relative links start from its own address or site.

    Raises:
        UserError: It is too large, cut short, or not a feed.
    """
    if len(content) > MAX_FEED_BYTES:
        raise UserError(f"{label} is larger than {MAX_FEED_BYTES >> 20} MB. Split the feed.")
    text = feed_xml.decoded(content, charset)
    entries = _entries(text, label, url)
    if charset and not all(entry.id.isascii() for entry in entries):
        # An id follows from the bytes alone, so that a store never gets its article twice.
        unaided_text = feed_xml.decoded(content, charset="")
        unaided = entries if unaided_text == text else _entries(unaided_text, label, url)
        if len(unaided) == len(entries):
            pairs = zip(entries, unaided, strict=True)
            entries = [replace(entry, id=twin.id) for entry, twin in pairs]
    return entries


def _entries(text: str, label: object, url: str) -> list[Entry]:
    text = _with_media_set_apart(text)
    if feed_xml.is_sound(text):
        entries = _read_document(text, url)
        if entries is not None:
            return entries
    feed = feed_xml.split(text, label)
    return [_read_alone(entry, feed.frames, url) for entry in feed.entries]


def _with_media_set_apart(text: str) -> str:
    """Renames a picture's title and the like, which feedparser would take for the entry's."""
    prefixes = "|".join({"media", *_MEDIA_PREFIX.findall(text)})
    tag = rf"<(/?(?:{prefixes}):)(title|description|category|keywords)(?:\s[^<>]*?)?(/?)>"
    return re.sub(tag, r"<\1own_\2\3>", text)


def _read_alone(source: str, frames: list[Frame], url: str) -> Entry:
    entry = _read_in_frame(source, frames, url)
    mended = feed_xml.with_ampersands_escaped(source)  # feedparser makes "AT&T;" of "AT&T"
    if mended == source:
        return entry
    shown = _read_in_frame(mended, frames, url)
    return replace(shown, id=entry.id or shown.id)  # stores know it by the unmended id


def _read_in_frame(source: str, frames: list[Frame], url: str) -> Entry:
    for frame in frames:
        entries = _read_document(frame.opening + source + frame.closing, url)
        if entries and entries[0].id:
            return entries[0]
    return Entry()


def _read_document(text: str, url: str) -> list[Entry] | None:
    """None if it is not a feed, or if feedparser fails on it."""
    try:
        # Given the feed's address, feedparser would make a URL of each id as well.
        document = _parse(text, url="")
        if not document.get("version"):
            return None
        base = url or _stated_address(document.feed)
        located = _parse(text, base) if "xml:base" in text else document
        pairs = zip(document.entries, located.entries, strict=True)
        return [_entry(fields, _link(fields, with_base, base)) for fields, with_base in pairs]
    except Exception:  # an odd element can make it raise anything
        return None


def _parse(text: str, url: str) -> FeedParserDict:
    return feedparser.parse(
        io.BytesIO(text.encode()),
        response_headers={"content-type": "application/xml", "content-location": url},
        sanitize_html=False,
        resolve_relative_uris=False,
    )


def _stated_address(feed: FeedParserDict) -> str:
    own = [link.get("href", "") for link in feed.get("links", ()) if link["rel"] == "self"]
    addresses = [*own, feed.get("link", "")]
    return next((address for address in addresses if address.startswith("http")), "")


def _entry(fields: FeedParserDict, url: str) -> Entry:
    published = fields.get("published", "")
    updated = dict.get(fields, "updated", "")  # the entry's own `get` would give `published`
    title = _text_of(fields, "title") or plain_text(fields.get("media_own_title", ""))
    return Entry(
        id=fields.get("id") or fields.get("link", ""),
        title=title[:MAX_TEXT],
        abstract=_abstract(fields)[:MAX_TEXT],
        category=_category(fields)[:MAX_TEXT],
        url=url,
        published=read_date(published),
        updated=read_date(updated),
        states_a_date=bool(published or updated),
    )


def _link(fields: FeedParserDict, with_base: FeedParserDict, base: str) -> str:
    """`with_base` is the same entry, with any `xml:base` applied."""
    written = fields.get("link", "")
    is_only_its_id = all(link.get("href") != written for link in fields.get("links", ()))
    if is_only_its_id and not written.startswith(("http://", "https://", "/")):
        return ""
    if not written or written.startswith("#"):  # it would lead to the feed itself
        return ""
    try:
        return urljoin(base, with_base["link"])
    except ValueError:
        return ""


def _abstract(fields: FeedParserDict) -> str:
    summary = _text_of(fields, "summary")
    if summary:
        return summary
    for content in fields.get("content", ()):
        if content["type"] in _TEXT_TYPES:
            return _plain(content["value"], content["type"])
    # A video's description is about the entry, but a picture's is its caption or its credit.
    for media in fields.get("media_content", ()):
        kind = media.get("medium") or media.get("type") or "image"
        if not kind.startswith("image"):
            return plain_text(fields.get("media_own_description", ""))
    return ""


def _category(fields: FeedParserDict) -> str:
    names = (tag["label"] or tag["term"] or "" for tag in fields.get("tags", ()))
    return next(filter(None, map(plain_text, names)), "")


def _text_of(fields: FeedParserDict, name: str) -> str:
    detail = fields.get(f"{name}_detail")  # a summary that was copied from the content has none
    return _plain(fields[name], detail["type"]) if detail else ""


def _plain(text: str, content_type: str) -> str:
    if content_type == "text/plain":
        text = html.escape(html.unescape(text))
    return plain_text(text)
