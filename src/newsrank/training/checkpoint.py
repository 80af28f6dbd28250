"""One file from which training goes on as if it had never stopped."""

import json
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from torch import Tensor

from newsrank.core.errors import UserError
from newsrank.core.output import atomic_write
from newsrank.models.storage import write_tensors


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    run: dict[str, Any]  # all that must stay the same: the model, its settings and the data

    def progress(self) -> dict[str, Any] | None:
        """How far the saved run had come, if there is one. Refuses that of another run."""
        if not self.path.exists():
            return None
        cure = "or pass --restart to drop the checkpoint"
        try:
            with safe_open(self.path, "pt") as file:
                saved = json.loads(file.metadata()["newsrank"])
        except (SafetensorError, KeyError, TypeError) as error:
            raise UserError(
                f"{self.path} is not a checkpoint ({error}). Move it away, {cure}."
            ) from error
        for key, value in json.loads(json.dumps(self.run)).items():
            if (was := saved["run"].get(key)) != value:
                change = (
                    "the data has changed"
                    if key == "data"
                    else f"{key} was {was}, and is now {value}"
                )
                raise UserError(
                    f"{self.path} is from an unfinished run, but {change}. Change that back, {cure}."
                )
        return saved["progress"]

    def tensors(self, group: str) -> dict[str, Tensor]:
        with safe_open(self.path, "pt") as file:
            keys = [key for key in file.keys() if key.startswith(f"{group}:")]  # noqa: SIM118
            return {key.removeprefix(f"{group}:"): file.get_tensor(key).clone() for key in keys}

    def write(self, progress: dict[str, Any], groups: dict[str, dict[str, Tensor]]) -> None:
        tensors = {
            f"{group}:{name}": tensor
            for group, named in groups.items()
            for name, tensor in named.items()
        }
        with atomic_write(self.path) as scratch:
            write_tensors(
                tensors, scratch, {"newsrank": json.dumps({"run": self.run, "progress": progress})}
            )


@contextmanager
def deferred_signals(active: bool) -> Iterator[list[int]]:
    """Notes Ctrl-C and SIGTERM instead of stopping, so that the step can end. A second Ctrl-C stops at once."""
    caught: list[int] = []

    def note(number: int, _: object) -> None:
        if number == signal.SIGINT and number in caught:
            raise KeyboardInterrupt
        caught.append(number)

    numbers = (
        (signal.SIGINT, signal.SIGTERM)
        if active and threading.current_thread() is threading.main_thread()
        else ()
    )
    previous = {number: signal.signal(number, note) for number in numbers}
    try:
        yield caught
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
