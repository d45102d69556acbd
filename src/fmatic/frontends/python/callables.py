"""The tables of everything that a kernel can call or look up, other than Python functions."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import numpy as np

from fmatic.frontends.python import python_builtins as python
from fmatic.frontends.python.derivatives import steering
from fmatic.frontends.python.numbers import functions
from fmatic.frontends.python.numpy import (
    composites,
    linear_algebra,
    products,
    rules,
    table,
    written,
)
from fmatic.frontends.python.numpy.creation import astype
from fmatic.frontends.python.numpy.elementwise import operator
from fmatic.frontends.python.numpy.table import ATTRIBUTES as ATTRIBUTES
from fmatic.frontends.python.numpy.table import Function as Function
from fmatic.frontends.python.values.kinds import Array, Scalar
from fmatic.frontends.python.values.scalars import PYTHON_TYPES, is_weak
from fmatic.ir.dtypes import dtype_of

METHODS: dict[str, Function] = {
    **table.METHODS,
    "bit_length": functions.bit_length,
    "item": python.item,
}

FUNCTIONS: dict[object, Function] = {
    **table.FUNCTIONS,
    **functions.FUNCTIONS,
    all: python.all_,
    any: python.any_,
    enumerate: python.enumerate_,
    isinstance: python.isinstance_,
    len: python.len_,
    max: python.max_,
    min: python.min_,
    range: python.range_,
    reversed: python.reversed_,
    round: partial(functions.round_, composites.around),
    slice: lambda e, *bounds: slice(*bounds),
    sum: python.sum_,
    tuple: lambda e, items=(): tuple(python.items_of(e, items)),
    zip: python.zip_,
}

# Those of packages that are not imported here, by the package's name and their own.
BY_NAME: dict[tuple[str, str], Function] = {
    ("fmatic", "einsum"): products.einsum,
    ("fmatic", "matmul"): products.matmul,
    ("fmatic", "fma"): lambda e, a, b, c: operator(e, "fma", a, b, c),
    ("fmatic", "fmuladd"): lambda e, a, b, c: operator(e, "fmuladd", a, b, c),
    ("fmatic", "fence"): lambda e, x: operator(e, "fence", x),
    ("fmatic", "stop_gradient"): lambda e, x: steering.steered(e, x),
    ("fmatic", "steered"): steering.steered,
    ("fmatic", "pole"): steering.pole,
    ("fmatic", "spread"): steering.spread,
    ("fmatic", "derivative_order"): lambda e: e.derivatives,
    ("fmatic", "is_for_numba"): lambda e: e.is_for_numba,
    ("fmatic", "has_second_opinion"): lambda e: e.is_drop_in,
    ("fmatic", "no_derivative"): steering.no_derivative,
    ("fmatic", "binade"): linear_algebra.binade,
    ("fmatic", "at_most"): linear_algebra.at_most,
    ("numpy", "erf"): partial(table.universal, "erf", 1),  # SciPy's, whose type is NumPy's ufunc
    **{("numpy", name): function for name, function in written.SCIPY.items()},
    ("numba", "prange"): python.range_,
}

_NUMERIC = {abs, bool, complex, divmod, float, int, max, min, round}
_ABOUT_TYPES = {np.dtype, np.finfo, np.iinfo, np.issubdtype, np.result_type, np.promote_types}


def lookup(function: object) -> Function | None:
    if isinstance(function, type) and issubclass(function, np.generic):
        return lambda e, value=0: astype(e, value, function)
    owner = getattr(function, "__self__", None)
    if isinstance(owner, np.ufunc) and owner.__name__ in rules.NAMES:
        method = table.UFUNC_METHODS.get(origin(function)[1])
        return partial(method, owner.__name__) if method else None
    try:
        found = FUNCTIONS.get(function)
    except TypeError:  # it is unhashable
        return None
    return found or BY_NAME.get(origin(function))


def origin(function: object) -> tuple[str, str]:
    """The package that it comes from, and its name."""
    home = getattr(function, "__module__", None) or type(function).__module__
    return home.partition(".")[0], getattr(function, "__name__", "")


def as_types(function: object, args: Sequence[object]) -> Sequence[object]:
    """To a function that asks only about types, a run-time value is as good as any of its type."""
    if not any(function is other for other in _ABOUT_TYPES):
        return args
    return [
        (PYTHON_TYPES.get(x.element, int) if is_weak(x) else dtype_of(x.element).type)()
        if isinstance(x, (Scalar, Array))
        else x
        for x in args
    ]


def can_fold(function: object) -> bool:
    """Whether Python itself should make a call whose arguments are all constants."""
    if isinstance(function, type) and issubclass(function, np.generic):
        return True
    is_mathematical = origin(function)[0] in ("math", "cmath")
    is_listed = any(function is other for other in _NUMERIC | _ABOUT_TYPES)
    return is_listed or is_mathematical or isinstance(function, np.ufunc)
