import numpy as np
import pytest

from fmatic.ir.builder import Builder
from fmatic.ir.core import Function, Region, Table, constant
from fmatic.ir.interpret import CheckFailed, interpret
from fmatic.ir.types import F32, I32, I64, PTR
from fmatic.ir.verify import verify
from fmatic.opt.loops.licm import hoist
from fmatic.opt.scalar.inline import inline_calls
from fmatic.opt.scalar.mem2reg import promote_buffers
from fmatic.opt.scalar.simplify import simplify
from tests.harness.passes import after, opcodes
from tests.harness.programs import assert_agrees, interpreted, random_module

HEAD = "function @f(%p: ptr, %q: ptr, %n: i64, %c: bool) -> i64 {\n"
SITE = '[error="IndexError", message="m"]'


def outcome(module, n, c, overlapping):
    p = np.arange(10, 26)
    q = p if overlapping else np.arange(50, 66)
    try:
        result = interpret(module, "f", p, q, n, c, symbols={"touch": lambda: p.fill(3)})
    except CheckFailed:
        result = "failed"
    return result, p.tolist(), q.tolist()


def left(lines):
    """The operations that remain, once it is seen that the function does what it did."""
    text = HEAD + lines.replace(";", "\n") + "\n}"
    before, module = after(text), after(text, simplify)
    for arguments in (0, False, False), (3, True, True), (4, False, True), (1, True, False):
        assert outcome(module, *arguments) == outcome(before, *arguments)
    hidden = ("yield", "return")
    return " ".join(
        op.code.name for op in module.functions["f"].body.walk() if op.code.name not in hidden
    )


CASES = {
    "constants": ("%a: i64 = add 2, 3; %b: i64 = mul %a, %a; return %b", ""),
    "either order": (
        "%a: i64 = mul %n, 3; %b: i64 = mul 3, %n; %d: i64 = sub %a, %b; return %d",
        "",
    ),
    "repeated load": (
        "%a: i64 = load %p; store %p, 1 [offset=8]; %b: i64 = load %p; %d: i64 = sub %a, %b; "
        "return %d",
        "store",
    ),
    "load past a possible alias": (
        "%a: i64 = load %p; store %q, 5; %b: i64 = load %p; %d: i64 = sub %a, %b; return %d",
        "load store load sub",
    ),
    "load past a call": (
        "store %p, 5; call @touch; %a: i64 = load %p; return %a",
        "store call load",
    ),
    "volatile": (
        "store %p, 1 [volatile]; store %p, 2 [volatile]; %a: i64 = load %p [volatile]; return 0",
        "store store load",
    ),
    "forwarding": ("store %p, %n; %a: i64 = load %p; return %a", "store"),
    "partly overwritten": (
        "store %p, %n; store %p, i8 1 [offset=3]; %a: i64 = load %p; return %a",
        "store store load",
    ),
    "store in one branch": (
        "if %c {; store %p, 7; }; %a: i64 = load %p; return %a",
        "if store load",
    ),
    "store in an earlier iteration": (
        "store %p, 1; for %n (%i: i64) {; %a: i64 = load %p; %b: i64 = add %a, 2; "
        "store %p, %b; }; return 0",
        "store for load add store",
    ),
    "overwritten store": ("store %p, 1; store %q, 3; store %p, 2; return 0", "store store"),
    "store that may be read": (
        "store %p, 1; %a: i64 = load %q; store %p, 2; return %a",
        "store load store",
    ),
    "store before a check": (
        f"store %p, 1; check %c {SITE}; store %p, 2; return 0",
        "store check store",
    ),
    "store of what is there": ("%a: i64 = load %p; store %p, %a; return 0", ""),
    "unread buffer": (
        "%b: ptr = buffer 64; for %n (%i: i64) {; %e: ptr = element %b, %i, 8; store %e, %i; "
        "}; return 0",
        "",
    ),
    "repeated check": (
        f"check %c {SITE}; check %c {SITE}; if %c {{; return 1; }}; return 2",
        "check",
    ),
    "check in a branch": (
        f"%z: bool = eq %n, 3; if %z {{; check %c {SITE}; }}; check %c {SITE}; return 0",
        "eq if check check",
    ),
    "check of an index": (
        f"for %n (%i: i64) {{; %k: bool = ult %i, %n; check %k {SITE}; }}; return 0",
        "",
    ),
    "failing check": (f"check bool false {SITE}; store %p, 1; return 0", "check unreachable"),
    "raise": (f"if %c {{; check bool false {SITE}; }}; return 0", "xor check"),
    "no trip": (
        "%r: i64 = for -2, %n (%i: i64, %s: i64) {; store %p, 1; yield %i; }; return %r",
        "",
    ),
    "one trip": (
        "%r: i64 = for 1, %n (%i: i64, %s: i64) {; %t: i64 = add %s, %i; yield %t; }; return %r",
        "",
    ),
    "unused carried value": (
        "%r: i64 = for %n, 1 (%i: i64, %s: i64) {; %t: i64 = mul %s, 3; store %p, %i; "
        "yield %t; }; return 0",
        "for store",
    ),
    "invariant carried value": (
        "%r: i64 = for %n, 2 (%i: i64, %s: i64) {; %t: i64 = add %s, 0; %u: i64 = mul %t, 3; "
        "store %p, %u; yield %t; }; return %r",
        "for store",
    ),
    "small branches": (
        "%r: i64 = if %c {; %a: i64 = add %n, 1; yield %a; } else {; yield 4; }; return %r",
        "add select",
    ),
    "guarded division": (
        "%r: i64 = if %c {; %a: i64 = sdiv 9, %n; yield %a; } else {; yield 4; }; return %r",
        "if sdiv",
    ),
    "early exits": (
        "%z: bool = eq %n, 4; %r: i64 = block ^b {; if %c {; jump ^b 1; }; if %z {; jump ^b 2; "
        "}; yield 3; }; return %r",
        "eq select select",
    ),
    "choice of buffer": (
        "%b: ptr = buffer 16; store %b, 1; store %b, 2 [offset=8]; %o: ptr = offset %b, 8; "
        "%r: ptr = if %c {; yield %b; } else {; yield %o; }; store %r, 9; %a: i64 = load %b; "
        "return %a",
        "buffer store store offset select store load",
    ),
    "lanes": (
        "%v: i64x4 = splat %n; %w: i64x4 = insert %v, 7 [2]; "
        "%s: i64x4 = shuffle %w, %w [<3 2 1 0>]; %a: i64 = extract %s [0]; return %a",
        "",
    ),
    "shuffle undone": (
        "%v: i64x4 = load %p; %s: i64x4 = shuffle %v, %v [<1 0 3 2>]; "
        "%t: i64x4 = shuffle %s, %s [<1 0 3 2>]; store %q, %t; return 0",
        "load store",
    ),
    "shuffles as chosen": (
        "%v: i64x4 = load %p; %s: i64x4 = shuffle %v, %v [<1 0 3 2>]; "
        "%t: i64x4 = shuffle %s, %s [<2 3 0 1>]; store %q, %t; return 0",
        "load shuffle shuffle store",
    ),
}


@pytest.mark.parametrize(("lines", "expected"), CASES.values(), ids=CASES)
def test_what_remains(lines, expected):
    assert left(lines) == expected


def test_a_load_is_not_moved_past_a_store():
    text = """function @f(%x: ptr, %y: ptr) {
      %t: f64 = load %x
      store %x, f64 5.0
      %r: f64 = fmuladd %t, f64 3.0, f64 1.0 [contract]
      store %y, %r
    }"""
    x, y = np.array([2.0]), np.zeros(1)
    interpret(after(text, simplify, hoist), "f", x, y)
    assert (x[0], y[0]) == (5, 7)


@pytest.mark.parametrize("line", ["fmul %x, f32 1.0", "fadd %x, f32 0.0", "fsub %x, %x"])
def test_no_inexact_identity_is_used_whatever_the_flags(line):
    text = f"function @f(%x: f32) -> f32 {{\n%r: f32 = {line} [contract, nsz, nnan]\nreturn %r\n}}"
    assert opcodes(after(text, simplify))[line.split()[0]] == 1


def test_a_load_from_a_table_is_a_constant():
    builder = Builder(body := Region([PTR]))
    builder.return_(builder.load(F32, Table(np.array([1, 2, 3], "f4").tobytes()), 8))
    simplify(Function("f", body, (F32,)))
    assert body.ops[0].operands == (constant(F32, 3),)


SHAPES = [
    {},
    {"lanes": (1,), "elements": (I32, I64), "depth": 4},
    {"lanes": (4,), "elements": (F32, I32)},
]


@pytest.mark.parametrize("seed", range(90))
def test_random_programs_keep_their_behaviour(seed):
    """Each pass runs both first and after the others."""
    options = SHAPES[seed % 3]
    module = random_module(seed, **options)
    if seed % 2:
        inline_calls(module)
    passes = [promote_buffers, simplify, hoist]
    for run in (passes * 3)[seed // 3 % 3 :][:4]:
        for function in module.functions.values():
            run(function)
        verify(module)
    assert_agrees(interpreted(module), seed, **options)
