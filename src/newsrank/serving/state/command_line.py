"""The models that the command line names. Their folders are read once for each run of `serve`."""

from contextlib import closing, suppress
from pathlib import Path

from newsrank.core.errors import UserError
from newsrank.core.output import read_manifest
from newsrank.core.progress import log
from newsrank.data.load import split_market
from newsrank.models.base import Model
from newsrank.models.storage import FORMAT
from newsrank.serving.options import Options
from newsrank.serving.state.copies import copy_again, copy_folder, has_copy, open_version
from newsrank.store.control import read_control
from newsrank.store.copies import needed_versions
from newsrank.store.database import OUTAGE_ERRORS, Database
from newsrank.store.models import StoredModel, known_models
from newsrank.store.starts import NamedModel, record_launch, versions_of_launch


def check_named_folders(options: Options) -> None:
    """Refuses at once a folder that holds no model, unless the store has a copy of what it held."""
    for _, folder in _named_folders(options):
        try:
            read_manifest(folder, "model", FORMAT)
        except UserError:
            if not _was_copied(options.store, folder):
                raise


def _was_copied(store_url: str, folder: Path) -> bool:
    with suppress(UserError), closing(Database(store_url, create=False)) as store:
        return _last_copied_from(store, folder) is not None
    return False


def _named_folders(options: Options) -> list[tuple[str, Path]]:
    """Each with its market."""
    named = map(split_market, options.models)
    return [(market, Path(name).expanduser().resolve()) for market, name in named]


def open_named_models(store: Database, options: Options) -> dict[str, Model]:
    """By version. A worker that starts later opens the same versions, and changes nothing."""
    with store.engine.connect() as db:
        is_recorded = bool(versions_of_launch(db, options.launch))
    try:
        opened = {} if is_recorded else _record(store, options)
    except OUTAGE_ERRORS as error:
        raise UserError(
            "The models can't be copied into the store. Is it reachable, and has its disk room?"
        ) from error

    with store.engine.connect() as db:
        versions = versions_of_launch(db, options.launch)
        known = known_models(db)
    models = {}
    for version in dict.fromkeys(versions):
        if version in opened:
            models[version] = opened[version]
        elif has_copy(store, version):  # one that is long out of use may have been pruned
            models[version] = open_version(store, known[version], options.device)
    return models


def _record(store: Database, options: Options) -> dict[str, Model]:
    """Returns the models that it had to open."""
    lost = _copy_needed_versions(store)
    opened = {}
    named = []
    for market, folder in _named_folders(options):
        try:
            copied = copy_folder(store, folder, options.device)
        except UserError:
            earlier = _last_copied_from(store, folder)
            if earlier is None:
                raise
            log.warning("%s can't be loaded, so %s stands in for it.", folder, earlier.version)
            named.append(NamedModel(market, earlier, is_in_folder=False))
        else:
            if copied.opened is not None:
                opened[copied.stored.version] = copied.opened
            named.append(NamedModel(market, copied.stored, is_in_folder=True))
    lost -= {each.model.version for each in named}
    record_launch(store, options.launch, named, lost)
    _say_what_stays_served(store, named)
    return opened


def _copy_needed_versions(store: Database) -> set[str]:
    """The first release kept no copies. Returns the versions whose folders no longer have them."""
    with store.engine.connect() as db:
        needed = needed_versions(db)
        known = known_models(db)
    lost = set()
    for version, stored in known.items():
        if version in needed and not has_copy(store, version):
            try:
                copy_again(store, stored, "cpu")
            except (UserError, OSError):
                lost.add(version)
    return lost


def _last_copied_from(store: Database, folder: Path) -> StoredModel | None:
    with store.engine.connect() as db:
        known = known_models(db)
    for stored in reversed(known.values()):
        if stored.path == str(folder) and has_copy(store, stored.version):
            return stored
    return None


def _say_what_stays_served(store: Database, named: list[NamedModel]) -> None:
    with store.engine.connect() as db:
        served = read_control(db).served
    first_by_market = {each.market: each.model for each in reversed(named)}
    for market, model in first_by_market.items():
        if market in served and served[market] != model.version:
            log.warning(
                "%s stays served. To serve %s instead, send its folder to POST /v1/models: %s",
                served[market],
                model.version,
                model.path,
            )
