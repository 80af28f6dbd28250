"""Working out what a flight has shown so far."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl

from newsrank.core.time import DAY, now, to_datetime
from newsrank.data.events import CLICK, PAGEVIEW, SHOWN
from newsrank.serving.flights import statistics
from newsrank.serving.flights.results import (
    ArmResults,
    ComparedMeasure,
    FlightReport,
    GainsAt,
    Health,
    Measure,
    SampleRatio,
    Traffic,
    click_gains,
    summarize,
)
from newsrank.serving.flights.statistics import Rate
from newsrank.serving.flights.verdict import verdict_on
from newsrank.store import queries
from newsrank.store.database import Database
from newsrank.store.flights import Flight

SAMPLE_RATIO_ALARM = 1e-4  # low, because it is checked at every look
TIME_STEPS = 30


class _Rates(NamedTuple):
    """Of one arm."""

    clicks_per_reader: Rate
    pageviews_per_reader: Rate
    click_through_rate: Rate


def build_report(store: Database, flight: Flight, wanted_gain: float) -> FlightReport:
    duration = max((flight.stopped or now()) - flight.started, 1)
    step_length = duration // TIME_STEPS + 1
    readers = queries.flight_readers(store, flight)
    events = queries.flight_events(store, flight, step_length)
    answers = queries.recent_answers(store, flight.started, flight)
    totals = _totals(readers, events)
    traffic = Traffic(
        gain=wanted_gain,
        readers_needed=_readers_needed(flight, totals, wanted_gain),
        readers_per_day=len(readers) * DAY / duration,
    )
    report = FlightReport(
        **vars(summarize(flight)),
        readers=len(readers),
        overall=_compare_arms(flight, totals),
        by_market=_compare_by_market(flight, totals),
        sample_ratio=_sample_ratio(flight, readers),
        health={arm.name: _health(_of_arm(answers, arm.name)) for arm in flight.arms},
        traffic=traffic,
        over_time=_gains_over_time(flight, readers, events, step_length),
        verdict="",
    )
    return replace(report, verdict=verdict_on(report))


def _totals(readers: pl.DataFrame, events: pl.DataFrame) -> pl.DataFrame:
    """A row for every assigned reader, also for those who did nothing."""

    def total(kind: int) -> pl.Expr:
        return pl.col("count").filter(pl.col("kind") == kind).sum()

    by_reader = events.group_by("reader").agg(
        impressions=total(SHOWN), clicks=total(CLICK), pageviews=total(PAGEVIEW)
    )
    return readers.join(by_reader, on="reader", how="left").fill_null(0)


def _of_arm(frame: pl.DataFrame, arm: str) -> pl.DataFrame:
    return frame.filter(pl.col("arm") == arm)


def _rates(totals: pl.DataFrame, arm: str) -> _Rates:
    own = _of_arm(totals, arm)
    clicks = own["clicks"].to_numpy()
    return _Rates(
        clicks_per_reader=Rate.of(clicks),
        pageviews_per_reader=Rate.of(own["pageviews"].to_numpy()),
        click_through_rate=Rate.of(clicks, per=own["impressions"].to_numpy()),
    )


def _alpha(flight: Flight) -> float:
    """The chance of a false alarm is shared among the treatments (Bonferroni)."""
    return statistics.ALPHA / (len(flight.arms) - 1)


def _compare_arms(flight: Flight, totals: pl.DataFrame) -> dict[str, ArmResults]:
    control, *treatments = flight.arms
    control_rates = _rates(totals, control.name)
    measures = [Measure(rate.value) for rate in control_rates]
    results = {control.name: ArmResults(control_rates.clicks_per_reader.readers, *measures)}
    for arm in treatments:
        rates = _rates(totals, arm.name)
        compared = []
        for control_rate, rate in zip(control_rates, rates, strict=True):
            gain = statistics.gain(control_rate, rate, _alpha(flight))
            compared.append(ComparedMeasure(rate.value, gain.estimate, gain.low, gain.high))
        results[arm.name] = ArmResults(rates.clicks_per_reader.readers, *compared)
    return results


def _compare_by_market(flight: Flight, totals: pl.DataFrame) -> dict[str, dict[str, ArmResults]]:
    in_a_market = totals.filter(pl.col("market") != "").sort("market")
    groups = in_a_market.group_by("market", maintain_order=True)
    return {market: _compare_arms(flight, rows) for (market,), rows in groups}


def _gains_over_time(
    flight: Flight, readers: pl.DataFrame, events: pl.DataFrame, step_length: int
) -> list[GainsAt]:
    points = []
    for steps in range(1, TIME_STEPS + 1):
        time = flight.started + steps * step_length
        readers_then = readers.filter(pl.col("time") <= time)
        events_then = events.filter(pl.col("step") < steps)
        results = _compare_arms(flight, _totals(readers_then, events_then))
        points.append(GainsAt(to_datetime(time).isoformat(), click_gains(results)))
    return points


def _sample_ratio(flight: Flight, readers: pl.DataFrame) -> SampleRatio:
    sizes = np.array([(readers["arm"] == arm.name).sum() for arm in flight.arms])
    shares = np.array([arm.share for arm in flight.arms])
    p = statistics.sample_ratio_p(sizes, shares)
    return SampleRatio(p, ok=p > SAMPLE_RATIO_ALARM)


def _readers_needed(
    flight: Flight, totals: pl.DataFrame, wanted_gain: float
) -> dict[str, int | None]:
    control, *treatments = flight.arms
    control_clicks = _rates(totals, control.name).clicks_per_reader
    needed: dict[str, int | None] = {}
    for arm in treatments:
        clicks = _rates(totals, arm.name).clicks_per_reader
        in_pair = statistics.readers_needed(control_clicks, clicks, wanted_gain, _alpha(flight))
        pair_share = control.share + arm.share
        needed[arm.name] = None if in_pair is None else round(in_pair / pair_share)
    return needed


def _health(answers: pl.DataFrame) -> Health:
    return Health(
        answers=len(answers),
        failed=answers.select(pl.col("failed").mean()).item(),
        p50_ms=answers["milliseconds"].quantile(0.5),
        p99_ms=answers["milliseconds"].quantile(0.99),
    )
