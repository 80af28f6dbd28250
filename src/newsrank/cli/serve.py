"""`serve`."""

from typing import Annotated

from typer import Argument, Option

from newsrank.cli import options
from newsrank.cli.options import Device, KeyFile, MaxAge, Plugins, Port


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
    max_age: MaxAge = options.DEFAULT_MAX_AGE,
    retention_days: Annotated[
        float, Option(min=0, max=36500, help="How long events and answers are kept.")
    ] = 90,
    host: Annotated[str, Option(help="The address to listen on.")] = "127.0.0.1",
    port: Port = options.DEFAULT_PORT,
    workers: Annotated[
        int, Option(min=1, max=256, help="Processes; each uses about one core.")
    ] = 1,
    trusted_proxy: Annotated[
        list[str] | None,
        Option(
            metavar="ADDRESS", help="A proxy, or a network of them, whose headers are believed."
        ),
    ] = None,
    keys: KeyFile = options.DEFAULT_KEY_FILE,
    device: Device = "auto",
    plugin: Plugins = None,
) -> None:
    """Serve models over HTTP, with the editors' console."""
    with options.needs_extra("server"):
        from newsrank.serving.app import serve
        from newsrank.serving.options import Options

    chosen = Options(
        models=models,
        dataset=dataset,
        store=store,
        feeds=feed or [],
        feed_seconds=feed_seconds,
        max_age=max_age,
        retention_days=retention_days,
        host=host,
        port=port,
        workers=workers,
        trusted_proxies=trusted_proxy or [],
        keys=str(keys),
        device=device,
        plugins=plugin or [],
    )
    serve(chosen)
