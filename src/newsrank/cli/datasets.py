"""`import`, `info` and `simulate`."""

import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer import Argument, Option

from newsrank.cli import options, show
from newsrank.cli.options import Data, Force, Json, Output
from newsrank.core.errors import UserError
from newsrank.core.output import check_output

_TO_THE_MINUTE = len("2024-01-31T23:59")


def import_(
    output: Output,
    sources: Annotated[
        list[str] | None,
        Argument(
            metavar="SOURCE...",
            help="MIND or EB-NeRD folders or zips; MARKET=PATH to join several; or a download: "
            "mind-demo, mind-small, mind-large, ebnerd-demo, ebnerd-small, ebnerd-large.",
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
    kinds_of_input = [kind for kind in (sources, articles or events, store) if kind]
    lacks_a_table = bool(articles) != bool(events)
    if len(kinds_of_input) != 1 or lacks_a_table:
        raise UserError(
            "Give one of: SOURCE folders or zips; --articles FILE with --events FILE; --store URL."
        )
    if sources:
        accepted = accept_licence or _ask_for_licences(sources)
        data = load(
            *sources, language=language, xmind=xmind, accept_licence=accepted, mirror=mirror
        )
    elif store:
        with options.needs_extra("server"):
            from newsrank.store.export import load_store
        data = load_store(store, language=language, test_days=test_days)
    else:
        from newsrank.data.formats.tables.load import load_tables

        data = load_tables(
            articles,
            events,
            columns=options.pairs(column, "--column"),
            language=language,
            timezone=timezone,
            date_order=date_order,
            encoding=encoding,
            test_days=test_days,
        )
    figures = info(data)
    data.save(output, force)
    show.result(figures, json, _show_info)


def _ask_for_licences(sources: list[str]) -> bool:
    """Whether someone at a terminal accepts the licence of each download."""
    from newsrank.data.download import PUBLIC
    from newsrank.data.load import is_public, split_market

    if not sys.stdin.isatty():
        return False
    for source in sources:
        _, name = split_market(source)
        if not is_public(name):
            continue
        question = f"{name} is under {PUBLIC[name].licence}. Do you accept them?"
        if not typer.confirm(question, err=True):
            return False
    return True


def info(dataset: Data, json: Json = False) -> None:
    """Describe a dataset."""
    from newsrank.data.info import info
    from newsrank.data.load import load

    show.result(info(load(dataset)), json, _show_info)


def _show_info(figures: Mapping[str, Any]) -> None:
    robots = figures["suspected_robots"]
    show.facts(
        {
            **figures,
            "markets": [name for name in figures["markets"] if name],
            "suspected robots": robots["count"],
            "such as": robots["examples"],
        }
    )
    show.table(_split_row(name, split) for name, split in figures["splits"].items())
    if figures.get("columns"):
        _show_columns(figures["columns"])
    for kind in "dropped", "noted":
        if figures.get(kind):
            _show_reasons(figures[kind], kind.capitalize())


def _split_row(name: str, split: Mapping[str, Any]) -> show.Row:
    row = {"split": name, **split}
    for key in "start", "end":
        if key in row:
            row[key] = row[key][:_TO_THE_MINUTE].replace("T", " ")
    return row


def _show_columns(columns: Mapping[str, Mapping[str, str]]) -> None:
    rows = []
    for table, by_role in columns.items():
        for role, name in by_role.items():
            rows.append({"table": table, "role": role, "column": name})
    show.table(rows, "Columns")


def _show_reasons(reasons: Mapping[str, Mapping[str, Any]], title: str) -> None:
    rows = []
    for reason, found in reasons.items():
        examples = "\n".join(found["examples"])
        rows.append({"reason": reason, **found, "examples": examples})
    show.table(rows, title)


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
    written = {"path": str(output), "size": size, "format": format, "simulated": True}
    show.result(written, json, lambda _: show.say(f"Wrote a simulated log to {output}"))
