"""Numba kernels whose cache follows the modules that they import.

A kernel has its constants and its helpers compiled in, but Numba compiles it again only when the
kernel's own file changes. One that reads another file's column numbers would then go on with the
old ones. So the name that a kernel is cached under holds a digest of all that its module imports.
"""

import ast
import hashlib
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import TypeVar

from numba import njit
from numba.extending import register_jitable

Function = TypeVar("Function", bound=Callable[..., object])


def kernel(nogil: bool = False, allocates: bool = True) -> Callable[[Function], Function]:
    """Compiles a function that Python calls, and caches it on disk.

    One that `allocates` no array, nor lets its helpers, need not count references. With as many
    arrays as the signals' state has, counting them takes most of a kernel's time.
    """

    def compiled(function: Function) -> Function:
        function.__qualname__ += f"_{_digest(function.__module__)}"
        return njit(cache=True, nogil=nogil, error_model="numpy", _nrt=allocates)(function)

    return compiled


def helper(function: Function) -> Function:
    """Compiles a function into the kernels that call it. For Python, it stays as it is."""
    # A call that is not inlined would copy its arrays' descriptions, and count their references.
    return register_jitable(error_model="numpy", forceinline=True)(function)


@cache
def _digest(module: str) -> str:
    """Of the module's source, and of all in its package that it imports, directly or not."""
    reached = {module}
    waiting = [module]
    while waiting:
        new = _imports_of(waiting.pop()) - reached
        reached |= new
        waiting.extend(new)
    sources = b"".join(_source_of(name) for name in sorted(reached))
    return hashlib.sha256(sources).hexdigest()[:12]


@cache
def _imports_of(module: str) -> frozenset[str]:
    """The modules of its own package that a module imports at its top level."""
    names = []
    for statement in ast.parse(_source_of(module)).body:
        if isinstance(statement, ast.Import):
            names += [alias.name for alias in statement.names]
        elif isinstance(statement, ast.ImportFrom) and statement.module:
            names.append(statement.module)
            names += [f"{statement.module}.{alias.name}" for alias in statement.names]
    package = module.partition(".")[0] + "."
    return frozenset(name for name in names if name.startswith(package) and name in sys.modules)


def _source_of(module: str) -> bytes:
    return Path(str(sys.modules[module].__file__)).read_bytes()
