"""What is outside the language is refused at the user's line, with advice."""

import numpy as np
import pytest

import fmatic as fm
from fmatic.frontends.python.values import emitter
from tests.harness.random_kernels import from_text

X = np.ones(3)


@pytest.mark.parametrize(
    ("line", "words", "kind"),
    [
        ("y = np.fft.fft(x)", "cannot call `fft`", Exception),
        ("y = {1: 2}", "a dictionary.*named tuple", Exception),
        ("y = (1,); y[0] = 2", "cannot change an item.*np.array", TypeError),
        ("import os", "`import`.*top of the file", Exception),
        ("y = missing", "`missing` is not defined", Exception),
        ("y = x[n / 2]", "must be an integer.*//", TypeError),
        ("y = x[0, 0]", "too many indices", IndexError),
        ("y = x + np.ones(4)", "matching sizes, and has 3 and 4", ValueError),
        ("y = np.ones((2, 4)) @ x", "`@`.*has 4 and 3", ValueError),
        ("y = x.reshape(2, 2)", "reshape needs matching sizes", ValueError),
        ("y = x.sum(axis=1)", "axis 1 is out of bounds", ValueError),
        ("y = x.sum(where=x > 0)", "cannot call `sum` in this way.*where", TypeError),
        ("y = 1 if x else 2", r"several elements.*\.any\(\)", ValueError),
        ("y = x if n else 'x'", "array .* on one path and 'x' on another", TypeError),
        ("y = x & 1", "NumPy has no `bitwise_and` of float64", TypeError),
        ("y = np.arange(3); y += x", "cannot be stored in place", TypeError),
        ("x[0] = 1j", "complex number does not fit", TypeError),
        ("y = x if n else x + 1; y[0] = 1", r"only some of the paths.*\.copy", ValueError),
        ("y = x if n else x + 1; x[0] = 1; x[1] = y[0]", r"since been written.*\.copy", Exception),
        ("a, b = x", "unpacking needs matching sizes", ValueError),
        ("y = 2**70 * n", "does not fit in 64 bits", Exception),
        ("y = tuple(range(10**9))", "at most 4096", Exception),
        ("y = np.zeros((2**40, 2**40))", "too big", ValueError),
        ("with fm.fastmath('quick'): pass", "'quick' is not a fastmath flag", ValueError),
    ],
)
def test_at_the_users_line(line, words, kind):
    kernel = fm.kernel(from_text(f"def f(x, n):\n    z = 1\n    {line}\n"))
    with pytest.raises(fm.CompileError, match=f"(?s){words}") as caught:
        kernel(X, 1)
    assert isinstance(caught.value, kind)
    assert (caught.value.location.line, caught.value.location.text.strip()) == (3, line)
    assert (X == 1).all()


def test_a_size_too_large_at_run_time():
    @fm.kernel
    def scratch(n):
        t = np.zeros((n, n, n))
        t[n - 1, n - 1] = 1
        return t[n // 2, n - 1, 0]

    assert scratch(2) == 1
    for n, kind in ((2**22, MemoryError), (2**17, MemoryError), (-1, ValueError)):
        with pytest.raises(kind):
            scratch(n)


def test_limits_on_size_and_nesting(monkeypatch):
    doubling = "def g(n):\n    return g(n - 1) + g(n - 1) if n else 1\ndef f():\n    return g(25)"
    assert fm.kernel(from_text(doubling))() == 2**25
    monkeypatch.setattr(emitter, "MOST_STEPS", 1000)
    with pytest.raises(fm.CompileError, match="over the limit of 1,000"):
        fm.kernel(from_text("def f(x):\n    for k in (1, 2) * 999:\n        x *= k"))(1.0)
    chain = "".join(f"    elif x == {n}:\n        x = {-n}\n" for n in range(1, 120))
    with pytest.raises(fm.CompileError, match="nested"):
        fm.kernel(from_text(f"def f(x):\n    if x < 0:\n        pass\n{chain}    return x"))(1)


def test_a_long_sum_is_not_deep():
    kernel = fm.kernel(from_text("def f(x):\n    return " + " + ".join(["x"] * 400)))
    assert kernel(X).tolist() == [400] * 3


@pytest.mark.parametrize(
    "function",
    [
        lambda n: np.zeros(2**50).sum() if n else 0.0,
        lambda n: np.ones(n).sum(),
        lambda n: np.arange(n).max(),
        lambda n: np.linspace(0, 1, n).mean(),
        lambda n: np.eye(n >> 25).sum(),
    ],
)
def test_an_array_that_no_memory_holds_is_refused_though_never_stored(function):
    for each in (function, fm.kernel(function)):
        with pytest.raises(MemoryError):
            each(2**50)


def test_a_huge_array_on_a_path_not_taken_does_no_harm():
    assert fm.kernel(lambda n: np.zeros(2**50).sum() if n else 1.0)(0) == 1
