"""An interval holds every value that its operation can give."""

import itertools
import random

import pytest

from fmatic.analysis.intervals import Interval, Intervals
from fmatic.ir import ops
from fmatic.ir.core import Op, Value, constant, known_int
from fmatic.ir.fold import fold
from fmatic.ir.types import I8

SHIFTS = (ops.SHL, ops.LSHR, ops.ASHR)
CODES = (
    ops.ADD, ops.SUB, ops.MUL, ops.AND, ops.OR, ops.XOR, ops.SMIN, ops.SMAX, ops.UMIN, ops.SDIV,
    ops.UDIV, ops.SREM, ops.UREM, *SHIFTS,
)  # fmt: skip


@pytest.mark.parametrize("code", CODES, ids=str)
def test_is_sound_and_says_something(code):
    source, narrowed = random.Random(code.name), 0
    for _ in range(150):
        starts = [source.choice([-128, -60, -3, 0, 0, 1, 5, 60, 122]) for _ in range(2)]
        a, b = (Interval(start, start + source.randrange(6)) for start in starts)
        b = Interval(source.randrange(4), 4 + source.randrange(4)) if code in SHIFTS else b
        given = {Value(I8): a, Value(I8): b}
        found = Intervals(given.get).of(Op(code, [*given], [I8]).result)
        narrowed += found != (-128, 127)
        for x, y in itertools.product(range(a.low, a.high + 1), range(b.low, b.high + 1)):
            if code.effect is ops.Effect.PURE or (y and (x, y) != (-128, -1)):
                result = known_int(fold(Op(code, [constant(I8, x), constant(I8, y)], [I8])))
                assert found.low <= result <= found.high, (a, b, x, y)
    assert narrowed > 20
