"""Numbers: NumPy 2's rules for their types, and conversions between those.

A Python integer is an i64, or a u64 where it may be from 2**63 up to 2**64.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from fmatic.analysis.intervals import Interval, as_unsigned
from fmatic.frontends.halves import on_the_way_to_half
from fmatic.frontends.python.refusals import BadType
from fmatic.frontends.python.values.emitter import Emitter, evaluated
from fmatic.frontends.python.values.kinds import Array, Operand, Scalar, describe, is_number
from fmatic.ir import ops, remarks
from fmatic.ir.core import FALSE, STRICT, TRUE, Constant, Flags, Value, constant, known_int
from fmatic.ir.dtypes import dtype_of, element_of
from fmatic.ir.errors import CompileError
from fmatic.ir.fold import fold
from fmatic.ir.ops import Opcode
from fmatic.ir.signature import Element
from fmatic.ir.terms import Term, rarely
from fmatic.ir.types import BOOL, F32, F64, I32, I64, Type

# NumPy's letter for each kind of number: bool, signed, unsigned, float and complex.
KINDS = {element: "f" if element is Element.bf16 else element.name[0] for element in Element}
PYTHON_TYPES: dict[Element, type] = {
    Element.bool: bool, Element.i64: int, Element.f64: float, Element.c128: complex,
}  # fmt: skip
_ROUNDED_ONCE = (ops.FADD, ops.FSUB, ops.FMUL, ops.FDIV, ops.SQRT, ops.FABS, ops.COPYSIGN)
_SCALINGS = (ops.FMUL, ops.FDIV)
_MOST_TABULATED, _MOST_TESTS = 32, 3  # operations, and choices among them
EXACT_IN_FLOAT = Interval(-(1 << 53), 1 << 53)  # the integers that a float64 surely holds


class Case(NamedTuple):
    """One of the types that an `Either` may have."""

    element: Element
    weak: bool
    when: Value
    parts: tuple[Value, ...] | None  # None where the promoted type holds the number exactly
    minor: bool = False  # a rare case, which has no say in that type


class Either(Scalar):
    """A number whose type depends on the path that led here. Just one of its cases holds.

    As a `Scalar` it is that number converted to the promoted type, which is all that is needed
    where it next meets a NumPy value of that type.
    """

    __slots__ = ("cases",)

    def __init__(self, element: Element, parts: Sequence[Value], cases: Sequence[Case]) -> None:
        super().__init__(element, *parts, weak=all(case.weak for case in cases))
        self.cases = cases


def cases_of(scalar: Scalar) -> Sequence[Case]:
    if isinstance(scalar, Either):
        return scalar.cases
    return [Case(scalar.element, scalar.weak, TRUE, scalar.parts)]


def in_case(e: Emitter, scalar: Scalar, case: Case) -> Scalar:
    """The number where `case` holds."""
    parts = case.parts or recast(e, Scalar(scalar.element, *scalar.parts), case.element)
    return Scalar(case.element, *parts, weak=case.weak)


def element_named(dtype: Any) -> Element:
    """The element type for anything that NumPy takes as a dtype."""
    try:
        found = np.dtype(dtype)
    except (TypeError, ValueError):
        raise BadType(f"{describe(dtype)} is not a dtype") from None
    element = element_of(found)
    if element is None:
        raise BadType(
            f"kernels have no type {found}",
            advice="They take floats and complex numbers of up to 64 bits a part, integers and "
            "bool, in the machine's byte order. Convert with `astype`.",
        )
    return element


def register_type(element: Element) -> Type:
    return BOOL if element is Element.bool else element.part


def is_integer(element: Element) -> bool:
    return KINDS[element] in "iu"


def is_weak(operand: Operand) -> bool:
    return isinstance(operand, Scalar) and operand.weak


def limits(element: Element) -> range:
    bits = element.part.bits
    return range(1 << bits) if KINDS[element] == "u" else range(-(1 << bits - 1), 1 << bits - 1)


def interval_of(e: Emitter, scalar: Scalar) -> Interval:
    """Of an integer or a bool."""
    found = e.intervals.of(scalar.value)
    return as_unsigned(found, scalar.value.type) if KINDS[scalar.element] == "u" else found


def surely_fits(e: Emitter, scalar: Scalar, element: Element) -> bool:
    return all(end in limits(element) for end in interval_of(e, scalar))


def literal(element: Element, number: complex, *, weak: bool = False) -> Scalar:
    parts = (number.real, number.imag)[: element.parts]
    return Scalar(element, *(constant(register_type(element), part) for part in parts), weak=weak)


def as_scalar(value: object) -> Scalar:
    if isinstance(value, Scalar):
        return value
    if not is_number(value):
        raise BadType(f"a number is needed here, not {describe(value)}")
    if isinstance(value, np.generic):
        number: Any = value.item()
        return literal(element_named(value.dtype), number)
    # A range searches for a subclass of `int`, such as an `IntEnum`, one item at a time.
    if isinstance(value, int) and int(value) not in limits(Element.i64):
        if int(value) in limits(Element.u64):
            return literal(Element.u64, value, weak=True)
        raise CompileError(
            "this integer does not fit in 64 bits", advice="Write it as a float, such as `1e30`."
        )
    element = next(element for element, kind in PYTHON_TYPES.items() if isinstance(value, kind))
    return literal(element, value, weak=True)


def known_integer(scalar: Scalar) -> int | None:
    known = known_int(scalar.value)
    if known is not None and KINDS[scalar.element] == "u":
        return known % (1 << scalar.element.part.bits)
    return known


@cache
def promoted_pair(a: Element, a_weak: bool, b: Element, b_weak: bool) -> Element:
    if a_weak and b_weak:
        return max(a, b, key=lambda element: "biufc".index(KINDS[element]))
    if Element.bf16 in (a, b) and a is not b:
        other, other_weak = (b, b_weak) if a is Element.bf16 else (a, a_weak)
        if other_weak and KINDS[other] != "c":
            return Element.bf16
        return promoted_pair(Element.f32, False, other, other_weak)
    examples = [
        PYTHON_TYPES.get(element, int)() if weak else dtype_of(element)
        for element, weak in ((a, a_weak), (b, b_weak))
    ]
    return element_named(np.result_type(*examples))


def promoted(operands: Sequence[Operand]) -> Element:
    """As `np.result_type`."""
    first, *others = sorted(operands, key=is_weak)
    element = first.element
    for other in others:
        element = promoted_pair(element, is_weak(first), other.element, is_weak(other))
    return element


def note_widening(e: Emitter, operands: Sequence[Operand], result: Element) -> None:
    if remarks.wanted() and result.part.bits == 64 and result.part.is_float:
        wide = [x for x in operands if x.element.part.bits > 16 and x.element.part is not F32]
        if wide and any(x.element.part is F32 for x in operands):
            text = f"float32 is widened to float64 here, because it meets {describe(wide[0])}"
            remarks.record(remarks.Remark("widening", text, e.location))


@cache
def holds_every(wide: Element, element: Element) -> bool:
    """Whether no number of type `element` changes when it is converted to `wide`."""
    if is_integer(element) and element.part is I64:
        return wide is element
    return promoted_pair(wide, False, element, False) is wide and (
        wide is not Element.bf16 or element in (wide, Element.bool)
    )


def holds(wide: Element, scalar: Scalar, case: Case) -> bool:
    """The same for one case of `scalar`, whose value may be known."""
    if holds_every(wide, case.element):
        return True
    if case.parts is None:
        return holds_every(wide, scalar.element)
    if wide.part.is_float and is_multiple_of_zero(case.parts):
        return True
    numbers = [part.values[0] for part in case.parts if isinstance(part, Constant)]
    if len(numbers) < len(case.parts) or len(numbers) > wide.parts:
        return False
    if KINDS[case.element] == "u":
        numbers[0] %= 1 << case.element.part.bits
    if not wide.part.is_float:
        return is_integer(wide) and is_integer(case.element) and numbers[0] in limits(wide)
    return all(x != x or constant(wide.part, x).values[0] == x for x in numbers)


def is_multiple_of_zero(parts: Sequence[Value]) -> bool:
    """Then it is a zero or a NaN, as is the mean of a sum that never left Python's 0.0."""
    op = None if parts[1:] else parts[0].op
    factors = op.operands[: 1 + (op.code is ops.FMUL)] if op and op.code in _SCALINGS else ()
    return any(isinstance(x, Constant) and x.values[0] == 0 for x in factors)


def convert(e: Emitter, scalar: Scalar, to: Element, *, weak: bool = False) -> Scalar:
    """As `astype`, but a Python number has to fit an integer type."""
    if scalar.element is to and scalar.weak == weak and not isinstance(scalar, Either):
        return scalar
    for case in cases_of(scalar) if is_integer(to) else ():
        if case.minor and to is scalar.element:
            e.require(e.invert(case.when), "ValueError", NEGATIVE_POWER)
        elif case.weak and case.element is not to:
            require_fit(e, in_case(e, scalar, case), to, case.when)
    return Scalar(to, *recast(e, scalar, to), weak=weak)


NEGATIVE_POWER = "a negative power of an integer is a float, and an integer is needed here"


def require_fit(e: Emitter, scalar: Scalar, to: Element, when: Value = TRUE) -> None:
    """That a real number, without its fraction, is in the range of an integer type."""
    if scalar.value.type.is_float:
        require_whole_part(e, widened(e, scalar).value, limits(to), to.numpy_name, when)
        return
    allowed, found = limits(to), interval_of(e, scalar)
    message = f"an integer is out of bounds for {to.numpy_name}"
    order = ops.ULE if KINDS[scalar.element] == "u" else ops.SLE
    if found.low > allowed[-1] or found.high < allowed[0]:
        _require_when(e, when, FALSE, "OverflowError", message)
        return
    if found.low < allowed[0] and not e.is_nonnegative(scalar.value):
        _require_when(e, when, e.integer(order, allowed[0], scalar.value), "OverflowError", message)
    if found.high > allowed[-1]:
        _require_when(
            e, when, e.integer(order, scalar.value, allowed[-1]), "OverflowError", message
        )


def require_whole_part(e: Emitter, x: Value, allowed: range, name: str, when: Value = TRUE) -> None:
    """That the float `x` is a number whose whole part is `allowed`."""
    below, above = (constant(x.type, end) for end in (allowed[0] - 1, allowed[-1] + 1))
    if allowed[0] == -(1 << 63) == -allowed.stop and type(x) is not Constant:
        fits = e.apply(ops.FLT, e.apply(ops.FABS, x), above)  # one test, at the cost of -2**63
    else:
        order = ops.FLT if below.values[0] < allowed[0] else ops.FLE
        fits = e.apply(ops.AND, e.apply(order, below, x), e.apply(ops.FLT, x, above))
    fits = evaluated(fits, 2)
    if fits is TRUE:
        return

    def fail() -> list[Term]:
        """Both checks may pass for all that the passes know, so that lanes can go through."""
        e.require(e.apply(ops.FEQ, x, x), "ValueError", "cannot convert float NaN to integer")
        e.require(e.apply(ops.FNE, x, x), "OverflowError", f"a float is out of bounds for {name}")
        return []

    rarely(~Term(e, fits) & Term(e, when), fail, [])


def _require_when(e: Emitter, when: Value, condition: Value, error: str, message: str) -> None:
    if when is not TRUE and condition is not TRUE:
        condition = e.apply(ops.OR, condition, e.invert(when))
    e.require(condition, error, message)


def recast(e: Emitter, scalar: Scalar, to: Element) -> Sequence[Value]:
    """The parts of the number in another type, with no test that it fits."""
    if isinstance(scalar, Either):
        return _recast_cases(e, scalar, to)
    source = scalar.element
    if source is to:
        return scalar.parts
    if to is Element.bool:
        return [truth(e, scalar)]
    is_long = scalar.weak and is_integer(source) and to.part.is_float and to.part is not F64
    if is_long and not interval_of(e, scalar).within(EXACT_IN_FLOAT):  # NumPy rounds it twice
        return recast(e, Scalar(Element.f64, *recast(e, scalar, Element.f64)), to)
    parts = [_converted(e, part, source, to) for part in scalar.parts[: to.parts]]
    return [*parts, *[constant(to.part, 0)] * (to.parts - len(parts))]


def _recast_cases(e: Emitter, either: Either, to: Element) -> Sequence[Value]:
    parts = recast(e, Scalar(either.element, *either.parts), to)
    for case in either.cases if to is not either.element else ():
        same_bits = case.element.part is either.element.part is I64 and is_integer(to)
        if not (case.parts is None or same_bits or holds(either.element, either, case)):
            own = [tabulated(e, part) for part in recast(e, in_case(e, either, case), to)]
            parts = [e.select(case.when, a, b) for a, b in zip(own, parts, strict=True)]
    return parts


def tabulated(e: Emitter, value: Value) -> Value:
    """Arithmetic on a few choices between constants, as choices between its results.

    So the Python floats that a float32 is clamped to bring no float64 code with them.
    """
    tests: dict[Value, None] = {}
    pending = [value]
    for _ in range(_MOST_TABULATED):
        op = (operand := pending.pop()).op
        if op is None or op.code.effect is not ops.Effect.PURE:
            if type(operand) is not Constant:
                return value
        elif op.code is ops.SELECT:
            tests[op.operands[0]] = None
            pending += op.operands[1:]
        else:
            pending += op.operands
        if not pending:
            break

    def table(given: dict[Value, Value]) -> Value:
        found = evaluated(value, given=given)
        test = next((test for test in tests if test not in given), None)
        if type(found) is Constant or test is None:
            return found
        return e.select(test, table({**given, test: TRUE}), table({**given, test: FALSE}))

    return value if pending or len(tests) > _MOST_TESTS else table({})


def _converted(e: Emitter, value: Value, source: Element, to: Element) -> Value:
    signed = KINDS[source] == "i"
    if value.type.is_float:
        if to.part.is_float:
            return cast(e, ops.FCONVERT, value, to.part)
        value = cast(e, ops.FCONVERT, value, F32) if value.type.bits == 16 else value
        code = ops.FPTOUI if to is Element.u64 else ops.FPTOSI
        value = cast(e, code, value, I64 if to.part is I64 or to is Element.u32 else I32)
        return cast(e, ops.NARROW, value, to.part)
    if to.part.is_int:
        widening = ops.SEXT if signed else ops.ZEXT
        return cast(e, ops.NARROW if to.part.bits < value.type.bits else widening, value, to.part)
    if value.type.bits < 32:
        value, signed = cast(e, ops.SEXT if signed else ops.ZEXT, value, I32), True
    if to.part.bits == 16 and type(value) is not Constant:
        return cast(e, ops.FCONVERT, on_the_way_to_half(e, value, to.part, signed), to.part)
    wide = F64 if to.part.bits == 16 else to.part
    value = cast(e, ops.SITOFP if signed else ops.UITOFP, value, wide)
    return cast(e, ops.FCONVERT, value, to.part)


def cast(e: Emitter, code: Opcode, value: Value, to: Type) -> Value:
    """A conversion, which is folded if `value` is a constant."""
    if value.type is to:
        return value
    if code is ops.FCONVERT and value.type.bits == to.bits:  # neither 16-bit float holds the other
        value = cast(e, code, value, F32)
    if code is ops.FCONVERT and to is F32 and (narrow := _in_float32(e, value)):
        return narrow
    op = e.op(code, (value,), (to,), flags=e.flags if code is ops.FCONVERT else STRICT)
    folded = fold(op) if type(value) is Constant else None
    if folded is None:
        return op.result
    e.region.ops.pop()
    return folded


def _in_float32(e: Emitter, value: Value) -> Value | None:
    """`value` rounded to float32, if it is one operation on widened float32 numbers.

    A float64 has over twice the digits, so for these operations rounding twice changes nothing.
    """
    op = value.op
    if op is None or value.type is not F64:
        return None
    if op.code is ops.FCONVERT:
        return _before_widening(value)
    may_round = op.code is ops.MATH and op.flags & Flags.AFN
    if op.code not in _ROUNDED_ONCE and not may_round:
        return None
    sources = list(filter(None, map(_before_widening, op.operands)))
    if len(sources) < len(op.operands):
        return None
    return e.apply(op.code, *sources, flags=op.flags, attr=op.attr)


def _before_widening(value: Value) -> Value | None:
    """The float32 that the float64 `value` is, if it surely is one."""
    if isinstance(value, Constant):
        narrow = constant(F32, value.values[0])
        return narrow if narrow.values == value.values else None
    source = value.op.operands[0] if value.op and value.op.code is ops.FCONVERT else None
    return source if source and source.type is F32 else None


def widened(e: Emitter, scalar: Scalar) -> Scalar:
    """The same number in a type that takes arithmetic."""
    return convert(e, scalar, computing_type(scalar.element), weak=scalar.weak)


def computing_type(element: Element) -> Element:
    return Element.f32 if element in (Element.f16, Element.bf16) else element


def truth(e: Emitter, scalar: Scalar) -> Value:
    if isinstance(scalar, Either):
        return recast(e, scalar, Element.bool)[0]
    if scalar.element is Element.bool:
        return scalar.value
    if is_integer(scalar.element):
        return e.compare(ops.NE, scalar.value, constant(scalar.value.type, 0))
    tests = [e.real(ops.FNE, part, constant(part.type, 0)) for part in widened(e, scalar).parts]
    return e.apply(ops.OR, *tests) if tests[1:] else tests[0]


def choose(e: Emitter, condition: Value, chosen: Scalar, other: Scalar) -> Scalar:
    """In the promoted type, as `np.where` chooses."""
    element, weak = promoted([chosen, other]), chosen.weak and other.weak
    pairs = zip(convert(e, chosen, element).parts, convert(e, other, element).parts, strict=True)
    return Scalar(element, *(e.select(condition, a, b) for a, b in pairs), weak=weak)


def as_index(e: Emitter, value: object, what: str = "an index") -> Value:
    """An integer of any type as an i64."""
    if isinstance(value, (int, np.integer)):
        return e.constant_index(int(value))
    cases = cases_of(value) if isinstance(value, Scalar) else ()
    whole = [x for x in cases if is_integer(x.element) or (x.weak and x.element is Element.bool)]
    if not (isinstance(value, Scalar) and whole):
        advice = "" if isinstance(value, Array) else "Use `//` for `/`, or convert with `int`."
        raise BadType(f"{what} must be an integer, not {describe(value)}", advice=advice)
    for case in cases:
        if case not in whole:
            e.require(e.invert(case.when), "TypeError", f"{what} must be an integer")
    usable = Either(value.element, value.parts, whole) if cases[1:] else value
    (index,) = recast(e, usable, Element.i64)
    for case in whole:
        if case.element is Element.u64:  # must not turn negative, and so wrap round
            index = e.select(case.when, e.integer(ops.UMIN, index, limits(Element.i64)[-1]), index)
    return index


def static_int(e: Emitter, value: object, what: str) -> int:
    index = as_index(e, value, what)
    known = known_int(index)
    if known is None:
        raise e.unknown(index, f"{what} must be known when the kernel is compiled")
    return known


def static_bool(value: object, what: str) -> bool:
    if isinstance(value, (Scalar, Array)):
        raise CompileError(f"{what} must be known when the kernel is compiled")
    return bool(value)
