"""A draw of loops that the compiler was never tuned to. Draw again if it ever is."""

import math

import numpy as np

from benchmarks.plain.measure import N, given


@given(lambda r: (r.random(N), r.random(N)))
def steepest_step(t, x):
    most, at = 0.0, 0
    for i in range(1, len(x)):
        slope = abs(x[i] - x[i - 1]) / (1 + t[i])
        if slope > most:
            most, at = slope, i
    return at


@given(lambda r: (r.integers(0, 10**6, N), -5))
def contains(keys, wanted):
    found = False
    for key in keys:
        if key == wanted:
            found = True
            break
    return found


@given(lambda r: (r.standard_normal(N), 1.5))
def huber_loss(residuals, delta):
    total = 0.0
    for v in residuals:
        if abs(v) <= delta:
            total += 0.5 * v * v
        else:
            total += delta * (abs(v) - 0.5 * delta)
    return total


@given(lambda r: (r.integers(0, 5, N),))
def majority(votes):
    leader, lead = -1, 0
    for v in votes:
        if lead == 0:
            leader, lead = v, 1
        elif v == leader:
            lead += 1
        else:
            lead -= 1
    return leader


@given(lambda r: (r.standard_normal(N), np.zeros(N), 0.3))
def slew_limit(x, out, step):
    y = 0.0
    for i in range(len(x)):
        y += min(max(x[i] - y, -step), step)
        out[i] = y


@given(lambda r: (r.integers(0, 4, N).astype(np.uint8), np.zeros(4096, np.int64)))
def count_words(bases, table):
    word = 0
    for i in range(len(bases)):
        word = (word * 4 + int(bases[i])) & 4095
        if i >= 5:
            table[word] += 1


@given(lambda r: (r.random((N // 20, 3)), r.integers(0, 8, N // 20), np.zeros((8, 3))))
def sum_clusters(points, labels, out):
    for i in range(len(points)):
        for k in range(points.shape[1]):
            out[labels[i], k] += points[i, k]


@given(lambda r: (r.random(N // 3) + 0.1, r.random(N // 3) + 0.1))
def divergence(p, q):
    total = 0.0
    for i in range(len(p)):
        if p[i] > 0 and q[i] > 0:
            total += p[i] * math.log(p[i] / q[i])
    return total


@given(lambda r: (r.integers(1, 60, 12), 5000))
def fewest_coins(coins, amount):
    best = np.full(amount + 1, 10**6)
    best[0] = 0
    for a in range(1, amount + 1):
        for c in coins:
            if c <= a and best[a - c] + 1 < best[a]:
                best[a] = best[a - c] + 1
    return best[amount]


@given(lambda r: (r.random((240, 240)),))
def is_symmetric_within(a):
    for i in range(len(a)):
        for j in range(i):
            if abs(a[i, j] - a[j, i]) > 1:
                return False
    return True


@given(lambda r: (r.random((200, 300)) < 0.02, np.zeros((200, 300), np.int64)))
def city_distance(marked, d):
    for i in range(1, d.shape[0]):
        for j in range(1, d.shape[1]):
            d[i, j] = 0 if marked[i, j] else min(d[i - 1, j], d[i, j - 1]) + 1


@given(lambda r: (np.sort(r.random(N // 2)), 0.001))
def most_in_window(t, width):
    most = first = 0
    for i in range(len(t)):
        while t[i] - t[first] > width:
            first += 1
        most = max(most, i - first + 1)
    return most


@given(lambda r: (r.random(N // 10), r.random(N // 10), 5))
def mixed_moment(x, y, order):
    total = 0.0
    for i in range(len(x)):
        total += (x[i] - 0.5) ** order * (y[i] - 0.5) ** (order - 2)
    return total


@given(lambda r: (r.integers(0, 10**8, N // 10),))
def reversed_digits(numbers):
    count = 0
    for n in numbers:
        rest, mirror = n, 0
        while rest > 0:
            rest, mirror = rest // 10, mirror * 10 + rest % 10
        count += mirror > n
    return count
