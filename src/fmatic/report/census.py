"""How often each piece of a function runs in one call, and how much arithmetic it does.

No loop is run. Each sample follows one iteration of every loop, and evaluates only the counts and
conditions that it meets. The samples' mean is exact for rectangular nests, and close for others.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence

from fmatic.analysis.work import GUESSED_COUNT
from fmatic.ir import ops
from fmatic.ir.core import Constant, Function, Module, Op, Region, Symbol, Value, i64, known_int
from fmatic.ir.fold import fold
from fmatic.ir.signature import Program
from fmatic.plan.describe import PlanRemark

TYPICAL_EXTENT = 1000  # of a run-time extent that the front end gave no estimate for

_SAMPLES = 8
_MOST_VISITS = 20_000  # of regions, beyond which calls are no longer followed
_FLOPS = {
    **dict.fromkeys((ops.FADD, ops.FSUB, ops.FMUL, ops.FDIV, ops.SQRT), 1),
    **dict.fromkeys((ops.FMA, ops.FMULADD), 2),
}

Owner = Op | str  # a loop, or a function's name for what lies outside its loops


class Census:
    """The arithmetic of a planned nest is counted as written, so idle lanes earn nothing."""

    def __init__(
        self, module: Module, name: str, sizes: Mapping[str, int], plans: Sequence[PlanRemark]
    ) -> None:
        self.runs: defaultdict[Owner, float] = defaultdict(float)  # of its body
        self.entries: defaultdict[Owner, float] = defaultdict(float)
        self.flops: defaultdict[Owner, float] = defaultdict(float)
        self.flop_bytes: defaultdict[Owner, float] = defaultdict(float)  # each by its type's size
        self.home: dict[Op, Owner] = {}  # what each loop lies in
        self.guessed: set[Op] = set()  # loops that run, whose counts depend on data
        self._module = module
        self._expanded: set[Owner] = {op for plan in plans for op in plan.expansion}
        self._plans: dict[Region, list[PlanRemark]] = {}
        for plan in plans:
            self._plans.setdefault(plan.region, []).append(plan)
        self._visits = 0
        self._active: set[str] = set()
        function = module.functions[name]
        named = zip(function.params[::-1], [*sizes.values()][::-1], strict=False)
        given = {param: i64(size) for param, size in named}
        for self._sample in range(_SAMPLES):
            self._values: dict[Value, Constant | None] = {}
            self._call(function, [given.get(param) for param in function.params], 1 / _SAMPLES)
        for plan in plans:
            if plan.loop not in self.entries:  # a later pass has dissolved the region it stood in
                self._loop(plan.loop, plan.runs, name, 0, plan.loop)

    def _call(self, function: Function, given: Sequence[Constant | None], weight: float) -> None:
        outer, self._values = self._values, dict(zip(function.params, given, strict=False))
        self._active.add(function.name)
        self.runs[function.name] += weight
        self._region(function.body, weight, function.name, 0, None)
        self._active.remove(function.name)
        if self._active:
            self._values = outer

    def _region(
        self, region: Region, weight: float, owner: Owner, depth: int, nest: Op | None
    ) -> None:
        """`nest` is the planned loop whose source this is, if it is one's."""
        self._visits += 1
        for op in region.ops:
            if op.code in _FLOPS and (nest or self._expanded.isdisjoint((op, owner))):
                type = op.result.type
                self.flops[nest or owner] += weight * _FLOPS[op.code] * type.lanes
                self.flop_bytes[nest or owner] += weight * _FLOPS[op.code] * type.size
            elif op.code is ops.FOR or op.code is ops.LOOP:
                self._loop(op, weight, owner, depth, nest)
            elif op.regions:
                for inner, share in zip(op.regions, self._shares(op), strict=True):
                    self._region(inner, weight * share, owner, depth, nest)
            elif op.code is ops.CALL and weight:
                self._follow(op, weight)
        for plan in self._plans.get(region, ()):
            self._loop(plan.loop, weight, owner, depth, plan.loop)

    def _follow(self, call: Op, weight: float) -> None:
        symbol, *arguments = call.operands
        callee = self._module.functions.get(symbol.name) if isinstance(symbol, Symbol) else None
        if callee and callee.name not in self._active and self._visits < _MOST_VISITS:
            self._call(callee, [self._value(argument) for argument in arguments], weight)
        elif callee:
            self.guessed.add(call)

    def _loop(self, loop: Op, weight: float, owner: Owner, depth: int, nest: Op | None) -> None:
        body, count = loop.regions[0], None
        if loop.code is ops.FOR:
            count = 0 if loop.attr.cold else self._integer(loop.operands[0])
        if count is None:
            count = (loop.code is ops.FOR and loop.attr.estimate) or GUESSED_COUNT
            if weight:
                self.guessed.add(loop)
        count = max(count, 0)
        if loop.code is ops.FOR:
            # Each depth visits the samples in its own order, so that indices do not move together.
            place = (self._sample * (2 * depth + 1) + depth) % _SAMPLES
            self._values[body.params[0]] = i64(int(count * (place + 0.5) / _SAMPLES))
        self.home[loop] = owner
        self.entries[loop] += weight * bool(count)
        self.runs[loop] += weight * count
        self._region(body, weight * count, loop, depth + 1, nest)

    def _shares(self, op: Op) -> Sequence[float]:
        """How often each region runs, for one run of `op`."""
        if op.code is not ops.IF:
            return (1,)
        taken = 1 if op.attr is not None else self._integer(op.operands[0])
        if taken is not None:
            return (1, 0) if taken else (0, 1)
        first, second = map(_temper, op.regions)
        return (0.5, 0.5) if first == second else (1, 0) if first > second else (0, 1)

    def _integer(self, value: Value) -> int | None:
        known = self._value(value)
        return None if known is None else known_int(known)

    def _value(self, wanted: Value) -> Constant | None:
        values, pending = self._values, [wanted]
        while pending:
            value = pending.pop()
            op = value.op
            if value in values:
                continue
            if op is None or op.code.evaluate is None or value.type.is_float:
                values[value] = value if isinstance(value, Constant) else None
            elif missing := [operand for operand in op.operands if operand not in values]:
                pending += [value, *missing]
            else:
                operands = [values[operand] or operand for operand in op.operands]
                values[value] = fold(Op(op.code, operands, (value.type,), op.attr))
        return values[wanted]


def _temper(arm: Region) -> int:
    """Of two arms that a test on data picks from, the one with more of this is taken to run."""
    loops = [op for op in arm.ops if op.code is ops.FOR]
    if loops and all(loop.attr.cold for loop in loops):
        return 0
    return 1 if arm.ops[-1].code is not ops.YIELD else 2 + bool(loops)


def typical_sizes(program: Program) -> dict[str, int]:
    """A value for each run-time extent: that which the planner assumes."""
    function = program.module.functions[program.signature.name]
    estimates = {
        op.operands[0]: op.attr.estimate for op in function.body.walk() if op.code is ops.FOR
    }
    names = program.signature.names
    params = function.params[len(function.params) - len(names) :]
    return {n: estimates.get(p) or TYPICAL_EXTENT for n, p in zip(names, params, strict=True)}
