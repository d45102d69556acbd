"""Many threads call and compile at once, which in a free-threaded Python they truly do."""

import sys
import sysconfig
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import fmatic as fm
from fmatic.runtime.entry import native
from tests.harness.dispatching import Adder, in_new_process, warmed

THREADS = 8


@pytest.fixture(autouse=True)
def switch_often():
    usual = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(usual)


def together(*works):
    start = threading.Barrier(len(works))

    def run(numbered):
        start.wait()
        numbered[1](numbered[0])

    with ThreadPoolExecutor(len(works)) as pool:
        list(pool.map(run, enumerate(works)))


def test_calls_are_served_natively_and_the_gil_stays_as_it_was():
    assert native.native() is not None
    assert warmed(Adder(), np.ones(3), np.ones(3)).tolist() == [2, 2, 2]
    if sysconfig.get_config_var("Py_GIL_DISABLED"):
        assert not sys._is_gil_enabled()


def test_the_first_calls_of_a_process_may_come_at_once():
    script = f"""
    import numpy as np
    import fmatic as fm
    from tests.runtime.entry.test_many_threads import predict, together

    def work(number):
        a = np.full((20, 2 + number % 3, 2 + number % 3), number, "fd"[number % 2])
        for _ in range(50):
            assert (fm.einsum("nij,njk->nik", a, a) == a @ a).all()
            assert (predict(a, a) == a @ a @ a + 1).all()

    together(*[work] * {THREADS})
    print("done")
    """
    assert in_new_process(script) == "done"


@fm.kernel(signature="(n,n),(n,n)->(n,n)")
def predict(a, p):
    return a @ p @ a.T + 1


def test_calls_go_on_while_their_routes_are_replaced_and_dropped():
    add, done = Adder(), threading.Event()

    def call(number):
        x = np.arange(3 + number, dtype="fd"[number % 2])
        out, references = np.empty_like(x), sys.getrefcount(x)
        while not done.is_set():
            assert (add(x, x) == 2 * x).all() and add(x, x, out=out) is out
        assert sys.getrefcount(x) == references

    def forget(_):
        try:
            for _ in range(10):
                done.wait(0.03)
                add.forget()
        finally:
            done.set()

    together(forget, *[call] * (THREADS - 1))


def test_a_list_may_change_while_calls_read_it():
    @fm.kernel
    def total(arrays):
        return arrays[0][0] + arrays[1][0]

    arrays, done = [np.ones(1), np.ones(1)], threading.Event()

    def call(_):
        try:
            assert {total(arrays) for _ in range(20_000)} == {2}
        finally:
            done.set()

    def change(_):
        while not done.is_set():
            arrays[:] = np.ones(1), np.ones(1)

    together(change, call, call)
