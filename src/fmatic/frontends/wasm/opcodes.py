"""The name of every opcode. A prefixed opcode is its prefix times 256**2, plus its number."""

from __future__ import annotations

BULK, SIMD, ATOMIC = 0xFC, 0xFD, 0xFE

_ORDERS = "eq ne lt_s lt_u gt_s gt_u le_s le_u ge_s ge_u"
_FLOAT_ORDERS = "eq ne lt gt le ge"
_INTEGER = "clz ctz popcnt add sub mul div_s div_u rem_s rem_u and or xor shl shr_s shr_u rotl rotr"
_FLOAT = "abs neg ceil floor trunc nearest sqrt add sub mul div min max copysign"
_TRUNCATIONS = "trunc_f32_s trunc_f32_u trunc_f64_s trunc_f64_u"
_SATURATIONS = _TRUNCATIONS.replace("trunc", "trunc_sat")
_CONVERSIONS = "convert_i32_s convert_i32_u convert_i64_s convert_i64_u"
_NARROW_LOADS = "load8_s load8_u load16_s load16_u"
_SIGNED_LANES = "extract_lane_s extract_lane_u replace_lane"
_LANES = "extract_lane replace_lane"
_SHIFT_ADD = "shl shr_s shr_u add"
_SATURATING = "add_sat_s add_sat_u sub sub_sat_s sub_sat_u"
_EXTREMES = "min_s min_u max_s max_u"
_FLOAT_LANES = "abs neg - sqrt add sub mul div min max pmin pmax"


def _halves(stem: str, source: str) -> str:
    return " ".join(f"{stem}_{half}_{source}_{sign}" for sign in "su" for half in ("low", "high"))


# Runs of consecutive opcodes. A word that ends in a dot starts the names after it; `-` is a gap.
_PLAIN = {
    0x00: "unreachable nop block loop if else",
    0x0B: "end br br_if br_table return call call_indirect return_call return_call_indirect",
    0x1A: "drop select select_typed",
    0x20: "local. get set tee global. get set table. get set",
    0x28: "i32. load i64. load f32. load f64. load",
    0x2C: f"i32. {_NARROW_LOADS} i64. {_NARROW_LOADS} load32_s load32_u",
    0x36: "i32. store i64. store f32. store f64. store",
    0x3A: "i32. store8 store16 i64. store8 store16 store32 memory. size grow",
    0x41: "i32. const i64. const f32. const f64. const",
    0x45: f"i32. eqz {_ORDERS} i64. eqz {_ORDERS} f32. {_FLOAT_ORDERS} f64. {_FLOAT_ORDERS}",
    0x67: f"i32. {_INTEGER} i64. {_INTEGER} f32. {_FLOAT} f64. {_FLOAT}",
    0xA7: f"i32. wrap_i64 {_TRUNCATIONS} i64. extend_i32_s extend_i32_u {_TRUNCATIONS}",
    0xB2: f"f32. {_CONVERSIONS} demote_f64 f64. {_CONVERSIONS} promote_f32",
    0xBC: "i32. reinterpret_f32 i64. reinterpret_f64 f32. reinterpret_i32 f64. reinterpret_i64",
    0xC0: "i32. extend8_s extend16_s i64. extend8_s extend16_s extend32_s",
    0xD0: "ref. null is_null func",
}
_BULK = {
    0x00: f"i32. {_SATURATIONS} i64. {_SATURATIONS}",
    0x08: "memory. init data. drop memory. copy fill",
    0x0C: "table. init elem. drop table. copy grow size fill",
}
_SIMD = {
    0x00: "v128. load load8x8_s load8x8_u load16x4_s load16x4_u load32x2_s load32x2_u",
    0x07: "v128. load8_splat load16_splat load32_splat load64_splat store const",
    0x0D: "i8x16. shuffle swizzle splat i16x8. splat i32x4. splat i64x2. splat",
    0x13: f"f32x4. splat f64x2. splat i8x16. {_SIGNED_LANES} i16x8. {_SIGNED_LANES}",
    0x1B: f"i32x4. {_LANES} i64x2. {_LANES} f32x4. {_LANES} f64x2. {_LANES}",
    0x23: f"i8x16. {_ORDERS} i16x8. {_ORDERS} i32x4. {_ORDERS}",
    0x41: f"f32x4. {_FLOAT_ORDERS} f64x2. {_FLOAT_ORDERS}",
    0x4D: "v128. not and andnot or xor bitselect any_true",
    0x54: "v128. load8_lane load16_lane load32_lane load64_lane",
    0x58: "v128. store8_lane store16_lane store32_lane store64_lane load32_zero load64_zero",
    0x5E: "f32x4. demote_f64x2_zero f64x2. promote_low_f32x4",
    0x60: "i8x16. abs neg popcnt all_true bitmask narrow_i16x8_s narrow_i16x8_u",
    0x67: f"f32x4. ceil floor trunc nearest i8x16. {_SHIFT_ADD} {_SATURATING}",
    0x74: f"f64x2. ceil floor i8x16. {_EXTREMES} f64x2. trunc i8x16. avgr_u",
    0x7C: "i16x8. extadd_pairwise_i8x16_s extadd_pairwise_i8x16_u",
    0x7E: "i32x4. extadd_pairwise_i16x8_s extadd_pairwise_i16x8_u",
    0x80: "i16x8. abs neg q15mulr_sat_s all_true bitmask narrow_i32x4_s narrow_i32x4_u",
    0x87: f"i16x8. {_halves('extend', 'i8x16')} {_SHIFT_ADD} {_SATURATING}",
    0x94: f"f64x2. nearest i16x8. mul {_EXTREMES} - avgr_u {_halves('extmul', 'i8x16')}",
    0xA0: f"i32x4. abs neg - all_true bitmask - - {_halves('extend', 'i16x8')} {_SHIFT_ADD}",
    0xB1: f"i32x4. sub - - - mul {_EXTREMES} dot_i16x8_s - {_halves('extmul', 'i16x8')}",
    0xC0: f"i64x2. abs neg - all_true bitmask - - {_halves('extend', 'i32x4')} {_SHIFT_ADD}",
    0xD1: f"i64x2. sub - - - mul eq ne lt_s gt_s le_s ge_s {_halves('extmul', 'i32x4')}",
    0xE0: f"f32x4. {_FLOAT_LANES} f64x2. {_FLOAT_LANES}",
    0xF8: "i32x4. trunc_sat_f32x4_s trunc_sat_f32x4_u f32x4. convert_i32x4_s convert_i32x4_u",
    0xFC: "i32x4. trunc_sat_f64x2_s_zero trunc_sat_f64x2_u_zero",
    0xFE: "f64x2. convert_low_i32x4_s convert_low_i32x4_u",
    0x100: "i8x16. relaxed_swizzle i32x4. relaxed_trunc_f32x4_s relaxed_trunc_f32x4_u",
    0x103: "i32x4. relaxed_trunc_f64x2_s_zero relaxed_trunc_f64x2_u_zero",
    0x105: "f32x4. relaxed_madd relaxed_nmadd f64x2. relaxed_madd relaxed_nmadd",
    0x109: "i8x16. relaxed_laneselect i16x8. relaxed_laneselect",
    0x10B: "i32x4. relaxed_laneselect i64x2. relaxed_laneselect",
    0x10D: "f32x4. relaxed_min relaxed_max f64x2. relaxed_min relaxed_max",
    0x111: "i16x8. relaxed_q15mulr_s relaxed_dot_i8x16_i7x16_s",
    0x113: "i32x4. relaxed_dot_i8x16_i7x16_add_s",
}


def _spell_out(prefix: int, runs: dict[int, str]) -> dict[int, str]:
    names = {}
    for number, run in runs.items():
        stem = ""
        for word in run.split():
            if word.endswith("."):
                stem = word
                continue
            if word != "-":
                names[prefix << 16 | number] = stem + word
            number += 1
    return names


NAMES = _spell_out(0, _PLAIN) | _spell_out(BULK, _BULK) | _spell_out(SIMD, _SIMD)
