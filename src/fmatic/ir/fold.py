"""Evaluates a pure operation, for the interpreter and for constant folding alike."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from fmatic.ir import ops
from fmatic.ir.core import Constant, Op, constant_from_bytes
from fmatic.ir.evaluate import DTYPES, Lanes, round_to, widen


def evaluate(op: Op, operands: Sequence[Lanes]) -> Lanes:
    """The result's lanes. The caller silences NumPy's floating-point warnings."""
    code, type = op.code, op.result.type
    assert code.evaluate is not None
    if code is ops.BITCAST:
        return code.evaluate(operands[0]).view(DTYPES[type.element])
    if code is ops.FCONVERT:
        return round_to(widen(operands[0], op.operands[0].type.element), type.element)
    if code is ops.SPLAT:
        return operands[0].repeat(type.lanes)
    if code is ops.MATH:
        lanes = code.evaluate(op.attr, *operands)
    elif op.attr is None:
        lanes = code.evaluate(*operands)
    else:
        lanes = code.evaluate(*operands, op.attr)
    return lanes.astype(DTYPES[type.element], copy=False)


def fold(op: Op) -> Constant | None:
    """The value of an operation on constants, if compiled code would give exactly that."""
    if op.code.evaluate is None or op.code is ops.MATH or op.code is ops.FENCE:
        return None
    operands = []
    for operand in op.operands:
        if type(operand) is not Constant:
            return None
        operands.append(operand.lanes)
    with np.errstate(all="ignore"):
        return constant_from_bytes(op.result.type, evaluate(op, operands).tobytes())
