"""Versions a loop for a stride that a caller passes, and that is nearly always 1, as BLAS's `inc`.

    for i in range(n):              if inc == 1:
        a[i * inc] += b[i]    →         for i in range(n):  a[i] += b[i]
                                    else:
                                        for i in range(n):  a[i * inc] += b[i]

Only a lone loop is versioned. Within a nest, such a factor is the length of a row.
"""

from __future__ import annotations

from functools import partial, reduce

from fmatic.analysis.dependence import Dependences
from fmatic.analysis.nesting import escapes, index_of, outermost_loops, walk
from fmatic.ir import ops
from fmatic.ir.clone import Cloner
from fmatic.ir.core import Function, Op, Value, constant
from fmatic.opt.loops.editing import choose, fill, instead_of
from fmatic.opt.loops.structure import has_loops, index_arithmetic, is_pure, size

_LARGEST_BODY = 100


def version_unit_strides(function: Function) -> bool:
    analysis = Dependences(function)
    found = [(loop, _strides(loop, analysis)) for loop in outermost_loops(function.body)]
    for loop, strides in found:
        if strides:
            _version(loop, strides, analysis)
    return any(strides for _, strides in found)


def _strides(loop: Op, analysis: Dependences) -> list[Value]:
    """The caller's numbers by which its index is multiplied on the way to an address."""
    body, function = loop.regions[0], analysis.function
    if has_loops(body) or size(body.ops) > _LARGEST_BODY or escapes(body.ops):
        return []
    addressing = index_arithmetic(body.walk())
    products = [op for op in body.walk() if op.code is ops.MUL and op in addressing]
    steps = [analysis.forms.integer(op.result).split(index_of(loop))[0] for op in products]
    factors = [value for step in steps if len([*step.atoms()]) == 1 for value in step.atoms()]
    counted = set(analysis.ranges.count(loop).atoms())
    # Where arrays have extents, those are parameters too.
    numbers = function.unbounded if function.bounds_checked else function.params
    return [value for value in dict.fromkeys(factors) if value in numbers and value not in counted]


def _version(loop: Op, strides: list[Value], analysis: Dependences) -> None:
    with instead_of(analysis.nesting.home[loop], loop) as builder:
        tests = [builder.integer(ops.EQ, value, 1) for value in strides]
        unit, other = choose(builder, reduce(partial(builder.apply, ops.AND), tests), loop)
        cloner = Cloner({value: constant(value.type, 1) for value in strides})
        unit.ops += map(cloner.op, _made_before(loop, analysis))
        fill(unit, cloner.op(loop))
        fill(other, loop)


def _made_before(loop: Op, analysis: Dependences) -> list[Op]:
    """The integer arithmetic outside the loop that it uses, which may hide a stride."""
    found: set[Op] = set()
    pending = [value for op in walk(loop.regions[0].ops) for value in op.operands]
    while pending:
        op = (value := pending.pop()).op
        is_outside = not analysis.nesting.inside(value, loop)
        if op and op not in found and is_outside and is_pure(op) and value.type.is_int:
            found.add(op)
            pending += op.operands
    return sorted(found, key=analysis.nesting.start.__getitem__)
