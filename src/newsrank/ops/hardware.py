"""Choosing the device, the precision and the number of threads."""

import ctypes
import os
import platform
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from pathlib import Path

import numba
import torch
from torch import Tensor, nn

from newsrank.core.errors import UserError

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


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


def pick_device(name: str) -> torch.device:
    """Every model passes through here, so this is also where the threads are set."""
    share_cores(int(os.environ.get("LOCAL_WORLD_SIZE", 1)))
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise UserError(
            f"PyTorch sees no GPU {name!r} here. Set device=cpu, or install a CUDA build of PyTorch."
        )
    return device


def has_fast_bf16(device: torch.device) -> bool:
    """Without instructions for it, bf16 is emulated, and a hundred times slower than fp32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    features = torch.cpu.get_capabilities()
    return bool(features.get("avx512_bf16") or features.get("amx_bf16"))


@cache
def share_cores(processes: int = 1) -> None:
    """Keeps PyTorch to this process's part of the job's cores: threads that wait for a core are many times slower."""
    cores = (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    )
    with suppress(OSError, ValueError):  # a container's quota, unless it is "max"
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        cores = min(cores, -(-quota // period))
    own = max(cores // processes, 1)
    torch.set_num_threads(
        own if processes > 1 else min(own, torch.get_num_threads())
    )  # torchrun would leave one


def kernel_threads() -> int:
    """Gives Numba's kernels as many threads as PyTorch has, and returns that number."""
    wanted = torch.get_num_threads()
    threads = min(wanted, numba.config.NUMBA_NUM_THREADS)
    numba.set_num_threads(threads)
    if (
        torch.get_num_threads() != wanted
    ):  # Numba's start-up resets the OpenMP runtime that they share
        torch.set_num_threads(wanted)
    return threads


@cache
def reuse_freed_memory() -> None:
    """Stops glibc from unmapping each large tensor, whose pages the next step would have to fault in again."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 256 << 20)
        libc.mallopt(_M_TRIM_THRESHOLD, 1 << 30)


def in_parallel(work: Callable[[int, int], object], count: int, least: int) -> None:
    """Calls `work(start, stop)` on parts of `range(count)`, in a thread each if every part has at least `least`."""
    threads = min(torch.get_num_threads(), count // least)
    if threads <= 1:
        work(0, count)
        return
    bounds = [count * n // threads for n in range(threads + 1)]
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(work, bounds[:-1], bounds[1:]))
