"""A loop nest as the planner sees it: a band of independent loops around a body.

Each loop is an axis with a field of bits of its own. A point of a tile is an integer with its
coordinates in those fields, and the axes that a value varies with are a mask of whole fields.
So `point & varies` names the one instance of the value that the point needs.
"""

from __future__ import annotations

from collections.abc import Iterable
from functools import cached_property
from typing import Protocol

from fmatic.analysis.linear import Forms, Linear
from fmatic.analysis.reductions import Reduction
from fmatic.ir import ops
from fmatic.ir.core import Function, Op, Value, known_int
from fmatic.ir.types import F32, F64, I64, Type
from fmatic.plan.schedule.names import Names, array_names, loop_word

FIELD_BITS = 10
MOST_POINTS = 1 << FIELD_BITS  # of a tile along one axis
INSIDE = 1  # in `varies`: not computable before the nest, whatever else it varies with
_USUAL_COUNT = 256  # of a `for` that says nothing about its own
_USUAL_REPEATS = 16  # of a general loop


class Facts(Protocol):
    """What the analyses say at the place where the nest stands."""

    forms: Forms
    function: Function
    disjoint: bool
    enclosing: Op | None  # the loop around the nest
    runs: float  # of the nest in one call

    def independent(self, loop: Op) -> bool: ...

    def may_alias(self, a: Value, b: Value) -> bool: ...


class Axis:
    """A `for`, or a general `loop`, which has no index and never joins a tile."""

    __slots__ = (
        "carried",
        "count",
        "extent",
        "field",
        "index",
        "loop",
        "path",
        "reads_ahead",
        "reductions",
        "shift",
    )

    def __init__(self, loop: Op, number: int, outer: tuple[Axis, ...]) -> None:
        self.loop = loop
        params, counted = loop.regions[0].params, loop.code is ops.FOR
        self.index = params[0] if counted else Value(I64)
        self.carried = params[counted:]
        self.shift = 1 + number * FIELD_BITS
        self.field = (MOST_POINTS - 1) << self.shift
        self.count = known_int(loop.operands[0]) if counted else None
        self.extent = typical_count(loop)
        self.path = (*outer, self)  # the loops of the body from the outermost down to this one
        self.reductions: list[Reduction] = []
        self.reads_ahead = False  # of its stores: tiles of its iterations must run in order

    @property
    def name(self) -> str:
        return loop_word(self.loop)

    @property
    def ways(self) -> int:
        """The partial sums that the program itself asks for, which every plan must keep."""
        return int(self.loop.attr.ways) if self.loop.code is ops.FOR else 0

    def coordinate(self, point: int) -> int:
        return (point & self.field) >> self.shift


def typical_count(loop: Op) -> int:
    if loop.code is not ops.FOR:
        return _USUAL_REPEATS if loop.code is ops.LOOP else 1
    count = known_int(loop.operands[0])
    return max(1, (loop.attr.estimate or _USUAL_COUNT) if count is None else count)


class Reference:
    """A load or store at `root + fixed + sum(step * index) + irregular`, in bytes."""

    __slots__ = (
        "fixed",
        "guards",
        "has_unknown_steps",
        "irregular",
        "lane_maps",
        "op",
        "path",
        "root",
        "steps",
        "stores",
        "type",
        "varies",
        "wanders",
        "widens",
    )

    def __init__(self, op: Op, path: tuple[Axis, ...], guards: int, nest: Nest) -> None:
        self.guards = guards  # what the conditions under which it runs vary with
        address = nest.facts.forms.access(op)
        self.op = op
        self.path = path
        self.root = address.root
        self.type = op.moved.type
        self.stores = not op.results
        self.lane_maps: dict[object, tuple[int, tuple[int | None, ...]]] = {}  # that are known
        self.widens = False  # a load of a 16-bit float that is wanted only as an f32
        self.fixed = Linear(address.distance.offset)
        self.steps: dict[Axis, Linear] = {}
        self.irregular = Linear()
        self.wanders = 0  # what the irregular part varies with
        for term, coefficient in address.distance.terms.items():
            inner = [value for value in term if value in nest.varies]
            part = Linear(0, {term: coefficient})
            if not inner:
                self.fixed += part
            elif len(inner) == 1 and (axis := nest.indices.get(inner[0])):
                self.steps[axis] = self.steps.get(axis, Linear()) + part.split(axis.index)[0]
            else:
                self.irregular += part
                self.wanders |= nest.varying(inner)
        self.has_unknown_steps = any(step.terms for step in self.steps.values())
        self.varies = INSIDE | self.wanders | nest.varying([self.root]) | fields(self.steps)

    @property
    def conditional(self) -> bool:
        return bool(self.guards)

    @property
    def held(self) -> Type:
        """The type in registers."""
        return F32 if self.widens else self.type

    def is_scattered(self, lane_axes: Iterable[Axis]) -> bool:
        """Whether the distances between its lanes are unknown, or not whole elements."""
        for axis in lane_axes:
            step = self.steps.get(axis)
            if self.wanders & axis.field or (step and (step.terms or step.offset % self.type.size)):
                return True
        return False


def fields(axes: Iterable[Axis]) -> int:
    return sum([axis.field for axis in axes])


class Nest:
    def __init__(self, facts: Facts) -> None:
        self.facts = facts
        self.band: list[Axis] = []
        self.prologue: list[Op] = []  # computed once, before the band
        self.body: list[Op] = []  # with whatever stood between the band's loops
        self.axes: dict[Op, Axis] = {}
        self.indices: dict[Value, Axis] = {}
        self.varies: dict[Value, int] = {}
        self.references: dict[Op, Reference] = {}
        self.outer_roots: set[Value] = set()  # of references, where made before the nest
        self.needed: set[Value] = set()  # as data, and not just within an affine address
        self.splittable: list[Axis] = []  # loops of the body whose iterations may join the tile
        self.rigid = 0  # axes along which a tile holds one point
        self.divergent = 0  # axes along which the points of a tile may branch apart
        self.escapes: dict[Op, set[Op]] = {}  # where jumps from within an operation leave it for
        self.masked: set[Op] = set()  # nested operations that lanes leave at different times
        self.checks = False
        self.rereads = False  # what the loop around it has only just written
        self.element: Type = F64  # the type that sets how many lanes fill a register

    def varying(self, values: Iterable[Value]) -> int:
        varies, total = self.varies, 0
        for value in values:
            total |= varies.get(value, 0)
        return total

    @cached_property
    def loop_names(self) -> Names[Axis]:
        return Names("loop", {axis: axis.name for axis in self.axes.values()})

    @cached_property
    def array_names(self) -> Names[Value]:
        return array_names([r.root for r in self.references.values()], self.facts.function)

    def is_private(self, root: Value) -> bool:
        """Whether `root` is a buffer of which each point has its own."""
        return root in self.varies and root.op is not None and root.op.code is ops.BUFFER

    def can_run_twice(self) -> bool:
        """Whether it writes nothing that it reads, but for the buffers of each point."""
        shared = [r for r in self.references.values() if not self.is_private(r.root)]
        written, read = ({r.root for r in shared if r.stores is kind} for kind in (True, False))
        return not any(self.facts.may_alias(a, b) for a in written for b in read)

    def is_interleaved(self, root: Value, lane_fields: int) -> bool:
        """Whether `root` is a buffer of which each lane has its own, element by element."""
        return self.is_private(root) and bool(self.varies[root] & lane_fields)

    def is_done_by_load(self, op: Op) -> bool:
        """Whether `op` is a conversion whose operand is widened as it is loaded."""
        source = op.operands[0].op if op.code is ops.FCONVERT else None
        return source in self.references and self.references[source].widens

    def runs(self, op: Op) -> bool:
        if op.code in (ops.STORE, ops.CHECK, ops.FLAG) or op.regions:
            return True
        return bool(op.results) and op.result in self.needed and op.result in self.varies
