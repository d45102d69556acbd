"""How an operand's number becomes bits of an instruction.

A field gives None for a number that it cannot hold. Besides the named ones, `u12@10x8` is an
unsigned field of 12 bits at bit 10 that counts in eights, and `s7@15` a signed one.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import cache, partial

Field = Callable[[int], int | None]

# Both are encoded as 31. Which of them that means depends on the field.
ZERO, SP = 31, 32

_PLAIN = re.compile(r"([us])(\d+)@(\d+)(?:x(\d+))?")
_SIZED = re.compile(r"([a-z_]+)(\d+)")


def _plain(signed: bool, width: int, shift: int, scale: int, number: int) -> int | None:
    count, rest = divmod(number, scale)
    if rest or not 0 <= count + (signed << width >> 1) < 1 << width:
        return None
    return count % (1 << width) << shift


def _whole(number: int) -> int | None:
    """A whole number as an 8-bit float: a sign, three bits of exponent and four of fraction."""
    size, exponent = abs(number), abs(number).bit_length() - 1
    if not 0 < size < 32:
        return None
    return field("byte")((number < 0) << 7 | (exponent - 1) % 8 << 4 | size << 4 >> exponent & 15)


def _stack_register(shift: int, number: int) -> int | None:
    return min(number, 31) << shift if 0 <= number <= SP and number != ZERO else None


def _exactly(wanted: int, number: int) -> int | None:
    return 0 if number == wanted else None


def bitmask(bits: int, number: int) -> int | None:
    """A rotated run of ones, which repeats with a period that is a power of two."""
    if not 0 < number < (1 << bits) - 1:
        return None
    period = bits
    while period > 2 and number >> period // 2 == number % (1 << period // 2):
        period //= 2
        number %= 1 << period
    ones, digits = number.bit_count(), f"{number:0{period}b}"
    start = (digits * 2).find("1" * ones)
    if start < 0:
        return None
    rotation = (start + ones) % period
    return (period == 64) << 22 | rotation << 16 | (-2 * period + ones - 1) % 64 << 10


def _displacement(size: int, number: int) -> int | None:
    """Scaled where it can be, as assemblers choose, and otherwise a few bytes either way."""
    scaled = _plain(False, 12, 10, size, number)
    return _plain(True, 9, 12, 1, number) if scaled is None else scaled | 1 << 24


def _left_shift(bits: int, number: int) -> int | None:
    return -number % bits << 16 | bits - 1 - number << 10 if 0 <= number < bits else None


def _right_shift(bits: int, number: int) -> int | None:
    return 2 * bits - number << 16 if 0 < number <= bits else None


def _factor_lane(size: int, lane: int) -> int | None:
    word = lane * size // 4
    return word >> 1 << 11 | (word & 1) << 21 if 0 <= word < 4 else None


def _memory_lane(size: int, lane: int) -> int | None:
    byte = lane * size
    return byte >> 3 << 30 | (byte & 7) << 10 if 0 <= byte < 16 else None


def _page(number: int) -> int | None:
    high = _plain(True, 19, 5, 1, number >> 14)
    return None if high is None or number % 4096 else high | (number >> 12 & 3) << 29


_NAMED: dict[str, Field] = {
    **{
        name: partial(_plain, False, 5, shift, 1)
        for name, shift in (("d", 0), ("n", 5), ("a", 10), ("m", 16))
    },
    "D": partial(_stack_register, 0),
    "N": partial(_stack_register, 5),
    "nm": lambda number: number << 5 | number << 16 if 0 <= number < 32 else None,
    "implied": lambda number: 0 if 0 <= number < 32 else None,
    "width": lambda number: number - 1 << 10 if 0 < number <= 32 else None,
    "whole": _whole,
    "byte": lambda number: number >> 5 << 16 | (number & 31) << 5 if 0 <= number < 256 else None,
    "page": _page,
}
# These end in a number, which is their first argument.
_FAMILIES: dict[str, Callable[[int, int], int | None]] = {
    "is": _exactly,
    "mask": bitmask,
    "offset": _displacement,
    "left": _left_shift,
    "right": _right_shift,
    "factor": _factor_lane,
    "lane": _memory_lane,
}


@cache
def field(name: str) -> Field:
    if plain := _PLAIN.fullmatch(name):
        sign, width, shift, scale = plain.groups()
        return partial(_plain, sign == "s", int(width), int(shift), int(scale or 1))
    if sized := _SIZED.fullmatch(name):
        return partial(_FAMILIES[sized[1]], int(sized[2]))
    return _NAMED[name]
