"""A model on disk: JSON and safetensors, with a format version and no pickle."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from newsrank.core.errors import UserError
from newsrank.core.output import StrPath, new_folder, read_manifest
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


def save_model(trained: Trained, path: StrPath, force: bool) -> None:
    with new_folder(path, "model", FORMAT, force) as (folder, manifest):
        tensors = _distinct_weights(trained.model)
        tensors[_LEARNT_FROM] = torch.from_numpy(trained.learnt_from)
        write_tensors(tensors, folder / _WEIGHTS_FILE)
        _write_prepared(trained.prepared, folder)
        manifest["model"] = trained.name
        manifest["settings"] = trained.model.settings.model_dump(mode="json")
        manifest["training"] = trained.report


def load_model_folder(path: StrPath, device: str = "auto") -> Trained:
    folder = Path(path).expanduser()
    manifest = read_manifest(folder, "model", FORMAT)
    model_entry = entry(manifest["model"])
    settings = model_entry.settings.parse(manifest["settings"] | {"device": device})
    try:
        prepared = _read_prepared(folder, manifest["files"])
        with torch.random.fork_rng([]):  # the caller's random numbers stay as they were
            model = model_entry.build(settings, prepared)
        tensors = load_file(folder / _WEIGHTS_FILE)
        _fill_weights(model, tensors)
    except UserError:
        raise
    except (ValueError, KeyError, RuntimeError, SafetensorError) as error:
        raise UserError(
            f"{folder} is damaged ({error!r}). Restore the folder, or train the model again."
        ) from error
    prepared.finish()
    apply_kernel_setting(model)
    model.to(pick_device(device)).eval()
    learnt_from = tensors[_LEARNT_FROM].clone().numpy()  # a copy lets go of the mapped file
    return Trained(model_entry.name, model, prepared, manifest["training"], learnt_from)


def _distinct_weights(model: Model) -> dict[str, Tensor]:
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
    for name, tensor in _distinct_weights(model).items():
        tensor.copy_(saved[name].view_as(tensor))


def _write_prepared(prepared: Prepared, folder: Path) -> None:
    for name, value in prepared.values.items():
        if name.endswith(".txt"):
            (folder / name).write_text(value, "utf-8")
        else:
            (folder / f"{name}.json").write_text(json.dumps(value), "utf-8")


def _read_prepared(folder: Path, file_names: list[str]) -> Prepared:
    prepared = Prepared(train=None)
    for name in file_names:
        file = folder / name
        if file.suffix == ".txt":
            prepared.values[name] = file.read_text("utf-8")
        elif file.suffix == ".json":
            prepared.values[file.stem] = json.loads(file.read_bytes())
    return prepared
