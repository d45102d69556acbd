"""Encodes routines into one position-independent image."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from fmatic.late import Late
from fmatic.machine.code import FUNCTION_TABLE
from fmatic.machine.instructions import Inst
from fmatic.machine.routine import Branch, Label
from fmatic.targets.sections import FUNCTION_ALIGNMENT, LOOP_ALIGNMENT, Destination, Sections
from fmatic.targets.x86.assembler.encode import encode
from fmatic.targets.x86.assembler.table import CONDITION_CODES
from fmatic.targets.x86.conditions import OPPOSITES
from fmatic.targets.x86.prologue import Directive, Line

if TYPE_CHECKING:
    from fmatic.targets.x86 import windows
else:
    windows = Late("fmatic.targets.x86.windows")

_NOPS = [
    bytes.fromhex(nop)
    for nop in (
        *("", "90", "6690", "0f1f00", "0f1f4000", "0f1f440000", "660f1f440000"),
        *("0f1f8000000000", "0f1f840000000000", "660f1f840000000000"),
    )
]
_BREAKPOINT = b"\xcc"
# The opcodes before a distance of 8 bits, and of 32.
_JUMPS = {"jmp": (b"\xeb", b"\xe9"), "call": (b"", b"\xe8")} | {
    f"j{name}": (bytes([0x70 + code]), bytes([0x0F, 0x80 + code]))
    for name, code in CONDITION_CODES.items()
}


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
        self._code = code = bytearray()
        # Where each 32-bit distance lies, where it counts from, and where it leads.
        self._fixups: list[tuple[int, int, Destination]] = []
        self._unwinding: list[tuple[int, int, bytes]] = []
        for name, lines in functions.items():
            code += _BREAKPOINT * (-len(code) % FUNCTION_ALIGNMENT)
            self._function(name, lines)
        self.append_data(code, [fixup[2] for fixup in self._fixups], _BREAKPOINT)
        for at, origin, target in self._fixups:
            code[at : at + 4] = (self.offsets[target] - origin).to_bytes(4, "little", signed=True)
        if self._unwinding:
            self._append_function_table()
        self.data = bytes(code)

    def _function(self, name: str, lines: Sequence[Line]) -> None:
        start = self.offsets[name] = len(self._code)
        steps = []
        for line in lines:
            if not isinstance(line, Directive):
                self._line(line)
            elif line.unwind_code:
                steps.append((len(self._code) - start, line.unwind_code))
        if steps:
            self._unwinding.append((start, len(self._code), windows.unwind_info(steps)))

    def _append_function_table(self) -> None:
        """For each function with a frame: its start, its end, and where its unwind data is."""
        code, words = self._code, []
        code += bytes(-len(code) % 4)
        for start, end, info in self._unwinding:
            words += [start, end, len(code)]
            code += info
        self.offsets[FUNCTION_TABLE] = len(code)
        code += b"".join([word.to_bytes(4, "little") for word in words])

    def _line(self, line: Inst | Branch | Label) -> None:
        code = self._code
        if isinstance(line, Inst):
            self._inst(line)
        elif isinstance(line, Branch):
            if line.test:
                self._inst(line.test)
            self._jump(jump_name(line), line.label)
        else:
            while line.hot and len(code) % LOOP_ALIGNMENT:
                code += _NOPS[min(-len(code) % LOOP_ALIGNMENT, len(_NOPS) - 1)]
            self.offsets[line] = len(code)

    def _inst(self, inst: Inst) -> None:
        address = inst.address
        if address is None or not isinstance(address.base, (bytes, str)):
            encode(inst, self._code)
        elif callee := direct_callee(inst, self.functions):
            self._jump("call", callee)
        else:
            for at, end in encode(inst, self._code):
                self._fixups.append((at, end - address.offset, address.base))

    def _jump(self, mnemonic: str, destination: Label | str) -> None:
        """Only a jump backwards knows that it is short."""
        code, known, (short, long) = self._code, self.offsets.get(destination), _JUMPS[mnemonic]
        if short and known is not None and (distance := known - len(code) - 2) >= -128:
            code += short + distance.to_bytes(1, "little", signed=True)
        else:
            code += long + bytes(4)
            self._fixups.append((len(code) - 4, len(code), destination))
