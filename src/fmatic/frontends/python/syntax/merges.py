"""Gives each variable one form where paths meet: after a branch, or at the head of a loop.

`values/either.py` says what becomes of a number, and `array_slots.py` of an array.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import permutations
from typing import TYPE_CHECKING

from fmatic.frontends.python.containers.lessons import Place
from fmatic.frontends.python.python_builtins import progression
from fmatic.frontends.python.refusals import BadType, Widens
from fmatic.frontends.python.syntax.array_slots import Reference, copy_slot
from fmatic.frontends.python.syntax.flow import RESULT
from fmatic.frontends.python.syntax.slots import Arrival, Slot
from fmatic.frontends.python.values import blocks, recipes
from fmatic.frontends.python.values.either import Layout
from fmatic.frontends.python.values.emitter import Emitter, defined_in, is_total
from fmatic.frontends.python.values.kinds import (
    Array,
    Container,
    Counted,
    Maybe,
    MaybeBound,
    MaybeNone,
    Method,
    Root,
    Scalar,
    Storage,
    describe,
    is_number,
    is_sequence,
    parts_of,
    regrouped,
)
from fmatic.frontends.python.values.scalars import (
    as_scalar,
    note_widening,
    promoted,
)
from fmatic.ir.core import FALSE, TRUE, Constant, Region, Value
from fmatic.ir.types import BOOL, I64, Type
from fmatic.late import Late

if TYPE_CHECKING:
    from fmatic.frontends.python.containers import slots as containers
else:
    containers = Late("fmatic.frontends.python.containers.slots")

Variables = dict[str, object]
UNBOUND = object()
CHOICE = "if"  # the variable that holds a conditional expression's value


class Transient:
    """A value that may refer to what is computed around it, and so cannot cross a merge."""


class Formatted(str, Transient):
    """An f-string with run-time parts, each with its template. As a string, it has their source."""

    parts: Sequence[tuple[object, str]]

    def __add__(self, other: object) -> str:
        return formatted([self, other]) if isinstance(other, str) else NotImplemented

    def __radd__(self, other: object) -> str:
        return formatted([other, self]) if isinstance(other, str) else NotImplemented


def formatted(pieces: Sequence[str]) -> str:
    if not any(isinstance(piece, Formatted) for piece in pieces):
        return "".join(pieces)
    text = Formatted("".join(pieces))
    text.parts = [part for x in pieces for part in getattr(x, "parts", [(x, "{}")])]
    return text


class _Number(Slot):
    def __init__(self, merge: Merge, name: str, values: Sequence[object], before: object) -> None:
        self.e, self.own = merge.e, merge.own[name]
        scalars = list(map(as_scalar, values))
        if self.e.unifies and len({(x.element, x.weak) for x in scalars}) > 1:
            scalars = [Scalar(promoted([Scalar(x.element) for x in scalars]))]
        self.layout = Layout(scalars, [before] if isinstance(before, Scalar) else (), self.own)
        note_widening(self.e, scalars, self.layout.element)
        self.types, self.form = self.layout.types, self.layout.form

    def pack(self, value: object) -> Sequence[Value]:
        return self.layout.pack(self.e, as_scalar(value))

    def unpack(self, values: Iterator[Value]) -> object:
        given = [next(values) for _ in self.types]
        self.own.update(value for value in given if type(value) is not Constant)
        return self.layout.unpack(iter(given))


class _Group(Slot):
    """A tuple, or a list that one of `places` has made."""

    def __init__(
        self, e: Emitter, kind: type, slots: Sequence[Slot], places: frozenset[Place]
    ) -> None:
        self.e, self.kind, self.slots, self.places = e, kind, slots, places
        self.form = places, *(slot.form for slot in slots)
        self.types = [type for slot in slots for type in slot.types]

    def allow_absence(self) -> None:
        for slot in self.slots:
            slot.allow_absence()
        self.types = [type for slot in self.slots for type in slot.types]

    def absent(self) -> Sequence[Value]:
        return [value for slot in self.slots for value in slot.absent()]

    def pack(self, value: object) -> Sequence[Value]:
        assert is_sequence(value)
        return [v for slot, item in zip(self.slots, value, strict=True) for v in slot.pack(item)]

    def unpack(self, values: Iterator[Value]) -> object:
        group = regrouped(self.kind, [slot.unpack(values) for slot in self.slots])
        self.e.lessons.note_origin(group, self.places)
        return group


class _Range(Slot):
    """Its count, start and step, where they differ between paths."""

    def __init__(self, merge: Merge, ranges: Sequence[Counted]) -> None:
        self.e = merge.e
        self.fixed = [merge.common(column) for column in zip(*map(_terms, ranges), strict=True)]
        self.types = [I64 for term in self.fixed if term is None]
        self.form = "range", *(term is None for term in self.fixed)

    def pack(self, value: object) -> Sequence[Value]:
        return [x for x, fixed in zip(_terms(value), self.fixed, strict=True) if fixed is None]

    def unpack(self, values: Iterator[Value]) -> object:
        count, start, step = (term or next(values) for term in self.fixed)
        return progression(self.e, count, start, step)


def _terms(value: object) -> Sequence[Value]:
    return (
        (value.count, *value.progression)
        if isinstance(value, Counted) and value.progression
        else ()
    )


class _Optional(Slot):
    """With a flag that says whether there is a value, or else only `absence`."""

    def __init__(self, slot: Slot, kind: type[Maybe], absence: object) -> None:
        self.slot, self.kind, self.absence = slot, kind, absence
        slot.allow_absence()
        self.types = [BOOL, *slot.types]
        self.form = kind, slot.form

    def pack(self, value: object) -> Sequence[Value]:
        if value is self.absence:
            return self.absent()
        if isinstance(value, self.kind):
            return [value.is_given, *self.slot.pack(value.value)]
        return [TRUE, *self.slot.pack(value)]

    def absent(self) -> Sequence[Value]:
        return [FALSE, *self.slot.absent()]

    def unpack(self, values: Iterator[Value]) -> object:
        is_given = next(values)
        return self.kind(self.slot.unpack(values), is_given)


class Merge:
    """Made where the branch or loop begins. Its regions are to be added to `regions`."""

    def __init__(
        self, e: Emitter, before: Variables, callers: Sequence[Variables], is_loop: bool = False
    ) -> None:
        self.e = e
        self.before = dict(before)
        self.callers = callers
        self.is_loop = is_loop
        self.gap = e.gap()
        self.serial = e.next_serial()
        self.regions: list[Region] = []
        self.slots: dict[str, Slot] = {}
        self.own: dict[str, set[Value]] = defaultdict(set)  # what each number has been unpacked to
        self.apart: list[tuple[str, str]] = []  # variables that overlap on no path
        self.copies: list[tuple[Array, Array]] = []
        self.moves: list[tuple[blocks.Block, blocks.Block]] = []
        self.bounds: dict[tuple[str, int], list[Value]] = defaultdict(list)  # of arrays' axes

    @property
    def types(self) -> list[Type]:
        return [type for slot in self.slots.values() for type in slot.types]

    def plan(self, names: Sequence[str], paths: Sequence[Mapping[str, object]]) -> bool:
        """Finds slots that suit all `paths`. Gives whether those so far did not."""
        if self.is_loop:
            recipes.check_next_round(self.e, self.serial)
        slots = {}
        for name in names:
            title = {RESULT: "the result", CHOICE: "this expression"}.get(name, f"`{name}`")
            arrivals = [Arrival(path.get(name, UNBOUND), path) for path in paths]
            slots[name] = self._slot(title, arrivals, self.before.get(name, UNBOUND))
        references = {n: s.arrays for n, s in slots.items() if isinstance(s, Reference)}
        apart = [
            (a, b)
            for a, b in permutations(references, 2)
            if not any(
                x.root.may_overlap(y.root)
                for x, y in zip(references[a], references[b], strict=True)
            )
        ]
        forms = [[slot.form for slot in each.values()] for each in (slots, self.slots)]
        if forms[0] == forms[1] and apart == self.apart:
            return False
        self.slots, self.apart = slots, apart
        return True

    def pack(self, variables: Mapping[str, object]) -> list[Value]:
        """What one path passes on. Every array is read before any is written."""
        values = [v for n, s in self.slots.items() for v in s.pack(variables.get(n, UNBOUND))]
        copies, self.copies = self.copies, []
        for target, source in copies:
            reason, target.root.read_only = target.root.read_only, ""
            recipes.assign(self.e, target, source)
            target.root.read_only = reason
        moves, self.moves = self.moves, []
        blocks.move(self.e, moves)
        return values

    def unpack(self, values: Sequence[Value]) -> Variables:
        rest = iter(values)
        found = {name: slot.unpack(rest) for name, slot in self.slots.items()}
        roots = {name: value.root for name, value in found.items() if isinstance(value, Array)}
        for a, b in self.apart:
            roots[a].apart.append(roots[b])
        return {name: value for name, value in found.items() if value is not UNBOUND}

    def _slot(self, name: str, arrivals: Sequence[Arrival], before: object) -> Slot:
        values = [arrival.value for arrival in arrivals]
        first = values[0]
        is_counter = self.is_loop and (_is_numeric(first) or is_sequence(first))
        if not is_counter and all(x is before for x in values):
            return Slot(before)
        if not is_counter and all(_is_same_constant(first, x) for x in values):
            return Slot(first)
        for kind, absence in ((MaybeBound, UNBOUND), (MaybeNone, None)):
            if any(x is absence or isinstance(x, kind) for x in values):
                given = [
                    Arrival(x.value if isinstance(x, kind) else x, variables)
                    for x, variables in arrivals
                    if x is not absence
                ]
                return _Optional(self._slot(name, given, UNBOUND), kind, absence)
        if all(map(_is_numeric, values)):
            return _Number(self, name, values, before)
        if all(map(_terms, values)):
            return _Range(self, [x for x in values if isinstance(x, Counted)])
        groups = [x for x in values if is_sequence(x) and type(x) is type(first)]
        if len(groups) == len(values) and len(set(map(len, groups))) == 1:
            return self._group(name, groups, arrivals, before)
        if isinstance(first, Container) and all(
            getattr(x, "kind", None) is first.kind for x in values
        ):
            return containers.ContainerSlot(self, name, arrivals)
        places = [self.e.lessons.origin(x) for x in values if not isinstance(x, Container)]
        if places and all(places):
            self.e.lessons.learn(frozenset().union(*places))
        arrays = [x for x in values if isinstance(x, Array)]
        if len(arrays) == len(values) and len({array.rank for array in arrays}) == 1:
            if all(self.outlives(x.root) and x.element is arrays[0].element for x in arrays):
                return Reference(self, arrays)
            return copy_slot(self, name, arrivals)
        zeros = [x for x in values if is_number(x) and x == 0]
        is_sum = len(arrays) + len(zeros) == len(values) and (is_number(first) or not self.is_loop)
        if is_sum and len({array.rank for array in arrays}) == 1:
            if self.is_loop:
                raise Widens(f"{name} changes from a number to an array in this loop")
            return copy_slot(self, name, [a for a in arrivals if isinstance(a.value, Array)])
        other = next((x for x in values if describe(x) != describe(first)), values[-1])
        raise BadType(
            f"{name} is {describe(first)} on one path and {describe(other)} on another",
            advice="Give it a number on all paths, or arrays of one shape. "
            "An array that is built up in a loop can start as `np.zeros(...)`.",
        )

    def _group(
        self,
        name: str,
        groups: Sequence[Sequence[object]],
        arrivals: Sequence[Arrival],
        before: object,
    ) -> Slot:
        length = len(groups[0])
        earlier = before if is_sequence(before) and len(before) == length else [UNBOUND] * length
        slots = []
        for n in range(length):
            items = [Arrival(g[n], a.variables) for g, a in zip(groups, arrivals, strict=True)]
            slots.append(self._slot(f"item {n} of {name}", items, earlier[n]))
        for group in groups:
            self.e.lessons.freeze(group)
        origins = list(map(self.e.lessons.origin, groups))
        return _Group(
            self.e, type(groups[0]), slots, frozenset().union(*origins if all(origins) else ())
        )

    def outlives(self, held: Root | Storage) -> bool:
        return held.serial < self.serial

    def _held(self, variables: Mapping[str, object]) -> Iterator[object]:
        return parts_of([x for scope in (variables, *self.callers) for x in scope.values()])

    def is_shared(self, root: Root, variables: Mapping[str, object]) -> bool:
        """Whether anything but one of `variables` can see this memory."""
        holders = 0
        for value in self._held(variables):
            if isinstance(value, Array):
                copied = value.root.original[0] if value.root.original else frozenset()
                holders += value.root.may_overlap(root) or not copied.isdisjoint(root.storage)
        return holders > 1 or any(storage.is_argument for storage in root.storage)

    def is_held_twice(self, block: blocks.Block, variables: Mapping[str, object]) -> bool:
        held = (x.block for x in self._held(variables) if isinstance(x, Container))
        return sum(not other.homes.isdisjoint(block.homes) for other in held) > 1

    def common(self, sizes: Sequence[Value]) -> Value | None:
        """The one integer that all `sizes` are, if it can be computed before the paths part."""
        if not all(self.e.same(sizes[0], size) for size in sizes):
            return None
        if sizes[0].op is None and self.e.size_of(sizes[0]) is not None:
            return sizes[0]
        with self.e.at(self.gap):
            return self._hoisted(sizes[0], defined_in(self.regions), 8)

    def _hoisted(self, value: Value, inner: set[Value], depth: int) -> Value | None:
        if value not in inner:
            return value
        op = value.op
        if op is None or op.code.evaluate is None or not depth or not is_total(op):
            return None
        operands = [self._hoisted(operand, inner, depth - 1) for operand in op.operands]
        if None in operands:
            return None
        return self.e.op(op.code, list(filter(None, operands)), [value.type], op.attr).result


def _is_numeric(value: object) -> bool:
    return isinstance(value, Scalar) or is_number(value)


def _is_same_constant(a: object, b: object) -> bool:
    if isinstance(
        a, (Scalar, Array, Counted, Container, Maybe, Method, Transient, tuple, list, slice)
    ):
        return False
    return a is b or (
        type(a) is type(b) and isinstance(a, (int, float, str)) and repr(a) == repr(b)
    )
