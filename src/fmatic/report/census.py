"""How often each piece of a function runs in one call, and how much arithmetic it does.

No loop is run. Each sample follows one iteration of every loop, and evaluates only the counts and
conditions that it meets. The samples' mean is exact for rectangular nests, and close for others.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from fmatic.analysis.work import GUESSED_COUNT
from fmatic.ir import ops
from fmatic.ir.core import (
    Constant,
    Function,
    Module,
    Op,
    Region,
    Symbol,
    Value,
    constant,
    i64,
    known_int,
)
from fmatic.ir.fold import fold
from fmatic.ir.signature import Element, Program
from fmatic.ir.types import I32, I64, PTR
from fmatic.plan.schedule.describe import PlanRemark

TYPICAL_EXTENT = 1000  # of a run-time extent that the front end gave no estimate for

_SAMPLES = 8
_MOST_VISITS = 20_000  # of regions, beyond which calls are no longer followed
_SPACING = 1 << 46  # bytes between the made-up addresses of two objects
_ENDLESS = _SPACING >> 10  # a count from here on comes from those addresses, or from a wrong guess
_FLOPS = {
    **dict.fromkeys((ops.FADD, ops.FSUB, ops.FMUL, ops.FDIV, ops.SQRT), 1),
    **dict.fromkeys((ops.FMA, ops.FMULADD), 2),
}

Owner = Op | str  # a loop, or a function's name for what lies outside its loops


class Census:
    """The arithmetic of a planned nest is counted as written, so idle lanes earn nothing."""

    def __init__(self, program: Program, module: Module, plans: Sequence[PlanRemark]) -> None:
        """`module` is the program's, once it has been optimised."""
        name = program.signature.name
        function = module.functions[name]
        unknowns = _unknowns(program, function)
        self.sizes = {name: size for name, (_, size) in unknowns.items()}
        self.moved = 0.0  # bytes that plain loads and stores take and give
        self.runs: defaultdict[Owner, float] = defaultdict(float)  # of its body
        self.entries: defaultdict[Owner, float] = defaultdict(float)
        self.flops: defaultdict[Owner, float] = defaultdict(float)
        self.flop_bytes: defaultdict[Owner, float] = defaultdict(float)  # each by its type's size
        self.home: dict[Op, Owner] = {}  # what each loop lies in
        self.guessed: set[Op] = set()  # loops that run, whose counts depend on data
        self._module = module
        self._expanded: set[Owner] = {op for plan in plans for op in plan.expansion}
        self._tiled = {op for plan in plans for op in plan.region.ops if op in plan.expansion}
        self._plans: dict[Region, list[PlanRemark]] = {}
        for plan in plans:
            self._plans.setdefault(plan.region, []).append(plan)
        self._visits = 0
        self._objects: dict[Value, int] = {}
        self._addresses: defaultdict[int, list[int]] = defaultdict(list)  # by object
        self._active: set[str] = set()
        given = {param: constant(param.type, size) for param, size in unknowns.values()}
        for self._sample in range(_SAMPLES):
            self._values: dict[Value, Constant | None] = {}
            self._call(function, [given.get(param) for param in function.params], 1 / _SAMPLES)
        for plan in plans:
            if plan.loop not in self.entries:  # a later pass has dissolved the region it stood in
                self._loop(plan.loop, plan.runs, name, 0, plan.loop)

    def _call(self, function: Function, given: Sequence[Constant | None], weight: float) -> None:
        outer, self._values = (
            self._values,
            {p: x for p, x in zip(function.params, given, strict=False) if x},
        )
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
            elif (op.code is ops.LOAD or op.code is ops.STORE) and weight:
                self._note_address(op)
                self.moved += 0 if nest else weight * (op.results or op.operands[1:])[0].type.size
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
        if count is None or count >= _ENDLESS:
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
            if usual := self._if_checks_pass(value):
                if usual in values:
                    values[value] = values[usual]
                else:
                    pending += [value, usual]
            elif value.type is PTR and not (
                isinstance(value, Constant) or (op and op.code.evaluate)
            ):
                values[value] = self._address_of(value)
            elif op is None or op.code.evaluate is None or value.type.is_float:
                values[value] = value if isinstance(value, Constant) else None
            elif missing := [operand for operand in op.operands if operand not in values]:
                pending += [value, *missing]
            else:
                operands = [values[operand] or operand for operand in op.operands]
                values[value] = fold(Op(op.code, operands, (value.type,), op.attr))
        return values[wanted]

    def _address_of(self, pointer: Value) -> Constant:
        """Objects are taken to be aligned and apart, so a test for overlap picks the fast loop."""
        return constant(PTR, self._objects.setdefault(pointer, len(self._objects) + 1) * _SPACING)

    def _note_address(self, access: Op) -> None:
        if (address := self._integer(access.operands[0])) is not None:
            self._addresses[round(address / _SPACING)].append(address + access.attr.offset)

    @property
    def reach(self) -> int:
        """About how many bytes lie between each object's first and last that the call touches."""
        spans = sum([max(found) - min(found) for found in self._addresses.values()])
        return spans * _SAMPLES // (_SAMPLES - 1)  # the samples stop short of both ends

    def _if_checks_pass(self, value: Value) -> Value | None:
        """A plan's tiles leave the block around them early only for a check that fails."""
        op = value.op
        if op is None or op.code is not ops.BLOCK or op not in self._tiled:
            return None
        end = op.regions[0].ops[-1]
        return end.operands[op.results.index(value)] if end.code is ops.YIELD else None


def _temper(arm: Region) -> int:
    """Of two arms that a test on data picks from, the one with more of this is taken to run."""
    loops = [op for op in arm.ops if op.code is ops.FOR]
    if loops and all(loop.attr.cold for loop in loops):
        return 0
    return 1 if arm.ops[-1].code is not ops.YIELD else 2 + bool(loops)


def _unknowns(program: Program, function: Function) -> dict[str, tuple[Value, int]]:
    """The run-time extents, and the integer arguments that set a loop's count.

    Each comes with its parameter in `function`, and the value that the planner assumes for it.
    """
    signature = program.signature
    source = program.module.functions[signature.name]
    loops = [op for op in source.body.walk() if op.code is ops.FOR]
    estimates = {op.operands[0]: op.attr.estimate for op in loops}
    last = len(source.params) - len(signature.names)
    places = {name: last + offset for offset, name in enumerate(signature.names)}
    counting, place = _behind_counts(function), 0
    for argument in signature.arguments:
        param = function.params[place]
        if param in counting and param.type in (I32, I64):
            places.setdefault(argument.name, place)
        place += argument.type.parts if isinstance(argument.type, Element) else 1
    return {
        name: (function.params[place], estimates.get(source.params[place]) or TYPICAL_EXTENT)
        for name, place in places.items()
    }


def _behind_counts(function: Function) -> set[Value]:
    """Every value that a loop's count is computed from."""
    found: set[Value] = set()
    for op in reversed([*function.body.walk()]):
        if op.code is ops.FOR:
            found.add(op.operands[0])
        elif op.code.evaluate and op.result in found:
            found.update(op.operands)
    return found
