"""The `arith` and `math` dialects, row by row."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import partial

from xdsl.dialects import builtin
from xdsl.ir import Operation

from fmatic.frontends.mlir import attributes as attrs
from fmatic.frontends.mlir.formulas import OPERATION_NAMES
from fmatic.frontends.mlir.tensors import operations
from fmatic.frontends.mlir.tensors.values import is_tensor
from fmatic.frontends.mlir.text.formats import FLOAT_PREDICATES, INTEGER_PREDICATES
from fmatic.frontends.mlir.text.syntax import INDEX_ARITHMETIC
from fmatic.frontends.mlir.translation import Data, Handler, Translation
from fmatic.ir.core import constant, constant_from_bytes
from fmatic.ir.errors import CompileError
from fmatic.ir.types import BOOL


def elementwise(t: Translation, op: Operation, name: str = "") -> Data:
    flags = attrs.flags_of(op)
    rows = zip(*map(t.rows, op.operands), strict=True)
    return [[t.b.compute(name or op.name, *row, flags=flags) for row in rows]]


def _compare(predicates: Sequence[str], t: Translation, op: Operation) -> Data:
    return elementwise(t, op, predicates[attrs.integer(op, "predicate")])


def _pair(names: Sequence[str], t: Translation, op: Operation) -> Data:
    return [result for name in names for result in elementwise(t, op, name)]


def _extended(names: Sequence[str], t: Translation, op: Operation) -> Data:
    if attrs.element_of(op.operands[0].type) is BOOL:
        raise CompileError("operands of `i1` are not supported")
    return _pair(names, t, op)


def _compare_indices(t: Translation, op: Operation) -> Data:
    return elementwise(t, op, re.findall(r"\w+", str(attrs.optional(op, "pred")))[-1])


def _cast(signed: bool, t: Translation, op: Operation) -> Data:
    if attrs.optional(op, "roundingmode") and attrs.integer(op, "roundingmode"):
        raise CompileError("only rounding to nearest even is supported")
    element = attrs.element_of(op.results[0].type)
    flags = attrs.flags_of(op)
    return [[t.b.cast(row, element, signed, flags) for row in t.rows(op.operands[0])]]


def _bitcast(t: Translation, op: Operation) -> Data:
    types = attrs.row_types(op.results[0].type)
    return [[t.b.bitcast(*pair) for pair in zip(t.rows(op.operands[0]), types, strict=True)]]


def _select(t: Translation, op: Operation) -> Data:
    conditions = t.rows(op.operands[0])
    yes, no = t.flatten(op.operands[1:2]), t.flatten(op.operands[2:])
    if len(conditions) == 1:
        conditions = conditions * len(yes)
    chosen = [t.b.choose(*row) for row in zip(conditions, yes, no, strict=True)]
    return t.rebuild(chosen, op.result_types)


def _constant(t: Translation, op: Operation) -> Data:
    value, type = attrs.optional(op, "value"), op.results[0].type
    if isinstance(type, builtin.TensorType):
        shape = [extent or 0 for extent in attrs.extents_of(type)]
        return [
            operations.constant_tensor(
                t, attrs.element_of(type), shape, attrs.dense_bytes(value, type)
            )
        ]
    types = attrs.row_types(type)
    if isinstance(value, (builtin.IntegerAttr, builtin.FloatAttr)):
        return [[constant(row, value.value.data) for row in types]]
    data = attrs.dense_bytes(value, type)
    size = len(data) // len(types)
    return [[constant_from_bytes(types[0], data[i : i + size]) for i in range(0, len(data), size)]]


def _poison(t: Translation, op: Operation) -> Data:
    return [[constant(row, 0) for row in attrs.row_types(op.results[0].type)]]


_SIGNED = "extf", "truncf", "extsi", "trunci", "sitofp", "fptosi", "index_cast"
_UNSIGNED = "extui", "uitofp", "fptoui", "index_castui"


def _also_on_tensors(handler: Handler, t: Translation, op: Operation) -> Data:
    return (operations.elementwise if any(map(is_tensor, op.operands)) else handler)(t, op)


_ON_ROWS: dict[str, Handler] = {
    **dict.fromkeys(OPERATION_NAMES, elementwise),
    **{f"arith.{name}": partial(_cast, name in _SIGNED) for name in _SIGNED + _UNSIGNED},
    "arith.cmpi": partial(_compare, INTEGER_PREDICATES),
    "arith.cmpf": partial(_compare, [f"f.{name}" for name in FLOAT_PREDICATES]),
    "arith.bitcast": _bitcast,
    "arith.select": _select,
    "arith.constant": _constant,
    "math.sincos": partial(_pair, ("math.sin", "math.cos")),
    "arith.addui_extended": partial(_extended, ("arith.addi", "carry")),
    "arith.mulsi_extended": partial(_extended, ("arith.muli", "signed high")),
    "arith.mului_extended": partial(_extended, ("arith.muli", "unsigned high")),
    # MLIR's own passes mix the `index` dialect in. Its arithmetic is that of `arith`.
    **{f"index.{name}": partial(elementwise, name=f"arith.{name}i") for name in INDEX_ARITHMETIC},
    "index.cmp": _compare_indices,
    "index.casts": partial(_cast, True),
    "index.castu": partial(_cast, False),
    "index.constant": _constant,
    "index.bool.constant": _constant,
    "ub.poison": _poison,
    "vector.bitcast": _bitcast,
    "vector.fma": partial(elementwise, name="math.fma"),
}
HANDLERS: dict[str, Handler] = {name: partial(_also_on_tensors, x) for name, x in _ON_ROWS.items()}
