"""Titles as plain text, and addresses without what varies between visits."""

import html
import re
from typing import NamedTuple
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

# Only known tags are markup: "<Parasite>" and "x < y" are text.
_BLOCK_TAGS = (
    "br|p|div|li|ul|ol|h[1-6]|tr|td|th|table|blockquote|figure|figcaption|img|hr|section|article"
    "|iframe"
)
_INLINE_TAGS = (
    "a|b|i|u|s|em|strong|span|small|big|sub|sup|font|mark|code|q|cite|abbr|time|wbr|nobr|del|ins"
)
_TAG = re.compile(
    rf"""
    </?
    (?: (?P<block>{_BLOCK_TAGS}) | {_INLINE_TAGS} )
    (?: \s[^<>]* | / )?                             # attributes, or the slash of <br/>
    >
    """,
    re.IGNORECASE | re.VERBOSE,
)
_HIDDEN = re.compile(
    r"""
      <(script|style)\b[^<>]*> [^<]* </\1>
    | <!-- [^<]*? -->
    | <!\[CDATA\[ | \]\]>                           # the brackets alone: what they hold is text
    """,
    re.IGNORECASE | re.VERBOSE,
)
_ENTITY = re.compile(r"&(?:amp;)?#?\w{1,32};")  # feeds often escape one twice, as in "&amp;quot;"
_TRACKING_PARAMETER = re.compile(
    r"""
      (utm|mc|pk|mtm|hsa|at|ns|wt)[_.].*            # campaigns
    | [a-z]*clid | [gw]braid                        # clicks on advertisements
    | _ga | _gl | _hs\w+ | igshid
    | ref | ref_src | referrer | cmpid | ocid | smid | amp
    """,
    re.IGNORECASE | re.VERBOSE,
)


class Address(NamedTuple):
    host: str  # "" if the URL has none
    path_and_query: str


def plain_text(text: str) -> str:
    text = _HIDDEN.sub("", text)
    text = _TAG.sub(_space_if_block, text)
    text = _ENTITY.sub(_unescaped, text)
    return " ".join(text.split())


def address(url: str) -> Address:
    """A URL less its scheme, "www.", fragment and tracking parameters."""
    starts_with_host = "//" not in url and not url.startswith("/")
    try:
        parts = urlsplit(f"//{url}" if starts_with_host else url)
    except ValueError:
        return Address("", url)
    host = (parts.hostname or "").removeprefix("www.")
    path = unquote(parts.path).rstrip("/")
    parameters = parse_qsl(parts.query, keep_blank_values=True)
    kept = [(name, value) for name, value in parameters if not _TRACKING_PARAMETER.fullmatch(name)]
    return Address(host, f"{path}?{urlencode(sorted(kept))}")


def _space_if_block(tag: re.Match[str]) -> str:
    return " " if tag["block"] else ""


def _unescaped(entity: re.Match[str]) -> str:
    escaped_once = entity[0].replace("&amp;", "&")
    return html.unescape(escaped_once)
