"""Turns jumps out of a `block` into plain branches, wherever that copies no code.

`if c {A; jump} else {B}; C` becomes `if c {A} else {B; C}`, which ends the block by itself.
"""

from __future__ import annotations

from fmatic.analysis.nesting import falls_through
from fmatic.ir import ops
from fmatic.ir.core import Op, Region

_DEEPEST = 8  # each exit nests the rest of its block one deeper


def structure_exits(region: Region, depth: int = 0) -> None:
    for op in [op for op in region.ops if op.regions]:
        if op.code is ops.BLOCK:
            _end_block(op.regions[0], op, _DEEPEST - depth // 4)
        for inner in op.regions:
            structure_exits(inner, depth + 1)


def jumps_by_target(region: Region, jumps: dict[Op, list[Op]]) -> dict[Op, list[Op]]:
    """Adds the jumps in `region` to `jumps`."""
    for inner in [inner for op in region.ops if op.regions for inner in op.regions]:
        jumps_by_target(inner, jumps)
    if region.ops[-1].code is ops.JUMP:
        jumps.setdefault(region.ops[-1].attr, []).append(region.ops[-1])
    return jumps


def _end_block(region: Region, block: Op, budget: int) -> None:
    """What `region` yields is the result of `block`, so a jump at its end is a yield."""
    last = region.ops[-1]
    if last.attr is block:
        last.code, last.attr = ops.YIELD, None
    for position, op in enumerate(region.ops if budget > 0 else ()):
        if op.code is not ops.IF or not _leaves(op, block):
            continue
        rest = region.ops[position + 1 :]
        open_ends = [branch for branch in op.regions if falls_through(branch)]
        if len(open_ends) == 2 and len(rest) > 1:
            return
        for branch in open_ends:
            _continue_with(branch, op, rest)
        op.set_result_types(result.type for result in block.results)
        region.ops[position + 1 :] = [Op(ops.YIELD, op.results)]
        for branch in op.regions:
            _end_block(branch, block, budget - 1)
        return


def _leaves(op: Op, block: Op) -> bool:
    """Whether a branch of `op`, or one that ends a branch, jumps to `block`."""
    return any(
        branch.ops[-1].attr is block
        or any(inner.code is ops.IF and _leaves(inner, block) for inner in branch.ops[-2:-1])
        for branch in op.regions
    )


def _continue_with(branch: Region, owner: Op, rest: list[Op]) -> None:
    """Puts what followed `owner` in the place of the yield that ends `branch`."""
    end = branch.ops.pop()
    if len(rest) == 1:
        given = dict(zip(owner.results, end.operands, strict=True))
        operands = [given.get(value, value) for value in rest[0].operands]
        branch.ops.append(Op(rest[0].code, operands, (), rest[0].attr, location=rest[0].location))
        return
    if owner.results:
        # A block that only yields takes over the results.
        copy = Op(ops.BLOCK, regions=(Region(),))
        copy.regions[0].ops.append(end)
        copy.take_over(owner.results)
        branch.ops.append(copy)
    branch.ops += rest
