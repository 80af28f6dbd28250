"""A model on disk: JSON and safetensors, with a format version and no pickle."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from newsrank.core.errors import UserError
from newsrank.core.output import JsonObject, StrPath, new_folder, read_manifest
from newsrank.core.ragged import Array
from newsrank.models.base import Model, apply_kernel_setting
from newsrank.models.prepared import Prepared
from newsrank.models.registry import entry
from newsrank.models.report import TrainingReport
from newsrank.models.tensor_files import write_tensors
from newsrank.ops.hardware import pick_device

FORMAT = 2
_WEIGHTS_FILE = "weights.safetensors"
_LEARNT_FROM = "learnt from"  # kept in that file, beside the weights


@dataclass
class Trained:
    """All that a model's folder holds."""

    name: str
    model: Model
    prepared: Prepared
    report: TrainingReport
    learnt_from: Array  # the sorted hashes of the training impressions


@dataclass(frozen=True)
class SavedModel:
    """The same as plain data, from which the model is yet to be built."""

    source: str  # where it was read from, for messages
    name: str
    settings: JsonObject
    report: TrainingReport
    values: JsonObject  # of its `Prepared`
    tensors: Mapping[str, Tensor]


def save_model(trained: Trained, path: StrPath, force: bool) -> None:
    with new_folder(path, "model", FORMAT, force) as (folder, manifest):
        tensors = distinct_weights(trained.model)
        tensors[_LEARNT_FROM] = torch.from_numpy(trained.learnt_from)
        write_tensors(tensors, folder / _WEIGHTS_FILE)
        _write_prepared(trained.prepared, folder)
        manifest["model"] = trained.name
        manifest["settings"] = trained.model.settings.model_dump(mode="json")
        manifest["training"] = trained.report


def load_model_folder(path: StrPath, device: str = "auto") -> Trained:
    return build_model(read_model_folder(path), device)


def read_model_folder(path: StrPath) -> SavedModel:
    """The weights are mapped, not read, and stay there if the folder is replaced or deleted."""
    folder = Path(path).expanduser()
    manifest = read_manifest(folder, "model", FORMAT)
    with _refusing_damage(str(folder)):
        values = _read_values(folder, manifest["files"])
        tensors = load_file(folder / _WEIGHTS_FILE)
    if json.dumps(read_manifest(folder, "model", FORMAT)) != json.dumps(manifest):
        raise UserError(f"{folder} was replaced while it was being read. Try again.")
    return SavedModel(
        str(folder), manifest["model"], manifest["settings"], manifest["training"], values, tensors
    )


def build_model(saved: SavedModel, device: str) -> Trained:
    """The model shares `saved.values`, and has its own weights."""
    model_entry = entry(saved.name)
    settings = model_entry.settings.parse(saved.settings | {"device": device})
    prepared = Prepared(train=None, values=saved.values)
    with _refusing_damage(saved.source):
        with torch.random.fork_rng([]):  # the caller's random numbers stay as they were
            model = model_entry.build(settings, prepared)
        _fill_weights(model, saved.tensors)
        learnt_from = saved.tensors[_LEARNT_FROM].clone().numpy()  # lets go of the mapped file
    prepared.finish()
    apply_kernel_setting(model)
    model.to(pick_device(device)).eval()
    return Trained(model_entry.name, model, prepared, saved.report, learnt_from)


@contextmanager
def _refusing_damage(source: str) -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except (ValueError, KeyError, RuntimeError, SafetensorError) as error:
        raise UserError(
            f"{source} is damaged ({error!r}). Restore the folder, or train the model again."
        ) from error


def distinct_weights(model: Model) -> dict[str, Tensor]:
    """A part that several encoders share is listed once, under its first name."""
    weights = {}
    listed = set()
    for name, tensor in model.state_dict(keep_vars=True).items():
        if id(tensor) not in listed:
            listed.add(id(tensor))
            weights[name] = tensor
    return weights


@torch.no_grad()
def _fill_weights(model: Model, saved: Mapping[str, Tensor]) -> None:
    for name, tensor in distinct_weights(model).items():
        tensor.copy_(saved[name].view_as(tensor))


def _write_prepared(prepared: Prepared, folder: Path) -> None:
    for name, value in prepared.values.items():
        if name.endswith(".txt"):
            (folder / name).write_text(value, "utf-8")
        else:
            (folder / f"{name}.json").write_text(json.dumps(value), "utf-8")


def _read_values(folder: Path, file_names: list[str]) -> JsonObject:
    values: JsonObject = {}
    for name in file_names:
        file = folder / name
        if file.suffix == ".txt":
            values[name] = file.read_text("utf-8")
        elif file.suffix == ".json":
            values[file.stem] = json.loads(file.read_bytes())
    return values
