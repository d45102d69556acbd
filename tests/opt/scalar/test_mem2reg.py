import random

import pytest

from fmatic.ir.interpret import interpret
from fmatic.opt.scalar.mem2reg import promote_buffers
from fmatic.opt.scalar.simplify import simplify
from tests.harness.passes import after, opcodes


def function(lines):
    return "function @f(%n: i64) -> i64 {\n%b: ptr = buffer 32\n" + lines.replace(";", "\n") + "\n}"


class Statements:
    """Random control flow around updates of four variables in `%b`."""

    def __init__(self, seed):
        self.rng, self.count = random.Random(seed), 0

    def block(self, depth, exits):
        return ";".join(self.statement(depth, exits) for _ in range(self.rng.randint(1, 3)))

    def statement(self, depth, exits):
        rng, self.count = self.rng, self.count + 1
        v, kind = f"%v{self.count}", rng.randrange(6 if depth else 1)
        read = f"{v}: i64 = load %b [offset={8 * rng.randrange(4)}]"
        test = f"{read}; {v}l: i64 = and {v}, {rng.choice((1, 2, 4))}; {v}c: bool = eq {v}l, 0"
        if kind == 0:
            update = f"{v}m: i64 = mul {v}, 3; {v}a: i64 = add {v}m, {self.count}"
            return f"{read}; {update}; store %b, {v}a [offset={8 * rng.randrange(4)}]"
        label = f"^b{v[2:]}"
        inner = self.block(depth - 1, [*exits, label] if kind == 1 else exits)
        if kind == 1:
            return f"block {label} {{; {inner}; }}"
        if kind == 2:
            return f"for {rng.choice(('%n', 1, 2))} ({v}: i64) {{; {inner}; }}"
        if kind == 3:
            again = f"{v}n: i64 = add {v}, 1; {v}c: bool = slt {v}, %n"
            back = f"if {v}c {{; jump {label} {v}n; }}"
            return f"loop {label} 0 ({v}: i64) {{; {inner}; {again}; {back}; }}"
        leave = f"; jump {rng.choice(exits)}" if rng.random() < 0.6 else ""
        return f"{test}; if {v}c {{; {inner}{leave}; }} else {{; {self.block(depth - 1, exits)}; }}"


@pytest.mark.parametrize("seed", range(60))
def test_variables_become_values_through_any_control(seed):
    start = "".join(f"store %b, %n [offset={8 * i}];" for i in range(4))
    middle = f"block ^all {{; {Statements(seed).block(4, ['^all'])}; }};"
    end = "".join(
        f"%x{i}: i64 = load %b [offset={8 * i}]; %m{i}: i64 = mul %s{i}, 31;"
        f"%s{i + 1}: i64 = add %m{i}, %x{i};"
        for i in range(4)
    )
    text = function(f"{start}{middle}%s0: i64 = add %n, 1;{end}return %s4")
    source, promoted = after(text), after(text, promote_buffers, simplify)
    assert not opcodes(promoted).keys() & {"buffer", "load", "store"}
    for module in promoted, after(text, simplify):
        for n in range(3):
            assert interpret(module, "f", n) == interpret(source, "f", n)


def test_a_buffer_reached_through_another_is_promoted():
    text = function(
        "%s: ptr = buffer 8; store %s, %b; %p: ptr = load %s; store %p, %n [offset=8];"
        "%x: f64 = load %b [offset=8]; %r: i64 = bitcast %x; return %r"
    )
    module = after(text, promote_buffers)
    assert not opcodes(module).keys() & {"load", "store"}
    assert interpret(module, "f", 7) == 7


@pytest.mark.parametrize(
    "line",
    [
        "%e: ptr = element %b, %n, 8; store %e, 2",
        "store %b, i32 2 [offset=4]",
        "store %b, i32 2",
        "store %b, 2 [volatile]",
        "call @outside, %b",
    ],
)
def test_other_buffers_stay(line):
    text = function(f"store %b, 1; {line}; %r: i64 = load %b; return %r")
    assert opcodes(after(text, promote_buffers))["load"] == 1
