"""`stencil`, written in the kernel language: a loop that calls a function on shifted arrays."""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np

from fmatic.frontends.python.syntax.source import body_of

Reach = tuple[tuple[int, int], ...]  # the least and greatest offset along each axis


class _Shifted(NamedTuple):
    """An array whose subscripts count from `centre`."""

    array: Any
    centre: Any

    def __getitem__(self, key: Any) -> Any:
        offsets = key if isinstance(key, tuple) else (key,)
        return self.array[tuple([_moved(*pair) for pair in zip(offsets, self.centre, strict=True)])]


def _moved(offset: Any, by: Any) -> Any:
    if isinstance(offset, slice):
        return slice(offset.start + by, offset.stop + by, offset.step)
    return offset + by


def _visit(visit: Callable[[Any], None], shape: Any, reach: Reach, centre: Any) -> None:
    """Each place at which the stencil lies inside the array."""
    if len(centre) == len(reach):
        visit(centre)
    else:
        low, high = reach[len(centre)]
        for index in range(max(-low, 0), shape[len(centre)] - max(high, 0)):
            _visit(visit, shape, reach, (*centre, index))


def _reach_of(function: FunctionType, names: Sequence[str]) -> Reach:
    """From the subscripts of the parameters `names`, which have to be constants."""
    found = []
    for node in ast.walk(body_of(function).node):
        if isinstance(node, ast.Subscript) and getattr(node.value, "id", None) in names:
            try:
                found.append(np.atleast_1d(ast.literal_eval(node.slice)))
            except ValueError:
                cause = f"`{ast.unparse(node)}` has no constant subscript; pass `neighborhood=`"
                raise ValueError(f"line {node.lineno}: {cause}") from None
    if len({len(offsets) for offsets in found}) != 1:
        raise ValueError("a stencil has to index its arrays, each with one offset for every axis")
    return tuple(zip(np.min(found, 0).tolist(), np.max(found, 0).tolist(), strict=True))


def applying(
    function: FunctionType,
    cval: complex = 0,
    neighborhood: Reach | None = None,
    standard_indexing: Sequence[str] = (),
) -> Callable[..., Any]:
    """The function of whole arrays. Its result has `cval` where the stencil does not fit."""
    names = list(body_of(function).signature.parameters)
    relative = tuple(name not in standard_indexing for name in names)
    shifted = [name for name in names if name not in standard_indexing]
    reach = tuple(neighborhood or _reach_of(function, shifted))

    def at(args: Any, centre: Any) -> Any:
        return function(*[
            _Shifted(x, centre) if is_relative and isinstance(x, np.ndarray) else x
            for x, is_relative in zip(args, relative, strict=True)
        ])  # fmt: skip

    def apply(*args: Any, out: Any = None) -> Any:
        if out is None:
            # One element of made-up arrays shows the type. Nothing of it is left in the code.
            shape = tuple([max(high, 0) - min(low, 0) + 1 for low, high in reach])
            models = [
                np.ones(shape, x.dtype) if is_relative and isinstance(x, np.ndarray) else x
                for x, is_relative in zip(args, relative, strict=True)
            ]
            model = at(models, tuple([max(-low, 0) for low, _ in reach]))
            out = np.full(args[0].shape, cval, np.asarray(model).dtype)

        def store(centre: Any) -> None:
            out[centre] = at(args, centre)

        _visit(store, args[0].shape, reach, ())
        return out

    return apply
