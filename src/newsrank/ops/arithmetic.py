"""PyTorch's process-wide switches and random numbers: set for our work, and then put back."""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

# One that was never set follows a more general one, so the general ones come first.
_PRECISION_SWITCHES = (
    torch.backends,
    torch.backends.cudnn,
    torch.backends.cudnn.conv,  # type: ignore[attr-defined]
    torch.backends.cudnn.rnn,
    torch.backends.cuda.matmul,
    torch.backends.mkldnn.conv,  # type: ignore[attr-defined]
    torch.backends.mkldnn.rnn,  # type: ignore[attr-defined]
    torch.backends.mkldnn.matmul,  # type: ignore[attr-defined]
)


class _SharedChange:
    """The first thread to enter makes the change, and the last to leave undoes it."""

    def __init__(self, change: Callable[[ExitStack], None]) -> None:
        self._change = change
        self._undo = ExitStack()
        self._lock = threading.Lock()
        self._users = 0

    def __enter__(self) -> None:
        with self._lock:
            if self._users == 0:
                self._change(self._undo)
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if self._users == 0:
                self._undo.close()


def _set(undo: ExitStack, owner: object, name: str, value: object) -> None:
    before = getattr(owner, name)
    if before != value:  # writing back a value that was only inherited would pin it
        setattr(owner, name, value)
        undo.callback(setattr, owner, name, before)


@_SharedChange
def _full_precision(undo: ExitStack) -> None:
    """cuDNN's convolutions round to TF32 by default, and a host may allow that or bf16 anywhere."""
    for switch in _PRECISION_SWITCHES:
        _set(undo, switch, "fp32_precision", "ieee")


@_SharedChange
def _deterministic_kernels(undo: ExitStack) -> None:
    """By default a GPU adds up in the order in which its threads happen to finish."""
    _set(undo, torch.backends.cudnn, "benchmark", False)
    if not torch.are_deterministic_algorithms_enabled():
        # A plug-in's operation that has no such kernel should still run.
        torch.set_deterministic_debug_mode("warn")
        undo.callback(torch.set_deterministic_debug_mode, "default")
        _set(undo, torch.utils.deterministic, "fill_uninitialized_memory", False)


@contextmanager
def repeatable_fp32(device: torch.device) -> Iterator[None]:
    """Inside, float32 is computed in full, and the same inputs give the same bits."""
    kernels = _deterministic_kernels if device.type == "cuda" else nullcontext()
    with _full_precision, kernels, _without_autocast(device):
        yield


@contextmanager
def _without_autocast(device: torch.device) -> Iterator[None]:
    """Not by `torch.autocast`: one inside it would keep its copies of the weights, and go stale."""
    was_enabled = torch.is_autocast_enabled(device.type)
    torch.set_autocast_enabled(device.type, False)
    try:
        yield
    finally:
        torch.set_autocast_enabled(device.type, was_enabled)


def repeatable_attention(device: torch.device) -> AbstractContextManager[object]:
    """For a pass that needs gradients: those of CUDA's fused attention differ from run to run."""
    return sdpa_kernel(SDPBackend.MATH) if device.type == "cuda" else nullcontext()


def set_seed(seed: int, device: torch.device) -> None:
    """Unlike `torch.manual_seed`, it leaves the GPUs alone when the work is on the CPU."""
    for generator in _generators(device):
        generator.manual_seed(seed)


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Afterwards, the caller's random numbers go on from where they were."""
    with ExitStack() as undo:
        for generator in _generators(device):
            undo.callback(generator.set_state, generator.get_state())
        set_seed(seed, device)
        yield


def _generators(device: torch.device) -> list[torch.Generator]:
    if device.type != "cuda":
        return [torch.default_generator]
    torch.cuda.init()
    return [torch.default_generator, *torch.cuda.default_generators]
