"""The builder that a translation writes through, and what it knows of the code so far."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from math import prod

from fmatic.analysis.intervals import MOST_ROUNDS, Interval, Intervals
from fmatic.analysis.linear import Forms, Linear
from fmatic.analysis.ranges import GREATEST
from fmatic.analysis.wrapping import Modesty
from fmatic.frontends.python.containers.lessons import Lessons
from fmatic.frontends.python.refusals import NeedsValues
from fmatic.frontends.python.values.kinds import ONE, ZERO, Root, Storage
from fmatic.frontends.python.values.ledger import Ledger
from fmatic.ir import ops
from fmatic.ir.builder import Builder
from fmatic.ir.core import FALSE, TRUE, Constant, Loop, Op, Region, Site, Value, i64, known_int
from fmatic.ir.errors import CompileError, OtherType
from fmatic.ir.fold import fold
from fmatic.ir.guards import Guards
from fmatic.ir.ops import Opcode
from fmatic.ir.signature import OPERATORS, Derived, Size, evaluate

MOST_STEPS = 500_000
GAP = "gap"  # the attribute of a `block` that is only a place to put operations later

_SIZE_OPERATORS = {ops.ADD: "+", ops.SUB: "-", ops.MUL: "*", ops.SMIN: "min", ops.SMAX: "max"}
_COMPARISONS = {ops.EQ: int.__eq__, ops.NE: int.__ne__, ops.SLT: int.__lt__, ops.SLE: int.__le__}
_SHORT_AXIS = 64  # a longer one says little about a loop
_ROUGHLY: dict[Opcode, Callable[[float, float], float]] = {
    ops.ADD: operator.add,
    ops.SUB: operator.sub,
    ops.MUL: operator.mul,
    ops.SMIN: min,
    ops.UMIN: min,
    ops.SMAX: max,
    ops.SDIV: lambda a, b: a / max(b, 1),
}
FARTHEST = 1 << 61  # no array is that long
_DEEPEST = 12  # bounds the time that a question about one integer takes


class Emitter(Builder):
    def __init__(self, region: Region, estimates: Mapping[str, int]) -> None:
        super().__init__(region)
        self.estimates = estimates
        self.extents: dict[Value, str] = {}  # the parameters that are run-time extents
        self.least_extents: Mapping[str, int] = {}
        self.strides: dict[Value, str] = {}  # those that are strides
        self.integers: dict[Value, str] = {}  # and those that are integer arguments
        self.indices: dict[Value, Value] = {}  # of `for` loops, each with its count
        self._unestimated: dict[Value, Op] = {}  # such loops, by their indices
        # The count of each slice whose length is a constant unless it passes its array's end:
        # that length, the slice's end and the array's.
        self.windows: dict[Value, tuple[int, Value, Value]] = {}
        self.joined: dict[Value, Sequence[Value]] = {}  # the extents that broadcast to each
        # Each step that is 0 if its axis has an extent of 1: that extent, and the step otherwise.
        self.stretches: dict[Value, tuple[Value, Value]] = {}
        self.forms = Forms()
        self.modesty = Modesty(self.forms, lambda x: x in self.indices or x in self.extents)
        self.is_live = False  # whether Python calls the code, and so can warn and word an error
        self.is_drop_in = False  # whether it is one of `fm.linalg`, and NumPy judges its failures
        self.is_for_numba = False  # whether the library's code at hand was called under its rules
        self.unifies = False  # whether a number has one type where paths meet, as in Numba
        self.prints = False
        self.assumes_types = False  # whether `require_usual_type` has made a check
        self.ledger = Ledger()
        self.intervals = Intervals(self._given)
        self.nesting = 0
        self.loop_depth = 0  # in the user's own loops
        self.derivatives = 0  # how many are being taken of the code at hand
        self.items: set[Root] = set()  # the stacks that a signature takes an item at a time
        self.writes: list[frozenset[Storage]] = []  # in the order of the source
        self.earlier: int | None = None  # how many precede the gap that is being filled
        self.loads: list[tuple[Root, Sequence[Value]]] = []
        self.doubts: dict[Root, int] = {}  # copies that may be views in NumPy, and when last read
        self.guards = Guards()
        self.has_ordered_sums = False  # as the function has: see `Function.ordered_sums`
        self.serial = 0
        self.steps = 0
        self.lessons = Lessons()
        self.resized: list[frozenset[int]] = []  # the blocks of lists and sets, as in `writes`
        self.entry = self.gap()  # the top of the function
        self.bounds: dict[Value, Sequence[Value]] = {}  # extents, each no more than one of these

    def _given(self, value: Value) -> Interval | None:
        if value in self.indices:
            count = self.intervals.of(self.indices[value]).high
            return Interval(0, min(max(count, 1), MOST_ROUNDS) - 1)
        if value in self.extents:
            return Interval(self.least_extents.get(self.extents[value], 0), MOST_ROUNDS)
        return self.ledger.bounds.get(value)

    def next_serial(self) -> int:
        self.serial += 1
        return self.serial

    def count_step(self) -> None:
        self.steps += 1
        if self.steps > MOST_STEPS:
            raise CompileError(
                f"the kernel is over the limit of {MOST_STEPS:,} expressions and statements",
                advice="A small helper counts at each call, and a loop over a tuple for each item.",
            )

    def math(self, name: str, *operands: Value) -> Value:
        return self.real(ops.MATH, *operands, attr=name)

    def select(self, condition: Value, chosen: Value, other: Value) -> Value:
        if condition is TRUE or chosen is other:
            return chosen
        return other if condition is FALSE else self.apply(ops.SELECT, condition, chosen, other)

    def compare(self, code: Opcode, a: Value, b: Value) -> Value:
        """Of signed integers."""
        x, y = known_int(a), known_int(b)
        if x is None or y is None:
            return self.apply(code, a, b)
        return TRUE if _COMPARISONS[code](x, y) else FALSE

    def least(self, a: Value, b: Value) -> Value:
        return self._extreme(ops.SMIN, a, b)

    def greatest(self, a: Value, b: Value) -> Value:
        return self._extreme(ops.SMAX, a, b)

    def _extreme(self, code: Opcode, a: Value, b: Value) -> Value:
        for low, high in ((a, b), (b, a)):
            if self.is_nonnegative(high, low):
                return low if code is ops.SMIN else high
        return self.apply(code, a, b)

    def distance(self, low: Value, high: Value) -> Value:
        """`high - low`. Where that could wrap, it is kept between 0 and the greatest integer."""
        span, is_natural = self.sub(high, low), self.is_nonnegative(low)
        if low is ZERO or self.modesty.holds(self.forms.integer(span)):
            return span
        if is_natural and self.is_nonnegative(high):
            return span
        span = span if is_natural else self.integer(ops.UMIN, span, GREATEST)
        return self.select(self.compare(ops.SLT, low, high), span, ZERO)

    def product(self, factors: Sequence[Value]) -> Value:
        total: Value = ONE
        for factor in factors:
            total = self.mul(total, factor)
        return total

    def require(
        self, condition: Value, error: str, message: str, detail: str = "", *shown: Value
    ) -> None:
        """`detail` follows the message where the caller can learn the numbers that are `shown`."""
        if not self.is_live:
            detail, shown = "", ()
        self.check(condition, Site(error, message, self.location, detail), *shown)

    def require_usual_type(self, condition: Value, message: str) -> None:
        """Where `condition` fails, Python's value has another type than the code has."""
        self.assumes_types |= condition is not TRUE
        self.require(condition, OtherType.__name__, message)

    def is_nonnegative(self, value: Value, minus: Value = ZERO) -> bool:
        """Whether `value - minus` surely is. Only sums too small to wrap are trusted."""
        if minus is ZERO and self._has_no_sign(value, _DEEPEST):
            return True
        if not self.modesty.holds(self.forms.integer(minus)):
            return value is minus
        form = self.forms.integer(value) - self.forms.integer(minus)
        least = form.offset + sum(
            coefficient * prod(self.least_extents.get(self.extents.get(x, ""), 0) for x in term)
            for term, coefficient in form.terms.items()
        )
        return least >= 0 and all(c > 0 for c in form.terms.values()) and self._is_small(form)

    def is_small(self, value: Value) -> bool:
        """Whether it is made of extents and indices, and so is far from the ends of its type."""
        return self._is_small(self.forms.integer(value))

    def _is_small(self, form: Linear) -> bool:
        return abs(form.offset) <= FARTHEST and all(
            abs(coefficient) < 1 << 16
            and len(term) <= 2
            and all(atom in self.indices or atom in self.extents for atom in term)
            for term, coefficient in form.terms.items()
        )

    def _has_no_sign(self, value: Value, depth: int) -> bool:
        known, op = known_int(value), value.op
        if known is not None:
            return known >= 0
        if op is None or not depth:
            return value in self.indices or value in self.extents
        if op.code in (ops.SMAX, ops.AND):
            return any(self._has_no_sign(operand, depth - 1) for operand in op.operands)
        if op.code in (ops.SMIN, ops.SDIV, ops.ASHR):
            return all(self._has_no_sign(operand, depth - 1) for operand in op.operands)
        return op.code in (ops.ZEXT, ops.UREM) and value.type.bits == 64

    def same(self, a: Value, b: Value, depth: int = 4) -> bool:
        """Whether two integers surely are equal."""
        if a is b or self.forms.integer(a) == self.forms.integer(b):
            return True
        if not (depth and a.op and b.op and a.op.code is b.op.code):
            return False
        return (a.op.code in _SIZE_OPERATORS or a.op.code is ops.SDIV) and all(
            self.same(x, y, depth - 1) for x, y in zip(a.op.operands, b.op.operands, strict=True)
        )

    def size_of(self, value: Value, depth: int = _DEEPEST) -> Size | None:
        """`value` as a function of the arguments' extents, if it is one."""
        known, op = known_int(value), value.op
        if known is not None:
            return known
        if op is None or not depth or len(op.operands) != 2:
            return self.extents.get(value) or self.strides.get(value)
        left, right = (self.size_of(operand, depth - 1) for operand in op.operands)
        if left is None or right is None:
            return None
        symbol = _SIZE_OPERATORS.get(op.code)
        if isinstance(right, int) and right > 0 and op.code is ops.ASHR:
            symbol, right = "//", 1 << right
        elif isinstance(right, int) and right > 0 and op.code is ops.SDIV:
            # Rounding towards zero, from two quotients that round down.
            below = Derived("//", Derived("max", Derived("-", 0, left), 0), right)
            return Derived("-", Derived("//", Derived("max", left, 0), right), below)
        if symbol and isinstance(left, int) and isinstance(right, int):
            return OPERATORS[symbol](left, right)
        return Derived(symbol, left, right) if symbol else None

    def typical(self, count: Value) -> int | None:
        """A usual value. An index is taken at the middle of its loop."""
        found = self._usual(count, _DEEPEST)
        return None if found is None else max(round(found), 1)

    def _usual(self, value: Value, depth: int, at_most: bool = True) -> float | None:
        """With `at_most`, an upper bound will do for what is not known."""
        size, op = self.size_of(value, depth), value.op
        if size is not None:
            with suppress(KeyError):
                return evaluate(size, self.estimates)
        if depth and value in self.indices:
            count = self._usual(self.indices[value], depth - 1)
            return None if count is None else (count - 1) / 2
        if value in self.windows:
            return self.windows[value][0]
        if depth and op and op.code is ops.SELECT and op.operands[2] is ZERO:
            return self._usual(op.operands[1], depth - 1, at_most)
        if depth and op and (index := _unwrapped(op)):
            return self._usual(index, depth, at_most)
        if not (depth and op and op.code in _ROUGHLY):
            return None
        bounded = at_most, at_most and op.code not in (ops.SUB, ops.SDIV)
        found = [self._usual(v, depth - 1, b) for v, b in zip(op.operands, bounded, strict=True)]
        known = [x for x in found if x is not None]
        if len(known) == 2:
            return _ROUGHLY[op.code](*known)
        return known[0] if known and at_most and op.code is ops.SMIN else None

    def unknown(self, value: Value, cause: str, advice: str = "") -> NeedsValues:
        """The error for a `value` that had to be known, naming any arguments that would tell."""
        error, leaves = NeedsValues(cause, advice=advice), _leaves(value)
        error.names = frozenset(self.integers[x] for x in leaves if x in self.integers)
        error.loops = frozenset(x for x in leaves if x in self.indices)
        known = (self.integers, self.indices, self.extents)
        error.is_hopeless = not all(any(x in values for values in known) for x in leaves)
        return error

    def follows_from_arguments(self, value: Value) -> bool:
        """Whether it is arithmetic on their extents and on integers among them."""
        return all(x in self.integers or x in self.extents for x in _leaves(value))

    def counting(self, count: Value, initial: Sequence[Value] = (), name: str = "i") -> Op:
        """A `for`, to be filled in with `inside`."""
        estimate = self.typical(count) if known_int(count) is None else None
        loop = self.for_(count, initial, Loop(name, estimate=estimate))
        self.indices[loop.regions[0].params[0]] = count
        if estimate is None and known_int(count) is None:
            self._unestimated[loop.regions[0].params[0]] = loop
        return loop

    def note_subscript(self, index: Value, extent: int) -> None:
        """A loop of unknown length is no longer than an axis that its index subscripts."""
        if extent <= _SHORT_AXIS and (loop := self._unestimated.get(index)):
            loop.attr = replace(loop.attr, estimate=min(loop.attr.estimate or extent, extent) or 1)

    @contextmanager
    def nest(self, shape: Sequence[Value]) -> Iterator[list[Value]]:
        """Builds meanwhile inside loops over `shape`, and gives their indices."""
        with ExitStack() as loops:
            yield [
                ZERO
                if extent is ONE
                else loops.enter_context(
                    self.inside(self.counting(extent, name=f"axis{axis}").regions[0])
                )[0]
                for axis, extent in enumerate(shape)
            ]

    @contextmanager
    def at(self, region: Region) -> Iterator[None]:
        """Builds in `region` meanwhile, and leaves its end open."""
        outer, self.region = self.region, region
        yield
        self.region = outer

    def gap(self) -> Region:
        """The current place, kept for operations that turn out to be needed there."""
        region = Region()
        self.op(ops.BLOCK, attr=GAP, regions=(region,))
        return region

    def constant_index(self, value: int) -> Value:
        """Beyond every array, one index is as far out of range as another."""
        return i64(max(-FARTHEST, min(value, FARTHEST)))


def _leaves(value: Value) -> set[Value]:
    """What the arithmetic behind `value` starts from, other than constants."""
    pending, seen = [value], {value}
    while pending:
        op = pending.pop().op
        new = set(op.operands) - seen if op and op.code.evaluate else set()
        pending += new
        seen |= new
    return {x for x in seen if not (type(x) is Constant or (x.op and x.op.code.evaluate))}


def _unwrapped(op: Op) -> Value | None:
    """The subscript of which `op` is the select that counts from the end, which it seldom does."""
    test = op.operands[0].op if op.code is ops.SELECT else None
    is_wrap = test and test.code is ops.SLT and test.operands == (op.operands[2], ZERO)
    return op.operands[2] if is_wrap else None


def is_total(op: Op) -> bool:
    """Whether `op` may run where the source would not have run it."""
    divides_safely = op.code is ops.SDIV and (known_int(op.operands[1]) or 0) > 0
    return op.code.effect is ops.Effect.PURE or divides_safely


def evaluated(value: Value, depth: int = _DEEPEST, given: Mapping[Value, Value] = {}) -> Value:
    """The constant that `value` is, or else itself. Some values may be `given`."""
    op = value.op
    if value in given or op is None or not depth or op.code.effect is not ops.Effect.PURE:
        return given.get(value, value)
    if op.code is ops.SELECT:
        test = evaluated(op.operands[0], depth - 1, given)
        chosen = (
            evaluated(op.operands[1 + (test is FALSE)], depth - 1, given)
            if test in (TRUE, FALSE)
            else value
        )
        return chosen if type(chosen) is Constant else value
    operands = [evaluated(operand, depth - 1, given) for operand in op.operands]
    return fold(Op(op.code, operands, [value.type], op.attr)) or value


def without_gaps(region: Region) -> Iterator[Op]:
    """The region's operations, with what its gaps hold in their place."""
    pending = region.ops[::-1]
    while pending:
        op = pending.pop()
        if op.attr is GAP:
            pending += op.regions[0].ops[::-1]
        else:
            yield op


def close_gaps(body: Region) -> None:
    regions = [body]
    while regions:
        region = regions.pop()
        region.ops = list(without_gaps(region))
        regions += (nested for op in region.ops for nested in op.regions)


def defined_in(regions: Sequence[Region]) -> set[Value]:
    found = {param for region in regions for param in region.params}
    for region in regions:
        for op in region.walk():
            found.update(op.results, *(nested.params for nested in op.regions))
    return found
