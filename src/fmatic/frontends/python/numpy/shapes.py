"""Functions that rearrange an array's axes, and those that join arrays."""

from __future__ import annotations

from collections.abc import Sequence

from fmatic.frontends.python.numpy.creation import (
    as_array,
    as_operand,
    as_shape,
    asarray,
    zeros_like,
)
from fmatic.frontends.python.refusals import BadType, BadValue
from fmatic.frontends.python.values import recipes
from fmatic.frontends.python.values.emitter import Emitter
from fmatic.frontends.python.values.indexing import EVERYTHING, Selection, row
from fmatic.frontends.python.values.kinds import (
    ONE,
    REAL,
    ZERO,
    Array,
    Index,
    Root,
    Scalar,
    Shape,
    Steps,
    describe,
    is_sequence,
    python_int,
    whole,
)
from fmatic.frontends.python.values.scalars import as_index, choose, literal, promoted, static_int
from fmatic.ir import ops
from fmatic.ir.core import Value, i64, known_int


def axis_number(e: Emitter, axis: object, rank: int) -> int:
    number = static_int(e, axis, "an axis")
    if not -rank <= number < rank:
        raise BadValue(f"axis {number} is out of bounds for an array with {rank} axes")
    return number % rank


def axis_numbers(e: Emitter, axis: object, rank: int) -> list[int]:
    """None means all."""
    if axis is None:
        return list(range(rank))
    numbers = [axis_number(e, each, rank) for each in (axis if is_sequence(axis) else [axis])]
    if len(set(numbers)) < len(numbers):
        raise BadValue("an axis is repeated")
    return numbers


def permuted(array: Array, order: Sequence[int]) -> Array:
    return array.viewed([array.shape[n] for n in order], [array.steps[n] for n in order])


def transpose(e: Emitter, a: object, *more: object, axes: object = None) -> Array:
    array = as_array(e, a)
    axes = more[0] if len(more) == 1 else more or axes
    order = axis_numbers(e, axes, array.rank)
    if len(order) != array.rank:
        raise BadValue("the axes of a transpose do not match the array's")
    return permuted(array, order[::-1] if axes is None else order)


def swapaxes(e: Emitter, a: object, axis1: object, axis2: object) -> Array:
    array = as_array(e, a)
    first, second = (axis_number(e, axis, array.rank) for axis in (axis1, axis2))
    return permuted(array, [{first: second, second: first}.get(n, n) for n in range(array.rank)])


def matrix_transpose(e: Emitter, x: object) -> Array:
    return swapaxes(e, x, -1, -2)


def moveaxis(e: Emitter, a: object, source: object, destination: object) -> Array:
    array = as_array(e, a)
    moved, places = (axis_numbers(e, axes, array.rank) for axes in (source, destination))
    if len(moved) != len(places):
        raise BadValue("`source` and `destination` must have the same number of axes")
    order = [axis for axis in range(array.rank) if axis not in moved]
    for place, axis in sorted(zip(places, moved, strict=True)):
        order.insert(place, axis)
    return permuted(array, order)


def _view(e: Emitter, array: Array, key: Sequence[object]) -> Array:
    return Selection(e, array, (*key, ...)).view


def expand_dims(e: Emitter, a: object, axis: object) -> Array:
    array = as_array(e, a)
    rank = array.rank + (len(axis) if is_sequence(axis) else 1)
    new = axis_numbers(e, axis, rank)
    return _view(e, array, [None if n in new else EVERYTHING for n in range(rank)])


def squeeze(e: Emitter, a: object, axis: object = None) -> Array:
    array = as_array(e, a)
    chosen = axis_numbers(e, axis, array.rank)
    for number in () if axis is None else chosen:
        recipes.agreed(e, array.shape[number], ONE, "`squeeze`")
    dropped = [n for n in chosen if axis is not None or array.shape[n] is ONE]
    return permuted(array, [n for n in range(array.rank) if n not in dropped])


def flip(e: Emitter, m: object, axis: object = None) -> Array:
    array = as_array(e, m)
    flipped = axis_numbers(e, axis, array.rank)
    return _view(
        e, array, [slice(None, None, -1 if n in flipped else 1) for n in range(array.rank)]
    )


def broadcast_to(e: Emitter, array: object, shape: object) -> Array:
    return recipes.broadcast_to(e, as_array(e, array), as_shape(e, shape))


def diagonal(
    e: Emitter, a: object, offset: object = 0, axis1: object = 0, axis2: object = 1
) -> Array:
    array = moveaxis(e, a, (axis1, axis2), (-2, -1))
    shift = static_int(e, offset, "the offset of a diagonal")
    corner = (slice(max(-shift, 0), None), slice(max(shift, 0), None))
    array = Selection(e, array, (..., *corner)).view
    shape = (*array.shape[:-2], e.least(*array.shape[-2:]))
    return array.viewed(shape, (*array.steps[:-2], array.steps[-2] + array.steps[-1]))


def diag(e: Emitter, v: object) -> Array:
    array = as_array(e, v)
    if array.rank != 1:
        return diagonal(e, array)

    def compute(index: Index) -> Scalar:
        on = recipes.load(e, array, index[:1])
        return choose(e, e.compare(ops.EQ, *index), on, literal(array.element, 0))

    recipes.store_if_costly(e, array)
    return recipes.deferred(e, array.element, array.shape * 2, compute, [array])


def part_of(e: Emitter, value: object, part: int) -> object:
    """`.real` or `.imag`."""
    operand = as_operand(e, value)
    element = REAL.get(operand.element)
    if isinstance(operand, Array):
        if element:
            return Array(operand.root, operand.shape, operand.offsets, operand.steps, part)
        return zeros_like(e, operand) if part else operand
    if element:
        return Scalar(element, operand.parts[part], weak=operand.weak)
    return literal(operand.element, 0, weak=operand.weak) if part else operand


def reshape(e: Emitter, a: object, *more: object, shape: object = None) -> Array:
    array = as_array(e, a)
    shape = more[0] if len(more) == 1 else more or shape
    wanted = _completed(e, array, list(shape) if is_sequence(shape) else [shape])
    steps = _split_steps(e, array, wanted)
    if steps is not None:
        return array.viewed(wanted, steps)
    pointer, strides = recipes.pinned(e, array)
    source = array.root
    if _gaps(e, array, strides):
        source = recipes.snapshot(e, array).root
        pointer = recipes.pinned(e, whole(source))[0]
        source.read_only = (
            "a reshape of an array with gaps may be a view or a copy, and so cannot be written\n"
            "Reshape a `.copy()` of it."
        )
    root = Root(array.element, wanted, source.serial, source.storage)
    root.pointer, root.strides = pointer, recipes.dense_strides(e, array.element, wanted)
    root.read_only, root.original = source.read_only, source.original
    return whole(root)


def _gaps(e: Emitter, array: Array, strides: Shape) -> list[tuple[Value, Value, Value]]:
    """The extent, stride and dense stride of each axis that may not be in C order."""
    dense = recipes.dense_strides(e, array.element, array.shape)
    axes = zip(array.shape, strides, dense, strict=True)
    return [(n, s, d) for n, s, d in axes if not e.same(s, d) and n is not ONE]


def ascontiguousarray(e: Emitter, a: object, dtype: object = None) -> Array:
    """The array itself if it is in C order, so that a write to one is a write to both."""
    array = asarray(e, a, dtype)
    gaps = _gaps(e, array, recipes.pinned(e, array)[1])
    if not gaps:
        return array if array.rank else ravel(e, array)
    copy = recipes.snapshot(e, array)
    if not any(
        (known_int(n) is not None or n in e.extents) and None not in map(known_int, strides)
        for n, *strides in gaps
    ):
        copy.root.read_only = (
            "this may be a view or a copy, and so cannot be written\nTake a `.copy()` instead."
        )
    return copy


def _completed(e: Emitter, array: Array, extents: list[object]) -> Shape:
    """The new shape, with any -1 worked out."""
    free = [n for n, extent in enumerate(extents) if known_int(as_index(e, extent)) == -1]
    shape = list(as_shape(e, [1 if n in free[:1] else x for n, x in enumerate(extents)]))
    if free:
        old, given = list(array.shape), []
        for extent in shape:
            match = next((n for n, other in enumerate(old) if e.same(extent, other)), None)
            if match is None:
                given.append(extent)
            else:
                del old[match]
        shape[free[0]] = _quotient(e, e.product(old), e.product(given))
    recipes.agreed(e, e.product(array.shape), e.product(shape), "a reshape")
    return tuple(shape)


def _quotient(e: Emitter, total: Value, divisor: Value) -> Value:
    x, y = known_int(total), known_int(divisor)
    if x is not None and y is not None:
        return i64(x // max(y, 1))
    return total if y == 1 else e.apply(ops.SDIV, total, e.greatest(divisor, ONE))


def _split_steps(e: Emitter, array: Array, shape: Shape) -> list[Steps] | None:
    """The steps of the new shape, if it only splits axes, and adds or drops those of size 1."""
    old = [axis for axis in zip(array.shape, array.steps, strict=True) if axis[0] is not ONE]
    steps: list[Steps] = []
    covered: Value = ONE
    for extent in reversed(shape):
        if extent is ONE:
            steps.append(())
            continue
        if not old:
            return None
        steps.append(tuple((axis, e.mul(step, covered)) for axis, step in old[-1][1]))
        covered = e.mul(covered, extent)
        if e.same(covered, old[-1][0]):
            old.pop()
            covered = ONE
    # The sizes are equal in all, so what is left of a last axis is covered exactly.
    return steps[::-1] if len(old) <= 1 else None


def ravel(e: Emitter, a: object) -> Array:
    return reshape(e, a, -1)


def flatten(e: Emitter, a: object) -> Array:
    return ravel(e, recipes.snapshot(e, as_array(e, a)))


def _pieces(e: Emitter, arrays: object) -> list[Array]:
    if isinstance(arrays, Array) and arrays.rank:
        count = static_int(e, python_int(arrays.shape[0]), "the number of arrays to join")
        arrays = [row(e, arrays, i64(n)) for n in range(count)]
    if not is_sequence(arrays) or not arrays:
        raise BadType(f"a tuple or list of arrays is needed here, not {describe(arrays)}")
    return [as_array(e, array) for array in arrays]


def concatenate(e: Emitter, arrays: object, axis: object = 0) -> Array:
    pieces = _pieces(e, arrays)
    if axis is None:
        pieces, axis = [ravel(e, piece) for piece in pieces], 0
    along = axis_number(e, axis, pieces[0].rank)
    shape, starts = list(pieces[0].shape), list[Value]([ZERO])
    for piece in pieces[1:]:
        if piece.rank != len(shape):
            raise BadValue("arrays that are joined must have the same number of axes")
        starts.append(shape[along])
        shape = [
            e.add(a, b) if n == along else recipes.agreed(e, a, b, "joining arrays")
            for n, (a, b) in enumerate(zip(shape, piece.shape, strict=True))
        ]
    result = recipes.allocate(e, promoted(pieces), shape)
    for piece, start in zip(pieces, starts, strict=True):
        recipes.assign(e, _span(e, result, along, start, piece.shape[along]), piece)
    return result


def stack(e: Emitter, arrays: object, axis: object = 0) -> Array:
    return concatenate(e, [expand_dims(e, piece, axis) for piece in _pieces(e, arrays)], axis)


def _at_least(e: Emitter, array: Array, rank: int) -> Array:
    return _view(e, array, [None] * (rank - array.rank))


def hstack(e: Emitter, tup: object) -> Array:
    pieces = [_at_least(e, piece, 1) for piece in _pieces(e, tup)]
    return concatenate(e, pieces, min(pieces[0].rank - 1, 1))


def vstack(e: Emitter, tup: object) -> Array:
    return concatenate(e, [_at_least(e, piece, 2) for piece in _pieces(e, tup)])


def column_stack(e: Emitter, tup: object) -> Array:
    pieces = [p if p.rank > 1 else transpose(e, _at_least(e, p, 2)) for p in _pieces(e, tup)]
    return concatenate(e, pieces, 1)


def roll(e: Emitter, a: object, shift: object, axis: object = None) -> Array:
    array = as_array(e, a)
    if axis is None:
        return reshape(e, roll(e, ravel(e, array), shift, 0), [*map(python_int, array.shape)])
    if is_sequence(axis):
        shifts = shift if is_sequence(shift) else [shift] * len(axis)
        for pair in zip(shifts, axis, strict=True):
            array = roll(e, array, *pair)
        return array
    along = axis_number(e, axis, array.rank)
    extent = array.shape[along]
    distance, size = as_index(e, shift, "a shift"), e.greatest(extent, ONE)
    x, y = known_int(distance), known_int(size)
    if x is not None and y is not None:
        moved: Value = i64(x % y)
    else:
        moved = e.apply(ops.SREM, e.add(e.apply(ops.SREM, distance, size), size), size)
    kept = e.sub(extent, moved)
    result = recipes.allocate(e, array.element, array.shape)
    for count, source, target in ((kept, ZERO, moved), (moved, kept, ZERO)):
        recipes.assign(
            e, _span(e, result, along, target, count), _span(e, array, along, source, count)
        )
    return result


def _span(e: Emitter, array: Array, axis: int, start: Value, count: Value) -> Array:
    """`count` elements along `axis`, which are known to be there."""
    first = [start if n == axis else ZERO for n in range(array.rank)]
    shape = [count if n == axis else extent for n, extent in enumerate(array.shape)]
    return array.viewed(shape, array.steps, recipes.locate(e, array, first))
