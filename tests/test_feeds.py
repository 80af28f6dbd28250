"""Feeds as sites really send them, imported from files and polled from servers on loopback."""

import gzip
import logging
import sqlite3
import threading
import time
import tracemalloc
import zlib
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import pairwise

import pytest
from helpers import eventually
from servers import query

import newsrank
from newsrank.core.time import to_time
from newsrank.serving import feed_download
from newsrank.store import feeds

TOKEN = "s3cret-t0ken"
MEDIA = "http://search.yahoo.com/mrss/"
NAMESPACES = f"xmlns:media='{MEDIA}' xmlns:content='http://purl.org/rss/1.0/modules/content/'"


def item(id, more="", title=None):
    title = title or f"Story {id}"
    return f"<item><guid isPermaLink='false'>{id}</guid><title>{title}</title>{more}</item>"


def dated(id, date):
    return item(id, f"<pubDate>{date}</pubDate>")


def rss(*items, namespaces=NAMESPACES):
    return f"<rss version='2.0' {namespaces}><channel>{''.join(items)}</channel></rss>"


def entry(id, more="", attributes=""):
    return f"<entry {attributes}><id>{id}</id><title>Story {id}</title>{more}</entry>"


def atom(*entries, attributes=""):
    return f"<feed xmlns='http://www.w3.org/2005/Atom' {attributes}>{''.join(entries)}</feed>"


def as_bytes(content):
    return content.encode() if isinstance(content, str) else content


@pytest.fixture
def imported(tmp_path):
    """`imported(feed)` gives the articles of a dataset made from it, by id."""
    clicks = [
        {"user": f"u{n % 3}", "article": "clicked", "time": f"2024-03-{n + 12}T12:00:00Z"}
        for n in range(12)
    ]

    def load(content, **options):
        path = tmp_path / "feed.xml"
        path.write_bytes(as_bytes(content))
        data = newsrank.load_tables([path, [{"id": "clicked", "title": "C"}]], clicks, **options)
        return {row["id"]: row for row in data.articles.to_dicts() if row["id"] != "clicked"}

    return load


def column(articles, name):
    return {id: article[name] for id, article in articles.items()}


def test_a_date_is_the_right_time_or_none(imported, caplog):
    nine_in_utc = [
        "Mon, 11 Mar 2024 10:00:00 CET",
        "Mon, 11 Mar 2024 11:00:00 CEST",
        "Mon, 11 Mar 2024 10:00:00 BST",
        "Mon, 11 Mar 2024 18:00:00 JST",
        "Mon, 11 Mar 2024 19:30:00 ACDT",
        "Mon, 11 Mar 2024 04:00:00 EST",
        "Mon, 11 Mar 2024 05:00 AM ET",
        "Mon,11 Mar 24 14:30:00 +0530",
        "Mon, 11 Mar 2024 10:00:00 GMT+1",
        "Mon, 11 Mar 2024 10:00:00 +0100 (CET)",
        "Mon, 11 Mar 2024 10:00:00 Europe/Copenhagen",
        "Monday, March 11, 2024 - 10:00",
        "Mon Mar 11 10:00:00 CET 2024",
        "2024-03-11T14:30:00.000+0530",
        "2024-03-11T05:30:00-03:30",
        "2024-03-11 18:00:00 KST",
        "2024-03-11 10:00:00",
        "20240311T090000Z",
    ]
    unusable = [
        "Mon, 11 Mar 2024 14:30:00 IST",
        "Thu, 01 Jan 1970 00:00:00 +0000",
        "Wed, 31 Dec 69 19:00:00 EST",
        "Mon, 01 Jan 0001 00:00:00 GMT",
        "Wed, 30 Nov -0001 00:00:00 +0000",
        "0000-00-00T00:00:00Z",
        "2024-02-30T10:00:00Z",
        "2024-03-11T10:00:00+99:00",
        "2098-03-11T10:00:00Z",
        "9999-12-31T23:59:59Z",
        "yesterday",
    ]
    feed = rss(*(dated(date, date) for date in nine_in_utc + unusable))
    articles = imported(feed, timezone="Europe/Copenhagen")
    expected = dict.fromkeys(nine_in_utc, datetime(2024, 3, 11, 9, tzinfo=UTC))
    assert column(articles, "published") == expected | dict.fromkeys(unusable)
    assert f"first seen ({len(unusable)} of them)" in caplog.text


@pytest.mark.parametrize(
    ("bad", "title"),
    [
        (item("bad", title="Hi &#55357;&#56832;"), "Hi 😀"),
        (item("bad", title="<![CDATA[Hi &#xD83D;&#xDE00;]]>"), "Hi 😀"),
        (item("bad", title="Hi &amp;#55357;&amp;#56832;"), "Hi 😀"),
        (item("bad", title="Hi &#55357; &#99999999999;"), "Hi \ufffd \ufffd"),
        (item("bad", title=f"Hi &#{'9' * 5000};"), "Hi \ufffd"),
        (item("bad", title="Hi&#0;there\x0byou\0all"), "Hi there you all"),
        (item("bad", title="Q&A&nbsp;now, 1 < 2"), "Q&A now, 1 < 2"),
        (item("bad", "<description><![CDATA[never closed</description>"), "Story bad"),
        (item("bad", "<description><p>never closed<br></description>"), "Story bad"),
        (item("bad", "<!-- never closed"), "Story bad"),
        (item("bad", "<x:y/><description><![CDATA[<item> </rss>]]></description>"), "Story bad"),
        (item("bad").removesuffix("</item>"), "Story bad"),
        (item("bad", f"<content:encoded>{'word ' * 30_000}</content:encoded>"), "Story bad"),
        (item("bad", "<link>http://[broken</link>"), "Story bad"),
        (item("bad", "<tags>a</tags><links>b</links><link>c</link><content/>"), None),
        ("<item><title><![CDATA[never closed</title></item>", None),
    ],
    ids=lambda value: str(value)[42:82],
)
def test_a_bad_entry_harms_no_other(imported, bad, title):
    good = "<description><![CDATA[<p>Rød grød</p>]]></description>"
    articles = imported(rss(item("a?b&amp;c", good), bad, item("z", good)))
    assert articles.pop("bad", {}).get("title") == title
    assert column(articles, "abstract") == {"a?b&c": "Rød grød", "z": "Rød grød"}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (rss(item("a"), item("b"))[:-30], "cut short"),
        (rss(item("a", title="Q&A"), item("b"))[:-30], "cut short"),
        ("<html><body>Sign in</body></html>", "no feed in it"),
    ],
)
def test_what_is_no_whole_feed_is_refused(imported, content, cause):
    with pytest.raises(newsrank.UserError, match=cause):
        imported(content)


def test_a_pictures_text_is_not_the_articles(imported):
    def picture(prefix):
        return (
            f"<{prefix}:content url='a.jpg'><{prefix}:keywords>sky, sea</{prefix}:keywords>"
            f"<{prefix}:description type='plain'>Photo: Ann</{prefix}:description>"
            f"</{prefix}:content><source url='x'>Wire</source>"
            f"<{prefix}:title>A picture</{prefix}:title>"
        )

    text = "<description>The lead</description><category>Sport</category>"
    video = "<media:content type='video/mp4'/><media:description>A film</media:description>"
    feed = rss(
        item("before", picture("media") + text),
        item("after", text + picture("media")),
        item("prefixed", picture("m") + text),
        item("content", picture("media") + "<content:encoded>The body</content:encoded>"),
        item("alone", picture("media")),
        item("video", video),
        namespaces=f"{NAMESPACES} xmlns:m='{MEDIA}'",
    )
    shown = [(row["title"], row["abstract"], row["category"]) for row in imported(feed).values()]
    assert shown == [
        ("Story before", "The lead", "Sport"),
        ("Story after", "The lead", "Sport"),
        ("Story prefixed", "The lead", "Sport"),
        ("Story content", "The body", ""),
        ("Story alone", "", ""),
        ("Story video", "A film", ""),
    ]


def test_a_files_labels_and_relative_links(imported):
    articles = imported(
        atom(
            "<link rel='self' href='https://news.example/feeds/all'/>",
            entry("1", "<link href='/one'/><category term='17' label='Sport &amp; play'/>"),
            entry("2", "<category term='sport'/>"),
        )
    )
    assert column(articles, "url") == {"1": "https://news.example/one", "2": ""}
    assert column(articles, "category") == {"1": "Sport & play", "2": "sport"}


@dataclass
class Reply:
    body: bytes | str = b""
    headers: dict = field(default_factory=dict)
    status: int = 200


@dataclass
class Site:
    """A feed server. A reply may be a function of the request's headers."""

    url: str = ""
    replies: dict = field(default_factory=dict)
    requests: list = field(default_factory=list)  # (time, path, headers)

    def times(self, path):
        return [moment for moment, asked, _ in self.requests if asked == path]

    def wait_for_a_whole_poll(self, path):
        """A poll's turn ends before the next begins."""
        before = len(self.times(path))
        eventually(lambda: len(self.times(path)) >= before + 2)


@contextmanager
def serving(site):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            path = self.path.partition("?")[0]
            site.requests.append((time.time(), path, self.headers))
            reply = site.replies[path]
            if callable(reply):
                reply = reply(self.headers)
            body = as_bytes(reply.body)
            self.send_response(reply.status)
            for name, value in ({"content-length": len(body)} | reply.headers).items():
                self.send_header(name, value)
            self.end_headers()
            with suppress(ConnectionError):  # the poller needn't read it all
                self.wfile.write(body)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        site.url = f"http://127.0.0.1:{server.server_port}"
        yield site
        server.shutdown()


@pytest.fixture
def site():
    with serving(Site()) as started:
        yield started


@pytest.fixture
def poll(serve, models, site):
    """Starts a server that polls these paths of the site."""

    def start(*paths, **options):
        options.setdefault("feed_seconds", 0.05)
        return serve(models("trending"), feeds=[site.url + path for path in paths], **options)

    return start


@pytest.fixture
def stored(tmp_path):
    """`stored(column)` is that column of the store's articles, by id."""
    return lambda name: dict(
        query(f"sqlite:///{tmp_path}/store.db", f"SELECT id, {name} FROM articles")
    )


def test_a_feeds_date_never_hides_or_rejuvenates_an_article(site, poll, stored):
    now = datetime.now(UTC).replace(microsecond=0)

    def at(zone="GMT", **shift):
        return f"{now + timedelta(**shift):%d %b %Y %H:%M:%S} {zone}"

    fresh = [
        dated("jst", at("JST", hours=8)),
        dated("india", at("IST", hours=5)),
        dated("china", at("CST", hours=8)),
        dated("east", at("", hours=9)),
        dated("west", at("", hours=-76)),
        dated("future", at(days=30)),
        dated("placeholder", "Thu, 01 Jan 1970 00:00:00 GMT"),
        dated("zero", "0000-00-00T00:00:00Z"),
    ]
    old = [dated("old", at(days=-4)), dated("zoneless", at("", days=-9))]
    site.replies["/rss"] = Reply(rss(*fresh, *old))
    site.replies["/atom"] = Reply(atom(entry("edited", f"<updated>{at(days=-4)}</updated>")))
    server = poll("/rss", "/atom")
    eventually(lambda: server.metric("articles") == 11)
    shown = {"jst", "india", "china", "east", "west", "future", "placeholder", "zero"}
    assert set(server.ids(k=20)) == shown
    assert stored("published")["jst"] == to_time(now - timedelta(hours=1))

    before = stored("published")
    site.replies["/rss"] = Reply(rss(dated("old", at()), dated("future", at(hours=-2))))
    site.replies["/atom"] = Reply(atom(entry("edited", f"<updated>{at(hours=-1)}</updated>")))
    site.wait_for_a_whole_poll("/rss")
    site.wait_for_a_whole_poll("/atom")
    assert stored("published") == before | {"future": to_time(now - timedelta(hours=2))}
    assert server.metric("feed_failures_total") == 0


def test_text_is_read_in_the_right_charset(site, poll, stored):
    cases = [  # the title, its charset, the header's, and the declaration's
        ("Привет, мир", "koi8-r", "KOI8-R", None),
        ("Привет, мир", "cp1251", '"windows-1251"', "utf-8"),
        ("Привет, мир", "cp1251", "ISO-8859-1", "windows-1251"),
        ("Привет, мир", "cp1251", None, "windows-1251"),
        ("Привет, мир", "utf-8", "windows-1251", "utf-8"),
        ("Zażółć gęślą", "iso-8859-2", "iso-8859-2", "iso-8859-1"),
        ("東京のニュース①", "cp932", "Shift_JIS", None),
        ("東京のニュース", "iso-2022-jp", "iso-2022-jp", None),
        ("„Groß“ für 5 €", "cp1252", "iso-8859-1", None),
        ("Rød grød", "latin-1", "utf-8", "utf-8"),
        ("Rød grød", "utf-8", "no-such-charset", "utf-16"),
        ("Rød grød", "utf-8-sig", "koi8-r", None),
        ("Rød grød", "utf-16", "utf-8", "utf-16"),
    ]
    expected = {}
    for number, (title, charset, in_header, declared) in enumerate(cases):
        declaration = f"<?xml version='1.0' encoding='{declared}'?>" if declared else ""
        content = (declaration + rss(item(number, title=title))).encode(charset)
        content_type = f"text/xml; charset={in_header}" if in_header else "text/xml"
        site.replies[f"/{number}"] = Reply(content, {"content-type": content_type})
        expected[str(number)] = title

    mixed = rss(item("good", title="It’s"), item("pasted", title="#")).encode()
    mixed = mixed.replace(b"#", "Blåbærgrød".encode("cp1252"))
    site.replies["/mixed"] = Reply(mixed, {"content-type": "text/xml; charset=utf-8"})
    expected |= {"good": "It’s", "pasted": "Blåbærgrød"}
    # The header has no say in an id, which is thus the same as when the file is imported.
    cyrillic_id = rss(item("мир", title="Мир")).encode("cp1251")
    site.replies["/id"] = Reply(cyrillic_id, {"content-type": "text/xml; charset=cp1251"})
    expected["ìèð"] = "Мир"

    server = poll(*site.replies, feed_seconds=60)
    eventually(lambda: server.metric("articles") == len(expected))
    assert stored("title") == expected


def test_links_follow_redirects_and_bases_while_ids_and_tokens_stay_out(
    site, serve, models, stored, tmp_path, caplog
):
    caplog.set_level(logging.DEBUG)
    site.replies["/old"] = Reply(status=301, headers={"location": f"/news/feed?key={TOKEN}"})
    site.replies["/news/feed"] = Reply(
        rss(
            "<item><guid>1</guid><title>One</title><link>one?a=1&amp;b=2</link></item>",
            "<item><title>Two</title><link>/two</link></item>",
            "<item><guid>3</guid><title>Three</title></item>",
            item("4", "<link>#top</link>"),
        )
    )
    site.replies["/atom"] = Reply(
        atom(
            entry("urn:5", "<link href='five'/>", "xml:base='2024/'"),
            entry("urn:6", "<link href='six'/>", "xml:base='https://other.example/a/'"),
            entry("urn:7", "<link href='../seven'/>"),
            attributes="xml:base='/sport/'",
        )
    )
    site.replies["/gone"] = Reply(status=410)
    with_password = site.url.replace("//", f"//desk:{TOKEN}@")
    addresses = [f"{with_password}{path}?key={TOKEN}" for path in ("/old", "/atom", "/gone")]
    server = serve(models("trending"), feeds=[*addresses, f"http://127.0.0.1:{TOKEN}/"])
    eventually(lambda: server.metric("articles") == 7 and server.metric("feed_failures_total") == 2)
    assert stored("url") == {
        "1": f"{site.url}/news/one?a=1&b=2",
        "/two": f"{site.url}/two",
        "3": "",
        "4": "",
        "urn:5": f"{site.url}/sport/2024/five",
        "urn:6": "https://other.example/a/six",
        "urn:7": f"{site.url}/seven",
    }
    eventually(lambda: "Its status was 410" in caplog.text)
    assert TOKEN not in caplog.text
    with closing(sqlite3.connect(tmp_path / "store.db")) as db:
        assert TOKEN not in "".join(db.iterdump())


def test_every_kind_of_failure_counts_and_no_bomb_is_unpacked(site, poll, stored):
    packer = zlib.compressobj(wbits=31)
    spaces = b" " * (1 << 20)
    bomb = b"".join(packer.compress(spaces) for _ in range(200)) + packer.flush()
    gzipped = {"content-encoding": "gzip"}
    whole = rss(item("a"))
    failures = [
        Reply(status=500),
        Reply(status=304),
        Reply(status=302, headers={"location": "/feed"}),
        Reply(status=302, headers={"location": "http://127.0.0.1:port/"}),
        Reply(),
        Reply("<html>Sign in</html>"),
        Reply(whole[:-20]),
        Reply(whole, {"content-length": 5000}),
        Reply(gzip.compress(whole.encode())[:-30], gzipped),
        Reply(b"\x1f\x8b damaged", gzipped),
        Reply(bomb, gzipped),
        Reply(rss(item("x" * 600), item("long", f"<category>{'x' * 300}</category>"))),
    ]
    redirect = Reply(bomb, gzipped | {"location": "/packed"}, status=302)
    site.replies["/packed"] = Reply(gzip.compress(rss(item("packed")).encode()), gzipped)
    site.replies["/feed"] = redirect
    server = poll("/feed")
    eventually(lambda: server.ids() == ["packed"])
    assert server.metric("feed_failures_total") == 0
    assert site.requests[0][2]["accept-encoding"] == "gzip"

    tracemalloc.start()
    try:
        for failure in failures:
            before = server.metric("feed_failures_total")
            site.replies["/feed"] = failure
            eventually(lambda before=before: server.metric("feed_failures_total") > before)
            site.replies["/feed"] = redirect
            site.wait_for_a_whole_poll("/packed")
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < 150 << 20
    assert stored("category") == {"packed": "", "long": ""}


def test_servers_take_turns_and_ask_only_for_changes(site, poll, store):
    interval = 0.3
    version = {"etag": 'W/"første"', "last-modified": "Mon, 11 Mar 2024 09:00:00 GMT"}

    def conditional(headers):
        asked = {"etag": headers["if-none-match"], "last-modified": headers["if-modified-since"]}
        return Reply(status=304) if asked == version else Reply(rss(item("a")), version)

    site.replies["/feed"] = conditional
    servers = [poll("/feed", store=store, feed_seconds=interval) for _ in range(2)]
    for _ in range(3):
        site.wait_for_a_whole_poll("/feed")
    assert [server.ids() for server in servers] == [["a"], ["a"]]
    assert sum(conditional(headers).status == 200 for _, _, headers in site.requests) == 1
    gaps = [later - earlier for earlier, later in pairwise(site.times("/feed"))]
    assert min(gaps) > 0.9 * interval
    assert servers[0].metric("feed_failures_total") == 0

    servers[0].stop()
    site.replies["/feed"] = Reply(rss(item("b")))
    eventually(lambda: "b" in servers[1].ids())


def test_a_slow_poller_keeps_its_turn_and_a_dead_one_loses_it(site, poll, monkeypatch):
    monkeypatch.setattr(feeds, "TURN_SECONDS", 2)
    monkeypatch.setattr(feed_download, "DOWNLOAD_SECONDS", 300)
    may_answer = threading.Event()

    def hang(_):
        may_answer.wait()
        return Reply(rss(item("a")))

    site.replies["/feed"] = hang
    first = poll("/feed")
    eventually(lambda: site.requests)
    second = poll("/feed")
    time.sleep(max(site.times("/feed")[0] + 3 - time.time(), 0))
    assert len(site.requests) == 1

    first.stop()  # in the middle of its turn
    may_answer.set()
    eventually(lambda: second.ids() == ["a"])


def test_retry_after_holds_for_all_servers(site, poll):
    in_an_hour = format_datetime(datetime.now(UTC) + timedelta(hours=1), usegmt=True)
    site.replies["/date"] = Reply(status=503, headers={"retry-after": in_an_hour})
    site.replies["/seconds"] = Reply(status=429, headers={"retry-after": "1"})
    site.replies["/forever"] = Reply(status=429, headers={"retry-after": "9" * 5000})
    site.replies["/nonsense"] = Reply(status=429, headers={"retry-after": "soon"})
    for _ in range(2):
        poll(*site.replies)
    site.wait_for_a_whole_poll("/seconds")
    site.wait_for_a_whole_poll("/nonsense")
    assert all(later - earlier >= 1 for earlier, later in pairwise(site.times("/seconds")))
    assert len(site.times("/date")) == len(site.times("/forever")) == 1
