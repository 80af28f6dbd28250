"""The processes that work on one job, through `torch.distributed`. Every call also works alone."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from newsrank.core.errors import WorkerLost
from newsrank.core.ragged import Array

T = TypeVar("T")

_TIMEOUT = timedelta(hours=2)  # for one process to wait for the others
_QUOTED_CHARACTERS = 160  # of PyTorch's own message


def size() -> int:
    """How many processes the job has."""
    return dist.get_world_size() if dist.is_initialized() else 1


def rank() -> int:
    """This process's number, from 0."""
    return dist.get_rank() if dist.is_initialized() else 0


def local_size() -> int:
    """How many processes the launcher started on this machine."""
    return int(os.environ.get("LOCAL_WORLD_SIZE", 1))


def local_rank() -> int:
    """This process's number among those on this machine, which is also that of its GPU."""
    return int(os.environ.get("LOCAL_RANK", 0))


@contextmanager
def joined() -> Iterator[None]:
    """Joins the job that `torchrun` describes in the environment, if there is one."""
    alone = int(os.environ.get("WORLD_SIZE", 1)) == 1
    if alone or dist.is_initialized():
        yield
        return
    backend = "gloo"
    # With too few GPUs, `pick_device` allows only the CPU.
    if torch.cuda.is_available() and local_size() <= torch.cuda.device_count():
        backend = "cpu:gloo,cuda:nccl"
        torch.cuda.set_device(local_rank())
    dist.init_process_group(backend, timeout=_TIMEOUT)
    try:
        yield
    finally:
        dist.destroy_process_group()


@contextmanager
def _reporting_lost_workers() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        first_line = str(error).splitlines()[0]
        cause = first_line[-_QUOTED_CHARACTERS:]
        raise WorkerLost(f"Another process of this job has stopped ({cause}).") from error


def add_up(tensor: Tensor) -> Tensor:
    """In place: the sum over all processes."""
    if size() > 1:
        with _reporting_lost_workers():
            dist.all_reduce(tensor)
    return tensor


def add_up_array(array: Array) -> Array:
    return add_up(torch.from_numpy(array)).numpy()


def collect(value: T) -> list[T]:
    """Every process's value, in rank order."""
    values = [value] * size()
    if size() > 1:
        with _reporting_lost_workers():
            dist.all_gather_object(values, value)
    return values
