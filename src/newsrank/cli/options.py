"""Arguments that several commands take, and reading them."""

import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Option

from newsrank.core.errors import UserError

if TYPE_CHECKING:
    from newsrank.recommender.recommender import Recommender

DEFAULT_K = 10
DEFAULT_MAX_AGE = 72
DEFAULT_PORT = 8000
DEFAULT_KEY_FILE = Path("newsrank.keys")

Data = Annotated[
    str,
    Argument(metavar="DATASET", help="An imported dataset, or a MIND or EB-NeRD folder or zip."),
]
ModelFolder = Annotated[Path, Argument(metavar="MODEL", help="A folder that `train` wrote.")]
Output = Annotated[Path, Option("--output", "-o", help="Where to write.")]
Force = Annotated[bool, Option("--force", help="Replace the output, if newsrank wrote it.")]
Json = Annotated[bool, Option("--json", help="Print one JSON value.")]
Split = Annotated[str | None, Option(help="train, dev or test. The default is the last that fits.")]
Device = Annotated[str, Option(help="auto, cpu, cuda or cuda:N.")]
Market = Annotated[str | None, Option(help="Use only this market.")]
MaxAge = Annotated[
    float, Option(min=0, help="Hours after which an article is too old to recommend.")
]
Processes = Annotated[
    int,
    Option(
        min=1,
        max=256,
        help="Share the work among this many processes, one per GPU if there are any.",
    ),
]
Sets = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="A setting; see `newsrank models NAME`."),
]
Plugins = Annotated[
    list[str] | None,
    Option(
        "--plugin", envvar="NEWSRANK_PLUGINS", help="A Python file or module that registers models."
    ),
]
Port = Annotated[int, Option(min=1, max=65535, help="The port to listen on.")]
KeyFile = Annotated[
    Path, Option("--keys", metavar="FILE", help="Holds the keys that are not in the environment.")
]
ModelName = Annotated[str, Option(metavar="NAME", help="See `newsrank models`.")]
User = Annotated[str | None, Option(help="A reader of the dataset.")]
History = Annotated[str | None, Option(metavar="ID,ID", help="The articles read, oldest first.")]
ProtocolChoice = Annotated[
    Literal["static", "live"] | None,
    Option(
        help="static uses nothing from the split's period; live uses what had happened. "
        "The default is the model's."
    ),
]


def pairs(items: list[str] | None, option: str) -> dict[str, str]:
    """The NAME=VALUE items of a repeated option."""
    values = {}
    for item in items or ():
        name, equals, value = item.partition("=")
        if not equals:
            raise UserError(f"{option} {item} has no '='. Write it as {option} NAME=VALUE.")
        values[name.strip()] = value
    return values


def comma_separated(text: str) -> list[str]:
    return [item.strip() for item in text.split(",") if item.strip()]


def read_history(user: str | None, history: str | None) -> list[str] | None:
    """The ids of `--history`, which may be left out only where there is `--user`."""
    if history is not None:
        return comma_separated(history)
    if user is None:
        raise UserError("Say who is reading, with --user ID or --history ID,ID.")
    return None


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text("utf-8-sig"))
    except ValueError as error:
        raise UserError(f"{path} is not valid TOML: {error}.") from error


@contextmanager
def needs_extra(name: str) -> Iterator[None]:
    """Around imports that only work with one of the package's extras."""
    try:
        yield
    except ModuleNotFoundError as error:
        cure = f"Install newsrank with its {name} extra: pip install '.[{name}]'"
        raise UserError(f"This needs {error.name}. {cure}") from error


def prepare_for_heavy_work() -> None:
    """A command owns its process, so it may tune the allocator, which the library leaves alone."""
    from newsrank.ops.hardware import reuse_freed_memory

    reuse_freed_memory()


def load_plugins(plugins: list[str] | None) -> None:
    from newsrank.models.registry import load_plugin

    for plugin in plugins or ():
        load_plugin(plugin)


def open_model(path: Path, device: str, plugins: list[str] | None) -> "Recommender":
    from newsrank.recommender.recommender import Recommender

    load_plugins(plugins)
    return Recommender.load(path, device)
