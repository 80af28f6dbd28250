"""The commands that use a trained model: `evaluate`, `predict`, `recommend` and `explain`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from newsrank.cli import options, show
from newsrank.cli.distributed import shared_among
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

if TYPE_CHECKING:
    from newsrank.evaluation.results import Evaluation
    from newsrank.models.explanation import HeatMap
    from newsrank.recommender.explain import Explanation

K = Annotated[int, Option("-k", min=1, help="The length of a list.")]
EXPLANATION_ROWS = 8  # of each table in a terminal; the page and the JSON have all


def evaluate(
    model: ModelFolder,
    dataset: Data,
    split: Split = None,
    protocol: ProtocolChoice = None,
    pool: Annotated[
        bool | None,
        Option(help="Also measure against all that was live. The default for clicks-only logs."),
    ] = None,
    k: K = options.DEFAULT_K,
    max_age: MaxAge = options.DEFAULT_MAX_AGE,
    market: Market = None,
    processes: Processes = 1,
    device: Device = "auto",
    plugin: Plugins = None,
    json: Json = False,
) -> None:
    """Measure a model on a labelled split."""
    with shared_among(processes):
        options.prepare_for_heavy_work()
        recommender = options.open_model(model, device, plugin)
        evaluation = recommender.evaluate(
            dataset, split, protocol=protocol, market=market, pool=pool, k=k, max_age=max_age
        )
    show.result(evaluation, json, _show_evaluation)


def _show_evaluation(evaluation: "Evaluation") -> None:
    show.facts(show.only(evaluation, "model", "note", "fields", "split", "protocol"))
    show.facts(show.only(evaluation, "clicks", "clicks_in_history"))
    if "pool" in evaluation:
        show.table([evaluation["pool"]], "First reads, against all that was live")

    overall = show.only(evaluation, "auc", "mrr", "ndcg@5", "ndcg@10", "impressions")
    groups = {"all": overall, **evaluation["slices"], **evaluation["markets"]}
    rows = [{"": name, **figures} for name, figures in groups.items()]
    if evaluation["sampled"]:
        show.table(rows, "Sampled: each click against drawn articles")
    else:
        show.table(rows, "The lists that were shown")

    others = ("auc_error", "skipped", "diversity", "novelty", "coverage", "pairs_per_second")
    show.table([show.only(evaluation, *others)])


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
    with shared_among(processes):
        options.prepare_for_heavy_work()
        recommender = options.open_model(model, device, plugin)
        written = recommender.submit(dataset, output, split, protocol=protocol, force=force)
    show.result(written, json, show.facts)


def recommend(
    model: ModelFolder,
    dataset: Data,
    user: User = None,
    history: History = None,
    k: K = options.DEFAULT_K,
    max_age: MaxAge = options.DEFAULT_MAX_AGE,
    market: Market = None,
    device: Device = "auto",
    plugin: Plugins = None,
    json: Json = False,
) -> None:
    """Recommend unread articles, as of the end of the dataset."""
    from newsrank.data.load import load

    read = options.read_history(user, history)
    recommender = options.open_model(model, device, plugin)
    best = recommender.recommend(
        load(dataset), user=user, history=read, k=k, market=market, max_age=max_age
    )
    show.result(best.to_dicts(), json, show.table)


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

    read = options.read_history(user, history)
    if output:
        check_output(output, force)
    recommender = options.open_model(model, device, plugin)
    why = recommender.explain(load(dataset), article, user=user, history=read)
    if output:
        why.save(output, force)
    show.result(why.as_dict(), json, lambda _: _show_explanation(why))


def _show_explanation(why: "Explanation") -> None:
    show.facts(
        {"article": why.title, "model": why.model, "protocol": why.protocol, "score": why.score}
    )
    by_attention = sorted(why.words, key=lambda word: word[1], reverse=True)
    tables = {
        "Past clicks, by how much lower the score would be without them": why.clicks.to_dicts(),
        "Signals": why.signals.to_dicts(),
        "Word attention": [{"token": token, "attention": weight} for token, weight in by_attention],
        "The closest match at each level": [_closest_match(level) for level in why.heat_maps],
    }
    for title, rows in tables.items():
        if rows:
            show.table(rows[:EXPLANATION_ROWS], title)


def _closest_match(heat_map: "HeatMap") -> dict[str, object]:
    cells = []
    for row, values in enumerate(heat_map.values):
        for column, value in enumerate(values):
            cells.append((value, row, column))
    match, row, column = max(cells)
    return {
        "level": heat_map.level,
        "past click": heat_map.read[row],
        "article": heat_map.candidate[column],
        "match": match,
    }
