"""A recipe builds an operation's value from simpler ones, or gives None where it does not apply."""

from __future__ import annotations

from collections.abc import Callable

from fmatic.ir import ops
from fmatic.ir.builder import Builder
from fmatic.ir.core import Op, Region, Value, constant
from fmatic.ir.fold import fold
from fmatic.ir.ops import Opcode
from fmatic.ir.types import BOOL, INTEGERS, Type, vector
from fmatic.machine.target import Target


class Writer(Builder):
    """A builder for formulas, in which a number stands for a constant and constants fold."""

    def __init__(self, region: Region, target: Target) -> None:
        super().__init__(region)
        self.target = target

    def __call__(self, code: Opcode, *operands: Value | float) -> Value:
        typed = operands[code is ops.SELECT :]
        type = next(operand.type for operand in typed if isinstance(operand, Value))
        values = (x if isinstance(x, Value) else constant(type, x) for x in operands)
        return self._folded(self.apply(code, *values))

    def to(self, code: Opcode, value: Value, element: Type) -> Value:
        """Converts each lane."""
        if value.type.element is element:
            return value
        return self._folded(self.convert(code, value, vector(element, value.type.lanes)))

    def bits(self, value: Value) -> Value:
        return self.to(ops.BITCAST, value, INTEGERS[value.type.bits])

    def cast(self, value: Value, type: Type) -> Value:
        return self.to(ops.BITCAST, value, type.element)

    def _folded(self, value: Value) -> Value:
        assert value.op is not None
        known = fold(value.op)
        if known is not None:
            self.region.ops.pop()
        return known or value


Recipe = Callable[[Writer, Op], Value | None]


def sign_bit(type: Type) -> int:
    return 1 << type.bits - 1


def is_mask(type: Type) -> bool:
    return type.element is BOOL and type.lanes > 1
