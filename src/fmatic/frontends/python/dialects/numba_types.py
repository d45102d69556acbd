"""Numba's typing rules: the types that each operation converts its operands to.

No number is weak. A Python integer is an int64 and a Python float a float64, like any other.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache

import numpy as np

from fmatic.frontends.python.numpy.rules import COMPARISONS, MIRRORED
from fmatic.frontends.python.values.kinds import Scalar
from fmatic.frontends.python.values.scalars import KINDS, element_named, is_integer, promoted
from fmatic.ir.dtypes import dtype_of
from fmatic.ir.signature import Element

Elements = tuple[Element, ...]

_LOOPS = "?bBhHiIlLqQfdFD"  # the types of NumPy's loops that Numba has
_KEEP_BOOL = ("bitwise_and", "bitwise_or", "bitwise_xor", "invert")


def unified(elements: Sequence[Element]) -> Element:
    """Of a variable where paths meet."""
    return promoted([Scalar(element) for element in elements])


def inexact(elements: Sequence[Element]) -> Element:
    """The float or complex type of arithmetic on these. For Numba, a float32 holds no uint16."""
    if not any(x.part.is_float for x in elements):
        return Element.f64
    return unified([Element.u32 if x is Element.u16 else x for x in elements])


@cache
def of_scalars(name: str, elements: Elements) -> Element:
    """The one type in which an operator computes. Integers widen to 64 bits."""
    first, kinds = elements[0], {KINDS[x] for x in elements}
    if name in COMPARISONS or name in MIRRORED:
        return inexact(elements) if kinds & {*"fc"} else unified(elements)
    if name in _KEEP_BOOL and kinds == {"b"}:
        return first
    if name == "power" and KINDS[first] == "f" and not elements[1].part.is_float:
        return first
    if name == "divide" or kinds & {*"fc"}:
        return inexact(elements)
    is_unsigned = KINDS[first] == "u" if name.endswith("_shift") else kinds == {"u"}
    return Element.u64 if is_unsigned else Element.i64


@cache
def of_ufunc(name: str, elements: Elements) -> Elements | None:
    """Those of the operands and the result. Beside a float, an integer takes the float's type."""
    is_mixed = any(x.part.is_float for x in elements)
    for loop in getattr(np, name).types:
        codes = loop.replace("->", "")
        if all(code in _LOOPS for code in codes) and all(
            np.can_cast(dtype_of(x), code) or (is_mixed and is_integer(x) and code in "fdFD")
            for x, code in zip(elements, codes, strict=False)
        ):
            return tuple(map(element_named, codes))
    return None
