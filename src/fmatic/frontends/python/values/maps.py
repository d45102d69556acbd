"""Elementwise maps over arrays that broadcast."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from fmatic.frontends.python.values import recipes
from fmatic.frontends.python.values.emitter import Emitter
from fmatic.frontends.python.values.kinds import Array, Index, Operand, Scalar
from fmatic.ir.signature import Element


def mapped(
    e: Emitter,
    element: Element,
    function: Callable[..., Scalar],
    operands: Sequence[Operand],
    cost: int = 1,
) -> Operand:
    """`function` of scalars, broadcast over whichever operands are arrays."""
    arrays = [x for x in operands if isinstance(x, Array)]
    if not arrays:
        return function(*operands)
    shape = recipes.broadcast_shape(e, [array.shape for array in arrays])
    views = [recipes.stretched(e, x, shape) if isinstance(x, Array) else x for x in operands]

    def compute(index: Index) -> Scalar:
        return function(*(recipes.load(e, x, index) if isinstance(x, Array) else x for x in views))

    return recipes.deferred(e, element, shape, compute, arrays, cost) if shape else compute(())
