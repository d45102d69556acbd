"""Python's built-in functions, and what iterating over a value gives."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial, reduce

import numpy as np

from fmatic.frontends.python.numpy.elementwise import operator, scalar_ufunc
from fmatic.frontends.python.refusals import BadIndex, BadType, BadValue
from fmatic.frontends.python.values import recipes
from fmatic.frontends.python.values.emitter import Emitter
from fmatic.frontends.python.values.indexing import checked, row, step_count
from fmatic.frontends.python.values.kinds import (
    ONE,
    ZERO,
    Array,
    Counted,
    Scalar,
    describe,
    is_number,
    is_sequence,
    python_int,
)
from fmatic.frontends.python.values.scalars import (
    PYTHON_TYPES,
    as_index,
    as_scalar,
    choose,
    convert,
    promoted,
    static_bool,
    truth,
)
from fmatic.ir import ops
from fmatic.ir.core import FALSE, TRUE, Region, Value, i64, known_int
from fmatic.ir.dtypes import dtype_of
from fmatic.ir.errors import CompileError
from fmatic.ir.signature import Element

MOST_UNROLLED = 4096  # items that are taken one by one while compiling


def iterated(e: Emitter, value: object) -> Counted | Sequence[object]:
    if isinstance(value, Counted) or is_sequence(value):
        return value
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
        found = choose(e, e.integer(ops.EQ, position, place), item, found)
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
    return TRUE if value else FALSE


def python_bool(value: Value) -> bool | Scalar:
    known = known_int(value)
    return Scalar(Element.bool, value, weak=True) if known is None else bool(known)


def _only_element(e: Emitter, array: Array, advice: str) -> Scalar:
    if any(extent is not ONE for extent in array.shape):
        raise BadValue("an array of several elements is not one number", advice=advice)
    return recipes.load(e, array, [ZERO] * array.rank)


def _number(e: Emitter, value: object) -> Scalar:
    return _only_element(e, value, "") if isinstance(value, Array) else as_scalar(value)


def range_(e: Emitter, *bounds: object) -> Counted:
    if not 1 <= len(bounds) <= 3:
        raise BadType(f"`range` takes one to three arguments, not {len(bounds)}")
    given = [as_index(e, bound, "an argument of `range`") for bound in bounds]
    start, stop, step = [*(given if given[1:] else [ZERO, *given]), ONE][:3]
    if step is ZERO:
        raise BadValue("the step of a range must not be zero")
    e.require(e.compare(ops.NE, step, ZERO), "ValueError", "range() arg 3 must not be zero")
    count = step_count(e, start, stop, step)
    return Counted(count, lambda position: python_int(e.add(start, e.mul(position, step))))


def enumerate_(e: Emitter, iterable: object, start: object = 0) -> object:
    items, first = iterated(e, iterable), as_index(e, start)
    if not isinstance(items, Counted):
        return [(python_int(e.add(first, n)), item) for n, item in enumerate(items)]
    return Counted(items.count, lambda at: (python_int(e.add(first, at)), items.item(at)), [items])


def zip_(e: Emitter, *iterables: object, strict: object = False) -> object:
    sources = [_counted(e, iterable) for iterable in iterables]
    counts = [source.count for source in sources]
    for count in counts[1:] if static_bool(strict, "`strict`") else ():
        recipes.agreed(e, e.greatest(counts[0], ZERO), e.greatest(count, ZERO), "a strict `zip`")
    count = reduce(e.least, counts) if counts else ZERO
    zipped = Counted(count, lambda at: tuple(source.item(at) for source in sources), sources)
    holds_objects = any(is_sequence(x) and not all(map(is_number, x)) for x in iterables)
    is_static = all(map(is_sequence, iterables)) or holds_objects
    return items_of(e, zipped) if is_static and known_int(count) is not None else zipped


def reversed_(e: Emitter, sequence: object) -> object:
    items = iterated(e, sequence)
    if not isinstance(items, Counted):
        return items[::-1]
    return Counted(items.count, lambda at: items.item(e.sub(e.sub(items.count, 1), at)), [items])


def len_(e: Emitter, value: object) -> object:
    return python_int(e.greatest(_counted(e, value).count, ZERO))


def _fold(
    e: Emitter, items: Counted, start: Scalar, step: Callable[[Scalar, object], Scalar]
) -> Scalar:
    """In order, in the type that the first step gives."""
    with e.at(Region()):
        e.loop_depth += 1
        model = step(start, items.item(ZERO))
    first = convert(e, start, model.element)
    loop = e.counting(items.count, first.parts)
    with e.inside(loop.regions[0]) as (position, *carried):
        total = step(Scalar(model.element, *carried, weak=model.weak), items.item(position))
        e.yield_(*total.parts)
    e.loop_depth -= 1
    return Scalar(model.element, *loop.results, weak=model.weak)


def _is_long(value: object) -> bool:
    return isinstance(value, Counted) or (isinstance(value, Array) and value.rank == 1)


def _extreme(beats: str, e: Emitter, *values: object) -> object:
    """The first of the least or greatest, as Python finds it."""

    def better(best: Scalar, item: object) -> Scalar:
        other = as_scalar(item)
        element, weak = promoted([best, other]), best.weak and other.weak
        if element is Element.i64:
            pick = e.least if beats == "less" else e.greatest
            wide = [convert(e, x, element).value for x in (best, other)]
            return Scalar(element, pick(*wide), weak=weak)
        return choose(e, scalar_ufunc(e, beats, other, best).value, other, best)

    if len(values) == 1 and _is_long(values[0]):
        items = _counted(e, values[0])
        e.require(e.compare(ops.SLT, ZERO, items.count), "ValueError", "the sequence is empty")
        return _fold(e, items, as_scalar(items.item(ZERO)), better)
    first, *others = (items_of(e, values[0]) if len(values) == 1 else values) or [None]
    if isinstance(first, Array) or any(isinstance(other, Array) for other in others):
        raise BadType("`min` and `max` compare numbers", advice="Use `np.minimum`, `np.maximum`.")
    return reduce(better, others, as_scalar(first))


min_ = partial(_extreme, "less")
max_ = partial(_extreme, "greater")


def sum_(e: Emitter, iterable: object, start: object = 0) -> object:
    def add(total: Scalar, item: object) -> Scalar:
        return as_scalar(operator(e, "add", total, item))

    if _is_long(iterable):
        return _fold(e, _counted(e, iterable), as_scalar(start), add)
    return reduce(partial(operator, e, "add"), items_of(e, iterable), start)


def _quantifier(code: ops.Opcode, e: Emitter, iterable: object) -> object:
    def step(so_far: Scalar, item: object) -> Scalar:
        return Scalar(Element.bool, e.apply(code, so_far.value, condition(e, item)), weak=True)

    start = as_scalar(code is ops.AND)
    if _is_long(iterable):
        return _fold(e, _counted(e, iterable), start, step)
    return reduce(step, items_of(e, iterable), start)


any_ = partial(_quantifier, ops.OR)
all_ = partial(_quantifier, ops.AND)


def python_number(element: Element, e: Emitter, value: object = 0) -> Scalar:
    """`int`, `float` and `bool`."""
    number = _number(e, value)
    if number.element.parts > element.parts and element is not Element.bool:
        raise BadType("a complex number has no one real value", advice="Use `.real` or `abs`.")
    return convert(e, number, element, weak=True)


def complex_(e: Emitter, real: object = 0, imag: object = None) -> Scalar:
    if imag is None:
        return python_number(Element.c128, e, real)
    parts = [python_number(Element.f64, e, part).value for part in (real, imag)]
    return Scalar(Element.c128, *parts, weak=True)


def item(e: Emitter, a: object) -> Scalar:
    number = _number(e, a)
    kind = type(np.zeros((), dtype_of(number.element)).item())
    return python_number(next(x for x, type in PYTHON_TYPES.items() if type is kind), e, number)


def rounded(name: str, e: Emitter, x: object) -> Scalar:
    """`round`, `math.floor` and their like, which give a Python integer."""
    number = _number(e, x)
    if number.element.part.is_float:
        number = scalar_ufunc(e, name, number)
    return python_number(Element.i64, e, number)


def isinstance_(e: Emitter, value: object, kinds: object) -> bool:
    if not isinstance(kinds, (type, tuple)):
        raise CompileError("`isinstance` takes a class or a tuple of classes")
    kind = type(value)
    if isinstance(value, Scalar):
        kind = PYTHON_TYPES.get(value.element, int) if value.weak else dtype_of(value.element).type
    return issubclass(np.ndarray if isinstance(value, Array) else kind, kinds)
