"""Titles as plain text, and addresses without what varies between visits."""

import html
import re
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

_BLOCKS = "br|p|div|li|ul|ol|h[1-6]|tr|td|th|table|blockquote|figure|figcaption|img|hr|section|article|iframe"
_INLINE = (
    "a|b|i|u|s|em|strong|span|small|big|sub|sup|font|mark|code|q|cite|abbr|time|wbr|nobr|del|ins"
)
_HIDDEN = re.compile(r"<(script|style)\b[^<>]*>[^<]*</\1>|<!--[^<]*?-->|<!\[CDATA\[|\]\]>", re.I)
_TAG = re.compile(
    rf"</?(?:({_BLOCKS})|{_INLINE})(?:\s[^<>]*|/)?>", re.I
)  # "<Parasite>" and "x < y" are text
_ENTITY = re.compile(r"&(?:amp;)?#?\w{1,32};")
_TRACKING = re.compile(
    r"(utm|mc|pk|mtm|hsa|at|ns|wt)[_.].*|[a-z]*clid|[gw]braid|_ga|_gl|_hs\w+|igshid|ref|ref_src|referrer|cmpid|ocid|smid|amp",
    re.I,
)


def plain_text(text: str) -> str:
    text = _TAG.sub(lambda tag: " " if tag[1] else "", _HIDDEN.sub("", text))
    text = _ENTITY.sub(
        lambda entity: html.unescape(
            entity[0].replace("&amp;", "&") if entity[0] != "&amp;" else "&"
        ),
        text,
    )
    return " ".join(text.split())


def address(url: str) -> tuple[str, str]:
    """The host, if any, and the rest, less the fragment and tracking parameters."""
    try:
        parts = urlsplit(url if "//" in url or url.startswith("/") else f"//{url}")
    except ValueError:
        return "", url
    query = sorted(
        pair
        for pair in parse_qsl(parts.query, keep_blank_values=True)
        if not _TRACKING.fullmatch(pair[0])
    )
    return (parts.hostname or "").removeprefix(
        "www."
    ), f"{unquote(parts.path).rstrip('/')}?{urlencode(query)}"
