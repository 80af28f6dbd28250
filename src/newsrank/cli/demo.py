"""`demo`: the whole job on simulated readers."""

import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypedDict

from typer import Option

from newsrank.cli import options, show
from newsrank.cli.options import Json, ModelName, Port
from newsrank.core.progress import log
from newsrank.models import DEFAULT_MODEL

if TYPE_CHECKING:
    from newsrank.data.dataset import Dataset

BASELINES = ("trending", "recent", "popular", "random")
RESULT_KEYS = ("model", "protocol", "auc", "mrr", "ndcg@5", "ndcg@10")
LIST_LENGTH = 5


class DemoResult(TypedDict):
    simulated: bool
    results: list[show.Row]
    read: list[show.Row]
    recommended: list[show.Row]


def demo(
    model: ModelName = DEFAULT_MODEL,
    serve: Annotated[
        bool, Option("--serve", help="Run the server and its console on simulated readers instead.")
    ] = False,
    port: Port = options.DEFAULT_PORT,
    json: Json = False,
) -> None:
    """Train on a simulated log, evaluate beside the baselines, and recommend for one reader."""
    options.prepare_for_heavy_work()
    if serve:
        with options.needs_extra("server"):
            from newsrank.serving.demo import serve_demo
        serve_demo(port, show.say)
        return
    from newsrank.recommender.train import train

    data = _simulated_log()
    log.info("Training %s on a simulated log: %s", model, data)
    trained = {name: train(data, name) for name in (model, *BASELINES)}
    evaluations = [recommender.evaluate(data) for recommender in trained.values()]

    reader = int(data.splits["dev"].user[0])
    user = data.users[reader]
    newest_reads = data.history_of(reader, data.end)[-LIST_LENGTH:]
    read = data.articles[newest_reads].select("category", "title")
    recommended = trained[model].recommend(data, user=user, k=LIST_LENGTH).drop("protocol")
    result = DemoResult(
        simulated=True,
        results=[show.only(evaluation, *RESULT_KEYS) for evaluation in evaluations],
        read=list(read.iter_rows(named=True)),
        recommended=list(recommended.iter_rows(named=True)),
    )
    show.result(result, json, lambda result: _show_demo(result, model, user))


def _simulated_log() -> "Dataset":
    from newsrank.data.load import load
    from newsrank.data.simulator.write import simulate

    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "log")
        simulate(folder)
        return load(folder)


def _show_demo(result: DemoResult, model: str, user: str) -> None:
    show.table(result["results"], "Results on simulated readers (they say nothing about real ones)")
    show.table(result["read"], f"What reader {user} read last")
    show.table(result["recommended"], f"What {model} recommends")
