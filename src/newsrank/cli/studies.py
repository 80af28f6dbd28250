"""`compare` and `tune`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from newsrank.cli import options, show
from newsrank.cli.options import Data, Force, Json, ModelName, Output, Plugins, Sets, Split
from newsrank.models import DEFAULT_MODEL

if TYPE_CHECKING:
    from newsrank.studies.records import StudyResults, Tuning


def compare(
    dataset: Data,
    output: Output,
    models: Annotated[str, Option(metavar="A,B", help="The first is the reference.")] = "",
    recipe: Annotated[
        str | None, Option(metavar="NAME_OR_FILE", help="fim-paper, plm-paper or a TOML file.")
    ] = None,
    seeds: Annotated[
        int | None, Option(min=1, max=1000, help="The default is 3, or the recipe's.")
    ] = None,
    sets: Sets = None,
    vary: Annotated[
        list[str] | None, Option(metavar="KEY=A|B", help="Run each of these values. Repeatable.")
    ] = None,
    quick: Annotated[bool, Option("--quick", help="A small scale, to try the study out.")] = False,
    split: Split = None,
    estimate: Annotated[
        bool, Option("--estimate", help="Only say how long it would take.")
    ] = False,
    plugin: Plugins = None,
    force: Force = False,
    json: Json = False,
) -> None:
    """Compare models over seeds, with tests and a report.
    A study that was stopped goes on from OUTPUT.work.
    """
    with options.needs_extra("reports"):
        from newsrank.studies.compare import compare

    options.prepare_for_heavy_work()
    options.load_plugins(plugin)
    varied = options.pairs(vary, "--vary")
    results = compare(
        dataset,
        output,
        models=options.comma_separated(models),
        recipe=recipe,
        seeds=seeds,
        vary={key: values.split("|") for key, values in varied.items()},
        settings=options.pairs(sets, "--set"),
        quick=quick,
        split=split,
        estimate_only=estimate,
        force=force,
    )
    if estimate and not json:
        return  # the log has said it
    show.result(results, json, lambda results: _show_study(results, output))


def _show_study(results: "StudyResults", output: Path) -> None:
    from newsrank.studies.cells import cells, notes

    for table in results["tables"]:
        show.table(cells(table), table["title"])
        for note in notes(table):
            show.say(note)
    show.say(f"\nThe report is {output / 'report.html'}")


def tune(
    dataset: Data,
    model: ModelName = DEFAULT_MODEL,
    trials: Annotated[int, Option(min=1)] = 20,
    space: Annotated[
        list[str] | None,
        Option(metavar="KEY=LOW:HIGH", help="What to search; or KEY=A|B. Repeatable."),
    ] = None,
    sets: Sets = None,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="FILE.toml", help="For `train --config`.")
    ] = None,
    plugin: Plugins = None,
    force: Force = False,
    json: Json = False,
) -> None:
    """Search a model's settings on the last tenth of train."""
    with options.needs_extra("reports"):
        from newsrank.studies.tune import tune

    options.prepare_for_heavy_work()
    options.load_plugins(plugin)
    tuning = tune(
        dataset,
        model,
        trials=trials,
        space=options.pairs(space, "--space"),
        settings=options.pairs(sets, "--set"),
        output=output,
        force=force,
    )
    show.result(tuning, json, _show_tuning)


def _show_tuning(tuning: "Tuning") -> None:
    rows = [{"auc": trial["auc"], **trial["settings"]} for trial in tuning["trials"]]
    show.table(rows, "Trials; the first has the defaults")
    flags = " ".join(f"--set {key}={value}" for key, value in tuning["settings"].items())
    show.say(f"\nBest: {flags or 'the defaults'}")
