"""Splits each vector into pieces that fit a register.

A value's pieces all have one type, with a power-of-two number of lanes. Lanes past the value's end
hold anything, so whatever could observe them (memory, division, `any`) has them masked off.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

from fmatic.ir import ops
from fmatic.ir.builder import Builder
from fmatic.ir.core import (
    Constant,
    Function,
    Op,
    Region,
    Value,
    constant,
    constant_from_bytes,
    prefix_mask,
)
from fmatic.ir.ops import Effect
from fmatic.ir.types import BOOL, Type, vector
from fmatic.machine.target import Target
from fmatic.opt.lowering.legalise import register_lanes

Lane = tuple[Value, int] | None  # where a lane comes from; None for anywhere

_MASKED = {ops.LOAD: ops.MASKED_LOAD, ops.STORE: ops.MASKED_STORE}


def split_vectors(function: Function, target: Target) -> None:
    types = {value.type for op in function.body.walk() for value in op.results}
    _Splitter(target, types).region(function.body)


class _Splitter:
    def __init__(self, target: Target, types: set[Type]) -> None:
        self.target = target
        # A mask is cut like the numbers that it is likeliest to govern: the widest floats.
        ranked = sorted(types, key=lambda type: (type.is_float, type.bits))
        self.governed = {type.lanes: type for type in ranked}
        self.parts: dict[Value, Sequence[Value]] = {}
        self.regrouped: dict[tuple[Value, int, Region], Sequence[Value]] = {}
        self.b = Builder(Region())

    def width(self, type: Type) -> int:
        if type.element is BOOL:
            type = self.governed.get(type.lanes, type)
        return register_lanes(type, self.target)

    def region(self, region: Region) -> None:
        outer, self.b = self.b, Builder(region)
        region.params = self.divided(region.params, None)
        old, region.ops = region.ops, []
        for op in old:
            self.b.location = op.location
            values = op.operands + op.results
            whole = all(self.width(value.type) == value.type.lanes for value in values)
            if op.regions or op.code.effect is Effect.TERMINATOR or (whole and self.suits(op)):
                op.operands = tuple([p for value in op.operands for p in self.pieces(value)])
                op.results = self.divided(op.results, op)
                for inner in op.regions:
                    self.region(inner)
                region.ops.append(op)
            else:
                pieces = _SPECIAL.get(op.code, _Splitter.lanewise)(self, op)
                if op.results:
                    self.parts[op.result] = pieces
        self.b = outer

    def suits(self, op: Op) -> bool:
        """A store of narrower pieces is cheaper than joining them."""
        return op.code is not ops.STORE or len(self.parts.get(op.operands[1], ())) < 2

    def divided(self, values: Iterable[Value], owner: Op | None) -> tuple[Value, ...]:
        """Definitions for the pieces of parameters or results."""
        divided: list[Value] = []
        for value in values:
            type, width = value.type, self.width(value.type)
            if width != type.lanes:
                piece = vector(type.element, width)
                self.parts[value] = [Value(piece, owner) for _ in range(0, type.lanes, width)]
            divided += self.parts.get(value, (value,))
        return tuple(divided)

    def pieces(self, value: Value, width: int = 0) -> Sequence[Value]:
        """`value` in pieces of `width` lanes, or else as wide as its registers."""
        type = value.type
        width = width or self.width(type)
        parts = self.parts.get(value, (value,))
        if parts[0].type.lanes == width:
            return parts
        key = (value, width, self.b.region)
        if key not in self.regrouped:
            self.regrouped[key] = self.joined(self.lanes(value), type.element, width)
        return self.regrouped[key]

    def lanes(self, value: Value) -> list[Lane]:
        parts = self.parts.get(value, (value,))
        width = parts[0].type.lanes
        return [(parts[lane // width], lane % width) for lane in range(value.type.lanes)]

    def joined(self, lanes: list[Lane], element: Type, width: int) -> list[Value]:
        lanes += [None] * (-len(lanes) % width)
        return [self.piece(lanes[at : at + width], element) for at in range(0, len(lanes), width)]

    def piece(self, lanes: list[Lane], element: Type) -> Value:
        """One register, from lanes of any others, which are taken in two at a time."""
        type, size = vector(element, len(lanes)), max(element.size, 1)
        sources = [v for v in dict.fromkeys(lane[0] for lane in lanes if lane) if not _is_known(v)]
        if any(lane and _is_known(lane[0]) for lane in lanes) or not sources:
            known = constant_from_bytes(type, b"".join(_bytes(lane, size) for lane in lanes))
            lanes = [
                (known, at) if lane and _is_known(lane[0]) else lane
                for at, lane in enumerate(lanes)
            ]
            sources.append(known)
        while True:
            first = sources.pop(0)
            second = sources.pop(0) if sources and sources[0].type is first.type else first
            origins = {second: first.type.lanes, first: 0}
            picks = [origins[x[0]] + x[1] if x and x[0] in origins else -1 for x in lanes]
            in_place = first.type is type and all(p in (at, -1) for at, p in enumerate(picks))
            merged = first if in_place else self.b.shuffle(first, second, picks)
            if not sources:
                return merged
            lanes = [(merged, at) if picks[at] >= 0 else x for at, x in enumerate(lanes)]
            sources.append(merged)

    def lanewise(self, op: Op) -> Sequence[Value]:
        vectors = [value for value in op.operands + op.results if value.type.lanes > 1]
        lanes, width = vectors[0].type.lanes, min(self.width(value.type) for value in vectors)
        if op.code is ops.STORE and op.operands[1] in self.parts:
            width = self.parts[op.operands[1]][0].type.lanes
        starts = range(0, lanes, width)
        columns = [
            self.pieces(value, width)
            if value.type.lanes > 1
            else [self.scalar(value)] * len(starts)
            for value in op.operands
        ]
        types = [vector(result.type.element, width) for result in op.results]
        results: list[Value] = []
        for start, *operands in zip(starts, *columns, strict=True):
            piece = Op(op.code, operands, types, op.attr, op.flags, op.location)
            if op.code in (*_MASKED, *_MASKED.values()):
                skipped = start * op.moved.type.element.size
                piece.attr = replace(op.attr, offset=op.attr.offset + skipped)
            if lanes - start < width:
                self.confine(piece, prefix_mask(lanes - start, width))
            self.b.region.ops.append(piece)
            results += piece.results
        return results

    def scalar(self, value: Value) -> Value:
        return self.parts.get(value, (value,))[0]

    def confine(self, op: Op, live: Constant) -> None:
        """Keeps the padding of a last piece from having any effect."""
        b = self.b
        if op.code in _MASKED:
            op.code, op.operands = _MASKED[op.code], (*op.operands, live)
            op.attr = replace(op.attr, streaming=False)
        elif op.code in ops.ACCESSES:
            op.operands = (*op.operands[:-1], self.masked(op.operands[-1], live))
        elif op.code.effect is Effect.PARTIAL:
            dividend, divisor = op.operands
            op.operands = (dividend, b.apply(ops.SELECT, live, divisor, constant(divisor.type, 1)))

    def masked(self, mask: Value, live: Constant) -> Value:
        if isinstance(mask, Constant):
            return constant(mask.type, (mask.lanes & live.lanes).tolist())
        return self.b.apply(ops.AND, mask, live)

    def splat(self, op: Op) -> Sequence[Value]:
        type, width = op.result.type, self.width(op.result.type)
        return [self.b.splat(self.scalar(op.operands[0]), width)] * -(-type.lanes // width)

    def extract(self, op: Op) -> Sequence[Value]:
        parts = self.parts.get(op.operands[0]) or self.pieces(op.operands[0])
        index, lane = divmod(op.attr, parts[0].type.lanes)
        return [self.b.extract(parts[index], lane)]

    def insert(self, op: Op) -> Sequence[Value]:
        parts = list(self.parts.get(op.operands[0]) or self.pieces(op.operands[0]))
        index, lane = divmod(op.attr, parts[0].type.lanes)
        parts[index] = self.b.insert(parts[index], self.scalar(op.operands[1]), lane)
        return parts

    def shuffle(self, op: Op) -> Sequence[Value]:
        lanes = [*self.lanes(op.operands[0]), *self.lanes(op.operands[1]), None]
        type = op.result.type
        return self.joined([lanes[pick] for pick in op.attr], type.element, self.width(type))

    def any(self, op: Op) -> Sequence[Value]:
        mask = op.operands[0]
        *others, total = self.parts.get(mask) or self.pieces(mask)
        width = total.type.lanes
        if mask.type.lanes % width:
            total = self.masked(total, prefix_mask(mask.type.lanes % width, width))
        for other in others:
            total = self.b.apply(ops.OR, total, other)
        return self.b.op(ops.ANY, [total], [BOOL]).results

    def bitcast(self, op: Op) -> Sequence[Value]:
        type = vector(op.result.type.element, self.width(op.result.type))
        return [self.b.convert(ops.BITCAST, piece, type) for piece in self.pieces(op.operands[0])]


def _is_known(value: Value) -> bool:
    return type(value) is Constant


def _bytes(lane: Lane, size: int) -> bytes:
    if lane and isinstance(lane[0], Constant):
        return lane[0].data[lane[1] * size : (lane[1] + 1) * size]
    return bytes(size)


_SPECIAL = {
    ops.SPLAT: _Splitter.splat,
    ops.EXTRACT: _Splitter.extract,
    ops.INSERT: _Splitter.insert,
    ops.SHUFFLE: _Splitter.shuffle,
    ops.ANY: _Splitter.any,
    ops.BITCAST: _Splitter.bitcast,
}
