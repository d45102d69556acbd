"""Copies operations, for inlining, unrolling and versioning."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from fmatic.ir import ops
from fmatic.ir.core import Function, Op, Region, Value


class Cloner:
    """`values` maps each original to its copy; seed it to substitute. Others stay themselves."""

    def __init__(self, values: dict[Value, Value] | None = None) -> None:
        self.values = {} if values is None else values
        self.targets: dict[Op, Op] = {}

    def mapped(self, values: Iterable[Value]) -> list[Value]:
        get = self.values.get
        return [get(value, value) for value in values]

    def op(self, op: Op) -> Op:
        attr = self.targets.get(op.attr, op.attr) if op.code is ops.JUMP else op.attr
        types = [result.type for result in op.results]
        copy = Op(op.code, self.mapped(op.operands), types, attr, op.flags, op.location)
        if op.regions:
            self.targets[op] = copy
            copy.regions = tuple(map(self.region, op.regions))
        self.values.update(zip(op.results, copy.results, strict=True))
        return copy

    def region(self, region: Region) -> Region:
        copy = Region(param.type for param in region.params)
        self.values.update(zip(region.params, copy.params, strict=True))
        copy.ops = [self.op(op) for op in region.ops]
        return copy


def clone_function(function: Function) -> Function:
    cloner = Cloner()
    body = cloner.region(function.body)
    noalias, unbounded = (set(cloner.mapped(s)) for s in (function.noalias, function.unbounded))
    names = dict(zip(cloner.mapped(function.names), function.names.values(), strict=True))
    return replace(function, body=body, noalias=noalias, unbounded=unbounded, names=names)
