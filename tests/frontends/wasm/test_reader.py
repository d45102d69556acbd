"""What is refused, and how it is said."""

import pytest

import fmatic as fm
from fmatic.frontends.wasm import bodies
from tests.harness.wasm import load, wasmtime

GOOD = '(func (export "good") (result i32) (i32.const 7))'


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ('(import "env" "sinf" (func))', "imports are not supported, and it imports 'env.sinf'"),
        ('(import "env" "memory" (memory 1))', "'env.memory'"),
        ("(memory 1 1 shared)", "threads"),
        ("(memory i64 1)", "memory64"),
        ("(memory 1) (memory 1)", "multiple memories"),
        ("(type (struct))", "gc"),
        ("(tag)", "exceptions"),
        ("(func (result i32) (f32.const 1))", "type mismatch"),
    ],
)
def test_a_module_is_refused_by_name(fields, words):
    with pytest.raises(fm.CompileError, match=rf"module.wat:0x\w+: error: .*{words}"):
        load(f"(module {fields} {GOOD})")


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("(call_indirect (i32.const 0))", "indirect calls .*`call_indirect`"),
        ("(return_call 0)", "tail calls"),
        ("(drop (i32.atomic.load (i32.const 0)))", "threads and atomic"),
        ("(drop (ref.null func))", "reference types .*`ref.null`"),
        ("(drop (table.size))", "reference types"),
        ("(drop (global.get 0))", "reference types"),
        ("(local externref)", "reference types"),
    ],
)
def test_a_function_is_refused_alone(body, words):
    instance = load(f"""(module (memory 1) (table 1 funcref) (global funcref (ref.func 0))
      (elem (i32.const 0) 0) (func {body}) (func (export "bad") (call 0)) {GOOD})""")
    with pytest.raises(fm.CompileError, match=words):
        instance["bad"]
    assert instance["good"]() == 7


@pytest.mark.parametrize("padding", ["", " " * 600])
def test_a_syntax_error_has_its_place(padding):
    with pytest.raises(fm.CompileError, match="unknown operator") as caught:
        load(f"(module\r\n  (func\r\n{padding}    (f32.fma)))")
    assert (caught.value.location.line, caught.value.location.column) == (3, 6 + len(padding))


def test_text_from_windows_is_read():
    assert load(f"\ufeff(module ;; π\r\n{GOOD})\r\n")["good"]() == 7


@pytest.mark.parametrize("data", [b"", b"(module)", b"\0asm\1\0\0", b"\0asm\x0d\0\1\0"])
def test_what_is_no_module_is_refused(data):
    with pytest.raises(fm.CompileError, match=r"module\.wasm"):
        load(data)


def nested(opening, closing, depth):
    count = "(local.set 1 (i32.add (local.get 1) (i32.const 1)))"
    return f"""(module (func (export "f") (param i32) (result i32) (local i32)
      {f"{opening} {count} " * depth} {f"{closing} end {count} " * depth} (local.get 1)))"""


@pytest.mark.parametrize(
    ("opening", "closing"),
    [
        ("block (br_if 0 (local.get 0))", ""),
        ("(i32.eqz (local.get 0)) if", "(br_if 0 (local.get 0))"),
        ("loop", "(br_if 0 (local.get 0))"),
    ],
)
def test_nesting_has_a_limit_that_works(opening, closing):
    assert load(nested(opening, closing, bodies.DEEPEST))["f"](0) == 2 * bodies.DEEPEST
    for depth in (bodies.DEEPEST + 1, 20_000):
        with pytest.raises(fm.CompileError, match="nest more than"):
            load(nested(opening, closing, depth))["f"]


def test_length_has_a_limit():
    data = wasmtime.wat2wasm(f'(module (func (export "f") {"nop " * bodies.MOST_INSTRUCTIONS}))')
    with pytest.raises(fm.CompileError, match="more than 200,000 instructions"):
        load(bytes(data))["f"]


def test_many_locals_at_many_branches_are_refused(monkeypatch):
    monkeypatch.setattr(bodies, "MOST_MERGES", 5000)
    sets = "".join(f"(local.set {n} (i32.const 1)) (br_if 0 (local.get 0))" for n in range(1, 99))
    reads = "".join(f"(drop (local.get {n}))" for n in range(99))
    with pytest.raises(fm.CompileError, match="values at branches"):
        load(f'(module (func (export "f") (local {"i32 " * 99}) (block {sets}) {reads}))')["f"]
