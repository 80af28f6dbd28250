"""What a release saved opens whole with the present code, and gives what it gave then.

Each release's own code is taken from git and runs `releases/write.py`.
"""

import copy
import io
import json
import os
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path
from typing import NamedTuple

import polars as pl
import pytest
from helpers import ROOT, spawn
from polars.testing import assert_frame_equal
from releases import observe
from servers import query

import newsrank

RELEASES = {
    "0.1.0": "bc6ee6459b21e01f8cfb1aa2f9dca86b60209506",
}
# Scores are float32, and a kernel may add its terms up in another order than it did.
ROUNDING = 1e-4


class Saved(NamedTuple):
    checkout: Path  # the release's source
    folder: Path  # what it saved
    seen: dict  # what it gave


def git(*arguments):
    return subprocess.run(["git", *arguments], cwd=ROOT, capture_output=True)


def check_out(commit, cache):
    """Into pytest's cache, where the release's compiled kernels last from one run to the next."""
    checkout = cache.mkdir("releases") / commit
    if not checkout.exists():
        archive = git("archive", commit, "src", "examples")
        if archive.returncode:
            pytest.skip(f"this copy of the project lacks the commit {commit[:7]} in its history")
        unfinished = checkout.with_suffix(".unfinished")
        with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
            files.extractall(unfinished, filter="data")
        unfinished.rename(checkout)
    return checkout


@pytest.fixture(scope="module", params=RELEASES)
def saved(request, tmp_path_factory):
    checkout = check_out(RELEASES[request.param], request.config.cache)
    folder = tmp_path_factory.mktemp("release")
    # A cache of its own, so that the present code must encode the articles again.
    own = {"PYTHONPATH": str(checkout / "src"), "NEWSRANK_CACHE": str(folder / "cache")}
    command = [sys.executable, ROOT / "tests" / "releases" / "write.py", checkout, folder]
    subprocess.run(command, env=os.environ | own, cwd=folder, check=True)
    return Saved(checkout, folder, json.loads((folder / "seen.json").read_text()))


def assert_same(now, then, place="the top"):
    """A dict may have gained keys since."""
    if isinstance(then, dict):
        assert then.keys() <= now.keys(), place
        for key in then:
            assert_same(now[key], then[key], f"{place} > {key}")
    elif isinstance(then, list):
        assert len(now) == len(then), place
        for index, item in enumerate(then):
            assert_same(now[index], item, f"{place} > {index}")
    elif isinstance(then, float):
        assert now == pytest.approx(then, rel=ROUNDING, abs=ROUNDING), place
    else:
        assert now == then, place


def assert_same_tables(data, folder, scratch):
    """Saves `data` again, and finds there every column of every table in `folder`."""
    data.save(scratch / "again")
    files = list(folder.glob("*.parquet"))
    assert files
    for file in files:
        then = pl.read_parquet(file)
        now = pl.read_parquet(scratch / "again" / file.name)
        assert_frame_equal(now.select(then.columns), then)


def output_of(*arguments):
    process = spawn(*arguments, "--json")
    out, error = process.communicate()
    assert process.returncode == 0, error
    return json.loads(out)


def test_a_dataset_has_the_same_tables(saved, tmp_path):
    data = newsrank.load(saved.folder / "data")
    assert_same(newsrank.info(data), saved.seen["info"])
    assert_same_tables(data, saved.folder / "data", tmp_path)


@pytest.mark.parametrize("name", observe.MODELS)
def test_a_model_gives_the_same_scores_lists_and_explanation(saved, name):
    data = newsrank.load(saved.folder / "data")
    seen_now = observe.model(saved.folder / name, data, saved.seen["user"])
    assert_same(seen_now, saved.seen[name])


def test_the_example_plug_in_trains_and_opens_its_model(saved, tmp_path):
    plugin = ["--plugin", saved.checkout / "examples" / "fastformer.py"]
    data = saved.folder / "data"
    flags = ["--model=fastformer", "--set=max_steps=2"]
    assert output_of("train", data, *flags, *plugin, "-o", tmp_path / "model")["steps"] == 2

    model = saved.folder / "fastformer"
    rows = output_of("recommend", model, data, "--user", saved.seen["user"], *plugin)
    assert_same({row["id"]: row["score"] for row in rows}, saved.seen["fastformer"])


def test_an_unfinished_study_goes_on_and_is_replaced(saved, tmp_path):
    for name in "study", "study.work":
        shutil.copytree(saved.folder / name, tmp_path / name)
    data = saved.folder / "data"
    study = tmp_path / "study"
    then = json.loads((study / "results.json").read_text())
    with pytest.raises(newsrank.UserError, match="--force"):
        newsrank.compare(data, study, **observe.STUDY)

    now = newsrank.compare(data, study, **observe.STUDY, force=True)
    finished_then = sum(row["seeds"] for row in then["tables"][0]["rows"])
    assert 0 < finished_then < then["runs"]
    assert now["done_before"] == finished_then
    for key in "done_before", "estimated_seconds":
        del then[key]
    assert_same(now, then)
    assert (study / "results.md").read_text() == (saved.folder / "study/results.md").read_text()


@pytest.fixture
def old_store(saved, tmp_path):
    """A copy, since the present code may migrate it."""
    return shutil.copy(saved.folder / "store.db", tmp_path / "old.db")


def without_citations_of(article, lists):
    """0.1.0 gave even a blocked article as a reason. Such items have another reason now."""
    lists = copy.deepcopy(lists)
    for answers in lists.values():
        for answer in answers.values():
            for item in answer["items"]:
                if item.get("because") == article:
                    del item["reason"], item["because"]
    return lists


@pytest.mark.parametrize("start_from", ["its snapshot", "its log"])
def test_a_store_gives_the_same_rules_reports_and_lists(saved, old_store, serve, start_from):
    url = f"sqlite:///{old_store}"
    assert query(url, "SELECT kind FROM snapshots")
    if start_from == "its log":
        query(url, "DELETE FROM snapshots")
    then = saved.seen["store"]
    server = serve(saved.folder / "live", store=url)
    assert_same(observe.administration(server), then["administration"])
    blocked = then["question"]["candidates"][0]
    lists = observe.lists(server, **then["question"])
    assert_same(lists, without_citations_of(blocked, then["lists"]))


def test_a_store_keeps_its_erased_reader_out(saved, old_store, serve):
    then = saved.seen["store"]
    server = serve(saved.folder / "live", store=old_store)
    late_read = {"id": "late", "type": "click", "article": then["question"]["candidates"][1]}
    late_read |= {
        "user": observe.ERASED_READER,
        "time": then["administration"]["report"]["started"],
    }
    observe.call(server, "POST", "/v1/events", [late_read])
    readers = newsrank.load_store(str(old_store)).users.to_list()
    assert set(readers) == set(observe.READERS) - {observe.ERASED_READER}


def test_a_store_exports_the_same_tables(saved, old_store, tmp_path):
    assert_same_tables(newsrank.load_store(str(old_store)), saved.folder / "export", tmp_path)
