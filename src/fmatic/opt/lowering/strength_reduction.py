"""Strength reduction: turns addresses that are linear in a loop's index into carried pointers.

    for i in range(n):             →   p = x
        store(x + i * stride, 0)       for _ in range(n):
                                           store(p, 0); p += stride

Every address is built afresh from its linear form. In each `for`, the addresses with one root and
one step share a carried pointer, which starts from the enclosing loop's. They differ from it by a
constant, which goes into the access, and by a distance that is computed outside the loop.

This is the last pass before selection, so it also numbers scalar integer operations, places each
outside the loops that do not change it, and drops what is left unused.
"""

from __future__ import annotations

from collections.abc import Hashable
from functools import partial, reduce

from fmatic.analysis.linear import Forms, Linear, Term
from fmatic.ir import ops
from fmatic.ir.core import STRICT, Access, Function, Op, Region, Value, i64
from fmatic.ir.errors import Location
from fmatic.ir.ops import Effect, Opcode
from fmatic.ir.types import I64, PTR
from fmatic.machine.target import Target
from fmatic.opt.scalar.dce import remove_dead_code

_NEAR = 128  # an offset below this has a short encoding on every target
_FAR = 1 << 30  # one from here up is added to the pointer
_SCALES = (1, 2, 4, 8)
_GLOBAL = (0, 0)

Terms = dict[Term, int]
Pointer = tuple[Value, int]  # and the bytes that are yet to be added


def reduce_strength(function: Function, target: Target) -> None:
    # Beyond a third of the registers, an index is shared: a base that never changes spills cheaply.
    _Reduction(max(target.integer_registers // 3, 1)).region(function.body, None)
    remove_dead_code(function)


class _Stream:
    """A carried value that grows by `step`. It is `start` plus `bias` from its root, at first."""

    __slots__ = ("bias", "initial", "param", "start", "step")

    def __init__(self, initial: Value, step: Value, start: Linear, bias: int) -> None:
        self.param = Value(initial.type)
        self.initial = initial
        self.step = step
        self.start = start
        self.bias = bias


class _Scope:
    """A region that is being rebuilt."""

    __slots__ = ("distances", "index", "numbered", "ops", "pointers", "repeats", "streams")

    def __init__(self, region: Region, owner: Op | None) -> None:
        code = owner and owner.code
        self.index = region.params[0] if code is ops.FOR else None
        self.repeats = code is ops.FOR or code is ops.LOOP
        self.ops: list[Op] = []
        self.distances: set[Linear] = set()
        self.numbered: list[Hashable] = []
        self.pointers: dict[Hashable, Pointer] = {}
        self.streams: dict[Linear, dict[Value | None, _Stream]] = {}  # by step, then by root


class _Reduction:
    def __init__(self, most_pointers: int) -> None:
        self.most_pointers = most_pointers  # of one step in one loop
        self.forms = Forms()
        self.scopes: list[_Scope] = []
        self.ranks: dict[Value, tuple[int, int]] = {}  # a value's depth, then its turn
        self.numbers: dict[Hashable, Value] = {}
        self.replaced: dict[Value, Value] = {}
        self.units: dict[Term, int] = {}  # the least power of two that a stride has come with
        self.location: Location | None = None

    def region(self, region: Region, owner: Op | None) -> None:
        scope, depth = _Scope(region, owner), len(self.scopes)
        self.scopes.append(scope)
        for param in region.params:
            self.define(param, depth)
        for op in region.ops:
            self.operation(op, depth)
        self.scopes.pop()
        for key in scope.numbered:
            del self.numbers[key]
        region.ops = scope.ops
        if owner is not None and scope.streams:
            _carry(owner, [s for streams in scope.streams.values() for s in streams.values()])

    def define(self, value: Value, depth: int) -> None:
        self.ranks[value] = (depth, len(self.ranks))

    def operation(self, op: Op, depth: int) -> None:
        code, replaced = op.code, self.replaced
        self.location = op.location
        if replaced:
            op.operands = tuple(map(replaced.get, op.operands, op.operands))
        if code is ops.ELEMENT or code is ops.OFFSET:
            if self.forms.pointer(op.result).root is op.result:
                self.keep_root(op, depth)
            return
        accesses = code in ops.ACCESSES
        for value in op.operands[accesses:]:
            if value.type is PTR:
                rest = map(self.operand, op.operands[accesses:])
                op.operands = (*op.operands[:accesses], *rest)
                break
        if accesses:
            self.access(op)
        elif code.effect is Effect.PURE and (type := op.results[0].type).is_int and type.lanes == 1:
            if (value := self.place(op)) is not op.result:
                replaced[op.result] = value
            return
        for region in op.regions:
            self.region(region, op)
        self.scopes[depth].ops.append(op)
        for result in op.results:
            self.define(result, depth)

    def keep_root(self, op: Op, depth: int) -> None:
        """An address with too many terms is a root of its own, so it has to exist."""
        base, *parts = op.operands
        if op.code is ops.ELEMENT:
            pairs = zip(parts[::2], parts[1::2], strict=True)
            parts = [self.emit(ops.MUL, *pair) for pair in pairs]
        distance = reduce(partial(self.emit, ops.ADD), parts)
        op.code, op.operands = ops.OFFSET, (self.operand(base), distance)
        self.scopes[depth].ops.append(op)
        self.define(op.result, depth)

    def access(self, op: Op) -> None:
        address, access = self.forms.pointer(op.operands[0]), op.attr
        wanted = address.distance.offset + access.offset
        pointer, offset = self.pointer(address.root, address.distance.terms, wanted)
        if abs(offset) >= _FAR:
            pointer, offset = self.moved(pointer, Linear(offset)), 0
        op.operands = (pointer, *op.operands[1:])
        if offset != access.offset:
            op.attr = Access(offset, access.volatile, access.streaming)

    def operand(self, value: Value) -> Value:
        """`value`, rebuilt if it is an address that is used for more than an access."""
        if value.op is None or value.op.code not in (ops.ELEMENT, ops.OFFSET):
            return value
        address = self.forms.pointer(value)
        distance = address.distance
        pointer, offset = self.pointer(address.root, distance.terms, distance.offset)
        return self.moved(pointer, Linear(offset))

    def pointer(self, root: Value, terms: Terms, offset: int) -> Pointer:
        if not terms:
            return root, offset
        known, key = self.scopes[-1].pointers, (root, frozenset(terms.items()))
        if key not in known:
            pointer, left = self.follow(root, terms, offset, len(self.scopes) - 1)
            known[key] = pointer, left - offset
        pointer, change = known[key]
        return pointer, offset + change

    def follow(self, root: Value, terms: Terms, offset: int, depth: int) -> Pointer:
        """An address, by way of the pointers that are carried at `depth` and further out."""
        root_depth = self.ranks.get(root, _GLOBAL)[0]
        while depth > root_depth and not self.scopes[depth].repeats:
            depth -= 1
        if depth <= root_depth or not terms:
            return self.moved(root, Linear(0, terms)), offset
        step, fixed, varying = self.separate(terms, depth)
        if step.offset or step.terms:
            pointer, offset = self.stepping(root, step, fixed, offset, depth)
        else:
            pointer, offset = self.follow(root, fixed, offset, depth - 1)
        return self.subscripted(pointer, varying), offset

    def subscripted(self, pointer: Value, terms: Terms) -> Value:
        """The last subscript is added on its own, so that an addressing mode can scale it."""
        scalable = [term for term in terms if len(term) == 1 and terms[term] in _SCALES]
        last: Terms = {term: terms[term] for term in scalable[-1:]}
        rest = {term: coefficient for term, coefficient in terms.items() if term not in last}
        return self.moved(self.moved(pointer, Linear(0, rest)), Linear(0, last))

    def separate(self, terms: Terms, depth: int) -> tuple[Linear, Terms, Terms]:
        """The step for the loop at `depth`, the terms that it leaves alone, and the others."""
        index = self.scopes[depth].index
        fixed: Terms = {}
        stepped: Terms = {}
        varying: Terms = {}
        for term, coefficient in terms.items():
            inside = [value for value in term if self.ranks.get(value, _GLOBAL)[0] >= depth]
            part = fixed if not inside else stepped if inside == [index] else varying
            part[term] = coefficient
        return Linear(0, stepped).split(index)[0] if index else Linear(), fixed, varying

    def stepping(self, root: Value, step: Linear, fixed: Terms, offset: int, depth: int) -> Pointer:
        streams = self.scopes[depth].streams.setdefault(step, {})
        start = Linear(0, fixed)
        if root not in streams:
            base, left = self.follow(root, fixed, offset, depth - 1)
            if len(streams) >= self.most_pointers:
                if None not in streams:
                    streams[None] = self.stream(i64(0), step, Linear(), 0, depth)
                return self.emit(ops.OFFSET, base, streams[None].param), left
            if abs(left) >= _NEAR:
                base, left = self.moved(base, Linear(left)), 0
            streams[root] = self.stream(base, step, start, offset - left, depth)
        stream = streams[root]
        return self.beside(stream.param, start - stream.start, depth), offset - stream.bias

    def beside(self, pointer: Value, distance: Linear, depth: int) -> Value:
        """Each distance from a carried pointer wants a register for the whole loop.

        So the multiples of a stride that differ by a power of two share one, which an addressing
        mode can scale. Once there are many, a sum of strides is reached one stride at a time.
        """
        kept = self.scopes[depth].distances
        if distance.terms and len(kept) < self.most_pointers:
            kept.add(distance)
        if len(distance.terms) > 1 and distance in kept:
            return self.moved(pointer, distance)
        for term in sorted(distance.terms, key=self.ranks_of):
            coefficient = distance.terms[term]
            power = coefficient & -coefficient
            unit = self.units[term] = min(self.units.get(term, power), power)
            scale = min(power // unit, _SCALES[-1])
            stride = self.times(self.product(term), coefficient // scale)
            pointer = self.emit(ops.OFFSET, pointer, self.shifted(stride, scale))
        return pointer

    def stream(self, initial: Value, step: Linear, start: Linear, bias: int, depth: int) -> _Stream:
        stream = _Stream(initial, self.integer(step), start, bias)
        self.define(stream.param, depth)
        return stream

    def moved(self, pointer: Value, distance: Linear) -> Value:
        if not distance.offset and not distance.terms:
            return pointer
        return self.emit(ops.OFFSET, pointer, self.integer(distance))

    def integer(self, form: Linear) -> Value:
        """Outer values are combined first, so that as much as possible leaves the loops."""
        total: Value | None = i64(form.offset) if form.offset or not form.terms else None
        for term in sorted(form.terms, key=self.ranks_of):
            coefficient = form.terms[term]
            if total is None:
                total = self.multiple(term, coefficient)
            else:
                code = ops.ADD if coefficient > 0 else ops.SUB
                total = self.emit(code, total, self.multiple(term, abs(coefficient)))
        assert total is not None
        return total

    def ranks_of(self, term: Term) -> list[tuple[int, int]]:
        return sorted([self.ranks.get(value, _GLOBAL) for value in term], reverse=True)

    def multiple(self, term: Term, coefficient: int) -> Value:
        """A power of two stays a shift of its own, which an addressing mode may take over."""
        power = coefficient & -coefficient
        return self.shifted(self.times(self.product(term), coefficient // power), power)

    def product(self, term: Term) -> Value:
        product, *others = (
            value if value.type is I64 else self.emit(ops.SEXT, value)
            for value in sorted(term, key=lambda value: self.ranks.get(value, _GLOBAL))
        )
        for other in others:
            product = self.emit(ops.MUL, product, other)
        return product

    def times(self, value: Value, factor: int) -> Value:
        if factor == -1:
            return self.emit(ops.SUB, i64(0), value)
        return value if factor == 1 else self.emit(ops.MUL, value, i64(factor))

    def shifted(self, value: Value, power: int) -> Value:
        if 1 < power < 1 << 64:
            return self.emit(ops.SHL, value, i64(power.bit_length() - 1))
        return self.times(value, power)

    def emit(self, code: Opcode, *operands: Value) -> Value:
        type = PTR if code is ops.OFFSET else I64
        return self.place(Op(code, operands, (type,), None, STRICT, self.location))

    def place(self, op: Op) -> Value:
        """An equal value from before, or else `op`'s, put ahead of the loops that it can leave."""
        operands = frozenset(op.operands) if op.code.commutes else op.operands
        key = (op.code, operands, op.attr, op.result.type, op.flags and op.result.type is not I64)
        if key not in self.numbers:
            depth = max([self.ranks.get(value, _GLOBAL) for value in op.operands])[0]
            while depth + 1 < len(self.scopes) and not self.scopes[depth + 1].repeats:
                depth += 1
            self.scopes[depth].ops.append(op)
            self.scopes[depth].numbered.append(key)
            self.define(op.result, depth)
            self.numbers[key] = op.result
        return self.numbers[key]


def _carry(loop: Op, streams: list[_Stream]) -> None:
    body = loop.regions[0]
    loop.operands += tuple(stream.initial for stream in streams)
    loop.results += tuple(Value(stream.param.type, loop) for stream in streams)
    body.params += tuple(stream.param for stream in streams)
    end = body.ops[-1]
    if end.code is ops.YIELD:
        for stream in streams:
            type = stream.param.type
            code = ops.OFFSET if type is PTR else ops.ADD
            bump = Op(code, (stream.param, stream.step), (type,), location=loop.location)
            body.ops.insert(-1, bump)
            end.operands += bump.results
