"""Loops over series, images and points."""

import math

import numpy as np

from benchmarks.plain.measure import N, given


@given(lambda r: (r.standard_normal(N), 3.5))
def last_outlier(x, limit):
    for i in range(len(x) - 1, -1, -1):
        if abs(x[i]) > limit + 2:
            return i
    return -1


@given(lambda r: (r.random(N), r.random(N)))
def chebyshev(x, y):
    most = 0.0
    for i in range(len(x)):
        most = max(most, abs(x[i] - y[i]))
    return most


@given(lambda r: (r.random(N), np.full(10, -1.0)))
def ten_largest(x, top):
    top[:] = -1.0
    for v in x:
        if v > top[0]:
            j = 0
            while j < 9 and top[j + 1] < v:
                top[j] = top[j + 1]
                j += 1
            top[j] = v


@given(lambda r: (r.random(N) * (r.random(N) < 0.7),))
def entropy(p):
    h = 0.0
    for v in p:
        if v > 0:
            h -= v * math.log(v)
    return h


@given(lambda r: (np.cumsum(r.standard_normal(N)), 4.0))
def switches(x, band):
    state, count, anchor = 1, 0, x[0]
    for v in x:
        if state * (v - anchor) > 0:
            anchor = v
        elif state * (anchor - v) > band:
            state, anchor, count = -state, v, count + 1
    return count


@given(lambda r: (r.standard_normal(N), 0.5, 5.0))
def cusum_alarms(x, drift, limit):
    s, alarms = 0.0, 0
    for v in x:
        s = max(0.0, s + v - drift)
        if s > limit:
            s, alarms = 0.0, alarms + 1
    return alarms


@given(lambda r: (r.integers(0, 20, N), r.integers(0, 20, N)))
def confusion(truth, guess):
    table = np.zeros((20, 20), np.int64)
    for i in range(len(truth)):
        table[truth[i], guess[i]] += 1
    return table


@given(lambda r: (r.integers(0, 4, 240), r.integers(0, 4, 250)))
def common_subsequence(a, b):
    t = np.zeros((len(a) + 1, len(b) + 1), np.int32)
    for i in range(len(a)):
        for j in range(len(b)):
            if a[i] == b[j]:
                t[i + 1, j + 1] = t[i, j] + 1
            else:
                t[i + 1, j + 1] = max(t[i, j + 1], t[i + 1, j])
    return t[-1, -1]


@given(lambda r: (r.integers(0, 10**9, N), np.zeros(N, np.int64)))
def hours_of_day(seconds, out):
    for i in range(len(seconds)):
        out[i] = seconds[i] % 86400 // 3600


@given(lambda r: (r.random(N // 3), r.random(N // 3), np.zeros(40)))
def angle_histogram(x, y, out):
    for i in range(len(x)):
        out[int(math.atan2(y[i], x[i]) * 25)] += math.hypot(x[i], y[i])


@given(lambda r: (r.random((300, 2)), 0.05))
def close_pairs(p, radius):
    count = 0
    for i in range(len(p)):
        for j in range(i):
            if (p[i, 0] - p[j, 0]) ** 2 + (p[i, 1] - p[j, 1]) ** 2 < radius * radius:
                count += 1
    return count


@given(lambda r: (r.random((200, 300)) > 0.999,))
def bounding_box(mask):
    top, left, bottom, right = 10**6, 10**6, -1, -1
    for i in range(mask.shape[0]):
        for j in range(mask.shape[1]):
            if mask[i, j]:
                top, bottom = min(top, i), max(bottom, i)
                left, right = min(left, j), max(right, j)
    return top, left, bottom, right


@given(lambda r: (r.random(N), np.zeros(N), 0.5))
def partition(x, out, pivot):
    low, high = 0, len(x) - 1
    for v in x:
        if v < pivot:
            out[low] = v
            low += 1
        else:
            out[high] = v
            high -= 1
    return low


@given(lambda r: (r.random(N // 3), np.zeros(N // 3, np.int64)))
def previous_greater(x, out):
    stack, size = np.empty(len(x), np.int64), 0
    for i in range(len(x)):
        while size > 0 and x[stack[size - 1]] <= x[i]:
            size -= 1
        out[i] = stack[size - 1] if size > 0 else -1
        stack[size] = i
        size += 1


@given(lambda r: (r.standard_normal(N // 3),))
def garch_likelihood(x):
    variance, total = 1.0, 0.0
    for v in x:
        total += math.log(variance) + v * v / variance
        variance = 0.1 + 0.1 * v * v + 0.8 * variance
    return total


@given(lambda r: (r.random(N), r.random(N), 4))
def minkowski(x, y, p):
    s = 0.0
    for i in range(len(x)):
        s += abs(x[i] - y[i]) ** p
    return s ** (1 / p)


@given(lambda r: (r.integers(0, 256, N).astype(np.uint8),))
def adler_checksum(data):
    a, b = 1, 0
    for v in data:
        a = (a + int(v)) % 65521
        b = (b + a) % 65521
    return b * 65536 + a


@given(lambda r: (r.random(300),))
def selection_sort(x):
    a = x.copy()
    for i in range(len(a)):
        least = i
        for j in range(i + 1, len(a)):
            if a[j] < a[least]:
                least = j
        a[i], a[least] = a[least], a[i]
    return a


@given(lambda r: (r.random(N), r.random(N), r.random(N) < 0.8))
def weighted_mean(x, w, valid):
    total = weight = 0.0
    for i in range(len(x)):
        if valid[i]:
            total += w[i] * x[i]
            weight += w[i]
    return total / weight


@given(lambda r: (r.random((150, 160)), np.zeros((150, 160), np.bool_)))
def local_maxima(a, out):
    for i in range(1, a.shape[0] - 1):
        for j in range(1, a.shape[1] - 1):
            v = a[i, j]
            out[i, j] = v > a[i - 1, j] and v > a[i + 1, j] and v > a[i, j - 1] and v > a[i, j + 1]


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
