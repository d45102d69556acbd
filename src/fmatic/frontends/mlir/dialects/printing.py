"""`vector.print`, by the C library's `printf`, in the format of MLIR's own runtime."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from xdsl.dialects.builtin import StringAttr, VectorType
from xdsl.ir import Operation

from fmatic.frontends.mlir import attributes as attrs
from fmatic.frontends.mlir.translation import Data, Handler, Translation
from fmatic.ir import ops
from fmatic.ir.core import Passing, Role, Symbol, Table, Value, constant
from fmatic.ir.types import BOOL, F64, I64, PTR

_PUNCTUATION = {"no_punctuation": "", "newline": "\n", "comma": ", ", "open": "( ", "close": " )"}


def _pattern(shape: Sequence[int]) -> str:
    return f"( {', '.join([_pattern(shape[1:])] * shape[0])} )" if shape else "%"


def _printf(t: Translation, format: str, value: Value) -> None:
    operands = Symbol("printf"), Table(format.encode() + b"\0"), value
    t.b.op(ops.CALL, operands, (), Passing((Role.PLAIN, Role.VARIADIC)))


def _lanes(t: Translation, op: Operation) -> Iterator[tuple[str, Value]]:
    b, (operand,) = t.b, op.operands
    element = attrs.element_of(operand.type)
    scalar = str(attrs.scalar_of(operand.type))
    is_signed = element is not BOOL and not scalar.startswith(("ui", "index"))
    spelling = "%g" if element.is_float else "%lld" if is_signed else "%llu"
    for row in t.rows(operand):
        for lane in range(row.type.lanes):
            yield (
                spelling,
                b.cast(b.extract(row, lane), F64 if element.is_float else I64, is_signed),
            )


def _print(t: Translation, op: Operation) -> Data:
    ending = _PUNCTUATION[(attrs.words(attrs.optional(op, "punctuation")) or ["newline"])[-1]]
    if isinstance(text := attrs.optional(op, "stringLiteral"), StringAttr):
        ending = text.data
    if op.operands:
        type = op.operands[0].type
        shape = attrs.shape_of(type) or (1,) * isinstance(type, VectorType)
        *befores, last = _pattern(shape).split("%")
        for before, (spelling, value) in zip(befores, _lanes(t, op), strict=True):
            _printf(t, before + spelling, value)
        ending = last + ending
    _printf(t, "%s", Table(ending.encode() + b"\0"))
    t.b.call(Symbol("fflush"), [constant(PTR, 0)])
    return ()


HANDLERS: dict[str, Handler] = {"vector.print": _print}
