"""Safepoint polls: lets Ctrl-C stop code that Python has called, however long it runs.

    while x > 1:       →    while x > 1:
        x = step(x)             fuel -= 5
                                if fuel < 0: check(not poll()); fuel = FUEL
                                x = step(x)

Fuel counts operations, so `poll` is called too seldom to matter. Only a loop that can end at any
iteration pays in each, from a register. A `for` keeps its body, and pays from a word of memory,
which each callee gains a pointer to: for a strip of iterations at a time, or if it is a short
sweep over an array, only when its count is large.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager
from math import inf
from operator import add

from fmatic.analysis.linear import Forms
from fmatic.analysis.nesting import escapes, index_of, walk
from fmatic.ir import ops
from fmatic.ir.builder import Builder
from fmatic.ir.core import Function, Module, Op, Region, Site, Symbol, Value, i64, known_int
from fmatic.ir.loops import reachable, strip_mined
from fmatic.ir.ops import Effect, Opcode
from fmatic.ir.types import I64, PTR
from fmatic.opt.loops.editing import fill, substitute, take_results
from fmatic.opt.lowering.convention import POOL
from fmatic.opt.scalar.inline import fits, mentions
from fmatic.opt.scalar.mem2reg import promote_variable

FUEL = 1 << 22  # operations: 0.1 ms at the peak rate, and 0.4 s if each one misses the caches

_SHORT_BODY = 256  # operations, beside which the start of a strip might show
_FEW = 128  # iterations of a sweep, which the loop around it pays for whether they run or not
# What a call of an outside function is taken to cost. One of floats is a mathematical one.
_MATHEMATICAL_CALL, _OTHER_CALL = 1 << 6, 1 << 12
_BY_SIZE = ("memcpy", "memmove", "memset")
_DIVISORS: dict[Opcode, Callable[[int], int]] = {
    **dict.fromkeys((ops.LSHR, ops.ASHR), lambda shift: 1 << shift),
    **dict.fromkeys((ops.SDIV, ops.UDIV), int),
}
_BOUNDS: dict[Opcode, Callable[[float, float], float]] = {
    ops.ADD: add,
    ops.SMIN: min,
    ops.SMAX: max,
}
_INTERRUPTED = Site("KeyboardInterrupt", "")


def insert_polls(module: Module, poll: str) -> None:
    """`poll` names a function that gives 0 for the code to go on."""
    fixed = _with_fixed_convention(module)
    functions = [function for name, function in module.functions.items() if name not in fixed]
    lasting = {function.name for function in functions if any(map(_may_last, function.body.walk()))}
    callers = [(name, function) for function in functions for _, name in _calls(function, module)]
    called = {name for name, _ in callers}
    # A thunk is called by nothing here, and makes its one call once.
    thunks = [
        x for x in functions if x.name not in called and not any(map(_is_loop, x.body.walk()))
    ]
    fuelled = lasting & {name for name, caller in callers if caller not in thunks}
    for function in functions:
        if function.name in lasting:
            _Polls(function, fuelled, Symbol(poll)).run()


def _is_loop(op: Op) -> bool:
    return op.code is ops.FOR or op.code is ops.LOOP


def _may_last(op: Op) -> bool:
    return _is_loop(op) or op.code is ops.CALL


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
    def __init__(self, function: Function, fuelled: Collection[str], poll: Symbol) -> None:
        """`fuelled` take their caller's fuel."""
        self.function, self.fuelled, self.poll = function, fuelled, poll
        self.entry = Builder(Region())
        self.is_callee = function.name in fuelled
        self.memory = Value(PTR) if self.is_callee else self.entry.buffer(8)
        self.register = Value(PTR)  # a variable, until it is promoted
        loops = [*filter(_is_loop, function.body.walk())]
        self.calling = {
            op for op in loops if _is_small(op) and _always_calls(op, fuelled)
        }  # the callee pays
        self.open_ended = {
            op for op in loops if op.code is ops.LOOP or escapes([op])
        } - self.calling
        forms = Forms()
        self.sweeps = {op for op in loops if op.code is ops.FOR and _sweeps_an_array(op, forms)}

    def run(self) -> None:
        function, entry = self.function, self.entry
        cost = self._region(function.body, is_repeated=False)
        entry.store(self.register, i64(FUEL))
        if self.is_callee:
            function.body.params += (self.memory,)
            function.noalias.add(self.memory)
            self._pay(entry, self.memory, i64(cost))
        elif any(self.memory in op.operands for op in function.body.walk()):
            entry.store(self.memory, i64(FUEL))
        else:
            entry.region.ops.pop(0)
        function.body.ops[:0] = entry.region.ops
        promote_variable(function, self.register, I64)

    def _region(self, region: Region, is_repeated: bool) -> int:
        """Gives the cost that is still to be paid for."""
        old, region.ops = region.ops, []
        builder, total = Builder(region), 0
        for op in old:
            builder.location = op.location
            if _is_loop(op):
                total += self._loop(builder, op, is_repeated)
            elif op.code is ops.CALL:
                total += self._call(builder, op)
            else:
                total += 1 + max([self._region(x, is_repeated) for x in op.regions], default=0)
                if op.code is ops.RETURN and self.is_callee and self.open_ended:
                    used = builder.sub(FUEL, builder.load(I64, self.register))
                    builder.store(self.memory, builder.sub(builder.load(I64, self.memory), used))
                region.ops.append(op)
        return total

    def _loop(self, builder: Builder, loop: Op, is_repeated: bool) -> int:
        (body,) = loop.regions
        cost, unpaid = self._region(body, is_repeated=True), 1
        most = max(_most(loop.operands[0]), 0) if loop.code is ops.FOR else inf
        if most * cost <= FUEL:
            unpaid += int(most * cost)
        elif loop in self.calling:
            pass
        elif loop in self.open_ended:
            top = Builder(Region(), loop.location)
            self._pay(top, self.register, i64(cost))
            body.ops[:0] = top.region.ops
        elif is_repeated and loop in self.sweeps and cost <= _SHORT_BODY:
            with self._unless(builder, builder.integer(ops.SLE, loop.operands[0], _FEW)):
                self._pay(builder, self.memory, builder.mul(loop.operands[0], cost))
            unpaid = _FEW * cost
        else:
            self._in_strips(builder, loop, cost)
            return unpaid
        builder.region.ops.append(loop)
        return unpaid

    def _in_strips(self, builder: Builder, loop: Op, cost: int) -> None:
        count, *initial = loop.operands
        count = reachable(builder, count)
        size = 1 << (FUEL // cost or 1).bit_length() - 1
        with strip_mined(builder, count, size, loop.attr, initial) as strip:
            self._pay(builder, self.memory, builder.mul(strip.length, cost))
            take_results(strip.loop, loop)
            body, index = loop.regions[0], Value(I64)
            top = Builder(Region(), loop.location)
            substitute(body.ops, {index_of(loop): top.add(strip.first, index)})
            body.params, body.ops = (index, *body.params[1:]), top.region.ops + body.ops
            loop.operands = strip.length, *strip.carried
            fill(builder.region, loop)

    def _call(self, builder: Builder, call: Op) -> int:
        name = _callee(call)
        call.operands += (self.memory,) * (name in self.fuelled)
        builder.region.ops.append(call)
        if name == POOL.name:
            self._pay(builder, self.memory, i64(FUEL + 1))
        elif name in _BY_SIZE and len(call.operands) == 4 and call.operands[3].type is I64:
            self._pay(builder, self.memory, call.operands[3])
        elif name not in self.fuelled:
            is_mathematical = any(value.type.is_float for value in call.operands)
            return _MATHEMATICAL_CALL if is_mathematical else _OTHER_CALL
        return 1

    def _pay(self, builder: Builder, fuel: Value, cost: Value) -> None:
        left = builder.sub(builder.load(I64, fuel), cost)
        builder.store(fuel, left)
        with self._unless(builder, builder.integer(ops.SLE, 0, left)):
            (stops,) = builder.call(self.poll, [], [I64])
            builder.check(builder.integer(ops.EQ, stops, 0), _INTERRUPTED)
            builder.store(fuel, i64(FUEL))

    def _unless(self, builder: Builder, usual: Value) -> AbstractContextManager[object]:
        choice = builder.if_(usual)
        choice.attr = _INTERRUPTED  # which makes the second branch rare
        Builder(choice.regions[0]).yield_()
        return builder.inside(choice.regions[1])


def _is_small(loop: Op) -> bool:
    inside = [*loop.regions[0].walk()]
    return len(inside) <= _SHORT_BODY and not any(map(_is_loop, inside))


def _always_calls(loop: Op, callees: Collection[str]) -> bool:
    """Whether no iteration can lead to the next without calling one of these."""
    for op in loop.regions[0].ops:
        if op.code is ops.CALL and _callee(op) in callees:
            return True
        if any(inner.code is ops.JUMP and inner.attr is loop for inner in walk([op])):
            break
    return False


def _sweeps_an_array(loop: Op, forms: Forms) -> bool:
    """Then the array's size bounds its count."""
    accesses = (op for op in loop.regions[0].ops if op.code.effect in (Effect.READ, Effect.WRITE))
    return any(index_of(loop) in forms.access(op).distance.atoms() for op in accesses)


def _most(count: Value, depth: int = 8) -> float:
    """A bound on a constant, or on what is left over from a vector loop or a strip."""
    known, op = known_int(count), count.op
    if known is not None or op is None or len(op.operands) != 2 or not depth:
        return inf if known is None else known
    left, right = op.operands
    step = known_int(right) or 0
    if op.code is ops.SUB and right.op and right.op.code is ops.MUL:  # n - n // size * size
        quotient, size = right.op.operands[0].op, known_int(right.op.operands[1]) or 0
        divisor = quotient and quotient.operands[0] is left and known_int(quotient.operands[-1])
        if quotient and divisor and quotient.code in _DIVISORS:
            return size if _DIVISORS[quotient.code](divisor) == size else inf
    if op.code in (ops.AND, ops.UREM, ops.SREM) and step > 0:
        return step
    if op.code in _DIVISORS and step > 0:
        return max(_most(left, depth - 1), 0) / _DIVISORS[op.code](step)
    combine = _BOUNDS.get(op.code)
    return combine(_most(left, depth - 1), _most(right, depth - 1)) if combine else inf
