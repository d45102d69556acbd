"""The forms that selection and the allocator both use: copies, accesses and constants."""

from __future__ import annotations

from functools import cache, lru_cache

from fmatic.machine.cpu import Kind
from fmatic.machine.instructions import INTEGER, ORDERED, READS, Form
from fmatic.targets.aarch64.assembler.encodings import LETTERS, arrangement
from fmatic.targets.aarch64.assembler.fields import bitmask
from fmatic.targets.aarch64.assembler.templates import ArmForm, form

_INTEGER_ACCESSES = {1: "b w", 2: "h w", 4: " w", 8: " x"}


def _access(verb: str, operand: str, bank: int, size: int, kind: Kind, effect: int) -> ArmForm:
    register = _INTEGER_ACCESSES[size] if bank == INTEGER else f" {LETTERS[size]}"
    made = ArmForm(f"{verb}{register}{operand}, [m]", (kind,), effect)
    made.access, made.size = size, max(size, 8)
    return made


@cache
def load(bank: int, size: int, effect: int = READS) -> ArmForm:
    made = _access("ldr", "=", bank, size, (Kind.INTEGER_LOAD, Kind.LOAD)[bank], effect)
    made.width = size
    return made


@cache
def store(bank: int, size: int) -> ArmForm:
    return _access("str", "0", bank, size, (Kind.INTEGER_STORE, Kind.STORE)[bank], ORDERED)


@cache
def copy(bank: int, size: int) -> Form:
    shape = arrangement(1, size)
    template = "mov x=, x0" if bank == INTEGER else f"mov v=.{shape}, v0.{shape}"
    made = ArmForm(template, ((Kind.INTEGER, Kind.MOVE)[bank],), 0)
    made.size = size
    return made


@cache
def merging(template: str, kind: Kind, merged: str, size: int, *kinds: Kind) -> ArmForm:
    """It becomes `merged`, of those kinds, where its one operand is a load of `size` bytes."""
    made, loading = ArmForm(template, (kind,), 0), ArmForm(merged, kinds, READS)
    made.result = loading.result = max(made.result or (0, 0), loading.result or (0, 0))
    made.merged = loading, size
    return made


@lru_cache(maxsize=1024)
def moves(register: str, number: int) -> tuple[str, ...]:
    """The fewest instructions that put `number` in the register."""
    number %= 1 << 64
    pieces = [(number >> shift & 0xFFFF, shift) for shift in range(0, 64, 16)]
    blank = max((0, 0xFFFF), key=[piece for piece, _ in pieces].count)
    (first, shift), *rest = [pair for pair in pieces if pair[0] != blank] or pieces[:1]
    if rest and bitmask(64, number) is not None:
        return (f"orr {register}, XZR, #{number}",)
    start = f"{'movn' if blank else 'movz'} {register}, #{first ^ blank}, lsl #{shift}"
    return start, *[f"movk {register}, #{piece}, lsl #{shift}" for piece, shift in rest]


def integer(number: int) -> Form:
    steps = moves("x=", number)
    return form("; ".join(steps), *[Kind.INTEGER] * len(steps))


# Gives the address itself. It stands for however many additions that takes.
ADDRESS_OF = form("add x=, [m]", Kind.INTEGER)
ZERO = form("movi v=.2d, #0", Kind.MOVE)
