"""How AArch64 holds each kind of value, and the state that its selection rules work on.

An integer's register has anything above its width, and a scalar bool is its lowest bit. A float or
a narrow vector has anything in the lanes above it. A bool vector fills its register with lanes of
all ones or zeros, so the number of lanes sets their width.
"""

from __future__ import annotations

from collections.abc import Container, Set

from fmatic.ir import ops
from fmatic.ir.core import Constant, Symbol, Table, Value, known_int
from fmatic.ir.types import BOOL, F32, F64, Type
from fmatic.machine.cpu import Kind
from fmatic.machine.instructions import INTEGER, VECTOR, Address, Form, Inst, Reg
from fmatic.machine.selection import Selector
from fmatic.targets.aarch64 import forms
from fmatic.targets.aarch64.assembler.encodings import LETTERS, arrangement
from fmatic.targets.aarch64.assembler.templates import form

_SMALL = frozenset(range(1, 32))
_DISPLACEMENTS = 1 << 12  # a longer step costs more in each access than once on its own


def bank_of(type: Type) -> int:
    return VECTOR if type.is_float or type.lanes > 1 else INTEGER


def lane_size(type: Type) -> int:
    """The bytes of each lane in a vector register."""
    return 16 // type.lanes if type.element is BOOL else type.bits // 8


def operand(type: Type, use: object) -> str:
    """A template's word for a use or the result, in a vector register."""
    lane = lane_size(type)
    if type.lanes == 1:
        return f"{LETTERS[lane]}{use}"
    return f"v{use}.{arrangement(lane, lane * type.lanes)}"


def lanewise(name: str, type: Type, count: int, kind: Kind) -> Form:
    """An instruction whose result and `count` operands are all of one type."""
    return form(f"{name} {', '.join([operand(type, use) for use in ('=', *range(count))])}", kind)


class ArmState(Selector):
    def __init__(self, features: Set[str], defined: Container[str]) -> None:
        super().__init__(defined)
        self.features = features
        self.factors: set[Value] = set()  # broadcasts that a product has taken from a lane
        self._constants: dict[int | bytes, Reg] = {}

    def fresh(self, type: Type) -> Reg:
        is_whole = type.lanes > 1 and lane_size(type) * type.lanes > 8
        return Reg(bank_of(type), 16 if is_whole else 8)

    def constant(self, value: Value) -> Reg:
        if isinstance(value, Constant):
            type = value.type
            if bank_of(type) == INTEGER:
                return self.integer(int(value.values[0]))
            if type.element is BOOL:
                return self.vector(
                    bytes([255 * b for b in value.data for _ in range(lane_size(type))])
                )
            return self._small_float(value) or self.vector(value.data)
        made = forms.ADDRESS_OF
        if isinstance(value, Symbol):
            made = made if value.name in self.defined else forms.load(INTEGER, 8)
            address = Address(value.name)
        elif isinstance(value, Table):
            address = Address(value.data.ljust(64, b"\0"))
        else:
            address = Address(*self.frame[value])
        return Reg(INTEGER, 8, Inst(made, address=address))

    def _small_float(self, value: Constant) -> Reg | None:
        """One that an instruction makes, with no load."""
        type, number = value.type, value.values[0]
        if (
            type.element not in (F32, F64)
            or len(set(value.values)) > 1
            or abs(number) not in _SMALL
        ):
            return None
        made = form(f"fmov v=.{arrangement(type.bits // 8)}, #i.0", Kind.LOGIC)
        return Reg(VECTOR, max(type.size, 8), Inst(made, immediate=int(number)))

    def integer(self, number: int) -> Reg:
        if number not in self._constants:
            self._constants[number] = Reg(INTEGER, 8, Inst(forms.integer(number)))
        return self._constants[number]

    def vector(self, data: bytes) -> Reg:
        data = data.ljust(8, b"\0")
        if data not in self._constants:
            if len(set(data)) > 1:
                home = Inst(forms.load(VECTOR, len(data)), address=Address(data))
            else:
                made = form("movi v=.16b, #i", Kind.LOGIC) if data[0] else forms.ZERO
                home = Inst(made, immediate=data[0])
            self._constants[data] = Reg(VECTOR, len(data), home)
        return self._constants[data]

    def resized(self, reg: Reg, lane: int, wanted: int, widening: str = "sxtl") -> Reg:
        """The low lanes of `reg`, extended or cut to `wanted` bytes."""
        while lane < wanted:
            template = f"{widening} v=.{arrangement(2 * lane)}, v0.{arrangement(lane, 8)}"
            reg, lane = self.emit(form(template, Kind.SHIFT), reg), lane * 2
        while lane > wanted:
            template = f"xtn v=.{arrangement(lane // 2, 8)}, v0.{arrangement(lane)}"
            reg, lane = self.emit(form(template, Kind.SHUFFLE), reg), lane // 2
        return reg

    def mask(self, value: Value, governed: Type) -> Reg:
        """A bool vector with lanes as wide as those of `governed`."""
        return self.resized(self.reg(value), lane_size(value.type), lane_size(governed))

    def address(self, pointer: Value, offset: int, size: int) -> Address:
        """An address has an index or an offset, never both."""
        pointer, offset = self.displaced(pointer, offset, _DISPLACEMENTS)
        if pointer in self.frame:
            slot, start = self.frame[pointer]
            return Address(slot, start + offset)
        if pointer in self.nearby and pointer.op and not offset:
            base, distance = pointer.op.operands
            if known_int(distance) is None:
                index, shift = self.shifted(distance)
                if 1 << shift in (1, size):
                    return Address(self.reg(base), 0, index, 1 << shift)
        return Address(self.reg(pointer), offset)

    def shifted(self, value: Value) -> tuple[Reg, int]:
        """`value` as a register shifted left."""
        op = value.op
        if op is not None and op.code in (ops.SHL, ops.MUL):
            amount = known_int(op.operands[1]) or 0
            if op.code is ops.MUL:
                amount = amount.bit_length() - 1 if amount > 0 and amount.bit_count() == 1 else 0
            if 0 < amount <= 4:  # a longer shift makes an addition slower
                return self.reg(op.operands[0]), amount
        return self.reg(value), 0
