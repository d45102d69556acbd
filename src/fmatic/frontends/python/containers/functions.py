"""Making lists and sets, and finding the library's function for each method and operator."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from fmatic.frontends.python.containers import growing, items
from fmatic.frontends.python.containers.growing import Contents, Growing
from fmatic.frontends.python.containers.lessons import Fields, ItemType
from fmatic.frontends.python.dialects.declarations import scalar_element
from fmatic.frontends.python.numpy.table import Function
from fmatic.frontends.python.numpy.written import Written
from fmatic.frontends.python.python_builtins import iterated
from fmatic.frontends.python.refusals import BadType
from fmatic.frontends.python.values.blocks import Word
from fmatic.frontends.python.values.emitter import Emitter
from fmatic.frontends.python.values.indexing import row
from fmatic.frontends.python.values.kinds import (
    Array,
    Changed,
    Counted,
    Listed,
    Method,
    Root,
    Scalar,
    definite,
    describe,
    is_sequence,
    parts_of,
    whole,
)
from fmatic.frontends.python.values.scalars import (
    as_index,
    as_scalar,
    convert,
    element_named,
    is_integer,
)
from fmatic.ir import ops
from fmatic.ir.core import Region, Value, i64
from fmatic.ir.signature import Element
from fmatic.ir.types import I64

if TYPE_CHECKING:
    from fmatic.frontends.python.syntax.calls import Calls

_READING: dict[type, str] = {
    list: "copy count index",
    set: "copy difference intersection isdisjoint issubset issuperset symmetric_difference union",
}
_CHANGING: dict[type, str] = {
    list: "append clear extend insert pop remove reverse sort",
    set: "add clear difference_update discard intersection_update pop remove "
    "symmetric_difference_update update",
}
# By NumPy's name for each operator: the method, and the one that works in place.
_OPERATORS: dict[type, Mapping[str, tuple[str, str]]] = {
    list: {"add": ("joined", "extend"), "multiply": ("repeated", "repeat"), "equal": ("equal", "")},
    set: {
        "bitwise_and": ("intersection", "intersection_update"),
        "bitwise_or": ("union", "update"),
        "bitwise_xor": ("symmetric_difference", "symmetric_difference_update"),
        "subtract": ("difference", "difference_update"),
        "equal": ("equal", ""),
        "less": ("is_proper_subset", ""),
        "less_equal": ("issubset", ""),
        "greater": ("is_proper_superset", ""),
        "greater_equal": ("issuperset", ""),
    },
}
_HEAPS = ("heapify", "heappop", "heappush", "heappushpop", "heapreplace")


def _family(value: object) -> type:
    return set if isinstance(value, Growing) and value.kind is set else list


def call(calls: Calls, name: str, owner: Growing, /, *args: object, **named: object) -> object:
    """The method `name`."""
    if name in _PRIMITIVES:
        return _PRIMITIVES[name](calls.e, owner, *args, **named)
    if name == "sort" and (key := named.pop("key", None)) is not None:
        name, named["ranks"] = "sort_by", _ranked(calls, owner, key)
    if owner.kind is set and owner.contents.unifies and name in ("contains", "discard", "remove"):
        args = tuple(_rounded(calls.e, owner, key) for key in args)
    module = "heaps" if name in _HEAPS else f"{_family(owner).__name__}s"
    function = Written(f"containers.{module}", name)
    return calls.call(Method(function, owner, name), args, named)


def _rounded(e: Emitter, keys: Growing, key: object) -> object:
    """Numba looks for a number among float32 keys as a float32."""
    is_narrow = keys.contents.settled() == items.only(Element.f32)
    return convert(e, as_scalar(key), Element.f32) if is_narrow else key


def _ranked(calls: Calls, owner: Growing, key: object) -> Growing:
    """Each item's key and position. The function is the user's, so the library does not call it."""
    source = iterated(calls.e, owner)
    if isinstance(source, Counted):
        read = source.item
        source = Counted(
            source.count, lambda at: (calls.call(key, [read(at)], {}), Scalar(Element.i64, at))
        )
    return made(calls, list, source, "keys")


def method(calls: Calls, owner: object, name: str) -> Method:
    family = _family(owner)
    if name == "append" and isinstance(owner, list):
        return Method(lambda e, listed, item, /: _append(calls, listed, item), owner, name)
    if name not in (*_READING[family].split(), *_CHANGING[family].split()):
        raise BadType(f"in a kernel, a {family.__name__} has no `{name}`")
    target = (
        changing(calls, owner)
        if name in _CHANGING[family].split()
        else _read(calls, owner, "owner")
    )
    return Method(lambda e, *args, **named: call(calls, name, *args, **named), target, name)


def _append(calls: Calls, listed: list[object], item: object) -> None:
    """An array is added while compiling, which takes a path that does not depend on values."""
    e, frame = calls.e, calls.frames[-1]
    if not any(isinstance(x, Array) for x in parts_of([listed, item])):
        changing(calls, listed)
    if e.lessons.open.get(id(listed)) == frame.path:
        listed.append(item)
        return
    cause = "a list of arrays can grow only by a number of steps that is known when compiling"
    advice = "Fill one large array, or join each piece to the last with `np.concatenate`."
    if not (frame.fork and frame.fork.code is ops.FOR):
        raise BadType(cause, advice=advice)
    error = e.unknown(frame.fork.operands[0], cause, advice)
    error.loops = frozenset(frame.fork.regions[0].params[:1])
    raise error


def changing(calls: Calls, value: object) -> Growing:
    """A list or set that is about to change."""
    if isinstance(value, Growing):
        calls.changed |= value.block.homes
        return value
    if places := calls.e.lessons.origin(value):
        calls.e.lessons.learn(places)
    advice = "Change a copy, made with `list`." if isinstance(value, (list, Array)) else ""
    raise BadType(
        f"a kernel can change only lists that it makes, not {describe(value)}", advice=advice
    )


def _read(calls: Calls, value: object, role: str) -> Growing:
    return value if isinstance(value, Growing) else made(calls, list, value, role)


def made(calls: Calls, kind: type, source: object = (), role: object = "") -> Growing:
    """`kind(source)`. `role` tells several that one expression makes apart."""
    e = calls.e
    contents = growing.contents_at(e, (calls.place, role) if role else calls.place)
    # A type that is known before the container is made saves an attempt.
    source = source if isinstance(source, Growing) else iterated(e, source)
    if isinstance(source, Growing) and (type := source.contents.settled()):
        contents.admit(e, type)
    elif isinstance(source, Counted) and kind is set:
        with e.at(Region()):
            contents.admit(e, items.type_of(source.item(Value(I64))))
    elif is_sequence(source):
        for item in source:
            contents.admit(e, items.type_of(item))
        source = made(calls, list, source, "items") if kind is set and source else source
    result = growing.new(e, kind, contents)
    call(calls, "update" if kind is set else "extend", result, source)
    return result


def operator(calls: Calls, name: str, a: object, b: object, in_place: bool = False) -> object:
    a, b = (b, a) if name == "multiply" and not isinstance(a, (Growing, list, Counted)) else (a, b)
    family = _family(a)
    found = _OPERATORS[family].get(name, ("", ""))[in_place]
    is_alike = isinstance(b, (Growing, list, Counted)) and _family(b) is family
    if name == "equal" and not (is_alike and isinstance(a, (Growing, list, Counted))):
        return False
    if not found or not (is_alike or name == "multiply" or (in_place and family is list)):
        raise BadType(f"a kernel has no `{name}` of {describe(a)} and {describe(b)}")
    if in_place:
        call(calls, found, changing(calls, a), b)
        return a
    b = b if name == "multiply" else _read(calls, b, "right")
    return call(calls, found, _read(calls, a, "left"), b)


def subscripted(calls: Calls, given: object, key: object) -> object:
    owner = _read(calls, given, "whole")
    if isinstance(key, slice) and owner.kind is not set:
        return call(calls, "sliced", owner, key)
    return owner.read(calls.e, owner.position(calls.e, key))


def as_subscript(e: Emitter, listed: object) -> Array:
    """To NumPy, even an empty list is one of integers here."""
    assert isinstance(listed, Growing)
    type = listed.contents.settled() or frozenset()
    is_whole = isinstance(type, frozenset) and all(is_integer(kind[0]) for kind in type)
    return listed.as_array(e, np.int64 if is_whole else None)


def holds_tuples(value: object) -> bool:
    return isinstance(value, Growing) and isinstance(value.contents.settled(), Fields)


def store(calls: Calls, owner: object, key: object, value: object) -> None:
    target = changing(calls, owner)
    if isinstance(key, slice):
        raise BadType("a kernel cannot assign to a slice of a list", advice="Write a loop.")
    target.contents.admit(calls.e, items.type_of(value))
    target.write(calls.e, target.position(calls.e, key), value)


def contains(calls: Calls, owner: object, item: object) -> object:
    if isinstance(owner, Growing):
        return call(calls, "contains", owner, item)
    is_matrix = isinstance(owner, Array) and owner.rank > 1
    items = calls.call(np.ravel, [owner], {}) if is_matrix else owner
    return calls.call(Method(Written("containers.lists", "contains"), items, "in"), [item], {})


def builtin(calls: Calls, function: object, name: str) -> Function:
    """A built-in function, one of `heapq`, Numba's typed list, or a primitive of the library's."""

    def sorted_(e: Emitter, iterable: object, /, **named: object) -> object:
        call(calls, "sort", result := made(calls, list, iterable), **named)
        return result

    def on_heap(e: Emitter, heap: object, /, *args: object) -> object:
        if name not in _HEAPS:
            raise BadType(f"of `heapq`, a kernel has {', '.join(_HEAPS)}")
        return call(calls, name, changing(calls, heap), *args)

    def declared(e: Emitter, item_type: object, allocated: object = 0) -> object:
        contents = Contents(frozenset(), _declared_type(item_type), True, is_declared=True)
        return growing.new(e, getattr(function, "__self__", list), contents)

    if function is min or function is max:
        return Written("containers.lists", f"{name}imum")
    if isinstance(function, type):
        return lambda e, iterable=(), /: made(calls, function, iterable)
    others: Mapping[str, Function] = {"sorted": sorted_, "empty_list": declared, **_PRIMITIVES}
    return others.get(name, on_heap)


def from_argument(calls: Calls, listed: Listed) -> Growing:
    e = calls.e

    def rows(columns: object) -> Counted:
        if isinstance(columns, Array):
            return Counted(columns.shape[0], partial(row, e, columns))
        assert isinstance(columns, tuple)
        fields = list(map(rows, columns))
        return Counted(fields[0].count, lambda at: tuple(field.item(at) for field in fields))

    def type_of(columns: Any) -> ItemType:
        is_flat = isinstance(columns, Array)
        return items.only(columns.element) if is_flat else Fields(tuple, (*map(type_of, columns),))

    contents = Contents(frozenset(), type_of(listed.columns), True, is_declared=True)
    result = calls.parameters[listed.number] = growing.new(e, listed.kind, contents)
    result.extend(e, rows(listed.columns))
    return result


def with_changes(calls: Calls, result: object) -> object:
    """Adds the typed lists among the arguments that the function may have changed."""
    given = calls.parameters.items()
    lists = [(n, x) for n, x in given if isinstance(x, Growing) and x.block.homes & calls.changed]
    return Changed(result, tuple(lists)) if lists else result


def _declared_type(given: object) -> ItemType:
    """From one of Numba's types, or from an example."""
    if isinstance(given, np.dtype) or (isinstance(given, type) and issubclass(given, np.generic)):
        return items.only(element_named(given))
    if element := scalar_element(given):
        return items.only(element)
    fields: Iterable[object] | None = (
        given if type(given) is tuple else getattr(given, "types", None)
    )
    if fields is None:
        return items.joined(None, items.type_of(given), unifies=True)
    return Fields(tuple, tuple(map(_declared_type, fields)))


# What `library/containers/primitives.py` stands for.


def like(e: Emitter, model: Growing) -> Growing:
    return growing.new(e, model.kind, model.contents)


def admit(e: Emitter, container: Growing, item: object) -> None:
    container.contents.admit(e, items.type_of(item))


def resize(e: Emitter, listed: Growing, length: object, grows: bool = False) -> None:
    if listed.contents.settled():
        listed.resize(e, as_index(e, length), grows)


def table_of(e: Emitter, keys: Growing) -> tuple[Growing, Array]:
    root = Root(Element.i64, (i64(3),), keys.block.serial)
    root.pointer, root.strides = e.offset(keys.block.header, 8 * Word.COUNTS), (i64(8),)
    return keys.slots, whole(root)


def emptied(e: Emitter, keys: Growing, size: object) -> Growing:
    listed = keys.keys(e)
    keys.clear(e, as_index(e, size))
    return listed


def float_bits(e: Emitter, x: object) -> Scalar:
    return Scalar(Element.u64, e.convert(ops.BITCAST, as_scalar(x).value, I64))


_PRIMITIVES: Mapping[str, Function] = {
    **{f.__name__: f for f in (admit, emptied, float_bits, like, table_of, resize)},
    "append": lambda e, listed, item, /: listed.append(e, definite(e, item)),
    "clear": lambda e, container, /: container.clear(e),
    "extend": lambda e, listed, iterable, /: listed.extend(e, iterated(e, iterable)),
}
