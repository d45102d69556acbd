"""Drop-ins for `numpy.linalg` and `scipy.linalg.expm`, for stacks of small matrices."""

from numpy.linalg import LinAlgError

from fmatic.api.linalg.dropins import (
    cholesky,
    det,
    eigh,
    eigvalsh,
    expm,
    inv,
    matrix_power,
    pinv,
    qr,
    slogdet,
    solve,
    svd,
    svdvals,
)

__all__ = [
    "LinAlgError",
    "cholesky",
    "det",
    "eigh",
    "eigvalsh",
    "expm",
    "inv",
    "matrix_power",
    "pinv",
    "qr",
    "slogdet",
    "solve",
    "svd",
    "svdvals",
]
