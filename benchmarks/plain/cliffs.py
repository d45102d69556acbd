"""Loops on which a transformation once lost to the plain loop."""

import math

import numpy as np

from benchmarks.plain.measure import N, given


@given(lambda r: (r.random(N), 3))
def integer_power_sum(x, p):
    s = 0.0
    for v in x:
        s += v**p
    return s


@given(lambda r: (r.random(N), 2.5))
def real_power_sum(x, p):
    s = 0.0
    for v in x:
        s += v**p
    return s


@given(lambda r: (r.random(N),))
def index_of_largest(x):
    at = 0
    for i in range(len(x)):
        if x[i] > x[at]:
            at = i
    return at


@given(lambda r: (r.random(N),))
def nan_argmax(x):
    best, at = -np.inf, -1
    for i in range(len(x)):
        if x[i] > best or (at < 0 and x[i] == x[i]):
            best, at = x[i], i
    return at


@given(lambda r: (r.random((240, 250)), r.random((240, 250)) < 0.05))
def cheapest_allowed(c, ok):
    best, row, column = np.inf, -1, -1
    for i in range(c.shape[0]):
        for j in range(c.shape[1]):
            if ok[i, j] and c[i, j] < best:
                best, row, column = c[i, j], i, j
    return best, row, column


@given(lambda r: (r.integers(-1, 3, N, dtype=np.int8),))
def called_moments(x):
    a = b = 0.0
    for v in x:
        if v >= 0:
            a += v
            b += v**2
    return a, b


@given(lambda r: (r.integers(0, 3, (N, 2)), np.zeros(N, np.int8)))
def narrowed_store(x, out):
    for i in range(len(x)):
        out[i] = x[i, 0] * 3 + x[i, 1]


@given(lambda r: (r.random(N), np.sort(r.integers(0, 1000, N)), 200, 300))
def masked_mean(x, k, a, b):
    return x[(k >= a) & (k < b)].mean()


@given(lambda r: (r.random(N // 10),))
def logarithm_chain(x):
    s = 1.0
    for v in x:
        s = math.log(2.0 + s * v)
    return s


@given(lambda r: (r.random(N // 10),))
def heading_chain(x):
    s = 1.0
    for v in x:
        s = math.atan2(v, 0.5 + s)
    return s
