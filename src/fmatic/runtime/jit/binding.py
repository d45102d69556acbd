"""Matches values to a signature, and says clearly what does not fit."""

from __future__ import annotations

import operator
from collections.abc import Sequence

import numpy as np

from fmatic.ir.plain import require_plain
from fmatic.ir.signature import Argument, ArrayType, Element, Size, evaluate, spelt_size
from fmatic.runtime.arrays import Array, dtype_of, element_of, self_overlapping


def bind_sizes(arrays: Sequence[tuple[Argument, object]]) -> dict[str, int]:
    """The value of each name, once every array is seen to have its argument's type."""
    sizes: dict[str, int] = {}
    typed: list[tuple[str, ArrayType, Array]] = []
    for argument, value in arrays:
        type = argument.type
        assert isinstance(type, ArrayType)
        array = _checked_array(argument, type, value)
        if not argument.bare:
            typed.append((argument.name, type, array))
            _learn(sizes, type.shape, array.shape)
    # The stride of an axis with one element means nothing, so any other is believed first.
    for _, type, array in typed:
        _learn(sizes, *_meaningful_strides(type, array))
    for _, type, array in typed:
        _learn(sizes, type.strides or (), array.strides)
    for name, type, array in typed:
        _check_layout(name, type, array, sizes)
    return sizes


def _checked_array(argument: Argument, type: ArrayType, value: object) -> Array:
    name = argument.name
    if not isinstance(value, np.ndarray):
        raise TypeError(f"`{name}` must be a NumPy array, not {value.__class__.__name__}")
    require_plain(f"`{name}`", value)
    if argument.bare:
        if value.dtype.hasobject:
            raise TypeError(f"`{name}` must hold numbers, not Python objects")
        if not value.flags.forc:
            raise ValueError(f"`{name}` must be contiguous; pass np.ascontiguousarray({name})")
    elif element_of(value.dtype) is not type.element:
        raise TypeError(f"`{name}` must have dtype {type.element.numpy_name}, not {value.dtype}")
    elif value.ndim != len(type.shape):
        raise ValueError(f"`{name}` must have shape {_spelt(type.shape)}, not {value.shape}")
    if argument.written and not value.flags.writeable:
        raise ValueError(f"assignment destination `{name}` is read-only")
    if argument.written and self_overlapping(value):
        raise ValueError(f"`{name}` is written, so its elements must not overlap each other")
    return value


def _learn(sizes: dict[str, int], expected: Sequence[Size], actual: Sequence[int]) -> None:
    for size, value in zip(expected, actual, strict=False):
        if isinstance(size, str):
            sizes.setdefault(size, value)


def _meaningful_strides(type: ArrayType, array: Array) -> tuple[list[Size], list[int]]:
    axes = [axis for axis, extent in enumerate(array.shape) if extent > 1 and array.size]
    strides = type.byte_strides
    return [strides[axis] for axis in axes], [array.strides[axis] for axis in axes]


def _check_layout(name: str, type: ArrayType, array: Array, sizes: dict[str, int]) -> None:
    shape = tuple([evaluate(size, sizes) for size in type.shape])
    if shape != array.shape:
        wanted = _spelt(type.shape) + ("" if shape == type.shape else f", here {shape}")
        raise ValueError(f"`{name}` must have shape {wanted}, not {array.shape}")
    if type.strides is None:
        if not array.flags.c_contiguous:
            raise ValueError(f"`{name}` must be in C order; pass np.ascontiguousarray({name})")
        return
    expected, actual = _meaningful_strides(type, array)
    if [evaluate(size, sizes) for size in expected] != actual:
        strides = tuple(evaluate(size, sizes) for size in type.strides)
        raise ValueError(f"`{name}` must have strides {strides}, not {array.strides}")


def _spelt(shape: Sequence[Size]) -> str:
    return f"({', '.join(map(spelt_size, shape))}{',' * (len(shape) == 1)})"


_PYTHON_KINDS = {bool: "b", int: "i", float: "f", complex: "c"}
# The kinds of number that each kind of parameter takes. bfloat16 calls its kind "V".
_TAKES = {"b": "b", "i": "biu", "u": "biu", "f": "biufV", "V": "biufV", "c": "biufVc"}


def scalar_bytes(name: str, element: Element, value: object) -> bytes:
    """`value` as it lies in memory. It may be rounded, but not changed to a lower kind."""
    dtype = dtype_of(element)
    if isinstance(value, (np.generic, np.ndarray)):
        kind = value.dtype.kind if not value.ndim and element_of(value.dtype) else None
    else:
        kind = next((k for cls, k in _PYTHON_KINDS.items() if isinstance(value, cls)), None)
    if kind is None or kind not in _TAKES[dtype.kind]:
        found = value.__class__.__name__
        raise TypeError(f"`{name}` must be a scalar of type {element.numpy_name}, not {found}")
    if dtype.kind not in "iu":
        with np.errstate(all="ignore"):
            return np.array(value).astype(dtype).tobytes()
    number = operator.index(np.asarray(value).item())
    try:
        return number.to_bytes(element.size, "little", signed=dtype.kind == "i")
    except OverflowError:
        raise OverflowError(f"`{name}` is {number}, out of bounds for {dtype}") from None
