"""Branches, jumps and loops that the lanes of one vector take differently.

The mask says which lanes are running. A lane that jumps leaves the mask and waits, with its values,
in the exit of the jump's target. Other code that touches memory than a masked load runs only while
some lane does.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from fmatic.analysis.linear import Linear, atom
from fmatic.analysis.nesting import jump_receivers
from fmatic.ir import ops
from fmatic.ir.core import TRUE, Op, Value, constant, i64
from fmatic.ir.ops import Effect
from fmatic.ir.types import BOOL, Type, vector
from fmatic.plan.vectorise.emitter import Emitter, State

_CHEAP = 16  # operations that cost less than asking whether any lane wants them


class Divergence:
    def __init__(self, emitter: Emitter, run: Callable[[Op], None]) -> None:
        self.emitter = emitter
        self.instances = emitter.instances
        self.builder = emitter.builder
        self._run = run
        self._exits: dict[Op, list[Value]] = {}  # the waiting lanes' mask, then their values

    @property
    def _mask(self) -> Value:
        return self.emitter.busy(self.instances.tile.vectors[0])

    @property
    def _nobody(self) -> Value:
        return constant(vector(BOOL, self.instances.tile.width), 0)

    def _everywhere(self, value: Value) -> Value:
        tile = self.instances.tile
        return self.instances.fitted(value, 0, tile.vectors[0] if tile.width > 1 else 0)

    def _both(self, a: Value, b: Value) -> Value:
        return self.builder.apply(ops.AND, a, b)

    def _either(self, a: Value, b: Value) -> Value:
        return (
            b if a is self._nobody else a if b is self._nobody else self.builder.apply(ops.OR, a, b)
        )

    def _select(self, mask: Value, ones: State, others: State) -> list[Value]:
        if mask is self._nobody:
            return list(others)
        return [
            self.builder.apply(ops.SELECT, mask, *pair) for pair in zip(ones, others, strict=True)
        ]

    def _zeros(self, like: tuple[Value, ...]) -> list[Value]:
        return [constant(type, 0) for type in self.instances.types(like)]

    def _save(self) -> list[Value]:
        return [self._mask, *(value for exit in self._exits.values() for value in exit)]

    def _restore(self, state: State) -> State:
        """Takes what `_save` gave from the front of `state`, and gives the rest."""
        self.instances.mask, *rest = state
        for target, exit in self._exits.items():
            self._exits[target], rest = rest[: len(exit)], rest[len(exit) :]
        return rest

    def run_masked(self, op: Op) -> None:
        """Lanes that wait further out pass through `op` only if more may join them there."""
        run = {ops.FOR: self._counted, ops.LOOP: self._loop, ops.BLOCK: self._block}
        waiting, is_sealed = self._exits, op not in self.emitter.nest.escapes
        self._exits = {} if is_sealed else waiting
        run.get(op.code, self._branch)(op)
        self._exits = waiting

    def region(self, block: Sequence[Op], like: tuple[Value, ...]) -> State:
        """Runs a region's operations, and gives what it yields: an instance for each in `like`."""
        *body, end = block
        for position, op in enumerate(body):
            self._run(op)
            if op in self.emitter.nest.escapes:
                return self._guarded(self._mask, block[position + 1 :], like)
        if end.code is ops.YIELD:
            return self.instances.flatten(end.operands, like)
        if end.code is ops.UNREACHABLE:
            return self._zeros(like)
        target, mask = end.attr, self._mask
        values = self.instances.flatten(end.operands, jump_receivers(target))
        waiting, *earlier = self._exits[target]
        if waiting is not self._nobody:
            values = self._select(mask, values, earlier)
        self._exits[target] = [self._either(waiting, mask), *values]
        self.instances.mask = self._nobody
        return self._zeros(like)

    def _guarded(self, mask: Value, block: Sequence[Op], like: tuple[Value, ...]) -> State:
        """Runs `block` under a mask that may be empty."""
        self.instances.mask = mask
        if self._is_cheap(block):
            return self.region(block, like)
        skipped = [*self._save(), *self._zeros(like)]

        def taken() -> State:
            values = self.region(block, like)
            return [*self._save(), *values]

        return self._restore(self.emitter.choose(self.emitter.any(mask), taken, lambda: skipped))

    def _branch(self, op: Op) -> None:
        outer, running = self.instances.mask, self._mask
        condition = self._everywhere(op.operands[0])
        if op not in self.emitter.nest.masked and any(len(r.ops) == 1 for r in op.regions):
            self._one_armed(op, condition)
            return
        arms, left = [], self._nobody
        for region, wanted in zip(
            op.regions, (condition, self.builder.invert(condition)), strict=True
        ):
            arms.append(self._guarded(self._both(running, wanted), region.ops, op.results))
            left = self._either(left, self._mask)
        self.instances.mask = left if op in self.emitter.nest.escapes else outer
        self.instances.bind(op.results, self._select(condition, *arms))

    def _one_armed(self, op: Op, condition: Value) -> None:
        """Where one arm only yields, lanes that all take it pay for nothing but the test."""
        emitter, outer = self.emitter, self.instances.mask
        idle, working = op.regions
        if len(idle.ops) == 1:
            condition = self.builder.invert(condition)
        else:
            working, idle = idle, working
        mask, usual = self._both(self._mask, condition), self.region(idle.ops, op.results)

        def taken() -> State:
            self.instances.mask = mask
            return self._select(condition, self.region(working.ops, op.results), usual)

        is_rare = op.attr is not None and working is op.regions[1]
        divides = any(inner.code in (ops.FDIV, ops.SQRT) for inner in working.ops)
        if self._is_cheap(working.ops) and not (is_rare and divides):
            results = taken()
        elif is_rare:
            nobody = self.builder.invert(emitter.any(mask))
            results = emitter.choose(nobody, lambda: usual, taken, op.attr)
        else:
            results = emitter.choose(emitter.any(mask), taken, lambda: usual)
        self.instances.mask = outer
        self.instances.bind(op.results, results)

    def _block(self, op: Op) -> None:
        outer = self.instances.mask
        self._exits[op] = [self._nobody, *self._zeros(op.results)]
        yielded = self.region(op.regions[0].ops, op.results)
        jumped, *values = self._exits.pop(op)
        self.instances.bind(op.results, self._select(jumped, values, yielded))
        self._resume(op, self._either(jumped, self._mask), outer)

    def _resume(self, op: Op, mask: Value, outer: Value | None) -> None:
        self.instances.mask = mask if op in self.emitter.nest.escapes else outer

    def _repeat(
        self, initial: State, body: Callable[[State, Callable[[State], State]], State]
    ) -> State:
        """A real loop. `body(carried, again)` gives its results, where it does not call `again`."""
        emitter = self.emitter
        loop = emitter.out.loop(emitter.flushed([*self._save(), *initial]))

        def again(carried: State) -> State:
            emitter.out.jump(loop, *emitter.flushed([*self._save(), *carried]))
            return ()

        with emitter.out.inside(loop.regions[0]) as params:
            results = body(self._restore(params), again)
            final = emitter.flushed([*self._save(), *results])
            emitter.out.yield_(*final)
        types: list[Type] = [value.type for value in final]
        loop.set_result_types(types)
        return self._restore(loop.results)

    def _loop(self, op: Op) -> None:
        instances, emitter, outer = self.instances, self.emitter, self.instances.mask
        params = op.regions[0].params
        initial = instances.flatten(op.operands, params)

        def body(carried: State, again: Callable[[State], State]) -> State:
            values, (done, *results) = carried[: len(initial)], carried[len(initial) :]
            instances.bind(params, values)
            self._exits[op] = [self._nobody, *values]
            yielded = self.region(op.regions[0].ops, op.results)
            ended = [self._either(done, self._mask), *self._select(self._mask, yielded, results)]
            instances.mask, *values = self._exits.pop(op)
            emitter.choose(emitter.any(self._mask), lambda: again([*values, *ended]), lambda: ())
            return ended

        done, *results = self._repeat([*initial, self._nobody, *self._zeros(op.results)], body)
        instances.bind(op.results, results)
        self._resume(op, done, outer)

    def _counted(self, op: Op) -> None:
        """A `for` that lanes jump out of, or whose count differs between them."""
        instances, emitter, builder = self.instances, self.emitter, self.builder
        axis, outer = emitter.nest.axes[op], instances.mask
        count = instances.get(op.operands[0], 0)

        def body(carried: State, again: Callable[[State], State]) -> State:
            index, *values = carried
            before, present = self._save(), self._mask
            due = builder.apply(ops.SLT, builder.splat(index, count.type.lanes), count)
            is_shared = count.type.lanes < present.type.lanes  # all lanes have one count
            running = present if is_shared else self._both(present, due)

            def iteration() -> State:
                instances.mask = running
                instances.enter(axis, atom(index))
                instances.bind(axis.carried, values)
                later = self.region(op.regions[0].ops, axis.carried)
                later = self._select(self._mask, later, values)
                if op not in emitter.nest.escapes:
                    instances.mask = present
                elif not is_shared:
                    finished = self._both(present, builder.invert(due))
                    instances.mask = self._either(self._mask, finished)
                return again([builder.add(index, 1), *later])

            goes_on = self._both(emitter.any(running), due if is_shared else TRUE)
            emitter.choose(goes_on, iteration, lambda: ())
            self._restore(before)
            return values

        results = self._repeat([i64(0), *instances.flatten(op.operands[1:], op.results)], body)
        instances.bind(op.results, results)
        self._resume(op, self._mask, outer)

    def _is_cheap(self, block: Sequence[Op]) -> bool:
        harmless = (Effect.PURE, Effect.TERMINATOR)
        return len(block) <= _CHEAP and all(
            op.code.effect in harmless or self._is_masked_load(op) for op in block
        )

    def _is_masked_load(self, op: Op) -> bool:
        """Of a run of elements, which is one instruction, and touches nothing if no lane runs."""
        emitter, tile = self.emitter, self.instances.tile
        if op.code is not ops.LOAD or len(tile.lane_axes) != 1 or tile.width == 1:
            return False
        reference, (axis,) = emitter.nest.references[op], tile.lane_axes
        is_run = reference.steps.get(axis) == Linear(reference.type.size) and not reference.wanders
        is_shared = reference.root not in emitter.nest.varies
        return is_run and is_shared and emitter.target.has_masks and reference.type.bits >= 32
