"""`models` and `train`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from newsrank.cli import options, show
from newsrank.cli.distributed import team_of
from newsrank.cli.options import (
    Data,
    Force,
    Json,
    Market,
    ModelName,
    Output,
    Plugins,
    Processes,
    Sets,
)
from newsrank.core.output import check_output


def models(
    name: Annotated[str | None, Argument(help="List this model's settings.")] = None,
    plugin: Plugins = None,
    json: Json = False,
) -> None:
    """List the models, or one model's settings."""
    from newsrank.models.registry import entries, entry

    options.load_plugins(plugin)
    rows: list[dict[str, Any]]
    if name is None:
        rows = [
            {"name": model.name, "description": model.description} for model in entries().values()
        ]
    else:
        settings = entry(name).settings
        rows = [
            {"name": key, "default": x.default, "description": x.description}
            for key, x in settings.model_fields.items()
        ]
    if not show.finished(rows, json):
        show.table(row | {"default": _spelt(row["default"])} if name else row for row in rows)
        if name and (changed := getattr(settings, "WITH_PLM", None)):
            show.say(
                "\nDefaults with --plm: "
                + " ".join(f"{key}={_spelt(value)}" for key, value in changed.items())
            )


def _spelt(value: Any) -> str:
    return ",".join(map(str, value)) if isinstance(value, tuple) else str(value).lower()


def train(
    dataset: Data,
    output: Output,
    model: ModelName = "live",
    plm: Annotated[
        str | None, Option(metavar="ID", help="A Hugging Face encoder's id or folder, or auto.")
    ] = None,
    seed: Annotated[int | None, Option(help="Seeds all that is random.")] = None,
    sets: Sets = None,
    config: Annotated[
        Path | None, Option(metavar="FILE.toml", help="Settings; --set overrides them.")
    ] = None,
    market: Market = None,
    refit: Annotated[
        bool, Option("--refit", help="End by learning from the newest days too, for production.")
    ] = False,
    processes: Processes = 1,
    restart: Annotated[
        bool, Option("--restart", help="Drop an unfinished run's checkpoint.")
    ] = False,
    plugin: Plugins = None,
    force: Force = False,
    json: Json = False,
) -> None:
    """Train a model. A run that was stopped goes on from OUTPUT.checkpoint."""
    flags = {"plm": plm, "seed": seed, "refit": refit or None}
    settings = (options.read_toml(config) if config else {}) | options.pairs(sets, "--set")
    settings |= {key: value for key, value in flags.items() if value is not None}
    checkpoint = Path(f"{check_output(output, force)}.checkpoint")
    with team_of(processes):
        from newsrank.models.registry import entry
        from newsrank.ops import distributed
        from newsrank.recommender.train import train

        options.load_plugins(plugin)
        entry(model).settings.parse(settings)
        if restart:
            checkpoint.unlink(missing_ok=True)
        trained = train(dataset, model, market=market, checkpoint=checkpoint, **settings)
        if distributed.rank() == 0:
            trained.save(output, force)
            checkpoint.unlink(missing_ok=True)
    if not show.finished(trained.report, json):
        show.facts(
            {key: value for key, value in trained.report.items() if key != "curve"}
            | {"saved to": str(output)}
        )
