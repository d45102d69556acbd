"""Seeded random loop nests over run-time extents, as users write them.

Their bodies are short and regular, so that most are vectorised, with masks, gathers and guards.
Every operation promises NumPy's bits, and each variable keeps one type.
"""

import random

import numpy as np

from tests.harness.kernels import sample

EXTENTS = (0, 1, 2, 3, 5, 8, 13, 16, 19, 33, 65, 67, 80, 97, 131)
LAYOUTS = (
    np.asfortranarray,
    lambda a: np.flip(np.flip(a).copy()),
    lambda a: np.repeat(a, 2, axis=-1)[..., ::2],
)


def random_loop_kernel(seed):
    """The text of a function `f`, and a function that makes fresh arguments for it."""
    writer = _Writer(random.Random(seed))
    pick = writer.pick
    n, m = pick(*EXTENTS[2:], *EXTENTS), pick(*EXTENTS[2:], *EXTENTS[-5:])
    real, whole = pick("f4", "f8"), pick("i1", "u1", "i2", "u2", "i4", "i4", "u4", "i8")
    index, offset = pick("i4", "i8", "i2"), pick(0, 1, 2, 3, -1, -2)
    shapes = [[n], [n], [m], [m], [n, m], [n, m], [m, n]]
    layouts = [writer.random.choice(LAYOUTS) if writer.chance(0.12) else np.asarray for _ in shapes]
    overlap = writer.chance(0.1)

    def arguments():
        x, y, p, q, a, b, c = (
            layout(sample(*shape, dtype=real, seed=seed + k))
            for k, (shape, layout) in enumerate(zip(shapes, layouts, strict=True))
        )
        if overlap:
            both = sample(n + 1, dtype=real)
            x, y, b = both[1:], both[:-1], a
        source = np.random.default_rng(seed)
        ins = source.integers(-n * (seed % 3 == 0), max(n, 1), m).astype(index)
        ims = source.integers(0, m, n).astype(index)
        counts = source.integers(0, 100, n).astype(whole)
        return x, y, p, q, a, b, c, ins, ims, counts, source.random(m) < 0.5, offset, 0.75

    lines = [
        "def f(x, y, p, q, a, b, c, ins, ims, counts, mask, d, w):",
        "    n, m = a.shape",
        "    s, t, k, h = p[0], p[1], 0, 0",
        "    u, z = np.zeros(m, x.dtype), np.ones(4, x.dtype)",
        *(line for _ in range(pick(1, 1, 2)) for line in writer.loop(1)),
        f"    return {writer.RESULT}",
    ]
    return "\n".join(lines) + "\n", arguments


class _Writer:
    RESULT = "s, t, k, h, u, z"

    def __init__(self, source):
        self.random = source
        self.indices = []  # of the enclosing loops, each with the extent that it stays below

    def chance(self, probability):
        return self.random.random() < probability

    def pick(self, *options):
        option = self.random.choice(options)
        return option() if callable(option) else option

    def own(self, extent):
        return [name for name, below in self.indices if below == extent]

    def index(self, extent):
        names, other = self.own(extent), self.own("m" if extent == "n" else "n")
        if other and self.chance(0.1 if names else 0.7):
            return f"{'ins' if extent == 'n' else 'ims'}[{self.pick(*other)}]"
        i = self.pick(*names or ["0", "-1"])
        if self.chance(0.75):
            return i
        return self.pick(
            f"{i} - 1", f"{i} - 1", f"{extent} - 1 - {i}", f"({i} + 1) % {extent}", f"{i} // 2",
            f"min({i} + 1, {extent} - 1)", f"max({i} - 2, 0)", f"{i} + d", f"{i} + 1", "0",
            f"({i} + d) % {extent}", f"k % {extent}",
        )  # fmt: skip

    def element(self):
        n, m, inner = self.index("n"), self.index("m"), self.pick(*self.indices)[0]
        places = {
            "n": [f"x[{n}]", f"y[{n}]"],
            "m": [f"p[{m}]", f"q[{m}]", f"u[{m}]"],
            "4": [f"z[{self.pick(*self.own('4') or [f'{inner} & 3'])}]"],
        }
        extents = {below for _, below in self.indices}
        options = [x for e in places if e in extents or self.chance(0.15) for x in places[e]]
        if extents >= {"n", "m"} or self.chance(0.15):
            options += [f"a[{n}, {m}]", f"b[{n}, {m}]", f"a[{n}][{m}]", f"c[{m}, {n}]"]
        return self.pick(*options)

    def count(self):
        return f"counts[{self.index('n')}]"

    def number(self, depth=2):
        if not depth or self.chance(0.3):
            return self.pick("s", "t") if self.chance(0.12) else self.element()
        a, b = self.number(depth - 1), self.number(depth - 1)
        return self.pick(
            f"({a} + {b})", f"({a} - {b})", f"({a} * {b})", f"({a} * w)", f"abs({a})", f"-{a}",
            f"({a} / (1 + abs({b})))", f"min({a}, {b})", f"fm.fma({a}, w, {b})",
            lambda: f"({a} if {self.test()} else {b})", f"({a} * {self.pick(*self.indices)[0]})",
            lambda: f"({a} + x.dtype.type({self.count()}))",
        )  # fmt: skip

    def test(self):
        i, j = self.pick(*self.indices)[0], self.pick(*self.indices)[0]
        return self.pick(
            lambda: f"{self.number(0)} > {self.pick('0', 'w', '1.9', 's', self.element)}",
            lambda: f"{self.number(1)} < {self.pick('0', '-1.9', 't')}",
            lambda: f"({self.test()} {self.pick('and', 'or', 'and not')} {self.test()})",
            lambda: self.pick(f"mask[{self.index('m')}]", f"{self.count()} > 50"),
            lambda: self.pick(f"{i} % 2 == 0", f"{i} > 0", f"{i} != {j}", f"{i} < n - 1", "d > 0"),
        )

    def simple(self):
        update, scalar, i = (
            self.pick("=", "=", "+=", "-="),
            self.pick("s", "t"),
            self.indices[-1][0],
        )
        if self.chance(0.55):
            return f"{self.element()} {update} {self.number()}"
        return self.pick(
            f"{scalar} {update} {self.number()}", f"{scalar} += {self.number()}",
            f"{scalar} = {self.pick('max', 'min')}({scalar}, {self.number(1)})",
            f"s, h = {self.number(0)}, {i}", "k += 1", f"h += int({self.count()}) * {i}",
            f"h = max(h, int({self.count()}))", f"h ^= {i} << 2", f"{self.count()} += 1",
            f"{self.count()} = {self.count()} {self.pick('//', '%', '>>', '*', '&')} 3",
            f"{self.pick('u', 'q')}[:] {update} a[{self.index('n')}] * {self.number(0)}",
        )  # fmt: skip

    def loop(self, depth):
        free = [e for e in "nm" if not self.own(e)]
        extent = self.pick(*free * 4, *"nm4" * (depth == 2)) if free and depth < 4 else "4"
        extent = "4" if len(self.indices) > 1 else extent
        name, outer = f"i{depth}", self.pick(*self.own(extent) or ["2"])
        bounds = self.pick(
            *["{0}"] * 7, "1, {0}", "{0} - 1", "1, {0} - 1", "{0} - 1, -1, -1", "0, {0}, 2",
            "min({1}, {0})", "{1} + 1, {0}", "d, {0} - d",
        ).format(extent, outer)  # fmt: skip
        pad = "    " * depth
        self.indices.append((name, extent))
        body = self.block(depth + 1)
        self.indices.pop()
        if self.chance(0.1):
            head = [f"{name} = -1", f"while {name} < {extent} - 1:", f"    {name} += 1"]
            return [pad + line for line in head] + body
        return [f"{pad}for {name} in range({bounds}):", *body]

    def block(self, depth):
        return [line for _ in range(self.pick(1, 1, 2, 2, 3)) for line in self.statement(depth)]

    def statement(self, depth):
        pad = "    " * depth
        if depth < 4 and self.chance(0.4 if len(self.indices) == 1 else 0.1):
            return self.loop(depth)
        if depth > 4 or self.chance(0.7):
            return [pad + self.simple()]
        lines = [f"{pad}if {self.test()}:"]
        if self.chance(0.25):
            return [*lines, f"{pad}    {self.pick('break', 'continue', f'return {self.RESULT}')}"]
        lines += self.block(depth + 1)
        return lines + ([f"{pad}else:", *self.block(depth + 1)] if self.chance(0.3) else [])
