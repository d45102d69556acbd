"""Elements that a mask picks, whether or not they are ever packed together."""

import numpy as np
import pytest

import fmatic as fm
from tests.harness.kernels import check, sample


def updated(x, y):
    m = x > 0
    x[m] = 2 * x[m] + y[m]


def spelt_twice(x, y):
    x[x > y] = x[x > y] * y[x > y]


def augmented(x, y):
    x[y < 0] += y[y < 0]
    x[x > 1] *= 3


def reduced(x, y):
    picks = np.floor(x[y > 0] * 4)
    return picks.sum(), picks.max(), picks.min(0), (picks > 0).any(), picks.sum(keepdims=True)


def mask_changed(x, y):
    m = x > 0
    picks = y[m]
    m[...] = m[::-1].copy()
    x[m] = picks


def operand_of_mask_changed(x, y):
    picks = y[x > 0]
    x[...] = x[::-1].copy()
    y[x > 0] = picks


def source_changed(x, y):
    picks = y[x > 0]
    y += 1
    x[x > 0] = picks


def picks_changed(x, y):
    picks = y[x > 0]
    picks[1:] = 7
    x[x > 0] = picks


def other_masks(x, y):
    return x[x > 0] + x[::-1][x[::-1] > 0]


def shifted(x, y):
    m = y[1:] > 0
    x[1:][m] = x[:-1][m] + 1


def in_a_loop(x, y):
    picks = y[y > 0]
    for _ in range(3):
        x[y > 0] += picks
        y[y > 0] *= 2


def packed_result(x, y):
    return x[x > 0] - y[x > 0] ** 2


@pytest.mark.parametrize("shape", [(9,), (300,), (7, 130)])
@pytest.mark.parametrize(
    "function",
    [
        *(updated, spelt_twice, augmented, reduced, mask_changed, operand_of_mask_changed),
        *(source_changed, picks_changed, other_masks, shifted, in_a_loop, packed_result),
    ],
)
def test_as_numpy(function, shape):
    check(function, sample(*shape), sample(*shape, seed=1))


def test_masks_that_only_look_alike_differ():
    def lengths_differ(x, y):
        picks = x[y > x[0]]
        x[0] = 9
        return picks + x[y > x[0]]

    check(lengths_differ, np.zeros(200), np.abs(sample(200)), raises=ValueError)


def test_what_is_not_picked_has_no_effect():
    def finite(x, whole):
        m = np.isfinite(x)
        whole[m] = x[m]
        return x[m].sum(), x[m].prod(), x[m].max(), x[m].mean()

    check(finite, np.array([1, np.nan, -3, np.inf, 2] * 3), np.arange(15))


def test_errors():
    def largest(x):
        return x[x > 9].max()

    def narrowed(x):
        x[x > 2] += 0.5

    check(largest, sample(20), raises=ValueError)
    with pytest.raises(fm.CompileError, match="in place"):
        fm.kernel(narrowed)(np.arange(5))


def test_a_derivative_ignores_what_is_not_picked():
    gradient = fm.grad(lambda x: np.sqrt(x[x > 0]).sum())
    assert gradient(np.array([4.0, -1, 0, 0.25])).tolist() == [0.25, 0, 0, 1]


@pytest.mark.parametrize("function", [updated, spelt_twice, augmented])
def test_nothing_is_packed(function):
    assert "malloc" not in fm.compile(fm.kernel(function), "f64[n]", "f64[n]", target="avx2").asm
