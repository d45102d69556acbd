"""Arguments that code takes in another form: record arrays, and Numba's typed lists of numbers."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from fmatic.frontends.python.dialects.declarations import scalar_element
from fmatic.frontends.python.values.kinds import Changed, Listed, Records
from fmatic.runtime.arrays import dtype_of


def is_needed(values: Iterable[object]) -> bool:
    return any(_has_records(value) or _is_typed(value) for value in values)


def _has_records(value: object) -> bool:
    return isinstance(value, (np.ndarray, np.void)) and value.dtype.names is not None


def _is_typed(value: object) -> bool:
    return isinstance(value, list) and hasattr(value, "item_type") and _dtypes(value) is not None


def call(function: Callable[..., Any], args: Sequence[object], kwargs: Mapping[str, object]) -> Any:
    lists: list[list[object]] = []

    def unwrapped(value: Any) -> object:
        if _has_records(value):
            return Records(_first_seen(value.dtype), np.asarray(value)[..., None].view(np.uint8))
        if not _is_typed(value):
            return value
        if any(value is other for other in lists):
            raise TypeError("a typed list can be only one of a call's arguments")
        lists.append(value)
        return Listed(type(value), str(len(lists) - 1), _columns(value, _dtypes(value)))

    answer = function(*map(unwrapped, args), **{name: unwrapped(x) for name, x in kwargs.items()})
    if type(answer) is not Changed:
        return answer
    for number, items in answer.lists:
        lists[int(number)][:] = items
    return answer.result


@lru_cache(maxsize=256)
def _first_seen(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """It is compiled in, and so told by its identity."""
    if dtype.hasobject or not dtype.isnative:
        raise TypeError(f"kernels take records of numbers in the machine's byte order, not {dtype}")
    return dtype


def _dtypes(items: Any) -> Any:
    """That of its items, or a tuple of such. None for a list of anything else."""

    def of(model: Any) -> Any:
        if isinstance(model, (int, float, complex, np.number, np.bool)):
            return np.asarray(model).dtype
        if element := scalar_element(model):
            return dtype_of(element)
        fields = model if type(model) is tuple else getattr(model, "types", ())
        found = tuple(map(of, fields))
        return found if found and not any(x is None for x in found) else None

    if items.item_type is None and items:
        items.item_type = items[0]
    return of(items.item_type)


def _columns(items: Sequence[Any], dtypes: Any) -> object:
    if not isinstance(dtypes, tuple):
        return np.array(items, dtypes)
    return tuple(_columns([item[n] for item in items], dtype) for n, dtype in enumerate(dtypes))
