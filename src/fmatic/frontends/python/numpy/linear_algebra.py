"""Calls of `numpy.linalg` and `scipy.linalg`: types and stacking, around the library's entries."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from fmatic.frontends.python import gufunc
from fmatic.frontends.python.derivatives.steering import steered
from fmatic.frontends.python.kernels import Axes
from fmatic.frontends.python.numpy import reductions
from fmatic.frontends.python.numpy.creation import as_array, as_operand, in_type
from fmatic.frontends.python.numpy.elementwise import ufunc
from fmatic.frontends.python.numpy.shapes import axis_numbers, expand_dims, moveaxis
from fmatic.frontends.python.python_builtins import python_bool
from fmatic.frontends.python.refusals import BadType, BadValue
from fmatic.frontends.python.syntax.merges import Variables
from fmatic.frontends.python.values import recipes
from fmatic.frontends.python.values.emitter import Emitter
from fmatic.frontends.python.values.kinds import (
    REAL,
    ZERO,
    Array,
    Operand,
    Scalar,
    describe,
    is_sequence,
    regrouped,
)
from fmatic.frontends.python.values.scalars import (
    as_index,
    as_scalar,
    computing_type,
    convert,
    is_integer,
    promoted,
    static_bool,
    static_int,
)
from fmatic.ir import ops
from fmatic.ir.core import Flags, constant, i64, known_int
from fmatic.ir.dtypes import dtype_of
from fmatic.ir.errors import CompileError
from fmatic.ir.signature import Element
from fmatic.ir.types import INTEGERS
from fmatic.library.linalg import functions

# Translates a call of a library function, writing out its loops of up to that many steps.
Inline = Callable[[Callable[..., object], Variables, int], object]

_SQUARE, _ANY = ("n", "n"), ("n", "m")
_TOLERANCES = ("rcond", "tol", "rtol")  # each is a number, or one for each item
_ORDERS = ("ord", "p")
_MATRIX_NORMS = (None, "fro", "f", "nuc", 1, -1, 2, -2, math.inf, -math.inf)
_TRIANGLES = ("L", "U", "l", "u")


class BadMatrix(CompileError, np.linalg.LinAlgError):
    """An array that is no stack of matrices of the kind that is needed."""


def _numpy_type(array: Array) -> Element:
    if computing_type(array.element) is not array.element:
        raise BadType("`numpy.linalg` takes no 16-bit floats", advice="Convert with `astype`.")
    return _inexact_type(array)


def _inexact_type(array: Array) -> Element:
    is_numpys = array.element.part.is_float and array.element is not Element.bf16
    return array.element if is_numpys else Element.f64


def _scipy_type(array: Array) -> Element:
    return promoted([array, Scalar(Element.f32)])


@dataclass(frozen=True)
class _Entry:
    """A function of the library. Its first parameter is a matrix, and `b` is a right-hand side."""

    function: Callable[..., object]
    axes: Axes = _SQUARE
    choices: Mapping[str, Sequence[object]] = field(default_factory=dict)  # of its keywords
    type_of: Callable[[Array], Element] = _numpy_type
    widens: bool = True  # to double precision, as NumPy does for whatever LAPACK computes
    tiny: int = 4  # real rows and columns, up to which straight code repays its compile time

    def __call__(self, inline: Inline, e: Emitter, *args: object, **named: object) -> object:
        variables = self._bound(e, args, named)
        first = next(iter(variables))
        matrices = {n: as_array(e, variables[n]) for n in (first, "b") if n in variables}
        self._check_shape(matrices[first], _SQUARE if variables.get("hermitian") else self.axes)
        given = promoted([Scalar(self.type_of(x)) for x in matrices.values()])
        is_widened = self.widens and not e.flags & Flags.AFN
        working = promoted([Scalar(given), Scalar(Element.f64)]) if is_widened else given
        if "eps" in variables:
            variables["eps"] = float(np.finfo(dtype_of(given)).eps)
        stacks: dict[str, Axes] = {first: _SQUARE if variables.get("hermitian") else self.axes}
        if "b" in matrices:
            stacks["b"] = ("n", "k")[: max(matrices["b"].rank, 1)]
        stacks |= {name: () for name in _TOLERANCES if name in variables}
        shapes: list[object] = []

        def for_item(items: Variables) -> Sequence[Operand]:
            wide = {name: in_type(e, as_operand(e, items[name]), working) for name in matrices}
            limit = self._most_unrolled(as_array(e, wide[first]))
            shapes.append(result := inline(self.function, variables | items | wide, limit))
            return [_delivered(e, x, given) for x in (result if is_sequence(result) else [result])]

        stacked = {name: (variables | matrices)[name] for name in stacks}
        results = gufunc.over_stacks(e, [*stacks.values()], for_item, stacked, gufunc.Sizes(e))
        return regrouped(type(shapes[-1]), results) if is_sequence(shapes[-1]) else results[0]

    def _bound(self, e: Emitter, args: Sequence[object], named: Mapping[str, object]) -> Variables:
        signature = inspect.signature(self.function)
        hidden = {"eps": None} if "eps" in signature.parameters else {}
        bound = signature.bind(*args, **named, **hidden)
        bound.apply_defaults()
        variables: Variables = dict(bound.arguments)
        for name, value in variables.items():
            if isinstance(signature.parameters[name].default, bool):
                variables[name] = static_bool(value, f"`{name}`")
            elif name in self.choices:
                if name in _ORDERS and isinstance(value, Scalar) and not is_integer(value.element):
                    continue  # an infinity that is passed as an argument, which the entry tests
                variables[name] = value = _static(e, value, name)
                if value not in self.choices[name]:
                    listed = ", ".join(map(repr, self.choices[name]))
                    raise BadValue(f"`{name}` must be one of {listed}, not {value!r}")
        tolerances = [name for name in _TOLERANCES if variables.get(name) not in (None, ...)]
        if tolerances[1:]:
            raise BadValue("`{}` and `{}` can't be both set.".format(*tolerances))
        return variables

    def _most_unrolled(self, a: Array) -> int:
        """A loop may run over the columns of two matrices side by side."""
        tiny = self.tiny - (a.element.parts == 2)
        return 2 * tiny if all(known_int(extent) in range(tiny + 1) for extent in a.shape) else 0

    def _check_shape(self, a: Array, axes: Axes) -> None:
        if a.rank < 2:
            raise BadMatrix(f"a matrix has two axes, and this array has {a.rank}")
        if axes == _SQUARE and len({known_int(extent) for extent in a.shape[-2:]} - {None}) > 1:
            raise BadMatrix("the last two axes of the array must be those of a square matrix")


def _static(e: Emitter, value: object, name: str) -> object:
    if isinstance(value, Scalar) and is_integer(value.element):
        return static_int(e, value, f"`{name}`")
    if isinstance(value, (Scalar, Array)):
        raise CompileError(f"`{name}` must be known when the kernel is compiled")
    return value


def _delivered(e: Emitter, value: object, given: Element) -> Operand:
    """In the user's precision. A copy keeps the work out of the caller's array, and in lanes."""
    operand = as_operand(e, value)
    if operand.element.part.is_float:
        operand = in_type(
            e, operand, given if operand.element.parts == 2 else REAL.get(given, given)
        )
    if isinstance(operand, Scalar):
        return convert(e, operand, operand.element)
    return recipes.snapshot(e, operand)


_Iterative = partial(_Entry, tiny=3)

_MATRIX_NORM = _Entry(functions.matrix_norm, _ANY, {"ord": _MATRIX_NORMS}, _inexact_type, False)
_RANK = _Iterative(functions.matrix_rank, _ANY)
_CHO_FACTOR = _Entry(functions.cho_factor, type_of=_scipy_type)
_CHO_SOLVE = _Entry(functions.cho_solve, type_of=_scipy_type)


def _vector_norm(
    inline: Inline,
    e: Emitter,
    x: object,
    /,
    *,
    axis: object = None,
    keepdims: object = False,
    ord: object = 2,
) -> object:
    if isinstance(ord, str):
        raise BadValue(f"{ord!r} is no norm of a vector")
    array = as_array(e, x)
    variables = {"x": in_type(e, array, _inexact_type(array)), "axis": axis, "keepdims": keepdims}
    if isinstance(ord, Scalar) or ord != 2:
        return inline(functions.vector_norm, variables | {"ord": ord}, 0)
    return ufunc(e, "sqrt", reductions.sum_of_squares(e, **variables))


def _matrix_norm(
    inline: Inline, e: Emitter, x: object, /, *, keepdims: object = False, ord: object = "fro"
) -> object:
    return _norm(inline, e, x, ord, (-2, -1), keepdims)


def _norm(
    inline: Inline,
    e: Emitter,
    x: object,
    ord: object = None,
    axis: object = None,
    keepdims: object = False,
) -> object:
    array = as_array(e, x)
    axes = axis_numbers(e, axis, array.rank)
    if len(axes) not in (1, 2) and not (ord is None and axis is None):
        raise BadValue(f"a norm is of one axis or two, not {len(axes)}")
    is_euclidean = ord is None or (len(axes) == 2 and ord in ("fro", "f"))
    if is_euclidean or len(axes) == 1:
        order = 2 if is_euclidean else ord
        return _vector_norm(inline, e, array, axis=axis, keepdims=keepdims, ord=order)
    norms = _MATRIX_NORM(inline, e, moveaxis(e, array, axes, (-2, -1)), ord)
    return expand_dims(e, norms, axes) if static_bool(keepdims, "`keepdims`") else norms


def _cond(inline: Inline, e: Emitter, x: object, p: object = None) -> object:
    p = _static(e, p, "p") if isinstance(p, Scalar) and is_integer(p.element) else p
    axes = _ANY if p in (None, 2, -2) else _SQUARE
    if ZERO in as_array(e, x).shape[-2:]:
        raise BadMatrix("an empty matrix has no condition number")
    return _Iterative(functions.cond, axes, {"p": _MATRIX_NORMS})(inline, e, x, p)


def _matrix_rank(inline: Inline, e: Emitter, A: object, *args: object, **named: object) -> object:
    if as_array(e, A).rank < 2:
        return convert(e, as_scalar(reductions.any_(e, A)), Element.i64, weak=True)
    return _RANK(inline, e, A, *args, **named)


def _matrix_power(inline: Inline, e: Emitter, a: object, n: object) -> object:
    if not (is_integer(n.element) if isinstance(n, Scalar) else isinstance(n, (int, np.integer))):
        raise BadType(f"the exponent must be an integer, not {describe(n)}")
    array = as_array(e, a)
    if not array.element.part.is_float:  # whose inverse has another type
        n = _static(e, n, "n")
    is_inverted = isinstance(n, (int, np.integer)) and n < 0
    type_of = _numpy_type if is_inverted else lambda x: x.element
    power = _Entry(functions.matrix_power, type_of=type_of, widens=False)(inline, e, array, n)
    return array if n == 1 else power  # the array itself, as in NumPy


def _lstsq(inline: Inline, e: Emitter, a: object, b: object, rcond: object = None) -> object:
    matrix = as_array(e, a)
    if matrix.rank != 2 or as_array(e, b).rank not in (1, 2):
        raise BadMatrix("`lstsq` takes one matrix, and one vector or matrix")
    if len({known_int(x.shape[0]) for x in (matrix, as_array(e, b))} - {None}) > 1:
        raise BadMatrix("Incompatible dimensions: `a` and `b` need the same number of rows")
    found = _Iterative(functions.lstsq, _ANY)(inline, e, matrix, b, rcond)
    assert isinstance(found, tuple)
    x, residuals, rank, s = found
    # NumPy gives residuals only for a tall matrix of full rank.
    rows, columns = matrix.shape
    is_full = e.compare(ops.EQ, convert(e, rank, Element.i64).value, columns)
    count = e.select(is_full, residuals.shape[0], ZERO)
    count = e.select(e.compare(ops.SLT, columns, rows), count, ZERO)
    return x, residuals.viewed([count], residuals.steps), rank, s


def _cho_factor(
    inline: Inline, e: Emitter, a: object, lower: object = False, *args: object, **named: object
) -> object:
    return _CHO_FACTOR(inline, e, a, lower, *args, **named), lower


def _cho_solve(
    inline: Inline, e: Emitter, c_and_lower: object, b: object, *args: object, **named: object
) -> object:
    if not is_sequence(c_and_lower) or len(c_and_lower) != 2:
        raise BadType("`cho_solve` takes the pair that `cho_factor` gives")
    c, lower = c_and_lower
    return _CHO_SOLVE(inline, e, c, b, lower, *args, **named)


# Each takes an `Inline`, the emitter, and then the arguments of the function that it stands for.
_NUMPY: dict[str, Callable[..., object]] = {
    "cholesky": _Entry(functions.cholesky),
    "cond": _cond,
    "det": _Entry(functions.det),
    "eigh": _Iterative(functions.eigh, choices={"UPLO": _TRIANGLES}),
    "eigvalsh": _Iterative(functions.eigvalsh, choices={"UPLO": _TRIANGLES}),
    "inv": _Entry(functions.inv),
    "lstsq": _lstsq,
    "matrix_norm": _matrix_norm,
    "matrix_power": _matrix_power,
    "matrix_rank": _matrix_rank,
    "norm": _norm,
    "pinv": _Iterative(functions.pinv, _ANY),
    "qr": _Entry(functions.qr, _ANY, {"mode": ("reduced", "complete", "r", "raw")}),
    "slogdet": _Entry(functions.slogdet),
    "solve": _Entry(functions.solve),
    "svd": _Iterative(functions.svd, _ANY),
    "svdvals": _Iterative(functions.svdvals, _ANY),
    "vector_norm": _vector_norm,
}
_SCIPY: dict[str, Callable[..., object]] = {
    "cho_factor": _cho_factor,
    "cho_solve": _cho_solve,
    "expm": _Iterative(functions.expm, type_of=lambda x: computing_type(_inexact_type(x))),
    "solve_triangular": _Entry(
        functions.solve_triangular, choices={"trans": (0, 1, 2, "N", "T", "C")}, type_of=_scipy_type
    ),
}
_BY_MODULE = {"numpy.linalg": _NUMPY, "scipy.linalg": _SCIPY, "fmatic.linalg": _NUMPY | _SCIPY}


def binade(e: Emitter, number: object) -> Scalar:
    x = as_scalar(steered(e, number))
    integer = INTEGERS[x.value.type.bits]
    exponent = e.convert(ops.BITCAST, constant(x.value.type, math.inf), integer)
    bits = e.apply(ops.AND, e.convert(ops.BITCAST, x.value, integer), exponent)
    return Scalar(x.element, e.convert(ops.BITCAST, bits, x.value.type))


def at_most(e: Emitter, extent: object, limit: int) -> object:
    value = as_index(e, extent)
    is_longer = e.is_nonnegative(value, i64(limit + 1))
    return not is_longer and python_bool(e.compare(ops.SLE, value, i64(limit)))


def lookup(function: object, inline: Inline) -> Callable[..., object] | None:
    module = ".".join(str(getattr(function, "__module__", "")).split(".")[:2])
    found = _BY_MODULE.get(module, {}).get(getattr(function, "__name__", ""))
    return found and partial(found, inline)
