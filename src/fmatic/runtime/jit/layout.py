"""What of a call's arrays is compiled in, and what is left to run time.

Small extents and strides are compiled in. A stride that continues a dense run is a product of
extents, so that loops over that run can merge. Everything else gets a name.
"""

from __future__ import annotations

import sys
from bisect import bisect_right
from collections.abc import Collection, Hashable, Mapping, Sequence
from itertools import pairwise

from fmatic.ir.records import NamedTuple
from fmatic.ir.signature import (
    LONG_EXTENT,
    SMALL_EXTENT,
    ArrayType,
    Derived,
    Size,
    evaluate,
    product,
    total,
)
from fmatic.runtime.arrays import Array, inner_first, supported_element

SMALL_STRIDE = 64  # in elements
TYPICAL_BYTES = 128 << 10  # a run-time batch is planned for at least this much data
_FEWEST_ITEMS = 16  # that a batch of items of any size is planned for
UNBOUNDED = sys.maxsize
# A plan may order a long sum by its length. So all extents of one class are planned as the same
# length, and no result depends on which of them came first.
_CLASSES = (0, SMALL_EXTENT + 1, 129, 257, 1025, LONG_EXTENT + 1, 32769, UNBOUNDED)

Condition = tuple[Size, int, int]  # a size, with the least and the most that it may be


class Layout(NamedTuple):
    types: tuple[ArrayType, ...]
    sizes: dict[str, int]  # each name's value in this call
    estimates: dict[str, int]  # and in a typical call of its class
    footprint: int  # in bytes
    in_memory: bool  # the arrays exceed the last cache
    conditions: list[Condition]  # under which other arrays of these types get this layout
    varied: tuple[Sequence[str], Sequence[str]] = (), ()  # the names of such extents, and strides

    @property
    def key(self) -> Hashable:
        return self.types, tuple(self.conditions)


class Varying(NamedTuple):
    """The small sizes that are run-time values, each by the number of its array and its axis."""

    extents: Mapping[tuple[int, int], Hashable]  # those with equal values here share a name
    span: range  # the one class of those extents. Outside it they are as any others.
    strides: Collection[tuple[int, int]] = ()


def describe(
    arrays: Sequence[Array],
    loose: Sequence[Collection[int]],
    capacity: int,
    fixed: Collection[int] = (),
    varying: Varying | None = None,
) -> Layout:
    """`loose` has the axes of each array that are run-time even when they are small.

    An extent in `fixed` is compiled in, however large.
    """
    extents: dict[Hashable, str] = {}
    strides: dict[int, str] = {}
    classes: dict[str, range] = {}
    sizes: dict[str, int] = {}
    types, varied = [], dict[str, None]()
    varying = varying or Varying({}, range(0))
    for number, (array, axes) in enumerate(zip(arrays, loose, strict=True)):
        shape: list[Size] = list(array.shape)
        for axis, extent in enumerate(array.shape):
            if (number, axis) in varying.extents and extent in varying.span:
                name = extents.setdefault((varying.extents[number, axis],), f"n{len(extents)}")
                classes[name], varied[name] = varying.span, None
            elif extent > (1 if axis in axes else SMALL_EXTENT) and extent not in fixed:
                name = extents.setdefault(extent, f"n{len(extents)}")
                if axis not in axes:
                    classes[name] = size_class(extent)
            else:
                continue
            shape[axis], sizes[name] = name, extent
        named = [axis for array_number, axis in varying.strides if array_number == number]
        steps = _strides(array, shape, strides, named)
        types.append(ArrayType(supported_element(array), tuple(shape), steps))
    sizes |= {name: value for value, name in strides.items()}
    touched = total(map(_bytes_touched, types))
    footprint = evaluate(touched, sizes)
    in_memory = footprint > capacity
    classes = dict(sorted(classes.items()))
    conditions: list[Condition] = [
        (name, *((span[0], span[-1]) if name in varied else _between(sizes[name], span, fixed)))
        for name, span in classes.items()
    ]
    conditions.append((touched, capacity + 1, UNBOUNDED) if in_memory else (touched, 0, capacity))
    estimates = sizes | {name: _typical(span) for name, span in classes.items()}
    if batch := next((name for name in extents.values() if name not in classes), None):
        estimates[batch] *= max(1, TYPICAL_BYTES // max(footprint, 1))
        if varied:  # the items of this call are not typical
            item = evaluate(touched, estimates | {batch: 1})
            data = 4 * capacity if in_memory else TYPICAL_BYTES
            estimates[batch] = max(data // max(item, 1), _FEWEST_ITEMS)
    elif in_memory and classes:
        longest = max(classes, key=estimates.__getitem__)
        while (
            evaluate(touched, estimates) < 4 * capacity
            and 2 * estimates[longest] in classes[longest]
        ):
            estimates[longest] *= 2
    names = [*varied], [*strides.values()] if varying.strides else []
    return Layout(tuple(types), sizes, estimates, footprint, in_memory, conditions, names)


def _typical(span: range) -> int:
    return min(span[len(span) // 2], max(4 * span[0], SMALL_EXTENT // 2))


def kept_apart(layout: Layout) -> list[Condition]:
    """Under which the extents that differ in this call still do. Equal ones get other code."""
    names = [size for size, _, _ in layout.conditions if isinstance(size, str)]
    names.sort(key=layout.sizes.__getitem__)
    return [(Derived("-", longer, name), 1, UNBOUNDED) for name, longer in pairwise(names)]


def _between(extent: int, span: range, fixed: Collection[int]) -> tuple[int, int]:
    """The ends of the part of `span` around `extent` that has none of the fixed extents."""
    above, below = (n - 1 for n in fixed if n > extent), (n + 1 for n in fixed if n < extent)
    return max([span[0], *below]), min([span[-1], *above])


def size_class(extent: int) -> range:
    above = bisect_right(_CLASSES, extent)
    return range(_CLASSES[above - 1], _CLASSES[above])


def _strides(
    array: Array, shape: list[Size], names: dict[int, str], named: Collection[int]
) -> tuple[Size, ...] | None:
    if array.flags.c_contiguous:
        return None
    strides: list[Size] = [0] * array.ndim
    continued: dict[int, Size] = {}
    for axis in inner_first(array):
        stride = array.strides[axis]
        if stride in continued:
            strides[axis] = continued[stride]
        elif abs(stride) <= (1 if axis in named else SMALL_STRIDE) * array.itemsize:
            strides[axis] = stride
        else:
            strides[axis] = names.setdefault(stride, f"s{len(names)}")
        for sign in (1, -1):
            continued[sign * stride * array.shape[axis]] = product(sign, strides[axis], shape[axis])
    return tuple(strides)


def _bytes_touched(array: ArrayType) -> Size:
    axes = zip(array.shape, array.byte_strides, strict=True)
    return product(array.element.size, *(extent for extent, stride in axes if stride != 0))


def distinct_elements(array: Array, type: ArrayType) -> list[Condition]:
    """Under which an array of this type, like this one, does not overlap itself."""
    if type.strides is None or not array.size:
        return []
    conditions: list[Condition] = []
    less_span: list[Size] = [-array.itemsize]  # the terms of what the inner axes cover, negated
    for axis in inner_first(array):
        step = product(1 if array.strides[axis] > 0 else -1, type.strides[axis])
        conditions.append((total([step, *less_span]), 0, UNBOUNDED))
        less_span += product(-1, step, type.shape[axis]), step
    return conditions
