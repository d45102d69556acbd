"""Subscripts: integers, slices, `None`, `...`, and arrays of integers or bools."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from fmatic.analysis.intervals import MOST_ROUNDS
from fmatic.analysis.ranges import GREATEST
from fmatic.frontends.python.numpy.creation import as_array, as_operand
from fmatic.frontends.python.refusals import BadIndex, BadValue
from fmatic.frontends.python.values import layouts, masks, recipes
from fmatic.frontends.python.values.emitter import FARTHEST, Emitter
from fmatic.frontends.python.values.extents import broadcast_shape
from fmatic.frontends.python.values.kinds import (
    ONE,
    ZERO,
    Array,
    Index,
    Operand,
    Scalar,
    Shape,
    Steps,
    is_sequence,
)
from fmatic.frontends.python.values.scalars import as_index, as_scalar, is_integer
from fmatic.ir import ops
from fmatic.ir.core import FALSE, TRUE, Value, i64, known_int
from fmatic.ir.signature import Element

EVERYTHING = slice(None)
_ELEMENTS_ARE_STRICT = np.lib.NumpyVersion(np.__version__) >= "2.4.0"  # before, it only warned

Combine = Callable[[Operand, Operand], Operand]


def wrapped(e: Emitter, index: Value, extent: Value) -> Value:
    """A negative index counts from the end."""
    if e.is_nonnegative(index):
        return index
    return e.select(e.compare(ops.SLT, index, ZERO), e.add(index, extent), index)


def checked(e: Emitter, index: Value, extent: Value, axis: int) -> Value:
    if e.indices.get(index) is extent:
        return index
    given, index = index, wrapped(e, index, extent)
    position, size = known_int(index), known_int(extent)
    if position is None or size is None:
        is_inside = e.apply(ops.ULT, index, extent)
    else:
        is_inside = TRUE if 0 <= position < size else FALSE
    message = f"index is out of bounds for axis {axis}"
    if size is None:
        e.require(is_inside, "IndexError", message, " with size {1}: it is {0}", given, extent)
    else:
        e.note_subscript(given, size)
        e.require(is_inside, "IndexError", f"{message} with size {size}", ": it is {}", given)
    return index


def step_count(e: Emitter, start: Value, stop: Value, step: Value) -> Value:
    """The length of a range whose step is not 0, or else a number that is not above 0."""
    known = known_int(step)
    if known is not None:
        low, high = (start, stop) if known > 0 else (stop, start)
        if abs(known) == 1:
            return e.distance(low, high)
        first, last = known_int(start), known_int(stop)
        if first is not None and last is not None:
            return i64(min(max(-((first - last) // known), 0), GREATEST))
        span = e.distance(low, high)
        is_modest = e.modesty.holds(e.forms.integer(span))
        if abs(known) <= (FARTHEST if is_modest else FARTHEST // MOST_ROUNDS):
            span = span if is_modest else e.least(span, i64(FARTHEST))  # no loop gets that far
            return e.apply(ops.SDIV, e.add(span, abs(known) - 1), i64(abs(known)))
    # Without a sign, the distance between any two ends fits.
    is_falling = e.compare(ops.SLT, step, ZERO)
    low, high = e.select(is_falling, stop, start), e.select(is_falling, start, stop)
    size = e.select(is_falling, e.sub(0, step), step)
    steps = e.integer(ops.UMIN, e.apply(ops.UDIV, e.sub(e.sub(high, low), 1), size), GREATEST - 1)
    return e.select(e.compare(ops.SLT, low, high), e.add(steps, 1), ZERO)


def _sliced(e: Emitter, part: slice, extent: Value) -> tuple[Value, Value, Value]:
    """The start, count and step."""
    step = ONE if part.step is None else as_index(e, part.step, "the step of a slice")
    e.require(e.compare(ops.NE, step, ZERO), "ValueError", "slice step cannot be zero")
    is_rising = TRUE if e.is_nonnegative(step) else e.compare(ops.SLT, ZERO, step)
    if known_int(is_rising) is None:
        both = zip(*(_ends(e, part, extent, rising) for rising in (True, False)), strict=True)
        start, stop = (e.select(is_rising, *choices) for choices in both)
    else:
        start, stop = _ends(e, part, extent, is_rising is TRUE)
    count = e.greatest(step_count(e, start, stop, ONE if step is ZERO else step), ZERO)
    if count.op and not (form := e.forms.integer(count)).terms:
        count = i64(form.offset)
    if step is ONE and count.op and stop.op and stop.op.code is ops.SMIN:
        end = stop.op.operands[0]
        length = e.forms.integer(end) - e.forms.integer(start)
        if length.offset > 0 and not length.terms and stop.op.operands[1] is extent:
            e.windows[count] = length.offset, end, extent
    return start, count, step


def _ends(e: Emitter, part: slice, extent: Value, is_rising: bool) -> tuple[Value, Value]:
    """A low end above the array, or a high one below it, gives no elements as it is."""
    first, last = (ZERO, extent) if is_rising else (i64(-1), e.sub(extent, 1))

    def end(given: object, is_low: bool) -> Value:
        if given is None:
            return first if is_low else last
        index = as_index(e, given, "the bound of a slice")
        position = wrapped(e, index, extent)
        if not e.is_small(index):  # then the difference of the ends could wrap
            return e.greatest(e.least(position, last), first)
        if is_low:
            return position if position is index else e.greatest(position, first)
        is_from_end = (known_int(index) or 0) < 0
        return position if is_from_end else e.least(position, last)

    return end(part.start, is_rising), end(part.stop, not is_rising)


def _expanded(e: Emitter, array: Array, key: object) -> list[object]:
    """One item for each axis, besides each `None`. The `...` stays, and stands for nothing."""
    items: list[object] = []
    for item in key if isinstance(key, tuple) else (key,):
        item = as_array(e, item) if is_sequence(item) else item
        if isinstance(item, bool) or (isinstance(item, Scalar) and item.element is Element.bool):
            raise BadIndex("a single bool is no index in a kernel", advice="Convert it with `int`.")
        items.append(
            recipes.load(e, item, ()) if isinstance(item, Array) and not item.rank else item
        )
    used = sum(
        item.rank if masks.is_mask(item) else 1
        for item in items
        if item is not None and item is not ...
    )
    if used > array.rank:
        raise BadIndex(f"too many indices: the array has {array.rank} axes, and {used} are indexed")
    places = [place for place, item in enumerate(items) if item is ...]
    if places[1:]:
        raise BadIndex("an index can only have a single ellipsis")
    place = places[0] if places else len(items)
    items[place:place] = [EVERYTHING] * (array.rank - used)
    return items


class Selection:
    """What a subscript picks from an array. Making it checks every index."""

    def __init__(self, e: Emitter, array: Array, key: object) -> None:
        self.e = e
        self.picks: dict[int, Array] = {}  # the index array for some of the view's axes
        items = _expanded(e, array, key)
        self.view = self._basic(array, items)
        self.is_element = not self.view.rank and not any(item is ... for item in items)
        self.shape = self.view.shape
        # NumPy copies for any array among the subscripts, even for one with no axes.
        self.copies = any(isinstance(x, Array) for x in (key if isinstance(key, tuple) else [key]))
        if self.picks:
            self._advanced(items)

    def _basic(self, array: Array, items: Sequence[object]) -> Array:
        e, starts = self.e, list[Value]()
        shape: list[Value] = []
        steps: list[Steps] = []
        for item in items:
            axis = len(starts)
            if item is None:
                shape.append(ONE)
                steps.append(())
            elif isinstance(item, slice):
                start, count, step = _sliced(e, item, array.shape[axis])
                starts.append(start)
                shape.append(count)
                steps.append(tuple((along, e.mul(by, step)) for along, by in array.steps[axis]))
            elif isinstance(item, Array):
                for pick in self._positions(item, array.shape[axis:]):
                    self.picks[len(shape)] = pick
                    shape.append(array.shape[len(starts)])
                    steps.append(array.steps[len(starts)])
                    starts.append(ZERO)
            elif item is not ...:
                starts.append(checked(e, as_index(e, item), array.shape[axis], axis))
        if any(item is not None and item is not ... and item != EVERYTHING for item in items):
            recipes.store_if_costly(e, array)
        return array.viewed(shape, steps, recipes.locate(e, array, starts))

    def _positions(self, item: Array, extents: Shape) -> Sequence[Array]:
        if item.element is Element.bool:
            masks.match_mask(self.e, item, extents)
            return nonzero(self.e, item)
        if not is_integer(item.element):
            raise BadIndex("arrays used as indices must be of integer or boolean type")
        return [item]

    def _advanced(self, items: Sequence[object]) -> None:
        """The index arrays' common axes stand where they did if together, and else come first."""
        e = self.e
        places = [n for n, x in enumerate(items) if not (x is None or x is ... or type(x) is slice)]
        self.place = min(self.picks) if places[-1] - places[0] < len(places) else 0
        self.common = broadcast_shape(e, [pick.shape for pick in self.picks.values()])
        for axis, pick in self.picks.items():
            recipes.store_if_costly(e, pick)
            with e.nest(pick.shape) as index:
                checked(e, as_index(e, recipes.load(e, pick, index)), self.view.shape[axis], axis)
            self.picks[axis] = recipes.stretched(e, pick, self.common, "indexing")
        kept = [n for axis, n in enumerate(self.view.shape) if axis not in self.picks]
        self.shape = (*kept[: self.place], *self.common, *kept[self.place :])

    def _reach(self, index: Index) -> Index:
        """The view's subscripts for one element of the selection."""
        e, end = self.e, self.place + len(self.common)
        kept = iter([*index[: self.place], *index[end:]])
        return [
            wrapped(
                e, as_index(e, recipes.load(e, self.picks[axis], index[self.place : end])), size
            )
            if axis in self.picks
            else next(kept)
            for axis, size in enumerate(self.view.shape)
        ]

    def read(self) -> Operand:
        e, view = self.e, self.view
        if self.is_element:
            return recipes.load(e, view, ())
        if not self.picks:
            return recipes.snapshot(e, view, layouts.stride_order(e, view)) if self.copies else view
        return recipes.deferred(
            e,
            view.element,
            self.shape,
            lambda index: recipes.load(e, view, self._reach(index)),
            [view, *self.picks.values()],
            recipes.COSTLY // 3,
            self._order(),
        )

    def _order(self) -> layouts.Order:
        """NumPy puts the index arrays' axes outermost, and the others by falling stride."""
        e, count = self.e, len(self.common)
        rest = self.view.permuted([n for n in range(self.view.rank) if n not in self.picks])
        outer = layouts.iteration_order(e, list(self.picks.values()))
        inner = layouts.stride_order(e, rest)
        if rest.rank:
            outer = layouts.Order(tuple(range(count)), outer == layouts.c_order(count))
        axes = [self.place + axis for axis in outer.axes]
        axes += [axis if axis < self.place else axis + count for axis in inner.axes]
        return layouts.Order(tuple(axes), outer.is_known and inner.is_known)

    def write(self, value: object, combine: Combine | None = None) -> None:
        """With `combine`, each element in turn becomes a function of itself and the value."""
        e, view, source = self.e, self.view, as_operand(self.e, value)
        if self.is_element and isinstance(source, Array) and source.rank and _ELEMENTS_ARE_STRICT:
            raise BadValue("an element takes a number, and not an array", advice="Take its `[0]`.")
        if not self.picks:
            recipes.assign(e, view, combine(view, source) if combine else source)
            return
        recipes.prepare_write(e, view, source.element)
        self.picks = {axis: self._apart(pick) for axis, pick in self.picks.items()}
        if isinstance(source, Array):
            source = recipes.stretched(e, self._apart(source), self.shape, "this assignment")
        with e.nest(self.shape) as index:
            scalar = recipes.load(e, source, index) if isinstance(source, Array) else source
            place = self._reach(index)
            if combine:
                scalar = as_scalar(combine(recipes.load(e, view, place), scalar))
            recipes.store(e, view, place, scalar)
        recipes.note_write(e, view.root)

    def _apart(self, array: Array) -> Array:
        """`array`, or a copy if writing the selection could change it."""
        if not recipes.reads(array).isdisjoint(self.view.root.storage):
            array = recipes.snapshot(self.e, array)
            recipes.materialise(self.e, array.root)
        return array


def get_item(e: Emitter, array: Array, key: object) -> Operand:
    if masks.covers(key, array):
        return masks.picked(e, array, key)
    return Selection(e, array, key).read()


def set_item(e: Emitter, array: Array, key: object, value: object) -> None:
    source = as_operand(e, value)
    if not (masks.covers(key, array) and masks.assign(e, array, key, source)):
        Selection(e, array, key).write(source)


def nonzero(e: Emitter, a: object) -> tuple[Array, ...]:
    return masks.positions_of(e, as_array(e, a))


def item_at(e: Emitter, stack: Array, index: Index) -> Array:
    """`stack[*index, ...]`, where that is known to be in range."""
    offsets = recipes.locate(e, stack, [*index, *[ZERO] * (stack.rank - len(index))])
    return stack.viewed(stack.shape[len(index) :], stack.steps[len(index) :], offsets)


def unravelled(e: Emitter, position: Value, shape: Shape) -> list[Value]:
    """The subscripts of the element at this position in C order."""
    index: list[Value] = []
    for extent in shape[:0:-1]:
        quotient = e.apply(ops.UDIV, position, e.greatest(extent, ONE))
        index.append(e.sub(position, e.mul(quotient, extent)))
        position = quotient
    return [position, *index[::-1]][: len(shape)]


def row(e: Emitter, array: Array, position: Value) -> Operand:
    """The same for one subscript, but a number where no axis is left."""
    view = item_at(e, array, [position])
    return view if view.rank else recipes.load(e, view, ())
