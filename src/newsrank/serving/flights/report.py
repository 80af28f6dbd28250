"""What a flight has shown so far."""

from typing import Any

import numpy as np
import polars as pl
from scipy.special import chdtrc

from newsrank.core.time import DAY, now, to_datetime
from newsrank.data.events import CLICK, PAGEVIEW, SHOWN
from newsrank.serving.flights.statistics import ALPHA, Rate, gain, readers_needed
from newsrank.store import queries
from newsrank.store.database import Database

KINDS = {"impressions": SHOWN, "clicks": CLICK, "pageviews": PAGEVIEW}
METRICS = {
    "clicks_per_reader": ("clicks",),
    "pageviews_per_reader": ("pageviews",),
    "click_through_rate": ("clicks", "impressions"),
}
SAMPLE_RATIO_ALARM = 1e-4  # low, because it is checked at every look
MAX_FAILED, SLOW_MILLISECONDS = 0.01, 50
POINTS = 30


def _totals(readers: pl.DataFrame, events: pl.DataFrame) -> pl.DataFrame:
    """Every assigned reader, also those who did nothing."""
    sums = {
        name: pl.col("count").filter(pl.col("kind") == kind).sum() for name, kind in KINDS.items()
    }
    return readers.join(events.group_by("reader").agg(**sums), on="reader", how="left").fill_null(0)


def _rates(totals: pl.DataFrame, names: list[str]) -> dict[str, dict[str, Rate]]:
    arms = {name: totals.filter(pl.col("arm") == name) for name in names}
    return {
        name: {
            metric: Rate.of(*(rows[x].to_numpy() for x in parts))
            for metric, parts in METRICS.items()
        }
        for name, rows in arms.items()
    }


def _compare(totals: pl.DataFrame, names: list[str]) -> dict[str, Any]:
    rates, alpha = _rates(totals, names), ALPHA / (len(names) - 1)
    return {
        name: {"readers": own["clicks_per_reader"].readers}
        | {
            metric: {"value": rate.value}
            | (gain(rates[names[0]][metric], rate, alpha) if name != names[0] else {})
            for metric, rate in own.items()
        }
        for name, own in rates.items()
    }


def _health(answers: pl.DataFrame, name: str) -> dict[str, Any]:
    own = answers.filter(pl.col("arm") == name)
    times = {f"p{q}_ms": own["milliseconds"].quantile(q / 100) for q in (50, 99)}
    return {"answers": len(own), "failed": own["failed"].mean(), **times}


def _verdict(report: dict[str, Any], names: list[str]) -> str:
    if not report["sample_ratio"]["ok"]:
        return "Don't trust this flight: the arms' sizes don't match their shares. Look for readers lost from one arm."
    sentences = []
    for name in names[1:]:
        clicks, needed = (
            report["overall"][name]["clicks_per_reader"],
            report["traffic"]["readers_needed"][name],
        )
        if clicks["low"] is None:
            sentences.append(
                f"It is too early to say how {name} compares with {names[0]}: too few readers have clicked."
            )
            continue
        interval = f"{clicks['gain']:+.1%} clicks per reader (between {clicks['low']:+.1%} and {clicks['high']:+.1%})"
        if clicks["low"] > 0 or clicks["high"] < 0:
            sentences.append(
                f"{name} is {'better' if clicks['low'] > 0 else 'worse'} than {names[0]}: {interval}."
            )
        else:
            sentences.append(
                f"There is no clear difference between {name} and {names[0]} yet: {interval}."
            )
            if needed and needed > report["readers"]:
                sentences.append(
                    f"Finding a gain of {report['traffic']['gain']:.0%} would take about {needed:,} readers."
                )
    for name, health in report["health"].items():
        if (health["failed"] or 0) > MAX_FAILED:
            sentences.append(
                f"The model of {name} failed in {health['failed']:.0%} of its answers, which fell back to trending."
            )
        if (health["p99_ms"] or 0) > SLOW_MILLISECONDS:
            sentences.append(
                f"{name} is slow: one answer in a hundred takes over {health['p99_ms']:.0f} ms."
            )
    return " ".join(sentences)


def flight_report(store: Database, flight: Any, wanted: float) -> dict[str, Any]:
    names, shares = (
        [arm["name"] for arm in flight.arms],
        np.array([arm["share"] for arm in flight.arms]),
    )
    end = flight.stopped or now()
    step = max(end - flight.started, 0) // POINTS + 1
    readers, events = queries.flight_activity(store, flight, step)
    totals, answers = (
        _totals(readers, events),
        queries.recent_answers(store, flight.started, flight.id),
    )
    sizes, rates = (
        np.array([(readers["arm"] == name).sum() for name in names]),
        _rates(totals, names),
    )
    chance = float(
        chdtrc(
            len(names) - 1,
            np.sum((sizes - shares * len(readers)) ** 2 / (shares * max(len(readers), 1))),
        )
    )
    needed = {}
    for at, name in enumerate(names[1:], 1):
        control, arm = (rates[x]["clicks_per_reader"] for x in (names[0], name))
        pair = readers_needed(control, arm, wanted, ALPHA / (len(names) - 1))
        needed[name] = pair and round(pair / (shares[0] + shares[at]))
    report: dict[str, Any] = {
        "readers": len(readers),
        "overall": _compare(totals, names),
        "by_market": {
            market: _compare(rows, names)
            for (market,), rows in totals.sort("market").group_by("market", maintain_order=True)
            if market
        },
        "sample_ratio": {"p": chance, "ok": chance > SAMPLE_RATIO_ALARM},
        "health": {name: _health(answers, name) for name in names},
        "traffic": {
            "gain": wanted,
            "readers_needed": needed,
            "readers_per_day": len(readers) * DAY / max(end - flight.started, 1),
        },
        "over_time": [],
    }
    for point in range(1, POINTS + 1):
        moment = flight.started + point * step
        then = _totals(
            readers.filter(pl.col("time") <= moment), events.filter(pl.col("step") < point)
        )
        gains = {
            name: figures["clicks_per_reader"]
            for name, figures in _compare(then, names).items()
            if name != names[0]
        }
        report["over_time"].append({"time": to_datetime(moment).isoformat(), "gains": gains})
    return report | {"verdict": _verdict(report, names)}
