import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import fmatic as fm
from fmatic.runtime.jit.specialisation import Specialisation
from fmatic.runtime.platform.system import system
from fmatic.runtime.threads import workers
from fmatic.runtime.threads.workers import get_num_threads, set_num_threads
from tests.harness.dispatching import Adder, Fixed, in_new_process, warmed

LONG = 1_000_003


@pytest.fixture(autouse=True)
def restore_count():
    count = get_num_threads()
    yield
    set_num_threads(count)


@pytest.mark.parametrize(
    ("ours", "openmp", "expected"), [("3", "5", 3), ("", "5,2", 5), ("", "", 7)]
)
def test_the_default_count(monkeypatch, ours, openmp, expected):
    monkeypatch.setenv("FMATIC_NUM_THREADS", ours)
    monkeypatch.setenv("OMP_NUM_THREADS", openmp)
    monkeypatch.setattr(system(), "usable_cores", lambda: 7)
    monkeypatch.setattr(workers, "_chosen", None)
    assert get_num_threads() == expected


def test_bad_counts(monkeypatch):
    with pytest.raises(ValueError, match="from 1 to"):
        set_num_threads(0)
    with pytest.raises(TypeError):
        set_num_threads(1.5)
    monkeypatch.setenv("FMATIC_NUM_THREADS", "many")
    monkeypatch.setattr(workers, "_chosen", None)
    with pytest.warns(RuntimeWarning, match="FMATIC_NUM_THREADS"):
        assert get_num_threads() >= 1


def test_sums_keep_their_bits_at_any_count():
    rows = Fixed("""
    signature @rows(x: f32[n, m]) -> (r: f32[n])
    function @rows(%x: ptr noalias, %r: ptr noalias, %n: i64, %m: i64) {
      %width: i64 = mul %m, 4
      for %n (%i: i64) {
        %sum: f32 = for %m, f32 0.0 (%j: i64, %s: f32) {
          %p: ptr = element %x, %i, %width, %j, 4
          %v: f32 = load %p
          %t: f32 = fadd %s, %v [reassoc]
          yield %t
        }
        %q: ptr = element %r, %i, 4
        store %q, %sum
      }
    }
    """)
    x = np.random.default_rng(0).random((3001, 1003), np.float32)
    results = []
    for count in (1, 2, 5):
        set_num_threads(count)
        results.append(warmed(rows, x))
    assert list(rows.code._variants) == [True]
    np.testing.assert_allclose(results[0], x.sum(1), rtol=1e-5)
    assert_array_equal(results, [results[0]] * 3)


@fm.kernel(signature="()->()")
def checked(x):
    if x < 0:
        raise ValueError("negative")
    if x > 1:
        raise OverflowError("large")
    return np.exp(x)


def test_threads_raise_the_error_of_the_first_item_to_fail():
    set_num_threads(4)
    x = np.zeros(LONG)
    assert "split the loop over `item`" in str(fm.compile(checked, x).explain())
    assert (checked(x) == 1).all()
    for first in range(LONG // 17, LONG, LONG // 17):
        x[:first], x[first], x[first + 1 :] = 0, -1, 2
        with pytest.raises(ValueError, match="negative"):
            checked(x)


def test_nothing_after_a_failing_item_is_written_to_an_argument():
    set_num_threads(4)
    x, out, first = np.zeros(LONG), np.zeros(LONG), LONG // 20
    x[first] = -1
    with pytest.raises(ValueError, match="negative"):
        checked(x, out=out)
    assert_array_equal(out, np.arange(LONG) < first)


@pytest.mark.parametrize("integer", [int, np.int32])
def test_integer_arguments_make_a_call_long(integer, monkeypatch):
    @fm.kernel
    def iterate(x, start, stop):
        for i in range(x.shape[0]):
            for _ in range(start, stop):
                x[i] = 0.5 * x[i] + 1

    picked, variant = [], Specialisation.variant

    def noting(code, sizes):
        found = variant(code, sizes)
        picked.append(found is code._variants.get(True))
        return found

    monkeypatch.setattr(Specialisation, "variant", noting)
    for start, stop, long in [(0, 2, False), (10**9, 10**9 + 2, False), (0, 10**4, True)]:
        picked.clear()
        for _ in range(3):
            iterate(x := np.zeros(1000), integer(start), integer(stop))
            assert (x == (2 if long else 1.5)).all()
        # A call that is like an earlier one is served without Python, so nothing is picked.
        assert set(picked) == (set() if start else {long})


def test_many_callers_share_the_pool():
    set_num_threads(3)
    add = Adder()

    def work(seed):
        x = np.arange(LONG + seed, dtype=np.float32)
        return all(np.array_equal(add(x, x), x + x) for _ in range(10))

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(work, range(4)))


@pytest.mark.skipif(sys.platform != "linux", reason="counts threads in /proc")
def test_short_calls_start_no_thread_and_the_pool_survives_fork_and_interrupts():
    script = f"""
    import os, signal
    import numpy as np
    from tests.harness.dispatching import Adder, warmed

    def started_by(length):
        before = len(os.listdir("/proc/self/task"))
        assert (warmed(add, x[:length], x[:length]) == 2).all()
        return len(os.listdir("/proc/self/task")) - before

    add, x = Adder(), np.ones({LONG}, np.float32)
    print(started_by(1000), started_by({LONG}), flush=True)
    if not os.fork():
        print(started_by({LONG}), flush=True)
        os._exit(0)
    os.wait()
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    for _ in range(5):
        try:
            signal.setitimer(signal.ITIMER_REAL, 0.003)
            while True:
                add(x, x)
        except KeyboardInterrupt:
            print(started_by({LONG}))
    """
    assert in_new_process(script, FMATIC_NUM_THREADS="3").split() == list("02200000")
