"""Lists, subclasses and an `out` that is an input are decided once, and stay right afterwards."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import fmatic as fm

OFTEN = 5


def without_deciding(function, call):
    for _ in range(OFTEN):
        call()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(type(function), "bind", None)
        return call()


def test_a_memory_map_takes_the_entry(tmp_path):
    @fm.kernel
    def double(x):
        x *= 2
        return x

    mapped = np.memmap(tmp_path / "data", "f8", "w+", shape=(2, 2))
    mapped[:] = 1
    assert without_deciding(double, lambda: double(mapped)) is mapped
    assert (mapped == 2 ** (OFTEN + 1)).all()
    product = without_deciding(fm.matmul, lambda: fm.matmul(mapped, mapped))
    assert_array_equal(product, np.matmul(mapped, mapped), strict=True)


def test_a_list_may_hold_other_things_next_time():
    kernel = fm.kernel(lambda x, y: x[0] + y * x[-1])
    assert without_deciding(kernel, lambda: kernel([1.0, 2.0], y=3)) == 7
    assert kernel([1.0, 5, 2j], y=3) == 1 + 6j
    assert_array_equal(kernel([1.0, np.arange(2)], y=3), [1, 4])
    with pytest.raises(TypeError, match="MaskedArray"):
        kernel([1.0, np.ma.ones(2)], y=3)
    assert without_deciding(fm.matmul, lambda: fm.matmul([1.0, 2.0], np.ones(2))) == 3
    assert fm.matmul([1.0, 2j], np.ones(2)) == 1 + 2j


def test_a_write_to_a_list_is_refused_after_calls_that_only_read():
    @fm.kernel
    def first(x, clears):
        if clears:
            x[0] = 0
        return x[0]

    assert without_deciding(first, lambda: first([1.0], False)) == 1
    for _ in range(2):
        with pytest.raises(TypeError, match="writes to `x`, a list"):
            first([1.0], True)


def test_an_out_that_is_an_input():
    flip = fm.kernel(lambda x: x[::-1] + 0, signature="(n)->(n)")
    x, m = np.arange(4.0), np.array([[0.0, 1], [1, 0]])
    assert without_deciding(flip, lambda: flip(x, out=x)) is x
    assert x.tolist() == [0, 1, 2, 3]
    assert flip(x[1:], out=x[:-1]).base is x and x.tolist() == [3, 2, 1, 3]
    assert flip(x[:0], out=x[:0]).size == 0
    y = np.eye(2)
    assert without_deciding(fm.matmul, lambda: fm.matmul(m, y, y)) is y
    assert_array_equal(y, np.eye(2))
    y.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        fm.matmul(m, y, y)


def test_an_out_and_a_written_argument_that_both_overlap_an_input():
    @fm.kernel(signature="(n),(n)->(n)")
    def step(a, b):
        a[0] = 5.0
        return b[::-1] + 0

    for _ in range(OFTEN):
        x = np.arange(3.0)
        assert step(x, x, out=x).tolist() == [2, 1, 5]
