"""Articles from RSS and Atom."""

import html
import io
from datetime import UTC, datetime
from typing import Any

import feedparser

from newsrank.core.errors import UserError

MAX_FEED_BYTES = 32 << 20


def read_feed(content: bytes, label: object) -> list[dict[str, Any]]:
    """Titles and abstracts are HTML. An entry with no id is known by its link."""
    if len(content) > MAX_FEED_BYTES:
        raise UserError(f"{label} is larger than {MAX_FEED_BYTES >> 20} MB. Split the feed.")
    feed = feedparser.parse(io.BytesIO(content), sanitize_html=False, resolve_relative_uris=False)
    cut_short = "no element found" in str(feed.get("bozo_exception")) or "unclosed" in str(
        feed.get("bozo_exception")
    )
    if not feed.get("version") or cut_short:
        raise UserError(
            f"{label} is not a whole RSS or Atom feed ({feed.get('bozo_exception', 'no feed in it')})."
        )
    return [_article(entry) for entry in feed.entries]


def _article(entry: Any) -> dict[str, Any]:
    def markup(name: str) -> str:
        is_text = entry.get(f"{name}_detail", {}).get("type") == "text/plain"
        return html.escape(html.unescape(entry[name])) if is_text else entry.get(name, "")

    published = entry.get("published_parsed") or dict.get(entry, "updated_parsed")
    tags = [tag["term"] for tag in entry.get("tags", ()) if tag.get("term")]
    return {
        "id": entry.get("id") or entry.get("link"),
        "title": markup("title"),
        "abstract": markup("summary"),
        "category": tags[0] if tags else "",
        "url": entry.get("link", ""),
        "published": published
        and datetime(*published[:5], min(published[5], 59), tzinfo=UTC).isoformat(),  # type: ignore[misc]
    }
