"""What a function's decorator says in Numba's terms, whether it is Numba's own or fmatic's.

Numba is not imported: its types, signatures and functions are read by their attributes.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import update_wrapper
from types import FunctionType
from typing import Any

from fmatic.frontends.flags import FAST, NAMED
from fmatic.ir.core import STRICT, Flags
from fmatic.ir.records import record
from fmatic.ir.signature import Element

MARK = "_fmatic_declarations"  # the attribute of a function that has Numba's rules

_INHERITED = frozenset({"error_model", "fastmath"})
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
    inputs: int | None = None  # of `guvectorize`, whose other parameters are outputs
    identity: object = None  # of a universal function: a number, None, or "reorderable"
    is_parallel: bool = False
    inherited: frozenset[str] = frozenset()  # options that come from a caller with Numba's rules


def marked(function: Callable[..., Any], declarations: Declarations) -> FunctionType:
    """A copy that has Numba's rules."""
    plain = getattr(function, "py_func", function)
    if not isinstance(plain, FunctionType):
        raise TypeError(f"only a function written in Python can be compiled, not {function!r}")
    copy = FunctionType(
        plain.__code__, plain.__globals__, None, plain.__defaults__, plain.__closure__
    )
    update_wrapper(copy, plain)
    copy.__kwdefaults__ = plain.__kwdefaults__
    setattr(copy, MARK, declarations)
    return copy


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
    is_parallel = bool(getattr(options.get("parallel"), "enabled", options.get("parallel")))
    declarations = Declarations(
        raises_for_zero=options.get("error_model", "python") == "python" and not is_parallel,
        overloads=tuple(map(overload_of, signatures)),
        locals=tuple((name, declared(type_)) for name, type_ in locals.items()),
        is_parallel=is_parallel,
        inherited=_INHERITED if options.get("inline") == "always" else _INHERITED - {*options},
    )
    return declarations, _flags(options.get("fastmath"))


def for_ufunc(
    options: Mapping[str, Any], signatures: Iterable[object]
) -> tuple[Declarations, Flags]:
    declarations, flags = from_options({**options, "error_model": "numpy"}, signatures, {})
    return replace(declarations, is_ufunc=True, identity=options.get("identity")), flags


def for_gufunc(
    options: Mapping[str, Any], signatures: Iterable[object], layout: str
) -> tuple[Declarations, Flags, str]:
    """With the layout as a kernel's signature. Numba's may end after the inputs."""
    declarations, flags = for_ufunc(options, signatures)
    inputs, _, outputs = layout.partition("->")
    return replace(declarations, inputs=inputs.count("(")), flags, f"{inputs}->{outputs}"


def elementwise_layout(function: FunctionType) -> str:
    return f"{','.join(['()'] * function.__code__.co_argcount)}->()"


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
