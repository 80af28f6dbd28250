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


def page_key(url: str) -> int | None:
    """The same for all URLs of one page. A blank URL, or a front page's, is of no article."""
    if not url:
        return None
    path = address(url.strip()).path_and_query
    return None if path == _FRONT_PAGE else hash_id(path)


class PageIndex:
    """Finds an id by a URL and a market. Of those that fit alike, the first one added is found.

    As in a publisher's tables, a URL with no host matches its path on any one host.
    """

    def __init__(self) -> None:
        self._ids: dict[str, dict[str, dict[str, str]]] = {}  # by path, host and market

    def add(self, id: str, url: str, market: str) -> None:
        host, path = address(url.strip())
        by_host = self._ids.setdefault(path, {})
        by_host.setdefault(host, {}).setdefault(market, id)

    def find(self, url: str, market: str) -> str | None:
        """In that market, or else where either names none."""
        host, path = address(url.strip())
        by_host = self._ids.get(path, {})
        if not host and len(by_host) == 1:
            (host,) = by_host
        by_market = by_host.get(host) or by_host.get("", {})
        if not market and market not in by_market:
            return next(iter(by_market.values()), None)
        return by_market.get(market) or by_market.get("")


def shared_urls(urls_and_titles: Iterable[tuple[str, str]]) -> set[str]:
    """Those that entries with different titles link to, as a podcast's episodes may."""
    titles = defaultdict(set)
    addresses = {}
    for url, title in urls_and_titles:
        addresses[url] = address(url.strip())
        titles[addresses[url]].add(title)
    return {url for url, page in addresses.items() if len(titles[page]) > 1}
