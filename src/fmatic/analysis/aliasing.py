"""Which object each pointer belongs to, and which bytes of it an access touches.

A pointer belongs to the object that it was computed from, whatever is added to it and through any
carried values. One of unknown provenance may reach every object whose address has escaped.
"""

from __future__ import annotations

from fmatic.analysis.linear import Forms, Term
from fmatic.analysis.nesting import jump_receivers
from fmatic.ir import ops
from fmatic.ir.core import Constant, Function, Op, Region, Symbol, Table, Value
from fmatic.ir.ops import Effect
from fmatic.ir.types import PTR


class Origin:
    """An object in memory, named by the pointer that all others into it come from."""

    __slots__ = ("exposed", "is_buffer", "opaque", "pointer", "shared")

    def __init__(self, pointer: Value, *, parameter: bool, noalias: bool, escapes: bool) -> None:
        self.pointer = pointer
        maker = pointer.op.code if pointer.op else None
        self.is_buffer = maker is ops.BUFFER or maker is ops.CLAIM
        table = type(pointer) is Table
        escapes = escapes or maker is ops.CLAIM  # the call that frees it must stay behind its reads
        self.shared = parameter and not noalias  # may overlap the other such parameters
        self.opaque = not (parameter or table or self.is_buffer)  # may be any exposed object
        self.exposed = self.shared or self.opaque or (escapes and not table)  # to calls as well


class Base:
    """An address up to a constant: `root` plus `terms`. Made once, so `is` compares two."""

    __slots__ = ("origin", "root", "terms")

    def __init__(self, origin: Origin, root: Value, terms: dict[Term, int]) -> None:
        self.origin = origin
        self.root = root
        self.terms = terms


class Place:
    """Bit k of `bytes` stands for `base + start + k`. None is anywhere in the base's origin."""

    __slots__ = ("base", "bytes", "start")

    def __init__(self, base: Base, start: int, bytes: int | None) -> None:
        self.base = base
        self.start = start
        self.bytes = bytes


class Aliasing:
    """The facts of one function. They stay true while values are only replaced by equal ones."""

    def __init__(self, function: Function) -> None:
        self.forms = Forms()
        self._function = function
        self._flow = _Flow(function.body)
        self._parameters = set(function.params)
        self._origins: dict[Value, Origin] = {}
        self._bases: dict[object, Base] = {}
        self._pointers: dict[Value, tuple[Base, int]] = {}

    def origin(self, root: Value) -> Origin:
        pointer = self._flow.source(root)
        origin = self._origins.get(pointer)
        if origin is None:
            origin = self._origins[pointer] = Origin(
                pointer,
                parameter=pointer in self._parameters,
                noalias=pointer in self._function.noalias,
                escapes=pointer in self._flow.escaped,
            )
        return origin

    def may_share(self, a: Value, b: Value, *, disjoint: bool = False) -> bool:
        """Whether a byte written from one root pointer may be reached from the other."""
        first, second = self.origin(a), self.origin(b)
        if first is second or disjoint:
            return first is second
        if type(first.pointer) is Symbol and type(second.pointer) is Symbol:
            return first.pointer.name == second.pointer.name
        if first.opaque or second.opaque:
            return first.exposed and second.exposed
        return first.shared and second.shared

    def written_in(self, nested: Op) -> set[Origin | None]:
        """What a nested operation may write. None stands for whatever a call can reach."""
        return {self.origin(root) if root else None for root in self._flow.written[nested]}

    def locate(self, pointer: Value) -> tuple[Base, int]:
        """A pointer as a base and a constant number of bytes."""
        found = self._pointers.get(pointer)
        if found is None:
            address = self.forms.pointer(pointer)
            terms = address.distance.terms
            key = address.root, frozenset(terms.items())
            base = self._bases.get(key)
            if base is None:
                base = self._bases[key] = Base(self.origin(address.root), address.root, terms)
            found = self._pointers[pointer] = base, address.distance.offset
        return found

    def place(self, access: Op) -> Place:
        code, operands = access.code, access.operands
        base, start = self._pointers.get(operands[0]) or self.locate(operands[0])
        start += access.attr.offset
        if code is ops.GATHER or code is ops.SCATTER:
            return Place(base, start, None)
        moved = access.moved.type
        if code is ops.LOAD or code is ops.STORE or type(mask := operands[-1]) is not Constant:
            return Place(base, start, (1 << moved.size) - 1)
        size = moved.element.size
        lanes = [((1 << size) - 1) << (lane * size) for lane, on in enumerate(mask.values) if on]
        return Place(base, start, sum(lanes))


_DERIVING = frozenset((ops.ELEMENT, ops.OFFSET))
_INSPECTING = frozenset((ops.EQ, ops.NE, ops.PREFETCH))


class _Flow:
    """Follows pointers through a function: where each came from, and which get out of sight."""

    def __init__(self, body: Region) -> None:
        self.written: dict[Op, set[Value | None]] = {}
        self._parents: dict[Value, Value] = {}
        self._joins: dict[Value, list[Value]] = {}
        self._leaked: list[Value] = []
        self._visit(body, (), set())
        self._resolve_joins()
        self.escaped = set(map(self.source, self._leaked))

    def source(self, pointer: Value) -> Value:
        parents, source = self._parents, pointer
        while source in parents:
            source = parents[source]
        while pointer is not source:
            parents[pointer], pointer = source, parents[pointer]
        return source

    def _visit(
        self, region: Region, yields_to: tuple[tuple[Value, ...], ...], written: set[Value | None]
    ) -> None:
        read, write, pure = Effect.READ, Effect.WRITE, Effect.PURE
        for op in region.ops:
            code, operands = op.code, op.operands
            effect = code.effect
            if effect is read or effect is write:
                if op.attr.volatile:
                    written.add(None)
                    self._leaked.append(operands[0])
                if effect is write:
                    written.add(operands[0])
                    if operands[1].type.element is PTR:
                        self._leaked.append(operands[1])
            elif effect is pure and operands[0].type is not PTR and operands[-1].type is not PTR:
                continue
            elif code in _DERIVING:
                self._parents[op.results[0]] = operands[0]
            elif op.regions:
                written |= self._nested(op)
            elif code is ops.YIELD:
                for receivers in yields_to:
                    self._join(receivers, operands)
            elif code is ops.JUMP:
                self._join(jump_receivers(op.attr), operands)
            elif code is ops.SELECT:
                self._join(op.results * 2, operands[1:])
            elif code not in _INSPECTING:
                self._leaked += [operand for operand in operands if operand.type is PTR]
                if effect is Effect.CALL:
                    written.add(None)

    def _nested(self, op: Op) -> set[Value | None]:
        yields_to: tuple[tuple[Value, ...], ...] = (op.results,)
        if op.code is ops.FOR:
            yields_to += (op.regions[0].params[1:],)
            for receivers in yields_to:
                self._join(receivers, op.operands[1:])
        elif op.code is ops.LOOP:
            self._join(op.regions[0].params, op.operands)
        written: set[Value | None] = set()
        for region in op.regions:
            self._visit(region, yields_to, written)
        self.written[op] = {pointer and self.source(pointer) for pointer in written}
        return self.written[op]

    def _join(self, receivers: tuple[Value, ...], values: tuple[Value, ...]) -> None:
        for receiver, value in zip(receivers, values, strict=True):
            if receiver.type is PTR:
                self._joins.setdefault(receiver, []).append(value)

    def _resolve_joins(self) -> None:
        """A join of pointers into one object belongs to it. Any other lets them all escape."""
        joins, before = self._joins, -1
        while before != len(joins):
            before = len(joins)
            for join, values in list(joins.items()):
                sources = set(map(self.source, values)) - {join}
                if len(sources) == 1:
                    self._parents[join] = sources.pop()
                    del joins[join]
        for values in joins.values():
            self._leaked += values
