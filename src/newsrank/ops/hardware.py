"""Choosing the device, the precision and the number of threads."""

import ctypes
import platform
from functools import cache

import numba
import torch

from newsrank.errors import UserError

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def pick_device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise UserError(f"PyTorch sees no GPU {name!r} here. Set device=cpu, or install a CUDA build of PyTorch.")
    return device


def has_fast_bf16(device: torch.device) -> bool:
    """Without instructions for it, bf16 is emulated, and a hundred times slower than fp32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    features = torch.cpu.get_capabilities()
    return bool(features.get("avx512_bf16") or features.get("amx_bf16"))


def kernel_threads() -> int:
    """Gives Numba's kernels as many threads as PyTorch has, and returns that number."""
    wanted = torch.get_num_threads()
    threads = min(wanted, numba.config.NUMBA_NUM_THREADS)
    numba.set_num_threads(threads)
    if torch.get_num_threads() != wanted:  # Numba's start-up resets the OpenMP runtime that they share
        torch.set_num_threads(wanted)
    return threads


@cache
def reuse_freed_memory() -> None:
    """Stops glibc from unmapping each large tensor, whose pages the next step would have to fault in again."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 256 << 20)
        libc.mallopt(_M_TRIM_THRESHOLD, 1 << 30)
