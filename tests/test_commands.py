import re
import subprocess
import sys

import pytest
from helpers import ROOT, TINY

import newsrank
from newsrank.models.registry import entries


def test_help_does_not_import_torch():
    code = "import sys; sys.modules['torch'] = None; from newsrank.cli import app; app(['train', '--help'])"
    assert (
        "--plm"
        in subprocess.run(
            [sys.executable, "-c", code], check=True, capture_output=True, text=True
        ).stdout
    )


def test_the_commands_give_the_agreed_keys(run, tmp_path):
    log, data, model = (tmp_path / name for name in ("log", "data", "model"))
    run("simulate", "--scale", 0.1, "-o", log)
    info = run("import", log, "-o", data, "--json").json
    assert info == run("info", data, "--json").json and info["splits"]["dev"]["impressions"] == 100
    assert {"articles", "users", "clicks"} <= info.keys()
    report = run(
        "train",
        data,
        "--model",
        "nrms",
        "--plm",
        TINY,
        "--seed",
        3,
        "--set",
        "max_steps=2",
        "-o",
        model,
        "--json",
    ).json
    assert report["samples"] == 128 and {"epochs", "samples_per_second"} <= report.keys()
    assert {"auc", "mrr", "ndcg@5", "ndcg@10", "impressions", "skipped", "pairs_per_second"} <= run(
        "evaluate", model, data, "--json"
    ).json.keys()
    loaded = newsrank.load(data)
    rows = run("recommend", model, data, "--user", loaded.users[0], "-k", 3, "--json").json
    assert (
        rows == newsrank.load_model(model).recommend(loaded, user=loaded.users[0], k=3).to_dicts()
    )
    assert len(rows) == 3 and {"id", "title", "score"} <= rows[0].keys()
    assert rows[0]["id"] not in run("recommend", model, data, "--history", rows[0]["id"]).out
    assert {"name": "random", "description": "Chance"} in run("models", "--json").json


def test_the_demo(run):
    result = run("demo", "--json").json
    aucs = {row["model"]: row["auc"] for row in result["results"]}
    assert (
        result["simulated"]
        and max(aucs, key=aucs.get) == "live"
        and len(result["recommended"]) == 5
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--model", "nrsm"], "Did you mean 'nrms'"),
        (["--model", "nrms", "--set", "epoch=1"], "Did you mean 'epochs'"),
        (["--model", "nrms", "--set", "epochs=many"], "epochs=many"),
        (["--model", "nrms", "--set", "heads=7"], "divisor"),
        (["--model", "nrms", "--set", "device=cuda:99"], "no GPU"),
        (["--model", "fim", "--plm", "./nowhere"], "nowhere"),
        (["--set", "content=trending"], "does not match content"),
    ],
)
def test_a_mistake_gets_one_message(run, simulated_folder, tmp_path, arguments, message):
    error = run("train", simulated_folder, *arguments, "-o", tmp_path / "model", status=2).err
    assert message in error and len(error.splitlines()) == 1 and not list(tmp_path.iterdir())


def test_force_replaces_only_newsranks_own_output(run, simulated_folder, tmp_path):
    command = "train", simulated_folder, "--model", "popular", "-o", tmp_path / "model"
    run(*command)
    assert "--force" in run(*command, status=2).err
    run(*command, "--force")
    (tmp_path / "model" / "notes.txt").write_text("mine")
    assert (
        "did not write" in run(*command, "--force", status=2).err
        and (tmp_path / "model" / "notes.txt").exists()
    )


def test_a_damaged_or_newer_model_is_refused(run, simulated, simulated_folder, tmp_path):
    newsrank.train(simulated, "popular").save(model := tmp_path / "model")
    (model / "weights.safetensors").write_bytes(b"cut")
    assert "damaged" in run("evaluate", model, simulated_folder, status=2).err
    (model / "newsrank.json").write_text(
        (model / "newsrank.json").read_text().replace('"format": 1', '"format": 99')
    )
    assert "Upgrade" in run("evaluate", model, simulated_folder, status=2).err


def test_the_docs_name_every_model_and_their_links_lead_somewhere():
    listed = (ROOT / "docs" / "models.md").read_text()
    assert not [name for name in entries() if f"`{name}`" not in listed and name != "fastformer"]
    for page in ROOT / "README.md", *(ROOT / "docs").glob("*.md"):
        for link in re.findall(
            r"\]\((?!http|#)([^)#]+)", re.sub(r"(?s)```.*?```", "", page.read_text())
        ):
            assert (page.parent / link).exists(), (page, link)
