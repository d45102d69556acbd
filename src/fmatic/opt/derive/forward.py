"""Forward mode: each active value travels with its tangent in every direction.

for i in range(n):         for i in range(n):
    s = s * x[i]      →        ds = ds * x[i] + dx[i] * s
                               s = s * x[i]
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from fmatic.analysis.nesting import jump_receivers
from fmatic.ir import ops
from fmatic.ir.builder import Builder
from fmatic.ir.core import Op, Region, Value
from fmatic.ir.terms import Term
from fmatic.opt.derive.activity import Activity
from fmatic.opt.derive.pointers import is_formula
from fmatic.opt.derive.replica import Replica
from fmatic.opt.derive.rules import Partial, added, applied, derivative_type, partials, zero_for
from fmatic.opt.derive.zeros import guarded_tangents


def forward_mode(
    builder: Builder, body: Region, inputs: Sequence[Value], shadows: Sequence[Sequence[Value]]
) -> None:
    """Builds `body` and its tangents. `shadows` has, for each direction, one for each input."""
    by_input = [dict(zip(inputs, given, strict=True)) for given in shadows]
    Forward(builder, body, Activity(body, inputs), by_input).block(body.ops[:-1], None)


class Forward:
    def __init__(
        self,
        builder: Builder,
        body: Region,
        activity: Activity,
        shadows: Sequence[dict[Value, Value]],
    ) -> None:
        self.builder = builder
        self.activity = activity
        self.guarded = guarded_tangents(body, activity)
        self.primal = Replica(builder, body)
        self.shadows = shadows
        self.tangents: dict[Value, Sequence[Value]] = {}

    def block(self, block: Sequence[Op], owner: Op | None) -> None:
        for op in block:
            if is_formula(op):
                continue
            copy = self.primal.head(op)
            if op.regions:
                self._nested(op, copy)
            elif op.code is ops.JUMP:
                copy.operands += self._passed(op.operands, jump_receivers(op.attr))
            elif op.code is ops.YIELD and owner:
                copy.operands += self._passed(op.operands, owner.results)
            else:
                self.plain(op, copy)

    def plain(self, op: Op, copy: Op) -> None:
        """Builds what goes with the copy of an operation that is no control flow."""
        if op.code is ops.BUFFER and self.activity.has_shadow(self.activity.group_of(op.result)):
            for shadows in self.shadows:
                shadows[op.result] = self.builder.buffer(copy.operands[0])
        elif self.activity.involves(op):
            self._tangents(op, copy)

    def tangents_of(self, value: Value) -> Sequence[Value]:
        return self.tangents.get(value) or [zero_for(value)] * len(self.shadows)

    def _passed(self, values: Sequence[Value], receivers: Sequence[Value]) -> tuple[Value, ...]:
        pairs = zip(values, receivers, strict=True)
        return tuple(
            t
            for x, receiver in pairs
            if self.activity.varies(receiver)
            for t in self.tangents_of(x)
        )

    def _received(self, receivers: Sequence[Value]) -> tuple[Value, ...]:
        active = list(filter(self.activity.varies, receivers))
        for value in active:
            self.tangents[value] = [Value(derivative_type(value.type)) for _ in self.shadows]
        return tuple(tangent for value in active for tangent in self.tangents[value])

    def _nested(self, op: Op, copy: Op) -> None:
        if op.code in (ops.FOR, ops.LOOP):
            params = op.regions[0].params
            copy.operands += self._passed(op.operands, params)
            copy.regions[0].params += self._received(params)
        if op.code is ops.FOR and self.activity.involves(op):
            copy.attr = replace(op.attr, ways=0)
        for region, new in zip(op.regions, copy.regions, strict=True):
            with self.builder.inside(new):
                self.block(region.ops, op)
        copy.take_over(copy.results + self._received(op.results))

    def _tangents(self, op: Op, copy: Op) -> None:
        builder = self.builder
        if op.code in (ops.LOAD, ops.STORE):
            places = [self.primal.get(op.operands[0], shadows) for shadows in self.shadows]
            type, offset = op.moved.type, op.attr.offset
            if op.code is ops.LOAD:
                loaded = (builder.load(type, place, offset) for place in places)
                wide = derivative_type(type)
                self.tangents[op.result] = [builder.convert(ops.FCONVERT, x, wide) for x in loaded]
            elif type.is_float:
                for place, tangent in zip(places, self.tangents_of(op.moved), strict=True):
                    builder.store(place, builder.convert(ops.FCONVERT, tangent, type), offset)
            return
        totals: list[Value | None] = [None] * len(self.shadows)
        factors = partials(builder, op, copy.result, copy.operands)
        for operand, partial in reversed([*zip(op.operands, factors, strict=True)]):
            if partial is not None and operand in self.tangents:
                terms = [self._term(op, operand, partial, t) for t in self.tangents_of(operand)]
                totals = [added(builder, *pair) for pair in zip(totals, terms, strict=True)]
        self.tangents[op.result] = [total or zero_for(op.result) for total in totals]

    def _term(self, op: Op, operand: Value, partial: Partial, tangent: Value) -> Value:
        """Both terms of a guarded product are guarded by its first factor, or by that's tangent."""
        is_product = op.code is ops.ZERO_TIMES
        is_guarded = is_product or op.result in self.guarded
        if is_product and operand is not op.operands[0] and isinstance(partial, Term):
            partial, tangent = Term(self.builder, tangent), partial.value
        return applied(self.builder, partial, tangent, op.result, is_guarded)
