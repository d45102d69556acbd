"""The lines of one function, and the registers that hold its values: one for each lane."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from fmatic.ir.core import Constant, Op, Symbol, Table, Value
from fmatic.ir.errors import CompileError
from fmatic.ir.types import BOOL, PTR, Type

_PREFIXES = {"pred": "%p", "b16": "%h", "b32": "%r", "b64": "%d"}


def register_type(type: Type) -> str:
    return "pred" if type.element is BOOL else f"b{max(type.bits, 16)}"


def braced(registers: Sequence[str]) -> str:
    return f"{{{', '.join(registers)}}}"


class Instruction(str):
    """A line, and the operation that it is for."""

    origin: Op | None


class Listing:
    """A pointer in `spaces` is an address in that state space. Any other is a generic address."""

    def __init__(self, tables: dict[bytes, str]) -> None:
        self.tables = tables
        self.lines: list[str] = []
        self.held: dict[Value, list[str]] = {}
        self.spaces: dict[Value, str] = {}
        self.origin: Op | None = None
        self._counts = Counter[str]()

    def emit(self, mnemonic: str, *operands: object) -> None:
        line = Instruction(f"    {mnemonic} {', '.join(map(str, operands))}".rstrip() + ";")
        line.origin = self.origin
        self.lines.append(line)

    def label(self) -> str:
        self._counts["label"] += 1
        return f"$L{self._counts['label']}"

    def place(self, label: str) -> None:
        self.lines.append(f"{label}:")

    def fresh(self, type: Type) -> str:
        kind = register_type(type)
        self._counts[kind] += 1
        return f"{_PREFIXES[kind]}{self._counts[kind] - 1}"

    def compute(self, type: Type, mnemonic: str, *operands: object) -> str:
        result = self.fresh(type)
        self.emit(mnemonic, result, *operands)
        return result

    def define(self, value: Value) -> list[str]:
        self.held[value] = [self.fresh(value.type) for _ in range(value.type.lanes)]
        return self.held[value]

    def declarations(self) -> list[str]:
        used = [kind for kind in _PREFIXES if self._counts[kind]]
        return [f"    .reg .{kind} {_PREFIXES[kind]}<{self._counts[kind]}>;" for kind in used]

    def operands(self, value: Value) -> list[str]:
        """Each lane as an operand of arithmetic, which may be a literal."""
        if isinstance(value, Constant) and value.type.bits >= 32:
            return _literals(value)
        return self.registers(value)

    def registers(self, value: Value) -> list[str]:
        if isinstance(value, Constant):
            move = f"mov.{register_type(value.type)}"
            return [self.compute(value.type, move, literal) for literal in _literals(value)]
        if value.type is not PTR:
            return self.held[value]
        space, register = self.address(value)
        return [self.compute(PTR, f"cvta{space}.u64", register) if space else register]

    def address(self, pointer: Value) -> tuple[str, str]:
        """The suffix for its state space, and the register with the address there."""
        if isinstance(pointer, Symbol):
            raise CompileError(f"code for a GPU cannot take the address of `{pointer.name}`")
        if isinstance(pointer, Table):
            name = self.tables.setdefault(pointer.data, f"$table{len(self.tables)}")
            return ".global", self.compute(PTR, "mov.u64", name)
        if isinstance(pointer, Constant):
            return "", self.registers(pointer)[0]
        return self.spaces.get(pointer, ""), self.held[pointer][0]

    def assign(self, receivers: Sequence[Value], values: Sequence[Value]) -> None:
        """All at once, so that two may swap."""
        moves = [
            (receiver.type, target, source)
            for receiver, value in zip(receivers, values, strict=True)
            for target, source in zip(self.held[receiver], self.operands(value), strict=True)
            if target != source
        ]
        targets = {target for _, target, _ in moves}
        sources = [
            self.compute(type, f"mov.{register_type(type)}", source)
            if source in targets
            else source
            for type, _, source in moves
        ]
        for (type, target, _), source in zip(moves, sources, strict=True):
            self.emit(f"mov.{register_type(type)}", target, source)


def _literals(value: Constant) -> list[str]:
    type, size = value.type, len(value.data) // value.type.lanes
    lanes = [value.data[start : start + size] for start in range(0, len(value.data), size)]
    if type.is_float and type.bits >= 32:
        return [f"0{'f' if size == 4 else 'd'}{lane[::-1].hex().upper()}" for lane in lanes]
    return [str(int.from_bytes(lane, "little", signed=size >= 4)) for lane in lanes]
