"""The drop-ins. Each is written as what it does to one item, with NumPy's parameters."""

from __future__ import annotations

from typing import Any

import numpy as np

from fmatic.api.linalg.stacked import Options, stacked


def _solve_signature(options: Options) -> str:
    return "(n,n),(n)->(n)" if np.ndim(options["b"]) == 1 else "(n,n),(n,k)->(n,k)"


def _qr_signature(options: Options) -> str:
    mode = options["mode"]
    return "(m,n)->" + ("(k,n)" if mode == "r" else "(n,m),(k)" if mode == "raw" else "(m,k),(k,n)")


def _svd_signature(options: Options) -> str:
    return "(m,n)->(m,p),(k),(q,n)" if options["compute_uv"] else "(m,n)->(k)"


# `largest` is the order of the largest square matrix that is compiled for, and `complex` the same
# where that differs. They are measured, and do not depend on the stack's length, since an item's
# bits must not. Above 96, one has to end a class of sizes that share code (`jit/layout.py`).
# `on_gpu` is the order up to which shared memory has room for the warps that the model needs to
# hide latency: 32 for two matrices, and 48 for one. The iterations, which it cannot judge, have 32.


@stacked(_solve_signature, largest=256, complex=64)
def solve(a: Any, b: Any) -> Any:
    return np.linalg.solve(a, b)


@stacked("(n,n)->(n,n)", largest=256, complex=96)
def inv(a: Any) -> Any:
    return np.linalg.inv(a)


@stacked("(n,n)->()", largest=256, complex=64, on_gpu=48)
def det(a: Any) -> Any:
    return np.linalg.det(a)


@stacked("(n,n)->(),()", largest=256, complex=64, on_gpu=48)
def slogdet(a: Any) -> Any:
    return np.linalg.slogdet(a)


@stacked("(n,n)->(n,n)", largest=256, complex=64, on_gpu=48)
def cholesky(a: Any, /, *, upper: bool = False) -> Any:
    return np.linalg.cholesky(a, upper=upper)


@stacked(_qr_signature, largest=64, complex=48)
def qr(a: Any, mode: Any = "reduced") -> Any:
    return np.linalg.qr(a, mode)


@stacked("(n,n)->(n),(n,n)", largest=56)
def eigh(a: Any, UPLO: Any = "L") -> Any:
    return np.linalg.eigh(a, UPLO)


@stacked("(n,n)->(n)", largest=64)
def eigvalsh(a: Any, UPLO: Any = "L") -> Any:
    return np.linalg.eigvalsh(a, UPLO)


@stacked(_svd_signature, largest=48)
def svd(a: Any, full_matrices: Any = True, compute_uv: Any = True, hermitian: bool = False) -> Any:
    return np.linalg.svd(a, full_matrices, compute_uv, hermitian)


@stacked("(m,n)->(k)", largest=32)
def svdvals(x: Any, /) -> Any:
    return np.linalg.svdvals(x)


@stacked("(m,n)->(n,m)", largest=48)
def pinv(a: Any, rcond: Any = None, hermitian: bool = False, *, rtol: Any = ...) -> Any:
    return np.linalg.pinv(a, rcond, hermitian, rtol=rtol)


@stacked("(n,n)->(n,n)", largest=28, complex=256)
def matrix_power(a: Any, n: Any) -> Any:
    return np.linalg.matrix_power(a, n)


@stacked("(n,n)->(n,n)", largest=96)
def expm(A: Any) -> Any:
    return expm(A)  # in a kernel, a drop-in stands for the library's function of its name
