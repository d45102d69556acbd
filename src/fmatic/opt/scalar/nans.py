"""NaN analysis: finds the roundings to bf16 that need no test for NaN.

    y[i] = to_bf16(widen(a[i]) * widen(b[i]))   →   the same, marked `nanfits`

Rounding adds to a float's bits, which can carry a NaN over into a zero or leave it an infinity.
But a CPU's arithmetic gives either an operand's NaN or one whose low half is clear. So whatever is
computed from bf16 values alone has NaNs that bf16 holds exactly.
"""

from __future__ import annotations

from collections import defaultdict
from math import isnan

from fmatic.ir import ops
from fmatic.ir.core import Constant, Flags, Function, Op, Value
from fmatic.ir.types import BF16, F32

_ARITHMETIC = (ops.FADD, ops.FSUB, ops.FMUL, ops.FMA, ops.FMULADD)


def mark_fitting_nans(function: Function) -> None:
    operations = list(function.body.walk())
    conversions = [op for op in operations if op.code is ops.FCONVERT]
    roundings = [op for op in conversions if _elements(op) == (F32, BF16)]
    if not roundings:
        return
    # Only arithmetic quietens a NaN, so a value that was merely widened is no candidate.
    sources = _sources(operations)
    widened = {op.result for op in conversions if _elements(op) == (BF16, F32)}
    users: dict[Value, list[Value]] = defaultdict(list)
    for result, operands in sources.items():
        for value in operands:
            if value not in widened or not (result.op and result.op.code in _ARITHMETIC):
                users[value].append(result)
    pending = [value for value in users if value not in sources and not _is_number(value)]
    while pending:
        pending += [user for user in users[pending.pop()] if sources.pop(user, None)]
    for op in roundings:
        if op.operands[0] in sources:
            op.flags |= Flags.NANFITS


def _elements(op: Op) -> tuple[object, object]:
    return op.operands[0].type.element, op.result.type.element


def _is_number(value: Value) -> bool:
    return isinstance(value, Constant) and not any(map(isnan, value.values))


def _sources(operations: list[Op]) -> dict[Value, tuple[Value, ...]]:
    """Where each sum, product or carried value may get a NaN from."""
    sources: dict[Value, tuple[Value, ...]] = {}
    for op in operations:
        if op.code in _ARITHMETIC:
            sources[op.result] = op.operands
        elif op.code is ops.FOR and (body := op.regions[0]).ops[-1].code is ops.YIELD:
            ends = list(zip(op.operands[1:], body.ops[-1].operands, strict=True))
            sources.update(zip(op.results, ends, strict=True))
            sources.update(zip(body.params[1:], ends, strict=True))
    return sources
