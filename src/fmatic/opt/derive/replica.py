"""Copies a function's operations onto other memory: shadows, saved copies, or scratch."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

from fmatic.analysis.nesting import walk
from fmatic.ir import ops
from fmatic.ir.builder import Builder
from fmatic.ir.core import Loop, Op, Region, Value, constant, known_int
from fmatic.ir.errors import CompileError
from fmatic.ir.types import I8, PTR, Type
from fmatic.opt.derive.pointers import bases_of, is_formula, rebased

Moves = Mapping[Value, Value]  # from a base to the memory that stands in for it

_IN_PLACE: Moves = {}
_MOST_WRITTEN_OUT = 9  # elements of a copy or a fill, which mem2reg can then take


class Replica:
    """`values` has the latest copy of each value. A pointer is built anew wherever it is used."""

    def __init__(self, builder: Builder, body: Region) -> None:
        self.builder = builder
        self.values: dict[Value, Value] = {}
        self.targets: dict[Op, Op] = {}
        self._elements: dict[Value, Type] = {}
        for op in body.walk():
            for base in bases_of(op.operands[0]) if op.code in (ops.LOAD, ops.STORE) else ():
                known = self._elements.setdefault(base, op.moved.type)
                self._elements[base] = min(known, op.moved.type, key=lambda type: type.size)

    def get(self, value: Value, moves: Moves = _IN_PLACE) -> Value:
        if value.type is not PTR:
            return self.values.get(value, value)
        return rebased(
            self.builder, value, lambda x: moves.get(x) or self.values.get(x, x), self.get
        )

    def bind(self, originals: Iterable[Value], copies: Iterable[Value]) -> None:
        self.values.update(zip(originals, copies, strict=False))

    def head(self, op: Op, moves: Moves = _IN_PLACE) -> Op:
        """A copy of `op`, whose regions have their parameters and are still empty."""
        builder = self.builder
        builder.location = op.location
        operands = [self.get(value, moves) for value in op.operands]
        attr = self.targets.get(op.attr, op.attr) if op.code is ops.JUMP else op.attr
        regions = tuple(Region(x.type for x in region.params) for region in op.regions)
        copy = builder.op(op.code, operands, [x.type for x in op.results], attr, op.flags, regions)
        self.bind(op.results, copy.results)
        for region, new in zip(op.regions, regions, strict=True):
            self.targets[op] = copy
            self.bind(region.params, new.params)
        return copy

    def copy(self, op: Op, moves: Moves, instead: Callable[[Op], bool] = lambda op: False) -> None:
        """`instead` sees each operation first, and says whether it has dealt with it."""
        if is_formula(op) or instead(op):
            return
        for region, new in zip(op.regions, self.head(op, moves).regions, strict=True):
            with self.builder.inside(new):
                for inner in region.ops:
                    self.copy(inner, moves, instead)

    def size(self, buffer: Value) -> Value:
        assert buffer.op is not None
        return self.get(buffer.op.operands[0])

    def duplicate(self, buffer: Value, source: Value, target: Value | None = None) -> Value:
        """Copies memory that is laid out as `buffer` is, to `target` or else to a new buffer."""
        builder = self.builder
        return self._each(
            buffer, target, lambda type, at: builder.load(type, builder.element(source, at))
        )

    def zeros(self, buffer: Value) -> Value:
        return self._each(buffer, None, lambda type, at: constant(type, 0))

    def _each(
        self,
        buffer: Value,
        target: Value | None,
        element: Callable[[Type, Sequence[tuple[Value | int, int]]], Value],
    ) -> Value:
        builder, size, type = self.builder, self.size(buffer), self._elements.get(buffer, I8)
        target = target or builder.buffer(size)

        def put(index: Value | int) -> list[Value]:
            at = [(index, type.size)]
            builder.store(builder.element(target, at), element(type, at))
            return []

        count = _quotient(builder, size, type.size)
        known = known_int(count)
        if known is not None and known <= _MOST_WRITTEN_OUT:
            for index in range(known):
                put(index)
        else:
            builder.counted(count, [], lambda index, _: put(index), Loop("element"))
        return target

    def scratch_for(self, run: Sequence[Op], moves: Moves, spared: Collection[Value] = ()) -> Moves:
        """Copies of the memory from outside `run` that it writes, so that it can run unseen.

        What is `spared` needs none. Dead code elimination later drops those that decide nothing.
        """
        inside = list(walk(run))
        own = {*spared, *(op.result for op in inside if op.code is ops.BUFFER)}
        read = {base for op in inside if op.code is ops.LOAD for base in bases_of(op.operands[0])}
        scratch = dict(moves)
        stores = [op for op in inside if op.code is ops.STORE]
        for base, store in {x: op for op in stores for x in bases_of(op.operands[0])}.items():
            if base not in own and base.op:
                scratch[base] = self.duplicate(base, self.get(base, moves))
            elif base not in own and base in read:
                raise outside_update(store)
        return scratch


def outside_update(access: Op) -> CompileError:
    return CompileError(
        "a loop that is differentiated reads an array from outside the function, which is written",
        access.location,
        "Pass the array as an argument.",
    )


def is_outside_store(op: Op) -> bool:
    """Whether it writes to memory that the function was given."""
    return op.code is ops.STORE and any(base.op is None for base in bases_of(op.operands[0]))


def _quotient(builder: Builder, size: Value, unit: int) -> Value:
    """`size` is a multiple of `unit`, and mostly a product that shows it."""
    known = known_int(size)
    if known is not None:
        return constant(size.type, known // unit)
    if size.op and size.op.code is ops.MUL:
        for factor, other in (size.op.operands, size.op.operands[::-1]):
            if _has_factor(factor, unit):
                return builder.mul(_quotient(builder, factor, unit), other)
    return builder.integer(ops.SDIV, size, unit)


def _has_factor(size: Value, unit: int) -> bool:
    if size.op and size.op.code is ops.MUL:
        return any(_has_factor(factor, unit) for factor in size.op.operands)
    return (known_int(size) or 1) % unit == 0
