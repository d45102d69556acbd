"""Turns a function's stack machine into SSA, in one walk that keeps its structured control.

Where paths meet, they pass the construct's own values and then the locals that it assigns. A local
that is never read again is not passed, so its entry may be stale, but is never used.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from fmatic.frontends.wasm.arithmetic import Rule, require, scalar_rules
from fmatic.frontends.wasm.bodies import MEMORY_SIZE, OPENERS, Body, Budget, Construct
from fmatic.frontends.wasm.instructions import Reach
from fmatic.frontends.wasm.linear_memory import Memory
from fmatic.frontends.wasm.sections import Sections
from fmatic.frontends.wasm.simd import shaped, vector_rules
from fmatic.ir import ops
from fmatic.ir.builder import Builder
from fmatic.ir.core import (
    FALSE,
    TRUE,
    Constant,
    Function,
    Op,
    Region,
    Symbol,
    Table,
    Value,
    constant,
)
from fmatic.ir.errors import Location
from fmatic.ir.types import I8, I32, I64, Type

_RULES = dict((*scalar_rules(), *vector_rules()))
_MOST_RUNS = 8  # of equal targets in a `br_table`, past which the target is looked up


@dataclass(frozen=True, slots=True)
class Linkage:
    """What the functions of one program share."""

    sections: Sections
    hidden: dict[str, Type]  # the parameters that follow each function's own
    grows: bool
    budget: Budget


def symbol_of(index: int) -> str:
    return f"wasm.function{index}"


def translate(linkage: Linkage, index: int, body: Body) -> Function:
    region = Region([*body.type.params, *linkage.hidden.values()])
    _Translator(linkage, body, region).run()
    return Function(symbol_of(index), region, body.type.results, exported=False)


@dataclass(slots=True)
class _Frame:
    """A construct that is open. Without `op` it needs no region, as nothing branches to it."""

    construct: Construct
    height: int  # of the stack below its parameters
    outside: Region
    carried: list[int]  # the locals that are passed where its paths meet
    op: Op | None = None
    branch: Op | None = None  # an `if` whose second arm is still to come
    entry: tuple[list[Value], dict[int, Value]] | None = None  # the stack and locals for that arm


class _Translator:
    def __init__(self, linkage: Linkage, body: Body, region: Region) -> None:
        count = len(body.type.params)
        self.linkage = linkage
        self.body = body
        self.b = Builder(region)
        self.hidden = dict(zip(linkage.hidden, region.params[count:], strict=True))
        self.memory = Memory(linkage.sections, self.b, self.hidden, lambda: self.local(MEMORY_SIZE))
        self.locals = dict(enumerate(region.params[:count]))
        self.stack: list[Value] = []
        self.frames: list[_Frame] = []
        self.loop_starts: list[int] = []
        self.offset = body.offset
        self.has_stack: Value = TRUE
        if body.callees and "stack_floor" in self.hidden:
            here = self.b.convert(ops.BITCAST, self.b.buffer(1), I64)
            self.has_stack = self.b.apply(ops.ULT, self.hidden["stack_floor"], here)

    def run(self) -> None:
        b, path = self.b, self.linkage.sections.path
        self.read_size()
        skipped_to = 0
        for name, immediate, offset in self.body.instructions:
            if offset <= skipped_to:
                continue
            if b.terminated and name not in ("else", "end"):
                skipped_to = immediate.end if name in OPENERS else 0
                continue
            self.offset, b.location = offset, Location(path, offset=offset)
            if name in _HANDLERS:
                _HANDLERS[name](self, immediate)
            elif isinstance(immediate, Constant):
                self.stack.append(immediate)
            elif isinstance(immediate, Reach):
                self.memory.access(name, immediate, self.stack)
            else:
                self.compute(_RULES[name], immediate)

    def compute(self, rule: Rule, immediate: object) -> None:
        given = zip(self.pop(len(rule.operands)), rule.operands, strict=True)
        operands = [shaped(self.b, value, type or value.type) for value, type in given]
        extra = () if immediate is None else (immediate,)
        self.stack.append(rule.build(self.b, *operands, *extra))

    def pop(self, count: int) -> list[Value]:
        rest = len(self.stack) - count
        values, self.stack[rest:] = self.stack[rest:], ()
        return values

    def pop_condition(self) -> Value:
        return self.b.integer(ops.NE, self.stack.pop(), 0)

    def local(self, index: int) -> Value:
        return self.locals.get(index) or constant(self.body.local_type(index), 0)

    def set_local(self, index: int) -> None:
        self.locals[index] = self.stack.pop()

    def tee_local(self, index: int) -> None:
        self.locals[index] = self.stack[-1]

    def read_size(self) -> None:
        if self.body.uses_memory:
            self.locals[MEMORY_SIZE] = self.memory.read_size()

    def grow(self, _: int) -> None:
        self.stack.append(self.memory.grow(self.stack.pop()))
        self.read_size()

    def select(self, _: object) -> None:
        b, condition = self.b, self.pop_condition()
        x, y = self.pop(2)
        self.stack.append(
            b.apply(ops.SELECT, b.splat(condition, x.type.lanes), x, shaped(b, y, x.type))
        )

    def trap(self, _: None) -> None:
        require(self.b, FALSE, "unreachable")
        self.b.op(ops.UNREACHABLE)

    def call(self, index: int) -> None:
        b, type = self.b, self.linkage.sections.functions[index]
        require(b, self.has_stack, "call stack exhausted")
        arguments = [*self.passed(type.params), *self.hidden.values()]
        self.spend(len(type.results))
        self.pop(len(type.params))
        self.stack += b.call(Symbol(symbol_of(index)), arguments, type.results)
        if self.linkage.grows:
            self.read_size()

    def spend(self, values: int) -> None:
        self.linkage.budget.spend("values at branches", values, self.offset)

    def passed(self, types: Sequence[Type], carried: Iterable[int] = ()) -> list[Value]:
        """The top of the stack and then the locals, each in the shape that a receiver has."""
        pairs = [*zip(self.stack[len(self.stack) - len(types) :], types, strict=True)]
        pairs += [(self.local(index), self.body.local_type(index)) for index in carried]
        self.spend(len(pairs))
        return [shaped(self.b, value, type) for value, type in pairs]

    def receive(self, frame: _Frame, values: Sequence[Value]) -> None:
        count = len(values) - len(frame.carried)
        self.stack[frame.height :] = values[:count]
        self.locals.update(zip(frame.carried, values[count:], strict=True))

    def open(self, construct: Construct) -> tuple[_Frame, list[Type]]:
        """A new frame, and the types that its end receives."""
        again = self.loop_starts[0] if self.loop_starts else construct.end
        last_read = self.body.last_read
        carried = sorted(n for n in construct.assigned if last_read.get(n, 0) > again)
        height = len(self.stack) - len(construct.type.params)
        self.frames.append(_Frame(construct, height, self.b.region, carried))
        self.spend(len(construct.type.results))
        return self.frames[-1], [*construct.type.results, *map(self.body.local_type, carried)]

    def block(self, construct: Construct) -> None:
        frame, types = self.open(construct)
        if construct.is_target:
            frame.op = self.b.block(types)
            self.b.region = frame.op.regions[0]

    def loop(self, construct: Construct) -> None:
        if not construct.is_target:
            self.block(construct)
            return
        self.loop_starts.append(self.offset)
        frame, types = self.open(construct)
        frame.op = self.b.loop(self.passed(construct.type.params, frame.carried), types)
        self.b.region = frame.op.regions[0]
        self.receive(frame, self.b.region.params)

    def if_(self, construct: Construct) -> None:
        """An `if` is no target of the IR's jumps, so one that needs to be lies in a `block`."""
        b, condition = self.b, self.pop_condition()
        frame, types = self.open(construct)
        if construct.is_target:
            frame.op = b.block(types)
            b.region = frame.op.regions[0]
        frame.branch = b.if_(condition, types)
        if frame.op:
            b.yield_(*frame.branch.results)
        frame.op = frame.op or frame.branch
        frame.entry = self.stack[frame.height :], {n: self.local(n) for n in construct.assigned}
        b.region = frame.branch.regions[0]

    def else_(self, _: None = None) -> None:
        frame = self.frames[-1]
        assert frame.branch and frame.entry
        self.fall_through(frame)
        self.stack[frame.height :] = frame.entry[0]
        self.locals.update(frame.entry[1])
        self.b.region, frame.branch = frame.branch.regions[1], None

    def fall_through(self, frame: _Frame) -> None:
        if not self.b.terminated:
            self.b.yield_(*self.passed(frame.construct.type.results, frame.carried))

    def end(self, _: None) -> None:
        if not self.frames:
            if not self.b.terminated:
                self.return_()
            return
        if self.frames[-1].branch:
            self.else_()
        frame = self.frames.pop()
        if frame.op:
            self.fall_through(frame)
            self.b.region = frame.outside
            self.receive(frame, frame.op.results)
            if frame.op.code is ops.LOOP:
                self.loop_starts.pop()

    def return_(self, _: None = None) -> None:
        self.b.return_(*self.passed(self.body.type.results))

    def branch(self, depth: int) -> None:
        if depth == len(self.frames):
            self.return_()
            return
        frame = self.frames[-1 - depth]
        assert frame.op
        type = frame.construct.type
        types = type.params if frame.op.code is ops.LOOP else type.results
        self.b.jump(frame.op, *self.passed(types, frame.carried))

    def branch_if(self, depth: int) -> None:
        with self.b.when(self.pop_condition()):
            self.branch(depth)

    def branch_table(self, depths: Sequence[int]) -> None:
        b, index = self.b, self.stack.pop()
        runs = [next(run) for _, run in groupby(enumerate(depths), key=lambda pair: pair[1])]
        if len(runs) > _MOST_RUNS:
            place = b.convert(ops.ZEXT, b.integer(ops.UMIN, index, len(depths) - 1), I64)
            index = b.convert(ops.ZEXT, b.load(I8, b.offset(Table(bytes(depths)), place)), I32)
            runs = [(depth, depth) for depth in sorted(set(depths))]
        self.search(index, runs)

    def search(self, index: Value, runs: Sequence[tuple[int, int]]) -> None:
        """Branches by the last of the `(start, depth)` pairs that starts at or below `index`."""
        while len(runs) > 1:
            lower, runs = runs[: len(runs) // 2], runs[len(runs) // 2 :]
            with self.b.when(self.b.integer(ops.ULT, index, runs[0][0])):
                self.search(index, lower)
        self.branch(runs[0][1])


_HANDLERS: dict[str, Callable[[_Translator, Any], object]] = {
    "unreachable": _Translator.trap,
    "nop": lambda t, _: None,
    "block": _Translator.block,
    "loop": _Translator.loop,
    "if": _Translator.if_,
    "else": _Translator.else_,
    "end": _Translator.end,
    "br": _Translator.branch,
    "br_if": _Translator.branch_if,
    "br_table": _Translator.branch_table,
    "return": _Translator.return_,
    "call": _Translator.call,
    "drop": lambda t, _: t.stack.pop(),
    "select": _Translator.select,
    "select_typed": _Translator.select,
    "local.get": lambda t, index: t.stack.append(t.local(index)),
    "local.set": _Translator.set_local,
    "local.tee": _Translator.tee_local,
    "global.get": lambda t, index: t.stack.append(t.memory.get_global(index)),
    "global.set": lambda t, index: t.memory.set_global(index, t.stack.pop()),
    "memory.size": lambda t, _: t.stack.append(t.memory.pages()),
    "memory.grow": _Translator.grow,
    "memory.fill": lambda t, _: t.memory.fill(*t.pop(3)),
    "memory.copy": lambda t, _: t.memory.copy(*t.pop(3)),
    "memory.init": lambda t, segment: t.memory.initialise(segment, *t.pop(3)),
    "data.drop": lambda t, segment: t.memory.drop(segment),
}
