"""Bounds for indices that a loop loads from memory, found by reading them all in its guard.

A scan reads just what the loop would, and only once the guard so far has shown that to be in range.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from fmatic.analysis.dependence import Dependences, Footprint, is_opaque
from fmatic.analysis.linear import Linear, atom
from fmatic.analysis.nesting import escapes, index_of
from fmatic.analysis.ranges import Extent, Ranges
from fmatic.analysis.reductions import identity
from fmatic.ir import ops
from fmatic.ir.core import Loop, Op, Region, Value, constant
from fmatic.opt.loops.checks.guard import Guard
from fmatic.opt.loops.editing import substituted
from fmatic.opt.loops.structure import WORTH_A_LOOP, float_work, index_arithmetic


class Scans:
    def __init__(self, loop: Op, analysis: Dependences, ranges: Ranges, guard: Guard) -> None:
        self.loop = loop
        self.analysis = analysis
        self.ranges = ranges
        self.guard = guard
        self._offered: dict[Op, tuple[Op, list[Op]]] = {}  # the load and its loops, by the scan

    def offer(self, load: Op) -> None:
        """Names the bounds of `load` if a scan could find them. Earlier checks must be gone."""
        nesting, ranges = self.ranges.nesting, self.ranges
        around = list(nesting.around(load))
        loops = around[around.index(self.loop) :: -1]
        if any(
            op.code is not ops.FOR or ranges.varies(ranges.count(op), self.loop) for op in loops
        ):
            return
        footprint = Footprint(load, ranges.forms)
        moving = {
            v for v in (footprint.root, *footprint.distance.atoms()) if nesting.inside(v, self.loop)
        }
        if moving <= set(map(index_of, loops)) and self._is_steady(footprint):
            reused = len(moving) < len(loops)
            if reused or self._pays(load):
                scan = Op(ops.IF, types=[load.result.type] * 2, regions=(Region(), Region()))
                self._offered[scan] = load, loops
                ranges.measured[load.result] = Extent(*map(atom, scan.results))

    def _is_steady(self, footprint: Footprint) -> bool:
        inside = list(self.loop.regions[0].walk())
        if escapes(self.loop.regions[0].ops) or any(map(is_opaque, inside)):
            return False
        written = {f.root for f in self.analysis.footprints(inside) if f.writes}
        return not any(self.analysis.may_alias(footprint.root, root, self.loop) for root in written)

    def _pays(self, load: Op) -> bool:
        """Whether it bounds an inner loop, or lets a loop that does real work be vectorised."""
        inside = list(self.loop.regions[0].walk())
        if load in index_arithmetic(op for op in inside if op.code is ops.FOR):
            return True
        if any(map(self.ranges.nesting.in_any_loop, self.ranges.count(self.loop).atoms())):
            return False
        stores = index_arithmetic(op for op in inside if op.code is ops.STORE)
        return load not in stores and float_work(self.loop.regions[0].ops) >= WORTH_A_LOOP

    def run_for(self, forms: Iterable[Linear]) -> None:
        """Adds to the guard the scans whose results `forms` use."""
        for scan in [value.op for form in forms for value in form.atoms()]:
            if scan in self._offered:
                self._emit(scan, *self._offered.pop(scan))

    def withdraw_unused(self) -> None:
        for load, _ in self._offered.values():
            del self.ranges.measured[load.result]
        self._offered.clear()

    def _emit(self, scan: Op, load: Op, loops: list[Op]) -> None:
        builder, type = self.guard.builder, load.result.type
        footprint = Footprint(load, self.ranges.forms)
        moving = set(footprint.distance.atoms())
        ready = self.guard.condition()
        for loop in loops:
            runs = builder.integer(ops.SLT, 0, self.ranges.count(loop).build(builder))
            ready = builder.apply(ops.AND, ready, runs)
        scan.operands = (ready,)
        builder.region.ops.append(scan)

        def read(pending: list[Op], distance: Linear, found: Sequence[Value]) -> Sequence[Value]:
            if not pending:
                value = builder.load(type, builder.offset(footprint.root, distance.build(builder)))
                return [
                    builder.apply(code, so_far, value)
                    for code, so_far in zip(_BOUNDS, found, strict=True)
                ]
            loop = pending[0]

            def step(index: Value, carried: Sequence[Value]) -> Sequence[Value]:
                return read(
                    pending[1:], substituted(distance, index_of(loop), atom(index)), carried
                )

            attr = Loop(loop.attr.name, estimate=loop.attr.estimate)
            return builder.counted(self.ranges.count(loop).build(builder), found, step, attr)

        with builder.inside(scan.regions[0]):
            pending = [loop for loop in loops if index_of(loop) in moving]
            builder.yield_(*read(pending, footprint.distance, [identity(c, type) for c in _BOUNDS]))
        with builder.inside(scan.regions[1]):
            builder.yield_(constant(type, 0), constant(type, 0))


_BOUNDS = (ops.SMIN, ops.SMAX)
