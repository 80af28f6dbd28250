"""Titles as plain text, and addresses without what varies between visits."""

import html
import re
import sys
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
_REFERENCE = re.compile(r"&(?:amp;)?#(?:x(?P<hex>[0-9a-f]+)|(?P<decimal>[0-9]+));", re.IGNORECASE)
_LONGEST_REFERENCE = 20  # characters
_SURROGATES = range(0xD800, 0xE000)
_SURROGATE_RUN = re.compile("[\ud800-\udfff]+")
NOT_ALLOWED_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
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
    text = _ENTITY.sub(_unescaped, with_valid_references(text))
    return " ".join(text.split())


def with_valid_references(text: str) -> str:
    """Mends character references that name no character, such as an emoji's two UTF-16 halves."""
    if "#" not in text:
        return text
    text = _REFERENCE.sub(_mended, text)
    return _SURROGATE_RUN.sub(_paired, text)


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


def _mended(reference: re.Match[str]) -> str:
    if len(reference[0]) > _LONGEST_REFERENCE:
        return "\N{REPLACEMENT CHARACTER}"
    code = int(reference["hex"], 16) if reference["hex"] else int(reference["decimal"])
    if code > sys.maxunicode:
        return "\N{REPLACEMENT CHARACTER}"
    if code in _SURROGATES:
        return chr(code)
    return " " if NOT_ALLOWED_IN_XML.match(chr(code)) else reference[0]


def _paired(surrogates: re.Match[str]) -> str:
    return surrogates[0].encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")


def _unescaped(entity: re.Match[str]) -> str:
    escaped_once = entity[0].replace("&amp;", "&")
    return html.unescape(escaped_once)
