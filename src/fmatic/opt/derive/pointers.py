"""Pointers as formulas of the objects that they point into.

Each object that has a derivative gets a *shadow* of the same layout, and some get copies. The
address in either is the same formula on another base. So that every pointer has such a formula,
none may pass through a loop or a branch: it passes as a number for its base, and an offset.

    for t in range(n):           for t in range(n):
        step(u, v)          →        step(a if first else b, b if first else a)
        u, v = v, u                  first = not first
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

from fmatic.analysis.nesting import jump_receivers
from fmatic.ir import ops
from fmatic.ir.builder import Builder
from fmatic.ir.core import Op, Region, Value, constant, i64
from fmatic.ir.types import I64, PTR
from fmatic.opt.loops.editing import substitute

_STEPS = (ops.ELEMENT, ops.OFFSET)
_NULL = constant(PTR, 0)


def is_formula(op: Op) -> bool:
    return op.code in _STEPS or (op.code is ops.SELECT and op.result.type is PTR)


def bases_of(pointer: Value) -> list[Value]:
    """The buffers, parameters or tables that it may point into."""
    while pointer.op and pointer.op.code in _STEPS:
        pointer = pointer.op.operands[0]
    if pointer.op and pointer.op.code is ops.SELECT:
        return [base for choice in pointer.op.operands[1:] for base in bases_of(choice)]
    return [pointer]


def rebased(
    builder: Builder,
    pointer: Value,
    base: Callable[[Value], Value],
    other: Callable[[Value], Value],
) -> Value:
    """The formula of `pointer` again, with its bases and its other operands mapped."""
    op = pointer.op
    if op is None or not is_formula(op):
        return base(pointer)
    operands = [
        rebased(builder, x, base, other) if x.type is PTR else other(x) for x in op.operands
    ]
    return builder.op(op.code, operands, [PTR]).result


def flows(region: Region, owner: Op | None = None) -> Iterator[tuple[Value, Value]]:
    """Each value that is passed through control flow, with a parameter or result that gets it."""
    for op in region.ops:
        if op.code is ops.FOR:
            carried = op.regions[0].params[1:]
            yield from zip(op.operands[1:], carried, strict=True)
            yield from zip(op.regions[0].ops[-1].operands, carried, strict=False)
            yield from zip(carried, op.results, strict=True)
            yield from zip(op.results, carried, strict=True)  # the two must have one form
        elif op.code is ops.LOOP:
            yield from zip(op.operands, op.regions[0].params, strict=True)
        elif op.code is ops.JUMP:
            yield from zip(op.operands, jump_receivers(op.attr), strict=True)
        elif op.code is ops.YIELD and owner:
            yield from zip(op.operands, owner.results, strict=True)
        for inner in op.regions:
            yield from flows(inner, op)


def pass_pointers_as_integers(body: Region) -> None:
    passed = [(value, receiver) for value, receiver in flows(body) if value.type is PTR]
    if passed:
        flattener = _Flattener(passed)
        flattener.region(body)
        substitute(body.ops, flattener.formulas)


class _Flattener:
    def __init__(self, passed: Sequence[tuple[Value, Value]]) -> None:
        self.formulas: dict[Value, Value] = {}
        self.pairs = {receiver: (Value(I64), Value(I64)) for _, receiver in passed}
        self.numbers: dict[Value, int] = {}
        self.reaching: defaultdict[Value, dict[Value, None]] = defaultdict(dict)
        count = -1
        while count != (count := sum(map(len, self.reaching.values()))):
            for value, receiver in passed:
                for base in bases_of(value):
                    self.reaching[receiver] |= (
                        self.reaching[base] if base in self.pairs else {base: None}
                    )

    def region(self, region: Region) -> None:
        block, region.ops = region.ops, []
        builder = Builder(region)
        region.params = self._received(builder, region.params)
        for op in block:
            if op.regions or op.code in (ops.YIELD, ops.JUMP):
                op.operands = tuple(part for x in op.operands for part in self._parts(builder, x))
            for inner in op.regions:
                self.region(inner)
            region.ops.append(op)
            op.take_over(self._received(builder, op.results))

    def _received(self, builder: Builder, values: Sequence[Value]) -> tuple[Value, ...]:
        for value in filter(self.pairs.__contains__, values):
            number, distance = self.pairs[value]
            # One that is not bound yet has a null pointer, and nothing reads through that.
            first, *others = [x for x in self.reaching[value] if x is not _NULL] or [_NULL]
            for base in others:
                is_it = builder.integer(ops.EQ, number, self._number(base))
                first = builder.apply(ops.SELECT, is_it, base, first)
            self.formulas[value] = builder.offset(first, distance)
        return tuple(part for value in values for part in self.pairs.get(value, [value]))

    def _number(self, base: Value) -> Value:
        return i64(self.numbers.setdefault(base, len(self.numbers)))

    def _parts(self, builder: Builder, value: Value) -> Sequence[Value]:
        """Of a pointer, its base's number and its distance from that."""
        op = value.op
        if value.type is not PTR or value in self.pairs:
            return self.pairs.get(value, [value])
        if op is None or not is_formula(op):
            return self._number(value), i64(0)
        if op.code is ops.SELECT:
            condition, *choices = op.operands
            pairs = zip(*(self._parts(builder, choice) for choice in choices), strict=True)
            return [builder.apply(ops.SELECT, condition, *pair) for pair in pairs]
        start, *rest = op.operands
        number, distance = self._parts(builder, start)
        for term in rest if op.code is ops.OFFSET else map(builder.mul, rest[::2], rest[1::2]):
            distance = builder.add(distance, term)
        return number, distance
