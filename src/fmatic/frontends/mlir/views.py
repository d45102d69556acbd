"""A memref while it is being translated: an array, and the part of it that the memref shows.

Views fold into subscripts, so that each access is one `element` of the array itself.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from fmatic.frontends.mlir.formulas import Calculator
from fmatic.ir import ops
from fmatic.ir.builder import Builder
from fmatic.ir.core import Loop, Value, i64, known_int
from fmatic.ir.errors import CompileError
from fmatic.ir.types import BOOL, I8, Type

Values = Sequence[Value]
ZERO, ONE = i64(0), i64(1)


def stored(element: Type) -> Type:
    return I8 if element is BOOL else element


class Axis(NamedTuple):
    extent: Value
    along: int  # an axis of the array
    step: Value = ONE  # in that axis's subscripts


class View(NamedTuple):
    element: Type
    base: Value
    strides: tuple[Value, ...]  # of the array, in bytes
    starts: tuple[Value, ...]  # the array's subscripts at the view's first element
    axes: tuple[Axis, ...]
    root: Value | None  # the parameter, buffer or table that holds it, if that is known
    offset: Value = ZERO  # bytes from the start of MLIR's allocation to `base`
    regular: bool = True  # different subscripts reach different elements

    @property
    def size(self) -> int:
        """Of one element."""
        return stored(self.element).size

    @property
    def shape(self) -> list[Value]:
        return [axis.extent for axis in self.axes]

    def stride(self, b: Builder, axis: int) -> Value:
        return b.mul(self.axes[axis].step, self.strides[self.axes[axis].along])

    def subscripts(self, b: Builder, indices: Sequence[Value]) -> tuple[Value, ...]:
        if len(indices) != len(self.axes):
            raise CompileError(f"a memref of rank {len(self.axes)} has {len(indices)} subscripts")
        subscripts = list(self.starts)
        for axis, index in zip(self.axes, indices, strict=True):
            subscripts[axis.along] = b.add(subscripts[axis.along], b.mul(index, axis.step))
        return tuple(subscripts)

    def distance(self, b: Builder, indices: Sequence[Value] | None = None) -> Value:
        """Bytes from `base` to an element, by default the first."""
        total: Value = ZERO
        subscripts = self.starts if indices is None else self.subscripts(b, indices)
        for subscript, stride in zip(subscripts, self.strides, strict=True):
            total = b.add(total, b.mul(subscript, stride))
        return total

    def address(self, b: Builder, indices: Sequence[Value], alone: bool = True) -> Value:
        """`alone` says that just this element is accessed there."""
        if self.regular and alone:
            return b.element(self.base, zip(self.subscripts(b, indices), self.strides, strict=True))
        return b.offset(self.base, self.distance(b, indices))

    def load(self, b: Calculator, indices: Values) -> Value:
        return b.cast(b.load(stored(self.element), self.address(b, indices)), self.element)

    def store(self, b: Calculator, indices: Values, value: Value) -> None:
        if value.type is not self.element:
            raise CompileError(f"it cannot store {value.type.name} among {self.element.name}")
        b.store(self.address(b, indices), b.cast(value, stored(self.element), signed=False))

    def allocation(self, b: Builder) -> Value:
        return b.offset(self.base, b.sub(0, self.offset))

    def start(self, b: Builder) -> Value:
        """Bytes from the allocation to the first element."""
        return b.add(self.offset, self.distance(b))

    def laid_out(self, b: Builder, shape: Sequence[Value], strides: Sequence[Value]) -> View:
        """Another array, with the same first element."""
        fresh = array(self.element, b.offset(self.base, self.distance(b)), shape, strides)
        return fresh._replace(root=self.root, offset=self.start(b), regular=self.regular)


def array(element: Type, base: Value, shape: Sequence[Value], strides: Sequence[Value]) -> View:
    axes = tuple(Axis(extent, along) for along, extent in enumerate(shape))
    return View(element, base, tuple(strides), (ZERO,) * len(shape), axes, base)


def nest(
    b: Builder,
    loops: Sequence[tuple[Value, Loop]],
    initial: Values,
    body: Callable[[Values, Values], Values],
    outer: Values = (),
) -> Values:
    """Counted loops around `body(indices, carried)`, which gives what to carry on."""
    if not loops:
        return body(outer, initial)
    (count, loop), *inner = loops
    return b.counted(count, initial, lambda i, now: nest(b, inner, now, body, [*outer, i]), loop)


def each_index(b: Builder, shape: Values, body: Callable[[Values], None]) -> None:
    def step(index: Values, _: Values) -> Values:
        body(index)
        return ()

    nest(b, [(extent, Loop(f"d{axis}")) for axis, extent in enumerate(shape)], (), step)


def require_equal(b: Calculator, x: Value, y: Value, what: str) -> None:
    if known_int(x) is not None and known_int(y) is not None and x is not y:
        raise CompileError(f"{what} differ: {known_int(x)} and {known_int(y)}")
    if x is not y:
        b.require(b(ops.EQ, x, y), f"{what} differ")
