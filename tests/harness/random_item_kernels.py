"""Seeded random array code for one item, on whole numbers so small that no flag changes a result.

A statement is kept if NumPy accepts it and its values stay small, which also gives the answer.
"""

import random
from typing import NamedTuple

import ml_dtypes
import numpy as np

from tests.harness.einsums import laid_out, random_values

DTYPES = ("f4", "f8", "f4", "f8", "c8", "c16", "f2", ml_dtypes.bfloat16, "i4", "i8", "i2")
EXTENTS = (1, 2, 2, 3, 3, 3, 4, 4, 5, 6, 7, 8, 9, 11, 17)
BATCHES = (0, 1, 2, 7, 16, 19, 33, 70, 131, 301)
FLAGS = ("contract", "reassoc", "nsz", "arcp", "afn", "nnan", "ninf")
STATEMENTS = (
    *["A @ B"] * 6, "A @ B.T", "A.T @ B", "A @ B + C", "A @ B @ C", "A + B", "A - B", "A * B",
    "A * B - C", "2 * A + 1", "-A", "A.T", "A[::-1]", "A[..., 1:]", "A[..., ::2]", "A[-1]",
    "A[..., 0]", "A[..., None] * B", "A.sum()", "A.sum(axis=0)", "A.sum(axis=-1)", "np.conj(A)",
    "np.outer(A, B)", "np.trace(A)", "np.diag(A)", "np.tril(A)", "np.vdot(A, B)",
    "np.roll(A, 1, axis=-1)", "np.cumsum(A, axis=-1)", "np.diff(A)", "A.reshape(-1)", "A.real + B",
    "np.stack((A, B))", "np.concatenate((A, B), axis=-1)", "np.where(A.real > B.real, A, C)",
    "np.maximum(A.real, B.real)", "A.real.max(axis=-1)", "abs(A.real).min()", "A * np.eye(len(A))",
    "np.einsum('ij,ij->i', A, B)", "np.einsum('i,ij,j', A, B, C)", "np.einsum('ij,kj', A, B)",
    "A[np.argmax(B.real) % len(A)]", "np.cross(A[..., [0, 1, 2]], B[..., [2, 1, 0]])",
)  # fmt: skip
_DISTINCT = 7  # items, of which a batch is a random sequence


class ItemKernel(NamedTuple):
    text: str
    signature: str
    fastmath: set[str]
    arguments: list[np.ndarray]
    expected: np.ndarray  # in a wider type


def random_item_kernel(seed):
    source = random.Random(seed)
    dtype = np.dtype(source.choice(DTYPES))
    sizes = {label: source.choice(EXTENTS) for label in "nm"}
    cores = source.choices(["nn", "nn", "nm", "mn", "n", "n", "m", ""], k=source.randint(1, 3))
    names = [f"v{n}" for n in range(len(cores))]
    shared = [n > 0 and source.random() < 0.25 for n in range(len(cores))]
    items = {}
    for n, (name, core) in enumerate(zip(names, cores, strict=True)):
        values = random_values([seed, n], [_DISTINCT, *map(sizes.get, core)], dtype, whole=True)
        items[name] = values[[0] * _DISTINCT] if shared[n] else values
    values = {name: x.astype("c16" if dtype.kind == "c" else "f8") for name, x in items.items()}
    lines = [f"def f({', '.join(names)}):"]
    wanted, limit = len(values) + source.randint(1, 5), 200 if dtype.itemsize == 2 else 50_000
    while len(values) < wanted:
        text, operands = source.choice(STATEMENTS), list(values)
        for letter in "ABC":
            text = text.replace(letter, source.choice(operands + operands[-1:] * 2))
        if (result := _evaluated(text, values, limit)) is not None:
            lines.append(f"    v{len(values)} = {text}")
            values[f"v{len(values)}"] = result
    lines.append(f"    return v{len(values) - 1}")
    batch = [source.choice(BATCHES)] if source.random() < 0.85 else [3, source.choice(BATCHES[:6])]
    picks = np.random.default_rng(seed).integers(0, _DISTINCT, batch)
    arrays = [
        x[0, ...] if alone else x[picks] for x, alone in zip(items.values(), shared, strict=True)
    ]
    inputs = ",".join(f"({','.join(core)})" for core in cores)
    return ItemKernel(
        "\n".join(lines) + "\n",
        f"{inputs}->({','.join('pqrstuvw'[: result.ndim - 1])})",
        set(source.sample(FLAGS, source.choice([0, 0, 1, 2, 5, 7]))),
        [laid_out(source, x) if x.size and source.random() < 0.4 else x for x in arrays],
        result[picks],
    )


def _evaluated(text, values, limit):
    """For each item. None if NumPy refuses it, or it could be large however it is summed."""

    def over_items(change):
        scopes = ({name: change(x[n]) for name, x in values.items()} for n in range(_DISTINCT))
        return np.array([eval(text, {"np": np}, scope) for scope in scopes])

    try:
        result = over_items(lambda x: x)
        reach = over_items(lambda x: abs(x.real) + abs(x.imag))
    except (ValueError, IndexError, TypeError):
        return None
    if "axis" in text and any(name in text and x.ndim == 1 for name, x in values.items()):
        return None  # NumPy lets a scalar have an axis
    fits = 0 < result[0].size <= 400 and result.ndim < 5
    return result if fits and max(abs(reach).max(), abs(result).max()) <= limit else None
