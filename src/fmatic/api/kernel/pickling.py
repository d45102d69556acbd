"""Pickles a kernel that another process cannot import, as from a script or a notebook.

cloudpickle carries the function and what it refers to. The source of each travels beside it, and
no machine code does: the receiver compiles for its own CPU.
"""

from __future__ import annotations

import io
import pickle
from collections.abc import Sequence
from functools import lru_cache
from types import FunctionType
from typing import Any

from fmatic.api.kernel.decorator import Kernel
from fmatic.frontends.python.syntax.source import keep_source, kept_source
from fmatic.ir.core import Flags

_MOST_KEPT_BYTES = 1 << 20


def by_value(kernel: Kernel[..., Any]) -> str | tuple[Any, ...]:
    """What `__reduce__` gives."""
    try:
        import cloudpickle  # type: ignore[import-untyped, unused-ignore]
    except ImportError:
        if kernel.is_named:  # which serves a forked process
            return kernel.__qualname__
        raise pickle.PicklingError(
            f"{kernel!r} cannot be imported by name, and so needs: pip install cloudpickle"
        ) from None
    functions: list[FunctionType] = []

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def reducer_override(self, value: object) -> Any:
            if isinstance(value, Kernel) and not value.is_importable:
                state = value.py_func, value.signature, value.flags, value.tune
                return Kernel.__new__, (Kernel,), state, None, None, _initialise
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


def _initialise(
    kernel: Kernel[..., Any], state: tuple[FunctionType, str | None, Flags, bool]
) -> None:
    Kernel.__init__(kernel, *state)


def _restored(data: bytes) -> Kernel[..., Any]:
    """A worker gets the same pickle with each task, and must not compile for each."""
    return _recently_unpickled(data) if len(data) <= _MOST_KEPT_BYTES else _unpickled(data)


def _unpickled(data: bytes) -> Kernel[..., Any]:
    unpickler = pickle.Unpickler(io.BytesIO(data))
    kernel: Kernel[..., Any] = unpickler.load()
    sources: list[tuple[FunctionType, Sequence[str]]] = unpickler.load()
    for function, lines in sources:
        keep_source(function, lines)
    return kernel


_recently_unpickled = lru_cache(32)(_unpickled)
