"""Orders an einsum's axes as they lie in memory, and merges those that continue each other.

That changes the order of sums, so where items are small only the stack axes are touched.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from math import prod

from fmatic.frontends.einsum.subscripts import Label, Subscripts, is_stack_axis
from fmatic.ir.parameters import batch_axes
from fmatic.ir.records import NamedTuple
from fmatic.ir.signature import ArrayType, Element, Size, total


class _Axis(NamedTuple):
    label: Label
    extent: Size
    stride: Size


def in_memory_order(
    subscripts: Subscripts,
    types: Sequence[ArrayType],
    extents: Mapping[Label, Size],
    typical: Callable[[Size], int],
    small_items: bool,
    apart: Collection[Label] = (),
) -> tuple[Subscripts, list[ArrayType]]:
    """The same einsum, over other views of the same arrays. The last type is the result's.

    `typical` gives the value of a size in a typical call. The axes in `apart` are never merged.
    """
    if 0 in extents.values():  # the strides of an empty array mean nothing
        return subscripts, list(types)
    arrays = [
        list(map(_Axis, term, type.shape, type.byte_strides))
        for term, type in zip([*subscripts.inputs, subscripts.output], types, strict=True)
    ]
    largest_first = sorted(arrays[:-1], key=lambda axes: -prod(typical(a.extent) for a in axes))

    def outermost_first(axes: Sequence[_Axis]) -> list[_Axis]:
        return sorted(axes, key=lambda axis: -abs(typical(axis.stride)))

    labels = dict.fromkeys(
        axis.label for axes in (arrays[-1], *largest_first) for axis in outermost_first(axes)
    )
    labels = {label: None for label in labels if label not in apart}
    if small_items:
        arrays = _merged(arrays, {x: extents[x] for x in labels if is_stack_axis(x)})
    else:
        for kept in (True, False):
            group = {x: extents[x] for x in labels if (x in subscripts.output) == kept}
            arrays = _merged(arrays, group)
        arrays = list(map(outermost_first, arrays))
    *inputs, output = (tuple(axis.label for axis in axes) for axes in arrays)
    batch = tuple(x for x in subscripts.batch if small_items and x in output)
    return subscripts._replace(inputs=tuple(inputs), output=output, batch=batch), [
        ArrayType(type.element, tuple(a.extent for a in axes), tuple(a.stride for a in axes))
        for type, axes in zip(types, arrays, strict=True)
    ]


def _merged(arrays: Sequence[Sequence[_Axis]], group: Mapping[Label, Size]) -> list[list[_Axis]]:
    """The fewest axes that do for the group's, put first in each array that moves along them."""

    def stride(axes: Sequence[_Axis], label: Label) -> Size:
        return total(axis.stride for axis in axes if axis.label == label and axis.extent != 1)

    shape = tuple(group.values())
    stacks = [ArrayType(Element.u8, shape, tuple(stride(a, x) for x in group)) for a in arrays]
    merged = batch_axes(shape, [(stack, len(shape)) for stack in stacks])
    names = sorted(group, key=lambda label: group[label] == 1)  # an axis of one step is dropped
    return [
        [
            _Axis(label, count, strides[position])
            for label, (count, strides) in zip(names, merged, strict=False)
            # An axis along which no operand moves must still be counted.
            if strides[position] != 0 or (position == 0 and not any(strides[:-1]))
        ]
        + [axis for axis in axes if axis.label not in group]
        for position, axes in enumerate(arrays)
    ]
