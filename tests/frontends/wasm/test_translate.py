"""Control that passes values on the stack, and code that nothing reaches."""

import pytest

from tests.harness.wasm import Pair

N = "(local.get 0)"
BODIES = {
    "loop parameters": f"""(i32.const 0) (i32.and {N} (i32.const 7))
        (loop (param i32 i32) (result i32) (local.tee 1) i32.add
          (i32.sub (local.get 1) (i32.const 1)) (br_if 0 (local.get 1)) drop)""",
    "if without else": f"(i32.const 4) (i32.const 9) (if (param i32 i32) (result i32 i32) {N}"
    " (then i32.mul (i32.const 1))) i32.sub",
    "values below a branch": f"(i32.const 3) (block (result i32) (i32.const 5) (i32.const 6)"
    f" (br_if 0 {N}) i32.add) i32.mul",
    "table with values": f"(block (result i32) (block (result i32) (i32.const 2)"
    f" (br_table 1 0 2 0 {N})) (i32.const 10) i32.add) (i32.const 100) i32.add",
    "table into a loop": f"(block (loop (local.set 1 (i32.add (local.get 1) (i32.const 1)))"
    f" (br_table 0 0 0 1 (i32.add {N} (local.get 1))))) (local.get 1)",
    "branch out of the function": f"(drop (br_if 0 (i32.const 8) {N})) (i32.const 9)",
    "dead operands": f"(i32.add (block (result i32) (i32.add (br 0 {N}) (if (result i32)"
    " (then (i32.const 1)) (else (loop (br 0)) (i32.const 2))))) (i32.const 1))",
    "dead after a plain block": f"(block (block (return {N})) (local.set 0 (i32.const 1))) {N}",
    "both arms leave": f"(if {N} (then (return (i32.const 1))) (else unreachable)) (i32.const 2)",
    "a local set in one arm and read in the other": f"(if (result i32) {N}"
    " (then (local.tee 1 (i32.const 5))) (else (local.get 1)))",
    "a local read only in the next iteration": f"(loop (local.set 2 (local.get 1))"
    f" (if {N} (then (local.set 1 (i32.const 7)))) (br_if 0 (i32.ne (local.get 2)"
    f" (select (i32.const 7) (i32.const 0) {N})))) (local.get 2)",
    "a mask chooses lanes": f"(i32x4.extract_lane 1 (v128.bitselect (i32x4.splat {N})"
    f" (v128.const i32x4 -9 -9 -9 -9) (i16x8.gt_s (i32x4.splat {N}) (v128.const i64x2 0 0))))",
    "constant picks": f"(i32x4.extract_lane 0 (i8x16.swizzle (i32x4.splat {N})"
    " (v128.const i8x16 4 16 255 0 0 0 0 0 0 0 0 0 0 0 0 0)))",
    "whole lanes are shuffled": f"(i32x4.extract_lane 0 (i8x16.shuffle 22 23 0 1 4 5 6 7 8 9 10 11"
    f" 12 13 14 15 (i32x4.splat {N}) (v128.const i32x4 1 0x50006 3 4)))",
}


@pytest.mark.parametrize("name", BODIES)
def test_agrees_with_wasmtime(name):
    pair = Pair(f"""(module (memory (export "memory") 0)
      (func (export "f") (param i32) (result i32) (local i32 i32) {BODIES[name]}))""")
    assert len({pair.agree("f", n) for n in (0, 1, 2, 3, 4, -1)}) > 1
