"""Comparisons of extents and strides. Each gives None where only the running kernel could tell.

What cannot be proved, but follows from the arguments' shapes, is decided by a guard.
"""

from __future__ import annotations

from collections.abc import Sequence

from fmatic.frontends.python.values.emitter import Emitter
from fmatic.frontends.python.values.kinds import ONE, ZERO, Shape
from fmatic.ir import ops
from fmatic.ir.core import Value, known_int
from fmatic.ir.signature import Derived


def exceeds(e: Emitter, a: Value, b: Value) -> bool | None:
    """Whether `a > b`."""
    return _differs_by(e, a, b, 1)


def equal(e: Emitter, a: Value, b: Value) -> bool | None:
    if e.same(a, b):
        return True
    is_greater = exceeds(e, a, b)
    if is_greater:
        return False
    is_not_less = _differs_by(e, a, b, 0)
    return None if is_greater is None and is_not_less else is_not_less


def is_one(e: Emitter, extent: Value) -> bool | None:
    return equal(e, extent, ONE)


def short_extent(e: Emitter, extent: Value) -> int | None:
    """None for one that is long, that comes from a long one, or that only the kernel finds out."""
    return e.guards.short(e.size_of(extent))


def magnitude(e: Emitter, stride: Value) -> Value | None:
    is_natural = _differs_by(e, stride, ZERO, 0)
    return None if is_natural is None else stride if is_natural else e.sub(0, stride)


def _differs_by(e: Emitter, a: Value, b: Value, least: int) -> bool | None:
    """Whether `a - b >= least`."""
    x, y = known_int(a), known_int(b)
    if x is not None and y is not None:
        return x - y >= least
    if e.is_nonnegative(a, e.add(b, least)):
        return True
    if e.is_nonnegative(b, e.add(a, 1 - least)):
        return False
    left, right = e.size_of(a), e.size_of(b)
    if left is None or right is None:
        return None
    if isinstance(right, int):
        return e.guards.is_at_least(left, least + right)
    return e.guards.is_at_least(Derived("-", left, right), least)


def broadcast_shape(e: Emitter, shapes: Sequence[Shape]) -> Shape:
    """The first extent along each axis that is not 1. Stretching to it checks the others."""
    shape: list[Value] = [ONE] * max(map(len, shapes))
    for other in shapes:
        for axis, extent in enumerate(other, len(shape) - len(other)):
            shape[axis] = _broadcast(e, shape[axis], extent)
    return tuple(shape)


def _broadcast(e: Emitter, a: Value, b: Value) -> Value:
    if a is ONE or b is ONE:
        return b if a is ONE else a
    if equal(e, a, b):
        return a if known_int(b) is None else b
    units = is_one(e, a), is_one(e, b)
    if units[0] or is_single(e, a) or is_joined(e, b, a):
        return b
    if units[0] is False or units[1] or is_single(e, b) or is_joined(e, a, b):
        return a
    if units[1] is False:
        return b
    joined = e.select(e.compare(ops.EQ, a, ONE), b, a)
    e.joined[joined] = [a, b, *e.joined.get(a, ()), *e.joined.get(b, ())]
    return joined


def is_single(e: Emitter, extent: Value) -> bool:
    """Whether it is the extent of a slice such as `x[i : i + 1]`: 1, or else 0 past the end."""
    return e.windows.get(extent, (0,))[0] == 1


def is_joined(e: Emitter, extent: Value, source: Value) -> bool:
    """Whether `source` has been broadcast to `extent` at run time."""
    return any(e.same(source, other) for other in e.joined.get(extent, ()))
