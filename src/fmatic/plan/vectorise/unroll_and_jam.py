"""Runs a nest's body for all points of a tile at once.

Each operation is emitted once for each distinct instance, so a value that does not vary along an
axis is shared along it. Each point still performs its own operations in their own order: only a
split reduction, which the flags must allow, changes any rounding.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from functools import cached_property, partial
from typing import TYPE_CHECKING

from fmatic.analysis.linear import Linear
from fmatic.analysis.nesting import falls_through
from fmatic.ir import ops
from fmatic.ir.core import Op, Value, constant, i64, known_int
from fmatic.ir.ops import Effect
from fmatic.ir.types import BOOL
from fmatic.late import Late
from fmatic.plan.nest.band import Axis
from fmatic.plan.schedule.tile import Key, Plan
from fmatic.plan.vectorise.addresses import Accesses
from fmatic.plan.vectorise.emitter import Emitter, State
from fmatic.plan.vectorise.instances import type_at

if TYPE_CHECKING:
    from fmatic.plan.vectorise import if_conversion, partial_sums
else:
    if_conversion = Late("fmatic.plan.vectorise.if_conversion")
    partial_sums = Late("fmatic.plan.vectorise.partial_sums")

_BURST = 8  # stores in a row, beyond which the FMA pipes run dry meanwhile


class Lockstep:
    def __init__(self, emitter: Emitter, plan: Plan) -> None:
        self.emitter = emitter
        self.nest, self.instances, self.builder = emitter.nest, emitter.instances, emitter.builder
        self.plan = plan
        self.unroll: Mapping[Axis, int] = plan.unroll
        self.give_up: Callable[[], State] = tuple  # leaves a tile in which a check would fail

    @cached_property
    def _divergence(self) -> if_conversion.Divergence:
        return if_conversion.Divergence(self.emitter, self.run)

    def run(self, op: Op) -> None:
        if not self.nest.runs(op):
            return
        self.builder.location = self.emitter.out.location = op.location
        code = op.code
        if code is ops.LOAD:
            self.instances.values[op.result] = Accesses(
                self.nest.references[op], self.emitter
            ).load()
        elif code is ops.STORE:
            Accesses(self.nest.references[op], self.emitter).store()
        elif op in self.nest.masked and not self._is_plain_loop(op):
            self._divergence.run_masked(op)
        elif code is ops.FOR:
            axis = self.nest.axes[op]
            if axis in self.plan.factors:
                partial_sums.JoinedLoop(
                    self.emitter, self.plan, axis, partial(self._iteration, axis)
                ).run()
            else:
                self._sequence(axis)
        elif code is ops.IF:
            self._branch(op)
        elif code is ops.CHECK:
            for fails in self._failures(op.operands[0]):
                self.emitter.choose(fails, self.give_up, tuple)
        elif code is ops.FLAG:
            for fails in self._failures(op.operands[0]):
                self.builder.op(code, (self.builder.invert(fails), *op.operands[1:]))
        elif code is ops.BUFFER:
            self._buffer(op)
        elif self.nest.is_done_by_load(op):
            self.instances.values[op.result] = self.instances.values[op.operands[0]]
        else:
            self._compute(op)

    def _is_plain_loop(self, op: Op) -> bool:
        """A count that differs between points needs no mask in a tile of one point."""
        if op.code is not ops.FOR or op in self.nest.escapes or not falls_through(op.regions[0]):
            return False
        tile = self.instances.tile
        return tile.width == len(tile.vectors) == 1

    def _compute(self, op: Op) -> None:
        instances, builder, result = self.instances, self.builder, op.result
        made: dict[Key, Value] = {}
        may_fault = op.code.effect is Effect.PARTIAL and (known_int(op.operands[1]) or 0) < 1
        for key, number in instances.keys(result).items():
            operands = [instances.fitted(value, number, key) for value in op.operands]
            type = type_at(result.type, key)
            if may_fault and not isinstance(key, int):
                busy = self.emitter.busy(key)  # an idle lane must not divide by zero
                operands[1] = builder.apply(ops.SELECT, busy, operands[1], constant(type, 1))
            made[key] = builder.op(op.code, operands, (type,), op.attr, op.flags).results[0]
        instances.values[result] = made

    def _buffer(self, op: Op) -> None:
        instances, builder = self.instances, self.builder
        made = instances.values[op.result] = {}
        for key, number in instances.keys(op.result).items():
            size = instances.get(op.operands[0], number)
            made[key] = builder.buffer(
                size if isinstance(key, int) else builder.mul(size, len(key))
            )
        self.emitter.buffers.update(made.values())

    def _failures(self, condition: Value) -> Iterator[Value]:
        """For each instance of `condition`, whether it is false in any lane."""
        emitter, builder = self.emitter, self.builder
        for key, number in self.instances.keys(condition).items():
            fails = builder.invert(self.instances.get(condition, number))
            if not isinstance(key, int):
                fails = emitter.any(builder.apply(ops.AND, emitter.busy(key), fails))
            yield fails

    def _branch(self, op: Op) -> None:
        condition, region = self.instances.get(op.operands[0], 0), self._divergence.region
        if condition.type is not BOOL:
            self._divergence.run_masked(op)
            return
        taken, other = op.regions
        results = self.emitter.choose(
            condition,
            lambda: region(taken.ops, op.results),
            lambda: region(other.ops, op.results),
            op.attr,
        )
        self.instances.bind(op.results, results)

    def _iteration(self, axis: Axis, origin: Linear, state: State) -> State:
        self.instances.enter(axis, origin)
        self.instances.bind(axis.carried, state)
        *body, end = block = axis.loop.regions[0].ops
        if self.nest.masked:
            return self._divergence.region(block, axis.carried)
        for op in body:
            self.run(op)
        return self.instances.flatten(end.operands, axis.carried)

    def _sequence(self, axis: Axis) -> None:
        """A loop whose iterations stay in order."""
        emitter, loop, factor = self.emitter, axis.loop, self.unroll.get(axis, 1)

        apart = self.plan.apart.get(axis, 1)
        if apart > 1:  # tails take the same order, and so give the same bits
            factor = self.plan.unroll[axis]

        def step(origin: Linear, state: State, times: int = 1, stride: int = 1) -> State:
            for number in range(times):
                state = self._iteration(axis, origin + Linear(number * stride), state)
            return state

        def group(origin: Linear, state: State) -> State:
            return emitter.repeat(
                axis, i64(apart), origin, 1, state, lambda o, s: step(o, s, factor, apart)
            )

        state: State = self.instances.flatten(loop.operands[1:], loop.results)
        whole, end, rest = emitter.divide(self.instances.get(loop.operands[0], 0), factor * apart)
        if factor == 1 and len(state) > _BURST and axis.count:
            # The last iteration is written out, so that its work can go between the stores.
            whole, end, rest = i64(axis.count - 1), Linear(axis.count - 1), i64(1)
        state = emitter.repeat(axis, whole, Linear(), factor * apart, state, group)
        if (left := known_int(rest)) is None or apart > 1:
            state = emitter.repeat(axis, rest, end, 1, state, step)
        else:
            state = step(end, state, left)
        self.instances.bind(loop.results, state)
