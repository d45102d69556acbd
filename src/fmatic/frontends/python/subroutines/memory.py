"""The arrays, lists and sets that go into a called function, and those that come out.

An array comes out as a copy. Where Python's may be a view of an argument or a global, it brings
its place in that along, as it does through a merge, and it cannot be written.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from itertools import combinations, islice

from fmatic.frontends.python.containers.growing import Growing
from fmatic.frontends.python.refusals import BadType
from fmatic.frontends.python.subroutines import forms
from fmatic.frontends.python.subroutines.forms import Contained, Elements, Form
from fmatic.frontends.python.syntax.array_slots import copied_to
from fmatic.frontends.python.syntax.merges import Transient
from fmatic.frontends.python.values import blocks, layouts, recipes
from fmatic.frontends.python.values.blocks import Block
from fmatic.frontends.python.values.emitter import Emitter
from fmatic.frontends.python.values.kinds import (
    ZERO,
    Array,
    Placement,
    Root,
    Storage,
    parts_of,
    whole,
)
from fmatic.ir import ops
from fmatic.ir.core import Function, Value, i64
from fmatic.ir.types import PTR


def may_share(a: Array | Growing, b: Array | Growing) -> bool:
    if isinstance(a, Array) and isinstance(b, Array):
        return a.root.may_overlap(b.root)
    return isinstance(a, Growing) and isinstance(b, Growing) and bool(a.block.homes & b.block.homes)


def _array(
    form: Elements, words: Sequence[Value], serial: int, storage: Sequence[Storage]
) -> Array:
    pointer, *sizes = words
    rank = len(sizes) // 2
    root = Root(form.element, tuple(sizes[:rank]), serial, storage)
    root.pointer, root.strides = pointer, tuple(sizes[rank:])
    return whole(root)


class Parameters:
    """Makes the callee's arrays and containers, which may be the same where the caller's may."""

    def __init__(
        self,
        e: Emitter,
        held: Sequence[Array | Growing],
        globals: Callable[[Array], frozenset[Storage]],
    ) -> None:
        self.e, self.held, self.globals = e, held, globals
        self.places = iter(range(len(held)))
        self.marks = [Storage(e.next_serial(), is_argument=True) for _ in held]
        self.own: dict[int, Storage] = {}  # of each array
        self.alone: set[Value] = set()

    def next(self, form: Elements | Contained, words: Sequence[Value]) -> object:
        e, place = self.e, next(self.places)
        model, own = self.held[place], self.marks[place]
        marks = {
            x for x, other in zip(self.marks, self.held, strict=True) if may_share(model, other)
        }
        if len(marks) == 1 and not (isinstance(model, Array) and self.globals(model)):
            self.alone.add(words[0])
        if isinstance(model, Growing):
            block = Block(words[0], frozenset(mark.serial for mark in marks))
            return Growing(model.kind, block, model.contents)
        assert isinstance(form, Elements)
        self.own[place] = Storage(own.serial, is_argument=True)
        array = _array(form, words, own.serial, [self.own[place], *marks, *self.globals(model)])
        self.own[place].owner = array.root
        array.root.is_dense, array.root.has_unknown_order = False, model.root.has_unknown_order
        array.placement = Placement(i64(own.serial), ZERO, array.root.strides)
        e.extents |= {x: f"extent {e.next_serial()}" for x in array.shape if type(x) is Value}
        return array

    def returned(self, function: Function, result: object) -> tuple[Form, tuple[int, ...]]:
        """Ends the function, which gains a parameter for each block that its result needs."""
        e, held = self.e, forms.in_memory(result)
        marks = {mark.serial for mark in self.marks}
        if (
            any(may_share(a, b) for a, b in combinations(held, 2))
            or any(isinstance(x, Growing) and x.block.homes & marks for x in held)
            or any(isinstance(x, Transient) for x in parts_of(result))
        ):
            raise BadType(
                "a recursive function cannot return a function, a list or set that it was given, "
                "or two results that share memory",
                advice="Return a `.copy()`.",
            )

        def given(value: object) -> Sequence[Value]:
            home = Block(Value(PTR), frozenset([e.next_serial()]))
            function.body.params += (home.header,)
            if isinstance(value, Growing):
                blocks.move(e, [(value.block, home)])
                return [home.header]
            assert isinstance(value, Array)
            root = copied_to(e, home, value, value.element).root
            return [root.pointer, *root.shape, *root.strides]

        form, places = forms.without_strides(forms.form_of(e, result)), list(map(self._place, held))
        words = forms.packed(e, form, result, given) + [word for place in places for word in place]
        e.return_(*words)
        function.results = tuple(word.type for word in words)
        return form, tuple(map(len, places))

    def _place(self, value: Array | Growing) -> list[Value]:
        """Its home is the number of an argument, a global's negative serial, or neither."""
        root = value.root if isinstance(value, Array) else None
        if not (isinstance(value, Array) and root and (root.original or _is_callers(root))):
            return []
        if root.may_be_view:
            raise BadType("this result may be a view or a copy", advice=recipes.VIEW_ADVICE)
        e = self.e
        serial, start, strides = layouts.placement_of(e, value)
        home = e.select(e.compare(ops.SLT, serial, ZERO), serial, i64(len(self.held)))
        for place, storage in self.own.items():
            home = e.select(e.compare(ops.EQ, serial, i64(storage.serial)), i64(place), home)
        return [home, start, *strides]


def _is_callers(root: Root) -> bool:
    return any(storage.is_argument for storage in root.storage)


class Receiver:
    """Makes the caller's arrays and containers from what one call has given."""

    def __init__(
        self,
        e: Emitter,
        held: Sequence[Array | Growing],
        globals: Collection[Storage],
        homes: Iterator[tuple[Block, int]],
        places: Iterator[Value],
    ) -> None:
        """`homes` has each result's block, and the number of its words in `places`."""
        self.e, self.globals, self.homes, self.places = e, globals, homes, places
        self.arrays = {n: x for n, x in enumerate(held) if isinstance(x, Array)}

    def next(self, form: Elements | Contained, words: Sequence[Value]) -> object:
        e, (block, count) = self.e, next(self.homes)
        if isinstance(form, Contained):
            return Growing(form.kind, block, replace(form.contents))
        array = _array(form, words, e.next_serial(), ())
        root = array.root
        root.strides, root.block = layouts.dense_strides(e, root.element, root.shape), block
        root.has_unknown_order = array.rank > 1
        if count:
            self._borrow(array, *islice(self.places, count))
        return array

    def _borrow(self, array: Array, home: Value, start: Value, *strides: Value) -> None:
        e, root, sources = self.e, array.root, set(self.globals)
        own, _, dense = layouts.placement_of(e, array)
        serial, origin = e.select(e.compare(ops.SLT, home, ZERO), home, own), start
        for place, argument in self.arrays.items():
            is_there, placed = (
                e.compare(ops.EQ, home, i64(place)),
                layouts.placement_of(e, argument),
            )
            serial = e.select(is_there, placed.home, serial)
            origin = e.select(is_there, e.add(placed.start, start), origin)
            sources |= argument.root.storage | (argument.root.original or [frozenset()])[0]
            root.may_be_view |= bool(argument.root.original)
        is_new = e.compare(ops.EQ, serial, own)
        placed_strides = tuple(e.select(is_new, a, b) for a, b in zip(dense, strides, strict=True))
        array.placement = Placement(serial, e.select(is_new, ZERO, origin), placed_strides)
        root.original = frozenset(sources), len(e.writes)
        root.read_only = "this result may be a view of an argument\nWrite to a `.copy()` of it."
