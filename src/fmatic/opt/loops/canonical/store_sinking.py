"""Store sinking: where both sides of a branch end by writing one element, it is written after them.

    if c: y[i] = a      →      y[i] = a if c else b
    else: y[i] = b

In vector code, two stores under masks become one that has none.
"""

from __future__ import annotations

from fmatic.analysis.linear import Forms
from fmatic.analysis.nesting import falls_through
from fmatic.ir import ops
from fmatic.ir.core import Function, Op, Region, Value
from fmatic.ir.ops import Effect

_ADDRESSING = (ops.ELEMENT, ops.OFFSET, ops.ADD, ops.SUB, ops.MUL, ops.SEXT)


def sink_stores(function: Function) -> bool:
    return _sink_in(function.body, Forms())


def _sink_in(region: Region, forms: Forms) -> bool:
    changed, block, region.ops = False, region.ops, []
    for op in block:
        for inner in () if op.code is ops.FOR and op.attr.cold else op.regions:
            changed |= _sink_in(inner, forms)
        sunk: list[Op] = []
        while op.code is ops.IF and op.attr is None and (store := _sunk(op, region, forms)):
            sunk.insert(0, store)
        region.ops += [op, *sunk]
        changed |= bool(sunk)
    return changed


def _sunk(branch: Op, before: Region, forms: Forms) -> Op | None:
    """The store to follow `branch`, whose address is computed at the end of `before`."""
    first, second = stores = [_last_store(arm) for arm in branch.regions]
    if not (first and second) or first.attr != second.attr or first.attr.volatile:
        return None
    kind, a, b = first.operands[1].type, forms.access(first), forms.access(second)
    if second.operands[1].type is not kind or a.root is not b.root or a.distance != b.distance:
        return None
    address = _computation(first.operands[0], branch.regions[0])
    if any(op.code not in _ADDRESSING for op in address):
        return None
    before.ops += address
    for arm, store in zip(branch.regions, filter(None, stores), strict=True):
        arm.ops = [op for op in arm.ops if op is not store and op not in address]
        arm.ops[-1].operands += (store.operands[1],)
    branch.results += (Value(kind, branch),)
    first.operands = first.operands[0], branch.results[-1]
    return first


def _last_store(arm: Region) -> Op | None:
    last = next((op for op in arm.ops[-2::-1] if op.code.effect is not Effect.PURE), None)
    return last if last and last.code is ops.STORE and falls_through(arm) else None


def _computation(value: Value, arm: Region) -> list[Op]:
    """The operations of `arm` that `value` comes from, in order."""
    needed, found = {value}, []
    for op in reversed(arm.ops):
        if not needed.isdisjoint(op.results):
            needed.update(op.operands)
            found.append(op)
    return found[::-1]
