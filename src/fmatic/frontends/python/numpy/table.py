"""NumPy's functions, and the methods and attributes of arrays, that kernels have."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, wraps

import numpy as np

from fmatic.frontends.python.numpy import (
    composites,
    creation,
    products,
    ramps,
    reductions,
    reshaping,
    rules,
    shapes,
    written,
)
from fmatic.frontends.python.numpy.creation import as_operand, astype
from fmatic.frontends.python.numpy.elementwise import into, ufunc
from fmatic.frontends.python.refusals import BadType
from fmatic.frontends.python.values.emitter import Emitter
from fmatic.frontends.python.values.indexing import nonzero
from fmatic.frontends.python.values.kinds import Array, Operand, Scalar, Shape, python_int
from fmatic.ir.dtypes import dtype_of
from fmatic.library import primitives
from fmatic.library.numpy import networks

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
    "flags": reshaping.flags,
    "flat": reshaping.flat,
    "mT": shapes.matrix_transpose,
    "real": lambda e, a: shapes.part_of(e, a, 0),
    "imag": lambda e, a: shapes.part_of(e, a, 1),
}


def _keeping_scalars(function: Function) -> Function:
    """A NumPy scalar that is given no axes stays a scalar."""

    @wraps(function)
    def call(e: Emitter, a: object, /, *args: object, **named: object) -> object:
        result = function(e, a, *args, **named)
        is_scalar = isinstance(a, np.generic) or (isinstance(a, Scalar) and not a.weak)
        return a if is_scalar and isinstance(result, Array) and not result.rank else result

    return call


# These are methods, and NumPy functions of the same name.
_BOTH: dict[str, Function] = {
    "all": reductions.all_,
    "any": reductions.any_,
    "argmax": reductions.argmax,
    "argmin": reductions.argmin,
    "cumprod": reductions.cumprod,
    "cumsum": reductions.cumsum,
    "diagonal": shapes.diagonal,
    "dot": products.dot,
    "max": reductions.max_,
    "mean": reductions.mean,
    "min": reductions.min_,
    "nonzero": nonzero,
    "prod": reductions.prod,
    "ravel": reshaping.ravel,
    "round": composites.around,
    "squeeze": _keeping_scalars(shapes.squeeze),
    "std": reductions.std,
    "sum": reductions.sum_,
    "swapaxes": shapes.swapaxes,
    "take": composites.take,
    "trace": reductions.trace,
    "var": reductions.var,
}

METHODS: dict[str, Function] = {
    **_BOTH,
    **written.METHODS,
    "astype": astype,
    "clip": composites.clip_method,
    "conj": composites.conjugated,
    "conjugate": composites.conjugated,
    "copy": creation.copy_method,
    "fill": composites.fill,
    "flatten": reshaping.flatten,
    "reshape": _keeping_scalars(reshaping.reshape_method),
    "transpose": _keeping_scalars(shapes.transpose_method),
    "view": reshaping.view,
}

_NAMESAKES = {
    creation: "array asarray copy empty empty_like eye full full_like identity ones ones_like "
    "zeros zeros_like",
    composites: "allclose angle around clip copyto diff fill_diagonal isclose ndindex tril triu "
    "where",
    products: "cross einsum inner outer vdot",
    ramps: "arange linspace",
    reductions: "count_nonzero",
    reshaping: "ascontiguousarray",
    shapes: "broadcast_arrays broadcast_shapes broadcast_to column_stack concatenate diag "
    "expand_dims flip hstack matrix_transpose moveaxis roll stack vstack",
}


def universal(name: str, count: int, e: Emitter, *values: object, out: object = None) -> Operand:
    if len(values) not in (count, count + 1):
        raise BadType(f"`{name}` takes {count} arguments, not {len(values)}")
    if values[count:] and out is not None:
        raise BadType(f"`{name}` is given `out` twice")
    out = values[count] if values[count:] else out
    out = out[0] if isinstance(out, tuple) and len(out) == 1 else out
    return into(e, out, ufunc(e, name, *values[:count]))


FUNCTIONS: dict[object, Function] = {
    **{
        function: partial(universal, function.__name__, function.nin)
        for function in (getattr(np, name, None) for name in rules.NAMES)
        if isinstance(function, np.ufunc)
    },
    **{getattr(np, name): function for name, function in _BOTH.items() if hasattr(np, name)},
    **{getattr(np, name): ATTRIBUTES[name] for name in ("shape", "size", "ndim", "real", "imag")},
    **{
        getattr(np, name): getattr(module, name)
        for module, names in _NAMESAKES.items()
        for name in names.split()
    },
    **{getattr(np, name): function for name, function in written.FUNCTIONS.items()},
    primitives.call_c: written.call_c,
    networks.comparators: written.comparators,
    np.matmul: products.numpy_matmul,
    np.reshape: _keeping_scalars(reshaping.reshape),
    np.transpose: _keeping_scalars(shapes.transpose),
    **written.MATH,
    np.ndarray: creation.ndarray,
    np.astype: creation.astype_function,
    np.lib.stride_tricks.sliding_window_view: shapes.sliding_window_view,
    np.amax: reductions.max_,
    np.amin: reductions.min_,
}

UFUNC_METHODS: dict[str, Function] = {
    "accumulate": reductions.accumulate,
    "at": composites.at,
    "outer": composites.outer,
    "reduce": reductions.reduce,
}
