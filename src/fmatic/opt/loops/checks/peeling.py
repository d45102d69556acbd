"""Loop peeling: takes the first or last iterations out, where that decides a branch.

    for i in range(n):                →   y[0] = 0
        y[i] = x[i - 1] if i else 0       for i in range(1, n):
                                              y[i] = x[i - 1]

Periodic and clamped stencils and padded filters test their index, and the tests all go one way in
the interior. `decide_by_ranges` then removes them there.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import takewhile

from fmatic.analysis.dependence import Dependences
from fmatic.analysis.linear import Linear
from fmatic.analysis.nesting import escapes, index_of
from fmatic.analysis.ranges import ONE, Ranges
from fmatic.analysis.wrapping import Modesty, size_parameters
from fmatic.ir import ops
from fmatic.ir.core import Function, Op, Value, i64, known_int
from fmatic.opt.loops.checks.range_folding import DECIDABLE, modulus
from fmatic.opt.loops.editing import instead_of, mark_cold, paste, splice, take_results
from fmatic.opt.loops.rounds import transform_loops
from fmatic.opt.loops.structure import has_loops, index_arithmetic, size

_WIDEST_EDGE = 32
_LEAST_INTERIOR = 4  # times the edges, in a loop whose count is known
_LARGEST_BODY = 400


def split_edges(function: Function) -> bool:
    """Splits the outermost loops that have edges. Each call at most triples the code."""
    return transform_loops(function, _split)


def _split(loop: Op, analysis: Dependences) -> bool:
    body = loop.regions[0]
    head = tail = 0
    for op in _tests(loop):
        for form in _thresholds(op, analysis.ranges):
            before, after = _edges(form, op, loop, analysis.ranges)
            head, tail = max(head, before), max(tail, after)
    count = known_int(loop.operands[0])
    if not head + tail or (count is not None and count < (head + tail) * _LEAST_INTERIOR):
        return False
    if size(body.ops) > _LARGEST_BODY or escapes(body.ops) or body.ops[-1].code is not ops.YIELD:
        return False
    # An edge is not planned, and the first of a few time steps may be much of the work.
    if has_loops(body) and analysis.carried_by(loop):
        return False
    with instead_of(analysis.nesting.home[loop], loop) as builder:
        total, carried = loop.operands[0], loop.operands[1:]
        trusted = size_parameters(analysis.function) | {*analysis.nesting.loops}
        if not Modesty(analysis.forms, trusted.__contains__).holds(analysis.forms.integer(total)):
            total = builder.integer(ops.SMAX, total, 0)  # or the lengths of the parts could wrap

        def edge(start: Value, count: Value) -> Op:
            part = builder.for_(count, carried, loop.attr)
            with builder.inside(part.regions[0]) as (index, *values):
                builder.yield_(*paste(builder, body, [builder.add(index, start), *values]))
            mark_cold([part])
            return part

        if head:
            carried = edge(i64(0), builder.integer(ops.SMIN, total, head)).results
        last = middle = builder.for_(builder.sub(total, head + tail), carried, loop.attr)
        if tail:
            start = builder.integer(ops.SMAX, builder.sub(total, tail), head)
            carried = middle.results
            last = edge(start, builder.sub(total, start))
        with builder.inside(middle.regions[0]) as (index, *values):
            builder.yield_(*splice(builder, body, [builder.add(index, head), *values]))
        take_results(last, loop)
    return True


def _tests(loop: Op) -> Iterator[Op]:
    """The comparisons and the like that steer addresses or branches. A check's is not one."""
    inside = list(loop.regions[0].walk())
    steering = index_arithmetic(op for op in inside if op.code in ops.ACCESSES)
    pending = [op.operands[0].op for op in inside if op.code is ops.IF]
    while pending:
        op = pending.pop()
        if op is not None and op not in steering:
            steering.add(op)
            if op.code in (ops.AND, ops.OR, ops.XOR):
                pending += [value.op for value in op.operands]
    for op in inside:
        if op in steering and op.code in DECIDABLE and len(op.operands) == 2:
            type = op.operands[0].type
            if type.is_int and type.lanes == 1:
                yield op


def _thresholds(op: Op, ranges: Ranges) -> list[Linear]:
    """Forms of which it would settle `op`, or help to, that one is never negative."""
    a, b = map(ranges.exact, op.operands)
    if limit := b if op.code is ops.ULT else modulus(op, b):
        return [a, limit - a - ONE]
    if op.code in (ops.AND, ops.ASHR):
        return []
    if op.code in (ops.EQ, ops.NE):
        return [a - b - ONE, b - a - ONE]
    if op.code is ops.SLT:
        return [a - b, b - a - ONE]
    return [a - b - ONE, b - a] if op.code in (ops.SLE, ops.ULE) else [a - b, b - a]


def _edges(form: Linear, at: Op, loop: Op, ranges: Ranges) -> tuple[int, int]:
    """How many first or last iterations have to go for `form` never to be negative."""
    for inner in takewhile(lambda op: op is not loop, ranges.nesting.around(at)):
        if inner.code is ops.FOR:
            within = ranges.extent(form, at, inner)
            if within is None:
                return 0, 0
            form = within.low
    step, _ = form.split(index_of(loop))
    extent = ranges.extent(form, at, loop) if step.offset and not step.terms else None
    if extent is None or extent.low.terms:
        return 0, 0
    width = -(extent.low.offset // abs(step.offset))
    if not 0 < width <= _WIDEST_EDGE or ranges.nonnegative(form, at):
        return 0, 0
    count = known_int(loop.operands[0])
    if count is not None and width * 2 > count:
        return 0, 0
    return (width, 0) if step.offset > 0 else (0, width)
