import io
import json
import shutil
import zipfile
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl
import pytest
from helpers import REAL, file_server, needs_real_logs, write_mind

import newsrank
from newsrank import UserError
from newsrank.core.version import VERSION
from newsrank.data.markets import only_market
from newsrank.data.rules import Rule

NEWS = {"N1": '"Open', "N2": "plain", "N3": 'close"', "007": "bond", "7": "seven"}
ROWS = [("U1", "N1", "N2-1 N3-0"), ("U2", "", "007-0 7-1 N9-0")]


@pytest.fixture
def mind(tmp_path):
    return write_mind(tmp_path / "mind", NEWS, train=ROWS, dev=ROWS)


@pytest.fixture
def ebnerd(tmp_path):
    """One reader, with two impressions a day. Article 4 has no row."""
    folder = tmp_path / "ebnerd"
    start = datetime(2023, 5, 1)
    for day, split in enumerate(["train", "validation", "test"], 1):
        midnight = start + timedelta(days=day)
        history = {
            "user_id": [5],
            "article_id_fixed": [[1, 2][:day]],
            "impression_time_fixed": [[start, start + timedelta(days=1)][:day]],
        }
        behaviors = {
            "impression_id": [9, 0],
            "user_id": [5, 5],
            "impression_time": [midnight + timedelta(minutes=1), midnight],
            "article_ids_inview": [[3, 4, 1], [2, 3]],
            "article_id": [4, None],
            "age": [40, 40],
        }
        if split == "test":
            behaviors["is_beyond_accuracy"] = [False, True]
        else:
            behaviors["article_ids_clicked"] = [[3, 3], [2]]
        (folder / split).mkdir(parents=True)
        pl.DataFrame(history).write_parquet(folder / split / "history.parquet")
        pl.DataFrame(behaviors).write_parquet(folder / split / "behaviors.parquet")
    articles = {
        "article_id": [1, 2, 3],
        "title": ["Én", "To", "Tre"],
        "category": [1, 1, 2],
        "subcategory": [[7], [], [8, 9]],
        "total_pageviews": [5, 5, 9],
    }
    pl.DataFrame(articles).write_parquet(folder / "articles.parquet")
    return folder


class Terminal(io.StringIO):
    def isatty(self):
        return True


def lines_in_zip(path, member):
    with zipfile.ZipFile(path) as archive:
        return archive.read(member).decode().splitlines()


def zipped(folder, inside=""):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for file in folder.rglob("*.*"):
            archive.write(file, inside + str(file.relative_to(folder)))
    return content.getvalue()


def test_quotes_and_ids_stay_as_they_are(mind):
    articles = newsrank.load(mind).articles.filter(missing=False)
    assert dict(articles.select("id", "title").iter_rows()) == NEWS


def test_quotes_that_a_spreadsheet_doubled_are_undone(mind):
    write_mind(mind, NEWS | {"N1": '"""Open"', "N2": '"plain"'}, train=ROWS, dev=ROWS)
    assert newsrank.load(mind).articles["title"].head(2).to_list() == ['"Open', '"plain"']


def test_an_id_with_no_row_is_reported_and_keeps_its_place(run, mind, tmp_path):
    result = run("import", mind, "-o", tmp_path / "data", "--json")
    assert result.json["missing_articles"] == 1
    assert "N9" in result.err
    run("train", tmp_path / "data", "--model", "popular", "-o", tmp_path / "model")
    run("predict", tmp_path / "model", tmp_path / "data", "-o", tmp_path / "out.zip")
    lines = lines_in_zip(tmp_path / "out.zip", "prediction.txt")
    assert lines[0] == "1 [1,2]"
    assert lines[1] in ("2 [2,1,3]", "2 [3,1,2]")


@pytest.mark.parametrize("inside", ["", "MINDsmall/"])
def test_zips_with_and_without_a_folder(mind, tmp_path, inside):
    for split in "train", "dev":
        (tmp_path / f"MINDsmall_{split}.zip").write_bytes(zipped(mind / split, inside))
    assert newsrank.load(*tmp_path.glob("*.zip")).fingerprint == newsrank.load(mind).fingerprint


def test_windows_line_ends_a_mark_and_blank_rows_change_nothing(mind):
    clean = newsrank.load(mind).fingerprint
    for file in mind.rglob("*.tsv"):
        file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b"\r\n\r\n"))
    assert newsrank.load(mind).fingerprint == clean


@pytest.mark.parametrize(
    "row",
    [
        "3\tU1\t11/11/2019 9:00:00 AM\tN1-1",
        "3\tU1\tyesterday\tN1\tN2-1",
        "3\tU1\t11/11/2019 9:00:00 AM\tN1\tN2-1 N3",
    ],
)
def test_a_broken_row_is_named_and_nothing_is_written(run, mind, tmp_path, row):
    with (mind / "dev" / "behaviors.tsv").open("a") as file:
        file.write(row)
    error = run("import", mind, "-o", tmp_path / "out" / "data", status=2).err
    assert "dev/behaviors.tsv, line 3" in error
    assert "Traceback" not in error
    assert not list((tmp_path / "out").glob("*"))


def test_entities_and_their_vectors(simulated):
    assert set(simulated.articles["entities"].list.first()) <= set(simulated.entities["id"])
    assert simulated.entities["vector"].arr.len()[0] == 100


def test_a_saved_dataset_opens_whole(simulated, tmp_path):
    simulated.save(tmp_path / "data")
    assert newsrank.load(tmp_path / "data").fingerprint == simulated.fingerprint


def test_a_folder_records_the_release_that_wrote_it(simulated, simulated_folder, tmp_path):
    simulated.save(tmp_path / "data")
    for folder in simulated_folder, tmp_path / "data":
        manifest = json.loads((folder / "newsrank.json").read_text())
        assert manifest["newsrank"] == VERSION


def test_a_manifest_with_no_release_and_no_rules_opens(simulated, tmp_path):
    simulated.save(tmp_path / "data")
    path = tmp_path / "data" / "newsrank.json"
    manifest = json.loads(path.read_text())
    del manifest["newsrank"]
    del manifest["rules"]
    path.write_text(json.dumps(manifest))
    data = newsrank.load(tmp_path / "data")
    assert data.fingerprint == simulated.fingerprint
    assert data.rules == ()


def test_rules_are_saved_and_leave_the_fingerprint_alone(mind, tmp_path):
    rules = (
        Rule(kind="pin", article="N2", position=1, expires=datetime(2030, 1, 1, tzinfo=UTC)),
        Rule(kind="cap", limit=0, section="news"),
    )
    plain = newsrank.load(mind)
    replace(plain, rules=rules).save(tmp_path / "data")
    data = newsrank.load(tmp_path / "data", language="en")
    assert data.rules == rules
    assert data.fingerprint == plain.fingerprint


def test_a_joined_market_keeps_its_rules_to_itself(mind, tmp_path):
    rules = (
        Rule(kind="block", article="N2"),
        Rule(kind="one_per_story"),
        Rule(kind="block", article="N3", market="elsewhere"),
    )
    replace(newsrank.load(mind), rules=rules).save(tmp_path / "data")
    joined = newsrank.load(f"en={mind}", f"da={tmp_path / 'data'}")
    assert joined.rules == (
        Rule(kind="block", article="da:N2", market="da"),
        Rule(kind="one_per_story", market="da"),
    )
    assert only_market(joined, "da").rules == joined.rules


def test_an_edited_file_is_read_again(mind):
    assert newsrank.load(mind).articles["title"][1] == "plain"
    write_mind(mind, NEWS | {"N2": "edited"}, train=ROWS, dev=ROWS)
    assert newsrank.load(mind).articles["title"][1] == "edited"


def test_ebnerds_splits_labels_and_histories(ebnerd):
    data = newsrank.load(ebnerd)
    assert list(data.splits) == ["train", "dev", "test"]
    assert len(data.events) == 5  # the clicks that a later history repeats count once

    train = data.splits["train"]
    ids = data.articles["id"]
    assert train.labels.tolist() == [1, 0, 0, 1, 0]
    assert ids.gather(train.histories("static", 9)[0]).to_list() == ["1"]
    assert ids.gather(train.histories("live", 9)[0]).to_list() == ["1", "2"]

    test = data.splits["test"]
    assert test.labels is None
    assert test.exposed.tolist() == [True, False]


def test_a_submission_for_ebnerd_keeps_the_order_of_its_file(ebnerd, tmp_path):
    data = newsrank.load(ebnerd)
    newsrank.train(data, "popular").submit(data, tmp_path / "out.zip")
    lines = lines_in_zip(tmp_path / "out.zip", "predictions.txt")
    assert [line.split()[0] for line in lines] == ["9", "0"]


def test_downloads_need_the_licence_and_are_cached(run, mind, ebnerd, tmp_path, monkeypatch):
    monkeypatch.setenv("NEWSRANK_CACHE", str(tmp_path / "cache"))
    write_mind(mind, NEWS, test=[("U1", "N1", "N2 N3")])
    files = {f"/MINDlarge_{split}.zip": zipped(mind / split) for split in ("train", "dev", "test")}

    # EB-NeRD's test split comes in a zip of its own, with the articles again.
    testset = tmp_path / "testset"
    shutil.move(ebnerd / "test", testset / "test")
    shutil.copy(ebnerd / "articles.parquet", testset)
    files["/ebnerd_large.zip"] = zipped(ebnerd)
    files["/ebnerd_testset.zip"] = zipped(testset, "ebnerd_testset/")

    with file_server(files) as url:
        refused = run("import", "mind-large", "--mirror", url, "-o", tmp_path / "no", status=2)
        assert "--accept-licence" in refused.err
        options = ["--accept-licence", "--mirror", url, "--json"]
        for name in "mind-large", "ebnerd-large":
            result = run("import", name, *options, "-o", tmp_path / name)
            assert list(result.json["splits"]) == ["train", "dev", "test"]

    cached = run("import", "mind-large", "--mirror", url, "-o", tmp_path / "again", "--json")
    assert cached.json["articles"] == 5


def test_the_licence_can_be_accepted_at_a_prompt(run, mind, tmp_path, monkeypatch):
    monkeypatch.setenv("NEWSRANK_CACHE", str(tmp_path / "cache"))
    files = {f"/MINDdemo_{split}.zip": zipped(mind / split) for split in ("train", "dev")}
    with file_server(files) as url:
        command = ["import", "mind-demo", "--mirror", url, "-o", tmp_path / "data"]
        for answer, status in [("n", 2), ("y", 0)]:
            monkeypatch.setattr("sys.stdin", Terminal(f"{answer}\n"))
            result = run(*command, status=status)
            assert "Microsoft Research" in result.err


@pytest.mark.parametrize(
    ("answer", "cause"),
    [(409, "409"), (401, "login"), (b"<?xml version='1.0'?><Error/>", "error page")],
)
def test_a_failed_download_names_its_cause_and_caches_nothing(tmp_path, monkeypatch, answer, cause):
    monkeypatch.setenv("NEWSRANK_CACHE", str(tmp_path))
    with file_server({"/ebnerd_demo.zip": answer}) as url, pytest.raises(UserError, match=cause):
        newsrank.load("ebnerd-demo", accept_licence=True, mirror=url)
    assert not list(tmp_path.rglob("*.zip"))


def test_markets_join_without_clashes_and_are_reported(run, mind, tmp_path):
    run("import", f"en={mind}", f"da={mind}", "-o", tmp_path / "data")
    data = newsrank.load(tmp_path / "data")
    assert data.articles["id"].n_unique() == 12
    assert len(data.users) == 4
    model = newsrank.train(data, "popular", market="da")
    markets = model.evaluate(data)["markets"]
    assert markets["en"]["auc"] == 0.5
    assert markets["da"]["auc"] == 1


def test_xmind_replaces_the_text_and_leaves_untranslated_articles_out(mind, tmp_path):
    (tmp_path / "cmn.tsv").write_text('nid\ttitle\tabstract\nN2\t"他说""好"""\t\nN3\t下雨\t\n')
    data = newsrank.load(mind, xmind=[tmp_path / "cmn.tsv"])
    shown = data.splits["dev"].candidates.values
    assert data.articles["title"].gather(shown).to_list() == ['他说"好"', "下雨"]


def test_the_simulator_is_seeded_and_has_minds_proportions(simulated, tmp_path):
    newsrank.simulate(tmp_path / "again", scale=0.4)
    train = simulated.splits["train"]
    assert newsrank.load(tmp_path / "again").fingerprint == simulated.fingerprint
    assert 25 < train.candidates.lengths.mean() < 45
    assert 1.3 < train.clicked.sums().mean() < 1.7


@needs_real_logs
@pytest.mark.parametrize(("name", "sizes"), [("mind", [4260, 1370]), ("ebnerd", [24724, 10038])])
def test_the_real_logs(name, sizes):
    data = newsrank.load(REAL / name)
    assert [len(split) for split in data.splits.values()] == sizes
    assert (np.diff(data.events.time) >= 0).all()


@needs_real_logs
def test_real_rows_with_entities(tmp_path):
    write_mind(tmp_path, {}, train=ROWS)
    shutil.copy(REAL / "mind-full-rows.tsv", tmp_path / "train" / "news.tsv")
    articles = newsrank.load(tmp_path).articles.filter(missing=False)
    assert len(articles) == 2000
    assert (articles["entities"].list.len() > 0).mean() > 0.5
