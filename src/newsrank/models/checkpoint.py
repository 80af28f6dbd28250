"""One file from which training goes on as if it had never stopped."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from torch import Tensor

from newsrank.core.errors import UserError
from newsrank.core.output import atomic_write
from newsrank.models.tensor_files import write_tensors

_METADATA_KEY = "newsrank"
_RESTART = "or pass --restart to drop the checkpoint"


@dataclass(frozen=True)
class Checkpoint:
    """A trainer's progress, which is any JSON object, and named groups of tensors.

    Attributes:
        path: The file, which need not exist yet.
        run: All that must stay the same for a run to go on: the model, its settings and the data.

    Example:
        >>> checkpoint.write({"round": 3}, {"weights": model.state_dict()})
        >>> checkpoint.progress()
        {'round': 3}
        >>> model.load_state_dict(checkpoint.tensors("weights"))
    """

    path: Path
    run: Mapping[str, object]

    def progress(self) -> dict[str, Any] | None:
        """How far the saved run had come, or None if nothing is saved.

        Raises:
            UserError: The file is not a checkpoint, or is that of another run.
        """
        if not self.path.exists():
            return None
        try:
            with safe_open(self.path, "pt") as file:
                saved = json.loads(file.metadata()[_METADATA_KEY])
        except (SafetensorError, KeyError, TypeError) as error:
            raise UserError(
                f"{self.path} is not a checkpoint ({error}). Move it away, {_RESTART}."
            ) from error
        self._check_same_run(saved["run"])
        return saved["progress"]

    def tensors(self, group: str) -> dict[str, Tensor]:
        """The saved tensors of one group, on the CPU."""
        prefix = f"{group}:"
        with safe_open(self.path, "pt") as file:
            keys = file.keys()
            return {
                key.removeprefix(prefix): file.get_tensor(key).clone()
                for key in keys
                if key.startswith(prefix)
            }

    def write(
        self, progress: Mapping[str, object], groups: Mapping[str, Mapping[str, Tensor]]
    ) -> None:
        """Replaces the file, whole or not at all."""
        tensors = {}
        for group, members in groups.items():
            for name, tensor in members.items():
                tensors[f"{group}:{name}"] = tensor
        metadata = {_METADATA_KEY: json.dumps({"run": self.run, "progress": progress})}
        with atomic_write(self.path) as scratch:
            write_tensors(tensors, scratch, metadata)

    def _check_same_run(self, saved_run: Mapping[str, object]) -> None:
        run = json.loads(json.dumps(self.run))  # tuples become lists, as in the file
        for key in run | dict(saved_run):  # a setting at its default may be left out
            value = run.get(key)
            saved_value = saved_run.get(key)
            if saved_value == value:
                continue
            if key == "data":
                change = "the data has changed"
            else:
                change = f"{key} was {saved_value}, and is now {value}"
            raise UserError(
                f"{self.path} is from an unfinished run, but {change}. "
                f"Change that back, {_RESTART}."
            )
