"""Python's hash of numbers and tuples, as an unsigned integer. Equal numbers have the same one.

A number's is its value modulo the prime 2**61 - 1, with its sign.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from fmatic.library.containers.primitives import float_bits

_U = np.uint64
_MODULUS, _OF_INFINITY, _IMAGINARY = (1 << 61) - 1, 314159, 1000003
_PRIMES = _U(11400714785074694791), _U(14029467366897019727), _U(2870177450012600261)  # xxHash's


def _signed(size: Any, is_negative: Any) -> Any:
    """No hash is -1."""
    return _U(0) - (_U(2) if size == 1 else size) if is_negative else size


def _of_float(x: Any) -> Any:
    """Modulo that prime, a power of two turns the 61 bits round."""
    bits = float_bits(x)
    exponent, fraction = int(bits >> 52 & 2047), bits & (1 << 52) - 1
    digits, turn = fraction | _U(exponent > 0) << 52, _U((max(exponent, 1) - 1075) % 61)
    size = digits << turn & _MODULUS | digits >> _U(61) - turn
    return _signed(_U(_OF_INFINITY) if exponent == 2047 else size, x < 0)


def _of_integer(n: Any) -> Any:
    if 0 <= n < _MODULUS:
        return _U(n)
    return _signed((_U(~n) + _U(1) if n < 0 else _U(n)) % _MODULUS, n < 0)


def hash_of(key: Any) -> Any:
    with np.errstate(over="ignore"):
        if isinstance(key, tuple):
            total = _PRIMES[2]
            for item in key:
                total += hash_of(item) * _PRIMES[1]
                total = (total << 31 | total >> 33) * _PRIMES[0]
            return total + (_PRIMES[2] ^ _U(len(key) ^ 3527539))
        if isinstance(key, (complex, np.complexfloating)):
            return _of_float(float(key.real)) + _of_float(float(key.imag)) * _U(_IMAGINARY)
        if isinstance(key, (int, np.integer, np.bool)):
            return _of_integer(int(key))
        return _of_float(float(key.real))
