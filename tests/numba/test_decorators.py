"""The decorators take Numba's signatures and keywords."""

import pickle
import subprocess
import sys

import numpy as np
import pytest

import fmatic as fm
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


def test_guvectorize_takes_axes_and_converts_outputs():
    x = sample(5, 3)
    expected = x * 2, (x > 0).sum(axis=1)
    for _ in range(3):  # the last call takes a route
        assert_same(scaled(x, 2, axes=[-1, (), 1, ()]), expected)
        assert_same(scaled(x.T, 2, axes=[0, (), 1, ()]), expected)
        outs = np.empty((5, 3), "f4"), np.empty(5, "i8")
        assert scaled(x, 2, *outs, axis=-1)[0] is outs[0]
        assert_same(outs, (expected[0].astype("f4"), expected[1]))
    assert_same(scaled(x[0], 2, axes=[0, (), 0, ()])[0], expected[0][0])
    assert_same(scaled(x, 2, axes=[0, (), 0, ()])[1], (x > 0).sum(axis=0))
    assert_same(
        guvectorize("(f8[:], f4[:])", "(n)->()")(first)(x, keepdims=True), np.float32(x[:, :1])
    )
    with pytest.raises(TypeError, match="no signature takes an array of complex128"):
        scaled(x + 0j, 2)


def first(x, out):
    out[0] = x[0]


def tally(labels, step, out):
    for label in labels:
        out[label] += step[0]


def test_a_layout_without_outputs_writes_to_its_inputs():
    count = guvectorize([(nb.int64[:], float64[:], float64[:])], "(a),(),(z)")(tally)
    out = np.zeros((2, 3))
    count(np.int8([[0, 2, 2], [1, 1, 1]]), np.array([1.0, 2.0]), out)
    count(np.int8([0]), 5, out)
    assert out.tolist() == [[6, 0, 2], [5, 6, 0]]
    guvectorize(["(f8[:], f8[:])"], "(n),()")(first)(out, firsts := np.zeros(2))
    assert firsts.tolist() == [6, 5]


def test_ufuncs_have_their_methods():
    add = vectorize(["i8(i8, i8)", "f8(f8, f8)"], identity=0)(lambda a, b: a + b)
    minus = vectorize(lambda a, b: a - b)
    x = np.arange(24).reshape(2, 3, 4) ** 2
    for options in [{}, {"axis": None}, {"axis": (0, 2), "keepdims": True}, {"initial": 7}]:
        assert_same(add.reduce(x, **options), np.add.reduce(x, **options))
    assert_same(add.reduce(np.float32([])), np.float64(0))
    assert_same(minus.reduce(x, 1), np.subtract.reduce(x, 1))
    assert_same(minus.accumulate(x, 1), np.subtract.accumulate(x, 1))
    assert_same(minus.outer(x[0], x[1, 0]), np.subtract.outer(x[0], x[1, 0]))
    out = np.empty_like(x)
    assert minus(x, 1, out) is out and (minus.nin, minus.nout) == (2, 1)
    assert_same(out, x - 1)
    with pytest.raises(ValueError, match="empty"):
        minus.reduce(np.zeros(0))
    with pytest.raises(ValueError, match="one axis"):
        minus.reduce(x, None)


@pytest.mark.parametrize("name", ["numba", "fmatic.numba"])
def test_compiled_code_calls_ufuncs_gufuncs_and_stencils(name):
    maker, x = require_module(name), sample(4, 3, dtype="f4")
    exact, open_ended = maker.vectorize(["f8(f8, f8)"])(ratio), maker.vectorize(ratio)
    heads = maker.guvectorize(["(f4[:], f4[:])"], "(n)->()")(first)
    step = maker.stencil(cval=9.0)(lambda a: a[1] - a[0])

    def everything(x):
        out = np.empty(len(x), x.dtype)
        heads(x, out)
        return exact(x, x[0]), open_ended(x[0], x[1, 1]), out, step(x[0] * 1.0)

    assert_same(njit(everything)(x), (*everything(x)[:3], step(x[0].astype("f8"))))


def total(x):
    s = 0.0
    for i in prange(len(x)):
        s += x[i]
    return s


def test_only_a_parallel_loop_reorders_its_sum():
    x = sample(1000)
    assert "reassoc" in str(fm.compile(njit(parallel=True)(total), x).ir)
    assert njit(total)(x) == total(x)
    assert njit(parallel=True)(total)(x) == pytest.approx(total(x), rel=1e-12)


@njit(parallel=True)
def near_pairs(x):
    gaps, count, widest = 1.0, 0, 0.0
    for i in prange(len(x)):
        widest = max(widest, x[i])
        for j in range(i):
            if abs(x[i] - x[j]) < 0.1:
                gaps += abs(x[i] - x[j])
                count += 1
    return gaps, count, widest


def test_threads_share_a_parallel_sum_and_change_no_bit():
    x, before, answers = np.random.default_rng(0).random(6001), nb.get_num_threads(), []
    assert "split the loop over `i` among threads" in str(fm.compile(near_pairs, x).explain())
    try:
        for number in (1, 3):
            nb.set_num_threads(number)
            answers.append(near_pairs(x))
    finally:
        nb.set_num_threads(before)
    assert answers[0] == answers[1]
    assert answers[0] == pytest.approx(njit(near_pairs.py_func)(x), rel=1e-11)
    for n in (0, 1, 100):
        assert near_pairs(x[:n]) == pytest.approx(near_pairs.py_func(x[:n]), rel=1e-12)


def test_a_callee_inherits_the_options_that_it_does_not_state():
    def outer(inner):
        return njit(error_model="numpy")(lambda a, b: inner(a, b))

    assert outer(njit(ratio))(1.0, 0.0) == np.inf
    assert outer(njit(inline="always", error_model="python")(ratio))(1.0, 0.0) == np.inf
    with pytest.raises(ZeroDivisionError):
        outer(njit(error_model="python")(ratio))(1.0, 0.0)
    for inner, is_fast in [(njit(total), True), (njit(fastmath=False)(total), False)]:
        caller = njit(fastmath=True)(lambda x, inner=inner: inner(x))
        assert ("reassoc" in str(fm.compile(caller, sample(100)).ir)) == is_fast


def test_what_numba_takes_and_python_does_not():
    class Labelled(np.ndarray):
        def __array_finalize__(self, other):
            pass

    count = njit(lambda x, ends: sum(range(x[0], ends[0][0])))
    for start in (4.5, 4.0, 4.2, 4.9):  # the last calls take a route
        assert count(np.array([start]).view(Labelled), (np.array([7.9]).view(Labelled),)) == 15
    with pytest.raises(TypeError, match="MaskedArray"):
        njit(lambda x: x[0])(np.ma.ones(2))


def test_the_number_of_threads_is_read_at_each_call():
    count, before = njit(lambda: nb.get_num_threads()), nb.get_num_threads()
    try:
        for number in (1, 1, 1, 2):
            nb.set_num_threads(number)
            assert count() == number
    finally:
        nb.set_num_threads(before)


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


def test_a_function_that_numba_replaces_is_not_compiled_as_written():
    extending = require_module("numba.extending")

    def stub(x):
        pass

    extending.overload(stub)(lambda x: lambda x: x)
    with pytest.raises(nb.TypingError, match="`stub` has a Numba `overload`"):
        njit(lambda x: stub(x) != 0)(1.0)
    shared = extending.register_jitable(lambda x: x + 1)
    assert njit(lambda x: shared(x))(1) == 2


def test_a_translation_that_starts_again_knows_numbas_functions_again():
    @require_module("numba").njit
    def evens(n):
        found = []
        for i in range(n):
            if i % 2 == 0:
                found.append(i)
        return len(found)

    assert njit(lambda n: evens(n))(7) == 4


def test_numba_itself_is_not_imported():
    script = "import sys, fmatic.numba; sys.exit('numba' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)
