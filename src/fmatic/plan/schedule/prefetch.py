"""`prefetch`: asks early for the data that a loop over memory will reach next.

The CPU's own prefetcher follows a steady stream, but loses an item that is read out of order, and
rests while one is being computed. So each item's code fetches a later item, evenly as it runs. Rows
that lie far apart are fetched beside the loads of an earlier row. A prefetch is always legal.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import reduce
from operator import or_

from fmatic.analysis.linear import Address, Forms, Linear, atom
from fmatic.analysis.nesting import index_of, outermost_loops, walk
from fmatic.ir import ops
from fmatic.ir.builder import Builder
from fmatic.ir.core import Access, Op, Region, Value
from fmatic.ir.ops import Effect
from fmatic.machine.cpu import CACHE_LINE
from fmatic.machine.target import Target
from fmatic.plan.nest.band import typical_count
from fmatic.plan.schedule.names import Names, loop_word, word_for
from fmatic.plan.schedule.steps import Prefetch, require

_AHEAD = 2 << 10  # bytes, at least: what memory delivers while one line is on its way
_STEADY = 4 * CACHE_LINE  # a step this short looks like a stream
_MOST_BYTES = 64 << 10  # of one step
_MOVING = Effect.READ, Effect.WRITE
_MANY_STRIPS = 4  # of rows, in a loop that is long enough to look ahead in


def proposed_prefetches(
    block: Sequence[Op], arrays: Names[Value], target: Target
) -> list[Prefetch]:
    """For the planned code of an outermost nest."""
    found = [step for loop in _outermost(block) for step in _proposed(loop, arrays, target)]
    return [*dict.fromkeys(found)]


def _proposed(loop: Op, arrays: Names[Value], target: Target) -> Iterator[Prefetch]:
    forms, near, last = Forms(), target.cpu.levels[-3], target.cpu.last_cache
    body, rows, count = loop.regions[0], target.cpu.strip, typical_count(loop)
    touched = _touched(body, forms)
    steps = [(root, step) for root, step in _steps(loop, forms) if root in arrays]
    constant = [(root, step.offset) for root, step in steps if not step.terms and step.offset > 0]
    whole = set[Value]()
    if count * sum([size for _, size in constant]) > last.capacity:
        for root, size in constant:
            if _STEADY < size <= _MOST_BYTES and 2 * touched[root] >= size:
                yield Prefetch(arrays[root], _word(loop), -(-_AHEAD // size))
                whole.add(root)
    roots = [*dict.fromkeys(root for root, _ in steps)]
    item = sum([touched[root] for root in roots])
    for op, indices in _loops_in(body, {body.params[0]}) if count * item > near.capacity else ():
        for root in roots:
            loads = _far_loads(op, op, root, forms)
            # The next strip is wanted next, unless a loop around this one reads it again.
            is_read_once = any(indices.issubset(forms.access(x).distance.atoms()) for x in loads)
            is_long, is_strip = typical_count(op) >= _MANY_STRIPS * rows, typical_count(op) == rows
            if (loads and is_long) or (is_strip and is_read_once):
                yield Prefetch(arrays[root], _word(op), rows, _word(op))
            is_small = _MANY_STRIPS * item <= near.capacity and count * item > last.capacity
            if op.results and is_small and root not in whole and _far_loads(op, loop, root, forms):
                yield Prefetch(arrays[root], _word(loop), 1, _word(op))


def prefetch(
    step: Prefetch, block: Sequence[Op], arrays: Names[Value], loops: Sequence[str]
) -> None:
    """`loops` are those of the source. One that has been written out leaves nothing to do."""
    root, forms = arrays.find(step.array, step), Forms()
    words = {*loops, *[_word(op) for op in walk(block) if op.code is ops.FOR]}
    for word in filter(None, (step.along, step.within)):
        require(word in words, step, f"it has no loop `{word}`")
    for loop in _outermost(block):
        inner = [op for op, _ in _loops_in(loop.regions[0], set()) if _word(op) == step.within]
        is_along = _word(loop) == step.along and typical_count(loop) > step.ahead
        for op in inner:
            if step.within == step.along and typical_count(op) >= step.ahead:
                _fetch_rows(op, op, step.ahead, root, forms)
            elif step.within != step.along and is_along and op.results:
                _fetch_rows(op, loop, step.ahead, root, forms)
        steps = _steps(loop, forms) if is_along and not step.within else {}
        for (array, size), start in steps.items():
            if array is root and not size.terms and 0 < size.offset <= _MOST_BYTES:
                ahead = size * (atom(index_of(loop)) + Linear(step.ahead))
                _spread(loop.regions[0], Address(root, start + ahead), size.offset)


def _word(loop: Op) -> str:
    return word_for(loop_word(loop))


def _outermost(block: Sequence[Op]) -> Iterator[Op]:
    region = Region()
    region.ops += block
    return outermost_loops(region)


def _loops_in(region: Region, indices: set[Value]) -> Iterator[tuple[Op, set[Value]]]:
    """Each with the indices of the loops around it."""
    for op in region.ops:
        counted = op.code is ops.FOR
        if counted:
            yield op, indices
        for inner in op.regions:
            yield from _loops_in(inner, indices.union(inner.params[:counted]))


def _defined_in(loop: Op) -> set[Value]:
    inside: set[Value] = set()
    for op in loop.regions[0].walk():
        inside.update(op.results)
        for region in op.regions:
            inside.update(region.params)
    return inside


def _steps(loop: Op, forms: Forms) -> dict[tuple[Value, Linear], Linear]:
    """Each array that the loop moves through, with its step, and where it starts."""
    body = loop.regions[0]
    inside = _defined_in(loop)
    found: dict[tuple[Value, Linear], Linear] = {}
    accesses = [op for op in body.walk() if op.code.effect in _MOVING]
    for pointer in {op.operands[0]: None for op in accesses if not op.attr.streaming}:
        address = forms.pointer(pointer)
        step, rest = address.distance.split(body.params[0])
        if address.root not in inside and step != Linear():
            known = {term: c for term, c in rest.terms.items() if inside.isdisjoint(term)}
            found.setdefault((address.root, step), Linear(0, known))
    return found


def _far_loads(loop: Op, along: Op, root: Value, forms: Forms) -> dict[Op, Linear]:
    """A vector load of `loop` for each line that it reads of a row, with the row's step `along`.

    That is the loop itself where it goes down the rows, and an outer one where it sums each row.
    """
    lines: dict[Linear, tuple[Op, Linear]] = {}
    for op in loop.regions[0].ops:
        is_vector = op.code is ops.LOAD and op.result.type.lanes > 1
        if is_vector and forms.pointer(op.operands[0]).root is root:
            distance = forms.access(op).distance
            step, _ = distance.split(index_of(along))
            is_far = step.terms or abs(step.offset) >= _AHEAD // 2
            if is_far and (along is loop or not distance.split(index_of(loop))[0].terms):
                lines.setdefault(Linear(distance.offset // CACHE_LINE, distance.terms), (op, step))
    inside = _defined_in(along) if lines else set()
    return {op: step for op, step in lines.values() if inside.isdisjoint(step.atoms())}


def _fetch_rows(loop: Op, along: Op, ahead: int, root: Value, forms: Forms) -> None:
    body, loads = loop.regions[0], _far_loads(loop, along, root, forms)
    block, body.ops = body.ops, []
    builder = Builder(body)
    for op in block:
        if op in loads:
            later = builder.offset(op.operands[0], loads[op].scaled(ahead).build(builder))
            builder.op(ops.PREFETCH, [later], (), op.attr)
        body.ops.append(op)


def _touched(region: Region, forms: Forms) -> Counter[Value]:
    """The bytes of each root that one run of `region` moves."""
    total = Counter[Value]()
    for op in [op for op in region.ops if op.regions or op.code.effect in _MOVING]:
        if op.regions:
            most = reduce(or_, [_touched(inner, forms) for inner in op.regions])
            total.update({root: typical_count(op) * size for root, size in most.items()})
        elif not op.attr.streaming:
            total[forms.pointer(op.operands[0]).root] += op.moved.type.size
    return total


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
