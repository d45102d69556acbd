"""Adds the tests for overflow that a translated function needs, and no others.

A Python integer is computed in 64 bits that wrap. An operation on such integers is not tested if

- only its low bits are ever used, as in a hash (a backward analysis of demanded bits), or
- intervals show that it fits, as they do for most subscripts and counters.

Of the rest, one in a loop is tested as `bounded or fits`, where `bounded` is a test ahead of the
loop that no number in it gets that large. Loop versioning then makes a copy without the test.
A narrow NumPy scalar goes the same way, but wraps and sets a flag for one warning at the end.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import partial, reduce
from math import prod

from fmatic.analysis.intervals import CarriedIntervals, arithmetic, incoming_values, signed_limits
from fmatic.analysis.linear import Linear
from fmatic.analysis.nesting import Nesting
from fmatic.frontends.python.numbers.magnitudes import Invariants, Magnitudes, greatest
from fmatic.frontends.python.numbers.sums import long_sums, tested_afterwards
from fmatic.frontends.python.values.emitter import Emitter
from fmatic.frontends.python.values.ledger import Risk
from fmatic.ir import ops
from fmatic.ir.builder import Builder
from fmatic.ir.core import Access, Function, Op, Region, Value, constant
from fmatic.ir.types import I32, I64

_USUAL_SIZE = 1 << 8  # a bound that fails when its values are this large is not worth testing
_PASSING = (ops.YIELD, ops.JUMP, ops.LOOP)
_FLAG = Access(volatile=True)


def place_checks(e: Emitter, function: Function, is_entry: bool = True) -> None:
    """The entry comes last. If anything may warn, it stores its results and takes `flag`."""
    if e.ledger.risks:
        _Placer(e, function).run(is_entry)


class _Placer:
    def __init__(self, e: Emitter, function: Function) -> None:
        self.ledger, self.body = e.ledger, function.body
        self.nesting = Nesting(function)
        self.incoming = incoming_values(function.body)
        self.entry = Invariants(self.nesting, None, Builder(Region()))
        self.exact, self.excuses = self._demands()
        checked = {value for value in self.exact if e.ledger.risks[value].signed}
        self.intervals = CarriedIntervals(e.intervals, checked, self.incoming)
        self.loops: dict[Op, Magnitudes] = {}
        self.flag, self.warnings = e.ledger.flag, e.ledger.warnings

    def _passed(self, value: Value) -> Sequence[Value]:
        """What must be exact for `value` to be, and need not be otherwise."""
        if value.op and value.op.code is ops.SELECT:
            return value.op.operands[1:]
        return self.incoming.get(value) or self.ledger.modular.get(value, ())

    def _demands(self) -> tuple[set[Value], dict[Value, list[Value]]]:
        """The risky values that must be exact, and those that must unless all excuses hold."""
        ledger, used = self.ledger, list[Value]()
        for op in self.nesting.parent:
            if op.code is ops.FOR or op.code is ops.SELECT:
                used.append(op.operands[0])
            elif op.code not in _PASSING and not (op.results and op.result in ledger.modular):
                used += op.operands
        reductions = {v: x for v, x in ledger.reductions.items() if self.entry.holds(x.by)}
        exact = self._closure(used, reductions)
        excuses = defaultdict(list)
        for copy, reduction in reductions.items():
            risky = self._closure(self._passed(copy), ()) - exact if copy in exact else set()
            if not risky.isdisjoint(ledger.risks):
                drops = reduction.drops(self.entry.builder, self.entry.ahead(reduction.by))
                for value in risky:
                    excuses[value].append(drops)
        return {v for v in exact if v in ledger.risks and v.type is I64}, excuses

    def _closure(self, values: Iterable[Value], ends: Iterable[Value]) -> set[Value]:
        found, stops = {value for value in values if value.type is I64}, set(ends)
        pending = list(found)
        while pending:
            value = pending.pop()
            new = set() if value in stops else set(self._passed(value)) - found
            found |= new
            pending += new
        return found

    def run(self, is_entry: bool) -> None:
        bounded: dict[tuple[Op, int], dict[Op, Linear]] = defaultdict(dict)
        tested: dict[Op, list[Value]] = {}  # each with the conditions that spare it
        for op in self.nesting.parent:
            if not op.results or not self._may_overflow(op.result):
                continue
            loop, bound = self._bound(op)
            limit = signed_limits(op.result.type).high
            if loop and self._largest(bound) <= limit:
                continue
            if loop:
                bounded[loop, limit][op] = bound
            tested[op] = []
        for (loop, limit), bounds in bounded.items():
            is_safe = self.loops[loop].invariants.is_below(greatest(bounds.values()), limit)
            for op in bounds:
                tested[op].append(is_safe)
        unbounded = {op: self.ledger.risks[op.result] for op in tested if not tested[op]}
        loops = dict.fromkeys(self.nesting.parent[op] for op in unbounded)
        sums = {x: long_sums(x, unbounded) for x in loops if x and x.code is ops.FOR}
        tests = {op: self._test(op.result, spared) for op, spared in tested.items()}
        ahead = {loop: found.invariants.builder.region.ops for loop, found in self.loops.items()}
        self._insert(ahead, tests)
        self._insert(
            {}, {x: tested_afterwards(x, found, tests) for x, found in sums.items() if found}
        )
        self._frame(is_entry)

    def _may_overflow(self, value: Value) -> bool:
        risk = self.ledger.risks.get(value)
        if risk is None or not (
            risk.site.is_warning or value in self.exact or value in self.excuses
        ):
            return False
        if risk.signed is None:
            return True
        code, *operands = risk.signed
        a, b = map(self.intervals.of, operands)
        return not arithmetic(code, a, b).within(signed_limits(value.type))

    def _largest(self, bound: Linear) -> int:
        return bound.offset + sum(
            coefficient * prod(self.intervals.of(value).magnitude for value in term)
            for term, coefficient in bound.terms.items()
        )

    def _bound(self, op: Op) -> tuple[Op | None, Linear]:
        """The outermost loop ahead of which a useful bound on `op` can be tested, with that."""
        around = [x for x in self.nesting.around(op) if x.code in (ops.FOR, ops.LOOP)]
        for loop in reversed(around) if self.ledger.risks[op.result].signed else ():
            if loop not in self.loops:
                invariants = Invariants(self.nesting, loop, Builder(Region(), loop.location))
                self.loops[loop] = Magnitudes(invariants, self.intervals, self.incoming)
            if self.loops[loop].invariants.holds(op.result):
                break  # so its own test can leave the loop
            bound = self.loops[loop].bound(op.result)
            usual = bound.offset + sum(c * _USUAL_SIZE for c in bound.terms.values())
            if usual <= signed_limits(op.result.type).high:
                return loop, bound
        return None, Linear()

    def _test(self, value: Value, spared: list[Value]) -> list[Op]:
        risk: Risk = self.ledger.risks[value]
        b = Builder(Region(), risk.site.location)
        if value in self.excuses:
            spared = [*spared, reduce(partial(b.apply, ops.AND), self.excuses[value])]
        untaken = [
            b.invert(c) if holds else c for c, holds in self.ledger.conditions.get(value, ())
        ]
        is_fine = reduce(partial(b.apply, ops.OR), [risk.fits(b), *untaken, *spared[::-1]])
        if risk.site.is_warning:
            number = self.warnings.setdefault(risk.site, constant(I32, len(self.warnings) + 1))
            b.op(ops.FLAG, (is_fine, self.flag, number))
        else:
            b.check(is_fine, risk.site)
        return b.region.ops

    def _insert(self, before: dict[Op, list[Op]], after: dict[Op, list[Op]]) -> None:
        for region in {self.nesting.home[op] for op in (*before, *after)}:
            region.ops = [
                each for op in region.ops for each in (*before.get(op, ()), op, *after.get(op, ()))
            ]

    def _frame(self, is_entry: bool) -> None:
        """Clears the flag at the start, and ends with a check for each warning."""
        entry, exit = self.entry.builder, Builder(Region())
        if self.warnings and is_entry:
            entry.op(ops.STORE, (self.flag, constant(I32, 0)), (), _FLAG)
            raised = exit.op(ops.LOAD, (self.flag,), (I32,), _FLAG).result
            for site, number in self.warnings.items():
                exit.check(exit.apply(ops.NE, raised, number), site)
        *middle, end = self.body.ops
        self.body.ops = [*entry.region.ops, *middle, *exit.region.ops, end]
