import csv
import json
import signal
from dataclasses import replace

import numpy as np
import pytest
from helpers import TINY, eventually, spawn
from playwright.sync_api import expect
from scipy import stats

import newsrank
from newsrank.studies.recipe import open_recipe, rows_of
from newsrank.studies.statistics import holm, paired_bootstrap, t_test
from newsrank.testing import planted_log

RECIPE = f"""
title = "<script>alert(1)</script> på dansk 北京"
seeds = 2
settings = {{ epochs = 2, batch_size = 32, history = 5 }}

[[tables]]
title = "=1+1"
models = ["dssm", "ebnr"]
maps = ["dssm"]

[[tables]]
title = "50% & more_"
models = ["nrms"]
sweep = true
[tables.variants]
"<b>$tiny$" = {{ plm = "{TINY}", max_steps = 2 }}
absent = {{ plm = "./nowhere" }}
diverges = {{ learning_rate = 1e30 }}

[[tables]]
title = "Markets"
models = ["dssm"]
needs = "markets"
"""

RECIPE_PER_MARKET = """
[[tables]]
title = "A model for each market"
models = ["dssm"]
variants.Single = { per_market = true, max_steps = 2 }
"""

RECIPE_WITH_PUBLISHED_FIGURE = """
[[tables]]
title = "Beside a paper"
models = ["popular"]
published.mind-small-dev = { popular = 0.61 }
"""


def write_recipe(folder, text):
    path = folder / "recipe.toml"
    path.write_text(text)
    return str(path)


def rows_by_label(table):
    return {row["label"]: row for row in table["rows"]}


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """Its folder, and its results."""
    folder = tmp_path_factory.mktemp("study")
    results = newsrank.compare(planted_log(), folder / "out", recipe=write_recipe(folder, RECIPE))
    return folder / "out", results


@pytest.fixture
def two_markets(tmp_path):
    log = tmp_path / "log"
    planted_log().save(log)
    return newsrank.load(f"en={log}", f"da={log}")


def test_a_study_tests_each_row_against_the_first(study):
    _, results = study
    rows = rows_by_label(results["tables"][0])
    assert list(rows) == ["dssm", "ebnr", "popular", "random"]
    assert rows["random"]["p_holm"] < 0.01
    assert rows["random"]["high"] < -0.2


def test_a_study_records_enough_to_repeat_a_run(study):
    folder, results = study
    assert json.loads((folder / "results.json").read_text()) == results
    run = rows_by_label(results["tables"][0])["dssm"]["runs"][1]
    assert run["settings"]["seed"] == 1
    assert run["fields"] == ["title"]
    assert run["protocol"] == "static"
    assert run["data"] == planted_log().fingerprint
    assert run["versions"]["newsrank"] == newsrank.__version__
    assert run["versions"]["torch"]

    repeated = newsrank.train(planted_log(), "dssm", **run["settings"])
    assert run["auc"] == pytest.approx(repeated.evaluate(planted_log())["auc"])


def test_a_study_survives_failures_and_says_what_they_were(study):
    _, results = study
    _, sweep, markets = map(rows_by_label, results["tables"])
    assert "nowhere" in sweep["nrms absent"]["problem"]
    assert "learning_rate" in sweep["nrms diverges"]["problem"]
    assert sweep["nrms <b>$tiny$"]["seeds"] == 2
    assert "one market" in markets["dssm"]["problem"]


def test_titles_stay_text_in_every_format(study, page):
    folder, _ = study
    first_row = next(csv.DictReader((folder / "results.csv").read_text().splitlines()))
    assert first_row["table"] == "'=1+1"

    latex = (folder / "results.tex").read_text()
    assert r"\caption{50\% \& more\_}" in latex
    assert r"\textless{}b\textgreater{}\$tiny\$" in latex

    markdown = (folder / "results.md").read_text()
    assert "<script>" not in markdown
    assert "not run" in markdown

    page.goto((folder / "report.html").as_uri())
    expect(page.locator("h1")).to_have_text("<script>alert(1)</script> på dansk 北京")
    expect(page.locator("svg text", has_text="<b>$tiny$").first).to_be_visible()
    for caption in "Learning curves", "Accuracy against cost", "Slices", "t-SNE":
        expect(page.get_by_role("heading", name=caption).first).to_be_visible()


def test_a_stopped_study_goes_on_and_reports_markets(run, two_markets, tmp_path):
    two_markets.save(tmp_path / "data")
    work = tmp_path / "out.work"
    flags = ["--models", "dssm", "--vary", "negatives=1|2", "--seeds", 2, "--set", "epochs=2"]
    command = ["compare", tmp_path / "data", *flags, "-o", tmp_path / "out"]
    assert run(*command, "--estimate", "--json").json["estimated_seconds"] > 0

    def finished_runs():
        return [file for file in work.glob("*") if "." not in file.name]

    process = spawn(*command)
    eventually(finished_runs)
    process.send_signal(signal.SIGKILL)
    process.communicate()

    results = run(*command, "--json").json
    assert results["runs"] == 7
    assert 0 < results["done_before"] < 7
    assert not work.exists()
    assert set(results["tables"][0]["rows"][0]["markets"]) == {"en", "da"}


def test_a_variant_can_train_a_model_per_market(two_markets, tmp_path):
    recipe = write_recipe(tmp_path, RECIPE_PER_MARKET)
    results = newsrank.compare(two_markets, tmp_path / "out", recipe=recipe)
    row = rows_by_label(results["tables"][0])["dssm Single"]
    assert len(row["runs"][0]["training"]) == 2

    danish_model = newsrank.train(two_markets, "dssm", market="da", max_steps=2)
    alone = danish_model.evaluate(two_markets, market="da")
    assert row["markets"]["da"] == pytest.approx(alone["auc"])


def test_published_figures_stand_beside_ours_only_on_the_same_split(tmp_path, monkeypatch):
    recipe = write_recipe(tmp_path, RECIPE_WITH_PUBLISHED_FIGURE)
    newsrank.simulate(tmp_path / "log", scale=0.05)

    def report(name):
        newsrank.compare(tmp_path / "log", tmp_path / name, recipe=recipe)
        return (tmp_path / name / "results.md").read_text()

    assert "0.6100" not in report("other")
    monkeypatch.setattr("newsrank.studies.results.KNOWN_SPLITS", {(150, 50): "mind-small-dev"})
    assert "0.6100" in report("same")


@pytest.mark.parametrize("name", ["fim-paper", "plm-paper"])
@pytest.mark.parametrize("quick", [True, False])
def test_the_papers_recipes_have_valid_settings(name, quick):
    recipe = open_recipe(name)
    shared = recipe.settings | (recipe.quick.settings if quick else {})
    for table in recipe.tables:
        labels = {row.label for row in rows_of(table, shared, {}, quick)}
        assert {table.reference, "random", *table.maps} <= labels
        for auc_by_label in table.published.values():
            assert auc_by_label.keys() <= labels


def rejection_rates(trials, planted):
    """How often the bootstrap, and the t-test, find a difference at the 5% level.

    Readers are very unequal, each suits one model better, and each seed has its own luck.
    """
    rng = np.random.default_rng(0)
    reader_count = 150
    seeds = 5

    def simulated_aucs(readers):
        fit_to_reader = rng.normal(0, 0.1, reader_count)[readers]
        luck_of_seed = rng.normal(0, 0.005, (seeds, 1))
        noise = rng.normal(0, 0.1, (seeds, len(readers)))
        return fit_to_reader + luck_of_seed + noise

    p_values = []
    for trial in range(trials):
        impressions_per_reader = rng.geometric(0.25, reader_count)
        readers = np.repeat(np.arange(reader_count), impressions_per_reader)
        better = simulated_aucs(readers) + planted
        worse = simulated_aucs(readers)
        bootstrap_p = paired_bootstrap(better, worse, readers, trial).p
        t_test_p = t_test(rng.normal(0, 0.005, seeds) + planted, rng.normal(0, 0.005, seeds))
        p_values.append([bootstrap_p, t_test_p])
    return np.mean(np.array(p_values) < 0.05, axis=0)


def test_equal_models_raise_false_alarms_at_the_stated_rate():
    assert rejection_rates(400, planted=0) == pytest.approx([0.05, 0.05], abs=0.025)


def test_a_planted_difference_is_found():
    assert rejection_rates(40, planted=0.07).min() > 0.9


def test_the_t_test_takes_a_model_with_one_seed_as_fixed():
    assert t_test([1, 2, 3], [0]) == stats.ttest_1samp([1, 2, 3], 0).pvalue
    assert t_test([0], [1, 2, 3]) == t_test([1, 2, 3], [0])
    assert t_test([1], [2]) is None


def test_holms_correction():
    assert holm([0.04, None, 0.01, 0.03]) == pytest.approx([0.06, None, 0.03, 0.06])


def test_tune_uses_only_train_and_its_file_trains(run, tmp_path):
    data = tmp_path / "data"
    config = tmp_path / "best.toml"
    only_train = {"train": planted_log().splits["train"]}
    replace(planted_log(), splits=only_train).save(data)

    model = ["--model", "wide-deep"]
    poor_start = ["--set", "max_steps=4", "--set", "learning_rate=1e-9"]
    search = ["--trials", 3, "--space", "learning_rate=0.005:0.01"]
    tuning = run("tune", data, *model, *poor_start, *search, "-o", config, "--json").json
    assert len(tuning["trials"]) == 3
    assert tuning["auc"] > tuning["default_auc"]

    run("train", data, *model, "--config", config, "-o", tmp_path / "model")
    trained = newsrank.load_model(tmp_path / "model")
    assert trained.settings["learning_rate"] == tuning["settings"]["learning_rate"]
