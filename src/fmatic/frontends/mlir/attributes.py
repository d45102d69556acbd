"""MLIR's types and attributes, in fmatic's terms."""

from __future__ import annotations

import re
from math import prod
from typing import TypeVar

import numpy as np
from xdsl.dialects import builtin
from xdsl.dialects.builtin import DYNAMIC_INDEX, MemRefType, TensorType, VectorType
from xdsl.ir import Attribute, Operation
from xdsl.ir.affine import AffineBinaryOpExpr, AffineBinaryOpKind, AffineMap

from fmatic.frontends.flags import KEYWORDS
from fmatic.frontends.mlir.text.source import lowering_advice
from fmatic.ir import types
from fmatic.ir.core import STRICT, Flags
from fmatic.ir.errors import CompileError
from fmatic.ir.types import Type

MAX_LANES = 65536  # in one vector, all axes together

A = TypeVar("A", bound=Attribute)

_FIXED: dict[type, Type] = {
    builtin.IndexType: types.I64,
    builtin.Float16Type: types.F16,
    builtin.BFloat16Type: types.BF16,
    builtin.Float32Type: types.F32,
    builtin.Float64Type: types.F64,
}
_INTEGERS = {1: types.BOOL, **types.INTEGERS}


def scalar_of(type: Attribute) -> Attribute:
    while isinstance(type, (MemRefType, TensorType, VectorType)):
        type = type.element_type
    return type


def element_of(type: Attribute) -> Type:
    """That of a scalar, vector, memref or tensor."""
    scalar = scalar_of(type)
    if scalar.__class__ in _FIXED:
        return _FIXED[scalar.__class__]
    if isinstance(scalar, builtin.IntegerType) and scalar.bitwidth in _INTEGERS:
        return _INTEGERS[scalar.bitwidth]
    advice = lowering_advice(str(scalar).removeprefix("!"))
    raise CompileError(f"the type `{scalar}` is not supported", None, advice)


def is_buffer_view(type: Attribute) -> bool:
    return isinstance(type, builtin.UnregisteredAttr) and str(type) == "!hal.buffer_view"


def shape_of(type: Attribute) -> tuple[int, ...]:
    """That of a vector. A scalar has no axes."""
    if not isinstance(type, VectorType):
        return ()
    shape = type.get_shape()
    if type.get_num_scalable_dims():
        raise CompileError(f"the scalable type `{type}` is not supported")
    if not 0 < prod(shape) <= MAX_LANES:
        raise CompileError(f"`{type}` must have from 1 to {MAX_LANES:,} elements")
    return shape


def row_types(type: Attribute) -> list[Type]:
    """A scalar or vector is held as its rows, the slices along its last axis."""
    if isinstance(type, TensorType):
        raise CompileError(f"it cannot take or give the tensor `{type}`")
    if isinstance(type, builtin.UnregisteredAttr) and str(type) in ("!hal.fence", "!hal.device"):
        return []
    shape = shape_of(type)
    return [types.vector(element_of(type), prod(shape[-1:]))] * prod(shape[:-1])


def extents_of(type: Attribute) -> list[int | None]:
    """Those of a memref or tensor. The axes of an element that is a vector come last."""
    if isinstance(type, TensorType):
        if not isinstance(type.encoding, builtin.NoneAttr) or shape_of(type.element_type):
            raise CompileError(f"the type `{type}` is not supported")
    elif not isinstance(type, MemRefType):
        element_of(type)
        raise CompileError(f"it needs a memref, and has `{type}`")
    shape = *type.get_shape(), *shape_of(type.element_type)
    if prod(extent for extent in shape if extent > 0) >= 1 << 56:
        raise CompileError(f"`{type}` is larger than any memory")
    return [None if extent == DYNAMIC_INDEX else extent for extent in shape]


def layout_of(type: Attribute) -> tuple[list[int | None], int | None] | None:
    """A memref's strides and offset, in elements. None stands for C order."""
    if not isinstance(type, MemRefType) or isinstance(type.layout, builtin.NoneAttr):
        return None
    layout = type.layout
    if isinstance(layout, builtin.AffineMapAttr):
        if layout.data == AffineMap.identity(type.get_num_dims()):
            return None
        if len(layout.data.results) == 1 and not shape_of(type.element_type):
            return _linear_layout(layout.data, type)
    elif isinstance(layout, builtin.StridedLayoutAttr) and not shape_of(type.element_type):
        return list(layout.get_strides()), layout.get_offset()
    raise _unsupported_layout(type)


def _unsupported_layout(type: Attribute) -> CompileError:
    return CompileError(f"the layout of `{type}` is not supported", None, "Write `strided<...>`.")


def _linear_layout(map: AffineMap, type: Attribute) -> tuple[list[int | None], int | None]:
    """The older way to write strides, in which a symbol stands for `?`."""
    (place,) = map.results
    for term in place.dfs():
        if isinstance(term, AffineBinaryOpExpr) and term.kind is not AffineBinaryOpKind.Add:
            squares = term.lhs.used_dims() and term.rhs.used_dims()
            if squares or term.kind is not AffineBinaryOpKind.Mul:
                raise _unsupported_layout(type)

    def factors(symbols: list[int]) -> list[int]:
        axes = range(map.num_dims)
        *steps, start = (place.eval([int(a == b) for b in axes], symbols) for a in (*axes, -1))
        return [*(step - start for step in steps), start]

    # What changes with the symbols is not static.
    samples = [0] * map.num_symbols, [1009 ** (n + 1) for n in range(map.num_symbols)]
    *strides, offset = (
        x if x == y else None for x, y in zip(*(factors(s) for s in samples), strict=True)
    )
    return strides, offset


def dense_bytes(dense: Attribute | None, type: Attribute) -> bytes:
    """The elements of a dense attribute for a value of that type, as they lie in memory."""
    if not isinstance(dense, builtin.DenseIntOrFPElementsAttr):
        raise CompileError("its value must be a number, `dense<...>` or `dense_resource<...>`")
    is_array = isinstance(type, (MemRefType, TensorType))
    count = prod(n or 0 for n in extents_of(type)) if is_array else prod(shape_of(type))
    element, data = element_of(type), dense.data.data
    if element is types.BOOL:
        data = (np.frombuffer(data, "u1") & 1).tobytes()
    if len(data) != count * max(element.size, 1):
        raise CompileError(f"its value must have {count} elements")
    return data


def optional(op: Operation, name: str) -> Attribute | None:
    return op.properties.get(name, op.attributes.get(name))


def required(op: Operation, name: str, kind: type[A]) -> A:
    found = optional(op, name)
    if not isinstance(found, kind):
        raise CompileError(f"its attribute `{name}` is missing, or of the wrong kind")
    return found


def integer(op: Operation, name: str) -> int:
    value: int = required(op, name, builtin.IntegerAttr).value.data
    return value


def integers(found: Attribute | None) -> list[int]:
    """A list in any of its spellings. An absent one is empty."""
    if isinstance(found, (builtin.DenseArrayBase, builtin.DenseIntOrFPElementsAttr)):
        return [int(value) for value in found.get_values()]
    return [item.value.data for item in items(found) if isinstance(item, builtin.IntegerAttr)]


def listed(op: Operation, name: str) -> list[int]:
    return integers(optional(op, name))


def items(found: Attribute | None) -> tuple[Attribute, ...]:
    return found.data if isinstance(found, builtin.ArrayAttr) else ()


def affine_map(op: Operation, name: str) -> AffineMap:
    return required(op, name, builtin.AffineMapAttr).data


def affine_maps(op: Operation) -> list[AffineMap]:
    maps = items(optional(op, "indexing_maps"))
    return [found.data for found in maps if isinstance(found, builtin.AffineMapAttr)]


def words(found: Attribute | None) -> list[str]:
    """What a string or a dialect's enumeration spells."""
    if isinstance(found, builtin.UnregisteredAttr):
        return re.findall(r"\w+", found.value.data)
    return [found.data] if isinstance(found, builtin.StringAttr) else []


def reduced_axes(op: Operation) -> list[bool]:
    return [words(kind) == ["reduction"] for kind in items(optional(op, "iterator_types"))]


def flags_of(op: Operation) -> Flags:
    flags = STRICT
    for word in words(optional(op, "fastmath") or optional(op, "overflowFlags")):
        if word not in ("none", "nuw"):
            if word not in KEYWORDS:
                raise CompileError(f"`{word}` is not a flag")
            flags |= KEYWORDS[word]
    return flags
