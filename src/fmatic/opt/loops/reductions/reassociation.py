"""Reassociation: regroups integer operations, so that what a loop carries comes in last.

    for j in range(n):                        for j in range(n):
        d = min(min(a[j], d + 1), b[j])   →       d = min(d + 1, min(a[j], b[j]))

The result is the same, and each iteration waits for one operation less.
"""

from __future__ import annotations

from collections import Counter

from fmatic.ir import ops
from fmatic.ir.core import STRICT, Function, Op, Value

_ASSOCIATIVE = frozenset((ops.SMIN, ops.SMAX, ops.UMIN, ops.UMAX, ops.ADD, ops.MUL, ops.XOR))


def reassociate(function: Function) -> None:
    loops = [op for op in function.body.walk() if op.code is ops.FOR and not op.attr.cold]
    for loop in [loop for loop in loops if any(result.type.is_int for result in loop.results)]:
        _regroup(loop)


def _regroup(loop: Op) -> None:
    body = loop.regions[0]
    uses = Counter(value for op in body.walk() for value in op.operands)
    late = set(body.params[1:])
    block, placed = body.ops, dict[Op, None]()
    for op in block:
        waiting = [value for value in op.operands if value in late]
        if op.code in _ASSOCIATIVE and not op.flags and len(waiting) == 1:
            inner = waiting[0].op
            if inner in placed and inner and inner.code is op.code and uses[inner.result] == 1:
                _rotate(op, inner, late, placed)
        late.update(op.results if waiting else ())
        placed[op] = None
    body.ops = list(placed)


def _rotate(outer: Op, inner: Op, late: set[Value], placed: dict[Op, None]) -> None:
    """Makes `x op (a op b)` of `(x op a) op b`, where only `x` is late."""
    x, a = inner.operands[:: 1 if inner.operands[0] in late else -1]
    if a not in late:
        inner.operands = a, outer.operands[outer.operands[0] is inner.result]
        outer.operands, inner.flags = (x, inner.result), STRICT
        late.remove(inner.result)
        placed[inner] = placed.pop(inner)
