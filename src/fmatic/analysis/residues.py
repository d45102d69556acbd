"""Integers and pointers as linear forms that are right in their low bits, wrapping or not.

`Forms` stops at arithmetic that may wrap. Counting a loop needs only the low bits, and a guard can
show that a form stays in range, which makes it exact.
"""

from __future__ import annotations

from math import gcd

from fmatic.analysis.linear import Forms, Linear, atom
from fmatic.ir import ops
from fmatic.ir.core import Op, Value, known_int
from fmatic.ir.types import PTR

_DEEPEST = 48
_MOST_TERMS = 16
_MOST_FACTORS = 4
_RESIZING = (ops.SEXT, ops.ZEXT, ops.NARROW, ops.BITCAST)


class Residues:
    def __init__(self, forms: Forms) -> None:
        self.forms = forms
        self._found: dict[tuple[Value, int], Linear] = {}

    def of(self, value: Value) -> Linear:
        """A form that equals the scalar `value` modulo 2 to its width. Atoms may be pointers."""
        return self._low(value, value.type.bits, 0)

    def _low(self, value: Value, bits: int, depth: int) -> Linear:
        form = self._found.get((value, bits))
        if form is None:
            if value.op is not None and value.type.bits >= bits and depth < _DEEPEST:
                form = self._arithmetic(value.op, bits, depth + 1)
            if form is None or len(form.terms) > _MOST_TERMS or _degree(form) > _MOST_FACTORS:
                form = self.forms.integer(value)
            form = self._found[value, bits] = wrapped(form, bits)
        return form

    def _arithmetic(self, op: Op, bits: int, depth: int) -> Linear | None:
        code = op.code
        if code in (ops.ELEMENT, ops.OFFSET):
            address = self.forms.pointer(op.result)
            return atom(address.root) + address.distance
        if code in _RESIZING:
            source = op.operands[0].type
            whole = source.lanes == 1 and source.bits >= bits and (source.is_int or source is PTR)
            return self._low(op.operands[0], bits, depth) if whole else None
        if code not in (ops.ADD, ops.SUB, ops.MUL, ops.SHL, ops.OR, ops.XOR):
            return None
        a, b = (self._low(operand, bits, depth) for operand in op.operands)
        if code in (ops.ADD, ops.SUB, ops.MUL):
            return a + b if code is ops.ADD else a - b if code is ops.SUB else a * b
        number = known_int(op.operands[1])
        if number is None:
            return None
        if code is ops.SHL:
            return a.scaled(1 << number) if 0 <= number < op.result.type.bits else None
        if code is ops.XOR and number == -1:
            return b - a
        factor = gcd(a.offset, *a.terms.values())
        return a + b if 0 <= number < factor & -factor else None  # it sets bits that were clear


def wrapped(form: Linear, bits: int) -> Linear:
    """The form with its numbers brought into the signed range of that width."""
    half = 1 << bits - 1
    terms = {term: (c + half) % (2 * half) - half for term, c in form.terms.items()}
    return Linear((form.offset + half) % (2 * half) - half, {t: c for t, c in terms.items() if c})


def quotient(form: Linear, divisor: int) -> Linear | None:
    """`form / divisor`, if that divides each of its numbers."""
    if gcd(form.offset, *form.terms.values()) % divisor:
        return None
    return Linear(form.offset // divisor, {t: c // divisor for t, c in form.terms.items()})


def _degree(form: Linear) -> int:
    return max(map(len, form.terms), default=0)
