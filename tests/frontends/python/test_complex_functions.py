"""Each part of each result beside NumPy's, which are the C library's."""

import numpy as np
import pytest

import fmatic as fm

FUNCTIONS = [np.exp, np.log, np.sqrt, np.sin, np.cos, np.tan, np.sinh, np.cosh, np.tanh]
pytestmark = pytest.mark.parametrize("dtype", ["c8", "c16"])


def grid(dtype):
    """Every pair of parts near a limit, and points on and beside the unit circle."""
    info = np.finfo(dtype)
    top = float(np.log(info.max))
    sizes = [
        0,
        info.smallest_subnormal * 7,
        info.tiny,
        info.tiny**0.5,
        1e-9,
        1e-4,
        0.5,
        1,
        np.pi / 2,
    ]
    sizes += [1 + info.eps, 3, 30, top - 0.5, top + 0.2, top + 9, top * 1.95, top * 2.04]
    sizes += [info.max**0.5 * 2, info.max, np.inf, np.nan]
    parts = np.array([sign * size for size in sizes for sign in (1, -1)], info.dtype)
    z = np.empty((len(parts), len(parts)), dtype)
    z.real, z.imag = parts[:, None], parts
    circle = np.exp(1j * np.linspace(-3, 3, 500))
    return np.concatenate([z.ravel(), circle, circle * 1.001, circle * 0.8]).astype(dtype)


def assert_parts_agree(found, expected, signed):
    info = np.finfo(expected.dtype)
    for got, wanted in ((found.real, expected.real), (found.imag, expected.imag)):
        # Where a part of the operand is not finite, C leaves some signs open.
        got, wanted = (np.where(signed, x, abs(x)) for x in (got, wanted))
        slack = 4 * float(info.smallest_subnormal)
        np.testing.assert_allclose(got, wanted, rtol=6 * float(info.eps), atol=slack)
        assert (np.signbit(got) == np.signbit(wanted))[wanted == 0].all()


@pytest.mark.parametrize("function", [*FUNCTIONS, np.reciprocal])
def test_each_part_is_accurate_everywhere(function, dtype):
    z = grid(dtype)
    with np.errstate(all="ignore"):
        expected = function(z)
    assert_parts_agree(fm.kernel(lambda z: function(z))(z), expected, np.isfinite(z))


def test_flags_do_not_undo_the_logarithm_near_one(dtype):
    z = np.array([1 + 1e-4j, 0.6 + 0.8j], dtype)
    assert_parts_agree(fm.kernel(lambda z: np.log(z), fastmath=True)(z), np.log(z), True)


@pytest.mark.parametrize("n", [0, 1, 2, 3, 4, 7, -1, -2, 40])
def test_whole_powers_are_exact_whenever_the_exponent_is_known(n, dtype):
    z = np.array([0, 1j, -1, 1 + 1j, 2j, np.inf, complex(1, np.inf), np.nan], dtype)
    exponents = np.full(len(z), n, dtype)
    with np.errstate(all="ignore"):
        expected = np.power(z, exponents)
    np.testing.assert_array_equal(fm.kernel(lambda z, n: z**n)(z, exponents), expected)
    constant = exponents[0]
    np.testing.assert_array_equal(fm.kernel(lambda z: np.power(z, constant))(z), expected)


def test_other_powers(dtype):
    z = np.array([0, 1j, -1, 1.5 - 0.5j], dtype)[:, None]
    w = np.array([0, 0.5, -0.5, 2.5, 1j, 1 + 1j, -1 + 1j], dtype)
    with np.errstate(all="ignore"):
        expected = z**w
    found = fm.kernel(lambda z, w: z**w)(z, w)
    np.testing.assert_allclose(found, expected, rtol=8 * np.finfo(dtype).eps)
