"""Range-check folding: tests each scalar index with one unsigned comparison.

    k = k + n if k < 0 else k   →   if unsigned(k) >= n:
    check(0 <= k < n)                   k += n; check(0 <= k < n)

An index is seldom negative, so counting from the end moves into the rare arm of its bounds check.
"""

from __future__ import annotations

from fmatic.ir import ops
from fmatic.ir.builder import Builder
from fmatic.ir.clone import Cloner
from fmatic.ir.core import Function, Op, Region, Site, Value, known_int
from fmatic.ir.types import BOOL
from fmatic.machine.patterns import counting_from_end, produced_by
from fmatic.opt.scalar.dce import remove_dead_code

_RARE = Site("IndexError", "the index is negative or out of bounds")


def shorten_index_tests(function: Function) -> None:
    """Checks have become branches by now."""
    replaced: dict[Value, Value] = {}
    _shorten(function.body, replaced)
    if replaced:
        remove_dead_code(function)


def _shorten(region: Region, replaced: dict[Value, Value]) -> None:
    old, region.ops = region.ops, []
    builder, here = Builder(region), set(old)
    for op in old:
        builder.location = op.location
        if replaced:
            op.operands = tuple([replaced.get(value, value) for value in op.operands])
        for inner in op.regions:
            _shorten(inner, replaced)
        if op.code is ops.AND and op.result.type is BOOL:
            _merge_range(builder, op)
        elif op.code is ops.IF and (wrap := _checked_wrap(op)) and wrap[-1] in here:
            replaced[wrap[-1].result] = _wrap_if_outside(builder, op, wrap)
            continue
        region.ops.append(op)


def _unsigned_bound(builder: Builder, index: Value, extent: Value) -> tuple[Value, Value]:
    """The operands of an unsigned test that `0 <= index < extent`."""
    if (known_int(extent) or -1) < 0:
        extent = builder.integer(ops.SMAX, extent, 0)
    return index, extent


def _merge_range(builder: Builder, both: Op) -> None:
    for first, second in (both.operands, both.operands[::-1]):
        low, high = produced_by(first, ops.SLE), produced_by(second, ops.SLT)
        if low and high and known_int(low.operands[0]) == 0 and low.operands[1] is high.operands[0]:
            both.code, both.operands = ops.ULT, _unsigned_bound(builder, *high.operands)
            return


def _checked_wrap(branch: Op) -> list[Op]:
    """What counts an index from the end, where `branch` does nothing if it is then in bounds."""
    test = branch.operands[0].op
    if branch.results or test is None or test.code not in (ops.ULT, ops.ULE):
        return []
    fails = test.code is ops.ULE
    is_bare = branch.regions[fails].ops[0].code is ops.YIELD
    return counting_from_end(test.operands[fails]) if is_bare else []


def _wrap_if_outside(builder: Builder, check: Op, wrap: list[Op]) -> Value:
    test, index = check.operands[0].op, wrap[-1].operands[2]
    assert test is not None
    extent = test.operands[test.code is ops.ULT]
    choice = builder.if_(
        builder.apply(ops.ULT, *_unsigned_bound(builder, index, extent)), [index.type]
    )
    choice.attr = _RARE
    with builder.inside(choice.regions[0]):
        builder.yield_(index)
    with builder.inside(choice.regions[1]):
        cloner = Cloner()
        builder.region.ops += map(cloner.op, (*wrap, test, check))
        builder.yield_(cloner.values[wrap[-1].result])
    return choice.result
