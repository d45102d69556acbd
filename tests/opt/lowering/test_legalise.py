"""Legalised programs must compute what they did before, on targets from the poorest up."""

from dataclasses import dataclass

import numpy as np
import pytest

from fmatic.ir import ops
from fmatic.ir.errors import CompileError
from fmatic.ir.evaluate import round_to, widen
from fmatic.ir.interpret import interpret
from fmatic.ir.parser import parse_module
from fmatic.ir.printer import to_text
from fmatic.ir.types import BF16, BOOL, F16, F32, F64, named
from fmatic.ir.verify import verify
from fmatic.opt.lowering.convention import lower_convention
from fmatic.opt.lowering.legalise import is_refused, legalise, register_lanes
from tests.harness.programs import assert_agrees, interpreted, random_module

MOVES = "load store extract insert bitcast offset buffer claim call prefetch check"
ARITHMETIC = """add sub mul sdiv srem udiv urem and or xor shl lshr ashr eq ne slt sle ult ule
    fadd fsub fmul fdiv sqrt fma fmuladd fence feq fne flt fle fconvert sitofp fptosi atomic_add
    drain"""
RESIZING = "select sext zext narrow"


@dataclass(frozen=True)
class Poor:
    """Has the operations that every target must; with `simd`, has them on vectors too."""

    vector_sizes: tuple
    simd: bool = False
    name: str = "poor"

    def supports(self, op):
        name, types = op.code.name, [value.type for value in op.operands + op.results]
        scalar = all(type.lanes == 1 for type in types)
        masks = any(type.element is BOOL and type.lanes > 1 for type in types)
        if name in MOVES.split():
            return not masks and (name != "bitcast" or scalar or min(t.lanes for t in types) > 1)
        if masks and name in ("sext", "ne"):
            return types[0].element is not types[-1].element
        if not scalar and not self.simd:
            return False
        if name in RESIZING.split() or name in ("shuffle", "splat"):
            return True
        small = any(1 < type.bits < 32 for type in types)
        return name in ARITHMETIC.split() and not small


def legalised(module, target):
    lower_convention(module)
    for function in module.functions.values():
        legalise(function, target)
        for op in function.body.walk():
            assert not is_refused(op, target)
            assert all(register_lanes(v.type, target) == v.type.lanes for v in op.operands)
    verify(module)
    return module


@pytest.mark.parametrize("poor", [Poor((16,)), Poor((16,), True), Poor((32, 64), True)], ids=str)
def test_random_programs_on_poor_targets(poor):
    for seed in range(12):
        options = {"statements": 12, "lanes": (1, 1, 2, 3, 4, 7, 8)}
        assert_agrees(interpreted(legalised(random_module(seed, **options), poor)), seed, **options)


def test_random_programs(target):
    for seed in range(100, 115):
        assert_agrees(interpreted(legalised(random_module(seed), target)), seed)


def elementwise(code, result, *inputs, types):
    """The legalised operation's results, and the original's."""
    lanes = 256
    lines = [
        f"%p{k}: ptr = element %in{k}, %i, {lanes * named(type).size}\n"
        f"%x{k}: {type}x{lanes} = load %p{k}"
        for k, type in enumerate(types)
    ]
    text = f"""function @f(%out: ptr, {", ".join(f"%in{k}: ptr" for k in range(len(types)))}) {{
        for {len(inputs[0]) // lanes} (%i: i64) {{
            {chr(10).join(lines)}
            %y: {result}x{lanes} = {code} {", ".join(f"%x{k}" for k in range(len(types)))}
            %q: ptr = element %out, %i, {lanes * named(result).size}
            store %q, %y
        }}
    }}"""
    outputs = []
    for module in (legalised(parse_module(text), Poor((2048,), True)), parse_module(text)):
        outputs.append(np.zeros(len(inputs[0]), f"u{named(result).size}"))
        interpret(module, "f", outputs[-1], *inputs)
    return outputs


def assert_same_floats(type, got, expected):
    def numbers(bits):
        return widen(bits if type is BF16 else bits.view(f"f{type.size}"), type)

    nan = np.isnan(numbers(expected))
    assert np.array_equal(np.isnan(numbers(got)), nan)
    assert np.array_equal(got[~nan], expected[~nan])


@pytest.mark.parametrize("wide", [F32, F64], ids=str)
@pytest.mark.parametrize("half", [F16, BF16], ids=str)
def test_every_16_bit_float_and_every_tie_between_two(half, wide):
    bits = np.arange(1 << 16, dtype="u2")
    got, expected = elementwise("fconvert", wide.name, bits, types=[half.name])
    assert_same_floats(wide, got, expected)
    with np.errstate(all="ignore"):
        exact = got.view(f"f{wide.size}")
        ties = exact + (np.roll(exact, -1) - exact) / 2
        ties[np.isinf(ties)] = (exact + (exact - np.roll(exact, 1)) / 2)[np.isinf(ties)]
        x = np.concatenate([exact, ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf)])
        got, _ = elementwise("fconvert", half.name, x, types=[wide.name])
        assert_same_floats(half, got, round_to(x, half).view("u2"))


def test_a_double_rounds_to_16_bits_once():
    x = np.full(256, 1 + 2.0**-11 + 2.0**-40)
    assert elementwise("fconvert", "f16", x, types=["f64"])[0].view("f2")[0] == 1 + 2.0**-10
    x = np.full(256, 1 + 2.0**-8 + 2.0**-40)
    assert elementwise("fconvert", "bf16", x, types=["f64"])[0][0] == 0x3F81


EDGES = [0.0, -0.0, 0.3, -0.3, 0.5, -0.5, 1.5, -2.5, 2.0**23 - 0.5, 2.0**52 - 0.5, -(2.0**60)]
EDGES += [1e-44, -1e-320, np.inf, -np.inf, np.nan]


@pytest.mark.parametrize("type", [F32, F64], ids=str)
@pytest.mark.parametrize("code", ["fmin", "fmax", "copysign", "floor", "ceil", "trunc", "rint"])
def test_edges_of_floats(code, type):
    edges = np.array(EDGES, f"f{type.size}")
    inputs = [edges.repeat(16), np.tile(edges, 16)][: ops.named(code).typing.count("F") - 1]
    assert_same_floats(
        type, *elementwise(code, type.name, *inputs, types=[type.name] * len(inputs))
    )


@pytest.mark.parametrize("bound", ["0.0", "-0.0", "1.5", "nan"])
@pytest.mark.parametrize("code", ["fmin", "fmax"])
def test_extremes_against_a_constant(code, bound):
    x = np.tile(np.array(EDGES, "f4"), 16)
    assert_same_floats(F32, *elementwise(f"{code} f32x256 {bound},", "f32", x, types=["f32"]))


@pytest.mark.parametrize("result", ["f32", "f64"])
@pytest.mark.parametrize("size", [4, 8])
def test_unsigned_conversions_round_once(size, result):
    top = 1 << 8 * size - 1
    near_ties = [top + (top >> digits) + e for digits in (24, 53) for e in (-1, 0, 1)]
    x = np.random.default_rng(0).integers(0, 2 * top, 256, dtype=f"u{size}")
    x[:9] = [0, top, 2 * top - 1, *near_ties]
    got, _ = elementwise("uitofp", result, x, types=[f"i{8 * size}"])
    assert np.array_equal(got.view(f"f{got.itemsize}"), x.astype(f"f{got.itemsize}"))


@pytest.mark.parametrize("lanes", [3, 5, 7, 9, 15])
def test_padding_touches_nothing_and_divides_by_nothing(lanes):
    text = f"""function @f(%x: ptr) {{
        %a: i32x{lanes} = load %x
        %b: i32x{lanes} = sdiv i32x{lanes} 720720, %a
        store %x, %b
    }}"""
    x = np.arange(1, lanes + 1, dtype="i4")
    interpret(legalised(parse_module(text), Poor((32,), True)), "f", x)
    assert x.tolist() == [720720 // k for k in range(1, lanes + 1)]


def test_a_legal_function_is_left_alone(target):
    module = parse_module(
        "function @f(%p: ptr) {\n%x: f32x4 = load %p\nstore %p, %x [offset=16]\n}"
    )
    before = to_text(module)
    assert to_text(legalised(module, target)) == before


def test_what_cannot_be_expanded_is_named():
    module = parse_module("function @f(%x: f32) {\n%y: f32 = math %x [exp]\n}", "a.fm")
    with pytest.raises(CompileError, match=r"a\.fm:2:11: error: poor cannot compile `math`"):
        legalised(module, Poor((16,)))


def test_doubles_become_long_integers_by_halves(target):
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, 256) * 2.0 ** (np.arange(256) % 64)
    x[:8] = 2**31, -(2**31), 2**31 - 0.5, 2**32, 2**63 - 1024, -(2**63), -0.0, 3 * 2**31
    text = """function @f(%out: ptr, %in: ptr) {
        %x: f64x256 = load %in
        %y: i64x256 = fptosi %x
        store %out, %y
    }"""
    got = np.zeros(256, "i8")
    interpret(legalised(parse_module(text), target), "f", got, x)
    np.testing.assert_array_equal(got, x.astype("i8"))
