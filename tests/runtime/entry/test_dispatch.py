import gc
import pickle
import sys
import threading
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided
from numpy.testing import assert_array_equal

from fmatic.runtime.entry import dispatch
from fmatic.runtime.entry.dispatch import Dispatcher
from fmatic.runtime.entry.sources import Alike
from fmatic.runtime.entry.watches import ABSENT, Attribute, Holds, Item
from tests.harness.dispatching import Adder, Fixed, warmed


def numbers(*shape, dtype=np.float64):
    return np.arange(np.prod(shape), dtype=dtype).reshape(shape)


def goes_to_python(function, *args, **kwargs):
    visits = function.visits
    function(*args, **kwargs)
    return function.visits > visits


@pytest.fixture(scope="module")
def add():
    return Adder()


def test_a_repeated_call_leaves_python(add):
    x, out = numbers(4, 4), np.empty((4, 4))
    assert_array_equal(warmed(add, x, x), 2 * x)
    assert warmed(add, x, x, out=out) is out
    assert_array_equal(out, 2 * x)
    assert not goes_to_python(add, pickle.loads(pickle.dumps(x)), x)


VARIANTS = {
    "dtype": lambda x: x.astype(np.int64),
    "rank": lambda x: x[..., None],
    "extent": lambda x: x[:, :3],
    "order": np.asfortranarray,
    "reversed": lambda x: x[::-1],
    "broadcast": lambda x: np.broadcast_to(x[0], x.shape),
    "empty": lambda x: x[:0],
    "misaligned": lambda x: np.frombuffer(b"." + x.tobytes(), offset=1).reshape(x.shape),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_any_difference_in_an_array_is_noticed(add, variant):
    x = numbers(4, 4)
    warmed(add, x, x)
    y = VARIANTS[variant](x)
    assert goes_to_python(add, y, y)
    assert_array_equal(warmed(add, y, y), y + y)


def test_a_route_serves_one_byte_order_and_one_class(add):
    x = numbers(4, 4)
    warmed(add, x, x)
    with pytest.raises(TypeError, match=">f8"):
        add(x.astype(">f8"), x)
    assert goes_to_python(add, x.view(np.recarray), x)
    assert_array_equal(warmed(add, x.view(np.recarray), x), 2 * x)
    with pytest.raises(TypeError, match="MaskedArray"):
        add(np.ma.array(x), x)


def test_a_sweep_of_batch_lengths_compiles_three_times():
    add, x = Adder(), numbers(1000, 3)
    for length in range(1, 1001):
        assert_array_equal(add(x[:length], x[:length]), 2 * x[:length])
    assert add.compiles == 3
    assert add.visits < 10


def test_equal_names_must_stay_equal():
    add, x = Adder(), numbers(100)
    warmed(add, x, x)
    assert goes_to_python(add, x[:90], x)


def test_run_time_strides_and_result_order():
    add = Adder(order=(1, 0))
    for rows, columns, width in [(100, 110, 200), (120, 98, 300), (98, 125, 150)]:
        x = numbers(rows, width)[:, :columns]
        result = add(x, x)
        assert_array_equal(result, 2 * x)
        assert result.flags.f_contiguous
    assert (add.compiles, add.visits) == (1, 2)


def test_large_results_are_aligned_and_own_their_data(add):
    x = numbers(3000)
    warmed(add, x, x)
    results = [add(x, x) for _ in range(8)]
    assert {(r.ctypes.data % 64, r.flags.owndata) for r in results} == {(0, True)}
    results[0].resize(100_000, refcheck=False)
    assert_array_equal(results[0][:3000], 2 * x)
    assert np._core.multiarray.get_handler_name() == "default_allocator"


def test_a_result_too_large_to_allocate():
    add, x = Adder(), np.broadcast_to(1.0, 5000)
    warmed(add, x, x)
    vast = np.broadcast_to(1.0, 1 << 57)
    for _ in range(3):
        with pytest.raises(MemoryError):
            add(vast, vast)
    assert np._core.multiarray.get_handler_name() == "default_allocator"


@pytest.mark.parametrize("first", [0, 3])
def test_overlap_of_fixed_arrays_is_found_to_the_element(first):
    function = Fixed("""
    signature @f(x: f64[2], y: f64[3] written)
    function @f(%x: ptr, %y: ptr) {
      return
    }
    """)
    memory = np.zeros(10)
    x, overlapping = memory[4:6], range(2, 6)
    for start in range(8):
        function.forget()
        warmed(function, x, memory[first : first + 3])
        differs = (start in overlapping) != (first in overlapping)
        assert goes_to_python(function, x, memory[start : start + 3]) == differs


@pytest.mark.parametrize(("start", "overlaps"), [(0, False), (1, True), (199, True), (200, False)])
@pytest.mark.parametrize("step", [1, -1])
def test_overlap_is_found_to_the_element(add, start, overlaps, step):
    memory, y = numbers(300), numbers(100)
    x = memory[100:200][::step]
    warmed(add, x, y, out=np.empty(100))
    expected, out = x + y, memory[start : start + 100]
    assert goes_to_python(add, x, y, out=out) == overlaps
    assert_array_equal(out, expected)


def test_a_read_only_or_tangled_output_is_refused():
    add, x, memory = Adder(), numbers(70, 80), np.zeros(70 * 200)
    out = memory.reshape(70, 200)[:, :80]
    warmed(add, x, x, out=out)
    memory[:] = 0
    with pytest.raises(ValueError, match="overlap"):
        add(x, x, out=as_strided(memory, (70, 80), (79 * 8, 8)))
    out.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        add(x, x, out=out)
    assert not memory.any()


def test_other_arguments_are_constants():
    add, x, items = Adder(), numbers(3), [1, ...]
    warmed(add, x, x, "ij", 1000, items, mode=None)
    assert not goes_to_python(add, x, x, "".join("ij"), int("1000"), [1, ...], mode=None)
    assert goes_to_python(add, x, x, "ik", 1000, items, mode=None)
    assert goes_to_python(add, x, x, "ij", 1000.0, items, mode=None)
    assert goes_to_python(add, x, x, "ij", 1000, items, mode=True)
    assert goes_to_python(add, x, x, "ij", 1000, items, node=None)
    assert goes_to_python(add, x, x, "ij", 1000, items, None)
    items[0] = 2
    assert goes_to_python(add, x, x, "ij", 1000, items, mode=None)


def test_watches():
    names, captured, flag = {"a": 1.5}, 2.5, [True]

    def helper(default=1):
        return captured

    (cell,) = helper.__closure__
    changes = [
        (Item(names, "a", names["a"]), lambda: names.update(a=2.0)),
        (Item(names, "b", ABSENT), lambda: names.update(b=None)),
        (Attribute(cell, "cell_contents", captured), lambda: delattr(cell, "cell_contents")),
        (
            Attribute(helper, "__defaults__", helper.__defaults__),
            lambda: setattr(helper, "__defaults__", None),
        ),
        (
            Attribute(helper, "__code__", helper.__code__),
            lambda: setattr(helper, "__code__", helper.__code__.replace()),
        ),
        (Attribute(helper, "tag", ABSENT), lambda: setattr(helper, "tag", 1)),
        (Holds(lambda: flag[0]), lambda: flag.__setitem__(0, False)),
    ]
    add, x = Adder(), numbers(3)
    for watch, change in changes:
        add.watches = [watch]
        warmed(add, x, x)
        change()
        add.watches = []
        assert not watch
        assert goes_to_python(add, x, x)
        add.forget()


def test_an_exception_in_a_watch_is_raised():
    add, x, flag = Adder(), numbers(3), [True]
    add.watches = [Holds(lambda: flag[0])]
    warmed(add, x, x)
    flag.clear()
    with pytest.raises(IndexError):
        add(x, x)


def test_forgetting_in_the_middle_of_a_call_is_safe():
    add, x, armed = Adder(), numbers(3), []
    add.watches = [Holds(lambda: not armed or add.forget() or gc.collect() + 1)]
    warmed(add, x, x)
    armed.append(True)
    assert_array_equal(add(x, x), 2 * x)


class Forwarder(Dispatcher):
    visits = 0

    def __call__(self, /, *args, **kwargs):
        self.visits += 1
        return self.forward(np.sum, args, kwargs, Alike())


def test_hundreds_of_routes_and_eviction(monkeypatch):
    monkeypatch.setattr(dispatch, "MOST_KEPT", 300)
    total = Forwarder()
    arrays = [np.ones((m, n)) for m in range(1, 21) for n in range(1, 21)]
    for array in arrays:
        warmed(total, array, axis=None)
    assert not any(goes_to_python(total, array, axis=None) for array in arrays[100:] * 2)
    assert [total(array, axis=None) for array in arrays] == [array.size for array in arrays]
    assert total.visits > 2 * len(arrays)
    warmed(total, arrays[0], axis=0)
    with pytest.raises(np.exceptions.AxisError):
        total(arrays[0], axis=5)


def test_evicted_and_dropped_code_is_freed(monkeypatch):
    monkeypatch.setattr(dispatch, "MOST_KEPT", 1)
    add, codes = Adder(), []
    for x in (numbers(1), numbers(1, 1)):
        warmed(add, x, x)
        codes += map(weakref.ref, add._compiled.values())
    gc.collect()
    assert [code() is None for code in codes] == [True, False]
    del add
    gc.collect()
    assert codes[1]() is None


def test_memory_and_reference_counts_stay_flat(add):
    small, large, out = numbers(4, 4), numbers(3000), np.empty((4, 4))
    calls = [((small, small), {}), ((large, large), {}), ((small, small), {"out": out})]
    calls.append(((out, small), {"out": out}))  # which Python serves
    for args, kwargs in calls * 3:
        add(*args, **kwargs)
    watched = (small, large, out, small.dtype, add, add._table)
    before = [sys.getrefcount(value) for value in watched]
    totals = []
    tracemalloc.start()
    try:
        for _ in range(4):
            for args, kwargs in calls * 500:
                add(*args, **kwargs)
            gc.collect()  # a free-threaded Python frees some memory only then
            totals.append(tracemalloc.get_traced_memory()[0])
    finally:
        tracemalloc.stop()
    del args, kwargs
    # Python's own tables grow now and then, but a leak shows in every round.
    assert min(np.diff(totals)) < 8 * 500  # half of the smallest object a call
    assert [sys.getrefcount(value) for value in watched] == before


def test_eight_threads_make_a_first_call_together():
    add, start = Adder(), threading.Barrier(8)

    def work(seed):
        x = numbers(20_000 + seed)
        start.wait()
        return all(np.array_equal(add(x, x), 2 * x) for _ in range(50))

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(work, range(8)))
    assert add.compiles == 1


def test_routes_never_serve_the_wrong_layout():
    rng, add, memory = np.random.default_rng(1), Adder(), numbers(200, 200)

    def view(rows, columns):
        whole = memory.ravel()[: 200 * rng.choice([150, 200])].reshape(200, -1)
        return whole[:: rng.choice([1, -1])][:rows, :: rng.choice([1, 2])][:, :columns]

    for _ in range(400):
        shape = rng.choice([1, 3, 70, 90]), rng.choice([2, 66, 70])
        x = view(*shape)
        y = x.copy() if rng.random() < 0.5 else x
        assert_array_equal(add(x, y), x + y)
    assert add.visits < 200
