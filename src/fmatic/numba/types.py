"""Numba's names for types, as signatures spell them: `float64(float32[:, ::1], int64)`."""

from __future__ import annotations

import ast
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Signature:
    return_type: Type
    args: tuple[Type, ...]


@dataclass(frozen=True)
class Type:
    """On its own, one that a signature does not hold its argument to, such as a tuple's."""

    name: str

    def __call__(self, *args: Any) -> Any:
        """A signature, or of a number, that number in this type."""
        if all(isinstance(arg, Type) for arg in args):
            return Signature(self, args)
        return np.asarray(*args).astype(self.name)[()]

    def __getitem__(self, axes: slice | tuple[slice, ...]) -> Array:
        return Array(self, len(axes) if isinstance(axes, tuple) else 1)

    def __repr__(self) -> str:
        return self.name


class Array(Type):
    """Any layout is taken, whichever the signature names."""

    dtype: Type
    ndim: int

    def __init__(
        self,
        dtype: Type,
        ndim: int,
        layout: str = "A",
        readonly: bool = False,
        aligned: bool = True,
    ) -> None:
        super().__init__(f"{dtype}[{', '.join(':' * ndim)}]")
        vars(self).update(dtype=dtype, ndim=ndim)


def UniTuple(dtype: Type, count: int) -> Type:
    return Tuple([dtype] * count)


def Tuple(types: list[Type] | tuple[Type, ...]) -> Type:
    made = Type(f"Tuple({tuple(types)})")
    vars(made).update(types=tuple(types))
    return made


def ListType(item: Type) -> Type:
    return Type(f"ListType({item})")


def optional(item: Type) -> Type:
    return Type(f"optional({item})")


def Omitted(default: object) -> Type:
    return Type(f"Omitted({default!r})")


def from_dtype(dtype: Any) -> Type:
    return Type(np.dtype(dtype).name)


def typeof(value: object) -> Type:
    if isinstance(value, np.ndarray):
        return Array(from_dtype(value.dtype), value.ndim)
    if isinstance(value, (int, float, complex, np.generic)):
        return from_dtype(type(value))
    return Type(type(value).__name__)


void = none = Type("none")
boolean = bool_ = b1 = Type("bool")
int8 = i1 = char = Type("int8")
int16 = i2 = short = Type("int16")
int32 = i4 = intc = Type("int32")
int64 = i8 = intp = int_ = long_ = Type("int64")
uint8 = u1 = byte = uchar = Type("uint8")
uint16 = u2 = ushort = Type("uint16")
uint32 = u4 = uintc = Type("uint32")
uint64 = u8 = uintp = uint = ulong = Type("uint64")
float32 = f4 = Type("float32")
float64 = f8 = double = Type("float64")
complex64 = c8 = Type("complex64")
complex128 = c16 = Type("complex128")

NAMED: dict[str, Any] = {name: x for name, x in {**globals()}.items() if isinstance(x, Type)}
NAMED |= {x.__name__: x for x in (Array, ListType, Omitted, Tuple, UniTuple, optional)}


def parsed(text: str) -> Any:
    """The type, signature or tuple of types that `text` spells. Nothing in it is executed."""

    def read(node: ast.expr) -> Any:
        match node:
            case ast.Name(id=name) | ast.Attribute(attr=name) if name in NAMED:
                return NAMED[name]
            case ast.Constant(value=value):
                return value
            case ast.Slice():
                return slice(None)
            case ast.Tuple(elts=items) | ast.List(elts=items):
                return tuple(map(read, items))
            case ast.Subscript(value=element, slice=axes):
                return read(element)[read(axes)]
            case ast.Call(func=function, args=args, keywords=named):
                return read(function)(
                    *map(read, args), **{str(x.arg): read(x.value) for x in named}
                )
        raise ValueError(f"`{ast.unparse(node)}` is no type")

    try:
        return read(ast.parse(text.strip(), mode="eval").body)
    except (SyntaxError, TypeError, ValueError) as error:
        raise ValueError(f"{text!r} is not a signature that fmatic.numba takes: {error}") from None
