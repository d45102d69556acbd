"""Rematerialisation of a long temporary array: computes each element again, where it is read.

    for i in range(n):                     for i in range(n):
        t[i] = exp(x[i]); s += t[i]   →        s += exp(x[i])
    for i in range(n):                     for i in range(n):
        y[i] = t[i] / s                        y[i] = exp(x[i]) / s

Fusion cannot do that, since the second loop waits for the first one's sum. It pays on a GPU, which
does dozens of operations in the time that it takes to move one element.
"""

from __future__ import annotations

from collections.abc import Sequence

from fmatic.analysis.dependence import Dependences, Footprint, is_buffer, is_opaque
from fmatic.analysis.linear import Linear
from fmatic.analysis.nesting import escapes, index_of, walk
from fmatic.ir import ops
from fmatic.ir.clone import Cloner
from fmatic.ir.core import Function, Op, Value, known_int
from fmatic.ir.ops import Effect
from fmatic.ir.types import PTR
from fmatic.opt.loops.editing import substitute

_SHORT = 64  # elements, which may stay in registers
_MOST_REPEATED = 32  # operations


def recompute_temporaries(function: Function) -> bool:
    """Takes one array. The store goes, and `simplify` then drops what is left of it."""
    if not any(op.code is ops.BUFFER for op in function.body.walk()):
        return False
    analysis, accesses = Dependences(function), dict[Value, list[Footprint]]()
    for footprint in analysis.footprints(function.body.walk()):
        accesses.setdefault(footprint.root, []).append(footprint)
    escaping = {
        analysis.forms.pointer(value).root
        for op in function.body.walk()
        for value in op.operands[op.code in (ops.ELEMENT, ops.OFFSET, ops.LOAD, ops.STORE) :]
        if value.type is PTR
    }
    return any(
        is_buffer(root) and root not in escaping and _recompute(first, others, analysis)
        for root, (first, *others) in accesses.items()
    )


def _recompute(store: Footprint, loads: Sequence[Footprint], analysis: Dependences) -> bool:
    nesting, producer = analysis.nesting, analysis.nesting.parent[store.op]
    if not store.writes or producer is None or producer.code is not ops.FOR or escapes([producer]):
        return False
    run = nesting.home[producer].ops
    later = run[run.index(producer) + 1 :]
    consumers = [next((x for x in nesting.around(f.op) if x in later), None) for f in loads]
    step, rest = store.distance.split(index_of(producer))
    if (
        (known_int(producer.operands[0]) or _SHORT + 1) <= _SHORT
        or step.terms
        or abs(step.offset) < store.size
        or analysis.ranges.varies(rest, producer)
        or not all(
            x and _reads_alike(f, x, store, producer) for f, x in zip(loads, consumers, strict=True)
        )
    ):
        return False
    last = max((run.index(consumer) for consumer in consumers if consumer), default=0)
    recipe = _recipe(store.op, producer, run[run.index(producer) : last + 1], analysis)
    if recipe is None or not loads:
        return False
    for load, consumer in zip(loads, consumers, strict=True):
        assert consumer is not None
        cloner, home = Cloner({index_of(producer): index_of(consumer)}), nesting.home[load.op].ops
        home[home.index(load.op) : home.index(load.op) + 1] = map(cloner.op, recipe)
        substitute([consumer], {load.op.result: cloner.mapped([store.op.moved])[0]})
    producer.regions[0].ops.remove(store.op)
    return True


def _reads_alike(load: Footprint, consumer: Op, store: Footprint, producer: Op) -> bool:
    """Whether each iteration reads what the producer's iteration of that number stored."""
    if consumer.code is not ops.FOR or consumer.operands[0] is not producer.operands[0]:
        return False
    places: list[tuple[Linear, Linear]] = [
        load.distance.split(index_of(consumer)),
        store.distance.split(index_of(producer)),
    ]
    return not load.writes and load.type is store.type and places[0] == places[1]


def _recipe(store: Op, producer: Op, span: Sequence[Op], analysis: Dependences) -> list[Op] | None:
    """The operations that make the stored value, if they give the same anywhere in `span`."""
    body, wanted, recipe = producer.regions[0], {store.moved}, list[Op]()
    written = {f.root for f in analysis.footprints(walk(span)) if f.writes}
    for op in reversed(body.ops):
        if wanted.intersection(op.results):
            if op.code is ops.LOAD:
                root = analysis.footprint(op).root
                if any(analysis.may_alias(root, other, None) for other in written):
                    return None
            elif op.code.effect is not Effect.PURE:
                return None
            wanted.update(op.operands)
            recipe.insert(0, op)
    is_free = wanted.isdisjoint(body.params[1:]) and not any(map(is_opaque, walk(span)))
    return recipe if is_free and len(recipe) <= _MOST_REPEATED else None
