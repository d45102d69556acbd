"""Whether two different iterations of a loop may touch the same memory, one of them writing.

Every answer of "no" is a proof, from the promise of `element` or from the addresses' ranges.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import cached_property
from math import gcd

from fmatic.analysis.aliasing import Aliasing
from fmatic.analysis.linear import Forms, Linear, Term
from fmatic.analysis.nesting import Nesting
from fmatic.analysis.ranges import Ranges
from fmatic.ir import ops
from fmatic.ir.core import Function, Op, Value, known_int
from fmatic.ir.ops import Effect

_MOST_PAIRS = 4096


class Dependence:
    """Two operations, perhaps the same one, that tie the iterations of a loop together."""

    __slots__ = ("first", "reason", "second")

    def __init__(self, first: Op, second: Op, reason: str) -> None:
        self.first = first
        self.second = second
        self.reason = reason  # a sentence for users


class Footprint:
    """The bytes that one memory operation touches. A gather or scatter has no `size`."""

    __slots__ = ("distance", "op", "root", "size", "type", "writes")

    def __init__(self, op: Op, forms: Forms) -> None:
        address = forms.access(op)
        self.op = op
        self.root = address.root
        self.distance = address.distance
        self.writes = op.code.effect is Effect.WRITE
        self.type = (op.operands[1] if self.writes else op.result).type
        self.size = 0 if op.code in (ops.GATHER, ops.SCATTER) else self.type.size


class Sweep:
    """All runs of an access during one run of `scope`, told apart by `index` if there is one."""

    __slots__ = ("footprint", "index", "scope")

    def __init__(self, footprint: Footprint, scope: Op, index: Value | None = None) -> None:
        self.footprint = footprint
        self.scope = scope
        self.index = index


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
        self.ranges = Ranges(self.nesting, self.forms)
        self._footprints: dict[Op, Footprint] = {}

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
        index = loop.regions[0].params[0]
        return [
            Sweep(footprint, within or loop, index)
            for footprint in footprints
            if not (is_buffer(footprint.root) and self.nesting.inside(footprint.root, loop))
        ]

    def between(self, ones: list[Sweep], others: list[Sweep] | None = None) -> Dependence | None:
        """A collision with a write in it, between two lists or else within one."""
        for count, (a, b) in enumerate(_pairs(ones, others)):
            first, second = a.footprint.op, b.footprint.op
            if count > _MOST_PAIRS:
                return Dependence(first, second, "the loop has too many accesses to compare")
            if self.collide(a, b):
                name = self.nesting.loops[a.index].attr.name if a.index else a.scope.attr.name
                return Dependence(first, second, _reason(a.footprint, b.footprint, name))
        return None

    def collide(self, a: Sweep, b: Sweep) -> bool:
        """Whether the two may share a byte: at different indices, or at all if they have none."""
        x, y = a.footprint, b.footprint
        if x.root is not y.root:
            shared = a.scope if a.scope is b.scope else self.nesting.common(a.scope, b.scope)
            return self.may_alias(x.root, y.root, shared)
        if not x.size or not y.size or self.nesting.inside(x.root, a.scope):
            return True
        pair = _Pair(self.ranges, a, b)
        return not (
            any(pair.apart(f, 1, g, 1) for f, g in self._subscripts(a, b))
            or pair.apart(x.distance, x.size, y.distance, y.size)
        )

    def may_alias(self, a: Value, b: Value, at: Op | None) -> bool:
        """Whether a byte written from one root may be reached from the other, inside `at`."""
        if a is b:
            return True
        if self._is_unique(a) and self._is_unique(b):
            return False
        around = (at, *self.nesting.around(at)) if at else ()
        disjoint = any(op.code is ops.FOR and op.attr.disjoint for op in around)
        return self._aliasing.may_share(a, b, disjoint=disjoint)

    def _is_unique(self, root: Value) -> bool:
        return root in self.function.noalias or is_buffer(root)

    @cached_property
    def _aliasing(self) -> Aliasing:
        return Aliasing(self.function)

    def _subscripts(self, a: Sweep, b: Sweep) -> Iterator[tuple[Linear, Linear]]:
        """The two accesses' subscripts axis by axis, where `element` promises that they decide."""
        x, y, forms = a.footprint, b.footprint, self.forms
        one, other = x.op.operands[0].op, y.op.operands[0].op
        if one is None or other is None or not (one.code is other.code is ops.ELEMENT):
            return
        if x.type is not y.type or x.type.lanes > 1 or x.op.attr.offset != y.op.attr.offset:
            return
        base = forms.pointer(one.operands[0]).distance
        strides = list(map(forms.integer, one.operands[2::2]))
        if base != forms.pointer(other.operands[0]).distance:
            return
        if strides != list(map(forms.integer, other.operands[2::2])):
            return
        if not any(self.ranges.varies(form, a.scope) for form in (base, *strides)):
            for f, g in zip(one.operands[1::2], other.operands[1::2], strict=True):
                yield forms.integer(f), forms.integer(g)


def is_buffer(value: Value) -> bool:
    return value.op is not None and value.op.code is ops.BUFFER


def _pairs(ones: list[Sweep], others: list[Sweep] | None) -> Iterator[tuple[Sweep, Sweep]]:
    """Each pair with a write in it, once. Without `others`, the pairs among `ones`."""
    for a in ones:
        if a.footprint.writes:
            yield from ((a, b) for b in (ones if others is None else others))
    for b in others or ():
        if b.footprint.writes:
            yield from ((a, b) for a in ones if not a.footprint.writes)


class _Pair:
    """Compares a position `f` of one sweep, `m` wide, with a position `g` of another, `n` wide."""

    def __init__(self, ranges: Ranges, a: Sweep, b: Sweep) -> None:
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
        for stride in self._strides(f):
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
        """The fixed factor of each moving term, the largest first."""
        inside, found = self.ranges.nesting.inside, set()
        for term, coefficient in self._moving(form, self.a).items():
            found.add((tuple(v for v in term if not inside(v, self.a.scope)), abs(coefficient)))
        ordered = sorted(found, key=lambda pair: (len(pair[0]), pair[1]), reverse=True)
        return [Linear(0, {term: size}) if term else Linear(size) for term, size in ordered]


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
