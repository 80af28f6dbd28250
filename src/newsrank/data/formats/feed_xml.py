"""A feed's bytes as XML in which one entry's faults can't harm the others."""

import codecs
import json
import re
from itertools import pairwise
from typing import NamedTuple
from xml.parsers import expat

from newsrank.core.errors import UserError
from newsrank.data.markup import NOT_ALLOWED_IN_XML, with_valid_references

MAX_FEED_BYTES = 32 << 20

_DECLARATION = re.compile(r"\A<\?xml[^<>]*>")
_DECLARED_CHARSET = re.compile(rb"""\s*<\?xml[^<>]*encoding\s*=\s*["']([-\w]+)""")
# Servers and templates state these, and the UTFs, whatever the text is in.
_DEFAULT_CHARSETS = ("ascii", "iso8859-1")
# Browsers read these charsets as their supersets, and sites rely on it.
_SUPERSETS = {"gb2312": "gb18030", "gbk": "gb18030", "shift_jis": "cp932", "euc_kr": "cp949"}
_ESCAPED_BYTES = re.compile("[\udc80-\udcff]+")  # as `surrogateescape` leaves them

_ROOT = re.compile(
    r"<(?P<name>(?P<prefix>\w{1,32}:)?(?:rss|feed|rdf|channel))(?:\s[^<>]{0,8000})?>", re.IGNORECASE
)
# CDATA and comments. One that is not closed before the next one begins has no end.
_QUOTED = re.compile(
    r"""
      <!\[CDATA\[ .*? (?: (?P<cdata_end> \]\]> ) | (?= <!\[CDATA\[ ) | \Z )
    | <!--        .*? (?: (?P<comment_end> --> ) | (?= <!-- )        | \Z )
    """,
    re.DOTALL | re.VERBOSE,
)
_CDATA_OR_BARE_AMPERSAND = re.compile(
    r"(?P<cdata><!\[CDATA\[.*?(?:\]\]>|\Z))|&(?!#?\w+;)", re.DOTALL
)


class Frame(NamedTuple):
    """Around an entry, it makes a feed of that entry alone."""

    opening: str
    closing: str


class SplitFeed(NamedTuple):
    entries: list[str]
    frames: list[Frame]  # the feed's whole head, and then, in case that is broken, its root alone


def decoded(content: bytes, charset: str) -> str:
    """The text, less its XML declaration and what XML forbids. `charset` may be "" or wrong."""
    text = _text(content, charset)
    text = _DECLARATION.sub("", text)
    return NOT_ALLOWED_IN_XML.sub(" ", with_valid_references(text))


def _text(content: bytes, charset: str) -> str:
    unicode_form = json.detect_encoding(content)  # by the first bytes, which serves XML too
    if unicode_form.startswith(("utf-16", "utf-32")):
        return content.decode(unicode_form, "replace")
    if unicode_form == "utf-8-sig" or _is_mostly_utf8(content):
        return _from_utf8(content)

    declaration = _DECLARED_CHARSET.match(content)
    declared = declaration[1].decode() if declaration else ""
    stated = [_codec(charset), _codec(declared)]
    for codec in stated:
        if codec and not codec.startswith("utf-") and codec not in _DEFAULT_CHARSETS:
            return content.decode(_SUPERSETS.get(codec, codec), "replace")
    return _from_utf8(content) if "utf-8" in stated else content.decode("cp1252", "replace")


def _codec(charset: str) -> str:
    """Python's name for it, or "" if it is no charset."""
    try:
        b"<".decode(charset, "replace")
    except (LookupError, ValueError):
        return ""
    return codecs.lookup(charset).name


def _from_utf8(content: bytes) -> str:
    """Bytes that are not UTF-8 were most likely pasted in from Windows."""
    return _ESCAPED_BYTES.sub(_as_western, content.decode("utf-8-sig", "surrogateescape"))


def _is_mostly_utf8(content: bytes) -> bool:
    """Judged by the bytes outside ASCII, which in other charsets seldom form UTF-8 by chance."""
    valid_text = content.decode("utf-8", "ignore")
    valid_bytes = len(valid_text.encode())
    continuation_bytes = valid_bytes - len(valid_text)
    stray_bytes = len(content) - valid_bytes
    return continuation_bytes > stray_bytes


def _as_western(escaped: re.Match[str]) -> str:
    return escaped[0].encode("utf-8", "surrogateescape").decode("cp1252", "replace")


def is_sound(text: str) -> bool:
    # To XML, CDATA that is left open ends where a later entry's does, and swallows that entry.
    if text.count("<![CDATA[") > text.count("]]>"):
        return False
    try:
        expat.ParserCreate(namespace_separator=" ").Parse(text, True)
    except expat.ExpatError:
        return False
    return True


def with_ampersands_escaped(text: str) -> str:
    """Those that begin no reference, as in "AT&T"."""
    return _CDATA_OR_BARE_AMPERSAND.sub(lambda found: found["cdata"] or "&amp;", text)


def split(text: str, label: object) -> SplitFeed:
    """Finds the entries by their start tags alone, so the text needn't be well-formed."""
    markup = _QUOTED.sub(_blanked_if_closed, text)
    root = _ROOT.search(markup)
    if root is None:
        raise _not_a_whole_feed(label, "no feed in it")
    root_end = _last_end_tag(markup, root["name"])
    if root_end is None:
        raise _not_a_whole_feed(label, "it is cut short")

    prefix = root["prefix"] or ""
    entry_tag = re.compile(rf"<((?:{prefix})?(?:item|entry))[\s>]", re.IGNORECASE)
    start_tags = list(entry_tag.finditer(markup, root.end(), root_end.start()))
    entries = []
    for start_tag, following in pairwise([*start_tags, root_end]):
        span = slice(start_tag.start(), following.start())
        end_tag = _last_end_tag(markup[span], start_tag[1])
        length = end_tag.start() if end_tag else None
        entries.append(f"{text[span][:length]}</{start_tag[1]}>")

    frames = [Frame(root[0], root_end[0])]
    head_length = start_tags[0].start() if start_tags else root_end.start()
    if head_length * len(entries) <= MAX_FEED_BYTES:  # it is parsed again with each entry
        head = markup[root.end() : head_length]
        channel_end = "</channel>" if head.count("<channel") > head.count("</channel") else ""
        frames.insert(0, Frame(text[:head_length], channel_end + root_end[0]))
    return SplitFeed(entries, frames)


def _not_a_whole_feed(label: object, problem: str) -> UserError:
    return UserError(f"{label} is not a whole RSS or Atom feed ({problem}). Check its source.")


def _blanked_if_closed(quoted: re.Match[str]) -> str:
    is_closed = quoted["cdata_end"] or quoted["comment_end"]
    return " " * len(quoted[0]) if is_closed else quoted[0]


def _last_end_tag(markup: str, name: str) -> re.Match[str] | None:
    end_tags = re.finditer(rf"</{name}\s*>", markup, re.IGNORECASE)
    return max(end_tags, key=re.Match.start, default=None)
