"""`reshape`, `ravel` and their like, which give a view or a copy as the array's layout allows."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from fmatic.frontends.python.numpy.creation import as_array, as_extent, as_shape, asarray
from fmatic.frontends.python.refusals import BadType, BadValue
from fmatic.frontends.python.values import layouts, recipes
from fmatic.frontends.python.values.emitter import Emitter
from fmatic.frontends.python.values.extents import equal
from fmatic.frontends.python.values.indexing import row, unravelled
from fmatic.frontends.python.values.kinds import (
    ONE,
    ZERO,
    Array,
    Counted,
    Operand,
    Placement,
    Root,
    Scalar,
    Shape,
    is_sequence,
    whole,
)
from fmatic.frontends.python.values.scalars import element_named
from fmatic.ir import ops
from fmatic.ir.core import Value, i64, known_int
from fmatic.ir.signature import Element

Split = list[tuple[int, Value] | None]  # for each new axis, the old one that it walks, and how fast


def reshape(e: Emitter, a: object, /, shape: object, order: object = "C") -> Array:
    array = as_array(e, a)
    wanted = _completed(e, array, list(shape) if is_sequence(shape) else [shape])
    reading = _reading_order(e, array, layouts.letter(order, "C", "CFA"))
    if reading == layouts.c_order(array.rank) and layouts.letter(order, "C") != "F":
        return reshaped(e, array, wanted)
    backwards = layouts.f_order(len(wanted)).axes
    return reshaped(e, array.permuted(reading.axes), wanted[::-1]).permuted(backwards)


def reshape_method(e: Emitter, a: object, *shape: object, order: object = "C") -> Array:
    if not shape:
        raise BadType("`reshape` needs a shape")
    return reshape(e, a, shape[0] if len(shape) == 1 else shape, order)


def ravel(e: Emitter, a: object, order: object = "C") -> Array:
    """Unlike `reshape`, it copies whatever has gaps."""
    array = as_array(e, a)
    array = array.permuted(_reading_order(e, array, layouts.letter(order, "C")).axes)
    is_view = layouts.is_contiguous(e, array)
    return _or_copy(e, array, (e.product(array.shape),), is_view)


def flatten(e: Emitter, a: object, order: object = "C") -> Array:
    array = as_array(e, a)
    array = array.permuted(_reading_order(e, array, layouts.letter(order, "C")).axes)
    return _or_copy(e, array, (e.product(array.shape),), False)


def in_line(e: Emitter, a: object) -> Array:
    """The elements in C order, to be read at once: whether they are a copy does not matter."""
    array = as_array(e, a)
    shape = (e.product(array.shape),)
    return _view(e, array, shape)[0] or _or_copy(e, array, shape, False)


def flat(e: Emitter, a: object) -> Counted:
    """Each element is read when its turn comes."""
    array = as_array(e, a)
    size = e.product(array.shape)
    if line := _view(e, array, (size,))[0]:
        return Counted(size, lambda at: row(e, line, at), [line])
    return Counted(size, lambda at: recipes.load(e, array, unravelled(e, at, array.shape)), [array])


def ascontiguousarray(e: Emitter, a: object, dtype: object = None) -> Array:
    array = asarray(e, a, dtype, "C")
    return array if array.rank else ravel(e, array)


def reshaped(e: Emitter, array: Array, shape: Shape) -> Array:
    """In C order. The shape has the array's size."""
    view, is_known = _view(e, array, shape)
    if view and is_known:
        return view
    return _or_copy(e, array, shape, False if is_known else None)


def _or_copy(e: Emitter, array: Array, shape: Shape, is_view: bool | None) -> Array:
    if not is_view:
        array = recipes.snapshot(e, array) if is_view is False else recipes.view_or_copy(e, array)
    view = _view(e, array, shape)[0]
    assert view, "an array without gaps takes any shape"
    return view


def _reading_order(e: Emitter, array: Array, name: str) -> layouts.Order:
    order = (
        layouts.iteration_order(e, [array]) if name == "K" else layouts.named_order(e, array, name)
    )
    if not order.is_known:
        raise e.unknown(
            e.product(array.shape),
            f"what the order '{name}' means for this array is not known when compiling",
            "Write 'C' or 'F'.",
        )
    return order


def _view(e: Emitter, array: Array, shape: Shape) -> tuple[Array | None, bool]:
    """A view with this shape if our memory allows one, and whether NumPy surely does the same."""
    long = [axis for axis, extent in enumerate(array.shape) if extent is not ONE]
    split = _split(e, [array.shape[axis] for axis in long], shape, e.same)
    if split is not None:
        steps = [
            tuple((axis, e.mul(step, x[1])) for axis, step in array.steps[long[x[0]]]) if x else ()
            for x in split
        ]
        return array.viewed(shape, steps), True
    runs, is_known = layouts.runs_of(e, array)
    answers: list[bool | None] = []

    def is_equal(a: Value, b: Value) -> bool:
        answers.append(equal(e, a, b))
        return bool(answers[-1])

    if ZERO in array.shape or not runs:
        runs = [layouts.Run(e.product(shape), i64(array.element.size))]
    split = _split(e, [run.extent for run in runs], shape, is_equal)
    if split is None:
        return None, is_known and None not in answers
    strides = tuple(e.mul(runs[x[0]].stride, x[1]) if x else ZERO for x in split)
    is_dense = len(runs) == 1 and runs[0].stride is i64(array.element.size)
    return _over(e, array, shape, None if is_dense else strides), not array.root.has_unknown_order


def _over(e: Emitter, array: Array, shape: Shape, strides: Shape | None) -> Array:
    """A root of its own on the memory of `array`. With no strides, it is in C order."""
    source, pointer = array.root, recipes.pinned(e, array)[0]
    root = Root(array.element, shape, source.serial, source.storage)
    root.pointer, root.is_dense = pointer, strides is None
    root.strides = strides or layouts.dense_strides(e, array.element, shape)
    root.read_only, root.original = source.read_only, source.original
    root.may_be_view, root.kin = source.may_be_view, source.kin
    view, (home, start, _) = whole(root), layouts.placement_of(e, array)
    view.read_only, view.placement = array.read_only, Placement(home, start, root.strides)
    return view


def _split(
    e: Emitter, extents: Sequence[Value], shape: Shape, is_equal: Callable[[Value, Value], bool]
) -> Split | None:
    """None unless the shape only splits these extents, and adds axes of extent 1."""
    split: Split = []
    old = len(extents) - 1
    covered: Value = ONE
    for extent in reversed(shape):
        if extent is ONE or old < 0:
            split.append(None)
            continue
        split.append((old, covered))
        covered = e.mul(covered, extent)
        # The sizes are equal in all, so the outermost extent is covered exactly.
        if old and is_equal(covered, extents[old]):
            old, covered = old - 1, ONE
    return split[::-1] if old <= 0 else None


def _completed(e: Emitter, array: Array, given: list[object]) -> Shape:
    """The new shape, with any negative extent worked out."""
    free = [n for n, extent in enumerate(given) if (known_int(as_extent(e, extent)) or 0) < 0]
    if free[1:]:
        raise BadValue("a reshape can only work out one extent")
    shape = list(as_shape(e, [1 if n in free else x for n, x in enumerate(given)]))
    if free:
        if not e.is_nonnegative(others := e.product(shape), ONE):
            message = "a reshape cannot work out an extent beside one of 0"
            e.require(e.compare(ops.NE, others, ZERO), "ValueError", message)
        old, new = list(array.shape), []
        for extent in shape:
            match = next((n for n, other in enumerate(old) if e.same(extent, other)), None)
            if match is None:
                new.append(extent)
            else:
                del old[match]
        shape[free[0]] = _quotient(e, e.product(old), e.product(new))
    recipes.agreed(e, e.product(array.shape), e.product(shape), "a reshape")
    return tuple(shape)


def _quotient(e: Emitter, total: Value, divisor: Value) -> Value:
    x, y = known_int(total), known_int(divisor)
    if x is not None and y is not None:
        return i64(x // max(y, 1))
    return total if y == 1 else e.apply(ops.SDIV, total, e.greatest(divisor, ONE))


def view(e: Emitter, a: Operand, dtype: object = None) -> Operand:
    """A number's bits as another type. An array has this only for its own type."""
    element = a.element if dtype is None else element_named(dtype)
    if element is a.element:
        return a.viewed(a.shape, a.steps) if isinstance(a, Array) else a
    is_plain = all(x.parts == 1 and x is not Element.bool for x in (element, a.element))
    if isinstance(a, Array) or not is_plain or element.size != a.element.size:
        raise BadType(
            "in a kernel, `view` turns a single integer or real float into another of its size",
            advice="Take the view of each element, or of the array before the call.",
        )
    is_same = a.value.type is element.part
    return Scalar(element, a.value if is_same else e.convert(ops.BITCAST, a.value, element.part))


class Flags(NamedTuple):
    c_contiguous: bool
    f_contiguous: bool
    contiguous: bool


def flags(e: Emitter, a: object) -> Flags:
    array = as_array(e, a)
    backwards = array.permuted(layouts.f_order(array.rank).axes)
    is_c, is_f = (layouts.is_contiguous(e, x) for x in (array, backwards))
    if is_c is None or is_f is None:
        raise BadValue("only the running kernel could tell whether this array is contiguous")
    return Flags(is_c, is_f, is_c)
