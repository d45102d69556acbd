"""`np.random` and `random` give Numba's streams."""

import random

import numpy as np
import pytest

import fmatic.numba as nb
from tests.harness.kernels import assert_same
from tests.harness.needs import require_module


def numbas_numpy(seed, x):
    r = np.random
    r.seed(seed)
    r.shuffle(x)
    return (
        r.random(), r.randn(3), r.normal(1, -2), r.randint(7), r.randint(-9, 2**40),
        r.exponential(2.0), r.choice(x), r.poisson(30.0), r.gamma(0.5), r.binomial(9, 0.3),
        r.beta(2.0, 1.0), r.uniform(3, 1),
    )  # fmt: skip


def numbas_python(seed, x):
    random.seed(seed)
    random.shuffle(x)
    return (
        random.random(), random.randint(1, 8), random.randrange(0, 2**40, 3), random.gauss(1, 2),
        random.uniform(2, 3), random.expovariate(2.0), random.getrandbits(40),
    )  # fmt: skip


@pytest.mark.parametrize("function", [numbas_numpy, numbas_python])
def test_numbas_decorator_gives_numbas_streams_and_leaves_the_others_alone(function):
    theirs, ours = require_module("numba").njit(function), nb.njit(function)
    np.random.seed(0)
    for seed in range(20):
        x, y = np.arange(9.0), np.arange(9.0)
        assert_same((ours(seed, x), x), (theirs(seed, y), y))
    assert np.random.random() == np.random.RandomState(0).random()
