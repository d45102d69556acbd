"""Loops as clang leaves them, in WebAssembly, where Wasmtime knows the right answer."""

import os
import random

import numpy as np
import pytest

from tests.harness.wasm import Pair, load, on_each_target

SEEDS = range(int(os.environ.get("FMATIC_TEST_CASES", 16)))
X, Y, OUT = 0, 1, 2  # the parameters that are addresses
PLACES = [(1024, 8192, 16384), (1024, 8192, 1024), (1024, 8192, 1028), (1040, 8192, 1024)]
PLACES += [(1024, 16400, 16384), (1024 + 3000, 8192, 1024), (1024, 8192, 65000)]


def access(verb, array, step, offset, value=""):
    travel = f"(i32.mul (local.get $i) (i32.const {step}))"
    return f"({verb} offset={offset} (i32.add (local.get {array}) {travel}) {value})"


def looping(body):
    following = "(local.tee $i (i32.add (local.get $i) (i32.const 1)))"
    return f"""(module (memory (export "memory") 1)
      (func (export "f") (param i32 i32 i32) (param $n i32) (local $i i32)
        (loop {body} (br_if 0 (i32.ne {following} (local.get $n))))))"""


def random_formula(source, shape, step, start, depth=3):
    """Its text is the same for the same state of `source`, but for the offsets from `start`."""
    lane = shape.partition("x")[0]
    type, is_vector = "v128" if "x" in shape else shape, "x" in shape
    kind = source.randrange(12 if depth else 7)
    if kind >= 7:
        verb = source.choice(["add", "sub", "mul"])
        operands = (random_formula(source, shape, step, start, depth - 1) for _ in range(2))
        return f"({shape}.{verb} {' '.join(operands)})"
    if kind == 0:
        lanes = ["3"] * int(shape.partition("x")[2] or 1)
        lanes[-1] = source.choice("3335")
        return f"({type}.const {shape * is_vector} {' '.join(lanes)})"
    if kind == 1:
        return access(f"v128.load{lane[1:]}_splat" if is_vector else f"{type}.load", Y, 0, 16)
    array, shift = source.choice([X, X, Y, OUT]), source.choice([0, 0, 0, 0, 8, 16])
    scale = source.choice([1] * 9 + [2])
    return access(f"{type}.load", array, step * scale, start * scale + shift)


def random_loop(seed):
    source = random.Random(seed)
    shape = source.choice(["f32x4", "f32x4", "f64x2", "i16x8", "i32x4", "f32", "i64"])
    type, size = ("v128", 16) if "x" in shape else (shape, int(shape[1:]) // 8)
    copies, stores = source.choice([1, 2, 2, 3, 4]), []
    for copy in range(copies):
        is_odd_one = source.random() < 0.08
        same = random.Random(f"{seed} {is_odd_one}")
        value = random_formula(same, shape, copies * size, copy * size)
        stores.append(access(f"{type}.store", OUT, copies * size, copy * size, value))
    return looping(" ".join(stores[:: source.choice([1, 1, -1])])), shape


@pytest.mark.parametrize("seed", SEEDS)
@on_each_target
def test_any_overlap_gives_the_same_bits(seed, machine):
    text, shape = random_loop(f"{seed} {machine}")
    pair = Pair(text, target=machine)
    # Small factors, so that a recurrence makes no NaN, whose payload would be free.
    values = np.random.default_rng(seed).random(4096) / 64
    data = values.astype("f4" if shape.startswith("f32") else "f8")
    for places in PLACES:
        for count in (1, 37):
            pair.write(0, data)
            ours, theirs = pair.outcomes("f", *places, count)
            assert ours == theirs
            views = [memory.view(data.dtype) for memory in pair.memories]
            for view in views if shape.startswith("f") else ():
                view[np.isnan(view)] = 0
            assert np.array_equal(*pair.memories), (places, count)


@pytest.mark.parametrize(("machine", "register"), [("x86-64-v3", "ymm"), ("x86-64-v4", "zmm")])
@pytest.mark.parametrize("addend", [Y, OUT])
def test_an_unrolled_vector_loop_gets_the_machines_width(machine, register, addend):
    def copy(offset):
        x, y = (access("v128.load", array, 32, offset) for array in (X, addend))
        return access("v128.store", OUT, 32, offset, f"(f64x2.relaxed_madd {x} {x} {y})")

    assembly = load(looping(copy(0) + copy(16)), target=machine)["f"].asm
    assert any("vfmadd" in line and register in line for line in assembly.splitlines())
