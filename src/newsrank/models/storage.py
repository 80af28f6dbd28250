"""A model on disk: JSON and safetensors, with a format version and no pickle."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file

from newsrank.core.errors import UserError
from newsrank.core.output import StrPath, new_folder, read_manifest
from newsrank.core.ragged import Array
from newsrank.models.base import Model
from newsrank.models.prepared import Prepared
from newsrank.models.registry import entry
from newsrank.ops.hardware import pick_device

FORMAT = 1
_LEARNT_FROM = "learnt from"


@dataclass
class Trained:
    name: str
    model: Model
    prepared: Prepared
    report: dict[str, Any] = field(default_factory=dict)
    learnt_from: Array = field(
        default_factory=lambda: np.empty(0, np.int64)
    )  # sorted hashes of impressions


def write_tensors(
    tensors: dict[str, torch.Tensor], path: Path, metadata: dict[str, str] | None = None
) -> None:
    try:
        save_file(
            {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()},
            path,
            metadata,
        )
    except SafetensorError as error:  # such as a full disk
        raise OSError(str(error)) from error


def _distinct_weights(model: Model) -> dict[str, torch.Tensor]:
    """A part that several encoders share is listed once."""
    first = {
        id(tensor): (name, tensor)
        for name, tensor in reversed(model.state_dict(keep_vars=True).items())
    }
    return dict(first.values())


def save_model(trained: Trained, path: StrPath, force: bool) -> None:
    with new_folder(path, "model", FORMAT, force) as (folder, manifest):
        tensors = _distinct_weights(trained.model) | {
            _LEARNT_FROM: torch.from_numpy(trained.learnt_from)
        }
        write_tensors(tensors, folder / "weights.safetensors")
        for name, value in trained.prepared.values.items():
            text = value if name.endswith(".txt") else json.dumps(value)
            (folder / (name if name.endswith(".txt") else f"{name}.json")).write_text(text, "utf-8")
        settings = trained.model.settings.model_dump(mode="json")
        manifest.update(model=trained.name, settings=settings, training=trained.report)


def load_model_folder(path: StrPath, device: str = "auto") -> Trained:
    folder = Path(path).expanduser()
    manifest = read_manifest(folder, "model", FORMAT)
    chosen = entry(manifest["model"])
    settings = chosen.settings.parse(manifest["settings"] | {"device": device})
    try:
        values = {file.stem: json.loads(file.read_bytes()) for file in folder.glob("*.json")}
        values |= {file.name: file.read_text("utf-8") for file in folder.glob("*.txt")}
        listed = {name.removesuffix(".json") for name in manifest["files"]}
        prepared = Prepared(None, {name: value for name, value in values.items() if name in listed})
        with torch.random.fork_rng([]):
            model = chosen.build(settings, prepared)
        saved = load_file(folder / "weights.safetensors")
        with torch.no_grad():
            for name, tensor in _distinct_weights(model).items():
                tensor.copy_(saved[name].view_as(tensor))
    except UserError:
        raise
    except (ValueError, KeyError, RuntimeError, SafetensorError) as error:
        raise UserError(
            f"{folder} is damaged ({error!r}). Restore the folder, or train the model again."
        ) from error
    prepared.finish()
    model.to(pick_device(device)).eval()
    return Trained(
        chosen.name, model, prepared, manifest["training"], saved[_LEARNT_FROM].clone().numpy()
    )
