"""Kernels with a signature as gufuncs: output parameters, axes, and other libraries' overrides."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import fmatic as fm
from tests.harness.kernels import assert_same, check, sample


@fm.kernel(signature="(n),()->(n)")
def shifted(x, y, res):
    for i in range(len(x)):
        res[i] = x[i] + y


@fm.kernel(signature="(n)->(),()")
def moments(x, total, out, scale=1):
    for value in x:
        total[0] += value * scale
    out[0] = total[0] / len(x)


@fm.kernel(signature="(n),(n)->()")
def inner(x, y):
    return (x * y).sum()


@fm.kernel(signature="(n,m),(m)->(n)")
def applied(a, x):
    return a @ x


@pytest.mark.parametrize("dtype", ["f4", "i4", "c16"])
@pytest.mark.parametrize("shape", [(5,), (7, 5), (0, 5), (3, 200)])
def test_output_parameters(dtype, shape):
    x = sample(*shape, dtype=dtype)
    assert_same(check(shifted, x, 2), x + 2)
    total, mean = check(moments, x, ulps=4)
    assert total.dtype == dtype and mean.dtype == x.mean(-1).dtype
    np.testing.assert_allclose(mean, x.mean(-1), atol=1e-5)


def test_an_output_takes_the_kind_of_what_is_stored():
    x = sample(3, 4, dtype="i8")

    @fm.kernel(signature="(n)->(n),(n),(),(),()")
    def five(x, a, b, c, d, e):
        a[:] = x / 2
        b += x * 1j
        c[0] = 3
        d[0] += x[0] / 4
        e.fill(0.5)

    assert_same(check(five, x), (x / 2, x * 1j, np.full(3, 3), x[:, 0] / 4, np.full(3, 0.5)))


@pytest.mark.parametrize("function", [moments, moments.reference])
def test_outputs_that_are_passed_keep_their_dtype_and_contents(function):
    x, total, mean = np.ones((3, 4)), np.ones(3, np.float32), np.zeros(3, np.int8)
    for calls in range(1, 5):
        found = (
            function(x, total, mean, scale=2)
            if calls % 2
            else function(x, out=(total, mean), scale=2)
        )
        assert found[0] is total and found[1] is mean
        assert (total == 1 + 8 * calls).all() and (mean == 2 * calls).all()
    with pytest.raises(TypeError, match="2 outputs"):
        function(x, total)


def test_an_output_may_overlap_an_input_or_have_a_size_of_its_own():
    @fm.kernel(signature="(n)->(m)")
    def backwards(x, out):
        for i in range(len(out)):
            out[i] = x[-1 - i]

    x = np.arange(4.0)
    assert backwards(x, np.empty(2)).tolist() == [3, 2]
    assert backwards(x, x).tolist() == [3, 2, 1, 0]
    assert fm.kernel(lambda x: backwards(x, x))(x).tolist() == [0, 1, 2, 3]
    with pytest.raises(ValueError, match="no input gives the size of `out`"):
        backwards(x)


def test_output_parameters_inside_a_kernel():
    def outer(x, y):
        shifted(x, 1.0, y)
        return moments(x, scale=2), shifted(x, y[0], axis=0), inner(x, y, axis=0, keepdims=True)

    check(outer, sample(3, 4, dtype="i4"), np.zeros((3, 4)), ulps=4)


@pytest.mark.parametrize(
    "options",
    [
        {"axis": 0},
        {"axis": 1, "keepdims": True},
        {"keepdims": True},
        {"axes": [0, (1,)]},
        {"axes": [1, 1, ()]},
        {"axes": [0, 0, 1], "keepdims": True},
        {"axis": 3},
        {"axis": 0, "axes": [0, 0]},
        {"axes": [0]},
        {"axes": (0, 0)},
        {"keepdims": 1},
    ],
    ids=str,
)
def test_axes_are_taken_as_by_numpy(options):
    x, y = sample(3, 3, 3), sample(3, 3, 3, seed=1)
    for function in (inner, inner.reference):
        try:
            expected = np.vecdot(x, y, **options)
        except (TypeError, ValueError) as error:
            with pytest.raises(type(error)):
                function(x, y, **options)
            continue
        assert_same(function(x, y, **options), expected, ulps=4)
        out = np.zeros_like(expected)
        assert function(x, y, out=out, **options) is out
        assert_same(out, expected, ulps=4)


def test_axes_of_matrices():
    a, x = sample(3, 4, 5), sample(4, 3)
    assert_same(applied(a, x, axes=[(2, 0), 1, 0]), np.einsum("mbn,bm->nb", a, x), ulps=4)
    for options in ({"axis": 0}, {"keepdims": True}):
        with pytest.raises(TypeError, match="needs"):
            applied(a, x, **options)


def test_a_parameter_named_axis_is_the_functions_own():
    kernel = fm.kernel(lambda a, axis: a.sum(axis), signature="(n,m)->(k)")
    assert kernel(np.ones((5, 2, 3)), axis=0).shape == (5, 3)


def test_labelled_arrays_take_the_call():
    @fm.kernel(signature="(),()->()")
    def add(a, b):  # which pandas must not take for NumPy's
        return a + 2 * b

    series = pd.Series([1.0, 2.0], index=["a", "b"])
    pd.testing.assert_series_equal(add(series, series[::-1]), series * 3)
    labelled = xr.DataArray([1.0, 2.0], dims="t")
    xr.testing.assert_identical(add(1.0, labelled), 1 + 2 * labelled)


def test_an_override_may_decline():
    class Declining:
        def __array_ufunc__(self, ufunc, method, *inputs, **kwargs):
            return NotImplemented

    class Taking(Declining):
        def __array_ufunc__(self, ufunc, method, *inputs, **kwargs):
            return ufunc.nin, ufunc.nout, ufunc.signature, method, kwargs

    assert inner(Declining(), Taking(), axis=0) == (2, 1, "(n),(n)->()", "__call__", {"axis": 0})
    with pytest.raises(TypeError, match="Declining does not take"):
        inner(np.ones(2), Declining())


def test_repeated_calls_follow_their_own_axes():
    both = fm.kernel(lambda x: (x - x[0], x * x[-1]), signature="(n)->(n),(n)")
    total = fm.kernel(lambda x: x.max(), signature="(n)->()")
    for x in [sample(3, 4), sample(2, 5, 3), sample(4, 3)] * 3:
        for axis in (0, 1, np.int64(0), np.int64(1), -2):
            first, last = (np.take(x, [n], axis) for n in (0, -1))
            for found, expected in zip(both(x, axis=axis), (x - first, x * last), strict=True):
                assert_same(found.copy(), expected)
            for keepdims in (False, True):
                found = total(x, axis=axis, keepdims=keepdims)
                assert_same(found.copy(), x.max(axis, keepdims=keepdims))
            outs = np.empty_like(x), np.empty_like(x)
            assert both(x, axes=[axis] * 3, out=outs)[1] is outs[1]
            assert_same(outs[0], x - first)
        with pytest.raises(np.exceptions.AxisError):
            total(x, axis=3)
