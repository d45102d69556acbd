"""An operation as text, so that a saved graph finds its kernel in another process.

The text is a Python literal, in which a dictionary of one entry stands for each object:

    {'Applied': ({'named': ('physics', 'spring')}, ({'Slot': (0,)}, {'Slot': (-1,)}), ())}

Reading it imports and calls nothing that it names.
"""

from __future__ import annotations

import sys
from ast import literal_eval
from dataclasses import fields
from math import isfinite
from types import FunctionType, NoneType
from typing import Any

from fmatic.api.foreign.operations import Operation
from fmatic.frontends.python.derivatives import request
from fmatic.frontends.python.derivatives.request import Applied, origin
from fmatic.frontends.python.kernels import KernelSource

_RECORDS: dict[str, Any] = {
    kind.__name__: kind
    for kind in (request.Slot, request.Pullback, request.Pushforward, request.Mapped)
}


def spelt(operation: Operation) -> str:
    return repr(_literal(operation.step))


def _literal(value: Any) -> object:
    if type(value) in (NoneType, bool, int, str) or (type(value) is float and isfinite(value)):
        return value
    if type(value) in (tuple, list):
        return type(value)(map(_literal, value))
    if isinstance(value, tuple):
        return {"record": _literal((type(value), *value))}
    if isinstance(value, Applied):
        return {"Applied": _literal((value.function, value.args, (*value.kwargs.items(),)))}
    if type(value) in _RECORDS.values():
        return {type(value).__name__: _literal((*(getattr(value, x.name) for x in fields(value)),))}
    if isinstance(value, (KernelSource, FunctionType, type)):
        return {"named": _name_of(value)}
    return {"named": ("", type(value).__name__)}


def _name_of(value: Any) -> tuple[str, str]:
    """Its module, and its name there. Without such a name, the module is empty."""
    module = origin(value).__module__
    names = value.__qualname__, *getattr(sys.modules.get(module), "__dict__", ())
    return next(((module, x) for x in names if _found(module, x) is value), ("", value.__name__))


def _found(module: str, name: str) -> Any:
    found = sys.modules.get(module)
    for part in name.split("."):
        found = getattr(found, "__dict__", {}).get(part)
    return found


def read(text: str) -> Operation:
    def operation(step: Any) -> Operation:
        if not isinstance(step, Applied):
            inner, *options = (getattr(step, x.name) for x in fields(step))
            return operation(inner).then(type(step), *options)
        kernel: Any = step.function
        if not isinstance(step.function, KernelSource):
            raise RuntimeError(f"this graph calls {kernel!r}, which is no kernel here")
        return Operation(kernel, step, kernel)

    return operation(_value(literal_eval(text)))


def _value(literal: Any) -> Any:
    if isinstance(literal, (tuple, list)):
        return type(literal)(map(_value, literal))
    if not isinstance(literal, dict):
        return literal
    ((kind, parts),) = literal.items()
    first, *rest = _value(parts)
    if kind == "named":
        return _named(first, *rest)
    if kind == "record":
        return tuple.__new__(first, rest)
    if kind == "Applied":
        return Applied(first, rest[0], dict(rest[1]))
    return _RECORDS[kind](first, *rest)


def _named(module: str, name: str) -> object:
    if not module:
        raise RuntimeError(
            f"this graph comes from another process, where its `{name}` had no name in "
            "a module; define kernels at the top of a module, and export it again"
        )
    if (found := _found(module, name)) is None:
        raise RuntimeError(f"this graph needs `{name}` of the module `{module}`; import that first")
    return found
