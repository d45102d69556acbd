"""Loop fission with scalar expansion: cuts a body into parts that each get loops of their own.

    for n in block:                       for n in block:
        t = first(n)             →            t[n] = first(n)
        second(n, t)                      for n in block:
                                              second(n, t[n])

A value that passes from one part to another lives in a buffer, with a cell for each point. One that
is cheap to compute again from the indices and from arrays that do not change is computed again.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from fmatic.analysis.nesting import walk
from fmatic.ir import ops
from fmatic.ir.builder import Builder, saved_type
from fmatic.ir.clone import Cloner
from fmatic.ir.core import Op, Region, Value, i64, known_int
from fmatic.ir.loops import strip_mined
from fmatic.ir.ops import Effect
from fmatic.ir.types import PTR
from fmatic.plan.nest.band import Axis, Nest, typical_count
from fmatic.plan.restructure.copying import Copier
from fmatic.plan.schedule.steps import Step, require


class Cut:
    """The operations of a block in parts. `between` says of two neighbours whether they part."""

    def __init__(self, nest: Nest, block: Sequence[Op], between: Callable[[Op, Op], bool]) -> None:
        self.repeatable: dict[Value, Op] = {}
        self.buffers = [op for op in block if op.code is ops.BUFFER]
        self.parts: list[list[Op]] = []
        written = {r.root for r in nest.references.values() if r.stores}
        made: set[Value] = set()
        for op in block:
            is_free = op.code.effect is Effect.PURE
            if op.code is ops.LOAD:
                root = nest.references[op].root
                is_free = not any(nest.facts.may_alias(root, other) for other in written)
            # A pointer that went through memory would be new to the analyses.
            if is_free and (made.isdisjoint(op.operands) or op.result.type is PTR):
                self.repeatable[op.result] = op
                made.update(op.results if not made.isdisjoint(op.operands) else ())
            elif op.code is not ops.BUFFER:
                if not self.parts or between(self.parts[-1][-1], op):
                    self.parts.append([])
                self.parts[-1].append(op)
                made.update(op.results)

    def passed(self, ends: Iterable[Value] = ()) -> list[Value]:
        """What one part computes and a later one uses. The last part also uses `ends`."""
        wanted = set().union(*[inputs(part, self.repeatable) for part in self.parts])
        wanted |= inputs(self.parts[-1], self.repeatable, ends) if self.parts else set()
        return [x for part in self.parts for op in part for x in op.results if x in wanted]

    def cell_sizes(self, values: Iterable[Value]) -> dict[Value, int]:
        """The bytes that each point needs, for the block's own buffers and for these values."""
        sizes = {op.result: known_int(op.operands[0]) or 0 for op in self.buffers}
        require(all(sizes.values()), None, "an array in its body has no fixed size")
        for value in values:
            require(value.type is not PTR, None, "a pointer would have to pass through a buffer")
            sizes[value] = saved_type(value.type).size
        return sizes


def between_nests(first: Op, second: Op) -> bool:
    """A sum stays with what comes before it, and no other loop has company."""
    return first.code is ops.FOR or (second.code is ops.FOR and not second.results)


def inputs(
    part: Sequence[Op], repeatable: dict[Value, Op], more: Iterable[Value] = ()
) -> set[Value]:
    """What a part takes from outside itself, through repeatable operations too."""
    members = list(walk(part))
    pending = [*more, *[value for op in members for value in op.operands]]
    found: set[Value] = set()
    while pending:
        if (value := pending.pop()) not in found:
            found.add(value)
            pending += repeatable[value].operands if value in repeatable else ()
    return found.difference(result for op in members for result in op.results)


def terms_of(loop: Op) -> list[Op]:
    """What a loop that only reads can compute without the values that it carries."""
    body = loop.regions[0]
    if loop.code is not ops.FOR or any(
        op.code not in _HARMLESS and not op.code.evaluate for op in body.walk()
    ):
        return []
    tied, terms = set(body.params[1:]), []
    for op in body.ops[:-1]:
        if any(not tied.isdisjoint(inner.operands) for inner in walk([op])):
            tied.update(op.results)
        else:
            terms.append(op)
    return terms


_HARMLESS = (ops.FOR, ops.IF, ops.YIELD, ops.LOAD)


def check_terms(step: Step, axis: Axis, nest: Nest) -> None:
    loop = axis.loop
    require(loop.results and not axis.ways, step, "it is no loop that adds up its terms in order")
    require(terms_of(loop), step, "it writes to memory, or all that it does depends on its sums")
    require(all(x.type is not PTR for x in _handed_on(loop)), step, "one of its terms is a pointer")


def _handed_on(loop: Op) -> list[Value]:
    terms = terms_of(loop)
    rest = walk(op for op in loop.regions[0].ops if op not in terms)
    used = {value for op in rest for value in op.operands}
    return [result for op in terms for result in op.results if result in used]


def separate_terms(copier: Copier, region: Region, loop: Op, size: int | None) -> None:
    """Fission of an ordered sum: its terms are independent, and so can go in lanes.

    for i in range(n):               for i in range(n):
        s += f(x[i])          →          t[i] = f(x[i])
                                     for i in range(n):
                                         s += t[i]

    With a `size`, that happens to each strip.
    """
    builder, body = Builder(Region(), loop.location), loop.regions[0]
    terms, handed = terms_of(loop), _handed_on(loop)
    count, *initial = loop.operands
    attr = replace(loop.attr, estimate=size) if size else loop.attr
    room = size or known_int(count) or builder.integer(ops.SMAX, count, 0)
    sizes = {value: saved_type(value.type).size for value in handed}
    buffers = {value: builder.buffer(builder.mul(room, each)) for value, each in sizes.items()}

    def part(first: Value, length: Value, carried: Sequence[Value], block: list[Op]) -> Op:
        made = builder.for_(length, carried, attr)
        with builder.inside(made.regions[0]) as (index, *params):
            given = builder.add(first, index), *params
            cloner = Cloner(dict(zip(body.params, given, strict=False)))
            cells = {x: builder.element(buffers[x], [(index, sizes[x])]) for x in handed}
            for value in handed if carried else ():
                cloner.values[value] = builder.restore(value.type, cells[value])
            builder.region.ops += map(cloner.op, block)
            for value in () if carried else handed:
                builder.save(cells[value], cloner.values[value])
        copier.origins.update(
            {copy: original for original, copy in cloner.targets.items()} | {made: loop}
        )
        return made

    def both(first: Value, length: Value, carried: Sequence[Value]) -> Op:
        part(first, length, (), terms)
        return part(first, length, carried, [op for op in body.ops if op not in terms])

    if size is None:
        whole = both(i64(0), count, initial)
    else:
        with strip_mined(builder, count, size, loop.attr, initial) as strip:
            builder.yield_(*both(strip.first, strip.length, strip.carried).results)
        whole = strip.loop
        copier.plain[whole] = max(typical_count(loop) / size, 1)
    whole.take_over(loop.results)
    at = region.ops.index(loop)
    region.ops[at : at + 1] = builder.region.ops
