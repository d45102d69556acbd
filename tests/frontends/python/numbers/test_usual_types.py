"""Where code has one type and Python's depends on the path, no other number comes back."""

import math
import warnings

import numpy as np
import pytest

import fmatic as fm
from tests.harness.kernels import assert_same, check

LOW, HIGH = np.uint8([10, 200]), np.uint8([60, 200])


def halved_if_high(x):
    if x[0] > 50:
        x = x * 0.5
    return x * 100


def halved_often(x):
    for _ in range(x[0] // 30):
        x = x / 2
    return x * 100


def summed_often(x):
    total = 0
    for _ in range(x[0] // 30):
        total = total + x
    return np.sum(total + 1)


@fm.kernel(signature="()->()")
def at_least_fifty(v):
    return max(v, 50)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.full(2, max(x[0], 50)) * 10,
        lambda x: np.array([max(x[0], 50), x[1]]) * 10,
        lambda x: np.array([max(x[0], 50), max(x[0], 40)]) * 10,
        lambda x: np.asarray(max(x[0], 50)) * 10,
        lambda x: np.where(x > 0, max(x[0], 50), 3) * 10,
        lambda x: np.append(x, max(x[0], 50)) * 10,
        lambda x: np.dot(max(x[0], 50), 10),
        lambda x: np.clip(max(x[0], 50), x - x, x) * 10,
        lambda x: np.linspace(0, max(np.float32(x[0]), 50.1), 3),
        lambda x: x * max(np.int64(x[0]), 50),
        lambda x: x * max(np.float64(x[0]), 50),
        halved_if_high,
        halved_often,
        summed_often,
    ],
)
def test_python_makes_the_call_that_takes_the_other_path(function):
    kernel = fm.kernel(function)
    for _ in range(3):  # from the third on, calls take a route
        with warnings.catch_warnings(action="error"), np.errstate(over="ignore"):
            assert_same(kernel(HIGH), function(HIGH))
        with pytest.warns(UserWarning, match=r"(?s)in Python.*test_usual_types.py:\d+"):
            assert_same(kernel(LOW), function(LOW))


def test_a_call_that_cannot_be_made_again_raises():
    @fm.kernel
    def fill(x, out):
        out[0] += 1
        out[1:] = np.full(2, max(x[0], 50)) * 10

    out = np.zeros(3)
    for _ in range(3):
        with pytest.raises(TypeError, match=r"np\.uint8"):
            fill(LOW, out)
    assert out.tolist() == [3, 0, 0]
    with pytest.raises(TypeError, match=r"np\.uint8"):
        fm.compile(fm.kernel(lambda x: np.full(2, max(x[0], 50))), LOW)(LOW)
    with pytest.raises(TypeError, match=r"np\.uint8"):
        fm.compile(fm.kernel(lambda x: at_least_fifty(x) * 10), LOW)(LOW)


@pytest.mark.filterwarnings("error")
def test_paths_that_agree_need_no_check():
    for x in (LOW, HIGH):
        check(lambda x: np.array([max(x[0], 50), 1]) * 10, x)
        check(lambda x: np.full(2, max(x[0], 50), np.int16) * 10, x)
        check(lambda x: np.array(max(x[0], 50), np.int16) * 10, x)
        check(lambda x: (x * max(x[0], 50), x < max(x[0] / 2, 7)), x)
        check(lambda x: np.clip(max(x[0], 50), 0, 100) * 10, x)
        check(lambda x: max(x[0], 50), x)
    for value in (0, 1):
        check(lambda x: np.round(max(x[0], 0.15), 1) * 1.0, np.float32([value]), types=False)
    pair = fm.kernel(lambda x: np.array([max(x[0], 0.0), x[1]]))
    assert_same(pair(np.float32([-1, 2])), np.float32([0, 2]))


def test_the_first_round_of_a_sum_of_arrays_sees_the_number():
    def sizes(x):
        total, seen = 0, 0.0
        for row in x:
            seen += np.sum(total + 1)
            total = total + row
        return seen, total

    check(sizes, np.ones((200, 3)))


def test_arrays_that_share_no_dtype_are_refused():
    with pytest.raises(fm.CompileError, match="another dtype on each path"):
        fm.kernel(lambda x: (x if x[0] else x.astype(np.int8)) * 2)(LOW)


@pytest.mark.filterwarnings("error")
def test_a_result_of_one_type_holds_every_path():
    def positive_mean(x):
        total, count = 0.0, 1
        for value in x:
            if value > 0:
                total, count = total + value, count + 1
        return total / count

    x = np.float32([0, 1])
    assert fm.kernel(lambda v: max(v, 0.1), signature="()->()")(x).tolist() == [0.1, 1]
    assert fm.kernel(lambda v: v or 1e300, signature="()->()")(x).tolist() == [1e300, 1]
    assert float(fm.compile(fm.kernel(lambda x: max(x[0], 0.1)), x)(x)) == 0.1
    assert fm.kernel(lambda v: max(v, 0.0), signature="()->()")(x).dtype == np.float32
    assert fm.kernel(positive_mean, signature="(n)->()")(np.eye(2, dtype="f4")).dtype == np.float32
    either = fm.kernel(lambda v, n: v or n, signature="(),()->()")
    assert either(np.zeros(2), -(2**53)).tolist() == [-(2**53)] * 2
    with pytest.warns(UserWarning, match="in Python"):
        assert either(np.zeros(2), 2**53 + 1).tolist() == [2**53 + 1] * 2


def test_a_power_of_pythons_numbers_may_be_complex():
    power = fm.kernel(lambda a, b: a**b)
    for pair in ((-8.0, 0.5), (-8, 1 / 3)):
        with pytest.warns(UserWarning, match="is complex"):
            assert power(*pair) == pair[0] ** pair[1]
    with warnings.catch_warnings(action="error"):
        for pair in ((-8.0, 3.0), (-math.inf, 0.5), (-8.0, math.inf), (-8.0, math.nan), (4.0, 0.5)):
            check(power, *pair)
        assert math.isnan(power(np.float64(-8), 0.5))
        assert math.isnan(fm.kernel(lambda a: math.pow(a, 0.5))(-8.0))
    assert not fm.compile(fm.kernel(lambda a, b: (a * a + b * b) ** 0.5), 1.0, 2.0).code.sites
