"""Computes again what a loop only hands from one iteration to the next (a first-order recurrence).

    p = 0                          a[0] = b[0] + 0
    for i in range(n):        →    for i in range(1, n):
        a[i] = b[i] + p                a[i] = b[i] + b[i - 1]
        p = b[i]

The iterations are then independent. The first has no earlier one, and is peeled.
"""

from __future__ import annotations

from collections.abc import Sequence

from fmatic.analysis.dependence import Dependences
from fmatic.analysis.reductions import reductions
from fmatic.ir import ops
from fmatic.ir.builder import Builder
from fmatic.ir.clone import Cloner
from fmatic.ir.core import Function, Op, Value, i64, known_int
from fmatic.opt.loops.editing import instead_of, paste, take_results
from fmatic.opt.loops.rounds import transform_loops
from fmatic.opt.loops.structure import WORTH_A_LOOP, float_work, has_loops, is_pure, runs_to_end

_LONGEST_DELAY = 3  # iterations, each of which takes a round
_FEWEST = 16  # iterations, that pay for a peeled one


def recompute_delays(function: Function) -> bool:
    return transform_loops(function, _recompute, rounds=_LONGEST_DELAY)


def _recompute(loop: Op, analysis: Dependences) -> bool:
    body, (count, *initial) = loop.regions[0], loop.operands
    if not loop.results or has_loops(body) or (known_int(count) or _FEWEST) < _FEWEST:
        return False
    index, *carried = body.params
    later = body.ops[-1].operands
    if body.ops[-1].code is not ops.YIELD or not runs_to_end(loop):
        return False
    found = {slot: _recipe(value, loop, analysis) for slot, value in enumerate(later)}
    recipes = {slot: recipe for slot, recipe in found.items() if recipe or later[slot] is index}
    # Nothing is gained while any other value or any store ties the iterations together.
    others = [(x, later[slot]) for slot, x in enumerate(reductions(loop)) if slot not in recipes]
    is_free = all((x and x.reorderable) or value in carried for x, value in others)
    if not recipes or not is_free or analysis.carried_by(loop):
        return False

    def as_after(builder: Builder, iteration: Value, kept: Sequence[Value]) -> list[Value]:
        """All that is carried out of an iteration, given what has no recipe."""
        cloner, needed, rest = (
            Cloner({index: iteration}),
            set().union(*recipes.values()),
            iter(kept),
        )
        builder.region.ops += [cloner.op(op) for op in body.ops if op in needed]
        return [cloner.values[x] if n in recipes else next(rest) for n, x in enumerate(later)]

    def run(builder: Builder, arguments: Sequence[Value]) -> list[Value]:
        return [x for n, x in enumerate(paste(builder, body, arguments)) if n not in recipes]

    with instead_of(analysis.nesting.home[loop], loop) as builder:
        choice = builder.if_(builder.integer(ops.SLT, 0, count))
        take_results(choice, loop)
        with builder.inside(choice.regions[0]):
            first, last = run(builder, [i64(0), *initial]), builder.sub(count, 1)

            def step(before: Value, kept: Sequence[Value]) -> list[Value]:
                return run(builder, [builder.add(before, 1), *as_after(builder, before, kept)])

            builder.yield_(*as_after(builder, last, builder.counted(last, first, step, loop.attr)))
        with builder.inside(choice.regions[1]):
            builder.yield_(*initial)
    return True


def _recipe(value: Value, loop: Op, analysis: Dependences) -> set[Op]:
    """The few operations that give `value` from the index and from unchanging memory; or none."""
    body = loop.regions[0]
    written = {f.root for f in analysis.footprints(body.walk()) if f.writes}
    recipe: set[Op] = set()
    pending = [value]
    while pending:
        value = pending.pop()
        if value in body.params[1:]:
            return set()
        if (op := value.op) is None or op in recipe or not analysis.nesting.inside(value, loop):
            continue
        if op.code is ops.LOAD:
            root = analysis.footprint(op).root
            if any(analysis.may_alias(root, other, loop) for other in written):
                return set()
        elif not is_pure(op):
            return set()
        recipe.add(op)
        pending += op.operands
    return recipe if float_work(recipe) < WORTH_A_LOOP else set()
