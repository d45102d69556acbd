"""Calls of `numpy.linalg`: NumPy's types and stacking, around the functions for one matrix."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from fmatic.frontends.python import gufunc
from fmatic.frontends.python.kernels import parse_signature
from fmatic.frontends.python.numpy.creation import as_array, as_operand, in_type
from fmatic.frontends.python.refusals import BadType
from fmatic.frontends.python.syntax.merges import Variables
from fmatic.frontends.python.values.emitter import Emitter
from fmatic.frontends.python.values.kinds import Scalar
from fmatic.frontends.python.values.scalars import computing_type, promoted
from fmatic.ir.core import Flags, known_int
from fmatic.ir.errors import CompileError
from fmatic.ir.signature import Element
from fmatic.library import factorisations

# Translates a call of one of the functions for one matrix.
Inline = Callable[[Callable[..., object], Variables], object]

_SIGNATURES: dict[Callable[..., object], str] = {
    factorisations.solve: "(n,n),(n,k)->(n,k)",
    factorisations.solve_one: "(n,n),(n)->(n)",
    factorisations.inv: "(n,n)->(n,n)",
    factorisations.det: "(n,n)->()",
    factorisations.cholesky: "(n,n)->(n,n)",
}


class BadMatrix(CompileError, np.linalg.LinAlgError):
    """An array that is no stack of square matrices."""


def _apply(function: Callable[..., object], inline: Inline, e: Emitter, **given: object) -> object:
    arrays = {name: as_array(e, value) for name, value in given.items()}
    sizes = {known_int(extent) for extent in arrays["a"].shape[-2:]}
    if arrays["a"].rank < 2 or len(sizes - {None}) > 1:
        raise BadMatrix("the last two axes of the array must be those of a square matrix")
    if any(computing_type(x.element) is not x.element for x in arrays.values()):
        raise BadType("`numpy.linalg` takes no 16-bit floats", advice="Convert with `astype`.")
    kinds = [Scalar(x.element if x.element.part.is_float else Element.f64) for x in arrays.values()]
    result = promoted(kinds)
    # NumPy works in double precision whatever it is given.
    working = result if e.flags & Flags.AFN else promoted([*kinds, Scalar(Element.f64)])

    def for_item(items: Variables) -> object:
        wide: Variables = {
            name: in_type(e, as_operand(e, item), working) for name, item in items.items()
        }
        return in_type(e, as_operand(e, inline(function, wide)), result)

    return gufunc.apply(e, parse_signature(_SIGNATURES[function]), for_item, {**arrays}, None)


def _solve(inline: Inline, e: Emitter, a: object, b: object) -> object:
    is_vector = as_array(e, b).rank == 1
    return _apply(
        factorisations.solve_one if is_vector else factorisations.solve, inline, e, a=a, b=b
    )


def _of_one(function: Callable[..., object], inline: Inline, e: Emitter, a: object) -> object:
    return _apply(function, inline, e, a=a)


FUNCTIONS: dict[str, Callable[..., object]] = {
    "solve": _solve,
    "inv": partial(_of_one, factorisations.inv),
    "det": partial(_of_one, factorisations.det),
    "cholesky": partial(_of_one, factorisations.cholesky),
}
