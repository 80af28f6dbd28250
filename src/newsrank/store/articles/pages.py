"""Telling by their URLs that two records are of one page."""

import re
from collections import defaultdict
from collections.abc import Iterable

from newsrank.core.hashing import hash_id
from newsrank.data.markup import address

_URI = re.compile(r"(https?://|tag:|urn:)", re.IGNORECASE)
_FRONT_PAGE = address("/").path_and_query


def is_feed_id(id: str) -> bool:
    """A guess, for where the source is not recorded: feeds name their entries by URIs."""
    return _URI.match(id) is not None


def page_key(url: str | None) -> int | None:
    """The same for all URLs of one page. A blank URL, or a front page's, is of no article."""
    path = address((url or "").strip()).path_and_query
    return None if path == _FRONT_PAGE else hash_id(path)


def is_same_page(url: str, other_url: str) -> bool:
    """As in a publisher's tables, a URL with no host matches that path on any host."""
    one = address(url.strip())
    other = address(other_url.strip())
    hosts_agree = one.host == other.host or not one.host or not other.host
    return hosts_agree and one.path_and_query == other.path_and_query


def shared_urls(urls_and_titles: Iterable[tuple[str, str]]) -> set[str]:
    """Those that entries with different titles link to, as a podcast's episodes may."""
    titles = defaultdict(set)
    addresses = {}
    for url, title in urls_and_titles:
        addresses[url] = address(url.strip())
        titles[addresses[url]].add(title)
    return {url for url, page in addresses.items() if len(titles[page]) > 1}
