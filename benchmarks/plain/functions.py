"""Elementary functions and powers in loops that must run in order, or seem to."""

import math

import numpy as np

from benchmarks.plain.measure import N, given


@given(lambda r: (r.random(N // 10),))
def exp_chain(x):
    s = 1.0
    for v in x:
        s = math.exp(-s * v)
    return s


@given(lambda r: (r.random(N // 10),))
def sin_chain(x):
    s = 1.0
    for v in x:
        s = math.sin(s + v)
    return s


@given(lambda r: (r.random(N // 10),))
def pow_chain(x):
    s = 1.0
    for v in x:
        s = (s + v) ** 0.7
    return s


@given(lambda r: (r.random(N // 10), r.integers(0, 100, N // 10)))
def log_scatter(x, g):
    m = np.zeros(100)
    for i in range(len(x)):
        m[g[i]] += math.log(x[i])
    return m


@given(lambda r: (r.random(N // 10), r.integers(0, 100, N // 10)))
def pow_scatter(x, g):
    m = np.zeros(100)
    for i in range(len(x)):
        m[g[i]] += x[i] ** 1.3
    return m


@given(lambda r: (r.random(N), np.zeros(N), 3))
def ipow_map(x, out, p):
    for i in range(len(x)):
        out[i] = x[i] ** p


@given(lambda r: (r.random(N // 10), r.random(8)))
def poly_pow(x, c):
    s = 0.0
    for v in x:
        for k in range(len(c)):
            s += c[k] * v**k
    return s


@given(lambda r: (r.random(N // 10) + 0.1, np.zeros(100)))
def log_hist(x, out):
    for i in range(x.shape[0]):
        if x[i] > 0:
            out[int((math.log(x[i]) + 3) * 20)] += 1


@given(lambda r: (r.integers(-1, 2, N // 10), r.integers(0, 100, N // 10), np.zeros(100), 0.3, 0.2))
def inv_exp(t, k, v, a, b):
    for i in range(len(t)):
        if t[i] == -1:
            v[k[i]] *= np.exp(-a)
        elif t[i] == 1:
            v[k[i]] *= np.exp(-b)


@given(lambda r: (r.random(500) + 1, r.integers(0, 500, N // 10), r.integers(0, 500, N // 10)))
def log_relax(x, a, b):
    for i in range(len(a)):
        x[a[i]] = 1 + math.log(1 + x[b[i]])


@given(lambda r: (r.random(500) + 1, r.integers(0, 500, N // 10), r.integers(0, 500, N // 10)))
def exp_relax(x, a, b):
    for i in range(len(a)):
        x[a[i]] = math.exp(-x[b[i]])


@given(lambda r: (r.random(500) + 1, r.integers(0, 500, N // 10), r.integers(0, 500, N // 10)))
def pow_relax(x, a, b):
    for i in range(len(a)):
        x[a[i]] = (1 + x[b[i]]) ** 0.7


@given(lambda r: (r.random(500) + 1, r.integers(0, 500, N // 10), r.integers(0, 500, N // 10)))
def sin_relax(x, a, b):
    for i in range(len(a)):
        x[a[i]] = math.sin(1 + x[b[i]])


@given(lambda r: (r.random(500) + 1, r.integers(0, 500, N // 10), r.integers(0, 500, N // 10)))
def atan2_relax(x, a, b):
    for i in range(len(a)):
        x[a[i]] = math.atan2(x[a[i]] + 1, x[b[i]])
