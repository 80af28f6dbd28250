"""`models` and `train`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, TypedDict

from typer import Argument, Option

from newsrank.cli import options, show
from newsrank.cli.distributed import shared_among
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
from newsrank.models import DEFAULT_MODEL


class SettingRow(TypedDict):
    name: str
    default: object
    description: str | None


def models(
    name: Annotated[str | None, Argument(help="List this model's settings.")] = None,
    plugin: Plugins = None,
    json: Json = False,
) -> None:
    """List the models, or one model's settings."""
    from newsrank.models.registry import entries, entry

    options.load_plugins(plugin)
    if name is None:
        listed = [
            {"name": model.name, "description": model.description} for model in entries().values()
        ]
        show.result(listed, json, show.table)
        return
    settings = entry(name).settings
    rows = [
        SettingRow(name=key, default=field.default, description=field.description)
        for key, field in settings.model_fields.items()
    ]
    defaults_with_plm = getattr(settings, "WITH_PLM", {})
    show.result(rows, json, lambda rows: _show_settings(rows, defaults_with_plm))


def _show_settings(rows: list[SettingRow], defaults_with_plm: Mapping[str, object]) -> None:
    show.table({**row, "default": _as_typed(row["default"])} for row in rows)
    if defaults_with_plm:
        changes = [f"{key}={_as_typed(value)}" for key, value in defaults_with_plm.items()]
        show.say("\nDefaults with --plm: " + " ".join(changes))


def _as_typed(value: object) -> str:
    """A setting's value as `--set` takes it."""
    if isinstance(value, tuple):
        return ",".join(map(str, value))
    return str(value).lower()


def train(
    dataset: Data,
    output: Output,
    model: ModelName = DEFAULT_MODEL,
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
    settings = options.read_toml(config) if config else {}
    settings |= options.pairs(sets, "--set")
    if plm is not None:
        settings["plm"] = plm
    if seed is not None:
        settings["seed"] = seed
    if refit:
        settings["refit"] = True
    destination = check_output(output, force)
    checkpoint = Path(f"{destination}.checkpoint")

    with shared_among(processes):
        from newsrank.models.registry import entry
        from newsrank.ops import distributed
        from newsrank.recommender.train import train

        options.prepare_for_heavy_work()
        options.load_plugins(plugin)
        entry(model).settings.parse(settings)  # a mistake must not cost the checkpoint
        if restart:
            checkpoint.unlink(missing_ok=True)
        trained = train(dataset, model, market=market, checkpoint=checkpoint, **settings)
        if distributed.rank() == 0:
            trained.save(output, force)
            checkpoint.unlink(missing_ok=True)
    show.result(trained.report, json, lambda report: _show_report(report, output))


def _show_report(report: show.Row, output: Path) -> None:
    show.facts({key: value for key, value in report.items() if key != "curve"})
    show.say(f"saved to: {output}")
