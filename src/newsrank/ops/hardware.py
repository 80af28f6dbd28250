"""Choosing the device, the precision, the kernels and the number of threads."""

import ctypes
import math
import os
import platform
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext, suppress
from functools import cache
from pathlib import Path

import numba
import torch
from torch import Tensor, nn

from newsrank.core.errors import UserError
from newsrank.core.ragged import Array
from newsrank.ops import distributed

_CONTAINER_QUOTA = Path("/sys/fs/cgroup/cpu.max")
_WORKQUEUE_LOCK = threading.Lock()

# glibc's numbers for two options of `mallopt`
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
_LARGEST_HEAP_BLOCK = 256 << 20  # bytes; larger blocks are still mapped one by one
_FREE_BYTES_KEPT = 1 << 30


class KernelModule(nn.Module):
    """A module that has two ways to one result: plain PyTorch, and faster kernels for CPUs."""

    plain = False  # set by `choose_kernels`

    def uses_kernels(self, values: Tensor) -> bool:
        return values.is_cpu and not self.plain


def choose_kernels(model: nn.Module, kernels: str) -> None:
    """Applies the setting `kernels` ("auto" or "plain") to every module inside the model."""
    for module in model.modules():
        if isinstance(module, KernelModule):
            module.plain = kernels == "plain"


def flat_array(tensor: Tensor) -> Array:
    """The tensor as a kernel takes it. A contiguous one is shared, so a kernel can write to it."""
    return tensor.detach().contiguous().numpy().ravel()


def pick_device(name: str) -> torch.device:
    """Every model passes through here, so this is also where the threads are set."""
    _share_cores(distributed.local_size())
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise UserError(
            f"PyTorch sees no GPU {name!r} here. "
            "Set device=cpu, or install a CUDA build of PyTorch."
        )
    if device.type == "cuda" and distributed.size() > 1:
        _require_own_gpu(device)
    return device


def _require_own_gpu(device: torch.device) -> None:
    """NCCL can't join two processes that share a GPU."""
    processes = distributed.local_size()
    gpus = torch.cuda.device_count()
    if processes > gpus:
        raise UserError(
            f"{processes} processes need a GPU each, and PyTorch sees {gpus} here. "
            f"Lower --processes to {gpus}, or run on the CPU: "
            "--set device=cpu for train, --device cpu for other commands."
        )
    if processes > 1 and device.index not in (None, distributed.local_rank()):
        raise UserError(
            f"{processes} processes can't share the GPU {device}. "
            "Give the device as cuda, and choose the GPUs with CUDA_VISIBLE_DEVICES."
        )


def has_fast_bf16(device: torch.device) -> bool:
    """Without instructions for it, bf16 is emulated, and a hundred times slower than fp32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    features = torch.cpu.get_capabilities()
    return bool(features.get("avx512_bf16") or features.get("amx_bf16"))


def _usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        cores = len(os.sched_getaffinity(0))
    else:
        cores = os.cpu_count() or 1
    with suppress(OSError, ValueError):  # there is no container, or its quota is "max"
        quota, period = _CONTAINER_QUOTA.read_text().split()
        cores = min(cores, math.ceil(int(quota) / int(period)))
    return cores


@cache
def _share_cores(processes: int) -> None:
    """Keeps PyTorch to this process's cores: threads that wait for one are many times slower."""
    threads = max(_usable_cores() // processes, 1)
    # A lone process keeps a lower number that its user set. Under torchrun, that number is one.
    if processes == 1:
        threads = min(threads, torch.get_num_threads())
    torch.set_num_threads(threads)


@contextmanager
def kernel_threads() -> Iterator[int]:
    """Goes around each call of a parallel kernel. Yields its number of threads, as PyTorch's."""
    torch_threads = torch.get_num_threads()
    threads = min(torch_threads, numba.config.NUMBA_NUM_THREADS)
    numba.set_num_threads(threads)
    # Numba's start-up resets the OpenMP runtime that the two share.
    if torch.get_num_threads() != torch_threads:
        torch.set_num_threads(torch_threads)
    # Without OpenMP or TBB, as on macOS, Numba aborts the process if two kernels run at once.
    must_take_turns = numba.threading_layer() == "workqueue"
    with _WORKQUEUE_LOCK if must_take_turns else nullcontext():
        yield threads


def in_parallel(work: Callable[[int, int], object], count: int, least: int) -> None:
    """Calls `work(start, stop)` on parts of `range(count)`, in a thread each.

    It makes no more parts than leave `least` items in every one.
    """
    threads = min(torch.get_num_threads(), count // least)
    if threads <= 1:
        work(0, count)
        return
    bounds = [count * part // threads for part in range(threads + 1)]
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(work, bounds[:-1], bounds[1:]))


@cache
def reuse_freed_memory() -> None:
    """Stops glibc from unmapping each large tensor, whose pages the next step would fault in again.

    This changes the allocator of the whole process, so it is for commands, not for the library.
    """
    library, _ = platform.libc_ver()
    if library == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, _LARGEST_HEAP_BLOCK)
        libc.mallopt(_M_TRIM_THRESHOLD, _FREE_BYTES_KEPT)
