"""How an array crosses a place where paths meet.

One whose memory outlives the meeting point is passed as a pointer, so that it stays the same
array. One made on the way is copied to memory that does: a buffer if its size has a bound that is
known before the paths part, and else a block of the heap. Each takes along where NumPy would have
it, which is dead code unless the array is returned.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, reduce
from itertools import compress, islice
from typing import TYPE_CHECKING

from fmatic.frontends.python.numpy.creation import as_shape
from fmatic.frontends.python.refusals import BadType, Widens
from fmatic.frontends.python.syntax.slots import Arrival, Slot
from fmatic.frontends.python.values import blocks, layouts, recipes
from fmatic.frontends.python.values.emitter import Emitter
from fmatic.frontends.python.values.extents import equal
from fmatic.frontends.python.values.kinds import (
    ONE,
    ZERO,
    Array,
    Placement,
    Root,
    Shape,
    Storage,
    describe,
    is_number,
    python_int,
    whole,
)
from fmatic.frontends.python.values.scalars import literal, promoted
from fmatic.ir import ops
from fmatic.ir.core import FALSE, Op, Region, Table, Value, i64, known_int
from fmatic.ir.signature import Element
from fmatic.ir.types import I64, PTR

if TYPE_CHECKING:
    from fmatic.frontends.python.syntax.merges import Merge

_CONVERT = "Give it one dtype on all paths, with `astype` or `np.zeros`."
_DEEPEST = 8  # steps of arithmetic behind the bound of an extent
_MOST_BOUNDS = 8  # of one axis. A loop that keeps finding new ones has none.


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

    def allow_absence(self) -> None:
        rank = self.arrays[0].rank
        self.fixed[2 + rank : 2 + 2 * rank] = [None] * rank
        self.types = [PTR, *(I64 for size in self.fixed if size is None)]

    def absent(self) -> Sequence[Value]:
        return [Table(bytes(self.arrays[0].element.size)), *[ZERO] * len(self.types[1:])]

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


def copy_slot(merge: Merge, name: str, arrivals: Sequence[Arrival]) -> Slot:
    slot = _InBuffer(merge, name, arrivals)
    # A derivative cannot follow the heap, so there the bounds of some paths have to do for all.
    fits = slot.is_bounded or (merge.e.derivatives and all(slot.bounds))
    return slot if fits else _OnHeap(merge, name, arrivals)


class _Copy(Slot):
    """Memory of its own. Where Python would have shared the array, writing it is refused.

    An extent that differs between paths is carried.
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
            return layouts.Order(order.axes, True)
        return layouts.Order(tuple(sorted(order.axes)), False)

    def _as_array(self, value: object) -> Array:
        e = self.e
        if not (isinstance(value, Array) and value.element is self.element):
            usual = f"an array of {self.element.numpy_name}"
            message = f"{self.name} is {describe(value)} here, and {usual} on another path. "
            e.require_usual_type(FALSE, message + _CONVERT.rstrip("."))
        if isinstance(value, Array):
            return value
        if any(self.varies) or not (is_number(value) and value == 0):
            raise BadType(f"{self.name} is an array on one path and a number on another")
        zero = literal(self.element, 0)
        return recipes.deferred(e, self.element, self._fixed, lambda index: zero, cost=0)

    @cached_property
    def _fixed(self) -> Shape:
        """The extents that do not vary."""
        axes = zip(self.extents, self.varies, strict=True)
        return tuple(ZERO if varies else self.merge.common(x[:1]) or ZERO for x, varies in axes)

    def _shape(self, extents: Iterable[Value]) -> Shape:
        """With these for the extents that vary."""
        given, axes = iter(extents), zip(self._fixed, self.varies, strict=True)
        return tuple(next(given) if varies else fixed for fixed, varies in axes)

    def _placed(self, value: Array, memory: Array) -> list[Value]:
        """Where NumPy has `value` if that is in one of the originals, and else in `memory`."""
        if not self.originals:
            return []
        e = self.e
        is_original: Value = FALSE
        places = [layouts.placement_of(e, array) for array in (value, memory)]
        is_alike = value.element is self.element or self.element.parts == 1
        homes = [storage for storage in self.originals if storage.owner and is_alike]
        for serial in sorted(storage.serial for storage in homes):
            is_there = e.compare(ops.EQ, places[0].home, i64(serial))
            is_original = e.select(is_there, is_there, is_original)
        theirs, ours = ([home, start, *strides] for home, start, strides in places)
        return [e.select(is_original, a, b) for a, b in zip(theirs, ours, strict=True)]

    def _unpacked(self, array: Array, values: Iterator[Value]) -> Array:
        root = array.root
        if self.is_shared:
            root.original = self.originals, len(self.e.writes)
            root.may_be_view, root.kin = self.may_be_view, self.kin
            root.read_only = (
                f"{self.name} is written, but shares memory with another array on only some "
                "of the paths to here\n" + recipes.COPY_ADVICE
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


class _InBuffer(_Copy):
    """The buffer has room for the greatest of each axis's `bounds`."""

    def __init__(self, merge: Merge, name: str, arrivals: Sequence[Arrival]) -> None:
        super().__init__(merge, name, arrivals)
        self.is_bounded = True
        self.bounds = [merge.bounds[name, axis] for axis in range(len(self.varies))]
        for known, extents, varies in zip(self.bounds, self.extents, self.varies, strict=True):
            for extent in extents[: None if varies else 1]:
                found = self._bounds_of(extent, known, _DEEPEST)
                self.is_bounded &= found is not None
                known += [x for x in found or () if not any(self.e.same(x, y) for y in known)]
        self.is_bounded &= all(0 < len(known) <= _MOST_BOUNDS for known in self.bounds)
        if any(self.varies[axis] for axis in self.order.axes[1:]):  # it has gaps
            self.order = layouts.Order(self.order.axes, False)
        self.form = self.form, *(len(x) if self.is_bounded else 0 for x in self.bounds)

    def _bounds_of(self, extent: Value, own: list[Value], depth: int) -> list[Value] | None:
        """Values from before the paths part, if it is no more than one of them.

        Where there is a choice they are among `own`, so that a loop's bounds settle.
        """
        found, op = self.merge.common([extent]), extent.op
        if found:
            return [found]
        sources = self.e.bounds.get(extent) or (_greater_operands(self.e, op) if op else ())
        each = [self._bounds_of(source, own, depth - 1) for source in sources] if depth else []
        known = [bounds for bounds in each if bounds]
        if op and op.code is ops.SMIN and known:
            settled = [bounds for bounds in known if {*bounds} <= {*own}]
            with self.e.at(self.merge.gap):
                greatest = (reduce(self.e.greatest, bounds) for bounds in known)
                return settled[0] if settled else [reduce(self.e.least, greatest)]
        return [x for bounds in known for x in bounds] if known and known == each else None

    @cached_property
    def memory(self) -> Array:
        with self.e.at(self.merge.gap):
            axes = zip(self.bounds, self.varies, strict=True)
            room = self._shape(reduce(self.e.greatest, x) for x, varies in axes if varies)
            return recipes.allocate(self.e, self.element, room, self.order)

    def pack(self, value: object) -> Sequence[Value]:
        e, memory, array = self.e, self.memory, self._as_array(value)
        carried = list(compress(array.shape, self.varies))
        target = memory.viewed(self._shape(carried), memory.steps)
        for extent, room in zip(carried, compress(memory.shape, self.varies), strict=True):
            if not self.is_bounded:
                message = (
                    f"{self.name} grows in this branch or loop, and a derivative cannot follow"
                )
                e.require(e.compare(ops.SLE, extent, room), "ValueError", message)
        if (array.root, array.offsets, array.steps) == (memory.root, memory.offsets, memory.steps):
            recipes.note_load(e, array.root, array.offsets)
        else:
            source = recipes.snapshot(e, array.viewed(target.shape, array.steps))
            self.merge.copies.append((target, source))
        return [*carried, *self._placed(array, memory)]

    def unpack(self, values: Iterator[Value]) -> object:
        memory, carried = self.memory, list(islice(values, sum(self.varies)))
        memory.root.has_unknown_order = not self.order.is_known
        for extent, bounds in zip(carried, compress(self.bounds, self.varies), strict=True):
            self.e.bounds[extent] = tuple(bounds)
        return self._unpacked(memory.viewed(self._shape(carried), memory.steps), values)


def _greater_operands(e: Emitter, op: Op) -> Sequence[Value]:
    """Those of which one is no less than the result, unless all are negative."""
    if op.code in (ops.SMIN, ops.SMAX, ops.SELECT):
        return op.operands[-2:]
    amount = op.operands[-1] if op.operands else ZERO
    if op.code is ops.SUB or op.code is ops.ASHR or op.code is ops.SDIV:
        return op.operands[:1] if e.is_nonnegative(amount) else ()
    return op.operands[:1] if op.code is ops.ADD and (known_int(amount) or 0) < 0 else ()


def copied_to(e: Emitter, block: blocks.Block, array: Array, element: Element) -> Array:
    """In C order."""
    root = Root(element, as_shape(e, tuple(map(python_int, array.shape))), e.next_serial())
    size, *strides = e.c_order(root.shape, element.size)
    block.reserve(e, e.greatest(size, ONE), 1)
    root.pointer, root.strides = block.get(e, blocks.Word.DATA), tuple(strides)
    with e.nest(root.shape) as index:
        recipes.store(e, whole(root), index, recipes.load(e, array, index))
    return whole(root)


class _OnHeap(_Copy):
    """A path fills a spare block, since it may read the slot's own, and then swaps the two.

    An array that has a block already, and no other holder, brings that block and is not copied.
    """

    def __init__(self, merge: Merge, name: str, arrivals: Sequence[Arrival]) -> None:
        super().__init__(merge, name, arrivals)
        self.types, self.form = [PTR, *self.types], ("heap", self.form)
        self.home, self.storage = blocks.new_block(self.e), Storage(self.e.next_serial())

    def _at(self, pointer: Value, shape: Shape) -> Array:
        extents = tuple(shape[axis] for axis in self.order.axes)
        root = self.storage.owner = Root(self.element, extents, self.storage.serial, [self.storage])
        root.pointer, root.block = pointer, self.home
        root.has_unknown_order = not self.order.is_known and len(shape) > 1
        root.strides = layouts.dense_strides(self.e, self.element, extents)
        return whole(root).permuted(self.order.places)

    def pack(self, value: object) -> Sequence[Value]:
        e, array = self.e, self._as_array(value)
        root, carried = array.root, list(compress(array.shape, self.varies))
        is_alike = root.element is self.element and array.permuted(self.order.axes).is_whole
        if root.block and is_alike and (root.block is self.home or not self.is_shared):
            recipes.note_load(e, root, array.offsets)
            if root.block is not self.home:
                recipes.note_write(e, root)  # its next holder may write it, unknown to any recipe
            block, target = root.block, self._at(root.pointer, self._shape(carried))
        else:
            block, source = blocks.new_block(e), array.viewed(self._shape(carried), array.steps)
            copy = copied_to(e, block, source.permuted(self.order.axes), self.element)
            target = self._at(copy.root.pointer, source.shape)
        self.merge.moves.append((block, self.home))
        return [target.root.pointer, *carried, *self._placed(array, target)]

    def unpack(self, values: Iterator[Value]) -> object:
        pointer = next(values)
        return self._unpacked(
            self._at(pointer, self._shape(islice(values, sum(self.varies)))), values
        )
