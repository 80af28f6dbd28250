"""Starting, reading, stopping and promoting flights, for the API and the console alike."""

import asyncio

from newsrank.core.errors import unknown
from newsrank.serving.flights.plans import FlightPlan, resolve_arms
from newsrank.serving.flights.report import build_report
from newsrank.serving.flights.results import FlightReport, FlightSummary, summarize
from newsrank.serving.state.server import ServerState
from newsrank.store import flights as stored_flights
from newsrank.store.flights import Flight
from newsrank.store.models import DEFAULT_MARKET

DEFAULT_GAIN = 0.05  # that a report estimates the traffic for


async def list_flights(state: ServerState) -> list[FlightSummary]:
    """The newest first."""
    flights = await asyncio.to_thread(stored_flights.all_flights, state.store)
    return [summarize(flight) for flight in flights]


async def start_flight(state: ServerState, name: str, plan: FlightPlan) -> FlightSummary:
    """Starts once every arm's model is loaded here, and not at all if one can't be."""
    await state.refresh()
    arms = resolve_arms(plan, state.control)
    for arm in arms:
        await state.models.require(arm.version)
    markets = sorted(set(plan.markets or ()))
    await state.commit(stored_flights.start_flight, name, markets, arms)
    return summarize(await _find(state, name))


async def report_flight(
    state: ServerState, name: str, id: int | None, wanted_gain: float = DEFAULT_GAIN
) -> FlightReport:
    """Of the newest flight of this name, or of the one with this id."""
    await state.record_answers()
    flight = await _find(state, name, id)
    return await asyncio.to_thread(build_report, state.store, flight, wanted_gain)


async def stop_flight(state: ServerState, name: str) -> FlightSummary:
    flight = await _find(state, name)
    await state.commit(stored_flights.stop_flight, flight, promoted={})
    return summarize(await _find(state, name))


async def promote_arm(state: ServerState, name: str, arm: str) -> None:
    """Stops a flight, and serves the arm's model in the flight's markets."""
    await state.refresh()
    flight = await _find(state, name)
    versions = {each.name: each.version for each in flight.arms}
    if arm not in versions:
        raise unknown("arm", arm, versions)
    await state.models.require(versions[arm])
    markets = flight.markets or [DEFAULT_MARKET, *state.control.deployments]
    promoted = dict.fromkeys(markets, versions[arm])
    await state.commit(stored_flights.stop_flight, flight, promoted)


async def _find(state: ServerState, name: str, id: int | None = None) -> Flight:
    return await asyncio.to_thread(stored_flights.find_flight, state.store, name, id)
