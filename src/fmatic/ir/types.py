"""Types. Each is made once, so `is` compares them.

Integers have no sign of their own: an operation says how it reads them. `f16` and `bf16` are
storage types, which are moved and converted but take no arithmetic. `bool` never lies in memory.
"""

from __future__ import annotations


class Type:
    """A scalar, or a vector of two or more scalars."""

    __slots__ = ("bits", "element", "is_float", "is_int", "lanes", "name", "size")

    def __init__(self, name: str, bits: int, element: Type | None = None, lanes: int = 1) -> None:
        self.name = name
        self.element: Type = element or self
        self.lanes = lanes
        self.bits = bits  # of one lane
        self.size = bits * lanes // 8  # bytes of the whole
        self.is_float: bool = "f" in self.element.name
        self.is_int: bool = self.element.name.startswith("i")

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[object, tuple[str]]:
        return named, (self.name,)


BOOL = Type("bool", 1)
I8 = Type("i8", 8)
I16 = Type("i16", 16)
I32 = Type("i32", 32)
I64 = Type("i64", 64)
F16 = Type("f16", 16)
BF16 = Type("bf16", 16)
F32 = Type("f32", 32)
F64 = Type("f64", 64)
PTR = Type("ptr", 64)

SCALARS = {scalar.name: scalar for scalar in (BOOL, I8, I16, I32, I64, F16, BF16, F32, F64, PTR)}
INTEGERS = {integer.bits: integer for integer in (I8, I16, I32, I64)}

_vectors: dict[tuple[Type, int], Type] = {}


def vector(element: Type, lanes: int) -> Type:
    """The type of `lanes` elements. One lane is the scalar itself."""
    if lanes == 1:
        return element
    found = _vectors.get((element, lanes))
    if found is None:
        made = Type(f"{element.name}x{lanes}", element.bits, element, lanes)
        found = _vectors.setdefault((element, lanes), made)
    return found


def named(name: str) -> Type:
    """The type that prints as `name`, such as `f32` or `f64x4`."""
    element, _, lanes = name.partition("x")
    return vector(SCALARS[element], int(lanes or 1))
