"""Writes a route: rows that recognise calls like one that Python has served, and serve them."""

from __future__ import annotations

from array import array
from collections.abc import Sequence
from types import CellType, FunctionType

from fmatic.ir.known import Handle, Known
from fmatic.ir.signature import OPERATORS, Derived, Size
from fmatic.runtime.arrays import Array, overlap
from fmatic.runtime.entry import objects, rows
from fmatic.runtime.entry.native import Native, c_address
from fmatic.runtime.entry.rows import Row
from fmatic.runtime.entry.watches import ABSENT, Attribute, Holds, Item

Place = tuple[int, int]
Range = tuple[int, int]  # the least and the most
ANY: Range = (-(1 << 63), (1 << 63) - 1)

_MOST_CONSTANTS = 256
_FUNCTION_FIELDS = ("__code__", "__defaults__", "__kwdefaults__")


class Unroutable(Exception):
    """Such calls stay in Python."""


def exactly(value: int) -> Range:
    return value, value


def in_slot(slot: int) -> Place:
    return rows.FRAME, 8 * slot


class Route:
    """Keeps alive every object whose address is among its words."""

    def __init__(
        self, native: Native, positional: int, keywords: Sequence[str], slots: int
    ) -> None:
        self.native = native
        self.words = array("q", [rows.counts(positional, len(keywords))])
        self.watches: list[Holds] = []
        self.knowns: list[Known] = []  # of the constants that it expects
        self.named: dict[Size, Place] = {}  # where each size is, once a row has found it
        self._kept: list[object] = []
        # Its address is among the words, so it is made at its full size and never moves.
        self._pool = array("q", bytes(8 * _MOST_CONSTANTS))
        self._pool_size = 0
        self._slots = slots
        self._owned = 0
        self._spare = self.new_slots()  # for what no later row reads
        self._positions = {name: i for i, name in enumerate(keywords, positional)}
        for index, keyword in enumerate(keywords):
            self.expect_equal((rows.KEYWORDS, objects.TUPLE_ITEMS + 8 * index), keyword)

    @property
    def address(self) -> int:
        return self.words.buffer_info()[0]

    @property
    def key(self) -> tuple[object, ...]:
        """Equal for routes that do the same, wherever their constants lie."""
        start = self._pool.buffer_info()[0]
        end = start + 8 * _MOST_CONSTANTS
        words = (*self.words, *self._pool[: self._pool_size])
        return tuple([word - start if start <= word < end else word for word in words])

    def new_slots(self, count: int = 1) -> int:
        self._slots += count
        if self._slots > rows.FRAME_SLOTS:
            raise Unroutable
        return self._slots - count

    def row(self, kind: Row, *fields: int) -> None:
        self.words.append(kind)
        self.words.extend(fields)

    # Places.

    def argument(self, position: int | str) -> Place:
        index = self._positions[position] if isinstance(position, str) else position
        return rows.ARGUMENTS, 8 * index

    def constants(self, values: Sequence[int]) -> int:
        """The address of these words."""
        start, self._pool_size = self._pool_size, self._pool_size + len(values)
        if self._pool_size > _MOST_CONSTANTS or not all(ANY[0] <= v <= ANY[1] for v in values):
            raise Unroutable
        self._pool[start : self._pool_size] = array("q", values)
        return self._pool.buffer_info()[0] + 8 * start

    def constant(self, value: int) -> Place:
        return (rows.FRAME, 8 * rows.ZERO) if value == 0 else (rows.ZERO, self.constants([value]))

    def kept(self, value: object) -> int:
        self._kept.append(value)
        return id(value)

    def held(self, value: object) -> Place:
        return self.constant(self.kept(value))

    def copy(self, place: Place, slot: int | None = None, within: Range = ANY) -> int:
        slot = self.new_slots() if slot is None else slot
        self.row(Row.WORD, *place, slot, *_range(within))
        return slot

    def slot_address(self, slot: int) -> Place:
        return in_slot(self._compute("+", in_slot(rows.FRAME), self.constant(8 * slot)))

    def size(self, size: Size, within: Range = ANY, slot: int | None = None) -> Place:
        """Finds a size, tests it and leaves it in `slot`, in as few rows as that takes."""
        if isinstance(size, Derived) and size not in self.named:
            left, right = self.size(size.left), self.size(size.right)
            self.named[size] = in_slot(self._compute(size.operator, left, right, within, slot))
            return self.named[size]
        place = self.constant(size) if isinstance(size, int) else self.named[size]
        if slot is not None or (within != ANY and not isinstance(size, int)):
            self.copy(place, self._spare if slot is None else slot, within)
        return place

    def sizes(self, sizes: Sequence[Size]) -> Place:
        """Of the address of an array of them."""
        fixed = [size for size in sizes if isinstance(size, int)]
        if len(fixed) == len(sizes):
            return self.constant(self.constants(fixed))
        first = self.new_slots(len(sizes))
        for slot, size in enumerate(sizes, first):
            self.size(size, slot=slot)
        return self.slot_address(first)

    def _compute(
        self, operator: str, left: Place, right: Place, within: Range = ANY, slot: int | None = None
    ) -> int:
        slot = self.new_slots() if slot is None else slot
        self.row(Row.SIZE, list(OPERATORS).index(operator), *left, *right, slot, *_range(within))
        return slot

    # Tests.

    def expect(self, place: Place, within: Range) -> None:
        self.copy(place, self._spare, within)

    def expect_size(self, place: Place, size: Size) -> None:
        self._compute("-", place, self.size(size), exactly(0), self._spare)

    def expect_type(self, place: Place, kind: type) -> int:
        """Gives a slot that holds the object."""
        slot = self.copy(place)
        self.expect((slot, objects.TYPE), exactly(self.kept(kind)))
        return slot

    def expect_identical(self, place: Place, value: object) -> None:
        """A constant is told by its values, so that the route does not keep it alive."""
        if isinstance(value, Handle):
            offset = objects.field_holding(value, value.known)
            if offset is None:
                raise Unroutable
            place, value = (self.expect_type(place, type(value)), offset), value.known
            self.knowns.append(value)
        self.expect(place, exactly(self.kept(value)))

    def expect_equal(self, place: Place, value: str | int) -> None:
        self.row(Row.EQUAL, *place, self.kept(value))

    def expect_items(self, place: Place, sequence: Sequence[object]) -> list[Place]:
        """Tests the type and length of a tuple or list, and gives its items' places."""
        slot, first = self.expect_type(place, type(sequence)), objects.TUPLE_ITEMS
        is_list = isinstance(sequence, list)
        if is_list and objects.IS_FREE_THREADED:  # where another thread may change it at any time
            slot, is_list = self.invoke(c_address("PyList_AsTuple"), [in_slot(slot)]), False
        self.expect((slot, objects.SIZE), exactly(len(sequence)))
        if is_list:
            slot, first = self.copy((slot, objects.LIST_ITEMS)), 0
        return [(slot, first + 8 * index) for index in range(len(sequence))]

    def expect_list(self, place: Place, like: Sequence[object]) -> None:
        """Tests for a list of any length that starts with an item of the same type."""
        slot = self.expect_type(place, list)
        if like and not objects.IS_FREE_THREADED:
            self.expect((slot, objects.SIZE), (1, ANY[1]))
            self.expect_type((self.copy((slot, objects.LIST_ITEMS)), 0), type(like[0]))

    def expect_array(
        self,
        place: Place,
        like: Array,
        axes: Sequence[tuple[Range, Range]],
        flags: int = 0,
        data_slot: int | None = None,
    ) -> int:
        """Tests for this dtype and these of its flags. Gives the first slot of what was found."""
        found = self.new_slots(4)
        slot = self._spare if data_slot is None else data_slot
        kind = self.kept(type(like))
        tested = 1 if like.flags.num & flags & objects.C_CONTIGUOUS else 2
        ranges = (word for axis in axes for within in axis[:tested] for word in _range(within))
        self.row(Row.ARRAY, *place, kind, slot, *_kind(like, flags), found, like.itemsize, *ranges)
        return found

    def expect_fixed(self, place: Place, like: Array, flags: int, data_slot: int) -> None:
        """The same for its very shape, where the flags say C order."""
        padding = [0] * (rows.FIXED_AXES - like.ndim)
        kind = self.kept(type(like))
        self.row(Row.FIXED, *place, kind, data_slot, *_kind(like, flags), *like.shape, *padding)

    def expect_gap(self, slots: Sequence[int], a: Array, b: Array) -> None:
        """Tests that two fixed arrays overlap if these do, and only then."""
        if overlap(a, b):
            self.row(Row.GAP, *slots, *_range((1 - a.nbytes, b.nbytes - 1)))
        else:  # the range that wraps around from after `b` to before it
            self.row(Row.GAP, *slots, *_range((b.nbytes, -a.nbytes)))

    def watch(self, watch: Holds) -> None:
        self.watches.append(watch)
        if isinstance(watch, Item) and type(watch.mapping) is dict:
            places = [self.held(watch.mapping), self.held(watch.key)]
            expected = 0 if watch.value is ABSENT else self.kept(watch.value)
            self.invoke(c_address("PyDict_GetItemWithError"), places, expected)
        elif isinstance(watch, Attribute) and (field := _field_of(watch)) is not None:
            offset, expected = field
            self._kept += watch.owner, watch.value
            self.expect((rows.ZERO, id(watch.owner) + offset), exactly(expected))
        else:
            self.invoke(self.native.intrinsic("holds"), [self.held(watch)], expected=1)

    # Actions.

    def invoke(self, function: int, places: Sequence[Place], expected: int = rows.OWNED) -> int:
        """Gives the slot of the result."""
        slot = self.new_slots() if expected == rows.OWNED else self._spare
        self._owned += expected == rows.OWNED
        if self._owned >= rows.MOST_OWNED:
            raise Unroutable
        padded = [*places] + [self.constant(0)] * (rows.INVOKE_OPERANDS - len(places))
        self.row(Row.INVOKE, function, slot, expected, *(word for p in padded for word in p))
        return slot

    def listed(self, places: Sequence[Place]) -> Place:
        """Of the address of an array of their words."""
        first = self.new_slots(len(places))
        for slot, place in enumerate(places, first):
            self.copy(place, slot)
        return self.slot_address(first)

    def call(self, function: object, operands: Sequence[Place]) -> Place:
        """Calls a Python function on objects."""
        places = [self.held(function), self.listed(operands), self.constant(len(operands))]
        return in_slot(self.invoke(c_address("PyObject_Vectorcall"), places))


def _kind(like: Array, flags: int) -> tuple[int, ...]:
    dtype = objects.word(id(like.dtype) + objects.IDENTITY).value
    return dtype, flags, like.flags.num & flags, like.ndim


def _range(within: Range) -> tuple[int, int]:
    low, high = max(within[0], ANY[0]), min(within[1], ANY[1])
    return low, (high - low - ANY[0]) % (1 << 64) + ANY[0]


def _field_of(watch: Attribute) -> tuple[int, int] | None:
    """The offset and content of the field behind an attribute, where that is all there is."""
    if type(watch.owner) is CellType:
        return objects.VALUE, 0 if watch.value is ABSENT else id(watch.value)
    if type(watch.owner) is FunctionType and watch.name in _FUNCTION_FIELDS:
        offset = objects.field_holding(_probe, getattr(_probe, watch.name))
        if offset is not None:
            return offset, 0 if watch.value is None else id(watch.value)
    return None


def _probe(default: int = 0, *, keyword: int = 0) -> None:
    """A function in which each of `_FUNCTION_FIELDS` is set."""
