"""`import`, `info` and `simulate`."""

import sys
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer import Argument, Option

from newsrank.cli import options, show
from newsrank.cli.options import Data, Force, Json, Output
from newsrank.core.errors import UserError
from newsrank.core.output import check_output


def import_(
    output: Output,
    sources: Annotated[
        list[str] | None,
        Argument(
            metavar="SOURCE...",
            help="MIND or EB-NeRD folders or zips; MARKET=PATH to join several; or a download: mind-demo, mind-small, "
            "mind-large, ebnerd-demo, ebnerd-small, ebnerd-large.",
        ),
    ] = None,
    articles: Annotated[
        list[Path] | None,
        Option(metavar="FILE", help="Your articles: a table or a feed. Repeatable."),
    ] = None,
    events: Annotated[
        list[Path] | None, Option(metavar="FILE", help="Your click log. Repeatable.")
    ] = None,
    store: Annotated[
        str | None, Option(metavar="URL", help="A server's store, whose events become the log.")
    ] = None,
    column: Annotated[
        list[str] | None, Option(metavar="ROLE=NAME", help="A column that isn't recognised.")
    ] = None,
    timezone: Annotated[
        str, Option(metavar="ZONE", help="Of times with no offset, such as Europe/Oslo.")
    ] = "UTC",
    date_order: Annotated[
        Literal["dmy", "mdy", "ymd"] | None, Option(help="For dates such as 01/02/24.")
    ] = None,
    encoding: Annotated[
        str, Option(metavar="NAME", help="Of text files, such as cp1252.")
    ] = "utf-8",
    test_days: Annotated[
        float | None,
        Option(min=0, help="The last days become test. Default: 7, or a fifth of the log."),
    ] = None,
    language: Annotated[
        str | None, Option(metavar="CODE", help="The articles' language, such as en or da.")
    ] = None,
    xmind: Annotated[
        list[Path] | None, Option(metavar="FILE", help="xMIND text to replace MIND's.")
    ] = None,
    accept_licence: Annotated[
        bool, Option("--accept-licence", "--accept-license", help="Accept a download's licence.")
    ] = False,
    mirror: Annotated[
        str | None, Option(metavar="URL", help="Download the same file names from here.")
    ] = None,
    force: Force = False,
    json: Json = False,
) -> None:
    """Read a click log into a dataset."""
    from newsrank.data.info import info
    from newsrank.data.load import load

    check_output(output, force)
    if bool(sources) + bool(articles or events) + bool(store) != 1 or bool(articles) != bool(
        events
    ):
        raise UserError(
            "Give one of: SOURCE folders or zips; --articles FILE with --events FILE; --store URL."
        )
    if sources:
        accepted = accept_licence or _accepts(sources)
        data = load(
            *sources, language=language, xmind=xmind, accept_licence=accepted, mirror=mirror
        )
    elif store:
        with options.extra("server"):
            from newsrank.store.export import load_store
        data = load_store(store, language=language, test_days=test_days)
    else:
        from newsrank.data.formats.tables.load import load_tables

        reading = {
            "timezone": timezone,
            "date_order": date_order,
            "encoding": encoding,
            "test_days": test_days,
        }
        data = load_tables(
            articles,
            events,
            columns=options.pairs(column, "--column"),
            language=language,
            **reading,  # type: ignore[arg-type]
        )
    figures = info(data)
    data.save(output, force)
    _show_info(figures, json)


def _accepts(sources: list[str]) -> bool:
    from newsrank.data.download import PUBLIC
    from newsrank.data.load import is_public, split_market

    names = [name for _, name in map(split_market, sources) if is_public(name)]
    questions = (f"{name} is under {PUBLIC[name].licence}. Do you accept them?" for name in names)
    return sys.stdin.isatty() and all(typer.confirm(question, err=True) for question in questions)


def info(dataset: Data, json: Json = False) -> None:
    """Describe a dataset."""
    from newsrank.data.info import info
    from newsrank.data.load import load

    _show_info(info(load(dataset)), json)


def _show_info(figures: dict[str, Any], json: bool) -> None:
    if show.finished(figures, json):
        return
    robots, markets = figures["suspected_robots"], [name for name in figures["markets"] if name]
    show.facts(
        figures
        | {"markets": markets, "suspected robots": robots["count"], "such as": robots["examples"]}
    )
    splits = [{"split": name} | split for name, split in figures["splits"].items()]
    show.table(
        row | {key: row[key][:16].replace("T", " ") for key in ("start", "end") if key in row}
        for row in splits
    )
    if columns := figures.get("columns"):
        show.table(
            (
                {"table": table, "role": role, "column": name}
                for table in columns
                for role, name in columns[table].items()
            ),
            "Columns",
        )
    for kind in "dropped", "noted":
        if reasons := figures.get(kind):
            rows = (
                {"reason": reason} | x | {"examples": "\n".join(x["examples"])}
                for reason, x in reasons.items()
            )
            show.table(rows, kind.capitalize())


def simulate(
    output: Output,
    size: Literal["demo", "mind-small", "mind-large"] = "demo",
    format: Annotated[
        Literal["mind", "tables"], Option(help="MIND's files, or a publisher's two CSVs.")
    ] = "mind",
    scale: Annotated[
        float, Option(min=0, max=10, help="Multiplies readers, articles and impressions.")
    ] = 1,
    seed: Annotated[int, Option(min=0)] = 0,
    force: Force = False,
    json: Json = False,
) -> None:
    """Write a simulated click log."""
    from newsrank.data.simulator.write import simulate

    simulate(output, size, format, seed, scale, force)
    if not show.finished(
        {"path": str(output), "size": size, "format": format, "simulated": True}, json
    ):
        show.say(f"Wrote a simulated log to {output}")
