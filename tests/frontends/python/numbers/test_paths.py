"""A number that is Python's on one path and NumPy's on another keeps each path's arithmetic."""

import math

import numpy as np
import pytest

import fmatic as fm
from tests.harness.kernels import check, sample


def positive_mean(x):
    total, count = 0.1, 1
    for value in x:
        if value > 0:
            total += value
            count += 1
    return total / count


def picked(x, n, which):
    value = x[0] if which > 0 else n
    return value * 3, value / 7, value > 200, isinstance(value, int), x.sum() + value


def test_the_winner_of_max_keeps_its_type():
    for value in (10, 60):
        check(lambda x: max(x[0], 50) * 10, np.uint8([value]))
        check(lambda x: max(x[0], -1), np.uint8([value]))
        check(lambda x: min(x[0] / 7, 1.9) - 1, np.float32([value]) / np.float32(9))


@pytest.mark.parametrize("sign", [1, -1])
def test_a_sum_that_no_round_has_touched(sign):
    check(positive_mean, sign * abs(sample(200, dtype="f4")))


@pytest.mark.parametrize("which", [0, 1])
def test_branches(which):
    check(picked, np.uint8([100, 3]), 250, which, types=bool(which))
    check(lambda a, b, which: (a if which else b) * 0.1, np.float32(3), np.float64(3), which)
    check(lambda a, which: (a > 0 if which else True) + (a > 0), np.float32(3), which)


def test_a_type_error_on_one_path_is_raised_on_that_path():
    kernel = fm.kernel(lambda n, x: (n if n > 0 else x) & 6)
    check(kernel, 7, 1.5)
    with pytest.raises(TypeError):
        kernel(-1, 1.5)


def test_meeting_a_numpy_value_settles_the_type():
    def kernel(x, y, out):
        for i in range(len(x)):
            total = 0.0
            for k in range(i):
                total += x[k]
            out[i] = min(max(x[i], 0.0), 1.0) * y[i] + np.sqrt(abs(total) * y[i]) + total * 0.5

    check(kernel, sample(70, dtype="f4"), abs(sample(70, dtype="f4")), np.empty(70, "f4"))
    assembly = fm.compile(fm.kernel(kernel), *["f32[n]"] * 3, target="x86-64-v3").asm
    assert "vmulss" in assembly or "vmulps" in assembly
    assert not any(name in assembly for name in ("vcvt", "vmulsd", "vmulpd"))


def test_an_array_has_the_type_of_the_usual_path():
    def normalised(x, n):
        total = 0.0
        for i in range(n):
            total += x[i] * x[i]
        return x / np.sqrt(total)

    assert check(normalised, sample(9, dtype="f4"), 9).dtype == "f4"


def test_compiled_ahead_of_time_a_result_keeps_its_value():
    compiled = fm.compile(fm.kernel(positive_mean), "f32[n]")
    assert float(compiled(np.float32([-1]))) == 0.1


def test_is_true_of_pythons_bool_alone():
    def kernel(x, n):
        flag = x > 0 if n else True
        return flag is True, flag is not False, (n > 1) is False

    for n in (0, 2):
        check(kernel, np.float32(1), n)


def great_circle(latitudes):
    a, b = math.radians(latitudes[0]), math.radians(latitudes[1])
    return 6371e3 * math.acos(math.sin(a) * math.sin(b) + math.cos(a) * math.cos(b))


def test_math_computes_in_double_precision():
    distance = fm.kernel(great_circle)(np.float32([48.8566, 48.8567]))
    assert type(distance) is float and distance == pytest.approx(11.03, abs=0.01)


def test_a_root_that_is_stored_as_float32_is_taken_in_float32():
    def roots(x, out):
        for i in range(len(x)):
            out[i] = math.sqrt(x[i])

    check(roots, abs(sample(300, dtype="f4")), np.empty(300, "f4"))
    assert "vcvt" not in fm.compile(fm.kernel(roots), *["f32[n]"] * 2, target="x86-64-v3").asm
