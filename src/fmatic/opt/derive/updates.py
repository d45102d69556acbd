"""The adjoint of a load is an update, `x̄[k] += term`. These rewrites let such loops vectorise.

Updates of neighbours, as from a stencil, become one that gathers its terms:

    for i in range(n):            for i in range(n): s[i], t[i] = f(i), g(i)
        x̄[i] += f(i)        →     for j in range(n + 1): x̄[j] += s[j] + t[j - 1]
        x̄[i + 1] += g(i)

Updates of an array that all iterations share, such as weights, go to a copy for each lane:

    for i in range(n):            for i in range(n): parts[k, i % 16] += f(i, k) for each k
        w̄[k] += f(i, k)     →     w̄[k] += sum(parts[k]) for each k

The adjoint of a product updates both factors. It becomes a nest for each, which is a product again:

    for i, j, k:                            for i, j, k: ā[i, k] += c̄[i, j] * b[k, j]
        ā[i, k] += c̄[i, j] * b[k, j]   →    for i, j, k: b̄[k, j] += c̄[i, j] * a[i, k]
        b̄[k, j] += c̄[i, j] * a[i, k]

The first two reorder sums, as a derivative may, in a way that no machine or schedule changes.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import NamedTuple

from fmatic.analysis.linear import Forms, Linear
from fmatic.analysis.nesting import escapes, index_of, walk
from fmatic.ir import ops
from fmatic.ir.builder import Builder
from fmatic.ir.clone import Cloner
from fmatic.ir.core import Access, Flags, Function, Loop, Op, Region, Value, constant, known_int
from fmatic.ir.loops import by_halves, strip_mined
from fmatic.ir.types import I64, PTR
from fmatic.opt.derive.pointers import bases_of
from fmatic.opt.derive.rules import added
from fmatic.opt.loops.editing import before, splice, substitute, take_results
from fmatic.opt.scalar.dce import remove_dead_code

_ADDENDS = {ops.FADD: (0, 1), ops.FSUB: (0,), ops.FMA: (2,), ops.FMULADD: (2,)}
_OF_PRODUCTS = (ops.FOR, ops.YIELD, ops.LOAD, ops.STORE, ops.FADD, ops.FMUL, ops.TIMES)
_FARTHEST = 8  # elements between neighbours
_LANES = 16  # copies of a shared array, which fill the widest vector of float32
_LARGEST_SHARED = 1 << 14  # bytes, so that the copies stay in the second cache
_LONG = 64  # iterations, from which either rewrite repays its extra loops


class Update(NamedTuple):
    load: Op
    total: Op
    store: Op


def find_updates(region: Region, group: Callable[[Op], Hashable]) -> Iterator[Update]:
    """Each `x[k] += term` in `region`, at any depth. Accesses of two groups never overlap."""
    uses = Counter(value for op in region.walk() for value in op.operands)
    for each in [region, *(inner for op in region.walk() for inner in op.regions)]:
        latest: dict[Hashable, Op] = {}
        for op in each.ops:
            if op.regions:
                latest.clear()
            elif op.code in (ops.LOAD, ops.STORE):
                load, latest[group(op)] = latest.get(group(op)), op
                if op.code is ops.STORE and load and op.moved.op and _adds_to(op, load, uses):
                    yield Update(load, op.moved.op, op)


def _adds_to(store: Op, load: Op, uses: Mapping[Value, int]) -> bool:
    total = store.moved.op
    if load.code is not ops.LOAD or load.operands != store.operands[:1] or load.attr != store.attr:
        return False
    if total is None or uses[load.result] > 1 or uses[store.moved] > 1:
        return False
    return any(total.operands[place] is load.result for place in _ADDENDS.get(total.code, ()))


def untangle_updates(function: Function) -> None:
    _part_products(function.body)
    remove_dead_code(function)
    _spread_updates(function.body)


def _part_products(region: Region) -> None:
    block, region.ops = region.ops, []
    for op in block:
        updates = _only_updated(op) if _is_products(op) else {}
        stores = [inner for inner in walk([op]) if inner.code is ops.STORE] if updates else []
        if len(updates) == len(stores) > 1:
            region.ops += [_with_only(op, store) for store in stores]
            continue
        for inner in op.regions:
            _part_products(inner)
        region.ops.append(op)


def _is_products(op: Op) -> bool:
    """Whether it is a nest with so little arithmetic that none is worth sharing."""
    if op.code is not ops.FOR or op.results:
        return False
    codes = Counter(inner.code for inner in op.regions[0].walk())
    is_plain = all(code in _OF_PRODUCTS or "F" not in code.typing for code in codes)
    is_pure = all(code.evaluate or code in _OF_PRODUCTS for code in codes)
    return is_plain and is_pure and ops.FOR in codes


def _with_only(nest: Op, kept: Op) -> Op:
    """A copy of `nest` without its other stores."""
    copy = Cloner().op(nest)
    pairs = zip(walk([nest]), walk([copy]), strict=True)
    dropped = {new for old, new in pairs if old.code is ops.STORE and old is not kept}
    for region in [inner for op in walk([copy]) for inner in op.regions]:
        region.ops = [op for op in region.ops if op not in dropped]
    return copy


def _spread_updates(region: Region) -> None:
    block, region.ops = region.ops, []
    for op in block:
        builder = Builder(region, op.location)
        is_long = op.code is ops.FOR and (known_int(op.operands[0]) or _LONG) >= _LONG
        updates = _only_updated(op) if is_long and not escapes([op]) else {}
        if shared := {x: found for x, found in updates.items() if _is_shared(x, found, op)}:
            _privatise(builder, op, shared)
        elif neighbours := [run for found in updates.values() for run in _neighbours(found, op)]:
            _gather(builder, op, neighbours)
        else:
            for inner in op.regions:
                _spread_updates(inner)
            region.ops.append(op)


def _only_updated(loop: Op) -> dict[Value, list[Update]]:
    """The buffers from outside that it does nothing with but add to, in any order."""
    inside = list(walk([loop]))
    accesses = [op for op in inside if op.code in ops.ACCESSES]
    counts = Counter(base for op in accesses for base in bases_of(op.operands[0]))
    found: defaultdict[Value, list[Update]] = defaultdict(list)
    for update in find_updates(loop.regions[0], lambda op: bases_of(op.operands[0])[0]):
        base, *others = bases_of(update.store.operands[0])
        if (
            base.op
            and base.op.code is ops.BUFFER
            and not others
            and update.total.flags & Flags.REASSOC
        ):
            found[base].append(update)
    # A pointer that passes through control flow could hide another access.
    if any(op.regions and any(x.type is PTR for x in op.results) for op in inside):
        return {}
    own = {op.result for op in inside if op.code is ops.BUFFER}
    return {x: each for x, each in found.items() if counts[x] == 2 * len(each) and x not in own}


def _is_shared(buffer: Value, updates: Sequence[Update], loop: Op) -> bool:
    """Whether it is small, and inner loops alone choose its elements."""
    assert buffer.op is not None
    if (known_int(buffer.op.operands[0]) or _LARGEST_SHARED + 1) > _LARGEST_SHARED:
        return False
    inner = {index_of(op) for op in loop.regions[0].walk() if op.code is ops.FOR}
    addresses = [Forms().access(update.store) for update in updates]
    atoms = {value for address in addresses for value in address.distance.atoms()}
    is_linear = all(len(term) == 1 for address in addresses for term in address.distance.terms)
    return (
        is_linear
        and bool(atoms)
        and atoms <= inner
        and len({x.load.result.type for x in updates}) == 1
    )


def _privatise(builder: Builder, loop: Op, shared: Mapping[Value, Sequence[Update]]) -> None:
    body, copies = loop.regions[0], []
    lane = Value(I64)
    for buffer, updates in shared.items():
        assert buffer.op is not None
        type = updates[0].load.result.type
        count = (known_int(buffer.op.operands[0]) or 0) // type.size
        copy = builder.buffer(count * type.size * _LANES)
        with builder.inside(builder.for_(count * _LANES, loop=Loop("element")).regions[0]) as (
            index,
        ):
            builder.store(builder.element(copy, [(index, type.size)]), constant(type, 0))
        copies.append((buffer, copy, type, count))
        for update in updates:
            _move_to_lane(body, update, copy, lane)
    with strip_mined(builder, loop.operands[0], _LANES, loop.attr, loop.operands[1:]) as strip:
        # Only the last strip has a tail, so the lanes are priced as one loop over all items.
        usual = known_int(loop.operands[0]) or loop.attr.estimate
        lanes = builder.for_(strip.length, strip.carried, replace(loop.attr, estimate=usual))
        strip.loop.attr = replace(strip.loop.attr, estimate=1)
        with builder.inside(lanes.regions[0]) as (index, *carried):
            substitute(body.ops, {lane: index})
            builder.yield_(*splice(builder, body, [builder.add(strip.first, index), *carried]))
        builder.yield_(*lanes.results)
    take_results(strip.loop, loop)
    for buffer, copy, type, count in copies:
        with builder.inside(builder.for_(count, loop=Loop("element")).regions[0]) as (index,):
            row = builder.element(copy, [(index, type.size * _LANES)])
            parts = [builder.load(type, row, way * type.size) for way in range(_LANES)]
            place = builder.element(buffer, [(index, type.size)])
            total = by_halves(parts, partial(builder.apply, ops.FADD))
            builder.store(place, added(builder, builder.load(type, place), total))


def _move_to_lane(body: Region, update: Update, copy: Value, lane: Value) -> None:
    distance = Forms().access(update.store).distance
    regions = [body, *(inner for op in body.walk() for inner in op.regions)]
    with before(next(x for x in regions if update.load in x.ops), update.load) as builder:
        size = update.load.result.type.size
        terms = [(x, coefficient * _LANES) for (x,), coefficient in distance.terms.items()]
        place = builder.element(copy, [*terms, (lane, size)])
    for access in (update.load, update.store):
        access.operands, access.attr = (
            (place, *access.operands[1:]),
            Access(distance.offset * _LANES),
        )


def _neighbours(updates: Sequence[Update], loop: Op) -> list[list[tuple[int, Update]]]:
    """Runs of updates that step by one element, and lie a few apart. Each has its distance."""
    body, index, forms = loop.regions[0], index_of(loop), Forms()
    inside = {*body.params, *(value for op in body.walk() for value in op.results)}
    runs: defaultdict[object, list[tuple[int, Update]]] = defaultdict(list)
    finished = []
    for update in sorted(updates, key=lambda update: forms.access(update.store).distance.offset):
        size = update.load.result.type.size
        step, rest = forms.access(update.store).distance.split(index)
        if update.store in body.ops and step == Linear(size) and inside.isdisjoint(rest.atoms()):
            key = Linear(0, rest.terms)
            if runs[key] and rest.offset // size - runs[key][0][0] > _FARTHEST:
                finished.append(runs.pop(key))
            runs[key].append((rest.offset // size, update))
    return [run for run in (*finished, *runs.values()) if len(run) > 1]


def _gather(builder: Builder, loop: Op, runs: Sequence[Sequence[tuple[int, Update]]]) -> None:
    body, count = loop.regions[0], builder.integer(ops.SMAX, loop.operands[0], 0)
    later = Builder(Region(), loop.location)
    for run in runs:
        (first, lowest), span = run[0], run[-1][0] - run[0][0]
        type, length = lowest.load.result.type, builder.add(count, span)
        start = Forms().access(lowest.store)
        zero, terms = constant(type, 0), []
        for distance, update in run:
            terms.append(term := builder.buffer(builder.mul(length, type.size)))
            shift = distance - first
            for at in (*range(shift), *(builder.add(count, n) for n in range(shift, span))):
                builder.store(builder.element(term, [(at, type.size)]), zero)
            with before(body, update.store) as inner:
                place = inner.element(term, [(inner.add(index_of(loop), shift), type.size)])
            update.store.operands, update.store.attr = (place, update.store.moved), Access()
            update.total.operands = tuple(
                zero if x is update.load.result else x for x in update.total.operands
            )
        row = later.offset(start.root, start.distance.split(index_of(loop))[1].build(later))
        trips = later.apply(ops.SELECT, later.integer(ops.SLT, 0, count), length, count)
        with later.inside(later.for_(trips, loop=replace(loop.attr, ways=0)).regions[0]) as (
            index,
        ):
            parts = [later.load(type, later.element(x, [(index, type.size)])) for x in terms]
            place = later.offset(row, later.mul(index, type.size))
            later.store(place, reduce(partial(added, later), [*parts, later.load(type, place)]))
    builder.region.ops += [loop, *later.region.ops]
