"""The last day's traffic, over all workers."""

import asyncio
import math
from collections import Counter, defaultdict
from dataclasses import dataclass

from fastapi import Request, Response

from newsrank.core.time import DAY, HOUR, MINUTE, now
from newsrank.data.events import CLICK, SHOWN
from newsrank.serving.console.plots import BarPlot, bar_plot
from newsrank.serving.console.responses import console_router, page
from newsrank.serving.console.session import SignedIn
from newsrank.serving.http.context import state_of
from newsrank.store import queries
from newsrank.store.database import Database

router = console_router()


@dataclass(frozen=True)
class SectionExposure:
    section: str
    shown: int
    share: float  # of all that was shown
    clicks: int
    rate: float | None


@dataclass(frozen=True)
class DayFigures:
    lists_a_minute: BarPlot
    lists_an_hour: BarPlot
    p50_ms: float | None
    p99_ms: float | None
    fallbacks: int
    sections: list[SectionExposure]  # the most shown first


@router.get("")
async def overview(request: Request, editor: SignedIn) -> Response:
    state = state_of(request)
    await state.record_answers()
    figures = await asyncio.to_thread(_day_figures, state.store)
    await state.refresh()
    event_age = state.seconds_since_last_event()
    return page(
        "overview",
        editor,
        figures=figures,
        serving=state.control.served,
        event_age=event_age if math.isfinite(event_age) else None,
    )


def _day_figures(store: Database) -> DayFigures:
    answers = queries.recent_answers(store, now() - DAY)
    return DayFigures(
        lists_a_minute=_lists_per_step(store, span=HOUR, step_length=MINUTE),
        lists_an_hour=_lists_per_step(store, span=DAY, step_length=HOUR),
        p50_ms=answers["milliseconds"].quantile(0.5),
        p99_ms=answers["milliseconds"].quantile(0.99),
        fallbacks=int(answers["failed"].sum()),
        sections=_exposure_by_section(store),
    )


def _lists_per_step(store: Database, span: int, step_length: int) -> BarPlot:
    time = now()
    counts = queries.answers_per_step(store, time - span, step_length)
    last_step = time // step_length
    steps = range(last_step - span // step_length + 1, last_step + 1)
    return bar_plot(counts, steps, step_length)


def _exposure_by_section(store: Database) -> list[SectionExposure]:
    kinds_by_section: dict[str, Counter[int]] = defaultdict(Counter)
    for count in queries.events_by_section(store, now() - DAY):
        kinds_by_section[count.section or "(none)"][count.kind] += count.events
    all_shown = sum(kinds[SHOWN] for kinds in kinds_by_section.values())
    exposures = []
    for section, kinds in kinds_by_section.items():
        shown = kinds[SHOWN]
        share = shown / max(all_shown, 1)
        rate = kinds[CLICK] / shown if shown else None
        exposures.append(SectionExposure(section, shown, share, kinds[CLICK], rate))
    return sorted(exposures, key=lambda exposure: -exposure.shown)
