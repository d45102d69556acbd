"""Kernels draw from NumPy's generators what NumPy draws, and leave them in the same state."""

import random
import threading

import numpy as np
import pytest

import fmatic as fm
from tests.harness.kernels import assert_same
from tests.harness.random_kernels import from_text

SHARED = [
    "r.random(), r.random(3), r.random((2, n)), r.uniform(), r.uniform(x, 9), r.uniform(-1, 2, 4)",
    "r.standard_normal(), r.normal(1, x, (2, 4)), r.normal(), r.lognormal(0.5, 2, n)",
    "r.laplace(1, 2), r.logistic(x), r.gumbel(0, 3, 2), r.triangular(0, 1, 4, n), r.rayleigh(2)",
    "r.exponential(), r.standard_exponential(2), r.pareto(x), r.power(x), r.weibull(x - x[0])",
    "r.gamma(x, 2, (30, 4)), r.standard_gamma(0)",
    "r.beta(x, 0.5, (30, 4)), r.beta(1e-4, 1e-4, 9)",
    "r.chisquare(x), r.f(3, x), r.standard_t(x), r.standard_cauchy(3), r.wald(x, 2)",
    "r.poisson(), r.poisson(x * 9), r.geometric(x / 4), r.negative_binomial(3, 0.4, n)",
    "r.binomial(9, x / 4), r.binomial(900, 0.7, 20), r.binomial(0, 0.5), r.binomial(4, 0.0)",
    "r.multinomial(20, x / x.sum()), r.multinomial(n, [0.5, 0.5], 3), r.dirichlet(x, 2)",
    "r.shuffle(x), x, r.permutation(n), r.permutation(np.outer(x, x))",
    "r.choice(n), r.choice(x), r.choice(x, (2, 3)), r.choice(40, 30, False)",
    "r.choice(x, 9, p=x / x.sum()), r.choice(4, 3, replace=False, p=x / x.sum())",
]
NEW = [
    "r.integers(n), r.integers(-9, 2**40, 3), r.integers(1, n, endpoint=True), r.integers(3, 4)",
    "r.integers(-5, 100, 7, np.int8), r.integers(2, size=40, dtype=bool), r.integers(x * 9, 99)",
    "r.integers(2**64, dtype=np.uint64), r.integers(-9, 9, 3, np.int32), r.integers(9, size=0)",
    "r.random(dtype=np.float32), r.standard_normal(3, 'f4'), r.standard_gamma(x, dtype='f4')",
    "r.random(out=x), r.standard_normal(out=np.empty((3, 2)).T)",
    "r.vonmises(1, x), r.noncentral_chisquare(2, x), r.noncentral_f(2, 3, x), r.zipf(2.5)",
    "r.logseries(0.9, 3), r.hypergeometric(20, 30, n, 4), r.dirichlet(x / 99, 3)",
    "r.choice(20000, 500, False), r.choice(np.outer(x, x), 2, False, axis=1, shuffle=False)",
    "r.permutation(np.outer(x, x), axis=1)",
]
OLD = [
    "r.rand(), r.rand(2, n), r.randn(), r.randn(3), r.random_sample(2), r.randn()",
    "r.randint(n), r.randint(-9, 2**40, 3, np.int64), r.randint(0, 200, 7, np.uint8)",
    "r.randint(3, 4), r.randint(1, 9, 5)",
    "r.randn(), r.seed(n), r.randn(), r.seed(2**32 - 1), r.rand()",
]
ERRORS = [
    "r.normal(0, -x[0])", "r.normal(x, size=3 + n)", "r.gamma(-n)", "r.poisson(x * 1e300)",
    "r.binomial(n, x)", "r.geometric(0 * n)", "r.choice(n, 9, False)", "r.choice(4, p=x)",
    "r.random(-n)", "r.integers(n, n)", "r.integers(n * 99, dtype=np.uint8)", "r.zipf(x * np.nan)",
]  # fmt: skip


def function_of(line):
    return from_text(f"def f(r, x, n):\n    return {line}\n", f"<{line}>")


def arguments():
    return np.array([0.3, 1.0, 1.5, 3.75]), 5


def check(line, make):
    function = function_of(line)
    kernel, ours, theirs = fm.kernel(function), make(1), make(1)
    for _ in range(3):  # the third goes through the call entry
        assert_same(kernel(ours, *arguments()), function(theirs, *arguments()))
    assert_same(ours.standard_normal(3), theirs.standard_normal(3))


@pytest.mark.parametrize("line", SHARED + NEW)
def test_a_generator_gives_its_own_stream(line):
    check(line, np.random.default_rng)


@pytest.mark.parametrize("line", SHARED + OLD)
def test_a_random_state_gives_its_own_stream(line):
    check(line, np.random.RandomState)


@pytest.mark.parametrize("line", ERRORS)
def test_bad_parameters_raise_before_anything_is_drawn(line):
    function, rng = function_of(line), np.random.default_rng(0)
    for form in (function, fm.kernel(function)):
        with pytest.raises(ValueError):
            form(rng, *arguments())
    assert rng.random() == np.random.default_rng(0).random()


@fm.kernel
def total(rng, count):
    s = 0.0
    for _ in range(count):
        s += rng.random()
    return s


def test_one_compile_serves_every_generator(monkeypatch):
    total(np.random.default_rng(), 1)
    monkeypatch.setattr("fmatic.api.kernel.decision.translate", None)
    for kind in (np.random.PCG64, np.random.MT19937, np.random.Philox, np.random.SFC64):
        ours, theirs = (np.random.Generator(kind(3)) for _ in range(2))
        assert total(ours, count=9) == total.py_func(theirs, 9)


def test_a_generator_may_be_in_a_tuple_come_twice_and_be_returned():
    kernel = fm.kernel(lambda pair, b: (pair[0].random() - b.random(), b))
    ours, theirs = np.random.default_rng(0), np.random.default_rng(0)
    for _ in range(3):
        assert kernel((ours, 1), ours) == (theirs.random() - theirs.random(), ours)


def test_a_call_that_python_makes_gets_the_generator():
    kernel = fm.kernel(lambda x, rng: rng.shuffle(x) or rng.random())
    x = np.lib.stride_tricks.as_strided(np.zeros(1), (3,), (0,))
    assert kernel(x, np.random.default_rng(0)) == kernel.py_func(x, np.random.default_rng(0))


def test_the_module_and_a_closure_are_drawn_from_as_they_now_are():
    rng = np.random.default_rng(0)
    kernel = fm.kernel(
        lambda: (np.random.normal(), np.random.gamma(2), np.random.ranf(), rng.random())
    )
    found = []
    for function in (kernel, kernel.py_func):
        np.random.seed(4)
        rng = np.random.default_rng(5)
        found.append([function() for _ in range(3)] + [np.random.normal()])
    assert found[0] == found[1]


def test_items_draw_in_order_even_with_threads_and_tuning():
    def noisy(v, rng):
        return v + rng.normal(size=2)

    x, kernel = np.zeros((100_000, 2)), fm.kernel(noisy, signature="(2)->(2)", tune=True)
    assert_same(kernel(x, np.random.default_rng(0)), np.random.default_rng(0).normal(size=x.shape))


def test_a_draw_is_made_even_if_its_value_is_not_used_and_only_once():
    def f(rng, x):
        rng.random(3)
        noise = rng.random(len(x))
        return (x + noise) * noise, rng.random()

    x = np.ones(200)
    assert_same(fm.kernel(f)(np.random.default_rng(0), x), f(np.random.default_rng(0), x))


def test_the_lock_is_held_during_a_call_and_free_after_an_error():
    rng, kernel = np.random.default_rng(0), fm.kernel(lambda r, s: r.normal(0, s))
    for _ in range(4):
        with pytest.raises(ValueError, match="scale < 0"):
            kernel(rng, -1.0)
        thread = threading.Thread(target=kernel, args=(rng, 1.0), daemon=True)
        with rng.bit_generator.lock:
            thread.start()
            thread.join(0.05)
            assert thread.is_alive()
        thread.join(60)
        assert not thread.is_alive()


def test_what_cannot_be_drawn_is_refused_with_advice():
    with pytest.raises(fm.CompileError, match=r"(?s)live in Python.*Use `fm.random`"):
        fm.compile(total, np.random.default_rng(), 3)
    with pytest.raises(fm.CompileError, match=r"(?s)default_rng.*pass it in"):
        fm.kernel(lambda: np.random.default_rng(0).random())()
    with pytest.raises(fm.CompileError, match="`randint` of Python's `random`"):
        fm.kernel(lambda: random.randint(0, 9))()
    with pytest.raises(fm.CompileError, match="has no `bytes`"):
        fm.kernel(lambda r: r.bytes(3))(np.random.default_rng())
