import json
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import lightgbm
import numpy as np
import polars as pl
import pytest
from helpers import TINY
from hypothesis import given, settings
from hypothesis import strategies as st

import newsrank
from newsrank.core.time import DAY, HOUR, to_datetime
from newsrank.data.assemble import DatasetBuilder, ParsedSplit
from newsrank.data.events import Events
from newsrank.data.ids import IdIndex
from newsrank.evaluation.metrics import per_impression
from newsrank.models.live.inputs import INPUT_COLUMNS
from newsrank.models.live.released import NUMBERED_INPUTS
from newsrank.models.live.trees import DEPTH, Trees
from newsrank.signals.replay import Replay
from newsrank.signals.state import Signals

WHOLE_HISTORY = 999


@pytest.fixture(scope="module")
def live(models):
    return newsrank.load_model(models("live"))


@pytest.fixture
def live_copy(models, tmp_path):
    """A model's folder that the test may edit."""
    return shutil.copytree(models("live"), tmp_path / "model")


def rebuilt(data, change, articles=None):
    """The dataset that a reader would make of the log after `change(name, log)`."""
    logs = {}
    for name, split in data.splits.items():
        history_rows = np.arange(len(split))
        histories = split.histories("static", WHOLE_HISTORY)
        columns = split.id, split.user, split.time, split.candidates, split.labels
        logs[name] = change(name, ParsedSplit(*columns, history_rows, histories))
    clicks = Events.merge(*(log.clicks() for log in logs.values()))
    builder = DatasetBuilder(data.articles if articles is None else articles, IdIndex(data.users))
    return builder.dataset(logs, clicks, markets=data.markets)


def dev_scores(model, data):
    return model.predict(data, "dev")["score"].to_numpy()


def dev_aucs(model, data, labelled):
    """Per impression, of the scores on `data` against the clicks in `labelled`."""
    return per_impression(labelled.splits["dev"].clicked, dev_scores(model, data))[:, 0]


def articles_known_to(data, row):
    """Those that had been shown or read by the time of one impression of `dev`."""
    dev = data.splits["dev"]
    time = dev.time[row]
    known = [dev.histories("static", WHOLE_HISTORY)[row]]
    for split in data.splits.values():
        known.append(split.candidates.take(np.flatnonzero(split.time <= time)).values)
        if split.time.max() < time:
            known.append(split.timeline[: split.static_end.max()])
    return np.unique(np.concatenate(known))


def test_it_beats_its_content_model_and_trending(live, models, simulated):
    result = live.evaluate(simulated)
    assert result["protocol"] == "live"
    for name in "similarity", "trending", "recent":
        other = newsrank.load_model(models(name))
        assert result["auc"] > other.evaluate(simulated)["auc"], name


@settings(max_examples=8)
@given(st.integers(0, 399), st.integers(0, 2**30))
def test_nothing_at_or_after_an_impressions_time_changes_its_scores(live, simulated, row, seed):
    rng = np.random.default_rng(seed)
    time = simulated.splits["dev"].time[row]
    own_candidates = simulated.splits["dev"].candidates[row]
    click_rate = 0.3 if seed % 2 else 0

    def with_another_future(name, log):
        in_future = np.repeat(log.time >= time, log.candidates.lengths)
        is_own = (name == "dev") & (log.candidates.rows == row)
        drawn_articles = rng.choice(own_candidates, len(in_future))
        drawn_clicks = rng.random(len(in_future)) < click_rate
        shown = np.where(in_future & ~is_own, drawn_articles, log.candidates.values)
        labels = np.where(in_future, drawn_clicks, log.labels)
        candidates = log.candidates.with_values(shown.astype(np.int32))
        return replace(log, candidates=candidates, labels=labels.astype(np.int8))

    is_known = pl.int_range(pl.len()).is_in(articles_known_to(simulated, row).tolist())
    titles = pl.when(is_known).then("title").otherwise(pl.lit("changed"))
    articles = simulated.articles.with_columns(title=titles)
    changed = rebuilt(simulated, with_another_future, articles)

    before = live.predict(simulated).filter(row=row)["score"]
    after = live.predict(changed).filter(row=row)["score"]
    np.testing.assert_allclose(after, before, atol=1e-5)


def unlabelled(name, log):
    return replace(log, labels=None, exposed=True) if name == "dev" else log


def stalled(name, log):
    return replace(log, labels=None, exposed=False, time=log.time + DAY) if name == "dev" else log


def new_server(name, log):
    return replace(log, labels=None, exposed=False)


@pytest.mark.parametrize("change", [unlabelled, stalled, new_server])
def test_with_little_to_go_on_it_is_no_worse_than_its_content_model(live, simulated, change):
    data = rebuilt(simulated, change)
    content = newsrank.train(simulated, "similarity", plm=TINY, history=200)
    gains = dev_aucs(live, data, simulated) - dev_aucs(content, data, simulated)
    standard_error = np.nanstd(gains) / len(gains) ** 0.5
    assert np.nanmean(gains) >= -standard_error - 1e-9


def test_it_survives_a_tripling_of_traffic(live, simulated):
    users = [simulated.users]
    events = [simulated.events]
    copied_splits = {}
    for copy in 1, 2:
        first_reader = copy * len(simulated.users)
        users.append(simulated.users + f" copy {copy}")
        events.append(replace(simulated.events, user=simulated.events.user + first_reader))
        for name, split in simulated.splits.items():
            copied_splits[f"{name} copy {copy}"] = replace(split, user=split.user + first_reader)
    tripled = replace(
        simulated,
        users=pl.concat(users),
        events=Events.merge(*events),
        splits=copied_splits | simulated.splits,
    )

    usual_auc = np.nanmean(dev_aucs(live, simulated, simulated))
    assert np.nanmean(dev_aucs(live, tripled, simulated)) == pytest.approx(usual_auc, abs=0.02)


def test_the_ranker_learns_only_from_impressions_that_its_content_model_never_saw(simulated):
    model = newsrank.train(simulated, "live", content="libfm", epochs=1, patience=0, trees=5)
    train = simulated.splits["train"]
    clicks = train.clicked.sums()
    first_half, second_half = np.array_split(train.by_time, 2)
    assert model.report["content"]["samples"] == clicks[first_half].sum()
    assert model.report["samples"] == clicks[second_half].sum()


def test_recommendations_are_unread_young_and_give_new_articles_a_seeded_share(simulated):
    exploring = newsrank.train(simulated, "live", plm=TINY, trees=0, explore=0.3)
    all_ids = simulated.articles["id"]
    births = Replay(simulated, Signals()).reach(simulated.end).births(simulated.end)
    birth_of = dict(zip(all_ids, births, strict=False))
    now = births[births < simulated.end].max() + HOUR // 2

    for reader in range(10):
        query = {"user": simulated.users[reader], "time": to_datetime(now)}
        ids = exploring.recommend(simulated, **query)["id"]
        assert len(set(ids)) == 10

        read = all_ids.gather(simulated.history_of(reader, simulated.end - DAY))
        assert not set(ids) & set(read)

        ages = [(now - birth_of[id]) / HOUR for id in ids]
        assert 0 <= min(ages) < 3
        assert max(ages) <= 72

        assert ids.equals(exploring.recommend(simulated, **query)["id"])


def test_it_chooses_well_from_the_whole_pool(live, models, simulated):
    ours = live.evaluate(simulated, pool=True)["pool"]
    trending = newsrank.load_model(models("trending")).evaluate(simulated, pool=True)["pool"]
    assert ours["hit@10"] > trending["hit@10"]
    assert 0 < ours["ndcg@10"] < ours["hit@10"] <= ours["in_shortlist"] <= ours["in_pool"]


def test_the_trees_score_as_lightgbm_does():
    table = np.random.default_rng(0).normal(size=(2000, 6)).round(1).astype(np.float32)
    columns = np.arange(2, 6)
    features = table[:, columns]
    targets = np.sin(features).prod(1)
    options = {"max_depth": DEPTH, "use_missing": False, "verbosity": -1}
    booster = lightgbm.train(options, lightgbm.Dataset(features, targets), 30)

    trees = Trees(booster.model_to_string(), columns)
    np.testing.assert_allclose(trees(table), booster.predict(features), atol=1e-5)


def test_the_inputs_names_are_unique_and_include_all_that_were_released():
    names = [column.name for column in INPUT_COLUMNS]
    assert len(set(names)) == len(names)
    assert set(NUMBERED_INPUTS) <= set(names)


def test_an_input_that_this_release_lacks_is_named_in_an_error(live_copy):
    rankers = live_copy / "rankers.json"
    rankers.write_text(rankers.read_text().replace('"age:less_mean"', '"weather:less_mean"'))
    with pytest.raises(newsrank.UserError, match=r"'weather:less_mean'.*Upgrade newsrank"):
        newsrank.load_model(live_copy)


def test_a_model_with_numbered_inputs_scores_as_one_with_names(live, live_copy, simulated):
    named = json.loads((live_copy / "rankers.json").read_text())
    del named["pool-none"]  # the first release saved none
    number_of = NUMBERED_INPUTS.index
    numbered = {}
    for name, ranker in named.items():
        linear = [(number_of(each), weight) for each, weight in ranker["weights"].items()]
        columns = [number_of(each) for each in ranker["inputs"]]
        numbered[name] = {"linear": linear, "columns": columns}
    (live_copy / "rankers.json").write_text(json.dumps(numbered))
    released = newsrank.load_model(live_copy)

    np.testing.assert_array_equal(dev_scores(released, simulated), dev_scores(live, simulated))
    stalled_feed = {"user": simulated.users[0], "time": to_datetime(simulated.end + DAY)}
    expected = live.recommend(simulated, **stalled_feed)
    assert released.recommend(simulated, **stalled_feed).equals(expected)


def test_with_no_events_the_age_counts_in_a_choice_from_the_pool_alone(live):
    now = 19_000 * DAY
    ages = [1, 7, 31]  # hours
    articles = pl.DataFrame(
        {
            "id": ["new", "older", "oldest"],
            "title": ["The same title"] * len(ages),
            "published": [to_datetime(now - hours * HOUR) for hours in ages],
        }
    )
    query = {"history": [], "time": to_datetime(now)}
    ranked = live.rank(articles, articles["id"].to_list(), **query).sort("id")
    chosen = live.recommend(articles, k=len(ages), **query).sort("id")
    added = chosen["score"] - ranked["score"]
    np.testing.assert_allclose(added, -0.5 * np.log1p(ages), atol=1e-5)


SCORE_DEV = """
import sys, numpy, newsrank
from newsrank.models.live.inputs import INPUT_COLUMNS
model, data, out = sys.argv[1:]
numpy.save(out, newsrank.load_model(model).predict(newsrank.load(data), "dev")["score"])
print(*(column.name for column in INPUT_COLUMNS[:3]))
"""


def test_adding_and_moving_inputs_leaves_a_saved_models_scores_alone(
    live, models, simulated, simulated_folder, tmp_path
):
    expected = dev_scores(live, simulated)
    # The copy has the kernels that were just compiled, for the columns as they are now.
    package = shutil.copytree(Path(newsrank.__file__).parent, tmp_path / "newsrank")
    declarations = package / "models" / "live" / "inputs.py"
    first = '    CONTENT_SCORE = "history", "content score"\n'
    moved = '    AGE = "age", "age"\n'
    added = '    WEATHER = "text", "the weather"\n'
    source = declarations.read_text().replace(moved, "")
    declarations.write_text(source.replace(first, added + moved + first))

    scores = tmp_path / "scores.npy"
    command = [sys.executable, "-c", SCORE_DEV, models("live"), simulated_folder, scores]
    first_inputs = subprocess.check_output(command, cwd=tmp_path, text=True).split()
    assert first_inputs == ["weather", "age", "content_score"]
    np.testing.assert_array_equal(np.load(scores), expected)
