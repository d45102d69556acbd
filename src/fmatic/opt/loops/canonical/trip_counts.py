"""Trip counts: how often a comparison of an induction variable holds before it first fails."""

from __future__ import annotations

from dataclasses import dataclass

from fmatic.analysis.linear import Linear, atom
from fmatic.analysis.residues import quotient, wrapped
from fmatic.analysis.wrapping import Modesty
from fmatic.ir import ops
from fmatic.ir.builder import Builder
from fmatic.ir.core import TRUE, Op, Value, i64, known_int
from fmatic.ir.types import BOOL, I64, INTEGERS
from fmatic.machine.patterns import produced_by
from fmatic.opt.loops.canonical.inductions import Inductions
from fmatic.opt.loops.editing import build

FOREVER = i64((1 << 63) - 1)  # the count of a loop that only a failed check will end
_ENDLESS = (1 << 63) - 3  # leaves room for the first trip and an extra one

# Each ordering as (signed, strict).
_ORDERINGS = {
    ops.SLT: (True, True),
    ops.SLE: (True, False),
    ops.ULT: (False, True),
    ops.ULE: (False, False),
}


@dataclass(frozen=True, slots=True)
class Trips:
    """A gap from `low` to `high` that closes by `step` each time. `extra` is added to the count."""

    low: Linear
    high: Linear
    step: int
    bits: int
    extra: int
    may_wrap: bool = False

    @property
    def needs_fallback(self) -> bool:
        """Once it wraps, a variable whose step is a power of two only repeats its values."""
        return self.may_wrap and self.step.bit_count() > 1

    def build(self, builder: Builder) -> tuple[Value, Value | None]:
        """The count, and with `needs_fallback` the condition under which it is right."""
        twos = (self.step & -self.step).bit_length() - 1
        gap = wrapped(self.high - self.low, self.bits)
        inverse = pow(self.step >> twos, -1, 1 << self.bits)
        scaled = self._widened(builder, wrapped(gap.scaled(inverse), self.bits), signed=False)
        trips = builder.integer(ops.LSHR, scaled, twos) if twos else scaled
        count = builder.add(trips, self.extra)
        if self.bits == 64 and twos < 2:
            ends = builder.integer(ops.SLE, self.extra, count)
            count = builder.apply(ops.SELECT, ends, count, FOREVER)
        if quotient(gap, 1 << twos) is None:
            lands = builder.integer(ops.EQ, builder.integer(ops.AND, scaled, (1 << twos) - 1), 0)
            count = builder.apply(ops.SELECT, lands, count, FOREVER)
        return count, None

    def _widened(self, builder: Builder, form: Linear, *, signed: bool) -> Value:
        narrow = builder.convert(ops.NARROW, build(builder, form), INTEGERS[self.bits])
        return builder.convert(ops.SEXT if signed else ops.ZEXT, narrow, I64)


@dataclass(frozen=True, slots=True)
class _OrderedTrips(Trips):
    """The loop stays while the gap is positive, or if not `strict`, while it is not negative."""

    signed: bool = True
    strict: bool = True
    rising: bool = True  # `low` moves, and not `high`
    exact: bool = False  # the forms are the values themselves, and not just their low bits

    def build(self, builder: Builder) -> tuple[Value, Value | None]:
        low, high = self._ends(builder)
        beyond = builder.add(high, int(not self.strict))
        if self.bits == 64 and not self.signed:
            beyond = builder.apply(ops.UMAX, beyond, low)
        trips = builder.sub(beyond, low)
        if self.step > 1:
            trips = builder.integer(ops.SDIV, builder.add(trips, self.step - 1), self.step)
        if self.extra or self.may_wrap:
            trips = builder.integer(ops.SMAX, trips, 0)
        count = builder.add(trips, self.extra)
        if not self.may_wrap:
            return count, None
        least = -(1 << self.bits - 1) if self.signed else 0
        travel = builder.mul(trips, self.step)
        if self.rising:
            ends = builder.integer(ops.SLT, builder.add(low, travel), least + (1 << self.bits))
        else:
            ends = builder.integer(ops.SLE, least, builder.sub(high, travel))
        if self.needs_fallback:
            return count, ends
        return builder.apply(ops.SELECT, ends, count, FOREVER), None

    def _ends(self, builder: Builder) -> list[Value]:
        return [
            build(builder, form) if self.exact else self._widened(builder, form, signed=self.signed)
            for form in (self.low, self.high)
        ]


class _SaturatingTrips(_OrderedTrips):
    """Between 64-bit ends that may be anywhere in their range, as a sentinel is."""

    def build(self, builder: Builder) -> tuple[Value, Value | None]:
        low, high = self._ends(builder)
        order = next(c for c, kind in _ORDERINGS.items() if kind == (self.signed, self.strict))
        gap = builder.sub(builder.sub(high, low), int(self.strict))
        later = builder.integer(ops.UDIV, builder.integer(ops.UMIN, gap, _ENDLESS), self.step)
        trips = builder.apply(
            ops.SELECT, builder.apply(order, low, high), builder.add(later, 1), i64(0)
        )
        return builder.add(trips, self.extra), None


@dataclass(frozen=True, slots=True)
class BitTrips:
    """Of a loop that clears the lowest set bit of `start` until none is left."""

    start: Value
    if_positive: bool  # its test is `v > 0`
    extra: int
    needs_fallback = False

    def build(self, builder: Builder) -> tuple[Value, None]:
        bits = builder.integer(ops.SMAX, self.start, 0) if self.if_positive else self.start
        trips = builder.convert(ops.ZEXT, builder.apply(ops.POPCNT, bits), I64)
        return builder.add(trips, self.extra), None


def _bit_trips(test: Op, stays: bool, inductions: Inductions, extra: int) -> BitTrips | None:
    zero, bits = test.operands if stays else test.operands[::-1]
    if test.code not in _ORDERINGS and known_int(bits) == 0:
        zero, bits = bits, zero
    signed, strict = _ORDERINGS.get(test.code, (False, stays))
    if known_int(zero) != 0 or strict != stays or bits not in inductions.carried:
        return None
    start, later = inductions.carried[bits]
    both = produced_by(later, ops.AND)
    if both is None or bits not in both.operands or not bits.type.is_int:
        return None
    other = inductions.residues.of(both.operands[both.operands[0] is bits])
    is_one_less = wrapped(other - atom(bits) + Linear(1), bits.type.bits) == Linear()
    return BitTrips(start, signed, extra) if is_one_less else None


def count_trips(
    condition: Value, stays: bool, inductions: Inductions, extra: int, modesty: Modesty
) -> Trips | BitTrips | None:
    """For a loop that goes on while `condition` is `stays`. None if it does not count."""
    op = condition.op
    while op is not None and op.code is ops.XOR and op.operands[1] is TRUE:
        op, stays = op.operands[0].op, not stays
    if op is None or not (op.code in _ORDERINGS or op.code is (ops.NE if stays else ops.EQ)):
        return None
    operands = op.operands if stays else op.operands[::-1]
    low, high = map(inductions.progression, operands)
    if low is None or high is None or operands[0].type is BOOL:
        return _bit_trips(op, stays, inductions, extra)
    bits = operands[0].type.bits
    step = wrapped(low.step - high.step, bits)
    if step.terms or not step.offset:
        return None
    if op.code not in _ORDERINGS:
        first, second = (low, high) if step.offset > 0 else (high, low)
        return Trips(first.start, second.start, abs(step.offset), bits, extra)
    signed, strict = _ORDERINGS[op.code]
    strict = strict == stays
    if step.offset < 0 or Linear() not in (low.step, high.step):
        return None
    exact = signed and low.exact and high.exact
    # A variable that moves by one meets a strict bound before it can wrap.
    may_wrap = bits < 64 and not exact and not (strict and step.offset == 1)
    rising = high.step == Linear()
    is_modest = bits < 64 or modesty.holds(high.start - low.start)
    return (_OrderedTrips if is_modest else _SaturatingTrips)(
        low.start, high.start, step.offset, bits, extra, may_wrap, signed, strict, rising, exact
    )
