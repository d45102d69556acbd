"""Searches, filters and running statistics."""

import numpy as np

from benchmarks.plain.measure import N, given


@given(lambda r: (r.random(N),))
def argmin2(x):
    best, at = x[0], 0
    for i in range(1, len(x)):
        if x[i] < best:
            best = x[i]
            at = i
    return at


@given(lambda r: (r.random(N),))
def minmax(x):
    lo = hi = x[0]
    for v in x:
        if v < lo:
            lo = v
        if v > hi:
            hi = v
    return lo, hi


@given(lambda r: (r.random(N),))
def pymax(x):
    m = -np.inf
    for v in x:
        m = max(m, v)
    return m


@given(lambda r: (r.random(N),))
def np_argmax(x):
    return np.argmax(x)


@given(lambda r: (r.random(N),))
def two_best(x):
    a = b = np.inf
    for v in x:
        if v < a:
            b = a
            a = v
        elif v < b:
            b = v
    return a, b


@given(lambda r: (np.where(r.random(N) < 0.02, np.nan, r.random(N)),))
def nanmean(x):
    s = 0.0
    n = 0
    for v in x:
        if not np.isnan(v):
            s += v
            n += 1
    return s / n


@given(lambda r: (r.random(N), 0.5))
def count_above(x, t):
    n = 0
    for v in x:
        if v > t:
            n += 1
    return n


@given(lambda r: (r.random(N), 0.97))
def sum_rare(x, t):
    s = 0.0
    for v in x:
        if v > t:
            s += v
    return s


@given(lambda r: (r.random(N), 2.0))
def find_first(x, t):
    for i in range(len(x)):
        if x[i] > t:
            return i
    return -1


@given(lambda r: (np.sort(r.random(N)),))
def is_sorted(x):
    for i in range(1, len(x)):  # noqa: SIM110
        if x[i] < x[i - 1]:
            return False
    return True


@given(lambda r: (r.random(N), np.zeros(N), 0.5))
def compact(x, out, t):
    n = 0
    for v in x:
        if v > t:
            out[n] = v
            n += 1
    return n


@given(lambda r: (r.random(N), np.zeros(N, np.int64)))
def peaks(x, out):
    n = 0
    for i in range(1, len(x) - 1):
        if x[i] > 0.99 and x[i] > x[i - 1] and x[i] >= x[i + 1]:
            out[n] = i
            n += 1
    return n


@given(lambda r: (r.standard_normal(N),))
def drawdown(x):
    peak = x[0]
    worst = 0.0
    for v in x:
        if v > peak:
            peak = v
        d = peak - v
        if d > worst:
            worst = d
    return worst


@given(lambda r: (r.standard_normal(N),))
def kadane(x):
    best = cur = 0.0
    for v in x:
        cur = max(0.0, cur + v)
        best = max(best, cur)
    return best


@given(lambda r: (np.where(r.random(N) < 0.02, np.nan, r.random(N)), np.zeros(N)))
def ewma(x, out):
    m = 0.0
    for i in range(len(x)):
        if x[i] == x[i]:
            m = 0.9 * m + 0.1 * x[i]
        out[i] = m


@given(lambda r: (r.random(N), np.zeros(N)))
def cummax(x, out):
    m = x[0]
    for i in range(len(x)):
        if x[i] > m:
            m = x[i]
        out[i] = m


@given(lambda r: (r.integers(0, 256, N).astype("u1"),))
def bincount(x):
    h = np.zeros(256, np.int64)
    for v in x:
        h[v] += 1
    return h


@given(lambda r: (r.random(N), r.integers(0, 100, N)))
def group_max(x, g):
    m = np.full(100, -1.0)
    for i in range(len(x)):
        if x[i] > m[g[i]]:
            m[g[i]] = x[i]
    return m


@given(lambda r: (np.cumsum(r.random(N) < 0.02),))
def longest_run(x):
    best = run = 1
    for i in range(1, len(x)):
        if x[i] == x[i - 1]:
            run += 1
            if run > best:
                best = run
        else:
            run = 1
    return best


@given(lambda r: (r.random((N // 3, 3)), r.random(3)))
def nearest(p, q):
    best, at = np.inf, -1
    for i in range(len(p)):
        d = 0.0
        for k in range(3):
            d += (p[i, k] - q[k]) ** 2
        if d < best:
            best, at = d, i
    return at


@given(lambda r: (r.random(N),))
def welford(x):
    n = 0
    m = 0.0
    s = 0.0
    for v in x:
        n += 1  # noqa: SIM113
        d = v - m
        m += d / n
        s += d * (v - m)
    return s


@given(lambda r: ((r.random(N // 10) < 0.5).astype("f4"), (r.random(N // 10) < 0.5).astype("f4")))
def jaccard(x, y):
    a = b = 0.0
    for i in range(x.shape[0]):
        a += x[i] != 0 or y[i] != 0
        b += x[i] != 0 and y[i] != 0
    return (a - b) / a


@given(lambda r: (r.random(N // 10), r.random(N // 10)))
def canberra(x, y):
    s = 0.0
    for i in range(x.shape[0]):
        d = abs(x[i]) + abs(y[i])
        if d > 0:
            s += abs(x[i] - y[i]) / d
    return s


@given(lambda r: (np.arange(0, 1001, 10), r.random(1000), np.zeros(100)))
def csr_argmax(p, vals, out):
    for i in range(len(out)):
        if p[i] != p[i + 1]:
            m = p[i]
            for j in range(p[i] + 1, p[i + 1]):
                if vals[j] > vals[m]:
                    m = j
            out[i] = vals[m]


@given(lambda r: (np.arange(0, 6001, 20), r.random(6000), np.zeros(300)))
def csr_sums(p, vals, out):
    for i in range(len(out)):
        s = 0.0
        for j in range(p[i], p[i + 1]):
            s += vals[j]
        out[i] = s


@given(lambda r: (r.standard_normal(N),))
def zero_cross(x):
    n = 0
    prev = x[0] > 0
    for v in x:
        cur = v > 0
        if cur != prev:
            n += 1
        prev = cur
    return n


@given(lambda r: (np.where(r.random(N) < 0.02, np.nan, r.random(N)), np.zeros(N)))
def ffill(x, out):
    last = np.nan
    for i in range(len(x)):
        if not np.isnan(x[i]):
            last = x[i]
        out[i] = last


@given(lambda r: (np.where(r.random(N) < 0.02, np.nan, r.random(N)), np.zeros(N), 20))
def move_mean(x, out, w):
    s = 0.0
    n = 0
    for i in range(len(x)):
        if x[i] == x[i]:
            s += x[i]
            n += 1
        if i >= w and x[i - w] == x[i - w]:
            s -= x[i - w]
            n -= 1
        out[i] = s / n if n > 0 else np.nan


@given(lambda r: (r.random(N // 6), np.zeros(N // 6), 20))
def move_max(x, out, w):
    for i in range(w, len(x)):
        m = x[i]
        for j in range(i - w, i):
            if x[j] > m:
                m = x[j]
        out[i] = m


@given(lambda r: (r.random(N), r.integers(0, 100, N)))
def group_mean(x, g):
    s = np.zeros(100)
    n = np.zeros(100, np.int64)
    for i in range(len(x)):
        if g[i] >= 0 and not np.isnan(x[i]):
            s[g[i]] += x[i]
            n[g[i]] += 1
    return s / n


@given(lambda r: (r.random(N), r.integers(0, N, N)))
def gather_count(x, k):
    n = 0
    for i in range(len(k)):
        if x[k[i]] > 0.5:
            n += 1
    return n


@given(lambda r: (np.cumsum(r.random(N) < 0.1), np.zeros(N, np.int64), np.zeros(N, np.int64)))
def rle(x, vals, lens):
    n = 0
    start = 0
    for i in range(1, len(x)):
        if x[i] != x[i - 1]:
            vals[n] = x[i - 1]
            lens[n] = i - start
            start = i
            n += 1
    return n


@given(
    lambda r: (np.sort(r.random(200)), r.random(200), np.sort(r.random(N // 3)), np.zeros(N // 3))
)
def interp_sorted(xp, fp, x, out):
    j = 0
    for i in range(len(x)):
        while j < len(xp) - 2 and xp[j + 1] < x[i]:
            j += 1
        out[i] = fp[j] + (fp[j + 1] - fp[j]) * (x[i] - xp[j]) / (xp[j + 1] - xp[j])


@given(lambda r: (r.random(N),))
def skip_while(x):
    i = 0
    while i < len(x) and x[i] < 2.0:
        i += 1
    return i


@given(lambda r: (r.random((200, 300)), np.zeros(200, np.int64)))
def row_argmin(a, out):
    for i in range(a.shape[0]):
        at = 0
        for j in range(a.shape[1]):
            if a[i, j] < a[i, at]:
                at = j
        out[i] = at


@given(lambda r: (r.random(N), np.zeros(N), np.zeros(N)))
def rsi(x, up, down):
    u = d = 0.0
    for i in range(1, len(x)):
        c = x[i] - x[i - 1]
        if c > 0:
            u = (u * 13 + c) / 14
            d = d * 13 / 14
        else:
            u = u * 13 / 14
            d = (d * 13 - c) / 14
        up[i] = u
        down[i] = d
