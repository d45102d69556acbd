"""What several source languages have as one operation, and the IR does not."""

from __future__ import annotations

from fmatic.ir import ops
from fmatic.ir.builder import Builder
from fmatic.ir.core import Flags, Value, constant
from fmatic.ir.ops import Opcode
from fmatic.ir.types import BOOL, F32, F64, Type, vector

_BELOW_A_HALF = {F32: 0.5 - 2.0**-25, F64: 0.5 - 2.0**-54}
_COMPARISONS = {"oeq": ops.FEQ, "une": ops.FNE, "olt": ops.FLT, "ole": ops.FLE}
_OPPOSITES = {
    "true": "false", "ord": "uno", "ueq": "one",
    "ult": "oge", "ule": "ogt", "ugt": "ole", "uge": "olt",
}  # fmt: skip


def compare_floats(b: Builder, predicate: str, x: Value, y: Value, flags: Flags) -> Value:
    """By any of the sixteen predicates that LLVM and MLIR have."""

    def test(predicate: str, x: Value, y: Value) -> Value:
        return compare_floats(b, predicate, x, y, flags)

    if predicate in _COMPARISONS:
        return b.apply(_COMPARISONS[predicate], x, y, flags=flags)
    if predicate in _OPPOSITES:
        return b.invert(test(_OPPOSITES[predicate], x, y))
    if predicate == "one":
        return b.apply(ops.OR, test("olt", x, y), test("olt", y, x))
    if predicate == "uno":
        return b.apply(ops.OR, test("une", x, x), test("une", y, y))
    if predicate == "false":
        return constant(vector(BOOL, x.type.lanes), False)
    return test(predicate.replace("g", "l"), y, x)


def round_half_away(b: Builder, x: Value) -> Value:
    """With the float just below a half added, nothing less than a half reaches one."""
    below_half = constant(x.type, _BELOW_A_HALF[x.type.element])
    return b.apply(ops.TRUNC, b.apply(ops.FADD, x, b.apply(ops.COPYSIGN, below_half, x)))


def ignoring_nan(b: Builder, code: Opcode, x: Value, y: Value, flags: Flags) -> Value:
    """`fmin` or `fmax`, where a NaN stands for a missing number."""
    if not flags & Flags.NNAN:
        x, y = (
            b.apply(ops.SELECT, b.apply(ops.FNE, own, own, flags=flags), other, own)
            for own, other in ((x, y), (y, x))
        )
    return b.apply(code, x, y, flags=flags)


def saturated(b: Builder, x: Value, type: Type, bits: int, signed: bool) -> Value:
    """A float as the nearest integer towards zero that has `bits`, and NaN as 0."""
    least = -(1 << bits - 1) * signed
    beyond = least + (1 << bits)
    floor, ceiling = constant(x.type, least), constant(x.type, beyond)
    raised = b.apply(ops.SELECT, b.apply(ops.FLT, floor, x), x, floor)
    result = b.convert(ops.FPTOSI if signed else ops.FPTOUI, raised, type)
    result = b.apply(ops.SELECT, b.apply(ops.FLE, ceiling, x), constant(type, beyond - 1), result)
    if not signed:
        return result
    return b.apply(ops.SELECT, b.apply(ops.FEQ, x, x), result, constant(type, 0))


def high_product(b: Builder, x: Value, y: Value, *, signed: bool = False) -> Value:
    """The upper half, by long multiplication with two digits, none of whose sums can wrap."""
    half = x.type.bits // 2

    def digits(value: Value) -> tuple[Value, Value]:
        return b.integer(ops.AND, value, (1 << half) - 1), b.integer(ops.LSHR, value, half)

    (x0, x1), (y0, y1) = digits(x), digits(y)
    low, carry = digits(b.add(b.mul(x1, y0), digits(b.mul(x0, y0))[1]))
    high = b.add(b.add(b.mul(x1, y1), carry), digits(b.add(b.mul(x0, y1), low))[1])
    for factor, other in ((x, y), (y, x)) if signed else ():
        high = b.sub(high, b.apply(ops.AND, b.integer(ops.ASHR, factor, 2 * half - 1), other))
    return high
