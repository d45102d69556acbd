"""A result never depends on the calls that came before it."""

import numpy as np

import fmatic as fm


def total(x):
    s = 0.0
    for i in range(len(x)):
        s += x[i]
    return s


def test_a_reordered_sum_has_the_same_bits_whatever_length_came_first():
    x = np.random.default_rng(0).standard_normal(4000).astype("f4")
    results = set()
    for first in (100, 300, 1100, 4000, 3000):
        kernel = fm.kernel(total, fastmath=True)
        kernel(x[:first])
        results.add(kernel(x).tobytes())
    assert len(results) == 1
