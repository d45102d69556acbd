"""`stage`: packing, or copy-in and copy-out, of the part of an array that some loops use.

    for i in range(m):                    t = b[:p, :n].copy()        # compact, in any layout
        for j in range(n):          →     for i in range(m):
            ... b[k, j] ...                   for j in range(n):
                                                  ... t[k, j] ...

A buffer has a cell for each iteration of the loops that choose the element. A 16-bit float that is
wanted only as an f32 is widened on its way in.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from fmatic.ir import ops
from fmatic.ir.core import TRUE, Value, known_int
from fmatic.plan.nest.band import Axis, Nest, Reference
from fmatic.plan.restructure.copying import Copier, Span
from fmatic.plan.schedule.steps import IllegalStepError, Stage, require


class Staged(NamedTuple):
    """References with one address, which share a buffer."""

    references: list[Reference]
    axes: list[Axis]  # that the address follows, in the buffer's order
    step: Stage


def accesses_to(root: Value, nest: Nest) -> list[list[Reference]]:
    """The references to an array, by the way in which they index it."""
    ways: dict[object, list[Reference]] = {}
    for each in nest.references.values():
        if each.root is root:
            key = nest.facts.forms.access(each.op).distance, each.type, each.widens
            ways.setdefault(key, []).append(each)
    return [*ways.values()]


def staged_by(step: Stage, nest: Nest, around: Sequence[Axis]) -> list[Staged]:
    """`around` are the loops that have moved out of the body, to outside the buffer."""
    ways = accesses_to(nest.array_names.find(step.array, step), nest)
    require(step.only <= len(ways), step, f"the array is indexed in only {len(ways)} ways")
    last = [nest.loop_names.find(word, step) for word in dict.fromkeys(step.layout)]
    found = []
    for references in ways[step.only - 1 : step.only] if step.only else ways:
        if reason := obstacle_to_staging(references, nest, around):
            raise IllegalStepError(step, reason)
        first = references[0]
        require(not step.pad % first.held.size, step, "`pad` must be whole elements")
        usual = [axis for axis in (*nest.band, *first.path) if axis not in last]
        found.append(Staged(references, [a for a in (*usual, *last) if a in first.steps], step))
    is_written = any(each.stores for references in ways for each in references)
    require(not is_written or len(found) == len(ways), step, "all its stores must be staged")
    return found


def obstacle_to_staging(
    references: Sequence[Reference], nest: Nest, around: Sequence[Axis] = ()
) -> str | None:
    """A copy touches every element that the loops choose, so the nest must have too."""
    first = references[0]
    if first.irregular.terms or first.root in nest.varies or not nest.band:
        return "its address is not a sum of multiples of the loops' indices"
    for each in references:
        if each.conditional or not set(each.path).issuperset(around):
            return "it is not read or written on every iteration"
        for axis in set(each.path).difference(around):
            if axis.loop.operands[0] in nest.varies or not (axis.count or axis in each.steps):
                return f"the count of `{axis.name}` is not fixed"
            if each.stores and axis in each.steps and not nest.facts.independent(axis.loop):
                return f"two iterations of `{axis.name}` may write one element"
    others = [each for each in nest.references.values() if each not in references]
    others = [each for each in others if nest.facts.may_alias(each.root, first.root)]
    if not any(each.stores for each in references):
        return "the nest may write to it meanwhile" if any(x.stores for x in others) else None
    # Stores in several ways are copied out in their order.
    if around or (others and (references[1:] or not all(x.stores for x in others))):
        return "the nest may read or write it in another way meanwhile"
    return "it may overlap another array" if any(x.root is not first.root for x in others) else None


@contextmanager
def through_buffers(
    copier: Copier, stages: Sequence[Staged], left: Sequence[Axis]
) -> Iterator[None]:
    """What is built meanwhile uses the buffers. `left` are the axes that it goes over."""
    copies = [_Copy(copier, staged, left) for staged in stages]
    for each in copies:
        copier.moved |= {reference.op: each.place for reference in each.staged.references}
        if not all(reference.stores for reference in each.staged.references):
            each.run(outward=False)
    yield
    for each in copies:
        if any(reference.stores for reference in each.staged.references):
            each.run(outward=True)


class _Copy:
    def __init__(self, copier: Copier, staged: Staged, left: Sequence[Axis]):
        self.copier = copier
        self.staged = staged
        self.first = first = staged.references[0]
        self.spans = {axis: copier.span(axis) for axis in staged.axes if axis in left}
        self.place = copier.buffer([*self.spans], first.held.size, staged.step.pad)
        self.home = copier.nest.facts.forms.access(first.op)
        unused = [axis for axis in copier.nest.band if axis in left and axis not in self.spans]
        self.counts = [copier.span(axis).length for axis in unused]

    def run(self, *, outward: bool) -> None:
        copier, builder, first = self.copier, self.copier.builder, self.first
        source, to = (self.place, self.home) if outward else (self.home, self.place)
        runs: Value = TRUE
        for count in self.counts:  # or else the nest touches nothing
            if known_int(count) is None:
                runs = builder.apply(ops.AND, runs, builder.integer(ops.SLT, 0, count))
        with builder.when(runs), copier.over(self._loops()):
            value = builder.load(first.type, copier.pointer(source))
            builder.store(copier.pointer(to), builder.convert(ops.FCONVERT, value, first.held))

    def _loops(self) -> dict[Axis, Span]:
        """Rows that touch, both in the array and in the buffer, are copied as one."""
        loops: dict[Axis, Span] = {}
        ends = None
        for axis, span in reversed(self.spans.items()):
            steps = [at.distance.split(axis.index)[0] for at in (self.home, self.place)]
            if steps == ends:
                self.copier.values[axis.index] = span.first
                inner, row = loops.popitem()
                length = self.copier.builder.mul(span.length, row.length)
                loops[inner] = Span(row.first, length, span.typical * row.typical, None)
            else:
                loops[axis] = span
            count = known_int(span.length)
            ends = None if count is None else [step.scaled(count) for step in steps]
        return dict(reversed(loops.items()))
