"""What each `arith` and `math` operation computes, on scalars or on the rows of vectors."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from math import inf, nan

from fmatic.frontends.formulas import (
    compare_floats,
    floored_divmod,
    ignoring_nan,
    integer_power,
    is_finite,
    is_infinite,
    is_nan,
    round_half_away,
    truncated_divmod,
)
from fmatic.frontends.halves import on_the_way_to_half, with_telling_addend
from fmatic.frontends.libc import call_maths
from fmatic.frontends.mlir.text.formats import FLOAT_PREDICATES
from fmatic.ir import ops
from fmatic.ir.builder import Builder
from fmatic.ir.core import FALSE, STRICT, Constant, Flags, Region, Site, Value, constant
from fmatic.ir.errors import CompileError
from fmatic.ir.fold import fold
from fmatic.ir.ops import Opcode
from fmatic.ir.terms import Term, on_values, select, sqrt
from fmatic.ir.types import BF16, BOOL, F16, F32, F64, I8, Type, vector

_LEAST_NORMAL = {F16: 2.0**-14, BF16: 2.0**-126, F32: 2.0**-126, F64: 2.0**-1022}


class Calculator(Builder):
    """A builder on which arithmetic on integer constants folds. `flags` are the operation's own."""

    given = F64  # the type of its operands' elements, before any widening

    def __init__(self, region: Region) -> None:
        super().__init__(region)
        self.quotients: dict[Value, tuple[Value, ...]] = {}  # the operands of each division

    def apply(
        self, code: Opcode, *operands: Value, flags: Flags = STRICT, attr: object = None
    ) -> Value:
        result = super().apply(code, *operands, flags=flags, attr=attr)
        known = fold(result.op) if result.op and not operands[-1].type.is_float else None
        if known is not None:
            self.region.ops.pop()
        return known or result

    def __call__(self, code: Opcode, *operands: Value | float, attr: object = None) -> Value:
        """One operation. A number stands for a constant."""
        type = next(x.type for x in operands[code is ops.SELECT :] if isinstance(x, Value))
        values = [x if isinstance(x, Value) else constant(type, x) for x in operands]
        flagged = "F" in code.typing or code in (ops.ADD, ops.SUB, ops.MUL, ops.SHL)
        return self.apply(code, *values, flags=self.flags if flagged else STRICT, attr=attr)

    def compute(self, name: str, *operands: Value, flags: Flags = STRICT) -> Value:
        """A named formula. Types that take no arithmetic go through a wider one."""
        element = wide = operands[0].type.element
        if element.is_float and element.bits == 16:
            wide = F64 if name == "math.fma" else F32  # so that rounding twice does no harm
        elif element is BOOL and name not in _LOGICAL:
            wide = I8
        self.flags, self.given = flags, element
        operands = tuple([self.cast(x, wide) if x.type.element is element else x for x in operands])
        if (name, element) == ("math.fma", BF16):
            operands = with_telling_addend(self, *operands)
        result = FORMULAS[name](self, *operands)
        self.flags = STRICT
        if name in ("arith.floordivsi", "arith.divsi", "arith.divui"):
            self.quotients[result] = operands
        return self.cast(result, element) if result.type.element is wide else result

    def cast(self, x: Value, element: Type, signed: bool = True, flags: Flags = STRICT) -> Value:
        """Converts each lane by value."""
        source, type = x.type.element, vector(element, x.type.lanes)
        if source is element:
            return x
        if source.is_float and element.is_float:
            if source.bits == element.bits:
                x = self.cast(x, F32)
            return self.convert(ops.FCONVERT, x, type, flags)
        if element.is_float:
            x = self.cast(x, I8, signed) if source is BOOL else x
            if element.bits == 16:
                return self.cast(on_the_way_to_half(self, x, element, signed), element)
            return self.convert(ops.SITOFP if signed else ops.UITOFP, x, type)
        if element is BOOL:
            return self(ops.NE, self(ops.AND, self.cast(x, I8), 1), 0)
        if source.is_float:
            x = self.cast(x, F32) if source.bits == 16 else x
            return self.convert(ops.FPTOSI if signed else ops.FPTOUI, x, type)
        widen = ops.SEXT if signed else ops.ZEXT
        return self.convert(ops.NARROW if element.bits < source.bits else widen, x, type)

    def require(self, condition: Value, cause: str) -> None:
        """Of the shapes: now if they are static, and else in each call."""
        if condition is FALSE:
            raise CompileError(cause)
        self.check(condition, Site("ValueError", cause, self.location))

    @contextmanager
    def before(self, region: Region, position: int) -> Iterator[None]:
        """Builds meanwhile at that place of a region."""
        outer, self.region, rest = self.region, region, region.ops[position:]
        del region.ops[position:]
        yield
        region.ops += rest
        self.region = outer

    def bitcast(self, x: Value, type: Type) -> Value:
        if x.type.size != type.size:
            raise CompileError("its operand and result differ in size")
        return self.convert(ops.BITCAST, x, type)

    def choose(self, condition: Value, yes: Value, no: Value) -> Value:
        if condition.type.lanes == 1:
            condition = self.splat(condition, yes.type.lanes)
        return self(ops.SELECT, condition, yes, no)


Formula = Callable[..., Value]


def _plain(code: Opcode, c: Calculator, *operands: Value, attr: object = None) -> Value:
    return c(code, *operands, attr=attr)


def _swapped(code: Opcode, c: Calculator, a: Value, b: Value) -> Value:
    return c(code, b, a)


def _divisor(b: Term) -> Term:
    """MLIR leaves a zero divisor undefined, and the processor would trap."""
    if not (isinstance(b.value, Constant) and all(b.value.values)):
        c = b.builder
        is_zero = c.convert(ops.ANY, b.equals(0).value, BOOL)
        c.check(
            c.invert(is_zero), Site("ZeroDivisionError", "integer division by zero", c.location)
        )
    return b


def _truncated(a: Term, b: Term) -> tuple[Term, Term]:
    is_positive = isinstance(b.value, Constant) and min(b.value.values) > 0
    return truncated_divmod(a, _divisor(b), positive=is_positive)


def _ceiling(a: Term, b: Term) -> Term:
    quotient, rest = floored_divmod(a, _divisor(b))
    return select(rest.equals(0), quotient, quotient + 1)


def _unsigned_ceiling(a: Term, b: Term) -> Term:
    return select(a.equals(0), a, a.apply(ops.UDIV, a - 1, _divisor(b)) + 1)


def _float_power(c: Calculator, x: Value, n: Value) -> Value:
    return c.cast(c.real(ops.MATH, c.cast(x, F64), c.cast(n, F64), attr="power"), x.type.element)


def _whole_power(x: Term, n: Term) -> Term:
    """A negative power is a quotient, which leaves only 1 and -1 other than zero."""
    return select((n < 0) & x.apply(ops.ULT, 2, x + 1), 0, integer_power(x, n))


def _is_normal(c: Calculator, x: Value) -> Value:
    size = abs(Term(c, x))
    return ((size >= _LEAST_NORMAL[c.given]) & (size < inf)).value


_LOGICAL = {"arith.andi": ops.AND, "arith.ori": ops.OR, "arith.xori": ops.XOR}
_OPCODES = {
    **_LOGICAL,
    "arith.addf": ops.FADD, "arith.subf": ops.FSUB, "arith.mulf": ops.FMUL, "arith.divf": ops.FDIV,
    "arith.negf": ops.FNEG, "arith.minimumf": ops.FMIN, "arith.maximumf": ops.FMAX,
    "arith.addi": ops.ADD, "arith.subi": ops.SUB, "arith.muli": ops.MUL,
    "arith.shli": ops.SHL, "arith.shrsi": ops.ASHR, "arith.shrui": ops.LSHR,
    "arith.minsi": ops.SMIN, "arith.maxsi": ops.SMAX,
    "arith.minui": ops.UMIN, "arith.maxui": ops.UMAX,
    "math.absf": ops.FABS, "math.sqrt": ops.SQRT, "math.copysign": ops.COPYSIGN,
    "math.floor": ops.FLOOR, "math.ceil": ops.CEIL, "math.trunc": ops.TRUNC,
    "math.roundeven": ops.RINT, "math.fma": ops.FMA,
    "math.ctlz": ops.CLZ, "math.cttz": ops.CTZ, "math.ctpop": ops.POPCNT,
}  # fmt: skip
_RENAMED = {"power": "math.powf", "fmod": "arith.remf"}
_ELEMENTARY = {
    _RENAMED.get(name, "math." + name.replace("arc", "a")): name
    for name in ops.ELEMENTARY
    if name != "hypot"
}

_ON_TERMS: dict[str, Callable[..., Term]] = {
    "arith.divsi": lambda a, b: _truncated(a, b)[0],
    "arith.remsi": lambda a, b: _truncated(a, b)[1],
    "arith.divui": lambda a, b: a.apply(ops.UDIV, a, _divisor(b)),
    "arith.remui": lambda a, b: a.apply(ops.UREM, a, _divisor(b)),
    "arith.floordivsi": lambda a, b: floored_divmod(a, _divisor(b))[0],
    "arith.ceildivsi": _ceiling,
    "arith.ceildivui": _unsigned_ceiling,
    "arith.minnumf": partial(ignoring_nan, ops.FMIN),
    "arith.maxnumf": partial(ignoring_nan, ops.FMAX),
    "math.absi": abs,
    "math.rsqrt": lambda x: 1 / sqrt(x),
    "math.round": round_half_away,
    "math.ipowi": _whole_power,
    "math.clampf": lambda x, low, high: x.apply(ops.FMAX, x.apply(ops.FMIN, x, high), low),
    "math.isnan": is_nan,
    "math.isinf": is_infinite,
    "math.isfinite": is_finite,
}

FORMULAS: dict[str, Formula] = {
    **{name: partial(_plain, code) for name, code in _OPCODES.items()},
    **{name: partial(_plain, ops.MATH, attr=attr) for name, attr in _ELEMENTARY.items()},
    **{name: on_values(formula) for name, formula in _ON_TERMS.items()},
    "math.fpowi": _float_power,
    "math.erfc": lambda c, x: call_maths(c, "erfc", x),
    "math.isnormal": _is_normal,
}
OPERATION_NAMES = tuple(FORMULAS)

# Comparisons go by their predicates, and second results by what they are.
FORMULAS |= {
    "signed high": on_values(lambda x, y: x.apply(ops.SMUL_HIGH, x, y)),
    "unsigned high": on_values(lambda x, y: x.apply(ops.UMUL_HIGH, x, y)),
    "carry": lambda c, a, b: c(ops.ULT, c(ops.ADD, a, b), a),
    **{name: partial(_plain, ops.named(name)) for name in ("eq", "ne", "slt", "sle", "ult", "ule")},
    "sgt": partial(_swapped, ops.SLT),
    "sge": partial(_swapped, ops.SLE),
    "ugt": partial(_swapped, ops.ULT),
    "uge": partial(_swapped, ops.ULE),
    **{f"f.{name}": on_values(partial(compare_floats, name)) for name in FLOAT_PREDICATES},
}

# The operation behind each way to combine two numbers: for floats, and for integers.
_COMBINERS = {
    "add": ("addf", "addi"),
    "sub": ("subf", "subi"),
    "mul": ("mulf", "muli"),
    "div": ("divf", "divsi"),
    "div_unsigned": ("divf", "divui"),
    "max": ("maximumf", "maxsi"),
    "min": ("minimumf", "minsi"),
    **{name: (name, name + "i") for name in ("and", "or", "xor")},
    **{name: (name, name + "i") for name in ("maxs", "maxu", "mins", "minu")},
}


def combiner(kind: str, element: Type) -> str:
    """The formula for a `kind` as `vector`, `affine` or `linalg` spells it."""
    name = "arith." + (_COMBINERS[kind][not element.is_float] if kind in _COMBINERS else kind)
    if name not in FORMULAS:
        raise CompileError(f"it cannot combine values of {element.name} by `{kind}`")
    return name


def identity(kind: str, type: Type) -> Value:
    """What leaves the other operand of `combiner(kind)` as it is."""
    least = 1 << type.bits - 1
    integers = {"muli": 1, "andi": -1, "minui": -1, "maxsi": least, "minsi": least - 1}
    floats = {"addf": -0.0, "mulf": 1, "maximumf": -inf, "minimumf": inf}
    neutral = {**integers, **floats, "maxnumf": nan, "minnumf": nan}
    return constant(type, neutral.get(combiner(kind, type).removeprefix("arith."), 0))
