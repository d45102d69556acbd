"""Frees the terms of a sum that must stay in order, where each term is itself a loop.

The terms do not depend on each other. Computed first, into a buffer, they can go in lanes.
"""

from __future__ import annotations

from fmatic.ir import ops
from fmatic.ir.builder import Builder
from fmatic.ir.clone import Cloner
from fmatic.ir.core import Op, Region, known_int

_FEWEST, _MOST = 4, 64


def separate_terms(region: Region) -> None:
    block, region.ops = region.ops, []
    builder = Builder(region)
    for op in block:
        for inner in op.regions:
            separate_terms(inner)
        if op.code is ops.FOR and _adds_up_loops(op):
            _separate(op, builder)
        region.ops.append(op)


def _adds_up_loops(loop: Op) -> bool:
    """Whether the body is one loop that only reads and knows nothing of the sum, then additions."""
    body = loop.regions[0]
    if not loop.results or not _FEWEST <= (known_int(loop.operands[0]) or 0) <= _MOST:
        return False
    term, *rest = body.ops
    if term.code is not ops.FOR or any(op.code not in (ops.FADD, ops.YIELD) for op in rest):
        return False
    carried = set(body.params[1:])
    return all(result.type.is_float for result in term.results) and all(
        carried.isdisjoint(op.operands) and (op.code.evaluate or op.code in _HARMLESS)
        for op in (term, *term.regions[0].walk())
    )


_HARMLESS = (ops.FOR, ops.YIELD, ops.LOAD)


def _separate(loop: Op, builder: Builder) -> None:
    body, count = loop.regions[0], loop.operands[0]
    term, *rest = body.ops
    builder.location = loop.location
    homes = {
        result: builder.buffer(builder.mul(count, result.type.size)) for result in term.results
    }
    with builder.inside(builder.for_(count, (), loop.attr).regions[0]) as (index,):
        copy = Cloner({body.params[0]: index}).op(term)
        builder.region.ops.append(copy)
        for home, value in zip(homes.values(), copy.results, strict=True):
            builder.store(builder.element(home, [(index, value.type.size)]), value)
    body.ops = []
    with builder.inside(body):
        cloner = Cloner()
        for result, home in homes.items():
            place = builder.element(home, [(body.params[0], result.type.size)])
            cloner.values[result] = builder.load(result.type, place)
        body.ops += map(cloner.op, rest)
