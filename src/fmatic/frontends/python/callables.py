"""The tables of everything that a kernel can call or look up, other than Python functions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from fmatic.frontends.python import python_builtins as python
from fmatic.frontends.python.numbers import functions
from fmatic.frontends.python.numpy import (
    composites,
    creation,
    linear_algebra,
    products,
    reductions,
    rules,
    shapes,
)
from fmatic.frontends.python.numpy.creation import as_operand, astype
from fmatic.frontends.python.numpy.elementwise import into, operator, ufunc
from fmatic.frontends.python.refusals import BadType
from fmatic.frontends.python.values.emitter import Emitter
from fmatic.frontends.python.values.indexing import nonzero
from fmatic.frontends.python.values.kinds import Array, Operand, Scalar, Shape, python_int
from fmatic.frontends.python.values.scalars import PYTHON_TYPES, is_weak
from fmatic.ir.dtypes import dtype_of

# Each takes the emitter, and then the arguments of the function that it stands for.
Function = Callable[..., object]


def _shape(e: Emitter, a: object) -> Shape:
    operand = as_operand(e, a)
    return operand.shape if isinstance(operand, Array) else ()


ATTRIBUTES: dict[str, Function] = {
    "shape": lambda e, a: tuple(map(python_int, _shape(e, a))),
    "size": lambda e, a: python_int(e.product(_shape(e, a))),
    "ndim": lambda e, a: len(_shape(e, a)),
    "dtype": lambda e, a: dtype_of(a.element),
    "itemsize": lambda e, a: a.element.size,
    "T": lambda e, a: shapes.transpose(e, a) if isinstance(a, Array) else a,
    "flat": lambda e, a: python.iterated(e, shapes.ravel(e, a)),
    "mT": shapes.matrix_transpose,
    "real": lambda e, a: shapes.part_of(e, a, 0),
    "imag": lambda e, a: shapes.part_of(e, a, 1),
}

# These are methods, and NumPy functions of the same name.
_BOTH: dict[str, Function] = {
    "all": reductions.all_,
    "any": reductions.any_,
    "argmax": reductions.argmax,
    "argmin": reductions.argmin,
    "astype": astype,
    "clip": composites.clip,
    "copy": creation.copy,
    "cumprod": reductions.cumprod,
    "cumsum": reductions.cumsum,
    "diagonal": shapes.diagonal,
    "dot": products.dot,
    "max": reductions.max_,
    "mean": reductions.mean,
    "min": reductions.min_,
    "nonzero": nonzero,
    "prod": reductions.prod,
    "ravel": shapes.ravel,
    "reshape": shapes.reshape,
    "round": composites.around,
    "squeeze": shapes.squeeze,
    "std": reductions.std,
    "sum": reductions.sum_,
    "swapaxes": shapes.swapaxes,
    "take": composites.take,
    "trace": reductions.trace,
    "transpose": shapes.transpose,
    "var": reductions.var,
}

METHODS: dict[str, Function] = {
    **_BOTH,
    "bit_length": functions.bit_length,
    "conj": composites.conjugated,
    "conjugate": composites.conjugated,
    "fill": composites.fill,
    "flatten": shapes.flatten,
    "item": python.item,
}

_NAMESAKES = {
    creation: "array asarray empty empty_like eye full full_like identity ones ones_like zeros "
    "zeros_like",
    composites: "angle arange around copyto diff fill_diagonal isclose linspace ndindex tril triu "
    "where",
    products: "cross einsum inner matmul outer vdot",
    reductions: "count_nonzero",
    shapes: "ascontiguousarray broadcast_to column_stack concatenate diag expand_dims flip hstack "
    "matrix_transpose moveaxis roll stack vstack",
}


def _universal(name: str, count: int, e: Emitter, *values: object, out: object = None) -> Operand:
    if len(values) not in (count, count + 1):
        raise BadType(f"`{name}` takes {count} arguments, not {len(values)}")
    return into(e, values[count] if values[count:] else out, ufunc(e, name, *values[:count]))


FUNCTIONS: dict[object, Function] = {
    **{
        function: partial(_universal, function.__name__, function.nin)
        for function in (getattr(np, name, None) for name in rules.NAMES)
        if isinstance(function, np.ufunc)
    },
    **functions.FUNCTIONS,
    **{getattr(np, name): function for name, function in _BOTH.items() if hasattr(np, name)},
    **{getattr(np, name): ATTRIBUTES[name] for name in ("shape", "size", "ndim", "real", "imag")},
    **{
        getattr(np, name): getattr(module, name)
        for module, names in _NAMESAKES.items()
        for name in names.split()
    },
    np.allclose: lambda e, *a, **named: reductions.all_(e, composites.isclose(e, *a, **named)),
    np.amax: reductions.max_,
    np.amin: reductions.min_,
    all: python.all_,
    any: python.any_,
    enumerate: python.enumerate_,
    isinstance: python.isinstance_,
    len: python.len_,
    list: lambda e, items=(): list(python.items_of(e, items)),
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
    ("fmatic", "binade"): linear_algebra.binade,
    ("numpy", "erf"): partial(_universal, "erf", 1),  # SciPy's, whose type is NumPy's ufunc
    ("numba", "prange"): python.range_,
}

_UFUNC_METHODS: dict[str, Function] = {"at": composites.at, "outer": composites.outer}
_NUMERIC = {abs, bool, complex, divmod, float, int, max, min, round}
_ABOUT_TYPES = {np.dtype, np.finfo, np.iinfo, np.issubdtype, np.result_type, np.promote_types}


def lookup(function: object) -> Function | None:
    if isinstance(function, type) and issubclass(function, np.generic):
        return lambda e, value=0: astype(e, value, function)
    owner = getattr(function, "__self__", None)
    if isinstance(owner, np.ufunc) and owner.__name__ in rules.NAMES:
        method = _UFUNC_METHODS.get(origin(function)[1])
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
    is_mathematical = getattr(function, "__module__", None) in ("math", "cmath")
    is_listed = any(function is other for other in _NUMERIC | _ABOUT_TYPES)
    return is_listed or is_mathematical or isinstance(function, np.ufunc)
