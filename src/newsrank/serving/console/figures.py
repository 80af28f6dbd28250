"""The console's numbers, and where they go in its plots."""

from collections import defaultdict
from typing import Any

import numpy as np

from newsrank.core.time import DAY, HOUR, MINUTE, now, to_datetime
from newsrank.data.events import CLICK, SHOWN
from newsrank.store import queries
from newsrank.store.database import Database

WIDTH, HEIGHT, LEFT, TOP = 560, 170, 62, 12  # of a plot's area, and its margins


def _bars(store: Database, span: int, step: int) -> dict[str, Any]:
    last, counts = (
        now() // step,
        dict(map(tuple, queries.answers_over_time(store, now() - span, step))),
    )
    slots = range(last - span // step + 1, last + 1)
    most = max([1, *counts.values()])
    bars = [
        {
            "x": LEFT + at * WIDTH / len(slots),
            "height": HEIGHT * counts.get(slot, 0) / most,
            "count": counts.get(slot, 0),
        }
        | {"time": f"{to_datetime(slot * step):%H:%M}"}
        for at, slot in enumerate(slots)
    ]
    return {
        "bars": bars,
        "most": most,
        "width": WIDTH / len(slots) - 1.5,
        "total": sum(counts.values()),
    }


def traffic(store: Database) -> dict[str, Any]:
    """Of the last day, over all workers."""
    answers = queries.recent_answers(store, now() - DAY)
    sections: dict[str, list[int]] = defaultdict(lambda: [0, 0, 0])
    for section, kind, count in queries.events_by_section(store, now() - DAY):
        sections[section or "(none)"][kind] += count
    shown = sum(counts[SHOWN] for counts in sections.values()) or 1
    rows = [
        {
            "section": name,
            "shown": x[SHOWN],
            "share": x[SHOWN] / shown,
            "clicks": x[CLICK],
            "rate": x[CLICK] / x[SHOWN] if x[SHOWN] else None,
        }
        for name, x in sorted(sections.items(), key=lambda item: -item[1][SHOWN])
    ]
    latency = {f"p{q}": answers["milliseconds"].quantile(q / 100) for q in (50, 99)}
    return {
        "hour": _bars(store, HOUR, MINUTE),
        "day": _bars(store, DAY, HOUR),
        "sections": rows,
        "failed": answers["failed"].sum(),
    } | latency


def gain_plot(report: dict[str, Any], arm: str) -> dict[str, Any] | None:
    """The gain in clicks per reader over time, within its interval."""
    points = [
        (at, x["gains"][arm])
        for at, x in enumerate(report["over_time"])
        if x["gains"][arm]["low"] is not None
    ]
    if len(points) < 2:
        return None
    last = points[-1][1]
    reach = (
        last["high"] - last["low"] + 0.01
    )  # the first intervals are too wide to set the scale by
    low, high = max(min(last["low"], 0) - reach / 2, -1), max(last["high"], 0) + reach / 2

    def y(value: float) -> float:
        return TOP + HEIGHT * float(np.clip((high - value) / (high - low), 0, 1))

    def line(key: str) -> list[str]:
        return [
            f"{LEFT + WIDTH * at / (len(report['over_time']) - 1):.1f},{y(gain[key]):.1f}"
            for at, gain in points
        ]

    step = next(
        (x for x in (0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5) if (high - low) / x <= 6),
        (high - low) / 4,
    )
    ticks = [
        {"y": y(n * step), "label": f"{n * step:+.0%}" if n else "0"}
        for n in range(int(np.ceil(low / step)), int(high / step) + 1)
    ]
    return {
        "band": " ".join(line("high") + line("low")[::-1]),
        "line": " ".join(line("gain")),
        "ticks": ticks,
    }
