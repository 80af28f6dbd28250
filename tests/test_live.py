from dataclasses import replace

import lightgbm
import numpy as np
import polars as pl
import pytest
from helpers import TINY
from hypothesis import given, settings
from hypothesis import strategies as st

import newsrank
from newsrank.core.time import DAY, HOUR, to_datetime
from newsrank.data.assemble import Assembly, Log
from newsrank.data.events import Events
from newsrank.data.ids import IdIndex
from newsrank.evaluation.metrics import per_impression
from newsrank.models.live.trees import DEPTH, Trees
from newsrank.signals.replay import Replay
from newsrank.signals.state import Signals


@pytest.fixture(scope="module")
def live(models):
    return newsrank.load_model(models("live"))


def rebuilt(data, changes, articles=None):
    """The dataset that a reader would make of the log after `changes(name, log)`."""
    logs = {}
    for name, x in data.splits.items():
        log = Log(
            x.id,
            x.user,
            x.time,
            x.candidates,
            x.labels,
            np.arange(len(x)),
            x.histories("static", 999),
        )
        logs[name] = changes(name, log)
    assembly = Assembly(data.articles if articles is None else articles, IdIndex(data.users))
    return assembly.dataset(
        logs, Events.merge(*(log.clicks() for log in logs.values())), markets=data.markets
    )


def auc(model, data, labelled):
    return per_impression(
        labelled.splits["dev"].clicked, model.predict(data, "dev")["score"].to_numpy()
    )[:, 0]


def test_it_beats_its_content_model_and_trending(live, models, simulated):
    others = [
        newsrank.load_model(models(name)).evaluate(simulated)["auc"]
        for name in ("similarity", "trending", "recent")
    ]
    result = live.evaluate(simulated)
    assert result["protocol"] == "live" and result["auc"] > max(others)


@settings(max_examples=8)
@given(st.integers(0, 399), st.integers(0, 2**30))
def test_nothing_at_or_after_an_impressions_time_changes_its_scores(live, simulated, row, seed):
    rng = np.random.default_rng(seed)
    time = simulated.splits["dev"].time[row]
    own = simulated.splits["dev"].candidates[row]

    def other_future(name, log):
        future = np.repeat(log.time >= time, log.candidates.lengths)
        others = future & ((name != "dev") | (log.candidates.rows != row))
        shown = np.where(others, rng.choice(own, len(future)), log.candidates.values).astype(
            np.int32
        )
        labels = np.where(future, rng.random(len(future)) < 0.3 * (seed % 2), log.labels).astype(
            np.int8
        )
        return replace(log, candidates=log.candidates.with_values(shown), labels=labels)

    known = np.concatenate(
        [
            x.candidates.take(np.flatnonzero(x.time <= time)).values
            for x in simulated.splits.values()
        ]
        + [
            x.timeline[: x.static_end.max()]
            for x in simulated.splits.values()
            if x.time.max() < time
        ]
    )
    known = np.union1d(known, simulated.splits["dev"].histories("static", 999)[row])
    later = ~pl.int_range(pl.len()).is_in(known.tolist())
    articles = simulated.articles.with_columns(
        title=pl.when(later).then(pl.lit("changed")).otherwise("title")
    )
    before, after = (
        live.predict(x).filter(row=row)["score"]
        for x in (simulated, rebuilt(simulated, other_future, articles))
    )
    np.testing.assert_allclose(after, before, atol=1e-5)


@pytest.mark.parametrize("case", ["unlabelled", "stalled", "new server"])
def test_with_little_to_go_on_it_is_no_worse_than_its_content_model(live, simulated, case):
    def changes(name, log):
        if name == "dev":
            return replace(
                log,
                labels=None,
                exposed=case == "unlabelled",
                time=log.time + (case == "stalled") * DAY,
            )
        return replace(log, labels=None, exposed=False) if case == "new server" else log

    data = rebuilt(simulated, changes)
    content = newsrank.train(simulated, "similarity", plm=TINY, history=200)
    gains = auc(live, data, simulated) - auc(content, data, simulated)
    assert np.nanmean(gains) >= -np.nanstd(gains) / len(gains) ** 0.5 - 1e-9


def test_it_survives_a_tripling_of_traffic(live, simulated):
    events, readers = simulated.events, len(simulated.users)
    copies = {
        f"copy {n}": replace(x, user=x.user + (n // 2 + 1) * readers)
        for n, x in enumerate([*simulated.splits.values()] * 2)
    }
    more = Events.merge(*(replace(events, user=events.user + n * readers) for n in range(3)))
    users = pl.concat([simulated.users + suffix for suffix in ("", "b", "c")])
    tripled = replace(simulated, users=users, events=more, splits=copies | simulated.splits)
    assert np.nanmean(auc(live, tripled, simulated)) == pytest.approx(
        np.nanmean(auc(live, simulated, simulated)), abs=0.02
    )


def test_the_ranker_learns_only_from_impressions_that_its_content_model_never_saw(simulated):
    report = newsrank.train(
        simulated, "live", content="libfm", epochs=1, patience=0, trees=5
    ).report
    train = simulated.splits["train"]
    early, late = (train.clicked.sums()[half].sum() for half in np.array_split(train.by_time, 2))
    assert (report["content"]["samples"], report["samples"]) == (early, late)


def test_recommendations_are_unread_young_and_give_new_articles_a_seeded_share(simulated, models):
    exploring = newsrank.train(simulated, "live", plm=TINY, trees=0, explore=0.3)
    signals = Replay(simulated, Signals()).reach(simulated.end)
    births = dict(zip(simulated.articles["id"], signals.births(simulated.end), strict=False))
    newest = to_datetime(max(time for time in births.values() if time < simulated.end) + HOUR // 2)
    for reader in range(10):
        ids = exploring.recommend(simulated, user=simulated.users[reader], time=newest)["id"]
        assert len(set(ids)) == 10 and not set(ids) & set(
            simulated.articles["id"].gather(simulated.history_of(reader, simulated.end - DAY))
        )
        ages = [(newest - to_datetime(births[id])).total_seconds() / 3600 for id in ids]
        assert 0 <= min(ages) < 3 and max(ages) <= 72
        assert ids.equals(
            exploring.recommend(simulated, user=simulated.users[reader], time=newest)["id"]
        )


def test_it_chooses_well_from_the_whole_pool(live, models, simulated):
    ours, trending = (
        model.evaluate(simulated, pool=True)["pool"]
        for model in (live, newsrank.load_model(models("trending")))
    )
    assert (
        ours["hit@10"] > trending["hit@10"]
        and 0 < ours["ndcg@10"] < ours["hit@10"] <= ours["in_shortlist"] <= ours["in_pool"]
    )


def test_the_trees_score_as_lightgbm_does():
    x = np.random.default_rng(0).normal(size=(2000, 6)).round(1).astype(np.float32)
    options = {"max_depth": DEPTH, "use_missing": False, "verbosity": -1}
    booster = lightgbm.train(options, lightgbm.Dataset(x[:, 2:], np.sin(x[:, 2:]).prod(1)), 30)
    np.testing.assert_allclose(
        Trees(booster.model_to_string(), np.arange(2, 6))(x), booster.predict(x[:, 2:]), atol=1e-5
    )
