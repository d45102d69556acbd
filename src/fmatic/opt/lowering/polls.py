"""Safepoint polls: lets Ctrl-C stop code that Python has called, however long it runs.

    while x > 1:       →    while x > 1:
        x = step(x)             fuel -= 5
                                if fuel < 0: check(not poll()); fuel = FUEL
                                x = step(x)

Fuel counts operations. It lives in a register, and goes from function to function through a
pointer that each callee gains. A short innermost `for` pays for many iterations at once, outside
its body. So the tightest loops keep their code, and `poll` is called too seldom to matter.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator

from fmatic.analysis.linear import Forms, Linear
from fmatic.analysis.nesting import Nesting, index_of
from fmatic.analysis.ranges import Ranges
from fmatic.ir import ops
from fmatic.ir.builder import Builder
from fmatic.ir.core import Function, Module, Op, Region, Site, Symbol, Value, i64, known_int
from fmatic.ir.loops import strip_mined
from fmatic.ir.ops import Effect
from fmatic.ir.types import I64, PTR
from fmatic.opt.loops.editing import fill, substitute, take_results
from fmatic.opt.lowering.convention import POOL
from fmatic.opt.scalar.inline import fits, mentions
from fmatic.opt.scalar.mem2reg import promote_variable

FUEL = 1 << 22  # operations: 0.1 ms at the peak rate, and 0.4 s if each one misses the caches

_SHORT_BODY = 256  # operations, beside which paying in each iteration might show
_TAIL = 256  # iterations, the most that can be left over from a vector loop
_NEVER_REACHED = 1 << 62  # by a count; a larger one would wrap in the arithmetic of strips
# What a call of an outside function is taken to cost. One of floats is a mathematical one.
_MATHEMATICAL_CALL, _OTHER_CALL = 1 << 6, 1 << 12
_BY_SIZE = ("memcpy", "memmove", "memset")
_INTERRUPTED = Site("KeyboardInterrupt", "")


def insert_polls(module: Module, poll: str) -> None:
    """`poll` names a function that gives 0 for the code to go on."""
    fixed = _with_fixed_convention(module)
    functions = [function for name, function in module.functions.items() if name not in fixed]
    called = {name for function in functions for _, name in _calls(function, module)}
    lasting = {function.name for function in functions if any(map(_may_last, function.body.walk()))}
    for function in functions:
        if function.name in lasting:
            _Polls(function, module, called & lasting, Symbol(poll)).run()


def _may_last(op: Op) -> bool:
    return op.code in (ops.FOR, ops.LOOP, ops.CALL)


def _calls(function: Function, module: Module) -> Iterator[tuple[Op, str]]:
    for op in function.body.walk():
        if op.code is ops.CALL and (name := _callee(op)) in module.functions:
            yield op, name


def _callee(call: Op) -> str:
    """Empty for a call through a pointer."""
    return call.operands[0].name if isinstance(call.operands[0], Symbol) else ""


def _with_fixed_convention(module: Module) -> set[str]:
    """The functions that are called as in C, and so cannot report a failure; and their callees."""
    functions = module.functions
    pending = [name for name, function in functions.items() if function.aborts or function.passing]
    for function in functions.values():
        pending += [
            name for call, name in _calls(function, module) if not fits(call, functions[name])
        ]
        for op in function.body.walk():
            is_call = op.code is ops.CALL
            taken = () if is_call and _callee(op) == POOL.name else op.operands[is_call:]
            pending += [x.name for x in taken if isinstance(x, Symbol) and x.name in functions]
    found = set()
    while pending:
        if (name := pending.pop()) not in found:
            found.add(name)
            pending += mentions(functions[name], module)
    return found


class _Polls:
    def __init__(
        self, function: Function, module: Module, fuelled: Collection[str], poll: Symbol
    ) -> None:
        """`fuelled` are the functions that take their caller's fuel."""
        self.function, self.module, self.fuelled, self.poll = function, module, fuelled, poll
        self.entry = Builder(Region())
        self.is_callee = function.name in fuelled
        calls_on = any(name in fuelled for _, name in _calls(function, module))
        self.may_recur = self.is_callee and calls_on
        # `cell` holds the fuel across calls, and `fuel` between them.
        self.cell = self.entry.buffer(8) if calls_on and not self.is_callee else Value(PTR)
        self.fuel = Value(PTR)
        self.ranges = Ranges(Nesting(function), Forms())
        loops = [op for op in function.body.walk() if op.code is ops.FOR]
        self.counts = {loop: self._most_trips(loop) for loop in loops}
        self.sweeps = {loop for loop in loops if self._sweeps_an_array(loop)}

    def _most_trips(self, loop: Op) -> int | None:
        if (known := known_int(loop.operands[0])) is not None:
            return max(known, 0)
        is_tail = loop.attr.estimate is not None and loop.attr.estimate <= _TAIL
        spare = Linear(_TAIL) - self.ranges.count(loop)
        return _TAIL if is_tail and self.ranges.nonnegative(spare, loop) else None

    def _sweeps_an_array(self, loop: Op) -> bool:
        """Then the array's size bounds its count."""
        accesses = (
            op for op in loop.regions[0].ops if op.code.effect in (Effect.READ, Effect.WRITE)
        )
        return any(
            index_of(loop) in self.ranges.forms.access(op).distance.atoms() for op in accesses
        )

    def run(self) -> None:
        function, entry = self.function, self.entry
        cost, _ = self._region(function.body, is_repeated=False)
        entry.store(self.fuel, entry.load(I64, self.cell) if self.is_callee else i64(FUEL))
        if self.is_callee:
            function.body.params += (self.cell,)
            function.noalias.add(self.cell)
            (self._pay_and_poll if self.may_recur else self._pay)(entry, i64(cost))
        function.body.ops[:0] = entry.region.ops
        promote_variable(function, self.fuel, I64)

    def _region(self, region: Region, is_repeated: bool) -> tuple[int, bool]:
        """Gives the cost that is still to be paid for, and whether anything inside pays."""
        old, region.ops = region.ops, []
        builder, total, pays = Builder(region), 0, False
        for op in old:
            builder.location = op.location
            if op.code is ops.FOR or op.code is ops.LOOP:
                cost = self._loop(builder, op, is_repeated)
            elif op.code is ops.CALL:
                cost = self._call(builder, op)
            else:
                inner = [self._region(region, is_repeated) for region in op.regions]
                cost = 1 + max([cost for cost, _ in inner], default=0)
                pays |= any(paying for _, paying in inner)
                if op.code is ops.RETURN and self.is_callee:
                    builder.store(self.cell, builder.load(I64, self.fuel))
                region.ops.append(op)
            total, pays = total + (cost or 0), pays or cost is None
        return total, pays

    def _loop(self, builder: Builder, loop: Op, is_repeated: bool) -> int | None:
        """Its cost, or None if it pays for itself."""
        (body,) = loop.regions
        cost, pays = self._region(body, is_repeated=True)
        most = self.counts.get(loop)
        if most is not None and not pays and most * cost <= FUEL:
            builder.region.ops.append(loop)
            return most * cost if known_int(loop.operands[0]) else cost
        if loop.code is ops.LOOP or pays or cost > _SHORT_BODY:
            top = Builder(Region(), loop.location)
            self._pay_and_poll(top, i64(cost))
            body.ops[:0] = top.region.ops
            builder.region.ops.append(loop)
        elif is_repeated and loop in self.sweeps:
            self._pay(builder, builder.mul(_at_least_zero(builder, loop.operands[0]), cost))
            builder.region.ops.append(loop)
        else:
            self._in_strips(builder, loop, cost)
        return None

    def _in_strips(self, builder: Builder, loop: Op, cost: int) -> None:
        count, *initial = loop.operands
        count = builder.integer(ops.SMIN, count, _NEVER_REACHED)
        size = 1 << (FUEL // cost).bit_length() - 1
        with strip_mined(builder, count, size, loop.attr, initial) as strip:
            self._pay_and_poll(builder, builder.mul(strip.length, cost))
            take_results(strip.loop, loop)
            body, index = loop.regions[0], Value(I64)
            top = Builder(Region(), loop.location)
            substitute(body.ops, {index_of(loop): top.add(strip.first, index)})
            body.params, body.ops = (index, *body.params[1:]), top.region.ops + body.ops
            loop.operands = strip.length, *strip.carried
            fill(builder.region, loop)

    def _call(self, builder: Builder, call: Op) -> int | None:
        """Its cost, or None if it pays for itself."""
        name = _callee(call)
        if name in self.fuelled:
            builder.store(self.cell, builder.load(I64, self.fuel))
            call.operands += (self.cell,)
        builder.region.ops.append(call)
        if name in self.fuelled:
            builder.store(self.fuel, builder.load(I64, self.cell))
        elif name == POOL.name:
            self._pay_and_poll(builder, i64(FUEL + 1))
        elif name in _BY_SIZE and len(call.operands) == 4 and call.operands[3].type is I64:
            self._pay(builder, call.operands[3])
        elif any(value.type.is_float for value in call.operands):
            return _MATHEMATICAL_CALL
        else:
            return _OTHER_CALL
        return None

    def _pay(self, builder: Builder, cost: Value) -> Value:
        left = builder.sub(builder.load(I64, self.fuel), cost)
        builder.store(self.fuel, left)
        return left

    def _pay_and_poll(self, builder: Builder, cost: Value) -> None:
        choice = builder.if_(builder.integer(ops.SLE, 0, self._pay(builder, cost)))
        choice.attr = _INTERRUPTED  # which makes the second branch rare
        Builder(choice.regions[0]).yield_()
        with builder.inside(choice.regions[1]):
            (stops,) = builder.call(self.poll, [], [I64])
            builder.check(builder.integer(ops.EQ, stops, 0), _INTERRUPTED)
            builder.store(self.fuel, i64(FUEL))


def _at_least_zero(builder: Builder, count: Value) -> Value:
    made = count.op
    is_clamped = made and made.code is ops.SMAX and i64(0) in made.operands
    if is_clamped or (made and made.code is ops.LSHR):
        return count
    return builder.integer(ops.SMAX, count, 0)
