"""Each rule against derivatives in exact arithmetic, and against JAX where there is a kink."""

import math

import numpy as np
import pytest

import fmatic as fm
from fmatic.ir import ops
from fmatic.opt.derive import rules
from tests.harness.derivatives import differences
from tests.harness.needs import require_module

mp = require_module("mpmath")

INSIDE, BEYOND, POSITIVE = [-0.999, -0.3, 1e-9, 0.7], [1.001, 2.5, 1e6], [1e-6, 0.3, 1, 40.0]
ANY = [-7.5, -0.3, 1e-9, 2.5]
OF_ONE = {
    **dict.fromkeys(
        ("exp", "expm1", "sin", "cos", "tan", "arctan", "sinh", "cosh", "arcsinh"), ANY
    ),
    **dict.fromkeys(("arcsin", "arccos", "arctanh", "log1p", "exp2", "erf"), INSIDE),
    "tanh": [*ANY, 0, 25],
    **dict.fromkeys(("log", "log2", "log10", "sqrt", "cbrt"), POSITIVE),
    "arccosh": BEYOND,
}
EXACT = {"exp2": lambda x: 2**x, "log2": lambda x: mp.log(x, 2)}
OF_TWO = {
    "arithmetic": (lambda a, b: (a + b) * a / (b - a * -a), None),
    "fma": (
        lambda a, b: fm.fma(a, b, a) + fm.fmuladd(b, b, fm.fence(a)),
        lambda a, b: a * b + 2 * a + b * b,
    ),
    "power": (lambda a, b: a**b, None),
    "constant powers": (lambda a, b: a**3 + b**-2 + a**1.5 + b**-0.5 + a**0.5 + a**40, None),
    "arctan2": (lambda a, b: np.arctan2(a, -b), lambda a, b: mp.atan2(a, -b)),
    "hypot": (lambda a, b: np.hypot(a, b), mp.hypot),
    "fmod": (lambda a, b: np.fmod(7 * a, b) + -a % b, lambda a, b: 7 * a % b + -a % b),
    "copysign": (lambda a, b: np.copysign(a, -b) * abs(-b), lambda a, b: -a * b),
    "rounding": (lambda a, b: np.floor(a) * b + np.rint(b) + a // b, lambda a, b: mp.floor(a) * b),
}


def over(function, x):
    """The first derivative in both modes, and the second."""
    f = fm.kernel(lambda x: function(x), signature="()->()")
    return fm.grad(f)(x), fm.jacobian(f)(x), fm.hessian(f)(x)


@pytest.mark.parametrize("name", OF_ONE)
def test_of_one_operand(name):
    function = require_module("scipy.special").erf if name == "erf" else getattr(np, name)
    exact = EXACT.get(name) or getattr(mp, name.replace("arc", "a"))
    with mp.workdps(60):
        expected = [[float(mp.diff(exact, x, n)) for x in OF_ONE[name]] for n in (1, 1, 2)]
    # A second derivative is a difference of terms of the size of the first.
    for found, wanted, slack in zip(
        over(function, np.array(OF_ONE[name])), expected, (0, 0, 1e-15), strict=True
    ):
        np.testing.assert_allclose(found, wanted, rtol=2e-15, atol=slack)


@pytest.mark.parametrize("name", OF_TWO)
def test_of_two_operands(name):
    function, exact = OF_TWO[name]
    a, b = np.array([0.3, 1.7, 2.25]), np.array([1.1, 0.4, 3.0])
    with mp.workdps(60):
        expected = [
            [float(mp.diff(exact or function, x, n)) for x in zip(a, b, strict=True)]
            for n in ((1, 0), (0, 1))
        ]
    f = fm.kernel(function, signature="(),()->()")
    np.testing.assert_allclose(fm.grad(f, (0, 1))(a, b), expected, rtol=1e-14)
    np.testing.assert_allclose(fm.jvp(f, (a, b), (a**0, 0 * b))[1], expected[0], rtol=1e-14)
    np.testing.assert_allclose(fm.jvp(f, (a, b), (0 * a, b**0))[1], expected[1], rtol=1e-14)


special = require_module("scipy.special")
# Functions that are made of others, at the seams of their formulas and where those overflow.
COMPOSED = {
    "expit": (special.expit, lambda x: 1 / (1 + mp.exp(-x)), [-800, -30, 0, 30]),
    "logaddexp": (lambda x: np.logaddexp(0, x), lambda x: mp.log1p(mp.exp(x)), [-800, 0, 30]),
    "logaddexp2": (lambda x: np.logaddexp2(x, 1), lambda x: mp.log(2**x + 2, 2), [-9, 1, 9]),
    "sinc": (np.sinc, mp.sincpi, [0, 1e-200, 1e-4, 0.31, 0.33, 2.5]),
    "erfc": (math.erfc, mp.erfc, [-5.3, 0, 1e-9, 9.7]),
    "gamma": (math.gamma, mp.gamma, [-2.3, 1, 2, 3, 10, 12, 23, 24]),
    "arctan2": (lambda x: np.arctan2(x, 1e155) * 1e155, lambda x: mp.atan2(x, 1e155) * 1e155, [1]),
}


@pytest.mark.parametrize("name", COMPOSED)
def test_of_composed_functions(name):
    function, exact, points = COMPOSED[name]
    with mp.workdps(60):
        expected = [[float(mp.diff(exact, x, n)) for x in points] for n in (1, 1, 2)]
    np.testing.assert_allclose(
        over(function, np.array(points, float)), expected, rtol=1e-13, atol=1e-60
    )


def test_every_elementary_function_has_a_rule():
    assert {*rules._OF_ONE, *rules._OF_TWO} == set(ops.ELEMENTARY) <= {*OF_ONE, *OF_TWO}


KINKS = {
    "abs": lambda xp, x: xp.abs(x - 1).sum(),
    "maximum": lambda xp, x: (xp.maximum(x, 1) + 3 * xp.minimum(x, x[::-1])).sum(),
    "max": lambda xp, x: x.max() + 7 * x.reshape(2, 3).min(axis=1).sum(),
    "clip": lambda xp, x: xp.clip(x, 1, 3).sum(),
    "hypot": lambda xp, x: xp.hypot(x - 1, x[::-1] - 1).sum(),
    "interp": lambda xp, x: xp.interp(x, xp.array([0.0, 1, 3]), xp.array([0.0, 2, 1])).sum(),
    "remainder": lambda xp, x: (x % 1.5).sum(),
    "power": lambda xp, x: ((x - 1) ** 1.5 + (x - 1) ** 3).sum(),
}


@pytest.mark.parametrize("name", KINKS)
def test_at_a_kink_the_value_is_that_of_jax(name):
    jax, function = require_module("jax"), KINKS[name]
    x = np.array([1, 3, 1, 3, 3, 1], np.float32)
    expected = jax.grad(lambda x: function(jax.numpy, x))(x)
    np.testing.assert_allclose(fm.grad(lambda x: function(np, x))(x), expected, rtol=1e-6)


def by_branch(x):
    s = 0.0
    for v in x:
        s += np.sqrt(v) if v > 0 else v * v
    return s


def by_where(x):
    roots = np.sqrt(x) * np.log(x) ** 0
    return np.where(x > 0, roots, x * x).sum() + 0 * np.where(x > 0, roots, 0)[-1]


@pytest.mark.parametrize("length", [3, 300])
@pytest.mark.parametrize("function", [by_branch, by_where])
def test_the_side_that_is_not_taken_adds_exactly_zero(function, length):
    x = np.resize([-1.0, 0, 4], length)
    np.testing.assert_array_equal(fm.grad(function)(x), np.resize([-2, 0, 0.25], length))
    np.testing.assert_array_equal(
        fm.hessian(function)(x), np.diag(np.resize([2, 2, -1 / 32], length))
    )


CLAMPED = {
    "root": (lambda x: np.sqrt(2 * np.maximum(x, 0)), -1.0),
    "root, by Python": (lambda x: math.sqrt(max(x, 0.0)), -1.0),
    "contact": (lambda x: np.maximum(x, 0) ** 1.5, -1.0),
    "angle": (lambda x: np.arccos(np.clip(x, -1, 1)), 1.1),
    "floor of a logarithm": (lambda x: np.maximum(np.log(x * x), -5), 0.0),
    "ceiling of an overflow": (lambda x: np.minimum(np.exp(x), 5), 1000.0),
}


@pytest.mark.parametrize("name", CLAMPED)
def test_what_is_clamped_is_flat_however_steep_its_steps(name):
    function, x = CLAMPED[name]
    assert [*over(function, np.array([x])), fm.jvp(function, (x,), (1.0,))[1]] == [0] * 4


def inverse_distances(x):
    return 1 / np.sqrt((x[:, None] - x) ** 2)


def without_diagonal(x):
    energies = inverse_distances(x) * x[0]
    np.fill_diagonal(energies, 0)
    return energies.sum() / 2


def above_diagonal(x):
    return inverse_distances(x)[np.triu_indices(len(x), 1)].sum() * x[0]


@pytest.mark.parametrize("function", [without_diagonal, above_diagonal])
def test_an_element_that_nothing_reads_adds_exactly_zero(function):
    x = np.arange(1.0, 13) ** 1.5
    with np.errstate(divide="ignore"):
        np.testing.assert_allclose(fm.grad(function)(x), differences(function, [x], 0), rtol=1e-8)


def test_a_zero_that_could_be_wrong_stays_nan():
    assert np.isnan(fm.grad(lambda x: np.cbrt(x) ** 3)(0.0))


def test_a_gradient_of_zero_still_has_a_derivative():
    """At a minimum the adjoints are zero, as are those of a side that is not taken."""
    hessian = fm.hessian(lambda x: (np.where(x > 0, np.sqrt(x), 0) - 2) ** 2)
    assert hessian(4.0) == 1 / 8
