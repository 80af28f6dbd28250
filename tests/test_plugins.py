"""A third party's model, with its own trainer, explanation and cost."""

import json

import numpy as np
import pytest
import torch
from helpers import ROOT, spawn

import newsrank
from newsrank import UserError
from newsrank.models.entries import ENTRIES
from newsrank.models.registry import entries, entry, load_plugin, register, register_two_tower
from newsrank.models.text_encoders import CnnEncoder, CnnSettings
from newsrank.models.user_encoders import AttentiveUser
from newsrank.testing import ModelContract, planted_log
from newsrank.training.job import run_training_loop

PLUGIN = ROOT / "tests" / "plugins" / "word_overlap.py"
EXAMPLE = ROOT / "examples" / "fastformer.py"
TRAINING_CLICKS = 400  # one in each impression of the planted log
ARTICLES = [
    {"id": "read", "title": "football goal today"},
    {"id": "shown", "title": "goal football violin"},
]


@pytest.fixture(scope="module", autouse=True)
def _registered_for_this_file_only():
    before = set(entries())
    load_plugin(str(PLUGIN))
    yield
    for name in set(ENTRIES) - before:
        del ENTRIES[name]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    path = tmp_path_factory.mktemp("planted") / "data"
    planted_log().save(path)
    return path


@pytest.fixture(scope="module")
def model():
    return newsrank.train(planted_log(), "word-overlap")


def scores(model):
    return model.predict(planted_log())["score"].to_numpy()


def register_overlap_with(name, trainer):
    original = entry("word-overlap")
    register(name, "A variant", original.build, original.settings, trainer=trainer)


class TestWordOverlap(ModelContract):
    model = "word-overlap"


def test_a_fresh_process_trains_it_by_name_as_the_library_does(model, data, tmp_path):
    options = ["--plugin", PLUGIN, "--model", "word-overlap", "--json"]
    process = spawn("train", data, *options, "-o", tmp_path / "model")
    out, error = process.communicate()
    assert process.returncode == 0, error
    assert json.loads(out)["samples"] == TRAINING_CLICKS

    loaded = newsrank.load_model(tmp_path / "model")
    assert np.array_equal(scores(loaded), scores(model))
    assert loaded.evaluate(planted_log())["auc"] > 0.9


def test_a_part_of_a_report_is_filled_up(model):
    assert model.report["model"] == "word-overlap"
    assert model.report["samples"] == TRAINING_CLICKS
    assert model.report["samples_per_second"] > 0
    assert model.report["epochs"] == 0


def test_a_saved_model_gives_its_own_explanation(model, tmp_path):
    model.save(tmp_path / "model")
    loaded = newsrank.load_model(tmp_path / "model")
    explanation = loaded.explain(ARTICLES, "shown", history=["read"])

    assert set(explanation.signals["signal"]) == {"football", "goal"}
    assert explanation.signals["contribution"].sum() == pytest.approx(explanation.score)
    weights = dict(explanation.words)
    assert weights["goal"] > weights["violin"] == 0
    (heat_map,) = explanation.heat_maps
    assert heat_map.values == [[0, 1, 0], [1, 0, 0], [0, 0, 0]]
    page = explanation.html()
    assert "Signals" in page
    assert "Same word" in page


def test_a_studys_estimate_counts_its_cost(run, data, tmp_path):
    options = ["--plugin", PLUGIN, "--models", "word-overlap", "--seeds", 1, "--json"]
    estimate = run("compare", data, *options, "--estimate", "-o", tmp_path / "study").json
    seconds_per_click = entry("word-overlap").cost.seconds_per_click
    assert estimate["estimated_seconds"] == TRAINING_CLICKS * seconds_per_click


def test_a_trainer_may_return_nothing(run, data, tmp_path):
    def weigh_all_words_alike(job):
        job.model.weights.fill_(1)

    register_overlap_with("silent", weigh_all_words_alike)
    printed = run("train", data, "--model", "silent", "-o", tmp_path / "model").out
    assert "samples: 0" in printed
    loaded = newsrank.load_model(tmp_path / "model")
    assert loaded.rank(ARTICLES, ["shown"], history=["read"])["score"][0] == 2

    study = run("compare", data, "--models", "silent", "--seeds", 1, "-o", tmp_path / "study")
    assert "silent" in study.out
    assert (tmp_path / "study" / "report.html").exists()


def test_a_trainer_can_call_the_usual_loop():
    def train_and_halve(job):
        report = run_training_loop(job)
        with torch.no_grad():
            for weight in job.model.parameters():
                weight /= 2
        return report

    parts = CnnEncoder, AttentiveUser, CnnSettings
    register_two_tower("usual", "By the loop", *parts)
    register_two_tower("halved", "By the loop, then halved", *parts, trainer=train_and_halve)
    usual = newsrank.train(planted_log(), "usual", max_steps=3)
    halved = newsrank.train(planted_log(), "halved", max_steps=3)
    assert halved.report["steps"] == 3
    for name, weight in halved.model.named_parameters():
        assert torch.equal(weight, usual.model.get_parameter(name) / 2), name


def test_the_usual_loop_says_which_settings_it_needs():
    register_overlap_with("misfit", run_training_loop)
    with pytest.raises(UserError, match="Derive that class from NeuralSettings"):
        newsrank.train(planted_log(), "misfit")


def test_registering_refuses_a_taken_name_and_an_unknown_default():
    original = entry("word-overlap")
    with pytest.raises(UserError, match="registered already"):
        register("word-overlap", "Again", original.build, original.settings)
    with pytest.raises(UserError, match="Did you mean 'smoothing'"):
        register("misspelt", "A variant", original.build, original.settings, smothing=2)


def test_the_example_trains_by_name_and_its_folder_needs_the_plug_in(data, tmp_path):
    options = ["--plugin", EXAMPLE, "--model", "fastformer", "--set", "max_steps=1"]
    training = spawn("train", data, *options, "-o", tmp_path / "model")
    _, error = training.communicate()
    assert training.returncode == 0, error

    _, error = spawn("evaluate", tmp_path / "model", data).communicate()
    assert "--plugin" in error


def test_the_example_is_short_and_is_the_one_in_the_docs():
    source = EXAMPLE.read_text()
    assert len(source.splitlines()) < 30
    assert source in (ROOT / "docs" / "extending.md").read_text()
