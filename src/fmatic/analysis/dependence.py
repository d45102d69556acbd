"""Whether two different iterations of a loop may touch the same memory, one of them writing.

Every answer of "no" is a proof, from the promise of `element` or from the addresses' ranges.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator
from functools import cached_property
from math import gcd
from typing import TYPE_CHECKING

from fmatic.analysis.aliasing import Aliasing
from fmatic.analysis.linear import Forms, Linear, Term, atom
from fmatic.analysis.nesting import Nesting, index_of, is_disjoint
from fmatic.ir import ops
from fmatic.ir.core import Function, Op, Value, known_int
from fmatic.ir.ops import Effect
from fmatic.late import Late

if TYPE_CHECKING:
    from fmatic.analysis import ranges as ranging
else:
    ranging = Late("fmatic.analysis.ranges")

_MOST_CASES = 2048  # of two accesses from one root


class Dependence:
    """Two operations, perhaps the same one, that tie the iterations of a loop together."""

    __slots__ = ("first", "reason", "second")

    def __init__(self, first: Op, second: Op, reason: str) -> None:
        self.first = first
        self.second = second
        self.reason = reason  # a sentence for users


class Footprint:
    """The bytes that one memory operation touches. A gather or scatter has no `size`."""

    __slots__ = ("distance", "op", "root", "shape", "size", "type", "writes")

    def __init__(self, op: Op, forms: Forms) -> None:
        address = forms.access(op)
        self.op = op
        self.root = address.root
        self.distance = address.distance
        self.writes = op.code.effect is Effect.WRITE
        self.type = op.moved.type
        self.size = 0 if op.code in (ops.GATHER, ops.SCATTER) else self.type.size
        self.shape = frozenset(self.distance.terms.items()), self.size  # all but the offset


class Sweep:
    """All runs of an access during one run of `scope`, told apart by `index` if there is one."""

    __slots__ = ("footprint", "index", "own_axes", "scope")

    def __init__(self, footprint: Footprint, scope: Op, index: Value | None = None) -> None:
        self.footprint = footprint
        self.scope = scope
        self.index = index
        self.own_axes: set[Hashable] | None = None  # once they have been looked for


def is_opaque(op: Op) -> bool:
    """Whether `op` has effects on memory that no footprint describes."""
    effect = op.code.effect
    return effect is Effect.CALL or (effect in (Effect.READ, Effect.WRITE) and op.attr.volatile)


class Dependences:
    """Answers hold while the function stays as it was."""

    def __init__(self, function: Function, forms: Forms | None = None) -> None:
        self.function = function
        self.forms = forms or Forms()
        self.nesting = Nesting(function)
        self._footprints: dict[Op, Footprint] = {}

    @cached_property
    def ranges(self) -> ranging.Ranges:
        return ranging.Ranges(self.nesting, self.forms)

    def footprint(self, op: Op) -> Footprint:
        found = self._footprints.get(op)
        if found is None:
            found = self._footprints[op] = Footprint(op, self.forms)
        return found

    def footprints(self, among: Iterable[Op]) -> list[Footprint]:
        return [self.footprint(op) for op in among if op.code.effect in (Effect.READ, Effect.WRITE)]

    def carried_by(self, loop: Op, within: Op | None = None) -> Dependence | None:
        """What ties two iterations of `loop` in one iteration of the loops around it, if anything.

        With `within`, an enclosing `for`, the two may lie anywhere in one run of that.
        """
        inside = list(loop.regions[0].walk())
        for op in inside:
            if is_opaque(op):
                what = "a call" if op.code.effect is Effect.CALL else "a volatile access"
                return Dependence(op, op, f"{what}{_place(op)} has to keep its order")
        if within is None and known_int(loop.operands[0]) in (0, 1):
            return None
        return self.between(self.sweeps(self.footprints(inside), loop, within))

    def sweeps(
        self, footprints: list[Footprint], loop: Op, within: Op | None = None
    ) -> list[Sweep]:
        """Accesses of `loop` by its index, but for those to buffers that an iteration makes."""
        index = index_of(loop)
        return [
            Sweep(footprint, within or loop, index)
            for footprint in footprints
            if not (is_buffer(footprint.root) and self.nesting.inside(footprint.root, loop))
        ]

    def between(self, ones: list[Sweep], others: list[Sweep] | None = None) -> Dependence | None:
        """A collision with a write in it, between two lists or else within one."""
        firsts = _by_root(ones)
        seconds = firsts if others is None else _by_root(others)
        for left in firsts.values():
            for right in seconds.values():
                pair = next(_pairs(left, right, both_ways=others is not None), None)
                if pair is None:
                    continue
                a, b = pair
                if a.footprint.root is b.footprint.root:
                    found = self._within_root(left, right)
                else:
                    at = a.scope if a.scope is b.scope else self.nesting.common(a.scope, b.scope)
                    overlap = self.may_alias(a.footprint.root, b.footprint.root, at)
                    found = self._dependence(a, b) if overlap else None
                if found is not None:
                    return found
        return None

    def _within_root(self, left: list[Sweep], right: list[Sweep]) -> Dependence | None:
        if set.intersection(*map(self._own_axes, left if left is right else left + right)):
            return None
        cleared: set[Hashable] = set()
        for a, b in _pairs(left, right, both_ways=left is not right):
            x, y = a.footprint, b.footprint
            homes = self.nesting.home[x.op], self.nesting.home[y.op]
            case: Hashable = x.shape, y.shape, x.distance.offset - y.distance.offset, homes
            if case in cleared:
                continue
            if not x.size or not y.size or self.nesting.inside(x.root, a.scope):
                return self._dependence(a, b)
            pair = _Pair(self.ranges, a, b)
            if not pair.apart(x.distance, x.size, y.distance, y.size):
                if not any(pair.apart(f, 1, g, 1) for f, g in self._subscripts(a, b)):
                    return self._dependence(a, b)
                case = x, y  # its subscripts say nothing of other accesses
            cleared.add(case)
            if len(cleared) > _MOST_CASES:
                return Dependence(x.op, y.op, "the loop has too many accesses to compare")
        return None

    def _own_axes(self, sweep: Sweep) -> set[Hashable]:
        """Axes on which the subscript moves with the index alone. A shared one parts two sweeps."""
        if sweep.own_axes is not None:
            return sweep.own_axes
        found = sweep.own_axes = set[Hashable]()
        if sweep.index is None:
            return found
        array, subscripts = self._element(sweep)
        for axis, subscript in enumerate(subscripts):
            step, rest = subscript.split(sweep.index)
            if step.offset and not step.terms and not self.nesting.varies(rest, sweep.scope):
                found.add((array, axis, step.offset, rest))
        return found

    def _dependence(self, a: Sweep, b: Sweep) -> Dependence:
        name = (self.nesting.loops[a.index] if a.index else a.scope).attr.name
        return Dependence(a.footprint.op, b.footprint.op, _reason(a.footprint, b.footprint, name))

    def may_alias(self, a: Value, b: Value, at: Op | None) -> bool:
        """Whether a byte written from one root may be reached from the other, inside `at`."""
        if a is b:
            return True
        if self._is_unique(a) and self._is_unique(b):
            return False
        around = (at, *self.nesting.around(at)) if at else ()
        disjoint = any(map(is_disjoint, around))
        return self._aliasing.may_share(a, b, disjoint=disjoint)

    def _is_unique(self, root: Value) -> bool:
        return root in self.function.noalias or is_buffer(root)

    @cached_property
    def _aliasing(self) -> Aliasing:
        return Aliasing(self.function)

    def _subscripts(self, a: Sweep, b: Sweep) -> Iterable[tuple[Linear, Linear]]:
        """The two accesses' subscripts axis by axis, where `element` promises that they decide."""
        (array, ones), (other, others) = self._element(a), self._element(b)
        return zip(ones, others, strict=True) if array == other else ()

    def _element(self, sweep: Sweep) -> tuple[Hashable, list[Linear]]:
        """What names the array that one whole element is taken from, and the subscripts."""
        footprint, forms = sweep.footprint, self.forms
        op = footprint.op.operands[0].op
        if op is None or op.code is not ops.ELEMENT or footprint.type.lanes > 1:
            return None, []
        layout = (forms.pointer(op.operands[0]).distance, *map(forms.integer, op.operands[2::2]))
        if any(self.nesting.varies(form, sweep.scope) for form in (atom(footprint.root), *layout)):
            return None, []
        array = layout, footprint.type, footprint.op.attr.offset
        return array, list(map(forms.integer, op.operands[1::2]))


def is_buffer(value: Value) -> bool:
    return value.op is not None and value.op.code is ops.BUFFER


def _by_root(sweeps: list[Sweep]) -> dict[Value, list[Sweep]]:
    found: dict[Value, list[Sweep]] = {}
    for sweep in sweeps:
        found.setdefault(sweep.footprint.root, []).append(sweep)
    return found


def _pairs(left: list[Sweep], right: list[Sweep], both_ways: bool) -> Iterator[tuple[Sweep, Sweep]]:
    """Each pair whose first writes, and with `both_ways` those of which only the second does."""
    for a in left:
        if a.footprint.writes:
            yield from ((a, b) for b in right)
    for b in right if both_ways else ():
        if b.footprint.writes:
            yield from ((a, b) for a in left if not a.footprint.writes)


class _Pair:
    """Compares a position `f` of one sweep, `m` wide, with a position `g` of another, `n` wide."""

    def __init__(self, ranges: ranging.Ranges, a: Sweep, b: Sweep) -> None:
        self.ranges = ranges
        self.a = a
        self.b = b

    def apart(self, f: Linear, m: int, g: Linear, n: int) -> bool:
        if self._steps_clear(f, m, g, n) or self._interleaved(f, m, g, n):
            return True
        reach = self._reach(f, m, g, n)
        if any(self._holds(overlap.scaled(-1)) for overlap in reach):
            return True
        # Where what a row's stride leaves over stays within one row, only that part can differ.
        strides = [*self._strides(f), *self._rows_between(f, g, m)]
        for stride in sorted(strides, key=_magnitude, reverse=True):
            u, v = _without_multiples(f, stride), _without_multiples(g, stride)
            if not stride.terms:
                rows = (2 * (u.offset - v.offset) + stride.offset) // (2 * stride.offset)
                u -= stride.scaled(rows)
            if self._covers(stride, self._reach(u, m, v, n)):
                return self.apart(u, m, v, n)
        return False

    def _steps_clear(self, f: Linear, m: int, g: Linear, n: int) -> bool:
        """Whether one step of the index passes everything that an iteration touches."""
        if self.a.index is None or self.b.index is None:
            return False
        (step, f), (other, g) = f.split(self.a.index), g.split(self.b.index)
        if step != other or step == Linear() or self.ranges.varies(step, self.a.scope):
            return False
        return self._covers(step, self._reach(f, m, g, n))

    def _interleaved(self, f: Linear, m: int, g: Linear, n: int) -> bool:
        """The test by greatest common divisor."""
        fixed, period = Linear(), 0
        for form, sweep, sign in ((f, self.a, 1), (g, self.b, -1)):
            moving = self._moving(form, sweep)
            period = gcd(period, *moving.values())
            fixed += (form - Linear(0, moving)).scaled(sign)
        period = gcd(period, *fixed.terms.values())
        return period > 0 and n <= fixed.offset % period <= period - m

    def _reach(self, f: Linear, m: int, g: Linear, n: int) -> tuple[Linear, ...]:
        """How far each range may run past the start of the other; nothing if that is unknown."""
        x = self.ranges.extent(f, self.a.footprint.op, self.a.scope)
        y = x and self.ranges.extent(g, self.b.footprint.op, self.b.scope)
        return (x.high + Linear(m) - y.low, y.high + Linear(n) - x.low) if x and y else ()

    def _covers(self, step: Linear, reach: tuple[Linear, ...]) -> bool:
        return bool(reach) and any(
            all(self._holds(step.scaled(sign) - overlap) for overlap in reach) for sign in (1, -1)
        )

    def _holds(self, form: Linear) -> bool:
        first, second = self.a.footprint.op, self.b.footprint.op
        if self.ranges.nonnegative(form, first):
            return True
        return second is not first and self.ranges.nonnegative(form, second)

    def _moving(self, form: Linear, sweep: Sweep) -> dict[Term, int]:
        inside = self.ranges.nesting.inside
        return {
            term: coefficient
            for term, coefficient in form.terms.items()
            if any(inside(value, sweep.scope) for value in term)
        }

    def _strides(self, form: Linear) -> list[Linear]:
        """The fixed factor of each moving term."""
        inside, found = self.ranges.nesting.inside, []
        for term, coefficient in self._moving(form, self.a).items():
            found.append(_stride([v for v in term if not inside(v, self.a.scope)], coefficient))
        return list(dict.fromkeys(found))

    def _rows_between(self, f: Linear, g: Linear, size: int) -> list[Linear]:
        """The stride of two rows that outer loops choose, such as `a[i * n]` and `a[k * n]`."""
        loops, found = self.ranges.nesting.loops, []
        for term, coefficient in (f - g).terms.items():
            factors = [value for value in term if value not in loops]
            is_row = len(factors) == len(term) - 1 and (factors or abs(coefficient) > size)
            is_row = is_row and not (term in f.terms and term in g.terms)
            if is_row and not self.ranges.varies(Linear(0, {term: 1}), self.a.scope):
                found.append(_stride(factors, coefficient))
        return found[:1]


def _stride(factors: list[Value], coefficient: int) -> Linear:
    return Linear(0, {tuple(factors): abs(coefficient)}) if factors else Linear(abs(coefficient))


def _magnitude(stride: Linear) -> tuple[int, int]:
    factors, size = next(iter(stride.terms.items()), ((), stride.offset))
    return len(factors), size


def _without_multiples(form: Linear, stride: Linear) -> Linear:
    """Drops the terms that `stride`, a single product or a number, divides."""
    factors, size = next(iter(stride.terms.items()), ((), stride.offset))
    kept = {
        term: coefficient
        for term, coefficient in form.terms.items()
        if coefficient % size or any(term.count(v) < factors.count(v) for v in factors)
    }
    return Linear(form.offset, kept)


def _place(op: Op) -> str:
    return f" at {op.location}" if op.location else ""


def _reason(x: Footprint, y: Footprint, name: str) -> str:
    write, other = (x, y) if x.writes else (y, x)
    store = f"the store{_place(write.op)}"
    if write is other:
        return f"{store} may write the same element for two values of `{name}`"
    access = f"the {'store' if other.writes else 'load'}{_place(other.op)}"
    if write.root is not other.root:
        return f"the array of {store} may overlap that of {access}"
    return f"{store} may write what {access} touches for another value of `{name}`"
