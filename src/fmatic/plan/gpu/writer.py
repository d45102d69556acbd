"""Builds one thread's code from the source's operations.

Loops of known length are unrolled, so that temporaries can become registers. Each address becomes a
shared base and a constant, and may be moved to an array's copy in shared memory. Several points can
be written in lockstep (unroll-and-jam), which puts all their loads before all their stores.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from fmatic.analysis.dependence import is_buffer
from fmatic.analysis.linear import Address, Linear
from fmatic.analysis.nesting import escapes
from fmatic.ir import ops
from fmatic.ir.builder import Builder
from fmatic.ir.clone import Cloner
from fmatic.ir.core import TRUE, Op, Region, Value, constant, i64, known_int
from fmatic.ir.fold import fold
from fmatic.ir.ops import Effect
from fmatic.ir.types import BOOL, I64
from fmatic.machine.gpu import ATOMICS
from fmatic.plan.gpu.steps import Context, Guard
from fmatic.plan.gpu.updates import Analysis

MOST_UNROLLED = 12_000  # operations in one kernel, before equal loads are merged
_GUESSED_COUNT = 4  # of a loop whose count may be known once those around it are unrolled
_LARGEST_OFFSET = 1 << 30
_RECENT_BASES = 24
_REPEATABLE = (Effect.PURE, Effect.PARTIAL, Effect.READ)

# A point's copy of each of the source's values. Under these two keys it may hold conditions.
Point = dict[Value, Value]
EXISTS = Value(BOOL)  # or else the point must touch no memory, and its values mean nothing
STORES = Value(BOOL)  # or else another thread makes the same stores


def unrolled_size(run: Iterable[Op]) -> int:
    """How many operations `run` becomes, not counting addresses."""
    size = 0
    for op in run:
        inner = sum(unrolled_size(region.ops[:-1]) for region in op.regions)
        if op.code is ops.FOR:
            size += inner * (known_int(op.operands[0]) or _GUESSED_COUNT)
        else:
            size += inner + (op.code is not ops.ELEMENT)
    return size


def is_straight(run: Iterable[Op]) -> bool:
    """Whether `run` has no branch left once its loops are unrolled."""
    return all(
        not op.regions
        or (op.code is ops.FOR and known_int(op.operands[0]) and is_straight(op.regions[0].ops))
        for op in run
    )


class Writer(Cloner):
    """Checks stay as they are, for `checks.py`, which needs `exits` and `harmless`."""

    def __init__(self, body: Region, analysis: Analysis) -> None:
        super().__init__()
        self.builder = Builder(body)
        self.analysis = analysis
        # For a root that has a copy: the address there of each distance from the root.
        self.moved: dict[Value, Callable[[Linear], Address]] = {}
        self.exits: dict[Op, Sequence[Value]] = {}  # blocks that a failed check leaves, with what
        self.harmless: set[Op] = set()  # accesses that may be made after a check has failed
        self.bounded: set[Value] = set()  # roots whose copies no access can overrun
        self.room = MOST_UNROLLED
        self._bases: dict[tuple[Region, Value], dict[Linear, Value]] = {}

    def value(self, original: Value) -> Value:
        return self.values.get(original, original)

    @contextmanager
    def within(self, context: Context) -> Iterator[None]:
        with ExitStack() as guards:
            for entry in context:
                if isinstance(entry, Guard):
                    condition = self.value(entry.condition)
                    holds = condition if entry.holds else self.builder.invert(condition)
                    guards.enter_context(self.builder.when(holds))
                else:
                    self.write([entry])
            yield

    @contextmanager
    def catching(self, instead: Sequence[Value] = ()) -> Iterator[tuple[Value, ...]]:
        """A check that fails meanwhile ends only this, so the thread still reaches each barrier.

        Gives the block's results: what it yields, or after a failure `instead`.
        """
        block = self.builder.block([value.type for value in instead])
        self.exits[block] = instead
        with self.builder.inside(block.regions[0]):
            yield block.results

    def write(self, run: Iterable[Op]) -> None:
        self.lockstep(run, [self.values])

    def lockstep(self, run: Iterable[Op], points: Sequence[Point]) -> None:
        """Writes each operation for all the points, which are independent, and then the next."""
        outer = self.values
        for op in run:
            self.builder.location = op.location
            if op.code is not ops.FOR or not self.jam(op, points):
                written: dict[tuple[Value, ...], Value] = {}
                for self.values in points:
                    self._once(op, written)
            self.values = outer

    def write_nest(self, loops: Sequence[Op], body: Sequence[Op]) -> None:
        """`body` inside loops with the counts and indices of `loops`."""
        for loop in reversed(loops):
            region = Region()
            region.params, region.ops = loop.regions[0].params, [*body, Op(ops.YIELD)]
            body = [Op(ops.FOR, loop.operands, attr=loop.attr, regions=(region,))]
        self.write(body)

    def _once(self, op: Op, written: dict[tuple[Value, ...], Value]) -> None:
        """Points whose operands are the same share the result."""
        if op.code.effect in _REPEATABLE:
            key = (*self.mapped(op.operands), self.values.get(EXISTS, TRUE))
            if key not in written:
                self._plain(op)
                written[key] = self.values[op.result]
            self.values[op.result] = written[key]
        elif op.regions and EXISTS in self.values:
            self._if_exists(op)
        elif op.code is ops.FOR and self.jam(op, [self.values]):
            return
        elif op.regions:
            self._nested(op)
        else:
            self._plain(op)

    def jam(self, loop: Op, points: Sequence[Point]) -> bool:
        """Writes one loop for all the points, if they agree on its count."""
        (count, *others), body = (
            {p.get(loop.operands[0], loop.operands[0]) for p in points},
            loop.regions[0],
        )
        if others or body.ops[-1].code is not ops.YIELD:
            return False
        carried = gathered(points, loop.operands[1:])
        trips = known_int(count)
        size = len(points) * (1 + unrolled_size(body.ops[:-1]))
        if trips is not None and not loop.attr.cold and trips * size <= self.room:
            for index in range(trips):
                carried = self.iteration(loop, points, i64(index), carried)
        elif len(points) > 1 and not escapes([loop]) and all(EXISTS not in p for p in points):
            carried = self.builder.counted(
                count, carried, lambda n, so_far: self.iteration(loop, points, n, so_far), loop.attr
            )
        else:
            return False
        scatter(points, loop.results, carried)
        return True

    def iteration(
        self, loop: Op, points: Sequence[Point], index: Value, carried: Sequence[Value]
    ) -> Sequence[Value]:
        """What each point carries comes and goes in one list."""
        body = loop.regions[0]
        scatter(points, body.params[:1], [index] * len(points))
        scatter(points, body.params[1:], carried)
        self.lockstep(body.ops[:-1], points)
        return gathered(points, body.ops[-1].operands)

    def _if_exists(self, op: Op) -> None:
        builder, exists = self.builder, self.values.pop(EXISTS)
        branch = builder.if_(exists, [result.type for result in op.results])
        with builder.inside(branch.regions[0]):
            self.write([op])
            builder.yield_(*self.mapped(op.results))
        with builder.inside(branch.regions[1]):
            builder.yield_(*(constant(result.type, 0) for result in op.results))
        self.values.update({EXISTS: exists, **dict(zip(op.results, branch.results, strict=True))})

    def _nested(self, op: Op) -> None:
        regions = tuple(Region(param.type for param in old.params) for old in op.regions)
        types = [result.type for result in op.results]
        copy = self.builder.op(op.code, self.mapped(op.operands), types, op.attr, regions=regions)
        self.targets[op] = copy
        for old, new in zip(op.regions, regions, strict=True):
            self.values.update(zip(old.params, new.params, strict=True))
            with self.builder.inside(new):
                self.write(old.ops)
        self.values.update(zip(op.results, copy.results, strict=True))

    def _plain(self, op: Op) -> None:
        self.room -= op.code is not ops.ELEMENT
        if op in self.analysis.updates:
            self._update(op)
        elif op.code is ops.PREFETCH:
            return
        elif op.code in ops.ACCESSES:
            self._access(op)
        elif op.code is ops.CHECK and EXISTS in self.values:
            excused = self.builder.invert(self.values[EXISTS])
            self.builder.check(
                self.builder.apply(ops.OR, self.value(op.operands[0]), excused), op.attr
            )
        else:
            copy = self.op(op)
            known = fold(copy) if op.code.effect is Effect.PURE else None
            if known is None:
                self.builder.region.ops.append(copy)
            else:
                self.values[op.result] = known

    def _update(self, op: Op) -> None:
        """The load gives the identity, so the store's value is just what is to be combined."""
        reduction = self.analysis.updates[op]
        if op.results:
            self.values[op.result] = reduction.identity
        else:
            pointer = self.builder.offset(*self._base(self.address(op)))
            operands = pointer, self.value(op.moved), self._condition(op)
            self.builder.call(ATOMICS[reduction.combine], operands)

    def _access(self, op: Op) -> None:
        address, copy = self.address(op), self.op(op)
        base, offset = self._base(address)
        copy.operands, copy.attr = (base, *copy.operands[1:]), replace(op.attr, offset=offset)
        is_private = is_buffer(address.root)
        is_register = is_private and not address.distance.terms
        is_copy = self.analysis.forms.access(op).root in self.bounded
        if is_register or is_copy:
            self.harmless.add(copy)
        condition = self.values.get(EXISTS, TRUE) if is_private else self._condition(op)
        if is_register and not op.results and condition is not TRUE:
            old = self.builder.load(op.moved.type, base, offset)
            copy.operands = (
                base,
                self.builder.apply(ops.SELECT, self._lanes(condition, op), copy.moved, old),
            )
        elif not is_register:
            restrict(self.builder, copy, condition)
        self.builder.region.ops.append(copy)

    def _lanes(self, condition: Value, op: Op) -> Value:
        return self.builder.splat(condition, op.moved.type.lanes)

    def _condition(self, op: Op) -> Value:
        exists = self.values.get(EXISTS, TRUE)
        return exists if op.results else both(self.builder, exists, self.values.get(STORES, TRUE))

    def address(self, op: Op) -> Address:
        """Of an access of the source's, in the values written."""
        address = self.analysis.forms.access(op)
        if address.root in self.moved:
            address = self.moved[address.root](address.distance)
        return Address(self.value(address.root), self.form(address.distance))

    def pointer(self, root: Value, distance: Linear) -> Value:
        """The pointer that the source's values give at this place."""
        return self.builder.offset(*self._base(Address(self.value(root), self.form(distance))))

    def _base(self, address: Address) -> tuple[Value, int]:
        """A step from a recent base takes fewer instructions than a sum from the root."""
        offset = address.distance.offset if abs(address.distance.offset) < _LARGEST_OFFSET else 0
        distance = address.distance - Linear(offset)
        bases = self._bases.setdefault(
            (self.builder.region, address.root), {Linear(): address.root}
        )
        if distance not in bases:
            near = [Linear(), *list(bases)[-_RECENT_BASES:]]
            start = min(near, key=lambda other: _effort(distance - other))
            bases[distance] = self.builder.offset(
                bases[start], (distance - start).build(self.builder)
            )
        return bases[distance], offset

    def form(self, form: Linear) -> Linear:
        """A form in the source's values, as one in the values written."""
        total = Linear(form.offset)
        for term, coefficient in form.terms.items():
            product = Linear(coefficient)
            for value in self.mapped(term):
                product *= _sum_with_number(value)
            total += product
        return total

    @contextmanager
    def strided(self, start: Value, stop: Value, step: Value) -> Iterator[Value]:
        """A loop over `range(start, stop, step)`."""
        builder = self.builder
        loop = builder.loop([start])
        with (
            builder.inside(loop.regions[0]) as (index,),
            builder.when(builder.integer(ops.SLT, index, stop)),
        ):
            yield index
            builder.jump(loop, builder.add(index, step))

    def count(self, loop: Op) -> Value:
        count = self.value(loop.operands[0])
        known = known_int(count)
        return self.builder.integer(ops.SMAX, count, 0) if known is None else i64(max(known, 0))

    def wide(self, number: Value) -> Value:
        return self.builder.convert(ops.ZEXT, number, I64)

    def digits(self, number: Value, counts: Sequence[Value]) -> list[Value]:
        """The indices, as i64, of the point with that number in loops with these counts."""
        builder, found = self.builder, list[Value]()
        for place, count in list(enumerate(counts))[::-1]:
            if known_int(count) == 1:
                found.append(i64(0))
            elif all(known_int(outer) == 1 for outer in counts[:place]):
                found.append(number)
            else:
                quotient = builder.integer(ops.UDIV, number, count)
                found.append(builder.sub(number, builder.mul(quotient, count)))
                number = quotient
        return [self.wide(digit) for digit in reversed(found)]


def _effort(form: Linear) -> tuple[int, int]:
    return len(form.terms), sum(map(abs, form.terms.values()))


def _sum_with_number(value: Value) -> Linear:
    """`value` as one atom and a number. More terms would multiply the work of each address."""
    number = 0
    while value.op and value.op.code is ops.ADD and value.type is I64:
        if (added := known_int(value.op.operands[1])) is None or abs(added) > _LARGEST_OFFSET:
            break
        value, number = value.op.operands[0], number + added
    known = known_int(value)
    return Linear(number, {(value,): 1}) if known is None else Linear(number + known)


def gathered(points: Sequence[Point], originals: Sequence[Value]) -> Sequence[Value]:
    return [point.get(value, value) for point in points for value in originals]


def scatter(points: Sequence[Point], originals: Sequence[Value], copies: Sequence[Value]) -> None:
    """The reverse of `gathered`."""
    for number, point in enumerate(points):
        point.update(zip(originals, copies[number * len(originals) :], strict=False))


def both(builder: Builder, a: Value, b: Value) -> Value:
    return b if a is TRUE else a if b is TRUE or a is b else builder.apply(ops.AND, a, b)


def restrict(builder: Builder, access: Op, condition: Value) -> None:
    """Makes an access touch nothing unless `condition` holds."""
    if condition is not TRUE:
        mask = builder.splat(condition, access.moved.type.lanes)
        if access.code in (ops.LOAD, ops.STORE):
            access.code = ops.MASKED_LOAD if access.results else ops.MASKED_STORE
            access.operands += (mask,)
        else:
            access.operands = (*access.operands[:-1], both(builder, access.operands[-1], mask))
