"""Kernels over the rows of a matrix, which reach a GPU's groups, split sums, atomics and tiles.

All numbers are small and whole, so no order of summing rounds, and Python gives the exact answer.
"""

import random

import numpy as np

_SHAPES = [(1, 1), (3, 64), (9, 65), (40, 7), (5, 130), (70, 100), (2, 300), (3, 1100), (1, 4500)]
_SHAPES += [(300, 3), (4500, 2), (0, 70), (4, 0)]
_OF_ROWS = [
    "s = s + {row}.sum()",
    "s = s - ({row} > 1).sum()",
    "s = {row}.max() if len(t) else s",
    "t = {row} - s % 3",
    "t = np.abs({row})[::-1] % 5",
    "t = np.minimum({row} + x[i], 4)",
    "if len(t) > 1:\n    t[{place}] = t[-1] + s % 2",
    "if s > 0:\n    t = -{row}",
    "for j in range(len(t)):\n    s += t[j] * v[at[j]]",
    "for j in range(i % (len(t) + 1)):\n    s += x[i, j]",
    "for j in range(len(t)):\n    bins[at[j]] += t[j]",
    "for j in range(1, len(t)):\n    y[i, j] += x[i, j - 1] + s % 2",
    "for k in range(2):\n    s = s % 7 + {row}.sum() * k",
    "y[i] = {row}",
    "bins[i % len(bins)] += s % 4",
]
_OF_ARRAYS = [
    "{matrix}.sum()",
    "{matrix}.sum(axis=0)",
    "{matrix}.sum(axis=1)",
    "({matrix} > 2).any(axis=0)",
    "{matrix} - x.sum(axis=1, keepdims=True) % 3",
    "{matrix}.T + 1",
    "{matrix}[1:] * x[:-1]",
    "{matrix} @ v",
    "np.einsum('ni,nj->ij', {matrix}[:, :3], x[:, :2])",
]


def random_row_kernel(seed):
    """The text of a function `f`, which is to have `reassoc`, and arguments for it."""
    source, numbers = random.Random(f"rows {seed}"), np.random.default_rng(seed)
    (rows, columns), dtype = source.choice(_SHAPES), source.choice(["f4", "f8", "i8"])

    def filled(text):
        return text.format(
            row=source.choice(["t", "t", "x[i]", "(t * v)"]),
            place=source.choice(["0", "i % len(t)"]),
            matrix=source.choice(["x", "(x * x)", "(x + y)", "x[::-1]"]),
        )

    lines = ["def f(x, y, v, at, bins, out):"]
    if source.random() < 0.7:
        body = [filled(source.choice(_OF_ROWS)) for _ in range(source.randint(1, 4))]
        body = ["t, s = x[i].copy(), x.dtype.type(1)", *body, "out[i] = s"]
        lines += ["    for i in range(len(x)):"]
        lines += [f"        {line}" for text in body for line in text.splitlines()]
    results = [filled(source.choice(_OF_ARRAYS)) for _ in range(source.randint(len(lines) == 1, 2))]
    lines += [f"    return {', '.join(results)}"]
    shapes = [(rows, columns), (rows, columns), columns, columns, rows]
    x, y, v, bins, out = (numbers.integers(-2, 4, shape).astype(dtype) for shape in shapes)
    at = numbers.integers(-columns, max(columns, 1), columns)
    if columns and source.random() < 0.1:
        at[source.randrange(columns)] = columns
    x = np.asfortranarray(x) if source.random() < 0.2 else x
    return "\n".join(lines) + "\n", [x, y, v, at, np.append(bins, bins[:1] * 0), out]
