"""Loops as users write them reach the planner's form, and still give Python's answer."""

import numpy as np
import pytest

import fmatic as fm
from fmatic.ir import remarks
from tests.harness.nests import outline, prepared

SQUARE, VECTOR = "f64[n,n]", "f64[n]"


def fir(x, taps, out):
    for i in range(len(out)):
        out[i] = 0
        for k in range(len(taps)):
            out[i] += taps[k] * x[i + k]


def stencil(u, v):
    for i in range(1, len(u) - 1):
        for j in range(1, len(u) - 1):
            v[i, j] = u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1]


def periodic(u, v):
    for i in range(len(u)):
        v[i] = u[i - 1] - u[(i + 1) % len(u)]


def clamped(u, v):
    for i in range(len(u)):
        v[i] = u[max(i - 2, 0)] - u[min(i + 1, len(u) - 1)]


def product_ikj(a, b, c):
    for i in range(len(a)):
        for j in range(len(a)):
            c[i, j] = 0
        for k in range(len(a)):
            for j in range(len(a)):
                c[i, j] += a[i, k] * b[k, j]


def product_kij(a, b, c):
    for k in range(len(a)):
        for i in range(len(a)):
            scale = a[i, k]
            for j in range(len(a)):
                c[i, j] += scale * b[k, j]


def two_products(a, b, c):
    for k in range(len(a)):
        for i in range(len(a)):
            b[i] += a[k, i]
        for j in range(len(a)):
            c[j] -= a[k, j]


def forces(x, f):
    for i in range(len(x)):
        for j in range(len(x)):
            if i == j:
                continue
            d = x[j] - x[i]
            f[i] += d / np.dot(d, d)


def elimination(a):
    for k in range(len(a)):
        for i in range(k + 1, len(a)):
            for j in range(k + 1, len(a)):
                a[i, j] -= a[i, k] * a[k, j] / 8


def every_other(x, y):
    i = k = 0
    while i < len(x):
        y[i] = k
        i += 2
        k += 3


def through_a_temporary(x, y):
    t = np.empty(len(x))
    for i in range(len(x)):
        t[i] = x[i] + 1
    for j in range(len(x)):
        y[j] = t[j] * t[j]


def with_a_recurrence(x, y, z):
    for i in range(1, len(x)):
        y[i] = np.sqrt(x[i])
        z[i] = z[i - 1] + x[i]


def with_a_flag(x, y, flag):
    for i in range(len(x)):
        if flag > 0.5:
            y[i] = x[i]
        else:
            x[i] = y[i]


CASES = [
    (fir, ["f64[18]", "f64[5]", "f64[14]"], "i(k*())"),
    (stencil, [SQUARE] * 2, "i(j())"),
    (periodic, [VECTOR] * 2, "cold i() cold"),
    (clamped, [VECTOR] * 2, "cold i() cold"),
    (product_ikj, [SQUARE] * 3, "i(j(k*()))"),
    (product_kij, [SQUARE] * 3, "i(j(k*()))"),
    (two_products, [SQUARE, VECTOR, VECTOR], "k!(i(k*())) k!(j(k*()))"),
    (forces, ["f64[n,3]"] * 2, "i(j***(if( | )))"),
    (elimination, [SQUARE], "k!(i(j()))"),
    (every_other, [VECTOR] * 2, "i()"),
    (through_a_temporary, [VECTOR] * 2, "j()"),
    (with_a_recurrence, [VECTOR] * 3, "i() if( | ) i*()"),
    (with_a_flag, [VECTOR, VECTOR, "f64"], "if(i() | i())"),
]


def example(type, n, rng):
    if "[" not in type:
        return rng.random()
    return rng.random([n if size == "n" else int(size) for size in type[4:-1].split(",")])


@pytest.mark.parametrize(("function", "types", "expected"), CASES)
def test_canonical_form(function, types, expected):
    assert outline(prepared(fm.kernel(function).program(types).module)) == expected


@pytest.mark.parametrize(("function", "types"), [case[:2] for case in CASES])
def test_results(function, types):
    compiled, rng = fm.compile(fm.kernel(function), *types), np.random.default_rng(0)
    for n in (0, 1, 2, 3, 19):
        ours = [example(type, n, rng) for type in types]
        theirs = [np.copy(array) for array in ours]
        compiled(*ours)
        function(*theirs)
        for a, b in zip(ours, theirs, strict=True):
            np.testing.assert_allclose(a, b, rtol=1e-12)


def sparse_product(starts, columns, values, x, y):
    for i in range(len(y)):
        for j in range(starts[i], starts[i + 1]):
            y[i] += values[j] * x[columns[j]]


def gathered(picks, x, y):
    for i in range(len(y)):
        y[i] = np.sqrt(x[picks[i]])


def shifted(x, y, k):
    for i in range(len(y)):
        y[i] = x[i * k + 1]


def run(function, arguments):
    arguments = [a.copy() if isinstance(a, np.ndarray) else a for a in arguments]
    try:
        function(*arguments)
    except IndexError:
        return "IndexError", arguments
    return None, arguments


ROWS = np.arange(6.0), np.arange(4.0), np.zeros(3)


@pytest.mark.parametrize(
    ("function", "arguments"),
    [
        (sparse_product, (np.array([0, 2, 2, 6]), np.array([0, 1, 2, 3, 0, 1]), *ROWS)),
        (sparse_product, (np.array([0, 2, 2, 7]), np.array([0, 1, 2, 3, 0, 1]), *ROWS)),
        (sparse_product, (np.array([-2, 2, 1, 6]), np.array([0, 1, 2, -1, 4, 1]), *ROWS)),
        (gathered, (np.arange(70) % 5, np.arange(5.0), np.zeros(70))),
        (gathered, (np.arange(70) % 5 - 2, np.arange(5.0), np.zeros(70))),
        (gathered, (np.arange(70) // 10, np.arange(5.0), np.zeros(70))),
        (gathered, (np.arange(66) % 5, np.arange(5.0), np.zeros(70))),
        *[(shifted, (np.arange(150.0), np.zeros(70), k)) for k in (0, 2, 3, -1, -3, 2**58)],
    ],
)
def test_an_index_error_leaves_what_python_would(function, arguments):
    np.testing.assert_equal(run(fm.kernel(function), arguments), run(function, arguments))


def test_indices_from_memory_are_scanned_ahead():
    program = fm.kernel(gathered).program(["i64[m]", VECTOR, "f64[m]"])
    assert outline(prepared(program.module)) == "if(i**() | ) if(i() | cold)"


def test_a_check_that_stays_is_explained():
    def ahead(x, y):
        for i in range(len(x)):
            y[i] = x[i + 1]

    with remarks.collecting() as found:
        prepared(fm.kernel(ahead).program([VECTOR] * 2).module)
    assert ["IndexError" in remark.text for remark in found] == [True]


def test_a_chain_of_products_keeps_one_temporary():
    def predict(a, p, q):
        return a @ p @ a.T + q

    found = outline(prepared(fm.kernel(predict).program(["f32[6,6]"] * 3).module))
    assert (found.count("buffer"), found.count("*"), found.count("(")) == (1, 2, 6)


def total(x):
    return np.sum(x)


def inner_total(x):
    return np.sum(x[:, 1:])


@pytest.mark.parametrize(
    ("function", "shape"),
    [(total, (2**25,)), (total, (8193,)), (inner_total, (2**22, 4)), (inner_total, (4000, 4000))],
)
def test_long_sums_are_accurate(function, shape):
    kernel = fm.kernel(function)
    kernel(np.ones([min(size, 70) for size in shape], np.float32))
    expected = function(np.broadcast_to(np.float64(np.float32(0.1)), shape))
    assert kernel(np.full(shape, 0.1, np.float32)) == pytest.approx(expected, rel=1e-5)


def test_blocks_cover_each_term_once():
    kernel = fm.kernel(total)
    for n in (4097, 8191, 8192, 8193, 2**20, 2**20 + 1, 2**21 + 8200):
        assert kernel(np.arange(float(n))) == n * (n - 1) // 2


def largest_change(x, first):
    worst = 0.0
    for row in x:
        for value in row:
            worst = max(worst, abs(value - first))
    return worst


def least(x, first):
    for value in x[0]:
        if value < first:
            first = value
    return first


@pytest.mark.parametrize(
    ("function", "flags", "dtype", "code"),
    [
        (largest_change, False, "f8", "fmax"),
        (least, {"nsz"}, "f8", "fmin"),
        (least, False, "f8", "select"),
        (least, False, "i8", "smin"),
    ],
)
def test_running_extremes_become_reductions_where_that_is_exact(function, flags, dtype, code):
    kernel = fm.kernel(function, fastmath=flags)
    x = np.random.default_rng(1).integers(1, 500, (2, 99)).astype(dtype)
    firsts = [x[0, 0]]
    if dtype == "f8":
        x[0, 5::7], x[0, 1], x[0, 50] = np.nan, 0.0, 0.0 if flags else -0.0
        firsts.append(np.float64(np.nan))
    found = prepared(kernel.program([x, firsts[0]]).module)
    inner = [op for op in found.body.walk() if op.code.name == "for"][-1]
    assert inner.regions[0].ops[-1].operands[0].op.code.name == code
    for first in firsts:
        np.testing.assert_equal(kernel(x, first), function(x, first))


def weighted_rows(a, x, y):
    for i in range(len(a)):
        for j in range(len(y)):
            y[j] += a[i, j] * x[i]


def test_a_large_matrix_is_summed_in_strips_and_in_order():
    rng, kernel = np.random.default_rng(2), fm.kernel(weighted_rows)
    a, x, y = rng.random((75, 70)), rng.random(75), rng.random(70)
    assert outline(prepared(kernel.program([a, x, y]).module)) == "i!(j(i*()))"
    np.testing.assert_equal(run(kernel, (a, x, y)), run(weighted_rows, (a, x, y)))
