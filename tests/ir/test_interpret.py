import math

import numpy as np
import pytest

from fmatic.ir.interpret import CheckFailed, Fault, interpret
from fmatic.ir.parser import parse_module


def run(heading, body, *arguments, **options):
    module = parse_module(f"function @f{heading} {{\n{body}\n}}")
    return interpret(module, "f", *arguments, **options)


@pytest.mark.parametrize(
    ("type", "operation", "expected"),
    [
        ("f64", f"fma f64 {1 + 2**-30}, f64 {1 + 2**-30}, f64 {-1 - 2**-29}", 2.0**-60),
        ("f32", "fma f32 4097, f32 4097, f32 1e-30", 16785410),
        ("f32", "fmin f32 0.0, f32 -0.0", -0.0),
        ("f32", "fmax f32 nan, f32 1", math.nan),
        ("f64", "rint f64 2.5", 2),
        ("i8", "add i8 127, i8 1", -128),
        ("i32", "sdiv i32 -7, i32 2", -3),
        ("i32", "srem i32 -7, i32 2", -1),
        ("i8", "udiv i8 -1, i8 2", 127),
        ("i16", "lshr i16 -1, i16 15", 1),
        ("i16", "clz i16 0", 16),
        ("i32", "sext true", -1),
        ("i32", "zext i8 -1", 255),
        ("f64", "uitofp -1", 2.0**64),
        ("bf16", "fconvert f32 1.01171875", 1.015625),
        ("i32", "bitcast f32 1", 0x3F800000),
    ],
)
def test_operations(type, operation, expected):
    result = run(f"() -> {type}", f"%x: {type} = {operation}\nreturn %x")
    assert repr(float(result)) == repr(float(expected))


def test_a_jump_leaves_several_regions():
    body = """%r: i64 = block ^found {
        for %n (%i: i64) {
            %last: i64 = loop ^again %i (%k: i64) {
                %more: bool = slt %k, 3
                %next: i64 = add %k, 2
                if %more { jump ^again %next }
                yield %k
            }
            %five: bool = eq %last, 5
            if %five { jump ^found %i }
        }
        yield -1
    }
    return %r"""
    assert [run("(%n: i64) -> i64", body, n) for n in (-2, 5, 9)] == [-1, -1, 5]


def test_masked_lanes_touch_nothing_and_the_highest_lane_writes_last():
    x = np.array([1, 2, 3], "i4")
    body = """%v: i32x4 = masked_load %x, boolx4 <true true true false>
    scatter %x, %v, i32x4 <8 0 0 400>, boolx4 <true true true false>
    return %v"""
    assert run("(%x: ptr) -> i32x4", body, x).tolist() == [1, 2, 3, 0]
    assert x.tolist() == [3, 2, 1]


@pytest.mark.parametrize(
    ("body", "array", "message"),
    [
        ("%v: f32x4 = load %x [offset=1]", np.zeros(4, "f4"), "a read of 16 bytes"),
        ("store %x, f32 1 [offset=-4]", np.zeros(8, "f4")[1:], "a write of 4 bytes"),
        ("store %x, f32x2 1", np.zeros(8, "f4")[::2], "a write of 8 bytes"),
        ("store %x, i8 1", np.frombuffer(b"abc", "u1"), "every writable array"),
        ("store %x, i32 1 [offset=1, streaming]", np.zeros(8, "f4"), "misaligned"),
        ("%p: ptr = block {\n%b: ptr = buffer 8\nyield %b\n}\nstore %p, 1", 0, "a write"),
        ("%q: i8 = sdiv i8 -128, i8 -1", 0, "`sdiv`"),
        ("%q: i64 = urem 1, 0", 0, "`urem`"),
        ("%p: ptr = call @malloc, 8", 0, "never freed"),
        ("call @missing", 0, "'missing' is not defined"),
        ("unreachable", 0, "unreachable"),
    ],
)
def test_undefined_behaviour_is_a_fault(body, array, message):
    with pytest.raises(Fault, match=message):
        run("(%x: ptr)", body, array)


def test_a_fresh_buffer_is_aligned_and_poisoned():
    body = "%b: ptr = buffer 8\n%x: f64 = load %b\nreturn %b, %x"
    address, content = run("() -> ptr, f64", body)
    assert address % 64 == 0 and math.isnan(content)


def test_a_failed_check_keeps_earlier_stores_only():
    x = np.zeros(2, "i8")
    body = 'store %x, 1\ncheck false [error="IndexError"]\nstore %x, 2 [offset=8]'
    with pytest.raises(CheckFailed) as failure:
        run("(%x: ptr)", body, x)
    assert (failure.value.site.error, failure.value.site.location.line) == ("IndexError", 3)
    assert x.tolist() == [1, 0]


def test_outside_symbols():
    body = "%x: f64 = load @data\n%y: f64 = call @ldexp, %x, i32 3\nreturn %y"
    symbols = {"data": np.array([1.5]), "ldexp": math.ldexp}
    assert run("() -> f64", body, symbols=symbols) == 12
