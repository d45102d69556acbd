"""fmatic compiles small dense kernels to fused multiply-add code."""

from time import time as _time
from typing import TYPE_CHECKING

from fmatic.late import load as _load
from fmatic.late import module as _module

if TYPE_CHECKING:
    from fmatic import linalg, random
    from fmatic.api.arithmetic import fastmath, fence, fma, fmuladd
    from fmatic.api.compile import compile
    from fmatic.api.compiled import Compiled
    from fmatic.api.einsum.constant import constant
    from fmatic.api.einsum.dropins import einsum, matmul
    from fmatic.api.einsum.tensordot import tensordot
    from fmatic.api.kernel.decorator import kernel
    from fmatic.api.kernel.derivatives import (
        grad,
        hessian,
        jacobian,
        jvp,
        stop_gradient,
        value_and_grad,
        vjp,
    )
    from fmatic.api.loading.load import load
    from fmatic.ir.errors import CompileError
    from fmatic.runtime.failures import Trap
    from fmatic.runtime.threads.workers import get_num_threads, set_num_threads

_IMPORTED_AT = _time()  # a source file changed since then may not be the one that is running

__version__ = "0.1.0"
__all__ = [
    "CompileError",
    "Compiled",
    "Trap",
    "compile",
    "constant",
    "einsum",
    "fastmath",
    "fence",
    "fma",
    "fmuladd",
    "get_num_threads",
    "grad",
    "hessian",
    "jacobian",
    "jvp",
    "kernel",
    "linalg",
    "load",
    "matmul",
    "random",
    "set_num_threads",
    "stop_gradient",
    "tensordot",
    "value_and_grad",
    "vjp",
]

# Each name is imported at its first use, so that a program pays only for the parts that it uses.
_HOMES = {
    "grad": "api.kernel.derivatives",
    "hessian": "api.kernel.derivatives",
    "jacobian": "api.kernel.derivatives",
    "jvp": "api.kernel.derivatives",
    "stop_gradient": "api.kernel.derivatives",
    "value_and_grad": "api.kernel.derivatives",
    "vjp": "api.kernel.derivatives",
    "CompileError": "ir.errors",
    "Compiled": "api.compiled",
    "Trap": "runtime.failures",
    "compile": "api.compile",
    "constant": "api.einsum.constant",
    "einsum": "api.einsum.dropins",
    "fastmath": "api.arithmetic",
    "fence": "api.arithmetic",
    "fma": "api.arithmetic",
    "fmuladd": "api.arithmetic",
    "get_num_threads": "runtime.threads.workers",
    "kernel": "api.kernel.decorator",
    "load": "api.loading.load",
    "matmul": "api.einsum.dropins",
    "set_num_threads": "runtime.threads.workers",
    "tensordot": "api.einsum.tensordot",
    "transpose": "api.einsum.tensordot",  # only for opt_einsum
}

if not TYPE_CHECKING:

    def __getattr__(name):
        if name in ("linalg", "random"):
            return _module(f"fmatic.{name}")
        if name not in _HOMES:
            raise AttributeError(f"module 'fmatic' has no attribute {name!r}")
        value = globals()[name] = _load(f"{_HOMES[name]}:{name}")
        return value

    def __dir__():
        return sorted({*globals(), *__all__})
