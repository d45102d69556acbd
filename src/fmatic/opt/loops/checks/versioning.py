"""Loop versioning: one guard in front of a nest picks a copy without checks, or the plain one.

    for i in range(n):          if n <= len(y) and apart(x, y):
        check(i < len(y))   →       for i in range(n): y[i] = x[i]
        y[i] = x[i]             else:
                                    the loop as it was

The guard tests what is *hoped* for: that checks pass, that no index is negative, that narrow
arithmetic does not wrap, that no extent of 1 is broadcast, and that arrays do not overlap. It has
no effects, and the plain copy is the whole loop as it was, so a check that fails leaves memory
just as it would have.
"""

from __future__ import annotations

from dataclasses import replace

from fmatic.analysis.dependence import Dependences
from fmatic.analysis.linear import Linear
from fmatic.analysis.nesting import escapes, walk
from fmatic.analysis.ranges import ONE, Condition
from fmatic.analysis.residues import Residues, quotient
from fmatic.analysis.wrapping import WaryRanges
from fmatic.ir import ops, remarks
from fmatic.ir.builder import Builder
from fmatic.ir.clone import Cloner
from fmatic.ir.core import TRUE, Flags, Function, Op, Value, known_int
from fmatic.ir.types import BOOL
from fmatic.opt.loops.canonical.trip_counts import FOREVER
from fmatic.opt.loops.checks.guard import Guard, can_test
from fmatic.opt.loops.checks.invariants import Path, fixed_paths
from fmatic.opt.loops.checks.overlap import Separation, row_gaps, separate
from fmatic.opt.loops.checks.range_folding import ORDERINGS, AssumedForms, requirements
from fmatic.opt.loops.checks.scans import Scans
from fmatic.opt.loops.editing import choose, fill, instead_of, mark_cold, substitute
from fmatic.opt.loops.rounds import transform_loops
from fmatic.opt.loops.structure import has_loops, index_arithmetic, is_pure

# Only the fast copy is versioned again, further in, so the code grows by at most this many copies.
_ROUNDS = 3
_DEEPEST_CONDITION = 4  # levels of `and`, `or` and `not` that a guard looks through
_DIVISIONS = {ops.LSHR: False, ops.UDIV: False, ops.ASHR: True, ops.SDIV: True}  # whether signed


def version_loops(function: Function) -> bool:
    return transform_loops(function, _version, _ROUNDS, copies=True)


def explain_checks(function: Function) -> None:
    """Tells users of the checks that stay in their loops."""
    for op in function.body.walk():
        if op.code is ops.FOR and not op.attr.cold:
            check = next((inner for inner in op.regions[0].ops if inner.code is ops.CHECK), None)
            if check is not None:
                text = (
                    f"the loop over `{op.attr.name}` keeps a check: no test ahead of it can rule"
                    f" out the {check.attr.error} ({check.attr.message})"
                )
                remarks.record(remarks.Remark("plan", text, check.attr.location or check.location))


def _version(loop: Op, analysis: Dependences) -> bool:
    body = loop.regions[0]
    # A loop that may stop early can have a count that its arrays would never allow.
    if escapes(body.ops) and has_loops(body):
        return False
    hopes = _Hopes(loop, analysis)
    hopes.gather(set())
    # A hope about such a loop's count gains nothing, and fails whenever a remainder is empty.
    if hopeless := hopes.hopeless_loops():
        hopes = _Hopes(loop, analysis)
        hopes.gather(set(walk(hopeless)))
    hopes.scans.withdraw_unused()
    separation = None
    if not hopes.checks_remain:
        separation = separate(loop, analysis, hopes.ranges, hopes.guard)
        hopes.hope_for_whole_rows()
    if not (separation or hopes.is_worthwhile()):
        return False
    condition = hopes.guard.condition()
    with instead_of(analysis.nesting.home[loop], loop) as builder:
        if condition is TRUE:
            hopes.realise(builder, separation)
            builder.region.ops.append(loop)
            return True
        builder.region.ops += hopes.guard.builder.region.ops
        fast, plain = choose(builder, condition, loop)
        fill(plain, Cloner().op(loop))
        mark_cold(plain.ops)
        hopes.realise(Builder(fast, loop.location), separation)
        fill(fast, loop)
    return True


class _Hopes:
    """What becomes of the operations of one loop where its guard holds."""

    def __init__(self, loop: Op, analysis: Dependences) -> None:
        self.loop = loop
        self.analysis = analysis
        self.nesting = analysis.nesting
        self.forms = AssumedForms()
        self.residues = Residues(self.forms)
        self.ranges = WaryRanges(analysis.function, self.nesting, self.forms, self._vouch)
        self.guard = Guard(loop.location)
        self.scans = Scans(loop, analysis, self.ranges, self.guard)
        self.arithmetic: list[Op] = []
        self.outcomes: dict[Op, Linear | Value | None] = {}  # None drops a check
        self.paths: dict[Op, Path] = {}
        self.matches: set[Value] = set()
        self.checks_remain = False
        self.needs_rows = False

    def gather(self, ignored: set[Op]) -> None:
        """Goes in program order, so that each hope can build on those before it."""
        inside = [op for op in self.loop.regions[0].walk() if op not in ignored]
        checks = [op for op in inside if op.code is ops.CHECK or op.code is ops.FLAG]
        self.checks_remain = bool(ignored)
        found = index_arithmetic([self.loop, *inside] if checks else inside)
        self.arithmetic = sorted(
            found & self.nesting.start.keys(), key=self.nesting.start.__getitem__
        )
        outside = [op for op in self.arithmetic if not self._is_inside(op)]
        self.paths = fixed_paths(self.loop, outside, self.nesting)
        self.matches = _matches(self.arithmetic, self.analysis.function)
        for op in sorted(self.arithmetic + checks, key=self.nesting.start.__getitem__):
            if op.code is ops.CHECK or op.code is ops.FLAG:
                if self._hope(op.operands[0], True, op):
                    self.outcomes[op] = None
                else:
                    self.checks_remain |= op.code is ops.CHECK
            elif op.regions or not op.result.type.is_int or op.result.type.lanes > 1:
                continue
            elif op.code is ops.LOAD:
                if checks and not self.checks_remain and self._is_inside(op):
                    self.scans.offer(op)
            elif op.code is ops.SELECT:
                self._select(op)
            elif op.code is ops.ZEXT and op.operands[0] in self.matches:
                if self._hope(op.operands[0], True, op):
                    self.outcomes[op] = self.forms.assumed[op.result] = ONE
            else:
                self._linearise(op)
        for op in inside if self.outcomes else ():
            if op.code is ops.FOR:
                self._plain_count(op)

    def _plain_count(self, loop: Op) -> None:
        """A count needs no care against wrapping once the guard has bounded its ends."""
        count = loop.operands[0]
        op = count.op
        if op and op.code is ops.SELECT and self._is_inside(op) and self.nesting.uses[count] == 1:
            form = self.ranges.count(loop)
            if count not in form.atoms():
                self.outcomes.setdefault(op, form)

    def hopeless_loops(self) -> list[Op]:
        """The recovered loops inside that have checks, and keep them all."""
        kept: dict[Op, bool] = {}
        for op in self.loop.regions[0].walk() if self.checks_remain else ():
            if op.code is ops.CHECK:
                for around in self.nesting.around(op):
                    kept[around] = kept.get(around, True) and op not in self.outcomes
        found = [op for op, keeps in kept.items() if keeps and self._is_inside(op)]
        return [op for op in found if op.code is ops.FOR and op.attr.recovered]

    def hope_for_whole_rows(self) -> None:
        """Only where register tiles are at stake, in a nest as deep as a product of matrices, or
        where the inner loop has a recurrence, and so only the outer could take the lanes."""
        inside = list(self.loop.regions[0].walk())
        loops = [op for op in inside if op.code is ops.FOR]
        if self.analysis.function.bounds_checked or not loops:
            return
        if not loops[1:] and not loops[0].results and not self._rereads(loops[0]):
            return
        for store in (op for op in inside if op.code is ops.STORE):
            for spare in row_gaps(store, self.loop, self.ranges):
                clauses = self._sufficient([spare], store)
                self.needs_rows |= bool(clauses) and self._adopt(clauses, ())

    def _rereads(self, loop: Op) -> bool:
        """Whether its iterations are tied together even if no two arrays overlap."""
        footprints = self.analysis.footprints(loop.regions[0].walk())
        roots = {footprint.root for footprint in footprints if footprint.writes}
        own = ([footprint for footprint in footprints if footprint.root is root] for root in roots)
        return any(self.analysis.between(self.analysis.sweeps(each, loop)) for each in own)

    def is_worthwhile(self) -> bool:
        if self.needs_rows or any(map(self._is_inside, self.outcomes)):
            return True
        if any(op.operands[0] in self.matches for op in self.outcomes):
            return True
        # Simpler counts and strides matter only to the proof that iterations are independent.
        nest = has_loops(self.loop.regions[0]) and not self.loop.results
        return bool(self.outcomes and nest and self.analysis.carried_by(self.loop))

    def _is_inside(self, op: Op) -> bool:
        return self.nesting.encloses(self.loop, op)

    def _vouch(self, value: Value) -> bool:
        """Has the guard test that `value` is too small for index arithmetic to wrap, if it can."""
        if measured := self.ranges.measured.get(value):
            self.scans.run_for([measured.low])
            for end in (*measured.low.atoms(), *measured.high.atoms()):
                self.guard.require_modest(end)
        elif self.nesting.inside(value, self.loop):
            return False
        else:
            self.guard.require_modest(value)
        return True

    def _select(self, op: Op) -> None:
        condition, chosen, other = op.operands
        test = condition.op
        if other is FOREVER:
            holds = True
        elif self._is_inside(op) and test is not None and _tests_sign(test, other):
            holds = False
        else:
            return
        if self._hope(condition, holds, op):
            self.outcomes[op] = chosen if holds else other
            self.forms.assumed[op.result] = self.forms.integer(chosen if holds else other)

    def _linearise(self, op: Op) -> None:
        """Hopes that an extension, a mask or an exact division loses nothing."""
        source = op.operands[0]
        number = known_int(op.operands[-1])
        bits, divisor = min(source.type.bits, 62), 1
        if op.code in (ops.SEXT, ops.ZEXT) and source.type.is_int:
            signed = op.code is ops.SEXT
        elif op.code is ops.AND and number == (1 << 32) - 1:
            signed, bits = False, 32
        elif op.code in _DIVISIONS and number is not None and 0 < number < 63:
            signed = _DIVISIONS[op.code]
            divisor = number if op.code in (ops.UDIV, ops.SDIV) else 1 << number
        else:
            return
        form = self.residues.of(source)
        result = quotient(form, divisor)
        if result is None or bits < 32 or any(not value.type.is_int for value in form.atoms()):
            return
        if op.code is ops.SEXT and form == self.forms.integer(source):
            return
        least = Linear(-(1 << bits - 1) if signed else 0)
        goals = [form - least, least + Linear((1 << bits) - 1) - form]
        if self._adopt(self._sufficient(goals, op), self.paths[op]):
            self.outcomes[op] = self.forms.assumed[op.result] = result

    def _hope(self, condition: Value, holds: bool, at: Op) -> bool:
        fixed: list[tuple[Value, bool]] = []
        clauses = self._ensure(condition, holds, at, fixed, _DEEPEST_CONDITION)
        return self._adopt(clauses, self.paths[at], tuple(fixed))

    def _ensure(
        self, condition: Value, holds: bool, at: Op, fixed: list[tuple[Value, bool]], depth: int
    ) -> Condition | None:
        """What makes `condition` come out as `holds`, besides the values added to `fixed`."""
        if not self.nesting.inside(condition, self.loop):
            fixed.append((condition, holds))
            return [] if known_int(condition) in (None, holds) else None
        op = condition.op
        if op is None or not depth:
            return None
        if op.code is ops.XOR and op.operands[1] is TRUE:
            return self._ensure(op.operands[0], not holds, at, fixed, depth - 1)
        if op.code is (ops.AND if holds else ops.OR):
            a, b = (self._ensure(part, holds, at, fixed, depth - 1) for part in op.operands)
            return None if a is None or b is None else a + b
        if op.code is ops.OR and holds and (usual := self.matches.intersection(op.operands)):
            return self._ensure(usual.pop(), holds, at, fixed, depth - 1)
        if op.code is ops.OR and holds and not self.nesting.inside(op.operands[1], self.loop):
            return self._ensure(op.operands[1], holds, at, fixed, depth - 1)
        if op.code not in ORDERINGS:
            return None
        # An unsigned test bounds its operand on both sides, which rules out wrapping by itself.
        read = self.forms.integer if op.code in (ops.ULT, ops.ULE) and holds else self.ranges.exact
        (goals,) = requirements(op.code, *map(read, op.operands), holds=holds)
        return self._sufficient(goals, at)

    def _sufficient(self, goals: list[Linear], at: Op) -> Condition | None:
        ranges, found = self.ranges, []
        at = at if self._is_inside(at) else self.loop
        for goal in goals:
            clauses = ranges.sufficient(goal, at, self.loop)
            if clauses is None:
                return None
            for clause in clauses:
                if any(ranges.nonnegative(form, at) for form in clause):
                    continue
                possible = [f for f in clause if not ranges.nonnegative(f.scaled(-1) - ONE, at)]
                found.append(tuple(filter(can_test, possible)))
        return found if all(found) else None

    def _adopt(self, clauses: Condition | None, path: Path, values: Path = ()) -> bool:
        if clauses is None:
            return False
        self.scans.run_for(form for clause in clauses for form in clause)
        self.guard.require_on(path, clauses, values)
        return True

    def realise(self, builder: Builder, separation: Separation | None) -> None:
        """Rewrites the loop. `builder`, in front of it, repeats what changes outside."""
        values: dict[Value, Value] = {}
        for op in self.arithmetic:
            if self._is_inside(op):
                continue
            if op in self.outcomes:
                self._replace(op, builder, values)
            elif is_pure(op) and not values.keys().isdisjoint(op.operands):
                builder.region.ops.append(Cloner(values).op(op))
        for region in [region for op in walk([self.loop]) for region in op.regions]:
            old, region.ops = region.ops, []
            for op in old:
                if op in self.outcomes:
                    self._replace(op, Builder(region, op.location), values)
                else:
                    region.ops.append(op)
        if separation:
            separation.apply(builder)
            self.loop.attr = replace(self.loop.attr, disjoint=True)
        substitute([*builder.region.ops, self.loop], values)

    def _replace(self, op: Op, builder: Builder, values: dict[Value, Value]) -> None:
        outcome = self.outcomes[op]
        if isinstance(outcome, Linear):
            outcome = builder.convert(ops.NARROW, outcome.build(builder), op.result.type, Flags.NSW)
        if outcome is not None:
            values[op.result] = outcome


def _matches(arithmetic: list[Op], function: Function) -> set[Value]:
    """The tests that two extents are equal, where one that is not may be 1 and be broadcast.

    Such a test is a factor of a subscript, and one side of an `or` that is checked.
    """
    factors = {op.operands[0] for op in arithmetic if op.code is ops.ZEXT}
    factors = {value for value in factors if value.type is BOOL}
    checked = (op.operands[0].op for op in function.body.walk() if op.code is ops.CHECK)
    sides = (side for op in checked if op and op.code is ops.OR for side in op.operands)
    return factors and factors.intersection(sides)


def _tests_sign(test: Op, value: Value) -> bool:
    return test.code is ops.SLT and test.operands[0] is value and known_int(test.operands[1]) == 0
