"""The routes for rules, models and flights. The console's forms call the same functions."""

import asyncio
import pathlib
from typing import Annotated, Any

from fastapi import APIRouter, Path, Query, Request

from newsrank.core.errors import Conflict, UserError, unknown
from newsrank.core.time import now, to_datetime, to_time
from newsrank.data.limits import Name
from newsrank.serving.flights.report import flight_report
from newsrank.serving.http.api import commit, site_of
from newsrank.serving.http.schemas import FlightPlan, InMarket, Promotion, SignedRule, Slug, Swap
from newsrank.serving.state.engines import BASELINES, EXTERNAL, version_of
from newsrank.serving.state.site import Site
from newsrank.store import control

router = APIRouter(prefix="/v1", tags=["admin"])
FlightName = Annotated[Slug, Path()]
Number = Annotated[int, Path(ge=0, lt=2**63)]
MAX_RULES = 5000  # in force at once


def _iso(time: int | None) -> str | None:
    return None if time is None else to_datetime(time).isoformat()


@router.get("/rules")
async def list_rules(
    request: Request, limit: Annotated[int, Query(ge=1, le=100_000)] = 500
) -> list[dict[str, Any]]:
    """The rules in force, and the last `limit` of the log: also those undone or expired. The newest come first."""
    site = site_of(request)
    await site.fresh()
    logged = await asyncio.to_thread(control.rule_log, site.store, limit) if site.is_up else []
    rows = {row.id: row for row in (*site.control.rules, *logged)}
    return [
        row.rule
        | {
            "id": id,
            "created": _iso(row.created),
            "undone": _iso(row.undone),
            "undone_by": row.undone_by,
        }
        | {
            "state": "undone"
            if row.undone
            else "expired"
            if row.expires and row.expires <= now()
            else "active"
        }
        for id, row in sorted(rows.items(), reverse=True)
    ]


@router.post("/rules")
async def add_rule(request: Request, rule: SignedRule) -> dict[str, int]:
    site, expires = site_of(request), to_time(rule.expires) if rule.expires else None
    if expires is not None and expires <= now():
        raise UserError("The rule would expire in the past. Give a later time, or none.")
    if len(site.control.rules) >= MAX_RULES:
        raise Conflict(f"{MAX_RULES:,} rules are in force, which is the limit. Undo some.")
    saved = rule.model_dump(
        mode="json", exclude_none=True, exclude=set() if rule.market else {"market"}
    )
    return {"id": await commit(site, control.add_rule, saved, expires)}


@router.delete("/rules/{id}")
async def undo_rule(
    request: Request, id: Number, author: Annotated[Name, Query()] = "admin"
) -> dict[str, bool]:
    """Undoes a rule. It stays in the log."""
    await commit(site_of(request), control.undo_rule, id, author)
    return {"undone": True}


@router.get("/models")
async def list_models(request: Request) -> dict[str, Any]:
    """Each market's version ("" is the default), and all models known."""
    site = site_of(request)
    await site.fresh()
    models = [
        {
            "name": row.name,
            "version": version,
            "path": row.path,
            "loaded": version in site.engines,
            "error": site.failures.get(version),
        }
        for version, row in site.control.models.items()
    ]
    return {
        "serving": {market: versions[-1] for market, versions in site.control.deployments.items()},
        "models": models,
    }


@router.post("/models")
async def swap_model(request: Request, swap: Swap) -> dict[str, Any]:
    """Loads a model and, once it is ready, serves it. Until then, and if it fails to load, the old one answers."""
    site = site_of(request)
    try:
        path = pathlib.Path(swap.path).resolve()
        version = await asyncio.to_thread(version_of, path)
    except OSError as error:
        raise UserError(f"The model's folder can't be read: {error.strerror}.") from error
    await site.require(version, str(path))
    await commit(site, control.add_model, path.name, str(path), version)
    if swap.serve:
        await commit(site, control.deploy, swap.market, version)
    return await list_models(request)


async def _require(site: Site, version: str) -> None:
    if version != EXTERNAL:
        await site.require(
            version, "" if version in BASELINES else site.control.models[version].path
        )


@router.post("/models/rollback")
async def roll_back(request: Request, where: InMarket | None = None) -> dict[str, Any]:
    """Goes back to the model that the market had before."""
    site, market = site_of(request), where.market if where else ""
    await site.fresh()
    versions = site.control.deployments.get(market, [])
    if len(versions) < (1 if market and "" in site.control.deployments else 2):
        raise Conflict("This market has no earlier model to go back to.")
    for version in versions[-2:-1]:
        await _require(site, version)
    await commit(site, control.roll_back, market, versions[-1])
    return await list_models(request)


def describe_flight(flight: Any) -> dict[str, Any]:
    details = {"id": flight.id, "name": flight.name, "markets": flight.markets, "arms": flight.arms}
    return details | {"started": _iso(flight.started), "stopped": _iso(flight.stopped)}


@router.get("/flights")
async def list_flights(request: Request) -> list[dict[str, Any]]:
    return [
        describe_flight(flight)
        for flight in await asyncio.to_thread(control.all_flights, site_of(request).store)
    ]


@router.put("/flights/{name}")
async def start_flight(request: Request, name: FlightName, plan: FlightPlan) -> dict[str, Any]:
    """Starts a flight. Other arms or shares under the same name start a new one, with a new salt."""
    site, total, arms = site_of(request), sum(arm.share for arm in plan.arms), []
    await site.fresh()
    versions = {name: name for name in (*BASELINES, EXTERNAL)} | {
        x.name: x.version for x in site.control.models.values()
    }
    for arm in plan.arms:
        if (
            version := arm.model if arm.model in site.control.models else versions.get(arm.model)
        ) is None:
            raise unknown("model", arm.model, versions)
        await _require(site, version)
        arms.append(
            {"name": arm.name, "model": arm.model, "version": version, "share": arm.share / total}
        )
    await commit(site, control.start_flight, name, sorted(set(plan.markets or ())), arms)
    return describe_flight(await asyncio.to_thread(control.find_flight, site.store, name))


@router.get("/flights/{name}")
async def report_flight(
    request: Request,
    name: FlightName,
    gain: Annotated[
        float, Query(ge=0.001, le=10, description="The gain to estimate the traffic for.")
    ] = 0.05,
    id: Annotated[
        int | None, Query(ge=0, lt=2**63, description="An earlier flight of this name.")
    ] = None,
) -> dict[str, Any]:
    store = site_of(request).store
    await request.app.state.chores.record()
    flight = await asyncio.to_thread(control.find_flight, store, name, id)
    return describe_flight(flight) | await asyncio.to_thread(flight_report, store, flight, gain)


@router.delete("/flights/{name}")
async def stop_flight(request: Request, name: FlightName) -> dict[str, Any]:
    """Stops a flight. Its report stays."""
    site = site_of(request)
    await commit(
        site,
        control.stop_flight,
        await asyncio.to_thread(control.find_flight, site.store, name),
        {},
    )
    return describe_flight(await asyncio.to_thread(control.find_flight, site.store, name))


@router.post("/flights/{name}/promote")
async def promote(request: Request, name: FlightName, choice: Promotion) -> dict[str, Any]:
    """Stops a flight, and serves one arm's model in its markets."""
    site = site_of(request)
    await site.fresh()
    flight = await asyncio.to_thread(control.find_flight, site.store, name)
    versions = {arm["name"]: arm["version"] for arm in flight.arms}
    if choice.arm not in versions:
        raise unknown("arm", choice.arm, versions)
    await _require(site, versions[choice.arm])
    markets = flight.markets or ["", *site.control.deployments]
    await commit(site, control.stop_flight, flight, dict.fromkeys(markets, versions[choice.arm]))
    return await list_models(request)
