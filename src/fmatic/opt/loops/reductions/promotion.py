"""Register promotion: keeps in a value an element that a loop updates again and again.

    for k in range(n):   →   t = y[i]
        y[i] += x[k]         for k in range(n):
                                 t += x[k]
                             y[i] = t

The element moves to a buffer of its own while the loop runs, and `promote_buffers` does the rest.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace
from functools import reduce

from fmatic.analysis.dependence import Dependences, Footprint, Sweep, is_buffer
from fmatic.analysis.linear import Linear
from fmatic.analysis.nesting import falls_through
from fmatic.analysis.ranges import ONE
from fmatic.ir import ops
from fmatic.ir.builder import Builder
from fmatic.ir.core import TRUE, Function, Op, Value
from fmatic.ir.types import Type
from fmatic.opt.loops.editing import choose, instead_of, substitute
from fmatic.opt.loops.rounds import transform_loops
from fmatic.opt.loops.structure import runs_to_end

_MOST_ELEMENTS = 64
_MOST_TESTS = 8
_ROUNDS = 3  # each takes one level of a nest


def carry_accumulators(function: Function) -> bool:
    return transform_loops(function, _carry, _ROUNDS)


def merge_twins(function: Function) -> bool:
    """A compiler may have carried the sum already, and stored it each time. Now there are two."""
    values: dict[Value, Value] = {}
    for loop in function.body.walk():
        if loop.code is ops.FOR and loop.results[1:] and falls_through(body := loop.regions[0]):
            first: dict[tuple[Value, Value], int] = {}
            for slot, key in enumerate(zip(loop.operands[1:], body.ops[-1].operands, strict=True)):
                if (twin := first.setdefault(key, slot)) != slot:
                    values[loop.results[slot]] = loop.results[twin]
                    values[body.params[slot + 1]] = body.params[twin + 1]
    substitute(function.body.ops, values)
    return bool(values)


def _carry(loop: Op, analysis: Dependences) -> bool:
    footprints = analysis.footprints(loop.regions[0].walk())
    elements: dict[tuple[Value, Linear, Type], list[Footprint]] = defaultdict(list)
    for f in footprints:
        moves = analysis.nesting.inside(f.root, loop) or analysis.ranges.varies(f.distance, loop)
        if not moves and f.op.code in (ops.LOAD, ops.STORE):
            elements[f.root, f.distance, f.type].append(f)
    chosen: list[list[Footprint]] = []
    needed: list[Linear] | None = None
    for accesses in list(elements.values())[:_MOST_ELEMENTS]:
        counts = _counts_that_store(accesses, loop, analysis)
        if counts is None or needed not in (None, counts):
            continue
        store = next(f for f in accesses if f.writes)
        others = [Sweep(f, loop) for f in footprints if f not in accesses]
        if analysis.between([Sweep(store, loop)], others) is None:
            chosen.append(accesses)
            needed = counts
    if needed is None or not runs_to_end(loop):
        return False
    with instead_of(analysis.nesting.home[loop], loop) as builder:
        if not needed:
            _move_to_buffers(builder, loop, chosen, analysis)
            return True
        tests = [builder.integer(ops.SLT, 0, count.build(builder)) for count in needed]
        runs = reduce(lambda a, b: builder.apply(ops.AND, a, b), tests)
        taken, skipped = choose(builder, runs, loop)
        skipped.ops.append(Op(ops.YIELD, loop.operands[1:]))
        with builder.inside(taken):
            _move_to_buffers(builder, loop, chosen, analysis)
            builder.yield_(*loop.results)
    return True


def _counts_that_store(
    accesses: list[Footprint], loop: Op, analysis: Dependences
) -> list[Linear] | None:
    """Counts such that the element exists if they are positive, and the loop is idle if not.

    Where the loop would not touch it, the element may not even exist.
    """
    ranges = analysis.ranges
    for store in (f.op for f in accesses if f.writes):
        around = list(analysis.nesting.around(store))
        levels = around[around.index(loop) :: -1]
        if analysis.function.bounds_checked and _is_unshared(accesses[0].root, analysis):
            levels = [op for op in levels if not _tests_data(op, store, loop, analysis)]
        if any(op.code is not ops.FOR or ranges.varies(ranges.count(op), loop) for op in levels):
            continue
        doubtful = [op for op in levels if not ranges.nonnegative(ranges.count(op) - ONE, loop)]
        if all(op is loop or _holds_all_effects(op, loop, analysis) for op in doubtful):
            return list(dict.fromkeys(map(ranges.count, doubtful)))
    return None


def _is_unshared(root: Value, analysis: Dependences) -> bool:
    """Whether writing back the value that an element already has can disturb nobody."""
    return is_buffer(root) or root in analysis.function.noalias


def _tests_data(branch: Op, inner: Op, loop: Op, analysis: Dependences) -> bool:
    """Whether `branch` is an `if` that tells `inner` nothing about the range of any index."""
    if branch.code is not ops.IF:
        return False
    first = branch.regions[0]
    pending = [(branch.operands[0], analysis.nesting.start[inner] < analysis.nesting.end[first])]
    for _ in range(_MOST_TESTS):
        condition, holds = pending.pop()
        op = condition.op
        if op is None or not any(analysis.nesting.inside(v, loop) for v in op.operands):
            return False
        if op.code is ops.XOR and op.operands[1] is TRUE:
            pending.append((op.operands[0], not holds))
        elif op.code in (ops.AND, ops.OR):
            pending += [(part, holds) for part in op.operands]
        elif op.code not in (ops.FEQ, ops.FNE, ops.FLT, ops.FLE, ops.NE if holds else ops.EQ):
            return False
        if not pending:
            return True
    return False


def _holds_all_effects(inner: Op, loop: Op, analysis: Dependences) -> bool:
    writes = (f.op for f in analysis.footprints(loop.regions[0].walk()) if f.writes)
    return not loop.results and all(analysis.nesting.encloses(inner, op) for op in writes)


def _move_to_buffers(
    builder: Builder, loop: Op, chosen: list[list[Footprint]], analysis: Dependences
) -> None:
    homes = []
    for accesses in chosen:
        first = accesses[0]
        pointer, offset = _address(builder, first, loop, analysis)
        buffer = builder.buffer(first.size)
        builder.store(buffer, builder.load(first.type, pointer, offset))
        homes.append((pointer, offset, buffer, first.type))
        for footprint in accesses:
            op = footprint.op
            op.operands, op.attr = (buffer, *op.operands[1:]), replace(op.attr, offset=0)
    builder.region.ops.append(loop)
    for pointer, offset, buffer, type in homes:
        builder.store(pointer, builder.load(type, buffer), offset)


def _address(builder: Builder, f: Footprint, loop: Op, analysis: Dependences) -> tuple[Value, int]:
    """The element's address in front of the loop, by `element` if it was, to keep that promise."""
    pointer = f.op.operands[0]
    if not analysis.nesting.inside(pointer, loop):
        return pointer, f.op.attr.offset
    op = pointer.op
    if op and op.code is ops.ELEMENT and not analysis.nesting.inside(op.operands[0], loop):
        forms = list(map(analysis.forms.integer, op.operands[1:]))
        if not any(analysis.ranges.varies(form, loop) for form in forms):
            parts = [form.build(builder) for form in forms]
            terms = zip(parts[::2], parts[1::2], strict=True)
            return builder.element(op.operands[0], terms), f.op.attr.offset
    return builder.offset(f.root, f.distance.build(builder)), 0
