"""Seeded random kernels of lists, sets, arrays that grow, None and recursion.

Statements stand in branches and loops that the data steers, and may raise. All numbers are whole.
"""

import random
import re

import numpy as np

import fmatic as fm
from tests.harness.kernels import assert_same
from tests.harness.random_kernels import from_text

_START = """\
import heapq

def spread(items, n):
    if n % 7 > 1:
        items.append(n)
        return spread(items, n - 1) + 1
    return None if n < 0 else 0

def halved(row):
    return row if len(row) < 3 else halved(row[::2]) if row[0] % 2 else halved(row[1:] + 1)

def f(x, k):
    a, b, pairs, keys, best, v = [k], [], [(0, k)], {1}, None, x[0]
    p, q = x[:2].copy(), np.zeros(0, np.int64)
"""
_NUMBERS = (
    "v", "v", "k", "3", "v - k", "len(a)", "a[-1]", "sum(b) % 9", "len(q)", "p.sum() % 9",
    "max(a)", "pairs[0][0]", "(best or 2)",
)  # fmt: skip
_TESTS = (
    "v > 2", "v % 2", "a", "len(b) < 4", "v in a", "v in keys", "best is None", "len(p) > len(q)",
    "a == b", "pairs[-1] < (v, k)",
)  # fmt: skip
# `L` and `M` are lists, `A` and `B` arrays, and `N` is a number.
_STATEMENTS = (
    "L.append(N)", "L.append(N)", "L.append(N)", "v = L.pop() if L else v", "L.insert(k, N)",
    "L = M[1:]", "L = M + [N]", "L = []", "a, b = b + [0], a", "L += M[:3]", "L[-1] = N",
    "L = [w + 1 for w in M if w % 3]", "L.sort()", "L.reverse()", "L = list(A[:5])",
    "L = [N] * (k % 3 + 1)", "(a if v > 1 else b).append(N)", "best = spread(L, int(N))",
    "heapq.heappush(pairs, (N, v))", "v = heapq.heappushpop(pairs, (N, 0))[1]", "keys.add(N)",
    "keys.discard(N)", "L = list(keys)", "keys = keys - set(L)", "best = N", "best = None",
    "A = np.append(B, N)", "A = np.append(A, N)", "A = B[B > 1]", "p, q = q.copy(), p.copy()",
    "A = np.array(L, np.int64)", "A = np.concatenate((p, q))[:30].copy()", "A[:1] += 1",
    "A = halved(B).copy()",
)  # fmt: skip


def random_list_kernel(seed):
    source = random.Random(f"lists {seed}")

    def statement():
        letters = {"L": "ab", "M": "ab", "A": "pq", "B": "pq", "N": _NUMBERS}
        names = {letter: source.choice(choices) for letter, choices in letters.items()}
        return re.sub(r"\b[LMABN]\b", lambda found: names[found[0]], source.choice(_STATEMENTS))

    def block(depth, in_loop):
        lines = []
        for _ in range(source.randint(1, 2) + (not depth)):
            kind = source.random() if depth < 2 else 1
            if kind < 0.25:
                lines += [f"if {source.choice(_TESTS)}:", *block(depth + 1, in_loop)]
                lines += ["else:", *block(depth + 1, in_loop)] * (source.random() < 0.4)
            elif kind < 0.5 and depth < 2:
                over = source.choice(["x[:6]", "x[k:9]", "a[:4]", "q[:3].copy()", "range(k)"])
                lines += [f"for v in {over}:", *block(depth + 1, True)]
            else:
                lines.append(statement())
        if in_loop and source.random() < 0.15:
            lines += [f"if {source.choice(_TESTS)}:", f"    {source.choice(['break', 'continue'])}"]
        return [f"    {line}" for line in lines]

    return _START + "\n".join([*block(0, False), "    return a, b, pairs, keys, best, p, q\n"])


def check_lists(text):
    """A Python integer may come back as NumPy's, so types are not compared."""
    kernel, random_numbers = fm.kernel(from_text(text)), np.random.default_rng(0)
    for k in (0, 1, 2, 3, 4):
        outcomes, x = [], random_numbers.integers(-1, 7, 100)
        for function in (kernel.py_func, kernel):
            try:
                outcomes.append(function(x.copy(), k))
            except fm.CompileError as error:
                assert ".copy()" in str(error), error
                return
            except (IndexError, TypeError, ValueError) as error:
                outcomes.append(type(error))
        assert_same(*outcomes[::-1], types=False)
