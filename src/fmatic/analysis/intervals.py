"""Interval analysis: the least and greatest number that an integer can be, read as signed.

`ranges.py` relates values to each other. This gives plain numbers, and knows about wrapping.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from typing import NamedTuple

from fmatic.analysis.nesting import jump_receivers
from fmatic.ir import ops
from fmatic.ir.core import Op, Region, Value, known_int
from fmatic.ir.ops import Opcode
from fmatic.ir.types import BOOL, Type

# No call takes more steps, and no axis has more elements. That many take Python years.
MOST_ROUNDS = 1 << 52
_LARGEST_STEP = 1 << 10  # of a counter, which then cannot leave 64 bits in that many rounds
_DEEPEST = 24
_MOST_LINKS = 1000  # in the chain of one counter

Incoming = Mapping[Value, Sequence[Value]]


class Interval(NamedTuple):
    low: int
    high: int

    @property
    def magnitude(self) -> int:
        return max(-self.low, self.high)

    def within(self, other: Interval) -> bool:
        return other.low <= self.low and self.high <= other.high

    def meet(self, other: Interval) -> Interval:
        """What both allow. Where that is nothing, the code cannot run, and either will do."""
        low, high = max(self.low, other.low), min(self.high, other.high)
        return Interval(low, high) if low <= high else other


def hull(intervals: Iterable[Interval]) -> Interval:
    lows, highs = zip(*intervals, strict=True)
    return Interval(min(lows), max(highs))


def signed_limits(type: Type) -> Interval:
    half = 1 << type.bits - 1
    return Interval(0, 1) if type is BOOL else Interval(-half, half - 1)


def as_unsigned(interval: Interval, type: Type) -> Interval:
    """What the same bits can be when they are read without a sign."""
    if interval.low >= 0:
        return interval
    size = 1 << type.bits
    is_negative = interval.high < 0
    return (
        Interval(interval.low + size, interval.high + size)
        if is_negative
        else Interval(0, size - 1)
    )


def arithmetic(code: Opcode, a: Interval, b: Interval) -> Interval:
    """Of a sum, difference, product or left shift, before it wraps."""
    if code is ops.ADD:
        return Interval(a.low + b.low, a.high + b.high)
    if code is ops.SUB:
        return Interval(a.low - b.high, a.high - b.low)
    factors = b if code is ops.MUL else [1 << min(max(count, 0), 64) for count in b]
    products = [x * y for x in a for y in factors]
    return Interval(min(products), max(products))


ARITHMETIC = frozenset((ops.ADD, ops.SUB, ops.MUL, ops.SHL))


def _bitwise(code: Opcode, a: Interval, b: Interval) -> Interval:
    naturals = [x.high for x in (a, b) if x.low >= 0]
    if code is ops.AND and naturals:
        return Interval(0, min(naturals))
    size = 1 << max(max(x.high, ~x.low).bit_length() for x in (a, b))
    return Interval(0 if len(naturals) == 2 else -size, size - 1)


def _binary(code: Opcode, a: Interval, b: Interval, type: Type) -> Interval | None:
    if code in ARITHMETIC:
        return arithmetic(code, a, b)
    if code in (ops.AND, ops.OR, ops.XOR):
        return _bitwise(code, a, b)
    if code is ops.SMIN or code is ops.SMAX:
        return Interval(*map(min if code is ops.SMIN else max, a, b))
    if code in (ops.UMIN, ops.UDIV, ops.UREM, ops.LSHR):
        a, b = as_unsigned(a, type), as_unsigned(b, type)
    if code is ops.ASHR or code is ops.LSHR:
        ends = [x >> min(max(count, 0), 64) for x in a for count in b]
        return Interval(min(ends), max(ends))
    if code is ops.UMIN:
        return Interval(*map(min, a, b))
    if code is ops.SDIV or code is ops.UDIV:
        if b.low < 0:
            return Interval(-a.magnitude, a.magnitude)
        return Interval(-(max(-a.low, 0) // max(b.low, 1)), max(a.high, 0) // max(b.low, 1))
    if code is ops.SREM or code is ops.UREM:
        most = max(b.magnitude - 1, 0)
        return Interval(max(min(a.low, 0), -most), min(max(a.high, 0), most))
    return None


class Intervals:
    """`given` has what is known by other means. What is `checked` raises where it would wrap."""

    def __init__(
        self, given: Callable[[Value], Interval | None], checked: Container[Value] = ()
    ) -> None:
        self.given = given
        self._checked = checked
        self._found: dict[Value, Interval] = {}

    def of(self, value: Value, depth: int = _DEEPEST) -> Interval:
        found = self._found.get(value)
        if found is None:
            number = known_int(value)
            if number is not None:
                return Interval(number, number)
            limits = signed_limits(value.type)
            found = self._unwrapped(value, depth - 1) if depth else None
            if found is None or not (found.within(limits) or value in self._checked):
                found = limits
            found = self._found[value] = found.meet(self.given(value) or limits)
        return found

    def _unwrapped(self, value: Value, depth: int) -> Interval | None:
        op = value.op
        if op is None or op.regions or not op.operands or op.operands[-1].type.is_float:
            return None
        if op.code is ops.CLZ:
            return Interval(0, value.type.bits)
        if op.code.effect not in (ops.Effect.PURE, ops.Effect.PARTIAL) or value.type is BOOL:
            return None
        *others, last = (self.of(operand, depth) for operand in op.operands[-2:])
        if op.code is ops.SELECT:
            return hull([*others, last])
        if op.code is ops.ZEXT:
            return as_unsigned(last, op.operands[0].type)
        if op.code is ops.NARROW or (op.code is ops.SEXT and op.operands[0].type is not BOOL):
            return last
        return _binary(op.code, others[0], last, value.type) if others else None


class CarriedIntervals(Intervals):
    """Also of what branches and loops pass on, where that only counts or is chosen.

    Such a value is one of a few starts plus the small steps that have been taken since, and all
    the steps of a call are fewer than `MOST_ROUNDS`.
    """

    def __init__(self, plain: Intervals, checked: Container[Value], incoming: Incoming) -> None:
        super().__init__(plain.given, checked)
        self._plain = plain
        self._incoming = incoming
        self._counters: dict[Value, Interval] = {}

    def _unwrapped(self, value: Value, depth: int) -> Interval | None:
        if value not in self._incoming:
            return super()._unwrapped(value, depth)
        return self._counters.get(value) or self._counter(value)

    def _counter(self, value: Value) -> Interval | None:
        limits, chain, pending = signed_limits(value.type), {value}, [value]
        starts, steps = list[Interval](), [Interval(0, 0)]
        while pending:
            link = pending.pop()
            known = self._plain.of(link)
            sources = self._sources(link, steps) if known.magnitude > limits.high // 2 else ()
            starts += [] if sources else [known]
            pending += set(sources) - chain
            chain.update(sources)
            if len(chain) > _MOST_LINKS:
                return None
        if not starts:
            return None
        found = arithmetic(ops.ADD, hull(starts), Interval(*(MOST_ROUNDS * x for x in hull(steps))))
        if found.within(limits) and found.magnitude < limits.high:
            self._counters.update(dict.fromkeys(chain, found))
            return found
        return None

    def _sources(self, link: Value, steps: list[Interval]) -> Sequence[Value]:
        """What `link` is chosen from, or is a small step away from. Adds that step to `steps`."""
        op = link.op
        if link in self._incoming or op is None:
            return self._incoming.get(link, ())
        if op.code in (ops.SELECT, ops.SMIN, ops.SMAX):
            return op.operands[-2:]
        if op.code is ops.ADD or op.code is ops.SUB:
            for base, step in (op.operands, op.operands[::-1])[: 1 + op.code.commutes]:
                if self._plain.of(step).magnitude <= _LARGEST_STEP:
                    steps.append(arithmetic(op.code, Interval(0, 0), self._plain.of(step)))
                    return [base]
        return ()


def incoming_values(body: Region) -> dict[Value, list[Value]]:
    """For each parameter and result of a nested operation, all that is passed to it.

    A loop's parameter has its first value first.
    """
    found: dict[Value, list[Value]] = {}

    def feed(receivers: Sequence[Value], values: Sequence[Value]) -> None:
        for receiver, value in zip(receivers, values, strict=True):
            found.setdefault(receiver, []).append(value)

    for op in body.walk():
        if op.code is ops.JUMP:
            feed(jump_receivers(op.attr), op.operands)
        elif op.code is ops.FOR:
            feed(carried_by(op), op.operands[1:])
            feed(op.results, carried_by(op))
        elif op.code is ops.LOOP:
            feed(carried_by(op), op.operands)
        for region in op.regions:
            if region.ops[-1].code is ops.YIELD:
                feed(carried_by(op) if op.code is ops.FOR else op.results, region.ops[-1].operands)
    return found


def carried_by(loop: Op) -> tuple[Value, ...]:
    return loop.regions[0].params[loop.code is ops.FOR :]
