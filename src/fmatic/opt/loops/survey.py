"""One quick walk over a function, which tells what its loops may need."""

from __future__ import annotations

from fmatic.analysis.linear import Forms
from fmatic.analysis.nesting import index_of
from fmatic.ir import ops, remarks
from fmatic.ir.core import Function, Op, Region, Value, known_int
from fmatic.ir.ops import Effect, Opcode
from fmatic.ir.signature import LONG_EXTENT
from fmatic.ir.types import BOOL, PTR

LITTLE_VECTOR = 64  # bytes
_MOST_TINY_TRIPS = 4
_LEAST_FORMULA = 3

COMPARISONS = frozenset((ops.EQ, ops.NE, ops.SLT, ops.SLE, ops.ULT, ops.ULE))
EXTREMES = frozenset((ops.SMIN, ops.SMAX, ops.UMIN, ops.UMAX))
_NOT_LINEAR = frozenset((ops.SEXT, ops.ZEXT, ops.SREM, ops.UREM, ops.LSHR, ops.ASHR, ops.AND))
_OBSTACLES = COMPARISONS | EXTREMES | _NOT_LINEAR | {ops.CHECK, ops.FLAG}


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
        self.tiny_in_formulas = False
        self.consumes = False  # what one loop wrote is used later, and not in a contraction
        self.stretches = False  # a subscript has a bool as a factor
        self.scales = False  # an integer is multiplied by a variable, in a loop that no other holds
        self.stays = False  # some store keeps its address while a loop around it runs
        self.loaded: set[tuple[Op, Value]] = set()  # roots, with the innermost loop around
        self.stored: set[tuple[Op, Value]] = set()
        self._visit(function.body, ())

    def _visit(self, region: Region, around: tuple[Op, ...]) -> None:
        loops: list[Op] = []
        for op in region.ops:
            code = op.code
            if around or code is ops.LOOP:
                self.codes.add(code)
            if code is ops.FOR:
                loops.append(op)
                self.loops.append(op)
                if not op.attr.cold:
                    self._visit(op.regions[0], (*around, op))
            elif op.regions:
                for inner in op.regions:
                    self._visit(inner, (*around, op) if code is ops.LOOP else around)
            elif code is ops.BUFFER:
                self.buffers[op.result] = len(around)
            elif around and code is ops.MUL:
                self.stretches |= any(map(_is_widened_bool, op.operands))
                self.scales |= len(around) == 1 and all(known_int(x) is None for x in op.operands)
            elif around and code.effect is Effect.READ:
                self._load(op, around)
            elif around and code.effect is Effect.WRITE:
                self._store(op, around)
        self.side_by_side |= len(loops) > 1
        if around and any(map(is_tiny, loops)):
            self.tiny_in_formulas |= is_formula(region)

    def _load(self, op: Op, around: tuple[Op, ...]) -> None:
        root = _root(op.operands[0])
        self.read.add(root)
        self.loaded.add((around[-1], root))
        since = around[self.buffers.get(root, 0) :]
        in_contraction = len(since) > 2 and since[-1].results and not since[1].results
        self.consumes |= root in self.written and not in_contraction

    def _store(self, op: Op, around: tuple[Op, ...]) -> None:
        address = self.forms.access(op)
        self.consumes |= address.root in self.written
        self.written.add(address.root)
        self.stored.add((around[-1], address.root))
        moving = set(address.distance.atoms())
        for loop in around[self.buffers.get(address.root, 0) :]:
            self.stays |= loop.code is ops.FOR and index_of(loop) not in moving

    def has_uncounted_loops(self) -> bool:
        """Also counted ones with an integer or a pointer to carry."""
        carried = (result.type for loop in self.loops for result in loop.results)
        if any(type is PTR or type.is_int for type in carried):
            return True
        return self.has_while_loops()

    def carries_flags(self) -> bool:
        return any(result.type is BOOL for loop in self.loops for result in loop.results)

    def has_while_loops(self) -> bool:
        return ops.LOOP in self.codes

    def has_checks_to_report(self) -> bool:
        return remarks.wanted() and ops.CHECK in self.codes

    def has_little_vectors(self) -> bool:
        sizes = (known_int(buffer.op.operands[0]) for buffer in self.buffers if buffer.op)
        little = any(size is not None and size <= LITTLE_VECTOR for size in sizes)
        return self.tiny_in_formulas or (little and len(self.loops) > 1)

    def has_obstacles(self) -> bool:
        """Checks, index arithmetic that is not linear, or arrays that may overlap."""
        roots = (self.read | self.written) - self.function.noalias - self.buffers.keys()
        overlap = len(roots) > 1 and not roots.isdisjoint(self.written)
        recovered = any(loop.attr.recovered for loop in self.loops)  # their counts are roundabout
        is_crooked = self.stretches or not self.codes.isdisjoint(_OBSTACLES)
        is_checked_while = self.codes >= {ops.LOOP, ops.CHECK}
        return is_checked_while or (bool(self.loops) and (overlap or recovered or is_crooked))

    def has_recovered_maps(self) -> bool:
        """Loops that carry nothing, which another compiler may have unrolled or vectorised."""
        return any(loop.attr.recovered and not loop.results for loop in self.loops)

    def has_branches(self) -> bool:
        return bool(self.loops) and ops.IF in self.codes

    def has_recurrences(self) -> bool:
        """Whether some loop may read or write again what it wrote before."""
        return self.stays or not (self.written & self.read).issubset(self.buffers)

    def reads_where_it_writes(self) -> bool:
        return not self.loaded.isdisjoint(self.stored)

    def may_have_pivots(self) -> bool:
        """Whether some loop loads one element, all along, of an array that it writes."""
        return any(
            (address := self.forms.access(op)).root is root
            and index_of(loop) not in address.distance.atoms()
            for loop, root in self.loaded & self.stored
            for op in loop.regions[0].ops
            if op.code is ops.LOAD and loop.code is ops.FOR
        )

    def sums_in_memory(self) -> bool:
        return self.stays

    def has_producers(self) -> bool:
        return self.side_by_side and self.consumes

    def selects_what_it_carries(self) -> bool:
        later = (value.op for loop in self.loops for value in loop.regions[0].ops[-1].operands)
        return any(op is not None and op.code is ops.SELECT for op in later)

    def carries_integers(self) -> bool:
        return any(result.type.is_int for loop in self.loops for result in loop.results)

    def carries_floats(self) -> bool:
        return any(result.type.is_float for loop in self.loops for result in loop.results)

    def may_count_in_floats(self) -> bool:
        is_whole = not self.codes.isdisjoint((ops.SITOFP, ops.UITOFP, ops.SELECT, ops.IF))
        return is_whole and self.carries_floats()

    def may_add_conditionally(self) -> bool:
        return not self.codes.isdisjoint((ops.SELECT, ops.IF)) and self.carries_floats()

    def scales_an_index(self) -> bool:
        return self.scales

    def hands_values_on(self) -> bool:
        """Whether some loop's next carried value is not made straight from the one before."""
        bodies = [loop.regions[0] for loop in self.loops if not loop.attr.cold]
        indices = {body.params[0] for body in bodies}
        pairs = (
            pair for x in bodies for pair in zip(x.params[1:], x.ops[-1].operands, strict=False)
        )
        return any(
            (later.op and not later.op.regions and param not in later.op.operands)
            or later in indices
            for param, later in pairs
        )

    def stores_either_way(self) -> bool:
        return any(
            op.code is ops.IF
            and all(any(x.code is ops.STORE for x in arm.ops) for arm in op.regions)
            for op in (self.function.body.walk() if self.has_branches() else ())
        )

    def has_parallel_sums(self) -> bool:
        return any(loop.attr.parallel and loop.results for loop in self.loops)

    def has_long_sums(self) -> bool:
        return any(map(may_be_long_sum, self.loops))


def is_tiny(loop: Op) -> bool:
    count = known_int(loop.operands[0]) if loop.code is ops.FOR else None
    return count is not None and count <= _MOST_TINY_TRIPS


def is_formula(region: Region) -> bool:
    """Whether `region` itself computes more than the few last steps of a contraction."""
    arms = [arm for op in region.ops if op.code is ops.IF for arm in op.regions]
    own = [op for part in (region, *arms) for op in part.ops]
    weights = (2 if op.code in ops.SLOW else op.code.typing[-1] == "F" for op in own)
    return sum(weights) >= _LEAST_FORMULA


def _is_widened_bool(value: Value) -> bool:
    return bool(value.op and value.op.code is ops.ZEXT and value.op.operands[0].type is BOOL)


def _root(pointer: Value) -> Value:
    while pointer.op is not None and pointer.op.code in (ops.ELEMENT, ops.OFFSET):
        pointer = pointer.op.operands[0]
    return pointer


def typical_extent(loop: Op) -> int | None:
    """Where the count is an extent or a little less, the estimate of that extent."""
    count, estimate = loop.operands[0], loop.attr.estimate
    while count.op is not None and estimate is not None:
        number = known_int(count.op.operands[-1]) if count.op.operands else None
        if number is None or number > 0 or count.op.code not in (ops.ADD, ops.SMAX):
            return None
        count, estimate = count.op.operands[0], estimate - number
    return None if estimate is None else int(estimate)


def most_trips(loop: Op) -> int:
    """A bound that holds in every call: an extent keeps to its estimate's side of `LONG_EXTENT`."""
    count = known_int(loop.operands[0])
    if count is not None:
        return max(count, 0)
    extent = typical_extent(loop)
    return LONG_EXTENT if extent is not None and extent <= LONG_EXTENT else 1 << 63


def terms_per_iteration(loop: Op) -> int:
    """How many terms one iteration may add to a sum, through the loops inside it."""
    carried = set(loop.regions[0].params[1:])
    inner = (op for op in loop.regions[0].ops if op.code is ops.FOR and carried & set(op.operands))
    return sum(most_trips(op) * terms_per_iteration(op) for op in inner) or 1


def may_be_long_sum(loop: Op) -> bool:
    if loop.attr.unblocked or not any(result.type.is_float for result in loop.results):
        return False
    return most_trips(loop) * terms_per_iteration(loop) > LONG_EXTENT
