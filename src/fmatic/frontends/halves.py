"""Results that reach a 16-bit float through a wider one, and are still rounded as if once."""

from __future__ import annotations

from math import inf

from fmatic.ir import ops
from fmatic.ir.builder import Builder
from fmatic.ir.core import Value, constant
from fmatic.ir.types import F16, F32, F64, Type, vector

_PLACE = 1 << 11  # an f64 holds every 64-bit multiple of this
_LARGE = 1 << 52


def on_the_way_to_half(b: Builder, x: Value, half: Type, signed: bool) -> Value:
    """A wider float that rounds to `half` just as the integer `x` does."""
    exact = half is F16 or x.type.bits < 32  # what f32 would round is beyond f16's range
    if not exact and x.type.bits == 64:
        raised = b.add(b.integer(ops.AND, x, _PLACE - 1), _PLACE - 1)
        odd = b.integer(ops.AND, b.integer(ops.OR, x, raised), -_PLACE)
        small = b.integer(ops.ULT, b.add(x, _LARGE * signed), 2 * _LARGE)
        x = b.apply(ops.SELECT, small, x, odd)
    wide = vector(F32 if exact else F64, x.type.lanes)
    return b.convert(ops.SITOFP if signed else ops.UITOFP, x, wide)


def with_telling_addend(b: Builder, x: Value, y: Value, z: Value) -> tuple[Value, Value, Value]:
    """An FMA's bf16 operands, as f64. An addend that would be lost there grows, to break a tie."""
    size = b.apply(ops.FABS, z)
    least = b.apply(ops.FMUL, b.apply(ops.FABS, b.apply(ops.FMUL, x, y)), constant(z.type, 2**-30))
    zero, infinity = constant(z.type, 0), constant(z.type, inf)
    chain = [b.apply(ops.FLT, *pair) for pair in ((zero, size), (size, least), (least, infinity))]
    lost = b.apply(ops.AND, b.apply(ops.AND, *chain[:2]), chain[2])
    return x, y, b.apply(ops.SELECT, lost, b.apply(ops.COPYSIGN, least, z), z)
