"""Random kernels to differentiate. Their values stay bounded, and their control flow is wild."""

import random

import numpy as np

import fmatic as fm
from tests.harness.kernels import sample
from tests.harness.random_kernels import from_text


class _Writer:
    def __init__(self, source):
        self.pick, self.chance = lambda *items: source.choice(items), source.random
        self.indices = []
        self.loops = 0

    def index(self):
        index = self.pick("0", "-1", "2", *self.indices * 3)
        return self.pick(index, index, f"({index} + 1) % n", f"k[{index}]", f"{index} - 1")

    def element(self):
        return self.pick(
            f"{self.pick(*'xyuv')}[{self.index()}]", f"m[{self.index()}, {self.pick(0, 1, 2)}]"
        )

    def number(self, depth=2):
        if not depth:
            return self.pick("s", "t", "0.7", self.element(), self.element(), self.element())
        a, b = self.number(depth - 1), self.number(depth - 1)
        return self.pick(
            f"np.sin({a} * {b})",
            f"np.tanh({a} + {b})",
            f"({a} - {b}) / 2",
            f"{a} / (2 + {b} ** 2)",
            f"np.maximum({a}, {b} / 3 + 0.123)",
            f"({a} if {self.condition()} else {b})",
            f"np.cos({self.vector()} @ {self.vector()} / n)",
            f"{self.vector()}.mean()",
        )

    def vector(self):
        return self.pick(*"xyuv", "u[::-1]", "m[:, 1]", "v[k]", "(x * u)", "np.where(k > 1, v, y)")

    def condition(self):
        return self.pick(f"k[{self.index()}] % 2 == 0", f"{self.element()} > 0.317", "n > 5")

    def block(self, depth):
        lines = [line for _ in range(self.pick(1, 2, 3)) for line in self.statement(depth)]
        return ["    " + line for line in lines]

    def statement(self, depth):
        if depth and self.chance() < 0.45:
            return self.pick(self.branch, self.loop, self.loop, self.while_)(depth - 1)
        if self.chance() < 0.12:
            jump = self.pick("return s * u + v", *["break", "continue"] * 2 * bool(self.loops))
            return [f"if {self.condition()}:", f"    {jump}"]
        own, vector, other = self.pick(*"uvy"), self.vector(), self.vector()
        return [
            self.pick(
                f"{self.pick(*'st')} = {self.number()}",
                f"s += {self.number(1)} / n",
                f"{own}[{self.index()}] = {self.number()}",
                f"{own}[{self.index()}] += {self.number(1)} / n",
                f"m[{self.index()}, {self.pick(0, 1, 2)}] = {self.number()}",
                f"{own}[:] = np.sin({vector} * {other} + t)",
                f"{own}[1:] = np.tanh({vector}[:-1] + {other}[1:])",
                f"{own}[1:-1] += (np.sin({own}[2:]) - {own}[:-2] * {own}[1:-1] / 9) / 9",
                f"m[:] = np.tanh(m @ (m.T @ m) / n + {vector}[:, None])",
                "u, v = v, u",
            )
        ]

    def branch(self, depth):
        return [f"if {self.condition()}:", *self.block(depth), "else:", *self.block(depth)]

    def loop(self, depth):
        name = f"i{len(self.indices)}"
        count = self.pick("3", "n", "n", "1, n", "n - 1, 0, -1", *self.indices)
        self.indices.append(name)
        lines = [
            f"for {name} in range({count if len(self.indices) < 3 else 2}):",
            *self.body(depth),
        ]
        self.indices.pop()
        return lines

    def while_(self, depth):
        name = f"w{depth}"
        test = self.pick(f"2 + k[{self.index()}] % 2", f"3 and {self.element()} < 0.417")
        head = [f"{name} = 0", f"while {name} < {test}:", f"    {name} += 1"]
        return head + self.body(depth)

    def body(self, depth):
        self.loops += 1
        lines = self.block(depth)
        self.loops -= 1
        return lines


def random_smooth_kernel(seed):
    """The text of a function `f` that gives a vector, its two float arrays, and its integers."""
    source = random.Random(f"smooth {seed}")
    writer, n = _Writer(source), source.choice([4, 5, 9, 17, 100])
    head = ["def f(x, y, k):", "    n, s, t = len(x), x[0], y[1]", "    u, v = x / 2, np.cos(y)"]
    head.append("    m = np.outer(x, y[:3]) / 3")
    lines = [*head, *writer.block(1 if n > 20 else 3), "    return s * u + t * v + m[:, 2] * y"]
    k = np.random.default_rng(seed).integers(0, n, n)
    return "\n".join(lines) + "\n", sample(n, seed=seed) / 2, sample(n, seed=seed + 1) / 2, k


def check_smooth_kernel(text, x, y, k):
    """Forward mode against finite differences, and reverse mode against forward mode."""
    f = from_text(text)
    dx, dy, weights = sample(3, len(x), seed=7)

    def along(step):
        return f(x + step * dx, y + step * dy, k)

    def of_floats(x, y):
        return f(x, y, k)

    value, tangent = fm.jvp(of_floats, (x, y), (dx, dy))
    gx, gy = fm.vjp(of_floats, x, y)[1](weights)
    size = abs(tangent).max() + 1
    coarse, fine = ((along(step) - along(-step)) / (2 * step) for step in (1e-5, 1e-6))
    if np.allclose(coarse, fine, rtol=0, atol=1e-6 * size):  # no kink lies between the points
        np.testing.assert_allclose(value, along(0), rtol=0, atol=1e-10 * size)
        np.testing.assert_allclose(tangent, fine, rtol=0, atol=1e-5 * size)
    np.testing.assert_allclose(
        gx @ dx + gy @ dy, weights @ tangent, rtol=0, atol=1e-9 * size * len(x)
    )
