"""Control of fusion. In a kernel these are operations; outside they compute the same results."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from fmatic.frontends.flags import parse_flags
from fmatic.ir.evaluate import fused_multiply_add
from fmatic.ir.plain import require_plain

T = TypeVar("T")


def fma(a: ArrayLike, b: ArrayLike, c: ArrayLike) -> Any:
    """`a * b + c` with one rounding, always. Types and broadcasting are NumPy's.

    16-bit floats are fused in float32, and then rounded to their own type.
    """
    require_plain("an operand", (a, b, c))
    operands = [x if type(x) in (bool, int, float) else np.asarray(x) for x in (a, b, c)]
    dtype = np.result_type(*operands)
    if dtype.kind in "biu":
        dtype = np.dtype(float)
    if dtype.name not in ("float16", "bfloat16", "float32", "float64"):
        raise TypeError(f"a fused multiply-add takes real numbers, not {dtype}")
    wide = np.float64 if dtype.itemsize == 8 else np.float32
    with np.errstate(all="ignore"):
        arrays = np.broadcast_arrays(*(np.asarray(x).astype(dtype).astype(wide) for x in operands))
        exact = fused_multiply_add(*(array.ravel() for array in arrays))
        result = exact.astype(dtype).reshape(arrays[0].shape)[()]
    return result if any(isinstance(x, np.ndarray) for x in operands) else float(result)


def fmuladd(a: ArrayLike, b: ArrayLike, c: ArrayLike) -> Any:
    """`a * b + c` as one operation that may round once or twice. Every target rounds once."""
    return fma(a, b, c)


def fence(x: T) -> T:
    """`x` itself. In a kernel, no rewrite looks through it."""
    return x


def fastmath(*flags: str) -> AbstractContextManager[None]:
    """Sets the flags for a `with` block of a kernel; none means strict. Elsewhere it is idle."""
    parse_flags(flags)
    return nullcontext()
