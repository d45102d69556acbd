"""One quick walk over a function, which tells what its loops may need."""

from __future__ import annotations

from fmatic.analysis.linear import Forms
from fmatic.ir import ops
from fmatic.ir.core import Function, Op, Region, Value, known_int
from fmatic.ir.ops import Effect, Opcode
from fmatic.ir.signature import LONG_EXTENT
from fmatic.ir.types import PTR

LITTLE_VECTOR = 64  # bytes

_COMPARISONS = frozenset((ops.EQ, ops.NE, ops.SLT, ops.SLE, ops.ULT, ops.ULE))
_EXTREMES = frozenset((ops.SMIN, ops.SMAX, ops.UMIN, ops.UMAX))
_NOT_LINEAR = frozenset((ops.SEXT, ops.ZEXT, ops.SREM, ops.UREM, ops.LSHR, ops.ASHR, ops.AND))
_OBSTACLES = _COMPARISONS | _EXTREMES | _NOT_LINEAR | {ops.CHECK}


class Survey:
    def __init__(self, function: Function) -> None:
        self.function = function
        self.forms = Forms()
        self.codes: set[Opcode] = set()  # of the operations inside loops, and of the loops
        self.loops: list[Op] = []
        self.buffers: dict[Value, int] = {}  # how many loops lie around each
        self.read: set[Value] = set()  # roots, inside loops
        self.written: set[Value] = set()
        self.side_by_side = False  # some region holds two `for`s
        self.stays = False  # some store keeps its address while a loop around it runs
        self._visit(function.body, ())

    def _visit(self, region: Region, indices: tuple[Value | None, ...]) -> None:
        loops = 0
        for op in region.ops:
            code = op.code
            if indices or code is ops.LOOP:
                self.codes.add(code)
            if code is ops.FOR:
                loops += 1
                self.loops.append(op)
                if not op.attr.cold:
                    self._visit(op.regions[0], (*indices, op.regions[0].params[0]))
            elif op.regions:
                for inner in op.regions:
                    self._visit(inner, (*indices, None) if code is ops.LOOP else indices)
            elif code is ops.BUFFER:
                self.buffers[op.result] = len(indices)
            elif indices and code.effect is Effect.READ:
                self.read.add(_root(op.operands[0]))
            elif indices and code.effect is Effect.WRITE:
                self._store(op, indices)
        self.side_by_side |= loops > 1

    def _store(self, op: Op, indices: tuple[Value | None, ...]) -> None:
        address = self.forms.access(op)
        self.written.add(address.root)
        since = indices[self.buffers.get(address.root, 0) :]
        self.stays |= not set(address.distance.atoms()).issuperset(since)

    def has_uncounted_loops(self) -> bool:
        """Also counted ones with an integer or a pointer to carry."""
        carried = (result.type for loop in self.loops for result in loop.results)
        if any(type is PTR or type.is_int for type in carried):
            return True
        return ops.LOOP in self.codes

    def has_little_vectors(self) -> bool:
        sizes = (known_int(buffer.op.operands[0]) for buffer in self.buffers if buffer.op)
        return len(self.loops) > 1 and any(s is not None and s <= LITTLE_VECTOR for s in sizes)

    def has_obstacles(self) -> bool:
        """Checks, index arithmetic that is not linear, or arrays that may overlap."""
        roots = (self.read | self.written) - self.function.noalias - self.buffers.keys()
        overlap = len(roots) > 1 and not roots.isdisjoint(self.written)
        return bool(self.loops) and (overlap or not self.codes.isdisjoint(_OBSTACLES))

    def has_branches(self) -> bool:
        return bool(self.loops) and ops.IF in self.codes

    def has_recurrences(self) -> bool:
        """Whether some loop may read or write again what it wrote before."""
        return self.stays or not (self.written & self.read).issubset(self.buffers)

    def sums_in_memory(self) -> bool:
        return self.stays

    def has_producers(self) -> bool:
        return self.side_by_side and bool(self.written)

    def has_long_sums(self) -> bool:
        return any(map(may_be_long_sum, self.loops))


def _root(pointer: Value) -> Value:
    while pointer.op is not None and pointer.op.code in (ops.ELEMENT, ops.OFFSET):
        pointer = pointer.op.operands[0]
    return pointer


def is_classed(loop: Op) -> bool:
    """Whether the count is an extent, whose estimate is on the same side of `LONG_EXTENT` as it."""
    count = loop.operands[0]
    if count.op is not None and count.op.code is ops.ADD:
        extent, change = count.op.operands
        count = extent if (known_int(change) or 0) < 0 else count
    return count.op is None and loop.attr.estimate is not None


def most_trips(loop: Op) -> int:
    """A bound that holds in every call, so that no rounding depends on which call came first."""
    count = known_int(loop.operands[0])
    if count is not None:
        return max(count, 0)
    return LONG_EXTENT if is_classed(loop) and loop.attr.estimate <= LONG_EXTENT else 1 << 63


def terms_per_iteration(loop: Op) -> int:
    """How many terms one iteration may add to a sum, through the loops inside it."""
    carried = set(loop.regions[0].params[1:])
    inner = (op for op in loop.regions[0].ops if op.code is ops.FOR and carried & set(op.operands))
    return sum(most_trips(op) * terms_per_iteration(op) for op in inner) or 1


def may_be_long_sum(loop: Op) -> bool:
    floats = any(result.type.is_float for result in loop.results)
    return floats and most_trips(loop) * terms_per_iteration(loop) > LONG_EXTENT
