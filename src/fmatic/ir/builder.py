"""Appends operations to a region. Integer arithmetic on constants folds as it is built."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from math import prod

from fmatic.ir import ops
from fmatic.ir.core import (
    STRICT,
    TRUE,
    Access,
    Constant,
    Flags,
    Loop,
    Op,
    Region,
    Site,
    Value,
    constant,
    constant_from_bytes,
    i64,
    known_int,
)
from fmatic.ir.errors import CompileError, Location
from fmatic.ir.ops import Opcode
from fmatic.ir.types import BOOL, I8, I64, PTR, Type, vector

Operand = Value | int  # a Python integer takes the type of the other operand, or i64
PLAIN = Access()


class Builder:
    """New operations go to the end of `region`, and take `location`."""

    flags = STRICT  # that `real` gives, and so formulas on a `Term` too

    def __init__(self, region: Region, location: Location | None = None) -> None:
        self.region = region
        self.location = location

    def op(
        self,
        code: Opcode,
        operands: Sequence[Value] = (),
        types: Iterable[Type] = (),
        attr: object = None,
        flags: Flags = STRICT,
        regions: tuple[Region, ...] = (),
    ) -> Op:
        op = Op(code, operands, types, attr, flags, self.location, regions)
        self.region.ops.append(op)
        return op

    def apply(
        self, code: Opcode, *operands: Value, flags: Flags = STRICT, attr: object = None
    ) -> Value:
        """An operation whose result has the type of its last operand, or is a comparison's."""
        type = operands[-1].type
        if code.typing[-1] == "M":
            type = vector(BOOL, type.lanes)
        return self.op(code, operands, (type,), attr, flags).results[0]

    def real(self, code: Opcode, *operands: Value, attr: object = None) -> Value:
        """A floating-point operation, with the current flags."""
        return self.apply(code, *operands, flags=self.flags, attr=attr)

    @contextmanager
    def strictly(self) -> Iterator[None]:
        """For a formula that is right only as it is written, whatever the program's flags."""
        flags, self.flags = self.flags, STRICT
        try:
            yield
        finally:
            self.flags = flags

    def convert(self, code: Opcode, value: Value, type: Type, flags: Flags = STRICT) -> Value:
        if value.type is type:
            return value
        return self.op(code, (value,), (type,), flags=flags).results[0]

    def add(self, a: Operand, b: Operand) -> Value:
        a, b = _paired(a, b)
        x, y = known_int(a), known_int(b)
        if x is not None and y is not None:
            return constant(a.type, x + y)
        return b if x == 0 else a if y == 0 else self.apply(ops.ADD, a, b)

    def sub(self, a: Operand, b: Operand) -> Value:
        a, b = _paired(a, b)
        y = known_int(b)
        return self.apply(ops.SUB, a, b) if y is None else self.add(a, -y)

    def mul(self, a: Operand, b: Operand) -> Value:
        a, b = _paired(a, b)
        x, y = known_int(a), known_int(b)
        if x == 0 or y == 0 or (x is not None and y is not None):
            return constant(a.type, (x or 0) * (y or 0))
        return b if x == 1 else a if y == 1 else self.apply(ops.MUL, a, b)

    def integer(self, code: Opcode, a: Operand, b: Operand) -> Value:
        """Any other operation on two integers, comparisons included."""
        return self.apply(code, *_paired(a, b))

    def invert(self, condition: Value) -> Value:
        return self.apply(ops.XOR, condition, constant(condition.type, -1))

    def splat(self, scalar: Value, lanes: int) -> Value:
        wide = vector(scalar.type, lanes)
        if isinstance(scalar, Constant):
            return constant_from_bytes(wide, scalar.data * lanes)
        return self.convert(ops.SPLAT, scalar, wide)

    def extract(self, value: Value, lane: int) -> Value:
        if value.type.lanes == 1:
            return value
        return self.op(ops.EXTRACT, (value,), (value.type.element,), lane).results[0]

    def insert(self, value: Value, scalar: Value, lane: int) -> Value:
        if value.type.lanes == 1:
            return scalar
        return self.op(ops.INSERT, (value, scalar), (value.type,), lane).results[0]

    def shuffle(self, a: Value, b: Value, picks: Sequence[int]) -> Value:
        lanes = a.type.lanes
        if len(picks) == 1:
            pick = max(picks[0], 0)
            return self.extract(a if pick < lanes else b, pick % lanes)
        result = vector(a.type.element, len(picks))
        return self.op(ops.SHUFFLE, (a, b), (result,), tuple(picks)).results[0]

    def element(self, base: Value, terms: Iterable[tuple[Operand, Operand]]) -> Value:
        """The address of an array's element, from each axis's subscript and stride in bytes."""
        operands = [base, *(_index(part) for term in terms for part in term)]
        return self.op(ops.ELEMENT, operands, (PTR,)).results[0] if operands[1:] else base

    def offset(self, base: Value, distance: Operand) -> Value:
        distance = _index(distance)
        if known_int(distance) == 0:
            return base
        return self.op(ops.OFFSET, (base, distance), (PTR,)).results[0]

    def aligned(self, pointer: Value, alignment: int) -> Value:
        """Rounds up to a multiple of that power of two."""
        excess = self.sub(0, self.convert(ops.BITCAST, pointer, I64))
        return self.offset(pointer, self.integer(ops.AND, excess, alignment - 1))

    def c_order(self, shape: Sequence[Value], unit: Operand) -> list[Value]:
        """The size of a whole array without gaps, and then each axis's stride."""
        if abs(prod(known_int(size) or 1 for size in (*shape, _index(unit)))) >> 63:
            raise CompileError("this array is too big", self.location)
        sizes = [_index(unit)]
        for extent in reversed(shape):
            sizes.insert(0, self.mul(sizes[0], extent))
        return sizes

    def buffer(self, size: Operand) -> Value:
        return self.op(ops.BUFFER, (_index(size),), (PTR,)).results[0]

    def load(self, type: Type, pointer: Value, offset: int = 0) -> Value:
        return self.op(ops.LOAD, (pointer,), (type,), Access(offset) if offset else PLAIN).result

    def store(self, pointer: Value, value: Value, offset: int = 0) -> None:
        self.op(ops.STORE, (pointer, value), (), Access(offset) if offset else PLAIN)

    def save(self, pointer: Value, value: Value, offset: int = 0) -> None:
        """Stores a value of any type, even a bool, as `saved_type`."""
        self.store(pointer, self.convert(ops.ZEXT, value, saved_type(value.type)), offset)

    def restore(self, type: Type, pointer: Value, offset: int = 0) -> Value:
        value = self.load(saved_type(type), pointer, offset)
        return value if value.type is type else self.integer(ops.NE, value, 0)

    def check(self, condition: Value, site: Site, *shown: Value) -> None:
        if condition is not TRUE:
            self.op(ops.CHECK, (condition, *shown), (), site)

    def call(
        self, callee: Value, arguments: Sequence[Value], types: Iterable[Type] = ()
    ) -> tuple[Value, ...]:
        return self.op(ops.CALL, (callee, *arguments), types).results

    def yield_(self, *values: Value) -> None:
        self.op(ops.YIELD, values)

    def jump(self, target: Op, *values: Value) -> None:
        self.op(ops.JUMP, values, (), target)

    def return_(self, *values: Value) -> None:
        self.op(ops.RETURN, values)

    @property
    def terminated(self) -> bool:
        return bool(self.region.ops) and self.region.ops[-1].code.effect is ops.Effect.TERMINATOR

    @contextmanager
    def inside(self, region: Region) -> Iterator[tuple[Value, ...]]:
        """Builds in `region` meanwhile, and gives its parameters. An open end yields nothing."""
        outer, self.region = self.region, region
        try:
            yield region.params
            if not self.terminated:
                self.yield_()
        finally:
            self.region = outer

    def for_(self, count: Operand, initial: Sequence[Value] = (), loop: Loop | None = None) -> Op:
        """This and the next three append a nested operation, to be filled in with `inside`."""
        types = [value.type for value in initial]
        body = Region([I64, *types])
        return self.op(ops.FOR, (_index(count), *initial), types, loop or Loop(), regions=(body,))

    def loop(self, initial: Sequence[Value] = (), types: Iterable[Type] = ()) -> Op:
        return self.op(ops.LOOP, initial, types, regions=(Region(v.type for v in initial),))

    def block(self, types: Iterable[Type] = ()) -> Op:
        return self.op(ops.BLOCK, (), types, regions=(Region(),))

    def if_(self, condition: Value, types: Iterable[Type] = ()) -> Op:
        return self.op(ops.IF, (condition,), types, regions=(Region(), Region()))

    @contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        """An `if` with no results and no other branch."""
        taken, other = self.if_(condition).regions
        other.ops.append(Op(ops.YIELD))
        with self.inside(taken):
            yield

    def counted(
        self,
        count: Operand,
        initial: Sequence[Value],
        step: Callable[[Value, Sequence[Value]], Sequence[Value]],
        loop: Loop | None = None,
    ) -> tuple[Value, ...]:
        """A whole `for`, whose `step(index, carried)` builds the body and gives what to carry."""
        op = self.for_(count, initial, loop)
        with self.inside(op.regions[0]) as (index, *carried):
            self.yield_(*step(index, carried))
        return op.results


def saved_type(type: Type) -> Type:
    """Memory holds no bools, so each takes a byte."""
    return vector(I8, type.lanes) if type.element is BOOL else type


def _index(value: Operand) -> Value:
    return i64(value) if isinstance(value, int) else value


def _paired(a: Operand, b: Operand) -> tuple[Value, Value]:
    if isinstance(a, int):
        b = _index(b)
        return constant(b.type, a), b
    return a, constant(a.type, b) if isinstance(b, int) else b
