"""The warnings that NumPy gives for operators on its integer scalars. Its arrays give none."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from fmatic.analysis.intervals import arithmetic, signed_limits
from fmatic.frontends.python.numbers.integers import Test, fits_signed, note_risk
from fmatic.frontends.python.values.emitter import Emitter
from fmatic.frontends.python.values.kinds import Scalar
from fmatic.frontends.python.values.ledger import Risk
from fmatic.frontends.python.values.scalars import KINDS, interval_of, limits, literal
from fmatic.ir import ops
from fmatic.ir.builder import Builder
from fmatic.ir.core import FLAGGED, Site, Value
from fmatic.ir.ops import Opcode
from fmatic.ir.terms import Term
from fmatic.ir.types import I32, I64

_ARITHMETIC = {"add": ops.ADD, "subtract": ops.SUB, "multiply": ops.MUL, "negative": ops.SUB}
OPERATORS = {*_ARITHMETIC, "absolute", "floor_divide", "remainder"}


def warned(e: Emitter, name: str, operands: Sequence[Scalar], result: Scalar) -> Scalar:
    """`result`, with a note of when it comes with a warning. All have one type."""
    element, value = result.element, result.value
    a, b = [literal(element, 0), *operands][-2:]
    x, y, least = interval_of(e, a), interval_of(e, b), limits(element)[0]

    def noted(event: str, fits: Test, code: Opcode | None = None) -> Value:
        if event not in e.ledger.warns:
            return value
        site = Site("warning", f"{FLAGGED[event]} encountered in scalar {name}", e.location)
        risk = Risk(site, fits, (code, a.value, b.value) if code else None)
        return note_risk(e, value, (a.value, b.value), risk)

    if name in ("floor_divide", "remainder") and y.low <= 0 <= y.high:
        value = noted("divide", lambda builder: builder.integer(ops.NE, b.value, 0))
    if element.part is I64:  # a test on every sum would cost more than so rare a warning is worth
        return Scalar(element, value)
    if name in _ARITHMETIC:
        code = _ARITHMETIC[name]
        if all(end in limits(element) for end in arithmetic(code, x, y)):
            return result
        is_signed = KINDS[element] == "i"
        fits = partial(fits_signed if is_signed else _fits_unsigned, code, a.value, b.value, value)
        value = noted("over", fits, code if is_signed else None)
    elif name == "absolute" and y.low == least < 0:
        value = noted("over", lambda builder: builder.integer(ops.NE, b.value, least))
    elif name == "floor_divide" and x.low == least and y.low <= -1 <= y.high:
        value = noted("over", partial(_has_quotient, a.value, b.value))
    return Scalar(element, value)


def _fits_unsigned(code: Opcode, a: Value, b: Value, result: Value, builder: Builder) -> Value:
    if code is not ops.MUL:
        return builder.apply(ops.ULE, *((a, result) if code is ops.ADD else (b, a)))
    wide = I64 if a.type is I32 else I32
    x, y = (Term(builder, value).convert(ops.ZEXT, wide) for value in (a, b))
    return x.apply(ops.ULT, x * y, 1 << a.type.bits).value


def _has_quotient(a: Value, b: Value, builder: Builder) -> Value:
    return (
        Term(builder, a).differs(signed_limits(a.type).low) | Term(builder, b).differs(-1)
    ).value
