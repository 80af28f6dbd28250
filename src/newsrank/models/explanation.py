"""The parts of an explanation that only the model itself can give."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Contribution:
    """One input's part in a score."""

    signal: str
    group: str
    contribution: float


@dataclass(frozen=True)
class HeatMap:
    level: str
    read: list[str]  # the tokens of the past click, one per row
    candidate: list[str]
    values: list[list[float]]
