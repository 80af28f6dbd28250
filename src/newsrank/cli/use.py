"""`evaluate`, `predict` and `recommend`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from newsrank.cli import options, show
from newsrank.cli.distributed import team_of
from newsrank.cli.options import (
    Data,
    Device,
    Force,
    History,
    Json,
    Market,
    MaxAge,
    ModelFolder,
    Output,
    Plugins,
    Processes,
    ProtocolChoice,
    Split,
    User,
)
from newsrank.core.output import check_output

K = Annotated[int, Option("-k", min=1, help="The length of a list.")]
_OVERALL = ("auc", "mrr", "ndcg@5", "ndcg@10", "impressions")


def evaluate(
    model: ModelFolder,
    dataset: Data,
    split: Split = None,
    protocol: ProtocolChoice = None,
    pool: Annotated[
        bool | None,
        Option(help="Also measure against all that was live. The default for clicks-only logs."),
    ] = None,
    k: K = 10,
    max_age: MaxAge = 72,
    market: Market = None,
    processes: Processes = 1,
    device: Device = "auto",
    plugin: Plugins = None,
    json: Json = False,
) -> None:
    """Measure a model on a labelled split."""
    with team_of(processes):
        recommender = options.open_model(model, device, plugin)
        result = recommender.evaluate(
            dataset, split, protocol=protocol, market=market, pool=pool, k=k, max_age=max_age
        )
    if not show.finished(result, json):
        _show_result(result)


def _show_result(result: dict[str, Any]) -> None:
    show.facts({key: result[key] for key in ("model", "note", "fields", "split", "protocol")})
    if "pool" in result:
        show.table([result["pool"]], "First reads, against all that was live")
    groups = {"all": {key: result[key] for key in _OVERALL}} | result["slices"] | result["markets"]
    title = (
        "Sampled: each click against drawn articles"
        if result["sampled"]
        else "The lists that were shown"
    )
    show.table(({"": name} | figures for name, figures in groups.items()), title)
    show.table(
        [
            {
                key: result[key]
                for key in (
                    "auc_error",
                    "skipped",
                    "diversity",
                    "novelty",
                    "coverage",
                    "pairs_per_second",
                )
            }
        ]
    )


def predict(
    model: ModelFolder,
    dataset: Data,
    output: Output,
    split: Split = None,
    protocol: ProtocolChoice = None,
    processes: Processes = 1,
    device: Device = "auto",
    plugin: Plugins = None,
    force: Force = False,
    json: Json = False,
) -> None:
    """Write a leaderboard zip for a split."""
    check_output(output, force)
    with team_of(processes):
        result = options.open_model(model, device, plugin).submit(
            dataset, output, split, protocol=protocol, force=force
        )
    if not show.finished(result, json):
        show.facts(result)


def recommend(
    model: ModelFolder,
    dataset: Data,
    user: User = None,
    history: History = None,
    k: K = 10,
    max_age: MaxAge = 72,
    market: Market = None,
    device: Device = "auto",
    plugin: Plugins = None,
    json: Json = False,
) -> None:
    """Recommend unread articles, as of the end of the dataset."""
    from newsrank.data.load import load

    reader = options.reader(user, history)
    recommender = options.open_model(model, device, plugin)
    rows = recommender.recommend(
        load(dataset), **reader, k=k, market=market, max_age=max_age
    ).to_dicts()
    if not show.finished(rows, json):
        show.table(rows)


def explain(
    model: ModelFolder,
    dataset: Data,
    article: Annotated[str, Option(metavar="ID", help="The article whose score is explained.")],
    user: User = None,
    history: History = None,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="FILE.html", help="Also write a page.")
    ] = None,
    device: Device = "auto",
    plugin: Plugins = None,
    force: Force = False,
    json: Json = False,
) -> None:
    """Show why an article gets its score for a reader."""
    from newsrank.data.load import load

    reader = options.reader(user, history)
    if output:
        check_output(output, force)
    why = options.open_model(model, device, plugin).explain(load(dataset), article, **reader)
    if output:
        why.save(output, force)
    if show.finished(why.as_dict(), json):
        return
    show.facts(
        {"article": why.title, "model": why.model, "protocol": why.protocol, "score": why.score}
    )
    words = [
        {"token": word, "attention": weight}
        for word, weight in sorted(why.words, key=lambda pair: -pair[1])
    ]
    matches = []
    for heat in why.heat_maps:
        value, row, column = max(
            (x, i, j) for i, values in enumerate(heat.values) for j, x in enumerate(values)
        )
        matches.append(
            {
                "level": heat.level,
                "past click": heat.read[row],
                "article": heat.candidate[column],
                "match": value,
            }
        )
    for title, rows in {
        "Past clicks, by how much lower the score would be without them": why.clicks.to_dicts(),
        "Signals": why.signals.to_dicts(),
        "Word attention": words,
        "The closest match at each level": matches,
    }.items():
        if rows:
            show.table(rows[:8], title)
