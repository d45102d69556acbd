"""NumPy's functions that are short combinations of others."""

from __future__ import annotations

import math
import sys
from collections.abc import Sequence
from functools import partial

from fmatic.frontends.python.numpy.creation import (
    as_array,
    as_element,
    as_operand,
    as_shape,
    converted,
    in_type,
    with_rank,
)
from fmatic.frontends.python.numpy.elementwise import into, operator, scalar_ufunc, ufunc
from fmatic.frontends.python.numpy.ramps import arange
from fmatic.frontends.python.numpy.reductions import all_
from fmatic.frontends.python.numpy.reshaping import in_line
from fmatic.frontends.python.numpy.shapes import along_diagonal, axis_number, concatenate, part_of
from fmatic.frontends.python.refusals import BadType, BadValue
from fmatic.frontends.python.values import layouts, recipes
from fmatic.frontends.python.values.either import by_case
from fmatic.frontends.python.values.emitter import Emitter
from fmatic.frontends.python.values.indexing import EVERYTHING, Selection, nonzero, unravelled
from fmatic.frontends.python.values.kinds import (
    ONE,
    Array,
    Counted,
    Operand,
    Scalar,
    is_sequence,
    python_int,
)
from fmatic.frontends.python.values.maps import mapped
from fmatic.frontends.python.values.scalars import (
    Either,
    as_scalar,
    choose,
    convert,
    is_integer,
    is_weak,
    limits,
    literal,
    promoted,
    static_bool,
    static_int,
    truth,
)
from fmatic.frontends.python.values.usual import common_type
from fmatic.ir.core import Value, i64
from fmatic.ir.signature import Element

_ABSENT = object()


def where(
    e: Emitter, condition: object, x: object = None, y: object = None, /
) -> Operand | tuple[Array, ...]:
    if x is None and y is None:
        return nonzero(e, condition)
    if x is None or y is None:
        raise BadValue("`where` takes both of `x` and `y`, or neither")
    return as_array(e, _chosen(e, condition, x, y))


def _chosen(e: Emitter, condition: object, x: object, y: object) -> Operand:
    test, *choices = (as_operand(e, value) for value in (condition, x, y))
    element = common_type(e, choices)
    choices = [convert(e, c, element) if isinstance(c, Scalar) else c for c in choices]

    def compute(test: Scalar, chosen: Scalar, other: Scalar) -> Scalar:
        return choose(e, truth(e, test), convert(e, chosen, element), convert(e, other, element))

    return mapped(e, element, compute, [test, *choices])


def clip(
    e: Emitter,
    a: object,
    a_min: object = _ABSENT,
    a_max: object = _ABSENT,
    out: object = None,
    *,
    min: object = _ABSENT,
    max: object = _ABSENT,
) -> Operand:
    if (a_min is _ABSENT) != (a_max is _ABSENT):
        raise BadType("`clip` takes both of `a_min` and `a_max`, or neither", advice="Pass None.")
    if a_min is not _ABSENT and not (min is max is _ABSENT):
        raise BadValue("`clip` takes `a_min` and `a_max`, or `min` and `max`, and not both")
    bounds = (min, max) if a_min is _ABSENT else (a_min, a_max)
    low, high = (None if bound is _ABSENT else bound for bound in bounds)
    return clip_method(e, a, low, high, out)


def clip_method(
    e: Emitter, a: object, min: object = None, max: object = None, out: object = None
) -> Operand:
    value = as_operand(e, a)
    if isinstance(value, Either) and not any(isinstance(x, Array) for x in (min, max, out)):
        return by_case(e, lambda x: as_scalar(clip_method(e, x, min, max, out)), [value])
    if isinstance(value, Scalar):
        value = convert(e, value, common_type(e, [value], strong=True))
    given = {"maximum": min, "minimum": max}
    bounds = {n: _bound(e, n, x, value.element) for n, x in given.items() if x is not None}
    if not bounds:
        return into(e, out, ufunc(e, "positive", value))
    element = common_type(e, [value, *bounds.values()])
    if element is Element.bf16 and len(bounds) == 2:
        element = Element.f32  # NumPy has no loop for bfloat16

    def compute(x: Scalar, *ends: Scalar) -> Scalar:
        x = convert(e, x, element)
        for name, end in zip(bounds, ends, strict=True):
            x = scalar_ufunc(e, name, x, convert(e, end, element))
        return x

    ends = [convert(e, x, element) if isinstance(x, Scalar) else x for x in bounds.values()]
    for name in bounds:  # which refuses what has no order, even where no element is computed
        ufunc(e, name, literal(element, 0), literal(element, 0))
    return into(e, out, mapped(e, element, compute, [value, *ends], len(ends)))


def _bound(e: Emitter, name: str, bound: object, element: Element) -> Operand:
    """A Python integer that lies beyond all values of `element` stands for the last of them."""
    if not is_integer(element):
        return as_operand(
            e, float(bound) if type(bound) is int and element.part.is_float else bound
        )
    is_low, allowed = name == "maximum", limits(element)
    if type(bound) is int:
        return as_scalar(max(bound, allowed[0]) if is_low else min(bound, allowed[-1]))
    given, last = as_operand(e, bound), allowed[0 if is_low else -1]
    is_python_int = isinstance(given, Scalar) and given.weak and given.element is Element.i64
    if not (isinstance(given, Scalar) and is_python_int and last in limits(Element.i64)):
        return given
    inside = (e.greatest if is_low else e.least)(given.value, i64(last))
    return Scalar(Element.i64, inside, weak=True)


def around(e: Emitter, a: object, decimals: object = 0) -> Operand:
    value, places = as_operand(e, a), static_int(e, decimals, "the number of decimals")
    if isinstance(value, Either):
        return by_case(e, lambda x: as_scalar(around(e, x, places)), [value])
    element = value.element
    if element.parts == 2:
        parts = [around(e, part_of(e, value, part), places) for part in range(2)]
        joined = mapped(e, element, lambda x, y: Scalar(element, x.value, y.value), parts)
        if isinstance(joined, Array) and isinstance(value, Array):
            return recipes.snapshot(e, joined, layouts.stride_order(e, value))
        return joined
    if is_integer(element) and places >= 0:
        return ufunc(e, "positive", value)
    if not places:
        return ufunc(e, "rint", value)
    if element is Element.bool:
        raise BadType("a bool has no decimals to round to")
    there, back = ("multiply", "divide") if places > 0 else ("divide", "multiply")
    scale = _power_of_ten(abs(places))
    result = ufunc(e, back, ufunc(e, "rint", ufunc(e, there, value, scale)), scale)
    if isinstance(result, Array) and isinstance(value, Array):
        return converted(e, result, element, layouts.named_order(e, value, "A"))
    return in_type(e, result, element)


def _power_of_ten(exponent: int) -> float:
    """By repeated multiplication, which rounds as NumPy's does."""
    return math.prod([10.0] * min(exponent, sys.float_info.max_10_exp + 1))


def angle(e: Emitter, z: object, deg: object = False) -> Operand:
    imaginary = part_of(e, z, 1) if as_operand(e, z).element.parts == 2 else 0
    radians = ufunc(e, "arctan2", imaginary, part_of(e, z, 0))
    return ufunc(e, "multiply", radians, 180 / math.pi) if static_bool(deg, "`deg`") else radians


def conjugated(e: Emitter, a: object) -> Operand:
    """The method, which unlike the function gives a real array itself."""
    return a if isinstance(a, Array) and a.element.parts == 1 else operator(e, "conjugate", a)


def fill(e: Emitter, a: object, value: object) -> None:
    array, number = as_array(e, a), as_operand(e, value)
    number = (
        recipes.load(e, number, ()) if isinstance(number, Array) and not number.rank else number
    )
    recipes.require_kind(array, as_scalar(number).element)
    recipes.assign(e, array, as_element(e, as_scalar(number), array.element))


def copyto(e: Emitter, dst: object, src: object) -> None:
    source = as_operand(e, src)
    if not isinstance(dst, Array):
        raise BadType("`copyto` writes to an array")
    if isinstance(source, Array) and source.rank > dst.rank:
        source = recipes.stretched(e, source, dst.shape)
    into(e, dst, in_type(e, source, promoted([dst, source])) if is_weak(source) else source)


def take(e: Emitter, a: object, indices: object, axis: object = None) -> Operand:
    array = in_line(e, a) if axis is None else with_rank(as_array(e, a), 1)
    before = [EVERYTHING] * axis_number(e, 0 if axis is None else axis, array.rank)
    picks = as_operand(e, indices)
    if isinstance(picks, Array) and picks.element.part.is_float and not is_sequence(indices):
        raise BadType("the indices of `take` must be integers")
    if not is_integer(picks.element):
        picks = in_type(e, picks, Element.i64)
    picked = Selection(e, array, (*before, picks)).read()
    return recipes.snapshot(e, picked) if isinstance(picked, Array) else picked


def at(name: str, e: Emitter, a: object, indices: object, b: object) -> None:
    """`np.add.at` and its like, where an index that repeats counts each time."""
    Selection(e, as_array(e, a), indices).write(b, partial(ufunc, e, name))


def outer(name: str, e: Emitter, a: object, b: object) -> Operand:
    left, right = as_array(e, a), as_array(e, b)
    return ufunc(e, name, Selection(e, left, (..., *[None] * right.rank)).view, right)


def fill_diagonal(e: Emitter, a: object, val: object) -> None:
    if as_array(e, a).rank != 2:
        raise BadType("in a kernel, `fill_diagonal` takes a matrix")
    recipes.assign(e, along_diagonal(e, as_array(e, a)), as_operand(e, val))


def _triangle(keeps: str, e: Emitter, m: object, k: object = 0) -> Operand:
    array = as_array(e, m)
    if not array.rank:
        raise BadType("a triangle needs an array with at least one axis")
    rows, columns = (arange(e, python_int(n)) for n in (array.shape * 2)[-2:])
    is_kept = outer(keeps, e, ufunc(e, "add", rows, k), columns)
    return _chosen(e, is_kept, array, literal(array.element, 0))


tril = partial(_triangle, "greater_equal")
triu = partial(_triangle, "less_equal")


def isclose(
    e: Emitter,
    a: object,
    b: object,
    rtol: object = 1e-5,
    atol: object = 1e-8,
    equal_nan: object = False,
) -> Operand:
    f, b = partial(ufunc, e), as_operand(e, b)
    element = common_type(e, [b, as_scalar(1.0)])
    b = convert(e, b, element, weak=b.weak) if isinstance(b, Scalar) else in_type(e, b, element)
    size = operator(e, "absolute", b)
    tolerance = operator(e, "add", atol, operator(e, "multiply", rtol, size))
    is_near = f("less_equal", f("absolute", f("subtract", a, b)), tolerance)
    result = f("logical_or", f("logical_and", is_near, f("isfinite", b)), f("equal", a, b))
    if static_bool(equal_nan, "`equal_nan`"):
        return f("logical_or", result, f("logical_and", f("isnan", a), f("isnan", b)))
    return result


def allclose(
    e: Emitter,
    a: object,
    b: object,
    rtol: object = 1e-5,
    atol: object = 1e-8,
    equal_nan: object = False,
) -> Scalar:
    holds = as_scalar(all_(e, isclose(e, a, b, rtol, atol, equal_nan)))
    return Scalar(Element.bool, holds.value, weak=True)


class Grid(Counted):
    """What `np.ndindex` gives. A `for` over it is a nest, which needs no divisions."""

    def __init__(self, e: Emitter, extents: tuple[Value, ...]) -> None:
        super().__init__(e.product(extents), lambda at: self.index(unravelled(e, at, extents)))
        self.extents = extents

    def index(self, subscripts: Sequence[Value]) -> tuple[object, ...]:
        return tuple(map(python_int, subscripts))


def ndindex(e: Emitter, *shape: object) -> Grid:
    return Grid(e, as_shape(e, shape[0] if len(shape) == 1 else shape))


def diff(
    e: Emitter,
    a: object,
    n: object = 1,
    axis: object = -1,
    prepend: object = None,
    append: object = None,
) -> object:
    times = static_int(e, n, "the order of a difference")
    if times < 0:
        raise BadValue(f"the order of a difference must not be negative, and is {times}")
    if not times:
        return a
    array = as_array(e, a)
    if not array.rank:
        raise BadValue("a difference needs an array with at least one axis")
    along = axis_number(e, axis, array.rank)
    if prepend is not None or append is not None:
        edge = (*array.shape[:along], ONE, *array.shape[along + 1 :])
        pieces = [as_array(e, piece) for piece in (prepend, array, append) if piece is not None]
        pieces = [piece if piece.rank else recipes.stretched(e, piece, edge) for piece in pieces]
        array = concatenate(e, pieces, along)
    before = [EVERYTHING] * along
    name = "not_equal" if array.element is Element.bool else "subtract"
    for _ in range(times):
        e.count_step()
        ends = [Selection(e, array, (*before, s)).view for s in (slice(1, None), slice(-1))]
        array = as_array(e, ufunc(e, name, *ends))
    return array
