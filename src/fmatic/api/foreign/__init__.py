"""Calls with arrays of PyTorch, JAX or Dask, which give results of the same kind.

A library is never imported here: if it is not loaded, none of its arrays can exist.
"""

from __future__ import annotations

import sys
from collections.abc import Iterable, Mapping, Sequence
from importlib import import_module
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from fmatic.api.foreign.library import Library

# The module that deals with each library, and where the library has its type of array.
_ARRAY_TYPES = {
    "pytorch": ("torch", "Tensor"),
    "jax": ("jax", "Array"),
    "dask": ("dask.array", "Array"),
}
_PLAIN = frozenset({np.ndarray, str, int, float, complex, bool, type(None)})


def library_of(args: Sequence[object], kwargs: Mapping[str, object]) -> Library | None:
    """None where the call has no such array."""
    names = _libraries((*args, *kwargs.values()))
    if not names:
        return None
    if len(names) > 1:
        raise TypeError(f"one call cannot mix arrays of {' and '.join(sorted(names))}")
    path = f"{__name__}.{names.pop()}"
    library: Library = import_module(path).LIBRARY
    return library


def _libraries(values: Iterable[object]) -> set[str]:
    found = set()
    for value in values:
        if isinstance(value, (tuple, list)):
            found |= _libraries(value)
        elif type(value) not in _PLAIN:
            for name, (module, kind) in _ARRAY_TYPES.items():
                if isinstance(value, getattr(sys.modules.get(module), kind, ())):
                    found.add(name)
    return found
