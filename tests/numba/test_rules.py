"""`fmatic.numba` gives Numba's values and types, as the installed Numba shows."""

import itertools
import math
import operator
from contextlib import suppress

import numpy as np
import pytest

import fmatic as fm
import fmatic.numba as ours
from fmatic.frontends.python.dialects import numba_types
from fmatic.frontends.python.values.scalars import element_named
from tests.harness.kernels import assert_same, sample
from tests.harness.needs import require_module

DTYPES = [
    np.dtype(code)
    for code in ["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f4", "f8", "c8", "c16"]
]
OPERATORS = {
    "add": operator.add, "multiply": operator.mul, "divide": operator.truediv,
    "floor_divide": operator.floordiv, "power": operator.pow, "left_shift": operator.lshift,
    "bitwise_and": operator.and_, "negative": operator.neg, "invert": operator.invert,
}  # fmt: skip


@pytest.mark.parametrize("name", OPERATORS)
def test_the_tables_are_numbas(name):
    numba = require_module("numba")
    context = numba.core.registry.cpu_target.typing_context
    context.refresh()
    function, compared = context.resolve_value_type(OPERATORS[name]), 0
    for dtypes in itertools.product(DTYPES, repeat=getattr(np, name).nin):
        elements, given = tuple(map(element_named, dtypes)), list(map(numba.from_dtype, dtypes))
        if name == "power" and dtypes[0].kind == "b":  # where Numba's choice is an accident
            continue
        with suppress(numba.TypingError):
            scalar = context.resolve_function_type(function, given, {})
            assert numba_types.of_scalars(name, elements).numpy_name == scalar.return_type.name
            compared += 1
        if found := numba_types.of_ufunc(name, elements):
            array = context.resolve_function_type(function, [given[0][::1], *given[1:]], {})
            assert found[-1].numpy_name == array.return_type.dtype.name, dtypes
    assert compared > 8


def total(x):
    s = 0
    for value in x:
        s += value
    return s


def integers(a, b, out):
    out[0] = a[0] * b[0]
    out[1] = 1000
    n = int(a[0]) << 60
    powers = 3 ** (int(b[0]) - 9), a[0] ** 2, (-1) ** (b[0] - 8)
    return a[0] + a[1], a[0] - a[1], -a[0], n * n, a[0] / b[0], a[0] // -b[0], powers, max(a[0], -1)


def floats(x, n):
    v = x[0]
    chosen = v if n > 5 else 0.1
    made = float(v) / np.float32(3), math.sqrt(abs(v)), np.sqrt(abs(v)), v**2, complex(v, v)
    rounded = int(v * 9), round(v * 9), math.floor(v), round(v, 2), divmod(v, 0.3)
    return v * 0.1, v * n, chosen * v, min(v, 2), made, rounded, sum(x), np.uint8(n + 300)


def arrays(x, bytes_):
    named = bytes_ + bytes_
    bytes_ += np.uint8(100)
    means = (bytes_ + bytes_[::-1]) // np.uint8(2), named // np.uint8(2)
    return x * 0.1, x * 3 + 1, bytes_ + 1, means, np.where(x > 0, x, 0.0), np.sqrt(bytes_), -x


@pytest.mark.parametrize(
    "case",
    [
        (total, np.full(1000, 200, "u1")),
        (total, sample(100, dtype="f4")),
        (integers, np.uint8([200, 250]), np.int8([7]), np.zeros(2, "u1")),
        (floats, sample(5, dtype="f4"), 7),
        (arrays, sample(9, dtype="f4"), np.uint8([200, 100, 3])),
    ],
    ids=lambda case: case[0].__name__,
)
def test_gives_numbas_answer(case):
    function, *args = case
    outcomes = []
    for library in (ours, require_module("numba")):
        copies = [x.copy() if isinstance(x, np.ndarray) else x for x in args]
        outcomes.append((library.njit(function)(*copies), copies))
    assert_same(*outcomes)


def test_the_plain_function_keeps_its_own_rules():
    x = np.full(9, 200, "u1")
    assert ours.njit(total)(x) == 1800
    with pytest.warns(RuntimeWarning):
        assert fm.kernel(total)(x) == 8


def test_a_kernel_calls_numbas_functions_and_casts_under_numbas_rules():
    numba = require_module("numba")
    summed = numba.njit(total)
    halved = numba.njit("float32(float32)", locals={"y": numba.int32})(halve)

    @fm.kernel
    def outer(x):
        return summed(x), halved(x[0] + 0.3) * np.float32(2), np.zeros(2, numba.int8)[0]

    found = outer(np.full(9, 201, "u1"))
    assert_same(found, (1809, np.float32(200), np.int8(0)))


def halve(x):
    y = x / 2
    return y


def test_statistics_of_single_precision_are_double():
    def spreads(x):
        ramp = np.linspace(x[0], x[1], len(x))
        return x.var() * x, np.std(x) * x, np.nanmean(x) * x, x.mean() * x, ramp

    x = sample(9, dtype="f4")
    for mine, theirs in zip(
        ours.njit(spreads)(x), require_module("numba").njit(spreads)(x), strict=True
    ):
        np.testing.assert_allclose(mine, theirs, 1e-5, strict=True)
