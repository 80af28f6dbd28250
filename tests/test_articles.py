"""An article's times, its takedown, and its one identity over feeds, PUTs and datasets."""

import itertools
from contextlib import closing
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime
from pathlib import Path

import polars as pl
import pytest
import sqlalchemy
from alembic import command
from alembic.config import Config
from helpers import eventually, file_server
from servers import ADMIN_KEY, ago, from_now, query

import newsrank
from newsrank.core.time import DAY, HOUR, now
from newsrank.store import database, schema
from newsrank.store.articles import ArticleEdit, export_articles, put_articles
from newsrank.store.database import Database
from newsrank.store.queries import events_by_section

URL = "https://news.example/storm/"
GUID = "https://news.example/?p=101"


def article(id, **fields):
    return {"id": id, "title": f"Story {id}"} | fields


def stored(url):
    """Each article's exported row, by its id."""
    with closing(Database(str(url))) as store:
        table = export_articles(store).table
    return {row["id"]: row for row in table.to_dicts()}


class Feed:
    """Served over HTTP. `show` returns once the server has polled the entries."""

    def __init__(self, files, url):
        self.options = {"feeds": [f"{url}/feed"], "feed_seconds": 0.05}
        self._files = files
        self._numbers = itertools.count()
        self._write([])

    def show(self, server, *entries):
        marker = f"marker{next(self._numbers)}"
        self._write([*entries, entry(marker, link="")])
        eventually(lambda: marker in server.ids(k=200))
        server.call("DELETE", f"/v1/articles/{marker}")

    def _write(self, entries):
        self._files["/feed"] = (
            f"<rss version='2.0'><channel>{''.join(entries)}</channel></rss>".encode()
        )


def entry(guid, link=URL, title="From the feed", hours_old=1):
    date = format_datetime(datetime.now(UTC) - timedelta(hours=hours_old))
    return (
        f"<item><guid isPermaLink='false'>{guid}</guid><link>{link}</link><title>{title}</title>"
        f"<description>Teaser</description><category>weather</category><pubDate>{date}</pubDate>"
        "</item>"
    )


@pytest.fixture
def feed():
    files = {}
    with file_server(files) as url:
        yield Feed(files, url)


def dataset(folder, articles, hours_old):
    """A saved log that ends so long ago."""
    clicks = [
        {"user": f"u{n}", "article": articles[0]["id"], "time": ago(hours=hours_old + n)}
        for n in range(5)
    ]
    newsrank.load_tables(articles, clicks).save(folder)
    return folder


def test_a_corrected_date_counts_and_a_plain_edit_changes_no_age(serve, models):
    server = serve(models("trending"))
    server.publish(article("typo", published=ago(days=365)), article("old", published=ago(hours=1)))
    assert server.ids() == ["old"]
    server.publish(article("typo", published=ago(hours=1)), article("old", published=ago(days=9)))
    assert server.ids() == ["typo"]
    server.publish(article("old", title="Edited"))
    assert server.ids() == ["typo"]


def test_an_article_stays_until_it_expires_and_not_after(serve, models):
    server = serve(models("trending"))
    server.publish(
        article("guide", published=ago(days=90), expires=from_now(days=9)),
        article("offer", expires=ago(minutes=1)),
        article("brief", expires=from_now(seconds=2)),
    )
    server.rule("max_age", hours=5)
    server.rule("pin", article="offer", position=1)
    assert set(server.ids()) == {"guide", "brief"}
    assert server.ids(candidates=["guide", "offer"]) == ["guide"]
    eventually(lambda: server.ids() == ["guide"])

    server.post("/console/sign-in", data={"key": ADMIN_KEY, "name": "desk"})
    assert "It expired on" in server.get("/console/preview?article=offer").text

    server.publish("guide", article("offer", expires=None))
    assert server.ids() == ["offer", "guide"]


def test_a_feeds_article_and_a_put_with_its_url_are_one(serve, models, feed, store):
    server = serve(models("trending"), store=store, **feed.options)
    other = serve(models("trending"), store=store)
    feed.show(server, entry(GUID))
    server.report("early", GUID, time=ago(minutes=5))
    server.publish(article("101", url="http://www.news.example/storm?utm_source=x", abstract=""))
    server.report("late", GUID, time=ago(minutes=5))
    feed.show(server, entry(GUID, title="Retitled"))

    row = stored(store)["101"]
    assert (row["title"], row["abstract"], row["category"]) == ("Story 101", "", "weather")
    assert GUID not in stored(store)
    for worker in server, other:
        assert worker.ids() == ["101"]
        assert worker.scores(["101"])["101"] == pytest.approx(2, abs=0.2)
        assert worker.ids(user="early") == worker.ids(user="late") == []
        assert worker.ids(history=[GUID]) == []

    block = server.rule("block", article=GUID)
    assert other.ids() == []
    server.call("DELETE", f"/v1/rules/{block}?author=desk")
    server.call("DELETE", "/v1/articles/https://news.example/%3Fp=101")
    feed.show(server, entry(GUID), entry("a new guid"))
    assert other.ids() == []


def test_which_of_a_feeds_entries_are_articles_that_it_knows(serve, models, feed, tmp_path):
    seeded = [article("seeded", url="/seeded", published=ago(hours=3))]
    seed = dataset(tmp_path / "seed", seeded, hours_old=1)
    server = serve(models("trending"), dataset=seed, **feed.options)
    server.publish(
        article("first", url=URL),
        article("second", url=URL),
        article("no url", url=""),
        article("elsewhere", url="https://other.example/show"),
    )
    server.call("DELETE", "/v1/articles/taken down")
    server.publish(article("wrong", url="https://news.example/wrong"))
    entries = [
        entry("copy", URL),
        entry("copy of seeded", "https://news.example/seeded/"),
        entry("taken down", "https://news.example/wrong"),
        entry("no link", ""),
        entry("episode 1", "https://news.example/show", title="One"),
        entry("episode 2", "https://news.example/show", title="Two"),
    ]
    feed.show(server, *entries, entry("stale", "https://news.example/stale", hours_old=100))
    feed.show(server, *entries, entry("stale", "https://news.example/stale", hours_old=1))
    publishers = {"seeded", "first", "second", "no url", "elsewhere"}
    assert set(server.ids(k=99)) == publishers | {"no link", "episode 1", "episode 2"}


def test_one_url_in_two_markets_is_two_articles(tmp_path):
    with closing(Database(str(tmp_path / "store.db"))) as store:
        for market in "da", "en":
            copy = ArticleEdit(f"feed {market}", "Copy", url=URL, market=market)
            put_articles(store, [copy], undelete=False)
        put_articles(store, [ArticleEdit("en1", "Own", url=URL, market="en")])
        exported = export_articles(store)
    assert set(exported.table["id"]) == {"feed da", "en1"}
    assert exported.own_ids == {"feed en": "en1"}


def test_the_newest_text_wins_and_no_dataset_undoes_a_takedown(serve, models, tmp_path):
    def restart_with(name, hours_old):
        articles = [article(id, title=name, published=ago(hours=9)) for id in ("a", "put", "gone")]
        if not (tmp_path / name).exists():
            dataset(tmp_path / name, articles, hours_old)
        return serve(models("trending"), dataset=tmp_path / name)

    def titles():
        rows = stored(tmp_path / "store.db")
        return rows["a"]["title"], rows["put"]["title"]

    server = restart_with("Tuesday", hours_old=3)
    server.publish(article("put", title="Corrected"))
    server.call("DELETE", "/v1/articles/gone")
    restart_with("Wednesday", hours_old=2)
    assert titles() == ("Wednesday", "Corrected")
    restart_with("Monday", hours_old=4)
    restart_with("Tuesday", hours_old=3)
    assert titles() == ("Wednesday", "Corrected")
    server = restart_with("Today", hours_old=0)
    assert titles() == ("Today", "Today")
    assert set(server.ids()) == {"a", "put"}


def test_a_takedown_and_an_expiry_survive_an_export(serve, models, tmp_path):
    server = serve(models("trending"))
    server.publish(
        article("gone", published=ago(hours=9)),
        article("kept", published=ago(hours=9)),
        article("guide", published=ago(days=90), expires=from_now(days=9)),
    )
    for hours in range(1, 6):
        server.report(f"u{hours}", "gone", time=ago(hours=hours))
    server.call("DELETE", "/v1/articles/gone")
    newsrank.load_store(str(tmp_path / "store.db")).save(tmp_path / "export")

    data = newsrank.load(tmp_path / "export")
    model = newsrank.load_model(models("trending"))
    assert set(model.recommend(data)["id"]) == {"kept", "guide"}
    assert model.rank(data, ["gone", "kept"])["id"].to_list() == ["kept"]
    seeded = serve(models("trending"), dataset=tmp_path / "export", store=tmp_path / "other.db")
    assert set(seeded.ids()) == {"kept", "guide"}


def test_a_table_gives_updates_expiries_and_takedowns(tmp_path):
    (tmp_path / "articles.csv").write_text(
        "id,title,published,Updated,modified,updated_at,Expiry date,deleted_at\n"
        "blog,A,14/03/2024,01/04/2024,02/04/2024,02/04/2024,,\n"
        "blog,B,14/03/2024,,03/04/2024,03/04/2024,9999-12-31,0000-00-00\n"
        "guide,C,14/03/2024,,03/04/2024,03/04/2024,01/05/2024,\n"
        "gone,D,14/03/2024,soon,,,1970-01-01,2024-03-15 10:00\n"
    )
    clicks = [{"user": "u", "article": "blog", "time": f"2024-04-0{day}"} for day in (2, 3)]
    data = newsrank.load_tables(tmp_path / "articles.csv", clicks)
    assert data.articles.select("id", "updated", "expires", "deleted").rows() == [
        ("blog", datetime(2024, 4, 1, tzinfo=UTC), None, False),
        ("guide", None, datetime(2024, 5, 1, tzinfo=UTC), False),
        ("gone", None, None, True),
    ]
    assert data.report["noted"]["unreadable update times, left blank"]["count"] == 1


def test_a_frame_gives_expiries_and_takedowns(models):
    model = newsrank.load_model(models("trending"))
    articles = [
        article("new", published=ago(hours=1), expires=""),
        article("guide", published=ago(days=90), expires=from_now(days=1)),
        article("over", published=ago(hours=9), expires=ago(hours=2)),
        article("gone", published=ago(hours=1), deleted=True),
    ]
    assert set(model.recommend(articles)["id"]) == {"new", "guide"}
    for name, value in ("expires", "soon"), ("expires", 1_800_000_000), ("deleted", "perhaps"):
        with pytest.raises(newsrank.UserError, match=f"'{name}' must hold"):
            model.recommend(pl.DataFrame([article("a") | {name: value}]))


def write_first_tables(url, rows):
    """A store at its first revision."""
    engine = sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool)
    config = Config()
    config.set_main_option("script_location", str(Path(database.__file__).with_name("migrations")))
    blank = dict.fromkeys(["abstract", "category", "subcategory", "url", "market"], "")
    blank |= {"entities": [], "mentions": [], "deleted": False}
    with engine.begin() as db:
        config.attributes["connection"] = db
        command.upgrade(config, "0001")
        for seq, row in enumerate(rows, 1):
            db.execute(schema.articles.insert(), blank | row | {"seq": seq})
    query(url, f"UPDATE head SET seq = {len(rows)}")


def test_a_store_that_was_harmed_recovers(serve, models, feed, store):
    fresh = {"published": now() - HOUR, "born": now() - HOUR}
    frozen = {"published": now() - HOUR, "born": now() - 365 * DAY}
    rows = [
        article("typo", **frozen),
        article("https://news.example/?p=1", **frozen),  # a feed stamped a new date on it
        article(GUID, url=URL, **fresh),
        article("101", url=URL, **fresh),
        article("also 101", url=URL, **fresh),
        article("urn:copy", url="https://news.example/wrong", **fresh),
        article("wrong", url="https://news.example/wrong", deleted=True, **fresh),
        article("opaque guid", url="https://news.example/102", **fresh),
        article("102", url="https://news.example/102", **fresh),
    ]
    write_first_tables(store, rows)
    server = serve(models("trending"), store=store, **feed.options)
    assert set(server.ids()) == {"typo", "101", "also 101", "opaque guid", "102"}
    feed.show(server, entry("opaque guid", "https://news.example/102"))
    assert set(server.ids()) == {"typo", "101", "also 101", "102"}
    assert stored(store)["102"]["title"] == "Story 102"


def test_an_update_makes_a_live_blog_fresh_again(serve, models):
    server = serve(models("trending"))
    server.publish(article("blog", published=ago(days=4)))
    server.publish(article("blog", updated=from_now(days=1)))
    assert server.ids() == []
    server.publish(article("blog", updated=from_now(seconds=20)))  # the CMS's clock is ahead
    assert server.ids() == ["blog"]
    server.publish(article("blog", title="Edited"))
    assert server.ids() == ["blog"]
    server.publish(article("blog", updated=None))
    assert server.ids() == []


def test_an_update_in_a_table_counts_only_from_its_time(models):
    articles = [
        article("blog", published="2024-03-01", updated="2024-03-20"),
        article("news", published="2024-03-18"),
    ]
    clicks = [{"user": "u", "article": "news", "time": f"2024-03-{day} 10:00"} for day in (18, 20)]
    data = newsrank.load_tables(articles, clicks)
    model = newsrank.load_model(models("trending"))
    assert set(model.recommend(data, time=datetime(2024, 3, 19))["id"]) == {"news"}
    assert set(model.recommend(data)["id"]) == {"news", "blog"}


def test_reads_under_both_ids_count_for_one_article_after_any_restart(
    serve, models, feed, tmp_path
):
    server = serve(models("trending"), **feed.options)
    feed.show(server, entry(GUID))
    server.report("by feed", GUID, time=ago(minutes=6))
    server.report("by site", "101", time=ago(minutes=5))
    server.publish(article("101", url=URL))

    def check(worker):
        assert worker.scores(["101"])["101"] == pytest.approx(2, abs=0.2)
        assert worker.ids(user="by feed") == worker.ids(user="by site") == []
        assert worker.ids() == ["101"]

    check(server)
    server.stop()  # it leaves a snapshot
    check(serve(models("trending")))
    query(f"sqlite:///{tmp_path}/store.db", "DELETE FROM snapshots")
    check(serve(models("trending")))


def test_a_feeds_id_reaches_the_article_everywhere(serve, models, feed, tmp_path):
    server = serve(models("trending"), **feed.options)
    server.publish(article("101", url=URL, category="news"))
    feed.show(server, entry("guid"))
    assert server.ids(candidates=["guid", "101"]) == server.ids(candidates=["guid"]) == ["101"]
    found = server.call("GET", "/v1/articles/guid")
    assert (found["id"], found["title"], found["abstract"]) == ("101", "Story 101", "Teaser")
    assert server.get("/v1/articles/marker0").status_code == 404

    server.rule("block", article="guid")
    for minutes in 5, 50:
        server.report("u", "guid", time=ago(minutes=minutes))
    data = newsrank.load_store(str(tmp_path / "store.db"))
    assert [rule.article for rule in data.rules] == ["101"]
    with closing(Database(str(tmp_path / "store.db"))) as store:
        assert [count.section for count in events_by_section(store, since=0)] == ["news"]


def test_a_frames_updates_and_expiries_after_its_last_publication_count(models):
    model = newsrank.load_model(models("trending"))
    articles = [
        article("blog", published=ago(days=4), updated=ago(hours=1)),
        article("news", published=ago(hours=9)),
        article("over", published=ago(hours=9), expires=ago(minutes=5)),
    ]
    assert set(model.recommend(articles)["id"]) == {"blog", "news"}
    assert model.rank(articles, ["over", "news"])["id"].to_list() == ["news"]
