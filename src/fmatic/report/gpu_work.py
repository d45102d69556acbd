"""Counts what one warp of a kernel does, by following its code with the values that sizes fix.

Each integer is an array over the warp's lanes, so an access shows how many sectors or banks it
takes. What is loaded is unknown. A loop's body is followed once, for its middle iteration.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from fmatic.analysis.linear import Forms
from fmatic.analysis.nesting import falls_through
from fmatic.ir import ops
from fmatic.ir.core import Constant, Flags, Op, Region, Table, Value
from fmatic.ir.evaluate import DTYPES, Lanes
from fmatic.ir.fold import evaluate
from fmatic.ir.ops import Effect
from fmatic.ir.types import F64, I64, PTR
from fmatic.machine import gpu
from fmatic.machine.gpu import BANKS, ROW, SECTOR, WARP, WIDEST, WORD
from fmatic.targets.ptx.instructions import approximation
from fmatic.targets.ptx.widening import wide_accesses

ISSUE, DOUBLES, SPECIAL, TENSOR = "issue", "float64 arithmetic", "special functions", "tensor cores"
L1, L2, ATOMICS = "shared memory and L1", "scattered sectors from L2", "atomic updates"

_UNKNOWN_TRIPS = 4.0
_UNKNOWN_SHARE = 0.25  # of the runs in which a branch on data is taken, if it has no other side
# Instructions for an operation that is not one, in 32 bits and in 64.
_EXPANDED = {
    ops.FDIV: (9, 16),
    ops.SQRT: (8, 16),
    **dict.fromkeys((ops.UDIV, ops.SDIV, ops.UREM, ops.SREM), (18, 26)),
    ops.MUL: (1, 3),
    **dict.fromkeys((ops.FENCE, ops.BITCAST, ops.FNEG, ops.FABS, ops.ZEXT, ops.NARROW), (0, 0)),
}
_LINES = 2  # that the first cache looks up in a cycle
_APPROXIMATE = 3  # with the scaling of subnormals
_ON_DOUBLES = dict.fromkeys((ops.FADD, ops.FSUB, ops.FMUL, ops.FMA, ops.FMULADD, ops.FLT), 1) | {
    ops.FDIV: 9,
    ops.SQRT: 9,
}
_SUBWARP_BARRIER = 6  # instructions, most of which compare the lanes' masks


class WarpWork:
    """`counts` has uses of each resource, and `moved` the bytes of each array, read or written."""

    def __init__(self, known: Mapping[Value, Lanes], shared: Sequence[Value]) -> None:
        self.counts: dict[str, float] = defaultdict(float)
        self.moved: dict[tuple[Value, bool], float] = defaultdict(float)
        self._known = dict(known)
        self._shared = set(shared)
        self._forms = Forms()

    def _lanes(self, value: Value) -> Lanes | None:
        if type(value) is Constant and value.type.lanes == 1:
            return value.lanes.repeat(WARP)
        if type(value) is Table:
            return np.zeros(WARP, DTYPES[PTR])
        if value.op and value.op.code is ops.LOAD and value.op.attr.volatile:
            return np.zeros(WARP, DTYPES[value.type])  # a status, which says that nothing failed
        return self._known.get(value)

    def follow(self, region: Region, active: Lanes, times: float) -> None:
        wide = wide_accesses(region.ops, self._shared, self._forms)
        for op in region.ops:
            if op.code is ops.IF:
                self._branch(op, active, times)
            elif op.regions:
                self._loop(op, active, times)
            elif op.code is ops.CALL:
                self._call(op, active, times)
            elif op.code.effect in (Effect.READ, Effect.WRITE):
                is_masked = op.code not in (ops.LOAD, ops.STORE)
                mask = self._lanes(op.operands[-1]) if is_masked else None
                lanes = active if mask is None else active & mask
                if parts := wide.get(op, [op]):
                    size = op.moved.type.size * len(parts)
                    self._access(op.operands[0], size, not op.results, lanes, times)
            elif op.code.evaluate:
                self._formula(op, times)

    def _formula(self, op: Op, times: float) -> None:
        operands = [x for x in map(self._lanes, op.operands) if x is not None]
        type, is_wide = op.result.type, op.operands[-1].type.bits == 64
        if len(operands) == len(op.operands) and type.lanes == 1 and not type.is_float:
            self._known[op.result] = evaluate(op, operands)
        if op.code is ops.FDIV and "rsqrt" in (approximation(op) or [""])[0]:
            return  # the root has been counted, and this takes its place
        is_approximate = op.code in ops.SLOW and op.flags & Flags.AFN and not is_wide
        is_constant = isinstance(op.operands[-1], Constant) and op.code.effect is Effect.PARTIAL
        usual = 1 + (is_wide and op.code not in _ON_DOUBLES and self._needs_both_halves(op))
        cost = (
            _APPROXIMATE
            if is_approximate or is_constant
            else _EXPANDED.get(op.code, (usual,) * 2)[is_wide]
        )
        self.counts[ISSUE] += cost * times * type.lanes
        self.counts[SPECIAL] += times * (
            op.code in ops.SLOW or (op.code is ops.FCONVERT and is_wide)
        )
        self.counts[DOUBLES] += times * _ON_DOUBLES.get(op.code, 0) * (op.operands[0].type is F64)

    def _needs_both_halves(self, op: Op) -> bool:
        return op.code is not ops.OFFSET or self._forms.pointer(op.result).root not in self._shared

    def _branch(self, op: Op, active: Lanes, times: float) -> None:
        condition = self._lanes(op.operands[0])
        self.counts[ISSUE] += times
        for region, other, holds in zip(op.regions, op.regions[::-1], (True, False), strict=True):
            lanes = active if condition is None else active & (condition == holds)
            share = _share(region, other) if condition is None else 1.0
            if lanes.any() and share:
                self.follow(region, lanes, times * share)

    def _loop(self, op: Op, active: Lanes, times: float) -> None:
        body = op.regions[0]
        if op.code is ops.FOR:
            count = self._lanes(op.operands[0])
            trips = _UNKNOWN_TRIPS if count is None else float(max(count[active].max(), 0))
            # The last of a few strips is often short, so the first stands for them all.
            self._known[body.params[0]] = np.full(WARP, int(trips) // 2 * (trips > 2), DTYPES[I64])
        else:
            starts = zip(body.params, map(self._lanes, op.operands), strict=True)
            self._known.update((param, lanes) for param, lanes in starts if lanes is not None)
            trips = self._trips(op, active) if op.code is ops.LOOP else 1
        if trips:
            self.counts[ISSUE] += 4 * trips * times * (op.code is not ops.BLOCK)
            self.follow(body, active, times * trips)

    def _trips(self, loop: Op, active: Lanes) -> float:
        """Of a loop that steps from a start to a stop, as the planner's do."""
        body = loop.regions[0]
        tests = (op for op in body.ops if op.code is ops.SLT and op.operands[0] in body.params)
        ends = (op for op in body.walk() if op.code is ops.JUMP and op.attr is loop)
        test, end = next(tests, None), next(ends, None)
        step = end and end.operands and end.operands[0].op
        if not (test and step and step.code is ops.ADD):
            return _UNKNOWN_TRIPS
        start, stop, stride = map(self._lanes, (*test.operands, step.operands[1]))
        if start is None or stop is None:
            return _UNKNOWN_TRIPS
        return (
            1.0
            if stride is None
            else float(np.ceil(((stop - start) / stride)[active].max()).clip(0))
        )

    def _call(self, op: Op, active: Lanes, times: float) -> None:
        callee, counts = op.operands[0], self.counts
        if callee is gpu.FETCH or callee is gpu.FLUSH:
            size = int(op.operands[3].values[0]) if isinstance(op.operands[3], Constant) else WIDEST
            self._access(op.operands[1], size, True, active, times)
            self._access(op.operands[2], size, False, active, times)
        elif callee in gpu.ATOMICS.values():
            counts[ATOMICS] += self._sectors(op.operands[1], active) * times
        elif callee is gpu.EXCHANGE:
            words = -(-op.result.type.bits // 32)
            counts[L1] += words * times
            counts[ISSUE] += words * times
        elif callee is gpu.LOAD_BLOCKS or callee is gpu.LOAD_TRANSPOSED:
            counts[L1] += len(op.results) * times
        elif callee is gpu.WARP_BARRIER and type(op.operands[1]) is not Constant:
            counts[ISSUE] += _SUBWARP_BARRIER * times
        counts[TENSOR] += times * any(callee is mma.callee for mma in gpu.MMA.values())
        counts[ISSUE] += times

    def _sectors(self, pointer: Value, active: Lanes, size: int = SECTOR) -> int:
        addresses = self._lanes(pointer)
        return int(active.sum() if addresses is None else len(np.unique(addresses[active] // size)))

    def _access(self, pointer: Value, size: int, writes: bool, active: Lanes, times: float) -> None:
        root, addresses = self._forms.pointer(pointer).root, self._lanes(pointer)
        self.counts[ISSUE] += times
        if root not in self._shared:
            self.counts[L1] += -(-self._sectors(pointer, active, ROW) // _LINES) * times
            self.counts[L2] += int(active.sum()) * times * (addresses is None)
            self.moved[root, writes] += self._sectors(pointer, active) * SECTOR * times
        elif addresses is not None and active.any():
            words = np.unique(addresses[active, None] // WORD + np.arange(-(-size // WORD)))
            self.counts[L1] += int(np.bincount(words % BANKS).max()) * times


def _share(region: Region, other: Region) -> float:
    """How often a side of a branch on data is taken. One that leaves early is a failure's."""

    def leaves(side: Region) -> bool:
        end = side.ops[-1]
        return not falls_through(side) and not (end.attr and end.attr.code is ops.LOOP)

    if leaves(region) or not falls_through(other) or not falls_through(region):
        return float(not leaves(region))
    return _UNKNOWN_SHARE if len(other.ops) == 1 and not other.ops[0].operands else 0.5
