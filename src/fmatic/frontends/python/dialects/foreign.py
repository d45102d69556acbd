"""What Numba's own decorators give, as kernels. Each object is read by its attributes."""

from __future__ import annotations

import sys
from dataclasses import replace
from typing import Any

from fmatic.frontends.python.dialects.declarations import (
    Declared,
    Overload,
    elementwise_layout,
    for_gufunc,
    for_ufunc,
    from_options,
    marked,
)
from fmatic.frontends.python.dialects.overloads import with_overloads
from fmatic.frontends.python.dialects.stencils import applying
from fmatic.frontends.python.kernels import KernelSource
from fmatic.frontends.python.values.scalars import element_named


def kernel_of(function: Any) -> KernelSource | None:
    read = _READERS.get(type(function).__name__)
    return read(function) if read else None


def is_overloaded(function: object) -> bool:
    """Whether Numba compiles other code in its place, which `register_jitable` does not ask for."""
    templates = sys.modules["numba.core.typing.templates"].builtin_registry.functions
    bodies = (getattr(x, "_overload_func", None) for x in templates if x.key is function)
    return any(body and not body.__qualname__.startswith("register_jitable") for body in bodies)


def _jitted(function: Any) -> KernelSource:
    # Only signatures that the decorator gave stop Numba from compiling others.
    signatures = () if function._can_compile else function.nopython_signatures
    declarations, flags = from_options(function.targetoptions, signatures, function.locals)
    return KernelSource(marked(function.py_func, declarations), None, flags)


def _vectorized(function: Any) -> KernelSource:
    inner = function._dispatcher
    declarations, flags = for_ufunc(inner.targetoptions, ())
    loops = [loop.split("->") for loop in function.ufunc.types] if function._frozen else []
    overloads = [Overload(_declared(result)[0], _declared(inputs)) for inputs, result in loops]
    plain = marked(inner.py_func, replace(declarations, overloads=tuple(overloads)))
    return KernelSource(plain, elementwise_layout(plain), flags)


def _declared(codes: str) -> tuple[Declared, ...]:
    return tuple(Declared(element_named(code)) for code in codes)


def _guvectorized(function: Any) -> KernelSource:
    builder = function.gufunc_builder
    signatures = () if function.is_dynamic else builder._sigs
    declarations, flags, layout = for_gufunc(builder.targetoptions, signatures, builder.signature)
    kernel = KernelSource(marked(builder.py_func, declarations), layout, flags)
    kernel.core = kernel.core and with_overloads(kernel.core, declarations)
    return kernel


def _stencil(function: Any) -> KernelSource:
    names = "cval", "neighborhood", "standard_indexing"
    options = {name: value for name, value in function.options.items() if name in names}
    declarations, flags = from_options({"error_model": "numpy"}, (), {})
    apply = applying(function.kernel_ir.func_id.func, **options)
    return KernelSource(marked(apply, declarations), None, flags)


_READERS = {
    "CPUDispatcher": _jitted,
    "DUFunc": _vectorized,
    "GUFunc": _guvectorized,
    "StencilFunc": _stencil,
}
