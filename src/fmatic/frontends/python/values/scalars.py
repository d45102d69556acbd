"""Numbers: NumPy 2's rules for their types, and conversions between those."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from fmatic.frontends.halves import on_the_way_to_half
from fmatic.frontends.python.refusals import BadType
from fmatic.frontends.python.values.emitter import Emitter
from fmatic.frontends.python.values.kinds import Array, Operand, Scalar, describe, is_number
from fmatic.ir import ops, remarks
from fmatic.ir.core import FALSE, STRICT, TRUE, Constant, Value, constant, known_int
from fmatic.ir.dtypes import dtype_of, element_of
from fmatic.ir.errors import CompileError
from fmatic.ir.fold import fold
from fmatic.ir.ops import Opcode
from fmatic.ir.signature import Element
from fmatic.ir.types import BOOL, F32, F64, I32, I64, Type

# NumPy's letter for each kind of number: bool, signed, unsigned, float and complex.
KINDS = {element: "f" if element is Element.bf16 else element.name[0] for element in Element}
PYTHON_TYPES: dict[Element, type] = {
    Element.bool: bool, Element.i64: int, Element.f64: float, Element.c128: complex,
}  # fmt: skip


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
    if isinstance(value, int) and value not in limits(Element.i64):
        if value in limits(Element.u64):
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


def convert(e: Emitter, scalar: Scalar, to: Element, *, weak: bool = False) -> Scalar:
    """As `astype`, but a Python integer has to fit."""
    source = scalar.element
    if source is to:
        return scalar if scalar.weak == weak else Scalar(to, *scalar.parts, weak=weak)
    if to is Element.bool:
        return Scalar(to, truth(e, scalar), weak=weak)
    if scalar.weak and is_integer(source) and is_integer(to):
        _require_fit(e, scalar, to)
    parts = [_converted(e, part, source, to) for part in scalar.parts[: to.parts]]
    return Scalar(to, *parts, *[constant(to.part, 0)] * (to.parts - len(parts)), weak=weak)


def _require_fit(e: Emitter, scalar: Scalar, to: Element) -> None:
    allowed, known = limits(to), known_integer(scalar)
    message = f"a Python integer is out of bounds for {to.numpy_name}"
    if known is not None:
        e.require(TRUE if known in allowed else FALSE, "OverflowError", message)
        return
    if not e.is_nonnegative(scalar.value):
        e.require(e.integer(ops.SLE, allowed.start, scalar.value), "OverflowError", message)
    if to.part is not I64:
        e.require(e.integer(ops.SLT, scalar.value, allowed.stop), "OverflowError", message)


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
    op = e.op(code, (value,), (to,), flags=e.flags if code is ops.FCONVERT else STRICT)
    folded = fold(op) if type(value) is Constant else None
    if folded is None:
        return op.result
    e.region.ops.pop()
    return folded


def widened(e: Emitter, scalar: Scalar) -> Scalar:
    """The same number in a type that takes arithmetic."""
    return convert(e, scalar, computing_type(scalar.element), weak=scalar.weak)


def computing_type(element: Element) -> Element:
    return Element.f32 if element in (Element.f16, Element.bf16) else element


def truth(e: Emitter, scalar: Scalar) -> Value:
    if scalar.element is Element.bool:
        return scalar.value
    if is_integer(scalar.element):
        return e.compare(ops.NE, scalar.value, constant(scalar.value.type, 0))
    tests = [e.real(ops.FNE, part, constant(part.type, 0)) for part in widened(e, scalar).parts]
    return e.apply(ops.OR, *tests) if tests[1:] else tests[0]


def choose(e: Emitter, condition: Value, chosen: Scalar, other: Scalar) -> Scalar:
    element, weak = promoted([chosen, other]), chosen.weak and other.weak
    pairs = zip(convert(e, chosen, element).parts, convert(e, other, element).parts, strict=True)
    return Scalar(element, *(e.select(condition, a, b) for a, b in pairs), weak=weak)


def as_index(e: Emitter, value: object, what: str = "an index") -> Value:
    """An integer of any type as an i64."""
    if isinstance(value, (int, np.integer)):
        return e.constant_index(int(value))
    if not (isinstance(value, Scalar) and is_integer(value.element)):
        advice = "" if isinstance(value, Array) else "Use `//` for `/`, or convert with `int`."
        raise BadType(f"{what} must be an integer, not {describe(value)}", advice=advice)
    index = convert(e, value, Element.i64).value
    if value.element is Element.u64:  # must not turn negative, and so wrap round
        return e.integer(ops.UMIN, index, limits(Element.i64)[-1])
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
