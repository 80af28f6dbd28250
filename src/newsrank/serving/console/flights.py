"""Starting, reading, stopping and promoting flights."""

from typing import Annotated
from urllib.parse import quote

from fastapi import Form, Query, Request, Response

from newsrank.data.limits import Name
from newsrank.serving.console.forms import parse
from newsrank.serving.console.plots import gain_plot
from newsrank.serving.console.responses import console_router, page, redirect
from newsrank.serving.console.session import SignedIn
from newsrank.serving.flights import lifecycle
from newsrank.serving.flights.plans import FlightPlan, Slug, model_choices
from newsrank.serving.http.context import state_of
from newsrank.serving.http.schemas import SEQ_LIMIT, FlightName, Promotion

ARM_NAMES = ("control", "treatment")  # of a flight that is started here

router = console_router()


@router.get("/flights")
async def list_flights(request: Request, editor: SignedIn) -> Response:
    state = state_of(request)
    await state.refresh()
    flights = await lifecycle.list_flights(state)
    return page("flights", editor, flights=flights, models=model_choices(state.control))


@router.post("/flights")
async def start_flight(
    request: Request, editor: SignedIn, name: Annotated[Slug, Form()]
) -> Response:
    form = await request.form()
    arms = [
        {"name": arm, "model": form.get(f"{arm}_model"), "share": form.get(f"{arm}_share")}
        for arm in ARM_NAMES
    ]
    typed_markets = str(form.get("markets", "")).split(",")
    markets = [market.strip() for market in typed_markets if market.strip()]
    plan = parse(FlightPlan, {"arms": arms, "markets": markets})
    await lifecycle.start_flight(state_of(request), name, plan)
    return redirect(f"/flights/{quote(name)}")


@router.get("/flights/{name}")
async def show_flight(
    request: Request,
    editor: SignedIn,
    name: FlightName,
    id: Annotated[int | None, Query(ge=0, lt=SEQ_LIMIT)] = None,
) -> Response:
    report = await lifecycle.report_flight(state_of(request), name, id)
    plots = {arm.name: gain_plot(report.over_time, arm.name) for arm in report.arms[1:]}
    return page("flight", editor, report=report, plots=plots)


@router.post("/flights/{name}/stop")
async def stop_flight(
    request: Request, editor: SignedIn, name: FlightName, arm: Annotated[Name, Form()] = ""
) -> Response:
    """With an `arm`, that one is promoted."""
    state = state_of(request)
    if arm:
        promotion = parse(Promotion, {"arm": arm})
        await lifecycle.promote_arm(state, name, promotion.arm)
    else:
        await lifecycle.stop_flight(state, name)
    return redirect(f"/flights/{quote(name)}")
