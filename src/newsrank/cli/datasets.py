"""`import`, `info` and `simulate`."""

import sys
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer import Argument, Option

from newsrank.cli import show
from newsrank.cli.options import Data, Force, Json, Output
from newsrank.output import check_output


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
    language: Annotated[str | None, Option(metavar="CODE", help="The articles' language, such as en or da.")] = None,
    xmind: Annotated[list[Path] | None, Option(metavar="FILE", help="xMIND text to replace MIND's.")] = None,
    accept_licence: Annotated[
        bool, Option("--accept-licence", "--accept-license", help="Accept a download's licence.")
    ] = False,
    mirror: Annotated[str | None, Option(metavar="URL", help="Download the same file names from here.")] = None,
    force: Force = False,
    json: Json = False,
) -> None:
    """Read a click log into a dataset."""
    from newsrank.data.info import info
    from newsrank.data.load import load

    check_output(output, force)
    accepted = accept_licence or _accepts(sources or [])
    data = load(*sources or [], language=language, xmind=xmind, accept_licence=accepted, mirror=mirror)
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
    show.facts(figures | {"markets": markets, "suspected robots": robots["count"], "such as": robots["examples"]})
    splits = [{"split": name} | split for name, split in figures["splits"].items()]
    show.table(row | {key: row[key][:16].replace("T", " ") for key in ("start", "end") if key in row} for row in splits)
    if columns := figures.get("columns"):
        show.table(
            (
                {"table": table, "role": role, "column": name}
                for table in columns
                for role, name in columns[table].items()
            ),
            "Columns",
        )
    if dropped := figures.get("dropped"):
        show.table(({"reason": reason} | details for reason, details in dropped.items()), "Dropped")


def simulate(
    output: Output,
    size: Literal["demo", "mind-small", "mind-large"] = "demo",
    format: Annotated[Literal["mind", "tables"], Option(help="MIND's files, or a publisher's two CSVs.")] = "mind",
    scale: Annotated[float, Option(min=0, max=10, help="Multiplies readers, articles and impressions.")] = 1,
    seed: Annotated[int, Option(min=0)] = 0,
    force: Force = False,
    json: Json = False,
) -> None:
    """Write a simulated click log."""
    from newsrank.data.simulator.write import simulate

    simulate(output, size, format, seed, scale, force)
    if not show.finished({"path": str(output), "size": size, "format": format, "simulated": True}, json):
        show.say(f"Wrote a simulated log to {output}")
