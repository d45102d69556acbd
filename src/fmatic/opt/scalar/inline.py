"""Inlining: replaces calls within a module by copies of their callees, and drops idle functions.

    for i in range(n):        →   for i in range(n):
        y[i] = square(x[i])           y[i] = x[i] * x[i]

Callees are done before their callers, so each copy is final. A function that reaches a recursive
one keeps its calls to it, and is itself never copied.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from fmatic.ir import ops
from fmatic.ir.clone import Cloner
from fmatic.ir.core import Function, Module, Op, Region, Symbol, Value

_MOST_GROWTH = 20_000  # operations that copies may add to a module
_LARGEST_SHARED = 1_000  # a larger function is inlined only where that leaves no other copy
_DEEPEST = 48


def inline_calls(module: Module) -> None:
    functions = module.functions
    if len(functions) == 1 and all(function.exported for function in functions.values()):
        return
    named = {name: list(mentions(function, module)) for name, function in functions.items()}
    inliner = _Inliner(module, Counter(name for names in named.values() for name in names))
    acyclic = _callees_first(named)
    for name in acyclic:
        inliner.expand(functions[name])
        inliner.offer(functions[name])
    for name in [name for name in functions if name not in acyclic]:
        inliner.expand(functions[name])
    _drop_idle(module)


def mentions(function: Function, module: Module) -> Iterator[str]:
    for op in function.body.walk():
        for value in op.operands:
            if type(value) is Symbol and value.name in module.functions:
                yield value.name


def _callees_first(mentions: dict[str, list[str]]) -> dict[str, None]:
    """The functions that reach no cycle."""
    waiting = {name: len(callees) for name, callees in mentions.items()}
    callers: dict[str, list[str]] = {name: [] for name in mentions}
    for name, callees in mentions.items():
        for callee in callees:
            callers[callee].append(name)
    order = [name for name, count in waiting.items() if not count]
    for name in order:
        for caller in callers[name]:
            waiting[caller] -= 1
            if not waiting[caller]:
                order.append(caller)
    return dict.fromkeys(order)


def _drop_idle(module: Module) -> None:
    pending = [name for name, function in module.functions.items() if function.exported]
    reached = set()
    while pending:
        name = pending.pop()
        if name not in reached:
            reached.add(name)
            pending += mentions(module.functions[name], module)
    module.functions = {name: f for name, f in module.functions.items() if name in reached}


def fits(call: Op, callee: Function) -> bool:
    """C lets a call disagree with its callee, as every call of a variadic function does."""
    given = [value.type for value in (*call.operands[1:], *call.results)]
    wanted = [*(param.type for param in callee.params), *callee.results]
    return call.attr == callee.passing and given == wanted


def _depth(region: Region) -> int:
    return max((1 + _depth(inner) for op in region.ops for inner in op.regions), default=0)


class _Inliner:
    def __init__(self, module: Module, mentions: Counter[str]) -> None:
        self.module = module
        self.mentions = mentions
        self.offered: dict[str, tuple[int, int]] = {}  # size and depth
        self.budget = _MOST_GROWTH
        self.replaced: dict[Value, Value] = {}

    def offer(self, function: Function) -> None:
        body = list(function.body.walk())
        # A copy cannot keep `noalias`, which is worth more to a loop than the call costs.
        has_loops = any(op.code in (ops.FOR, ops.LOOP) for op in body)
        if not (function.called or (function.noalias and has_loops)):
            self.offered[function.name] = len(body), _depth(function.body)

    def expand(self, function: Function) -> None:
        self._region(function.body, function, 0)

    def _region(self, region: Region, caller: Function, depth: int) -> None:
        old, region.ops = region.ops, []
        for op in old:
            op.operands = tuple(map(self.replaced.get, op.operands, op.operands))
            for inner in op.regions:
                self._region(inner, caller, depth + 1)
            callee = self._accepted(op, caller, depth) if op.code is ops.CALL else None
            region.ops += [op] if callee is None else self._copy(callee, op)

    def _accepted(self, call: Op, caller: Function, depth: int) -> Function | None:
        """The callee, if it is to be inlined. Its growth is then taken from the budget."""
        symbol = call.operands[0]
        if type(symbol) is not Symbol or symbol.name not in self.offered:
            return None
        callee = self.module.functions[symbol.name]
        if not fits(call, callee):
            return None
        size, nesting = self.offered[symbol.name]
        if depth + nesting > _DEEPEST or (callee.ordered_sums and not caller.ordered_sums):
            return None
        is_last_copy = self.mentions[symbol.name] == 1 and not callee.exported
        if size > self.budget or (size > _LARGEST_SHARED and not is_last_copy):
            return None
        self.budget -= size
        return callee

    def _copy(self, callee: Function, call: Op) -> list[Op]:
        cloner = Cloner(dict(zip(callee.params, call.operands[1:], strict=True)))
        body = Region()
        body.ops = [cloner.op(op) for op in callee.body.ops]
        returns = [op for op in body.walk() if op.code is ops.RETURN]
        if returns == body.ops[-1:]:
            self.replaced.update(zip(call.results, body.ops.pop().operands, strict=True))
            return body.ops
        call.code, call.operands, call.attr, call.regions = ops.BLOCK, (), None, (body,)
        for op in returns:
            op.code, op.attr = ops.JUMP, call
        return [call]
