"""Takes the test for overflow out of a long sum, which could otherwise not be vectorised.

    for v in x:              for v in x:
        s += v          →        s += v; size |= abs(v)
        test(s)              if abs(first) + len(x) * size may not fit:
                                 the loop as it was, for its tests alone

The loop has to write nothing, so that it can run twice.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from fmatic.analysis.nesting import escapes
from fmatic.analysis.reductions import reductions
from fmatic.frontends.python.values.ledger import Risk
from fmatic.ir import ops
from fmatic.ir.builder import Builder
from fmatic.ir.clone import Cloner
from fmatic.ir.core import Op, Region, Value, constant, known_int
from fmatic.ir.records import record
from fmatic.ir.terms import Term
from fmatic.ir.types import F64, I64

_SHORT = 64  # terms, which are quicker to test one by one
_REPEATABLE = (ops.Effect.PURE, ops.Effect.PARTIAL, ops.Effect.READ, ops.Effect.TERMINATOR)


@record
class Sum:
    first: Value
    terms: Mapping[Op, Value]  # what each of its additions adds
    is_signed: bool


def long_sums(loop: Op, tested: Mapping[Op, Risk]) -> list[Sum]:
    """The sums of `loop` whose additions are all among those to be `tested`."""
    body = loop.regions[0]
    if (known_int(loop.operands[0]) or _SHORT + 1) <= _SHORT or escapes(body.ops):
        return []
    if not all(
        op.code.effect in _REPEATABLE or op.code in (ops.CHECK, ops.IF) for op in body.walk()
    ):
        return []
    found = []
    for first, param, reduction in zip(
        loop.operands[1:], body.params[1:], reductions(loop), strict=True
    ):
        if reduction is None or reduction.combine is not ops.ADD:
            continue
        partial = {param, *(result for op in reduction.chain for result in op.results)}
        links = [op for op in reduction.chain if op.code is not ops.SELECT]
        if not all(op in tested and op in body.ops for op in links):
            continue
        is_signed = all(tested[op].signed for op in links)
        if is_signed or all(op.code is ops.ADD and op.result.type is not I64 for op in links):
            terms = {op: op.operands[op.operands[0] in partial] for op in links}
            found.append(Sum(first, terms, is_signed))
    return found


def tested_afterwards(loop: Op, sums: Sequence[Sum], tests: Mapping[Op, Sequence[Op]]) -> list[Op]:
    """Drops the `tests` of those sums from `loop`, and gives what is to follow it."""
    again, body = Cloner().op(loop), loop.regions[0]
    again.attr = replace(loop.attr, cold=True)
    dropped = {test for total in sums for op in total.terms for test in tests[op]}
    *body.ops, end = (op for op in body.ops if op not in dropped)
    inside, after = Builder(body, loop.location), Builder(Region(), loop.location)
    may_overflow = None
    for total in sums:
        type = total.first.type
        size = Term(inside, Value(type))
        body.params += (size.value,)
        for value in total.terms.values():
            term = Term(inside, value)
            size |= term ^ term.apply(ops.ASHR, term, type.bits - 1) if total.is_signed else term
        end.operands += (size.value,)
        loop.operands += (constant(type, 0),)
        loop.results += (Value(type, loop),)
        first, most = (_real(after, x, total.is_signed) for x in (total.first, loop.results[-1]))
        count = _real(after, loop.operands[0], True) * len(total.terms)
        is_large = abs(first) + count * (most + 1) >= 0.999 * 2 ** (type.bits - total.is_signed)
        may_overflow = may_overflow | is_large if may_overflow else is_large
    body.ops.append(end)
    assert may_overflow is not None
    with after.when(may_overflow.value):
        after.region.ops.append(again)
    return after.region.ops


def _real(builder: Builder, value: Value, is_signed: bool) -> Term:
    wide = Term(builder, value).convert(ops.SEXT if is_signed else ops.ZEXT, I64)
    return wide.convert(ops.SITOFP, F64)
