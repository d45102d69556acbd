"""Loop fusion: joins a loop that produces an array to a later one that uses it element for element.

    for i in range(n):           for i in range(n):
        t[i] = x[i] * x[i]   →       t[i] = x[i] * x[i]
    for i in range(n):               y[i] = t[i] + 1
        y[i] = t[i] + 1

A call fuses one level of loops. The loops inside then stand side by side, for the next call.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property

from fmatic.analysis.dependence import Dependences, Footprint, Sweep, is_buffer, is_opaque
from fmatic.analysis.nesting import index_of, walk
from fmatic.analysis.reductions import reductions
from fmatic.ir import ops
from fmatic.ir.builder import Builder
from fmatic.ir.core import Function, Op, Region, Value
from fmatic.opt.loops.editing import splice
from fmatic.opt.loops.structure import WORTH_A_LOOP, float_work, runs_to_end, spine
from fmatic.opt.loops.survey import most_trips

_MOST_MEMBERS = 24
_FARTHEST = 256  # operations between a producer and its consumer
_MOST_PASSED = 12  # loops between them
_LARGEST_FUSED = 600
_SHORT_COLUMN = 64
_NEAR = 32  # bytes, within which neighbouring columns share their cache lines


class _Nest:
    def __init__(self, loop: Op, analysis: Dependences) -> None:
        self.loop = loop
        self.analysis = analysis
        self.ops = list(walk([loop]))
        self.footprints = analysis.footprints(self.ops)
        self.written = {f.root for f in self.footprints if f.writes}
        self.touched = {f.root for f in self.footprints}
        self.spine = spine(loop)
        self._sweeps: dict[int, list[Sweep]] = {}

    @cached_property
    def band(self) -> int:
        """How many loops lead to the first that sums, in a value or in memory."""
        for depth, level in enumerate(self.spine):
            stores = [f for f in self._under(level) if f.writes]
            if level.results or not all(self._moves(f, level) for f in stores):
                return depth
        return len(self.spine)

    @property
    def contracts(self) -> bool:
        return 1 < self.band < len(self.spine)

    def _moves(self, footprint: Footprint, level: Op) -> bool:
        inside = self.analysis.nesting.inside
        return inside(footprint.root, level) or index_of(level) in footprint.distance.atoms()

    def _under(self, level: Op) -> list[Footprint]:
        encloses = self.analysis.nesting.encloses
        return [f for f in self.footprints if encloses(level, f.op)]

    def sweeps(self, depth: int) -> list[Sweep]:
        if depth not in self._sweeps:
            level = self.spine[depth]
            self._sweeps[depth] = self.analysis.sweeps(self._under(level), level, within=self.loop)
        return self._sweeps[depth]

    def summed_roots(self) -> set[Value]:
        return {f.root for f in self._under(self.spine[self.band])} if self.contracts else set()

    def large_factors(self) -> set[Value]:
        """What its large products read. Those need their loops to themselves, to be blocked."""
        found: set[Value] = set()
        for outer in self.ops:
            if outer is not self.loop and _is_long(outer) and not outer.results:
                for level in filter(_is_long, outer.regions[0].ops):
                    inner = self._under(level) if level.results else ()
                    found |= {f.root for f in inner if not self._moves(f, outer)}
        return found

    def sums_long_columns(self) -> bool:
        """Such a nest needs its lanes along its own loop, and gains next to nothing by fusing."""
        band, sums = self.spine[: self.band], self.spine[self.band :]
        if not band or all(most_trips(level) <= _SHORT_COLUMN for level in sums):
            return False
        loads = [f for f in self._under(self.spine[-1]) if f.op.code is ops.LOAD]
        steps = [f.distance.split(index_of(band[-1]))[0] for f in loads]
        return any(not step.terms and 0 < step.offset <= _NEAR for step in steps)

    @cached_property
    def is_free(self) -> bool:
        """Whether it could be vectorised. Fusing one that cannot be would spoil the other."""
        if self.loop.attr.cold or self.loop.attr.disjoint or not runs_to_end(self.loop):
            return False
        if not all(found and found.reorderable for found in reductions(self.loop)):
            return False
        return self.analysis.carried_by(self.loop) is None


def _is_long(op: Op) -> bool:
    return op.code is ops.FOR and most_trips(op) > _SHORT_COLUMN


def fuse_loops(function: Function) -> bool:
    analysis = Dependences(function)
    return _fuse_in(function.body, analysis)


def _fuse_in(region: Region, analysis: Dependences) -> bool:
    loops = [op for op in region.ops if op.code is ops.FOR]
    nests = {op: _Nest(op, analysis) for op in loops} if len(loops) > 1 else {}
    groups: dict[Op, list[_Nest]] = {}
    taken: set[Op] = set()
    for at in range(len(region.ops) - 1, -1, -1) if nests else ():
        op = region.ops[at]
        if op in nests and op not in taken:
            earlier = region.ops[max(0, at - _FARTHEST) : at]
            group = list(_gather(nests[op], earlier, nests, taken))
            if group:
                groups[op] = [*group[::-1], nests[op]]
                taken.update(nest.loop for nest in groups[op])
    changed = bool(groups)
    for op in region.ops:
        if op not in taken and not (op.code is ops.FOR and op.attr.cold):
            for inner in op.regions:
                changed |= _fuse_in(inner, analysis)
    if groups:
        kept = [op for op in region.ops if op in groups or op not in taken]
        region.ops = [_fused(groups[op]) if op in groups else op for op in kept]
    return changed


def _gather(
    last: _Nest, earlier: list[Op], nests: dict[Op, _Nest], taken: set[Op]
) -> Iterator[_Nest]:
    """The producers that can move down into `last`, nearest first."""
    group, passed, loops = [last], list[Op](), 0
    for op in reversed(earlier):
        if op in taken or len(group) == _MOST_MEMBERS or loops > _MOST_PASSED:
            return
        nest = nests.get(op)
        if nest is not None and _can_join(nest, group) and _can_pass(nest, passed, group):
            group.append(nest)
            yield nest
        else:
            passed.append(op)
            loops += nest is not None


def _can_join(producer: _Nest, group: list[_Nest]) -> bool:
    if all(producer.written.isdisjoint(member.touched) for member in group):
        return False
    if sum(len(member.ops) for member in group) + len(producer.ops) > _LARGEST_FUSED:
        return False
    # An epilogue with the same loops leaves the lanes alone. A long one would shrink the tile.
    is_epilogue = all(len(member.spine) == member.band == producer.band for member in group)
    is_epilogue &= float_work(member.loop for member in group) < WORTH_A_LOOP
    if producer.sums_long_columns() and not is_epilogue:
        return False
    analysis = producer.analysis
    for member in group:
        if _is_long(member.loop) and producer.written & member.large_factors():
            return False
        depth = _depth(producer, member)
        if not depth or not (producer.is_free and member.is_free):
            return False
        if any(analysis.between(producer.sweeps(d), member.sweeps(d)) for d in range(depth)):
            return False
    return True


def _depth(producer: _Nest, consumer: _Nest) -> int:
    """How many levels have to fuse for it to do no harm; 0 if their counts rule that out."""
    if producer.written & consumer.summed_roots() - consumer.written:
        return 0  # each element is read many times, and would be made as often
    depth = max(1, min(producer.band, consumer.band))
    for nest in (producer, consumer):
        if nest.contracts and nest.band > depth:
            return 0
    count = producer.analysis.ranges.count
    pairs = zip(producer.spine[:depth], consumer.spine[:depth], strict=True)
    fits = all(count(a) == count(b) and not (a.attr.ways or b.attr.ways) for a, b in pairs)
    return depth if fits else 0


def _can_pass(producer: _Nest, passed: list[Op], group: list[_Nest]) -> bool:
    """Whether the producer may run after `passed`, and its results come after the group."""
    analysis, results = producer.analysis, set(producer.loop.results)
    crossed = list(walk(passed))
    users = crossed + [op for member in group for op in member.ops]
    if results and not all(results.isdisjoint(op.operands) for op in users):
        return False
    private = all(is_buffer(root) for root in producer.written)
    for op in crossed:
        if is_opaque(op) or op.code is ops.JUMP or (op.code in _LEAVING and not private):
            return False
    scope = analysis.nesting.parent[producer.loop]
    return not any(
        analysis.may_alias(f.root, root, scope)
        for f in analysis.footprints(crossed)
        for root in (producer.touched if f.writes else producer.written)
    )


_LEAVING = (ops.CHECK, ops.RETURN, ops.UNREACHABLE)


def _fused(group: list[_Nest]) -> Op:
    last = group[-1].loop
    builder = Builder(Region(), last.location)
    initial = [value for nest in group for value in nest.loop.operands[1:]]
    fused = builder.for_(last.operands[0], initial, last.attr)
    with builder.inside(fused.regions[0]) as (index, *carried):
        later: list[Value] = []
        for nest in group:
            own = carried[len(later) : len(later) + len(nest.loop.results)]
            later += splice(builder, nest.loop.regions[0], [index, *own])
        builder.yield_(*later)
    fused.take_over(result for nest in group for result in nest.loop.results)
    return fused
