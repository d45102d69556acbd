"""Finds in one pass all the items whose pivots a compiled factorisation does not trust."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np

from fmatic.api.kernel.decorator import Kernel
from fmatic.library.linalg import triangular
from fmatic.runtime.arrays import Array


def _is_singular(a: Any) -> Any:
    return triangular.solved(a, a[:, :0])[1]


def _is_indefinite(a: Any) -> Any:
    return triangular.cholesky_lower(a)[1]


TESTS = {
    "cholesky": _is_indefinite,
    "inv": _is_singular,
    "matrix_power": _is_singular,
    "solve": _is_singular,
}


@cache
def _kernel(name: str) -> Kernel[..., Any]:
    return Kernel(TESTS[name], "(n,n)->()")


def doubtful(name: str, options: Mapping[str, Any]) -> Array:
    """For each matrix in the stack of a call, tested in the type that the call works in."""
    a, b = np.asarray(options["a"]), np.asarray(options.get("b", 0))
    a = a.astype(np.result_type(a, b, np.float64), copy=False)
    return np.asarray(_kernel(name)(a.mT if options.get("upper") else a))
