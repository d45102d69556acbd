"""Seeded random kernels, made of only the operations that promise NumPy's bits.

Each variable keeps one type. `random_number_kernels.py` mixes them.
"""

import linecache
import math
import random

import numpy as np

import fmatic as fm
from tests.harness.kernels import sample

LENGTHS = (1, 3, 4, 7, 9, 17, 65, 70)


def from_text(text, name="<cell>"):
    """The function `f` of `text`, run as a notebook does: its source is only in `linecache`."""
    linecache.cache[name] = len(text), None, text.splitlines(keepends=True), name
    namespace = {"np": np, "fm": fm, "math": math}
    exec(compile(text, name, "exec"), namespace)
    return namespace["f"]


def random_kernel(seed):
    """The text of a function `f`, and arguments for it."""
    writer = _Writer(random.Random(seed))
    n, dtype = writer.pick(*LENGTHS), writer.pick("f4", "f8")
    x, y, m = (
        sample(*shape, dtype=dtype, seed=seed + k) for k, shape in enumerate([[n], [n], [3, n]])
    )
    picks = np.random.default_rng(seed).integers(-n, n, n).astype(writer.pick("i4", "i8"))
    lines = [
        "def f(x, y, m, picks, c):",
        "    n, s, t, k, u, v = len(x), x[0], y[0], 1, x * 2, m[1] - y",
        *writer.block(1, 6),
        "    return s, t, k, u + v",
    ]
    return "\n".join(lines) + "\n", (x, y, m, picks, writer.random.uniform(-1, 1))


class _Writer:
    def __init__(self, source):
        self.random = source
        self.indices = []  # of the enclosing loops, each below n

    def pick(self, *options):
        option = self.random.choice(options)
        return option() if callable(option) else option

    def index(self):
        inner = self.pick(*self.indices or ["0"])
        risky = f"{inner} + 1" if self.random.random() < 0.1 else "k % n"
        return self.pick(
            inner, inner, inner, f"{inner} - 1", f"n - 1 - {inner}", f"picks[{inner}]", risky
        )

    def element(self):
        return self.pick("x[{}]", "y[{}]", "u[{}]", "v[{}]", "m[2, {}]", "m[k % 3][{}]").format(
            self.index()
        )

    def combined(self, leaf, depth):
        if depth == 0 or self.random.random() < 0.2:
            return leaf()
        a, b = (self.combined(leaf, depth - 1) for _ in range(2))
        weak = self.pick("c", "0.3", "2", "k")
        return self.pick(
            f"({a} + {b})", f"({a} - {b})", f"({a} * {b})", f"({a} * {weak})", f"({weak} - {a})",
            f"({a} / (1 + abs({b})))", f"np.sqrt(abs({a}))", f"-{a}", f"np.floor({a})",
            f"fm.fma({a}, {weak}, {b})", f"({a} * {self.pick('s', self.element)})",
        )  # fmt: skip

    def number(self, depth=2):
        def leaf():
            if self.random.random() < 0.15:
                return self.pick(
                    lambda: f"({self.number(0)} if {self.test(0)} else {self.number(0)})",
                    lambda: f"max({self.number(0)}, {self.number(0)})",
                    lambda: f"abs({self.vector(1)}).max()",
                )
            return self.pick("s", "t", self.element, self.element)

        return self.combined(leaf, depth)

    def vector(self, depth=2):
        def leaf():
            if self.random.random() < 0.1:
                return f"np.where({self.vector(0)} > {self.number(0)}, {self.vector(0)}, c)"
            return self.pick("x", "y", "u", "v", "m[0]", "m[k % 3]", "x[::-1]", "u[picks]")

        return self.combined(leaf, depth)

    def test(self, depth=1):
        if depth and self.random.random() < 0.3:
            return f"({self.test(0)} {self.pick('and', 'or', 'and not')} {self.test(0)})"
        return self.pick(lambda: f"{self.number(depth)} < {self.number(0)}", "k % 3 == 0", "c > 0")

    def simple(self):
        update = self.pick("=", "+=", "-=", "*=")
        target = self.pick("x", "y", "u", "v", "m[1]")
        return self.pick(
            lambda: f"{self.pick('s', 't')} {update} {self.number()}",
            lambda: f"{self.element()} {update} {self.number()}",
            lambda: f"{self.element()} {update} {self.number()}",
            lambda: f"k = (k * 5 + {self.pick(*self.indices, '3')}) % 101",
            lambda: f"{self.pick('u', 'v')} = {self.vector()} * 0.5",
            lambda: f"{target}[:] {update} {self.vector()}",
            lambda: f"{target}[1:] {update} ({self.vector(1)})[:-1]",
            lambda: self.pick("s, t = t, s", "u, v = v, u", f"m {update} {self.vector(1)}"),
        ).replace("m = ", "m[:] = ")

    def block(self, depth, most=3, in_loop=False):
        lines = []
        for _ in range(self.random.randint(most // 3, most)):
            lines += self.statement(depth, in_loop)
        return lines

    def statement(self, depth, in_loop):
        pad, chance = "    " * depth, self.random.random() if depth < 4 else 1
        if chance < 0.25 and len(self.indices) < 2:
            name = f"i{depth}"
            bounds = self.pick("n", "n", "1, n", "n - 1, -1, -1", "0, n, 2", "min(n, 3)", "k % n")
            bounds = "min(n, 3)" if self.indices else bounds
            is_while = self.random.random() < 0.2
            head = [f"{name} = n", f"while {name} > 0:", f"    {name} //= 2"]
            head = head if is_while else [f"for {name} in range({bounds}):"]
            self.indices.append(name)
            body = self.block(depth + 1, in_loop=True)
            self.indices.pop()
            return [pad + line for line in head] + body
        if chance < 0.4:
            lines = [f"{pad}if {self.test()}:", *self.block(depth + 1, in_loop=in_loop)]
            if self.random.random() < 0.4:
                exits = ["break", "continue"] * in_loop + ["return t, s, k, u - v"]
                lines.append(f"{pad}    {self.pick(*exits)}")
            if self.random.random() < 0.4:
                lines += [f"{pad}else:", *self.block(depth + 1, in_loop=in_loop)]
            return lines
        return [pad + self.simple()]
