"""The operations on whole arrays that are no single loop nest: softmax, scans and packing."""

from __future__ import annotations

from collections.abc import Callable
from math import inf

from xdsl.ir import Operation

from fmatic.frontends.mlir import attributes as attrs
from fmatic.frontends.mlir.tensors.operations import padded, uniform
from fmatic.frontends.mlir.tensors.values import Tensor, formula, is_tensor
from fmatic.frontends.mlir.translation import Data, Handler, Translation, groups
from fmatic.frontends.mlir.views import ZERO, Values, View, each_index, require_equal
from fmatic.ir import ops
from fmatic.ir.core import Value, constant
from fmatic.ir.errors import CompileError


def _with(index: Values, axis: int, subscript: Value) -> Values:
    return [*index[:axis], subscript, *index[axis:]]


def _without(index: Values, axis: int) -> Values:
    return [*index[:axis], *index[axis + 1 :]]


def _softmax(t: Translation, op: Operation) -> Data:
    b, axis, source = t.b, attrs.integer(op, "dimension"), t.datum(op.operands[0])
    if isinstance(source, View):
        x = formula(source.element, source.shape, lambda index: source.load(b, index))
    else:
        x = t.memory.for_rereading(t.tensor(op.operands[0]))

    def reduced(tensor: Tensor, name: str, first: float) -> Callable[[Values], Value]:
        def total(row: Values) -> Value:
            def step(at: Value, so_far: Values) -> Values:
                return [b.compute(name, tensor.at(_with(row, axis, at)), so_far[0])]

            return b.counted(x.shape[axis], [constant(x.element, first)], step)[0]

        totals = t.memory.copied(formula(x.element, _without(x.shape, axis), total))
        return lambda index: totals.at(_without(index, axis))

    greatest = reduced(x, "arith.maximumf", -inf)

    def power(index: Values) -> Value:
        return b.compute("math.exp", b.compute("arith.subf", x.at(index), greatest(index)))

    powers = t.memory.copied(formula(x.element, x.shape, power))
    sums = reduced(powers, "arith.addf", 0)
    result = formula(
        x.element, x.shape, lambda at: b.compute("arith.divf", powers.at(at), sums(at))
    )
    if is_tensor(op.operands[1]):
        return [result]
    target = t.view(op.operands[1], True)
    for given, wanted in zip(x.shape, target.shape, strict=True):
        require_equal(b, given, wanted, "the operands' shapes")
    t.memory.write(result, target)
    return ()


def _scan(t: Translation, op: Operation) -> Data:
    """torch-mlir's and IREE's. An exclusive one starts from its accumulator."""
    b, axis, is_inclusive = t.b, attrs.integer(op, "dimension"), attrs.integer(op, "inclusive")
    x, _, start = map(t.tensor, op.operands)
    every = t.memory.allocate(x.element, x.shape, op.results[0])
    last = t.memory.allocate(x.element, _without(x.shape, axis), op.results[1])

    def scan(row: Values) -> None:
        def step(before: Value, so_far: Values) -> Values:
            here = _with(row, axis, b.add(before, 1))
            term = x.at(here if is_inclusive else _with(row, axis, before))
            total = t.scalar(t.block(op.regions[0].block, [[*so_far], [term]]).operands[0])
            every.store(b, here, total)
            return [total]

        first = x.at(_with(row, axis, ZERO)) if is_inclusive else start.at(row)
        every.store(b, _with(row, axis, ZERO), first)
        last.store(b, row, b.counted(b.sub(x.shape[axis], 1), [first], step)[0])

    with b.when(b(ops.SLT, 0, x.shape[axis])):
        each_index(b, last.shape, scan)
    return [t.memory.held_in(every), t.memory.held_in(last)]


class _Tiling:
    """How `linalg.pack` lays a tensor out: the outer axes in some order, and then the tiles."""

    def __init__(self, t: Translation, op: Operation, packed: Tensor) -> None:
        self.b, self.packed = t.b, packed
        tiled = attrs.listed(op, "inner_dims_pos")
        rank = len(packed.shape) - len(tiled)
        order = attrs.listed(op, "outer_dims_perm") or list(range(rank))
        self.outer = [order.index(axis) for axis in range(rank)]
        self.inner = {axis: rank + at for at, axis in enumerate(tiled)}

    def plain(self, index: Values) -> Values:
        b, sizes = self.b, self.packed.shape
        return [
            b.add(b.mul(index[at], sizes[self.inner[axis]]), index[self.inner[axis]])
            if axis in self.inner
            else index[at]
            for axis, at in enumerate(self.outer)
        ]

    def plain_shape(self) -> Values:
        """With the padding that fills the last tiles."""
        sizes = self.packed.shape
        return [
            self.b.mul(sizes[at], sizes[self.inner[axis]]) if axis in self.inner else sizes[at]
            for axis, at in enumerate(self.outer)
        ]


def _pack(t: Translation, op: Operation) -> Data:
    (source,), (target,), padding, _ = groups(op)
    x, packed = t.tensor(source), t.tensor(target)
    tiling = _Tiling(t, op, packed)
    shape = tiling.plain_shape()
    if padding:
        x = padded(t, x, uniform(x.element, shape, t.scalar(padding[0])), [ZERO] * len(shape), None)
    for given, wanted in zip(x.shape, shape, strict=True):
        require_equal(t.b, given, wanted, "an extent and that of its tiles")
    return [t.memory.copied(x.picked(packed.shape, tiling.plain), op.results[0])]


def _unpack(t: Translation, op: Operation) -> Data:
    b, (packed, target) = t.b, map(t.tensor, op.operands[:2])
    tiling = _Tiling(t, op, packed)
    whole = t.memory.allocate(packed.element, tiling.plain_shape())
    if len(whole.shape) != len(target.shape):
        raise CompileError("its operands' ranks do not fit its tiles")
    for wanted, room in zip(target.shape, whole.shape, strict=True):
        b.require(b(ops.SLE, wanted, room), "the tiles do not fill the result")
    each_index(b, packed.shape, lambda at: whole.store(b, tiling.plain(at), packed.at(at)))
    held = t.memory.held_in(whole)
    return [held if whole.shape == target.shape else held.picked(target.shape, lambda at: at)]


HANDLERS: dict[str, Handler] = {
    "linalg.softmax": _softmax,
    "linalg.pack": _pack,
    "linalg.unpack": _unpack,
    "tm_tensor.scan": _scan,
    "iree_linalg_ext.scan": _scan,
}
