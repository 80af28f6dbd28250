import csv
import json
import signal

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


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    (folder / "recipe.toml").write_text(RECIPE)
    return folder / "out", newsrank.compare(
        planted_log(), folder / "out", recipe=str(folder / "recipe.toml")
    )


def test_a_study_records_its_runs_and_survives_failures(study):
    folder, results = study
    first, second, third = (
        {row["label"]: row for row in table["rows"]} for table in results["tables"]
    )
    assert (
        list(first) == ["dssm", "ebnr", "popular", "random"]
        and first["random"]["p_holm"] < 0.01
        and first["random"]["high"] < -0.2
    )
    run = first["dssm"]["runs"][1]
    assert (run["settings"]["seed"], run["fields"], run["protocol"], run["data"]) == (
        1,
        ["title"],
        "static",
        planted_log().fingerprint,
    )
    assert (
        run["auc"]
        == pytest.approx(
            newsrank.train(planted_log(), "dssm", **run["settings"]).evaluate(planted_log())["auc"]
        )
        and run["versions"]["torch"]
    )
    assert (
        "nowhere" in second["nrms absent"]["problem"]
        and "learning_rate" in second["nrms diverges"]["problem"]
    )
    assert second["nrms <b>$tiny$"]["seeds"] == 2 and "one market" in third["dssm"]["problem"]
    assert json.loads((folder / "results.json").read_text()) == results


def test_titles_stay_text_in_every_format(study, page):
    folder, _ = study
    assert list(csv.reader((folder / "results.csv").read_text().splitlines()))[1][0] == "'=1+1"
    assert (
        r"\caption{50\% \& more\_}" in (latex := (folder / "results.tex").read_text())
        and r"\textless{}b\textgreater{}\$tiny\$" in latex
    )
    assert (
        "<script>" not in (folder / "results.md").read_text()
        and "not run" in (folder / "results.md").read_text()
    )
    page.goto((folder / "report.html").as_uri())
    expect(page.locator("h1")).to_have_text("<script>alert(1)</script> på dansk 北京")
    expect(page.locator("svg text", has_text="<b>$tiny$").first).to_be_visible()
    for caption in "Learning curves", "Accuracy against cost", "Slices", "t-SNE":
        expect(page.get_by_role("heading", name=caption).first).to_be_visible()


def test_a_stopped_study_goes_on_and_reports_markets(run, tmp_path):
    planted_log().save(tmp_path / "log")
    newsrank.load(f"en={tmp_path / 'log'}", f"da={tmp_path / 'log'}").save(tmp_path / "data")
    command = [
        "compare",
        tmp_path / "data",
        "--models",
        "dssm",
        "--vary",
        "negatives=1|2",
        "--seeds",
        2,
        "--set",
        "epochs=2",
        "-o",
        tmp_path / "out",
    ]
    assert run(*command, "--estimate", "--json").json["estimated_seconds"] > 0
    process = spawn(*command)
    eventually(lambda: [file for file in (tmp_path / "out.work").glob("*") if "." not in file.name])
    process.send_signal(signal.SIGKILL)
    process.communicate()
    results = run(*command, "--json").json
    assert (
        0 < results["done_before"] < results["runs"] == 7 and not (tmp_path / "out.work").exists()
    )
    assert set(results["tables"][0]["rows"][0]["markets"]) == {"en", "da"}


def test_a_variant_can_train_a_model_per_market(tmp_path):
    planted_log().save(tmp_path / "log")
    data = newsrank.load(f"en={tmp_path / 'log'}", f"da={tmp_path / 'log'}")
    (tmp_path / "r.toml").write_text(
        '[[tables]]\ntitle = "T"\nmodels = ["dssm"]\nvariants.Single = { per_market = true, max_steps = 2 }'
    )
    row = newsrank.compare(data, tmp_path / "out", recipe=str(tmp_path / "r.toml"))["tables"][0][
        "rows"
    ][0]
    alone = newsrank.train(data, "dssm", market="da", max_steps=2).evaluate(data, market="da")
    assert len(row["runs"][0]["training"]) == 2 and row["markets"]["da"] == pytest.approx(
        alone["auc"]
    )


def test_published_figures_stand_beside_ours_only_on_the_same_split(tmp_path, monkeypatch):
    (tmp_path / "r.toml").write_text(
        '[[tables]]\ntitle = "T"\nmodels = ["popular"]\npublished.mind-small-dev = { popular = 0.61 }'
    )
    newsrank.simulate(tmp_path / "log", scale=0.05)
    for name, shown in ("other", False), ("same", True):
        newsrank.compare(tmp_path / "log", tmp_path / name, recipe=str(tmp_path / "r.toml"))
        assert ("0.6100" in (tmp_path / name / "results.md").read_text()) == shown
        monkeypatch.setattr("newsrank.studies.results.KNOWN_SPLITS", {(150, 50): "mind-small-dev"})


@pytest.mark.parametrize("name", ["fim-paper", "plm-paper"])
@pytest.mark.parametrize("quick", [True, False])
def test_the_papers_recipes_have_valid_settings(name, quick):
    recipe = open_recipe(name)
    for table in recipe.tables:
        labels = {
            row.label
            for row in rows_of(
                table, recipe.settings | (recipe.quick.settings if quick else {}), {}, quick
            )
        }
        assert {
            table.reference,
            "random",
            *table.maps,
            *(label for figures in table.published.values() for label in figures),
        } <= labels


def simulated_p_values(trials, planted):
    """Readers are very unequal, each suits one model better, and each seed has its own luck."""
    rng, chances = np.random.default_rng(0), []
    for trial in range(trials):
        readers = np.repeat(np.arange(150), rng.geometric(0.25, 150))
        a, b = (
            rng.normal(0, 0.1, 150)[readers]
            + rng.normal(0, 0.005, (5, 1))
            + rng.normal(0, 0.1, (5, len(readers)))
            for _ in range(2)
        )
        seeds = (rng.normal(0, 0.005, 5) for _ in range(2))
        chances.append(
            [
                paired_bootstrap(a + planted, b, readers, trial)["p"],
                t_test(next(seeds) + planted, next(seeds)),
            ]
        )
    return np.array(chances)


def test_equal_models_raise_false_alarms_at_the_stated_rate_and_a_planted_difference_is_found():
    assert (simulated_p_values(400, 0) < 0.05).mean(0) == pytest.approx([0.05, 0.05], abs=0.025)
    assert (simulated_p_values(40, 0.07) < 0.05).mean(0).min() > 0.9


def test_the_t_test_and_holms_correction():
    assert (
        t_test([1, 2, 3], [0]) == stats.ttest_1samp([1, 2, 3], 0).pvalue
        and t_test([1], [2]) is None
    )
    assert holm([0.04, None, 0.01, 0.03]) == pytest.approx([0.06, None, 0.03, 0.06])


def test_tune_uses_only_train_and_its_file_trains(run, tmp_path):
    data = planted_log()
    type(data)(
        data.articles, data.users, data.events, {"train": data.splits["train"]}, data.markets
    ).save(tmp_path / "data")
    search = [
        "--model",
        "wide-deep",
        "--trials",
        3,
        "--set",
        "max_steps=4",
        "--set",
        "learning_rate=1e-9",
        "--space",
        "learning_rate=0.005:0.01",
    ]
    result = run("tune", tmp_path / "data", *search, "-o", tmp_path / "best.toml", "--json").json
    assert len(result["trials"]) == 3 and result["auc"] > result["default_auc"]
    run(
        "train",
        tmp_path / "data",
        "--model",
        "wide-deep",
        "--config",
        tmp_path / "best.toml",
        "-o",
        tmp_path / "model",
    )
    assert (
        newsrank.load_model(tmp_path / "model").settings["learning_rate"]
        == result["settings"]["learning_rate"]
    )
