"""How a function looks from outside: what the call entry checks and a C header declares.

The function's parameters are the arguments in order (a pointer for an array, the value for a
scalar, two values for a complex scalar), then a pointer for each result, then an i64 for each
name in `Signature.names`. A lone real scalar result is returned instead.

The pointer for a `computed` result is to a record that the function fills in: the address of the
elements, and an i64 for each extent. The caller gives that address to `free`, even after a failure.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from enum import Enum
from functools import partial, reduce

from fmatic.ir import types
from fmatic.ir.core import Module
from fmatic.ir.records import record
from fmatic.ir.types import Type


class Element(Enum):
    """An element type as users name it: NumPy's name, and the IR type of each part in memory."""

    f16 = ("float16", types.F16)
    bf16 = ("bfloat16", types.BF16)
    f32 = ("float32", types.F32)
    f64 = ("float64", types.F64)
    c64 = ("complex64", types.F32)
    c128 = ("complex128", types.F64)
    i8 = ("int8", types.I8)
    i16 = ("int16", types.I16)
    i32 = ("int32", types.I32)
    i64 = ("int64", types.I64)
    u8 = ("uint8", types.I8)
    u16 = ("uint16", types.I16)
    u32 = ("uint32", types.I32)
    u64 = ("uint64", types.I64)
    bool = ("bool", types.I8)

    def __init__(self, numpy_name: str, part: Type) -> None:
        self.numpy_name = numpy_name
        self.part = part
        self.parts = 2 if numpy_name.startswith("complex") else 1
        self.size = part.size * self.parts


@record
class Derived:
    """A size computed from two others by `+`, `-`, `*`, `//`, `min` or `max`."""

    operator: str
    left: Size
    right: Size


Size = int | str | Derived  # a name is a run-time value, read from the first argument that has it

SMALL_EXTENT = 96  # up to which an extent is compiled in, unless it keeps changing
# One specialisation serves extents on one side of this only, so an estimate tells the side.
LONG_EXTENT = 4096

OPERATORS: dict[str, Callable[[int, int], int]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "//": operator.floordiv,  # by a positive size
    "min": min,
    "max": max,
}


def evaluate(size: Size, values: Mapping[str, int]) -> int:
    if isinstance(size, Derived):
        return OPERATORS[size.operator](evaluate(size.left, values), evaluate(size.right, values))
    return values[size] if isinstance(size, str) else size


def names_in(size: Size) -> list[str]:
    if isinstance(size, Derived):
        return names_in(size.left) + names_in(size.right)
    return [size] if isinstance(size, str) else []


def spelt_size(size: Size, name: Callable[[str], str] = str) -> str:
    """As Python would write it."""
    if not isinstance(size, Derived):
        return name(size) if isinstance(size, str) else str(size)
    left, right = spelt_size(size.left, name), spelt_size(size.right, name)
    if size.operator.isalpha():
        return f"{size.operator}({left}, {right})"
    return f"({left} {size.operator} {right})"


def product(*sizes: Size) -> Size:
    """In one form whatever the order of the factors, so that equal products compare equal."""
    scale, unknown, pending = 1, [], list(sizes)
    while pending:
        size = pending.pop()
        if isinstance(size, int):
            scale *= size
        elif isinstance(size, Derived) and size.operator == "*":
            pending += size.left, size.right
        else:
            unknown.append(size)
    if not unknown or scale == 0:
        return scale
    result, *others = sorted(unknown, key=str)
    for factor in others if scale == 1 else [*others, scale]:
        result = Derived("*", result, factor)
    return result


def total(terms: Iterable[Size]) -> Size:
    """The sum of products, with like terms gathered."""
    scales: dict[Size, int] = {}
    for term in terms:
        unknown, scale = (1, term) if isinstance(term, int) else (term, 1)
        if isinstance(term, Derived) and term.operator == "*" and isinstance(term.right, int):
            unknown, scale = term.left, term.right
        scales[unknown] = scales.get(unknown, 0) + scale
    parts = [product(unknown, scale) for unknown, scale in scales.items() if scale]
    return reduce(partial(Derived, "+"), parts) if parts else 0


@record
class ArrayType:
    element: Element
    shape: tuple[Size, ...]
    strides: tuple[Size, ...] | None = None  # in bytes; None is C order

    @property
    def byte_strides(self) -> tuple[Size, ...]:
        """The strides, spelt out for C order too. That of an extent of 1 means nothing."""
        if self.strides is not None:
            return self.strides
        axes = range(len(self.shape))
        return tuple(product(self.element.size, *self.shape[axis + 1 :]) for axis in axes)


def dense(element: Element, shape: Sequence[Size], order: Sequence[int]) -> ArrayType:
    """An array without gaps, as every result is, whose axes lie in `order`, outermost first."""
    if list(order) == sorted(order):
        return ArrayType(element, tuple(shape))
    strides = ArrayType(element, tuple(shape[axis] for axis in order)).byte_strides
    return ArrayType(element, tuple(shape), tuple(strides[order.index(a)] for a in sorted(order)))


@record
class Argument:
    name: str
    type: ArrayType | Element
    written: bool = False
    weak: bool = False  # a scalar that is Python's own bool, int, float or complex
    bare: bool = False  # a pointer into any contiguous array: the `ArrayType` says nothing
    size: str = ""  # of an integer: the name of the run-time extent that it equals
    computed: bool = False  # a result whose extents the function finds. In its type they are 0.


@record
class Signature:
    name: str  # of the function in the module
    arguments: tuple[Argument, ...]
    results: tuple[Argument, ...] = ()

    @property
    def names(self) -> tuple[str, ...]:
        """The run-time extents and strides, in order of first appearance, integers' first."""
        arrays = (a.type for a in self.arguments + self.results if isinstance(a.type, ArrayType))
        sizes = (size for array in arrays for size in array.shape + (array.strides or ()))
        integers = (argument.size for argument in self.arguments if argument.size)
        return tuple(dict.fromkeys(x for x in (*integers, *sizes) if isinstance(x, str)))


@record
class Program:
    """What every front end gives."""

    module: Module
    signature: Signature
    linker: Callable[[str], int] | None = None  # finds outside symbols, in place of the process
