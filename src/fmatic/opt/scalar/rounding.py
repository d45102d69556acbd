"""FMA contraction and the other fast-math rewrites: every choice that can change a bit.

    for i in range(n):               →   r = 1 / d
        y[i] = a * x[i] + y[i] / d       for i in range(n):
                                             y[i] = fma(a, x[i], y[i] * r)

The rules say what is allowed, and this walk decides what pays. It keeps each value's uses, and the
cycle at which it is ready if loads took no time. Where sums are ordered, no choice looks at which
loop an operation is in: a batch of one item has no loop, and must give the same bits.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import TYPE_CHECKING

from fmatic.analysis.nesting import outermost_loops
from fmatic.analysis.reductions import reductions
from fmatic.ir import ops, remarks
from fmatic.ir.core import Constant, Flags, Function, Op, Region, Value
from fmatic.ir.fold import fold
from fmatic.ir.ops import Effect
from fmatic.ir.types import Type
from fmatic.late import Late
from fmatic.machine.cost import Work, cost
from fmatic.machine.cpu import Kind
from fmatic.machine.patterns import signed
from fmatic.machine.target import Target
from fmatic.opt.rules import relaxed
from fmatic.opt.rules.exact import x
from fmatic.opt.rules.pattern import Match, Node, Variable
from fmatic.opt.scalar.dce import remove_dead_code

if TYPE_CHECKING:
    from fmatic.opt.rules import chains
else:
    chains = Late("fmatic.opt.rules.chains")

_CARRIED = 1e9  # when a value from the previous iteration is ready: later than any other
_SUMS = (ops.FADD, ops.FSUB)
_ABSORPTIONS = {ops.FMUL: relaxed.DISTRIBUTIONS, ops.FMA: relaxed.ALTERNATIONS}
_KINDS = {
    **dict.fromkeys((ops.FMUL, ops.FMA, ops.FMULADD), Kind.FMA),
    **dict.fromkeys((*_SUMS, ops.FMIN, ops.FMAX), Kind.FADD),
    **dict.fromkeys((ops.FDIV, ops.MATH), Kind.DIVIDE),
    ops.SQRT: Kind.SQRT,
    ops.FCONVERT: Kind.CONVERT,
}


def settle_rounding(function: Function, target: Target) -> None:
    settler = _Settler(function, target)
    settler.region(function.body, None)
    if settler.replaced:
        remove_dead_code(function)
    if remarks.wanted():
        for product, verdicts in settler.verdicts.items():
            for text in verdicts or [settler.why_unused(product)]:
                remarks.record(remarks.Remark("fusion", text, product.location))


class _Settler:
    def __init__(self, function: Function, target: Target) -> None:
        self.cpu = target.cpu
        self.latency = {code: self.cpu.timing(kind).latency for code, kind in _KINDS.items()}
        self.ordered = function.ordered_sums
        self.users: defaultdict[Value, list[Op]] = defaultdict(list)  # as the source had them
        for op in function.body.walk():
            for operand in op.operands:
                self.users[operand].append(op)
        self.uses = Counter({value: len(users) for value, users in self.users.items()})
        self.ready: defaultdict[Value, float] = defaultdict(float)
        self.loop_of: dict[Value, Op | None] = {}
        self.replaced: dict[Value, Value] = {}
        self.repeats: dict[Op, bool] = {}  # whether a product with several uses is fused into them
        self.divisions: Counter[Value] = Counter()
        self.outermost = {loop for loop in outermost_loops(function.body) if _stays_scalar(loop)}
        self.verdicts: dict[Op, dict[str, None]] = {}
        self.out: list[Op] = []
        self.loop: Op | None = None

    def region(self, region: Region, loop: Op | None) -> None:
        outer = self.out, self.loop, self.divisions
        self.out, self.loop = [], None if self.ordered else loop
        self.divisions = Counter(op.operands[1] for op in region.ops if op.code is ops.FDIV)
        self.loop_of.update(dict.fromkeys(region.params, self.loop))
        self.ready.update(
            (param, _CARRIED) for param in region.params if loop and param.type.is_float
        )
        for op in region.ops:
            op.operands = tuple(map(self.replaced.get, op.operands, op.operands))
            for inner in op.regions:
                self.region(inner, op if op.code is ops.FOR or op.code is ops.LOOP else loop)
            value = self.rewrite(op) if op.code.typing[0] == "F" else None
            if value is None:
                self.place(op)
            else:
                self.replace(op, value)
        region.ops = self.out
        self.out, self.loop, self.divisions = outer

    def place(self, op: Op) -> None:
        self.out.append(op)
        if op.code is ops.FMUL:
            self.verdicts[op] = {}
        ready = self.latest(op.operands) + self.latency.get(op.code, 0.0)
        for result in op.results:
            self.ready[result], self.loop_of[result] = ready, self.loop

    def emit(self, op: Op) -> Value:
        folded = fold(op)
        if folded is not None:
            return folded
        if late := self.negate_last(op):
            return late
        self.uses.update(op.operands)
        self.place(op)
        return op.result

    def replace(self, op: Op, value: Value) -> None:
        self.replaced[op.result] = value
        self.uses[value] += self.uses[op.result]
        self.users[value] += self.users[op.result]
        self.divisions[value] += self.divisions[op.result]
        released = list(op.operands)
        for operand in released:
            self.uses[operand] -= 1
            if not self.uses[operand] and operand.op and operand.op.code.effect is Effect.PURE:
                released += operand.op.operands

    def latest(self, values: Iterable[Value]) -> float:
        return max(map(self.ready.__getitem__, values), default=0.0)

    def is_private(self, op: Op) -> bool:
        """Whether `op` has one use, and moving it there does not sink it into a loop."""
        return self.uses[op.result] == 1 and self.loop_of.get(op.result) is self.loop

    def rewrite(self, op: Op) -> Value | None:
        if op.flags:
            for match in relaxed.SHORTCUTS.allowed(op):
                return match.build(self.emit)
        if op.code in _SUMS:
            return self.contract(op) or self.fuse_chain(op) or self.rotate(op)
        for match in relaxed.NEGATIONS.allowed(op) if op.code is ops.FNEG else ():
            if self.is_private(match.consumed[1]) and not self.pays_for_sign(match):
                return match.build(self.emit)
        for match in _ABSORPTIONS[op.code].allowed(op) if op.code in _ABSORPTIONS else ():
            if all(map(self.is_private, match.consumed[1:])) and not self.pays_for_sign(match):
                product = op if op.code is ops.FMUL else match.consumed[-1]
                self.verdicts[product] = {f"fused: {match.rule.name} is one FMA": None}
                return match.build(self.emit)
        for match in relaxed.RECIPROCALS.allowed(op) if op.code is ops.FDIV else ():
            if self.shares_reciprocal(*op.operands):
                return match.build(self.emit)
        return self.negate_last(op)

    def overwrites_addend(self, type: Type) -> bool:
        """NEON's FMA of vectors does, and cannot negate it."""
        return "neon" in self.cpu.features and type.lanes > 1

    def negate_last(self, op: Op) -> Value | None:
        if op.code in relaxed.FUSED and self.overwrites_addend(op.result.type):
            for match in relaxed.LATE_NEGATIONS.allowed(op):
                addend = match[relaxed.c]
                if len(self.users[addend]) == 1 and self.loop_of.get(addend) is self.loop:
                    return match.build(self.emit)
        return None

    def shares_reciprocal(self, dividend: Value, divisor: Value) -> bool:
        # A constant that comes this far has no reciprocal in range.
        if self.ordered or type(divisor) is Constant:
            return False
        invariant = self.loop_of.get(divisor) is not self.loop
        varies = self.loop_of.get(dividend) is self.loop
        return self.divisions[divisor] > 1 or (invariant and varies)

    def contract(self, op: Op) -> Value | None:
        """Of two products, the one that then disappears is fused, or else the later."""
        matches = list(relaxed.CONTRACTIONS.fitting(op))
        allowed = sorted(
            (match for match in matches if not match.missing),
            key=lambda m: (
                self.is_shared(m),
                -self.ready[m.consumed[-1].result],
                self.pays_for_sign(m),
            ),
        )
        chosen = next((m for m in allowed if not self.is_shared(m) or self.may_repeat(m)), None)
        if chosen is not None and self.would_lengthen(op, chosen.consumed[-1]):
            self.verdicts[chosen.consumed[-1]][_SLOWER] = None
            return None
        if remarks.wanted():
            for match in matches:
                self.explain(match.consumed[-1], allowed, chosen)
        return None if chosen is None else chosen.build(self.emit)

    def would_lengthen(self, sum: Op, product: Op) -> bool:
        """Whether an FMA would slow a recurrence. With a loop around it, others may hide that."""
        loop = self.loop
        if loop not in self.outermost or self.latency[ops.FMA] <= self.latency[ops.FADD]:
            return False
        if not self.ready[product.result] < _CARRIED <= self.latest(sum.operands):
            return False
        assert loop is not None
        reached = [sum]
        for op in reached:
            reached += {user for x in op.results for user in self.users[x]}.difference(reached)
        return loop.regions[0].ops[-1] in reached

    def pays_for_sign(self, match: Match) -> bool:
        """Whether it makes an FMA with a negated addend, where that takes an instruction."""
        made = match.rule.replacement
        if not self.overwrites_addend(match.type) or not isinstance(made, Node):
            return False
        addend = made.operands[-1]
        if (
            made.head not in relaxed.FUSED
            or not isinstance(addend, Node)
            or addend.head is not ops.FNEG
        ):
            return False
        (negated,) = addend.operands
        return isinstance(negated, Variable) and not signed(match[negated])[1]

    def is_shared(self, match: Match) -> bool:
        return any(self.uses[op.result] > 1 for op in match.consumed[1:])

    def may_repeat(self, match: Match) -> bool:
        """Whether an FMA at each sum is no slower than one multiplication and the additions."""
        product = match.consumed[-1]
        if product not in self.repeats:
            users = self.final_users(product.result)
            exact = not match.rule.needs
            sums = sum(u.code in _SUMS and (exact or Flags.CONTRACT in u.flags) for u in users)
            fused, apart = Work(), Work()
            fused.add([Kind.FMA], times=sums + (sums < len(users)))
            apart.add([Kind.FMA] + [Kind.FADD] * sums)
            if self.overwrites_addend(match.type):  # each FMA may need a negation or a copy
                fused.add([Kind.LOGIC], times=sum(map(self.shares_term, users)))
            self.repeats[product] = cost(fused, self.cpu).cycles <= cost(apart, self.cpu).cycles
        return self.repeats[product]

    def shares_term(self, sum: Op) -> bool:
        return sum.code in _SUMS and all(len(self.users[term]) > 1 for term in sum.operands)

    def final_users(self, value: Value) -> list[Op]:
        """The users of `value`, looking through negations and conversions."""
        final, pending = [], list(self.users[value])
        for user in pending:
            if user.code is ops.FNEG or user.code is ops.FCONVERT:
                pending += self.users[user.result]
            else:
                final.append(user)
        return final

    def fuse_chain(self, op: Op) -> Value | None:
        """Saves an instruction, unless a recurrence would grow, or the critical path by much."""
        step = self.latency[ops.FMA]
        before = self.latest(op.operands) + self.latency[ops.FADD]
        limit = before if before >= _CARRIED else before + 2 * step
        for side in sorted((0, 1), key=lambda side: self.ready[op.operands[side]]):
            chain = chains.find_chain(op, side, self.is_private)
            if chain is None:
                continue
            if self.overwrites_addend(op.result.type) and self.uses[chain.addend] > 1:
                continue  # a copy would take the sum's place
            products = sorted(chain.products, key=lambda p: self.latest(p[0].operands[:2]))
            ready = self.ready[chain.addend]
            for product, _ in products:
                ready = max(ready, self.latest(product.operands[:2])) + step
            if ready <= limit:
                self.verdicts[chain.consumed[-1]] = {_CHAINED.format(len(products)): None}
                return chain.build(products, self.emit)
            self.verdicts[chain.consumed[-1]] = {_TOO_LONG: None}
        return None

    def rotate(self, op: Op) -> Value | None:
        if self.ordered or self.latest(op.operands) < _CARRIED:
            return None
        for match in relaxed.ROTATIONS.allowed(op):
            others = [value for variable, value in match.items() if variable is not x]
            if self.is_private(match.consumed[1]) and self.latest(others) < _CARRIED:
                return match.build(self.emit)
        return None

    def explain(self, product: Op, allowed: list[Match], chosen: Match | None) -> None:
        if chosen is not None and chosen.consumed[-1] is product:
            why = "under `contract`" if chosen.rule.needs else "as the product is exact"
            text = f"fused: {chosen.rule.name} is one FMA, {why}"
        elif all(match.consumed[-1] is not product for match in allowed):
            text = "not fused: every operation from the product to the sum needs `contract`"
        elif chosen is not None:
            text = "not fused: the sum's other product was"
        else:
            text = "not fused: the product has several uses, and repeating it would cost more"
        self.verdicts[product][text] = None

    def why_unused(self, product: Op) -> str:
        if any(user.code is ops.FENCE for user in self.final_users(product.result)):
            return "not fused: a fence follows the product"
        return "not fused: the product feeds no addition"


def _stays_scalar(loop: Op) -> bool:
    """Whether it carries a value that no partial results can stand for, through no inner loop."""
    if (
        not loop.results
        or loop.attr.ways
        or any(op.code is ops.FOR for op in loop.regions[0].walk())
    ):
        return False
    return not all(found and found.reorderable for found in reductions(loop))


_SLOWER = "not fused: the loop would wait longer for an FMA than for the addition"
_CHAINED = "fused: a sum and its chain are {} FMAs, under `reassoc` and `contract`"
_TOO_LONG = "not fused: folding the sum into its chain would lengthen the critical path"
