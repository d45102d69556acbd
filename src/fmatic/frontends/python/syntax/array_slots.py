"""How an array crosses a place where paths meet.

One whose memory outlives the meeting point is passed as a pointer, so that it stays the same
array. One made on the way is copied to memory that does.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from fmatic.frontends.python.numpy.creation import zeros_like
from fmatic.frontends.python.refusals import BadType
from fmatic.frontends.python.syntax.slots import Arrival, Slot
from fmatic.frontends.python.values import recipes
from fmatic.frontends.python.values.kinds import (
    Array,
    Root,
    Storage,
    is_number,
    whole,
)
from fmatic.frontends.python.values.scalars import (
    as_scalar,
    promoted,
)
from fmatic.ir.core import Region, Value
from fmatic.ir.errors import CompileError
from fmatic.ir.types import I64, PTR

if TYPE_CHECKING:
    from fmatic.frontends.python.syntax.merges import Merge


class Reference(Slot):
    """A pointer, and whichever extents and strides differ between paths."""

    def __init__(self, merge: Merge, arrays: Sequence[Array]) -> None:
        self.e, self.arrays = merge.e, arrays
        self.storage = frozenset().union(*(array.root.storage for array in arrays))
        for storage in self.storage:
            storage.escapes = True
        merge.regions.append(scratch := Region())
        with self.e.at(scratch):
            layouts = [self._layout(array)[1:] for array in arrays]
        self.fixed = [merge.common(sizes) for sizes in zip(*layouts, strict=True)]
        self.types = [PTR, *(I64 for size in self.fixed if size is None)]
        self.form = self.storage, *(size is None for size in self.fixed)

    def _layout(self, array: Array) -> list[Value]:
        pointer, strides = recipes.pinned(self.e, array)
        return [pointer, *array.shape, *strides]

    def pack(self, value: object) -> Sequence[Value]:
        assert isinstance(value, Array)
        pointer, *sizes = self._layout(value)
        return [pointer, *(s for s, fixed in zip(sizes, self.fixed, strict=True) if fixed is None)]

    def unpack(self, values: Iterator[Value]) -> object:
        pointer, *sizes = (size or next(values) for size in (None, *self.fixed))
        roots, rank = [array.root for array in self.arrays], self.arrays[0].rank
        serial = max(root.serial for root in roots)
        root = Root(self.arrays[0].element, tuple(sizes[:rank]), serial, self.storage)
        root.pointer, root.strides = pointer, tuple(sizes[rank:])
        root.read_only = max(source.read_only for source in roots)
        root.original = next((source.original for source in roots if source.original), None)
        return whole(root)


class Copy(Slot):
    """Memory of its own. Where Python would have shared the array, writing it is refused."""

    def __init__(
        self, merge: Merge, name: str, arrivals: Sequence[Arrival], zero: object = False
    ) -> None:
        """`zero` is the number that a sum of arrays starts from."""
        self.merge, self.name = merge, name
        self.arrays = [value for value, _ in arrivals if isinstance(value, Array)]
        self.element = promoted([*self.arrays, as_scalar(zero)])
        self.originals = frozenset[Storage]()
        self.is_shared = False
        for array, (_, variables) in zip(self.arrays, arrivals, strict=True):
            is_shared = merge.is_shared(array.root, variables)
            if array.root.original:
                self.originals |= {x for x in array.root.original[0] if merge.outlives(x)}
            if is_shared and merge.outlives(array.root):
                self.originals |= array.root.storage
            self.is_shared |= is_shared or array.root.original is not None
        self.form = self.element, self.originals, self.is_shared

    @cached_property
    def array(self) -> Array:
        shape = [self.merge.common([extent]) for extent in self.arrays[0].shape]
        if None in shape:
            raise CompileError(
                f"{self.name} is an array whose size is found inside a branch or loop",
                advice="Make the array before it, and fill it in place.",
            )
        with self.merge.e.at(self.merge.gap):
            return recipes.allocate(self.merge.e, self.element, list(filter(None, shape)))

    def pack(self, value: object) -> Sequence[Value]:
        e = self.merge.e
        if not isinstance(value, Array):
            if not (is_number(value) and value == 0):
                raise BadType(f"{self.name} is an array on one path and a number on another")
            value = zeros_like(e, self.array)
        if value is self.array:
            recipes.note_load(e, value.root, value.offsets)
            return ()
        for own, wanted in zip(value.shape, self.array.shape, strict=True):
            recipes.agreed(e, own, wanted, f"{self.name}, which has one shape on all paths,")
        source = recipes.snapshot(e, value.viewed(self.array.shape, value.steps))
        self.merge.copies.append((self.array, source))
        return ()

    def unpack(self, values: Iterator[Value]) -> object:
        if self.is_shared:
            self.array.root.original = self.originals, len(self.merge.e.writes)
            self.array.root.read_only = (
                f"{self.name} is written, and is another array on only some of the paths to here\n"
                + recipes.COPY_ADVICE
            )
        return self.array
