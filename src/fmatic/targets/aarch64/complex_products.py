"""`fcmla`: an FMA on pairs of lanes, which takes in the shuffles and signs of a complex product.

#0     sum.re += x.re * y.re     sum.im += x.re * y.im        #180 subtracts both
#90    sum.re -= x.im * y.im     sum.im += x.im * y.re        #270 has the other signs
"""

from __future__ import annotations

from fmatic.ir import ops
from fmatic.ir.core import Flags, Op, Value, constant
from fmatic.machine.cpu import Kind
from fmatic.machine.instructions import Reg
from fmatic.machine.patterns import alternating, produced_by, signed
from fmatic.targets.aarch64.assembler.templates import form
from fmatic.targets.aarch64.forms import ZERO
from fmatic.targets.aarch64.selector import ArmState, operand

# By which part of x is taken, and whether the even and the odd lanes subtract.
_ROTATIONS = {
    (0, False, False): 0,
    (1, True, False): 90,
    (0, True, True): 180,
    (1, False, True): 270,
}


def _unsigned(value: Value) -> tuple[Value, bool, bool]:
    """And whether its even and its odd lanes were negated."""
    value, is_negated = signed(value)
    if found := alternating(value):
        return found[0], is_negated != found[1], is_negated == found[1]
    return value, is_negated, is_negated


def _before(value: Value, even: int, odd: int) -> Value | None:
    """The vector that gives `value`, if each pair of its lanes gives those two."""
    op, lanes = produced_by(value, ops.SHUFFLE), value.type.lanes
    if op is None or op.operands[0].type is not value.type:
        return None
    wanted = [pair + part for pair in range(0, lanes, 2) for part in (even, odd)]
    return op.operands[0] if list(op.attr) == wanted else None


def _operands(s: ArmState, a: Value, b: Value) -> tuple[Value, Value, int] | None:
    """x, y and the rotation for the product of `a` and `b`."""
    if "complxnum" not in s.features or a.type.lanes == 1:
        return None
    (a, even_a, odd_a), (b, even_b, odd_b) = _unsigned(a), _unsigned(b)
    for repeated, whole in (a, b), (b, a):
        for part in (0, 1):
            x, y = _before(repeated, part, part), _before(whole, 1, 0) if part else whole
            rotation = _ROTATIONS.get((part, even_a != even_b, odd_a != odd_b))
            if x and y and rotation is not None:
                return x, y, rotation
    return None


def complex_product(s: ArmState, op: Op) -> Reg | None:
    """A product or an FMA, if that is one `fcmla`. Only a rotated product repays an addend."""
    a, b, *addend = op.operands
    found = _operands(s, a, b)
    if found is None or (not addend and found[2] % 180 == 0):
        return None
    (x, y, rotation), type = found, a.type
    registers = ", ".join(operand(type, use) for use in ("=2", 0, 1))
    if addend or not op.flags & Flags.NSZ:
        total = s.reg(addend[0] if addend else constant(type, -0.0))  # which changes no product
    else:
        total = s.emit(ZERO)
    return s.emit(form(f"fcmla {registers}, #{rotation}", Kind.FMA), s.reg(x), s.reg(y), total)
