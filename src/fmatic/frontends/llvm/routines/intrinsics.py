"""The intrinsics and C library functions that compute a value from their arguments alone."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial, reduce

import numpy as np

from fmatic.frontends.formulas import ignoring_nan, round_half_away, saturated
from fmatic.frontends.halves import with_telling_addend
from fmatic.frontends.llvm.arithmetic import compare_whole, whole
from fmatic.frontends.llvm.types import Simple, Type, simple
from fmatic.frontends.llvm.values import Emitter, Operand, like
from fmatic.ir import ops
from fmatic.ir.core import Constant, Flags, Value, constant, known_int
from fmatic.ir.errors import CompileError
from fmatic.ir.ops import Opcode
from fmatic.ir.terms import Term, on_values
from fmatic.ir.types import BF16, BOOL, F32, F64, I8, I64, INTEGERS

# Takes the result's type and the arguments, and gives the result's leaves.
Intrinsic = Callable[[Emitter, Type, Sequence[Operand]], Sequence[Value]]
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


def _filled(operand: Operand) -> Value:
    if operand.simple.width != operand.value.type.bits or operand.simple.width == 1:
        raise CompileError(f"this intrinsic is not supported for `{operand.type}`")
    return operand.value


def _overflowing(name: str, e: Emitter, a: Value, b: Value) -> list[Value]:
    """The wrapped result of `sadd`, `umul` and the like, and whether it wrapped."""
    signed, code = name[0] == "s", ops.named(name[1:])
    value = e.apply(code, a, b)
    if code is ops.MUL:
        # The product is right if dividing it gives the other factor back.
        special = e.integer(ops.ULE, e.add(a, int(signed)), int(signed))
        divisor = e.select(special, constant(a.type, 1), a)
        wrong = e.apply(ops.NE, e.apply(ops.SDIV if signed else ops.UDIV, value, divisor), b)
        negated_least = e.apply(
            ops.AND, e.integer(ops.SLT, a, 0), e.integer(ops.EQ, b, 1 << a.type.bits - 1)
        )
        return [value, e.select(special, negated_least, wrong)]
    if not signed:
        return [value, e.apply(ops.ULT, *((value, a) if code is ops.ADD else (a, b)))]
    moved = e.apply(ops.SLT, *((value, a) if code is ops.ADD else (a, value)))
    return [value, e.apply(ops.XOR, moved, e.integer(ops.SLT, b, 0))]


def _clamped(name: str, e: Emitter, a: Value, b: Value) -> Value:
    value, wrapped = _overflowing(name, e, a, b)
    limit: Value = constant(a.type, -(name == "uadd"))
    if name[0] == "s":
        limit = e.integer(ops.XOR, e.integer(ops.ASHR, a, a.type.bits - 1), ~(1 << a.type.bits - 1))
    return e.select(wrapped, limit, value)


def _funnel(left: bool, e: Emitter, high: Value, low: Value, count: Value) -> Value:
    last = high.type.bits - 1
    count = e.integer(ops.AND, count, last)
    rest = e.integer(ops.XOR, count, last)  # one short, so that no shift is by the whole width
    if left:
        high, low = (
            e.apply(ops.SHL, high, count),
            e.apply(ops.LSHR, e.integer(ops.LSHR, low, 1), rest),
        )
    else:
        high, low = (
            e.apply(ops.SHL, e.integer(ops.SHL, high, 1), rest),
            e.apply(ops.LSHR, low, count),
        )
    return e.apply(ops.OR, high, low)


def _reversed(unit: int, e: Emitter, x: Value) -> Value:
    """Swaps neighbouring groups of `unit` bits, then pairs of those, and so on."""
    while unit < x.type.bits:
        mask = ((1 << x.type.bits) - 1) // ((1 << unit) + 1)
        up = e.integer(ops.SHL, e.integer(ops.AND, x, mask), unit)
        x = e.apply(ops.OR, up, e.integer(ops.AND, e.integer(ops.LSHR, x, unit), mask))
        unit *= 2
    return x


def _on_integers(compute: Formula, arity: int) -> Intrinsic:
    return lambda e, _, arguments: [compute(e, *map(_filled, arguments[:arity]))]


def _with_overflow(name: str) -> Intrinsic:
    def compute(e: Emitter, _: Type, arguments: Sequence[Operand]) -> list[Value]:
        left, right = arguments
        spare = left.value.type.bits - left.simple.width
        if not spare:
            return _overflowing(name, e, _filled(left), _filled(right))
        # At the top of its register, an odd width wraps just when the whole register does.
        a, b = (e.integer(ops.SHL, x.value, spare) for x in arguments)
        if name.endswith("mul"):
            b = e.signed(right) if name[0] == "s" else right.value
        value, wrapped = _overflowing(name, e, a, b)
        return [e.integer(ops.LSHR, value, spare), wrapped]

    return compute


def _binary(code: Opcode) -> Intrinsic:
    return lambda e, _, arguments: [whole(e, code, *arguments)]


def _three_way(sign: str, e: Emitter, result: Type, arguments: Sequence[Operand]) -> list[Value]:
    above, below = (e.resized(compare_whole(e, sign + p, *arguments), I8) for p in ("gt", "lt"))
    type = simple(result)
    return [e.truncated(e.resized(e.sub(above, below), type.held.element, ops.SEXT), type)]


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
_WRAPPING = ("sadd", "uadd", "ssub", "usub", "smul", "umul")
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
_ABS = _on_integers(lambda e, x: e.apply(ops.SMAX, x, e.integer(ops.SUB, 0, x)), 1)

# By name, without `llvm.` and the types.
INTRINSICS: dict[str, Intrinsic] = {
    **{name: partial(_formula, name) for name in _FORMULAS},
    **_ROUNDED,
    **{code.name: _binary(code) for code in _EXTREMES},
    **{f"{name}.with.overflow": _with_overflow(name) for name in _WRAPPING},
    **{f"{name}.sat": _on_integers(partial(_clamped, name), 2) for name in _WRAPPING[:4]},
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
    "scmp": partial(_three_way, "s"),
    "ucmp": partial(_three_way, "u"),
    "abs": _ABS,
    "ctlz": _on_integers(_op(ops.CLZ), 1),
    "cttz": _on_integers(_op(ops.CTZ), 1),
    "ctpop": lambda e, type, a: [e.truncated(e.apply(ops.POPCNT, e.unsigned(a[0])), simple(type))],
    "fshl": _on_integers(partial(_funnel, True), 3),
    "fshr": _on_integers(partial(_funnel, False), 3),
    "bswap": _on_integers(partial(_reversed, 8), 1),
    "bitreverse": _on_integers(partial(_reversed, 1), 1),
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
        return _ABS if given == [result.text] and result.text in ("i32", "i64") else None
    stems = {"double": name, "float": name[:-1] if name.endswith("f") else ""}
    for type, stem in stems.items():
        arity = 3 if stem == "fma" else 2 if stem in _BINARY else 1
        returns = "i64" if stem in _ROUNDED else type
        known = stem in _IN_LIBRARY or stem in _ROUNDED
        if known and given == [type] * arity and result.text == returns:
            return INTRINSICS[stem]
    return None
