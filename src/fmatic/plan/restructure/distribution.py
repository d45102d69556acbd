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

from fmatic.analysis.nesting import walk
from fmatic.ir import ops
from fmatic.ir.builder import saved_type
from fmatic.ir.core import Op, Value, known_int
from fmatic.ir.ops import Effect
from fmatic.ir.types import PTR
from fmatic.plan.nest.band import Nest
from fmatic.plan.schedule.steps import require


class Cut:
    """The operations of a block in parts. `between` says of two neighbours whether they part."""

    def __init__(self, nest: Nest, block: Sequence[Op], between: Callable[[Op, Op], bool]) -> None:
        self.repeatable: dict[Value, Op] = {}
        self.buffers = [op for op in block if op.code is ops.BUFFER]
        self.parts: list[list[Op]] = []
        written = {r.root for r in nest.references.values() if r.stores}
        made: set[Value] = set()
        waiting: list[Op] = []  # pointers that the last part may have to make for itself
        for op in block:
            is_free = op.code.effect is Effect.PURE
            if op.code is ops.LOAD:
                root = nest.references[op].root
                is_free = not any(nest.facts.may_alias(root, other) for other in written)
            # A pointer that went through memory would be new to the analyses.
            if is_free and (made.isdisjoint(op.operands) or op.result.type is PTR):
                self.repeatable[op.result] = op
                if not made.isdisjoint(op.operands):
                    made.add(op.result)
                    waiting.append(op)
            elif op.code is not ops.BUFFER:
                if not self.parts or between(self.parts[-1][-1], op):
                    self.parts.append([])
                    waiting.clear()
                self.parts[-1] += (*waiting, op)
                waiting.clear()
                made.update(op.results)

    def passed(self, ends: Iterable[Value] = ()) -> list[Value]:
        """What one part computes and a later one uses. The last part also uses `ends`."""
        wanted = set().union(*[inputs(part, self.repeatable) for part in self.parts])
        wanted |= inputs(self.parts[-1], self.repeatable, ends) if self.parts else set()
        wanted.difference_update(self.repeatable)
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
