"""Constant folding, exact identities, value numbering (GVN) and store-to-load forwarding.

    for i in range(n):                 for i in range(n):
        y[i] = x[i] + 2 * 3        →       y[i] = t = x[i] + 6
        z[i] = y[i] * (x[i] + 6)           z[i] = t * t

No result changes by a bit, so it may run after rounding is settled. When an operation is met, its
operands are final, and `numbers` and `contents` hold only values that dominate it.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from fmatic.analysis.aliasing import Aliasing, Place
from fmatic.analysis.memory_versions import History
from fmatic.analysis.nesting import falls_through
from fmatic.ir import ops
from fmatic.ir.core import (
    FALSE,
    STRICT,
    TRUE,
    Constant,
    Function,
    Op,
    Region,
    Table,
    Value,
    constant,
    constant_from_bytes,
    i64,
    known_int,
)
from fmatic.ir.fold import fold
from fmatic.ir.ops import Effect, Opcode
from fmatic.ir.types import BOOL
from fmatic.opt.rules.exact import EXACT
from fmatic.opt.rules.lanes import LANE_RULES
from fmatic.opt.scalar.dce import remove_dead_code, without_overwritten_stores
from fmatic.opt.scalar.exits import jumps_by_target, structure_exits

_MOST_WALKS = 3
_MOST_SPECULATED = 6
_UNMASKED = {ops.MASKED_LOAD: ops.LOAD, ops.MASKED_STORE: ops.STORE}


def simplify(function: Function, *, planned: bool = False) -> None:
    """A `planned` loop needs every register, so no loaded float is kept into it or across it."""
    for _ in range(_MOST_WALKS):
        structure_exits(function.body)
        simplifier = _Simplifier(function, planned)
        simplifier.region(function.body)
        remove_dead_code(function)
        if not simplifier.learnt_late:
            break


class _Scope:
    """A region that is being rebuilt."""

    __slots__ = ("end", "is_open", "ops", "stored", "stores_twice")

    def __init__(self) -> None:
        self.ops: list[Op] = []
        self.end: Op | None = None  # once set, the rest of the region never runs
        self.is_open = True
        self.stored: set[object] = set()
        self.stores_twice = False


class _Simplifier:
    def __init__(self, function: Function, planned: bool) -> None:
        self.planned = planned
        self.aliasing = Aliasing(function)
        self.history = History(self.aliasing)
        self.jumps = jumps_by_target(function.body, {})
        self.taken: dict[Op, list[Op]] = {}  # the jumps that the walk has kept
        self.replaced: dict[Value, Value] = {}
        # An operation's value by its description, and a known condition's by the condition.
        self.numbers: dict[object, Value] = {}
        self.contents: dict[object, tuple[Value, int, _Scope]] = {}  # of memory, and since when
        self.fleeting: list[object] = []  # the contents that a loop's edge forgets
        self.scope = _Scope()
        self.learnt_late = False  # something about a loop whose body had already been walked

    def region(self, region: Region, facts: Sequence[tuple[object, Value]] = ()) -> None:
        outer, known = self.scope, len(self.numbers)
        scope = self.scope = _Scope()
        for key, value in facts:
            self.numbers.setdefault(key, value)
        self.walk(region.ops[:-1])
        end = scope.end or self.terminator(region.ops[-1])
        if scope.stores_twice:
            scope.ops = without_overwritten_stores(scope.ops, self.aliasing)
        region.ops = [*scope.ops, end]
        while len(self.numbers) > known:
            self.numbers.popitem()
        scope.is_open, self.scope = False, outer

    def walk(self, run: Sequence[Op]) -> None:
        replaced, scope, pure = self.replaced, self.scope, self.pure
        current, handler_of = replaced.get, _HANDLERS.get
        for op in run:
            if replaced:
                op.operands = tuple(map(current, op.operands, op.operands))
            handler = handler_of(op.code)
            if handler is None:
                value = pure(op)
                if value.op is not op:
                    replaced[op.results[0]] = value
            else:
                handler(self, op)
                if scope.end is not None:
                    return

    def terminator(self, op: Op) -> Op:
        op.operands = tuple(map(self.replaced.get, op.operands, op.operands))
        if op.code is ops.YIELD and op.operands:  # `a and b` yields `a` where that is false
            op.operands = tuple(map(self.numbers.get, op.operands, op.operands))
        elif op.code is ops.JUMP:
            self.taken.setdefault(op.attr, []).append(op)
        return op

    def splice(self, region: Region, arguments: Sequence[Value], owner: Op) -> None:
        """Runs `region` once in the place of `owner`."""
        self.replaced.update(zip(region.params, arguments, strict=True))
        self.walk(region.ops[:-1])
        if self.scope.end is None:
            self.leave(self.terminator(region.ops[-1]), owner)

    def leave(self, end: Op, owner: Op) -> None:
        if end.code is ops.YIELD:
            self.replaced.update(zip(owner.results, end.operands, strict=True))
        else:
            self.scope.end = end

    def pure(self, op: Op) -> Value:
        code, operands = op.code, op.operands
        if type(operands[0]) is Constant:
            folded = fold(op)
            if folded is not None:
                return folded
            if code.commutes:
                operands = op.operands = operands[1], operands[0], *operands[2:]
        if code in EXACT.codes:
            for match in EXACT.fitting(op):
                return match.build(self.pure)
        elif code in LANE_RULES:
            moved = LANE_RULES[code](op, self.pure)
            if moved is not None:
                return moved
            operands = op.operands
        if code.commutes and id(operands[0]) > id(operands[1]):
            operands = operands[1], operands[0], *operands[2:]
        result = op.results[0]
        value = self.numbers.setdefault((code, operands, op.attr, op.flags, result.type), result)
        if value is result:
            self.scope.ops.append(op)
        return value

    def keep(self, op: Op) -> None:
        self.history.record(op)
        self.scope.ops.append(op)

    def access(self, op: Op) -> None:
        if op.attr.volatile:
            self.keep(op)
            return
        mask = op.operands[-1]
        if op.code is not ops.LOAD and op.code is not ops.STORE and type(mask) is Constant:
            if not any(mask.values):
                self.replaced.update((result, constant(result.type, 0)) for result in op.results)
                return
            if all(mask.values) and op.code in _UNMASKED:
                op.code, op.operands = _UNMASKED[op.code], op.operands[:-1]
        if op.results:
            self.read(op, self.aliasing.place(op))
        elif op.code is ops.STORE:
            self.store(op, self.aliasing.place(op))
        else:
            self.keep(op)

    def content(self, key: object, place: Place) -> Value | None:
        known = self.contents.get(key)
        if known is not None and known[2].is_open and self.history.version(place) <= known[1]:
            return known[0]
        return None

    def read(self, op: Op, place: Place) -> None:
        result, base = op.results[0], place.base
        read_type = result.type
        key: object = base, place.start, read_type.size
        if op.code is not ops.LOAD:
            key = key, read_type, op.operands[1:]
        elif type(base.root) is Table and not base.terms and place.start >= 0:
            data = base.root.data[place.start : place.start + read_type.size]
            if len(data) == read_type.size:
                self.replaced[result] = constant_from_bytes(read_type, data)
                return
        value = self.content(key, place)
        if value is None:
            self.contents[key] = result, self.history.now, self.scope
            self.scope.ops.append(op)
            if self.planned and read_type.is_float:
                self.fleeting.append(key)
        elif value.type is read_type:
            self.replaced[result] = value
        else:
            cast = Op(ops.BITCAST, (value,), (read_type,), location=op.location)
            self.replaced[result] = self.pure(cast)

    def store(self, op: Op, place: Place) -> None:
        value, scope = op.operands[1], self.scope
        key = place.base, place.start, value.type.size
        if self.content(key, place) is value:
            return
        scope.stores_twice |= key in scope.stored
        scope.stored.add(key)
        self.history.touch(place)
        self.contents[key] = value, self.history.now, scope
        scope.ops.append(op)

    def check(self, op: Op) -> None:
        condition = self.numbers.get(op.operands[0], op.operands[0])
        if condition is not TRUE:
            op.operands = (condition, *op.operands[1:])
            self.scope.ops.append(op)
            if op.code is ops.FLAG:
                return
            if condition is FALSE:
                self.scope.end = Op(ops.UNREACHABLE)
            else:
                self.numbers[condition] = TRUE

    def if_(self, op: Op) -> None:
        condition = self.numbers.get(op.operands[0], op.operands[0])
        if type(condition) is Constant:
            self.splice(op.regions[condition is FALSE], (), op)
            return
        taken, skipped = op.regions
        for region, other, fails in (taken, skipped, TRUE), (skipped, taken, FALSE):
            first = region.ops[0]
            if first.code is ops.CHECK and first.operands[0] is FALSE:
                shown = [self.replaced.get(value, value) for value in first.operands[1:]]
                first.operands = (self.pure(Op(ops.XOR, (condition, fails), (BOOL,))), *shown)
                self.check(first)
                if self.scope.end is None:
                    self.splice(other, (), op)
                return
        self.region(taken, [(condition, TRUE)])
        self.region(skipped, [(condition, FALSE)])
        if _can_speculate(op):
            self.speculate(op)
        else:
            self.join(op, _yields(taken) + _yields(skipped))

    def speculate(self, op: Op) -> None:
        """Runs both branches and selects. The results stay the values that `aliasing` knows."""
        for region in op.regions:
            self.walk(region.ops[:-1])
        ends = [self.terminator(region.ops[-1]).operands for region in op.regions]
        for result, *choices in zip(op.results, *ends, strict=True):
            select = Op(ops.SELECT, (op.operands[0], *choices), location=op.location)
            select.take_over([result])
            self.walk([select])

    def join(self, op: Op, ends: Sequence[Op]) -> None:
        """Keeps `op`, whose results come from `ends`. A value that all pass needs no passing."""
        self.scope.ops.append(op)
        if not ends:
            self.scope.end = Op(ops.UNREACHABLE)
        elif op.code is ops.IF and len(ends) == 2:
            for result, a, b in zip(op.results, ends[0].operands, ends[1].operands, strict=True):
                if a is b:
                    self.replaced[result] = a

    def block(self, op: Op) -> None:
        body = op.regions[0]
        if op not in self.jumps:
            self.splice(body, op.operands, op)
            return
        self.region(body)
        if op in self.taken:
            self.scope.ops.append(op)
        else:
            self.scope.ops += body.ops[:-1]
            self.leave(body.ops[-1], op)

    def loop(self, op: Op) -> None:
        body = op.regions[0]
        if op not in self.jumps:
            self.splice(body, op.operands, op)
            return
        self.repeat(op, 0, lambda: self.taken.get(op, []), self.jumps[op])
        self.learnt_late |= op not in self.taken
        self.join(op, _yields(body))

    def for_(self, op: Op) -> None:
        count, *initial = op.operands
        body, trips = op.regions[0], known_int(count)
        if trips is not None and trips <= 0:
            self.replaced.update(zip(op.results, initial, strict=True))
        elif trips == 1:
            self.splice(body, [i64(0), *initial], op)
        else:
            self.repeat(op, 1, lambda: _yields(body), _yields(body))
            self.scope.ops.append(op)

    def repeat(self, op: Op, first: int, kept: Callable[[], list[Op]], ends: list[Op]) -> None:
        """Walks a loop's body, in which a carried value that never changes is its first value."""
        body = op.regions[0]
        early = _unchanging(op, first, ends)
        self.replaced.update(early)
        while self.fleeting:
            self.contents.pop(self.fleeting.pop(), None)
        with self.history.inside(op):
            self.region(body, _index_facts(body.params[0], op.operands[0]) if first else ())
        late = _unchanging(op, first, kept())
        self.learnt_late |= len(late) > len(early)
        for param, result in zip(body.params[1:], op.results, strict=True) if first else ():
            if param in late:
                self.replaced[result] = late[param]


def _yields(body: Region) -> list[Op]:
    return body.ops[-1:] if falls_through(body) else []


def _unchanging(loop: Op, first: int, ends: Sequence[Op]) -> dict[Value, Value]:
    """The parameters that `ends` only ever pass themselves or their first value, with that."""
    carried = zip(loop.regions[0].params[first:], loop.operands[first:], strict=True)
    return {
        param: initial
        for position, (param, initial) in enumerate(carried)
        if all(end.operands[position] in (param, initial) for end in ends)
    }


def _index_facts(index: Value, count: Value) -> list[tuple[object, Value]]:
    zero = i64(0)
    facts = [
        (ops.ULT, (index, count), TRUE),
        (ops.SLT, (index, count), TRUE),
        (ops.SLE, (zero, index), TRUE),
        (ops.SLT, (index, zero), FALSE),
    ]
    return [((code, operands, None, STRICT, BOOL), value) for code, operands, value in facts]


def _can_speculate(branch: Op) -> bool:
    taken, other = (region.ops for region in branch.regions)
    return (
        len(taken) + len(other) - 2 + len(branch.results) <= _MOST_SPECULATED
        and all(map(falls_through, branch.regions))
        and all(result.type.lanes == 1 for result in branch.results)
        and all(
            op.code.effect is Effect.PURE and op.code not in ops.SLOW
            for op in taken[:-1] + other[:-1]
        )
    )


_Handler = Callable[[_Simplifier, Op], None]
_BY_EFFECT: dict[object, _Handler] = {
    Effect.READ: _Simplifier.access,
    Effect.WRITE: _Simplifier.access,
}
_HANDLERS: dict[Opcode, _Handler] = {
    code: _BY_EFFECT.get(code.effect, _Simplifier.keep)
    for code in ops.BY_NAME.values()
    if code.effect not in (Effect.PURE, Effect.PARTIAL)
} | {
    ops.CHECK: _Simplifier.check,
    ops.FLAG: _Simplifier.check,
    ops.IF: _Simplifier.if_,
    ops.BLOCK: _Simplifier.block,
    ops.LOOP: _Simplifier.loop,
    ops.FOR: _Simplifier.for_,
}
