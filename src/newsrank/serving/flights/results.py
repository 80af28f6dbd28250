"""What a flight's report holds. The fields are the keys of its JSON."""

from dataclasses import dataclass

from newsrank.core.time import to_datetime
from newsrank.store.flights import Flight, FlightArm


@dataclass(frozen=True)
class FlightSummary:
    id: int
    name: str
    markets: list[str]
    arms: list[FlightArm]
    started: str  # ISO 8601, as every time here is
    stopped: str | None


@dataclass(frozen=True)
class Measure:
    """The control's value."""

    value: float


@dataclass(frozen=True)
class ComparedMeasure:
    """A treatment's value, and its gain over the control within an interval."""

    value: float
    gain: float | None
    low: float | None
    high: float | None


@dataclass(frozen=True)
class ArmResults:
    readers: int
    clicks_per_reader: Measure | ComparedMeasure
    pageviews_per_reader: Measure | ComparedMeasure
    click_through_rate: Measure | ComparedMeasure


@dataclass(frozen=True)
class SampleRatio:
    """Whether the arms' sizes fit their shares."""

    p: float
    ok: bool


@dataclass(frozen=True)
class Health:
    """Of an arm's newest answers. With none, the figures are null."""

    answers: int
    failed: float | None  # the share that fell back
    p50_ms: float | None
    p99_ms: float | None


@dataclass(frozen=True)
class Traffic:
    """How many readers, in all arms together, it takes to find `gain` in each treatment."""

    gain: float
    readers_needed: dict[str, int | None]
    readers_per_day: float


@dataclass(frozen=True)
class GainsAt:
    """Each treatment's clicks per reader, as a report at that time would have given them."""

    time: str
    gains: dict[str, ComparedMeasure]


@dataclass(frozen=True)
class FlightReport(FlightSummary):
    readers: int
    overall: dict[str, ArmResults]  # by arm
    by_market: dict[str, dict[str, ArmResults]]
    sample_ratio: SampleRatio
    health: dict[str, Health]
    traffic: Traffic
    over_time: list[GainsAt]
    verdict: str


def summarize(flight: Flight) -> FlightSummary:
    started = to_datetime(flight.started).isoformat()
    stopped = None if flight.stopped is None else to_datetime(flight.stopped).isoformat()
    return FlightSummary(flight.id, flight.name, flight.markets, flight.arms, started, stopped)


def click_gains(results: dict[str, ArmResults]) -> dict[str, ComparedMeasure]:
    """The clicks per reader of every arm but the control."""
    return {
        name: arm.clicks_per_reader
        for name, arm in results.items()
        if isinstance(arm.clicks_per_reader, ComparedMeasure)
    }
