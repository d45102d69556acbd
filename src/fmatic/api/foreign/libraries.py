"""Which library's arrays a call has.

A library is never imported here: if it is not loaded, none of its arrays can exist.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from fmatic import late
from fmatic.api.call.callee import Arguments, Callee, Keywords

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
_owners: dict[type, Library] = {}  # of the types of array met so far


def library_of(args: Sequence[object], kwargs: Mapping[str, object]) -> Library | None:
    """None where the call has no such array."""
    found = _libraries((*args, *kwargs.values()))
    if len(found) > 1:
        names = sorted(type(library).__module__.rpartition(".")[2] for library in found)
        raise TypeError(f"one call cannot mix arrays of {' and '.join(names)}")
    return found.pop() if found else None


def intervention(function: Callee, args: Arguments, kwargs: Keywords) -> Callable[..., Any] | None:
    """What serves a call on a GPU's arrays, where a launch alone would not do."""
    library = library_of(args, kwargs)
    if library and library.intervenes(function, args, kwargs):
        return partial(library.serve, function)
    return None


def example(value: object) -> object:
    """A NumPy array like what compiled code would get for this one. Anything else stays."""
    library = None if isinstance(value, (tuple, list)) else library_of([value], {})
    return library.example(value) if library else value


def _libraries(values: Iterable[object]) -> set[Library]:
    found = set()
    for value in values:
        if type(value) in _owners:
            found.add(_owners[type(value)])
        elif isinstance(value, (tuple, list)):
            found |= _libraries(value)
        elif type(value) not in _PLAIN:
            for module, kind, name in _ARRAY_TYPES:
                if isinstance(value, getattr(sys.modules.get(module), kind, ())):
                    library = late.load(f"api.foreign.{name}:LIBRARY")
                    found.add(_owners.setdefault(type(value), library))
                    break
    return found
