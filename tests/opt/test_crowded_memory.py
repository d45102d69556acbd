"""Passes on programs whose accesses crowd into a few bytes, reached by every kind of pointer."""

import random

import numpy as np
import pytest

from fmatic.ir.interpret import CheckFailed, interpret
from fmatic.opt.loops.licm import hoist
from fmatic.opt.scalar.mem2reg import promote_buffers
from fmatic.opt.scalar.simplify import simplify
from tests.harness.passes import after


class Program:
    def __init__(self, seed):
        self.rng, self.count = random.Random(seed), 0

    def text(self):
        start = "%b: ptr = buffer 256; store %b, i64x32 3; %slot: ptr = buffer 8; store %slot, %q"
        pointers = self.rng.sample(["%p", "%q", "%own", "%b"], self.rng.randint(1, 3))
        lines = f"{start}; {self.run(3, pointers, ['%n', '5'], 10)}".replace(";", "\n")
        params = "%p: ptr, %q: ptr, %own: ptr noalias, %log: ptr noalias, %n: i64"
        return f"function @f({params}) {{\n{lines}\n}}"

    def run(self, depth, pointers, values, length=4):
        pointers, values = list(pointers), list(values)
        return ";".join(self.statement(depth, pointers, values) for _ in range(length))

    def statement(self, depth, pointers, values):
        rng, self.count = self.rng, self.count + 1
        v, pointer, value = f"%v{self.count}", rng.choice(pointers), rng.choice(values)
        at = f"[offset={rng.choice((0, 0, 0, 8, 4))}]"
        test = f"{v}l: i64 = and {value}, {rng.choice((1, 2, 15))}; {v}c: bool = ne {v}l, 0"
        match rng.choices(range(10), (6, 5, 1, 1, 1, 1, 0.3, depth / 2, depth / 2, depth / 3))[0]:
            case 0:
                values.append(v)
                return f"{v}: i64 = load {pointer} {at}; store %log, {v} [offset={8 * self.count}]"
            case 1:
                change = rng.choice((0, self.count))
                return f"{v}: i64 = add {value}, {change}; store {pointer}, {v} {at}"
            case 2:
                pointers.append(v)
                return f"{v}i: i64 = and {value}, 8; {v}: ptr = offset {pointer}, {v}i"
            case 3:
                other = rng.choice(pointers)
                pointers.append(v)
                return (
                    f"{test}; {v}: ptr = if {v}c {{; yield {pointer}; }} else {{; yield {other}; }}"
                )
            case 4:
                pointers.append(v)
                return f"store %slot, {pointer}; {v}: ptr = load %slot"
            case 5:
                mask = rng.choice(("true false", "false true", "true true", "false false"))
                return f"masked_store {pointer}, i64x2 {self.count}, boolx2 <{mask}> {at}"
            case 6:
                return f'{test}; check {v}c [error="IndexError", message="{self.count}"]'
            case 7:
                first, second = (self.run(depth - 1, pointers, values, 2) for _ in range(2))
                return f"{test}; if {v}c {{; {first}; }} else {{; {second}; }}"
            case 8:
                inner = self.run(depth - 1, pointers, [*values, v])
                return f"for {rng.choice(('%n', 2))} ({v}: i64) {{; {inner}; }}"
        inner = self.run(depth - 1, [*pointers, f"{v}p"], values)
        step = f"{v}n: ptr = offset {rng.choice((pointer, f'{v}p', rng.choice(pointers)))}, 4"
        pointers.append(v)
        head = f"{v}: ptr = for %n, {pointer} ({v}i: i64, {v}p: ptr)"
        return f"{head} {{; {inner}; {step}; yield {v}n; }}"


def memory_after(module, n, distance):
    shared, own, log = np.arange(64), np.arange(100, 164), np.zeros(999, "i8")
    try:
        interpret(module, "f", shared, shared[distance:], own, log, n)
    except CheckFailed as failure:
        log[0] = int(failure.site.message)
    return shared.tolist(), own.tolist(), log.tolist()


def check(seed):
    text = Program(seed).text()
    source = after(text)
    modules = after(text, hoist, simplify), after(text, promote_buffers, simplify, hoist)
    for arguments in (2, 0), (3, 1), (0, 0):
        expected = memory_after(source, *arguments)
        assert all(memory_after(module, *arguments) == expected for module in modules)


@pytest.mark.parametrize("seed", range(60))
def test_memory_ends_the_same(seed):
    check(seed)
