"""Turns an allocated instruction into iced-x86's instructions."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache

from fmatic.machine.instructions import BANK_SIZE, NOWHERE, Address, Inst, Reg, Slot
from fmatic.targets.x86.iced import Instruction, MemoryOperand, Register
from fmatic.targets.x86.templates import Part, X86Form

_FIRST_OF_CLASS = {
    **{"x": Register.XMM0, "y": Register.YMM0, "z": Register.ZMM0, "k": Register.K0},
    **{"w": Register.AX, "d": Register.EAX, "q": Register.RAX},
}
# iced-x86's number for each place. Its byte registers have AH to BH in their midst.
_NUMBERS = {
    name: [first + place % BANK_SIZE for place in range(3 * BANK_SIZE)]
    for name, first in _FIRST_OF_CLASS.items()
} | {"b": [Register.AL + place + 4 * (place >= 4) for place in range(16)]}
# iced-x86's stubs call these enumerations, though it takes and gives plain integers.
_MemoryOperand: Callable[..., MemoryOperand] = MemoryOperand
_QUADS = _NUMBERS["q"]
_NEEDS_EVEX = frozenset(range(BANK_SIZE + 16, 2 * BANK_SIZE))
_ARGUMENTS_FROM_RBP = 16  # above the saved `rbp` and the return address

# What stands in each position of a call to iced-x86: a register, memory or a number.
_RESULT, _MEMORY, _IMMEDIATE, _LITERAL = range(-4, 0)


class _Recipe:
    """A part, prepared for one choice of the operand that is in memory."""

    def __init__(self, part: Part, folded: int) -> None:
        self.part = part
        self.operands: list[tuple[int, list[int]]] = []
        self.index = _QUADS
        words = []
        for operand in part.operands:
            kind, rest = operand[0], operand[1:]
            word = "reg"
            numbers: list[int]
            if kind == "m" or (kind in _NUMBERS and rest == str(folded)):
                word, source, numbers = "mem", _MEMORY, []
                self.index = _NUMBERS.get(rest, _QUADS)
            elif kind == "i":
                word, source, numbers = "i64" if rest == "64" else "i32", _IMMEDIATE, []
            elif kind == "#":
                word, source, numbers = "i32", _LITERAL, [int(rest)]
            elif kind.isupper():
                source, numbers = _LITERAL, [getattr(Register, operand)]
            else:
                source = _RESULT if rest[0] == "=" else _position(int(rest), folded)
                numbers = _NUMBERS[kind]
            words.append(word)
            self.operands.append((source, numbers))
        self.create: Callable[..., Instruction] = getattr(Instruction, "_".join(["create", *words]))
        # Some instructions take memory only in their EVEX encoding.
        short = part.short
        if short and "mem" in words and not short.fields[words.index("mem")].is_memory:
            short = None
        self.encodings = (short or part.long, part.long or short)  # without and with need of EVEX
        self.mask = _position(int(part.mask[0]), folded) if part.mask else NOWHERE


def _position(use: int, folded: int) -> int:
    return use - (use > folded != NOWHERE)


@cache
def _recipes(form: X86Form, tie: int, folded: int) -> list[_Recipe]:
    return [_Recipe(part, folded) for part in form.variants[tie, folded]]


def instructions(inst: Inst, position: int = 0) -> list[Instruction]:
    """An address in the pool or of a symbol comes out as `position`, for the caller to amend."""
    form, places, folded, tie = inst.form, inst.places, inst.folded, NOWHERE
    assert isinstance(form, X86Form)
    for use in form.ties:
        if use != folded and places[_position(use, folded)] == inst.place:
            tie = use
            break
    needs_evex = inst.spread or inst.place in _NEEDS_EVEX or not _NEEDS_EVEX.isdisjoint(places)
    made = []
    for recipe in _recipes(form, tie, folded):
        arguments: list[object] = []
        for source, numbers in recipe.operands:
            if source >= 0:
                arguments.append(numbers[places[source]])
            elif source == _RESULT:
                arguments.append(numbers[inst.place])
            elif source == _MEMORY:
                assert inst.address is not None
                arguments.append(_memory(inst, inst.address, recipe.index, position))
            else:
                arguments.append(numbers[0] if source == _LITERAL else inst.immediate)
        part = recipe.part
        encoding = recipe.encodings[needs_evex]
        assert encoding is not None
        instruction = recipe.create(encoding.code, *arguments)
        if recipe.mask != NOWHERE:
            instruction.op_mask = getattr(Register, f"K{places[recipe.mask] % BANK_SIZE}")
            instruction.zeroing_masking = part.mask[-1] == "z"
        if part.locked:
            instruction.has_lock_prefix = True
        made.append(instruction)
    return made


def _memory(inst: Inst, address: Address, indices: list[int], position: int) -> MemoryOperand:
    base, offset = address.base, address.offset
    index = indices[inst.places[-1]] if address.index else Register.NONE
    if type(base) is Reg:
        register = _QUADS[inst.places[-len(address.registers)]]
    elif type(base) is Slot:
        register = Register.RBP if base.incoming else Register.RSP
        offset += base.offset + _ARGUMENTS_FROM_RBP * base.incoming
    else:
        register, offset = Register.RIP, position
    return _MemoryOperand(register, index, address.scale, offset, int(offset != 0), inst.spread)
