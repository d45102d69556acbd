"""Functions that rearrange an array's axes, and those that join arrays."""

from __future__ import annotations

from collections.abc import Sequence

from fmatic.frontends.python.numpy.creation import (
    as_array,
    as_operand,
    as_shape,
    with_rank,
    zeros,
    zeros_like,
)
from fmatic.frontends.python.numpy.reshaping import in_line, reshaped
from fmatic.frontends.python.refusals import BadAxis, BadType, BadValue
from fmatic.frontends.python.values import layouts, recipes
from fmatic.frontends.python.values.emitter import FARTHEST, Emitter
from fmatic.frontends.python.values.extents import broadcast_shape, is_one, is_single
from fmatic.frontends.python.values.indexing import EVERYTHING, Selection, row
from fmatic.frontends.python.values.kinds import (
    ONE,
    REAL,
    ZERO,
    Array,
    Index,
    Operand,
    Scalar,
    describe,
    is_sequence,
    python_int,
)
from fmatic.frontends.python.values.scalars import as_index, choose, literal, promoted, static_int
from fmatic.ir import ops
from fmatic.ir.core import Value, i64, known_int
from fmatic.ir.dtypes import dtype_of


def axis_number(e: Emitter, axis: object, rank: int) -> int:
    number = static_int(e, axis, "an axis")
    if not -rank <= number < rank:
        raise BadAxis(f"axis {number} is out of bounds for an array with {rank} axes")
    return number % rank


def axis_numbers(e: Emitter, axis: object, rank: int) -> list[int]:
    """None means all."""
    if axis is None:
        return list(range(rank))
    numbers = [axis_number(e, each, rank) for each in (axis if is_sequence(axis) else [axis])]
    if len(set(numbers)) < len(numbers):
        raise BadValue("an axis is repeated")
    return numbers


def strict_axes(axis: object) -> object:
    """For the functions that take an integer or a tuple of them, and neither a list nor a bool."""
    items = axis if isinstance(axis, tuple) else [axis]
    if any(isinstance(item, (bool, list)) for item in items):
        raise BadType(f"`axis` must be an integer or a tuple of integers, not {describe(axis)}")
    return axis


def read_only(array: Array, what: str) -> Array:
    view = array.viewed(array.shape, array.steps)
    view.read_only = f"{what} is read-only\nWrite to a `.copy()` of it."
    return view


def transpose(e: Emitter, a: object, axes: object = None) -> Array:
    array = as_array(e, a)
    order = axis_numbers(e, axes, array.rank)
    if len(order) != array.rank:
        raise BadValue("the axes of a transpose do not match the array's")
    return array.permuted(order[::-1] if axes is None else order)


def transpose_method(e: Emitter, a: object, *axes: object) -> Array:
    return transpose(e, a, axes[0] if len(axes) == 1 else axes or None)


def swapaxes(e: Emitter, a: object, axis1: object, axis2: object) -> Array:
    array = as_array(e, a)
    first, second = (axis_number(e, axis, array.rank) for axis in (axis1, axis2))
    return array.permuted([{first: second, second: first}.get(n, n) for n in range(array.rank)])


def matrix_transpose(e: Emitter, x: object) -> Array:
    return swapaxes(e, x, -1, -2)


def moveaxis(e: Emitter, a: object, source: object, destination: object) -> Array:
    array = as_array(e, a)
    if source is None or destination is None:
        raise BadType("`source` and `destination` must be integers")
    moved, places = (axis_numbers(e, axes, array.rank) for axes in (source, destination))
    if len(moved) != len(places):
        raise BadValue("`source` and `destination` must have the same number of axes")
    order = [axis for axis in range(array.rank) if axis not in moved]
    for place, axis in sorted(zip(places, moved, strict=True)):
        order.insert(place, axis)
    return array.permuted(order)


def _view(e: Emitter, array: Array, key: Sequence[object]) -> Array:
    return Selection(e, array, (*key, ...)).view


def expand_dims(e: Emitter, a: object, axis: object) -> Array:
    array = as_array(e, a)
    if axis is None:
        raise BadType("`axis` must be an integer or a tuple of integers, not None")
    rank = array.rank + (len(axis) if is_sequence(axis) else 1)
    new = axis_numbers(e, axis, rank)
    return _view(e, array, [None if n in new else EVERYTHING for n in range(rank)])


def squeeze(e: Emitter, a: object, axis: object = None) -> Array:
    array = as_array(e, a)
    chosen = axis_numbers(e, strict_axes(axis), array.rank)
    if axis is None:
        chosen = [number for number in chosen if _is_squeezed(e, array.shape[number])]
    for number in chosen:
        recipes.agreed(e, array.shape[number], ONE, "`squeeze`")
    return array.permuted([n for n in range(array.rank) if n not in chosen]) if chosen else array


def _is_squeezed(e: Emitter, extent: Value) -> bool:
    is_unit = is_single(e, extent) or is_one(e, extent)
    if is_unit is None:
        message = "`squeeze` meets an extent that is 1 only at run time; name the axis"
        e.require(e.compare(ops.NE, extent, ONE), "ValueError", message)
    return bool(is_unit)


def flip(e: Emitter, m: object, axis: object = None) -> Operand:
    array = as_array(e, m)
    flipped = axis_numbers(e, axis, array.rank)
    key = tuple(slice(None, None, -1 if n in flipped else 1) for n in range(array.rank))
    return Selection(e, array, key).read()


def broadcast_to(e: Emitter, array: object, shape: object) -> Array:
    source, extents = as_array(e, array), as_shape(e, shape)
    if source.rank > len(extents):
        raise BadValue("an array cannot be broadcast to a shape with fewer axes")
    return read_only(recipes.stretched(e, source, extents), "a broadcast array")


def sliding_window_view(e: Emitter, x: object, window_shape: object, axis: object = None) -> Array:
    array, lengths = as_array(e, x), as_shape(e, window_shape)
    given = range(array.rank) if axis is None else axis if is_sequence(axis) else [axis]
    axes, shape = [axis_number(e, each, array.rank) for each in given], list(array.shape)
    if len(axes) != len(lengths):
        raise BadValue("a window needs a length for each axis")
    for along, length in zip(axes, lengths, strict=True):
        fits = e.compare(ops.SLE, length, shape[along])
        e.require(fits, "ValueError", "a window cannot be longer than the array")
        shape[along] = e.add(e.sub(shape[along], length), 1)
    recipes.store_if_costly(e, array, 2)
    steps = [*array.steps, *(array.steps[along] for along in axes)]
    return read_only(array.viewed([*shape, *lengths], steps), "a view of windows")


def broadcast_arrays(e: Emitter, *args: object) -> tuple[Array, ...]:
    arrays = [as_array(e, x) for x in args]
    shape = broadcast_shape(e, [array.shape for array in arrays])
    views = [recipes.stretched(e, array, shape) for array in arrays]
    return tuple(x if x in arrays else read_only(x, "a broadcast array") for x in views)


def broadcast_shapes(e: Emitter, *args: object) -> tuple[object, ...]:
    return tuple(map(python_int, broadcast_shape(e, [as_shape(e, x) for x in args])))


def diagonal(
    e: Emitter, a: object, offset: object = 0, axis1: object = 0, axis2: object = 1
) -> Array:
    array = as_array(e, a)
    if array.rank < 2:
        raise BadValue("a diagonal needs an array with at least two axes")
    array = moveaxis(e, array, (axis1, axis2), (-2, -1))
    shift = static_int(e, offset, "the offset of a diagonal")
    corner = (slice(max(-shift, 0), None), slice(max(shift, 0), None))
    return read_only(along_diagonal(e, Selection(e, array, (..., *corner)).view), "a diagonal")


def along_diagonal(e: Emitter, array: Array) -> Array:
    """Of the last two axes."""
    shape = (*array.shape[:-2], e.least(*array.shape[-2:]))
    return array.viewed(shape, (*array.steps[:-2], array.steps[-2] + array.steps[-1]))


def diag(e: Emitter, v: object, k: object = 0) -> Array:
    array, shift = as_array(e, v), static_int(e, k, "the offset of a diagonal")
    if array.rank == 2:
        return diagonal(e, array, shift)
    if array.rank != 1:
        raise BadValue("`diag` takes a vector or a matrix")
    if shift:
        result = zeros(
            e, [python_int(e.add(array.shape[0], abs(shift)))] * 2, dtype_of(array.element)
        )
        corner = (slice(max(-shift, 0), None), slice(max(shift, 0), None))
        recipes.assign(e, along_diagonal(e, Selection(e, result, corner).view), array)
        return result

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
            view = operand.viewed(operand.shape, operand.steps)
            view.part = part
            return view
        if not part:
            return operand
        return read_only(zeros_like(e, operand, order="A"), "the imaginary part of a real array")
    if element:
        return Scalar(element, operand.parts[part], weak=operand.weak)
    return literal(operand.element, 0, weak=operand.weak) if part else operand


def _pieces(e: Emitter, arrays: object) -> list[Array]:
    if isinstance(arrays, Array) and arrays.rank:
        count = static_int(e, python_int(arrays.shape[0]), "the number of arrays to join")
        arrays = [row(e, arrays, i64(n)) for n in range(count)]
    if is_sequence(arrays) and not arrays:
        raise BadValue("there has to be at least one array to join")
    if not is_sequence(arrays):
        raise BadType(f"a tuple or list of arrays is needed here, not {describe(arrays)}")
    return [as_array(e, array) for array in arrays]


def concatenate(e: Emitter, arrays: object, axis: object = 0) -> Array:
    pieces = _pieces(e, arrays)
    if axis is None:
        pieces, axis = [in_line(e, piece) for piece in pieces], 0
    if not pieces[0].rank:
        raise BadValue("arrays with no axes cannot be joined")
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
    result = recipes.allocate(e, promoted(pieces), shape, layouts.joined_order(e, pieces))
    for piece, start in zip(pieces, starts, strict=True):
        recipes.assign(e, _span(e, result, along, start, piece.shape[along]), piece)
    return result


def stack(e: Emitter, arrays: object, axis: object = 0) -> Array:
    pieces = _pieces(e, arrays)
    along = axis_number(e, axis, pieces[0].rank + 1)
    if len({piece.rank for piece in pieces}) > 1:
        raise BadValue("arrays that are stacked must have the same shape")
    return concatenate(e, [expand_dims(e, piece, along) for piece in pieces], along)


def hstack(e: Emitter, tup: object) -> Array:
    pieces = [with_rank(piece, 1) for piece in _pieces(e, tup)]
    return concatenate(e, pieces, min(pieces[0].rank - 1, 1))


def vstack(e: Emitter, tup: object) -> Array:
    return concatenate(e, [with_rank(piece, 2) for piece in _pieces(e, tup)])


def column_stack(e: Emitter, tup: object) -> Array:
    pieces = [p if p.rank > 1 else transpose(e, with_rank(p, 2)) for p in _pieces(e, tup)]
    return concatenate(e, pieces, 1)


def roll(e: Emitter, a: object, shift: object, axis: object = None) -> Array:
    array = as_array(e, a)
    if axis is None:
        return reshaped(e, roll(e, in_line(e, array), shift, 0), array.shape)
    shifts, axes = (list(x) if is_sequence(x) else [x] for x in (shift, axis))
    if len(shifts) != len(axes) and 1 not in (len(shifts), len(axes)):
        raise BadValue("`shift` and `axis` must have the same length")
    shifts, axes = (
        shifts * (len(axes) if len(shifts) == 1 else 1),
        axes * (len(shifts) if len(axes) == 1 else 1),
    )
    for distance, number in zip(shifts, axes, strict=True):
        array = _rolled(e, array, distance, axis_number(e, number, array.rank))
    return array if axes else recipes.snapshot(e, array, layouts.stride_order(e, array))


def _rolled(e: Emitter, array: Array, shift: object, along: int) -> Array:
    if isinstance(shift, int) and abs(shift) > FARTHEST:
        raise BadValue("in a kernel, this shift is too large", advice="Take it modulo the length.")
    extent = array.shape[along]
    distance, size = as_index(e, shift, "a shift"), e.greatest(extent, ONE)
    x, y = known_int(distance), known_int(size)
    if x is not None and y is not None:
        moved: Value = i64(x % y)
    else:
        moved = e.apply(ops.SREM, e.add(e.apply(ops.SREM, distance, size), size), size)
    kept = e.sub(extent, moved)
    result = recipes.allocate(e, array.element, array.shape, layouts.stride_order(e, array))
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
