"""Textbook algorithms on integers, strings and graphs."""

import numpy as np

from benchmarks.plain.measure import N, given


@given(lambda r: (r.integers(0, 4, 250).astype("u1"), r.integers(0, 4, 250).astype("u1")))
def levenshtein(a, b):
    d = np.zeros((len(a) + 1, len(b) + 1), np.int64)
    for i in range(len(a) + 1):
        d[i, 0] = i
    for j in range(len(b) + 1):
        d[0, j] = j
    for i in range(1, len(a) + 1):
        for j in range(1, len(b) + 1):
            c = 0 if a[i - 1] == b[j - 1] else 1
            d[i, j] = min(d[i - 1, j] + 1, d[i, j - 1] + 1, d[i - 1, j - 1] + c)
    return d[len(a), len(b)]


@given(lambda r: (r.random(250), r.random(250)))
def dtw(a, b):
    d = np.full((len(a) + 1, len(b) + 1), np.inf)
    d[0, 0] = 0
    for i in range(len(a)):
        for j in range(len(b)):
            d[i + 1, j + 1] = (a[i] - b[j]) ** 2 + min(d[i, j + 1], d[i + 1, j], d[i, j])
    return d[-1, -1]


@given(lambda r: (np.sort(r.random(1000)), r.random(N // 6), np.zeros(N // 6, np.int64)))
def bisect(a, q, out):
    for i in range(len(q)):
        lo, hi = 0, len(a)
        while lo < hi:
            mid = (lo + hi) // 2
            if a[mid] < q[i]:
                lo = mid + 1
            else:
                hi = mid
        out[i] = lo


@given(lambda r: (np.sort(r.integers(0, N, N // 2)), np.sort(r.integers(0, N, N // 2))))
def intersect(a, b):
    i = j = n = 0
    while i < len(a) and j < len(b):
        if a[i] == b[j]:
            n += 1
            i += 1
            j += 1
        elif a[i] < b[j]:
            i += 1
        else:
            j += 1
    return n


@given(lambda r: (2000,))
def collatz(n):
    best = 0
    for s in range(1, n):
        k = 0
        while s != 1:
            s = s // 2 if s % 2 == 0 else 3 * s + 1
            k += 1
        best = max(best, k)
    return best


@given(lambda r: (N,))
def sieve(n):
    p = np.ones(n, np.bool_)
    for i in range(2, n):
        if p[i]:
            for j in range(2 * i, n, i):
                p[j] = False
    return p.sum()


@given(lambda r: (r.integers(0, 256, N),))
def rolling_hash(x):
    h = 0
    for v in x:
        h = (h * 31 + v) % 1000000007
    return h


@given(lambda r: (r.integers(1, 10**6, N // 20),))
def digit_sums(x):
    t = 0
    for v in x:
        while v > 0:
            t += v % 10
            v //= 10
    return t


@given(lambda r: (r.random(400),))
def insertion(x):
    a = x.copy()
    for i in range(1, len(a)):
        v = a[i]
        j = i - 1
        while j >= 0 and a[j] > v:
            a[j + 1] = a[j]
            j -= 1
        a[j + 1] = v
    return a


@given(lambda r: (r.random((40, 40)),))
def floyd(w):
    d = w.copy()
    n = len(d)
    for k in range(n):
        for i in range(n):
            for j in range(n):
                if d[i, k] + d[k, j] < d[i, j]:
                    d[i, j] = d[i, k] + d[k, j]
    return d


@given(lambda r: (r.integers(0, 2000, 20000), r.integers(0, 2000, 20000)))
def union_find(a, b):
    p = np.arange(2000)
    for i in range(len(a)):
        x = a[i]
        y = b[i]
        while p[x] != x:
            p[x] = p[p[x]]
            x = p[x]
        while p[y] != y:
            p[y] = p[p[y]]
            y = p[y]
        if x != y:
            p[x] = y
    return p


@given(lambda r: (np.arange(0, 40001, 8), r.integers(0, 5000, 40000)))
def bfs(ptr, ind):
    n = len(ptr) - 1
    d = np.full(n, -1)
    q = np.empty(n, np.int64)
    q[0] = 0
    d[0] = 0
    head = 0
    tail = 1
    while head < tail:
        u = q[head]
        head += 1
        for j in range(ptr[u], ptr[u + 1]):
            v = ind[j]
            if d[v] < 0:
                d[v] = d[u] + 1
                q[tail] = v
                tail += 1
    return d


@given(lambda r: (r.random(5000),))
def heapify(x):
    h = x.copy()
    n = len(h)
    for s in range(n // 2 - 1, -1, -1):
        i = s
        while 2 * i + 1 < n:
            c = 2 * i + 1
            if c + 1 < n and h[c + 1] < h[c]:
                c += 1
            if h[i] <= h[c]:
                break
            h[i], h[c] = h[c], h[i]
            i = c
    return h


@given(lambda r: (r.integers(1, 40, 60), r.random(60), 1000))
def knapsack(w, v, cap):
    t = np.zeros(cap + 1)
    for i in range(len(w)):
        for c in range(cap, w[i] - 1, -1):
            t[c] = max(t[c], t[c - w[i]] + v[i])
    return t[cap]


@given(lambda r: (r.integers(0, 4, N).astype("u1"), r.integers(0, 4, 8).astype("u1")))
def substring(t, p):
    n = 0
    for i in range(len(t) - len(p) + 1):
        ok = True
        for j in range(len(p)):
            if t[i + j] != p[j]:
                ok = False
                break
        if ok:
            n += 1
    return n


@given(lambda r: (r.random((500, 2)), r.random((40, 2))))
def in_polygon(p, v):
    n = 0
    for i in range(len(p)):
        inside = False
        k = len(v) - 1
        for j in range(len(v)):
            if (v[j, 1] > p[i, 1]) != (v[k, 1] > p[i, 1]) and p[i, 0] < (v[k, 0] - v[j, 0]) * (
                p[i, 1] - v[j, 1]
            ) / (v[k, 1] - v[j, 1]) + v[j, 0]:
                inside = not inside
            k = j
        n += inside
    return n


@given(lambda r: ((r.random((120, 130)) < 0.4).astype("u1"), np.zeros((120, 130), "u1")))
def life(a, b):
    n, m = a.shape
    for i in range(n):
        for j in range(m):
            s = 0
            for di in range(-1, 2):
                for dj in range(-1, 2):
                    s += int(a[(i + di) % n, (j + dj) % m])
            s -= int(a[i, j])
            b[i, j] = 1 if s == 3 or (s == 2 and a[i, j]) else 0


@given(lambda r: (r.integers(1, 10**6, 3000), r.integers(1, 10**6, 3000)))
def gcds(a, b):
    t = 0
    for i in range(len(a)):
        x = a[i]
        y = b[i]
        while y:
            x, y = y, x % y
        t += x
    return t


@given(lambda r: (r.integers(0, 256, N).astype("u1"), r.integers(0, 2**32, 256)))
def crc(x, t):
    c = 0xFFFFFFFF
    for v in x:
        c = int(t[(c ^ int(v)) & 255]) ^ (c >> 8)
    return c


@given(lambda r: (r.random(400), r.random(400)))
def kendall(x, y):
    c = 0
    for i in range(len(x)):
        for j in range(i + 1, len(x)):
            t = (x[i] - x[j]) * (y[i] - y[j])
            if t > 0:
                c += 1
            elif t < 0:
                c -= 1
    return c


@given(lambda r: (r.random((300, 300)),))
def dijkstra(w):
    n = len(w)
    d = np.full(n, np.inf)
    done = np.zeros(n, np.bool_)
    d[0] = 0
    for _ in range(n):
        u = -1
        best = np.inf
        for v in range(n):
            if not done[v] and d[v] < best:
                best = d[v]
                u = v
        done[u] = True
        for v in range(n):
            if d[u] + w[u, v] < d[v]:
                d[v] = d[u] + w[u, v]
    return d


@given(lambda r: (r.random((100, 30)), r.random((30, 30))))
def viterbi(e, t):
    n, k = e.shape
    v = np.zeros((n, k))
    p = np.zeros((n, k), np.int64)
    for i in range(1, n):
        for j in range(k):
            best = -np.inf
            at = 0
            for m in range(k):
                s = v[i - 1, m] + t[m, j]
                if s > best:
                    best = s
                    at = m
            v[i, j] = best + e[i, j]
            p[i, j] = at
    return p


@given(lambda r: (r.integers(0, 2**62, N // 6),))
def popcounts(x):
    t = 0
    for v in x:
        while v:
            v &= v - 1
            t += 1
    return t
