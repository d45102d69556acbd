"""The gamma and error functions, against exact values and at their edges."""

import itertools
import math

import gmpy2
import numpy as np
import pytest
from scipy import special

import fmatic as fm
from tests.harness.kernels import assert_same, check

_RANDOM = np.random.default_rng(0)
EDGES = [0.0, -0.0, 1, 2, 3, 23, -1, -2, 0.5, 171.7, 1e308, -180.5, 1e-300, np.inf, -np.inf, np.nan]


def _between(*ends):
    return np.concatenate([_RANDOM.uniform(a, b, 2000) for a, b in itertools.pairwise(ends)])


def _exact_lgamma(x):
    return gmpy2.lgamma(x)[0]


@fm.kernel
def _applied(function, x):
    return np.array([function(value) for value in x])


@pytest.mark.parametrize(
    ("function", "exact", "x", "ulps"),
    [
        (math.erfc, gmpy2.erfc, _between(-6, -0.5, 0.5, 2, 6, 27.3), 5),
        (math.gamma, gmpy2.gamma, _between(-180, -20, -3, 0, 1e-9, 3, 12, 171.6), 8),
        (math.lgamma, _exact_lgamma, _between(0, 1e-9, 0.9, 1.1, 1.9, 2.1, 3, 12, 1e3, 1e300), 8),
    ],
    ids=["erfc", "gamma", "lgamma"],
)
def test_accuracy(function, exact, x, ulps):
    with gmpy2.context(precision=120):
        wanted = [exact(gmpy2.mpfr(value)) for value in x]
        pairs = zip(_applied(function, x).tolist(), wanted, strict=True)
        worst = max(abs(found - value) / math.ulp(float(value)) for found, value in pairs)
    assert worst <= ulps


def test_lgamma_of_negative_numbers_has_a_small_absolute_error():
    x = _between(-1e6, -50, -5, -1e-30)
    np.testing.assert_allclose(_applied(math.lgamma, x), special.gammaln(x), 2e-15, 1e-14)


def test_factorials_are_exact():
    found = _applied(math.gamma, np.arange(1, 24))
    assert found.tolist() == [math.factorial(n) for n in range(23)]


def test_math_gives_python_floats():
    check(
        lambda x: (math.gamma(x[0]), math.lgamma(x[0]), math.erfc(x[0])), np.float32([2.5]), ulps=8
    )


@pytest.mark.parametrize("dtype", ["f8", "f4", "i8"])
@pytest.mark.parametrize("name", ["erfc", "expit", "gamma", "gammaln", "ndtr"])
def test_scipy(name, dtype):
    function = getattr(special, name)
    kernel = fm.kernel(lambda x: (function(x), function(x[4])))
    with np.errstate(all="ignore"):
        x = np.arange(-3, 9) if dtype == "i8" else np.array(EDGES).astype(dtype)
    (found, single), wanted = kernel(x), function(x)
    assert found.dtype == wanted.dtype
    np.testing.assert_allclose(found, wanted, 20 * np.finfo(wanted.dtype).eps, 1e-320)
    assert_same(single, wanted[4], ulps=20)
