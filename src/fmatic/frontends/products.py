"""The upper half of an integer product, for which the IR has no operation."""

from __future__ import annotations

from fmatic.ir import ops
from fmatic.ir.builder import Builder
from fmatic.ir.core import Value


def high_product(b: Builder, x: Value, y: Value, *, signed: bool = False) -> Value:
    """Long multiplication with two digits, none of whose sums can wrap."""
    half = x.type.bits // 2

    def digits(value: Value) -> tuple[Value, Value]:
        return b.integer(ops.AND, value, (1 << half) - 1), b.integer(ops.LSHR, value, half)

    (x0, x1), (y0, y1) = digits(x), digits(y)
    low, carry = digits(b.add(b.mul(x1, y0), digits(b.mul(x0, y0))[1]))
    high = b.add(b.add(b.mul(x1, y1), carry), digits(b.add(b.mul(x0, y1), low))[1])
    for factor, other in ((x, y), (y, x)) if signed else ():
        high = b.sub(high, b.apply(ops.AND, b.integer(ops.ASHR, factor, 2 * half - 1), other))
    return high
