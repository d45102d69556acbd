"""Replaces refused operations: by a recipe, by wider integers, or at last lane by lane."""

from __future__ import annotations

from fmatic.ir import ops
from fmatic.ir.core import Function, Op, Region, Value
from fmatic.ir.errors import CompileError
from fmatic.machine.target import Target
from fmatic.opt.lowering.legalise import accesses, conversions, floats, integers, vectors
from fmatic.opt.lowering.legalise.recipes import Recipe, Writer

_RECIPES: dict[ops.Opcode, Recipe] = {
    **floats.RECIPES,
    **integers.RECIPES,
    **conversions.RECIPES,
    **vectors.RECIPES,
}


def expand_operations(function: Function, refused: set[Op], target: Target) -> None:
    """What stands in their place may itself be refused, but is nearer to the basic operations."""
    replaced: dict[Value, Value] = {}

    def rewrite(region: Region) -> None:
        old, region.ops = region.ops, []
        w = Writer(region, target)
        for op in old:
            op.operands = tuple([replaced.get(value, value) for value in op.operands])
            if op in refused:
                w.location = op.location
                replaced.update(zip(op.results, _expanded(w, op), strict=True))
            else:
                region.ops.append(op)
                for inner in op.regions:
                    rewrite(inner)

    rewrite(function.body)


def _expanded(w: Writer, op: Op) -> list[Value]:
    if op.code in accesses.EMULATED:
        return accesses.emulate(w, op)
    for recipe in (vectors.on_integers, _RECIPES.get(op.code), integers.widened, vectors.by_lane):
        value = recipe and op.code.evaluate and recipe(w, op)
        if value is not None:
            return [value]
    types = ", ".join(value.type.name for value in op.operands + op.results)
    raise CompileError(f"{w.target.name} cannot compile `{op.code.name}` on {types}", op.location)
