"""What a user's type checker sees. mypy checks this file, and fails on an unused `ignore`."""

from typing import assert_type

import numpy as np
from numpy.typing import NDArray

import fmatic as fm

Vector = NDArray[np.float64]


@fm.kernel
def total(x: Vector, scale: float = 1.0) -> float:
    return float(x.sum()) * scale


@fm.kernel(fastmath={"contract"})
def doubled(x: Vector, *, times: int) -> Vector:
    return x * times


@fm.kernel(signature="(n)->()")
def first(x: Vector) -> float:
    return float(x[0])


def uses(x: Vector) -> None:
    assert_type(total(x, scale=2.0), float)
    assert_type(doubled(x, times=2), Vector)
    assert_type(fm.compile(total, x, 1.0), fm.Compiled)
    first(np.ones((3, 4)), out=x)
    total("text")  # type: ignore[arg-type]
    total(x, factor=2.0)  # type: ignore[call-arg]
    doubled(x)  # type: ignore[call-arg]
    fm.kernal  # type: ignore[attr-defined]  # noqa: B018
