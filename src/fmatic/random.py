"""Random numbers that are pure functions of a seed and some counters, in kernels and outside."""

from collections.abc import Callable
from typing import Any

from fmatic.api.kernel.decorator import Kernel
from fmatic.library.random import philox

__all__ = ["bits", "normal", "uniform"]


def _public(function: Callable[..., Any]) -> Kernel[..., Any]:
    kernel = Kernel(function)
    kernel.__module__ = __name__
    return kernel


bits, normal, uniform = map(_public, (philox.bits, philox.normal, philox.uniform))
