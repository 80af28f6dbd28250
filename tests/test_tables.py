import doctest
import gzip
import json
from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl
import pytest
from helpers import REAL, needs_real_logs
from hypothesis import given
from hypothesis import strategies as st

import newsrank
from newsrank import UserError
from newsrank.core.time import DAY, to_datetime
from newsrank.data.events import ANONYMOUS, CLICK, PAGEVIEW, SHOWN
from newsrank.ranking.negatives import with_negatives

ARTICLE_IDS = ["007", "7", "c"]
ARTICLES = pl.DataFrame(
    {
        "id": ARTICLE_IDS,
        "headline": ['Say "æ", twice', "Two\nlines", "Three"],
        "section": ["a", "b", "a"],
    }
)
TIMES = [
    datetime(2024, 3, 12, 9, 5),
    datetime(2024, 3, 13, 11, 5),
    datetime(2024, 3, 14, 13, 5),
    datetime(2024, 3, 15, 15, 5),
]
START = TIMES[0]
CLICKS = pl.DataFrame(
    {"reader": ["u1", "u2", "u1", "u2"], "article": ["007", "7", "c", "007"], "time": TIMES}
)


def load(events, articles=ARTICLES, **options):
    """`events` may be a dict of columns too."""
    if isinstance(events, dict):
        events = pl.DataFrame(events)
    return newsrank.load_tables(articles, events, **options)


def test_the_example_in_the_docstring():
    (example,) = doctest.DocTestFinder().find(newsrank.load_tables)
    result = doctest.DocTestRunner().run(example)
    assert result.attempted > 0
    assert result.failed == 0


# Formats


def csv(table, datetime_format="%Y-%m-%d %H:%M:%S", **options):
    return table.write_csv(datetime_format=datetime_format, **options)


def wrapped_json(table):
    return json.dumps({"count": 1, "data": json.loads(table.write_json())}, indent=2)


TEXT_BY_FILE_NAME = {
    "plain.csv": csv,
    "semicolons.csv": lambda table: csv(table, separator=";"),
    "tabs.tsv": lambda table: csv(table, separator="\t"),
    "windows.csv": lambda table: "\ufeff" + csv(table).replace("\n", "\r\n"),
    "blank rows.csv": lambda table: csv(table, line_terminator="\n\n,,\n"),
    "titled.csv": lambda table: "Export for March, page 1\n\n" + csv(table),
    "footer.csv": lambda table: csv(table) + "Exported by the desk\n",
    "hinted.csv": lambda table: "sep=;\n" + csv(table, separator=";", quote_style="always"),
    "upper.csv": lambda table: csv(table.rename(lambda name: f" {name.upper()} ")),
    "twice the header.csv": lambda table: csv(table.head(2)) + csv(table.slice(2)),
    "danish.csv": lambda table: csv(table, datetime_format="%d.%m.%Y %H.%M"),
    "american.csv": lambda table: csv(table, datetime_format="%-m/%-d/%y %-I:%M %p"),
    "list.json": lambda table: table.write_json(),
    "wrapped.json": wrapped_json,
    "lines.jsonl": lambda table: table.write_ndjson(),
    "nested.jsonl": lambda table: table.select(row=pl.struct(pl.all())).write_ndjson(),
}


def save(table, folder, name):
    folder.mkdir()
    path = folder / name
    if path.suffix == ".parquet":
        table.write_parquet(path)
    elif path.suffix == ".xlsx":
        table.write_excel(path, position="A3")
    elif path.suffix == ".gz":
        path.write_bytes(gzip.compress(csv(table).encode()))
    else:
        path.write_bytes(TEXT_BY_FILE_NAME[name](table).encode())
    return path


@pytest.mark.parametrize(
    "name", [*TEXT_BY_FILE_NAME, "packed.csv.gz", "table.parquet", "book.xlsx"]
)
def test_every_way_of_saving_gives_the_same_dataset(tmp_path, name):
    articles = save(ARTICLES, tmp_path / "articles", name)
    events = save(CLICKS, tmp_path / "events", name)
    assert load(events, articles).fingerprint == load(CLICKS).fingerprint


def test_pandas_frames_and_several_files(tmp_path):
    paths = [tmp_path / "first.csv", tmp_path / "second.csv"]
    CLICKS.head(2).write_csv(paths[0])
    CLICKS.tail(2).write_csv(paths[1])
    from_files = load(paths, ARTICLES.to_pandas())
    assert from_files.fingerprint == load(CLICKS.to_pandas()).fingerprint


def test_an_unquoted_tab_separated_file_keeps_its_quotes(tmp_path):
    path = tmp_path / "a.tsv"
    path.write_text('id\ttitle\n007\t"Open\n7\tplain\nc\tclose"\n')
    titles = load(CLICKS, path).articles["title"]
    assert titles.to_list() == ['"Open', "plain", 'close"']


def test_articles_from_rss_and_atom(tmp_path):
    rss = tmp_path / "a.rss"
    rss.write_text(
        "<rss version='2.0'><channel><item>"
        "<guid isPermaLink='false'>007</guid>"
        "<title>A &amp;amp; B</title>"
        "<pubDate>Mon, 11 Mar 2024 10:00:00 +0100</pubDate>"
        "</item></channel></rss>"
    )
    atom = tmp_path / "b.xml"
    atom.write_text(
        "<feed xmlns='http://www.w3.org/2005/Atom'><entry>"
        "<id>7</id>"
        "<title>x &lt;b&gt; y</title>"
        "<category term='sport'/>"
        "</entry></feed>"
    )
    articles = load(CLICKS, [rss, atom]).articles.head(2)
    assert articles.select("title", "category", "published").rows() == [
        ("A & B", "", datetime(2024, 3, 11, 9, tzinfo=UTC)),
        ("x <b> y", "sport", None),
    ]


def test_oversized_and_broken_files_are_refused(tmp_path):
    header = b"user,article,time\n"
    for name, content, cause in [
        ("long.csv", header + b"u," + b"x" * (5 << 20), "line 2.*longer"),
        ("bomb.csv.gz", gzip.compress(header + b"0" * (80 << 20), 9), "expands"),
        ("open.csv", header + b'u,c,2024-01-13\nu,"c,2024-01-13\n', "line 3.*not closed"),
        ("deep.json", b"[" * 100_000, "nested"),
        ("bad.jsonl", b'{"user": 1}\n{"user": \n', "line 2"),
        ("empty.csv", b"", "is empty"),
        ("header.csv", header, "no rows"),
    ]:
        (tmp_path / name).write_bytes(content)
        with pytest.raises(UserError, match=cause):
            load(tmp_path / name)


def test_the_command_prints_its_mapping_zone_and_what_it_dropped(run, tmp_path):
    articles = tmp_path / "a.csv"
    ARTICLES.write_csv(articles)
    events = tmp_path / "e.csv"
    text = csv(CLICKS.rename({"reader": "læser"})) + "u3,c,soon\n"
    events.write_bytes(text.encode("cp1252"))

    command = ["import", "--articles", articles, "--events", events, "-o", tmp_path / "data"]
    error = run(*command, status=2).err
    assert "e.csv, line 1" in error
    assert "--encoding" in error

    command += ["--encoding", "cp1252"]
    assert "--column user=NAME" in run(*command, status=2).err

    out = run(*command, "--column", "reader=Læser", "--timezone", "Asia/Tokyo").out
    for expected in ("læser", "headline", "Asia/Tokyo", "no readable time", "line 6: 'soon'"):
        assert expected in out


# Times


def utc_times_of(*spellings, **options):
    """What each spelling is read as, in the order given."""
    readers = [f"u{n}" for n in range(len(spellings))]
    events = load({"user": readers, "article": "c", "time": spellings}, **options).events
    times = events.time[np.argsort(events.user)]
    return [to_datetime(time).replace(tzinfo=None) for time in times]


@pytest.mark.parametrize(
    "spelling",
    [
        "2024-03-14T15:04:05Z",
        "2024-03-14 16:04:05+01:00",
        "2024-03-14T10:04:05.000-0500",
        "2024-03-14 15:04:05 UTC",
        "2024/03/14 15:04:05",
        "1710428645",
        "1710428645000",
        "1710428645000000",
        "1710428645000000000",
        "45365.627835648",
        "45365,627835648",
        "20240314150405",
        "14/03/2024 15:04:05",
        "3/14/2024 3:04:05 PM",
        "14.03.2024 15.04.05",
        "14-Mar-2024 15:04:05",
        "14. marts 2024 kl. 15.04.05",
        "March 14th, 2024 at 3:04:05 pm",
        "Thu, 14 Mar 2024 16:04:05 CET",
        "2024年3月14日 15:04:05",
    ],
)
def test_spellings_of_a_time(spelling):
    assert utc_times_of(spelling) == [datetime(2024, 3, 14, 15, 4, 5)]


def test_day_and_month_are_settled_by_the_whole_file_or_by_the_option():
    with pytest.raises(UserError, match=r"row 1.*--date-order dmy\|mdy"):
        utc_times_of("01/02/2024 10:00", "03/02/2024 10:00")
    with pytest.raises(UserError, match="mix"):
        utc_times_of("13/02/2024 10:00", "02/14/2024 10:00")
    assert utc_times_of("01/02/2024 10:00", "13/02/2024 10:00")[0] == datetime(2024, 2, 1, 10)
    assert utc_times_of("01/02/2024 10:00", date_order="mdy") == [datetime(2024, 1, 2, 10)]


def test_a_date_column_and_a_time_column_are_joined():
    moment = pl.col("time").dt
    apart = CLICKS.with_columns(date=moment.date(), time=moment.strftime("%H:%M"))
    assert load(apart).fingerprint == load(CLICKS).fingerprint


@pytest.mark.parametrize(
    ("day", "local_clocks", "utc_clocks"),
    [
        ("2024-03-31", "01:30 02:30 03:40", "00:30 01:30 01:40"),
        (
            "2024-10-27",
            "01:50 02:10 02:50 02:05 02:40 03:10",
            "23:50 00:10 00:50 01:05 01:40 02:10",
        ),
    ],
    ids=["spring", "autumn"],
)
def test_daylight_saving_changes(day, local_clocks, utc_clocks):
    spellings = [f"{day} {clock}:00" for clock in local_clocks.split()]
    times = utc_times_of(*spellings, timezone="Europe/Copenhagen")
    assert [f"{time:%H:%M}" for time in times] == utc_clocks.split()


def test_a_stated_offset_wins_over_the_zone():
    times = utc_times_of("2024-07-01T12:00:00Z", timezone="Europe/Copenhagen")
    assert times == [datetime(2024, 7, 1, 12)]


# Matching events to articles


def test_logs_join_by_url_and_titles_become_plain_text():
    articles = [
        {
            "title": "<b>Tom</b> &amp; Jerry<br>x < y <Parasite>",
            "url": "https://www.site.test/a/?p=1",
        },
        {"title": "B", "url": "https://site.test/a?p=2"},
    ]
    urls = [
        "http://site.test/a?utm_source=x&p=1#top",
        "/a?p=2&fbclid=9",
        "https://site.test/a?p=1",
        "https://site.test/",
    ]
    data = load({"user": ["1", "2", "3", "4"], "page": urls, "time": TIMES}, articles)
    assert data.events.article.tolist() == [0, 1, 0]
    assert data.articles["title"][0] == "Tom & Jerry x < y <Parasite>"
    assert data.report["dropped"]["events on addresses of no article"]["count"] == 1


def test_a_mostly_unusable_log_stops_with_its_cause():
    with pytest.raises(UserError, match=r"3 of 4 rows.*no article row.*'x'"):
        load(CLICKS.with_columns(article=pl.Series(["x", "y", "z", "c"])))


def test_ids_that_a_spreadsheet_rounded_are_refused():
    with pytest.raises(UserError, match="rounded"):
        load(CLICKS.with_columns(reader=pl.lit("1.23457E+17")))


# Reads, lists and histories


def two_lists_with_a_click_each(style):
    shown = pl.DataFrame(
        {
            "request_id": ["r", "r", "s", "s"],
            "user": "u",
            "article": ["007", "7", "7", "c"],
            "time": [TIMES[0], TIMES[0], TIMES[1], TIMES[1]],
        }
    )
    if style == "flagged":
        return shown.with_columns(clicked=pl.Series(["Yes", "0,0", "FALSE", "１"]))
    opened = shown[[0, 3]].with_columns(pl.col("time") + timedelta(seconds=9))
    if style == "typed, with no request id on reads":
        opened = opened.with_columns(request_id=pl.lit(None, pl.String))
    impressions = shown.with_columns(type=pl.lit("Impression"))
    clicks = opened.with_columns(type=pl.lit("click"))
    pageviews = opened.with_columns(type=pl.lit("page_view"))
    return pl.concat([impressions, clicks, pageviews])


@pytest.mark.parametrize("style", ["flagged", "typed", "typed, with no request id on reads"])
def test_a_flagged_log_and_a_typed_log_give_the_same_lists(style):
    data = load(two_lists_with_a_click_each(style), test_days=0)
    train = data.splits["train"]
    assert not train.sampled
    assert train.candidates.values.tolist() == [0, 1, 1, 2]
    assert train.labels.tolist() == [1, 0, 0, 1]
    histories = train.histories("live", 5)
    assert histories[0].tolist() == []
    assert histories[1].tolist() == [0]
    assert sorted(data.events.kind) == [SHOWN] * 4 + [CLICK] * 2


def test_a_view_is_an_impression_only_where_the_log_shows_that():
    def kinds(types, seconds):
        times = [START + timedelta(seconds=n) for n in seconds]
        data = load({"user": "u", "article": ARTICLE_IDS, "type": types, "time": times})
        return data.events.kind.tolist()

    assert kinds(["view", "view", "click"], seconds=[0, 0, 9]) == [SHOWN, SHOWN, CLICK]
    assert kinds(["view", "view", "view"], seconds=[0, 5, 9]) == [PAGEVIEW] * 3
    with pytest.raises(UserError, match="impressions or pageviews"):
        kinds(["view", "view", "click"], seconds=[0, 5, 9])


def test_a_log_whose_every_row_is_flagged_as_clicked_is_clicks_only():
    assert load(CLICKS.with_columns(clicked=1)).fingerprint == load(CLICKS).fingerprint


def test_reloads_count_once_and_blank_readers_are_anonymous():
    readers = ["u", "u", "u", "u", "", "NULL", None]
    times = [START + timedelta(minutes=n) for n in (0, 0, 10, 90, 0, 0, 5)]
    data = load({"user": readers, "article": "c", "time": times}, test_days=0)
    assert data.users.to_list() == ["u"]
    assert sorted(data.events.user) == [ANONYMOUS] * 3 + [0] * 2
    train = data.splits["train"]
    history_lengths = train.histories("live", 5).lengths
    assert not history_lengths[train.user == ANONYMOUS].any()


reader_article_and_hour = st.tuples(
    st.sampled_from("uv"), st.sampled_from(ARTICLE_IDS), st.integers(0, 8)
)


@given(st.lists(reader_article_and_hour, min_size=1, unique=True))
def test_a_history_is_the_readers_clicks_from_strictly_before(clicks):
    rows = [
        {"user": user, "article": article, "time": START + timedelta(hours=hour)}
        for user, article, hour in clicks
    ]
    data = load(rows)
    events = data.events
    for split in data.splits.values():
        histories = split.histories("live", 99)
        for row in range(len(split)):
            earlier = (events.user == split.user[row]) & (events.time < split.time[row])
            assert histories[row].tolist() == events.article[earlier].tolist()


@pytest.mark.parametrize(("days", "test_days"), [(10, 2), (70, 7)])
def test_the_last_week_or_fifth_is_test(days, test_days):
    every_hour = [START + timedelta(hours=n) for n in range(24 * days + 1)]
    splits = load({"user": "u", "article": "c", "time": every_hour}).splits
    assert len(splits["test"]) == 24 * test_days
    assert splits["train"].time.max() < splits["test"].time.min()


def test_info_finds_robots():
    ids = [str(n) for n in range(400)]
    articles = pl.DataFrame({"id": ids, "title": "t"})
    times = [START + timedelta(seconds=n) for n in range(400)]
    data = load({"user": ["bot"] * 399 + ["u"], "article": ids, "time": times}, articles)
    assert newsrank.info(data)["suspected_robots"] == {"count": 1, "examples": ["bot"]}


# Logs of clicks only


@pytest.fixture(scope="module")
def clicks_only(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tables") / "log"
    newsrank.simulate(folder, format="tables", scale=0.5)
    clicks = pl.read_csv(folder / "events.csv").filter(clicked=1)
    return load(clicks.select("user", "article", "time"), folder / "articles.csv")


def test_negatives_were_live_and_unread(clicks_only):
    assert set(clicks_only.events.kind) == {CLICK}
    lists = with_negatives(clicks_only, clicks_only.splits["test"])
    rows = np.flatnonzero(lists.candidates.lengths > 1)
    assert len(rows) > 200

    drawn = lists.candidates.take(rows)
    published = clicks_only.articles["published"].dt.epoch("us").to_numpy()
    ages = lists.time[rows][drawn.rows] - published[drawn.values]
    assert ages.min() >= 0
    assert ages.max() < 3.01 * DAY

    histories = lists.histories("live", 999)
    for row in rows:
        assert not np.isin(lists.candidates[row], histories[row]).any()


def test_results_on_clicks_only_are_called_sampled_and_lead_with_the_pool(
    run, clicks_only, tmp_path
):
    clicks_only.save(tmp_path / "data")
    run("train", tmp_path / "data", "--model", "trending", "-o", tmp_path / "model")
    out = run("evaluate", tmp_path / "model", tmp_path / "data").out
    assert out.index("hit@10") < out.index("Sampled")


def test_a_refit_learns_from_the_newest_days(clicks_only):
    def seen_in_training(refit):
        model = newsrank.train(clicks_only, "libfm", epochs=1, refit=refit)
        return model.evaluate(clicks_only, pool=False)["trained_on"]

    assert seen_in_training(refit=False) == 0
    assert seen_in_training(refit=True) == len(clicks_only.splits["test"])


@needs_real_logs
def test_the_real_export_needs_no_options():
    folder = REAL / "publisher"
    data = newsrank.load_tables(folder / "articles.csv", folder / "clicks.csv")
    dropped = sum(finding["count"] for finding in data.report["dropped"].values())
    assert len(data.events) + dropped == 122_690
