"""Builds one thread's code from the source's operations.

Loops of known length are unrolled, so that temporaries can become registers. Each address becomes a
shared base and a constant, and may be moved to an array's copy in shared memory.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from fmatic.analysis.linear import Address, Forms, Linear
from fmatic.ir import ops
from fmatic.ir.builder import Builder
from fmatic.ir.clone import Cloner
from fmatic.ir.core import Access, Op, Region, Site, Value, constant, i64, known_int
from fmatic.ir.fold import fold
from fmatic.ir.types import I32, I64
from fmatic.plan.gpu.steps import Context, Guard

MOST_UNROLLED = 12_000  # operations in one kernel, before equal loads are merged
_GUESSED_COUNT = 4  # of a loop whose count may be known once those around it are unrolled
_LARGEST_OFFSET = 1 << 30

SHARED_WORD = Access(volatile=True)  # many threads may write the status at once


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


class Writer(Cloner):
    """`sites` gains each check that is written, and `status` points to where it reports."""

    def __init__(self, body: Region, forms: Forms, sites: list[Site], status: Value) -> None:
        super().__init__()
        self.builder = Builder(body)
        self.forms = forms
        self.sites = sites
        self.status = status
        # For a root that has a copy: the copy, and what to add to a distance from the root.
        self.moved: dict[Value, Address] = {}
        self._room = MOST_UNROLLED
        self._numbers: dict[Site, int] = {}
        self._point: Op | None = None  # the block that a failed check leaves
        self._bases: dict[tuple[Region, Value, Linear], Value] = {}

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
    def point(self) -> Iterator[None]:
        """A check that fails meanwhile ends only this, so the thread still reaches each barrier."""
        self._point = self.builder.block()
        with self.builder.inside(self._point.regions[0]):
            yield
        self._point = None

    def write(self, run: Iterable[Op]) -> None:
        for op in run:
            self.builder.location = op.location
            self._room -= op.code is not ops.ELEMENT
            if op.code is ops.FOR and self._is_short(op):
                self._unroll(op)
            elif op.regions:
                self._nested(op)
            elif op.code is ops.CHECK:
                self._check(op)
            else:
                self._plain(op)

    def write_nest(self, loops: Sequence[Op], body: Sequence[Op]) -> None:
        """`body` inside loops with the counts and indices of `loops`."""
        for loop in reversed(loops):
            region = Region()
            region.params, region.ops = loop.regions[0].params, [*body, Op(ops.YIELD)]
            body = [Op(ops.FOR, loop.operands, attr=loop.attr, regions=(region,))]
        self.write(body)

    def _plain(self, op: Op) -> None:
        copy = self.op(op)
        if op.code in ops.ACCESSES:
            base, offset = self._base(self.forms.access(op))
            copy.operands, copy.attr = (base, *copy.operands[1:]), replace(op.attr, offset=offset)
        elif op.code.effect is ops.Effect.PURE and (known := fold(copy)) is not None:
            self.values[op.result] = known
            return
        self.builder.region.ops.append(copy)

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

    def _is_short(self, loop: Op) -> bool:
        count, body = known_int(self.value(loop.operands[0])), loop.regions[0].ops
        if count is None or body[-1].code is not ops.YIELD or loop.attr.cold:
            return False
        return count * (1 + unrolled_size(body[:-1])) <= self._room

    def _unroll(self, loop: Op) -> None:
        count, *carried = self.mapped(loop.operands)
        body = loop.regions[0]
        for index in range(known_int(count) or 0):
            self.values.update(zip(body.params, [i64(index), *carried], strict=True))
            self.write(body.ops[:-1])
            carried = self.mapped(body.ops[-1].operands)
        self.values.update(zip(loop.results, carried, strict=True))

    def _check(self, op: Op) -> None:
        builder = self.builder
        if op.attr not in self._numbers:
            self.sites.append(op.attr)
            self._numbers[op.attr] = len(self.sites)
        with builder.when(builder.invert(self.value(op.operands[0]))):
            number = constant(I32, self._numbers[op.attr])
            builder.op(ops.STORE, (self.status, number), (), SHARED_WORD)
            if self._point:
                builder.jump(self._point)
            else:
                builder.return_()

    def pointer(self, root: Value, distance: Linear) -> Value:
        """The pointer that the source's values give at this place."""
        return self.builder.offset(self.value(root), self._here(distance).build(self.builder))

    def _base(self, address: Address) -> tuple[Value, int]:
        root, distance = address.root, address.distance
        if root in self.moved:
            root, distance = self.moved[root].root, distance + self.moved[root].distance
        root, distance = self.value(root), self._here(distance)
        offset = distance.offset if abs(distance.offset) < _LARGEST_OFFSET else 0
        key = self.builder.region, root, distance - Linear(offset)
        if key not in self._bases:
            self._bases[key] = self.builder.offset(root, key[2].build(self.builder))
        return self._bases[key], offset

    def _here(self, form: Linear) -> Linear:
        total = Linear(form.offset)
        for term, coefficient in form.terms.items():
            unknown = []
            for value in self.mapped(term):
                known = known_int(value)
                coefficient *= 1 if known is None else known
                unknown += [value] if known is None else []
            total += (Linear(0, {tuple(unknown): 1}) if unknown else Linear(1)).scaled(coefficient)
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

    def wide(self, number: Value) -> Value:
        return self.builder.convert(ops.ZEXT, number, I64)

    def digits(self, number: Value, counts: Sequence[Value]) -> list[Value]:
        """The indices, as i64, of the point with that number in loops with these counts."""
        builder, found = self.builder, []
        for count in counts[:0:-1]:
            quotient = builder.integer(ops.UDIV, number, count)
            found.append(builder.sub(number, builder.mul(quotient, count)))
            number = quotient
        return [self.wide(digit) for digit in (number, *reversed(found))]
