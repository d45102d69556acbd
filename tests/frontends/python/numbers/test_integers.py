"""Python's integers are exact or raise, and are tested only where they have to be."""

import math
from enum import IntEnum, IntFlag

import numpy as np
import pytest

import fmatic as fm
from fmatic.ir import ops, remarks
from tests.harness.kernels import check, sample

MOST, MASK = 2**63 - 1, 2**64 - 1
BYTES = np.frombuffer(b"the quick brown fox jumps over the lazy dog" * 3, "u1")


def taylor(x, terms):
    total, power, factorial = 1.0, 1.0, 1
    for k in range(1, terms):
        power *= x
        factorial *= k
        total += power / factorial
    return total


def fibonacci(n):
    a, b = 0, 1
    for _ in range(n):
        a, b = b, a + b
    return a


def squares(n, start):
    total = start
    for i in range(n):
        total += i * i * n
    return total


def doubling(n):
    k = 1
    while n:
        k, n = k << 1, n - 1
    return k


def long_sum(x):
    total = 0
    for value in x:
        total += int(value)
    return total


@pytest.mark.parametrize(
    ("function", "fits", "overflows"),
    [
        (taylor, (10.0, 21), (10.0, 40)),
        (fibonacci, (91,), (93,)),
        (squares, (1000, 0), (80_000, 0)),
        (squares, (100, MOST - 32_835_000), (100, MOST - 32_834_999)),
        (doubling, (62,), (63,)),
        (long_sum, (np.full(200, 2**55),), (np.full(200, 2**56),)),
        (lambda a, b: a * b, (7 * 7 * 73 * 127, 337 * 92737 * 649657), (2**32, 2**31)),
        (lambda a, b: a * b, (-(2**32), 2**31), (-1, -MOST - 1)),
        (lambda a, b: a - b, (-1, MOST), (-2, MOST)),
        (lambda a: -3 * a, (MOST // 3,), (MOST // 3 + 1,)),
        (lambda a: abs(a), (-MOST,), (-MOST - 1,)),
        (lambda a, b: a // b, (-MOST, -1), (-MOST - 1, -1)),
        (lambda a, b: a**b, (-3, 39), (3, 40)),
        (lambda a, b: a << b, (0, 200), (3, 62)),
        (lambda a, b: a * b % 1_000_003, (2**31, 2**31), (2**40, 2**40)),
        (lambda a, b: sample_at(a + b), (1, 2), (-MOST - 1, -MOST - 1)),
        (lambda n: [i for i, _ in enumerate((1, 2, 3), n)], (MOST - 2,), (MOST - 1,)),
    ],
)
def test_exact_or_raises(function, fits, overflows):
    kernel = fm.kernel(function)
    check(kernel, *fits)
    with pytest.raises(OverflowError) as caught:
        kernel(*overflows)
    assert __file__ in caught.value.__notes__[0]


def sample_at(index):
    return BYTES[index]


def fnv(data):
    h = 0xCBF29CE484222325
    for byte in data:
        h ^= int(byte)
        h *= 0x100000001B3
        h &= MASK
    return h, h % 1009, h >> 40, h / 3, float(h), h > 5


def masked_at_the_end(data):
    h = 5381
    for byte in data:
        h = (h << 5) + h + int(byte)
    return h & 0xFFFFFFFF


def splitmix(state, n):
    total = 0
    for _ in range(n):
        state = (state + 0x9E3779B97F4A7C15) % 2**64
        z = (state ^ state >> 30) * 0xBF58476D1CE4E5B9 & MASK
        z = (z ^ z >> 27) * 0x94D049BB133111EB & MASK
        total ^= z ^ z >> 31
    return state, total


def congruential(x, a, m, bits):
    y = x
    for _ in range(50):
        x = (a * x + 11) % m
        y = (a * y + 11) & ((1 << bits) - 1)
    return x, y


def saturating(n):
    f = 1
    for k in range(1, n):
        if f < 10**17:
            f *= k
    return f


@pytest.mark.parametrize(
    "case",
    [
        (fnv, BYTES),
        (masked_at_the_end, BYTES),
        (splitmix, 42, 9),
        (splitmix, -7, 0),
        (splitmix, MASK - 5, 3),
        (congruential, 12345, 25214903917, 2**48, 48),
        (saturating, 200),
        (lambda n: n // 2 if n % 2 == 0 else 3 * n + 1, 2**62),
        (lambda u, v: (int(u) - int(v), int(u) * -2), np.uint64(3), np.uint64(8)),
        (lambda u: (int(u), int(u) // 7, int(u).bit_length()), np.uint64(MASK)),
        (lambda: sum(i & 7 for i in range(2**62, 2**62 + 5)),),
        (lambda n: sum(i >> 58 for i in range(-n, n, 2**61)), MOST),
        (lambda x: x / math.factorial(30), 2.5),
    ],
)
def test_wraps_on_the_way_only_where_the_answer_is_the_same(case):
    check(*case)


def test_a_modulus_that_is_no_power_of_two_needs_the_whole_number():
    with pytest.raises(OverflowError):
        fm.kernel(congruential)(12345, 25214903917, 2**48 - 59, 48)


def test_true_division_is_rounded_once():
    def quotients(a, b, out):
        for i in range(len(a)):
            out[i] = int(a[i]) / int(b[i])

    source = np.random.default_rng(0)
    a, b = source.integers(-MOST, MOST, (2, 3000)) >> source.integers(0, 62, (2, 3000))
    a[:4], b[:4] = [2**53 + 1, 3 * (2**53 + 1), -MOST - 1, 0], [3, 3, -1, -MOST]
    check(quotients, a, b | (b == 0), np.empty(3000))


def test_negative_powers_are_floats():
    power = fm.kernel(lambda a, n: (a**n, 2**n * 3, np.float32(2) * a**n))
    for n in (3, 0, -2):
        check(power, 4, n)
    check(power, 0, -1, raises=ZeroDivisionError)
    scaled = fm.kernel(lambda x, n: x * 2**n)
    check(scaled, np.arange(4), 3)
    with pytest.warns(UserWarning, match="in Python"):
        check(scaled, np.arange(4), -1)


class Colour(IntEnum):
    RED = 1
    BLUE = 300


class Mode(IntFlag):
    READ = 1
    WRITE = 2


def test_members_of_enumerations_are_their_numbers():
    def kernel(x, n, colour):
        return x * Colour.BLUE, n + colour, x[Colour.RED], bool(n & Mode.WRITE), n == colour

    check(kernel, sample(3, dtype="u1"), 3, Colour.RED)


def _tests_of(function, *types):
    module = fm.kernel(function).program(types).module
    (body,) = (function.body for function in module.functions.values())
    return [op for op in body.walk() if op.code is ops.CHECK and op.attr.error == "OverflowError"]


def test_subscripts_and_counters_need_no_test():
    def kernel(x, image):
        count = total = 0
        for i in range(1, len(x) - 1):
            for j in range(image.shape[1]):
                if x[2 * i - i + 1] > x[(i + j) % len(x)]:
                    count += 1
                total += int(image[i - 1, j])
        return count - 1, total

    assert not _tests_of(kernel, "f32[n]", "u8[n,m]")
    assert _tests_of(kernel, "f32[n]", "i64[n,m]")


def test_other_tests_leave_the_loop():
    def kernel(x, flat, width, offset):
        total = 0
        for i in range(len(x)):
            total += int(x[i]) * offset + i
            flat[i * width + offset] = 1.0
        return total

    with remarks.collecting() as found:
        check(kernel, sample(300, dtype="i2"), np.zeros(700), 2, 5)
    assert not [remark for remark in found if "keeps a check" in remark.text]
    with pytest.raises(OverflowError):
        fm.kernel(kernel)(np.full(300, 2**14, "i2"), np.zeros(700), -(2**62), 2**62)
