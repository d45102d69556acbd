"""An allocation is a buffer, which lasts to the end of its region. This refuses one that leaves."""

from __future__ import annotations

from collections.abc import Iterable

from fmatic.ir import ops
from fmatic.ir.core import Function, Op, Region, Value
from fmatic.ir.errors import CompileError
from fmatic.ir.types import PTR


def require_contained(function: Function) -> None:
    # For each pointer, the shortest-lived buffer that it may point into, and that buffer's depth.
    owners: dict[Value, tuple[int, Op]] = {}
    depths: dict[Op | None, int] = {None: 0}

    def flow(sources: Iterable[Value], targets: Iterable[Value]) -> None:
        for source, target in zip(sources, targets, strict=False):
            if source in owners and owners[source][0] > owners.get(target, (0,))[0]:
                owners[target] = owners[source]

    def leave(end: Op, target: Op | None) -> None:
        for depth, buffer in (owners[value] for value in end.operands if value in owners):
            if depth > depths[target]:
                cause = "this allocation is used after the loop, branch or call that makes it"
                raise CompileError(cause, buffer.location, "Allocate it before that.")
        if target:
            again = end.code is ops.JUMP and target.code is ops.LOOP
            flow(end.operands, target.regions[0].params if again else target.results)

    def walk(region: Region, owner: Op | None, depth: int) -> None:
        for op in region.ops:
            if op.code is ops.BUFFER:
                owners[op.result] = depth, op
            elif op.code.effect is ops.Effect.TERMINATOR:
                leave(op, {ops.JUMP: op.attr, ops.YIELD: owner}.get(op.code))
            elif op.regions:
                depths[op] = depth
                flow(op.operands, op.regions[0].params)
                flow(op.operands[1:] if op.code is ops.FOR else (), op.results)
                for inner in op.regions:
                    walk(inner, op, depth + 1)
            else:
                for result in op.results:
                    flow(op.operands if result.type is PTR else (), [result] * len(op.operands))

    walk(function.body, None, 1)
