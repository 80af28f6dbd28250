"""The routes for rules, models and flights. Their docstrings appear in `/docs`."""

from typing import Annotated

from fastapi import APIRouter, Query, Request

from newsrank.core.time import now, to_datetime
from newsrank.data.limits import Name
from newsrank.serving import deployments, editorial
from newsrank.serving.deployments import ModelList
from newsrank.serving.flights import lifecycle
from newsrank.serving.flights.plans import FlightPlan
from newsrank.serving.flights.results import FlightReport, FlightSummary
from newsrank.serving.http.context import state_of
from newsrank.serving.http.schemas import (
    SEQ_LIMIT,
    FlightName,
    InMarket,
    Promotion,
    RuleId,
    SignedRule,
    Swap,
)
from newsrank.store.models import DEFAULT_MARKET
from newsrank.store.rules import StoredRule, rule_as_json

router = APIRouter(prefix="/v1", tags=["admin"])

LogLimit = Annotated[int, Query(ge=1, le=100_000)]
WantedGain = Annotated[
    float, Query(ge=0.001, le=10, description="The gain to estimate the traffic for.")
]
EarlierFlight = Annotated[
    int | None, Query(ge=0, lt=SEQ_LIMIT, description="An earlier flight of this name.")
]


@router.get("/rules")
async def list_rules(request: Request, limit: LogLimit = 500) -> list[dict[str, object]]:
    """The rules in force, and the last `limit` of the log: also those undone or expired.

    The newest come first.
    """
    rules = await editorial.list_rules(state_of(request), limit)
    time = now()
    return [_logged_rule_as_json(rule, time) for rule in rules]


def _logged_rule_as_json(stored: StoredRule, time: int) -> dict[str, object]:
    return rule_as_json(stored.rule, stored.author) | {
        "id": stored.id,
        "created": to_datetime(stored.created).isoformat(),
        "undone": None if stored.undone is None else to_datetime(stored.undone).isoformat(),
        "undone_by": stored.undone_by,
        "state": stored.state_at(time),
    }


@router.post("/rules")
async def add_rule(request: Request, rule: SignedRule) -> dict[str, int]:
    return {"id": await editorial.add_rule(state_of(request), rule, rule.author)}


@router.delete("/rules/{id}")
async def undo_rule(
    request: Request, id: RuleId, author: Annotated[Name, Query()] = "admin"
) -> dict[str, bool]:
    """Undoes a rule. It stays in the log."""
    await editorial.undo_rule(state_of(request), id, author)
    return {"undone": True}


@router.get("/models")
async def list_models(request: Request) -> ModelList:
    """Each market's version ("" is the default), and all models known."""
    return await deployments.list_models(state_of(request))


@router.post("/models")
async def swap_model(request: Request, swap: Swap) -> ModelList:
    """Loads a model and, once it is ready, serves it.

    Until then, and if it fails to load, the old one answers.
    """
    state = state_of(request)
    version = await deployments.add_model(state, swap.path)
    if swap.serve:
        await deployments.deploy(state, swap.market, version)
    return await deployments.list_models(state)


@router.post("/models/rollback")
async def roll_back(request: Request, where: InMarket | None = None) -> ModelList:
    """Goes back to the model that the market had before."""
    state = state_of(request)
    await deployments.roll_back(state, where.market if where else DEFAULT_MARKET)
    return await deployments.list_models(state)


@router.get("/flights")
async def list_flights(request: Request) -> list[FlightSummary]:
    return await lifecycle.list_flights(state_of(request))


@router.put("/flights/{name}")
async def start_flight(request: Request, name: FlightName, plan: FlightPlan) -> FlightSummary:
    """Starts a flight.

    Other arms or shares under the same name start a new one, with a new salt.
    """
    return await lifecycle.start_flight(state_of(request), name, plan)


@router.get("/flights/{name}")
async def report_flight(
    request: Request,
    name: FlightName,
    gain: WantedGain = lifecycle.DEFAULT_GAIN,
    id: EarlierFlight = None,
) -> FlightReport:
    return await lifecycle.report_flight(state_of(request), name, id, gain)


@router.delete("/flights/{name}")
async def stop_flight(request: Request, name: FlightName) -> FlightSummary:
    """Stops a flight. Its report stays."""
    return await lifecycle.stop_flight(state_of(request), name)


@router.post("/flights/{name}/promote")
async def promote(request: Request, name: FlightName, choice: Promotion) -> ModelList:
    """Stops a flight, and serves one arm's model in its markets."""
    state = state_of(request)
    await lifecycle.promote_arm(state, name, choice.arm)
    return await deployments.list_models(state)
