"""A draw of loops that the compiler was never tuned to. Draw again if it ever is."""

import math

import numpy as np

from benchmarks.plain.measure import N, given


@given(lambda r: (r.random(N), r.random(N) + 1, 1e-9))
def all_below(x, y, slack):
    for i in range(len(x)):
        if x[i] > y[i] + slack or math.isnan(x[i]):
            return i
    return len(x)


@given(lambda r: (r.uniform(0, 360, N), 123.0))
def nearest_bearing(angles, target):
    best, at = 999.0, -1
    for i in range(len(angles)):
        gap = abs(angles[i] - target)
        if gap > 180:
            gap = 360 - gap
        if gap < best:
            best, at = gap, i
    return at


@given(lambda r: (r.random(N) * 10, np.zeros(N)))
def bucket_store(rain, runoff):
    level = 0.0
    for i in range(len(rain)):
        level += rain[i] - 4.9
        if level > 100:
            runoff[i], level = level - 100, 100.0
        elif level < 0:
            level = 0.0
    return level


@given(lambda r: (r.integers(28, 127, N).astype(np.uint8),))
def word_count(text):
    words, inside = 0, False
    for c in text:
        if c <= 32:
            inside = False
        elif not inside:
            words, inside = words + 1, True
    return words


@given(lambda r: (r.random(N // 3) * 0.9 + 0.05, r.random(N // 3) < 0.5))
def log_loss(p, label):
    total = 0.0
    for i in range(len(p)):
        total -= math.log(p[i]) if label[i] else math.log(1 - p[i])
    return total


@given(lambda r: (r.integers(1900, 2100, N), np.zeros(N, np.int64)))
def days_in_year(year, out):
    for i in range(len(year)):
        y = year[i]
        out[i] = 366 if y % 4 == 0 and (y % 100 != 0 or y % 400 == 0) else 365


@given(lambda r: (r.random(N // 3), r.random(N // 3), np.zeros(102)))
def deposit(position, charge, grid):
    for i in range(len(position)):
        cell = int(position[i] * 100)
        share = position[i] * 100 - cell
        grid[cell] += charge[i] * (1 - share)
        grid[cell + 1] += charge[i] * share


@given(lambda r: (r.random((200, 4)), r.random((250, 4))))
def hausdorff(a, b):
    most = 0.0
    for i in range(len(a)):
        least = np.inf
        for j in range(len(b)):
            d = 0.0
            for k in range(a.shape[1]):
                d += (a[i, k] - b[j, k]) ** 2
            least = min(least, d)
        most = max(most, least)
    return most


@given(lambda r: (r.random(400),))
def longest_rise(x):
    best = np.ones(len(x), np.int64)
    for i in range(len(x)):
        for j in range(i):
            if x[j] < x[i] and best[j] + 1 > best[i]:
                best[i] = best[j] + 1
    return best


@given(lambda r: (r.permutation(N // 3),))
def cycles(p):
    seen, count = np.zeros(len(p), np.bool_), 0
    for start in range(len(p)):
        if not seen[start]:
            count += 1
            at = start
            while not seen[at]:
                seen[at] = True
                at = p[at]
    return count


@given(lambda r: (r.random(N) + 1, r.random(N), r.random(N) + 0.5, np.zeros(N)))
def true_range(high, low, close, out):
    for i in range(1, len(high)):
        out[i] = max(high[i] - low[i], abs(high[i] - close[i - 1]), abs(low[i] - close[i - 1]))


@given(lambda r: (r.standard_normal(N), 2.0))
def clipped_moments(x, limit):
    count, first, second = 0, 0.0, 0.0
    for v in x:
        if -limit < v < limit:
            count, first, second = count + 1, first + v, second + v * v
    return second / count - (first / count) ** 2


@given(lambda r: (np.sort(r.integers(0, N // 50, N)), r.random(N), np.zeros(N // 50)))
def segment_sums(key, x, out):
    total = 0.0
    for i in range(len(key) - 1):
        total += x[i]
        if key[i + 1] != key[i]:
            out[key[i]], total = total, 0.0


@given(lambda r: (r.integers(0, 256, (200, 300)).astype(np.uint8), np.zeros((200, 300), np.int64)))
def summed_area(image, out):
    for i in range(1, image.shape[0]):
        for j in range(1, image.shape[1]):
            out[i, j] = image[i, j] + out[i - 1, j] + out[i, j - 1] - out[i - 1, j - 1]


@given(lambda r: (r.random(N // 6) * 20,))
def running_log_sum(x):
    most, total = -np.inf, 0.0
    for v in x:
        if v > most:
            total, most = total * math.exp(most - v) + 1, v
        else:
            total += math.exp(v - most)
    return most + math.log(total)


@given(lambda r: (r.integers(0, 3, (250, 240)).astype(np.int8),))
def differing_sites(genotypes):
    count = 0
    for i in range(genotypes.shape[0] - 1):
        for j in range(genotypes.shape[1]):
            a, b = genotypes[i, j], genotypes[i + 1, j]
            if a >= 0 and b >= 0 and a != b:
                count += 1
    return count
