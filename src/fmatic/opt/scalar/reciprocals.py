"""Turns divisions into products of reciprocals and reciprocal square roots, which a GPU has fast.

    s = m / (r * sqrt(r))    →    q = 1 / sqrt(r)
                                  s = m * (q * q * q)

It needs `afn`, under which those are approximated, and `arcp`. Parting a divisor's factors needs
`reassoc` too.
"""

from __future__ import annotations

from functools import partial, reduce

from fmatic.ir import ops
from fmatic.ir.builder import Builder
from fmatic.ir.core import Constant, Flags, Function, Op, Region, Value, constant

_NEEDED = Flags.AFN | Flags.ARCP
_MOST_FACTORS = 8


def use_reciprocals(function: Function) -> bool:
    regions = [function.body, *(region for op in function.body.walk() for region in op.regions)]
    changes = [_rewrite(region) for region in regions]
    return any(changes)


def _rewrite(region: Region) -> bool:
    old, region.ops, changed = region.ops, [], False
    for op in old:
        if op.code is ops.FDIV and _NEEDED in op.flags and type(op.operands[1]) is not Constant:
            reciprocal = _reciprocal(Builder(region, op.location), op)
            op.code, op.operands, changed = ops.FMUL, (op.operands[0], reciprocal), True
        region.ops.append(op)
    return changed


def _reciprocal(builder: Builder, division: Op) -> Value:
    divisor, flags = division.operands[1], division.flags
    invert = partial(builder.apply, ops.FDIV, constant(divisor.type, 1.0), flags=flags)
    multiply = partial(builder.apply, ops.FMUL, flags=flags)
    factors = _factors(divisor) if flags & Flags.REASSOC else [divisor]
    roots = {x.op.operands[0]: x for x in factors if x.op and x.op.code is ops.SQRT}
    if not roots:
        return invert(divisor)
    parts = [invert(x) for x in factors if x in roots.values()]
    parts += [invert(roots[x]) for x in factors if x in roots for _ in range(2)]
    if others := [x for x in factors if x not in roots and x not in roots.values()]:
        parts.append(invert(reduce(multiply, others)))
    return reduce(multiply, parts)


def _factors(value: Value) -> list[Value]:
    factors, pending = list[Value](), [value]
    while pending:
        op = (value := pending.pop()).op
        has_room = len(factors) + len(pending) < _MOST_FACTORS
        if op and op.code is ops.FMUL and op.flags & Flags.REASSOC and has_room:
            pending += op.operands
        else:
            factors.append(value)
    return factors
