"""The `scf` dialect, and the loops and conditionals that other dialects build on."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from xdsl import ir as mlir
from xdsl.ir import Block, Operation, SSAValue

from fmatic.frontends.mlir import attributes as attrs
from fmatic.frontends.mlir.branches import evaluate_region
from fmatic.frontends.mlir.translation import Data, Handler, Translation, flat_types, groups
from fmatic.frontends.mlir.views import ONE
from fmatic.ir import ops
from fmatic.ir.builder import Builder
from fmatic.ir.core import Loop, Value
from fmatic.ir.types import I64

Values = Sequence[Value]


class Range(NamedTuple):
    start: Value
    stop: Value
    step: Value = ONE


def nest(
    b: Builder,
    loops: Sequence[tuple[Value, Loop]],
    initial: Values,
    body: Callable[[Values, Values], Values],
    outer: Values = (),
) -> Values:
    """Counted loops around `body(indices, carried)`, which gives what to carry on."""
    if not loops:
        return body(outer, initial)
    (count, loop), *inner = loops
    return b.counted(count, initial, lambda i, now: nest(b, inner, now, body, [*outer, i]), loop)


def over_ranges(
    t: Translation,
    block: Block,
    ranges: Sequence[Range],
    initial: Values,
    finish: Callable[[Operation, Values], Values],
) -> Values:
    """Runs `block` at each point. `finish(terminator, carried)` gives what to carry on."""
    b, loops = t.b, []
    indices, others = block.args[: len(ranges)], block.arg_types[len(ranges) :]
    for (start, stop, step), index in zip(ranges, indices, strict=True):
        count = b.sub(stop, start)
        if step is not ONE:
            positive = b(ops.SMAX, step, 1)
            count = b(ops.SDIV, b.add(count, b.sub(positive, 1)), positive)
        loops.append((count, Loop(index.name_hint or "i")))

    def body(counters: Values, carried: Values) -> Values:
        point = [
            [b.cast(b.add(span.start, b.mul(counter, span.step)), attrs.element_of(index.type))]
            for span, counter, index in zip(ranges, counters, indices, strict=True)
        ]
        return finish(t.block(block, [*point, *t.rebuild(carried, others)]), carried)

    return nest(b, loops, initial, body)


def carrying(t: Translation, op: Operation, span: Range, initial: Sequence[SSAValue]) -> Data:
    """A loop whose body takes and yields the carried values."""
    block, first = op.regions[0].block, t.flatten(initial)
    results = over_ranges(t, block, [span], first, lambda end, _: t.flatten(end.operands))
    return t.rebuild(results, op.result_types)


def _yielded(t: Translation, region: mlir.Region) -> Values:
    return t.flatten(t.block(region.block, ()).operands) if region.blocks else ()


def conditional(t: Translation, op: Operation, condition: Value) -> Data:
    branch = t.b.if_(condition, flat_types(op.result_types))
    for region, source in zip(branch.regions, op.regions, strict=True):
        with t.b.inside(region):
            t.b.yield_(*_yielded(t, source))
    return t.rebuild(branch.results, op.result_types)


def _for(t: Translation, op: Operation) -> Data:
    signed = attrs.optional(op, "unsignedCmp") is None
    start, stop, step = (t.b.cast(bound, I64, signed) for bound in t.scalars(op.operands[:3]))
    return carrying(t, op, Range(start, stop, step), op.operands[3:])


def _parallel(t: Translation, op: Operation) -> Data:
    *bounds, initial = groups(op)
    ranges = [Range(*span) for span in zip(*map(t.scalars, bounds), strict=True)]

    def reduce(end: Operation, carried: Values) -> Values:
        totals = t.rebuild(carried, op.result_types)
        combined: list[Value] = []
        for region, total, value in zip(end.regions, totals, end.operands, strict=True):
            combined += t.flatten(t.block(region.block, [total, t.datum(value)]).operands)
        return combined

    results = over_ranges(t, op.regions[0].block, ranges, t.flatten(initial), reduce)
    return t.rebuild(results, op.result_types)


def _forall(t: Translation, op: Operation) -> Data:
    dynamic = iter(op.operands)
    bounds = [
        t.mixed(op, f"static{name}", dynamic) for name in ("LowerBound", "UpperBound", "Step")
    ]
    ranges = [Range(*span) for span in zip(*bounds, strict=True)]
    return t.rebuild(over_ranges(t, op.regions[0].block, ranges, (), lambda *_: ()), ())


def _while(t: Translation, op: Operation) -> Data:
    b = t.b
    before, after = (region.block for region in op.regions)
    exit = b.block(flat_types(op.result_types))
    with b.inside(exit.regions[0]):
        loop = b.loop(t.flatten(op.operands))
        with b.inside(loop.regions[0]) as carried:
            condition, *passed = t.block(before, t.rebuild(carried, before.arg_types)).operands
            with b.when(b.invert(t.scalar(condition))):
                b.jump(exit, *t.flatten(passed))
            b.jump(loop, *t.flatten(t.block(after, t.data(passed)).operands))
        b.op(ops.UNREACHABLE)
    return t.rebuild(exit.results, op.result_types)


def _index_switch(t: Translation, op: Operation) -> Data:
    b = t.b
    default, *regions = op.regions
    exit = b.block(flat_types(op.result_types))
    with b.inside(exit.regions[0]):
        for case, region in zip(attrs.listed(op, "cases"), regions, strict=True):
            with b.when(b(ops.EQ, t.scalar(op.operands[0]), case)):
                b.jump(exit, *_yielded(t, region))
        b.yield_(*_yielded(t, default))
    return t.rebuild(exit.results, op.result_types)


def _scope(t: Translation, op: Operation) -> Data:
    return evaluate_region(t, op.regions[0], (), op.result_types)


HANDLERS: dict[str, Handler] = {
    "scf.for": _for,
    "scf.if": lambda t, op: conditional(t, op, t.scalar(op.operands[0])),
    "scf.while": _while,
    "scf.parallel": _parallel,
    "scf.forall": _forall,
    "scf.index_switch": _index_switch,
    "scf.execute_region": _scope,
    "memref.alloca_scope": _scope,
}
