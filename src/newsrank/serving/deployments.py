"""Swapping the model that a market is served by, and rolling a swap back."""

from dataclasses import dataclass
from pathlib import Path

from newsrank.core.errors import Conflict
from newsrank.serving.state.server import ServerState
from newsrank.store import models as stored_models
from newsrank.store.models import DEFAULT_MARKET


@dataclass(frozen=True)
class ModelStatus:
    name: str
    version: str
    path: str  # the folder that it was loaded from, which may have changed since
    loaded: bool  # in the worker that answers
    error: str | None  # why it can't be loaded


@dataclass(frozen=True)
class ModelList:
    serving: dict[str, str]  # each market's version
    models: list[ModelStatus]


async def list_models(state: ServerState) -> ModelList:
    await state.refresh()
    statuses = []
    for model in state.control.models.values():
        is_loaded = model.version in state.models.ready
        error = state.models.failures.get(model.version)
        statuses.append(ModelStatus(model.name, model.version, model.path, is_loaded, error))
    return ModelList(state.control.served, statuses)


async def add_model(state: ServerState, folder: str) -> str:
    """Loads a model and, if that succeeds, makes it known to every worker. Returns its version."""
    with state.follower.writes.noting_failure():
        model = await state.models.load_folder(Path(folder).resolve())
    await state.commit(stored_models.add_model, model)
    state.tasks.spawn("Pruning copies of models", state.models.prune_copies())
    return model.version


async def deploy(state: ServerState, market: str, version: str) -> None:
    await state.commit(stored_models.deploy, market, version)
    state.tasks.spawn("Pruning copies of models", state.models.prune_copies())


async def roll_back(state: ServerState, market: str) -> None:
    """Goes back to the market's earlier model or, after its first, to the default market's."""
    await state.refresh()
    versions = state.control.deployments.get(market, [])
    has_earlier = len(versions) >= 2
    has_default = market != DEFAULT_MARKET and DEFAULT_MARKET in state.control.deployments
    if not versions or not (has_earlier or has_default):
        raise Conflict("This market has no earlier model to go back to.")
    if has_earlier:
        await state.models.require(versions[-2])
    await state.commit(stored_models.roll_back, market, versions[-1])
