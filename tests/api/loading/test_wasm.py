"""An instance, as Python sees it."""

import gc
import subprocess
import sys
import textwrap

import numpy as np
import pytest

import fmatic as fm
from tests.harness.wasm import load
from tests.harness.wasm_modules import PAGE

REPEATS = range(3)  # by the third call, the call entry has taken over

RECURSIVE = """(module
  (func $sum (export "sum") (param i64 v128) (result i64)
    (if (result i64) (i64.eqz (local.get 0)) (then (i64x2.extract_lane 1 (local.get 1)))
      (else (i64.add (call $sum (i64.sub (local.get 0) (i64.const 1)) (local.get 1))
                     (local.get 0)))))
  (func $ping (export "ping") (call $pong)) (func $pong (call $ping)))"""


def identity(*types):
    values = " ".join(f"(local.get {n})" for n in range(len(types)))
    names = " ".join(types)
    return load(f'(module (func (export "f") (param {names}) (result {names}) {values}))')["f"]


def test_integers_go_in_with_either_sign_and_return_signed():
    function = identity("i32", "i64")
    for _ in REPEATS:
        assert function(-5, 1 << 40) == (-5, 1 << 40)
        assert function(0xFFFF_FFFF, np.uint64(1 << 63)) == (-1, -(1 << 63))
    assert {type(value) for value in function(1, 2)} == {int}


def test_floats_and_vectors_keep_their_bits():
    function, signalling = identity("f32", "v128", "f64"), np.uint32(0x7FA0_0001).view("f4")
    for given in (bytes(range(16)), bytearray(range(16)), np.arange(16, dtype="u1").view("f8")):
        single, vector, double = function(signalling, given, 0.1)
        assert (single.tobytes(), vector, double) == (signalling.tobytes(), bytes(range(16)), 0.1)
        assert (type(vector), type(double)) == (bytes, float)


@pytest.mark.parametrize(
    ("arguments", "error", "words"),
    [
        ((1,), TypeError, "takes 2 arguments, not 1"),
        ((1.5, bytes(16)), TypeError, "arg0"),
        ((1 << 32, bytes(16)), OverflowError, "arg0"),
        ((1, bytes(15)), ValueError, "16 bytes, not 15"),
        ((1, 16), TypeError, "16 bytes, not int"),
    ],
)
def test_a_wrong_argument_is_named(arguments, error, words):
    function = identity("i32", "v128")
    for _ in REPEATS:
        function(1, bytes(16))
    with pytest.raises(error, match=words):
        function(*arguments)


def test_the_memory_never_moves_and_outlives_its_instance():
    instance = load("""(module (memory 1 4) (data (i32.const 2) "hi")
      (func $grow (param i32) (result i32) (memory.grow (local.get 0)))
      (func (export "extend") (param i32) (result i32) (call $grow (local.get 0))
        (i32.store8 (i32.sub (i32.shl (memory.size) (i32.const 16)) (i32.const 1)) (i32.const 9))))
      """)
    before, extend = instance.memory, instance["extend"]
    assert [extend(1), extend(-1), extend(3), instance.grow(1), extend(1)] == [
        1,
        -1,
        -1,
        2 * PAGE,
        3,
    ]
    with pytest.raises(ValueError, match="0 to 0 pages"):
        instance.grow(1)
    after = instance.memory
    assert (after.dtype, after.size, after.ctypes.data) == (np.uint8, 4 * PAGE, before.ctypes.data)
    del instance, extend
    gc.collect()
    assert (before.size, before[2:4].tobytes(), after[-1]) == (PAGE, b"hi", 9)


def test_addresses_past_two_gibibytes_are_unsigned():
    instance = load("""(module (memory 65536) (func (export "f") (param i32) (result i32)
      (i32.store offset=0x80000000 (local.get 0) (i32.const 5)) (i32.load (i32.const -4))))""")
    assert instance["f"](0x7FFF_FFFC) == 5
    with pytest.raises(fm.Trap):
        instance["f"](0x7FFF_FFFD)


def test_globals_and_the_start_function():
    text = """(module
      (global $base (export "base") i32 (i32.add (i32.const 1000) (i32.const 24)))
      (global $count (export "count") (mut i64) (i64.const 40))
      (global (export "lanes") (mut v128) (v128.const i64x2 1 0))
      (func $step (export "step") (global.set $count (i64.add (global.get $count) (i64.const 1))))
      (start $step))"""
    instance, other = load(text), load(text)
    assert dict(instance.globals) == {"base": 1024, "count": 41, "lanes": b"\1".ljust(16, b"\0")}
    instance.globals["count"], instance.globals["lanes"] = -9, b"x" * 16
    for _ in REPEATS:
        assert instance["step"]() is None
    assert [instance.globals["count"], other.globals["count"]] == [-6, 41]
    assert (instance.globals["lanes"], instance.memory.size) == (b"x" * 16, 0)
    with pytest.raises(TypeError, match="immutable"):
        instance.globals["base"] = 0


@pytest.mark.parametrize(
    ("fields", "kind"),
    [
        ('(memory 1) (data (i32.const 65535) "ab")', "out of bounds memory access"),
        ("(func unreachable) (start 0)", "unreachable"),
        *(
            (f"{fields} (func $f unreachable) (start $f)", "out of bounds table access")
            for fields in (
                "(table 0 funcref) (elem (i32.const 0) $f)",
                "(table 2 9 funcref) (elem (i32.const 1) $f $f)",
                "(table 2 funcref) (elem (i32.const 3))",
                "(table 2 funcref) (elem (i32.const -1) $f)",
                "(table i64 2 funcref) (elem (i64.const 0x100000000) $f)",
                "(table 9 funcref) (table 1 externref) (elem func $f) (elem declare func $f)"
                "(elem (table 1) (i32.const 1) externref (ref.null extern))",
                "(table 1 funcref) (elem (i32.const 0) funcref (ref.func $f) (ref.null func))",
                "(table 3 funcref) (elem (offset (i32.add (i32.const 1) (i32.const 2))) $f)",
                '(memory 0) (data (i32.const 1) "a") (table 0 funcref) (elem (i32.const 0) $f)',
            )
        ),
        (
            "(table 2 funcref) (table 1 funcref) (elem (i32.const 2)) (elem funcref (ref.func $f))"
            "(elem (table 1) (i32.const 0) func $f) (func $f unreachable) (start $f)",
            "unreachable",
        ),
    ],
)
def test_instantiation_can_trap(fields, kind):
    with pytest.raises(fm.Trap) as caught:
        load(f"(module {fields})")
    assert caught.value.kind == kind


@pytest.mark.parametrize(
    "name", ["memset", "", "a b\\0a.text", "fmatic.thunk", "wasm.function0", "π"]
)
def test_an_export_may_have_any_name(name):
    instance = load(f"""(module (memory 1)
      (func (export "{name}") (param i32)
        (memory.fill (i32.const 0) (i32.const 1) (local.get 0))))""")
    (function,) = instance.values()
    function(3)
    assert instance.memory[:4].tolist() == [1, 1, 1, 0]
    assert function.asm.count(".text") == 1


def test_only_flags_fuse_a_product_and_a_sum():
    text = """(module (func (export "f") (param f64 f64) (result f64)
      (f64.add (f64.mul (local.get 0) (local.get 0)) (local.get 1))))"""
    arguments = 1 + 2**-30, -(1 + 2**-29)
    assert load(text)["f"](*arguments) == 0
    assert load(text, fastmath={"contract"})["f"](*arguments) == 2**-60


def test_recursion_goes_deep_and_then_traps():
    instance = load(RECURSIVE)
    for _ in REPEATS:
        for call in (instance["ping"], lambda: instance["sum"](-1, bytes(16))):
            with pytest.raises(fm.Trap, match="call stack exhausted"):
                call()
        assert instance["sum"](5000, bytes(16)) == 12_502_500


def run_script(tmp_path, text, script):
    (tmp_path / "m.wat").write_text(text)
    source = f"import fmatic as fm\npath = {str(tmp_path / 'm.wat')!r}\n{textwrap.dedent(script)}"
    done = subprocess.run([sys.executable, "-c", source], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


def test_large_frames_trap_on_a_small_stack(tmp_path):
    loads = "".join(f"(v128.load (i32.const {16 * n}))" for n in range(1500))
    text = f"""(module (memory 1) (func $f (export "f") (result v128)
      {loads} (call $f) {"i32x4.add " * 1500}))"""
    script = """
        import threading
        def attempt():
            try:
                function()
            except fm.Trap as trap:
                print(trap.kind)
        function = fm.load(path)["f"]
        for _ in range(3):
            attempt()
        for kibibytes in (128, 1024, 132, 140, 152):
            threading.stack_size(kibibytes << 10)
            thread = threading.Thread(target=attempt)
            thread.start()
            thread.join()
        """
    assert run_script(tmp_path, text, script) == ["call stack exhausted"] * 8


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_limit_on_address_space_only_limits_growth(tmp_path):
    script = """
        import resource
        fm.load(path)
        used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + (1 << 29), -1))
        print(fm.load(path).grow(100))
        """
    assert run_script(tmp_path, "(module (memory 1))", script) == [str(PAGE)]
