"""Splits an angle |x| into n π/2 + r with |r| at most π/4, however large x is.

The quadrant is an integer whose low two bits are those of n. A float can lie very near a multiple
of π/2 (within 2⁻⁶¹ for f64), so r is the result of a long cancellation, all of which is exact.
"""

from __future__ import annotations

import math
from functools import cache

import numpy as np

from fmatic.ir import ops, pairs
from fmatic.ir.builder import Builder
from fmatic.ir.core import Region, Table, Value
from fmatic.ir.evaluate import DTYPES
from fmatic.ir.pairs import Pair, exact_product, exact_sum, ordered_sum
from fmatic.ir.terms import Format, Term, at_least, fma, look_up, rarely
from fmatic.opt.maths.coefficients import CONSTANTS, TWO_OVER_PI, TWO_OVER_PI_BITS

_GROUP_BITS = 3  # a row of the table serves 2³ exponents
_WORD_BITS = 2  # and has 2² words


class Sheet(Builder):
    """Builds in one region, and remembers the work that two functions of one operand can share."""

    def __init__(self, region: Region) -> None:
        super().__init__(region)
        self.reduced_angles: dict[Value, tuple[Term, Term]] = {}


def reduce_angle(x: Term) -> tuple[Term, Term]:
    """The quadrant and r of |x|. Value numbering would not merge two of these, for their branch."""
    assert isinstance(x.builder, Sheet)
    known = x.builder.reduced_angles
    if x.value not in known:
        known[x.value] = _reduce(abs(x))
    return known[x.value]


def _reduce(x: Term) -> tuple[Term, Term]:
    biased, n = _quarter_turns(x)
    r = x
    for word in CONSTANTS["pi/2", x.width]:
        r = fma(n, -word, r)
    biased, r = rarely(x > _huge(x.format), lambda: _reduce_huge(x)[:2], (biased, r))
    return biased.bits(), r


def reduce_angle_precisely(x: Term) -> tuple[Term, Term, Term]:
    """The quadrant and r of |x|, and what rounding took from r."""
    x = abs(x)
    biased, n = _quarter_turns(x)
    first, second, third = CONSTANTS["pi/2", x.width]
    rest = pairs.times(n, -second, -third)
    high, low = ordered_sum(fma(n, -first, x), rest.high)
    usual = biased, *ordered_sum(high, low + rest.low)
    biased, high, low = rarely(x > _huge(x.format), lambda: _reduce_huge(x), usual)
    return biased.bits(), high, low


def _huge(format: Format) -> float:
    """Up to here, three words of π/2 are enough."""
    return 2.0 ** (3 * format.fraction // 4)


def _quarter_turns(x: Term) -> tuple[Term, Term]:
    """A float with n in its low bits, and n."""
    biased = fma(x, 2 / math.pi, x.format.rounder)
    return biased, biased - x.format.rounder


def _reduce_huge(x: Term) -> tuple[Term, Term, Term]:
    """Payne and Hanek's method: x is an integer m times 2ᵏ, so only 2ᵏ 2/π modulo 4 counts."""
    format = x.format
    x = at_least(x, _huge(format))  # keeps the other lanes of a vector inside the table
    group = x.bits() >> format.fraction + _GROUP_BITS
    scale = (2 * format.bias + format.fraction) - (group << _GROUP_BITS)
    m = x * (scale << format.fraction).real()
    size = format.real.size
    row = group - _first_group(format) << _WORD_BITS + size.bit_length() - 1
    words = [look_up(_table(format), row, k * size) for k in range(1 << _WORD_BITS)]
    first, second, third = (exact_product(m, word) for word in words[:3])

    whole_turns = x.apply(ops.RINT, first.high * 0.25)
    high, first_error = exact_sum(fma(whole_turns, -4, first.high), first.low)
    high, second_error = exact_sum(high, second.high)
    biased = high + format.rounder
    high, low = high - (biased - format.rounder), fma(m, words[3], third.low)
    for part in (first_error, second_error, second.low, third.high):
        high, error = exact_sum(high, part)
        low = low + error
    right_angle = Pair(*map(x.like, CONSTANTS["pi/2", x.width][:2]))
    return biased, *ordered_sum(*pairs.multiply(Pair(high, low), right_angle))


def _first_group(format: Format) -> int:
    return int(math.log2(_huge(format))) + format.bias >> _GROUP_BITS


@cache
def _table(format: Format) -> Table:
    """For the least k of each group of exponents, 2ᵏ 2/π modulo 4, between -2 and 2."""
    real, one = DTYPES[format.real].type, 1 << TWO_OVER_PI_BITS
    words = []
    for group in range(_first_group(format), 2 * format.bias + 2 >> _GROUP_BITS):
        k = (group << _GROUP_BITS) - format.bias - format.fraction
        rest = (TWO_OVER_PI << k if k > 0 else TWO_OVER_PI >> -k) + 2 * one
        rest = rest % (4 * one) - 2 * one
        for _ in range(1 << _WORD_BITS):
            words.append(real(rest / one))
            numerator, denominator = float(words[-1]).as_integer_ratio()
            rest -= numerator * one // denominator
    return Table(np.array(words).tobytes())
