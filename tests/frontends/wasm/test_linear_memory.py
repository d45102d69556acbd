"""Accesses: their traps, what the back ends make of them, and their checks in loops."""

import re

import numpy as np
import pytest

import fmatic as fm
from benchmarks import wasm as benchmark
from fmatic.ir import ops
from fmatic.pipeline import driver
from tests.harness.needs import require_tool
from tests.harness.wasm import Pair, inner_loops, load
from tests.harness.wasm_modules import PAGE

OUT_OF_BOUNDS = "out of bounds memory access"


def module(body):
    return f'(module (memory (export "memory") 1 1) (func (export "f") (param i32 i32) {body}))'


def storing(value):
    return module(f"(v128.store (local.get 1) {value})")


def vector_instructions(function):
    lines = re.findall(r"^\t([a-z].*)$", function.asm, re.MULTILINE)
    return [line for line in lines if re.search(r"xmm|\b[vqsd]\d", line)]


MERGED = {
    "load8_splat": ("vpbroadcastb", r"ld1r \{v\d+.16b"),
    "load16_splat": ("vpbroadcastw", r"ld1r \{v\d+.8h"),
    "load32_splat": ("vbroadcastss", r"ld1r \{v\d+.4s"),
    "load64_splat": ("vmovddup", r"ld1r \{v\d+.2d"),
    "load32_zero": ("vmov(ss|d) ", "ldr s"),
    "load64_zero": ("vmov(sd|q) ", "ldr d"),
}


@pytest.mark.parametrize("machine", ["x86-64-v3", "x86-64-v4", "neoverse-n1"])
@pytest.mark.parametrize("name", MERGED)
def test_two_operations_become_one_instruction(name, machine):
    function = load(storing(f"(v128.{name} offset=8 (local.get 0))"), target=machine)["f"]
    assert re.search(rf"= load .*\n.* = {'splat' if 'splat' in name else 'insert'} ", function.ir)
    reading, _ = vector_instructions(function)
    assert re.match(MERGED[name][machine == "neoverse-n1"], reading)
    assert "[" in reading


def test_a_splat_becomes_an_embedded_broadcast():
    product = "(f32x4.mul (v128.load (local.get 1)) (v128.load32_splat (local.get 0)))"
    assert "]{1to4}" in load(storing(product), target="x86-64-v4")["f"].asm


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(
    ("bits", "shape", "reading"),
    [
        (8, "i8x16", "i32.load8_u"),
        (16, "i16x8", "i32.load16_s"),
        (32, "f32x4", "f32.load"),
        (32, "i32x4", "i32.load"),
        (64, "f64x2", "f64.load"),
        (64, "i64x2", "i64.load"),
    ],
)
def test_a_load_and_a_splat_are_one_value_however_spelt(bits, shape, reading, order):
    both = [f"(v128.load{bits}_splat (local.get 0))", f"({shape}.splat ({reading} (local.get 0)))"]
    function = load(storing(f"({shape}.add {' '.join(both[::order])})"))["f"]
    (body,) = (
        f.body for f in driver.optimise(function.program.module, function.target).functions.values()
    )
    (total,) = (
        op for op in body.walk() if op.code in (ops.ADD, ops.FADD) and op.result.type.lanes > 1
    )
    assert total.operands[0] is total.operands[1]


@pytest.mark.parametrize("name", [*MERGED, "load", "load16x4_s"])
def test_the_last_bytes_can_be_read_and_no_more(name):
    size = {"load": 16, "load16x4_s": 8}.get(name) or int(re.search(r"\d+", name)[0]) // 8
    pair = Pair(storing(f"(v128.{name} offset=3 (local.get 0))"))
    pair.write(PAGE - 16, np.arange(200, 216, dtype="u1"))
    assert pair.agree("f", PAGE - size - 3, 0) is None
    for address in (PAGE - size - 2, -3, -1):
        assert pair.agree("f", address, 32)[0] == OUT_OF_BOUNDS


def test_a_dead_load_traps_between_its_stores():
    first, dead = (
        "(i32.store (local.get 1) (i32.const 1))",
        "(drop (v128.load32_splat (local.get 0)))",
    )
    pair = Pair(module(f"{first} {dead} (i32.store (local.get 1) (i32.const 2))"))
    assert pair.agree("f", PAGE - 3, 0)[0] == OUT_OF_BOUNDS
    assert pair.ours.memory[0] == 1


def test_a_merged_load_stays_ahead_of_a_store():
    splat = "(v128.load32_splat (local.get 0)) (f32.store (local.get 1) (f32.const 5))"
    instance = load(storing(f"(f32x4.mul {splat} (v128.const f32x4 3 3 3 3))"))
    floats = instance.memory.view("f4")
    floats[0] = 2
    instance["f"](0, 0)
    assert floats[:4].tolist() == [6] * 4


@pytest.mark.parametrize("verb", ["copy", "fill", "init 0"])
def test_bulk_instructions_trap_before_they_write(verb):
    pair = Pair(f"""(module (memory (export "memory") 1) (data "0123456789abcdef")
      (func (export "drop") (data.drop 0))
      (func (export "f") (param i32 i32 i32)
        (memory.{verb} (local.get 0) (local.get 1) (local.get 2))))""")
    pair.write(0, np.arange(PAGE, dtype="u1"))
    cases = [(2, 0, 9), (0, 2, 9), (PAGE, 0, 0), (PAGE + 1, 0, 0), (PAGE - 4, 1, 5), (1, 1, -1)]
    cases += [(0, PAGE - 4, 5), (0, 16, 0), (0, 8, 9), (-1, 0, 2)]
    outcomes = {pair.agree("f", *case) for case in cases}
    assert len(outcomes) == 2
    pair.agree("drop")
    pair.agree("f", 40, 0, 1)


@pytest.fixture(scope="module")
def kernels(tmp_path_factory):
    require_tool("wasm-ld")
    path = tmp_path_factory.mktemp("kernels") / "kernels.wasm"
    benchmark.compile_c(require_tool("clang"), benchmark.SOURCE.read_text("utf-8"), path)
    return Pair(path.read_bytes())


@pytest.mark.parametrize("name", benchmark.KERNELS)
def test_clangs_loops_lose_their_checks_but_trap_in_the_same_place(name, kernels):
    element, count = benchmark.KERNELS[name]
    end, (x, y, out) = kernels.ours.memory.size, benchmark.ADDRESSES
    values = np.random.default_rng(0).random((end - x) * 8 // int(element[1:]))
    for places in [(x, y, out), (x, y, x), (x, y, x + 16), (x, y, end - 40), (end - 360, y, out)]:
        kernels.write(x, values.astype(f"f{int(element[1:]) // 8}"))
        outcome = kernels.agree(name, count, *places)
        assert (outcome is None) == (max(places) <= out)
    branches = [
        sum(bool(re.match(r"j|b\.|[ct]bn?z", line)) for line in loop)
        for loop in inner_loops(kernels.ours[name])
        if any(re.match(r"vfmadd|fmla", line) for line in loop)
    ]
    assert min(branches) == (5 if name == "interpolate" else 1)


def test_an_address_that_wraps_in_a_loop_is_followed():
    """The pointer passes 2**32, where a guard that ignored wrapping would leave the memory."""
    pair = Pair(
        module("""(loop
          (i32.store (i32.add (local.get 0) (i32.const 64)) (local.get 1))
          (local.set 0 (i32.add (local.get 0) (i32.const 4)))
          (br_if 0 (local.tee 1 (i32.sub (local.get 1) (i32.const 1)))))""")
    )
    assert pair.agree("f", -64, 100) is None
    assert pair.ours.memory.view("i4")[:100].tolist() == list(range(100, 0, -1))
    with pytest.raises(fm.Trap):
        pair.ours["f"](-68, 100)
