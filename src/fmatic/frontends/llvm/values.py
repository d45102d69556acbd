"""LLVM's values in IR operations, where the two differ: odd widths, bools and 16-bit floats."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from typing import NamedTuple

from fmatic.frontends.llvm.types import Simple, Type, simple
from fmatic.frontends.objects import Platform
from fmatic.ir import ops, types
from fmatic.ir.builder import Builder
from fmatic.ir.core import Access, Flags, Value, constant, i64, known_int
from fmatic.ir.errors import CompileError
from fmatic.ir.ops import Opcode
from fmatic.ir.types import BOOL, F32, I8, I64, INTEGERS, PTR, vector


class Operand(NamedTuple):
    """A value for each of the type's leaves."""

    type: Type
    values: Sequence[Value]
    alignment: int = 1  # of what an argument points to

    @property
    def simple(self) -> Simple:
        return simple(self.type)

    @property
    def value(self) -> Value:
        simple(self.type)
        return self.values[0]


def like(value: Value, element: types.Type) -> types.Type:
    return vector(element, value.type.lanes)


class Emitter(Builder):
    """`flags` are those of the instruction at hand."""

    platform = Platform()

    def select(self, condition: Value, chosen: Value, other: Value) -> Value:
        if condition.type.lanes != chosen.type.lanes:
            condition = self.splat(condition, chosen.type.lanes)
        return self.apply(ops.SELECT, condition, chosen, other, flags=self.flags & ~Flags.NSW)

    def widened(
        self, compute: Callable[..., Value], operands: Sequence[Value], wide: types.Type = F32
    ) -> Value:
        """Arithmetic on 16-bit floats is done in `wide`, which is enough to round rightly."""
        type = operands[0].type
        if not (type.is_float and type.bits == 16):
            return compute(*operands)
        result = compute(
            *(
                self.convert(ops.FCONVERT, x, like(x, wide)) if x.type.is_float else x
                for x in operands
            )
        )
        if not result.type.is_float:
            return result
        return self.convert(ops.FCONVERT, result, like(result, type.element))

    def unsigned(self, operand: Operand) -> Value:
        """As an integer that the IR has arithmetic for."""
        value = operand.value
        if value.type is PTR:
            return self.convert(ops.BITCAST, value, I64)
        return self.resized(value, I8) if value.type.element is BOOL else value

    def signed(self, operand: Operand) -> Value:
        value = self.unsigned(operand)
        spare = value.type.bits - operand.simple.width
        return (
            self.integer(ops.ASHR, self.integer(ops.SHL, value, spare), spare) if spare else value
        )

    def resized(self, value: Value, element: types.Type, code: Opcode = ops.ZEXT) -> Value:
        number = known_int(value)
        if number is not None and (number >= 0 or code is ops.SEXT) and value.type is not BOOL:
            return constant(element, number)
        code = code if element.bits > value.type.bits else ops.NARROW
        return self.convert(code, value, like(value, element))

    def index(self, operand: Operand) -> Value:
        return self.resized(self.signed(operand), I64, ops.SEXT)

    def truncated(self, value: Value, type: Simple) -> Value:
        """The low bits of an integer, as `type` is held."""
        if type.held is PTR:
            return self.convert(ops.BITCAST, self.resized(value, I64), PTR)
        if type.width == 1:
            return self.integer(ops.NE, self.integer(ops.AND, value, 1), 0)
        value = self.resized(value, type.held.element)
        if type.width == type.held.bits:
            return value
        return self.integer(ops.AND, value, (1 << type.width) - 1)

    def lanes(self, value: Value) -> list[Value]:
        return [self.extract(value, lane) for lane in range(value.type.lanes)]

    def from_lanes(self, lanes: Sequence[Value]) -> Value:
        built: Value = constant(vector(lanes[0].type, len(lanes)), 0)
        for lane, scalar in enumerate(lanes):
            built = self.insert(built, scalar, lane)
        return built

    def reinterpreted(self, operand: Operand, type: Simple) -> Value:
        if _is_plain(operand.simple) and _is_plain(type):
            return self.convert(ops.BITCAST, operand.value, type.held)
        return self._unpacked(self._packed(operand), type)

    def _packed(self, operand: Operand) -> Value:
        """All the bits of a value, in an i64."""
        width = _small(operand.simple).width
        whole = self.convert(ops.BITCAST, operand.value, _integers(operand.value.type))
        parts = [
            self.integer(ops.SHL, self.resized(lane, I64), at * width)
            for at, lane in enumerate(self.lanes(whole))
        ]
        return reduce(lambda a, b: self.apply(ops.OR, a, b), parts)

    def _unpacked(self, bits: Value, type: Simple) -> Value:
        lanes = _small(type).held.lanes
        shifts = constant(vector(I64, lanes), [lane * type.width for lane in range(lanes)])
        spread = self.apply(ops.LSHR, self.splat(bits, lanes), shifts)
        if not type.held.is_float:
            return self.truncated(spread, type)
        return self.convert(ops.BITCAST, self.resized(spread, INTEGERS[type.width]), type.held)

    def read(self, type: Type, pointer: Value, *, volatile: bool = False) -> list[Value]:
        values = []
        for start, leaf in type.leaves:
            if _is_plain(leaf):
                access = Access(start, volatile)
                values.append(self.op(ops.LOAD, (pointer,), (leaf.held,), access).result)
                continue
            bits: Value = i64(0)
            for at in _bytes_of(leaf):
                byte = self.op(ops.LOAD, (pointer,), (I8,), Access(start + at, volatile)).result
                placed = self.integer(ops.SHL, self.resized(byte, I64), 8 * at)
                bits = self.apply(ops.OR, bits, placed)
            values.append(self._unpacked(bits, leaf))
        return values

    def recast(self, operand: Operand, type: Type) -> list[Value]:
        """The same bytes as another type of their size."""
        self.write(place := self.buffer(type.size), operand)
        return self.read(type, place)

    def write(self, pointer: Value, operand: Operand, *, volatile: bool = False) -> None:
        for (start, leaf), value in zip(operand.type.leaves, operand.values, strict=True):
            if _is_plain(leaf):
                self.op(ops.STORE, (pointer, value), (), Access(start, volatile))
                continue
            bits = self._packed(Operand(leaf, [value]))
            for at in _bytes_of(leaf):
                byte = self.resized(self.integer(ops.LSHR, bits, 8 * at), I8)
                self.op(ops.STORE, (pointer, byte), (), Access(start + at, volatile))


def _is_plain(type: Simple) -> bool:
    """Whether it lies in memory as it is held."""
    return type.width == type.held.bits > 1


def _small(type: Simple) -> Simple:
    if type.width * type.held.lanes > 64:
        raise CompileError(f"the bits of a `{type}` cannot be packed: there are more than 64")
    return type


def _bytes_of(type: Simple) -> range:
    return range((type.width * type.held.lanes + 7) // 8)


def _integers(type: types.Type) -> types.Type:
    return vector(INTEGERS[type.bits], type.lanes) if type.is_float else type


# Takes the result's type and the arguments, and gives the result's leaves.
Intrinsic = Callable[[Emitter, Type, Sequence[Operand]], Sequence[Value]]
