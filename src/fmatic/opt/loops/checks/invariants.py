"""Speculative hoisting: lifts out of a nest's branches the integer arithmetic that never changes.

for i in range(n):            at = k + 1
    if x[i] > 0:          →   for i in range(n):
        x[i] = t[k + 1]           if x[i] > 0:
                                      x[i] = t[at]
"""

from __future__ import annotations

from collections import Counter

from fmatic.analysis.nesting import Nesting, outermost_loops
from fmatic.ir import ops
from fmatic.ir.core import Function, Op, Region, Value
from fmatic.opt.loops.editing import before
from fmatic.opt.loops.structure import is_pure

Path = tuple[tuple[Value, bool], ...]  # conditions from the outside in, each with how it came out


def lift_invariants(function: Function) -> None:
    """`hoist` leaves what lies in a branch, but a guard can use only what is in front of it."""
    nesting = Nesting(function)
    for loop in outermost_loops(function.body):
        with before(nesting.home[loop], loop) as builder:
            _lift(loop.regions[0], set(), builder.region.ops)


def _lift(region: Region, varying: set[Value], lifted: list[Op]) -> None:
    varying.update(region.params)
    old, region.ops = region.ops, []
    for op in old:
        fixed = is_pure(op) and varying.isdisjoint(op.operands)
        if fixed and op.result.type.lanes == 1 and not op.result.type.is_float:
            lifted.append(op)
            continue
        for inner in op.regions:
            _lift(inner, varying, lifted)
        varying.update(op.results)
        region.ops.append(op)


def fixed_paths(loop: Op, outside: list[Op], nesting: Nesting) -> dict[Op, Path]:
    """For each operation in `loop`, the conditions from outside it under which alone it runs.

    For those of `outside`, which are in program order, the conditions under which `loop` uses them.
    """
    paths: dict[Op, Path] = {loop: ()}
    _trace(loop.regions[0], (), loop, nesting, paths)
    used: dict[Value, Path] = {}
    seen: Counter[Value] = Counter()
    for op in [*paths, *reversed(outside)]:
        if op not in paths:
            # Another user may be a condition, from which facts are drawn on any path.
            known = len(op.results) == 1 and seen[op.result] == nesting.uses[op.result]
            paths[op] = used.get(op.result, ()) if known else ()
        seen.update(op.operands)
        for value in op.operands:
            used[value] = _shared(used.get(value, paths[op]), paths[op])
    return paths


def _trace(region: Region, path: Path, loop: Op, nesting: Nesting, paths: dict[Op, Path]) -> None:
    for op in region.ops:
        paths[op] = path
        fixed = op.code is ops.IF and not nesting.inside(op.operands[0], loop)
        for side, inner in enumerate(op.regions):
            _trace(
                inner, (*path, (op.operands[0], not side)) if fixed else path, loop, nesting, paths
            )
        if fixed:
            # What follows a branch that jumps away runs only on its other side.
            leaves = [inner.ops[-1].code is not ops.YIELD for inner in op.regions]
            path = (*path, (op.operands[0], leaves[1])) if leaves[0] != leaves[1] else path


def _shared(a: Path, b: Path) -> Path:
    return a if a == b else tuple(step for step in a if step in b)
