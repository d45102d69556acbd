"""The intrinsics and C library functions that compute a value from their arguments alone."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial, reduce

import numpy as np

from fmatic.frontends.formulas import ignoring_nan, round_half_away, saturated
from fmatic.frontends.halves import with_telling_addend
from fmatic.frontends.llvm.arithmetic import whole
from fmatic.frontends.llvm.routines.integers import ON_INTEGERS
from fmatic.frontends.llvm.types import Simple, Type, simple
from fmatic.frontends.llvm.values import Emitter, Intrinsic, Operand, like
from fmatic.ir import ops
from fmatic.ir.core import Constant, Flags, Value, constant, known_int
from fmatic.ir.ops import Opcode
from fmatic.ir.terms import Term, on_values
from fmatic.ir.types import BF16, BOOL, F32, F64, I64, INTEGERS

Formula = Callable[..., Value]  # of an emitter and floats

_MOST_SQUARINGS = 6


def _op(code: Opcode, attr: object = None) -> Formula:
    return lambda e, *operands: e.real(code, *operands, attr=attr)


def _number(code: Opcode, e: Emitter, a: Value, b: Value) -> Value:
    """The least or greatest, where a NaN stands for a missing number."""
    if e.flags & Flags.NNAN:
        return e.real(code, a, b)
    if isinstance(b, Constant):  # so that the test for a NaN folds away
        a, b = b, a
    better = e.real(ops.FLT, b, a) if code is ops.FMIN else e.real(ops.FLT, a, b)
    return e.select(e.real(ops.FNE, a, a), b, e.select(better, b, a))


def _powi(e: Emitter, x: Value, n: Value) -> Value:
    count = known_int(n)
    if count is None or abs(count) >> _MOST_SQUARINGS:
        exponent = e.splat(e.convert(ops.SITOFP, n, F64), x.type.lanes)
        power = e.real(ops.MATH, e.convert(ops.FCONVERT, x, exponent.type), exponent, attr="power")
        return e.convert(ops.FCONVERT, power, x.type)
    factors = []
    for bit in range(abs(count).bit_length()):
        x = e.real(ops.FMUL, x, x) if bit else x
        factors += [x] * (abs(count) >> bit & 1)
    product = reduce(partial(e.real, ops.FMUL), factors or [constant(x.type, 1)])
    return e.real(ops.FDIV, constant(x.type, 1), product) if count < 0 else product


def _is_class(e: Emitter, result: Type, arguments: Sequence[Operand]) -> list[Value]:
    """The classes are ranges of the bits: NaNs, then from minus to plus infinity."""
    x, wanted = arguments[0].value, known_int(arguments[1].value) or 0
    bits = e.convert(ops.BITCAST, x, like(x, INTEGERS[x.type.bits]))
    sign = 1 << x.type.bits - 1
    infinity = int.from_bytes(constant(x.type.element, np.inf).data, "little")
    normal = infinity & -infinity
    quiet = infinity + normal // 2
    sizes = [(0, 1), (1, normal), (normal, infinity), (infinity, infinity + 1)]
    classes = [
        [(s + infinity + 1, s + quiet) for s in (0, sign)],
        [(s + quiet, s + sign) for s in (0, sign)],
        *([(sign + low, sign + high)] for low, high in sizes[::-1]),
        *([span] for span in sizes),
    ]
    tests = [
        e.integer(ops.ULT, e.sub(bits, low), high - low)
        for bit, spans in enumerate(classes)
        for low, high in spans * (wanted >> bit & 1)
    ]
    return [reduce(partial(e.apply, ops.OR), tests or [constant(like(x, BOOL), False)])]


ELEMENTARY = {name.replace("arc", "a").replace("power", "pow"): name for name in ops.ELEMENTARY}
# These have the same name in the C library, with an `f` for float.
_IN_LIBRARY: dict[str, Formula] = {
    **{name: _op(ops.MATH, attr) for name, attr in ELEMENTARY.items()},
    **{c.name: _op(c) for c in (ops.SQRT, ops.FABS, ops.COPYSIGN, ops.FMA)},
    **{c.name: _op(c) for c in (ops.FLOOR, ops.CEIL, ops.TRUNC, ops.RINT)},
    **dict.fromkeys(("nearbyint", "roundeven"), _op(ops.RINT)),
    "round": on_values(round_half_away),
    "exp10": lambda e, x: e.real(ops.MATH, constant(x.type, 10), x, attr="power"),
    "fmin": partial(_number, ops.FMIN),
    "fmax": partial(_number, ops.FMAX),
}
_FORMULAS: dict[str, Formula] = {
    **_IN_LIBRARY,
    "fmuladd": _op(ops.FMULADD),
    "arithmetic.fence": lambda e, x: e.apply(ops.FENCE, x),
    "canonicalize": lambda e, x: e.apply(ops.FMUL, x, constant(x.type, 1)),
    "minnum": _IN_LIBRARY["fmin"],
    "maxnum": _IN_LIBRARY["fmax"],
    "minimum": _op(ops.FMIN),
    "maximum": _op(ops.FMAX),
    "minimumnum": on_values(partial(ignoring_nan, ops.FMIN)),
    "maximumnum": on_values(partial(ignoring_nan, ops.FMAX)),
    "powi": _powi,
}


def _formula(name: str, e: Emitter, result: Type, arguments: Sequence[Operand]) -> list[Value]:
    values = [argument.value for argument in arguments]
    if (name, values[0].type.element) == ("fma", BF16):
        return [e.widened(lambda *x: e.real(ops.FMA, *with_telling_addend(e, *x)), values, F64)]
    return [e.widened(partial(_FORMULAS[name], e), values, F64 if name[:3] == "fma" else F32)]


def _rounded(name: str, e: Emitter, result: Type, arguments: Sequence[Operand]) -> list[Value]:
    def compute(x: Value) -> Value:
        return e.convert(ops.FPTOSI, _FORMULAS[name](e, x), simple(result).held)

    return [e.widened(compute, [arguments[0].value])]


def _saturated(signed: bool, e: Emitter, result: Type, arguments: Sequence[Operand]) -> list[Value]:
    type = simple(result)

    def compute(x: Value) -> Value:
        return saturated(I64, type.width, signed, Term(e, x)).value

    return [e.truncated(e.widened(compute, [arguments[0].value]), type)]


def _binary(code: Opcode) -> Intrinsic:
    return lambda e, _, arguments: [whole(e, code, *arguments)]


def _reduction(combine: Intrinsic) -> Intrinsic:
    """A sum or product of floats has a first value, and keeps its order without `reassoc`."""

    def compute(e: Emitter, result: Type, arguments: Sequence[Operand]) -> list[Value]:
        *first, last = arguments
        type, value = last.simple, last.value

        def step(a: Value, b: Value) -> Value:
            part = Simple(type.text, held=a.type, width=type.width)
            return combine(e, part, [Operand(part, [a]), Operand(part, [b])])[0]

        while value.type.lanes % 2 == 0 and (not first or e.flags & Flags.REASSOC):
            half = value.type.lanes // 2
            value = step(*(e.shuffle(value, value, range(at, at + half)) for at in (0, half)))
        return [reduce(step, [*(start.value for start in first), *e.lanes(value)])]

    return compute


def _real(code: Opcode) -> Intrinsic:
    return lambda e, _, arguments: [e.widened(partial(e.real, code), [a.value for a in arguments])]


def _reverse(e: Emitter, result: Type, arguments: Sequence[Operand]) -> list[Value]:
    value = arguments[0].value
    return [e.shuffle(value, value, range(value.type.lanes)[::-1])]


def _masked_pointer(e: Emitter, pointer: Operand, mask: Operand) -> Value:
    bits = e.unsigned(pointer)
    return e.offset(pointer.value, e.sub(e.apply(ops.AND, bits, mask.value), bits))


def _first_set(e: Emitter, result: Type, arguments: Sequence[Operand]) -> list[Value]:
    """The lowest lane that is not zero, or else their number."""
    value, held = e.unsigned(arguments[0]), simple(result).held
    found: Value = constant(held, value.type.lanes)
    for lane, item in reversed(list(enumerate(e.lanes(value)))):
        found = e.select(e.integer(ops.NE, item, 0), constant(held, lane), found)
    return [found]


_EXTREMES = (ops.SMIN, ops.SMAX, ops.UMIN, ops.UMAX)
_ROUNDED: dict[str, Intrinsic] = {
    prefix + name: partial(_rounded, name) for prefix in ("l", "ll") for name in ("rint", "round")
}
_COMBINERS: dict[str, Intrinsic] = {
    **{c.name: _binary(c) for c in (ops.ADD, ops.MUL, ops.AND, ops.OR, ops.XOR, *_EXTREMES)},
    "fadd": _real(ops.FADD),
    "fmul": _real(ops.FMUL),
    **{name: partial(_formula, name) for name in ("fmin", "fmax")},
    **{"f" + name: partial(_formula, name) for name in ("minimum", "maximum")},
}

# By name, without `llvm.` and the types.
INTRINSICS: dict[str, Intrinsic] = {
    **{name: partial(_formula, name) for name in _FORMULAS},
    **_ROUNDED,
    **ON_INTEGERS,
    **{f"vector.reduce.{name}": _reduction(combine) for name, combine in _COMBINERS.items()},
    **dict.fromkeys(("expect", "expect.with.probability"), lambda e, _, a: a[0].values),
    **dict.fromkeys(
        ("threadlocal.address", "launder.invariant.group"), lambda e, _, a: a[0].values
    ),
    "ptrmask": lambda e, _, a: [_masked_pointer(e, *a)],
    "vector.reverse": _reverse,
    "experimental.cttz.elts": _first_set,
    "is.fpclass": _is_class,
    "is.constant": lambda e, _, a: [constant(BOOL, False)],
    "fptosi.sat": partial(_saturated, True),
    "fptoui.sat": partial(_saturated, False),
}

_BINARY = (
    "copysign",
    "fmin",
    "fmax",
    *(c for c, n in ELEMENTARY.items() if ops.ELEMENTARY[n] > 1),
)


def library_function(name: str, result: Type, arguments: Sequence[Operand]) -> Intrinsic | None:
    """What stands for the C library's function, if it is declared as the library has it."""
    given = [argument.type.text for argument in arguments]
    if name in ("abs", "labs", "llabs"):
        return (
            ON_INTEGERS["abs"] if given == [result.text] and result.text in ("i32", "i64") else None
        )
    stems = {"double": name, "float": name[:-1] if name.endswith("f") else ""}
    for type, stem in stems.items():
        arity = 3 if stem == "fma" else 2 if stem in _BINARY else 1
        returns = "i64" if stem in _ROUNDED else type
        known = stem in _IN_LIBRARY or stem in _ROUNDED
        if known and given == [type] * arity and result.text == returns:
            return INTRINSICS[stem]
    return None
