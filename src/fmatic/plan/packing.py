"""Copies an operand that many tiles would each shuffle into the order that the lanes want, once."""

from __future__ import annotations

from math import prod

from fmatic.analysis.linear import Address, Linear, atom
from fmatic.ir import ops
from fmatic.ir.core import TRUE, Value
from fmatic.plan.nest import Axis, Nest, Reference
from fmatic.plan.rewrite import Rewrite

_LINE = 64
_MOST_BYTES = 256 << 10
_FEWEST_USES = 16  # of each element; fewer are all served by one tile


def packed(nest: Nest) -> Rewrite | None:
    """None where no operand is both used again and again and strided along the result's rows."""
    stores = [reference for reference in nest.references.values() if reference.stores]
    if len(stores) != 1 or nest.checks or nest.masked or nest.is_private(stores[0].root):
        return None
    (store,) = stores
    rows = [axis for axis in nest.band if store.steps.get(axis) == Linear(store.type.size)]
    for reference in nest.references.values():
        if rows and _wants_packing(nest, reference, rows[0], store):
            return _pack(nest, reference, rows[0])
    return None


def _inner_axes(nest: Nest, reference: Reference, row: Axis) -> list[Axis]:
    return [axis for axis in reference.path if axis in reference.steps] + [row]


def _wants_packing(nest: Nest, load: Reference, row: Axis, store: Reference) -> bool:
    if load.stores or load.irregular.terms or load.root in nest.varies:
        return False
    if load.steps.get(row, Linear(load.type.size)) == Linear(load.type.size):
        return False
    axes = _inner_axes(nest, load, row)
    if any(axis.count is None for axis in axes) or nest.facts.may_alias(load.root, store.root):
        return False
    # The copy reads every element, so the nest must have too.
    others = [axis for axis in (*nest.band, *load.path) if axis not in load.steps]
    if load.conditional or any(axis.count is None for axis in load.path):
        return False
    size = load.type.size * prod([axis.extent for axis in axes])
    return size <= _MOST_BYTES and prod([axis.extent for axis in others]) >= _FEWEST_USES


def _pack(nest: Nest, load: Reference, row: Axis) -> Rewrite:
    rewrite, axes = Rewrite(nest), _inner_axes(nest, load, row)
    builder = rewrite.builder
    distance, step = Linear(), load.type.size
    for axis in reversed(axes):
        distance += atom(axis.index).scaled(step)
        step = -(-step * axis.extent // _LINE) * _LINE
    outer = [axis for axis in nest.band if axis in load.steps and axis is not row]
    inner = [axis for axis in nest.band if axis not in outer]
    wanted: Value = TRUE
    for axis in inner:
        if axis.count is None:
            wanted = builder.apply(
                ops.AND, wanted, builder.integer(ops.SLT, 0, axis.loop.operands[0])
            )
    with builder.when(wanted), rewrite.over(outer, frames=True):
        place = Address(builder.buffer(step), distance)
        with rewrite.over(axes):
            source = rewrite.pointer(nest.facts.forms.access(load.op), rewrite.values)
            builder.store(rewrite.pointer(place, rewrite.values), builder.load(load.type, source))
        with rewrite.over(inner):
            rewrite.copy(nest.body, {load.op: place})
    return rewrite
