"""The processes that work on one job, through `torch.distributed`. A lone process is a team of one."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from newsrank.core.errors import WorkerLost
from newsrank.core.ragged import Array

T = TypeVar("T")


def size() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1


def rank() -> int:
    return dist.get_rank() if dist.is_initialized() else 0


@contextmanager
def joined() -> Iterator[None]:
    """Joins the job that `torchrun` describes in the environment, if any: NCCL for GPU tensors, gloo for the rest."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1 or dist.is_initialized():
        yield
        return
    if torch.cuda.is_available():
        torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", 0)) % torch.cuda.device_count())
    dist.init_process_group(
        "cpu:gloo,cuda:nccl" if torch.cuda.is_available() else "gloo", timeout=timedelta(hours=2)
    )
    try:
        yield
    finally:
        dist.destroy_process_group()


@contextmanager
def _talking() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise WorkerLost(
            f"Another process of this job has stopped ({str(error).splitlines()[0][-160:]})."
        ) from error


def add_up(tensor: Tensor) -> Tensor:
    """In place: the sum over all processes."""
    if size() > 1:
        with _talking():
            dist.all_reduce(tensor)
    return tensor


def add_up_array(array: Array) -> Array:
    return add_up(torch.from_numpy(array)).numpy()


def collect(value: T) -> list[T]:
    """Every process's value, in rank order."""
    values: list[Any] = [value] * size()
    if size() > 1:
        with _talking():
            dist.all_gather_object(values, value)
    return values
