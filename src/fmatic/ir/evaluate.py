"""What pure operations compute, where NumPy has no function that says it exactly.

A value is a one-dimensional array with an element a lane. Integers and pointers are held signed,
and a `bf16` as its 16 bits. Callers silence NumPy's floating-point warnings.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fmatic.ir.types import BF16, BOOL, F16, F32, F64, I8, I16, I32, I64, PTR, Type

Lanes = np.ndarray[Any, np.dtype[Any]]

DTYPES: dict[Type, np.dtype[Any]] = {
    element: np.dtype(code)
    for element, code in {
        BOOL: "?", I8: "i1", I16: "i2", I32: "i4", I64: "i8", PTR: "i8",
        F16: "f2", BF16: "u2", F32: "f4", F64: "f8",
    }.items()
}  # fmt: skip


def unsigned(x: Lanes) -> Lanes:
    return x.view(f"u{x.itemsize}")


def as_unsigned(function: Callable[..., Lanes]) -> Callable[..., Lanes]:
    """`function` on operands read as unsigned."""
    return lambda *operands: function(*map(unsigned, operands))


def signed_quotient(a: Lanes, b: Lanes) -> Lanes:
    quotient: Lanes = (a - np.fmod(a, b)) // b
    return quotient


def high_product(a: Lanes, b: Lanes) -> Lanes:
    pairs = zip(a.tolist(), b.tolist(), strict=True)
    return np.array([x * y >> 8 * a.itemsize for x, y in pairs], a.dtype)


def count_bits(count: Callable[[str], int]) -> Callable[[Lanes], Lanes]:
    """Applies `count` to each lane's binary digits, most significant first."""
    return lambda x: np.array([count(f"{v:0{8 * x.itemsize}b}") for v in unsigned(x).tolist()])


def minimum(a: Lanes, b: Lanes) -> Lanes:
    return np.where(a == b, np.where(np.signbit(a), a, b), np.minimum(a, b))


def maximum(a: Lanes, b: Lanes) -> Lanes:
    return -minimum(-a, -b)


def fused_multiply_add(a: Lanes, b: Lanes, c: Lanes) -> Lanes:
    if a.itemsize == 8:
        return np.array(list(map(_fused_double, a.tolist(), b.tolist(), c.tolist())))
    # The product is exact in f64, and a sum rounded to odd rounds to f32 as the exact sum does.
    product, addend = a.astype("f8") * b, c.astype("f8")
    total = product + addend
    part = total - product
    return _round_to_odd(total, (product - (total - part)) + (addend - part)).astype("f4")


def pair_dot(a: Lanes, b: Lanes, total: Lanes) -> Lanes:
    least = np.finfo("f4").smallest_normal

    def flushed(x: Lanes, tiny: Lanes | bool = False) -> Lanes:
        return np.where(tiny | (np.abs(x) < least), np.copysign(np.float32(0), x), x)

    total = flushed(total)
    for pairs in (a & -65536, b & -65536), (a << 16, b << 16):
        x, y = (flushed(half.view("f4")) for half in pairs)
        # A result is tiny if it would be with full precision, which twice the result still has.
        doubled = fused_multiply_add(x, y + y, total + total)
        total = flushed(fused_multiply_add(x, y, total), np.abs(doubled) < 2 * least)
    return total


def _fused_double(a: float, b: float, c: float) -> float:
    if not (math.isfinite(a) and math.isfinite(b)):
        return a * b + c
    if not math.isfinite(c):
        return c + 0.0  # which quietens a signalling NaN, as the instruction does
    (an, ad), (bn, bd), (cn, cd) = (x.as_integer_ratio() for x in (a, b, c))
    numerator = an * bn * cd + cn * ad * bd
    try:
        return numerator / (ad * bd * cd) if numerator else a * b + c
    except OverflowError:
        return math.inf if numerator > 0 else -math.inf


def _round_to_odd(nearest: Lanes, error: Lanes) -> Lanes:
    """Of the two floats around `nearest + error`, the one whose last bit is set."""
    moves = (np.abs(error) > 0) & np.isfinite(nearest) & (unsigned(nearest) & 1 == 0)
    towards = np.copysign(np.inf, error).astype(nearest.dtype)
    return np.where(moves, np.nextafter(nearest, towards), nearest)


def widen(x: Lanes, element: Type) -> Lanes:
    """The lanes as numbers that NumPy can compute with."""
    return (x.astype("u4") << 16).view("f4") if element is BF16 else x


def round_to(x: Lanes, element: Type) -> Lanes:
    """Numbers as lanes of `element`. Floats round once, to nearest even."""
    if element is not BF16:
        return x.astype(DTYPES[element], copy=False)
    single = x.astype("f4")
    bits = unsigned(_round_to_odd(single, x - single))
    nearest = bits + 0x7FFF + (bits >> 16 & 1)
    return (np.where(np.isnan(single), bits | 0x400000, nearest) >> 16).astype("u2")


def shuffle(a: Lanes, b: Lanes, picks: tuple[int, ...]) -> Lanes:
    """A lane that nobody asked for gets a poisonous value, so that a test sees it if it is used."""
    poison = np.full(a.itemsize, 1 if a.dtype == bool else 0xFF, "u1").view(a.dtype)
    return np.concatenate((a, b, poison))[list(picks)]


def insert(x: Lanes, scalar: Lanes, lane: int) -> Lanes:
    return np.concatenate((x[:lane], scalar, x[lane + 1 :]))


def elementary(name: str, *operands: Lanes) -> Lanes:
    """The function that NumPy calls `name`, or `erf`, in double precision."""
    function = np.vectorize(math.erf) if name == "erf" else getattr(np, name)
    result: Lanes = function(*(x.astype("f8") for x in operands))
    return result
