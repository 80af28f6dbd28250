"""`flight`: a client of a running server's routes for A/B tests."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, TypedDict
from urllib.parse import quote

import typer
from typer import Argument, Option

from newsrank.cli import show
from newsrank.cli.options import DEFAULT_KEY_FILE, DEFAULT_PORT, Json, KeyFile
from newsrank.core.errors import UserError

Url = Annotated[str, Option("--url", envvar="NEWSRANK_URL", help="The server's address.")]
FlightName = Annotated[str, Argument(help="The flight's name.")]
Answer = Mapping[str, Any]  # the server's JSON, which `--json` passes on as it is

LOCAL_URL = f"http://127.0.0.1:{DEFAULT_PORT}"
TIMEOUT_SECONDS = 600

app = typer.Typer(
    no_args_is_help=True, help="Start, read, stop and promote A/B tests on a running server."
)


class ArmPlan(TypedDict):
    name: str
    model: str
    share: str  # as it was typed; the server checks it


@app.command()
def start(
    name: FlightName,
    arms: Annotated[
        list[str],
        Argument(
            metavar="[NAME=]MODEL[:SHARE]...",
            help="The control first. Shares are equal by default.",
        ),
    ],
    market: Annotated[list[str] | None, Option(help="Only in this market. Repeatable.")] = None,
    url: Url = LOCAL_URL,
    keys: KeyFile = DEFAULT_KEY_FILE,
    json: Json = False,
) -> None:
    """Start a flight."""
    plan = {"markets": market, "arms": _read_arms(arms)}
    flight = _call(url, keys, "PUT", _route_of(name), body=plan)
    title = f"The flight {name} is running."
    show.result(flight, json, lambda flight: show.table(flight["arms"], title))


def _read_arms(arguments: list[str]) -> list[ArmPlan]:
    arms = []
    shares_given = 0
    for argument in arguments:
        name, _, model_and_share = argument.rpartition("=")
        model, _, share = model_and_share.partition(":")
        arms.append(ArmPlan(name=name or model, model=model, share=share or "1"))
        if share:
            shares_given += 1
    if 0 < shares_given < len(arms):
        raise UserError("Give a share for every arm, or for none.")
    return arms


@app.command("list")
def list_(url: Url = LOCAL_URL, keys: KeyFile = DEFAULT_KEY_FILE, json: Json = False) -> None:
    """List the flights, newest first."""
    flights = _call(url, keys, "GET", "/v1/flights")
    show.result(flights, json, _show_flights)


def _show_flights(flights: list[Answer]) -> None:
    rows = []
    for flight in flights:
        arm_names = [arm["name"] for arm in flight["arms"]]
        rows.append({**flight, "arms": arm_names})
    show.table(rows)


@app.command()
def report(
    name: FlightName,
    gain: Annotated[float, Option(help="Estimate the traffic needed to find this gain.")] = 0.05,
    url: Url = LOCAL_URL,
    keys: KeyFile = DEFAULT_KEY_FILE,
    json: Json = False,
) -> None:
    """Show a flight's gains, checks and verdict."""
    answer = _call(url, keys, "GET", _route_of(name), query={"gain": gain})
    show.result(answer, json, _show_report)


def _show_report(report: Answer) -> None:
    _show_measures(report["overall"], "all markets")
    for market, arms in report["by_market"].items():
        _show_measures(arms, market)
    show.table({"arm": arm, **health} for arm, health in report["health"].items())
    show.say(f"\n{report['verdict']}")


def _show_measures(arms: Answer, title: str) -> None:
    rows = []
    for arm, figures in arms.items():
        measures = dict(figures)
        readers = measures.pop("readers")
        for measure, estimate in measures.items():
            rows.append({"arm": arm, "readers": readers, "measure": measure, **estimate})
    show.table(rows, title)


@app.command()
def stop(
    name: FlightName, url: Url = LOCAL_URL, keys: KeyFile = DEFAULT_KEY_FILE, json: Json = False
) -> None:
    """Stop a flight. Its report stays."""
    answer = _call(url, keys, "DELETE", _route_of(name))
    show.result(answer, json, lambda _: show.say(f"The flight {name} has stopped."))


@app.command()
def promote(
    name: FlightName,
    arm: str,
    url: Url = LOCAL_URL,
    keys: KeyFile = DEFAULT_KEY_FILE,
    json: Json = False,
) -> None:
    """Stop a flight, and serve one arm's model in its markets."""
    answer = _call(url, keys, "POST", f"{_route_of(name)}/promote", body={"arm": arm})
    show.result(answer, json, _show_serving)


def _show_serving(answer: Answer) -> None:
    show.table(
        {"market": market or "default", "serving": version}
        for market, version in answer["serving"].items()
    )


def _route_of(flight: str) -> str:
    return "/v1/flights/" + quote(flight, safe="")


def _call(
    url: str,
    key_file: Path,
    method: str,
    route: str,
    body: Mapping[str, object] | None = None,
    query: Mapping[str, float] | None = None,
) -> Any:
    """The JSON that the server answers."""
    import httpx

    from newsrank.serving.http.keys import find_keys

    admin_key = find_keys(key_file, create=False).admin
    try:
        response = httpx.request(
            method,
            url.rstrip("/") + route,
            json=body,
            params=query,
            headers={"authorization": f"Bearer {admin_key}"},
            timeout=TIMEOUT_SECONDS,
        )
        answer = response.json()
    except (httpx.HTTPError, httpx.InvalidURL, ValueError) as error:
        raise UserError(
            f"No newsrank server answers at {url} ({error}). Start one, or give its --url."
        ) from error
    if response.is_error:
        raise UserError(answer.get("detail", response.reason_phrase))
    return answer
