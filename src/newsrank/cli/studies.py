"""`compare` and `tune`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from newsrank.cli import options, show
from newsrank.cli.options import Data, Force, Json, ModelName, Output, Plugins, Sets, Split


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
    """Compare models over seeds, with tests and a report. A study that was stopped goes on from OUTPUT.work."""
    with options.extra("reports"):
        from newsrank.studies.cells import cells, notes
        from newsrank.studies.compare import compare
    from newsrank.ops.hardware import reuse_freed_memory

    reuse_freed_memory()
    options.load_plugins(plugin)
    results = compare(
        dataset,
        output,
        models=options.listed(models),
        recipe=recipe,
        seeds=seeds,
        vary={key: values.split("|") for key, values in options.pairs(vary, "--vary").items()},
        settings=options.pairs(sets, "--set"),
        quick=quick,
        split=split,
        estimate_only=estimate,
        force=force,
    )
    if show.finished(results, json) or estimate:
        return
    for table in results["tables"]:
        show.table(cells(table), table["title"])
        for note in notes(table):
            show.say(note)
    show.say(f"\nThe report is {output / 'report.html'}")


def tune(
    dataset: Data,
    model: ModelName = "live",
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
    with options.extra("reports"):
        from newsrank.studies.tune import tune
    from newsrank.ops.hardware import reuse_freed_memory

    reuse_freed_memory()
    options.load_plugins(plugin)
    searched, fixed = options.pairs(space, "--space"), options.pairs(sets, "--set")
    result = tune(
        dataset, model, trials=trials, space=searched, settings=fixed, output=output, force=force
    )
    if not show.finished(result, json):
        show.table(
            ({"auc": x["auc"]} | x["settings"] for x in result["trials"]),
            "Trials; the first has the defaults",
        )
        show.say(
            "\nBest: "
            + (
                " ".join(f"--set {key}={value}" for key, value in result["settings"].items())
                or "the defaults"
            )
        )
