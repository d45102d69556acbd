"""The `scf` dialect, and the loops and conditionals that other dialects build on."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from xdsl import ir as mlir
from xdsl.ir import Block, Operation, SSAValue

from fmatic.frontends.mlir import attributes as attrs
from fmatic.frontends.mlir.dialects.branches import evaluate_region
from fmatic.frontends.mlir.tensors.flow import (
    Junction,
    carried_homes,
    carry_on,
    merged,
    plain,
    plain_types,
)
from fmatic.frontends.mlir.tensors.operations import insert_part
from fmatic.frontends.mlir.tensors.values import Storage, Tensor
from fmatic.frontends.mlir.translation import Data, Handler, Translation, flat_types, groups
from fmatic.frontends.mlir.views import ONE, Values, nest
from fmatic.ir import ops
from fmatic.ir.core import Loop, Value
from fmatic.ir.errors import CompileError
from fmatic.ir.types import I64


class Range(NamedTuple):
    start: Value
    stop: Value
    step: Value = ONE


def over_ranges(
    t: Translation,
    block: Block,
    ranges: Sequence[Range],
    initial: Values,
    finish: Callable[[Operation, Values], Values],
    homes: Sequence[Tensor] = (),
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
        return finish(t.block(block, [*point, *merged(t, carried, homes, others)]), carried)

    return nest(b, loops, initial, body)


def carrying(t: Translation, op: Operation, span: Range, first: int) -> Data:
    """A loop whose body takes and yields the carried values, its operands from `first` on."""
    homes = carried_homes(t, op, first, op.results)

    def finish(end: Operation, _: Values) -> Values:
        with t.at(end):
            carry_on(t, homes, end.operands)
            return t.flatten(plain(end.operands))

    initial = t.flatten(plain(op.operands[first:]))
    results = over_ranges(t, op.regions[0].block, [span], initial, finish, homes)
    return merged(t, results, homes, op.result_types)


def _yielded(t: Translation, region: mlir.Region) -> Sequence[SSAValue]:
    return t.block(region.block, ()).operands if region.blocks else ()


def conditional(t: Translation, op: Operation, condition: Value) -> Data:
    branch = t.b.if_(condition, flat_types(plain_types(op.result_types)))
    junction = Junction(t, branch)
    for region, source in zip(branch.regions, op.regions, strict=True):
        with t.b.inside(region):
            t.b.yield_(*junction.leave(_yielded(t, source)))
    return junction.results(op)


def _for(t: Translation, op: Operation) -> Data:
    signed = attrs.optional(op, "unsignedCmp") is None
    start, stop, step = (t.b.cast(bound, I64, signed) for bound in t.scalars(op.operands[:3]))
    return carrying(t, op, Range(start, stop, step), 3)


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


def _misplaced(t: Translation, op: Operation) -> Data:
    raise CompileError("the operation cannot stand here")


def _forall(t: Translation, op: Operation) -> Data:
    dynamic = iter(op.operands)
    bounds = [
        t.mixed(op, f"static{name}", dynamic) for name in ("LowerBound", "UpperBound", "Step")
    ]
    ranges = [Range(*span) for span in zip(*bounds, strict=True)]
    homes, block = (
        carried_homes(t, op, len(op.operands) - len(op.results), op.results),
        op.regions[0].block,
    )
    # Only the last operation writes the shared tensors, so the others must find them read-only.
    shared = [t.memory.held_in(x.view, Storage(is_writable=False)) for x in homes if x.view]

    def insert(end: Operation, _: Values) -> Values:
        for part in (
            part for region in end.regions for inner in region.blocks for part in inner.ops
        ):
            with t.at(part):
                if (
                    part.name != "tensor.parallel_insert_slice"
                    or part.operands[1] not in block.args
                ):
                    _misplaced(t, part)
                insert_part(t, part, t.tensor(part.operands[1]))
        return ()

    over_ranges(t, block, ranges, (), insert, shared)
    return homes


def _while(t: Translation, op: Operation) -> Data:
    b, homes = t.b, carried_homes(t, op, 0)
    before, after = (region.block for region in op.regions)
    initial = t.flatten(plain(op.operands))
    exit = b.block(flat_types(plain_types(op.result_types)))
    junction = Junction(t, exit)
    with b.inside(exit.regions[0]):
        loop = b.loop(initial)
        with b.inside(loop.regions[0]) as carried:
            condition, *passed = t.block(
                before, merged(t, carried, homes, before.arg_types)
            ).operands
            with b.when(b.invert(t.scalar(condition))):
                b.jump(exit, *junction.leave(passed))
            yielded = t.block(after, t.data(passed)).operands
            carry_on(t, homes, yielded)
            b.jump(loop, *t.flatten(plain(yielded)))
        b.op(ops.UNREACHABLE)
    return junction.results(op)


def _index_switch(t: Translation, op: Operation) -> Data:
    b = t.b
    default, *regions = op.regions
    exit = b.block(flat_types(plain_types(op.result_types)))
    junction = Junction(t, exit)
    with b.inside(exit.regions[0]):
        for case, region in zip(attrs.listed(op, "cases"), regions, strict=True):
            with b.when(b(ops.EQ, t.scalar(op.operands[0]), case)):
                b.jump(exit, *junction.leave(_yielded(t, region)))
        b.yield_(*junction.leave(_yielded(t, default)))
    return junction.results(op)


def _scope(t: Translation, op: Operation) -> Data:
    return evaluate_region(t, op.regions[0], (), op.result_types)


HANDLERS: dict[str, Handler] = {
    "scf.for": _for,
    "scf.if": lambda t, op: conditional(t, op, t.scalar(op.operands[0])),
    "scf.while": _while,
    "scf.parallel": _parallel,
    "scf.forall": _forall,
    "tensor.parallel_insert_slice": _misplaced,
    "scf.index_switch": _index_switch,
    "scf.execute_region": _scope,
    "memref.alloca_scope": _scope,
}
