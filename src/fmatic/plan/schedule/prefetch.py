"""Asks early for the items that a loop over memory will reach next.

The CPU's own prefetcher follows a steady stream, but loses an item that is read out of order, and
rests while one is being computed. So each item's code fetches a later item, evenly as it runs.
"""

from __future__ import annotations

from collections.abc import Iterator

from fmatic.analysis.linear import Address, Forms, Linear, atom
from fmatic.analysis.nesting import index_of
from fmatic.ir import ops
from fmatic.ir.builder import Builder
from fmatic.ir.core import Access, Op, Region, Value
from fmatic.ir.ops import Effect
from fmatic.machine.cpu import CACHE_LINE
from fmatic.machine.target import Target
from fmatic.plan.nest.band import typical_count

_AHEAD = 2 << 10  # bytes, at least

_ROWS_AHEAD = 8
_STEADY = 4 * CACHE_LINE  # a step this short looks like a stream
_MOST_BYTES = 64 << 10  # of one step


def prefetch(loop: Op, target: Target) -> None:
    """For a planned loop that no other loop surrounds."""
    forms, near, last = Forms(), target.cpu.levels[-3], target.cpu.last_cache
    body = loop.regions[0]
    steps = _steps(loop, forms)
    fetched: set[Value] = set()
    constant = {key: at for key, at in steps.items() if not key[1].terms and key[1].offset > 0}
    if typical_count(loop) * sum([step.offset for _, step in constant]) > last.capacity:
        for (root, step), start in constant.items():
            size = step.offset
            if _STEADY < size <= _MOST_BYTES and 2 * _touched(body, root, forms) >= size:
                ahead = Linear(-(-_AHEAD // size) * size) + step * atom(body.params[0])
                _spread(body, Address(root, start + ahead), size)
                fetched.add(root)
    roots = {root for root, _ in steps}
    item = sum([_touched(body, root, forms) for root in roots])
    if typical_count(loop) * item <= near.capacity:
        return
    for op, indices in list(_loops_in(body, {body.params[0]})):
        if typical_count(op) >= 4 * _ROWS_AHEAD:
            _fetch_ahead(op, op, _ROWS_AHEAD, roots, forms)
        elif typical_count(op) == _ROWS_AHEAD:  # a strip, unless a loop around it reads it again
            addresses = map(forms.access, filter(_moves_data, op.regions[0].ops))
            once = {at.root for at in addresses if indices.issubset(at.distance.atoms())}
            _fetch_ahead(op, op, _ROWS_AHEAD, roots & once, forms)
        if op.results and 4 * item <= near.capacity and typical_count(loop) * item > last.capacity:
            _fetch_ahead(op, loop, 1, roots - fetched, forms)


def _loops_in(region: Region, indices: set[Value]) -> Iterator[tuple[Op, set[Value]]]:
    """Each with the indices of the loops around it."""
    for op in region.ops:
        counted = op.code is ops.FOR
        if counted:
            yield op, indices
        for inner in op.regions:
            yield from _loops_in(inner, indices.union(inner.params[:counted]))


def _defined_in(loop: Op) -> set[Value]:
    inner = list(loop.regions[0].walk())
    inside = {value for op in inner for value in op.results}
    return inside.union(param for op in inner for region in op.regions for param in region.params)


def _steps(loop: Op, forms: Forms) -> dict[tuple[Value, Linear], Linear]:
    """Each array that the loop moves through, with its step, and where it starts."""
    body = loop.regions[0]
    inside = _defined_in(loop)
    found: dict[tuple[Value, Linear], Linear] = {}
    for address in map(forms.access, filter(_moves_data, body.walk())):
        step, rest = address.distance.split(body.params[0])
        if address.root not in inside and step != Linear():
            known = {term: c for term, c in rest.terms.items() if inside.isdisjoint(term)}
            found.setdefault((address.root, step), Linear(0, known))
    return found


def _fetch_ahead(loop: Op, along: Op, steps: int, roots: set[Value], forms: Forms) -> None:
    """Where `loop` reads a part of some rows, fetch that part of those `steps` further `along`.

    That is the loop itself where it goes down the rows, and an outer one where it sums each row.
    """
    body, inside = loop.regions[0], _defined_in(along)
    block, body.ops = body.ops, []
    builder, lines = Builder(body), set()
    for op in block:
        if op.code is ops.LOAD and op.result.type.lanes > 1:
            address = forms.access(op)
            step, _ = address.distance.split(index_of(along))
            line = (
                address.root,
                Linear(address.distance.offset // CACHE_LINE, address.distance.terms),
            )
            far = step.terms or abs(step.offset) >= _AHEAD // 2
            if along is not loop:
                far = far and not address.distance.split(body.params[0])[0].terms
            if (
                address.root in roots
                and far
                and inside.isdisjoint(step.atoms())
                and line not in lines
            ):
                lines.add(line)
                later = builder.offset(op.operands[0], step.scaled(steps).build(builder))
                builder.op(ops.PREFETCH, [later], (), op.attr)
        body.ops.append(op)


def _touched(region: Region, root: Value, forms: Forms) -> float:
    """The bytes of `root` that one run of `region` moves."""
    total = 0.0
    for op in region.ops:
        if op.regions:
            total += typical_count(op) * max([_touched(inner, root, forms) for inner in op.regions])
        elif _moves_data(op) and forms.access(op).root is root:
            total += op.moved.type.size
    return total


def _moves_data(op: Op) -> bool:
    return op.code.effect in (Effect.READ, Effect.WRITE) and not op.attr.streaming


def _weight(op: Op) -> float:
    """Roughly how long `op` runs. What may not run gets no share."""
    if op.code is not ops.FOR:
        return float(not op.regions)
    return typical_count(op) * sum(map(_weight, op.regions[0].ops))


def _spread(region: Region, start: Address, length: float) -> None:
    """Fetches `length` bytes from `start` in the course of `region`."""
    block, region.ops = region.ops, []
    builder = Builder(region)
    weights = list(map(_weight, block))
    rate, due, fetched = length / sum(weights), 0.0, 0
    pointer: Value | None = None
    for op, weight in zip(block, weights, strict=True):
        due += rate * weight
        if op.code is ops.FOR and due - fetched >= CACHE_LINE:
            share = -int(-(due - fetched) // typical_count(op))
            moved = Linear(fetched) + atom(index_of(op)).scaled(share)
            _spread(op.regions[0], Address(start.root, start.distance + moved), share)
            fetched = int(due)
        while fetched < due - 0.5 and op.code is not ops.FOR:
            pointer = pointer or builder.offset(start.root, start.distance.build(builder))
            builder.op(ops.PREFETCH, [pointer], (), Access(fetched))
            fetched += CACHE_LINE
        region.ops.append(op)
