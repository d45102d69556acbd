"""Sums, extremes and the other functions that fold an array along some of its axes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from fmatic.frontends.python.derivatives.steering import steered
from fmatic.frontends.python.numpy.creation import (
    as_array,
    as_operand,
    converted,
    in_type,
    with_rank,
)
from fmatic.frontends.python.numpy.elementwise import scalar_ufunc, ufunc
from fmatic.frontends.python.numpy.products import into_exactly
from fmatic.frontends.python.numpy.reshaping import in_line
from fmatic.frontends.python.numpy.shapes import (
    axis_number,
    axis_numbers,
    diagonal,
    part_of,
    strict_axes,
)
from fmatic.frontends.python.numpy.short_sums import short_sum
from fmatic.frontends.python.refusals import BadType
from fmatic.frontends.python.values import layouts, masks, recipes
from fmatic.frontends.python.values.emitter import Emitter
from fmatic.frontends.python.values.kinds import (
    ONE,
    ZERO,
    Array,
    Index,
    Operand,
    Scalar,
    is_sequence,
    python_int,
)
from fmatic.frontends.python.values.maps import mapped
from fmatic.frontends.python.values.scalars import (
    KINDS,
    choose,
    computing_type,
    convert,
    element_named,
    is_integer,
    limits,
    literal,
    promoted,
    static_bool,
)
from fmatic.ir import ops
from fmatic.ir.core import FREE_ORDER, Value
from fmatic.ir.dtypes import dtype_of
from fmatic.ir.signature import Element

_SHORT_SEARCH = 64  # elements; such rows are searched several at a time, one to a lane

State = Sequence[Scalar]
Step = Callable[[State, Scalar, Index], State]  # from the next element and its place in the fold


def _axes(e: Emitter, array: Array, axis: object) -> list[int]:
    """An array with no axes may be folded along the first or the last."""
    if not (array.rank or axis is None or is_sequence(axis)):
        return axis_numbers(e, strict_axes(axis), 1)[:0]
    return axis_numbers(e, strict_axes(axis), array.rank)


def _folded(
    e: Emitter,
    array: Array,
    axis: object,
    keepdims: object,
    start: State,
    step: Step,
    element: Element,
) -> Operand:
    """The result is the last of the state, converted to `element`."""
    axes = sorted(_axes(e, array, axis))
    skipped = array.rank - len(axes)

    def run(source: Array, index: Index, state: State = start) -> State:
        if len(index) == array.rank:
            return step(state, recipes.load(e, source, index), index[skipped:])
        name = f"axis{axes[len(index) - skipped]}"
        loop = e.counting(source.shape[len(index)], [p for x in state for p in x.parts], name)
        with e.inside(loop.regions[0]) as (position, *carried):
            after = run(source, [*index, position], _restated(state, carried))
            e.yield_(*(part for scalar in after for part in scalar.parts))
        return _restated(state, loop.results)

    return _reduced(e, array, axis, keepdims, lambda *at: run(*at)[-1], element)


def _reduced(
    e: Emitter,
    array: Array,
    axis: object,
    keepdims: object,
    fold: Callable[[Array, Index], Scalar],
    element: Element,
) -> Operand:
    """`fold` takes the array with the folded axes last, and the subscripts of the others."""
    axes = sorted(_axes(e, array, axis))
    kept = [number for number in range(array.rank) if number not in axes]
    recipes.store_shared(e, array)
    source = array.permuted(kept + axes)

    def compute(index: Index) -> Scalar:
        return convert(e, fold(source, list(index)), element)

    keeps = static_bool(keepdims, "`keepdims`")
    if not kept and not (keeps and axes):
        return compute(())
    shape = source.shape[: len(kept)]
    order = layouts.iteration_order(e, [array]).of(kept) if kept[1:] else None
    result = recipes.deferred(e, element, shape, compute, [array], recipes.COSTLY, order)
    if not keeps:
        return result
    steps = dict(zip(kept, result.steps, strict=True))
    shape = tuple(ONE if n in axes else extent for n, extent in enumerate(array.shape))
    return result.viewed(shape, [steps.get(n, ()) for n in range(array.rank)])


def _restated(state: State, parts: Sequence[Value]) -> State:
    rest = iter(parts)
    return [Scalar(x.element, *(next(rest) for _ in x.parts)) for x in state]


def _combined(
    e: Emitter,
    name: str,
    array: Array,
    axis: object,
    keepdims: object,
    start: Scalar,
    element: Element,
) -> Operand:
    """By the ufunc `name`, of which `start` is the identity."""

    def step(state: State, x: Scalar, index: Index) -> State:
        flags = e.flags
        e.flags |= FREE_ORDER
        total = scalar_ufunc(e, name, state[0], convert(e, x, state[0].element))
        e.flags = flags
        return [total]

    # 1 + 0j is no identity for an infinity.
    pick = None if name == "multiply" and start.element.parts == 2 else masks.pick_of(array)
    if pick and _axes(e, array, axis) and not static_bool(keepdims, "`keepdims`"):
        array, axis = masks.filled(e, pick, start), None
    return _folded(e, array, axis, keepdims, [start], step, element)


def _total_type(array: Array, dtype: object) -> Element:
    if dtype is not None:
        return element_named(dtype)
    return {"b": Element.i64, "i": Element.i64, "u": Element.u64}.get(
        KINDS[array.element], array.element
    )


def _total(
    name: str,
    e: Emitter,
    a: object,
    axis: object = None,
    dtype: object = None,
    out: object = None,
    keepdims: object = False,
) -> Operand:
    array = as_array(e, a)
    element = _total_type(array, dtype)
    if dtype is None and isinstance(out, Array):
        element = promoted([out, array])
    if computing_type(element) is not element:
        array = as_array(e, in_type(e, array, element))
    axes = _axes(e, array, axis)
    if name == "add" and (fold := short_sum(e, array, axes, computing_type(element))):
        return into_exactly(e, out, _reduced(e, array, axis, keepdims, fold.total, element))
    start = literal(computing_type(element), name == "multiply")
    return into_exactly(e, out, _combined(e, name, array, axis, keepdims, start, element))


sum_ = partial(_total, "add")
prod = partial(_total, "multiply")


def _count(e: Emitter, array: Array, axis: object) -> Value:
    return e.product([array.shape[number] for number in _axes(e, array, axis)])


def _mean_type(array: Array, dtype: object = None) -> Element:
    exact = dtype is None and not array.element.part.is_float
    return Element.f64 if exact else _total_type(array, dtype)


def mean(
    e: Emitter,
    a: object,
    axis: object = None,
    dtype: object = None,
    out: object = None,
    keepdims: object = False,
) -> Operand:
    array = as_array(e, a)
    element = _mean_type(array, dtype)
    if dtype is None and isinstance(out, Array) and array.element.part.bits > 16:
        element = promoted([out, Scalar(element)])
    axis_numbers(e, strict_axes(axis), array.rank)
    total = sum_(e, array, axis, computing_type(element).numpy_name, keepdims=keepdims)
    quotient = ufunc(e, "divide", total, python_int(_count(e, array, axis)))
    return into_exactly(e, out, in_type(e, quotient, element))


def _squared_size(e: Emitter, x: Operand) -> Operand:
    squares = [ufunc(e, "square", part_of(e, x, part)) for part in range(x.element.parts)]
    return ufunc(e, "add", *squares) if squares[1:] else squares[0]


def var(
    e: Emitter, a: object, axis: object = None, *, ddof: object = 0, keepdims: object = False
) -> Operand:
    array = as_array(e, a)
    recipes.store_if_costly(e, array)
    deviation = ufunc(e, "subtract", array, mean(e, array, axis, keepdims=axis is not None))
    squares = _squared_size(e, deviation)
    # A 16-bit float holds neither the count nor, often, the sum.
    total = sum_(e, squares, axis, computing_type(squares.element).numpy_name, keepdims=keepdims)
    freedom = scalar_ufunc(e, "subtract", python_int(_count(e, array, axis)), ddof)
    freedom = convert(e, scalar_ufunc(e, "maximum", freedom, 0), Element.f64, weak=True)
    return in_type(e, ufunc(e, "divide", total, freedom), squares.element)


def std(
    e: Emitter, a: object, axis: object = None, *, ddof: object = 0, keepdims: object = False
) -> Operand:
    return ufunc(e, "sqrt", var(e, a, axis, ddof=ddof, keepdims=keepdims))


def _farthest(e: Emitter, array: Array, axis: object, is_least: bool) -> Scalar:
    """A start that any element equals or beats. There has to be one."""
    is_filled = e.compare(ops.SLT, ZERO, _count(e, array, axis))
    e.require(is_filled, "ValueError", "an empty array has no minimum or maximum")
    element = computing_type(array.element)
    if is_integer(element):
        return literal(element, limits(element)[-1 if is_least else 0])
    return literal(element, is_least if element is Element.bool else math.inf * (2 * is_least - 1))


def _extreme(
    name: str,
    e: Emitter,
    a: object,
    axis: object = None,
    out: object = None,
    keepdims: object = False,
) -> Operand:
    array = as_array(e, a)
    start = _farthest(e, array, axis, name == "minimum")
    found = _combined(e, name, array, axis, keepdims, start, array.element)
    if e.derivatives and array.element.part.is_float:
        extremes = _combined(e, name, array, axis, True, start, array.element)
        found = as_operand(e, steered(e, found, _mean_of_ties(e, array, extremes, axis, keepdims)))
    return into_exactly(e, out, found)


def _mean_of_ties(
    e: Emitter, array: Array, extremes: Operand, axis: object, keepdims: object
) -> Operand:
    """The elements that tie for an extreme share its derivative equally."""

    def kept(is_tie: Scalar, x: Scalar) -> Scalar:
        return choose(e, is_tie.value, x, literal(x.element, 0))

    recipes.store_unless_repeatable(e, array)
    ties = ufunc(e, "equal", array, extremes)
    total = sum_(e, mapped(e, array.element, kept, [ties, array]), axis, keepdims=keepdims)
    return ufunc(
        e, "divide", total, sum_(e, ties, axis, dtype_of(array.element), keepdims=keepdims)
    )


min_ = partial(_extreme, "minimum")
max_ = partial(_extreme, "maximum")


def _place_of_extreme(
    is_least: bool, e: Emitter, a: object, axis: object = None, *, keepdims: object = False
) -> Operand:
    """The first place of the extreme, or of a NaN."""
    array = as_array(e, a)
    if is_sequence(axis):
        raise BadType("`argmin` and `argmax` take one axis, or None")
    axes = _axes(e, array, axis)
    extents = [array.shape[number] for number in axes]

    def is_unbeaten(x: Scalar, other: Scalar) -> Scalar:
        holds = scalar_ufunc(e, "less_equal" if is_least else "greater_equal", x, other)
        return scalar_ufunc(e, "logical_or", holds, scalar_ufunc(e, "not_equal", x, x))

    def flat(index: Index) -> Scalar:
        place: Value = ZERO
        for position, extent in zip(index, extents, strict=True):
            place = e.add(e.mul(place, extent), position)
        return Scalar(Element.i64, place)

    def step(state: State, x: Scalar, index: Index) -> State:
        """NaNs are followed apart, so that the next comparison waits for only one before it."""
        best, place, nan, _ = state
        beats = scalar_ufunc(e, "less" if is_least else "greater", x, best).value
        best, place = choose(e, beats, x, best), choose(e, beats, flat(index), place)
        if not x.element.part.is_float:
            return [best, place, nan, place]
        is_nan = scalar_ufunc(e, "not_equal", x, x).value
        nan = scalar_ufunc(e, "minimum", nan, choose(e, is_nan, flat(index), none))
        return [best, place, nan, choose(e, e.compare(ops.EQ, nan.value, none.value), place, nan)]

    if array.rank - 1 not in axes or (e.typical(extents[-1]) or 0) <= _SHORT_SEARCH:
        first, none = literal(Element.i64, 0), literal(Element.i64, limits(Element.i64)[-1])
        start = [_farthest(e, array, axis, is_least), first, none, first]
        return _in_c_order(e, _folded(e, array, axis, keepdims, start, step, Element.i64))

    # Two reductions that vectorise, in place of one recurrence that does not.
    recipes.store_unless_repeatable(e, array)
    extreme = (min_ if is_least else max_)(e, array, axis, keepdims=axis is not None)
    hits = as_array(e, mapped(e, Element.bool, is_unbeaten, [array, extreme]))
    last = Scalar(Element.i64, e.sub(e.product(extents), 1))

    def earliest(state: State, hit: Scalar, index: Index) -> State:
        return [scalar_ufunc(e, "minimum", state[0], choose(e, hit.value, flat(index), last))]

    return _in_c_order(e, _folded(e, hits, axis, keepdims, [last], earliest, Element.i64))


def _in_c_order(e: Emitter, result: Operand) -> Operand:
    if isinstance(result, Array) and not layouts.is_contiguous(e, result):
        return recipes.snapshot(e, result)
    return result


argmin = partial(_place_of_extreme, True)
argmax = partial(_place_of_extreme, False)


def any_(e: Emitter, a: object, axis: object = None, *, keepdims: object = False) -> Operand:
    return sum_(e, a, axis, bool, keepdims=keepdims)


def all_(e: Emitter, a: object, axis: object = None, *, keepdims: object = False) -> Operand:
    return prod(e, a, axis, bool, keepdims=keepdims)


_COUNT_IS_PYTHONS = not hasattr(np.count_nonzero(1), "dtype")  # before NumPy 2.3


def count_nonzero(
    e: Emitter, a: object, axis: object = None, *, keepdims: object = False
) -> Operand:
    count = sum_(e, converted(e, as_array(e, a), Element.bool), axis, keepdims=keepdims)
    if _COUNT_IS_PYTHONS and axis is None and isinstance(count, Scalar):
        return Scalar(count.element, count.value, weak=True)
    return count


def trace(
    e: Emitter, a: object, offset: object = 0, axis1: object = 0, axis2: object = 1
) -> Operand:
    return sum_(e, diagonal(e, a, offset, axis1, axis2), -1)


def sum_of_squares(e: Emitter, x: object, axis: object, keepdims: object) -> Operand:
    array = as_array(e, x)
    if fold := short_sum(e, array, _axes(e, array, axis), array.element, squares=True):
        return _reduced(e, array, axis, keepdims, fold.total, array.element)
    flags = e.flags
    e.flags |= FREE_ORDER
    squares = _squared_size(e, array)
    e.flags = flags
    return sum_(e, squares, axis, keepdims=keepdims)


def _running(name: str, e: Emitter, a: object, axis: object = None, dtype: object = None) -> Array:
    array = in_line(e, a) if axis is None else with_rank(as_array(e, a), 1)
    along = axis_number(e, 0 if axis is None else strict_axes(axis), array.rank)
    order = layouts.iteration_order(e, [array])
    is_total = name in ("add", "multiply")
    element = _total_type(array, dtype) if is_total or dtype is not None else array.element
    result = recipes.allocate(e, element, array.shape, order)
    # Unlike +0, -0 leaves any first element as it is.
    start = literal(result.element, 1 if name == "multiply" else complex(-0.0, -0.0))
    with e.nest(array.shape[:along] + array.shape[along + 1 :]) as outer:
        loop = e.counting(array.shape[along], start.parts)
        with e.inside(loop.regions[0]) as (position, *carried):
            index = [*outer[:along], position, *outer[along:]]
            x = convert(e, recipes.load(e, array, index), result.element)
            total = scalar_ufunc(e, name, Scalar(result.element, *carried), x)
            # Other functions have no such start, and 1 + 0j times an infinity is a NaN.
            if not is_total or (name == "multiply" and x.element.parts == 2):
                total = choose(e, e.compare(ops.EQ, position, ZERO), x, total)
            recipes.store(e, result, index, total)
            e.yield_(*total.parts)
    return result


cumsum = partial(_running, "add")
cumprod = partial(_running, "multiply")

_REDUCTIONS: dict[str, Callable[..., Operand]] = {
    "add": sum_,
    "multiply": prod,
    "minimum": min_,
    "maximum": max_,
    "logical_and": all_,
    "logical_or": any_,
}
_ACCUMULATIONS = ("add", "multiply", "minimum", "maximum", "fmin", "fmax")


def reduce(
    name: str, e: Emitter, array: object, axis: object = 0, *, keepdims: object = False
) -> Operand:
    """`np.add.reduce` and its like."""
    if name not in _REDUCTIONS:
        raise BadType(f"in a kernel, only these have `reduce`: {', '.join(_REDUCTIONS)}")
    return _REDUCTIONS[name](e, array, axis, keepdims=keepdims)


def accumulate(name: str, e: Emitter, array: object, axis: object = 0) -> Array:
    if name not in _ACCUMULATIONS:
        raise BadType(f"in a kernel, only these have `accumulate`: {', '.join(_ACCUMULATIONS)}")
    if not as_array(e, array).rank or axis is None:
        raise BadType("`accumulate` takes an array, and one of its axes")
    return _running(name, e, array, axis)
