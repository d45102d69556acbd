"""What a function's decorator says in Numba's terms, whether it is Numba's own or fmatic's.

Numba is not imported: its types, signatures and functions are read by their attributes.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from fmatic.frontends.flags import FAST, NAMED
from fmatic.ir.core import STRICT, Flags
from fmatic.ir.records import record
from fmatic.ir.signature import Element

MARK = "_fmatic_declarations"  # the attribute of a function that has Numba's rules

_ELEMENTS = {element.numpy_name: element for element in Element}


@record
class Declared:
    """A number, an array of `rank` axes, or with no element, anything else."""

    element: Element | None
    rank: int | None = None


@record
class Overload:
    result: Declared
    parameters: tuple[Declared, ...]


@record
class Declarations:
    raises_for_zero: bool = True  # where a number is divided by it
    overloads: tuple[Overload, ...] = ()
    locals: tuple[tuple[str, Declared], ...] = ()
    is_ufunc: bool = False


def scalar_element(type_: object) -> Element | None:
    """If it is one of Numba's scalar types, such as `numba.float32`."""
    is_numbas = type(type_).__module__.startswith(("numba.core.types", "fmatic.numba"))
    return _ELEMENTS.get(getattr(type_, "name", "")) if is_numbas else None


def declared(type_: object) -> Declared:
    rank = getattr(type_, "ndim", None)
    return Declared(scalar_element(type_ if rank is None else getattr(type_, "dtype", None)), rank)


def overload_of(signature: Any) -> Overload:
    """From a signature, or a tuple of the parameters' types alone."""
    if isinstance(signature, tuple):
        return Overload(Declared(None), tuple(map(declared, signature)))
    return Overload(declared(signature.return_type), tuple(map(declared, signature.args)))


def from_options(
    options: Mapping[str, Any], signatures: Iterable[object], locals: Mapping[str, object]
) -> tuple[Declarations, Flags]:
    """From the keywords of `jit`. A parallel loop never raises for a division."""
    raises = options.get("error_model", "python") == "python" and not options.get("parallel")
    typed = tuple((name, declared(type_)) for name, type_ in locals.items())
    flags = _flags(options.get("fastmath"))
    return Declarations(raises, tuple(map(overload_of, signatures)), typed), flags


def _flags(fastmath: Any) -> Flags:
    names = getattr(fastmath, "flags", fastmath) or ()
    if isinstance(names, Mapping):
        names = [name for name, is_set in names.items() if is_set]
    flags = STRICT
    for name in ["fast"] if names is True else names:
        if name != "fast" and name not in NAMED:
            raise ValueError(f"{name!r} is not a fastmath flag; they are {', '.join(NAMED)}")
        flags |= NAMED.get(name, FAST)
    return flags


def of_dispatcher(function: Any) -> tuple[Declarations, Flags] | None:
    """If it is what Numba's own `jit` gives."""
    with suppress(AttributeError):
        if type(function).__module__.startswith("numba."):
            # Only signatures that the decorator gave stop Numba from compiling others.
            signatures = () if function._can_compile else function.nopython_signatures
            return from_options(function.targetoptions, signatures, function.locals)
    return None
