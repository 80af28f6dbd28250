"""Wrong clocks, mixed and resaved files, leaking histories, and runs that were killed."""

import csv
import gzip
import os
import shutil
import signal
import subprocess
import sys
import uuid
import zipfile
from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl
import pytest
from helpers import REAL, needs_real_logs, write_mind

import newsrank
from newsrank import UserError
from newsrank.core.output import atomic_write
from newsrank.core.time import to_datetime
from newsrank.data.periods import end_of_log

START = datetime(2024, 3, 1, tzinfo=UTC)
ARTICLES = [{"id": id, "title": f"Story {id}"} for id in "abcd"]
NEWS = {
    "N1": 'Storm closes the harbour, says "the port"',
    "N2": "United win the cup; fans cheer",
    "N3": "Café prices rise again",
    "N4": "A new bridge opens on Monday",
}
ROWS = [("U1", "N1", "N2-1 N3-0"), ("U2", "", "N4-0 N1-1")]


@pytest.fixture
def mind(tmp_path):
    return write_mind(tmp_path / "mind", NEWS, train=ROWS, dev=ROWS)


# Stray clocks


def lists_at(days, readers=50):
    """A list of two at each of these days since the start, whose first article is clicked."""
    rows = []
    for number, day in enumerate(days):
        shown = {"user": f"u{number % readers}", "time": START + timedelta(days=float(day))}
        rows.append(shown | {"article": "abcd"[number % 4], "clicked": 1})
        rows.append(shown | {"article": "abcd"[(number + 1) % 4], "clicked": 0})
    return pl.DataFrame(rows)


def times_by_split(events, **options):
    data = newsrank.load_tables(ARTICLES, events, **options)
    return {name: split.time.tolist() for name, split in data.splits.items()}


TEN_DAYS = np.linspace(0, 10, 1000)


@pytest.mark.parametrize("test_days", [None, 1])
@pytest.mark.parametrize("clicks_only", [False, True])
@pytest.mark.parametrize(
    ("days", "strays"),
    [
        (TEN_DAYS, [-60]),
        (TEN_DAYS, [40]),
        (TEN_DAYS, [11]),
        (TEN_DAYS, [-200, -60, -59.9, -2, 13, 13.1, 25, 40]),
        (np.linspace(0, 10, 12), [-60, 40]),
        (np.r_[np.linspace(0, 3, 500), np.linspace(23, 26, 500)], [56]),
        (np.repeat(np.arange(10), 20), [40]),
    ],
)
def test_stray_lists_leave_the_split_as_it_was(days, strays, clicks_only, test_days):
    clean = lists_at(days)
    messy = pl.concat([lists_at(strays), clean])
    if clicks_only:
        clean = clean.filter(clicked=1)
        messy = messy.filter(clicked=1)
    assert times_by_split(messy, test_days=test_days) == times_by_split(clean, test_days=test_days)


def test_strays_are_reported_and_their_events_kept(caplog):
    data = newsrank.load_tables(ARTICLES, lists_at([-60, *TEN_DAYS, 40]))
    assert "in no split: 2, such as 2024-01-01" in caplog.text
    assert len(data.events) == 3 * 1002
    end = end_of_log(data.events, data.splits.values())
    assert to_datetime(end - 1) == START + timedelta(days=10)


def test_with_no_test_split_strays_are_kept_and_do_not_stretch_the_span():
    data = newsrank.load_tables(ARTICLES, lists_at([-60, *TEN_DAYS, 40]), test_days=0)
    figures = newsrank.info(data)
    assert figures["splits"]["train"]["impressions"] == 1002
    for span in figures, figures["splits"]["train"]:
        assert span["start"].startswith("2024-03-01")
        assert span["end"].startswith("2024-03-11")


def test_a_stray_list_in_a_store_leaves_its_split_as_it_was(serve, tmp_path):
    def send_lists(days_ago):
        events = []
        for number, days in enumerate(days_ago):
            time = (now - timedelta(days=float(days))).isoformat()
            shown = {"type": "impression", "user": f"u{number}", "time": time}
            events += [shown | {"article": "a"}, shown | {"article": "b"}]
            events.append(shown | {"article": "a", "type": "click"})
        with_ids = [event | {"id": str(uuid.uuid4())} for event in events]
        server.call("POST", "/v1/events", with_ids)

    def exported_times():
        splits = newsrank.load_store(store).splits
        return {name: split.time.tolist() for name, split in splits.items()}

    now = datetime.now(UTC)
    store = f"sqlite:///{tmp_path / 'strays.db'}"
    server = serve(store=store)
    server.publish(*ARTICLES)
    send_lists(np.linspace(1, 5, 40))
    clean = exported_times()
    send_lists([65])
    assert exported_times() == clean


def office_hours():
    """Three working weeks, and the first minute of the next."""
    days = [day for day in range(21) if day % 7 < 5]
    return [*(day + hour / 24 for day in days for hour in np.linspace(9, 17, 40)), 21 + 9 / 24]


@pytest.mark.parametrize(
    "days",
    [
        office_hours(),
        [*np.linspace(0, 20, 3000), *np.linspace(23, 23.2, 30)],  # back after an outage
        [*np.linspace(0, 0.2, 30), *np.linspace(3, 23, 3000)],
        [*np.linspace(0, 1, 300), *np.linspace(30, 31, 60)],  # two days, a month apart
        np.arange(0, 300, 10),
        np.random.default_rng(0).uniform(0, 30, 40),
    ],
)
def test_nights_weekends_outages_and_thin_logs_have_no_strays(days):
    splits = times_by_split(lists_at(days))
    assert len(splits["train"]) + len(splits["test"]) == len(days)


@pytest.mark.parametrize("test_days", [-1, float("nan")])
def test_a_senseless_number_of_test_days_is_refused(test_days):
    with pytest.raises(UserError, match="number of days"):
        times_by_split(lists_at([0, 1]), test_days=test_days)


def write_ebnerd(folder, split, days, titles=("En", "To", "Tre"), **columns):
    """Reader 5 read article 1 the day before the start, and clicks article 2 in each list."""
    start = START.replace(tzinfo=None)
    history = {
        "user_id": [5],
        "article_id_fixed": [[1]],
        "impression_time_fixed": [[start - timedelta(days=1)]],
    }
    behaviors = {
        "impression_id": range(len(days)),
        "user_id": [5] * len(days),
        "impression_time": [start + timedelta(days=float(day)) for day in days],
        "article_ids_inview": [[2, 3]] * len(days),
        "article_ids_clicked": [[2]] * len(days),
    }
    (folder / split).mkdir(parents=True)
    pl.DataFrame(history).write_parquet(folder / split / "history.parquet")
    pl.DataFrame(behaviors | columns).write_parquet(folder / split / "behaviors.parquet")
    articles = pl.DataFrame({"article_id": [1, 2, 3], "title": titles})
    articles.write_parquet(folder / "articles.parquet")
    return folder


def test_a_stray_row_of_a_given_split_costs_no_reads_and_makes_no_reader_cold(tmp_path):
    write_ebnerd(tmp_path, "train", [-60, *np.linspace(0, 1, 20)])
    write_ebnerd(tmp_path, "validation", [-90, *np.linspace(2, 3, 20)])
    data = newsrank.load(tmp_path)
    assert np.count_nonzero(data.events.article == 0) == 1
    dev = newsrank.info(data)["splits"]["dev"]
    assert dev["start"].startswith("2024-03-03")
    assert dev["cold_readers"] == 0


# One id, two articles


def renumbered(titles):
    return dict(zip(titles, np.roll(list(titles.values()), 1), strict=True))


@pytest.mark.parametrize("news", [renumbered(NEWS), NEWS | {"N3": "Senate passes the budget"}])
def test_mind_files_that_number_articles_differently_are_refused(run, mind, tmp_path, news):
    large = write_mind(tmp_path / "large", news, test=[("U1", "N1", "N2 N3")])
    error = run("import", mind / "train", large, "-o", tmp_path / "data", status=2).err
    for part in "two articles", "train/news.tsv", "test/news.tsv", "one size":
        assert part in error
    assert not (tmp_path / "data").exists()


def test_two_sizes_pasted_into_one_file_are_refused(mind, tmp_path):
    large = write_mind(tmp_path / "large", renumbered(NEWS), train=ROWS)
    with (mind / "train" / "news.tsv").open("a") as file:
        file.write((large / "train" / "news.tsv").read_text())
    with pytest.raises(UserError, match="two articles"):
        newsrank.load(mind / "train")


@pytest.mark.parametrize(
    "edits",
    [
        {id: f" {title.upper()}!" for id, title in NEWS.items()},
        {id: f"{title} | The Courier" for id, title in NEWS.items()},
        {"N1": "Storm closes the harbor, says “the port”", "N3": "CafÃ© prices rise again"},
        {"N2": "", "N4": "New bridge opens on Tuesday"},
    ],
)
def test_a_title_that_was_only_edited_is_the_same_article(mind, edits):
    clean = newsrank.load(mind).fingerprint
    write_mind(mind, NEWS | edits, dev=ROWS)
    assert newsrank.load(mind).fingerprint == clean


def test_ebnerd_bundles_that_number_articles_differently_are_refused(tmp_path):
    small = write_ebnerd(tmp_path / "small", "train", [0])
    other = write_ebnerd(tmp_path / "other", "test", [1], titles=("En", "Vejret", "Tre"))
    with pytest.raises(UserError, match="The id 2 stands for two articles"):
        newsrank.load(small, other)


def test_a_new_headline_at_the_same_address_is_the_same_article(tmp_path):
    small = write_ebnerd(tmp_path / "small", "train", [0])
    other = write_ebnerd(tmp_path / "other", "test", [1], titles=("En", "Vejret", "Tre"))
    for path in small / "articles.parquet", other / "articles.parquet":
        articles = pl.read_parquet(path)
        articles.with_columns(url=pl.format("https://eb.example/{}", "article_id")).write_parquet(
            path
        )
    assert newsrank.load(small, other).articles["title"][1] == "To"


# xMIND

DANISH = {"N1": 'Storm lukker "havnen"', "N2": "United vinder", "N3": "Dyr kaffe", "N4": "Ny bro"}


def write_xmind(path, titles):
    """As its makers do: a zip that holds a folder of its own name."""
    table = pl.DataFrame({"nid": list(titles), "title": list(titles.values()), "abstract": None})
    path.parent.mkdir(exist_ok=True)
    with zipfile.ZipFile(path, "w") as archive:
        archive.mkdir(path.stem)
        archive.writestr(f"{path.stem}/news.tsv", table.write_csv(separator="\t"))
    return path


def test_xmind_loads_however_it_was_fetched_or_saved(run, mind, tmp_path):
    packed = write_xmind(tmp_path / "dan" / "xMINDsmall_dev.zip", DANISH)
    shutil.unpack_archive(packed, tmp_path)
    plain = tmp_path / "xMINDsmall_dev" / "news.tsv"
    table = pl.read_csv(plain, separator="\t")
    table.write_parquet(tmp_path / "dev.parquet.gzip")
    table.write_csv(tmp_path / "mac.csv", line_terminator="\r", include_bom=True)
    (tmp_path / "news.tsv.gz").write_bytes(gzip.compress(plain.read_bytes()))
    resaved = [tmp_path / name for name in ("dev.parquet.gzip", "mac.csv", "news.tsv.gz")]
    for path in packed, packed.parent, plain, plain.parent, *resaved:
        run("import", mind, "--xmind", path, "-o", tmp_path / "data", "--force")
        articles = newsrank.load(tmp_path / "data").articles
        assert dict(articles.select("id", "title").iter_rows()) == DANISH


def test_xmind_files_that_disagree_are_refused(mind, tmp_path):
    first = write_xmind(tmp_path / "first.zip", DANISH)
    second = write_xmind(tmp_path / "second.zip", renumbered(DANISH))
    with pytest.raises(UserError, match=r"two articles.*one language"):
        newsrank.load(mind, xmind=[first, second])


def test_xmind_of_another_size_is_known_by_its_name(mind, tmp_path):
    small = mind.rename(tmp_path / "MINDsmall")
    large = write_xmind(tmp_path / "xMINDlarge_dev.zip", DANISH)
    with pytest.raises(UserError, match="is for MIND-large"):
        newsrank.load(small, xmind=[large])


def test_xmind_of_another_size_is_known_by_its_numbers(tmp_path):
    english = {f"N{n}": f"{n + 10} ways to save" for n in range(1, 30)}
    danish = {f"N{n}": f"{n + 10} sparetips" for n in range(1, 30)}
    mind = write_mind(tmp_path / "mind", english, train=ROWS)
    data = newsrank.load(mind, xmind=write_xmind(tmp_path / "right.zip", danish))
    assert data.articles["title"][0] == "11 sparetips"
    with pytest.raises(UserError, match="translates other articles"):
        newsrank.load(mind, xmind=write_xmind(tmp_path / "wrong.zip", renumbered(danish)))


@needs_real_logs
def test_the_real_translations_load_and_are_refused_under_other_ids(tmp_path):
    real = REAL / "xmind-cmn.tsv"
    assert len(newsrank.load(REAL / "mind", xmind=real).articles.filter(missing=False)) == 16_499
    table = pl.read_csv(real, separator="\t")
    table.with_columns(pl.col("nid").shuffle(0)).write_csv(tmp_path / "other.tsv", separator="\t")
    with pytest.raises(UserError, match="translates other articles"):
        newsrank.load(REAL / "mind", xmind=tmp_path / "other.tsv")


# Files that were saved again


@pytest.mark.parametrize(
    "way",
    [
        {"delimiter": "\t", "lineterminator": "\r"},
        {"delimiter": "\t", "encoding": "utf-16"},
        {"delimiter": "\t", "quoting": csv.QUOTE_ALL},
        {"delimiter": ","},
        {"delimiter": ";", "encoding": "utf-8-sig", "lineterminator": "\r"},
        {"delimiter": "|"},
        {"delimiter": ",", "heading": [["0", "1", "2", "3", "4"]]},
        {"delimiter": "\t", "heading": [["My export"], [], ["id", "category", "time", "title"]]},
    ],
)
def test_mind_files_that_were_saved_again_give_the_same_dataset(mind, way):
    clean = newsrank.load(mind).fingerprint
    dialect = dict(way)
    encoding = dialect.pop("encoding", "utf-8")
    heading = dialect.pop("heading", [])
    for path in mind.rglob("*.tsv"):
        rows = [line.split("\t") for line in path.read_text().splitlines()]
        with path.open("w", encoding=encoding, newline="") as file:
            csv.writer(file, **dialect).writerows(heading + rows)
    assert newsrank.load(mind).fingerprint == clean


def test_a_line_break_inside_a_title_is_named(mind):
    write_mind(mind, NEWS | {"N2": '"United win\nthe cup"'}, train=ROWS)
    with pytest.raises(UserError, match="line 2: a quoted cell goes on"):
        newsrank.load(mind)


def test_bare_returns_in_every_file_and_the_line_of_a_broken_row(simulated_folder, tmp_path):
    folder = shutil.copytree(simulated_folder / "dev", tmp_path / "dev")
    clean = newsrank.load(folder).fingerprint
    for path in folder.iterdir():
        path.write_bytes(path.read_bytes().replace(b"\n", b"\r"))
    assert newsrank.load(folder).fingerprint == clean

    behaviors = folder / "behaviors.tsv"
    behaviors.write_bytes(behaviors.read_bytes().replace(b"\r3\t", b"\rthree\t"))
    with pytest.raises(UserError, match="line 3: the impression id 'three'"):
        newsrank.load(folder)


@pytest.mark.parametrize(
    "columns",
    [
        {"impression_id": ["0", "1"], "user_id": ["5", "5"]},
        {"user_id": [5.0, 5.0], "article_ids_inview": [[2.0, 3.0], [2.0, 3.0]]},
    ],
)
def test_ebnerd_ids_may_be_text_or_floats(tmp_path, columns):
    clean = newsrank.load(write_ebnerd(tmp_path / "clean", "train", [0, 1]))
    data = newsrank.load(write_ebnerd(tmp_path / "resaved", "train", [0, 1], **columns))
    assert data.fingerprint == clean.fingerprint


def test_an_ebnerd_reader_may_have_a_name_but_an_impression_needs_a_number(tmp_path):
    data = newsrank.load(write_ebnerd(tmp_path / "a", "train", [0, 1], user_id=["5", "ann"]))
    assert data.users.to_list() == ["5", "ann"]
    assert data.splits["train"].histories("static", 9).lengths.tolist() == [1, 0]
    with pytest.raises(UserError, match="row 2: the impression id 'x' is not a number"):
        newsrank.load(write_ebnerd(tmp_path / "b", "train", [0, 1], impression_id=["0", "x"]))


@pytest.mark.parametrize("nothing", [[], (), [[]], None, 7, {}, pl.DataFrame()])
def test_what_is_no_table_is_refused_by_name(nothing):
    with pytest.raises(UserError, match="events"):
        newsrank.load_tables(ARTICLES, nothing)
    with pytest.raises(UserError, match="articles"):
        newsrank.load_tables(nothing, lists_at([0, 1]))


# Clicks that are already in their history


def test_every_command_warns_when_histories_hold_their_clicks(run, mind, tmp_path):
    leaky = [("U1", "N1 N2", "N2-1 N3-0"), ("U2", "N1", "N4-0 N1-1"), ("U3", "N3", "N4-1 N3-0")]
    write_mind(mind, NEWS, dev=leaky)
    data = tmp_path / "data"
    imported = run("import", mind, "-o", data, "--json")
    run("train", data, "--model", "popular", "-o", tmp_path / "model")
    evaluated = run("evaluate", tmp_path / "model", data, "--json")
    for result in imported, run("info", data, "--json"), evaluated:
        assert result.json["clicks_in_history"] == 2
        assert "2 of the 3 clicks in dev are already in their history" in result.err
        assert "in train are" not in result.err
    assert "clicks in history: 2" in run("info", data).out
    assert "clicks in history: 2" in run("evaluate", tmp_path / "model", data).out


def test_the_count_agrees_with_a_look_at_each_history(monkeypatch):
    monkeypatch.setattr("newsrank.data.rereads._READS_AT_ONCE", 7)
    days = np.random.default_rng(0).uniform(0, 10, 300)
    data = newsrank.load_tables(ARTICLES, lists_at(days, readers=101))
    figures = newsrank.info(data)["splits"]
    for name, split in data.splits.items():
        histories = split.histories("live", 999)
        clicked = split.candidates.values[split.labels == 1]
        assert figures[name]["clicks_in_history"] == sum(
            article in histories[row] for row, article in enumerate(clicked)
        )


def test_reads_logged_just_before_their_list_are_found(caplog):
    shown = lists_at(TEN_DAYS[:40]).with_columns(type=pl.lit("impression"))
    reads = shown.filter(clicked=1).with_columns(
        pl.col("time") - timedelta(hours=1), type=pl.lit("pageview"), clicked=None
    )
    data = newsrank.load_tables(ARTICLES, [shown, reads])
    assert newsrank.info(data)["clicks_in_history"] == 40
    assert "already in their history" in caplog.text


# Killed runs

# Stops itself at the nth call of a function of `os`, where the test can kill it or let it go on.
STOPPING_WRITER = """
import os, signal, sys
import newsrank

source, output, name, count = sys.argv[1:]
function = getattr(os, name)
calls = []

def stopping(*arguments, **options):
    calls.append(arguments)
    if len(calls) == int(count):
        os.kill(os.getpid(), signal.SIGSTOP)
    return function(*arguments, **options)


setattr(os, name, stopping)
newsrank.load(source).save(output, force=True)
"""


@pytest.fixture
def stopped_writer(tmp_path, monkeypatch):
    (tmp_path / "temp").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "temp"))
    monkeypatch.setattr("tempfile.tempdir", None)
    processes = []

    def start(source, output, before, count=1):
        arguments = map(str, [source, output, before, count])
        process = subprocess.Popen([sys.executable, "-c", STOPPING_WRITER, *arguments])
        processes.append(process)
        _, status = os.waitpid(process.pid, os.WUNTRACED)
        assert os.WIFSTOPPED(status)
        return process

    yield start
    for process in processes:
        kill(process)


def kill(process):
    process.kill()
    process.wait()


def hidden(folder):
    return list(folder.glob(".*"))


def test_the_next_run_removes_a_killed_runs_folder_and_not_a_running_ones(
    run, stopped_writer, mind, tmp_path
):
    out = tmp_path / "out"
    running = stopped_writer(mind, out / "running", before="replace")
    kill(stopped_writer(mind, out / "killed", before="replace"))
    assert len(list(out.glob(".*/new/users.parquet"))) == 2

    run("import", mind, "-o", out / "next")
    assert [path.name.split(".")[1] for path in hidden(out)] == ["running"]
    running.send_signal(signal.SIGCONT)
    assert running.wait() == 0
    assert sorted(path.name for path in out.iterdir()) == ["next", "running"]


@pytest.mark.parametrize("next_command", ["info", "import"])
def test_an_output_that_was_moved_aside_comes_back(
    run, stopped_writer, mind, tmp_path, next_command
):
    data = tmp_path / "out" / "data"
    old = newsrank.load(mind / "train")
    old.save(data)
    kill(stopped_writer(mind, data, before="replace"))
    assert not data.exists()

    if next_command == "info":
        run("info", data)
    else:
        assert "--force" in run("import", mind, "-o", data, status=2).err
    assert not hidden(data.parent)
    assert newsrank.load(data).fingerprint == old.fingerprint


def test_an_interrupt_in_mid_swap_keeps_the_old_output(mind, tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    old = newsrank.load(mind / "train")
    old.save(tmp_path / "data")
    monkeypatch.setattr(os, "replace", interrupt)
    with pytest.raises(KeyboardInterrupt):
        newsrank.load(mind).save(tmp_path / "data", force=True)
    assert not hidden(tmp_path)
    assert newsrank.load(tmp_path / "data").fingerprint == old.fingerprint


def test_a_zip_that_a_killed_run_unpacked_is_removed(run, stopped_writer, mind, tmp_path):
    packed = shutil.make_archive(tmp_path / "packed", "zip", mind)
    kill(stopped_writer(packed, tmp_path / "data", before="rmdir"))
    assert hidden(tmp_path / "temp")
    run("import", mind, "-o", tmp_path / "data")
    assert not list((tmp_path / "temp").iterdir())


def test_only_newsranks_hidden_folders_are_removed(tmp_path):
    theirs = [".out.backup01/notes.txt", ".other.abcd1234/new/notes.txt", ".out.git/old/notes.txt"]
    left_by_first_release = ".out.abcd1234/new/users.parquet"
    for name in *theirs, left_by_first_release:
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).touch()
    with atomic_write(tmp_path / "out") as scratch:
        scratch.touch()
    assert all((tmp_path / name).exists() for name in theirs)
    assert len(hidden(tmp_path)) == len(theirs)


# Damaged manifests


@pytest.mark.parametrize(
    "damage", [b"", b'{"kind": "data', b"\xff\x00", b"[]", b"null", b"{}", b'{"files": 3}']
)
def test_force_replaces_a_folder_whose_manifest_is_damaged(run, mind, tmp_path, damage):
    data = tmp_path / "data"
    command = ["import", mind, "-o", data]
    run(*command)
    (data / "newsrank.json").write_bytes(damage)
    assert "is damaged" in run("info", data, status=2).err
    assert "--force" in run(*command, status=2).err
    run(*command, "--force")
    run("info", data)


def test_every_kind_of_folder_is_known_without_its_manifest(
    run, mind, models, simulated_folder, tmp_path
):
    run("simulate", "--format=tables", "--scale=0.05", "-o", tmp_path / "tables")
    saved = [simulated_folder, tmp_path / "tables", *map(models, ["live", "lstur"])]
    for number, folder in enumerate(saved):
        copy = shutil.copytree(folder, tmp_path / str(number))
        (copy / "newsrank.json").write_text("{")
        run("import", mind, "-o", copy, "--force")
        assert newsrank.load(copy).source == "mind"


@pytest.mark.parametrize("name", ["notes.txt", "mine.parquet", "mine/articles.parquet"])
def test_a_damaged_manifest_does_not_expose_other_files(run, mind, tmp_path, name):
    data = tmp_path / "data"
    run("import", mind, "-o", data)
    (data / "newsrank.json").write_text("{")
    (data / name).parent.mkdir(exist_ok=True)
    (data / name).write_text("mine")
    assert "did not write" in run("import", mind, "-o", data, "--force", status=2).err
    assert (data / name).read_text() == "mine"


@pytest.mark.parametrize("others", [[], ["articles.parquet"]])
def test_a_file_that_only_has_the_manifests_name_is_kept(run, mind, tmp_path, others):
    folder = tmp_path / "mine"
    folder.mkdir()
    for name in "newsrank.json", *others:
        (folder / name).write_text('{"my": "settings"}')
    assert "did not write" in run("import", mind, "-o", folder, "--force", status=2).err
