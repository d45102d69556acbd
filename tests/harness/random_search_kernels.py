"""Seeded random loops that mostly wait for a rare case: searches, records and conditional sums."""

import random

import numpy as np

_LENGTHS = (1, 31, 32, 33, 50, 64, 97, 128, 200, 333, 700)
_RANGES = ("len(x)", "len(x)", "1, len(x)", "len(x) + 40", "len(x) - 1, -1, -1")
_NUMBERS = (
    "x[i]", "x[i]", "y[i]", "abs(x[i])", "x[i] - y[i]", "x[i - 1]", "y[k[i]]", "p[i, 1] * p[i, 2]",
    "x[at]", "y[count]", "x[i] / y[i]", "out[i]",
)  # fmt: skip
_TESTS = (
    "{x} > a", "{x} < b", "{x} >= a", "{x} > x[at]", "{x} > limit", "{x} > limit", "{x} != {x}",
    "ok[i]", "not ok[i]", "k[i] == 3", "k[i] > at", "at < 0", "abs({x} - a) > limit", "i % 37 == 5",
    "count < 4", "100 // k[i] > 40", "{x} > out[k[i]]", "d < b",
)  # fmt: skip
_ACTIONS = (
    "a = {x}", "b = {x}", "a, at = {x}, i", "b, at = {x}, i", "at = i", "a, b = {x}, a", "s += {x}",
    "s -= {x}", "s = s * b + {x}", "count += 1", "out[count] = {x}; count += 1", "out[i] = {x}",
    "x[i] = a", "out[k[i]] = {x}", "break", "continue", "return a, b, s, i, count", "found = True",
    "out[k[i]] += np.sqrt(abs({x})) / y[i]", "s += {x} / y[i]", "tally += ok[i]", "tally -= 2",
    "count += int(k[i]) % 7 - int(k[i] - 9) // 3", "out[count] += {x} / limit",
)  # fmt: skip
_ALWAYS = (
    "a = max(a, {x})",
    "b = min(b, {x})",
    "at = max(at, int(k[i]))",
    "found |= {x} > limit",
    "out[k[i]] -= {x} / y[i]",
    "tally += {x} > limit",
    "s += np.sqrt(abs({x}))",
    "count = min(min(count + 1, i), int(k[i]))",
)


def random_search_kernel(seed):
    """The text of a function `f`, and its arguments."""
    source, numbers = random.Random(f"search {seed}"), np.random.default_rng(seed)
    pick = source.choice

    def some(choices):
        return pick(choices).format(x=pick(_NUMBERS))

    def test():
        return some(_TESTS) + (
            f" {pick(['and', 'and', 'or'])} {test()}" if source.random() < 0.3 else ""
        )

    def statement(pad):
        if source.random() < 0.15:
            return [pad + some(_ALWAYS)]
        lines = [f"{pad}if {test()}:", *arm(pad + "    ")]
        if source.random() < 0.25:
            lines += [f"{pad}{pick([f'elif {test()}'] * 3 + ['else'])}:", *arm(pad + "    ")]
        return lines

    def arm(pad):
        return statement(pad) if len(pad) < 16 and source.random() < 0.2 else [pad + some(_ACTIONS)]

    body = [line for _ in range(pick([1, 1, 2])) for line in statement(" " * 8)]
    distance = ["d = limit - limit", "for j in range(3): d += (p[i, j] - limit) * p[i, j]"]
    lines = [
        "def f(x, y, p, k, ok, out, limit):",
        f"    a, b, s, at, count, found = y[0], y[-1], -(limit - limit), {pick([0, -1])}, 0, False",
        "    tally = 0.0",
        f"    for i in range({pick(_RANGES)}):",
        *(" " * 8 + line for line in distance if any("d < b" in line for line in body)),
        *body,
        "    return a, b, s, at + 1000 * int(found), count + int(tally) * 1000",
    ]
    n, real = pick(_LENGTHS), pick(["f4", "f8"])
    x, y, out = numbers.standard_normal((3, n)).astype(real)
    x = pick([x, x, np.sort(x), x.round()]).copy()
    x[numbers.random(n) < pick([0, 0, 0.02])] = np.nan
    k = numbers.integers(pick([0, 1, 1]), pick([2, n + 1, n + 1]), n).astype(pick(["i4", "i8"]))
    ok, p = numbers.random(n) < pick([0.01, 0.5, 0.99]), numbers.random((n, 3)).astype(real)
    return "\n".join(lines) + "\n", (x, y, p, k, ok, out + 1, x.dtype.type(pick([0.5, 2.2, 9])))
