"""`numpy.linalg` inside a kernel, beside NumPy's own call on the whole stack."""

import numpy as np

import fmatic as fm
from benchmarks.problem import IN_CACHE, check, random_array
from benchmarks.results import Result
from fmatic.cli.timing import best_times, repeater

SIZES = range(2, 9)


def solve(a, b):
    return np.linalg.solve(a, b)


def inv(a):
    return np.linalg.inv(a)


def det(a):
    return np.linalg.det(a)


def cholesky(a):
    return np.linalg.cholesky(a)


SIGNATURES = {
    solve: "(n,n),(n,k)->(n,k)",
    inv: "(n,n)->(n,n)",
    det: "(n,n)->()",
    cholesky: "(n,n)->(n,n)",
}


def _inputs(function, n):
    """Well-conditioned matrices. But for Cholesky's, each needs its own exchanges of rows."""
    items = IN_CACHE // (2 * 8 * n * n)
    a = random_array("f64", items, n, n)
    definite = a @ a.mT + np.eye(n)
    if function is cholesky:
        return [definite]
    general = np.linalg.qr(random_array("f64", items, n, n)).Q @ definite
    return [general, random_array("f64", items, n, 1)] if function is solve else [general]


def measure_linalg(settings):
    """The kernels have no flags."""
    for function, signature in SIGNATURES.items():
        for n in SIZES[::3] if settings.quick else SIZES:
            name, inputs = f"{function.__name__}-{n}", _inputs(function, n)
            sides = {"fmatic": fm.kernel(function, signature=signature)}
            check(name, sides["fmatic"](*inputs), function(*inputs))
            if "numpy" in settings.peers:
                sides["numpy"] = function
            repeats = {side: repeater(call, *inputs) for side, call in sides.items()}
            times = best_times(repeats, settings.seconds)
            yield Result(name, times.pop("fmatic"), times)
