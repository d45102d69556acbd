"""Arrays with a structured dtype. One is held as its bytes, along one more axis.

A field is an array of its own over the same storage, and a record is such an array with no other
axis. So a record is a view, as NumPy's is.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from fmatic.frontends.python.numpy.creation import as_shape
from fmatic.frontends.python.refusals import BadType, BadValue
from fmatic.frontends.python.values import layouts, recipes
from fmatic.frontends.python.values.emitter import Emitter
from fmatic.frontends.python.values.indexing import get_item, row, set_item
from fmatic.frontends.python.values.kinds import (
    Array,
    Counted,
    Method,
    Placement,
    Records,
    Root,
    describe,
    is_sequence,
    python_int,
    whole,
)
from fmatic.frontends.python.values.scalars import element_named, literal
from fmatic.ir.core import Value, i64
from fmatic.ir.signature import Element


def new(e: Emitter, shape: object, dtype: np.dtype[Any]) -> Records:
    """`np.zeros`, which serves for `np.empty` too."""
    extents = as_shape(e, (*(shape if is_sequence(shape) else [shape]), dtype.itemsize))
    zero = literal(Element.u8, 0)
    return Records(dtype, recipes.deferred(e, Element.u8, extents, lambda index: zero, cost=0))


def field(e: Emitter, records: Records, name: str) -> Array | Records:
    fields = records.dtype.fields
    if not fields or name not in fields:
        raise BadValue(f"these records have no field `{name}`")
    source, (dtype, offset, *_) = records.bytes, fields[name]
    base, inner = dtype.base, [*dtype.shape, *[dtype.base.itemsize] * bool(dtype.base.names)]
    element = Element.u8 if base.names else element_named(base)
    pointer, strides = recipes.pinned(e, source)
    recipes.note_load(e, source.root, source.offsets)
    shape = tuple(map(i64, inner))
    root = Root(element, source.shape[:-1] + shape, source.root.serial, source.root.storage)
    root.pointer, root.is_dense = e.offset(pointer, offset), False
    root.strides = strides[:-1] + layouts.dense_strides(e, element, shape)
    root.read_only, root.original = source.read_only or source.root.read_only, source.root.original
    array, (home, start, placed) = whole(root), layouts.placement_of(e, source)
    array.placement = Placement(
        home, e.add(start, offset), placed[:-1] + root.strides[len(placed) - 1 :]
    )
    return Records(base, array) if base.names else array


def _bytes_key(key: object) -> tuple[object, ...]:
    items = key if isinstance(key, tuple) else (key,)
    return (*items, slice(None)) if any(item is ... for item in items) else items


def _require_axes(records: Records, key: object) -> None:
    items = [
        x for x in (key if isinstance(key, tuple) else [key]) if x is not None and x is not ...
    ]
    if len(items) >= records.bytes.rank:
        raise BadType("too many indices for these records", advice="Take a field by its name.")


def subscripted(e: Emitter, records: Records, key: object) -> object:
    if isinstance(key, str):
        found = field(e, records, key)
        return recipes.load(e, found, ()) if isinstance(found, Array) and not found.rank else found
    _require_axes(records, key)
    picked = get_item(e, records.bytes, _bytes_key(key))
    assert isinstance(picked, Array)
    return Records(records.dtype, picked)


def store(e: Emitter, records: Records, key: object, value: object) -> None:
    _require_axes(records, key)
    if isinstance(value, Records) and value.dtype == records.dtype:
        set_item(e, records.bytes, _bytes_key(key), value.bytes)
        return
    raise BadType(f"records take others of their dtype, or a tuple, not {describe(value)}")


def in_place(e: Emitter, records: Records, key: object) -> Records:
    picked = subscripted(e, records, key)
    if not (isinstance(picked, Records) and picked.bytes.root is records.bytes.root):
        raise BadType("a tuple goes to one record, or to a slice of them")
    return picked


def fields_for(records: Records, values: Sequence[object]) -> Sequence[tuple[str, object]]:
    names = records.dtype.names or ()
    if len(names) != len(values):
        raise BadValue(f"a tuple of {len(values)} does not fit {len(names)} fields")
    return list(zip(names, values, strict=True))


def attribute(e: Emitter, records: Records, name: str, is_numba: bool) -> object:
    """An array's own attribute hides a field of its name. Numba's single records have none."""
    shape = records.bytes.shape[:-1]
    is_hidden = hasattr(np.ndarray, name) and (bool(shape) or not is_numba)
    if name in (records.dtype.names or ()) and not is_hidden:
        return subscripted(e, records, name)
    if name == "copy":
        return Method(lambda e, x: Records(x.dtype, recipes.snapshot(e, x.bytes)), records, name)
    known = {"dtype": records.dtype, "ndim": len(shape), "shape": tuple(map(python_int, shape))}
    if name not in (*known, "size"):
        raise BadType(f"in a kernel, records have no attribute `{name}`")
    return known[name] if name in known else python_int(e.product(shape))


def iterated(e: Emitter, records: Records) -> Counted | Sequence[object]:
    source = records.bytes
    if source.rank == 1:
        return tuple(subscripted(e, records, name) for name in records.dtype.names or ())

    def item(position: Value) -> Records:
        picked = row(e, source, position)
        assert isinstance(picked, Array)
        return Records(records.dtype, picked)

    return Counted(source.shape[0], item, [source])
