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

# Taylor's series in t**2, of sin(pi * t) / t and of -4 * arctanh(t) / t. They are written here, so
# that no change to the elementary functions can change a stream.
_SINE = tuple((-1) ** n * math.pi ** (2 * n + 1) / math.factorial(2 * n + 1) for n in range(11))
_ARCTANH = tuple(-4 / (2 * n + 1) for n in range(10))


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


def _fraction(value: Any, digits: int, real: Any) -> Any:
    """The top bits of a uint64, as a number from 0 up to 1."""
    top = (value >> (64 - digits)).astype(np.int64 if digits > 31 else np.int32)
    return top.astype(real) * 2.0**-digits


def _working_type(dtype: Any) -> Any:
    return np.float64 if _precision(dtype) > 24 else np.float32


def uniform(seed: Any, *counters: Any, dtype: Any = np.float64) -> Any:
    """A number from 0 up to, but never, 1, for each seed and set of counters."""

    def draw(key: Any, *rest: Any) -> Any:
        return _fraction(_halves(key, rest)[0], _precision(dtype), _working_type(dtype))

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
        turn = _fraction(second, digits, real) - (0.5 - 2.0 ** -(digits + 1))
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
    """Single precision needs only the first half."""
    total, *others = coefficients[: None if t.itemsize == 8 else (len(coefficients) + 1) // 2][::-1]
    for coefficient in others:
        total = fma(t * t, total, coefficient)
    return total
