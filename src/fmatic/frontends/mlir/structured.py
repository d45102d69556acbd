"""The loop nest of a `linalg` operation.

A reduction becomes parallel loops around loops that carry it, and one store. That takes its output
to overlap no input. Where that is not known, each step loads and stores the output, as in MLIR's
own lowering.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from xdsl.dialects.builtin import MemRefType
from xdsl.ir import Operation
from xdsl.ir.affine import AffineDimExpr, AffineMap

from fmatic.frontends.einsum.nests import Tensor, contract
from fmatic.frontends.einsum.subscripts import Subscripts
from fmatic.frontends.mlir.affine import apply_map
from fmatic.frontends.mlir.control import Values, nest
from fmatic.frontends.mlir.memrefs import require_equal
from fmatic.frontends.mlir.products import summing_type
from fmatic.frontends.mlir.transfers import Span, read, write
from fmatic.frontends.mlir.translation import Translation
from fmatic.frontends.mlir.views import ZERO, View
from fmatic.ir import ops
from fmatic.ir.core import FALSE, Loop, Site, Value, known_int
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


class Nest:
    def __init__(self, t: Translation, op: Operation, space: Space, payload: Payload) -> None:
        self.t, self.b, self.op, self.space, self.payload = t, t.b, op, space, payload
        self.first_output = len(op.operands) - space.outputs
        if len(space.maps) != len(op.operands):
            raise CompileError(f"it needs {len(space.maps)} operands, and has {len(op.operands)}")
        self.inputs = t.data(op.operands[: self.first_output])
        self.outputs = [t.view(operand, True) for operand in op.operands[self.first_output :]]

    def build(self) -> None:
        extents = self._extents()
        axes = range(len(extents))
        carried = any(self.space.reduced) and self._may_carry()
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

        nest(self.b, loops(outer, carried), (), each)

    def _is_contraction(self) -> bool:
        """Whether einsum subscripts could say it."""
        subscripts = [result for map in self.space.maps[:-1] for result in map.results]
        return (
            self.payload.factor is not None
            and self.outputs[0].element.is_float
            and all(isinstance(x, View) and x.element.is_float for x in self.inputs)
            and set(subscripts) == set(map(AffineDimExpr, range(len(self.space.reduced))))
        )

    def _contract(self, extents: Sequence[Value]) -> None:
        b, (output,), factor = self.b, self.outputs, self.payload.factor
        part = summing_type(output.element)
        *terms, result = (tuple(map(str, map_.results)) for map_ in self.space.maps)
        sizes = {str(AffineDimExpr(axis)): extent for axis, extent in enumerate(extents)}

        def load(view: View, index: Sequence[Value]) -> Value:
            assert factor is not None
            return b.cast(factor(read(b, view, Span(view.address(b, index)))), part)

        def store(index: Sequence[Value], value: Value) -> None:
            write(b, output, Span(output.address(b, index)), b.cast(value, output.element))

        operands = [
            Tensor(tuple(map(sizes.__getitem__, term)), Element[x.element.name], partial(load, x))
            for x, term in zip(self.inputs, terms, strict=True)
            if isinstance(x, View)
        ]
        subscripts = Subscripts(tuple(terms), result, (False,) * len(terms), result[:1])
        start = len(b.region.ops)
        contract(b, subscripts, operands, store, part, initial=partial(load, output))
        for op in b.region.ops[start:]:
            if op.code is ops.FOR:
                op.attr = replace(op.attr, disjoint=True)

    def _span(self, view: View, map: AffineMap, point: Values) -> Span:
        return Span(view.address(self.b, apply_map(self.b, map, point)))

    def _update(self, point: Values, change: Callable[[Values], Values]) -> None:
        b, maps = self.b, self.space.maps[self.first_output :]
        places = [(v, self._span(v, m, point)) for v, m in zip(self.outputs, maps, strict=True)]
        old = [read(b, view, span) for view, span in places]
        if self.payload.contracts:
            old = [b.cast(x, summing_type(x.type)) for x in old]
        for (view, span), new in zip(places, change(old), strict=True):
            write(b, view, span, b.cast(new, view.element) if self.payload.contracts else new)

    def _step(self, point: Values, totals: Values) -> Values:
        inputs = [
            read(self.b, x, self._span(x, map, point)) if isinstance(x, View) else x[0]
            for x, map in zip(self.inputs, self.space.maps, strict=False)
        ]
        return self.payload.step(point, inputs, totals)

    def _extents(self) -> list[Value]:
        """Of each loop. Every operand is seen to be as large as the loops need."""
        b, found, derived = self.b, dict[int, Value](), []
        for operand, map in zip([*self.inputs, *self.outputs], self.space.maps, strict=True):
            shape = operand.shape if isinstance(operand, View) else []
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
            fits, cause = b(ops.SLT, last, extent), "an operand is too small for the others"
            if fits is FALSE:
                raise CompileError(cause)
            b.check(fits, Site("ValueError", cause, b.location))
        return extents

    def _may_carry(self) -> bool:
        """Whether an output's element is met in just one run of the reduced loops."""
        parallel = {AffineDimExpr(a) for a, reduced in enumerate(self.space.reduced) if not reduced}
        if any(set(map.results) != parallel for map in self.space.maps[self.first_output :]):
            return False
        body = (
            value for region in self.op.regions for op in region.walk() for value in op.operands
        )
        if any(isinstance(value.type, MemRefType) for value in body):
            return False
        roots = [x.root for x in (*self.outputs, *self.inputs) if isinstance(x, View)]
        pairs = [(x, y) for i, x in enumerate(roots[: len(self.outputs)]) for y in roots[i + 1 :]]
        if any(x is y or x is None or y is None for x, y in pairs):
            return False
        if self.t.overlapping and any(x and y and not (x.op or y.op) for x, y in pairs):
            return False
        self.t.footprint.apart.update(frozenset((x, y)) for x, y in pairs if x and y)
        return True
