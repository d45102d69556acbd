"""What selection rules on every CPU look for behind an operand."""

from __future__ import annotations

from fmatic.ir import ops
from fmatic.ir.core import TRUE, Constant, Op, Value


def produced_by(value: Value, code: ops.Opcode) -> Op | None:
    return value.op if value.op is not None and value.op.code is code else None


def uniform(value: Value) -> int | None:
    """What every lane of an integer or bool constant holds, if they agree."""
    if type(value) is Constant and len(set(value.values)) == 1:
        return int(value.values[0])
    return None


def is_zero(value: Value) -> bool:
    """Whether it is a constant with no bit set."""
    return isinstance(value, Constant) and not any(value.data)


def low_half(value: Value) -> Value | None:
    """Where 64-bit lanes have no high half, a value with the same low half."""
    if type(value) is Constant:
        return None if any(int(n) >> 32 for n in value.values) else value
    if (mask := produced_by(value, ops.AND)) and uniform(mask.operands[1]) == 0xFFFFFFFF:
        return mask.operands[0]
    shift, extension = produced_by(value, ops.LSHR), produced_by(value, ops.ZEXT)
    return value if extension or (shift and (uniform(shift.operands[1]) or 0) >= 32) else None


def signed(value: Value) -> tuple[Value, bool]:
    """`value` without its negation, and whether it had one."""
    if value.op is not None and value.op.code is ops.FNEG:
        return value.op.operands[0], True
    return value, False


def negates_even_lanes(value: Value) -> bool | None:
    """Of a constant whose lanes are -1 and 1 in turn; None for anything else."""
    if type(value) is not Constant or not value.type.is_float or value.type.lanes == 1:
        return None
    pairs = value.type.lanes // 2
    return {(-1.0, 1.0) * pairs: True, (1.0, -1.0) * pairs: False}.get(value.values)


def alternating(value: Value) -> tuple[Value, bool] | None:
    """`value` before every other lane was negated, and whether those are the even ones."""
    product = produced_by(value, ops.FMUL)
    if product is None or (even := negates_even_lanes(product.operands[1])) is None:
        return None
    return product.operands[0], even


def uninverted(condition: Value) -> tuple[Value, bool]:
    """The same for a scalar condition."""
    inversion = produced_by(condition, ops.XOR)
    if inversion and inversion.operands[1] is TRUE:
        return inversion.operands[0], True
    return condition, False


def part_of(value: Value) -> tuple[Value, int] | None:
    """The vector of which `value` is a run of lanes, and the byte at which that starts."""
    op = value.op
    if op is None or op.code not in (ops.EXTRACT, ops.SHUFFLE):
        return None
    picks, whole = op.attr if op.code is ops.SHUFFLE else (op.attr,), op.operands[0]
    end = picks[0] + len(picks)
    if picks[0] > 0 and end <= whole.type.lanes and picks == tuple(range(picks[0], end)):
        return whole, picks[0] * whole.type.bits // 8
    return None


def counting_from_end(position: Value) -> list[Op]:
    """Where `position` is `i + n if i < 0 else i`, the test, the sum and the choice."""
    choice = produced_by(position, ops.SELECT)
    if choice is None:
        return []
    sign, total = produced_by(choice.operands[0], ops.SLT), produced_by(choice.operands[1], ops.ADD)
    if sign and total and sign.operands[0] is choice.operands[2] and is_zero(sign.operands[1]):
        return [sign, total, choice]
    return []
