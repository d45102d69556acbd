"""Sums over short axes, in an order that is the same whether their extents are constants or not.

Each axis sums its terms from zero. The innermost one with enough terms keeps partial sums, which
can fill a vector. A small item under a signature has its neighbours in the lanes, and adds all its
terms one after another.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from fmatic.frontends.python.values import recipes
from fmatic.frontends.python.values.emitter import Emitter
from fmatic.frontends.python.values.extents import short_extent
from fmatic.frontends.python.values.kinds import Array, Scalar
from fmatic.frontends.python.values.scalars import convert
from fmatic.ir import ops
from fmatic.ir.core import FREE_ORDER, Flags, Value, constant, known_int
from fmatic.ir.signature import Element

_WAYS = 8  # with fewer terms than this, partial sums change nothing


class ShortSum(NamedTuple):
    e: Emitter
    axes: Sequence[int]
    laned: int | None  # the axis with partial sums
    element: Element
    squares: bool

    def total(self, array: Array, kept: Sequence[Value]) -> Scalar:
        """`array` has the summed axes last, and `kept` are the subscripts of the others."""
        return Scalar(self.element, self._along(self.axes, array, kept, self._zero))

    @property
    def _zero(self) -> Value:
        return constant(self.element.part, 0)

    def _along(
        self, axes: Sequence[int], array: Array, index: Sequence[Value], start: Value
    ) -> Value:
        e, (axis, *inner) = self.e, axes
        loop = e.counting(array.shape[len(index)], [start], f"axis{axis}")
        loop.attr = replace(loop.attr, unblocked=True, ways=_WAYS * (axis == self.laned))
        flags = FREE_ORDER if loop.attr.ways or e.has_ordered_sums else Flags.CONTRACT
        with e.inside(loop.regions[0]) as (position, total):
            index = [*index, position]
            if inner and e.has_ordered_sums:
                total = self._along(inner, array, index, total)
            elif inner:
                term = self._along(inner, array, index, self._zero)
                total = e.apply(ops.FADD, total, term, flags=flags)
            else:
                term = convert(e, recipes.load(e, array, index), self.element).value
                if self.squares:
                    total = e.apply(ops.FMULADD, term, term, total, flags=flags)
                else:
                    total = e.apply(ops.FADD, total, term, flags=flags)
            e.yield_(total)
        return loop.result


def short_sum(
    e: Emitter, array: Array, axes: Sequence[int], element: Element, *, squares: bool = False
) -> ShortSum | None:
    """Of the elements or their `squares`. None where the order is left to the planner."""
    if not (axes and e.is_live) or e.flags or element not in (Element.f32, Element.f64):
        return None
    axes, extents = sorted(axes), {}
    for axis in axes:
        if (extent := short_extent(e, array.shape[axis])) is None:
            return None
        extents[axis] = extent
    laned = None
    for axis in () if e.has_ordered_sums else reversed(axes):
        is_last_hope = axis == axes[0] and known_int(array.shape[axis]) is None
        if is_last_hope or extents[axis] >= _WAYS:
            laned = axis
            break
    return ShortSum(e, axes, laned, element, squares)
