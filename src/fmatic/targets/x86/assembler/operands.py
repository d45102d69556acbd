"""Finds the real instructions of an allocated one, and which register each operand is.

Encoding and printing both start from here, so that the text cannot differ from the bytes.
"""

from __future__ import annotations

from functools import cache

from fmatic.machine.instructions import BANK_SIZE, NOWHERE, Address, Inst, Reg, Slot
from fmatic.targets.x86.assembler.encodings import Encoding
from fmatic.targets.x86.forms import RBP, RSP
from fmatic.targets.x86.templates import Part, X86Form

QUADS = ("rax", "rcx", "rdx", "rbx", "rsp", "rbp", "rsi", "rdi", *[f"r{n}" for n in range(8, 16)])
ARGUMENTS_FROM_RBP = 16  # above the saved `rbp` and the return address

# A source is an index into `Recipe.numbers`: a use's position, or one of these.
_RESULT, _IMMEDIATE, _ZERO = -1, -2, -3
MEMORY = None

_NEEDS_EVEX = frozenset(range(BANK_SIZE + 16, 2 * BANK_SIZE))


class Recipe:
    """A part, prepared for one encoding and one choice of the operand that is in memory."""

    def __init__(self, part: Part, encoding: Encoding, folded: int) -> None:
        self.encoding = encoding
        self.locked = part.locked
        self.zeroing = part.mask.endswith("z")
        self._literals = [0]
        self.sources = [_source(operand, folded, self._literals) for operand in part.operands]
        self.mask = _position(int(part.mask[0]), folded) if part.mask else _ZERO
        by_role = dict(zip(encoding.roles, self.sources, strict=False))
        self.reg, self.vvvv, self.immediate = (_register(by_role, role) for role in "RVI")
        self.rm = by_role.get("M", by_role.get("O", _ZERO))

    def numbers(self, inst: Inst) -> list[int]:
        """The places and immediates that the sources name."""
        return [*inst.places, *self._literals, inst.immediate, inst.place]


def _register(by_role: dict[str, int | None], role: str) -> int:
    source = by_role.get(role, _ZERO)
    assert source is not MEMORY
    return source


def _position(use: int, folded: int) -> int:
    return use - (use > folded != NOWHERE)


def _is_memory(operand: str, folded: int) -> bool:
    return operand[0] == "m" or (operand[0] in "xyzkbwdq" and operand[1:] == str(folded))


def _source(operand: str, folded: int, literals: list[int]) -> int | None:
    kind, rest = operand[0], operand[1:]
    if _is_memory(operand, folded):
        return MEMORY
    if kind == "i":
        return _IMMEDIATE
    if kind == "#" or kind.isupper():
        is_integer = kind in "RE"
        literals.insert(0, QUADS.index("r" + rest.lower()) if is_integer else int(rest.strip("M")))
        return _IMMEDIATE - len(literals)
    return _RESULT if rest[0] == "=" else _position(int(rest), folded)


@cache
def _recipes(form: X86Form, tie: int, folded: int, needs_evex: bool) -> list[Recipe]:
    made = []
    for part in form.variants[tie, folded]:
        short = part.short
        pairs = zip(part.operands, short.fields, strict=True) if short else ()
        # Some instructions take memory only in their EVEX encoding.
        if any(_is_memory(operand, folded) and not field.is_memory for operand, field in pairs):
            short = None
        encoding = (part.long or short) if needs_evex else (short or part.long)
        assert encoding is not None
        made.append(Recipe(part, encoding, folded))
    return made


def recipes(inst: Inst) -> list[Recipe]:
    form, places, folded, tie = inst.form, inst.places, inst.folded, NOWHERE
    assert isinstance(form, X86Form)
    for use in form.ties:
        if use != folded and places[_position(use, folded)] == inst.place:
            tie = use
            break
    needs_evex = inst.spread or inst.place in _NEEDS_EVEX or not _NEEDS_EVEX.isdisjoint(places)
    return _recipes(form, tie, folded, needs_evex)


def located(inst: Inst, address: Address) -> tuple[int, int, int]:
    """The base and index registers, each perhaps `NOWHERE`, and the displacement."""
    base = address.base
    index = inst.places[-1] % BANK_SIZE if address.index else NOWHERE
    if type(base) is Reg:
        return inst.places[-len(address.registers)], index, address.offset
    if type(base) is Slot:
        offset = address.offset + base.offset
        return (RBP, index, offset + ARGUMENTS_FROM_RBP) if base.incoming else (RSP, index, offset)
    return NOWHERE, NOWHERE, address.offset
