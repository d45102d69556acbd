"""The loop nest of a `linalg` operation.

A reduction becomes parallel loops around loops that carry it, and one store. That takes its output
to overlap no input. Where that is not known, each step loads and stores the output, as in MLIR's
own lowering.

On tensors, an operation that reduces nothing builds no loops: its result is a formula.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from xdsl.dialects.builtin import MemRefType
from xdsl.ir import Block, Operation
from xdsl.ir.affine import AffineConstantExpr, AffineDimExpr, AffineMap

from fmatic.frontends.einsum.nests import Tensor as Factor
from fmatic.frontends.einsum.nests import contract
from fmatic.frontends.einsum.subscripts import Subscripts
from fmatic.frontends.mlir.dialects.affine import apply_map
from fmatic.frontends.mlir.dialects.products import summing_type
from fmatic.frontends.mlir.tensors.operations import captured, transposed_constant, uniform
from fmatic.frontends.mlir.tensors.values import Tensor, formula, readers
from fmatic.frontends.mlir.translation import Data, Datum, Translation
from fmatic.frontends.mlir.views import ONE, ZERO, Values, View, nest, require_equal
from fmatic.ir import ops
from fmatic.ir.core import Loop, Value, constant, known_int
from fmatic.ir.errors import CompileError
from fmatic.ir.signature import Element


class Space(NamedTuple):
    """The points at which an operation works, and the element of each operand at a point."""

    maps: Sequence[AffineMap]
    reduced: Sequence[bool]
    outputs: int = 1  # the last operands


class Payload(NamedTuple):
    """`step(point, inputs, outputs)` gives the new outputs."""

    step: Callable[[Values, Values, Values], Values]
    contracts: bool = False  # then it takes and gives a 16-bit output as f32
    factor: Callable[[Value], Value] | None = None  # of an input, where a step adds their product
    only_picks: bool = False  # its result is an input's element, or the same number everywhere


class _Output(NamedTuple):
    first: View | Tensor  # has each element's value before the operation
    target: View | None  # None if nothing reads the result
    map: AffineMap


class Nest:
    def __init__(self, t: Translation, op: Operation, space: Space, payload: Payload) -> None:
        self.t, self.b, self.op, self.space, self.payload = t, t.b, op, space, payload
        self.first_output = len(op.operands) - space.outputs
        if len(space.maps) != len(op.operands):
            raise CompileError(f"it needs {len(space.maps)} operands, and has {len(op.operands)}")
        self.inputs = t.data(op.operands[: self.first_output])
        outputs = op.operands[self.first_output :]
        self.given = [t.tensor(x) if op.results else t.view(x, True) for x in outputs]
        self.outputs: list[_Output] = []

    def build(self) -> Data:
        extents, memory = self._extents(), self.t.memory
        maps = self.space.maps[self.first_output :]
        self.inputs = [
            self._prepared(x, map, extents)
            for x, map in zip(self.inputs, self.space.maps, strict=False)
        ]
        if not self.op.results:
            self.outputs = [
                _Output(x, x, map)
                for x, map in zip(self.given, maps, strict=True)
                if isinstance(x, View)
            ]
            self._loops(extents, any(self.space.reduced) and self._may_carry())
            return ()
        is_whole = all(map(self._covers, self.given, maps))
        if is_whole and (found := self._formula()):
            return [found]
        results = []
        for result, first, map_ in zip(self.op.results, self.given, maps, strict=True):
            assert isinstance(first, Tensor)
            if not is_whole:
                first = memory.copied(first, result)
                target = first.view
            else:
                target = (
                    memory.allocate(first.element, first.shape, result) if readers(result) else None
                )
            self.outputs.append(_Output(first, target, map_))
            results.append(memory.held_in(target) if target else first)
        self._loops(extents, is_whole and any(self.space.reduced))
        return results

    def _prepared(self, input: Datum, map: AffineMap, extents: Values) -> Datum:
        """A formula is fused unless that would compute an element many times."""
        long = {AffineDimExpr(axis) for axis, extent in enumerate(extents) if extent is not ONE}
        if isinstance(input, Tensor) and not long <= set(map.results):
            return self.t.memory.for_rereading(input)
        return input

    def _parallel(self) -> list[AffineDimExpr]:
        return [AffineDimExpr(a) for a, reduced in enumerate(self.space.reduced) if not reduced]

    def _covers(self, output: View | Tensor, map: AffineMap) -> bool:
        """Whether the parallel loops meet each of an output's elements just once."""
        pairs = zip(map.results, output.shape, strict=True)
        moving = [x for x, extent in pairs if not (x == AffineConstantExpr(0) and extent is ONE)]
        return len(moving) == len(self._parallel()) and set(moving) == set(self._parallel())

    def _formula(self) -> Tensor | None:
        inside = captured(self.t, self.op)
        if any(self.space.reduced) or self.payload.contracts or self.given[1:] or inside is None:
            return None
        (first,), map_, block = self.given, self.space.maps[-1], self._block()
        assert isinstance(first, Tensor)
        reads_first = bool(block and block.args[self.first_output :] and readers(block.args[-1]))
        inputs = [x for x in self.inputs if isinstance(x, Tensor)] + inside + [first] * reads_first
        places = [map_.results.index(axis) for axis in self._parallel()]

        def at(index: Values) -> Value:
            old = first.at(index) if reads_first else constant(first.element, 0)
            with self.t.at(self.op):
                return self._step([index[place] for place in places], [old])[0]

        if self.payload.only_picks and not inputs:
            return uniform(first.element, first.shape, at([ZERO] * len(first.shape)))
        moved = self._moved_weights() if self.payload.only_picks and inputs == self.inputs else None
        return moved or formula(first.element, first.shape, at, inputs, self.payload.only_picks)

    def _moved_weights(self) -> Tensor | None:
        """The result, if the operation transposes a constant."""
        (tensor,), (source, result) = self.inputs, (map.results for map in self.space.maps)
        if not isinstance(tensor, Tensor) or sorted(map(str, source)) != sorted(
            set(map(str, result))
        ):
            return None
        is_all = len(source) == len(result)
        return transposed_constant(self.t, tensor, [*map(source.index, result)]) if is_all else None

    def _block(self) -> Block | None:
        return self.op.regions[0].first_block if self.op.regions else None

    def _loops(self, extents: Values, carried: bool) -> None:
        axes = range(len(extents))
        if carried and self._is_contraction():
            self._contract(extents)
            return
        inner = [axis for axis in axes if carried and self.space.reduced[axis]]
        outer = [axis for axis in axes if axis not in inner]

        def loops(chosen: Sequence[int], disjoint: bool = False) -> list[tuple[Value, Loop]]:
            return [
                (extents[a], Loop(f"d{a}", disjoint=disjoint and a == chosen[0])) for a in chosen
            ]

        def each(indices: Values, _: Values) -> Values:
            point = dict(zip(outer, indices, strict=True))

            def step(rest: Values, totals: Values) -> Values:
                at = point | dict(zip(inner, rest, strict=True))
                return self._step([at[axis] for axis in axes], totals)

            corner = [point.get(axis, ZERO) for axis in axes]
            self._update(corner, lambda first: nest(self.b, loops(inner), first, step))
            return ()

        nest(self.b, loops(outer, carried and not self.op.results), (), each)

    def _is_contraction(self) -> bool:
        """Whether einsum subscripts could say it."""
        subscripts = [result for map in self.space.maps[:-1] for result in map.results]
        return (
            self.payload.factor is not None
            and self.outputs[0].first.element.is_float
            and all(not isinstance(x, list) and x.element.is_float for x in self.inputs)
            and set(subscripts) == set(map(AffineDimExpr, range(len(self.space.reduced))))
            and set(self.space.maps[-1].results) == set(self._parallel())
        )

    def _contract(self, extents: Sequence[Value]) -> None:
        b, ((first, target, _),), factor = self.b, self.outputs, self.payload.factor
        if target is None:
            return
        part = summing_type(first.element)
        *terms, result = (tuple(map(str, map_.results)) for map_ in self.space.maps)
        sizes = {str(AffineDimExpr(axis)): extent for axis, extent in enumerate(extents)}

        def load(array: View | Tensor, index: Sequence[Value]) -> Value:
            assert factor is not None
            return b.cast(factor(self._item(array, index)), part)

        def store(index: Sequence[Value], value: Value) -> None:
            target.store(b, index, b.cast(value, target.element))

        operands = [
            Factor(tuple(map(sizes.__getitem__, term)), Element[x.element.name], partial(load, x))
            for x, term in zip(self.inputs, terms, strict=True)
            if not isinstance(x, list)
        ]
        subscripts = Subscripts(tuple(terms), result, (False,) * len(terms), result[:1])
        start = len(b.region.ops)
        contract(b, subscripts, operands, store, part, initial=partial(load, first))
        for op in b.region.ops[start:]:
            if op.code is ops.FOR and not self.op.results:
                op.attr = replace(op.attr, disjoint=True)

    def _item(self, array: View | Tensor, index: Values) -> Value:
        return array.load(self.b, index) if isinstance(array, View) else array.at(index)

    def _update(self, point: Values, change: Callable[[Values], Values]) -> None:
        b = self.b
        places = [apply_map(b, output.map, point) for output in self.outputs]
        old = [self._item(x.first, index) for x, index in zip(self.outputs, places, strict=True)]
        if self.payload.contracts:
            old = [b.cast(x, summing_type(x.type)) for x in old]
        for (_, target, _), index, new in zip(self.outputs, places, change(old), strict=True):
            if target:
                target.store(
                    b, index, b.cast(new, target.element) if self.payload.contracts else new
                )

    def _step(self, point: Values, totals: Values) -> Values:
        inputs = [
            x[0] if isinstance(x, list) else self._item(x, apply_map(self.b, map, point))
            for x, map in zip(self.inputs, self.space.maps, strict=False)
        ]
        return self.payload.step(point, inputs, totals)

    def _extents(self) -> list[Value]:
        """Of each loop. Every operand is seen to be as large as the loops need."""
        b, found, derived = self.b, dict[int, Value](), []
        for operand, map in zip([*self.inputs, *self.given], self.space.maps, strict=True):
            shape = [] if isinstance(operand, list) else operand.shape
            if len(shape) != len(map.results):
                raise CompileError(f"an operand has rank {len(shape)}, not {len(map.results)}")
            for result, extent in zip(map.results, shape, strict=True):
                if not isinstance(result, AffineDimExpr):
                    derived.append((AffineMap(map.num_dims, 0, (result,)), extent))
                    continue
                other = found.setdefault(result.position, extent)
                require_equal(b, other, extent, f"the extents along d{result.position}")
                if known_int(extent) is not None:
                    found[result.position] = extent
        extents = [found[axis] for axis in range(len(self.space.reduced))]
        for map, extent in derived:
            (last,) = apply_map(b, map, [b.sub(count, 1) for count in extents])
            b.require(b(ops.SLT, last, extent), "an operand is too small for the others")
        return extents

    def _may_carry(self) -> bool:
        """Whether an output's element is met in just one run of the reduced loops."""
        if not all(self._covers(x.first, x.map) for x in self.outputs):
            return False
        body = (
            value for region in self.op.regions for op in region.walk() for value in op.operands
        )
        if any(isinstance(value.type, MemRefType) for value in body):
            return False
        roots = [x.root for x in (*self.given, *self.inputs) if isinstance(x, View)]
        pairs = [(x, y) for i, x in enumerate(roots[: len(self.outputs)]) for y in roots[i + 1 :]]
        if any(x is y or x is None or y is None for x, y in pairs):
            return False
        if self.t.overlapping and any(x and y and not (x.op or y.op) for x, y in pairs):
            return False
        self.t.footprint.apart.update(frozenset((x, y)) for x, y in pairs if x and y)
        return True
