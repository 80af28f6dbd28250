"""`serve` and `flight`."""

from pathlib import Path
from typing import Annotated, Any
from urllib.parse import quote

import typer
from typer import Argument, Option

from newsrank.cli import options, show
from newsrank.cli.options import Device, Json, MaxAge, Plugins, Port
from newsrank.core.errors import UserError

KeyFile = Annotated[
    Path, Option("--keys", metavar="FILE", help="Holds the keys that are not in the environment.")
]
Server = Annotated[str, Option("--url", envvar="NEWSRANK_URL", help="The server's address.")]
FlightName = Annotated[str, Argument(help="The flight's name.")]
KEYS, LOCAL = Path("newsrank.keys"), "http://127.0.0.1:8000"
flight = typer.Typer(
    no_args_is_help=True, help="Start, read, stop and promote A/B tests on a running server."
)


def serve(
    models: Annotated[
        list[str],
        Argument(metavar="MODEL...", help="Folders, or MARKET=FOLDER. A market's first is served."),
    ],
    dataset: Annotated[
        str | None, Option(help="Seeds the articles, histories and signals.")
    ] = None,
    store: Annotated[
        str, Option(metavar="URL", envvar="NEWSRANK_STORE", help="SQLite or PostgreSQL.")
    ] = "sqlite:///newsrank.db",
    feed: Annotated[
        list[str] | None, Option(metavar="URL", help="RSS or Atom to poll, or MARKET=URL.")
    ] = None,
    feed_seconds: Annotated[float, Option(min=0.1, help="Between polls.")] = 60,
    max_age: MaxAge = 72,
    retention_days: Annotated[
        float, Option(min=0, max=36500, help="How long events and answers are kept.")
    ] = 90,
    host: Annotated[str, Option(help="The address to listen on.")] = "127.0.0.1",
    port: Port = 8000,
    workers: Annotated[
        int, Option(min=1, max=256, help="Processes; each uses about one core.")
    ] = 1,
    keys: KeyFile = KEYS,
    device: Device = "auto",
    plugin: Plugins = None,
) -> None:
    """Serve models over HTTP, with the editors' console."""
    given = locals() | {"feeds": feed or [], "plugins": plugin or [], "keys": str(keys)}
    with options.extra("server"):
        from newsrank.serving.app import serve
        from newsrank.serving.options import Options
    serve(Options.model_validate(given))


def _call(url: str, keys: Path, method: str, path: str, **request: Any) -> Any:
    import httpx

    from newsrank.serving.http.keys import find_keys

    headers = {"authorization": f"Bearer {find_keys(keys, create=False).admin}"}
    try:
        response = httpx.request(
            method, f"{url.rstrip('/')}/v1/flights{path}", headers=headers, timeout=600, **request
        )
        body = response.json()
    except (httpx.HTTPError, httpx.InvalidURL, ValueError) as error:
        raise UserError(
            f"No newsrank server answers at {url} ({error}). Start one, or give its --url."
        ) from error
    if response.is_error:
        raise UserError(body.get("detail", response.reason_phrase))
    return body


@flight.command()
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
    url: Server = LOCAL,
    keys: KeyFile = KEYS,
    json: Json = False,
) -> None:
    """Start a flight."""
    plan = []
    for label, _, rest in (arm.rpartition("=") for arm in arms):
        model, _, share = rest.partition(":")
        plan.append({"name": label or model, "model": model, "share": share})
    if len({bool(arm["share"]) for arm in plan}) > 1:
        raise UserError("Give a share for every arm, or for none.")
    plan = [arm | {"share": arm["share"] or "1"} for arm in plan]
    started = _call(url, keys, "PUT", f"/{quote(name, '')}", json={"markets": market, "arms": plan})
    if not show.finished(started, json):
        show.table(started["arms"], f"The flight {name} is running.")


@flight.command("list")
def list_(url: Server = LOCAL, keys: KeyFile = KEYS, json: Json = False) -> None:
    """List the flights, newest first."""
    flights = _call(url, keys, "GET", "")
    if not show.finished(flights, json):
        show.table(row | {"arms": [arm["name"] for arm in row["arms"]]} for row in flights)


@flight.command()
def report(
    name: FlightName,
    gain: Annotated[float, Option(help="Estimate the traffic needed to find this gain.")] = 0.05,
    url: Server = LOCAL,
    keys: KeyFile = KEYS,
    json: Json = False,
) -> None:
    """Show a flight's gains, checks and verdict."""
    result = _call(url, keys, "GET", f"/{quote(name, '')}", params={"gain": gain})
    if show.finished(result, json):
        return
    for market, arms in {"all markets": result["overall"], **result["by_market"]}.items():
        rows = (
            {"arm": arm, "readers": x["readers"], "measure": key} | x[key]
            for arm, x in arms.items()
            for key in x
            if key != "readers"
        )
        show.table(rows, market)
    show.table({"arm": arm} | health for arm, health in result["health"].items())
    show.say(f"\n{result['verdict']}")


@flight.command()
def stop(name: FlightName, url: Server = LOCAL, keys: KeyFile = KEYS, json: Json = False) -> None:
    """Stop a flight. Its report stays."""
    if not show.finished(_call(url, keys, "DELETE", f"/{quote(name, '')}"), json):
        show.say(f"The flight {name} has stopped.")


@flight.command()
def promote(
    name: FlightName, arm: str, url: Server = LOCAL, keys: KeyFile = KEYS, json: Json = False
) -> None:
    """Stop a flight, and serve one arm's model in its markets."""
    result = _call(url, keys, "POST", f"/{quote(name, '')}/promote", json={"arm": arm})
    if not show.finished(result, json):
        show.table(
            {"market": market or "default", "serving": version}
            for market, version in result["serving"].items()
        )
