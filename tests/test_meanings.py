"""A read, a list, an age and a share mean the same to the server, the importer and replay."""

import itertools
import random
from contextlib import closing
from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl
import pytest

import newsrank
from newsrank.core.ragged import Ragged
from newsrank.core.time import DAY, EPOCH, HOUR, NEVER, to_time
from newsrank.data.events import ANONYMOUS, CLICK, SHOWN, Events
from newsrank.signals.columns import HALF_LIVES, Column, Counter, Observed
from newsrank.signals.replay import Replay
from newsrank.signals.state import Signals
from newsrank.store.articles import ArticleEdit, put_articles
from newsrank.store.database import Database

NOW = datetime.now(UTC).replace(microsecond=0) - timedelta(minutes=5)
SLOWEST = HALF_LIVES.index(48)
ODD_READERS = ["ann", "ann ", " ", "1.5e+21", "null", "NaN", "7", "7.0", "a\nb"]
ODD_ARTICLES = ["a2", "a2 ", " ", "1.5e+21", "NaN", "https://x.test/a", "http://x.test/a/", "9"]
UNDESCRIBED = ["9.0", "/a", "null"]
_event_numbers = itertools.count()


def before(**length):
    return NOW - timedelta(**length)


def event(type, user, article, time, request_id=None):
    return {"type": type, "user": user, "article": article, "time": time, "request_id": request_id}


def article(id, **fields):
    return {"id": id, "title": "The same title"} | fields


def as_json(row):
    return {
        key: each.isoformat() if isinstance(each, datetime) else each for key, each in row.items()
    }


def as_dataset(articles, events, **options):
    return newsrank.load_tables(articles, pl.DataFrame(events, infer_schema_length=None), **options)


def replayed(data, ids, user=None, time=NOW):
    """What a model is told of these articles."""
    moment = to_time(time)
    reader = ANONYMOUS if user is None else data.users.index_of(user)
    rows = [data.articles["id"].index_of(id) for id in ids]
    signals = Replay(data, Signals()).reach(moment)
    return Observed(signals.observe(np.array([moment]), np.array([reader]), Ragged.of([rows])))


def history_in(data, user):
    rows = data.history_of(data.users.index_of(user), NEVER)
    return data.articles["id"].gather(rows).to_list()


class Site:
    """A server, with a view of what its models are told."""

    def __init__(self, server, store):
        self.server = server
        self.store = store
        self.readers = server._uvicorn.config.app.state.service.state.readers

    def publish(self, articles):
        self.server.publish(*map(as_json, articles))

    def send(self, events):
        bodies = [as_json(each) | {"id": f"e{next(_event_numbers)}"} for each in events]
        self.server.call("POST", "/v1/events", bodies)

    def export(self, **options):
        return newsrank.load_store(str(self.store), **options)

    def observed(self, ids, user=None, time=NOW):
        rows = self.readers.articles.find(ids)
        signals = self.readers.signals[Signals().kind]
        request = np.array([to_time(time)]), np.array([self._number(user)]), Ragged.of([rows])
        return Observed(signals.observe(*request))

    def history(self, user):
        rows = self.readers.history(self._number(user), NEVER)
        return [self.readers.articles.ids[row] for row in rows]

    def _number(self, user):
        return ANONYMOUS if user is None else self.readers.numbers[self.readers.key_of(user)]


@pytest.fixture
def start(serve, models, tmp_path):
    return lambda: Site(serve(models("trending")), tmp_path / "store.db")


@pytest.fixture
def site(start):
    return start()


def assert_same_signals(one, other):
    np.testing.assert_allclose(one.table, other.table, rtol=1e-4, atol=1e-6)


def in_full(counts, age):
    """Undoes the decay of counts whose events are all `age` old."""
    hours = (age - timedelta(seconds=60)) / timedelta(hours=1)
    return counts[:, SLOWEST] * 2 ** (hours / HALF_LIVES[SLOWEST])


# Messy traffic


def messy_visit(rng, ids):
    """A list that may be scrolled through, and reads that may be repeated or name another list."""
    user = rng.choice([*ODD_READERS, None, None, None])
    time = before(hours=60) + timedelta(minutes=10 * rng.randrange(330))  # so instants coincide
    request_id = rng.choice([None, "cached", *[f"r{rng.random()}"] * 3])
    pace = timedelta(seconds=rng.choice([0, 0, 0.01, 45]))
    shown = rng.choices(ids, k=rng.randrange(5))
    events = [
        event("impression", user, id, time + place * pace, request_id)
        for place, id in enumerate(shown)
    ]
    opened = rng.choice(shown or ids)
    for _ in range(rng.randrange(5)):
        time += timedelta(seconds=rng.choice([0, 9, 1200, 1799, 1800]))
        named = rng.choice([request_id, request_id, None, "no such list"])
        events.append(event(rng.choice(["click", "pageview"]), user, opened, time, named))
    return events


def messy_traffic(rng, ids):
    events = [each for _ in range(250) for each in messy_visit(rng, ids)]
    for id in rng.sample(ids, 6):
        events.append(event("impression", rng.choice(["ann", None]), id, EPOCH))
        events.append(event("pageview", "an editor", id, before(days=6, seconds=rng.random())))
    rng.shuffle(events)
    return events


def messy_articles(rng):
    articles = []
    for id in ODD_ARTICLES:
        published = before(hours=rng.randrange(40, 70))  # after some of its events
        updated = rng.choice([None, before(hours=rng.randrange(-9, 90))])
        market = rng.choice(["", "south", "north"])
        articles.append(article(id, market=market, published=published, updated=updated))
    return articles


@pytest.mark.parametrize("seed", range(3))
def test_the_server_the_importer_and_replay_agree_on_messy_traffic(start, seed):
    rng = random.Random(seed)
    ids = ODD_ARTICLES + UNDESCRIBED
    articles = messy_articles(rng)
    events = messy_traffic(rng, ids)

    site = start()
    sent = 0
    while sent < len(events):
        batch = events[sent : sent + rng.choice([1, 7, 150])]
        site.send(batch)
        if sent <= 300 < sent + len(batch):
            site.publish(articles)
        if sent <= 600 < sent + len(batch):
            site.server.stop()  # which leaves a snapshot
            site = start()
        sent += len(batch)
        site.server.recommend(time=before(hours=rng.uniform(0, 90)).isoformat())
    export = site.export()

    # A spreadsheet's ids are cleaned, so the tables get plain ones.
    plain = {id: f"id{n}" for n, id in enumerate({*ids, *ODD_READERS, "an editor"})} | {None: None}
    tables = as_dataset(
        [each | {"id": plain[each["id"]]} for each in articles],
        [
            each | {"user": plain[each["user"]], "article": plain[each["article"]], "event_id": n}
            for n, each in enumerate(events)
        ],
    )

    for user in [*ODD_READERS, None]:
        on_server = site.observed(ids, user)
        assert_same_signals(replayed(export, ids, user), on_server)
        assert_same_signals(replayed(tables, [plain[id] for id in ids], plain[user]), on_server)
    for user in ODD_READERS:
        assert history_in(export, user) == site.history(user)
        assert history_in(tables, plain[user]) == [plain[id] for id in site.history(user)]
    for name, split in export.splits.items():
        assert split.labels.tolist() == tables.splits[name].labels.tolist()


# Reads


def test_reloads_are_one_read_in_any_order_until_a_pause_of_half_an_hour(site):
    site.publish([article("a")])
    pauses = {
        "in order": [0, 20, 40, 60, 80],
        "backwards": [80, 60, 40, 20, 0],
        "bridged": [0, 80, 40, 20, 60],
        "just under": [0, 30 - 1e-6],
        "paused": [0, 30],
    }
    for user, minutes in pauses.items():
        for minute in minutes:
            site.send([event("pageview", user, "a", before(minutes=200 - minute))])
    export = site.export()
    for user in pauses:
        expected = ["a", "a"] if user == "paused" else ["a"]
        assert site.history(user) == expected
        assert history_in(export, user) == expected


def test_anonymous_reads_count_in_full_and_once_a_request(site):
    site.publish([article(id) for id in "abc"])
    time = before(hours=3)
    for batch in range(10):
        site.send([event("click", None, "a", time, f"{batch} {n}") for n in range(10_000)])
    site.send([event("click", None, "b", time)] * 3000)
    site.send([event("pageview", None, "c", time, "r")])
    site.send([event("click", None, "c", before(hours=hours), "r") for hours in (1, 2)])

    for observed in site.observed("abc"), replayed(site.export(), "abc"):
        for counter in Counter.READS, Counter.CLICKS:
            counts = in_full(observed.count(counter), NOW - time)
            assert counts == pytest.approx([100_000, 3000, 1], rel=1e-6)


def test_anonymous_requests_leave_bounded_state():
    signals = Signals()
    sizes = []
    for day in range(12):
        times = 19_000 * DAY + day * DAY + np.arange(5000)
        events = Events.of(times, ANONYMOUS, 0, CLICK)
        signals.feed(Events(**events.columns, request=times))
        signals.advance(times[-1] + HOUR)
        sizes.append(sum(array.nbytes for array in signals.arrays().values()))
    assert sizes[-1] == sizes[5]


# Lists

TEN = [f"a{n}" for n in range(10)]


def test_anonymous_lists_in_one_batch_without_times_are_as_many_lists(site):
    site.publish([article(id) for id in TEN])
    site.send([event("impression", None, id, None, f"r{n}") for n in range(100) for id in TEN])
    export = site.export()
    assert export.splits["train"].candidates.lengths.tolist() == [10] * 100

    soon = datetime.now(UTC) + timedelta(seconds=61)
    for observed in site.observed(TEN, time=soon), replayed(export, TEN, time=soon):
        assert observed.total(Counter.LISTS)[0, SLOWEST] == pytest.approx(100, rel=1e-3)


@pytest.mark.parametrize("user", ["ann", None])
def test_a_request_is_one_list_whatever_its_times(user, tmp_path):
    time = before(hours=1)
    two_at_once = [event("impression", user, id, time, f"r{n % 2}") for n, id in enumerate(TEN)]
    scrolled = [
        event("impression", user, id, time + timedelta(milliseconds=n), "r")
        for n, id in enumerate(TEN)
    ]
    click = event("click", user, "a0", time + timedelta(seconds=9), "r0")
    for shown, lists in (two_at_once, 2), (scrolled, 1):
        data = as_dataset([article(id) for id in TEN], [*shown, click])
        data.save(tmp_path / "data", force=True)
        saved = newsrank.load(tmp_path / "data")
        assert saved.fingerprint == data.fingerprint
        weights = in_full(replayed(saved, TEN).count(Counter.LISTS), NOW - time)
        assert weights == pytest.approx([lists / 10] * 10, rel=1e-4)


def test_a_click_joins_the_list_that_showed_it_or_is_reported():
    time = before(hours=5)
    soon = time + timedelta(seconds=9)
    events = [event("impression", "ann", id, time, "r") for id in TEN[:4]]
    events += [event("impression", "ann", id, before(hours=4), "s") for id in TEN[4:6]]
    events += [
        event("click", "ann", "a0", soon, "no such list"),
        event("click", "ann", "a1", soon, "s"),
        event("click", "ann", "a2", before(hours=1), "no such list"),
        event("click", "bo", "a3", soon, "r"),
        event("click", None, "a5", before(hours=3.9), "s"),
    ]
    data = as_dataset([article(id) for id in TEN], events, test_days=0)
    assert data.splits["train"].labels.tolist() == [1, 1, 0, 0, 0, 1]
    assert data.splits["train"].time.tolist() == [to_time(time), to_time(before(hours=4))]
    unjoined = data.report["noted"][
        "clicks that match no impression, kept as reads but not as labels"
    ]
    assert unjoined["count"] == 2


# Ages


def test_no_event_changes_a_stated_age_and_a_restart_keeps_it(start):
    site = start()
    site.publish(
        [
            article("plain", published=before(hours=2)),
            article("live blog", published=before(days=4), updated=before(hours=1)),
            article("scheduled", published=before(hours=3), updated=before(days=4)),
        ]
    )
    ids = ["plain", "live blog", "scheduled"]
    for user in "ann", "bo":
        site.send([event("impression", user, id, EPOCH) for id in ids])
        site.send([event("pageview", user, id, before(days=5)) for id in ids])
    assert site.observed(ids)[Column.AGE] == pytest.approx([2, 1, 3])
    site.server.stop()

    site = start()
    assert sorted(site.server.ids()) == sorted(ids)
    export = site.export()
    assert replayed(export, ids)[Column.AGE] == pytest.approx([2, 1, 3])
    assert replayed(export, ["live blog"], time=before(days=1))[Column.AGE] == pytest.approx(72)


STRAYS = {
    "a list from 1970": [(0, 9), (1, 9)],
    "an editor's previews": [(to_time(before(hours=hours)), 9) for hours in (130, 100, 99)],
    "the first reader's own clock": [(to_time(before(days=60)), 0)],
    "an anonymous visit": [(to_time(before(days=4)), ANONYMOUS)] * 3,
    "three at once": [(0, 7), (to_time(before(days=60)), 8), (to_time(before(days=4)), 9)],
}


@pytest.mark.parametrize("stray", STRAYS)
def test_a_stray_clock_does_not_move_first_sight_in_any_order(stray):
    sightings = [(to_time(before(hours=5 - reader)), reader) for reader in range(3)]
    sightings += STRAYS[stray]
    for seed in range(10):
        signals = Signals()
        signals.advance(to_time(NOW))
        for time, reader in random.Random(seed).sample(sightings, len(sightings)):
            signals.feed(Events.of(time, reader, 0, SHOWN))
        assert signals.births(to_time(NOW))[0] == to_time(before(hours=5))


def test_first_sight_stays_where_nothing_speaks_against_it():
    now = to_time(NOW)
    days_ago_and_readers = [
        [(9, 0), (9, 1), (1, 2), (1, 3)],  # an old story that is read again
        [(9, 0), (6, 1), (3, 2)],  # one that few read
        [(9, 0)],
        [(now // DAY, 0)],  # all that there is comes from 1970
    ]
    signals = Signals()
    for row, sightings in enumerate(days_ago_and_readers):
        for days_ago, reader in sightings:
            signals.feed(Events.of(now - days_ago * DAY, reader, row, CLICK))
    signals.advance(now)
    assert signals.births(now)[:4].tolist() == [now - 9 * DAY] * 3 + [NEVER]


# Shares


def reads_of(id, count, time):
    return [event("click", f"{id} {n}", id, time) for n in range(count)]


def test_regional_and_national_articles_compare(models):
    markets = {"twin": "", "regional twin": "south", "also regional": "south", "hit": ""}
    articles = [article(id, market=name, published=before(hours=2)) for id, name in markets.items()]
    events = []
    for id in markets:
        events += reads_of(id, 100 if id == "hit" else 1, before(minutes=10))
    data = as_dataset(articles, events)

    live = newsrank.load_model(models("live"))
    chosen = live.recommend(data, history=[], time=NOW, market="south")
    scores = dict(chosen.select("id", "score").rows())
    assert chosen["id"][0] == "hit"
    totals = replayed(data, list(markets)).total(Counter.READS)
    np.testing.assert_array_equal(totals, totals[[0] * len(markets)])
    assert scores["twin"] == pytest.approx(scores["regional twin"], abs=1e-5)


def test_another_markets_traffic_changes_nothing_and_hides_no_stalled_feed(models):
    markets = {"da1": "da", "da2": "da", "en1": "en", "for all": ""}
    articles = [article(id, market=name, published=before(days=2)) for id, name in markets.items()]
    stalled = reads_of("da1", 30, before(hours=30))
    alone = as_dataset(articles, stalled)
    beside_another = as_dataset(articles, stalled + reads_of("en1", 100, before(minutes=10)))

    live = newsrank.load_model(models("live"))
    question = {"candidates": ["da1", "da2", "for all"], "history": [], "time": NOW}
    assert live.rank(beside_another, **question).equals(live.rank(alone, **question))


# The export


def test_an_export_takes_what_an_import_of_files_would_refuse(site, models):
    site.publish([article("kept"), article("deleted")])
    site.server.call("DELETE", "/v1/articles/deleted")
    unknown = [f"https://x.test/{n}" for n in range(60)]
    site.send([event("pageview", "1.5e+21", "kept", EPOCH)])
    site.send([event("click", "1.5e+21", id, before(hours=1)) for id in [*unknown, "deleted"]])

    export = site.export()
    assert history_in(export, "1.5e+21") == ["kept", *unknown, "deleted"]
    assert export.splits["train"].time.min() == to_time(before(hours=1))
    trending = newsrank.load_model(models("trending"))
    listed = trending.recommend(export, history=[], time=datetime.now(UTC))
    assert listed["id"].to_list() == ["kept"]


def test_two_ids_that_turn_out_to_be_one_article_share_their_reads(site):
    copy = ArticleEdit("https://x.test/?p=1", title="The same title", url="https://x.test/story")
    with closing(Database(str(site.store))) as store:
        put_articles(store, [copy], undelete=False)
    site.send([event("click", "ann", copy.id, before(hours=1))])
    site.send([event("click", "bo", "story", before(hours=1))])
    site.observed(["story"])
    site.publish([article("story", url=copy.url)])

    export = site.export()
    assert site.history("ann") == history_in(export, "ann") == ["story"]
    assert_same_signals(site.observed(["story"], "ann"), replayed(export, ["story"], "ann"))
