"""Takes a sum of bf16 products two terms at a time, where the CPU has a quick instruction for that.

`pair_dot` flushes subnormals and swaps its two terms, so it needs `afn` and `reassoc`. Terms are
paired before any planning, and so alike in every tile and tail.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from fmatic.analysis.linear import Address, Forms, Linear, atom
from fmatic.analysis.nesting import Nesting
from fmatic.ir import ops
from fmatic.ir.builder import Builder
from fmatic.ir.clone import Cloner
from fmatic.ir.core import Flags, Function, Op, Table, Value, known_int
from fmatic.ir.ops import Effect
from fmatic.ir.types import BF16, F32, I16, I32, vector
from fmatic.machine.cost import Work, cost
from fmatic.machine.cpu import Kind
from fmatic.machine.target import Target
from fmatic.machine.widening import before_widening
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
        index = loop.regions[0].params[0]
        outer = {op.regions[0].params[0]: op for op in nesting.around(loop) if op.code is ops.FOR}
        distances = {load: forms.access(load).distance for load in loads}
        apart = [load for load in loads if not _is_packed(load, index, forms, nesting, loop)]
        tables = {x: at for x in apart if (at := _paired_table(forms.access(x), index, outer))}
        apart = [load for load in apart if load not in tables]
        shares = [1 / _ROWS if outer.keys() - distances[x].atoms() else 1 for x in apart]
        if len(apart) < len(loads) and _pairs_win(target, sum(shares)):
            with instead_of(nesting.home[loop], loop) as builder:
                totals[loop.result] = _in_pairs(builder, loop, loads, apart, tables)
    substitute(function.body.ops, totals)


def _factors(loop: Op) -> list[Op]:
    """The two loads, if the loop only adds their product to its one sum."""
    (_, *carried), (*body, end) = loop.regions[0].params, loop.regions[0].ops
    fma = body[-1] if body else end
    if fma.code not in (ops.FMA, ops.FMULADD) or _NEEDED not in fma.flags or loop.attr.cold:
        return []
    if end.code is not ops.YIELD or (end.operands, carried) != (fma.results, [fma.operands[2]]):
        return []
    if known_int(loop.operands[0]) in (0, 1) or any(carried[0] in x.operands for x in body[:-1]):
        return []
    narrow = [before_widening(value) for value in fma.operands[:2]]
    loads = [x.op for x in narrow if x and x.type is BF16 and x.op and x.op.code is ops.LOAD]
    others = [op for op in body if op.code.effect is not Effect.PURE]
    plain = (
        len(loads) == 2 and set(others) == set(loads) and not any(x.attr.volatile for x in loads)
    )
    return loads if plain else []


def _is_packed(load: Op, index: Value, forms: Forms, nesting: Nesting, loop: Op) -> bool:
    """Whether each step reads the next element."""
    address = forms.access(load)
    step, rest = address.distance.split(index)
    varies = any(nesting.inside(value, loop) for value in (address.root, *rest.atoms()))
    return step == Linear(BF16.size) and not varies


def _paired_table(address: Address, index: Value, outer: Mapping[Value, Op]) -> Address | None:
    """Where each step reads in the next row of a constant, lays that out as `[k/2][n][2]`."""
    step, rest = address.distance.split(index)
    counts = {(x,): known_int(loop.operands[0]) or 0 for x, loop in outer.items()}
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


def _pairs_win(target: Target, interleavings: float) -> bool:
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


def _in_pairs(
    builder: Builder, loop: Op, loads: list[Op], apart: list[Op], tables: Mapping[Op, Address]
) -> Value:
    body, (count, initial) = loop.regions[0], loop.operands
    if (known := known_int(count)) is None:
        count = builder.integer(ops.SMAX, count, 0)
    half = builder.integer(ops.LSHR, count, 1)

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
    attr = replace(loop.attr, estimate=1, running=True)
    return builder.counted(odd, [total], lambda _, sums: paste(builder, body, [last, *sums]), attr)[
        0
    ]


def _packed(builder: Builder, load: Op, first: Cloner, table: Address | None) -> Value:
    """Loaded as a float, a pair is broadcast straight from memory."""
    (pointer,), offset = first.mapped(load.operands), load.attr.offset
    if table:
        distance = table.distance
        for index in first.values.keys() & distance.atoms():
            distance = substituted(distance, index, atom(first.values[index]))
        pointer, offset = builder.offset(table.root, distance.build(builder)), 0
    return builder.convert(ops.BITCAST, builder.load(F32, pointer, offset), I32)


def _interleaved(builder: Builder, terms: list[Value]) -> Value:
    even, odd = (
        builder.convert(ops.ZEXT, builder.convert(ops.BITCAST, x, I16), I32) for x in terms
    )
    return builder.apply(ops.OR, even, builder.integer(ops.SHL, odd, 16))
