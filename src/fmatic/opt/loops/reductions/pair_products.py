"""Dot-product pairing: takes a sum of 16-bit products two terms at a time, with constants to match.

    for k in range(n):     →   for k in range(0, n, 2):
        s += a[k] * b[k]           s = pair_dot(a[k : k + 2], b[k : k + 2], s)

`pair_dot` flushes subnormals and swaps its two terms, so it needs `afn` and `reassoc`, and a CPU
where it is quick. Without it the terms keep their order, and the pairs only make widening cheaper.
Terms are paired before any planning, and so alike in every tile and tail.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from fmatic.analysis.linear import Address, Forms, Linear, atom
from fmatic.analysis.nesting import Nesting, index_of
from fmatic.ir import ops
from fmatic.ir.builder import Builder
from fmatic.ir.clone import Cloner
from fmatic.ir.core import Flags, Function, Loop, Op, Table, Value, i64, known_int
from fmatic.ir.ops import Effect
from fmatic.ir.types import BF16, F32, I16, I32, vector
from fmatic.machine.cost import Work, cost
from fmatic.machine.cpu import Kind
from fmatic.machine.target import Target
from fmatic.machine.widening import before_widening, widens_alternate_lanes
from fmatic.opt.loops.editing import instead_of, paste, substitute, substituted

_NEEDED = Flags.AFN | Flags.REASSOC
_ROWS = 4  # of a usual register tile, which share an operand
_INTERLEAVING = (Kind.PERMUTE, Kind.PERMUTE, Kind.SHIFT, Kind.LOGIC)  # of two rows into pairs


def pair_products(function: Function, target: Target) -> None:
    loops = {op: _factors(op) for op in function.body.walk() if op.code is ops.FOR and op.results}
    if not any(loops.values()):
        return
    forms, nesting = Forms(), Nesting(function)
    totals: dict[Value, Value] = {}
    for loop, loads in loops.items():
        index = index_of(loop)
        outer = {index_of(op): op for op in nesting.around(loop) if op.code is ops.FOR}
        apart = [load for load in loads if not _is_packed(load, index, forms, nesting, loop)]
        tables = {x: at for x in apart if (at := _paired_table(forms.access(x), index, outer))}
        apart = [load for load in apart if load not in tables]
        shared = [outer.keys() - forms.access(load).distance.atoms() for load in apart]
        interleavings = sum([1 / _ROWS if indices else 1 for indices in shared])
        if len(apart) < len(loads) and _may_flush(loop, loads) and _dot_wins(target, interleavings):
            with instead_of(nesting.home[loop], loop) as builder:
                totals[loop.result] = _in_pairs(builder, loop, loads, apart, tables)
        elif tables and _widens_pairs(target, loop, tables):
            with instead_of(nesting.home[loop], loop) as builder:
                totals[loop.result] = _in_order(builder, loop, tables)
    substitute(function.body.ops, totals)


def _factors(loop: Op) -> list[Op]:
    """The loads of 16-bit factors, if the loop only adds a product to its one sum."""
    (_, *carried), (*body, end) = loop.regions[0].params, loop.regions[0].ops
    fma = body[-1] if body else end
    if fma.code not in (ops.FMA, ops.FMULADD) or loop.attr.cold:
        return []
    if end.code is not ops.YIELD or (end.operands, carried) != (fma.results, [fma.operands[2]]):
        return []
    if known_int(loop.operands[0]) in (0, 1) or any(carried[0] in x.operands for x in body[:-1]):
        return []
    others = [op for op in body if op.code.effect is not Effect.PURE or op.regions]
    if any(op.code is not ops.LOAD or op.attr.volatile for op in others):
        return []
    narrow = [before_widening(value) for value in fma.operands[:2]]
    return [x.op for x in narrow if x and x.type.lanes == 1 and x.op and x.op in others]


def _may_flush(loop: Op, loads: list[Op]) -> bool:
    """Whether `pair_dot` may stand for the loop's product."""
    fma = loop.regions[0].ops[-2]
    return _NEEDED in fma.flags and [load.result.type for load in loads] == [BF16, BF16]


def _is_packed(load: Op, index: Value, forms: Forms, nesting: Nesting, loop: Op) -> bool:
    """Whether each step reads the next element."""
    address = forms.access(load)
    step, rest = address.distance.split(index)
    varies = any(nesting.inside(value, loop) for value in (address.root, *rest.atoms()))
    return step == Linear(BF16.size) and not varies


def _paired_table(address: Address, index: Value, outer: Mapping[Value, Op]) -> Address | None:
    """Where each step reads in the next row of a constant, lays that out as `[k/2][n][2]`."""
    step, rest = address.distance.split(index)
    counts: dict[tuple[Value, ...], int] = {
        (x,): known_int(loop.operands[0]) or 0 for x, loop in outer.items()
    }
    table, pitch = address.root, step.offset
    if not isinstance(table, Table) or step.terms or pitch <= 0 or pitch % 2 or rest.offset % 2:
        return None
    if any(c <= 0 or c % 2 or counts.get(term, 0) <= 0 for term, c in rest.terms.items()):
        return None
    if not 0 <= rest.offset < pitch - sum([c * (counts[t] - 1) for t, c in rest.terms.items()]):
        return None
    data = table.data + bytes(-len(table.data) % (2 * pitch))
    rows = np.frombuffer(data, "u2").reshape(-1, 2, pitch // 2)
    return Address(Table(rows.transpose(0, 2, 1).tobytes()), address.distance + rest)


def _dot_wins(target: Target, interleavings: float) -> bool:
    size = target.vector_sizes[-1]
    pairs, sums = Value(vector(I32, size // 4)), Value(vector(F32, size // 4))
    probe = Op(ops.PAIR_DOT, (pairs, pairs, sums), (sums.type,))
    if not target.supports(probe):
        return False
    paired, single = Work(), Work()
    paired.add(target.kinds(probe), size)
    paired.add(_INTERLEAVING, size, interleavings)
    single.add((Kind.FMA, Kind.FMA), size)
    return cost(paired, target.cpu).cycles < cost(single, target.cpu).cycles


def _widens_pairs(target: Target, loop: Op, tables: Mapping[Op, Address]) -> bool:
    """Whether the terms are whole pairs, and one instruction widens each half of those."""
    width = target.vector_sizes[-1] // F32.size
    return (known_int(loop.operands[0]) or 1) % 2 == 0 and all(
        widens_alternate_lanes(target, load.result.type, width) for load in tables
    )


def _in_order(builder: Builder, loop: Op, tables: Mapping[Op, Address]) -> Value:
    """A loop over the pairs, around one over the two terms of each."""
    body, (count, initial) = loop.regions[0], loop.operands

    def term(pair: Value, parity: Value, total: Value) -> Value:
        even = builder.mul(pair, 2)
        cloner = Cloner({body.params[0]: builder.add(even, parity), body.params[1]: total})
        for op in body.ops[:-1]:
            if op in tables:
                first = _pointer(builder, tables[op], {**cloner.values, body.params[0]: even})
                pointer = builder.element(first, [(parity, op.result.type.size)])
                cloner.values[op.result] = builder.load(op.result.type, pointer)
            else:
                builder.region.ops.append(cloner.op(op))
        return cloner.values[body.ops[-2].result]

    def both(pair: Value, sums: Sequence[Value]) -> Sequence[Value]:
        return builder.counted(i64(2), sums, lambda n, s: [term(pair, n, s[0])], Loop("pair"))

    return builder.counted(_halved(builder, count), [initial], both, loop.attr)[0]


def _halved(builder: Builder, count: Value) -> Value:
    known = known_int(count)
    return builder.integer(ops.LSHR, count, 1) if known is None else i64(known // 2)


def _pointer(builder: Builder, table: Address, values: Mapping[Value, Value]) -> Value:
    distance = table.distance
    for index in values.keys() & distance.atoms():
        distance = substituted(distance, index, atom(values[index]))
    return builder.offset(table.root, distance.build(builder))


def _in_pairs(
    builder: Builder, loop: Op, loads: list[Op], apart: list[Op], tables: Mapping[Op, Address]
) -> Value:
    body, (count, initial) = loop.regions[0], loop.operands
    if (known := known_int(count)) is None:
        count = builder.integer(ops.SMAX, count, 0)
    half = _halved(builder, count)

    def step(index: Value, total: Value) -> Value:
        terms = [Cloner({body.params[0]: builder.add(builder.mul(index, 2), n)}) for n in (0, 1)]
        for term in terms:
            builder.region.ops += map(term.op, body.ops[:-2])
        factors = [
            _interleaved(builder, [term.values[load.result] for term in terms])
            if load in apart
            else _packed(builder, load, terms[0], tables.get(load))
            for load in loads
        ]
        return builder.apply(ops.PAIR_DOT, *factors, total, flags=body.ops[-2].flags)

    attr = replace(loop.attr, estimate=loop.attr.estimate and loop.attr.estimate // 2 + 1)
    (total,) = builder.counted(half, [initial], lambda i, sums: [step(i, sums[0])], attr)
    if known is not None and (known % 2 == 0 or known < 0):
        return total
    odd, last = builder.integer(ops.AND, count, 1), builder.sub(count, 1)
    attr = replace(loop.attr, estimate=1, unblocked=True)
    (total,) = builder.counted(odd, [total], lambda _, s: paste(builder, body, [last, *s]), attr)
    return total


def _packed(builder: Builder, load: Op, first: Cloner, table: Address | None) -> Value:
    """Loaded as a float, a pair is broadcast straight from memory."""
    (pointer,), offset = first.mapped(load.operands), load.attr.offset
    if table:
        pointer, offset = _pointer(builder, table, first.values), 0
    return builder.convert(ops.BITCAST, builder.load(F32, pointer, offset), I32)


def _interleaved(builder: Builder, terms: list[Value]) -> Value:
    even, odd = (
        builder.convert(ops.ZEXT, builder.convert(ops.BITCAST, x, I16), I32) for x in terms
    )
    return builder.apply(ops.OR, even, builder.integer(ops.SHL, odd, 16))
