"""A program that disturbs a process's first call at many moments, each in a child of its own.

    python -m tests.stress.first_calls DISTURBANCE CALL COUNT

A moment is a place where Python runs signal handlers and switches threads: the start of a
function, or the return from one in C.
"""

import faulthandler
import os
import random
import signal
import sys
import threading
import time
import traceback

import numpy as np

import fmatic as fm

PATIENCE = 120  # seconds
STACK = np.ones((10, 3, 3))


def norms(x):
    s = 0.0
    while s < 2:
        s += np.exp(x[0, 0, 0] - 1)
    return (x @ x).sum() * s


def einsum():
    for _ in range(3):  # the second makes the call entry
        assert (fm.einsum("nij,njk->nik", STACK, STACK) == 3).all()


def kernel():
    function = fm.kernel(norms)
    for stack in (STACK, STACK.tolist(), STACK):
        assert function(stack) == 540


def constant():
    operator = fm.constant(np.eye(3), sparse=True)
    for _ in range(3):
        assert (fm.matmul(STACK, operator) == 1).all()
        assert (fm.matmul(STACK.astype(int), fm.constant(np.eye(3, dtype=int))) == 1).all()


def compiled():
    code = fm.compile("nij,njk->nik", STACK, STACK)
    assert "einsum" in code.asm and code.ctypes and str(code.explain())


def threaded():
    large = np.ones((20_000, 8, 8))
    assert (fm.matmul(large, large) == 8).all()


CALLS = {call.__name__: call for call in (einsum, kernel, constant, compiled, threaded)}


def disturbed(call, moment, disturb):
    """Makes the call, and gives the number of moments that it had."""
    count = 0

    def profile(frame, event, argument):
        nonlocal count
        count += event in ("call", "c_return")
        if count == moment:
            sys.setprofile(None)
            disturb()

    sys.setprofile(profile)
    try:
        call()
    finally:
        sys.setprofile(None)
    return count


def moments_of(call):
    """All of them, and those inside the import system, which are few and the most fragile."""
    found = []

    def profile(frame, event, argument):
        if event in ("call", "c_return"):
            found.append("importlib" in frame.f_code.co_filename)

    sys.setprofile(profile)
    call()
    sys.setprofile(None)
    return len(found), [n for n, is_importing in enumerate(found, 1) if is_importing]


def interrupt(call, moment):
    """Afterwards, this thread and another must both be able to make the call."""
    sent, kept = [], None

    def send():
        sent.append(True)
        signal.raise_signal(signal.SIGINT)

    sys.unraisablehook = lambda _: sent.clear()  # Python drops what a finaliser raises
    try:
        disturbed(call, moment, send)
    except KeyboardInterrupt as error:
        kept = error  # with its frames, as a notebook keeps them
    assert kept or not sent, "the interrupt was lost"
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    done = []
    other = threading.Thread(target=lambda: done.append(call()))
    other.start()
    other.join()
    assert done
    call()


def fork(call, moment):
    """The call is in another thread, which pauses at that moment. The child makes it too."""
    reached, done = threading.Event(), []

    def pause():
        reached.set()
        time.sleep(0.02)

    def work():
        done.append(disturbed(call, moment, pause))
        reached.set()

    other = threading.Thread(target=work)
    other.start()
    reached.wait()
    assert in_child(call) and not other.join() and done


def in_child(action):
    """Whether it succeeds there, in time."""
    if child := os.fork():
        return os.waitpid(child, 0)[1] == 0
    faulthandler.register(signal.SIGUSR1, chain=True)
    watchdog = threading.Timer(PATIENCE, os.kill, (os.getpid(), signal.SIGUSR1))
    watchdog.start()
    try:
        action()
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def main(disturbance, name, count):
    call, disturb = CALLS[name], {"interrupt": interrupt, "fork": fork}[disturbance]
    reading, writing = os.pipe()

    def choose():
        total, importing = moments_of(call)
        source = random.Random(name)
        chosen = source.sample(range(1, total), count // 2) + source.sample(importing, count // 2)
        os.write(writing, " ".join(map(str, chosen)).encode())

    assert in_child(choose)
    moments = [int(word) for word in os.read(reading, 1 << 16).split()]
    failed = [n for n in moments if not in_child(lambda n=n: disturb(call, n))]
    print(f"{len(moments)} moments, and failures at {failed}")


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]))
