"""The numeric instructions on a v128. Each relaxed one has a single meaning on every target."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial, reduce

from fmatic.frontends.wasm.arithmetic import (
    EXTENSIONS,
    SHIFTS,
    TO_FLOAT,
    Build,
    Rows,
    Rule,
    applying,
    converting,
    lanewise,
    limits,
    saturate,
    shift_count,
    truth,
)
from fmatic.ir import ops
from fmatic.ir.builder import Builder
from fmatic.ir.core import Constant, Value, constant, constant_from_bytes
from fmatic.ir.ops import Opcode
from fmatic.ir.types import BOOL, F32, F64, I8, I16, I32, I64, INTEGERS, Type, vector

I8X16, I16X8, I32X4, I64X2 = (vector(type, 16 // type.size) for type in (I8, I16, I32, I64))
F32X4, F64X2 = vector(F32, 4), vector(F64, 2)

# The shape in which lanes of each width are moved, where the instruction does not say.
MOVED_AS = {shape.bits: shape for shape in (F64X2, F32X4, I16X8, I8X16)}


def _unshaped(value: Value) -> Value:
    while value.type.lanes > 1 and value.op and value.op.code is ops.BITCAST:
        value = value.op.operands[0]
    return value


def shaped(b: Builder, value: Value, type: Type) -> Value:
    """The same bits as `type`."""
    if value.type is type:
        return value
    if isinstance(value, Constant):
        return constant_from_bytes(type, value.data)
    return b.convert(ops.BITCAST, _unshaped(value), type)


def _with_bits(type: Type, bits: int) -> Type:
    return vector(INTEGERS[bits], type.lanes)


def _half(b: Builder, x: Value, which: str) -> Value:
    count = x.type.lanes // 2
    return b.shuffle(x, x, range(count) if which == "low" else range(count, 2 * count))


def _joined(b: Builder, low: Value, high: Value) -> Value:
    return b.shuffle(low, high, range(2 * low.type.lanes))


def _widened(b: Builder, x: Value, sign: str) -> Value:
    return b.convert(EXTENSIONS[sign], x, _with_bits(x.type, 2 * x.type.bits))


def _narrowed(b: Builder, x: Value, sign: str) -> Value:
    """Signed lanes, saturated to half their width."""
    least, beyond = limits(x.type.bits // 2, sign)
    clamped = b.integer(ops.SMIN, b.integer(ops.SMAX, x, least), beyond - 1)
    return b.convert(ops.NARROW, clamped, _with_bits(x.type, x.type.bits // 2))


def _of_low_half(build: Build) -> Build:
    return lambda b, x: build(b, _half(b, x, "low"))


def _padded(build: Build) -> Build:
    def padded(b: Builder, x: Value) -> Value:
        low = build(b, x)
        return _joined(b, low, constant(low.type, 0))

    return padded


def _extend(which: str, sign: str, b: Builder, x: Value) -> Value:
    return _widened(b, _half(b, x, which), sign)


def _extmul(which: str, sign: str, b: Builder, x: Value, y: Value) -> Value:
    return b.mul(_extend(which, sign, b, x), _extend(which, sign, b, y))


def _narrow(sign: str, b: Builder, x: Value, y: Value) -> Value:
    return _joined(b, _narrowed(b, x, sign), _narrowed(b, y, sign))


def _pairs(b: Builder, x: Value, sign: str) -> tuple[Value, Value]:
    """The low and the high half of each lane, extended."""
    half, down = x.type.bits // 2, SHIFTS[f"shr_{sign}"]
    return b.integer(down, b.integer(ops.SHL, x, half), half), b.integer(down, x, half)


def _add_pairs(sign: str, b: Builder, x: Value) -> Value:
    return b.add(*_pairs(b, x, sign))


def _dot(b: Builder, x: Value, y: Value) -> Value:
    return b.add(*map(b.mul, _pairs(b, x, "s"), _pairs(b, y, "s")))


def _dot_bytes(b: Builder, x: Value, y: Value) -> Value:
    return _saturating(ops.ADD, b, *map(b.mul, _pairs(b, x, "s"), _pairs(b, y, "s")))


def _add_dot_bytes(b: Builder, x: Value, y: Value, addend: Value) -> Value:
    return b.add(_add_pairs("s", b, shaped(b, _dot_bytes(b, x, y), I32X4)), addend)


def _saturating(code: Opcode, b: Builder, x: Value, y: Value) -> Value:
    return _narrowed(b, b.apply(code, _widened(b, x, "s"), _widened(b, y, "s")), "s")


def _q15_product(b: Builder, x: Value, y: Value) -> Value:
    product = b.mul(_widened(b, x, "s"), _widened(b, y, "s"))
    return _narrowed(b, b.integer(ops.ASHR, b.add(product, 1 << 14), 15), "s")


def _average(b: Builder, x: Value, y: Value) -> Value:
    """Rounded up, without the carry that the sum would need."""
    return b.sub(b.apply(ops.OR, x, y), b.integer(ops.LSHR, b.apply(ops.XOR, x, y), 1))


def _shift(code: Opcode, b: Builder, x: Value, count: Value) -> Value:
    count = shift_count(b, count, x.type.bits)
    if isinstance(count, Constant):
        return b.integer(code, x, count.values[0])
    resize = ops.ZEXT if x.type.element is I64 else ops.NARROW
    return b.apply(code, x, b.splat(b.convert(resize, count, x.type.element), x.type.lanes))


def _bitmask(b: Builder, x: Value) -> Value:
    def bit(lane: int) -> Value:
        is_negative = truth(b, b.integer(ops.SLT, b.extract(x, lane), 0))
        return b.integer(ops.SHL, is_negative, lane)

    return reduce(partial(b.apply, ops.OR), map(bit, range(x.type.lanes)))


def _any(b: Builder, code: Opcode, x: Value) -> Value:
    """Whether any lane compares so with zero."""
    return b.op(ops.ANY, (b.integer(code, x, 0),), (BOOL,)).result


def _bitselect(b: Builder, x: Value, y: Value, mask: Value) -> Value:
    maker = _unshaped(mask).op
    if maker and maker.code is ops.SEXT and maker.operands[0].type.element is BOOL:
        shape = x.type if x.type.bits == maker.result.type.bits else maker.result.type
        return b.apply(ops.SELECT, maker.operands[0], shaped(b, x, shape), shaped(b, y, shape))
    x, y, mask = (shaped(b, value, I32X4) for value in (x, y, mask))
    return b.apply(ops.XOR, b.apply(ops.AND, b.apply(ops.XOR, x, y), mask), y)


def _whole_lanes(picks: Sequence[int], size: int) -> list[int] | None:
    """The picks of lanes of `size` bytes that do what the picks of bytes do, if any."""
    lanes = [pick // size for pick in picks[::size]]
    same = [lane * size + byte for lane in lanes for byte in range(size)] == list(picks)
    return lanes if same else None


def _shuffle(b: Builder, x: Value, y: Value, picks: Sequence[int]) -> Value:
    found = ((shape, _whole_lanes(picks, bits // 8)) for bits, shape in MOVED_AS.items())
    shape, lanes = next((shape, lanes) for shape, lanes in found if lanes)
    return b.shuffle(shaped(b, x, shape), shaped(b, y, shape), lanes)


def _swizzle(b: Builder, x: Value, picks: Value) -> Value:
    """A pick past the end reads the zero that is put there."""
    result: Value = constant(I8X16, 0)
    if isinstance(picks, Constant):
        return _shuffle(b, x, result, [min(pick, 16) for pick in picks.data])
    table, picks = b.buffer(17), b.integer(ops.UMIN, picks, 16)
    b.store(table, x)
    b.store(table, constant(I8, 0), 16)
    for lane in range(16):
        place = b.offset(table, b.convert(ops.ZEXT, b.extract(picks, lane), I64))
        result = b.insert(result, b.load(I8, place), lane)
    return result


def _extract(extension: Opcode, b: Builder, x: Value, lane: int) -> Value:
    return b.convert(extension, b.extract(x, lane), I32)


def _lane_rules(shape: Type) -> Rows:
    element = shape.element
    scalar = I32 if element.bits < 32 else element

    def splat(b: Builder, x: Value) -> Value:
        return b.splat(b.convert(ops.NARROW, x, element), shape.lanes)

    def replace(b: Builder, x: Value, new: Value, lane: int) -> Value:
        return b.insert(x, b.convert(ops.NARROW, new, element), lane)

    yield from lanewise(shape)
    yield "splat", Rule((scalar,), splat)
    yield "replace_lane", Rule((shape, scalar), replace)
    yield "extract_lane", Rule((shape,), Builder.extract)
    for sign, extension in EXTENSIONS.items():
        yield f"extract_lane_{sign}", Rule((shape,), partial(_extract, extension))


def _float_rules(shape: Type) -> Rows:
    def pseudo_minimum(b: Builder, x: Value, y: Value) -> Value:
        return b.apply(ops.SELECT, b.apply(ops.FLT, y, x), y, x)

    def pseudo_maximum(b: Builder, x: Value, y: Value) -> Value:
        return b.apply(ops.SELECT, b.apply(ops.FLT, x, y), y, x)

    def negated_madd(b: Builder, x: Value, y: Value, addend: Value) -> Value:
        return b.apply(ops.FMULADD, b.apply(ops.FNEG, x), y, addend)

    yield "pmin", Rule((shape, shape), pseudo_minimum)
    yield "pmax", Rule((shape, shape), pseudo_maximum)
    yield "relaxed_madd", Rule((shape,) * 3, applying(ops.FMULADD))
    yield "relaxed_nmadd", Rule((shape,) * 3, negated_madd)


def _integer_rules(shape: Type) -> Rows:
    pair = shape, shape
    yield "neg", Rule((shape,), lambda b, x: b.sub(0, x))
    yield "abs", Rule((shape,), lambda b, x: b.apply(ops.SMAX, x, b.sub(0, x)))
    yield "all_true", Rule((shape,), lambda b, x: truth(b, b.invert(_any(b, ops.EQ, x))))
    yield "bitmask", Rule((shape,), _bitmask)
    yield "avgr_u", Rule(pair, _average)
    yield "relaxed_laneselect", Rule((None,) * 3, _bitselect)
    yield from ((verb, Rule((shape, I32), partial(_shift, code))) for verb, code in SHIFTS.items())
    yield "add_sat_s", Rule(pair, partial(_saturating, ops.ADD))
    yield "sub_sat_s", Rule(pair, partial(_saturating, ops.SUB))
    yield "add_sat_u", Rule(pair, lambda b, x, y: b.add(b.apply(ops.UMIN, x, b.invert(y)), y))
    yield "sub_sat_u", Rule(pair, lambda b, x, y: b.sub(b.apply(ops.UMAX, x, y), y))


def _resizing_rules(narrow: Type, wide: Type) -> Rows:
    for sign in EXTENSIONS:
        yield f"{narrow}.narrow_{wide}_{sign}", Rule((wide, wide), partial(_narrow, sign))
        yield f"{wide}.extadd_pairwise_{narrow}_{sign}", Rule((wide,), partial(_add_pairs, sign))
        for which in ("low", "high"):
            ending = f"{which}_{narrow}_{sign}"
            yield f"{wide}.extend_{ending}", Rule((narrow,), partial(_extend, which, sign))
            yield f"{wide}.extmul_{ending}", Rule((narrow,) * 2, partial(_extmul, which, sign))


def _conversion_rules() -> Rows:
    yield (
        "f32x4.demote_f64x2_zero",
        Rule((F64X2,), _padded(converting(ops.FCONVERT, vector(F32, 2)))),
    )
    yield "f64x2.promote_low_f32x4", Rule((F32X4,), _of_low_half(converting(ops.FCONVERT, F64X2)))
    for sign, code in TO_FLOAT.items():
        to_doubles = _of_low_half(converting(code, F64X2))
        from_doubles = _padded(partial(saturate, vector(I32, 2), sign))
        yield f"f32x4.convert_i32x4_{sign}", Rule((I32X4,), converting(code, F32X4))
        yield f"f64x2.convert_low_i32x4_{sign}", Rule((I32X4,), to_doubles)
        for verb in ("trunc_sat", "relaxed_trunc"):
            yield f"i32x4.{verb}_f32x4_{sign}", Rule((F32X4,), partial(saturate, I32X4, sign))
            yield f"i32x4.{verb}_f64x2_{sign}_zero", Rule((F64X2,), from_doubles)


_PARTICULAR = {
    "v128.not": Rule((I32X4,), Builder.invert),
    "v128.and": Rule((I32X4, I32X4), applying(ops.AND)),
    "v128.or": Rule((I32X4, I32X4), applying(ops.OR)),
    "v128.xor": Rule((I32X4, I32X4), applying(ops.XOR)),
    "v128.andnot": Rule((I32X4, I32X4), lambda b, x, y: b.apply(ops.AND, x, b.invert(y))),
    "v128.bitselect": Rule((None,) * 3, _bitselect),
    "v128.any_true": Rule((I32X4,), lambda b, x: truth(b, _any(b, ops.NE, x))),
    "i8x16.shuffle": Rule((None, None), _shuffle),
    "i8x16.swizzle": Rule((I8X16, I8X16), _swizzle),
    "i8x16.relaxed_swizzle": Rule((I8X16, I8X16), _swizzle),
    "i16x8.q15mulr_sat_s": Rule((I16X8, I16X8), _q15_product),
    "i16x8.relaxed_q15mulr_s": Rule((I16X8, I16X8), _q15_product),
    "i32x4.dot_i16x8_s": Rule((I32X4, I32X4), _dot),
    "i16x8.relaxed_dot_i8x16_i7x16_s": Rule((I16X8, I16X8), _dot_bytes),
    "i32x4.relaxed_dot_i8x16_i7x16_add_s": Rule((I16X8, I16X8, I32X4), _add_dot_bytes),
}


def vector_rules() -> Rows:
    for shape in (I8X16, I16X8, I32X4, I64X2, F32X4, F64X2):
        own = _float_rules(shape) if shape.is_float else _integer_rules(shape)
        yield from ((f"{shape}.{verb}", rule) for verb, rule in (*_lane_rules(shape), *own))
    for narrow, wide in ((I8X16, I16X8), (I16X8, I32X4), (I32X4, I64X2)):
        yield from _resizing_rules(narrow, wide)
    yield from _conversion_rules()
    yield from _PARTICULAR.items()
