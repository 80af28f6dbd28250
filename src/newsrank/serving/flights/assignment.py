"""Which arm a reader is in. It is a hash, so every worker agrees without asking the store."""

import hashlib
from typing import NamedTuple

from newsrank.store.flights import Flight, FlightArm


class Assignment(NamedTuple):
    flight: Flight
    arm: FlightArm


def assign(running: list[Flight], reader: str | None, market: str) -> Assignment | None:
    """None for an anonymous reader, and in a market with no flight."""
    if reader is None:
        return None
    for flight in running:
        if flight.covers(market):
            return Assignment(flight, _arm_of(flight, reader))
    return None


def _arm_of(flight: Flight, reader: str) -> FlightArm:
    digest = hashlib.sha256(f"{flight.salt}:{reader}".encode()).digest()
    draw = int.from_bytes(digest[:8]) / 2**64  # from 0 to 1
    covered = 0.0
    for arm in flight.arms:
        covered += arm.share
        if draw < covered:
            return arm
    return flight.arms[-1]  # the rounded shares may add up to just under 1
