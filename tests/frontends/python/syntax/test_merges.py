"""What crosses a branch or loop: arrays that change length, and ranges."""

import numpy as np
import pytest

import fmatic as fm
from fmatic.ir import ops
from tests.harness.heap import assert_no_leak
from tests.harness.kernels import assert_same, check, sample


def appended(x):
    kept = np.zeros(0)
    for value in x:
        if value > 0:
            kept = np.append(kept, value)
    return kept


def doubled(x):
    room, count = np.zeros(1), 0
    for value in x:
        if count == len(room):
            room = np.concatenate((room, np.zeros_like(room)))
        room[count] = value
        count += 1
    return room, count


def one_of_three(x):
    if x[0] > 1:
        return x
    if x[0] > 0:
        return np.zeros(int((x < 0).sum()) * 3)
    return np.concatenate((x, x))[np.concatenate((x, x)) > 0]


def with_the_last(x):
    row = last = x[:1].copy()
    for value in x[:12]:
        last = row.copy()
        row = np.append(row * value, len(last))
    return row, last


def exchanged(x):
    a, b = x[:1] * 1, x[:2] * 1
    for value in x[:15]:
        a, b = b, np.append(a, value)
        a[0] += 1
    return a, b


def lazily_read(x):
    row, total = x[:2] * 1, 0.0
    for value in x[:9]:
        before = row * 2
        if value > 0:
            row = np.append(row, value)
        row[0] += 1
        total += before[0]
    return total, row[1:]


def stacked(x):
    rows = np.empty((0, 2))
    while len(rows) < len(x):
        rows = np.vstack((rows, x[len(rows)] * np.ones((1, 2))))
        if rows[-1, 0] > 1.9:
            break
    return rows.T


def grown_to_a_limit(x):
    window = x[:0] * 1
    for value in x:
        window = np.append(window, value)[-5:]
    return window


GROWING = [
    appended, doubled, one_of_three, with_the_last, exchanged, lazily_read, stacked,
    grown_to_a_limit,
]  # fmt: skip


@pytest.mark.parametrize("function", GROWING)
def test_arrays_that_grow(function):
    kernel = fm.kernel(function)
    for seed in range(6):
        check(kernel, sample(150, seed=seed))
    compiled = fm.compile(kernel, "f64[20]")
    assert_same(compiled(x := sample(20)), function(x))


def test_one_that_shrinks_needs_no_heap():
    @fm.kernel
    def differences(x):
        while len(x) > 3:
            x = x[1:] - x[:-1]
            x = x[x != 0][:40]
        return x.sum()

    check(differences, np.arange(50) ** 5)
    (function,) = differences.program([np.arange(50)]).module.functions.values()
    assert all(op.code is not ops.OWNER for op in function.body.walk())


def test_their_memory_is_freed():
    @fm.kernel
    def failing(x, at):
        for _ in range(3):
            x = np.concatenate((x, x))
        return x[at]

    x = sample(2000)
    assert_no_leak(lambda: failing(x, 0))
    assert_no_leak(lambda: failing(x, 16000), IndexError)
    check(failing, x[:2], 0, interpret=True)  # which finds any leak or stray access


def test_a_range_from_a_branch():
    @fm.kernel
    def walk(x, k):
        if k > 0:
            steps = range(k, len(x), 2)
        else:
            steps = range(len(x) - 1, -k, -1) if k < -2 else reversed(range(1, 8, 3))
        total = np.float64(0)
        for i in steps:
            total = total * 0.5 + x[i]
        return total

    for k in (3, 0, -5, 40):
        check(walk, sample(30), k)


def test_one_of_a_tuples_arrays():
    @fm.kernel
    def scatter(arrays, picks):
        for step, pick in enumerate(picks):
            arrays[pick][step] += arrays[-1].sum()
        return arrays[picks[0]]

    arrays = sample(4), sample(9)[::2], sample(6)
    check(scatter, arrays, np.array([1, 0, -1, 2]), ulps=4)
    check(scatter, arrays, np.array([1, 3, 0, 0]), ulps=4, raises=IndexError)
