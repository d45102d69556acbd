"""The table of elementwise functions: for each of NumPy's names, what each kind of number does.

A rule takes the parts of its operands, already in the types that NumPy computes in.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import partial

import numpy as np

from fmatic.frontends.formulas import Complex, ignoring_nan, is_finite, is_infinite, is_nan
from fmatic.frontends.python.numpy import complex_functions as cf
from fmatic.frontends.python.numpy import formulas as f
from fmatic.frontends.python.numpy.formulas import like
from fmatic.frontends.python.refusals import no_complex_derivatives
from fmatic.frontends.python.values.emitter import Emitter
from fmatic.ir import ops
from fmatic.ir.core import FALSE, TRUE, Value
from fmatic.ir.ops import Opcode
from fmatic.ir.terms import Term, on_values
from fmatic.ir.types import F32, F64

Rule = Callable[..., Value | tuple[Value, ...]]

ELEMENTARY = (
    "exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "sin", "cos", "tan", "arcsin",
    "arccos", "arctan", "arctan2", "sinh", "cosh", "tanh", "arcsinh", "arccosh", "arctanh", "erf",
    "hypot", "cbrt",
)  # fmt: skip
COSTLY = {*ELEMENTARY, "divide", "floor_divide", "remainder", "fmod", "power", "sqrt", "reciprocal"}


def _real(code: Opcode) -> Rule:
    return lambda e, *operands: e.real(code, *operands)


def _plain(code: Opcode) -> Callable[..., Value]:
    return lambda e, *operands: e.apply(code, *operands)


def _elementary(name: str) -> Rule:
    return lambda e, *operands: e.math(name, *operands)


def _of_complex(formula: Callable[..., Complex | Term]) -> Rule:
    def rule(e: Emitter, *parts: Value) -> tuple[Value, ...]:
        if e.derivatives:  # the formulas choose among values where their derivatives differ
            raise no_complex_derivatives()
        terms = [Term(e, part) for part in parts]
        result = formula(*map(Complex, terms[::2], terms[1::2]))
        return (result.value,) if isinstance(result, Term) else tuple(x.value for x in result)

    return rule


def _steered(formula: Callable[..., Term], smooth: Callable[..., Term]) -> Rule:
    """A formula whose special cases have the right values, and the wrong derivatives."""

    def rule(e: Emitter, *operands: Value) -> Value:
        value = on_values(formula)(e, *operands)
        return (
            e.apply(ops.STEER, value, on_values(smooth)(e, *operands)) if e.derivatives else value
        )

    return rule


def _by_part(code: Opcode) -> Callable[..., f.Pair]:
    return lambda e, a, b, c, d: (e.real(code, a, c), e.real(code, b, d))


def _scaled(over: float, under: float) -> Rule:
    """NumPy finds the ratio in the operand's own precision."""
    ratios = {F32: float(np.float32(over) / np.float32(under)), F64: over / under}
    return lambda e, x: e.real(ops.FMUL, x, like(x, ratios[x.type]))


def _unchanged(e: Emitter, *parts: Value) -> tuple[Value, ...]:
    return parts


_OF_COMPLEX = (cf.exp, cf.log, cf.sin, cf.cos, cf.tan, cf.sinh, cf.cosh, cf.tanh)

# The keys are NumPy's letters: bool, signed, unsigned, float, complex.
_TABLE: dict[str, dict[str, Rule]] = {
    "add": {"b": _plain(ops.OR), "iu": Emitter.add, "f": _real(ops.FADD), "c": _by_part(ops.FADD)},
    "subtract": {"iu": Emitter.sub, "f": _real(ops.FSUB), "c": _by_part(ops.FSUB)},
    "multiply": {
        "b": _plain(ops.AND),
        "iu": Emitter.mul,
        "f": _real(ops.FMUL),
        "c": _of_complex(operator.mul),
    },
    "divide": {"f": _real(ops.FDIV), "c": _of_complex(cf.divide)},
    "floor_divide": {
        "i": f.zero_by_zero(lambda e, a, b: f.floored_divmod(e, a, b)[0]),
        "u": f.zero_by_zero(_plain(ops.UDIV)),
        "f": on_values(lambda a, b: f.float_divmod(a, b)[0]),
    },
    "remainder": {
        "i": f.zero_by_zero(lambda e, a, b: f.floored_divmod(e, a, b)[1], is_remainder=True),
        "u": f.zero_by_zero(_plain(ops.UREM), is_remainder=True),
        "f": _steered(lambda a, b: f.float_divmod(a, b)[1], f.smooth_remainder),
    },
    "fmod": {
        "i": f.zero_by_zero(f.truncated_remainder, is_remainder=True),
        "u": f.zero_by_zero(_plain(ops.UREM), is_remainder=True),
        "f": _elementary("fmod"),
    },
    "power": {
        "i": f.signed_power,
        "u": f.unsigned_power,
        "f": _steered(f.float_power, f.smooth_power),
        "c": _of_complex(cf.power),
    },
    "square": {
        "iu": lambda e, x: e.mul(x, x),
        "f": lambda e, x: e.real(ops.FMUL, x, x),
        "c": _of_complex(lambda z: z * z),
    },
    "reciprocal": {
        "f": on_values(lambda x: 1 / x),
        "c": _of_complex(cf.reciprocal),
    },
    "negative": {
        "iu": lambda e, x: e.sub(0, x),
        "f": _real(ops.FNEG),
        "c": _of_complex(lambda z: z.each(operator.neg)),
    },
    "positive": {"biufc": _unchanged},
    "conjugate": {"iuf": _unchanged, "c": _of_complex(Complex.conjugate)},
    "absolute": {
        "bu": _unchanged,
        "i": on_values(abs),
        "f": _real(ops.FABS),
        "c": _elementary("hypot"),
    },
    "fabs": {"f": _real(ops.FABS)},
    "sign": {
        "i": lambda e, x: e.integer(ops.SMAX, e.integer(ops.SMIN, x, 1), -1),
        "u": lambda e, x: e.integer(ops.UMIN, x, 1),
        "f": on_values(f.float_sign),
    },
    "copysign": {"f": _real(ops.COPYSIGN)},
    "signbit": {"f": on_values(lambda x: x.bits() < 0)},
    "sqrt": {"f": _real(ops.SQRT), "c": _of_complex(cf.square_root)},
    "deg2rad": {"f": _scaled(math.pi, 180)},
    "radians": {"f": _scaled(math.pi, 180)},
    "rad2deg": {"f": _scaled(180, math.pi)},
    "degrees": {"f": _scaled(180, math.pi)},
    **{name: {"f": _elementary(name)} for name in ELEMENTARY},
    **{g.__name__: {"f": _elementary(g.__name__), "c": _of_complex(g)} for g in _OF_COMPLEX},
    **{
        code.name: {"biu": _unchanged, "f": _real(code)}
        for code in (ops.FLOOR, ops.CEIL, ops.TRUNC, ops.RINT)
    },
    **{
        name: {"b": _plain(logical), "i": _plain(signed), "u": _plain(unsigned), "f": real}
        for name, logical, signed, unsigned, real in (
            ("minimum", ops.AND, ops.SMIN, ops.UMIN, _real(ops.FMIN)),
            ("maximum", ops.OR, ops.SMAX, ops.UMAX, _real(ops.FMAX)),
            ("fmin", ops.AND, ops.SMIN, ops.UMIN, on_values(partial(ignoring_nan, ops.FMIN))),
            ("fmax", ops.OR, ops.SMAX, ops.UMAX, on_values(partial(ignoring_nan, ops.FMAX))),
        )
    },
    "isnan": {
        "biu": lambda e, x: FALSE,
        "f": on_values(is_nan),
        "c": _of_complex(lambda z: z.either(is_nan)),
    },
    "isinf": {
        "biu": lambda e, x: FALSE,
        "f": on_values(is_infinite),
        "c": _of_complex(lambda z: z.either(is_infinite)),
    },
    "isfinite": {
        "biu": lambda e, x: TRUE,
        "f": on_values(is_finite),
        "c": _of_complex(lambda z: z.both(is_finite)),
    },
    "bitwise_and": {"biu": _plain(ops.AND)},
    "bitwise_or": {"biu": _plain(ops.OR)},
    "bitwise_xor": {"biu": _plain(ops.XOR)},
    "invert": {"biu": Emitter.invert},
    "left_shift": {"iu": lambda e, a, b: f.logical_shift(e, ops.SHL, a, b)},
    "right_shift": {
        "i": f.arithmetic_shift,
        "u": lambda e, a, b: f.logical_shift(e, ops.LSHR, a, b),
    },
    "logical_and": {"b": _plain(ops.AND)},
    "logical_or": {"b": _plain(ops.OR)},
    "logical_xor": {"b": _plain(ops.XOR)},
    "logical_not": {"b": Emitter.invert},
    "equal": {
        "biu": _plain(ops.EQ),
        "f": _real(ops.FEQ),
        "c": lambda e, *parts: e.apply(ops.AND, *_by_part(ops.FEQ)(e, *parts)),
    },
    "not_equal": {
        "biu": _plain(ops.NE),
        "f": _real(ops.FNE),
        "c": lambda e, *parts: e.apply(ops.OR, *_by_part(ops.FNE)(e, *parts)),
    },
    "less": {
        "b": lambda e, a, b: e.apply(ops.AND, e.invert(a), b),
        "i": _plain(ops.SLT),
        "u": _plain(ops.ULT),
        "f": _real(ops.FLT),
    },
    "less_equal": {
        "b": lambda e, a, b: e.apply(ops.OR, e.invert(a), b),
        "i": _plain(ops.SLE),
        "u": _plain(ops.ULE),
        "f": _real(ops.FLE),
    },
    "fma": {"f": _real(ops.FMA)},
    "fmuladd": {"f": _real(ops.FMULADD)},
    "fence": {
        "biu": _unchanged,
        "fc": lambda e, *parts: tuple(e.apply(ops.FENCE, part) for part in parts),
    },
}


RULES = {
    (name, kind): rule
    for name, row in _TABLE.items()
    for kinds, rule in row.items()
    for kind in kinds
}
MIRRORED = {"greater": "less", "greater_equal": "less_equal"}
COMPARISONS = {"equal", "not_equal", "less", "less_equal"}
NAMES = {*_TABLE, *MIRRORED}
