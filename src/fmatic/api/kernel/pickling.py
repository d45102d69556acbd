"""Pickles a kernel that another process cannot import, as from a script or a notebook.

cloudpickle carries the function and what it refers to. The source of each travels beside it, and
no machine code does: the receiver compiles for its own CPU.
"""

from __future__ import annotations

import io
import pickle
import sys
from collections.abc import Sequence
from functools import lru_cache
from types import FunctionType
from typing import Any

from fmatic import late
from fmatic.frontends.python.kernels import KernelSource
from fmatic.frontends.python.syntax.source import keep_source, kept_source
from fmatic.ir.core import Flags

_MOST_KEPT_BYTES = 1 << 20


def _is_named(kernel: Any) -> bool:
    """Whether its module and name lead to it."""
    found: object = sys.modules.get(kernel.__module__)
    for name in kernel.__qualname__.split("."):
        found = getattr(found, name, None)
    return found is kernel


def _is_importable(kernel: KernelSource) -> bool:
    return _is_named(kernel) and kernel.__module__ != "__main__"


def reduced(kernel: Any) -> str | tuple[Any, ...]:
    """What a kernel's `__reduce__` gives."""
    name: str = kernel.__qualname__
    if _is_importable(kernel):
        return name
    try:
        cloudpickle = late.module("cloudpickle")
    except ImportError:
        if _is_named(kernel):  # which serves a forked process
            return name
        raise pickle.PicklingError(
            f"{kernel!r} cannot be imported by name, and so needs: pip install cloudpickle"
        ) from None
    functions: list[FunctionType] = []

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc, name-defined]
        def reducer_override(self, value: Any) -> Any:
            if KernelSource in type(value).__mro__ and not _is_importable(value):
                state = value.py_func, value.signature, value.flags, value.tune
                return type(value).__new__, (type(value),), state, None, None, _initialise
            reduced = super().reducer_override(value)
            if isinstance(value, FunctionType) and reduced is not NotImplemented:
                functions.append(value)
            return reduced

    # One pickler writes both, so that the second refers to the functions inside the first.
    stream = io.BytesIO()
    pickler = Pickler(stream)
    pickler.dump(kernel)
    pickler.dump([(function, kept_source(function)) for function in functions])
    return _restored, (stream.getvalue(),)


def _initialise(kernel: Any, state: tuple[FunctionType, str | None, Flags, bool]) -> None:
    kernel.__init__(*state)


def _restored(data: bytes) -> KernelSource:
    """A worker gets the same pickle with each task, and must not compile for each."""
    return _recently_unpickled(data) if len(data) <= _MOST_KEPT_BYTES else _unpickled(data)


def _unpickled(data: bytes) -> KernelSource:
    unpickler = pickle.Unpickler(io.BytesIO(data))
    kernel: KernelSource = unpickler.load()
    sources: list[tuple[FunctionType, Sequence[str]]] = unpickler.load()
    for function, lines in sources:
        keep_source(function, lines)
    return kernel


_recently_unpickled = lru_cache(32)(_unpickled)
