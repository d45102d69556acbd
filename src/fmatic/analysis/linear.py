"""Integers and addresses as sums of products, so that two can be compared by subtraction.

Everything here is exact modulo 2**64. Narrower arithmetic is looked through only where it carries
the promise not to wrap.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import count

from fmatic.ir import ops
from fmatic.ir.builder import Builder
from fmatic.ir.core import Flags, Op, Value, i64, known_int
from fmatic.ir.records import record
from fmatic.ir.types import I64

Term = tuple[Value, ...]  # a product of distinct or repeated values; a narrow one is sign-extended

_MOST_TERMS = 16
_MOST_ADDRESS_TERMS = (32, 256)  # past which an `offset`, or an `element`, is a root of its own
_MOST_FACTORS = 4
_DEEPEST = 48  # bounds recursion, and so the time for one value
_ranks = count()


class Linear:
    """`offset` plus the sum of coefficient * term. Never changed once made."""

    __slots__ = ("_hash", "offset", "terms")

    def __init__(self, offset: int = 0, terms: dict[Term, int] | None = None) -> None:
        self.offset = offset
        self.terms = terms or {}
        self._hash = 0

    def __add__(self, other: Linear) -> Linear:
        terms = self.terms or other.terms
        if self.terms and other.terms:
            terms = dict(terms)
            for term, coefficient in other.terms.items():
                terms[term] = terms.get(term, 0) + coefficient
                if not terms[term]:
                    del terms[term]
        return Linear(self.offset + other.offset, terms)

    def __sub__(self, other: Linear) -> Linear:
        return self + other.scaled(-1)

    def __mul__(self, other: Linear) -> Linear:
        if not self.terms:
            return other.scaled(self.offset)
        total = self.scaled(other.offset)
        for term, coefficient in other.terms.items():
            terms = {
                tuple(sorted(t + term, key=_rank)): c * coefficient for t, c in self.terms.items()
            }
            if self.offset:
                terms[term] = self.offset * coefficient
            total += Linear(0, terms)
        return total

    def __eq__(self, other: object) -> bool:
        return type(other) is Linear and self.offset == other.offset and self.terms == other.terms

    def __hash__(self) -> int:
        if not self._hash:
            self._hash = hash((self.offset, frozenset(self.terms.items())))
        return self._hash

    @property
    def is_bare(self) -> bool:
        """Whether it is a number or one value, with no arithmetic that could wrap."""
        return not self.terms or self == atom(next(self.atoms()))

    def scaled(self, factor: int) -> Linear:
        if factor == 1:
            return self
        if not (factor and self.terms):
            return Linear(self.offset * factor)
        return Linear(self.offset * factor, {term: c * factor for term, c in self.terms.items()})

    def atoms(self) -> Iterator[Value]:
        return (value for term in self.terms for value in term)

    def split(self, index: Value) -> tuple[Linear, Linear]:
        """`(step, rest)` with self = step * index + rest. A square leaves `index` in `step`."""
        step, rest = Linear(), {}
        for term, coefficient in self.terms.items():
            if index in term:
                at = term.index(index)
                others = term[:at] + term[at + 1 :]
                step += Linear(0, {others: coefficient}) if others else Linear(coefficient)
            else:
                rest[term] = coefficient
        return step, Linear(self.offset, rest)

    def build(self, builder: Builder) -> Value:
        """Emits the sum as an i64."""
        total: Value = i64(0)
        for term, coefficient in self.terms.items():
            product: Value = i64(coefficient)
            for value in term:
                product = builder.mul(builder.convert(ops.SEXT, value, I64), product)
            total = builder.add(total, product)
        return builder.add(total, self.offset)


def _rank(value: Value) -> int:
    """Orders factors alike in every run, as their addresses would not."""
    if not hasattr(value, "rank"):
        value.rank = next(_ranks)
    return value.rank


def atom(value: Value) -> Linear:
    return Linear(0, {(value,): 1})


@record
class Address:
    """`root` plus `distance` bytes. The root is a pointer that no `element` or `offset` made."""

    root: Value
    distance: Linear


class Forms:
    """Finds and remembers forms. They hold while the operations that they came from stand."""

    def __init__(self) -> None:
        self._integers: dict[Value, Linear] = {}
        self._pointers: dict[Value, Address] = {}

    def integer(self, value: Value, depth: int = 0) -> Linear:
        """The signed value of a scalar integer."""
        form = self._integers.get(value)
        if form is None:
            number = known_int(value)
            if number is not None:
                form = Linear(number)
            elif value.op is not None and depth < _DEEPEST:
                form = self._arithmetic(value.op, depth + 1)
            if form is None or not _is_small(form):
                form = atom(value)
            self._integers[value] = form
        return form

    def _arithmetic(self, op: Op, depth: int) -> Linear | None:
        code = op.code
        if code is ops.SEXT and op.operands[0].type.is_int:
            return self.integer(op.operands[0], depth)
        if code is ops.NARROW and op.flags & Flags.NSW:
            return self.integer(op.operands[0], depth)
        if code not in _ARITHMETIC or (op.result.type is not I64 and not op.flags & Flags.NSW):
            return None
        a, b = self.integer(op.operands[0], depth), self.integer(op.operands[1], depth)
        if code is ops.SHL:
            return a.scaled(1 << b.offset) if not b.terms and 0 <= b.offset < 63 else None
        return a + b if code is ops.ADD else a - b if code is ops.SUB else a * b

    def pointer(self, value: Value) -> Address:
        chain = []
        while value not in self._pointers:
            if value.op is None or value.op.code not in (ops.ELEMENT, ops.OFFSET):
                self._pointers[value] = Address(value, Linear())
                break
            chain.append(value.op)
            value = value.op.operands[0]
        address = self._pointers[value]
        for op in reversed(chain):
            parts = [self.integer(operand) for operand in op.operands[1:]]
            if op.code is ops.ELEMENT:
                parts = [i * stride for i, stride in zip(parts[::2], parts[1::2], strict=True)]
            address = Address(address.root, sum(parts, address.distance))
            if len(address.distance.terms) > _MOST_ADDRESS_TERMS[op.code is ops.ELEMENT]:
                address = Address(op.result, Linear())
            self._pointers[op.result] = address
        return address

    def access(self, op: Op) -> Address:
        """Where a memory operation's first lane lies; for a gather or scatter, its origin."""
        address = self.pointer(op.operands[0])
        if not op.attr.offset:
            return address
        return Address(address.root, address.distance + Linear(op.attr.offset))


_ARITHMETIC = frozenset((ops.ADD, ops.SUB, ops.MUL, ops.SHL))


def _is_small(form: Linear) -> bool:
    """Numbers stay far from wrapping, so that callers may treat them as plain integers."""
    return (
        len(form.terms) <= _MOST_TERMS
        and all(
            len(term) <= _MOST_FACTORS and abs(coefficient) < 1 << 48
            for term, coefficient in form.terms.items()
        )
        and -(1 << 63) <= form.offset < 1 << 63
    )
