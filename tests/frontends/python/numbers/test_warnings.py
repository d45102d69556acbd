"""NumPy's scalars warn where they overflow, once a call, and errors name their numbers."""

import warnings

import numpy as np
import pytest

import fmatic as fm
from fmatic.ir import remarks
from tests.harness.kernels import check


def total(x):
    s = 0
    for value in x:
        s += value
    return s


def added(x, y, out):
    for i in range(len(x)):
        out[i] = x[i] + y[i]


def counted(x):
    count = np.int8(0)
    for value in x:
        if value > 0:
            count += 1
    return count, x


def warnings_of(function, *args):
    with warnings.catch_warnings(record=True, action="always") as caught:
        function(*args)
    return [(str(x.message), x.category, x.filename, x.lineno) for x in caught]


def one_large(dtype, place, length=1000):
    x = np.zeros(length, dtype)
    x[place] = np.iinfo(dtype).max
    return x


@pytest.mark.parametrize(
    ("function", "args", "warns"),
    [
        (total, [np.full(1000, 200, "u1")], True),
        (total, [one_large("u1", 500)], False),
        (total, [np.int32([2**31 - 1, 1, -5] * 100)], True),
        (total, [np.int32([2**31 - 1, -(2**31 - 1)] * 100)], False),
        (added, [one_large("i2", 999), np.ones(1000, "i2"), np.zeros(1000, "i2")], True),
        (added, [one_large("u1", 33), one_large("u1", 34), np.zeros(1000, "u1")], False),
        (counted, [np.ones(128)], True),
        (counted, [np.ones(127)], False),
        (lambda a, b: a * b, [np.uint32(2**16), np.uint32(2**16)], True),
        (lambda a, b: a * b, [np.int32(-(2**16)), np.int32(2**15)], False),
        (lambda a: -a, [np.uint8(1)], True),
        (lambda a: abs(a), [np.int8(-128)], True),
        (lambda a, b: a // b, [np.int8(-128), np.int8(-1)], True),
        (lambda a, b: a // b, [np.int64(5), np.int64(0)], True),
        (lambda a: a + 100 if a < 20 else a, [np.int8(120)], False),
        (lambda a: (np.add(a, a), a << 3, a**2), [np.int8(100)], False),
        (lambda x: x + x, [np.full(9, 200, "u1")], False),
    ],
)
def test_numpys_value_and_its_warning(function, args, warns):
    kernel = fm.kernel(function)
    expected = warnings_of(function, *args)
    assert bool(expected) == warns
    for _ in range(3):  # the last is served by the call entry
        assert warnings_of(kernel, *args) == expected[:1]
        check(kernel, *args)


def test_errstate_applies_outside_and_inside():
    x = np.full(9, 200, "u1")
    with np.errstate(over="raise"), pytest.raises(FloatingPointError):
        fm.kernel(total)(x)
    with np.errstate(over="ignore"):
        assert not warnings_of(fm.kernel(total), x)

    @fm.kernel
    def quiet(x):
        with np.errstate(over="ignore"):
            return total(x)

    assert not warnings_of(quiet, x)


def test_a_warning_from_one_of_several_threads():
    x, out = one_large("i4", 3_000_001, 4_000_000), np.zeros(4_000_000, "i4")
    before = fm.get_num_threads()
    fm.set_num_threads(2)
    try:
        assert len(warnings_of(fm.kernel(added), x, x, out)) == 1
    finally:
        fm.set_num_threads(before)
    assert out.sum() == -2


@pytest.mark.parametrize("function", [total, lambda x: added(x, x[::-1], np.empty_like(x))])
def test_the_loop_keeps_no_check(function):
    with remarks.collecting() as found:
        fm.kernel(function)(np.ones(5000, "i4"))
    assert not [remark for remark in found if "keeps a check" in remark.text]


def test_an_error_has_its_line_and_its_numbers():
    @fm.kernel
    def pick(x, index):
        return x[1:][index]

    @fm.kernel
    def differences(x, n):
        return (x[:n] - x[n:]).sum()

    for length in range(500, 505):  # which becomes a run-time value
        with pytest.raises(IndexError, match=f"size {length - 1}: it is -700") as caught:
            pick(np.ones(length), -700)
        assert "return x[1:][index]" in caught.value.__notes__[0]
        with pytest.raises(ValueError, match=f"has (7 and {length - 7}|{length - 7} and 7)"):
            differences(np.ones(length), 7)
