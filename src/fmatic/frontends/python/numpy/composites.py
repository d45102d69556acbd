"""NumPy's functions that are short combinations of others."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from fmatic.frontends.python.numpy.creation import as_array, as_operand, as_shape
from fmatic.frontends.python.numpy.elementwise import into, operator, scalar_ufunc, ufunc
from fmatic.frontends.python.numpy.formulas import floored_divmod
from fmatic.frontends.python.numpy.shapes import axis_number, diagonal, part_of, ravel
from fmatic.frontends.python.python_builtins import python_number, range_, rounded
from fmatic.frontends.python.refusals import BadType
from fmatic.frontends.python.values import recipes
from fmatic.frontends.python.values.emitter import Emitter, evaluated
from fmatic.frontends.python.values.indexing import EVERYTHING, Selection, nonzero
from fmatic.frontends.python.values.kinds import (
    ONE,
    ZERO,
    Array,
    Counted,
    Index,
    Operand,
    Scalar,
    python_int,
)
from fmatic.frontends.python.values.maps import mapped
from fmatic.frontends.python.values.scalars import (
    as_index,
    as_scalar,
    choose,
    convert,
    element_named,
    literal,
    promoted,
    static_bool,
    static_int,
    truth,
)
from fmatic.ir import ops
from fmatic.ir.core import Value, i64
from fmatic.ir.signature import Element


def where(
    e: Emitter, condition: object, x: object = None, y: object = None
) -> Operand | tuple[Array, ...]:
    if x is None and y is None:
        return nonzero(e, condition)
    return _chosen(e, condition, x, y)


def _chosen(e: Emitter, condition: object, x: object, y: object) -> Operand:
    test, *choices = (as_operand(e, value) for value in (condition, x, y))
    element = promoted(choices)
    choices = [convert(e, c, element) if isinstance(c, Scalar) else c for c in choices]

    def compute(test: Scalar, chosen: Scalar, other: Scalar) -> Scalar:
        return choose(e, truth(e, test), convert(e, chosen, element), convert(e, other, element))

    return mapped(e, element, compute, [test, *choices])


def clip(
    e: Emitter,
    a: object,
    a_min: object = None,
    a_max: object = None,
    out: object = None,
    *,
    min: object = None,
    max: object = None,
) -> Operand:
    value = as_operand(e, a)
    value = convert(e, value, value.element) if isinstance(value, Scalar) else value
    bounds = [("maximum", a_min), ("maximum", min), ("minimum", a_max), ("minimum", max)]
    for name, bound in [pair for pair in bounds if pair[1] is not None] or [("maximum", value)]:
        value = ufunc(e, name, value, bound)
    return into(e, out, value)


def around(e: Emitter, a: object, decimals: object = 0) -> Operand:
    value, places = as_operand(e, a), static_int(e, decimals, "the number of decimals")
    if not value.element.part.is_float:
        if places < 0:
            raise BadType("in a kernel, integers are not rounded to tens")
        return value
    if not places:
        return ufunc(e, "rint", value)
    there, back = ("multiply", "divide") if places > 0 else ("divide", "multiply")
    scale = 10.0 ** min(abs(places), 308)
    return ufunc(e, back, ufunc(e, "rint", ufunc(e, there, value, scale)), scale)


def angle(e: Emitter, z: object) -> Operand:
    return ufunc(e, "arctan2", part_of(e, z, 1), part_of(e, z, 0))


def conjugated(e: Emitter, a: object) -> Operand:
    """The method, which unlike the function gives a real array itself."""
    return a if isinstance(a, Array) and a.element.parts == 1 else operator(e, "conjugate", a)


def fill(e: Emitter, a: object, value: object) -> None:
    recipes.assign(e, as_array(e, a), as_scalar(value))


def copyto(e: Emitter, dst: object, src: object) -> None:
    into(e, dst, as_operand(e, src))


def take(e: Emitter, a: object, indices: object, axis: object = None) -> Operand:
    array = ravel(e, a) if axis is None else as_array(e, a)
    before = [EVERYTHING] * axis_number(e, axis or 0, array.rank)
    picked = Selection(e, array, (*before, indices)).read()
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
    recipes.assign(e, diagonal(e, a), as_operand(e, val))


def _triangle(keeps: str, e: Emitter, m: object, k: object = 0) -> Operand:
    array = as_array(e, m)
    rows, columns = (arange(e, python_int(n)) for n in (array.shape * 2)[-2:])
    is_kept = outer(keeps, e, ufunc(e, "add", rows, k), columns)
    return _chosen(e, is_kept, array, literal(array.element, 0))


tril = partial(_triangle, "greater_equal")
triu = partial(_triangle, "less_equal")


def isclose(e: Emitter, a: object, b: object, rtol: object = 1e-5, atol: object = 1e-8) -> Operand:
    f = partial(ufunc, e)
    b = f("multiply", b, 1.0)
    tolerance = f("add", atol, f("multiply", rtol, f("absolute", b)))
    is_near = f("less_equal", f("absolute", f("subtract", a, b)), tolerance)
    return f("logical_or", f("logical_and", is_near, f("isfinite", b)), f("equal", a, b))


def ndindex(e: Emitter, *shape: object) -> Counted:
    extents = as_shape(e, shape[0] if len(shape) == 1 else shape)

    def item(position: Value) -> object:
        index: list[Value] = []
        for extent in extents[:0:-1]:
            position, last = floored_divmod(e, position, e.greatest(extent, ONE))
            index.append(last)
        return tuple(map(python_int, [position, *index[::-1]][: len(extents)]))

    return Counted(e.product(extents), item)


def diff(e: Emitter, a: object, n: object = 1, axis: object = -1) -> Array:
    array = as_array(e, a)
    before = [EVERYTHING] * axis_number(e, axis, array.rank)
    name = "not_equal" if array.element is Element.bool else "subtract"
    for _ in range(static_int(e, n, "the order of a difference")):
        e.count_step()
        ends = [Selection(e, array, (*before, s)).view for s in (slice(1, None), slice(-1))]
        array = as_array(e, ufunc(e, name, *ends))
    return array


def arange(
    e: Emitter, start: object = 0, stop: object = None, step: object = 1, dtype: object = None
) -> Array:
    bounds = start, stop, step = (0, start, step) if stop is None else (start, stop, step)
    given = [as_scalar(bound) for bound in bounds]
    is_real = any(bound.element.part.is_float for bound in given)
    element = element_named(dtype or (float if is_real else int))
    if not is_real:
        steps = range_(e, *bounds)
        return _ramp(e, element, python_int(e.greatest(steps.count, ZERO)), steps.item)
    e.require(truth(e, given[2]), "ZeroDivisionError", "the step of `arange` is zero")
    first = python_number(Element.f64, e, start)
    count = rounded("ceil", e, operator(e, "divide", operator(e, "subtract", stop, first), step))
    # NumPy steps by the difference of the first two elements, as they are stored.
    second = convert(e, as_scalar(operator(e, "add", first, step)), element)
    first = convert(e, first, element)
    delta = ufunc(e, "subtract", second, first)
    return _ramp(
        e,
        element,
        python_int(e.greatest(evaluated(count.value), ZERO)),
        lambda at: ufunc(e, "add", first, ufunc(e, "multiply", python_int(at), delta)),
    )


def linspace(
    e: Emitter,
    start: object,
    stop: object,
    num: object = 50,
    endpoint: object = True,
    *,
    dtype: object = None,
) -> Array:
    ends = [as_scalar(start), as_scalar(stop)]
    element = promoted([*ends, as_scalar(1.0)])
    first, last = (convert(e, end, element) for end in ends)
    steps = e.greatest(e.sub(as_index(e, num), int(static_bool(endpoint, "`endpoint`"))), i64(1))
    step = ufunc(e, "divide", ufunc(e, "subtract", last, first), python_int(steps))

    def point(at: Value) -> Scalar:
        value = scalar_ufunc(e, "add", ufunc(e, "multiply", python_int(at), step), first)
        return choose(e, e.compare(ops.EQ, at, steps), last, value)

    return _ramp(e, element if dtype is None else element_named(dtype), num, point)


def _ramp(e: Emitter, element: Element, count: object, item: Callable[[Value], object]) -> Array:
    def compute(index: Index) -> Scalar:
        value = as_scalar(item(index[0]))
        return convert(e, Scalar(value.element, *value.parts), element)

    return recipes.deferred(e, element, as_shape(e, count), compute)
