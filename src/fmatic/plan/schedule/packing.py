"""Copies an operand once into the form that many tiles would each have to give it.

That is the order that the lanes want, or f32 for 16-bit floats that are broadcast. Other 16-bit
operands stay where they are: one instruction widens a whole vector, for a whole column of the tile.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AbstractContextManager, ExitStack
from math import prod

from fmatic.analysis.linear import Address, Linear, atom
from fmatic.ir import ops
from fmatic.ir.core import TRUE, Value, i64
from fmatic.ir.types import F32
from fmatic.machine.cpu import CACHE_LINE
from fmatic.machine.target import Target
from fmatic.machine.widening import widening_kinds, widens_alternate_lanes
from fmatic.plan.nest.band import Axis, Nest, Reference
from fmatic.plan.nest.rewrite import Rewrite

Span = tuple[Value, Value, int]  # of an axis: its first step, its count and its typical count

_MOST_BYTES = 256 << 10
_FEWEST_USES = 16  # of each element; fewer are all served by one tile
_MOST_WIDENED = 4096  # elements of one step of a loop, which leave room in the first cache
_FEWEST_WIDENED = 1024  # elements at a time, to pay for the loops
_FEWEST_ROWS = 48  # at a time, where they share another operand
_FEWEST_BROADCASTS = 6  # the lanes that each element must fill


def packed(nest: Nest, target: Target) -> Rewrite | None:
    """None where no operand is both used again and again and in an awkward form."""
    stores = [reference for reference in nest.references.values() if reference.stores]
    if len(stores) != 1 or nest.checks or nest.masked or nest.is_private(stores[0].root):
        return None
    (store,) = stores
    row = next((a for a in nest.band if store.steps.get(a) == Linear(store.type.size)), None)
    loads = [load for load in nest.references.values() if row and can_copy(nest, load, store)]
    for load in loads:
        if row and _wants_packing(nest, load, row) and not _is_in_pairs(load, row, target):
            return _pack(nest, load, row)
    if row and any(_fills_lanes(reference, row) for reference in nest.references.values()):
        for load in loads:
            if _wants_widening(load, row, target):
                return _widen(nest, load)
    return None


def can_copy(nest: Nest, load: Reference, store: Reference) -> bool:
    if load.stores or load.irregular.terms or load.root in nest.varies:
        return False
    # The copy reads every element, so the nest must have too.
    if load.conditional or any(axis.count is None for axis in load.path):
        return False
    return not nest.facts.may_alias(load.root, store.root)


def _if_it_runs(rewrite: Rewrite, axes: Sequence[Axis]) -> AbstractContextManager[None]:
    builder = rewrite.builder
    runs: Value = TRUE
    for axis in axes:
        if axis.count is None:
            runs = builder.apply(ops.AND, runs, builder.integer(ops.SLT, 0, axis.loop.operands[0]))
    return builder.when(runs)


def _copy_element(rewrite: Rewrite, load: Reference, to: Address) -> None:
    builder = rewrite.builder
    source = rewrite.pointer(rewrite.nest.facts.forms.access(load.op), rewrite.values)
    value = builder.convert(ops.FCONVERT, builder.load(load.type, source), load.held)
    builder.store(rewrite.pointer(to, rewrite.values), value)


def _inner_axes(reference: Reference, row: Axis) -> list[Axis]:
    return [axis for axis in reference.path if axis in reference.steps] + [row]


def _wants_packing(nest: Nest, load: Reference, row: Axis) -> bool:
    if row.count is None or load.steps.get(row) in (None, Linear(load.type.size)):
        return False
    others = [axis for axis in (*nest.band, *load.path) if axis not in load.steps]
    size = load.held.size * prod([axis.extent for axis in _inner_axes(load, row)])
    return size <= _MOST_BYTES and prod([axis.extent for axis in others]) >= _FEWEST_USES


def _is_in_pairs(load: Reference, row: Axis, target: Target) -> bool:
    """Whether it is laid out as `[k/2][n][2]`, and one instruction widens each half of that."""
    size = load.type.size
    return (
        load.widens
        and load.steps[row] == Linear(2 * size)
        and any(load.steps.get(axis) == Linear(size) for axis in load.path)
        and widens_alternate_lanes(target, load.type, _width(target))
    )


def _width(target: Target) -> int:
    return target.vector_sizes[-1] // F32.size


def _pack(nest: Nest, load: Reference, row: Axis) -> Rewrite:
    rewrite, axes = Rewrite(nest), _inner_axes(load, row)
    distance, step = Linear(), load.held.size
    for axis in reversed(axes):
        distance += atom(axis.index).scaled(step)
        step = -(-step * axis.extent // CACHE_LINE) * CACHE_LINE
    outer = [axis for axis in nest.band if axis in load.steps and axis is not row]
    inner = [axis for axis in nest.band if axis not in outer]
    with _if_it_runs(rewrite, inner), rewrite.over(outer, frames=True):
        place = Address(rewrite.builder.buffer(step), distance)
        with rewrite.over(axes):
            _copy_element(rewrite, load, place)
        with rewrite.over(inner):
            rewrite.copy(nest.body, {load.op: place})
    return rewrite


def _fills_lanes(reference: Reference, row: Axis) -> bool:
    """Whether it is a load that draws the lanes along `row`. A matrix-vector product has none."""
    step = reference.steps.get(row)
    near = step is not None and not step.terms and abs(step.offset) <= 2 * reference.type.size
    return near and not reference.stores


def _wants_widening(load: Reference, row: Axis, target: Target) -> bool:
    if not load.widens or row in load.steps or row.extent < _FEWEST_BROADCASTS:
        return False
    return bool(widening_kinds(target, load.type, (0,) * _width(target)))


def _widen(nest: Nest, load: Reference) -> Rewrite | None:
    """Takes whole as many of the load's loops as fit, and a group of steps of the next."""
    outer = [axis for axis in (*nest.band, *load.path) if axis in load.steps]
    whole: list[Axis] = []
    size = 1
    while outer and outer[-1].count and size * outer[-1].extent <= _MOST_WIDENED:
        whole.append(outer.pop())
        size *= whole[-1].extent
        if size >= _FEWEST_WIDENED and outer and not _is_shared(nest, outer[-1]):
            break
    if not whole or not set(outer).issubset(nest.band):
        return None
    whole.sort(key=lambda axis: (bool(load.steps[axis].terms), abs(load.steps[axis].offset)))
    rewrite, inner = Rewrite(nest), [axis for axis in nest.band if axis not in outer]
    rewrite.always_wins = True  # it saves an instruction for each broadcast, and costs one a vector
    with _if_it_runs(rewrite, inner), rewrite.over(outer[:-1], frames=True), ExitStack() as stack:
        spans: dict[Axis, Span] = {x: (i64(0), x.loop.operands[0], x.extent) for x in whole}
        for axis in outer[-1:]:
            steps = -(-_FEWEST_WIDENED // size)
            if _is_shared(nest, axis):
                steps = max(steps, min(_FEWEST_ROWS, _MOST_WIDENED // size))
            spans[axis] = stack.enter_context(rewrite.groups(axis, steps))
            size *= steps
        place = _copy_spans(rewrite, load, spans, rewrite.builder.buffer(size * F32.size))
        for axis in outer[-1:]:
            stack.enter_context(rewrite.stretch(axis, *spans[axis]))
        with rewrite.over(inner):
            rewrite.copy(nest.body, {load.op: place})
    return rewrite


def _is_shared(nest: Nest, axis: Axis) -> bool:
    return any(axis not in reference.steps for reference in nest.references.values())


def _copy_spans(
    rewrite: Rewrite, load: Reference, spans: dict[Axis, Span], buffer: Value
) -> Address:
    """Copies a stretch of each axis, innermost first. Rows that touch are copied as one."""
    builder, forms = rewrite.builder, rewrite.nest.facts.forms
    distance, pitch, end = Linear(), F32.size, None
    runs: dict[Axis, Span] = {}
    for axis, (first, count, typical) in spans.items():
        distance += (atom(axis.index) - forms.integer(first)).scaled(pitch)
        rewrite.values[axis.index] = first
        if load.steps[axis] == end:
            start, (origin, length, usual) = runs.popitem()
            runs[start] = origin, builder.mul(count, length), typical * usual
        else:
            runs[axis] = first, count, typical
        pitch, end = pitch * axis.extent, load.steps[axis].scaled(axis.extent)
    place = Address(buffer, distance)
    with ExitStack() as stack:
        for axis in reversed(runs):
            stack.enter_context(rewrite.stretch(axis, *runs[axis]))
        _copy_element(rewrite, load, place)
    return place
