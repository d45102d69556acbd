"""Sets, whose keys come in the order that CPython gives them."""

import numpy as np
import pytest

import fmatic as fm
from fmatic.library.containers.hashes import hash_of
from fmatic.numba import njit
from tests.harness.heap import assert_no_leak
from tests.harness.kernels import check

KEYS = [
    0, -1, -2, 7, (1 << 61) - 1, 1 << 62, -1 << 63, np.uint64(2**64 - 1), np.int8(-128), True,
    0.5, -0.0, 3.0, -1.0, 1e300, 5e-324, np.float32(0.1), np.inf, -np.inf, 1 + 2j, (),
    (1, (2.5, -1)),
]  # fmt: skip


def test_hashes_are_pythons():
    wanted = [hash(key) % 2**64 for key in KEYS]
    assert list(map(hash_of, KEYS)) == wanted
    assert fm.kernel(lambda keys: [hash_of(key) for key in keys])(tuple(KEYS)) == wanted


def changed(a, b):
    keys = set()
    for key in a:
        keys.add(key)
    for key in b[::9]:
        keys.discard(key)
    popped = keys.pop()
    keys.update(b[:9])
    keys.remove(b[0])
    return list(keys), popped, len(keys), a[0] in keys, keys


def combined(a, b):
    x, y = set(a), set(b)
    return list(x & y), list(x | y), list(x - y), x ^ y


def compared(a, b):
    x, y = set(a), set(a[:5])
    return x == y, y <= x, y < y, x > y, x.isdisjoint(b), x.issuperset(a[3:])


def in_place(a, b):
    x = {key for key in a if key != a[1]}
    same = x
    x &= set(b)
    x |= {a[0], a[1]}
    return list(same)


def pairs(a, b):
    return list({(p, int(q) % 3) for p, q in zip(a, b, strict=False)}), a[0] in {1, 2, 3}


@pytest.mark.parametrize(
    ("function", "dtype"),
    [
        (changed, "i8"),
        (changed, "f4"),
        (combined, "i4"),
        (compared, "u1"),
        (in_place, "i2"),
        (pairs, "f8"),
    ],
)
def test_as_in_python(function, dtype):
    kernel, random = fm.kernel(function), np.random.default_rng(0)
    for spread in (40, 300, 9999):
        a, b = (random.integers(-spread, spread, n) / 2 for n in (500, 150))
        a = a if "f" in dtype else a.astype(int)
        check(kernel, a.astype(dtype), b.astype(int).astype(dtype))


def test_errors_free_their_memory():
    @fm.kernel
    def failing(x, key):
        keys = set(x)
        keys.remove(key)
        for other in keys:
            keys.add(-other)

    x = np.arange(2000)
    assert_no_leak(lambda: failing(x, -1), KeyError)
    assert_no_leak(lambda: failing(x, 0), RuntimeError)


def test_numbers_that_are_equal_only_when_rounded_are_different_keys():
    def hits(x):
        keys, count = set(x), 0
        for i in range(100):
            count += i / 100 in keys
        return count

    x = np.arange(100, dtype=np.float32) / 100
    assert check(hits, x) == 4
    assert njit(hits)(x) == 100
