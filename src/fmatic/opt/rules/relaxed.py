"""Rewrites that flags allow. They may change a result, so only `settle_rounding` uses them."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from fmatic.ir import ops
from fmatic.ir.core import STRICT, Flags, Op, Value
from fmatic.ir.types import BF16, F32
from fmatic.opt.rules.exact import fadd, fdiv, feq, fmul, fne, fneg, fsub, k, numbers, x, y
from fmatic.opt.rules.pattern import Match, Node, Pattern, Rule, Rules, Variable, nodes

fma, ext = nodes(ops.FMA, ops.FCONVERT)
a, b, c = Variable("a"), Variable("b"), Variable("c")

CONTRACT, REASSOC, NSZ, ARCP = Flags.CONTRACT, Flags.REASSOC, Flags.NSZ, Flags.ARCP
NNAN, NINF = Flags.NNAN, Flags.NINF
INFINITY = float("inf")
FUSED = (ops.FMA, ops.FMULADD)


def widens(op: Op) -> bool:
    return op.code is ops.FCONVERT and op.operands[0].type.bits < op.result.type.bits


def is_exact_product(factors: tuple[Value, ...]) -> bool:
    """Widened factors lose no digits; but two of bf16 can leave the range of f32."""
    return all(
        factor.op is not None
        and widens(factor.op)
        and (factor.op.operands[0].type.element, factor.type.element) != (BF16, F32)
        for factor in factors
    )


def _has_normal_reciprocal(match: Match) -> bool:
    largest = 2.0 ** (126 if match.type.element is F32 else 1022)
    return all(1 / largest <= abs(number) <= largest for number in numbers(match[k]))


def _only_widens(match: Match) -> bool:
    return all(widens(op) for op in match.consumed if op.code is ops.FCONVERT)


def _is_exact(match: Match) -> bool:
    return is_exact_product((match[a], match[b]))


def _contractions() -> Iterator[Rule]:
    """Each way to write a signed product, in each place in a sum."""
    product = fmul(a, b)
    forms: list[tuple[str, Node, bool, Pattern, Pattern, Flags, Callable[[Match], bool] | None]] = [
        ("a*b", product, False, a, b, CONTRACT, None),
        ("-(a*b)", fneg(product), True, a, b, CONTRACT, None),
        ("ext(a*b)", ext(product), False, ext(a), ext(b), CONTRACT, _only_widens),
        ("-ext(a*b)", fneg(ext(product)), True, ext(a), ext(b), CONTRACT, _only_widens),
        ("ext(-(a*b))", ext(fneg(product)), True, ext(a), ext(b), CONTRACT, _only_widens),
        ("exact(a*b)", product, False, a, b, STRICT, _is_exact),
        ("-exact(a*b)", fneg(product), True, a, b, STRICT, _is_exact),
    ]
    for name, term, negated, left, right, needs, when in forms:
        same, opposite = (fneg(left), left) if negated else (left, fneg(left))
        yield Rule(f"{name} + c", fadd(term, c), fma(same, right, c), needs, when)
        yield Rule(f"{name} - c", fsub(term, c), fma(same, right, fneg(c)), needs, when)
        yield Rule(f"c - {name}", fsub(c, term), fma(opposite, right, c), needs, when)


CONTRACTIONS = Rules(_contractions())

# Always a gain. Dropping an operation that only rounds is the least of contractions.
SHORTCUTS = Rules(
    [
        Rule("multiply-one", fmul(x, 1.0), x, CONTRACT),
        Rule("multiply-minus-one", fmul(x, -1.0), fneg(x), CONTRACT),
        Rule("add-minus-zero", fadd(x, -0.0), x, CONTRACT),
        Rule("subtract-zero", fsub(x, 0.0), x, CONTRACT),
        Rule("subtract-from-minus-zero", fsub(-0.0, x), fneg(x), CONTRACT),
        Rule("add-zero", fadd(x, 0.0), x, NSZ),
        Rule("subtract-from-zero", fsub(0.0, x), fneg(x), NSZ),
        Rule(
            "reciprocal-of-constant",
            fdiv(x, k),
            fmul(x, fdiv(1.0, k)),
            ARCP,
            _has_normal_reciprocal,
        ),
        Rule("multiply-zero", fmul(x, 0.0), 0.0, NNAN | NSZ),
        Rule("subtract-self", fsub(x, x), 0.0, NNAN),
        Rule("divide-self", fdiv(x, x), 1.0, NNAN),
        Rule("equals-self", feq(x, x), -1, NNAN),
        Rule("differs-from-self", fne(x, x), 0, NNAN),
        Rule("equals-infinity", feq(x, INFINITY), 0, NINF),
        Rule("differs-from-infinity", fne(x, INFINITY), -1, NINF),
    ]
)

# A gain where nothing else uses the operation inside.
NEGATIONS = Rules(
    [
        Rule("negate-difference", fneg(fsub(x, y)), fsub(y, x), NSZ),
        *[
            Rule(f"negate-{code}", fneg(Node(code, a, b, c)), Node(code, fneg(a), b, fneg(c)), NSZ)
            for code in FUSED
        ],
    ]
)

# A gain where an FMA cannot negate its addend, and may overwrite `c`.
LATE_NEGATIONS = Rules(
    Rule(f"{code}-negated", Node(code, fneg(a), b, fneg(c)), fneg(Node(code, a, b, c)), NSZ)
    for code in FUSED
)

# A gain where nothing else uses the sum. The FMA would turn 0 * inf into NaN, and -0 into +0.
DISTRIBUTIONS = Rules(
    Rule(f"({name}) * y", fmul(factor, y), fma(scale, y, addend), CONTRACT | NINF | NSZ)
    for name, factor, scale, addend in (
        ("x + 1", fadd(x, 1.0), x, y),
        ("x + -1", fadd(x, -1.0), x, fneg(y)),
        ("x - 1", fsub(x, 1.0), x, fneg(y)),
        ("x - -1", fsub(x, -1.0), x, y),
        ("1 - x", fsub(1.0, x), fneg(x), y),
        ("-1 - x", fsub(-1.0, x), fneg(x), fneg(y)),
    )
)

# An FMA by signs is just a sum, which can take in a product that nothing else uses.
ALTERNATIONS = Rules(
    Rule(name, pattern, replacement, CONTRACT, lambda match: {*map(abs, numbers(match[k]))} == {1})
    for name, pattern, replacement in (
        ("a*b ± x*y", fma(fmul(x, y), k, fmul(a, b)), fma(a, b, fmul(fmul(x, k), y))),
        ("a*b ± c", fma(c, k, fmul(a, b)), fma(a, b, fmul(c, k))),
        ("c ± x*y", fma(fmul(x, y), k, c), fma(fmul(x, k), y, c)),
    )
)

# A gain where the reciprocal is shared.
RECIPROCALS = Rules([Rule("reciprocal", fdiv(x, y), fmul(x, fdiv(1.0, y)), ARCP)])

# A gain where `x` alone is on a loop's recurrence, which then passes through one addition.
ROTATIONS = Rules(
    [
        Rule("rotate-left-term", fadd(fadd(x, y), c), fadd(x, fadd(y, c)), REASSOC),
        Rule("rotate-right-term", fadd(fadd(y, x), c), fadd(x, fadd(y, c)), REASSOC),
        *[
            Rule(
                f"rotate-{code}",
                fadd(Node(code, a, b, x), c),
                fadd(x, Node(code, a, b, c)),
                REASSOC,
            )
            for code in FUSED
        ],
    ]
)
