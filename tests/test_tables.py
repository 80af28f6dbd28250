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
from newsrank.data.events import CLICK, SHOWN
from newsrank.ranking.negatives import with_negatives

ARTICLES = pl.DataFrame(
    {
        "id": ["007", "7", "c"],
        "headline": ['Say "æ", twice', "Two\nlines", "Three"],
        "section": ["a", "b", "a"],
    }
)
TIMES = [datetime(2024, 3, 12 + n, 9 + 2 * n, 5) for n in range(4)]
CLICKS = pl.DataFrame(
    {"reader": ["u1", "u2", "u1", "u2"], "article": ["007", "7", "c", "007"], "time": TIMES}
)


def load(events, articles=ARTICLES, **options):
    return newsrank.load_tables(
        articles, pl.DataFrame(events) if isinstance(events, dict) else events, **options
    )


def times_of(*spellings, **options):
    events = {"user": [f"u{n}" for n in range(len(spellings))], "article": "c", "time": spellings}
    data = load(events, **options)
    return [
        to_datetime(time).replace(tzinfo=None)
        for time in data.events.time[np.argsort(data.events.user)]
    ]


def csv(table, **options):
    return table.write_csv(**{"datetime_format": "%Y-%m-%d %H:%M:%S"} | options)


SAVED = {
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
    "packed.csv.gz": lambda table: gzip.compress(csv(table).encode()),
    "list.json": lambda table: table.write_json(),
    "wrapped.json": lambda table: json.dumps(
        {"count": 1, "data": json.loads(table.write_json())}, indent=2
    ),
    "lines.jsonl": lambda table: table.write_ndjson(),
    "nested.jsonl": lambda table: table.select(row=pl.struct(pl.all())).write_ndjson(),
}


@pytest.mark.parametrize("name", [*SAVED, "table.parquet", "book.xlsx"])
def test_every_way_of_saving_gives_the_same_dataset(tmp_path, name):
    paths = tmp_path / f"articles {name}", tmp_path / f"events {name}"
    for table, path in zip((ARTICLES, CLICKS), paths, strict=True):
        if name in SAVED:
            content = SAVED[name](table)
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        else:
            table.write_parquet(path) if name.endswith("parquet") else table.write_excel(
                path, position="A3"
            )
    assert newsrank.load_tables(*paths).fingerprint == load(CLICKS).fingerprint


def test_pandas_frames_and_several_files(tmp_path):
    for n, part in enumerate(CLICKS.iter_slices(2)):
        part.write_csv(tmp_path / f"{n}.csv")
    assert (
        load(sorted(tmp_path.iterdir()), ARTICLES.to_pandas()).fingerprint
        == load(CLICKS.to_pandas()).fingerprint
    )


def test_an_unquoted_tab_separated_file_keeps_its_quotes(tmp_path):
    (tmp_path / "a.tsv").write_text('id\ttitle\n007\t"Open\n7\tplain\nc\tclose"\n')
    assert load(CLICKS, tmp_path / "a.tsv").articles["title"].to_list() == [
        '"Open',
        "plain",
        'close"',
    ]


@pytest.mark.parametrize(
    "spelling",
    [
        "2024-03-14T15:04:05Z", "2024-03-14 16:04:05+01:00", "2024-03-14T10:04:05.000-0500", "2024/03/14 15:04:05",
        "1710428645", "1710428645000", "1710428645000000", "45365.627835648", "45365,627835648", "20240314150405",
        "14/03/2024 15:04:05", "3/14/2024 3:04:05 PM", "14.03.2024 15.04.05", "14-Mar-2024 15:04:05",
        "14. marts 2024 kl. 15.04.05",
        "March 14th, 2024 at 3:04:05 pm", "Thu, 14 Mar 2024 16:04:05 CET", "2024-03-14 15:04:05 UTC",
        "2024年3月14日 15:04:05",
    ],
)  # fmt: skip
def test_spellings_of_a_time(spelling):
    assert times_of(spelling) == [datetime(2024, 3, 14, 15, 4, 5)]


def test_day_and_month_are_settled_by_the_whole_file_or_by_the_option():
    with pytest.raises(UserError, match=r"row 1.*--date-order dmy\|mdy"):
        times_of("01/02/2024 10:00", "03/02/2024 10:00")
    with pytest.raises(UserError, match="mix"):
        times_of("13/02/2024 10:00", "02/14/2024 10:00")
    assert times_of("01/02/2024 10:00", "13/02/2024 10:00")[0] == datetime(2024, 2, 1, 10)
    assert times_of("01/02/2024 10:00", date_order="mdy") == [datetime(2024, 1, 2, 10)]


def test_a_date_column_and_a_time_column_are_joined():
    apart = CLICKS.with_columns(
        date=pl.col("time").dt.date(), time=pl.col("time").dt.strftime("%H:%M")
    )
    assert load(apart).fingerprint == load(CLICKS).fingerprint


def test_both_daylight_saving_changes():
    def utc(day, *clocks):
        return [
            f"{time:%H:%M}"
            for time in times_of(*(f"{day} {x}:00" for x in clocks), timezone="Europe/Copenhagen")
        ]

    assert utc("2024-03-31", "01:30", "02:30", "03:40") == ["00:30", "01:30", "01:40"]
    assert utc("2024-10-27", "01:50", "02:10", "02:50", "02:05", "02:40", "03:10") == [
        "23:50",
        "00:10",
        "00:50",
        "01:05",
        "01:40",
        "02:10",
    ]
    assert times_of("2024-07-01T12:00:00Z", timezone="Europe/Copenhagen") == [
        datetime(2024, 7, 1, 12)
    ]


def test_the_command_prints_its_mapping_zone_and_what_it_dropped(run, tmp_path):
    ARTICLES.write_csv(tmp_path / "a.csv")
    (tmp_path / "e.csv").write_bytes(
        (csv(CLICKS.rename({"reader": "læser"})) + "u3,c,soon\n").encode("cp1252")
    )
    command = (
        "import",
        "--articles",
        tmp_path / "a.csv",
        "--events",
        tmp_path / "e.csv",
        "-o",
        tmp_path / "data",
    )
    assert "e.csv, line 1" in (error := run(*command, status=2).err) and "--encoding" in error
    assert "--column user=NAME" in run(*command, "--encoding", "cp1252", status=2).err
    out = run(
        *command, "--encoding", "cp1252", "--column", "reader=Læser", "--timezone", "Asia/Tokyo"
    ).out
    assert all(
        text in out
        for text in ("læser", "headline", "Asia/Tokyo", "no readable time", "line 6: 'soon'")
    )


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
    assert (
        data.events.article.tolist() == [0, 1, 0]
        and data.articles["title"][0] == "Tom & Jerry x < y <Parasite>"
    )
    assert data.report["dropped"]["events on addresses of no article"]["count"] == 1


def test_articles_from_rss_and_atom(tmp_path):
    item = "<item><guid isPermaLink='false'>007</guid><title>A &amp;amp; B</title>"
    item += "<pubDate>Mon, 11 Mar 2024 10:00:00 +0100</pubDate></item>"
    (tmp_path / "a.rss").write_text(f"<rss version='2.0'><channel>{item}</channel></rss>")
    entry = "<entry><id>7</id><title>x &lt;b&gt; y</title><category term='sport'/></entry>"
    (tmp_path / "b.xml").write_text(f"<feed xmlns='http://www.w3.org/2005/Atom'>{entry}</feed>")
    articles = load(CLICKS, [tmp_path / "a.rss", tmp_path / "b.xml"]).articles.head(2)
    assert articles.select("title", "category", "published").rows() == [
        ("A & B", "", datetime(2024, 3, 11, 9, tzinfo=UTC)),
        ("x <b> y", "sport", None),
    ]


def test_a_flagged_log_and_a_typed_log_give_the_same_lists():
    shown = pl.DataFrame(
        {
            "request_id": list("rrss"),
            "user": "u",
            "article": ["007", "7", "7", "c"],
            "time": [TIMES[0]] * 2 + [TIMES[1]] * 2,
        }
    )
    flagged = shown.with_columns(clicked=pl.Series(["Yes", "0,0", "FALSE", "１"]))
    later = shown[[0, 3]].with_columns(pl.col("time") + timedelta(seconds=9))
    typed = pl.concat(
        [
            shown.with_columns(type=pl.lit("Impression")),
            *(later.with_columns(type=pl.lit(x)) for x in ("click", "page_view")),
        ]
    )
    loose = typed.with_columns(
        request_id=pl.when(pl.col("type") == "Impression").then("request_id")
    )
    for events in flagged, typed, loose:
        data = load(events, test_days=0)
        train = data.splits["train"]
        assert (train.sampled, train.labels.tolist(), train.candidates.values.tolist()) == (
            False,
            [1, 0, 0, 1],
            [0, 1, 1, 2],
        )
        assert [train.histories("live", 5)[n].tolist() for n in range(2)] == [[], [0]]
        assert np.bincount(data.events.kind, minlength=3).tolist() == [4, 2, 0]


def test_a_view_is_an_impression_only_where_the_log_shows_that():
    def kinds(types, seconds):
        moments = [TIMES[0] + timedelta(seconds=n) for n in seconds]
        return load(
            {"user": "u", "article": ["007", "7", "c"], "type": types, "time": moments}
        ).events.kind.tolist()

    assert (
        kinds(["view", "view", "click"], [0, 0, 9]) == [0, 0, 1]
        and kinds(["view"] * 3, [0, 5, 9]) == [2] * 3
    )
    with pytest.raises(UserError, match="impressions or pageviews"):
        kinds(["view", "view", "click"], [0, 5, 9])
    assert load(CLICKS.with_columns(clicked=1)).fingerprint == load(CLICKS).fingerprint


def test_reloads_count_once_and_blank_readers_are_anonymous():
    moments = [TIMES[0] + timedelta(minutes=n) for n in (0, 0, 10, 90, 0, 0, 5)]
    data = load(
        {"user": ["u", "u", "u", "u", "", "NULL", None], "article": "c", "time": moments},
        test_days=0,
    )
    train = data.splits["train"]
    assert data.users.to_list() == ["u"] and sorted(data.events.user) == [-1, -1, -1, 0, 0]
    assert not train.histories("live", 5).lengths[train.user == -1].any()


@given(
    st.lists(
        st.tuples(st.sampled_from("uv"), st.sampled_from(["007", "7", "c"]), st.integers(0, 8)),
        min_size=1,
        unique=True,
    )
)
def test_a_history_is_the_readers_clicks_from_strictly_before(clicks):
    data = load(
        [
            {"user": user, "article": article, "time": TIMES[0] + timedelta(hours=hour)}
            for user, article, hour in clicks
        ]
    )
    for split in data.splits.values():
        for row, history in enumerate(
            map(split.histories("live", 99).__getitem__, range(len(split)))
        ):
            earlier = (data.events.user == split.user[row]) & (data.events.time < split.time[row])
            assert history.tolist() == data.events.article[earlier].tolist()


@pytest.mark.parametrize(("days", "test_days"), [(10, 2), (70, 7)])
def test_the_last_week_or_fifth_is_test(days, test_days):
    data = load(
        {
            "user": "u",
            "article": "c",
            "time": [TIMES[0] + timedelta(hours=n) for n in range(24 * days + 1)],
        }
    )
    assert (
        len(data.splits["test"]) == 24 * test_days
        and data.splits["train"].time.max() < data.splits["test"].time.min()
    )


def test_a_mostly_unusable_log_stops_with_its_cause():
    with pytest.raises(UserError, match=r"3 of 4 rows.*no article row.*'x'"):
        load(CLICKS.with_columns(article=pl.Series(["x", "y", "z", "c"])))
    with pytest.raises(UserError, match="rounded"):
        load(CLICKS.with_columns(reader=pl.lit("1.23457E+17")))


def test_oversized_and_broken_files_are_refused(tmp_path):
    start = b"user,article,time\n"
    for name, content, cause in [
        ("long.csv", start + b"u," + b"x" * (5 << 20), "line 2.*longer"),
        ("bomb.csv.gz", gzip.compress(start + b"0" * (80 << 20), 9), "expands"),
        ("open.csv", start + b'u,c,2024-01-13\nu,"c,2024-01-13\n', "line 3.*not closed"),
        ("deep.json", b"[" * 100_000, "nested"),
        ("bad.jsonl", b'{"user": 1}\n{"user": \n', "line 2"),
        ("empty.csv", b"", "empty"),
        ("header.csv", start, "no rows"),
    ]:
        (tmp_path / name).write_bytes(content)
        with pytest.raises(UserError, match=cause):
            load(tmp_path / name)


@pytest.fixture(scope="module")
def clicks_only(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tables") / "log"
    newsrank.simulate(folder, format="tables", scale=0.5)
    return load(
        pl.read_csv(folder / "events.csv").filter(clicked=1).select("user", "article", "time"),
        folder / "articles.csv",
    )


def test_negatives_were_live_and_unread(clicks_only):
    lists = with_negatives(clicks_only, clicks_only.splits["test"])
    published, histories = (
        clicks_only.articles["published"].dt.epoch("us").to_numpy(),
        lists.histories("live", 999),
    )
    drawn = lists.candidates.take(rows := np.flatnonzero(lists.candidates.lengths > 1))
    ages = lists.time[rows][drawn.rows] - published[drawn.values]
    assert len(rows) > 200 and ages.min() >= 0 and ages.max() < 3.01 * DAY
    assert not any(np.isin(lists.candidates[row], histories[row]).any() for row in rows)
    assert SHOWN not in clicks_only.events.kind and CLICK in clicks_only.events.kind


def test_results_on_clicks_only_are_called_sampled_and_lead_with_the_pool(
    run, clicks_only, tmp_path
):
    clicks_only.save(tmp_path / "data")
    run("train", tmp_path / "data", "--model", "trending", "-o", tmp_path / "model")
    out = run("evaluate", tmp_path / "model", tmp_path / "data").out
    assert out.index("hit@10") < out.index("Sampled")


def test_a_refit_learns_from_the_newest_days(clicks_only):
    for refit, seen in (False, 0), (True, len(clicks_only.splits["test"])):
        assert (
            newsrank.train(clicks_only, "libfm", epochs=1, refit=refit).evaluate(
                clicks_only, pool=False
            )["trained_on"]
            == seen
        )


def test_info_finds_robots():
    moments = [TIMES[0] + timedelta(seconds=n) for n in range(400)]
    articles = [{"id": str(n), "title": "t"} for n in range(400)]
    data = load(
        {"user": ["bot"] * 399 + ["u"], "article": [str(n) for n in range(400)], "time": moments},
        articles,
    )
    assert newsrank.info(data)["suspected_robots"] == {"count": 1, "examples": ["bot"]}


@needs_real_logs
def test_the_real_export_needs_no_options():
    data = newsrank.load_tables(
        REAL / "publisher" / "articles.csv", REAL / "publisher" / "clicks.csv"
    )
    assert (
        len(data.events) + sum(reason["count"] for reason in data.report["dropped"].values())
        == 122_690
    )
