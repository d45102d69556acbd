"""Python's built-in functions, and what iterating over a value gives."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial, reduce
from types import UnionType

import numpy as np

from fmatic.analysis.intervals import Interval
from fmatic.frontends.python.numbers import integers, reals
from fmatic.frontends.python.numpy.elementwise import operator, scalar_ufunc
from fmatic.frontends.python.refusals import BadIndex, BadType, BadValue
from fmatic.frontends.python.values import recipes
from fmatic.frontends.python.values.either import (
    Layout,
    by_case,
    by_value,
    either,
    final_values,
    only_if,
)
from fmatic.frontends.python.values.emitter import Emitter
from fmatic.frontends.python.values.indexing import checked, row, step_count
from fmatic.frontends.python.values.kinds import (
    ONE,
    ZERO,
    Array,
    Container,
    Counted,
    Records,
    Scalar,
    definite,
    describe,
    is_number,
    is_sequence,
    python_int,
)
from fmatic.frontends.python.values.scalars import (
    PYTHON_TYPES,
    as_index,
    as_scalar,
    cases_of,
    convert,
    holds_every,
    limits,
    static_bool,
    truth,
)
from fmatic.ir import ops
from fmatic.ir.core import FALSE, TRUE, Region, Value, i64, known_int
from fmatic.ir.dtypes import dtype_of
from fmatic.ir.errors import CompileError
from fmatic.ir.signature import Element
from fmatic.late import load

MOST_UNROLLED = 4096  # items that are taken one by one while compiling
_ABSENT = object()


def iterated(e: Emitter, value: object) -> Counted | Sequence[object]:
    if isinstance(value := definite(e, value), Records):
        found: Counted | Sequence[object] = load("frontends.python.values.records:iterated")(
            e, value
        )
        return found
    if isinstance(value, Counted) and value.recount:
        return Counted(value.recount(), value.item, value.sources, value.recount)
    if isinstance(value, Counted) or is_sequence(value):
        return value
    if isinstance(value, Container):
        return value.iterated(e)
    if isinstance(value, Array) and value.rank:
        return Counted(value.shape[0], partial(row, e, value), [value])
    raise BadType(f"{describe(value)} cannot be iterated over in a kernel")


def items_of(e: Emitter, value: object) -> Sequence[object]:
    """Every item, one by one."""
    items = iterated(e, value)
    if not isinstance(items, Counted):
        return items
    count = known_int(items.count)
    if count is None or count > MOST_UNROLLED:
        cause = f"the number of items must be known when compiling, and at most {MOST_UNROLLED}"
        raise e.unknown(items.count, cause, "Write a `for` loop, or an array expression.")
    if isinstance(value, Array):
        recipes.store_if_costly(e, value)
    return [items.item(i64(position)) for position in range(count)]


def _counted(e: Emitter, value: object) -> Counted:
    items = iterated(e, value)
    if isinstance(items, Counted):
        return items
    return Counted(i64(len(items)), partial(picked, e, items), items)


def picked(e: Emitter, items: Sequence[object], position: Value) -> object:
    """The item at a position that is in range."""
    known = known_int(position)
    if known is not None or len(items) == 1:
        return items[known or 0]
    rows = list(filter(is_sequence, items))
    if rows and len(rows) == len(items) and len(set(map(len, rows))) == 1:
        return tuple(picked(e, column, position) for column in zip(*rows, strict=True))
    if not all(is_number(item) or isinstance(item, Scalar) for item in items):
        raise e.unknown(
            position,
            "only a tuple of numbers takes an index that is not known when compiling",
            "Loop over the tuple itself, or stack its arrays into one.",
        )
    found, *others = map(as_scalar, items or [0])
    for place, item in enumerate(others, 1):
        found = either(e, e.integer(ops.EQ, position, place), item, found)
    return found


def indexed(e: Emitter, items: Counted | Sequence[object], index: object) -> object:
    counted = _counted(e, items)
    position = checked(e, as_index(e, index), e.greatest(counted.count, ZERO), 0)
    known = known_int(position)
    if known is not None and not isinstance(items, Counted) and not 0 <= known < len(items):
        raise BadIndex(f"this index is out of range for {describe(items)}")
    return counted.item(position)


def condition(e: Emitter, value: object) -> Value:
    """Whether `value` is true."""
    if isinstance(value, Array):
        value = _only_element(e, value, "Use `.any()` or `.all()`.")
    if isinstance(value, Scalar):
        return truth(e, value)
    if isinstance(value, Counted):
        return e.compare(ops.SLT, ZERO, value.count)
    if isinstance(value, Container):
        return e.compare(ops.SLT, ZERO, value.length(e))
    return TRUE if value else FALSE


def python_bool(value: Value) -> bool | Scalar:
    known = known_int(value)
    return Scalar(Element.bool, value, weak=True) if known is None else bool(known)


def _only_element(e: Emitter, array: Array, advice: str) -> Scalar:
    if any(extent is not ONE for extent in array.shape):
        raise BadValue("an array of several elements is not one number", advice=advice)
    return recipes.load(e, array, [ZERO] * array.rank)


def number_in(e: Emitter, value: object) -> Scalar:
    return _only_element(e, value, "") if isinstance(value, Array) else as_scalar(value)


def range_(e: Emitter, *bounds: object) -> Counted:
    if not 1 <= len(bounds) <= 3:
        raise BadType(f"`range` takes one to three arguments, not {len(bounds)}")
    given = [_bound(e, bound) for bound in bounds]
    start, stop, step = [*(given if given[1:] else [ZERO, *given]), ONE][:3]
    if step is ZERO:
        raise BadValue("the step of a range must not be zero")
    e.require(e.compare(ops.NE, step, ZERO), "ValueError", "range() arg 3 must not be zero")
    count = step_count(e, start, stop, step)
    ends = [e.intervals.of(end) for end in (start, stop)]
    least, most = e.intervals.of(step)
    low = ends[0].low if least > 0 else min(ends[0].low, ends[1].low + 1)
    high = ends[0].high if most < 0 else max(ends[0].high, ends[1].high - 1)
    if least > 0 or most < 0:
        low, high = (low, ends[1].high - 1) if least > 0 else (ends[1].low + 1, high)

    def item(position: Value) -> object:
        value = e.add(start, e.mul(position, step))
        if value.op and value is not position and value is not start:
            e.ledger.bounds[value] = Interval(low, high)
        return python_int(value)

    return progression(e, count, start, step, item)


def progression(
    e: Emitter,
    count: Value,
    start: Value,
    step: Value,
    item: Callable[[Value], object] | None = None,
) -> Counted:
    items = Counted(count, item or (lambda at: python_int(e.add(start, e.mul(at, step)))))
    items.progression = start, step
    return items


def _bound(e: Emitter, value: object) -> Value:
    if isinstance(value, (int, np.integer)) and int(value) in limits(Element.i64):
        return i64(int(value))
    as_index(e, value, "an argument of `range`")
    return convert(e, python_number(Element.i64, e, value), Element.i64).value


def enumerate_(e: Emitter, iterable: object, start: object = 0) -> object:
    items, first = iterated(e, iterable), integers.python(_bound(e, start))

    def number(position: Value) -> object:
        total = integers.add(e, first, integers.python(position))
        return python_int(total.value) if total.element is Element.i64 else total

    if not isinstance(items, Counted):
        return [(number(i64(n)), item) for n, item in enumerate(items)]
    return Counted(items.count, lambda at: (number(at), items.item(at)), [items], items.recount)


def zip_(e: Emitter, *iterables: object, strict: object = False) -> object:
    sources = [_counted(e, iterable) for iterable in iterables]
    counts = [source.count for source in sources]
    for count in counts[1:] if static_bool(strict, "`strict`") else ():
        recipes.agreed(e, e.greatest(counts[0], ZERO), e.greatest(count, ZERO), "a strict `zip`")
    count = reduce(e.least, counts) if counts else ZERO
    zipped = Counted(count, lambda at: tuple(source.item(at) for source in sources), sources)
    if any(source.recount for source in sources):
        zipped.recount = lambda: reduce(
            e.least, (x.recount() if x.recount else x.count for x in sources)
        )
    holds_objects = any(is_sequence(x) and not all(map(is_number, x)) for x in iterables)
    is_static = all(map(is_sequence, iterables)) or holds_objects
    return items_of(e, zipped) if is_static and known_int(count) is not None else zipped


def reversed_(e: Emitter, sequence: object) -> object:
    items = iterated(e, sequence)
    if not isinstance(items, Counted):
        return items[::-1]
    last = e.sub(items.count, 1)
    result = Counted(items.count, lambda at: items.item(e.sub(last, at)), [items])
    if items.progression:
        start, step = items.progression
        result.progression = e.add(start, e.mul(last, step)), e.sub(0, step)
    return result


def len_(e: Emitter, value: object) -> object:
    count = value.length(e) if isinstance(value, Container) else _counted(e, value).count
    return python_int(e.greatest(count, ZERO))


def _fold(
    e: Emitter, items: Counted, start: Scalar, step: Callable[[Scalar, object], Scalar]
) -> Scalar:
    """In order. The loop is built again until the types that it carries have settled."""
    seen, own = [start], set[Value]()
    e.loop_depth += 1
    while True:
        layout = Layout(seen, [start], own)
        with e.at(attempt := Region()):
            loop = e.counting(items.count, layout.pack(e, start))
        position, *carried = loop.regions[0].params
        own.update(carried)
        with e.at(loop.regions[0]):
            seen.append(step(layout.unpack(iter(carried)), items.item(position)))
            if Layout(seen, [start], own).form == layout.form:
                e.yield_(*layout.pack(e, seen[-1]))
                break
    e.loop_depth -= 1
    e.region.ops += attempt.ops
    return layout.unpack(iter(final_values(e, loop)))


def _is_long(value: object) -> bool:
    return isinstance(value, (Counted, Container)) or (isinstance(value, Array) and value.rank == 1)


def _extreme(beats: str, e: Emitter, *values: object, default: object = _ABSENT) -> object:
    """The first of the least or greatest, as Python finds it."""

    def better(best: Scalar, item: object) -> Scalar:
        other = as_scalar(item)
        found = either(e, condition(e, operator(e, beats, other, best)), other, best)
        elements = {case.element for x in (best, other) for case in cases_of(x)}
        if found.element is Element.i64 and all(holds_every(Element.i64, x) for x in elements):
            pick = e.least if beats == "less" else e.greatest
            found.parts = (pick(*(convert(e, x, Element.i64).value for x in (best, other))),)
        return found

    if len(values) != 1 and (not values or default is not _ABSENT):
        raise BadType("`min` and `max` take several numbers, or one sequence and a default")
    if len(values) == 1 and _is_long(values[0]):
        items = _counted(e, values[0])
        has_items = e.compare(ops.SLT, ZERO, items.count)

        def found() -> Scalar:
            return _fold(e, items, as_scalar(items.item(ZERO)), better)

        if default is _ABSENT:
            e.require(has_items, "ValueError", "the sequence is empty")
            return found()
        return either(e, has_items, only_if(e, has_items, found), as_scalar(default))
    candidates = items_of(e, values[0]) if len(values) == 1 else values
    if not candidates and default is _ABSENT:
        raise BadValue("the sequence is empty")
    if any(isinstance(x, Array) for x in candidates):
        raise BadType("`min` and `max` compare numbers", advice="Use `np.minimum`, `np.maximum`.")
    return reduce(better, candidates[1:], as_scalar(candidates[0])) if candidates else default


min_ = partial(_extreme, "less")
max_ = partial(_extreme, "greater")


def sum_(e: Emitter, iterable: object, start: object = 0) -> object:
    def add(total: Scalar, item: object) -> Scalar:
        return as_scalar(operator(e, "add", total, item))

    if _is_long(iterable):
        return _fold(e, _counted(e, iterable), as_scalar(start), add)
    terms = items_of(e, iterable)
    if any(map(is_sequence, [start, *terms])):
        raise BadType("in a kernel, `sum` adds numbers and arrays", advice="Write a `for` loop.")
    return reduce(partial(operator, e, "add"), terms, start)


def _quantifier(code: ops.Opcode, e: Emitter, iterable: object) -> object:
    def step(so_far: Scalar, item: object) -> Scalar:
        return Scalar(Element.bool, e.apply(code, so_far.value, condition(e, item)), weak=True)

    start = as_scalar(code is ops.AND)
    if _is_long(iterable):
        return _fold(e, _counted(e, iterable), start, step)
    return reduce(step, items_of(e, iterable), start)


any_ = partial(_quantifier, ops.OR)
all_ = partial(_quantifier, ops.AND)


def python_number(element: Element, e: Emitter, value: object = 0, /) -> Scalar:
    """`int`, `float` and `bool`."""
    number = number_in(e, value)
    if number.element.parts > element.parts and element is not Element.bool:
        raise BadType("a complex number has no one real value", advice="Use `.real` or `abs`.")
    if element is Element.i64:
        return by_case(e, partial(reals.whole_part, e), [by_value(e, number)])
    return convert(e, number, element, weak=True)


def complex_(e: Emitter, real: object = 0, imag: object = None) -> Scalar:
    if imag is None:
        return python_number(Element.c128, e, real)
    parts = [python_number(Element.f64, e, part).value for part in (real, imag)]
    return Scalar(Element.c128, *parts, weak=True)


def item(e: Emitter, a: object) -> Scalar:
    def converted(number: Scalar) -> Scalar:
        kind = type(np.zeros((), dtype_of(number.element)).item())
        return python_number(next(x for x, type in PYTHON_TYPES.items() if type is kind), e, number)

    return by_case(e, converted, [number_in(e, a)])


def rounded(name: str, e: Emitter, x: object) -> Scalar:
    """`round`, `math.floor` and their like, which give a Python integer."""

    def whole(number: Scalar) -> Scalar:
        is_float = number.element.part.is_float
        return python_number(Element.i64, e, scalar_ufunc(e, name, number) if is_float else number)

    return by_case(e, whole, [by_value(e, number_in(e, x))])


def isinstance_(e: Emitter, value: object, kinds: object, /) -> object:
    if not isinstance(kinds, (type, tuple, UnionType)):
        raise CompileError("`isinstance` takes a class or a tuple of classes")
    if isinstance(value, Container):
        return issubclass(value.kind, kinds)
    if not isinstance(value, Scalar):
        return issubclass(np.ndarray if isinstance(value, Array) else type(value), kinds)
    cases = cases_of(value)
    matches = [
        case.when
        for case in cases
        if issubclass(
            PYTHON_TYPES.get(case.element, int) if case.weak else dtype_of(case.element).type, kinds
        )
    ]
    if len(matches) in (0, len(cases)):
        return bool(matches)
    return python_bool(reduce(partial(e.apply, ops.OR), matches))
