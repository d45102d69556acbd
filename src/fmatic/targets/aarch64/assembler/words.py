"""Turns allocated instructions into real ones, each an encoding and the numbers of its operands."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from fmatic.ir.core import Op
from fmatic.machine.instructions import NOWHERE, Address, Inst, Slot
from fmatic.targets.aarch64.assembler.encodings import Encoding, encoding
from fmatic.targets.aarch64.assembler.fields import SP
from fmatic.targets.aarch64.assembler.templates import MEMORY, ArmForm, form
from fmatic.targets.aarch64.forms import ADDRESS_OF, moves
from fmatic.targets.sections import Destination

SCRATCH, FRAME = 16, 29
FRAME_RECORD = 16  # bytes between the frame pointer and the first stack argument


class Word(NamedTuple):
    """With a destination, the last number is yet to be found: its distance, page or place there."""

    encoding: Encoding
    numbers: list[int]
    destination: Destination | None = None
    origin: Op | None = None


def row(shape: str) -> Encoding:
    found = encoding(shape)
    assert found is not None, shape
    return found


def word(shape: str, *numbers: int, destination: Destination | None = None) -> Word:
    return Word(row(shape), list(numbers), destination)


def fitting(shape: str, numbers: list[int]) -> Word | None:
    found = encoding(shape)
    return Word(found, numbers) if found and found.encode(numbers) is not None else None


def written(template: str) -> list[Word]:
    """Of a template that names all its registers."""
    return words(Inst(form(template)))


def words(inst: Inst) -> list[Word]:
    variants = inst.form.variants if isinstance(inst.form, ArmForm) else {}
    tie = next((tie for tie in inst.form.ties if inst.places[tie] == inst.place), NOWHERE)
    found = []
    for part in variants[tie, inst.folded != NOWHERE]:
        numbers = part.numbers(inst.places, inst.place, inst.immediate)
        if MEMORY not in part.shape:
            found.append(Word(row(part.shape), numbers, None, inst.op))
            continue
        assert inst.address is not None
        if inst.form is ADDRESS_OF:
            found += _address_into(inst.place, inst.address, inst.places)
        else:
            *before, last = _access(part.shape, numbers, inst.address, inst.places)
            found += [*before, Word(*last[:3], inst.op)]
    return found


def base_of(address: Address, places: Sequence[int]) -> tuple[int, int]:
    """The register and the offset, of an address that lies neither in the pool nor at a symbol."""
    base = address.base
    if not isinstance(base, Slot):
        return places[-len(address.registers)], address.offset
    offset = base.offset + address.offset
    return (FRAME, FRAME_RECORD + offset) if base.incoming else (SP, offset)


def _access(shape: str, numbers: list[int], address: Address, places: Sequence[int]) -> list[Word]:
    def using(mode: str, *more: int) -> Word | None:
        return fitting(shape.replace(MEMORY, mode), [*numbers, *more])

    def at(base: int, offset: int) -> Word | None:
        return using("[x<>, #<>]", base, offset) or (None if offset else using("[x<>]", base))

    before: list[Word] = []
    if isinstance(address.base, (bytes, str)):
        # An entry of the pool is aligned to its size, so its place in the page always fits.
        before = _address_into(SCRATCH, address, places)
        if direct := using("[x<>, #<>]", SCRATCH, 0):
            return [before[0], direct._replace(destination=address.base)]
    elif address.index:
        base, shift = places[-2], address.scale.bit_length() - 1
        mode, more = ("[x<>, x<>, lsl #<>]", [shift]) if shift else ("[x<>, x<>]", [])
        if direct := using(mode, base, places[-1], *more):
            return [direct]
        before = [word("add x<>, x<>, x<>, lsl #<>", SCRATCH, base, places[-1], shift)]
    else:
        base, offset = base_of(address, places)
        if direct := at(base, offset):
            return [direct]
        if direct := at(SCRATCH, offset % 4096):
            return [*added(SCRATCH, base, offset - offset % 4096), direct]
        before = added(SCRATCH, base, offset)
    last = at(SCRATCH, 0)
    assert last is not None
    return [*before, last]


def _address_into(register: int, address: Address, places: Sequence[int]) -> list[Word]:
    base = address.base
    if not isinstance(base, (bytes, str)):
        return added(register, *base_of(address, places))
    return [
        word("adrp x<>, #<>", register, 0, destination=base),
        word("add x<>, x<>, #<>", register, register, 0, destination=base),
    ]


def added(result: int, base: int, amount: int) -> list[Word]:
    """`result` = `base` + `amount`, where either may be the stack pointer."""
    name, (high, low) = "sub" if amount < 0 else "add", divmod(abs(amount), 4096)
    if high >= 4096:
        steps = written("; ".join(moves("X17", amount)))
        return [*steps, word("add x<>, x<>, x<>, uxtx", result, base, 17)]
    steps = [word(f"{name} x<>, x<>, #<>, lsl #<>", result, base, high, 12)] if high else []
    if low or not high:
        steps.append(word(f"{name} x<>, x<>, #<>", result, result if high else base, low))
    return steps
