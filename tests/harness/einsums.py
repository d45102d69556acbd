"""Random einsums: subscripts, shapes, layouts and dtypes."""

import random
from math import prod
from typing import NamedTuple

import numpy as np

DTYPES = ["f4", "f8", "f4", "f8", "c8", "c16", "f2"]
EXTENTS = [1, 2, 2, 3, 3, 4, 4, 5, 6, 7, 8, 9, 13, 16, 17, 33, 70]


class Einsum(NamedTuple):
    text: str
    operands: list[np.ndarray]

    def exact(self):
        """The answer for whole numbers, which no order of summing can change."""
        dtype = np.result_type(*self.operands)
        wide = [operand.astype(np.result_type(dtype, "f8")) for operand in self.operands]
        with np.errstate(over="ignore"):
            return np.einsum(self.text, *wide).astype(dtype)

    def __repr__(self):
        arrays = (f"{x.dtype}{list(x.shape)} strides {x.strides}" for x in self.operands)
        return f"{self.text!r} on {', '.join(arrays)}"


def random_values(seed, shape, dtype, whole=False):
    source = np.random.default_rng(seed)
    size = (2, *shape)
    real, imaginary = source.integers(-3, 4, size) if whole else source.standard_normal(size)
    return np.asarray(real + 1j * imaginary if np.dtype(dtype).kind == "c" else real).astype(dtype)


def laid_out(source, array):
    """The same values with the axes in any order and direction, perhaps spaced or misaligned."""
    if source.random() < 0.5:
        return array
    order = source.sample(range(array.ndim), array.ndim) if source.random() < 0.6 else None
    strides, span, start = [0] * array.ndim, array.itemsize, source.choice([0, 0, 0, 1])
    for axis in order or reversed(range(array.ndim)):
        step = span * source.choice([1, 1, 1, 1, 2, -1]) + source.choice([0] * 7 + [3])
        step = step if abs(step) >= span else -span
        strides[axis], span = step, abs(step) * array.shape[axis]
        start += -min(step, 0) * (array.shape[axis] - 1)
    copy = np.ndarray(array.shape, array.dtype, bytearray(span + 1), start, strides)
    copy[...] = array
    return copy


def random_einsum(seed, whole=True, most_work=3000, extents=EXTENTS, dtypes=DTYPES):
    source = random.Random(seed)
    while True:
        letters = source.sample("ijklABz", source.randint(1, 5))
        sizes = {letter: source.choice(extents) for letter in letters}
        stack = [source.choice(extents) for _ in range(source.choice([0, 0, 0, 1, 2]))]
        if prod([*sizes.values(), *stack]) <= most_work:
            break
    dtypes = source.sample(dtypes, source.choice([1, 1, 1, 2]))
    words, operands = [], []
    for position in range(source.choice([1, 2, 2, 2, 2, 3, 3, 4])):
        term = source.sample(letters, source.randint(0 if position else 1, min(len(letters), 4)))
        if term and sizes[term[0]] < 10 and source.random() < 0.1:
            term.insert(source.randint(0, len(term)), term[0])
        own = {letter: 1 if source.random() < 0.07 else sizes[letter] for letter in term}
        shape = [own[letter] for letter in term]
        if stack and source.random() < 0.8:
            place = source.choice([0, 0, 0, len(term)])
            axes = stack[source.choice([0, 0, 1]) :]
            shape[place:place] = [1 if source.random() < 0.15 else extent for extent in axes]
            term.insert(place, "...")
        values = random_values([seed, position], shape, source.choice(dtypes), whole)
        if shape and len(own) == len(term) and source.random() < 0.05:
            operands.append(np.broadcast_to(values[:1], shape))
        else:
            operands.append(laid_out(source, values))
        words.append("".join(term))
    text = ",".join(words)
    if source.random() < 0.85:
        used = [letter for letter in letters if letter in text]
        output = source.sample(used, source.randint(0, len(used)))
        if "..." in text:
            output.insert(source.choice([0, 0, 0, len(output)]), "...")
        text += "->" + "".join(output)
    return Einsum(text, operands)
