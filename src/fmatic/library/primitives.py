"""What the library needs and NumPy lacks. The translator knows each by its package and name."""

from __future__ import annotations

from typing import Any

import numpy as np


def fence(x: Any) -> Any:
    """`fmatic.fence`."""
    return x


def fma(a: Any, b: Any, c: Any) -> Any:
    """`fmatic.fma`. As an oracle, it rounds twice."""
    return a * b + c


def each(function: Any, dtype: Any, *values: Any) -> Any:
    """`function` of numbers, over arrays that broadcast. This one is translated as it stands."""
    arrays = np.broadcast_arrays(*values)
    result = np.empty(arrays[0].shape, dtype)
    for index in np.ndindex(result.shape):
        result[index] = function(*[array[index] for array in arrays])
    return result[()]


def binade(x: Any) -> Any:
    """`x` with its sign and fraction cleared: the power of two at or below a normal `abs(x)`."""
    bits = f"i{x.itemsize}"
    return (x.view(bits) & x.dtype.type(np.inf).view(bits)).view(x.dtype)


def at_most(extent: int, limit: int) -> bool:
    """`extent <= limit`. It is known while compiling if the code is for longer extents only."""
    return extent <= limit


def stop_gradient(x: Any) -> Any:
    """`fmatic.stop_gradient`."""
    return x


def steered(value: Any, source: Any) -> Any:
    """`value`, with the derivatives of `source`."""
    return value


def pole(m: Any, gap: Any, near: Any) -> Any:
    """`m * m / gap`, where `m` is zero. A gap within `near` of zero is taken in the limit."""
    return np.zeros_like(m)


def spread(x: Any, rate: Any) -> Any:
    """`x`. The limit of a `pole` is taken as its elements move apart at these rates."""
    return x


def derivative_order() -> int:
    """How many derivatives are being taken of the calling code. It is known while compiling."""
    return 0


def has_second_opinion() -> bool:
    """Whether this is a drop-in's own code, whose failures NumPy judges. Known while compiling."""
    return False


def is_for_numba() -> bool:
    """Whether the caller has Numba's rules. It is known while compiling."""
    return False


def no_derivative(what: str) -> None:
    """Refuses to compile a derivative of the calling code."""


def call_c(name: str, result: Any, *arguments: Any) -> Any:
    """Calls a function of NumPy's random library, or of the C library. Only kernels have this.

    `result` is a type or None. An array is passed as its address, and counts as written.
    """
    raise TypeError(f"only compiled code can call `{name}`")
