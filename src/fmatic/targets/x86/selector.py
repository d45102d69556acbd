"""How x86 holds each kind of value, and the state that its selection rules work on.

An integer's register has anything above its width, and a scalar bool is the low byte, 0 or 1. A
float or a narrow vector has anything in the lanes above it. A bool vector is a mask register with
AVX-512, and otherwise a vector of all-ones and zero lanes as wide as its producer's.
"""

from __future__ import annotations

from collections.abc import Container

from fmatic.ir import ops
from fmatic.ir.core import Constant, Symbol, Table, Value, known_int
from fmatic.ir.types import BOOL, Type
from fmatic.machine.cpu import Kind
from fmatic.machine.instructions import INTEGER, MASK, VECTOR, Address, Form, Inst, Reg
from fmatic.machine.selection import Selector
from fmatic.targets.x86.forms import LANE_LETTERS, Isa, letter

_DISPLACEMENTS = 1 << 30  # leaves room for a slot's own offset


def immediate(value: Value) -> tuple[str, int] | None:
    """The template's word for a constant that fits an instruction, and the constant."""
    number = known_int(value)
    if number is None or not -(1 << 31) <= number < 1 << 31:
        return None
    return "i8" if -128 <= number < 128 else f"i{min(value.type.bits, 32)}", number


class X86State(Selector):
    def __init__(self, isa: Isa, defined: Container[str]) -> None:
        super().__init__(defined)
        self.isa = isa
        self.form = isa.form
        self.lane_bits: dict[Value, int] = {}  # of each bool vector that is held as a vector
        self.high_halves: dict[Value, Reg] = {}  # bf16 values before they were packed
        self._constants: dict[tuple[int, bytes], Reg] = {}

    def bank(self, type: Type) -> int:
        if type.lanes == 1:
            return VECTOR if type.is_float else INTEGER
        return MASK if type.element is BOOL and self.isa.evex else VECTOR

    def fresh(self, type: Type) -> Reg:
        bank = self.bank(type)
        if bank != VECTOR:
            return Reg(bank, 8)
        bits = _usual_bits(type) if type.element is BOOL else type.bits
        return Reg(bank, max(type.lanes * bits // 8, 16))

    # Constants.

    def constant(self, value: Value) -> Reg:
        if isinstance(value, Constant):
            type = value.type
            if type.lanes == 1 and not type.is_float:
                return self.integer(int(value.values[0]))
            if type.element is BOOL:
                return self.mask_constant(value.values, _usual_bits(type))
            return self.vector(value.data, type.bits // 8)
        form = self.form("lea q= m", Kind.INTEGER)
        if isinstance(value, Symbol):
            form = form if value.name in self.defined else self.form("mov q= m", Kind.INTEGER_LOAD)
            return Reg(INTEGER, 8, Inst(form, address=Address(value.name)))
        return Reg(INTEGER, 8, Inst(form, address=self.address(value, 0)))

    def _shared(self, bank: int, data: bytes, form: Form, memory: bytes = b"", n: int = 0) -> Reg:
        found = self._constants.get((bank, data))
        if found is None:
            home = Inst(form, address=Address(memory) if memory else None, immediate=n)
            found = self._constants[bank, data] = Reg(bank, len(data), home)
        return found

    def integer(self, number: int) -> Reg:
        if number == 0:
            form = self.form("xor d= d=", Kind.MOVE)
        elif 0 < number < 1 << 31:
            form = self.form("mov d= i32", Kind.INTEGER)
        else:
            form = self.form(
                "mov q= i32" if -(1 << 31) <= number < 0 else "mov q= i64", Kind.INTEGER
            )
        return self._shared(INTEGER, number.to_bytes(8, "little", signed=True), form, n=number)

    def vector(self, data: bytes, element: int = 4) -> Reg:
        """`element` is the size of a lane, which an embedded broadcast must match."""
        width, data = len(data), data.ljust(16, b"\0")
        if not any(data):
            return self._shared(VECTOR, data, self.form("vxorps x= x= x=", Kind.MOVE))
        if self.isa.evex and element >= 4 and data == data[:element] * (len(data) // element):
            return self._shared(
                VECTOR, data, self.isa.broadcast(element, len(data)), data[:element]
            )
        if width == element >= 4:
            return self._shared(VECTOR, data, self.isa.load(VECTOR, width), data[:width])
        return self._shared(VECTOR, data, self.isa.load(VECTOR, len(data)), data)

    def repeated(self, number: int, bits: int, size: int) -> Reg:
        lane = (number % (1 << bits)).to_bytes(bits // 8, "little")
        return self.vector(lane * (max(size, 16) // len(lane)), len(lane))

    def mask_constant(self, lanes: tuple[bool, ...], bits: int) -> Reg:
        """The lanes beyond those given are false."""
        if not self.isa.evex:
            return self.vector(b"".join([(b"\xff" if on else b"\0") * (bits // 8) for on in lanes]))
        data = sum([on << lane for lane, on in enumerate(lanes)]).to_bytes(8, "little")
        return self._shared(MASK, data, self.isa.load(MASK, 8), data)

    # Bool vectors.

    def bits_of(self, mask: Value) -> int:
        return self.lane_bits.get(mask) or _usual_bits(mask.type)

    def mask(self, value: Value, bits: int) -> Reg:
        """A bool vector that can govern lanes of that width."""
        if isinstance(value, Constant):
            return self.mask_constant(value.values, bits)
        reg, have, lanes = self.reg(value), self.bits_of(value), value.type.lanes
        if self.isa.evex or have == bits:
            return reg
        if have < bits:
            names = LANE_LETTERS[have] + LANE_LETTERS[bits]
            return self.emit(
                self.form(f"vpmovsx{names} {letter(lanes * bits // 8)}= x0", Kind.PERMUTE), reg
            )
        while have > bits:
            upper = reg
            if lanes * have == 256:
                upper = self.emit(self.form("vextractf32x4 x= y0 #1", Kind.PERMUTE), reg)
            pack = "vpacksswb" if have == 16 else "vpackssdw"
            reg, have = self.emit(self.isa.lanewise(pack, 16, Kind.SHUFFLE), reg, upper), have // 2
        return reg

    def exact_mask(self, value: Value, bits: int) -> Reg:
        """The same, with the lanes of the register that lie beyond it all false."""
        reg, lanes = self.mask(value, bits), value.type.lanes
        if isinstance(value, Constant) or lanes * bits >= 128:
            return reg
        template = "kandw k= k0 k1" if self.isa.evex else "vandps x= x0 x1"
        form = self.form(template, Kind.MASK if self.isa.evex else Kind.LOGIC)
        return self.emit(form, reg, self.mask_constant((True,) * lanes, bits))

    def carried(self, value: Value) -> Reg:
        if value in self.lane_bits:
            return self.mask(value, _usual_bits(value.type))
        return self.reg(value)

    # Addresses.

    def address(self, pointer: Value, offset: int, *, indexed: bool = True) -> Address:
        """A sum that an outer loop computes stays in its one register."""
        pointer, offset = self.displaced(pointer, offset, _DISPLACEMENTS)
        index, scale = None, 1
        if (
            indexed
            and pointer in self.nearby
            and pointer.op
            and known_int(pointer.op.operands[1]) is None
        ):
            index, scale = self.scaled(pointer.op.operands[1])
            pointer, offset = self.displaced(pointer.op.operands[0], offset, _DISPLACEMENTS)
        if abs(offset) >= _DISPLACEMENTS:
            far = Address(self.reg(pointer), 0, self.integer(offset))
            return Address(
                self.emit(self.form("lea q= m", Kind.INTEGER), address=far), 0, index, scale
            )
        if pointer in self.frame:
            slot, start = self.frame[pointer]
            return Address(slot, start + offset, index, scale)
        if isinstance(pointer, Table) and index is None and indexed:
            return Address(pointer.data.ljust(64, b"\0"), offset)
        return Address(self.reg(pointer), offset, index, scale)

    def scaled(self, index: Value) -> tuple[Reg, int]:
        op = index.op
        if op is not None and op.code in (ops.SHL, ops.MUL):
            amount = known_int(op.operands[1])
            scale = amount if op.code is ops.MUL else {1: 2, 2: 4, 3: 8}.get(amount or 0)
            if scale in (2, 4, 8):
                return self.reg(op.operands[0]), scale
        return self.reg(index), 1


def _usual_bits(mask: Type) -> int:
    """The width of a bool vector's lanes where no producer sets it."""
    return min(64, max(256 // mask.lanes, 8))
