"""Gives each product that tensor cores can take a nest of its own.

Fusion makes a row of one factor just before it is used. Loop distribution undoes that:

    for i:                               for i: t[i, :] = f(a[i, :])
        t[:] = f(a[i, :])           →    for i, j: c[i, j] = t[i, :] @ b[:, j]
        for j: c[i, j] = t @ b[:, j]
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import groupby

from fmatic.analysis.dependence import Dependences
from fmatic.analysis.independence import obstacle
from fmatic.analysis.nesting import index_of, walk
from fmatic.ir import ops
from fmatic.ir.builder import Builder
from fmatic.ir.clone import Cloner
from fmatic.ir.core import Function, Op, Region, Value, known_int
from fmatic.plan.gpu.staging.products import find_product


def expose_products(function: Function) -> None:
    rows = [op for op in function.body.walk() if any(products_in(op))]
    if not rows:
        return
    analysis = Dependences(function)
    for loop in [loop for loop in rows if not obstacle(loop, analysis)]:
        _distribute(loop, analysis.nesting.home[loop])


def products_in(loop: Op) -> Iterator[Op]:
    """The loops over columns, in a loop over rows."""
    for inner in loop.regions[0].ops if loop.code is ops.FOR else ():
        if inner.code is ops.FOR and not inner.results and find_product([loop, inner]):
            yield inner


def _distribute(loop: Op, home: Region) -> None:
    body, products = loop.regions[0].ops[:-1], set(products_in(loop))
    buffers = [op for op in body if op.code is ops.BUFFER]
    runs = _runs(body, products)
    is_fixed = all(known_int(buffer.operands[0]) for buffer in buffers)
    if runs is None or len(runs) < 2 or not is_fixed:
        return
    builder, rows = Builder(Region(), loop.location), known_int(loop.operands[0]) or 0
    sizes = {op.result: known_int(op.operands[0]) or 0 for op in buffers}
    arrays = {old: builder.buffer(rows * size) for old, size in sizes.items()}
    for run in runs:
        with builder.inside(builder.for_(rows, loop=loop.attr).regions[0]) as (index,):
            cloner = Cloner({index_of(loop): index})
            cloner.values |= {x: builder.element(arrays[x], [(index, n)]) for x, n in sizes.items()}
            builder.region.ops += map(cloner.op, run)
    place = home.ops.index(loop)
    home.ops[place : place + 1] = builder.region.ops


def _runs(body: Sequence[Op], products: set[Op]) -> list[list[Op]] | None:
    """Each product, and what lies between them, with the formulas that each needs.

    None if any other value passes from one to another.
    """
    effects = [
        op for op in body if op.code.effect is not ops.Effect.PURE and op.code is not ops.BUFFER
    ]
    runs = []
    for _, group in groupby(effects, lambda op: op if op in products else None):
        own, wanted, run = set(group), set[Value](), list[Op]()
        for op in reversed(body):
            if op in own or (wanted.intersection(op.results) and op.code is not ops.BUFFER):
                if op in effects and op not in own:
                    return None
                wanted.update(value for inner in walk([op]) for value in inner.operands)
                run.insert(0, op)
        runs.append(run)
    return runs
