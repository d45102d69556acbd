"""How an array crosses a place where paths meet.

One whose memory outlives the meeting point is passed as a pointer, so that it stays the same
array. One made on the way is copied to memory that does. Either takes along where NumPy would
have it, which is dead code unless the array is returned.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property, reduce
from typing import TYPE_CHECKING

from fmatic.frontends.python.refusals import BadType, Widens
from fmatic.frontends.python.syntax.slots import Arrival, Slot
from fmatic.frontends.python.values import layouts, recipes
from fmatic.frontends.python.values.extents import equal
from fmatic.frontends.python.values.kinds import (
    ZERO,
    Array,
    Placement,
    Root,
    Shape,
    Storage,
    describe,
    is_number,
    whole,
)
from fmatic.frontends.python.values.scalars import literal, promoted
from fmatic.ir import ops
from fmatic.ir.core import FALSE, Region, Value, i64, known_int
from fmatic.ir.errors import CompileError
from fmatic.ir.types import I64, PTR

if TYPE_CHECKING:
    from fmatic.frontends.python.syntax.merges import Merge

_CONVERT = "Give it one dtype on all paths, with `astype` or `np.zeros`."
_DEEPEST = 8  # steps of arithmetic behind the bound of an extent


class Reference(Slot):
    """A pointer, and whichever extents and strides differ between paths."""

    def __init__(self, merge: Merge, arrays: Sequence[Array]) -> None:
        self.e, self.arrays = merge.e, arrays
        roots = [array.root for array in arrays]
        self.storage = frozenset().union(*(root.storage for root in roots))
        for storage in self.storage:
            storage.escapes = True
        merge.regions.append(scratch := Region())
        with self.e.at(scratch):
            sizes = [self._layout(array)[1:] for array in arrays]
        self.fixed = [merge.common(column) for column in zip(*sizes, strict=True)]
        self.types = [PTR, *(I64 for size in self.fixed if size is None)]
        copied = [root.original for root in roots if root.original]
        self.original = None
        if copied:
            self.original = frozenset().union(*(x for x, _ in copied)), min(t for _, t in copied)
        self.read_only = max(x.read_only or x.root.read_only for x in arrays)
        self.has_unknown_order = any(root.has_unknown_order for root in roots)
        doubts = self.original, self.read_only, self.has_unknown_order
        self.form = self.storage, doubts, *(size is None for size in self.fixed)

    def _layout(self, array: Array) -> list[Value]:
        pointer, strides = recipes.pinned(self.e, array)
        home, start, placed = layouts.placement_of(self.e, array)
        return [pointer, home, start, *array.shape, *strides, *placed]

    def pack(self, value: object) -> Sequence[Value]:
        assert isinstance(value, Array)
        pointer, *sizes = self._layout(value)
        return [pointer, *(s for s, fixed in zip(sizes, self.fixed, strict=True) if fixed is None)]

    def unpack(self, values: Iterator[Value]) -> object:
        pointer, home, start, *sizes = (size or next(values) for size in (None, *self.fixed))
        roots, rank = [array.root for array in self.arrays], self.arrays[0].rank
        shape, strides, placed = (tuple(sizes[n * rank : (n + 1) * rank]) for n in range(3))
        root = Root(self.arrays[0].element, shape, max(x.serial for x in roots), self.storage)
        root.pointer, root.strides, root.is_dense = pointer, strides, False
        root.read_only, root.original = self.read_only, self.original
        root.has_unknown_order = self.has_unknown_order
        root.may_be_view = any(source.may_be_view for source in roots)
        root.kin = frozenset().union(*(source.kin for source in roots))
        array = whole(root)
        array.placement = Placement(home, start, placed)
        return array


class Copy(Slot):
    """Memory of its own. Where Python would have shared the array, writing it is refused.

    An extent that differs between paths is carried, and the memory has room for the greatest.
    """

    def __init__(self, merge: Merge, name: str, arrivals: Sequence[Arrival]) -> None:
        self.merge, self.name, self.e = merge, name, merge.e
        self.arrays = [value for value, _ in arrivals if isinstance(value, Array)]
        self.element = promoted(self.arrays)
        elements = {array.element for array in self.arrays}
        if merge.is_loop and len(elements) > 1:
            raise Widens(f"{name} changes its dtype from one round of this loop to the next")
        if self.element not in elements:
            raise BadType(f"{name} has another dtype on each path", advice=_CONVERT)
        shared = frozenset[Storage]()
        for array, (_, variables) in zip(self.arrays, arrivals, strict=True):
            root = array.root
            shared |= root.original[0] | root.kin if root.original else root.kin
            if merge.is_shared(root, variables):
                shared |= root.storage
        self.is_shared = bool(shared) or any(x.root.original for x in self.arrays)
        self.originals = frozenset(filter(merge.outlives, shared))
        self.kin = shared - self.originals
        self.may_be_view = any(x.root.may_be_view for x in self.arrays) and bool(self.originals)
        self.extents = list(zip(*(array.shape for array in self.arrays), strict=True))
        merge.regions.append(scratch := Region())
        with self.e.at(scratch):
            self.varies = [self._varies(extents) for extents in self.extents]
            self.order = self._order()
        self.types = [I64] * (sum(self.varies) + bool(self.originals) * (2 + len(self.varies)))
        sharing = self.originals, self.is_shared, self.may_be_view
        self.form = self.element, sharing, self.order, *self.varies

    def _varies(self, extents: Shape) -> bool:
        is_same = all(equal(self.e, extents[0], extent) for extent in extents)
        return not is_same or self.merge.common(extents[:1]) is None

    def _order(self) -> layouts.Order:
        e, order = self.e, layouts.stride_order(self.e, self.arrays[0])
        if all(layouts.is_contiguous(e, array.permuted(order.axes)) for array in self.arrays):
            has_gaps = any(self.varies[axis] for axis in order.axes[1:])
            return layouts.Order(order.axes, not has_gaps)
        return layouts.Order(tuple(sorted(order.axes)), False)

    @cached_property
    def memory(self) -> Array:
        room = []
        for extents, varies in zip(self.extents, self.varies, strict=True):
            bounds = [self._bound(extent, _DEEPEST) for extent in extents[: None if varies else 1]]
            if not any(bounds):
                raise CompileError(
                    f"{self.name} is an array whose size is found inside a branch or loop",
                    advice="Make the array before it, and fill it in place.",
                )
            with self.e.at(self.merge.gap):
                room.append(reduce(self.e.greatest, filter(None, bounds)))
        with self.e.at(self.merge.gap):
            memory = recipes.allocate(self.e, self.element, room, self.order)
        memory.root.has_unknown_order = not self.order.is_known
        return memory

    def _bound(self, extent: Value, depth: int) -> Value | None:
        """No less than `extent`, and known before the paths part."""
        found, op = self.merge.common([extent]), extent.op
        if found or op is None or not depth:
            return found
        if op.code is ops.SUB and self.e.is_nonnegative(op.operands[1]):
            return self._bound(op.operands[0], depth - 1)
        if op.code not in (ops.SMIN, ops.SMAX):
            return None
        a, b = (self._bound(operand, depth - 1) for operand in op.operands)
        if not (a and b):
            return (a or b) if op.code is ops.SMIN else None
        with self.e.at(self.merge.gap):
            return self.e.apply(op.code, a, b)

    def _sized(self, extents: Sequence[Value]) -> Array:
        memory = self.memory
        axes = zip(extents, memory.shape, self.varies, strict=True)
        return memory.viewed([own if varies else room for own, room, varies in axes], memory.steps)

    def pack(self, value: object) -> Sequence[Value]:
        e, memory = self.e, self.memory
        if not (isinstance(value, Array) and value.element is self.element):
            usual = f"an array of {self.element.numpy_name}"
            message = f"{self.name} is {describe(value)} here, and {usual} on another path. "
            e.require_usual_type(FALSE, message + _CONVERT.rstrip("."))
        if not isinstance(value, Array):
            if any(self.varies) or not (is_number(value) and value == 0):
                raise BadType(f"{self.name} is an array on one path and a number on another")
            zero = literal(self.element, 0)
            value = recipes.deferred(e, self.element, memory.shape, lambda index: zero, cost=0)
        target = self._sized(value.shape)
        axes = zip(target.shape, memory.shape, self.varies, strict=True)
        carried = [(extent, room) for extent, room, varies in axes if varies]
        for extent, room in carried:
            self._require_room(extent, room)
        if (value.root, value.offsets, value.steps) == (memory.root, memory.offsets, memory.steps):
            recipes.note_load(e, value.root, value.offsets)
        else:
            source = recipes.snapshot(e, value.viewed(target.shape, value.steps))
            self.merge.copies.append((target, source))
        return [*(extent for extent, _ in carried), *self._placed(value)]

    def _require_room(self, extent: Value, room: Value) -> None:
        if not self.e.is_nonnegative(room, extent):
            fits = self.e.compare(ops.SLE, extent, room)
            message = f"{self.name} is longer than a kernel can foresee before this branch or loop"
            self.e.require(fits, "ValueError", message, ": {}, with room for {}", extent, room)

    def _placed(self, value: Array) -> list[Value]:
        """Where NumPy has `value` if that is in one of the originals, and else in our memory."""
        if not self.originals:
            return []
        e = self.e
        is_original: Value = FALSE
        places = [layouts.placement_of(e, array) for array in (value, self.memory)]
        is_alike = value.element is self.element or self.element.parts == 1
        homes = [storage for storage in self.originals if storage.owner and is_alike]
        for serial in sorted(storage.serial for storage in homes):
            is_there = e.compare(ops.EQ, places[0].home, i64(serial))
            is_original = e.select(is_there, is_there, is_original)
        theirs, ours = ([home, start, *strides] for home, start, strides in places)
        return [e.select(is_original, a, b) for a, b in zip(theirs, ours, strict=True)]

    def unpack(self, values: Iterator[Value]) -> object:
        e, root = self.e, self.memory.root
        array = self._sized([next(values) if varies else ZERO for varies in self.varies])
        if self.is_shared:
            root.original = self.originals, len(e.writes)
            root.may_be_view, root.kin = self.may_be_view, self.kin
            root.read_only = (
                f"{self.name} is written, and is another array on only some of the paths to here\n"
                + recipes.COPY_ADVICE
            )
        if self.originals:
            home, start, *strides = (self._last(next(values)) for _ in range(2 + array.rank))
            array.placement = Placement(home, start, tuple(strides[n] for n in self.order.axes))
        return array

    def _last(self, value: Value) -> Value:
        """The constant that a loop leaves in `value`, if it surely runs."""
        loop = value.op
        if loop and loop.code is ops.FOR and self.e.is_nonnegative(loop.operands[0], i64(1)):
            endings = [op for op in loop.regions[0].ops[-1:] if op.code is ops.YIELD]
            last = endings[0].operands[loop.results.index(value)] if endings else value
            return value if known_int(last) is None else last
        return value
