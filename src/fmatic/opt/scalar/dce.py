"""Dead code elimination: removes the operations, carried values, loops and buffers that no
effect depends on.

    for i in range(n):   →   for i in range(n):
        t = x[i] * 2             y[i] = x[i]
        y[i] = x[i]

A store into a buffer counts only once something else needs the buffer's address.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress

from fmatic.analysis.aliasing import Aliasing
from fmatic.analysis.memory_versions import History
from fmatic.analysis.nesting import jump_receivers
from fmatic.ir import ops
from fmatic.ir.core import Function, Op, Region, Value
from fmatic.ir.ops import Effect


def remove_dead_code(function: Function) -> None:
    liveness = _Liveness()
    liveness.collect(function.body, None)
    liveness.propagate()
    liveness.sweep(function.body, None)


class _Liveness:
    def __init__(self) -> None:
        self.live: set[Value] = set()
        self.needed: set[Op] = set()  # whether or not their results are live
        self.pending: list[Value] = []
        self.owners: dict[Op, Op | None] = {}
        self.inputs: dict[Value, list[Value]] = {}  # of nested operations' parameters and results
        self.buffers: dict[Value, Value] = {}  # the buffer that a pointer lies in
        self.stores: dict[Value, list[Op]] = {}

    def collect(self, region: Region, owner: Op | None) -> None:
        pure, read, buffers = Effect.PURE, Effect.READ, self.buffers
        for op in region.ops:
            code = op.code
            effect = code.effect
            if effect is pure:
                if buffers and (code is ops.ELEMENT or code is ops.OFFSET):
                    buffer = buffers.get(op.operands[0])
                    if buffer is not None:
                        buffers[op.results[0]] = buffer
            elif (effect is read and not op.attr.volatile) or effect is Effect.PARTIAL:
                pass
            elif effect is Effect.FRESH:
                buffers[op.result] = op.result
            else:
                self.owners[op] = owner
                self._collect_effect(op, owner)

    def _collect_effect(self, op: Op, owner: Op | None) -> None:
        code = op.code
        if code.effect is Effect.WRITE and op.operands[0] in self.buffers and not op.attr.volatile:
            self.stores.setdefault(self.buffers[op.operands[0]], []).append(op)
        elif op.regions:
            params = op.regions[0].params
            if code is ops.FOR:  # a carried value is kept or dropped as a whole
                self._feed(params[1:], op.operands[1:])
                self._feed(params[1:], op.results)
                self._feed(op.results, params[1:])
            elif code is ops.LOOP:
                self._feed(params, op.operands)
            for region in op.regions:
                self.collect(region, op)
        elif code is ops.YIELD and owner is not None:
            self._feed(owner.results, op.operands)
        else:
            if code is ops.JUMP:
                self._feed(jump_receivers(op.attr), op.operands)
            self._need(op)

    def _feed(self, receivers: Sequence[Value], values: Sequence[Value]) -> None:
        for receiver, value in zip(receivers, values, strict=True):
            self.inputs.setdefault(receiver, []).append(value)

    def _need(self, op: Op | None) -> None:
        while op is not None and op not in self.needed:
            self.needed.add(op)
            if op.code is ops.FOR or op.code is ops.IF:
                self.pending.append(op.operands[0])
            elif not op.regions and op.code is not ops.JUMP:
                self.pending += op.operands
            op = self.owners[op]

    def propagate(self) -> None:
        live, pending, stores = self.live, self.pending, self.stores
        while pending:
            value = pending.pop()
            if value in live:
                continue
            live.add(value)
            op = value.op
            if op is None or op.regions:
                pending += self.inputs.get(value, ())
                self._need(op)
            else:
                pending += op.operands
                if value in stores:
                    for store in stores[value]:
                        self._need(store)

    def sweep(self, region: Region, owner: Op | None) -> None:
        """Inner regions go first, as their terminators are trimmed by the receivers' old lists."""
        live, needed = self.live, self.needed
        *body, last = region.ops
        region.ops = [op for op in body if (op.results and op.results[0] in live) or op in needed]
        for op in [op for op in region.ops if op.regions]:
            for inner in op.regions:
                self.sweep(inner, op)
            self._trim(op)
        if last.code is ops.JUMP:
            last.operands = self._kept(last.operands, jump_receivers(last.attr))
        elif last.code is ops.YIELD and owner is not None:
            last.operands = self._kept(last.operands, owner.results)
        region.ops.append(last)

    def _trim(self, op: Op) -> None:
        op.results = self._kept(op.results, op.results)
        if op.code is ops.FOR or op.code is ops.LOOP:
            body = op.regions[0]
            if op.code is ops.FOR:
                self.live.add(body.params[0])
                if op.attr.ways and not op.results:
                    op.attr = replace(op.attr, ways=0)
            op.operands = self._kept(op.operands, body.params)
            body.params = self._kept(body.params, body.params)

    def _kept(self, values: Sequence[Value], receivers: Sequence[Value]) -> tuple[Value, ...]:
        return tuple(compress(values, map(self.live.__contains__, receivers)))


def without_overwritten_stores(run: list[Op], aliasing: Aliasing) -> list[Op]:
    """Drops each store that a later one repeats before anything could look."""
    reads = History(aliasing)
    later: dict[object, int] = {}
    kept = []
    for op in reversed(run):
        effect = op.code.effect
        if effect is Effect.PURE or op.code is ops.PREFETCH:
            pass
        elif effect not in (Effect.READ, Effect.WRITE) or op.attr.volatile:
            later.clear()
        elif effect is Effect.READ:
            reads.touch(aliasing.place(op))
        elif op.code is ops.STORE:
            place = aliasing.place(op)
            key = place.base, place.start, place.bytes
            if key in later and reads.version(place) <= later[key]:
                continue
            later[key] = reads.now
        kept.append(op)
    return kept[::-1]
