"""How operations nest, and where each operation and value lies in program order."""

from __future__ import annotations

from bisect import bisect
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cached_property

from fmatic.analysis.linear import Linear
from fmatic.ir import ops
from fmatic.ir.core import Function, Op, Region, Value


class Nesting:
    """A picture of the function as it stood. A value made since lies outside everything."""

    def __init__(self, function: Function) -> None:
        self.parent: dict[Op, Op | None] = {}
        self.home: dict[Op, Region] = {}
        self.start: dict[Op | Region, int] = {}
        self.end: dict[Op | Region, int] = {}  # of nested operations and regions only
        self.position: dict[Value, int] = {}  # no two are equal
        self.loops: dict[Value, Op] = {}  # each `for` by its index, in program order
        self.repeated: list[Op] = []  # the outermost `for`s and `loop`s
        self._number(function.body, None, 0)

    def _number(self, region: Region, owner: Op | None, at: int) -> int:
        self.start[region] = at
        for param in region.params:
            self.position[param] = at = at + 1
        for op in region.ops:
            self.parent[op], self.home[op] = owner, region
            self.start[op] = at = at + 1
            if op.regions:
                last = self.repeated[-1] if self.repeated else None
                if op.code in (ops.FOR, ops.LOOP) and (last is None or last in self.end):
                    self.repeated.append(op)
                if op.code is ops.FOR:
                    self.loops[index_of(op)] = op
                for inner in op.regions:
                    at = self._number(inner, op, at + 1)
                self.end[op] = at
            for result in op.results:
                self.position[result] = at = at + 1
        self.end[region] = at + 1
        return at + 1

    @cached_property
    def uses(self) -> Counter[Value]:
        return Counter(value for op in self.parent for value in op.operands)

    def inside(self, value: Value, op: Op) -> bool:
        """Whether `value` is defined in one of the regions of `op`."""
        return self.start[op] < self.position.get(value, -1) < self.end[op]

    def varies(self, form: Linear, loop: Op) -> bool:
        return any(self.inside(value, loop) for value in form.atoms())

    def in_any_loop(self, value: Value) -> bool:
        at = bisect(self.repeated, self.position.get(value, -1), key=self.start.__getitem__)
        return at > 0 and self.inside(value, self.repeated[at - 1])

    def encloses(self, outer: Op, op: Op) -> bool:
        return self.start[outer] < self.start[op] < self.end[outer]

    def around(self, op: Op) -> Iterator[Op]:
        """The operations that enclose `op`, nearest first."""
        outer = self.parent[op]
        while outer is not None:
            yield outer
            outer = self.parent[outer]

    def common(self, a: Op, b: Op) -> Op | None:
        """The nearest operation that encloses both."""
        return next((outer for outer in self.around(a) if self.encloses(outer, b)), None)


def walk(run: Iterable[Op]) -> Iterator[Op]:
    """Each operation and all that is nested in it, in program order."""
    for op in run:
        yield op
        for region in op.regions:
            yield from region.walk()


def outermost_loops(region: Region) -> Iterator[Op]:
    """The `for`s in `region` that lie in no other of them, but for the cold ones."""
    for op in list(region.ops):
        if op.code is not ops.FOR:
            for inner in op.regions:
                yield from outermost_loops(inner)
        elif not op.attr.cold:
            yield op


def index_of(loop: Op) -> Value:
    return loop.regions[0].params[0]


def is_disjoint(op: Op) -> bool:
    return op.code is ops.FOR and op.attr.disjoint


def falls_through(region: Region) -> bool:
    return region.ops[-1].code is ops.YIELD


def jump_receivers(target: Op) -> tuple[Value, ...]:
    """The values that a jump to a `loop` or `block` sets."""
    return target.regions[0].params if target.code is ops.LOOP else target.results


def escapes(run: Iterable[Op]) -> bool:
    """Whether a return or a jump may take control out of `run`. Checks do not count."""
    targets = set()
    for op in walk(run):
        if op.regions:
            targets.add(op)
        elif op.code is ops.RETURN or (op.code is ops.JUMP and op.attr not in targets):
            return True
    return False
