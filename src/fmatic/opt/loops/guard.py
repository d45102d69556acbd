"""The test in front of a versioned loop."""

from __future__ import annotations

from collections.abc import Iterable
from functools import reduce

from fmatic.analysis.linear import Linear, atom
from fmatic.analysis.ranges import Clause
from fmatic.ir import ops
from fmatic.ir.builder import Builder
from fmatic.ir.core import TRUE, Region, Value
from fmatic.ir.errors import Location

_SAFE_BITS = 62


def can_test(form: Linear) -> bool:
    """Whether a guard can compute `form` exactly for values of a useful size."""
    return abs(form.offset) <= 1 << _SAFE_BITS and _room(form) >= 12


def _room(form: Linear) -> int:
    """If each value in it fits this many bits and a sign, the terms' sum is under 2**62."""
    spare = _SAFE_BITS - len(form.terms).bit_length()
    return min(
        ((spare - abs(c).bit_length()) // len(term) for term, c in form.terms.items()), default=64
    )


class Guard:
    """Gathers requirements. It bounds the values that it computes with, so that it never wraps."""

    def __init__(self, location: Location | None) -> None:
        self.builder = Builder(Region(), location)
        self._condition: Value = TRUE
        self._tested: set[Value] = set()
        self._clauses: dict[frozenset[Linear], Clause] = {}

    def require(self, condition: Value) -> None:
        if condition not in self._tested:
            self._tested.add(condition)
            first = self._condition is TRUE
            self._condition = (
                condition if first else self.builder.apply(ops.AND, self._condition, condition)
            )

    def require_clauses(self, clauses: Iterable[Clause]) -> None:
        """Of single forms that differ by a number, only the least is kept."""
        for clause in clauses:
            key = frozenset(clause if clause[1:] else [Linear(0, clause[0].terms)])
            if key not in self._clauses or clause[0].offset < self._clauses[key][0].offset:
                self._clauses[key] = clause

    def positive_part(self, form: Linear) -> Linear:
        return atom(self.builder.integer(ops.SMAX, form.build(self.builder), 0))

    def condition(self) -> Value:
        """Whether all that was required so far holds."""
        builder, room = self.builder, dict[Value, int]()
        for clause in self._clauses.values():
            tests = [self._test(form, room) for form in clause]
            self.require(reduce(lambda a, b: builder.apply(ops.OR, a, b), tests))
        self._clauses.clear()
        for value, bits in room.items():
            if value.type.bits > bits + 1:
                shifted = builder.add((atom(value)).build(builder), 1 << bits)
                self.require(builder.integer(ops.ULT, shifted, 2 << bits))
        return self._condition

    def _test(self, form: Linear, room: dict[Value, int]) -> Value:
        builder = self.builder
        gains = Linear(0, {term: c for term, c in form.terms.items() if c > 0})
        losses = gains - form
        if not gains.terms:
            gains, losses = Linear(form.offset), Linear(0, losses.terms)
        if not (_is_bare(gains) and _is_bare(losses)):
            for value in form.atoms():
                room[value] = min(room.get(value, 64), _room(form))
        return builder.apply(ops.SLE, losses.build(builder), gains.build(builder))


def _is_bare(form: Linear) -> bool:
    return not form.terms or form == atom(next(form.atoms()))
