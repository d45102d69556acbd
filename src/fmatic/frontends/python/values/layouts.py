"""How NumPy would lay out an array, which decides whether a reshape of it is a view or a copy.

A new array whose axes lie in another order than C's is a root in C order, seen transposed:

    a.T * 2    # a root of the shape of `a`, and a view of it with the axes exchanged
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple

from fmatic.frontends.python.refusals import BadType, BadValue
from fmatic.frontends.python.values.emitter import Emitter
from fmatic.frontends.python.values.extents import equal, exceeds, is_one, magnitude
from fmatic.frontends.python.values.kinds import ONE, ZERO, Array, Placement, Root, Shape, describe
from fmatic.ir.core import Value, i64
from fmatic.ir.signature import Element


class Order(NamedTuple):
    """The axes of a new array, outermost first. Where NumPy's are not known, these are a guess."""

    axes: tuple[int, ...]
    is_known: bool = True

    @property
    def places(self) -> list[int]:
        """Of each axis."""
        return sorted(range(len(self.axes)), key=self.axes.__getitem__)

    def of(self, kept: Sequence[int]) -> Order:
        """For an array of only these axes."""
        return Order(tuple(kept.index(axis) for axis in self.axes if axis in kept), self.is_known)


class Run(NamedTuple):
    """Neighbouring axes that step through memory as a single axis would."""

    extent: Value
    stride: Value


def c_order(rank: int) -> Order:
    return Order(tuple(range(rank)))


def f_order(rank: int) -> Order:
    return Order(tuple(range(rank))[::-1])


def letter(order: object, default: str, allowed: str = "CFAK") -> str:
    """What an `order=` says."""
    if order is None:
        return default
    if not isinstance(order, str):
        raise BadType(f"`order` must be a string, not {describe(order)}")
    if len(order) != 1 or order.upper() not in allowed:
        raise BadValue(f"`order` must be one of {', '.join(map(repr, allowed))}, not {order!r}")
    return order.upper()


def named_order(e: Emitter, model: Array, name: str) -> Order:
    """That of a copy of `model`, for one of the letters C, F, A and K."""
    if name == "K":
        return stride_order(e, model)
    is_fortran: bool | None = name == "F"
    if name == "A" and not (in_c_order := is_contiguous(e, model)):
        is_fortran = is_contiguous(e, model.permuted(f_order(model.rank).axes))
        is_fortran = None if is_fortran and in_c_order is None else is_fortran
    return Order((f_order if is_fortran else c_order)(model.rank).axes, is_fortran is not None)


def dense_strides(e: Emitter, element: Element, shape: Shape) -> Shape:
    return tuple(e.c_order(shape, element.size)[1:])


def _root_strides(e: Emitter, root: Root) -> Shape:
    return dense_strides(e, root.element, root.shape) if root.recipe else root.strides


def strides_of(e: Emitter, array: Array, of_root: Shape | None = None) -> Shape:
    """In bytes."""
    of_root = _root_strides(e, array.root) if of_root is None else of_root
    strides: list[Value] = []
    for steps in array.steps:
        stride: Value = ZERO
        for axis, step in steps:
            stride = e.add(stride, e.mul(step, of_root[axis]))
        strides.append(stride)
    return tuple(strides)


def placement_of(e: Emitter, array: Array) -> Placement:
    root = array.root
    if array.placement:
        home, start, strides = array.placement
    else:
        (storage,) = (storage for storage in root.storage if storage.owner)
        home, start, strides = i64(storage.serial), ZERO, _root_strides(e, root)
    start = e.add(start, (array.part or 0) * root.element.part.size)
    for offset, stride in zip(array.offsets, strides, strict=True):
        start = e.add(start, e.mul(offset, stride))
    return Placement(home, start, strides_of(e, array, strides))


def runs_of(e: Emitter, array: Array) -> tuple[list[Run], bool]:
    """The fewest runs in memory, outermost first, and whether NumPy surely finds the same."""
    runs: list[Run] = []
    is_known = not array.root.has_unknown_order
    for extent, stride in zip(array.shape[::-1], strides_of(e, array)[::-1], strict=True):
        if extent is ONE:
            continue
        inner = runs[-1] if runs else Run(ONE, i64(array.element.size))
        continues = equal(e, stride, e.mul(inner.extent, inner.stride))
        if continues:
            runs[-1:] = [Run(e.mul(inner.extent, extent), inner.stride)]
        elif not (is_unit := is_one(e, extent)):
            is_inner_unit = is_one(e, inner.extent) if runs else False
            is_known &= None not in (continues, is_unit, is_inner_unit)
            runs[len(runs) - bool(is_inner_unit) :] = [Run(extent, stride)]
    return runs[::-1], is_known


def is_contiguous(e: Emitter, array: Array) -> bool | None:
    """Whether it is in C order with no gaps. None where that cannot be known."""
    if array.root.has_unknown_order:
        return all(extent is ONE for extent in array.shape) or None
    if array.root.is_dense and array.is_whole:
        return True
    runs, is_known = runs_of(e, array)
    if len(runs) < 2 and all(equal(e, run.stride, i64(array.element.size)) for run in runs):
        return True
    return False if is_known else None


def stride_order(e: Emitter, array: Array) -> Order:
    """What NumPy calls K order for a copy: the axes by falling stride."""
    return joined_order(e, [array])


def joined_order(e: Emitter, arrays: Sequence[Array]) -> Order:
    """The order in which NumPy joins arrays: by falling stride, or C's where they disagree."""
    is_broadcast = any(
        not steps and extent is not ONE
        for array in arrays
        for extent, steps in zip(array.shape, array.steps, strict=True)
    )
    if not is_broadcast and all(map(is_in_c_order, arrays)):
        return c_order(arrays[0].rank)
    strides = _Strides(e, arrays, ignores_zero=False)
    return strides.order(_sorted(range(arrays[0].rank), strides.is_wider))


def iteration_order(e: Emitter, arrays: Sequence[Array]) -> Order:
    """The order of a ufunc's result. The arrays have one shape, and a broadcast has no say."""
    if all(map(is_in_c_order, arrays)):
        return c_order(arrays[0].rank)
    strides = _Strides(e, arrays, ignores_zero=True)
    inner_first = _sorted(range(arrays[0].rank)[::-1], lambda a, b: strides.is_wider(b, a))
    return strides.order(inner_first[::-1])


def is_in_c_order(array: Array) -> bool:
    """Whether that shows without a look at any stride."""
    moving = [s for s, extent in zip(array.steps, array.shape, strict=True) if extent is not ONE]
    axes = [_outermost(steps) for steps in moving if steps]
    is_plain = array.root.is_dense and not array.root.has_unknown_order
    return len(axes) < 2 or (is_plain and all(a < b for a, b in pairwise(axes)))


def _outermost(steps: Sequence[tuple[int, Value]]) -> int:
    return min(axis for axis, _ in steps)


def _sorted(axes: Sequence[int], precedes: Callable[[int, int], bool | None]) -> list[int]:
    """An insertion sort, in which an axis passes those that nothing orders it against."""
    done: list[int] = []
    for axis in axes:
        place = len(done)
        for earlier in range(len(done))[::-1]:
            verdict = precedes(axis, done[earlier])
            if verdict is False:
                break
            place = earlier if verdict else place
        done.insert(place, axis)
    return done


class _Strides:
    """Compares the axes of some arrays, and notes whether it ever had to guess."""

    def __init__(self, e: Emitter, arrays: Sequence[Array], ignores_zero: bool) -> None:
        self.e, self.arrays, self.ignores_zero = e, arrays, ignores_zero
        self.strides = {array: strides_of(e, array) for array in arrays}
        self.is_known = True

    def order(self, axes: Sequence[int]) -> Order:
        long = [axis for axis in axes if any(x.shape[axis] is not ONE for x in self.arrays)]
        return Order(tuple(sorted(axes) if long == sorted(long) else axes), self.is_known)

    def is_wider(self, a: int, b: int) -> bool | None:
        """Whether `a` has the greater stride in all arrays that have a say. None if none has."""
        voters = [x for x in self.arrays if self._counts(x, a) and self._counts(x, b)]
        return all(self._is_wider_in(x, a, b) for x in voters) if voters else None

    def _counts(self, array: Array, axis: int) -> bool:
        e, steps = self.e, array.steps[axis]
        if self.ignores_zero and not steps:
            return False
        is_unit = is_one(e, array.shape[axis])
        if len(self.arrays) > 1 and (is_unit is None or any(s in e.stretches for _, s in steps)):
            self.is_known = False
        if is_unit or array.root.is_dense or not self.ignores_zero:
            return not is_unit
        return not self._sure(equal(e, self.strides[array][axis], ZERO))

    def _is_wider_in(self, array: Array, a: int, b: int) -> bool:
        self.is_known &= not array.root.has_unknown_order
        if array.root.is_dense and len(array.steps[a]) == len(array.steps[b]) == 1:
            first, second = (_outermost(array.steps[axis]) for axis in (a, b))
            if first != second:
                return first < second
        x, y = (magnitude(self.e, self.strides[array][axis]) for axis in (a, b))
        return self._sure(None if x is None or y is None else exceeds(self.e, x, y))

    def _sure(self, answer: bool | None) -> bool:
        self.is_known &= answer is not None
        return bool(answer)
