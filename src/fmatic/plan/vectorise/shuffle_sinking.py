"""Shuffle sinking: where both operands are rearranged alike, computes first and rearranges once.

    d = shuffle(a, b, p) - shuffle(x, y, p)    →    d = shuffle(a - x, b - y, p)

Arrays of points are then subtracted as they lie, and only their difference is transposed. Each lane
has the same operands as before, so no bit changes.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from fmatic.analysis.nesting import walk
from fmatic.ir import ops
from fmatic.ir.core import Op, Region, Value
from fmatic.machine.patterns import produced_by

Pair = tuple[Value, ...]


def sink_shuffles(block: Sequence[Op]) -> None:
    """Within the loops and branches of `block`."""
    everything = list(walk(block))
    uses = Counter([value for op in everything for value in op.operands])
    for region in [region for op in everything for region in op.regions]:
        groups: dict[object, list[Op]] = {}
        for op in region.ops:
            if op.code in (ops.FADD, ops.FSUB, ops.FMUL) and _sources(op.operands):
                groups.setdefault((op.code, op.flags, op.result.type), []).append(op)
        for group in groups.values():
            if _gains(group, uses):
                _rewrite(region, set(group))


def _rewrite(region: Region, group: set[Op]) -> None:
    made: dict[Pair, Value] = {}
    old, region.ops = region.ops, []
    for op in old:
        new = _sunk(op, op.operands, made, region) if op in group else op
        new.take_over(op.results)
        region.ops.append(new)


def _sources(pair: Pair) -> list[Pair]:
    """What two shuffles with the same picks are made of, side by side; or else nothing."""
    a, b = (produced_by(value, ops.SHUFFLE) for value in pair)
    if not (a and b and a is not b and a.attr == b.attr):
        return []
    is_whole = a.operands[0].type is b.operands[0].type is a.result.type
    return list(zip(a.operands, b.operands, strict=True)) if is_whole else []


def _gains(group: Sequence[Op], uses: Counter[Value]) -> bool:
    """Whether nothing else needs the old shuffles, and there are fewer operations in the end."""
    inside = Counter([value for op in group for value in op.operands])
    pending: list[Pair] = [op.operands for op in group]
    shuffled, plain = set[Pair](), set[Pair]()
    while pending:
        if (pair := pending.pop()) not in shuffled:
            sources = _sources(pair)
            (shuffled if sources else plain).add(pair)
            inside.update([value for source in sources for value in source])
            pending += sources
    old = {value for pair in shuffled for value in pair}
    is_private = all(inside[value] >= uses[value] for value in old)
    return is_private and len(shuffled) + len(plain) < len(old) + len(group)


def _sunk(like: Op, pair: Pair, made: dict[Pair, Value], region: Region) -> Op:
    """The operation that gives `like` of `pair`. Those that it needs are added to `region`."""
    types, shuffle = [pair[0].type], pair[0].op
    if not (sources := _sources(pair)):
        return Op(like.code, pair, types, flags=like.flags, location=like.location)
    for source in sources:
        if source not in made:
            region.ops.append(op := _sunk(like, source, made, region))
            made[source] = op.result
    assert shuffle is not None
    return Op(ops.SHUFFLE, [made[x] for x in sources], types, shuffle.attr, location=like.location)
