"""The test in front of a versioned loop."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import partial, reduce

from fmatic.analysis.linear import Linear, atom
from fmatic.analysis.ranges import Clause
from fmatic.ir import ops
from fmatic.ir.builder import Builder
from fmatic.ir.core import TRUE, Region, Value
from fmatic.ir.errors import Location
from fmatic.opt.loops.checks.invariants import Path

_SAFE_BITS = 62
_USEFUL_BITS = 12  # a guard that passes only smaller values would seldom pass
_MODEST_BITS = 31  # so that the product of two cannot wrap


def can_test(form: Linear) -> bool:
    """Whether a guard can compute `form` exactly for values of a useful size."""
    is_near = abs(form.offset) <= 1 << _SAFE_BITS
    return is_near and all(bits >= _USEFUL_BITS for _, bits in _rooms(form))


def _rooms(form: Linear) -> Iterator[tuple[Value, int]]:
    """If each value fits its number of bits and a sign, the terms' sum is under 2**62."""
    spare = _SAFE_BITS - len(form.terms).bit_length()
    for term, coefficient in form.terms.items():
        for value in term:
            yield value, (spare - abs(coefficient).bit_length()) // len(term)


class Guard:
    """Gathers requirements. It bounds the values that it computes with, so that it never wraps."""

    def __init__(self, location: Location | None) -> None:
        self.builder = Builder(Region(), location)
        self._condition: Value = TRUE
        self._tested: set[Value] = set()
        self._modest: set[Value] = set()
        self._clauses: dict[Path, dict[frozenset[Linear], Clause]] = defaultdict(dict)
        self._values: dict[Path, dict[tuple[Value, bool], None]] = defaultdict(dict)

    def require(self, condition: Value) -> None:
        if condition not in self._tested:
            self._tested.add(condition)
            self._condition = self._all([self._condition, condition])

    def require_on(self, path: Path, clauses: Iterable[Clause], values: Path = ()) -> None:
        """Needed only where `path` is taken. Of forms a number apart, the least is kept."""
        self._values[path].update(dict.fromkeys(values))
        wanted = self._clauses[path]
        for clause in clauses:
            key = frozenset(clause if clause[1:] else [Linear(0, clause[0].terms)])
            if key not in wanted or clause[0].offset < wanted[key][0].offset:
                wanted[key] = clause

    def require_modest(self, value: Value) -> None:
        if value not in self._modest:
            self._modest.add(value)
            self.require(self._fits(value, _MODEST_BITS))

    def positive_part(self, form: Linear) -> Linear:
        return atom(self.builder.integer(ops.SMAX, form.build(self.builder), 0))

    def condition(self) -> Value:
        """Whether all that was required so far holds."""
        for path, clauses in self._clauses.items():
            tests = [self._as(value, holds) for value, holds in self._values[path]]
            room: dict[Value, int] = {}
            for clause in clauses.values():
                tests.append(self._any([self._test(form, room) for form in clause]))
            tests += [self._fits(v, bits) for v, bits in room.items() if v.type.bits > bits + 1]
            if tests:
                avoided = [self._as(value, not holds) for value, holds in path]
                self.require(self._any([*avoided, self._all(tests)]))
        self._clauses.clear()
        self._values.clear()
        return self._condition

    def _as(self, condition: Value, holds: bool) -> Value:
        return condition if holds else self.builder.invert(condition)

    def _all(self, conditions: list[Value]) -> Value:
        found = [condition for condition in conditions if condition is not TRUE]
        return reduce(partial(self.builder.apply, ops.AND), found) if found else TRUE

    def _any(self, conditions: list[Value]) -> Value:
        return reduce(partial(self.builder.apply, ops.OR), conditions)

    def _fits(self, value: Value, bits: int) -> Value:
        shifted = self.builder.add(atom(value).build(self.builder), 1 << bits)
        return self.builder.integer(ops.ULT, shifted, 2 << bits)

    def _test(self, form: Linear, room: dict[Value, int]) -> Value:
        builder = self.builder
        gains = Linear(0, {term: c for term, c in form.terms.items() if c > 0})
        losses = gains - form
        if not gains.terms:
            gains, losses = Linear(form.offset), Linear(0, losses.terms)
        if not (gains.is_bare and losses.is_bare):
            for value, bits in _rooms(form):
                room[value] = min(room.get(value, 64), bits)
        return builder.apply(ops.SLE, losses.build(builder), gains.build(builder))
