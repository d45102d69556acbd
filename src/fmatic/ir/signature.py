"""How a function looks from outside: what the call entry checks and a C header declares.

The function's parameters are the arguments in order (a pointer for an array, the value for a
scalar, two values for a complex scalar), then a pointer for each result, then an i64 for each
name in `Signature.names`. A lone real scalar result is returned instead.
"""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum

from fmatic.ir import types
from fmatic.ir.core import Module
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


@dataclass(frozen=True, slots=True)
class Derived:
    """A size computed from two others by `+`, `-`, `*`, `//`, `min` or `max`."""

    operator: str
    left: Size
    right: Size


Size = int | str | Derived  # a name is a run-time value, read from the first argument that has it


@dataclass(frozen=True, slots=True)
class ArrayType:
    element: Element
    shape: tuple[Size, ...]
    strides: tuple[Size, ...] | None = None  # in bytes; None is C order


@dataclass(frozen=True, slots=True)
class Argument:
    name: str
    type: ArrayType | Element
    written: bool = False


@dataclass(frozen=True, slots=True)
class Signature:
    name: str  # of the function in the module
    arguments: tuple[Argument, ...]
    results: tuple[Argument, ...] = ()

    @property
    def names(self) -> tuple[str, ...]:
        """The run-time extents and strides, in order of first appearance."""
        arrays = (a.type for a in self.arguments + self.results if isinstance(a.type, ArrayType))
        sizes = (size for array in arrays for size in array.shape + (array.strides or ()))
        return tuple(dict.fromkeys(size for size in sizes if isinstance(size, str)))


@dataclass(frozen=True, slots=True)
class Program:
    """What every front end gives."""

    module: Module
    signature: Signature
