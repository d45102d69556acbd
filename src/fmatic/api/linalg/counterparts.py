"""The functions of NumPy, SciPy and the other array libraries that take the calls we do not."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, reduce, wraps
from importlib.util import find_spec
from types import ModuleType
from typing import Any

import numpy as np

from fmatic import late
from fmatic.ir.trees import leaves

_PART_BYTES = 192 << 10

# Each library's module for `expm`, and its name there.
_EXPONENTIALS = {
    "torch": ("torch.linalg", "matrix_exp"),
    "jax.numpy": ("jax.scipy.linalg", "expm"),
    "cupy": ("cupyx.scipy.linalg", "expm"),
}


def has_scipy() -> bool:
    return find_spec("scipy") is not None


def reference(name: str) -> Callable[..., Any]:
    if name == "expm":
        return _expm
    function: Callable[..., Any] = getattr(np.linalg, name)
    if name == "matrix_power":
        return wraps(function)(partial(_matrix_power, function))
    return _without_hanging(function) if name in ("svd", "pinv") else function


def _expm(A: Any) -> Any:
    if not has_scipy():
        raise np.linalg.LinAlgError("without SciPy, `expm` takes only arrays of square matrices")
    return late.module("scipy.linalg").expm(A)


def _matrix_power(numpys: Callable[..., Any], /, a: Any, n: Any) -> Any:
    """NumPy's products, in its order, on parts of the stack that stay in cache between them."""
    is_stack = type(a) is np.ndarray and a.ndim > 2 and a.nbytes > 2 * _PART_BYTES
    is_plain = is_stack and a.dtype.char in "fdFD" and a.shape[-1] == a.shape[-2]
    if not (is_plain and type(n) is int and n > 3):
        return numpys(a, n)
    result, step = np.empty(a.shape, a.dtype.type), max(_PART_BYTES // a[0].nbytes, 1)
    for start in range(0, len(a), step):
        square, factors = a[start : start + step], []
        for bit in range(n.bit_length() - 1):
            square = square @ square if bit else square
            factors += [square] * (n >> bit & 1)
        last = (reduce(np.matmul, factors), square @ square) if factors else (square, square)
        np.matmul(*last, out=result[start : start + step])
    return result


def _without_hanging(function: Callable[..., Any]) -> Callable[..., Any]:
    """LAPACK's SVD may never return from a matrix with an infinity. Its results become NaN."""

    @wraps(function)
    def guarded(a: Any, *args: Any, **kwargs: Any) -> Any:
        array = np.asarray(a)
        if array.ndim < 2 or array.dtype.kind not in "fc" or not np.isinf(array).any():
            return function(a, *args, **kwargs)
        is_infinite = np.isinf(array).any((-2, -1))
        answer = function(np.where(np.isinf(array), 0, array), *args, **kwargs)
        for result in leaves(answer):
            result[is_infinite] = np.nan
        return answer

    return guarded


def call(library: ModuleType, name: str, options: dict[str, Any]) -> Any:
    """NumPy's function of that name, by one of PyTorch, JAX or CuPy. This uses `options` up."""
    a, is_torch = options.pop(next(iter(options))), library.__name__ == "torch"
    if name == "expm":
        module, name = _EXPONENTIALS[library.__name__]
        return getattr(late.module(module), name)(a)
    if name in ("svd", "svdvals"):
        if options.get("compute_uv"):
            return library.linalg.svd(a, full_matrices=bool(options["full_matrices"]))
        return library.linalg.svdvals(a) if is_torch else library.linalg.svd(a, compute_uv=False)
    if name == "pinv":
        rtol = 1e-15 if options["rtol"] is ... else options["rtol"]
        tolerance = rtol if options["rcond"] is None else options["rcond"]
        keyword = "rcond" if library.__name__ == "cupy" else "rtol"
        return library.linalg.pinv(a, **{keyword: tolerance})
    if name == "solve" and is_torch and 1 < options["b"].ndim < a.ndim:
        options["b"] = options["b"][None]  # or PyTorch might take it for a stack of vectors
    if name == "cholesky":
        return library.linalg.cholesky(a, **(options if options["upper"] else {}))
    answer = getattr(library.linalg, name)(a, *options.values())
    return answer[1] if is_torch and options.get("mode") == "r" else answer
