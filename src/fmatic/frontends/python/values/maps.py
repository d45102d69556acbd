"""Elementwise maps over arrays that broadcast."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from fmatic.frontends.python.values import masks, recipes
from fmatic.frontends.python.values.emitter import Emitter
from fmatic.frontends.python.values.extents import broadcast_shape, exceeds
from fmatic.frontends.python.values.kinds import Array, Index, Operand, Scalar
from fmatic.frontends.python.values.layouts import Order, iteration_order
from fmatic.ir.core import i64
from fmatic.ir.signature import Element

_REUSED_BYTES = 256 << 10  # from this size on, NumPy may put a result in a temporary operand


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
    if picks := masks.common_picks(e, arrays):
        wholes = iter(picks)
        spread = [next(wholes).whole if isinstance(x, Array) else x for x in operands]
        whole = mapped(e, element, function, spread, cost)
        assert isinstance(whole, Array)
        return masks.packed(e, picks[0]._replace(whole=whole))
    shape = broadcast_shape(e, [array.shape for array in arrays])
    views = [recipes.stretched(e, x, shape) if isinstance(x, Array) else x for x in operands]

    def compute(index: Index) -> Scalar:
        return function(*(recipes.load(e, x, index) if isinstance(x, Array) else x for x in views))

    if not shape:
        return compute(())
    order = _order(e, [x for x in views if isinstance(x, Array)], element)
    return recipes.deferred(e, element, shape, compute, arrays, cost, order)


def _order(e: Emitter, views: Sequence[Array], element: Element) -> Order:
    order = iteration_order(e, views)
    if order.is_known and len(views) == 2 and views[0].rank > 1:
        new = [x for x in views if x.root.recipe and all(x.steps) and x.element is element]
        if any(iteration_order(e, [x]).axes != order.axes for x in new):
            size = e.product([*views[0].shape, i64(element.size)])
            return Order(order.axes, bool(exceeds(e, i64(_REUSED_BYTES), size)))
    return order
