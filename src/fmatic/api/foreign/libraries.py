"""Which library's arrays a call has.

A library is never imported here: if it is not loaded, none of its arrays can exist.
"""

from __future__ import annotations

import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from fmatic import late

if TYPE_CHECKING:
    from fmatic.api.foreign.library import Library

# Where each library has its types of array, and the module that deals with them.
_ARRAY_TYPES = (
    ("torch", "Tensor", "pytorch"),
    ("torch.fx", "Proxy", "pytorch"),
    ("jax", "Array", "jax"),
    ("dask.array", "Array", "dask"),
)
_PLAIN = frozenset({np.ndarray, str, int, float, complex, bool, type(None)})


def library_of(args: Sequence[object], kwargs: Mapping[str, object]) -> Library | None:
    """None where the call has no such array."""
    names = _libraries((*args, *kwargs.values()))
    if not names:
        return None
    if len(names) > 1:
        raise TypeError(f"one call cannot mix arrays of {' and '.join(sorted(names))}")
    library: Library = late.load(f"api.foreign.{names.pop()}:LIBRARY")
    return library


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
        for module, kind, name in _ARRAY_TYPES:
            if isinstance(value, getattr(sys.modules.get(module), kind, ())):
                found.add(name)
                break
    return found
