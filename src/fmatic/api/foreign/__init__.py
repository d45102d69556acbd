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
_loaded: dict[str, Library] = {}


def library_of(args: Sequence[object], kwargs: Mapping[str, object]) -> Library | None:
    """None where the call has no such array."""
    names = _libraries((*args, *kwargs.values()))
    if not names:
        return None
    if len(names) > 1:
        raise TypeError(f"one call cannot mix arrays of {' and '.join(sorted(names))}")
    name = names.pop()
    if name not in _loaded:
        _loaded[name] = import_module(f"{__name__}.{name}").LIBRARY
    return _loaded[name]


def example(value: object) -> object:
    """A NumPy array like what compiled code would get for this one. Anything else stays."""
    library = None if isinstance(value, (tuple, list)) else library_of([value], {})
    return library.example(value) if library else value


def _libraries(values: Iterable[object]) -> set[str]:
    found = set()
    for value in values:
        if type(value) in _PLAIN:
            continue
        if isinstance(value, (tuple, list)):
            found |= _libraries(value)
        for name, (module, kind) in _ARRAY_TYPES.items():
            if isinstance(value, getattr(sys.modules.get(module), kind, ())):
                found.add(name)
                break
    return found
