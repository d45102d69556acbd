"""Lists that change."""

import heapq
from collections import namedtuple

import numpy as np
import pytest

import fmatic as fm
from fmatic.numba import njit, typed, types
from tests.harness.heap import assert_no_leak
from tests.harness.kernels import assert_same, check, sample

Peak = namedtuple("Peak", "at height")


def positives(x):
    found = []
    for value in x:
        if value > 0:
            found.append(value)
    return found, np.array(found), len(found)


def peaks(x):
    found = []
    for i in range(1, len(x) - 1):
        if x[i - 1] < x[i] > x[i + 1] and (not found or i - found[-1].at > 2):
            found.append(Peak(i, x[i]))
    return found


def mixed_types(x):
    items = [0, True]
    for value in x[:5]:
        items.append(value)
        items.append(float(value) * items[0])
    return items, sum(items), max(items), np.array(items)


def methods(x):
    items = [int(v * 3) for v in x]
    items.insert(2, 9)
    items.insert(-1, 8)
    items.insert(999, 7)
    first, middle = items.pop(0), items.pop(-4)
    items.remove(9)
    items.extend(range(3))
    items += [5, 6]
    items[1] += 10
    del items[3]
    items.reverse()
    copy = items.copy()
    items.clear()
    return first, middle, copy, items, copy.index(7), copy.count(0), 8 in copy, 99 in copy


def operators(x):
    n = int(abs(x[0]) * 3)
    zeros, tail = [0] * n, list(range(n, 9))
    both = zeros + tail + [1]
    both *= 2
    a, b = both[2:4]
    return both, both[::-2], both[n:], a + b, zeros == [0, 0], tail != list(tail), 2 * zeros


def comprehensions(x):
    pairs = [(i, j) for i in range(len(x)) for j in range(i % 4) if x[i] > x[j] if j]
    picks = [i for i in range(len(x)) if x[i] > 1.97]
    return (
        pairs,
        max(pairs),
        min(pairs),
        x[picks],
        [v for v in x if v < 0],
        sum(v for v in x if v > 1),
        np.array(pairs),
    )


def sorting(x):
    rounded = [(int(v), i % 3) for i, v in enumerate(x)]
    by_key = sorted(rounded, key=lambda pair: -abs(pair[0]))
    falling = sorted(rounded, key=lambda pair: pair[1], reverse=True)
    rounded.sort()
    return by_key, falling, rounded, sorted(x, reverse=True)


def heaps(x):
    heap, popped = [(v, i) for i, v in enumerate(x[:20])], []
    heapq.heapify(heap)
    for i in range(20, len(x)):
        heapq.heappush(heap, (np.floor(x[i]), i))
        if i % 3 == 0:
            popped.append(heapq.heappop(heap)[1])
        elif i % 7 == 0:
            popped.append(heapq.heappushpop(heap, (x[i], -i))[1])
            popped.append(heapq.heapreplace(heap, (x[i], -i))[1])
    return heap, popped


def breadth_first(x):
    seen, queue = np.zeros(len(x), bool), [0]
    for place, node in enumerate(queue):
        for other in ((2 * node + 1) % len(x), (node + place) % len(x)):
            if not seen[other] and x[other] > -1.5:
                seen[other] = True
                queue.append(other)
    return queue


def frontiers(x):
    frontier, sizes = [0], []
    while frontier and len(sizes) < 9:
        following = []
        for node in frontier:
            following += [k for k in (2 * node + 1, 2 * node + 2) if k < len(x) and x[k] > -1.8]
        sizes.append(len(following))
        frontier = following
    return sizes, frontier


def exchanged(x):
    a, b, c = [1.0], [], [2.0, 3.0]
    for value in x:
        a.append(float(value))
        if value > 0:
            a, b, c = b, c, a
        else:
            a, c = c, a
    return a, b, c


def push(items, value):
    items.append(value)


def shared(x):
    low, high = [], []
    for value in x:
        chosen = low if value < 0 else high
        push(chosen, value)
    same = low
    same.pop()
    return low, high, same is None


def longest_run(x):
    best = []
    for start in range(len(x)):
        run = []
        for value in x[start:]:
            if value < 0:
                break
            run.append(value)
        if len(run) > len(best):
            best = run
    if len(best) > 99:
        return []
    return best


def never_filled(x):
    nothing = []
    nothing.clear()
    return nothing, np.array(nothing), [-v for v in nothing]


FUNCTIONS = [
    positives, peaks, mixed_types, methods, operators, comprehensions, sorting, heaps,
    breadth_first, frontiers, exchanged, shared, longest_run, never_filled,
]  # fmt: skip


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("function", FUNCTIONS)
def test_as_in_python(function):
    kernel = fm.kernel(function)
    for seed in range(4):
        check(kernel, sample(120, seed=seed))


def test_ahead_of_time():
    x = sample(30, dtype="f4")
    assert_same(fm.compile(fm.kernel(peaks), "f32[n]")(x), peaks(x))


def test_an_empty_list_gives_an_array_of_floats():
    kernel = fm.kernel(lambda x: np.array([v for v in x if v > 5]))
    check(kernel, np.arange(9))
    with pytest.warns(UserWarning, match="Pass `dtype=`"):
        check(kernel, np.zeros(9, int))


def test_errors_free_their_memory():
    @fm.kernel
    def failing(n, at):
        items = list(range(n))
        items.append(1)
        for _ in range(at // n * 2):
            items.remove(-1)
        return items[at - 2 * n], items

    assert_no_leak(lambda: failing(5000, 0), IndexError)
    assert_no_leak(lambda: failing(5000, 5000), ValueError)
    assert_no_leak(lambda: failing(5000, -1 << 20), IndexError)
    kernel = fm.kernel(positives)
    assert_no_leak(lambda: kernel(np.ones(3000)))


def test_a_list_too_long_for_memory():
    with pytest.raises(MemoryError):
        fm.kernel(lambda x: list(range(x[0])))(np.array([1 << 60]))
    with pytest.raises(MemoryError):
        fm.kernel(lambda: len([0] * 4000 * (1 << 40)))()


def test_numbas_lists_have_one_type():
    @njit
    def gather(x):
        halves, narrow = [0], typed.List.empty_list(types.int8)
        for value in x:
            halves.append(value / 2)
            narrow.append(value)
        return halves, narrow, np.array(halves[1:2])

    halves, narrow, array = gather(np.array([3, 200]))
    assert_same((halves, array), ([0.0, 1.5, 100.0], np.array([1.5])))
    assert_same(narrow, typed.List([3, -56]))


def test_a_typed_list_as_an_argument():
    @njit
    def record(pairs, totals, weights):
        pairs.append((len(pairs), totals[0] * weights[0]))
        totals[0] += 1
        return len(weights)

    pairs = typed.List.empty_list(types.Tuple((types.int32, types.float64)))
    totals, weights = typed.List([1, 5]), typed.List([np.float32(0.5)])
    for _ in range(4):
        assert record(pairs, totals, weights) == 1
    assert (pairs, totals) == ([(0, 0.5), (1, 1.0), (2, 1.5), (3, 2.0)], [5, 5])
    with pytest.raises(TypeError, match="only one of a call's arguments"):
        record(pairs, totals, totals)


def test_arrays_appended_in_loops_of_known_counts():
    def powers(x, count):
        rows = [x]
        for _ in range(count):
            for sign in (1, -1):
                rows.append(rows[-1] * x * sign + len(rows))
        return np.stack(rows)

    for count in (0, 3):
        check(powers, sample(200), count)


def arrays_in_a_branch(x):
    rows = []
    if x[0] > 0:
        rows.append(x)


def arrays_until_a_break(x):
    rows = []
    for value in x:
        if value > 0:
            break
        rows.append(x)


GLOBAL = [1, 2]


def aliased_in_a_loop(x):
    a = b = []
    for value in x:
        a.append(value)
        b, a = a, [] if value > 0 else a
    return a, b


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: GLOBAL.append(1), "only lists that it makes"),
        (lambda x: [x].insert(0, x), "numbers or tuples of numbers, not an array"),
        (arrays_in_a_branch, "a list of arrays can grow only"),
        (arrays_until_a_break, "a list of arrays can grow only"),
        (lambda x: [1].append((1, 2)), "a tuple of length 2 in a list or set that also holds"),
        (aliased_in_a_loop, "another variable holds it too"),
    ],
)
def test_refusals(function, message):
    with pytest.raises(fm.CompileError, match=message):
        fm.kernel(function)(sample(5))


def test_what_cannot_follow_a_list_says_so():
    def total(x):
        return sum([v for v in x if v > 0])

    with pytest.raises(fm.CompileError, match="a derivative cannot follow"):
        fm.grad(total)(sample(5))
    with pytest.raises(fm.CompileError, match="GPU has no heap"):
        fm.compile(fm.kernel(total), "f64[n]", target="sm_80")


def summed_rows(rows, first):
    queue, total = [0], first
    for place in queue:
        total = total + rows[place]
        if place + 1 < len(rows):
            queue.append(place + 1)
    return total, queue


@pytest.mark.parametrize("first", [0, np.zeros(3, np.float32)])
def test_a_queue_grows_in_a_loop_whose_sum_changes_type(first):
    check(lambda rows: summed_rows(rows, first), sample(5, 3))


def test_an_iterator_sees_what_was_appended_before_its_use():
    def late(x):
        items = list(x)
        pairs = enumerate(items)
        items.append(x[0])
        return list(pairs)

    check(late, sample(4))


@pytest.mark.parametrize("is_filtered", [False, True])
def test_a_comprehension_does_not_drop_what_it_appends(is_filtered):
    def echoed(x):
        items = list(x)

        def echo(value):
            if len(items) < 2 * len(x):
                items.append(value)
            return value

        return [echo(v) for v in items if v > 0] if is_filtered else [echo(v) for v in items]

    with pytest.raises(RuntimeError, match="longer during a comprehension"):
        fm.kernel(echoed)(abs(sample(40)))
