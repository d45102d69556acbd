"""Evenly spaced numbers, computed by the steps that NumPy takes so that they round alike."""

from __future__ import annotations

from collections.abc import Callable

from fmatic.frontends.python.numpy.creation import as_shape
from fmatic.frontends.python.numpy.elementwise import operator, scalar_ufunc
from fmatic.frontends.python.python_builtins import range_
from fmatic.frontends.python.refusals import BadType
from fmatic.frontends.python.values import recipes
from fmatic.frontends.python.values.emitter import Emitter, evaluated
from fmatic.frontends.python.values.kinds import ONE, ZERO, Array, Index, Scalar, python_int
from fmatic.frontends.python.values.scalars import (
    as_index,
    as_scalar,
    choose,
    computing_type,
    convert,
    element_named,
    is_integer,
    literal,
    static_bool,
    truth,
    widened,
)
from fmatic.frontends.python.values.usual import common_type
from fmatic.ir import ops
from fmatic.ir.core import Value
from fmatic.ir.signature import Element

_LONGEST = 2.0**62
_LARGEST_WHOLE = 2.0**31  # far below where a sum of floats would round


def arange(
    e: Emitter, start: object = None, stop: object = None, step: object = None, dtype: object = None
) -> Array:
    if start is None and stop is None:
        raise BadType("`arange` needs a `stop`")
    start, stop = (0, start) if stop is None else (0 if start is None else start, stop)
    given = [as_scalar(bound) for bound in (start, stop, 1 if step is None else step)]
    if dtype is None:
        element = common_type(e, [Scalar(Element.i64), *given], strong=True)
    else:
        element = element_named(dtype)
    if element is Element.bool or any(bound.element.parts == 2 for bound in given):
        raise BadType("in a kernel, `arange` takes real numbers and gives no bools")
    e.require(truth(e, given[2]), "ZeroDivisionError", "the step of `arange` is zero")
    whole = [_whole(bound) for bound in (start, stop, 1 if step is None else step)]
    if step == 0:
        count: Value = ZERO
    elif element.part.is_float and all(bound.element is Element.i64 for bound in whole):
        count = e.greatest(range_(e, *(python_int(bound.value) for bound in whole)).count, ZERO)
    elif any(bound.element.part.is_float for bound in given):
        count = _real_count(e, *given)
    else:
        given = [convert(e, bound, Element.i64, weak=True) for bound in given]
        steps = range_(e, *(python_int(bound.value) for bound in given))
        count = e.greatest(steps.count, ZERO)
        if element.part.bits == 64:
            return _ramp(e, element, count, lambda at: _strong(steps.item(at)))
    # NumPy stores the first two elements, and steps by their difference.
    first, second = (convert(e, x, element) for x in _first_two(e, given[0], given[2], count))
    delta = scalar_ufunc(e, "subtract", widened(e, second), widened(e, first))

    def point(at: Value) -> Scalar:
        times = convert(e, Scalar(Element.i64, at), delta.element)
        if is_integer(element):
            return Scalar(element, e.add(first.value, e.mul(times.value, delta.value)))
        value = scalar_ufunc(e, "add", widened(e, first), scalar_ufunc(e, "multiply", times, delta))
        return choose(e, e.compare(ops.EQ, at, ONE), second, convert(e, value, element))

    return _ramp(e, element, count, point)


def _whole(bound: object) -> Scalar:
    """A count that is made of integers stays a formula of the extents."""
    if type(bound) is float and bound.is_integer() and abs(bound) < _LARGEST_WHOLE:
        return as_scalar(int(bound))
    return as_scalar(bound)


def _real_count(e: Emitter, start: Scalar, stop: Scalar, step: Scalar) -> Value:
    span = as_scalar(operator(e, "subtract", stop, start))
    ratio = convert(e, as_scalar(operator(e, "divide", span, step)), Element.f64)
    is_sound = scalar_ufunc(e, "less", scalar_ufunc(e, "absolute", ratio), _LONGEST)
    e.require(evaluated(is_sound.value), "ValueError", "`arange` cannot compute its length")
    length = e.convert(ops.FPTOSI, e.apply(ops.CEIL, ratio.value), ZERO.type)
    return e.greatest(evaluated(length), ZERO)


def _first_two(e: Emitter, start: Scalar, step: Scalar, count: Value) -> list[Scalar]:
    """One that is past the end is 0, so that it fits any type."""
    both = [start, as_scalar(operator(e, "add", start, step))]
    return [
        choose(e, e.compare(ops.SLT, place, count), x, literal(x.element, 0, weak=x.weak))
        for place, x in zip((ZERO, ONE), both, strict=True)
    ]


def linspace(
    e: Emitter,
    start: object,
    stop: object,
    num: object = 50,
    endpoint: object = True,
    retstep: object = False,
    dtype: object = None,
) -> Array | tuple[Array, Scalar]:
    ends = [as_scalar(start), as_scalar(stop)]
    element = common_type(e, [*ends, as_scalar(1.0)])
    first, last = (convert(e, end, element) for end in ends)
    count, has_end = as_index(e, num, "`num`"), static_bool(endpoint, "`endpoint`")
    intervals = e.greatest(e.sub(count, int(has_end)), ONE)
    span, divisor = scalar_ufunc(e, "subtract", last, first), python_int(intervals)
    step = scalar_ufunc(e, "divide", span, divisor)
    # A step too small for its type would put all points at the start.
    is_lost = evaluated(scalar_ufunc(e, "equal", step, 0).value)
    stored = element if dtype is None else element_named(dtype)

    def point(at: Value) -> Scalar:
        times = convert(e, convert(e, Scalar(Element.i64, at), computing_type(element)), element)
        offset = scalar_ufunc(e, "multiply", times, step)
        fine = scalar_ufunc(e, "multiply", scalar_ufunc(e, "divide", times, divisor), span)
        value = scalar_ufunc(e, "add", choose(e, is_lost, fine, offset), first)
        value = choose(e, e.compare(ops.EQ, at, intervals), last, value) if has_end else value
        return scalar_ufunc(e, "floor", value) if is_integer(stored) else value

    points = _ramp(e, stored, count, point)
    if not static_bool(retstep, "`retstep`"):
        return points
    has_step = e.compare(ops.SLT, ZERO, e.sub(count, int(has_end)))
    return points, choose(e, has_step, step, literal(element, float("nan")))


def _strong(value: object) -> Scalar:
    scalar = as_scalar(value)
    return Scalar(scalar.element, *scalar.parts)


def _ramp(e: Emitter, element: Element, count: Value, item: Callable[[Value], Scalar]) -> Array:
    def compute(index: Index) -> Scalar:
        return convert(e, item(index[0]), element)

    return recipes.deferred(e, element, as_shape(e, python_int(count), element), compute)
