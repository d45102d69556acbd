"""How the points along the lanes run that a run-time count leaves after the last whole tile."""

from __future__ import annotations

from fmatic.machine.cpu import Kind
from fmatic.machine.target import Target
from fmatic.plan.cost.prices import has_masked_access
from fmatic.plan.nest.band import Nest
from fmatic.plan.schedule.tile import Lanes, Tails

_LIGHT = 10  # operations for each store, up to which the stores set the pace
_SLOW = 4  # cycles for a masked store, in which it is worth doing a few points one by one
_LONG_TILE = 6  # vectors
_MIDDLE_SHARE = 3  # middle tiles in a long tile


def usual_tails(nest: Nest, lanes: Lanes | None, factor: int, target: Target) -> Tails:
    """For a tile with `factor` points along the last axis of the lanes."""
    if lanes is None:
        return Tails()
    if (axis := lanes.axes[-1]) not in nest.band:
        return Tails(masked=_wants_mask(nest, lanes, target))
    if axis.count is not None:  # the tiles are cut to fit
        return Tails()
    return Tails(_middle_tile(nest, lanes, factor, target), _wants_mask(nest, lanes, target))


def _middle_tile(nest: Nest, lanes: Lanes, factor: int, target: Target) -> int:
    """The points in a smaller tile that runs before the last few do, or 0 for none."""
    vectors = factor // lanes.span
    if len(lanes.axes) > 1 or vectors == 1:
        return 0
    is_masked = _wants_mask(nest, lanes, target)
    if _is_light(nest):
        return 0 if is_masked else lanes.span
    # One vector alone would wait on its own sum at every step of the body's loop.
    sums = any(axis.carried for axis in nest.axes.values())
    if sums and vectors >= _LONG_TILE:
        return vectors // _MIDDLE_SHARE * lanes.span
    # Or else nearly a whole tile might run one by one.
    return 0 if is_masked or nest.checks or has_long_body(nest) else lanes.span


def has_long_body(nest: Nest) -> bool:
    """Whether a last tile that overlaps the one before is cheaper than any tail."""
    has_buffers = any(nest.is_private(r.root) for r in nest.references.values())
    return has_buffers or not nest.masked.isdisjoint(nest.axes)


def _is_light(nest: Nest) -> bool:
    stores = sum([reference.stores for reference in nest.references.values()])
    work = sum(map(nest.runs, nest.body))
    return len(nest.axes) == len(nest.band) and work <= _LIGHT * stores


def _wants_mask(nest: Nest, lanes: Lanes, target: Target) -> bool:
    if nest.rereads:  # a vector load would wait for the scalar store to reach the cache
        return False
    if _is_light(nest) and target.cpu.timing(Kind.MASKED_STORE, 32).cycles > _SLOW:
        return False
    return can_mask_tail(nest, lanes, target)


def can_mask_tail(nest: Nest, lanes: Lanes, target: Target) -> bool:
    if not target.has_masks or len(lanes.axes) > 1 or nest.checks:
        return False
    (axis,) = lanes.axes
    if axis.ways:  # plans with other lanes must add the last terms in the same order
        return False
    types = {r.type for r in nest.references.values() if r.type.bits < 32 and r.varies & axis.field}
    if not all(has_masked_access(target, type, lanes.width) for type in types):
        return False
    return all(
        nest.is_interleaved(reference.root, axis.field)
        or reference.is_scattered(lanes.axes)
        or axis not in reference.steps
        or reference.steps[axis].offset == reference.type.size
        for reference in nest.references.values()
    )
