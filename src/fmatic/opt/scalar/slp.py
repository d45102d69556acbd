"""Superword-level parallelism (SLP): does on whole vectors the arithmetic that fills one.

    s = p - c;  t = p + c                 →    fma(c, <-1 1 -1 1>, p)
    shuffle(s, t, <0 5 2 7>)

It starts from a shuffle or a chain of insertions, and follows each lane back through sums and
products. That finds alternating signs, and complex products on separated parts. No bit changes.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from fmatic.ir import ops
from fmatic.ir.builder import Builder
from fmatic.ir.core import (
    Constant,
    Flags,
    Function,
    Op,
    Region,
    Value,
    constant,
    constant_from_bytes,
)
from fmatic.ir.types import F32, F64, Type
from fmatic.machine.patterns import negates_even_lanes, produced_by
from fmatic.machine.target import Target
from fmatic.opt.rules.pattern import shared_flags

_DEEPEST = 4  # operations on one lane
_MOST_LANES = 32
_LOAD = 3  # operations that take as long as the wait for a constant, where no loop keeps it
_FAMILIES = {code: code for code in (ops.FADD, ops.FMUL, ops.FMA, ops.FMULADD)} | {
    ops.FSUB: ops.FADD
}


class _Lane(NamedTuple):
    value: Value
    at: int
    negated: bool = False


Lanes = dict[int, _Lane]  # by their place in the vector; the others may be anything


class _Unsuited(Exception):
    pass


def pack_lanes(function: Function, target: Target) -> bool:
    everything = list(function.body.walk())
    roots = [op for op in everything if op.code is ops.SHUFFLE or op.code is ops.INSERT]
    if not any(op.result.type.element in (F32, F64) for op in roots):
        return False
    users: dict[Value, list[Op]] = defaultdict(list)
    for op in everything:
        for operand in op.operands:
            users[operand].append(op)
    loops = (op for op in everything if op.code is ops.FOR or op.code is ops.LOOP)
    repeated: set[Op] = set()
    for loop in loops:
        if loop not in repeated:
            repeated.update(loop.regions[0].walk())
    changed = False
    for region in (function.body, *(inner for op in everything for inner in op.regions)):
        here, old, region.ops = set(region.ops), region.ops, []
        for op in old:
            if _is_root(op, users):
                # Ordered sums must fuse alike inside a loop and outside.
                wait = 0 if function.ordered_sums or op in repeated else _LOAD
                packed = _Packer(op, target, here).packed(users, wait)
                region.ops += packed
                changed |= bool(packed)
            region.ops.append(op)
    return changed


def _is_root(op: Op, users: dict[Value, list[Op]]) -> bool:
    if op.code is not ops.SHUFFLE and op.code is not ops.INSERT:
        return False
    type = op.result.type
    is_last = op.code is ops.SHUFFLE or any(x.code is not ops.INSERT for x in users[op.result])
    return is_last and type.element in (F32, F64) and type.lanes <= _MOST_LANES


class _Packer:
    """Builds aside the vector that `root` gives, from the operations that are `here`."""

    def __init__(self, root: Op, target: Target, here: set[Op]) -> None:
        self.root, self.target, self.here = root, target, here
        self.type: Type = root.result.type
        self.b = Builder(Region(), root.location)
        self.passed: dict[Op, None] = {}
        self.flags = ~Flags.NSW  # those of all the arithmetic so far
        self.free = 0  # operations that the target takes into a fused one
        self.loads_signs = False

    def packed(self, users: dict[Value, list[Op]], wait: int) -> list[Op]:
        """If they cost no more than those that they replace. `root` then only blends."""
        root, count = self.root, self.type.lanes
        wanted = [at for at in range(count) if root.code is ops.INSERT or root.attr[at] >= 0]
        lanes = {at: self._source(_Lane(root.result, at)) for at in wanted}
        fixed = {at: lane for at, lane in lanes.items() if type(lane.value) is Constant}
        lanes = {at: lane for at, lane in lanes.items() if at not in fixed}
        if any(lane.negated for lane in (*lanes.values(), *fixed.values())) or not self._makers(
            lanes
        ):
            return []
        try:
            value = self._vector(lanes, _DEEPEST)
            other = self._vector(fixed, 0) if fixed else value
        except _Unsuited:
            return []
        dead = {root}
        for _ in range(len(self.passed)):
            more = {
                op for op in self.passed if op not in dead and dead.issuperset(users[op.result])
            }
            if not more:
                break
            dead |= more
        price = sum(map(self._weight, self.b.region.ops)) + (
            bool(fixed) - self.free + wait * self.loads_signs
        ) * self._weight(root)
        if price > sum(map(self._weight, dead)):
            return []
        root.code, root.operands = ops.SHUFFLE, (value, other)
        root.attr = tuple(at + count * (at in fixed) if at in wanted else -1 for at in range(count))
        return self.b.region.ops

    def _weight(self, op: Op) -> int:
        widest = self.target.vector_sizes[-1]
        if op.code is ops.FNEG or (_joins(op) and op.operands[0].type.size >= widest):
            return 0
        return -(-op.result.type.size // widest)

    def _source(self, lane: _Lane) -> _Lane:
        """Before it was moved or negated."""
        value, at, negated = lane
        while (op := value.op) in self.here:
            assert op is not None
            if op.code is ops.FNEG:
                value, negated = op.operands[0], not negated
            elif op.code is ops.EXTRACT:
                value, at = op.operands[0], op.attr
            elif op.code is ops.INSERT:
                value, at = (op.operands[1], 0) if op.attr == at else (op.operands[0], at)
            elif op.code is ops.SHUFFLE and op.attr[at] >= 0:
                side, at = divmod(op.attr[at], op.operands[0].type.lanes)
                value = op.operands[side]
            else:
                break
            self.passed[op] = None
        return _Lane(value, at, negated)

    def _makers(self, lanes: Lanes) -> list[Op]:
        """The operations that give the lanes, if they are several and alike."""
        found = list(dict.fromkeys(lane.value.op for lane in lanes.values()))
        makers = [op for op in found if op and op in self.here and op.code in _FAMILIES]
        is_alike = len({_FAMILIES[op.code] for op in makers}) == 1
        return makers if is_alike and len(makers) == len(found) > 1 else []

    def _vector(self, lanes: Lanes, depth: int) -> Value:
        makers = self._makers(lanes) if depth else []
        family = _FAMILIES[makers[0].code] if makers else None
        signs = {lane.negated for lane in lanes.values()}
        if family is not ops.FMUL and True in signs:
            plain = self._vector(_unsigned(lanes), depth)
            if False in signs:
                self.loads_signs |= not self.free
                return self.b.apply(ops.FMUL, plain, self._signs(lanes), flags=self.flags)
            return self.b.apply(ops.FNEG, plain, flags=self.flags)
        if family is None:
            return self._gathered(lanes)
        self.passed.update(dict.fromkeys(makers))
        flags, operands = shared_flags(makers), self._operands(lanes)
        self.flags &= flags
        if family is ops.FADD:
            first, second = sorted(operands, key=_is_mixed)
            if _is_mixed(second):
                fuses = Flags.CONTRACT in flags and any(map(_are_products, operands))
                self.loads_signs |= not (
                    self._fuses_signs(second) if fuses else self._adds_and_subtracts(second)
                )
                factors = self._vector(_unsigned(second), depth - 1), self._signs(second)
                return self.b.apply(ops.FMA, *factors, self._vector(first, depth - 1), flags=flags)
        if family in (ops.FMA, ops.FMULADD) and _is_mixed(operands[2]):
            self.free += self._fuses_signs(operands[2])
        return self.b.apply(family, *(self._vector(x, depth - 1) for x in operands), flags=flags)

    def _fuses_signs(self, addend: Lanes) -> bool:
        """`vfmaddsub` takes those of any addend, and `fcmla` those of a product of moved lanes."""
        if self.target.architecture == "x86-64":
            return True
        if "complxnum" not in self.target.cpu.features or not _are_products(addend):
            return False
        factors = (x.op for lane in addend.values() if (op := lane.value.op) for x in op.operands)
        return any(op and op.code in (ops.SHUFFLE, ops.EXTRACT) for op in factors)

    def _adds_and_subtracts(self, term: Lanes) -> bool:
        """Whether `vaddsub` has these signs. It has no form for 64 bytes."""
        size = min(self.type.size, self.target.vector_sizes[-1])
        is_x86 = self.target.architecture == "x86-64"
        return is_x86 and size <= 32 and bool(negates_even_lanes(self._signs(term)))

    def _signs(self, lanes: Lanes) -> Value:
        """A lane that may be anything continues any alternation."""
        parities = {at % 2: lane.negated for at, lane in lanes.items()}
        negated = [
            lanes[at].negated if at in lanes else parities.get(at % 2)
            for at in range(self.type.lanes)
        ]
        return constant(self.type, [-1.0 if is_negated else 1.0 for is_negated in negated])

    def _operands(self, lanes: Lanes) -> list[Lanes]:
        """Those that commute are put in the order that is most like the first lane's."""
        rows: dict[int, list[_Lane]] = {}
        for at, (value, lane, negated) in lanes.items():
            assert value.op is not None
            signs = negated, value.op.code is ops.FSUB, False
            row = [
                self._source(_Lane(x, lane, s))
                for x, s in zip(value.op.operands, signs, strict=False)
            ]
            model = next(iter(rows.values()), row)
            if self._likeness(row[1::-1], model) > self._likeness(row[:2], model):
                row[:2] = row[1::-1]
            if _FAMILIES[value.op.code] is not ops.FADD:  # a product has its sign on one factor
                is_negative = row[0].negated != row[1].negated
                row[:2] = row[0]._replace(negated=is_negative), row[1]._replace(negated=False)
            rows[at] = row
        return [dict(zip(rows, column, strict=True)) for column in zip(*rows.values(), strict=True)]

    def _likeness(self, pair: Sequence[_Lane], model: Sequence[_Lane]) -> int:
        def kind(lane: _Lane) -> object:
            return lane.value.op and _FAMILIES.get(lane.value.op.code)

        pairs = zip(pair, model, strict=False)
        return sum(2 * (x.value is y.value) + (kind(x) is kind(y)) for x, y in pairs)

    def _gathered(self, lanes: Lanes) -> Value:
        count, sources = self.type.lanes, list(dict.fromkeys(x.value for x in lanes.values()))
        if all(type(source) is Constant for source in sources):
            known = {at: x.value.data for at, x in lanes.items() if isinstance(x.value, Constant)}
            size = self.type.element.size
            parts = (
                known[at][lanes[at].at * size :][:size] if at in known else bytes(size)
                for at in range(count)
            )
            return constant_from_bytes(self.type, b"".join(parts))
        first, last = sources[0], sources[-1]
        if len(sources) == 1 and first.type.lanes == 1:
            return self.b.splat(first, count)
        if first.type.lanes == 1 or any(source.type is not first.type for source in sources):
            raise _Unsuited
        picks = {at: x.at + first.type.lanes * sources.index(x.value) for at, x in lanes.items()}
        if len(sources) > 2:  # the registers of a vector that is wider than the target's
            if len(sources) * first.type.lanes != count or count & count - 1:
                raise _Unsuited
            while len(sources) > 1:
                both = range(2 * sources[0].type.lanes)
                pairs = zip(sources[::2], sources[1::2], strict=True)
                sources = [self.b.shuffle(low, high, both) for low, high in pairs]
            first = last = sources[0]
        if first.type is self.type and all(at == pick for at, pick in picks.items()):
            return first
        return self.b.shuffle(first, last, [picks.get(at, -1) for at in range(count)])


def _joins(op: Op) -> bool:
    return op.code is ops.SHUFFLE and op.attr == tuple(range(2 * op.operands[0].type.lanes))


def _unsigned(lanes: Lanes) -> Lanes:
    return {at: lane._replace(negated=False) for at, lane in lanes.items()}


def _are_products(lanes: Lanes) -> bool:
    return all(produced_by(lane.value, ops.FMUL) for lane in lanes.values())


def _is_mixed(lanes: Lanes) -> bool:
    return len({lane.negated for lane in lanes.values()}) > 1
