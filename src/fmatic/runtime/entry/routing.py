"""Turns what Python decided about one call into a route for all calls like it.

A route admits only calls for which Python would decide the same, so which one serves a call
never changes the answer.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from itertools import combinations
from typing import Any

import numpy as np

from fmatic.ir.known import Handle
from fmatic.ir.signature import Argument, ArrayType, Derived, Element, Size, evaluate, product
from fmatic.runtime.arrays import dtype_of, element_of, overlap
from fmatic.runtime.entry import objects, rows
from fmatic.runtime.entry.native import Native, c_address
from fmatic.runtime.entry.parts import Assembly, Packed, Part, Picked
from fmatic.runtime.entry.route import ANY, Place, Range, Route, exactly, in_slot
from fmatic.runtime.entry.route import Unroutable as Unroutable
from fmatic.runtime.entry.rows import Row
from fmatic.runtime.entry.sources import Alike, Call, Held, Path, Source, path_of
from fmatic.runtime.entry.watches import Holds
from fmatic.runtime.jit.frame import OUTCOME
from fmatic.runtime.jit.layout import UNBOUNDED, Condition, distinct_elements
from fmatic.runtime.jit.specialisation import Specialisation

LONG_WORK = 100_000  # operations, which take some microseconds: then other threads may run
_MOST_ITEMS = 64  # in a tuple or list that is tested item by item
_MOST_DEPTH = 4

Leaf = Callable[[Path, Place, Any], None]


def walk(route: Route, call: Call, leaf: Leaf, whole: Collection[Path] = ()) -> None:
    """Tests the call's tuples and lists, but for those at `whole`, and has
    `leaf` test everything inside and beside them."""
    named: list[tuple[int | str, object]] = [*enumerate(call.args), *call.kwargs.items()]
    pending: list[tuple[Path, Place, Any]] = [((n,), route.argument(n), v) for n, v in named[::-1]]
    while pending:
        path, place, value = pending.pop()
        nests = isinstance(value, tuple) or type(value) is list
        if nests and len(value) <= _MOST_ITEMS and len(path) <= _MOST_DEPTH and path not in whole:
            places = route.expect_items(place, value)
            pending += [((*path, i), places[i], item) for i, item in enumerate(value)]
        else:
            leaf(path, place, value)


def forwarding_route(native: Native, call: Call, function: object, alike: Alike) -> Route:
    route = Route(native, len(call.args), list(call.kwargs), 0)
    found: dict[Path, int] = {}

    def leaf(path: Path, place: Place, value: Any) -> None:
        if path[0] in alike.unchanged:
            expect_unchanged(route, place, value)
        elif isinstance(value, np.ndarray):
            extents = (1, UNBOUNDED) if path in alike.overlapping else ANY
            axes = zip(value.shape, value.strides, strict=True)
            ranges = [
                (extents, ANY) if alike.any_shape else (exactly(n), exactly(s)) for n, s in axes
            ]
            found[path] = route.expect_array(place, value, ranges, objects.WRITEABLE)
        elif type(value) is list and path in alike.converted:
            route.expect_list(place, value)
        elif alike.by_value and (type(value) in (str, bool) or (type(value) is int and path[1:])):
            route.expect_equal(place, value)
        elif alike.by_value and isinstance(value, (type, np.dtype, Handle)):
            route.expect_identical(place, value)
        else:
            route.expect_type(place, type(value))

    walk(route, call, leaf, alike.converted)
    if not found.keys() >= {*alike.overlapping}:
        raise Unroutable
    if alike.overlapping:
        route.row(Row.OVERLAP, *(found[path] for path in alike.overlapping), True)
    return passing_on(route, function)


def expect_unchanged(route: Route, place: Place, value: object) -> None:
    if type(value) is str or type(value) is int:
        route.expect_equal(place, value)
    elif isinstance(value, (np.ndarray, list, dict, set)):
        raise Unroutable  # it can change and stay the same object
    else:
        route.expect_identical(place, value)


def passing_on(route: Route, function: object) -> Route:
    """Ends `route` by calling `function` with the same arguments."""
    passed = (in_slot(slot) for slot in (rows.ARGUMENTS, rows.COUNT, rows.KEYWORDS))
    answer = route.invoke(c_address("PyObject_Vectorcall"), [route.held(function), *passed])
    route.row(Row.END, *in_slot(answer))
    return route


def running_route(
    native: Native,
    call: Call,
    code: Specialisation,
    sources: Sequence[Source | None],
    conditions: Sequence[Condition],
    watches: Sequence[Holds],
    repeats_failures: bool,
    writer_for: Callable[[Route, Specialisation, list[Any]], Writer] | None = None,
) -> Route:
    route = Route(native, len(call.args), list(call.kwargs), code.frame.size)
    route.kept(code)
    # A watch may run Python code, which could change an array that was already tested.
    for watch in watches:
        route.watch(watch)
    writer = (writer_for or Writer)(route, code, call.values(sources))
    writer.test_arguments(call, sources)
    writer.test_sizes(conditions)
    writer.test_overlaps()
    if heat := code.heat:
        route.row(Row.HEAT, heat.words.ctypes.data, *route.size(heat.key), *route.size(heat.gain))
    writer.take_ownership(call, sources)
    writer.run(repeats_failures)
    return route


class Writer:
    def __init__(self, route: Route, code: Specialisation, values: list[Any]) -> None:
        self.route = route
        self.code = code
        self.frame = code.frame
        self.values = values
        self.sizes = code.bind(values)
        self.variant = code.variant(self.sizes)
        self.objects: dict[int, Place] = {}  # of each argument and result
        self.arrays: dict[int, int] = {}  # the first slot of what each array's row found
        self.holders: dict[int, Place] = {}  # of each result whose shape the code computes
        self.is_fixed = not self.frame.names and all(map(_is_fixed, self.frame.values))

    def test_arguments(self, call: Call, sources: Sequence[Source | None]) -> None:
        wanted: dict[Path, list[int]] = {}
        for index, source in enumerate(sources):
            if isinstance(source, Held):
                self._take(index, self.route.held(source.value))
            elif source is not None:
                wanted.setdefault(path_of(source), []).append(index)

        def leaf(path: Path, place: Place, value: Any) -> None:
            if path in wanted:
                for index in wanted.pop(path):
                    self._take(index, place)
            else:
                expect_unchanged(self.route, place, value)

        walk(self.route, call, leaf)
        if wanted:
            raise Unroutable

    def _take(self, index: int, place: Place) -> None:
        self.objects[index] = place
        type = self.frame.values[index].type
        if isinstance(type, Element):
            self._take_scalar(place, self.values[index], type, self.frame.slots[index])
        else:
            self._take_array(index, place, type)

    def _take_array(self, index: int, place: Place, type: ArrayType) -> None:
        argument, array = self.frame.values[index], self.values[index]
        flags = objects.ALIGNED | (objects.WRITEABLE if argument.written else 0)
        axes: list[tuple[Range, Range]] = [(_like(extent), ANY) for extent in array.shape]
        if argument.bare:
            flags |= objects.C_CONTIGUOUS | objects.F_CONTIGUOUS
        else:
            flags |= objects.C_CONTIGUOUS if type.strides is None else 0
            for axis, (extent, stride) in enumerate(
                zip(type.shape, type.byte_strides, strict=True)
            ):
                extents, strides = axes[axis]
                if isinstance(stride, int) and array.shape[axis] > 1 and array.size:
                    strides = exactly(stride)
                axes[axis] = exactly(extent) if isinstance(extent, int) else extents, strides
        slot = self.frame.slots[index]
        if self.is_fixed:
            self.route.expect_fixed(place, array, flags, slot)
            self.arrays[index] = slot
        else:
            self.arrays[index] = self.route.expect_array(place, array, axes, flags, slot)

    def _take_scalar(self, place: Place, value: object, element: Element, slot: int) -> None:
        route, kind = self.route, dtype_of(element).kind
        holder = route.expect_type(place, type(value))
        stored = _STORED_AS.get(type(value))
        if isinstance(value, np.generic):
            stored = element_of(value.dtype)
        # An integer that is narrower than its slot may count loops, and is then read as a size.
        is_count = element is Element.i32 and stored is element
        if stored is element and not is_count:
            for word in range(-(-element.size // 8)):
                route.copy((holder, objects.VALUE + 8 * word), slot + word)
        elif is_count or (type(value) in (int, bool) and kind in "biu"):
            route.invoke(route.native.intrinsic("unbox_int"), [place, route.slot_address(slot)], 0)
            if kind != "b" and element is not Element.i64:
                limits = np.iinfo(dtype_of(element))
                route.expect(in_slot(slot), (limits.min, limits.max))
        elif element in _FLOATS and (stored in _FLOATS or (type(value), element) == _EXACT_INT):
            places = [place, route.slot_address(slot), route.constant(element.size)]
            route.invoke(route.native.intrinsic("unbox_float"), places, 0)
        else:
            raise Unroutable

    def test_sizes(self, conditions: Sequence[Condition]) -> None:
        """Finds each name, tests every other use of one, and then the conditions."""
        uses: list[tuple[Size, Place]] = []
        conditions = [*conditions, self.code.work_condition(self.sizes)]
        for index, found in self.arrays.items():
            argument, array = self.frame.values[index], self.values[index]
            type = argument.type
            if isinstance(type, ArrayType) and not argument.bare:
                uses += [(n, (found + rows.SHAPE, 8 * axis)) for axis, n in enumerate(type.shape)]
                for axis, stride in enumerate(type.strides or ()):
                    if array.shape[axis] > 1 and array.size:
                        uses.append((stride, (found + rows.STRIDES, 8 * axis)))
                if argument.written:
                    conditions += distinct_elements(array, type)
        integers = enumerate(self.frame.values)
        uses += [(x.size, in_slot(self.frame.slots[index])) for index, x in integers if x.size]
        for name, slot in self.frame.names.items():
            # A name that no use here fixes is a stride that no access multiplies by.
            first = next((use for use in uses if use[0] == name), None)
            if first:
                uses.remove(first)
            place = first[1] if first else self.route.constant(self.sizes[name])
            self.route.named[name] = in_slot(self.route.copy(place, slot))
        for name, index in self.code.work.counts.items():
            self.route.named[name] = in_slot(self.frame.slots[index])
        for size, place in uses:
            if not isinstance(size, int):
                self.route.expect_size(place, size)
        for size, low, high in conditions:
            if not low <= evaluate(size, self.sizes) <= high:
                raise Unroutable
            if not isinstance(size, int):
                self.route.size(size, (low, high))

    def test_overlaps(self) -> None:
        for a, b in combinations(self.arrays, 2):
            x, y = self.values[a], self.values[b]
            if (self.frame.values[a].written or self.frame.values[b].written) and x.size and y.size:
                slots = self.arrays[a], self.arrays[b]
                if self.is_fixed:
                    self.route.expect_gap(slots, x, y)
                else:
                    self.route.row(Row.OVERLAP, *slots, overlap(x, y))

    def take_ownership(self, call: Call, sources: Sequence[Source | None]) -> None:
        """Of new results, and of what is in lists, which another thread may empty."""
        route = self.route
        # A size may still miss, so all are found before any array is made.
        wanted = {
            index: self._allocation(result.type)
            for index, result in enumerate(self.frame.values)
            if isinstance(result.type, ArrayType) and not (index in self.objects or result.computed)
        }
        for index in self.objects:
            path = sources[index]
            holders = [path[:end] for end in range(1, len(path))] if type(path) is tuple else []
            if any(type(holder) is list for holder in call.values(holders)):
                kept = route.invoke(c_address("Py_NewRef"), [self.objects[index]])
                self.objects[index] = in_slot(kept)
        for index, places in wanted.items():
            self.objects[index] = self._new_result(index, places)
        for index, result in enumerate(self.frame.values):
            if isinstance(result.type, ArrayType) and result.computed:
                size = route.constant(8 * (1 + len(result.type.shape)))
                places = [size, route.slot_address(self.frame.slots[index])]
                holder = route.invoke(route.native.intrinsic("new_holder"), places)
                self.holders[index] = in_slot(holder)

    def _new_result(self, index: int, places: list[Place]) -> Place:
        made = self.route.invoke(self.route.native.intrinsic("new_array"), places)
        self.route.copy((made, objects.DATA), self.frame.slots[index])
        return in_slot(made)

    def _allocation(self, type: ArrayType) -> list[Place]:
        route = self.route
        return [
            route.held(dtype_of(type.element)),
            route.sizes([len(type.shape), *type.shape]),
            route.sizes(type.strides) if type.strides else route.constant(0),
            route.size(product(type.element.size, *type.shape)),
            route.held(route.native.allocator),
        ]

    def run(self, repeats_failures: bool) -> None:
        route, code = self.route, self.code
        work, long = code.work, route.constant(1)
        if isinstance(work.size, int):
            long = route.constant(not work.is_bound or work.size > LONG_WORK)
        elif work.is_bound:
            long = route.size(Derived("-", work.size, LONG_WORK))
        ready = None if code.finish else self._ready_answer()
        answer = ready or route.constant(0)
        route.row(Row.RUN, self.variant.address, *answer, *long, repeats_failures, 0)
        start = len(route.words)
        if self.variant.can_fail and not repeats_failures:
            boxed = (route.invoke(c_address("PyLong_FromLongLong"), [in_slot(n)]) for n in OUTCOME)
            route.call(self.variant.raise_failure, [*map(in_slot, boxed)])  # or it only warns
            route.words[start - 1] = 8 * (len(route.words) - start)
        route.row(Row.END, *(ready or self._answer()))

    def _answer(self) -> Place:
        returns, finish = self.code.returns, self.code.finish
        if isinstance(finish, Assembly):
            return self._assembled(finish.whole)
        if isinstance(returns, tuple):
            answer = self._assembled(Packed(tuple, tuple(map(Picked, returns))))
        else:
            answer = self._object(returns)
        return self.route.call(finish, [answer]) if finish else answer

    def _assembled(self, part: Part) -> Place:
        route = self.route
        if isinstance(part, Held):
            return route.held(part.value)
        if isinstance(part, Picked):
            return self._object(part.place)
        if isinstance(part, Packed):
            items = route.listed([*map(self._assembled, part.items)])
            made = route.invoke(
                route.native.intrinsic("new_tuple"), [items, route.constant(len(part.items))]
            )
            if part.kind is tuple:
                return in_slot(made)
            return route.call(tuple.__new__, [route.held(part.kind), in_slot(made)])
        numbers = [
            route.constant(x) if isinstance(x, int) else in_slot(self.frame.slots[x.place])
            for x in part.numbers
        ]
        facts = map(route.constant, (len(numbers) // 2, part.may_be_base))
        places = [self._assembled(part.base), route.listed(numbers), *facts]
        return in_slot(route.invoke(route.native.intrinsic("new_view"), places))

    def _ready_answer(self) -> Place | None:
        """The answer, if it exists before the code runs."""
        returns = self.code.returns
        if isinstance(returns, int):
            return self.objects.get(returns)
        return self.route.held(None) if returns is None else None

    def _object(self, index: int | None) -> Place:
        route = self.route
        if index is None:
            return route.held(None)
        if index not in self.objects:
            result, slot = self.frame.values[index], self.frame.slots[index]
            if isinstance(result.type, ArrayType):
                rank, dtype = len(result.type.shape), dtype_of(result.type.element)
                places = [
                    self.holders[index],
                    in_slot(slot),
                    route.constant(rank),
                    route.held(dtype),
                ]
                array = route.invoke(route.native.intrinsic("held_array"), places)
                return self.objects.setdefault(index, in_slot(array))
            if result.weak and result.type is Element.i64:
                return in_slot(route.invoke(c_address("PyLong_FromLongLong"), [in_slot(slot)]))
            if result.weak and result.type is Element.f64:
                return in_slot(route.invoke(route.native.intrinsic("box_float"), [in_slot(slot)]))
            dtype = dtype_of(result.type)
            places = [route.slot_address(slot), route.held(dtype)]
            scalar = in_slot(route.invoke(c_address("PyArray_Scalar"), places))
            plain = type(dtype.type(0).item())
            self.objects[index] = route.call(plain, [scalar]) if result.weak else scalar
        return self.objects[index]


_STORED_AS = {float: Element.f64, complex: Element.c128}
_FLOATS = (Element.f32, Element.f64)
_EXACT_INT = (int, Element.f64)  # by way of a double, an integer would round twice to f32


def _is_fixed(argument: Argument) -> bool:
    type = argument.type
    if isinstance(type, Element):
        return True
    if argument.bare or type.strides is not None or len(type.shape) > rows.FIXED_AXES:
        return False
    return all(isinstance(extent, int) for extent in type.shape)


def _like(extent: int) -> Range:
    """An empty array has no bounds, and an extent of 1 no stride, so each has its own route."""
    return exactly(extent) if extent <= 1 else (2, UNBOUNDED)
