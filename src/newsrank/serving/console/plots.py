"""Where numbers go in the console's SVG plots. The templates draw them."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from newsrank.core.time import to_datetime
from newsrank.serving.flights.results import GainsAt

# The plot's area, and the margins before it.
WIDTH = 560
HEIGHT = 170
LEFT = 62
TOP = 12
BAR_GAP = 1.5
ROUND_TICK_STEPS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5)
MAX_TICK_STEPS = 6


@dataclass(frozen=True)
class Bar:
    x: float
    height: float
    count: int
    time: str


@dataclass(frozen=True)
class BarPlot:
    bars: list[Bar]
    bar_width: float
    most: int  # the count at the top of the plot
    total: int


@dataclass(frozen=True)
class Tick:
    y: float
    label: str


@dataclass(frozen=True)
class GainPlot:
    band: str  # the `points` of an SVG polygon
    line: str  # and of a polyline
    ticks: list[Tick]


class _GainPoint(NamedTuple):
    x: float
    gain: float
    low: float
    high: float


class _GainAxis(NamedTuple):
    bottom: float
    top: float

    def y(self, gain: float) -> float:
        share_from_top = (self.top - gain) / (self.top - self.bottom)
        return TOP + HEIGHT * min(max(share_from_top, 0.0), 1.0)

    def point(self, x: float, gain: float) -> str:
        return f"{x:.1f},{self.y(gain):.1f}"

    def ticks(self) -> list[Tick]:
        span = self.top - self.bottom
        round_steps = [step for step in ROUND_TICK_STEPS if span / step <= MAX_TICK_STEPS]
        step = round_steps[0] if round_steps else span / 4
        ticks = []
        for multiple in range(math.ceil(self.bottom / step), int(self.top / step) + 1):
            gain = multiple * step
            ticks.append(Tick(self.y(gain), f"{gain:+.0%}" if multiple else "0"))
        return ticks


def bar_plot(counts: dict[int, int], steps: range, step_length: int) -> BarPlot:
    """A bar for each of `steps`, which number stretches of time from 1970."""
    most = max(counts.values(), default=1)
    bars = []
    for i, step in enumerate(steps):
        count = counts.get(step, 0)
        x = LEFT + i * WIDTH / len(steps)
        time = to_datetime(step * step_length)
        bars.append(Bar(x, HEIGHT * count / most, count, f"{time:%H:%M}"))
    return BarPlot(bars, WIDTH / len(steps) - BAR_GAP, most, sum(counts.values()))


def gain_plot(over_time: list[GainsAt], arm: str) -> GainPlot | None:
    """An arm's gain over time, within its interval. None until it has had two intervals."""
    points = []
    for i, moment in enumerate(over_time):
        clicks = moment.gains[arm]
        if clicks.gain is not None and clicks.low is not None and clicks.high is not None:
            x = LEFT + WIDTH * i / (len(over_time) - 1)
            points.append(_GainPoint(x, clicks.gain, clicks.low, clicks.high))
    if len(points) < 2:
        return None
    axis = _axis_around(points[-1])  # the first intervals are too wide to set the scale by
    highs = [axis.point(point.x, point.high) for point in points]
    lows = [axis.point(point.x, point.low) for point in reversed(points)]
    gains = [axis.point(point.x, point.gain) for point in points]
    return GainPlot(band=" ".join(highs + lows), line=" ".join(gains), ticks=axis.ticks())


def _axis_around(point: _GainPoint) -> _GainAxis:
    """Holds the interval and 0, with a margin. No gain is below -100%."""
    margin = (point.high - point.low + 0.01) / 2
    bottom = min(point.low, 0) - margin
    top = max(point.high, 0) + margin
    return _GainAxis(max(bottom, -1), top)
