"""`demo`: the whole job on simulated readers."""

import tempfile
from pathlib import Path
from typing import Annotated

from typer import Option

from newsrank.cli import options, show
from newsrank.cli.options import Json, ModelName, Port
from newsrank.core.progress import log

BASELINES = ("trending", "recent", "popular", "random")


def demo(
    model: ModelName = "live",
    serve: Annotated[
        bool, Option("--serve", help="Run the server and its console on simulated readers instead.")
    ] = False,
    port: Port = 8000,
    json: Json = False,
) -> None:
    """Train on a simulated log, evaluate beside the baselines, and recommend for one reader."""
    if serve:
        with options.extra("server"):
            from newsrank.serving.demo import serve_demo
        serve_demo(port, show.say)
        return
    from newsrank.data.load import load
    from newsrank.data.simulator.write import simulate
    from newsrank.ops.hardware import reuse_freed_memory
    from newsrank.recommender.train import train

    reuse_freed_memory()
    with tempfile.TemporaryDirectory() as scratch:
        simulate(Path(scratch, "log"))
        data = load(Path(scratch, "log"))
    log.info("Training %s on a simulated log: %s", model, data)
    trained = {name: train(data, name) for name in (model, *BASELINES)}
    keys = "model", "protocol", "auc", "mrr", "ndcg@5", "ndcg@10"
    results = [
        {key: result[key] for key in keys}
        for result in (each.evaluate(data) for each in trained.values())
    ]
    reader = int(data.splits["dev"].user[0])
    read = (
        data.articles[data.history_of(reader, data.end)[-5:]].select("category", "title").to_dicts()
    )
    recommended = (
        trained[model].recommend(data, user=data.users[reader], k=5).drop("protocol").to_dicts()
    )
    if not show.finished(
        {"simulated": True, "results": results, "read": read, "recommended": recommended}, json
    ):
        show.table(results, "Results on simulated readers (they say nothing about real ones)")
        show.table(read, f"What reader {data.users[reader]} read last")
        show.table(recommended, f"What {model} recommends")
