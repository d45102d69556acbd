"""The table of elementwise functions: for each of NumPy's names, what each kind of number does.

A rule takes the parts of its operands, already in the types that NumPy computes in.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from fmatic.frontends.python.numpy import formulas as f
from fmatic.frontends.python.numpy.formulas import like
from fmatic.frontends.python.values.emitter import Emitter
from fmatic.ir import ops
from fmatic.ir.core import FALSE, TRUE, Value
from fmatic.ir.ops import Opcode
from fmatic.ir.types import F32, F64

Rule = Callable[..., Value | tuple[Value, ...]]

ELEMENTARY = (
    "exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "sin", "cos", "tan", "arcsin",
    "arccos", "arctan", "arctan2", "sinh", "cosh", "tanh", "arcsinh", "arccosh", "arctanh", "erf",
    "hypot", "cbrt",
)  # fmt: skip
COSTLY = {*ELEMENTARY, "divide", "floor_divide", "remainder", "fmod", "power", "sqrt", "reciprocal"}
# With integers these can fail, and so are never put off.
FALLIBLE = {"floor_divide", "remainder", "fmod", "power"}


def _real(code: Opcode) -> Rule:
    return lambda e, *operands: e.real(code, *operands)


def _plain(code: Opcode) -> Rule:
    return lambda e, *operands: e.apply(code, *operands)


def _elementary(name: str) -> Rule:
    return lambda e, *operands: e.math(name, *operands)


def _by_part(code: Opcode) -> Callable[..., f.Pair]:
    return lambda e, a, b, c, d: (e.real(code, a, c), e.real(code, b, d))


def _of_parts(code: Opcode, test: Callable[[Emitter, Value], Value]) -> Rule:
    return lambda e, x, y: e.apply(code, test(e, x), test(e, y))


def _scaled(over: float, under: float) -> Rule:
    """NumPy finds the ratio in the operand's own precision."""
    ratios = {F32: float(np.float32(over) / np.float32(under)), F64: over / under}
    return lambda e, x: e.real(ops.FMUL, x, like(x, ratios[x.type]))


def _ignoring_nan(code: Opcode) -> Rule:
    def rule(e: Emitter, a: Value, b: Value) -> Value:
        return e.select(f.is_nan(e, a), b, e.select(f.is_nan(e, b), a, e.real(code, a, b)))

    return rule


def _unchanged(e: Emitter, *parts: Value) -> tuple[Value, ...]:
    return parts


# The keys are NumPy's letters: bool, signed, unsigned, float, complex.
_OF_COMPLEX: dict[str, Rule] = {
    "exp": f.complex_exp,
    "log": f.complex_log,
    "sin": f.complex_sin,
    "cos": f.complex_cos,
    "tan": f.complex_tan,
    "sinh": f.complex_sinh,
    "cosh": f.complex_cosh,
    "tanh": f.complex_tanh,
}

_TABLE: dict[str, dict[str, Rule]] = {
    "add": {"b": _plain(ops.OR), "iu": Emitter.add, "f": _real(ops.FADD), "c": _by_part(ops.FADD)},
    "subtract": {"iu": Emitter.sub, "f": _real(ops.FSUB), "c": _by_part(ops.FSUB)},
    "multiply": {
        "b": _plain(ops.AND),
        "iu": Emitter.mul,
        "f": _real(ops.FMUL),
        "c": f.complex_product,
    },
    "divide": {"f": _real(ops.FDIV), "c": f.complex_quotient},
    "floor_divide": {
        "i": lambda e, a, b: f.floored_divmod(e, a, b)[0],
        "u": lambda e, a, b: e.apply(ops.UDIV, a, f.require_divisor(e, b)),
        "f": lambda e, a, b: f.float_divmod(e, a, b)[0],
    },
    "remainder": {
        "i": lambda e, a, b: f.floored_divmod(e, a, b)[1],
        "u": lambda e, a, b: e.apply(ops.UREM, a, f.require_divisor(e, b)),
        "f": lambda e, a, b: f.float_divmod(e, a, b)[1],
    },
    "fmod": {
        "i": lambda e, a, b: f.truncated_divmod(e, a, b)[1],
        "u": lambda e, a, b: e.apply(ops.UREM, a, f.require_divisor(e, b)),
        "f": _elementary("fmod"),
    },
    "power": {"i": f.signed_power, "u": f.unsigned_power, "f": f.float_power, "c": f.complex_power},
    "square": {
        "iu": lambda e, x: e.mul(x, x),
        "f": lambda e, x: e.real(ops.FMUL, x, x),
        "c": lambda e, x, y: f.complex_product(e, x, y, x, y),
    },
    "reciprocal": {
        "f": lambda e, x: e.real(ops.FDIV, like(x, 1), x),
        "c": lambda e, x, y: f.complex_quotient(e, like(x, 1), like(x, 0), x, y),
    },
    "negative": {
        "iu": lambda e, x: e.sub(0, x),
        "f": _real(ops.FNEG),
        "c": lambda e, x, y: (e.real(ops.FNEG, x), e.real(ops.FNEG, y)),
    },
    "positive": {"iufc": _unchanged},
    "conjugate": {"iuf": _unchanged, "c": lambda e, x, y: (x, e.real(ops.FNEG, y))},
    "absolute": {
        "bu": _unchanged,
        "i": lambda e, x: e.apply(ops.SMAX, x, e.sub(0, x)),
        "f": _real(ops.FABS),
        "c": _elementary("hypot"),
    },
    "fabs": {"f": _real(ops.FABS)},
    "sign": {
        "i": lambda e, x: e.integer(ops.SMAX, e.integer(ops.SMIN, x, 1), -1),
        "u": lambda e, x: e.integer(ops.UMIN, x, 1),
        "f": f.float_sign,
    },
    "copysign": {"f": _real(ops.COPYSIGN)},
    "signbit": {"f": f.sign_bit},
    "sqrt": {"f": _real(ops.SQRT), "c": f.complex_sqrt},
    "deg2rad": {"f": _scaled(math.pi, 180)},
    "radians": {"f": _scaled(math.pi, 180)},
    "rad2deg": {"f": _scaled(180, math.pi)},
    "degrees": {"f": _scaled(180, math.pi)},
    **{name: {"f": _elementary(name)} for name in ELEMENTARY},
    **{name: {"f": _elementary(name), "c": rule} for name, rule in _OF_COMPLEX.items()},
    **{
        code.name: {"biu": _unchanged, "f": _real(code)}
        for code in (ops.FLOOR, ops.CEIL, ops.TRUNC, ops.RINT)
    },
    **{
        name: {"b": _plain(logical), "i": _plain(signed), "u": _plain(unsigned), "f": real}
        for name, logical, signed, unsigned, real in (
            ("minimum", ops.AND, ops.SMIN, ops.UMIN, _real(ops.FMIN)),
            ("maximum", ops.OR, ops.SMAX, ops.UMAX, _real(ops.FMAX)),
            ("fmin", ops.AND, ops.SMIN, ops.UMIN, _ignoring_nan(ops.FMIN)),
            ("fmax", ops.OR, ops.SMAX, ops.UMAX, _ignoring_nan(ops.FMAX)),
        )
    },
    "isnan": {"biu": lambda e, x: FALSE, "f": f.is_nan, "c": _of_parts(ops.OR, f.is_nan)},
    "isinf": {"biu": lambda e, x: FALSE, "f": f.is_infinite, "c": _of_parts(ops.OR, f.is_infinite)},
    "isfinite": {"biu": lambda e, x: TRUE, "f": f.is_finite, "c": _of_parts(ops.AND, f.is_finite)},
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
