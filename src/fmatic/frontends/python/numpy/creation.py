"""New arrays: `zeros`, `array`, `astype` and their like."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import product

import numpy as np

from fmatic.frontends.python.numbers.reals import stored
from fmatic.frontends.python.refusals import BadType, BadValue
from fmatic.frontends.python.values import layouts, recipes
from fmatic.frontends.python.values.blocks import MOST_BYTES
from fmatic.frontends.python.values.emitter import Emitter
from fmatic.frontends.python.values.kinds import (
    ONE,
    ZERO,
    Array,
    Container,
    Counted,
    Index,
    Operand,
    Root,
    Scalar,
    Shape,
    is_number,
    is_sequence,
    whole,
)
from fmatic.frontends.python.values.scalars import (
    Either,
    as_index,
    as_scalar,
    convert,
    element_named,
    is_integer,
    literal,
    static_bool,
    static_int,
)
from fmatic.frontends.python.values.usual import common_type
from fmatic.ir import ops
from fmatic.ir.core import Table, Value, constant, i64, known_int
from fmatic.ir.dtypes import dtype_of
from fmatic.ir.signature import Element
from fmatic.ir.types import F64

MOST_AXES = 64
FEW_ELEMENTS = 16  # a literal array of no more is built by stores, which can become registers

_ADDRESSABLE = 1 << 47  # bytes, in a process


def as_operand(e: Emitter, value: object) -> Operand:
    if isinstance(value, (Scalar, Array)):
        return value
    is_listed = is_sequence(value) or isinstance(value, Container)
    return array(e, value) if is_listed else as_scalar(value)


def as_array(e: Emitter, value: object) -> Array:
    operand = as_operand(e, value)
    return operand if isinstance(operand, Array) else full(e, (), operand)


def as_extent(e: Emitter, value: object) -> Value:
    if isinstance(value, bool):
        raise BadType("a size must be an integer, not a bool")
    return as_index(e, value, "a size")


def as_shape(e: Emitter, value: object, new: Element | None = None) -> Shape:
    """Extents that the user gives, checked so that the array's size in bytes cannot wrap.

    NumPy would allocate an array of `new` elements. So it must fit in memory, stored here or not.
    """
    shape = tuple(as_extent(e, n) for n in (value if is_sequence(value) else [value]))
    known = [known_int(extent) for extent in shape]
    if len(shape) > MOST_AXES:
        raise BadValue(f"an array has at most {MOST_AXES} axes")
    if any(n is not None and n < 0 for n in known):
        raise BadValue("negative dimensions are not allowed")
    if math.prod(n or 1 for n in known) > MOST_BYTES:
        raise BadValue("this array is too big")
    unknown = [extent for extent, n in zip(shape, known, strict=True) if n is None]
    for extent in unknown:
        if not e.is_nonnegative(extent):
            natural = e.compare(ops.SLE, ZERO, extent)
            e.require(natural, "ValueError", "negative dimensions are not allowed")
    most = _ADDRESSABLE // new.size if new and 0 not in known else MOST_BYTES
    count = math.prod(n or 1 for n in known)
    if count > most or any(extent not in e.extents for extent in unknown) or len(unknown) > 1:
        size: Value = constant(F64, count)
        for extent in unknown:
            size = e.apply(ops.FMUL, size, e.convert(ops.SITOFP, extent, F64))
        fits = e.apply(ops.FLE, size, constant(F64, most))
        e.require(fits, "MemoryError", "this array is too big")
    return shape


def _element(dtype: object, default: Element = Element.f64) -> Element:
    return default if dtype is None else element_named(dtype)


def _element_of(e: Emitter, dtype: object, operands: Sequence[Operand]) -> Element:
    return common_type(e, operands, strong=True) if dtype is None else element_named(dtype)


def _new_order(rank: int, order: object) -> layouts.Order:
    return (layouts.f_order if layouts.letter(order, "C", "CF") == "F" else layouts.c_order)(rank)


def _filled(
    e: Emitter, element: Element, shape: Shape, order: layouts.Order, fill: Operand
) -> Array:
    if isinstance(fill, Array):
        return converted(e, recipes.stretched(e, fill, shape), element, order)
    scalar = convert(e, fill, element)
    return recipes.deferred(e, element, shape, lambda index: scalar, cost=0, order=order)


def empty(e: Emitter, shape: object, dtype: object = None, order: object = "C") -> Array:
    extents = as_shape(e, shape, _element(dtype))
    return recipes.allocate(e, _element(dtype), extents, _new_order(len(extents), order))


def ndarray(e: Emitter, shape: object, dtype: object = None) -> Array:
    return empty(e, shape, dtype)


def full(
    e: Emitter, shape: object, fill_value: object, dtype: object = None, order: object = "C"
) -> Array:
    fill = as_operand(e, fill_value)
    extents = as_shape(e, shape, element := _element_of(e, dtype, [fill]))
    return _filled(e, element, extents, _new_order(len(extents), order), fill)


def zeros(e: Emitter, shape: object, dtype: object = None, order: object = "C") -> Array:
    return full(e, shape, 0.0, dtype, order)


def ones(e: Emitter, shape: object, dtype: object = None, order: object = "C") -> Array:
    return full(e, shape, 1.0, dtype, order)


def _like(
    e: Emitter, a: object, dtype: object, order: object, shape: object
) -> tuple[Element, Shape, layouts.Order]:
    model, name = as_array(e, a), layouts.letter(order, "K")
    extents = model.shape if shape is None else as_shape(e, shape, _element(dtype, model.element))
    found = layouts.named_order(e, model, name)
    if len(extents) != model.rank:
        is_fortran = name == "F" or (name == "A" and found != layouts.c_order(model.rank))
        found = _new_order(len(extents), "F" if is_fortran else "C")
    return _element(dtype, model.element), extents, found


def empty_like(
    e: Emitter, a: object, /, dtype: object = None, order: object = "K", *, shape: object = None
) -> Array:
    return recipes.allocate(e, *_like(e, a, dtype, order, shape))


def full_like(
    e: Emitter,
    a: object,
    fill_value: object,
    dtype: object = None,
    order: object = "K",
    *,
    shape: object = None,
) -> Array:
    return _filled(e, *_like(e, a, dtype, order, shape), as_operand(e, fill_value))


def zeros_like(
    e: Emitter, a: object, dtype: object = None, order: object = "K", *, shape: object = None
) -> Array:
    return full_like(e, a, 0, dtype, order, shape=shape)


def ones_like(
    e: Emitter, a: object, dtype: object = None, order: object = "K", *, shape: object = None
) -> Array:
    return full_like(e, a, 1, dtype, order, shape=shape)


def eye(
    e: Emitter,
    N: object,
    M: object = None,
    k: object = 0,
    dtype: object = None,
    order: object = "C",
) -> Array:
    element, diagonal = _element(dtype), as_index(e, k)

    def compute(index: Index) -> Scalar:
        is_on = e.compare(ops.EQ, e.add(index[0], diagonal), index[1])
        pairs = zip(literal(element, 1).parts, literal(element, 0).parts, strict=True)
        return Scalar(element, *(e.select(is_on, one, zero) for one, zero in pairs))

    shape = as_shape(e, (N, N if M is None else M), element)
    rows, columns, offset = map(known_int, (*shape, diagonal))
    if rows is None or columns is None or offset is None or rows * columns > 4096:
        return recipes.deferred(e, element, shape, compute, order=_new_order(2, order))
    values = table(e, np.eye(rows, columns, offset, dtype_of(element)))
    return recipes.snapshot(e, values, _new_order(2, order))


def identity(e: Emitter, n: object, dtype: object = None) -> Array:
    return eye(e, n, dtype=dtype)


def table(e: Emitter, values: np.ndarray[tuple[int, ...], np.dtype[np.generic]]) -> Array:
    """A read-only array whose values are part of the code."""
    return table_at(e, Table(values.tobytes()), element_named(values.dtype), values.shape)


def table_at(e: Emitter, pointer: Table, element: Element, shape: tuple[int, ...]) -> Array:
    root = Root(element, tuple(map(i64, shape)), 0)
    root.pointer = pointer
    root.strides = layouts.dense_strides(e, root.element, root.shape)
    root.read_only = "this array is a constant\nWrite to a `.copy()` of it."
    return whole(root)


def astype(
    e: Emitter, a: object, dtype: object, order: object = "K", *, copy: object = True
) -> Operand:
    source, element = as_operand(e, a), element_named(dtype)
    if isinstance(source, Scalar):
        return convert(e, source, element)
    name = layouts.letter(order, "K")
    if static_bool(copy, "`copy`") or source.element is not element:
        return converted(e, source, element, layouts.named_order(e, source, name))
    return _in_order(e, source, name)


def astype_function(e: Emitter, x: object, dtype: object, /, *, copy: object = True) -> Operand:
    if not (isinstance(x, (Array, np.generic)) or (isinstance(x, Scalar) and not x.weak)):
        raise BadType("`np.astype` takes an array or a NumPy scalar")
    return astype(e, x, dtype, copy=copy)


def _in_order(e: Emitter, source: Array, name: str) -> Array:
    """The array itself if it lies as this letter asks, so that a write to one is one to both."""
    if name == "K":
        return source
    order = layouts.named_order(e, source, name)
    is_ready = layouts.is_contiguous(e, source.permuted(order.axes))
    if is_ready is None or not order.is_known:
        return recipes.view_or_copy(e, source, order)
    return source if is_ready else recipes.snapshot(e, source, order)


def in_type(e: Emitter, value: Operand, element: Element) -> Operand:
    """An array that has this type already stays itself."""
    if isinstance(value, Scalar):
        return convert(e, value, element)
    return value if value.element is element else converted(e, value, element)


def converted(
    e: Emitter, source: Array, element: Element, order: layouts.Order | None = None
) -> Array:
    """A copy, whose axes lie like the source's unless `order` is given."""

    def compute(index: Index) -> Scalar:
        return convert(e, recipes.load(e, source, index), element)

    order = order or layouts.stride_order(e, source)
    return recipes.deferred(e, element, source.shape, compute, [source], 0, order)


def copy(e: Emitter, a: object, order: object = "K") -> Array:
    return array(e, a, order=order)


def copy_method(e: Emitter, a: object, order: object = "C") -> Operand:
    source = as_operand(e, a)
    return astype(e, source, dtype_of(source.element), layouts.letter(order, "C"))


def asarray(
    e: Emitter, a: object, dtype: object = None, order: object = None, *, copy: object = None
) -> Array:
    return array(e, a, dtype, copy=copy, order=order)


def array(
    e: Emitter,
    object: object,
    dtype: object = None,
    *,
    copy: object = True,
    order: object = "K",
    ndmin: object = 0,
) -> Array:
    name, copies = layouts.letter(order, "K"), copy is not None and static_bool(copy, "`copy`")
    if isinstance(object, Counted):
        result = collected(e, object, dtype)[0]
    elif isinstance(object, Container):
        result = object.as_array(e, dtype)
    elif isinstance(object, Either):
        result = full(e, (), object, dtype)
    else:
        result = _assembled(e, object, dtype) if is_sequence(object) else as_array(e, object)
    element = _element(dtype, result.element)
    if isinstance(object, Scalar) or is_number(object):
        result = full(e, (), object, dtype_of(element))
    elif element is not result.element or (copies and result is object):
        name = "K" if name == "A" and element is not result.element else name
        result = converted(e, result, element, layouts.named_order(e, result, name))
    else:
        result = _in_order(e, result, "K" if name == "A" else name)
    if copy is not None and not copies and result is not object:
        raise BadValue("this array cannot be made without a copy")
    return with_rank(result, static_int(e, ndmin, "`ndmin`"))


def with_rank(source: Array, rank: int) -> Array:
    """With as many leading axes of extent 1 as it takes to have at least this many."""
    more = rank - source.rank
    if rank > MOST_AXES:
        raise BadValue(f"an array has at most {MOST_AXES} axes")
    return (
        source.viewed((ONE,) * more + source.shape, ((),) * more + source.steps)
        if more > 0
        else source
    )


def _assembled(e: Emitter, nested: Sequence[object], dtype: object) -> Array:
    outer, leaves = _leaves(nested)
    if all(map(is_number, leaves)) and not 0 < len(leaves) <= FEW_ELEMENTS:
        values = np.array(leaves, None if dtype is None else dtype_of(element_named(dtype)))
        return recipes.snapshot(e, table(e, values.reshape(outer)))
    operands = [as_operand(e, leaf) for leaf in leaves]
    inner = _common_shape(e, operands)
    result = recipes.allocate(e, _element_of(e, dtype, operands), (*map(i64, outer), *inner))
    for position, operand in zip(product(*map(range, outer)), operands, strict=True):
        offsets = (*map(i64, position), *result.offsets[len(outer) :])
        target = result.viewed(inner, result.steps[len(outer) :], offsets)
        recipes.assign(e, target, as_element(e, operand, result.element))
    return result


def as_element(e: Emitter, value: Operand, element: Element) -> Operand:
    """A single number is tested before it is stored in an array of integers."""
    is_tested = isinstance(value, Scalar) and value.element.parts == 1 and is_integer(element)
    return stored(e, value, element) if isinstance(value, Scalar) and is_tested else value


def collected(e: Emitter, items: Counted, dtype: object = None) -> tuple[Array, bool]:
    """Numbers as an array, and whether they were Python's own."""
    count, before = e.greatest(items.count, ZERO), e.gap()
    e.loop_depth += 1
    with e.inside(e.counting(items.count).regions[0]) as (position,):
        number = as_scalar(items.item(position))
        element = _element_of(e, dtype if isinstance(number, Either) else None, [number])
        with e.at(before):
            result = recipes.allocate(e, element, [count])
        recipes.store(e, result, [position], number)
    e.loop_depth -= 1
    return result, number.weak


def _leaves(nested: object) -> tuple[list[int], list[object]]:
    """The lengths of the levels that are all sequences, and what those hold."""
    lengths, level = [], [nested]
    while level and len(rows := list(filter(is_sequence, level))) == len(level):
        if len(set(map(len, rows))) > 1:
            raise BadValue("the rows of this array differ in length")
        lengths.append(len(rows[0]))
        level = [item for row in rows for item in row]
    return lengths, level


def _common_shape(e: Emitter, operands: list[Operand]) -> Shape:
    shape, *others = [x.shape if isinstance(x, Array) else () for x in operands]
    for other in others:
        if len(other) != len(shape):
            raise BadValue("the rows of this array differ in their number of axes")
        shape = tuple(
            recipes.agreed(e, a, b, "an array") for a, b in zip(shape, other, strict=True)
        )
    return shape
