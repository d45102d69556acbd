"""A list that changes, or a set, while a function is being translated.

Both are records in a block of the heap. A set's records are the slots of a hash table: a key, and
a mark that says whether it counts.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce

import numpy as np

from fmatic.analysis.intervals import MOST_ROUNDS, Interval
from fmatic.frontends.python.containers import items
from fmatic.frontends.python.containers.lessons import Fields, ItemType, Place
from fmatic.frontends.python.numpy.creation import as_element
from fmatic.frontends.python.refusals import BadType, BadValue, NeverReturns
from fmatic.frontends.python.values import blocks, recipes
from fmatic.frontends.python.values.blocks import Block, Word
from fmatic.frontends.python.values.emitter import Emitter
from fmatic.frontends.python.values.indexing import wrapped
from fmatic.frontends.python.values.kinds import ZERO, Array, Container, Counted, Scalar
from fmatic.frontends.python.values.scalars import (
    as_index,
    as_scalar,
    cases_of,
    element_named,
    literal,
    promoted,
)
from fmatic.ir import ops
from fmatic.ir.core import FALSE, TRUE, Value, i64
from fmatic.ir.signature import Element
from fmatic.ir.types import I64
from fmatic.library.containers.primitives import FEWEST_SLOTS, TAKEN


@dataclass(eq=False)
class Contents:
    """What is known of the items of the containers from some places."""

    places: frozenset[Place]
    type: ItemType | None  # None until an item is put in
    unifies: bool  # as Numba does
    is_declared: bool = False  # so items are converted to the type
    is_settled: bool = False  # code depends on the type

    def admit(self, e: Emitter, type: ItemType) -> None:
        wanted = items.joined(self.type, type, self.unifies)
        if wanted != self.type and not self.is_declared:
            if self.is_settled:
                e.lessons.learn(self.places, wanted)
            self.type = wanted
            e.lessons.types.update(dict.fromkeys(self.places, wanted))

    def settled(self) -> ItemType | None:
        self.is_settled = True
        return self.type


def contents_at(e: Emitter, place: Place) -> Contents:
    return Contents(frozenset([place]), e.lessons.types.setdefault(place, None), e.unifies)


def common_contents(e: Emitter, every: Sequence[Contents]) -> Contents:
    """For containers that one variable may hold."""
    places = frozenset().union(*(contents.places for contents in every))
    types = [contents.settled() for contents in every]
    if len(set(types)) > 1 and any(contents.is_declared for contents in every):
        raise BadType("these typed lists have items of different types")
    if len(set(types)) > 1:
        unifies = every[0].unifies
        e.lessons.learn(
            places, reduce(lambda a, b: items.joined(a, b, unifies), filter(None, types))
        )
    return replace(every[0], places=places)


class Growing(Container):
    def __init__(self, kind: type, block: Block, contents: Contents) -> None:
        self.kind, self.block, self.contents = kind, block, contents

    @property
    def slots(self) -> Growing:
        """A set's, as a list. Those of a set that never gets a key have some type all the same."""
        key = self.contents.settled() or items.only(Element.i64)
        type = Fields(tuple, (key, items.only(Element.i8)))
        return Growing(list, self.block, Contents(frozenset(), type, False, is_declared=True))

    def length(self, e: Emitter) -> Value:
        length = self.block.get(e, Word.COUNTS if self.kind is set else Word.LENGTH)
        e.ledger.bounds[length] = Interval(0, MOST_ROUNDS)
        return length

    def _record(self, e: Emitter) -> items.Record:
        type = self.contents.settled()
        if type is None:
            e.require(FALSE, "IndexError", "the list is empty")
            e.op(ops.UNREACHABLE)
            raise NeverReturns
        return items.Record(type)

    def read(self, e: Emitter, position: Value) -> object:
        return self._record(e).read(e, self.block.get(e, Word.DATA), position)

    def write(self, e: Emitter, position: Value, item: object) -> None:
        self.contents.admit(e, items.type_of(item))
        self._record(e).write(e, self.block.get(e, Word.DATA), position, item)

    def position(self, e: Emitter, index: object) -> Value:
        if self.kind is set:
            raise BadType("a set takes no subscript")
        given, length = as_index(e, index), self.length(e)
        position, message = wrapped(e, given, length), "list index out of range"
        is_inside = e.apply(ops.ULT, position, length)
        e.require(is_inside, "IndexError", message, ": it is {}, of {} items", given, length)
        return position

    def resize(self, e: Emitter, length: Value, grows: bool = True) -> None:
        if grows:
            self.block.reserve(e, length, self._record(e).size)
        self.block.set(e, Word.LENGTH, length)
        e.resized.append(self.block.homes)

    def append(self, e: Emitter, item: object) -> None:
        self.contents.admit(e, items.type_of(item))
        length = self.length(e)
        self.resize(e, e.add(length, 1))
        self.write(e, length, item)

    def extend(self, e: Emitter, source: Counted | Iterable[object]) -> None:
        if not isinstance(source, Counted):
            for item in source:
                self.append(e, item)
            return
        count, length, ahead = e.greatest(source.count, ZERO), self.length(e), e.gap()
        e.loop_depth += 1
        with e.inside(e.counting(count).regions[0]) as (position,):
            self.write(e, e.add(length, position), source.item(position))
        e.loop_depth -= 1
        with e.at(ahead):
            self.resize(e, e.add(length, e.least(count, i64(blocks.MOST_BYTES + 1))))

    def clear(self, e: Emitter, size: Value = i64(FEWEST_SLOTS)) -> None:  # noqa: B008
        """A set gets `size` slots."""
        blocks.clear_counts(e, self.block)
        e.resized.append(self.block.homes)
        if self.kind is set:
            slots = self.slots
            assert slots.contents.type
            zeros = [
                literal(items.layout_of(x).element, 0) for x in items.leaves_of(slots.contents.type)
            ]
            blank = items.assembled(slots.contents.type, iter(zeros))
            slots.extend(e, Counted(size, lambda position: blank))

    def iterated(self, e: Emitter) -> Counted | Sequence[object]:
        if self.contents.settled() is None:
            return ()
        count, listed = self.length(e), self.keys(e) if self.kind is set else self

        def item(position: Value) -> object:
            is_there = e.apply(ops.ULT, position, listed.length(e))
            e.require(is_there, "RuntimeError", "the list got shorter during iteration")
            return listed.read(e, position)

        def recount() -> Value:
            if self.kind is set:
                is_same = e.apply(ops.EQ, self.length(e), count)
                e.require(is_same, "RuntimeError", "Set changed size during iteration")
            return self.length(e)

        return Counted(count, item, [self], recount)

    def keys(self, e: Emitter) -> Growing:
        """A set's, as a new list."""
        listed, slots = new(e, list, self.contents), self.slots
        if self.contents.type is None:
            return listed
        listed.resize(e, e.add(self.length(e), 1))  # for the keys that do not count
        loop = e.counting(slots.length(e), [ZERO])
        with e.inside(loop.regions[0]) as (position, count):
            slot = slots.read(e, position)
            assert isinstance(slot, tuple)
            listed.write(e, count, slot[0])
            e.yield_(
                e.add(count, e.convert(ops.ZEXT, e.integer(ops.EQ, slot[1].value, TAKEN), I64))
            )
        listed.resize(e, loop.result, grows=False)
        return listed

    def as_array(self, e: Emitter, dtype: object = None) -> Array:
        if self.kind is set:
            raise BadType("an array cannot be made of a set", advice="Convert it with `list`.")
        type, length = self.contents.settled(), self.length(e)
        kinds = {kind[0] for leaf in (items.leaves_of(type) if type else ()) for kind in leaf}
        found = sorted(kinds or {Element.f64}, key=lambda element: element.name)
        element = promoted(list(map(Scalar, found))) if dtype is None else element_named(dtype)
        inner = _shape_of(type) if type else ()
        result = recipes.allocate(e, element, [length, *map(i64, inner)])
        if type is None:
            return result
        loop = e.counting(length, [FALSE] * len(found))
        with e.inside(loop.regions[0]) as (position, *flags):
            numbers, seen = (
                items.numbers_in(self.read(e, position)),
                dict(zip(found, flags, strict=True)),
            )
            for index, number in zip(np.ndindex(inner), numbers, strict=True):
                fitted = as_scalar(as_element(e, number, element))
                recipes.store(e, result, [position, *map(i64, index)], fitted)
                for case in cases_of(number):
                    seen[case.element] = e.apply(ops.OR, seen[case.element], case.when)
            e.yield_(*seen.values())
        if dtype is None and not self.contents.unifies:
            _require_dtype(e, element, dict(zip(found, loop.results, strict=True)), length)
        if inner and not self.contents.unifies:
            message = "this list of tuples is empty, so its array has one axis"
            e.require_usual_type(e.compare(ops.SLT, ZERO, length), message)
        return result


def _require_dtype(e: Emitter, element: Element, seen: dict[Element, Value], length: Value) -> None:
    """That NumPy finds it too, from the types that the items have. For none, it takes float64."""
    has_items = e.compare(ops.SLT, ZERO, length)
    is_found = seen.get(element) or reduce(partial(e.apply, ops.AND), seen.values())
    if len(seen) == 1:
        is_found = TRUE if element is Element.f64 else has_items
    elif element is Element.f64:
        is_found = e.apply(ops.OR, is_found, e.invert(has_items))
    message = f"this list gives another dtype than {element.numpy_name}. Pass `dtype=`"
    e.require_usual_type(is_found, message)


def _shape_of(type: ItemType) -> tuple[int, ...]:
    if not isinstance(type, Fields):
        return ()
    shapes = set(map(_shape_of, type.types)) or {()}
    if len(shapes) > 1:
        raise BadValue("the rows of this array differ in length")
    return len(type.types), *shapes.pop()


def new(e: Emitter, kind: type, contents: Contents) -> Growing:
    if e.derivatives:
        raise BadType(
            "a derivative cannot follow a list that changes, or a set", advice="Fill an array."
        )
    made = Growing(kind, blocks.new_block(e), contents)
    made.clear(e)
    return made
