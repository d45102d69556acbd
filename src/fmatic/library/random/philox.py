"""Random numbers that are pure functions of a seed and some counters.

The generator is Philox4x32-10, of Salmon, Moraes, Dror and Shaw, "Parallel random numbers: as easy
as 1, 2, 3" (2011). Each 32-bit word lies in the low half of a uint64 whose high half is ignored, so
a round needs no widening or narrowing.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from fmatic.library.primitives import each, fma

_WORD = 0xFFFFFFFF
_MULTIPLIERS = 0xD2511F53, 0xCD9E8D57
_KEY_STEPS = 0x9E3779B9, 0xBB67AE85
_ROUNDS = tuple(range(10))
_SPREADS = 0x85EBCA6B, 0xC2B2AE35, 0x27D4EB2F, 0x165667B1  # which mix the counters' high halves
_NORMAL_KEY = 0x6A09E667F3BCC908  # keeps `normal` independent of `uniform` at the same counters

# sin(pi * t) / t and -4 * arctanh(t) / t in t**2, for each size of float, from
# `scripts/derive_random.py`. They stand here so that no change to `np.log` can change a stream.
_SINE = {
    4: (
        0.07765591227601387, -0.5982904112834275, 2.550077386528912, -5.167710076668315,
        3.1415926400772034,
    ),
    8: (
        -2.113362735205297e-05, 0.0004659870158043378, -0.0073703643265304155, 0.08214587881631043,
        -0.599264528825224, 2.5501640398618677, -5.1677127800497855, 3.1415926535897927,
    ),
}  # fmt: skip
_ARCTANH = {
    4: (
        -0.8258981836289883, -1.3330453345172155, -4.000000471595031,
    ),
    8: (
        -0.33675319941360976, -0.3624386886243043, -0.4444686909503581, -0.5714283204221534,
        -0.8000000012348323, -1.3333333333310584, -4.000000000000001,
    ),
}  # fmt: skip


def block(key: Any, words: Any) -> tuple[Any, ...]:
    """Philox's four words, for a 64-bit key and four words."""
    a, b, c, d = words
    low, high = key & _WORD, key >> 32
    for n in _ROUNDS:
        p, q = (a & _WORD) * _MULTIPLIERS[0], (c & _WORD) * _MULTIPLIERS[1]
        a, b = b ^ (low + n * _KEY_STEPS[0]) ^ (q >> 32), q
        c, d = d ^ (high + n * _KEY_STEPS[1]) ^ (p >> 32), p
    return a, b, c, d


def _joined(low: Any, high: Any) -> Any:
    return (high << 32) | (low & _WORD)


def _halves(key: Any, counters: Any) -> tuple[Any, Any]:
    """128 bits. Counters past the fourth start a new block, whose key is the last one's bits."""
    a, b, c, d = (*counters, *[np.uint64(0)] * 4)[:4]
    for counter, spread in zip(counters, _SPREADS, strict=False):
        d ^= (counter >> 32) * spread >> 16
    a, b, c, d = block(key, (a, b, c, d))
    if len(counters) > 4:
        return _halves(_joined(a, b), counters[4:])
    return _joined(a, b), _joined(c, d)


def _unsigned(value: Any) -> Any:
    if np.asarray(value).dtype.kind not in ("b", "i", "u"):
        raise TypeError("a seed or counter must be an integer")
    return np.asarray(value).astype(np.uint64)


def _over(function: Any, dtype: Any, seed: Any, counters: Any) -> Any:
    return each(function, dtype, *[_unsigned(value) for value in (seed, *counters)])


def bits(seed: Any, *counters: Any, dtype: Any = np.uint64) -> Any:
    """Random bits, for each seed and set of counters. All are integers, and broadcast."""
    if np.dtype(dtype).kind not in ("i", "u"):
        raise TypeError("the `dtype` of `bits` must be an integer type")
    return _over(lambda key, *rest: _halves(key, rest)[0].astype(dtype), dtype, seed, counters)


def _precision(dtype: Any) -> int:
    """Bits in the significand. `np.finfo` does not know bfloat16."""
    if np.dtype(dtype).name not in ("float64", "float32", "float16", "bfloat16"):
        raise TypeError("the `dtype` of `uniform` and `normal` must be a real floating type")
    return 8 if np.dtype(dtype).name == "bfloat16" else np.finfo(dtype).nmant + 1


def _top(value: Any, digits: int, real: Any) -> Any:
    """The top bits of a uint64, as a float that holds them exactly."""
    return (value >> (64 - digits)).astype(np.int64 if digits > 31 else np.int32).astype(real)


def _working_type(dtype: Any) -> Any:
    return np.float64 if _precision(dtype) > 24 else np.float32


def uniform(seed: Any, *counters: Any, dtype: Any = np.float64) -> Any:
    """A number from 0 up to, but never, 1, for each seed and set of counters."""

    def draw(key: Any, *rest: Any) -> Any:
        digits = _precision(dtype)
        return _top(_halves(key, rest)[0], digits, _working_type(dtype)) * 2.0**-digits

    return _over(draw, dtype, seed, counters)


def normal(seed: Any, *counters: Any, dtype: Any = np.float64) -> Any:
    """A normal number of mean 0 and variance 1, for each seed and set of counters."""
    real = _working_type(dtype)

    def draw(key: Any, *rest: Any) -> Any:
        """Box and Muller's method. Half a turn of the sine has the values of a whole one."""
        first, second = _halves(key ^ _NORMAL_KEY, rest)
        # An odd number is never 0, and a small one keeps all its digits.
        size = ((first >> 1) | 1).astype(np.int64).astype(real)
        digits = _precision(real)
        turn = fma(_top(second, digits, real), 2.0**-digits, 2.0 ** -(digits + 1) - 0.5)
        return _radius(size) * turn * _series(_SINE, turn)

    return _over(draw, dtype, seed, counters)


def _radius(size: Any) -> Any:
    """sqrt(-2 * log(size / 2**63)), from size = mantissa * 2**exponent with a mantissa near 1."""
    real, whole = size.dtype, np.int64 if size.itemsize == 8 else np.int32
    places = _precision(real) - 1
    exponent = (size.view(whole) - real.type(2**62.5).view(whole)) >> places
    mantissa = (size.view(whole) - ((exponent + 63) << places)).view(real)
    t = (mantissa - 1) / (mantissa + 1)
    return np.sqrt(fma(t, _series(_ARCTANH, t), exponent.astype(real) * (-2 * math.log(2))))


def _series(coefficients: Any, t: Any) -> Any:
    total, *others = coefficients[t.itemsize]
    for coefficient in others:
        total = fma(t * t, total, coefficient)
    return total
