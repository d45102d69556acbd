"""Encodes routines into one position-independent image."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from fmatic.machine.instructions import Inst
from fmatic.machine.routine import Branch, Label
from fmatic.targets.sections import FUNCTION_ALIGNMENT, LOOP_ALIGNMENT, Destination, Sections
from fmatic.targets.x86.conditions import OPPOSITES
from fmatic.targets.x86.encode import instructions
from fmatic.targets.x86.iced import Code, Encoder, Instruction
from fmatic.targets.x86.prologue import Line

_NOPS = [
    bytes.fromhex(nop)
    for nop in (
        *("", "90", "6690", "0f1f00", "0f1f4000", "0f1f440000", "660f1f440000"),
        *("0f1f8000000000", "0f1f840000000000", "660f1f840000000000"),
    )
]
_BREAKPOINT = b"\xcc"


def jump_name(branch: Branch) -> str:
    if branch.test is None:
        return "jmp"
    return "j" + (OPPOSITES[branch.test.condition] if branch.negated else branch.test.condition)


def direct_callee(inst: Inst, functions: Mapping[str, object]) -> str | None:
    base = inst.address.base if inst.address else None
    return (
        base if isinstance(base, str) and inst.form.name == "call" and base in functions else None
    )


class Image(Sections):
    def __init__(self, functions: Mapping[str, Sequence[Line]]) -> None:
        super().__init__(functions)
        self.functions = functions
        self._encoder = Encoder(64)
        self._size = 0
        # Where each 32-bit distance lies, where it counts from, and where it leads.
        self._fixups: list[tuple[int, int, Destination]] = []
        for name, lines in functions.items():
            self._write(_BREAKPOINT * (-self._size % FUNCTION_ALIGNMENT))
            self.offsets[name] = self._size
            for line in lines:
                self._line(line)
        self.data = self._finish()
        del self._encoder  # iced-x86's objects must die on the thread that made them

    def _write(self, data: bytes) -> None:
        for byte in data:
            self._encoder.write_u8(byte)
        self._size += len(data)

    def _line(self, line: Line) -> None:
        if isinstance(line, Inst):
            self._inst(line)
        elif isinstance(line, Branch):
            if line.test:
                self._inst(line.test)
            self._jump(jump_name(line), line.label)
        elif isinstance(line, Label):
            while line.hot and self._size % LOOP_ALIGNMENT:
                self._write(_NOPS[min(-self._size % LOOP_ALIGNMENT, len(_NOPS) - 1)])
            self.offsets[line] = self._size

    def _inst(self, inst: Inst) -> None:
        address, encoder = inst.address, self._encoder
        if address is None or not isinstance(address.base, (bytes, str)):
            for instruction in instructions(inst):
                self._size += encoder.encode(instruction, self._size)
        elif callee := direct_callee(inst, self.functions):
            self._jump("call", callee)
        else:
            for instruction in instructions(inst, self._size):
                start = self._size
                self._size += encoder.encode(instruction, start)
                if instruction.is_ip_rel_memory_operand:
                    at = start + encoder.get_constant_offsets().displacement_offset
                    self._fixups.append((at, self._size - address.offset, address.base))

    def _jump(self, mnemonic: str, destination: Label | str) -> None:
        """Only a jump backwards knows that it is short."""
        known = self.offsets.get(destination)
        is_short = known is not None and mnemonic != "call" and self._size + 2 - known <= 128
        code = getattr(Code, f"{mnemonic.upper()}_REL{8 if is_short else 32}_64")
        self._size += self._encoder.encode(Instruction.create_branch(code, known or 0), self._size)
        if not is_short:
            self._fixups.append((self._size - 4, self._size, destination))

    def _finish(self) -> bytes:
        image = bytearray(self._encoder.take_buffer())
        self.append_data(image, [fixup[2] for fixup in self._fixups], _BREAKPOINT)
        for at, origin, target in self._fixups:
            image[at : at + 4] = (self.offsets[target] - origin).to_bytes(4, "little", signed=True)
        return bytes(image)
