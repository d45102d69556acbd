"""The decorators take Numba's signatures and keywords."""

import pickle
import subprocess
import sys

import numpy as np
import pytest

import fmatic.numba as nb
from fmatic.numba import float32, float64, guvectorize, int32, njit, prange, vectorize
from tests.harness.kernels import assert_same, sample
from tests.harness.needs import require_module


def ratio(a, b):
    return a / b


@pytest.mark.parametrize(
    "signature",
    ["f4(f4, f4)", float32(float32, float32), ["i8(i8, i8)", "float32(float32, float32)"]],
)
def test_a_signature_converts_arguments_and_the_result(signature):
    third = njit(signature, cache=True, nogil=True)(ratio)(np.float32(1), np.float32(3))
    assert type(third) is float and third == float(np.float32(1) / np.float32(3))


def test_the_best_signature_is_taken_and_arrays_have_to_match():
    divide = njit(["f8(f8, f8)", "i8(i8, i8)"])(ratio)
    assert_same((divide(7, 2), divide(7.0, 2)), (3, 3.5))
    first = njit("float64(float64[:, ::1])")(lambda a: a[0, 0])
    assert first(np.ones((2, 2))) == 1
    with pytest.raises(TypeError, match="no signature takes an array of float32"):
        first(np.ones((2, 2), "f4"))


def test_the_error_model_decides_what_dividing_by_zero_does():
    with pytest.raises(ZeroDivisionError):
        njit(ratio)(1.0, 0.0)
    assert njit(error_model="numpy")(ratio)(1.0, 0.0) == np.inf


@njit(parallel=True, fastmath=True, locals={"count": int32, "s": float32})
def row_sums(a):
    out = np.empty(len(a), dtype=float64)
    for i in prange(len(a)):
        s = 0.0
        for value in a[i]:
            s += float32(value)
        out[i] = s
    count = 2**31
    return out, count


def test_locals_casts_and_prange():
    a = np.array([[2.0**24 + 1], [3.0]])
    assert_same(row_sums(a), (np.array([2.0**24, 3.0]), -(2**31)))


def test_subscripts_stay_checked():
    with pytest.raises(IndexError):
        njit(boundscheck=False)(lambda x: x[9])(np.ones(3))


def test_pickles_with_its_rules():
    doubled = pickle.loads(pickle.dumps(njit(lambda x: x[0] + x[0])))
    assert doubled(np.uint8([200])) == 400


def test_vectorize_takes_the_first_safe_signature():
    divide = vectorize([float32(float32, float32), "f8(f8, f8)"])(ratio)
    x = sample(4, 3, dtype="f4")
    assert_same(divide(x, 3.0), x / np.float32(3))
    assert_same(divide(x, np.arange(1, 4)), x / np.arange(1, 4))
    assert_same(vectorize(lambda a, b: a + b)(np.uint8([200]), np.uint8([200])), np.uint64([400]))
    assert_same(njit(lambda x: divide(x, x[0]))(x), x / x[0])


@guvectorize(["void(f8[:], f8, f8[:], i8[:])"], "(n),()->(n),()", target="parallel")
def scaled(x, factor, out, count):
    count[0] = 0
    for i in range(len(x)):
        out[i] = x[i] * factor
        count[0] += x[i] > 0


def test_guvectorize_makes_or_takes_its_outputs():
    x = sample(5, 3, dtype="f4")
    expected = x.astype("f8") * 2, (x > 0).sum(axis=1)
    assert_same(scaled(x, 2), expected)
    assert_same(scaled(x.T, 2, axis=0), (expected[0].T, expected[1]))
    assert_same(scaled(x[0], 2), (expected[0][0], expected[1][0]))
    outs = np.empty((5, 3)), np.empty(5, "i8")
    scaled(x, 2, *outs)
    assert_same(outs, expected)


def neighbours(a, weights):
    return weights[0] * (a[0, 1] + a[-1, 0]) + a[2, 0]


def window(a):
    return a[-1:2].sum()


def test_stencils_give_numbas_answer():
    numba, a = require_module("numba"), sample(9, 7, dtype="f4")
    for function, args, options in [
        (neighbours, (a, np.array([0.5])), {"standard_indexing": ("weights",), "cval": 7.0}),
        (window, (sample(20, dtype="i1"),), {"neighborhood": ((-1, 1),)}),
    ]:
        ours = nb.stencil(**options)(function)
        assert_same(ours(*args), numba.stencil(**options)(function)(*args))
        assert_same(njit(lambda args, f=ours: f(*args))(args), ours(*args))
    out = np.zeros(4)
    nb.stencil(lambda a: a[1] - a[0])(np.arange(4.0) ** 2, out=out)
    assert out.tolist() == [1, 3, 5, 0]
    with pytest.raises(ValueError, match="pass `neighborhood=`"):
        nb.stencil(window)


def test_a_typed_list_is_an_argument():
    arrays = nb.typed.List([np.ones(2), np.ones(3)])
    assert (
        njit(lambda arrays, numbers: arrays[1].sum() + numbers[0])(arrays, nb.typed.List([4])) == 7
    )


def test_what_is_left_out_is_refused_by_name():
    with pytest.raises(ImportError, match="no `jitclass`: use a named tuple"):
        _ = nb.jitclass
    with pytest.raises(TypeError, match="forceobj"):
        nb.jit(forceobj=True)
    with pytest.raises(ValueError, match="`unicode_type` is no type"):
        njit("void(unicode_type)")


def test_numba_itself_is_not_imported():
    script = "import sys, fmatic.numba; sys.exit('numba' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)
